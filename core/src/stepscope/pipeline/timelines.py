"""Derived timelines, which summarise work: building them, and adding them to a trace as lines."""

from collections.abc import Hashable, Iterable, Sequence

import attrs
import numpy as np
import pandas as pd

from stepscope.hooks.blame import at_fault
from stepscope.hooks.declarations import Timeline
from stepscope.hooks.manager import Hooks
from stepscope.model.args import ArgStore
from stepscope.model.columns import (
    DTYPES,
    as_categorical,
    categorical,
    coded,
    ints,
    picked,
    present,
    sorted_distinct,
    spans_of,
    without_unused,
)
from stepscope.model.joining import Columns, concatenate
from stepscope.model.planes import Line, Plane, next_line_id, with_line
from stepscope.model.trace import AnyTrace, Trace
from stepscope.model.vocabulary import DERIVED, Role
from stepscope.spans.nesting import stack
from stepscope.spans.sets import NO_LINK, Ints
from stepscope.support.pandas_versions import TEXT, array_of, arrays_of, table_of, with_dtypes

# A name, or a name and a key. Two labels are the same only if both agree.
Label = str | tuple[str, Hashable]
# The built-in plugin that derives `Steps`, the one timeline that every trace has.
STEPS_PLUGIN = "steps"
ALL_LEVELS = np.iinfo(np.int32).max

_ENTRY = {
    "start_ns": "int64",
    "end_ns": "int64",
    "step": "Int64",
    "leaf": "int64",
    "open_levels": "int64",
}
_REQUIRED = ["name", "start_ns", "end_ns"]
_OPTIONAL = ["level", "step"]
_CATEGORY = pd.Index([DERIVED])


class TimelineBuilder:
    """Builds a nested timeline, in which a child never outgrows its parent.

    Whenever an event starts here, the open events of the `dependents` are closed. So add to this
    builder first, and give it every span that they get.
    """

    def __init__(
        self, name: str, device: int | None, dependents: Iterable["TimelineBuilder"] = ()
    ) -> None:
        self._name, self._device, self._dependents = name, device, tuple(dependents)
        self._tree = PathTree()
        self._entries: list[tuple[int, int, int | None, int, int]] = []
        self._open: list[int] = []
        self._open_levels = ALL_LEVELS
        self._step: int | None = None

    def add(
        self, levels: Sequence[Label], start_ns: int, end_ns: int, *, step: int | None = None
    ) -> None:
        """Add an event on each level, the outermost first.

        A level's last event grows if it is the same and in the same step. Otherwise a new one
        starts, and the deeper levels are closed. A label is a name, or a name and a key that
        tells events of that name apart.
        """
        if isinstance(levels, str):
            raise TypeError("levels takes a sequence of labels, one for each level")
        if end_ns < start_ns:
            raise ValueError(f"an event cannot end at {end_ns}, before its start at {start_ns}")
        if (step := None if pd.isna(step) else step) != self._step:
            self.reset()
        nodes = self._tree.nodes(levels)
        if nodes != self._open[: len(nodes)]:
            self._open = nodes
            self._close_dependents()
        leaf = nodes[-1] if nodes else NO_LINK
        self._entries.append((start_ns, end_ns, step, leaf, self._open_levels))
        self._step, self._open_levels = step, ALL_LEVELS

    def reset(self, level: int = 0) -> None:
        """Close this level, the deeper ones and the dependents. What comes next starts anew."""
        del self._open[level:]
        self._open_levels = min(self._open_levels, level)
        self._close_dependents()

    def _close_dependents(self) -> None:
        for dependent in self._dependents:
            dependent.reset()

    def build(self) -> Timeline:
        entries = pd.DataFrame(np.array(self._entries, object).reshape(-1, 5), columns=list(_ENTRY))
        entries = with_dtypes(entries, _ENTRY)
        leaf, open_levels = ints(entries, "leaf"), ints(entries, "open_levels")
        events = stacked_events(entries, leaf, self._tree.parents, self._tree.names, open_levels)
        return Timeline(self._name, self._device, events)


