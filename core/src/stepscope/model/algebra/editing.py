"""Changes to a trace: additions, a new clock or order, and merges of planes and traces."""

from collections.abc import Iterable
from functools import reduce

import attrs
import msgspec
import numpy as np
import pandas as pd

from stepscope.model.algebra.lookup import find_plane, on_lines, plane_of
from stepscope.model.args import ArgStore
from stepscope.model.columns import LINKS, ints, nullable, spans_of, take
from stepscope.model.diagnostics import Diagnostic
from stepscope.model.joining import concatenate
from stepscope.model.links import producers_of
from stepscope.model.planes import Line, Plane, next_line_id
from stepscope.model.stored import COMPUTED_COLUMNS, NATIVE_COLUMNS
from stepscope.model.trace import AnyTrace, Trace
from stepscope.spans.sets import NO_LINK
from stepscope.support.errors import StepscopeError
from stepscope.support.pandas_versions import TEXT

_NOT_STATS = (*NATIVE_COLUMNS, *COMPUTED_COLUMNS, "category", "line", "step", "level")

# Each group of columns shares one set of ids, which mean something only within their trace.
_LOCAL_IDS = (("correlation",), ("producer", "consumer"), ("step_key",))


def find_or_add_plane(
    trace: AnyTrace, name: str, device: int | None = None
) -> tuple[AnyTrace, Plane]:
    """Return a trace that has a plane of this name, and that plane. `device` is for a new one."""
    if (plane := find_plane(trace, name)) is not None:
        return trace, plane
    if device in trace.devices:
        raise StepscopeError(f"{trace.source} already has a plane for device {device}.")
    plane = Plane(device, (), name)
    return attrs.evolve(trace, planes=(*trace.planes, plane)), plane


def set_stat(trace: AnyTrace, rows: int | Iterable[int], name: str, value: object) -> AnyTrace:
    """Add or replace an arg of the events in these rows, and its column if it has one.

    `rows` may be a mask. The value is stored as JSON would store it.
    """
    try:
        given = np.atleast_1d(list(rows) if isinstance(rows, Iterable) else rows)
        chosen = np.unique(trace.events.index[given if len(given) else []])
        value = msgspec.json.decode(msgspec.json.encode(value, enc_hook=_plain))
    except (IndexError, TypeError) as error:
        raise StepscopeError(f"cannot set the stat {name!r}: {error}.") from None
    events, args = trace.events, trace.arg_store
    changed = [old | {name: value} for old in trace.args(chosen)]
    record = events["record"].to_numpy(copy=True)
    record[chosen] = len(args) + np.arange(len(chosen))
    events["record"] = record
    if name in events and name not in _NOT_STATS:
        is_text = isinstance(events[name].dtype, pd.CategoricalDtype)
        if not isinstance(value, str if is_text else int):
            raise StepscopeError(
                f"the stat {name!r} must be {'text' if is_text else 'an integer'}."
            )
        column = events[name].astype(TEXT if is_text else "Int64").copy()
        column.array[chosen] = value
        events[name] = column.astype("category") if is_text else column
    return attrs.evolve(trace, events=events, args=args.extended(changed), edited=True)


def _plain(value: object) -> object:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise TypeError(f"JSON has no form for a {type(value).__name__}")


def add_flows(trace: AnyTrace) -> AnyTrace:
    """Add the column `flow`: the row of the work's launch, or of a consumer's producer."""
    events = trace.events
    launch = ints(events, "launch")
    flow = np.where(launch == NO_LINK, producers_of(events), launch).astype(np.int32)
    return attrs.evolve(trace, events=events.assign(flow=flow))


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
        return table.assign(**{edge: table[edge] + shift_ns for edge in ("start_ns", "end_ns")})

    return attrs.evolve(
        trace,
        base_time_ns=base_ns,
        events=shifted(trace.events),
        steps=shifted(trace.steps),
        markers=shifted(trace.host_markers),
    )


def sort(trace: AnyTrace) -> AnyTrace:
    """Order the events by start, the longer first. Equal ones keep their order."""
    spans = spans_of(trace.events)
    order = np.lexsort((-spans.end, spans.start))
    return attrs.evolve(trace, events=take(trace.events, order), edited=True)


def merge_planes(trace: AnyTrace, source: Plane | str, target: Plane | str) -> AnyTrace:
    """Move the lines of `source` into `target`. Lines that differ only in `id` become one."""
    source, target = plane_of(trace, source), plane_of(trace, target)
    if source == target:
        return trace
    known = {_identity(line): line.id for line in target.lines}
    new_id = np.arange(next_line_id(trace.planes), dtype=np.int32)
    for line in source.lines:
        new_id[line.id] = known.get(_identity(line), line.id)
    added = tuple(line for line in source.lines if _identity(line) not in known)
    grown = attrs.evolve(target, lines=target.lines + added)

    events = trace.events
    moved = on_lines(trace, source.lines)
    number = NO_LINK if target.device is None else target.device
    device = np.where(moved, number, ints(events, "device")).astype(np.int32)
    return attrs.evolve(
        trace,
        edited=True,
        planes=tuple(grown if one == target else one for one in trace.planes if one != source),
        events=events.assign(
            line=new_id[ints(events, "line")], device=nullable(device, device == NO_LINK)
        ),
    )


