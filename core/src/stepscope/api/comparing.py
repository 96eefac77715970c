"""`stepscope.diff`."""

from concurrent.futures import Executor
from typing import TYPE_CHECKING

import pandas as pd

from stepscope.analysis.selection import Selection
from stepscope.api.tables import as_collection, selection_of
from stepscope.model.collection import TraceCollection
from stepscope.model.trace import Trace

if TYPE_CHECKING:
    from stepscope.advice.diff import Diff


def diff(
    base: TraceCollection | Trace,
    new: TraceCollection | Trace,
    *,
    rank: int | None = None,
    steps: range | slice | None = None,
    executor: Executor | None = None,
) -> pd.DataFrame:
    """Return how the mean step changed: the step's row first, and then what explains it."""
    runs = as_collection(base, "diff"), as_collection(new, "diff")
    return compared(*runs, selection_of(rank, steps), executor).table


def compared(
    base: TraceCollection, new: TraceCollection, selection: Selection, executor: Executor | None
) -> "Diff":
    from stepscope.advice.diff import diff_of
    from stepscope.advice.sides import side_of

    return diff_of(side_of(base, selection, executor), side_of(new, selection, executor))
