"""Parts of a trace."""

from collections.abc import Callable, Iterable

import attrs
import numpy as np
import numpy.typing as npt
import pandas as pd

from stepscope.errors import StepscopeError
from stepscope.model.algebra.lookup import on_lines, plane_of
from stepscope.model.planes import Line, Plane
from stepscope.model.rows import take
from stepscope.model.trace import AnyTrace, host_markers
from stepscope.timeline.spans import Mask

Predicate = Callable[[pd.DataFrame], npt.ArrayLike]


def select(trace: AnyTrace, predicate: Predicate) -> AnyTrace:
    """Keep the events for which `predicate(trace.events)` is true. Steps keep their windows."""
    return _keep(trace, _mask(trace, predicate))


def remove_events(trace: AnyTrace, predicate: Predicate) -> AnyTrace:
    return _keep(trace, ~_mask(trace, predicate))


def select_steps(trace: AnyTrace, start: int | None = None, stop: int | None = None) -> AnyTrace:
    """Keep the steps with `start <= step < stop`, and their events."""
    return trace.select_steps(start, stop)


def select_time(trace: AnyTrace, start_ns: int, end_ns: int) -> AnyTrace:
    """Keep the events that reach into [start_ns, end_ns), whole, and cut the windows to it."""

    def inside(table: pd.DataFrame) -> "pd.Series[bool]":
        begun = (table["end_ns"] > start_ns) | (table["start_ns"] >= start_ns)
        return begun & (table["start_ns"] < end_ns)

    steps, markers = trace.steps[inside(trace.steps)], host_markers(trace)
    cut = {edge: steps[edge].clip(start_ns, end_ns) for edge in ("start_ns", "end_ns")}
    return attrs.evolve(
        select(trace, inside),
        steps=steps.assign(**cut).reset_index(drop=True),
        markers=markers[markers["step"].isin(steps["step"])],
    )


def remove_lines(trace: AnyTrace, lines: Iterable[Line]) -> AnyTrace:
    gone = {line.id: line for line in lines}
    if not gone:
        return trace
    planes = tuple(
        attrs.evolve(plane, lines=tuple(line for line in plane.lines if line.id not in gone))
        for plane in trace.planes
    )
    return attrs.evolve(_keep(trace, ~on_lines(trace, gone.values())), planes=planes)


def remove_planes(trace: AnyTrace, planes: Iterable[Plane | str] | Plane | str) -> AnyTrace:
    planes = [planes] if isinstance(planes, Plane | str) else planes
    gone = [plane_of(trace, plane) for plane in planes]
    left = tuple(plane for plane in trace.planes if plane not in gone)
    emptied = remove_lines(trace, (line for plane in gone for line in plane.lines))
    return attrs.evolve(emptied, planes=left)


def drop_empty(trace: AnyTrace) -> AnyTrace:
    """Remove the lines that have no events, and then the planes that have no lines."""
    used = set(trace.events["line"].unique())
    lines = (line for plane in trace.planes for line in plane.lines if line.id not in used)
    trace = remove_lines(trace, lines)
    return remove_planes(trace, [plane for plane in trace.planes if not plane.lines])


def _mask(trace: AnyTrace, predicate: Predicate) -> Mask:
    answer = pd.Series(predicate(trace.events), dtype="boolean")
    if len(answer) != len(trace.events):
        raise StepscopeError("a predicate must give one truth value for each event.")
    return np.asarray(answer.fillna(False), bool)


def _keep(trace: AnyTrace, kept: Mask) -> AnyTrace:
    return attrs.evolve(trace, events=take(trace.events, np.flatnonzero(kept)), edited=True)