def merge(first: AnyTrace, *others: Trace) -> AnyTrace:
    """Put traces on one clock, in one trace with the rank and vendor of the first.

    Planes of one name are merged if the traces have one rank and host. Others stay apart,
    and their devices get the next free numbers.
    """
    return reduce(_merge_two, others, first)


def _merge_two(first: AnyTrace, second: Trace) -> AnyTrace:
    base_ns = min(first.base_time_ns, second.base_time_ns)
    first, second = normalize_timestamps(first, base_ns), normalize_timestamps(second, base_ns)
    first_line, first_step = next_line_id(first.planes), _first_free_step(first, second)
    suffix = _suffix(first, second)
    first_device = 0 if not suffix else max(first.devices, default=-1) + 1
    added, targets = [], {}
    for plane in second.planes:
        device = None if plane.device is None else plane.device + first_device
        name = plane.name + suffix
        for own in first.planes:
            if own.name == name or (device is not None and own.device == device):
                name = f"{name} (to be merged)"
                targets[name] = own.name
        lines = tuple(attrs.evolve(line, id=line.id + first_line) for line in plane.lines)
        added.append(Plane(device, lines, name))

    ours, theirs = _with_distinct_ids(first.events, second.events)
    offsets = {**dict.fromkeys(LINKS, len(ours)), "record": len(first.arg_store)}
    for column in offsets.keys() & set(theirs):
        theirs[column] = theirs[column].where(theirs[column] < 0, theirs[column] + offsets[column])
    for column, offset in (("line", first_line), ("device", first_device), ("step", first_step)):
        theirs[column] += offset
    markers = second.host_markers.assign(step=lambda table: table["step"] + first_step)
    properties = {key + first_device: value for key, value in second.device_properties.items()}
    merged = attrs.evolve(
        first,
        edited=True,
        source=f"{first.source} + {second.source}",
        metadata={**second.metadata, **first.metadata},
        device_properties={
            **first.device_properties,
            **{key: value for key, value in properties.items() if key not in first.devices},
        },
        planes=(*first.planes, *added),
        diagnostics=_summed((*first.diagnostics, *second.diagnostics)),
        events=concatenate([dict(ours.items()), dict(theirs.items())]),
        steps=_joint_windows(first.steps, second.steps.assign(step=second.steps.step + first_step)),
        incomplete_steps=first.incomplete_steps
        | {step + first_step for step in second.incomplete_steps},
        markers=pd.concat([first.host_markers, markers], ignore_index=True),
        args=ArgStore(first.arg_store.blocks + second.arg_store.blocks),
    )
    for source, target in targets.items():
        merged = merge_planes(merged, source, target)
    return merged


def _suffix(first: Trace, second: Trace) -> str:
    """Return what to add to the second trace's plane names if it is of another rank or host."""
    if first.rank != second.rank:
        return f" [rank {second.rank}]"
    ours, theirs = (trace.metadata.get("hostnames") for trace in (first, second))
    return f" [{theirs[0]}]" if ours and theirs and ours != theirs else ""


def _identity(line: Line) -> Line:
    return attrs.evolve(line, id=0)


def _first_free_step(first: Trace, second: Trace) -> int:
    """Return the offset for the second trace's steps: 0 if equal numbers mean the same step."""
    both = first.steps.merge(second.steps, on="step")
    overlap = (both["start_ns_x"] <= both["end_ns_y"]) & (both["start_ns_y"] <= both["end_ns_x"])
    if both.empty or overlap.any():
        return 0
    return int(first.steps["step"].max() + 1 - second.steps["step"].min())


def _joint_windows(first: pd.DataFrame, second: pd.DataFrame) -> pd.DataFrame:
    by_step = pd.concat([first, second]).groupby("step", as_index=False)
    steps = by_step.agg({"name": "first", "start_ns": "min", "end_ns": "max"})
    steps = steps.sort_values(["start_ns", "step"], ignore_index=True)
    windows = spans_of(steps).in_turn()
    return steps.assign(start_ns=windows.start, end_ns=windows.end)


def _with_distinct_ids(first: pd.DataFrame, second: pd.DataFrame) -> tuple[pd.DataFrame, ...]:
    """Return both event tables, with the second's ids renumbered if they clash with the first's."""
    for group in _LOCAL_IDS:
        if not (columns := [name for name in group if name in first and name in second]):
            continue
        used, own = (
            pd.Index(pd.concat([table[name] for name in columns]).dropna().unique())
            for table in (first, second)
        )
        if own.isin(used).any():
            free = pd.RangeIndex(len(used) + len(own)).difference(used).to_numpy(np.int64)
            for name in columns:
                position = own.get_indexer(pd.Index(second[name]))
                second[name] = nullable(free[position], position < 0)
    return first, second


def _summed(diagnostics: tuple[Diagnostic, ...]) -> list[Diagnostic]:
    found: dict[str, Diagnostic] = {}
    for one in diagnostics:
        known = found.get(one.code)
        found[one.code] = attrs.evolve(known, count=known.count + one.count) if known else one
    return list(found.values())
