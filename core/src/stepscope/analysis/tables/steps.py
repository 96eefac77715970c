"""The `steps` table: each step's time, broken down into categories."""

import numpy as np
import pandas as pd

from stepscope.analysis.tabulation import with_device_times
from stepscope.hooks.analysis import Analysis
from stepscope.model.columns import among, on_device, picked, spans_of
from stepscope.model.diagnostics import UNKNOWN_DEVICE_WORK, has_code
from stepscope.model.host_time import HostTime
from stepscope.model.links import launches_without_work
from stepscope.model.trace import Trace, complete
from stepscope.model.vocabulary import BYTE_PRECISIONS, CATEGORIES, EventType
from stepscope.spans.sets import Ints, Spans, won_within

_TIMES = ["start_ns", "end_ns"]
_OF_DEVICES_ALONE = [
    *("device_compute_ns", "device_to_device_ns", "output_ns"),
    *("compute_16_ns", "compute_32_ns", "compute_8_ns"),
]
_BY_PRIORITY = sorted(filter(None, EventType), reverse=True)


def steps(trace: Trace) -> pd.DataFrame:
    """Return the breakdown of each step's window on each device, or on the host if it has none.

    Each instant goes to the highest-priority type active on that device or the host, so the
    nine categories add up to the duration exactly.
    """
    table = _on_devices(trace, trace.devices)
    if has_code(trace.diagnostics, UNKNOWN_DEVICE_WORK):
        table = with_device_times(table, _OF_DEVICES_ALONE, trace)
    return table


def _counted_steps(trace: Trace) -> pd.DataFrame:
    table = _on_devices(trace, trace.counted_devices)
    return table[table["complete"]]


def _on_devices(trace: Trace, devices: tuple[int, ...]) -> pd.DataFrame:
    events, windows = trace.events, spans_of(trace.steps)
    time = HostTime.of(events)
    host = _by_type(events, time, None)
    tables = []
    for device in devices or (None,):
        own = {} if device is None else _by_type(events, time, device)
        ranked = [host[one].joined(own[one]) if own else host[one] for one in _BY_PRIORITY]
        time_ns = dict(zip(_BY_PRIORITY, won_within(ranked, windows), strict=True))
        tables.append(_breakdown(trace, device, time_ns))
    table = pd.concat(tables).sort_values("step", kind="stable", ignore_index=True)
    table["launches_without_work"] = _launches_without_work(trace, table["step"])
    return table.assign(complete=table.pop("complete"))


def _launches_without_work(trace: Trace, step: "pd.Series[int]") -> "pd.Series[int]":
    """Return for each row the number of its step's launches that have no recorded work."""
    if not trace.devices or trace.is_aggregated:
        return pd.Series(index=step.index, dtype="Int64")
    # A launch does not name its device, so all devices get the same count.
    counts = trace.events["step"][launches_without_work(trace.events)].value_counts()
    return step.map(counts).fillna(0).astype("Int64")


def _by_type(events: pd.DataFrame, time: HostTime, device: int | None) -> dict[EventType, Spans]:
    here = on_device(events, device)
    return {one: time.spans(among(events, "type", [one]) & here) for one in _BY_PRIORITY}


def _breakdown(trace: Trace, device: int | None, time_ns: dict[EventType, Ints]) -> pd.DataFrame:
    windows = spans_of(trace.steps)
    duration_ns = windows.end - windows.start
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
            "compute_8_ns": _on_bytes(trace, device, windows),
            "complete": complete(trace),
        }
    )


def _on_bytes(trace: Trace, device: int | None, windows: Spans) -> Ints:
    """Return the part of the 16-bit compute time whose precision is 8 bits or fewer."""
    events = trace.events
    narrowest = picked(
        events, ["type", "device", *_TIMES], among(events, "precision", BYTE_PRECISIONS)
    )
    is_own = among(narrowest, "type", [EventType.DEVICE_COMPUTE_16]) & on_device(narrowest, device)
    return spans_of(narrowest)[is_own].covered_within(windows)


STEPS = Analysis(
    "steps", "Where each step's time went, on each device.", steps, per_step=True, reads="totals"
)
COUNTED_STEPS = Analysis(
    "counted steps",
    "The rows of `steps` that count in a mean.",
    _counted_steps,
    per_step=True,
    reads="totals",
)
