"""The `steps` table."""

import numpy as np
import pandas as pd

from stepscope.model.columns import ints, on_device, spans_of
from stepscope.model.event_types import CATEGORIES, EventType
from stepscope.model.links import launches_without_work
from stepscope.model.trace import Trace
from stepscope.plugins.declarations import Analysis
from stepscope.timeline.spans import Ints, Spans
from stepscope.timeline.sweep import sweep


def steps(trace: Trace) -> pd.DataFrame:
    """Return the breakdown of each step's window on each device, or on the host if it has none.

    Each instant goes to the highest-priority type active on that device or the host, so the
    nine categories add up to the duration exactly.
    """
    events = trace.events
    spans, types = spans_of(events), ints(events, "type")
    rows = (types > 0) & on_device(events, None)
    host, host_types = sweep(spans[rows], types[rows])
    tables = []
    for device in trace.devices or (None,):
        active, active_types = host, host_types
        if device is not None:
            rows = (types > 0) & on_device(events, device)
            both = host.joined(spans[rows])
            active, active_types = sweep(both, np.r_[host_types, types[rows]])
        tables.append(_breakdown(trace, device, active, active_types))
    table = pd.concat(tables).sort_values("step", kind="stable", ignore_index=True)
    return table.assign(launches_without_work=_launches_without_work(trace, table["step"]))


def _launches_without_work(trace: Trace, step: "pd.Series[int]") -> "pd.Series[int]":
    """A launch does not tell its device, so all of a step's rows have the one count."""
    if not trace.devices or "occurrences" in trace.events:
        return pd.Series(index=step.index, dtype="Int64")
    counts = trace.events["step"][launches_without_work(trace.events)].value_counts()
    return step.map(counts).fillna(0).astype("Int64")


def _breakdown(trace: Trace, device: int | None, flat: Spans, types: Ints) -> pd.DataFrame:
    windows = spans_of(trace.steps)
    duration_ns = windows.end - windows.start
    time_ns = {one: flat[types == one].covered_within(windows) for one in EventType if one.value}
    time_ns[EventType.UNKNOWN_TIME] = duration_ns - np.sum(list(time_ns.values()), axis=0)
    return pd.DataFrame(
        {
            "step": trace.steps["step"],
            "device": pd.array([device] * len(windows), "Int64"),
            "duration_ns": duration_ns,
            **{
                f"{category}_ns": np.sum([time_ns[one] for one in members], axis=0)
                for category, members in CATEGORIES.items()
            },
            "compute_16_ns": time_ns[EventType.DEVICE_COMPUTE_16],
            "compute_32_ns": time_ns[EventType.DEVICE_COMPUTE_32],
        }
    )


STEPS = Analysis("steps", "Where each step's time went, on each device.", steps, per_step=True)
