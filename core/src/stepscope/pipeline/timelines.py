"""Asks for derived timelines, and adds them to a trace as lines of their own."""

from collections.abc import Hashable

import attrs
import numpy as np
import pandas as pd

from stepscope.errors import PluginError
from stepscope.model.args import ArgStore
from stepscope.model.planes import Line, Plane
from stepscope.model.trace import Trace, arg_store
from stepscope.model.vocabulary import Role
from stepscope.plugins.declarations import Timeline
from stepscope.plugins.hooks import Hooks
from stepscope.timeline.spans import NO_LINK

_REQUIRED = ["name", "start_ns", "end_ns"]
_OPTIONAL = ["level", "step"]


def add_timelines(trace: Trace, hooks: Hooks) -> Trace:
    planes, parts, args = _derive(trace, hooks)
    # Holding the old table while the longer one is built would double the peak memory.
    columns = dict(trace.events.items())
    trace = attrs.evolve(trace, planes=planes, events=pd.DataFrame(), args=args)
    return attrs.evolve(trace, events=_drain(columns, parts))


def _derive(trace: Trace, hooks: Hooks) -> tuple[tuple[Plane, ...], list[pd.DataFrame], ArgStore]:
    args = arg_store(trace)
    lines = {plane.device: list(plane.lines) for plane in trace.planes}
    parts = []
    # Built-ins are asked last, and their lines go first.
    for plugin, timelines in reversed(list(hooks.ask("derive_timelines", trace=trace))):
        for timeline in timelines:
            _validate(timeline, trace, plugin)
            if timeline.events.empty:
                continue
            line = Line(sum(map(len, lines.values())), timeline.name, derived=True)
            lines[timeline.device].append(line)
            part, args = _as_events(timeline, line, args)
            parts.append(part)
    return tuple(Plane(device, tuple(own)) for device, own in lines.items()), parts, args


def _validate(timeline: Timeline, trace: Trace, plugin: str) -> None:
    if not isinstance(timeline, Timeline) or not set(_REQUIRED) <= set(timeline.events):
        raise PluginError(
            f"the plugin {plugin!r} must give Timelines with the columns {', '.join(_REQUIRED)}."
        )
    if timeline.device not in (None, *trace.devices):
        raise PluginError(
            f"the plugin {plugin!r} put the timeline {timeline.name!r} on device "
            f"{timeline.device}, which {trace.source} does not have."
        )


def _as_events(timeline: Timeline, line: Line, args: ArgStore) -> tuple[pd.DataFrame, ArgStore]:
    given = timeline.events
    stats = given.drop(columns=_REQUIRED + _OPTIONAL, errors="ignore")
    events = given.drop(columns=stats.columns).assign(
        name=given["name"].astype("str"),
        level=given.get("level", 0),
        step=pd.Series(given.get("step"), index=given.index, dtype="Int64"),
        category="derived",
        role=Role.DERIVED.value,
        line=line.id,
        device=pd.Series(timeline.device, index=given.index, dtype="Int32"),
        parent=NO_LINK,
        launch=NO_LINK,
        record=NO_LINK,
    )
    if stats.empty:
        return events, args
    records = [{str(key): value for key, value in row.items()} for row in stats.to_dict("records")]
    return events.assign(record=len(args) + np.arange(len(events))), args.extended(records)


def _drain(columns: "dict[Hashable, pd.Series]", parts: list[pd.DataFrame]) -> pd.DataFrame:
    """Move the columns one by one into a table that ends with the derived events."""
    if not parts:
        return pd.DataFrame(columns, copy=False)
    derived = pd.concat(parts, ignore_index=True)
    joined = {}
    for name in list(columns):
        recorded = columns.pop(name)
        added = derived.get(name, pd.Series([None] * len(derived)))
        if name in ("name", "category"):
            new = pd.Index(added.unique()).difference(recorded.cat.categories)
            recorded = recorded.cat.add_categories(new)
        joined[name] = pd.concat([recorded, added.astype(recorded.dtype)], ignore_index=True)
    return pd.DataFrame(joined, copy=False)
