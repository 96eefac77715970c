"""`stepscope.diff`."""

from concurrent.futures import Executor

import pandas as pd

from stepscope.advice.diff import diff_of
from stepscope.advice.sides import side_of
from stepscope.api.tables import as_collection, selection_of
from stepscope.model.collection import TraceCollection
from stepscope.model.trace import Trace


def diff(
    base: TraceCollection | Trace,
    new: TraceCollection | Trace,
    *,
    rank: int | None = None,
    steps: range | slice | None = None,
    executor: Executor | None = None,
) -> pd.DataFrame:
    """Return how the mean step changed: the step's row first, and then what explains it."""
    selection = selection_of(rank, steps)
    sides = (side_of(as_collection(one, "diff"), selection, executor) for one in (base, new))
    return diff_of(*sides).table
