"""Questions about a trace. Wherever a plane is asked for, its name will do."""

import hashlib
import json
from collections.abc import Iterable

import numpy as np

from stepscope.model.columns import has_role, ints, spans_of
from stepscope.model.names import without_program_id
from stepscope.model.planes import Line, Plane
from stepscope.model.trace import Trace
from stepscope.model.vocabulary import WORK_ROLES
from stepscope.spans.sets import Mask
from stepscope.support.errors import StepscopeError


def find_plane(trace: Trace, name: str) -> Plane | None:
    return next((plane for plane in trace.planes if plane.name == name), None)


def find_planes(
    trace: Trace, names: Iterable[str] | None = None, *, prefix: str = ""
) -> tuple[Plane, ...]:
    """Return the planes that have one of the names, if any are given, and the prefix."""
    wanted = None if names is None else {names} if isinstance(names, str) else set(names)
    return tuple(
        plane
        for plane in trace.planes
        if plane.name.startswith(prefix) and (wanted is None or plane.name in wanted)
    )


def find_line(plane: Plane, id_or_name: int | str) -> Line | None:
    return next((line for line in plane.lines if id_or_name in (line.id, line.name)), None)


def is_empty(trace: Trace) -> bool:
    return trace.events.empty


def fingerprint(trace: Trace, plane: Plane | str) -> str | None:
    """Return a digest of which work a device ran, or None if it ran none.

    Times, order, counts and ids do not enter it, so two runs of one program have the same.
    """
    events = trace.events
    work = events[on_lines(trace, plane_of(trace, plane).lines) & has_role(events, *WORK_ROLES)]
    if work.empty:
        return None
    modules = work["xla_module"].dropna().unique() if "xla_module" in work else []
    names = {*work["name"].unique(), *map(without_program_id, modules)}
    return hashlib.sha256(json.dumps(sorted(names)).encode()).hexdigest()[:16]


def containing_event(trace: Trace, line: Line, start_ns: int, end_ns: int) -> int | None:
    """Return the row of the innermost event on the line that holds the whole span, or None."""
    spans = spans_of(trace.events)
    holds = on_lines(trace, [line]) & (spans.start <= start_ns) & (spans.end >= end_ns)
    rows = np.flatnonzero(holds)[::-1]  # of two equal events, the later is the inner
    return int(rows[np.argmin(spans.end[rows] - spans.start[rows])]) if len(rows) else None


def overlapping_event(trace: Trace, line: Line, start_ns: int, end_ns: int) -> int | None:
    """Return the row of the event on the line that shares most time with the span, or None.

    On a tie it is the innermost.
    """
    spans = spans_of(trace.events)
    shared = np.minimum(spans.end, end_ns) - np.maximum(spans.start, start_ns)
    rows = np.flatnonzero(on_lines(trace, [line]) & (shared > 0))
    best = np.lexsort((-rows, spans.end[rows] - spans.start[rows], -shared[rows]))
    return int(rows[best[0]]) if len(rows) else None


def plane_of(trace: Trace, plane: Plane | str) -> Plane:
    name = plane if isinstance(plane, str) else plane.name
    if (found := find_plane(trace, name)) is None:
        known = ", ".join(repr(one.name) for one in trace.planes)
        raise StepscopeError(f"{trace.source} has no plane {name!r}. Its planes: {known}.")
    return found


def on_lines(trace: Trace, lines: Iterable[Line]) -> Mask:
    return np.isin(ints(trace.events, "line"), [line.id for line in lines])
