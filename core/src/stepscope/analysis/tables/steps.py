"""The `steps` table: each step's time, broken down into categories."""

import numpy as np
import pandas as pd

from stepscope.analysis.groups import places_of_steps, positions_in
from stepscope.analysis.tabulation import with_device_times
from stepscope.hooks.analysis import Analysis
from stepscope.model.columns import among, ints, on_device, present, spans_of
from stepscope.model.diagnostics import UNKNOWN_DEVICE_WORK, has_code
from stepscope.model.host_time import HostTime
from stepscope.model.links import launches_without_work
from stepscope.model.trace import Trace, complete
from stepscope.model.vocabulary import BYTE_PRECISIONS, CATEGORIES, EventType
from stepscope.spans.nesting import sum_by
from stepscope.spans.sets import NO_LINK, Ints, Spans, won_within
from stepscope.support.pandas_versions import array_of, table_of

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
    return table[table["complete"]] if trace.incomplete_steps else table


def _on_devices(trace: Trace, devices: tuple[int, ...]) -> pd.DataFrame:
    events, windows = trace.shared_events, spans_of(trace.shared_steps)
    time = HostTime.of(events)
    host = _by_type(events, time, None)
    parts = []
    for device in devices or (None,):
        own = {} if device is None else _by_type(events, time, device)
        ranked = [host[one].joined(own[one]) if own else host[one] for one in _BY_PRIORITY]
        time_ns = dict(zip(_BY_PRIORITY, won_within(ranked, windows), strict=True))
        parts.append(_breakdown(trace, device, windows, time_ns))
    order = np.tile(ints(trace.shared_steps, "step"), len(parts)).argsort(kind="stable")
    part, window = np.divmod(order, max(len(windows), 1))
    device_of_row = np.array(devices or (NO_LINK,), np.int64)[part]
    return table_of(
        {
            "step": array_of(trace.shared_steps, "step").take(window),
            "device": pd.arrays.IntegerArray(device_of_row, np.full(len(part), not devices)),
            **{name: np.concatenate([one[name] for one in parts])[order] for name in parts[0]},
            "launches_without_work": _launches_without_work(trace)[window],
            "complete": complete(trace)[window],
        }
    )


def _launches_without_work(trace: Trace) -> pd.arrays.IntegerArray:
    """Count each step's launches that have no recorded work. A launch does not name its device."""
    steps = ints(trace.shared_steps, "step")
    counts: Ints = np.zeros(len(steps), np.int64)
    if not (is_unknown := not trace.devices or trace.is_aggregated):
        place = places_of_steps(
            steps, trace.shared_events, launches_without_work(trace.shared_events)
        )
        counts = sum_by(place, np.ones_like(place), len(steps))[positions_in(steps, steps)]
    return pd.arrays.IntegerArray(counts, np.full(len(steps), is_unknown))


def _by_type(events: pd.DataFrame, time: HostTime, device: int | None) -> dict[EventType, Spans]:
    rows = np.flatnonzero(on_device(events, device) & present(events, "type"))
    types = array_of(events, "type")
    code, known = types.codes[rows], types.categories.tolist()
    return {one: time.spans(rows[code == known.index(one)]) for one in _BY_PRIORITY}


def _breakdown(
    trace: Trace, device: int | None, windows: Spans, time_ns: dict[EventType, Ints]
) -> dict[str, Ints]:
    duration_ns = windows.end - windows.start
    time_ns[EventType.UNKNOWN_TIME] = duration_ns - sum(time_ns.values())
    return {
        "duration_ns": duration_ns,
        **{
            f"{category}_ns": np.sum([time_ns[one] for one in members], axis=0)
            for category, members in CATEGORIES.items()
        },
        "compute_16_ns": time_ns[EventType.DEVICE_COMPUTE_16],
        "compute_32_ns": time_ns[EventType.DEVICE_COMPUTE_32],
        "compute_8_ns": _on_bytes(trace, device, windows),
    }


def _on_bytes(trace: Trace, device: int | None, windows: Spans) -> Ints:
    """Return the part of the 16-bit compute time whose precision is 8 bits or fewer."""
    events = trace.shared_events
    if (chosen := among(events, "precision", BYTE_PRECISIONS)).any():
        chosen &= among(events, "type", [EventType.DEVICE_COMPUTE_16]) & on_device(events, device)
    return spans_of(events)[chosen].covered_within(windows)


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
