"""Reads a profile: a `.xplane.pb` file, or the Chrome JSON that was converted from one."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import count
from typing import Any

import attrs
import numpy as np

from stepscope.formats.kineto import read_chrome_json
from stepscope.formats.limits import LARGEST_EVENT
from stepscope.formats.values import whole_number
from stepscope.formats.xplane.categories import is_device, is_stored_timeline, is_stream, process_of
from stepscope.formats.xplane.events import EventColumns
from stepscope.formats.xplane.meaning import interpret, with_stats
from stepscope.formats.xplane.ops import programs_in
from stepscope.formats.xplane.space import PackedPlane, Space, check_lines, text
from stepscope.formats.xplane.stats import StatTable
from stepscope.hooks.declarations import EventField, Source
from stepscope.model.args import Args
from stepscope.model.columns import ints
from stepscope.model.diagnostics import Diagnostic
from stepscope.model.raw import RawLine, RawTrace
from stepscope.support.errors import TraceError

# The converter keeps the earliest events, up to a cap that depends on its version.
_CAPS = (1_000_000, 5_000_000)


def read_binary(source: Source, fields: Sequence[EventField]) -> RawTrace:
    space = Space(source)
    planes = _Planes(space, fields)
    space.read(planes.add)
    events, args, aggregates = planes.columns.finish()
    timed = np.ones(len(events), bool)
    timed[aggregates] = False
    kept = timed & (ints(events, "end_ns") >= ints(events, "start_ns"))
    messages = [text(one) for one in (*space.head.errors, *space.head.warnings)]
    if not kept.any():
        raise _nothing_to_read(source, space.fault, len(aggregates), messages)

    metadata: dict[str, Any] = {"hostnames": [text(name) for name in space.head.hostnames]}
    for process, stats in planes.stats.items():
        metadata |= {} if is_device(planes.names[process]) else stats
    started_ns = whole_number(metadata.get("profile_start_time")) or 0
    dropped = sum(whole_number(stats.get("dropped_traces")) or 0 for stats in planes.stats.values())
    # Lines count from the profile's start in most files, and from the epoch in some.
    base_time_ns = started_ns if events["start_ns"].max() < started_ns else 0
    events = events if kept.all() else events[kept].reset_index(drop=True)
    raw = RawTrace(
        events,
        tuple(planes.lines.values()),
        metadata=metadata,
        device_properties={
            process: _with_model(stats)
            for process, stats in planes.stats.items()
            if isinstance(process, int)
        },
        base_time_ns=base_time_ns,
        args=args,
        plane_names=planes.names,
        diagnostics=(
            Diagnostic(
                "truncated",
                space.fault is not None,
                f"Only the first planes were read: {space.fault}. Copy it again, or record again.",
            ),
            Diagnostic(
                "invalid_times", (timed & ~kept).sum(), "Events of negative duration are left out."
            ),
            Diagnostic(
                "malformed_events",
                space.skipped,
                f"Compiled programs or names of over {LARGEST_EVENT >> 20} MiB are left out, so "
                "ops may lack their framework op and source.",
            ),
            Diagnostic(
                "unsupported_events", len(aggregates), "Totals that have no start are left out."
            ),
            Diagnostic(
                "profiler_messages", len(messages), f"The profiler says: {_joined(messages)}"
            ),
            Diagnostic(
                "dropped_events", dropped, "The profiler's buffers overflowed. Record fewer steps."
            ),
        ),
    )
    ids = {key: whole_number(stats.get("process_id")) or 0 for key, stats in planes.stats.items()}
    # A plane without a process id gets the id that the other planes state.
    ids = {key: number or max(ids.values()) for key, number in ids.items()}
    return interpret(raw, fields, planes.stored_timelines, planes.programs, ids)


def read_converted(source: Source, fields: Sequence[EventField]) -> RawTrace:
    raw = read_chrome_json(source, with_stats(fields))
    names: dict[int | str | None, str] = {}
    process_of_pid = {}
    for pid in dict.fromkeys(line.process for line in raw.lines):
        plane = raw.plane_names.get(pid, f"process {pid}")
        process_of_pid[pid] = process_of(plane, names)
        names[process_of_pid[pid]] = plane
    lines = tuple(RawLine(process_of_pid[one.process], one.thread, one.name) for one in raw.lines)
    with_streams = {one.process for one in lines if is_stream(one.name or "")}
    derived = [
        is_stored_timeline(
            names[one.process], one.name or "", one.thread, one.process in with_streams
        )
        for one in lines
    ]
    stored = np.array(derived, bool)[ints(raw.events, "line")]
    capped = Diagnostic(
        "event_cap",
        len(raw.events) in _CAPS,
        f"The conversion to JSON stopped at its cap of {len(raw.events):,} events, so the end of "
        "the run is missing. Give the .xplane.pb file beside it, which has them all.",
    )
    raw = attrs.evolve(
        raw,
        events=raw.events[~stored].reset_index(drop=True),
        lines=lines,
        plane_names=names,
        diagnostics=(*raw.diagnostics, capped),
    )
    return interpret(raw, fields, int(stored.sum()), {}, {})


class _Planes:
    """Accumulates the events, lines, stats and programs of the planes read so far."""

    def __init__(self, space: Space, fields: Sequence[EventField]) -> None:
        self.columns = EventColumns(space, with_stats(fields))
        self.lines: dict[tuple[int | str, int], RawLine] = {}
        self.names: dict[int | str | None, str] = {}
        self.stats: dict[int | str, Args] = {}
        self.programs: dict[str, bytes] = {}
        self.stored_timelines = 0
        self._number_of: defaultdict[object, int] = defaultdict(count().__next__)

    def add(self, plane: PackedPlane) -> None:
        taken = [process for process, name in self.names.items() if name != plane.name]
        process = process_of(plane.name, taken)
        has_streams = any(is_stream(line.name) for line in plane.lines)
        stored, recorded = [], []
        for line in plane.lines:
            if is_stored_timeline(plane.name, line.name, line.head.id, has_streams):
                stored.append(line)
            elif line.events:
                recorded.append((self._number_of[process, line.head.id], line))
        # These two raise if the plane is damaged, so nothing of it is kept before them.
        check_lines(stored)
        self.columns.add(plane, table := StatTable(plane.head), recorded)

        self.names[process] = plane.name
        self.stats.setdefault(process, {}).update(table.args(plane.head.stats))
        self.programs |= programs_in(plane)
        self.stored_timelines += sum(line.events for line in stored)
        for _, line in recorded:
            key = (process, line.head.id)
            self.lines.setdefault(key, RawLine(*key, line.name or None))


def _with_model(stats: Args) -> Args:
    return stats | {"name": stats.get("gpu_device_name") or stats.get("device_type_string")}


def _joined(messages: list[str]) -> str:
    return " / ".join(list(dict.fromkeys(messages))[:5])


def _nothing_to_read(
    source: Source, fault: str | None, aggregates: int, messages: list[str]
) -> TraceError:
    if fault:
        cause = f"{fault}, and no whole plane has events. Copy it again, or record again."
        converted = source.path.parent / source.path.name.replace(".xplane.pb", ".trace.json.gz")
        if converted != source.path and converted.is_file():
            cause += f" Or give {converted} alone, which holds most of it."
    elif aggregates:
        cause = "the file holds only totals, and no timed events. Give the profile they came from."
    elif messages:
        cause = f"the file holds no events. The profiler says: {_joined(messages)}"
    else:
        cause = "the file holds no events. Check that the job ran while the profiler was on."
    return TraceError(f"{source.path}: {cause}")
