"""How a table is declared that needs more from each rank than rows."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import attrs
import pandas as pd

from stepscope.analysis.common.table import Scope, Table
from stepscope.analysis.job.matching import Matched
from stepscope.model.diagnostics import Diagnostic
from stepscope.model.trace import Trace
from stepscope.plugins.declarations import Analysis, Option


@attrs.frozen(eq=False, repr=False)
class Job:
    """`shares` has what each rank gave. A single rank has no `matched`, and no `parts`.

    `revisit` applies a function to each of some ranks, which it may have to read again.
    """

    shares: dict[int, Any]
    matched: Matched | None
    parts: Mapping[str, pd.DataFrame]
    scope: Scope
    rank: int | None
    revisit: Callable[[Mapping[int, Callable[[Trace], Any]]], dict[int, Any]]

    @property
    def selected_ranks(self) -> list[int]:
        return list(self.shares) if self.rank is None else [self.rank]


@attrs.frozen(eq=False, repr=False)
class Conclusion:
    table: pd.DataFrame
    diagnostics: Iterable[Diagnostic] = ()


@attrs.frozen
class StagedTable(Table):
    """`compute` gives a rank's share, and `conclude` gets the `Job` and the options.

    It reads every rank, whichever is selected. `parts` are tables that it needs of a job.
    """

    compute: Callable[..., Any]
    conclude: Callable[..., Conclusion] = attrs.field(kw_only=True)
    parts: tuple[Analysis, ...] = attrs.field(default=(), kw_only=True)


@attrs.frozen
class Repeatable(Option):
    """An option that takes any number of values, and by default none."""

    item: type = attrs.field(default=str, kw_only=True)
    metavar: str = attrs.field(kw_only=True)
    default: Any = attrs.field(default=(), kw_only=True)
