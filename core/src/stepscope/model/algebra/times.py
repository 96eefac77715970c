"""A trace's clock, and the order of its events."""

import attrs
import numpy as np
import pandas as pd

from stepscope.model.columns import ints, spans_of
from stepscope.model.rows import take
from stepscope.model.trace import AnyTrace, Trace, host_markers


def start_time(trace: Trace) -> int | None:
    """Return when the first event starts, on the clock of `base_time_ns`, or None if empty."""
    starts = ints(trace.events, "start_ns")
    return trace.base_time_ns + int(starts.min()) if len(starts) else None


def normalize_timestamps(trace: AnyTrace, start_time_ns: int | None = None) -> AnyTrace:
    """Count times from `start_time_ns`, by default the trace's start. It becomes the base time."""
    base_ns = start_time(trace) if start_time_ns is None else start_time_ns
    if base_ns is None or base_ns == trace.base_time_ns:
        return trace
    shift_ns = trace.base_time_ns - base_ns

    def shifted(table: pd.DataFrame) -> pd.DataFrame:
        return table.assign(
            start_ns=table["start_ns"] + shift_ns, end_ns=table["end_ns"] + shift_ns
        )

    return attrs.evolve(
        trace,
        base_time_ns=base_ns,
        events=shifted(trace.events),
        steps=shifted(trace.steps),
        markers=shifted(host_markers(trace)),
    )


def sort(trace: AnyTrace) -> AnyTrace:
    """Order the events by start, the longer first. Equal ones keep their order."""
    spans = spans_of(trace.events)
    order = np.lexsort((-spans.end, spans.start))
    return attrs.evolve(trace, events=take(trace.events, order), edited=True)
