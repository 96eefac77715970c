"""Derived timelines, which summarise work: building them, and adding them to a trace as lines."""

from collections.abc import Hashable, Iterable, Sequence

import attrs
import numpy as np
import pandas as pd

from stepscope.hooks.blame import at_fault
from stepscope.hooks.declarations import Timeline
from stepscope.hooks.manager import Hooks
from stepscope.model.args import ArgStore
from stepscope.model.columns import Columns, categorical, concatenate, ints, spans_of
from stepscope.model.planes import Line, Plane, next_line_id, with_line
from stepscope.model.trace import AnyTrace, Trace
from stepscope.model.vocabulary import DERIVED, Role
from stepscope.spans.nesting import stack
from stepscope.spans.sets import NO_LINK, Ints
from stepscope.support.pandas_versions import TEXT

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
        entries = entries.astype(_ENTRY)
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
    return pd.DataFrame(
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
    work = events.loc[events["launch"] >= 0, ["device", "step", "launch"]].drop_duplicates()
    work = work[calls.to_numpy(bool)[ints(work, "launch")]]
    start_ns = ints(events, "start_ns")[ints(work, "launch")]
    end_ns = ints(events, "end_ns")[ints(work, "launch")]
    summary = (
        work.assign(start_ns=start_ns, end_ns=end_ns, duration_ns=end_ns - start_ns)
        .groupby(["device", "step"], as_index=False)
        .agg(
            start_ns=("start_ns", "min"),
            end_ns=("end_ns", "max"),
            count=("launch", "size"),
            longest_ns=("duration_ns", "max"),
            mean_ns=("duration_ns", "mean"),
        )
        .merge(trace.steps[["step", "name"]], on="step")
    )
    summary["mean_ns"] = summary["mean_ns"].round().astype("int64")
    return [
        Timeline("Launch Summary", int(rows["device"].iloc[0]), rows.drop(columns="device"))
        for _, rows in summary.groupby("device")
    ]


def with_timeline(trace: AnyTrace, timeline: Timeline) -> AnyTrace:
    line = Line(next_line_id(trace.planes), timeline.name, derived=True)
    part, args = _as_events(timeline, line, trace.arg_store)
    events = concatenate([dict(trace.events.items()), dict(part.items())])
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
        parts.append(dict(part.items()))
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
    for column in timeline.events.columns.intersection([*_REQUIRED[1:], *_OPTIONAL]):
        values = timeline.events[column]
        values = values.dropna() if column in _OPTIONAL else values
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


def _as_events(timeline: Timeline, line: Line, args: ArgStore) -> tuple[pd.DataFrame, ArgStore]:
    given = timeline.events.reset_index(drop=True)
    stats = given.drop(columns=_REQUIRED + _OPTIONAL, errors="ignore")
    events = given.drop(columns=stats.columns).assign(
        name=given["name"].astype("category").cat.remove_unused_categories().map(str),
        category=pd.Series(DERIVED, given.index, "category"),
        role=pd.Series(Role.DERIVED.value, given.index, "category"),
        line=np.int32(line.id),
        device=pd.Series(timeline.device, given.index, "Int32"),
    )
    if stats.empty:
        return events, args
    records = [{str(key): value for key, value in row.items()} for row in stats.to_dict("records")]
    return events.assign(record=len(args) + np.arange(len(events))), args.extended(records)
