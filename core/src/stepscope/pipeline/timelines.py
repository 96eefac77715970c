"""Asks for derived timelines, and adds them to a trace as lines of their own."""

from collections.abc import Sequence

import attrs
import numpy as np
import pandas as pd

from stepscope.errors import PluginError
from stepscope.model.args import ArgStore
from stepscope.model.planes import Line, Plane, next_line_id, with_line
from stepscope.model.rows import Columns, concatenate
from stepscope.model.trace import AnyTrace, Trace, arg_store
from stepscope.model.vocabulary import Role
from stepscope.plugins.declarations import Timeline
from stepscope.plugins.hooks import Hooks

_REQUIRED = ["name", "start_ns", "end_ns"]
_OPTIONAL = ["level", "step"]


def add_timelines(trace: Trace, hooks: Hooks, only: Sequence[str] | None) -> Trace:
    """Ask the plugins in `only`, or all."""
    planes, parts, args = _derive(trace, hooks, only)
    # Holding the old table while the longer one is built would double the peak memory.
    columns = dict(trace.events.items())
    trace = attrs.evolve(trace, planes=planes, events=pd.DataFrame(), args=args)
    return attrs.evolve(trace, events=concatenate([columns, *parts]))


def with_timeline(trace: AnyTrace, timeline: Timeline) -> AnyTrace:
    line = Line(next_line_id(trace.planes), timeline.name, derived=True)
    part, args = _as_events(timeline, line, arg_store(trace))
    events = concatenate([dict(trace.events.items()), dict(part.items())])
    planes = with_line(trace.planes, timeline.device, line)
    return attrs.evolve(trace, planes=planes, events=events, args=args)


def _derive(
    trace: Trace, hooks: Hooks, only: Sequence[str] | None
) -> tuple[tuple[Plane, ...], list[Columns], ArgStore]:
    """Of timelines with one name on one plane, that of the plugin asked first counts."""
    planes, args = trace.planes, arg_store(trace)
    taken = {(plane.device, line.name) for plane in planes for line in plane.lines if line.derived}
    chosen: list[Timeline] = []
    for plugin, timelines in hooks.ask("derive_timelines", only, trace=trace):
        for timeline in timelines:
            _validate(timeline, trace, plugin)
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


def _validate(timeline: Timeline, trace: Trace, plugin: str) -> None:
    if not isinstance(timeline.events, pd.DataFrame) or not set(_REQUIRED) <= set(timeline.events):
        raise PluginError(
            f"the plugin {plugin!r} must give Timelines with the columns {', '.join(_REQUIRED)}."
        )
    for column in timeline.events.columns.intersection([*_REQUIRED[1:], *_OPTIONAL]):
        values = timeline.events[column]
        values = values.dropna() if column in _OPTIONAL else values
        if len(values) and (values.hasnans or values.infer_objects().dtype.kind not in "iuf"):
            raise PluginError(
                f"the plugin {plugin!r} gave the timeline {timeline.name!r} values of {column} "
                "that are no numbers."
            )
    if timeline.device not in (None, *trace.devices):
        raise PluginError(
            f"the plugin {plugin!r} put the timeline {timeline.name!r} on device "
            f"{timeline.device}, which {trace.source} does not have."
        )


def _as_events(timeline: Timeline, line: Line, args: ArgStore) -> tuple[pd.DataFrame, ArgStore]:
    given = timeline.events.reset_index(drop=True)
    stats = given.drop(columns=_REQUIRED + _OPTIONAL, errors="ignore")
    events = given.drop(columns=stats.columns).assign(
        name=given["name"].astype("category").cat.remove_unused_categories().map(str),
        category=pd.Series("derived", given.index, "category"),
        role=pd.Series(Role.DERIVED.value, given.index, "category"),
        line=np.int32(line.id),
        device=pd.Series(timeline.device, given.index, "Int32"),
    )
    if stats.empty:
        return events, args
    records = [{str(key): value for key, value in row.items()} for row in stats.to_dict("records")]
    return events.assign(record=len(args) + np.arange(len(events))), args.extended(records)