class PathTree:
    """Numbers the nodes of a tree that is given as paths of labels from its root."""

    def __init__(self) -> None:
        self._nodes: dict[tuple[int, Label], int] = {}

    def nodes(self, path: Iterable[Label]) -> list[int]:
        """Return the node of each level, adding those that are new."""
        found = [NO_LINK]
        for label in path:
            found.append(self._nodes.setdefault((found[-1], label), len(self._nodes)))
        return found[1:]

    def leaf(self, path: Iterable[Label]) -> int:
        return (self.nodes(path) or [NO_LINK])[-1]

    @property
    def parents(self) -> Ints:
        return np.array([parent for parent, _ in self._nodes], np.int64)

    @property
    def names(self) -> "pd.Series":
        names = [label if isinstance(label, str) else label[0] for _, label in self._nodes]
        return pd.Series(names, dtype=TEXT).astype("category")


def stacked_events(
    entries: pd.DataFrame, leaf: Ints, parents: Ints, names: "pd.Series", open_levels: Ints
) -> pd.DataFrame:
    """Return the events of a timeline. `entries` has `start_ns`, `end_ns` and `step`, in order."""
    stacked = stack(spans_of(entries), leaf, parents, open_levels)
    return table_of(
        {
            "name": categorical(names.cat.codes.to_numpy()[stacked.node], names.cat.categories),
            "start_ns": stacked.spans.start,
            "end_ns": stacked.spans.end,
            "level": stacked.level.astype(np.int16),
            "step": entries["step"].array.take(stacked.entry),
        }
    )


def summarize_launches(trace: Trace, calls: "pd.Series[bool]") -> list[Timeline]:
    """Summarise, for each device and step, the marked rows of `trace.events` that launched work.

    An event spans its calls, and has their `count`, `longest_ns` and `mean_ns`. A call counts
    once, however many device events it launched.
    """
    events = trace.events
    launch = ints(events, "launch")
    rows = np.flatnonzero((launch >= 0) & present(events, "device") & present(events, "step"))
    rows = rows[calls.to_numpy(bool)[launch[rows]]]
    if not len(rows):
        return []
    columns = {name: ints(events, name)[rows] for name in ("device", "step", "launch")}
    work = pd.DataFrame(columns).drop_duplicates().sort_values(["device", "step"])
    device, step, call = (ints(work, name) for name in columns)
    start_ns, end_ns = ints(events, "start_ns")[call], ints(events, "end_ns")[call]
    first = np.flatnonzero(np.r_[True, (np.diff(device) != 0) | (np.diff(step) != 0)])
    count = np.diff(first, append=len(call))
    summary = pd.DataFrame(
        {
            "step": step[first],
            "start_ns": np.minimum.reduceat(start_ns, first),
            "end_ns": np.maximum.reduceat(end_ns, first),
            "count": count,
            "longest_ns": np.maximum.reduceat(end_ns - start_ns, first),
            "mean_ns": (np.add.reduceat(end_ns - start_ns, first) / count).round().astype(np.int64),
            "name": trace.steps.set_index("step")["name"].reindex(step[first]).array,
        }
    )
    is_listed = present(summary, "name")
    return [
        Timeline("Launch Summary", one, summary[is_listed & (device[first] == one)])
        for one in np.unique(device[first][is_listed]).tolist()
    ]


def with_timeline(trace: AnyTrace, timeline: Timeline) -> AnyTrace:
    line = Line(next_line_id(trace.planes), timeline.name, derived=True)
    part, args = _as_events(timeline, line, trace.arg_store)
    events = concatenate([arrays_of(trace.events), part])
    planes = with_line(trace.planes, timeline.device, line)
    return attrs.evolve(trace, planes=planes, events=events, args=args)


