"""The events of one step, sorted into the tracks of a timeline."""

import attrs
import numpy as np
import pandas as pd

from stepscope.model.columns import has_role, ints, spans_of
from stepscope.model.event_types import CATEGORIES
from stepscope.model.trace import Trace, host_markers
from stepscope.model.vocabulary import Role
from stepscope.replay.marking import NAME as CRITICAL_PATH
from stepscope.replay.marking import names_on

_CATEGORY_OF_TYPE = {one.value: name for name, types in CATEGORIES.items() for one in types if one}
_NOT_DRAWN = (Role.MEMORY, Role.COUNTER, Role.OVERHEAD, Role.CONTEXT)
_ASIDE = (Role.PYTHON_FRAME, Role.SYNC_RECORD, Role.DEVICE_ANNOTATION)
_ON_THE_PATH = -1


@attrs.frozen
class Track:
    """A track that is `aside` has what accompanies a line's work, such as Python frames."""

    plane: str
    name: str
    aside: bool = False
    derived: bool = False


def extent_of(trace: Trace, step: int) -> tuple[int, int, int]:
    """Return when the host began the step, which may be early, and the ends of its window."""
    window = spans_of(trace.steps[trace.steps["step"] == step])
    markers = host_markers(trace)
    begun_ns = np.r_[window.start, ints(markers[markers["step"] == step], "start_ns")].min()
    return int(begun_ns), int(window.start[0]), int(window.end[0])


def on_tracks(
    trace: Trace, chain: pd.DataFrame, start_ns: int, end_ns: int
) -> tuple[pd.DataFrame, dict[int, Track]]:
    """Return the `track`, `name`, `category` and span of all in that time, and the tracks."""
    events, spans = trace.events, spans_of(trace.events)
    stored_paths = [
        line.id
        for plane in trace.planes
        for line in plane.lines
        if line.derived and line.name == CRITICAL_PATH
    ]
    is_inside = (spans.start < end_ns) & ((spans.end > start_ns) | (spans.start == start_ns))
    events = events.loc[
        is_inside & ~has_role(events, *_NOT_DRAWN) & ~events["line"].isin(stored_paths),
        ["name", "line", "role", "type", "level", "start_ns", "end_ns"],
    ].sort_values("level", kind="stable")
    recorded = events[["name", "start_ns", "end_ns"]].assign(
        track=2 * ints(events, "line") + has_role(events, *_ASIDE),
        category=pd.Series(ints(events, "type"), events.index).map(_CATEGORY_OF_TYPE),
    )
    path = chain[["start_ns", "category"]].assign(
        name=names_on(chain), end_ns=chain["start_ns"] + chain["duration_ns"], track=_ON_THE_PATH
    )
    texts = dict.fromkeys(["name", "category"], "str")
    found = pd.concat([path.astype(texts), recorded.astype(texts)], ignore_index=True)
    return found.fillna({"name": ""}), _tracks(trace)


def _tracks(trace: Trace) -> dict[int, Track]:
    tracks = {_ON_THE_PATH: Track("", "Critical path")}
    for plane in sorted(trace.planes, key=lambda plane: plane.device is None):
        aside = "Python" if plane.device is None else "Markers"
        for line in sorted(plane.lines, key=lambda line: line.derived):
            tracks[2 * line.id] = Track(plane.name, line.name, derived=line.derived)
            tracks[2 * line.id + 1] = Track(plane.name, f"{aside} of {line.name}", aside=True)
    return tracks
