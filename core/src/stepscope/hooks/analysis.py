"""How tables and commands are declared. Every table, built in or not, is an `Analysis`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

import attrs
import numpy as np
import pandas as pd

from stepscope.model.columns import has_number
from stepscope.model.diagnostics import Diagnostic
from stepscope.model.trace import Trace, complete, in_step_range
from stepscope.spans.sets import Mask
from stepscope.support.errors import StepscopeError
from stepscope.support.frozen import frozen
from stepscope.support.pandas_versions import concatenated, lent

if TYPE_CHECKING:
    from stepscope.hooks.manager import Hooks


@frozen
class Option:
    """A keyword argument of an analysis or a command, and its flag.

    The default gives the type. `needs` is the code of a note to show when the option is used.
    `choices`, if there are any, are the only texts that it takes. A flag with `repeats` may be
    given many times, with values of that type. `metavar` stands for its value in the help.
    """

    name: str
    help: str
    default: bool | int | float | str | tuple[()] = False
    needs: str | None = attrs.field(default=None, kw_only=True)
    choices: tuple[str, ...] = attrs.field(default=(), kw_only=True)
    repeats: type | None = attrs.field(default=None, kw_only=True)
    metavar: str | None = attrs.field(default=None, kw_only=True)

    def check(self, given: object, owner: str) -> None:
        if self.choices and given not in self.choices:
            raise StepscopeError(
                f"the option {self.name!r} of {owner} takes {', '.join(self.choices)}, "
                f"not {given!r}."
            )


@frozen
class Scope:
    """What an analysis is asked for: one `rank` or all, and a half-open range of `steps` or all.

    `hooks` calls the plugins. `ranks` counts the ranks that have a trace. `is_job` is true if there
    are several, or if the files of other ranks are lost. `may_fork` says that a
    second process is allowed, and worth its start. `for_a_mean` says that the table's sums will be
    divided by the complete steps, and `counted_only` lists the rank's.
    """

    hooks: "Hooks"
    rank: int | None = None
    steps: slice | range | None = None
    ranks: int = 1
    is_job: bool = False
    may_fork: bool = False
    for_a_mean: bool = False
    counted_only: tuple[int, ...] | None = None

    def holds(self, table: pd.DataFrame) -> Mask:
        """Return which rows are selected by their `step`. With no selection, all are."""
        if self.counted_only is not None:
            return has_number(table, "step", np.array(self.counted_only, np.int64))
        if self.steps is None:
            return np.ones(len(table), bool)
        return in_step_range(table, self.steps.start, self.steps.stop).to_numpy(bool)

    def counted(self, trace: Trace) -> pd.DataFrame:
        """Return the selected steps that are complete. Only those count in a mean or a share."""
        counts = self.holds(trace.shared_steps) & complete(trace)
        return lent(trace.shared_steps) if counts.all() else trace.shared_steps.loc[counts]


@frozen(eq=False, repr=False)
class Job:
    """The input of `reduce`. `by_rank` has the result of `compute` on each readable rank.

    `result` returns the result, for all ranks, of an analysis that this one `uses`. `diagnostics`
    is the table of those found so far. `revisit` takes a function for each of some ranks and
    applies it to that rank's trace, which may have to be read again.
    """

    scope: Scope
    by_rank: dict[int, Any]
    result: Callable[["Analysis | str"], Any]
    diagnostics: pd.DataFrame
    revisit: Callable[[Mapping[int, Callable[[Trace], Any]]], dict[int, Any]]

    @property
    def selected_ranks(self) -> list[int]:
        return list(self.by_rank) if self.scope.rank is None else [self.scope.rank]

    def stacked(self) -> pd.DataFrame:
        """Return the ranks' tables as one, with `rank` as its first column."""
        return stacked(self.by_rank)


@frozen(eq=False, repr=False)
class Result:
    """What `reduce` returns to give diagnostics about the whole job along with its value."""

    value: Any
    diagnostics: Iterable[Diagnostic] = ()


@frozen
class Analysis:
    """A table. `compute` is a pure function from one rank's trace and the options to its rows.

    The ranks' rows are stacked with a `rank` column, and then go through `combine`. With `reduce`,
    `compute` may give any small value, or be None, and `reduce` makes the table from a `Job`.

    If steps are selected, `compute` gets a trace of just those steps. It gets the whole trace if
    it has a parameter `scope`, if there is a `reduce`, or if `per_step` filters its rows on `step`.
    """

    name: str
    description: str
    compute: Callable[..., Any] | None = None
    options: tuple[Option, ...] = attrs.field(default=(), kw_only=True)
    combine: Callable[[pd.DataFrame], pd.DataFrame] | None = attrs.field(default=None, kw_only=True)
    per_step: bool = attrs.field(default=False, kw_only=True)
    # `compute` gets a trace of just the selected steps, although it has a parameter `scope`.
    gets_selected_trace: bool = attrs.field(default=False, kw_only=True)
    reduce: Callable[..., pd.DataFrame | Result] | None = attrs.field(default=None, kw_only=True)
    # Analyses, or names of tables, for `Job.result`. They are computed in the same pass.
    uses: "Uses | Callable[[Scope], Uses]" = attrs.field(default=(), kw_only=True)
    # Every rank is read, and a selected rank only picks among the rows.
    compares_ranks: bool = attrs.field(default=False, kw_only=True)
    # What the trace must have: derived timelines, the recorded events, or only their totals.
    reads: Literal["timelines", "events", "totals"] = attrs.field(
        default="timelines",
        validator=attrs.validators.in_(("timelines", "events", "totals")),
        kw_only=True,
    )
    # The codes of the notes to show beside the table. Warnings are always shown.
    needs: tuple[str, ...] = attrs.field(default=(), kw_only=True)
    # Gives further diagnostics from the finished table.
    caveats: Callable[[pd.DataFrame], Iterable[Diagnostic]] | None = attrs.field(
        default=None, kw_only=True
    )
    # Gets a `Scope` and the options, and refuses bad ones before any trace is read.
    check: Callable[..., object] | None = attrs.field(default=None, kw_only=True)


Uses = Sequence[Analysis | str]


@frozen
class Command:
    """A command that is not a table. `run` gets what it `takes`, and then the options by name.

    `traces` is the TraceCollection of the paths given, and brings the flags for loading. `words` is
    the list of the arguments as typed. `run` prints its own output, and may return an exit status.
    """

    name: str = attrs.field(validator=attrs.validators.matches_re(r"\w[\w-]*"))
    description: str = attrs.field(validator=attrs.validators.instance_of(str))
    run: Callable[..., int | None] = attrs.field(validator=attrs.validators.is_callable())
    options: tuple[Option, ...] = attrs.field(default=(), kw_only=True)
    takes: Literal["traces", "words", "nothing"] = attrs.field(
        default="traces",
        validator=attrs.validators.in_(("traces", "words", "nothing")),
        kw_only=True,
    )


def stacked(by_rank: Mapping[int, pd.DataFrame]) -> pd.DataFrame:
    table = concatenated(by_rank.values())
    if "rank" in table:
        del table["rank"]
    table.insert(0, "rank", np.repeat(list(by_rank), list(map(len, by_rank.values()))))
    return table
