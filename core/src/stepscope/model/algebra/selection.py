"""Smaller traces: a part of a trace, or its totals."""

from collections.abc import Callable, Iterable

import attrs
import numpy as np
import numpy.typing as npt
import pandas as pd

from stepscope.model.algebra.lookup import on_lines, plane_of
from stepscope.model.args import ArgStore
from stepscope.model.columns import CLASSIFICATION, codes, has_role, ints, spans_of, take, weights
from stepscope.model.diagnostics import Diagnostic
from stepscope.model.joining import concatenate
from stepscope.model.names import without_step_numbers
from stepscope.model.planes import Line, Plane
from stepscope.model.trace import AnyTrace
from stepscope.model.vocabulary import TREE_ROLES, Role
from stepscope.spans.nesting import ancestor_sums, depths, follow, nest_among, paths, sum_by
from stepscope.spans.sets import Ints, Mask
from stepscope.support.errors import StepscopeError

Predicate = Callable[[pd.DataFrame], npt.ArrayLike]

_STATS = {"occurrences": "sum", "min_ns": "min", "self_ns": "sum"}
_KEPT = ["name", "category", "line", "device", *CLASSIFICATION, "level"]
_WARNING = Diagnostic(
    "aggregated",
    1,
    "This trace holds totals, not a timeline. The calls and times of kernels and host events are "
    "right. Steps and busy time are not, and device time is attributed to no operator.",
)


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

    steps, markers = trace.steps[inside(trace.steps)], trace.host_markers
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


def aggregate(trace: AnyTrace, plane: Plane | str | None = None) -> AnyTrace:
    """Return one plane, or all, as a flame graph: an event for each call path, of its total time.

    Each event has `occurrences`, `min_ns`, `self_ns` and its `parent`.
    """
    if plane is not None:
        wanted = plane_of(trace, plane)
        trace = remove_planes(trace, [one for one in trace.planes if one != wanted])
    trace = remove_events(trace, lambda events: has_role(events, Role.CONTEXT))
    events = trace.events
    if events.empty:
        return trace
    events["name"] = without_step_numbers(events["name"], trace.terms)
    spans = spans_of(events)
    # Python frames do not always nest with operators, so each kind has a tree of its own.
    tree = ints(events, "line") * 3 + has_role(events, Role.PYTHON_FRAME) * 2
    tree += has_role(events, *TREE_ROLES)
    parent = _parents(events, tree)
    node, example = _paths(events, parent)
    time_ns = spans.end - spans.start
    self_ns = (time_ns - sum_by(parent, time_ns, len(events))).clip(min=0)
    least_ns = events["min_ns"].fillna(pd.Series(time_ns)) if "min_ns" in events else time_ns
    stats = pd.DataFrame({"occurrences": weights(events), "min_ns": least_ns, "self_ns": self_ns})
    nodes = stats.astype("Int64").groupby(node).agg(_STATS)
    total_ns, node_parent = sum_by(node, time_ns, len(nodes)), follow(node, parent[example])
    start_ns = _lay_out(node_parent, tree[example], total_ns)
    table = pd.concat([events[_KEPT].iloc[example].reset_index(drop=True), nodes], axis=1).assign(
        start_ns=start_ns,
        end_ns=start_ns + total_ns,
        parent=node_parent,
        record=np.arange(len(nodes)),
    )
    whole = {"step": 0, "name": "totals", "start_ns": 0, "end_ns": table["end_ns"].max()}
    rows = nodes.astype("int64").to_numpy().tolist()
    return attrs.evolve(
        trace,
        events=concatenate([dict(events.iloc[:0].items()), dict(table.items())]),
        steps=pd.DataFrame([whole]),
        incomplete_steps=frozenset(),
        markers=trace.host_markers.iloc[:0],
        args=ArgStore().extended([dict(zip(_STATS, row, strict=True)) for row in rows]),
        diagnostics=(_WARNING, *(one for one in trace.diagnostics if one.code != _WARNING.code)),
        edited=True,
    )


def _parents(events: pd.DataFrame, tree: Ints) -> Ints:
    """Return each event's parent by containment. Of two equal spans, the old parent is outer."""
    order = np.argsort(depths(ints(events, "parent")) + ints(events, "level"), kind="stable")
    parent = np.empty(len(events), np.int64)
    parent[order] = nest_among(order, spans_of(events), tree)
    return parent


def _paths(events: pd.DataFrame, parent: Ints) -> tuple[Ints, Ints]:
    """Return the number of each event's path, and for each path the row of one of its events."""
    kinds = events[["line", "category"]].assign(name=codes(events, "name"))
    kind = (
        kinds.groupby(["line", "category", "name"], sort=False, observed=True).ngroup().to_numpy()
    )
    node, example = paths(parent, kind)
    by_line = np.argsort(ints(events, "line")[example], kind="stable")
    return np.argsort(by_line)[node], example[by_line]


def _lay_out(parent: Ints, tree: Ints, total_ns: Ints) -> Ints:
    """Start each node where its earlier sibling ends, and the first where its parent starts."""
    offset_ns = pd.Series(total_ns).groupby([tree, parent]).cumsum().to_numpy() - total_ns
    return ancestor_sums(parent, offset_ns)