def derived(
    trace: Trace, hooks: Hooks, only: Sequence[str] | None
) -> tuple[tuple[Plane, ...], list[Columns], ArgStore]:
    """Ask the plugins in `only`, or all, for timelines. Return the new planes, events and args."""
    planes, args = trace.planes, trace.arg_store
    taken = {(plane.device, line.name) for plane in planes for line in plane.lines if line.derived}
    chosen: list[Timeline] = []
    for timelines in hooks.surviving(lambda: _valid_timelines(trace, hooks, only)):
        # Of timelines with one name on one plane, that of the plugin asked first counts.
        own = [one for one in timelines if len(one.events) and (one.device, one.name) not in taken]
        taken |= {(one.device, one.name) for one in own}
        chosen = own + chosen  # built-ins are asked last, and their lines go first
    parts = []
    for timeline in chosen:
        line = Line(next_line_id(planes), timeline.name, derived=True)
        planes = with_line(planes, timeline.device, line)
        part, args = _as_events(timeline, line, args)
        parts.append(part)
    return planes, parts, args


def _valid_timelines(
    trace: Trace, hooks: Hooks, only: Sequence[str] | None
) -> list[list[Timeline]]:
    answers = hooks.derive_timelines(trace, only)
    for plugin, timelines in answers:
        for timeline in timelines:
            _validate(timeline, trace, plugin)
    return [timelines for _, timelines in answers]


def _validate(timeline: Timeline, trace: Trace, plugin: str) -> None:
    if not isinstance(timeline.events, pd.DataFrame) or not set(_REQUIRED) <= set(timeline.events):
        raise at_fault(plugin, f"must give Timelines with the columns {', '.join(_REQUIRED)}.")
    for column in (name for name in (*_REQUIRED[1:], *_OPTIONAL) if name in timeline.events):
        array = array_of(timeline.events, column)
        if array.dtype.kind in "iu" and (isinstance(array, np.ndarray) or column == "step"):
            continue
        values = timeline.events[column]
        values = values.dropna() if column == "step" else values
        if len(values) and (values.hasnans or values.infer_objects().dtype.kind not in "iuf"):
            raise at_fault(
                plugin,
                f"gave the timeline {timeline.name!r} values of {column} that are no numbers.",
            )
    if timeline.device not in (None, *trace.devices):
        raise at_fault(
            plugin,
            f"put the timeline {timeline.name!r} on device "
            f"{timeline.device}, which {trace.source} does not have.",
        )


def _as_names(names: "pd.Series") -> "pd.Series | pd.Categorical":
    """Return a timeline's names as text, with no category that is unused."""
    if names.dtype == TEXT and not names.hasnans:
        return coded(*sorted_distinct(names.tolist()))
    own = as_categorical(names)
    if own.categories.dtype != TEXT or own.isna().any():
        return names.astype("category").cat.remove_unused_categories().map(str)
    return without_unused(own)


def _as_events(timeline: Timeline, line: Line, args: ArgStore) -> tuple[Columns, ArgStore]:
    given = timeline.events
    same = np.zeros(len(given), np.int8)
    on_host = np.full(len(given), timeline.device is None)
    device = np.full(len(given), timeline.device or 0, np.int32)
    events: Columns = {one: array_of(given, one) for one in _REQUIRED + _OPTIONAL if one in given}
    stats = [name for name in given.columns.tolist() if name not in events]
    events |= {
        "name": _as_names(given["name"]),
        "category": coded(same, _CATEGORY),
        "role": coded(same + list(Role).index(Role.DERIVED), DTYPES["role"].categories),
        "line": np.full(len(given), line.id, np.int32),
        "device": pd.arrays.IntegerArray(device, on_host),
    }
    if not stats or given.empty:
        return events, args
    rows = picked(given, stats).to_dict("records")
    events["record"] = len(args) + np.arange(len(given))
    return events, args.extended([{str(key): one for key, one in row.items()} for row in rows])
