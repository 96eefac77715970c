"""`stepscope.table`."""

import pandas as pd

from stepscope.analysis.run import Request, Selection, run
from stepscope.api.registry import Registry
from stepscope.errors import StepscopeError
from stepscope.model.collection import TraceCollection
from stepscope.model.trace import Trace


def table(
    name: str,
    traces: TraceCollection | Trace,
    *,
    rank: int | None = None,
    steps: range | slice | None = None,
    registry: Registry | None = None,
    **options: object,
) -> pd.DataFrame:
    """Compute a table, for one rank or all, and for a half-open range of steps or all.

    `options` are the table's own, such as `by_shape=True`. The table is looked up in
    `registry`, else among the built-ins and then among the installed plugins.
    """
    if isinstance(traces, Trace):
        traces = TraceCollection({traces.rank: traces})
    if not isinstance(traces, TraceCollection):
        raise TypeError("table() takes what stepscope.load() returns, or one of its traces")
    if steps is not None and steps.step not in (None, 1):
        raise StepscopeError("a range of steps cannot have a stride.")
    analyses = (registry or Registry(discover=False)).analyses
    if name not in analyses and registry is None:
        analyses = Registry().analyses
    if name not in analyses:
        raise StepscopeError(f"there is no table {name!r}. The tables: {', '.join(analyses)}.")
    return run(traces, [Request(analyses[name], options)], Selection(rank, steps))[0]
