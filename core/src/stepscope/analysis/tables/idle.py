"""The `idle` table: a device's idle time by cause."""

import numpy as np
import pandas as pd

from stepscope.analysis.idle_time import CAUSES, idle_time
from stepscope.hooks.analysis import Analysis, Option, Scope
from stepscope.model.columns import ints, spans_of
from stepscope.model.trace import Trace
from stepscope.spans.nesting import sum_by
from stepscope.support.pandas_versions import TEXT, table_of


def idle(trace: Trace, scope: Scope, by: str) -> pd.DataFrame:
    """Return the time in each step's window in which a device did no work, by cause.

    A cause that took no time has no row. `share` is a share of the windows' length. The totals by
    cause cover only the complete steps.
    """
    steps = trace.shared_steps if by == "step" else scope.counted(trace)
    if not (is_held := scope.holds(steps)).all():
        steps = steps[is_held]
    windows = spans_of(steps)
    by_cause = np.zeros((len(steps), len(trace.devices), len(CAUSES)), np.int64)
    for position, found in enumerate(idle_time(trace, windows)):
        for column, time_ns in enumerate(found.by_cause.T):
            by_cause[:, position, column] = sum_by(found.window, time_ns, len(steps))
    length_ns = windows.end - windows.start
    if by == "cause":
        by_cause, length_ns = by_cause.sum(axis=0, keepdims=True), length_ns.sum(keepdims=True)
    window, device, cause = np.nonzero(by_cause)
    order = np.lexsort((-by_cause[window, device, cause], device, window))
    window, device, cause = window[order], device[order], cause[order]
    idle_ns = by_cause[window, device, cause]
    return table_of(
        {
            **({"step": ints(steps, "step")[window]} if by == "step" else {}),
            "device": np.array(trace.devices, np.int64)[device],
            "cause": pd.array(CAUSES, TEXT).take(cause),
            "idle_ns": idle_ns,
            "share": idle_ns / length_ns[window],
        }
    )


IDLE = Analysis(
    "idle",
    "Why each device was idle in each step.",
    idle,
    options=(Option("by", "A row for each step, or totals.", "step", choices=("step", "cause")),),
    needs=("no_sync_calls", "gaps_in_replays"),
    reads="events",
)
