"""Each device's idle time, cut into pieces and split by cause."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from stepscope.model.columns import among, has_role, narrow_ints, on_device, spans_of
from stepscope.model.host_time import computing_operators, operator_time
from stepscope.model.links import final_launches
from stepscope.model.names import collector_frames
from stepscope.model.trace import Trace
from stepscope.model.vocabulary import (
    CATEGORIES,
    LAUNCH_ROLES,
    OPERATOR_ROLES,
    SYNC_ROLES,
    TREE_ROLES,
    WORK_ROLES,
    EventType,
    Role,
)
from stepscope.spans.nesting import follow
from stepscope.spans.sets import NO_LINK, Ints, Mask, Spans
from stepscope.support.frozen import frozen

_HOST_WORK = [one for one in CATEGORIES["host_compute"] if one != EventType.HOST_RUNTIME]
# The host's causes by priority, each with the roles and the types of the events that show it.
_ON_HOST = {
    "input": ((Role.DATA_LOADER,), CATEGORIES["input"]),
    "compile": ((), CATEGORIES["compile"]),
    "profiler": ((), ()),
    "gc": ((Role.GARBAGE_COLLECTION,), ()),
    "host_collective": ((Role.HOST_COLLECTIVE,), (EventType.HOST_TO_HOST,)),
    "allocation": ((Role.ALLOCATION, Role.FREE), ()),
    "sync": ((*SYNC_ROLES, Role.BLOCKING_COPY, Role.FULL_QUEUE), ()),
    "launch": (LAUNCH_ROLES, (EventType.HOST_PREPARE,)),
    "operator": (OPERATOR_ROLES, _HOST_WORK),
}
HOST_CAUSES = tuple(_ON_HOST)
CAUSES = ("queued", *HOST_CAUSES, "python", "unknown")
_NEVER = np.iinfo(np.int64).max


@frozen(eq=False, repr=False)
class IdleTime:
    """One device's idle time, as `pieces` in time order. A piece is a gap's part in one window.

    For each piece, `gap` and `window` number its gap and window, `before` and `after` are the rows
    of the work around the gap or NO_LINK, and `by_cause` has its time under each of CAUSES.
    """

    device: int
    pieces: Spans
    gap: Ints
    window: Ints
    before: Ints
    after: Ints
    by_cause: Ints


def idle_time(trace: Trace, windows: Spans) -> Iterator[IdleTime]:
    """Yield each device's idle time inside `windows`, which are in order and do not overlap."""
    events = trace.shared_events
    if not trace.devices:
        return
    spans, launch = spans_of(events), final_launches(events)
    active = _active_so_far(trace)
    has_host = has_role(events, *TREE_ROLES).any()
    # Work that is left over from steps that were cut away still keeps the device busy.
    is_busy = has_role(events, *WORK_ROLES) | (
        has_role(events, Role.CONTEXT) & ~among(events, "type", [EventType.DEVICE_WAIT_DEVICE])
    )
    for device in trace.devices:
        rows = np.flatnonzero(is_busy & on_device(events, device))
        returned_ns = np.where(launch[rows] == NO_LINK, _NEVER, spans.end[launch[rows]])
        order = np.lexsort((returned_ns, spans.start[rows]))
        rows, returned_ns = rows[order], np.r_[returned_ns[order], _NEVER]
        gaps, ends_last = _gaps(spans[rows])
        pieces, gap, window = gaps.split_by(windows)
        after = np.r_[rows, NO_LINK][gap]
        unknown = np.where(after == NO_LINK, not has_host, follow(launch, after) == NO_LINK)
        by_cause = _by_cause(pieces, returned_ns[gap], unknown, active)
        yield IdleTime(device, pieces, gap, window, follow(rows, ends_last[gap]), after, by_cause)


def shows_cause(trace: Trace, cause: str) -> Mask:
    """Return which events are evidence of this one of HOST_CAUSES."""
    events = trace.shared_events
    if cause == "profiler":
        return has_role(events, Role.OVERHEAD) & among(events, "type", CATEGORIES["other"])
    roles, types = _ON_HOST[cause]
    found = (has_role(events, *roles) | among(events, "type", types)) & on_device(events, None)
    return found | collector_frames(events, trace.terms) if cause == "gc" else found


def _active_so_far(trace: Trace) -> list[Spans]:
    """Return for each of HOST_CAUSES the time in which it or a cause above it is active."""
    events = trace.shared_events
    spans = spans_of(events)
    unions = [spans[:0]]
    for cause in HOST_CAUSES:
        own = spans[shows_cause(trace, cause)]
        if cause == "host_collective" and len(own):
            # A collective does not hold up the device while the threads that feed it compute.
            own = own.union().without(_launchers_computing(events))[0]
        unions.append(unions[-1].joined(own).union() if len(own) else unions[-1])
    return unions[1:]


def _launchers_computing(events: pd.DataFrame) -> Spans:
    """Return the time in which the threads that launch device work run computing operators."""
    line, launch = narrow_ints(events, "line"), narrow_ints(events, "launch")
    feeds = np.isin(line, np.unique(line[launch[launch != NO_LINK]]))
    return operator_time(events, computing_operators(events) & feeds)


def _gaps(work: Spans) -> tuple[Spans, Ints]:
    """Return the gap before each piece of work and after the last, and the work that opens it."""
    reach = np.maximum.accumulate(work.end)
    ends_last = np.maximum.accumulate(np.where(work.end == reach, np.arange(len(work)), 0))
    return Spans(np.r_[-_NEVER, reach], np.r_[work.start, _NEVER]), np.r_[NO_LINK, ends_last]


def _by_cause(pieces: Spans, returned_ns: Ints, unknown: Mask, active: list[Spans]) -> Ints:
    known_end = np.where(unknown, pieces.start, pieces.end)
    waiting = Spans(pieces.start, returned_ns.clip(pieces.start, known_end))
    by_cause = np.zeros((len(CAUSES), len(pieces)), np.int64)
    by_cause[0], by_cause[-1] = known_end - waiting.end, pieces.end - known_end
    # Most of a busy device's gaps are between kernels that were queued, and need no search.
    late = np.flatnonzero(waiting.end > waiting.start)
    waits, explained_ns = waiting[late], np.zeros(len(late), np.int64)
    for row, union in enumerate(active, 1):
        by_cause[row, late] = own_ns = union.covered_within(waits) - explained_ns
        explained_ns += own_ns
    by_cause[-2, late] = waits.end - waits.start - explained_ns
    return by_cause.T
