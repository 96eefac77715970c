"""`stepscope.diff`."""

from concurrent.futures import Executor

import pandas as pd

from stepscope.advice.diff import diff_of
from stepscope.advice.sides import side_of
from stepscope.analysis.selection import Selection
from stepscope.api.tables import as_collection
from stepscope.model.collection import TraceCollection
from stepscope.model.trace import Trace


def diff(
    base: TraceCollection | Trace, new: TraceCollection | Trace, *, executor: Executor | None = None
) -> pd.DataFrame:
    """Return how the mean step changed: the step's row first, and then what explains it."""
    sides = (side_of(as_collection(one, "diff"), Selection(), executor) for one in (base, new))
    return diff_of(*sides).table
