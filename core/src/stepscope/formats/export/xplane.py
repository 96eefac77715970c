"""An export as XPlane. The first plane holds the manifest, and an event's columns are its stats."""

from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO

import msgspec
import numpy as np
import pandas as pd

from stepscope.formats.export import contents
from stepscope.formats.values import whole_number
from stepscope.formats.xplane.categories import HOST_PLANE
from stepscope.formats.xplane.events import EventColumns
from stepscope.formats.xplane.space import PackedPlane, Space, XSpace, check_lines
from stepscope.formats.xplane.stats import StatTable
from stepscope.hooks.declarations import EventField, Source
from stepscope.model.args import Args, records_of
from stepscope.model.columns import ints
from stepscope.model.planes import Plane
from stepscope.model.stored import COLUMN_PREFIX, JSON_STAT, MANIFEST_KEY, Manifest
from stepscope.model.trace import Trace
from stepscope.support.errors import StepscopeError

_LARGEST_FILE = 2**31 - 1
_LONGEST_LINE_NS = (2**63 - 1) // 1000 - 1


class _PlaneWriter:
    def __init__(self, name: str) -> None:
        self.space = XSpace()
        self.message = self.space.planes.add(name=name.encode())
        self._kinds: dict[object, int] = {}
        self._stat_ids: dict[tuple[str, bool], int] = {}

    def kind(self, key: object, name: str) -> int:
        if key not in self._kinds:
            number = self._kinds[key] = len(self._kinds) + 1
            kind = self.message.event_metadata[number]
            kind.id, kind.name = number, name.encode()
        return self._kinds[key]

    def add_stats(self, owner: Any, stats: Args) -> None:
        for name, value in stats.items():
            if isinstance(value, str):
                owner.stats.add(metadata_id=self._stat_id(name), str_value=value.encode())
            elif isinstance(value, float):
                owner.stats.add(metadata_id=self._stat_id(name), double_value=value)
            elif type(value) is int and -(2**63) <= value < 2**63:
                owner.stats.add(metadata_id=self._stat_id(name), int64_value=value)
            elif type(value) is int and 0 <= value < 2**64:
                owner.stats.add(metadata_id=self._stat_id(name), uint64_value=value)
            else:
                number = self._stat_id(name, is_json=True)
                owner.stats.add(metadata_id=number, str_value=msgspec.json.encode(value))

    def _stat_id(self, name: str, is_json: bool = False) -> int:
        if (name, is_json) not in self._stat_ids:
            number = self._stat_ids[name, is_json] = len(self._stat_ids) + 1
            stat = self.message.stat_metadata[number]
            stat.id, stat.name = number, name.encode()
            stat.description = JSON_STAT.encode() if is_json else b""
        return self._stat_ids[name, is_json]


def write_xplane(traces: Sequence[Trace], file: BinaryIO) -> None:
    # Protobuf merges concatenated messages, so each plane can be written on its own.
    size = 0
    for number, plane in enumerate(_planes(traces, contents.manifest_of(traces))):
        plane.message.id = number
        if (size := size + plane.space.ByteSize()) > _LARGEST_FILE:
            raise StepscopeError(
                "the export would pass protobuf's 2 GB limit. Select --steps or a --rank, or "
                "write Parquet."
            )
        file.write(plane.space.SerializeToString())


def _planes(traces: Sequence[Trace], manifest: Manifest) -> Iterator[_PlaneWriter]:
    opening, environment = _PlaneWriter(MANIFEST_KEY), _PlaneWriter("Task Environment")
    opening.add_stats(opening.message, {MANIFEST_KEY: contents.as_json(manifest).decode()})
    environment.add_stats(environment.message, {"profile_start_time": manifest.base_time_ns})
    yield opening
    # XProf shows only the host plane that has exactly the usual name, so the first rank keeps it.
    for number, trace in enumerate(traces):
        yield from _planes_of(trace, manifest, f" [rank {trace.rank}]" if number else "")
    yield environment


def _planes_of(trace: Trace, manifest: Manifest, suffix: str) -> list[_PlaneWriter]:
    writers = [_PlaneWriter(_usual_name(plane) + suffix) for plane in trace.planes]
    origins = _origins(trace) + (trace.base_time_ns - manifest.base_time_ns)
    lines = {}
    for writer, plane in zip(writers, trace.planes, strict=True):
        writer.add_stats(writer.message, {f"{COLUMN_PREFIX}rank": trace.rank})
        for line in plane.lines:
            origin_ns = int(origins.get(line.id, 0))
            message = writer.message.lines.add(
                id=line.id, name=line.name.encode(), timestamp_ns=origin_ns
            )
            lines[line.id] = writer, message, origin_ns
    columns, names = list(contents.stored_columns(trace)), trace.events["name"]
    for batch, all_args in contents.batches(trace, manifest):
        own = batch[["name", "line", "start_ns", "end_ns", "parent"]].itertuples(name=None)
        for (row, name, line_id, start, end, parent), args, values in zip(
            own, all_args, records_of(batch[columns]), strict=True
        ):
            writer, message, origin_ns = lines[line_id]
            event = message.events.add(duration_ps=(end - start) * 1000)
            if "occurrences" in values:
                # XPlane gives an aggregated event no start, and lists its children in its metadata.
                event.metadata_id = writer.kind(row, name)
                event.num_occurrences = values["occurrences"]
                values["offset_ns"] = start - origin_ns
                if parent >= 0:
                    around = writer.kind(parent, names[parent])
                    writer.message.event_metadata[around].child_id.append(event.metadata_id)
            else:
                event.metadata_id = writer.kind(name, name)
                event.offset_ps = (start - origin_ns) * 1000
            writer.add_stats(event, args | {COLUMN_PREFIX + key: values[key] for key in values})
    return writers


def _origins(trace: Trace) -> "pd.Series[int]":
    by_line = trace.events.groupby("line")
    origins = by_line["start_ns"].min()
    if (by_line["end_ns"].max() - origins > _LONGEST_LINE_NS).any():
        raise StepscopeError(
            f"{trace.source}: a line spans over 106 days, which XPlane cannot hold. "
            "Select --steps, or write JSON or Parquet."
        )
    return origins


def _usual_name(plane: Plane) -> str:
    """Return the name by which other tools, such as XProf, find the host or a device."""
    if plane.name != Plane(plane.device).name:
        return plane.name
    return HOST_PLANE if plane.device is None else f"/device:GPU:{plane.device}"


def read_xplane(source: Source) -> contents.Contents:
    space = Space(source)
    planes: list[tuple[PackedPlane, Args]] = []

    def keep(plane: PackedPlane) -> None:
        check_lines(plane.lines)
        planes.append((plane, StatTable(plane.head).args(plane.head.stats)))

    space.read(keep)
    if space.fault:
        raise contents.damaged(source, space.fault)
    manifest = contents.parse_manifest(source, str(planes[0][1].get(MANIFEST_KEY)).encode())
    kinds = {**manifest.columns, "offset_ns": "int"}
    columns = EventColumns(
        space, [EventField(one, COLUMN_PREFIX + one, contents.KINDS[kinds[one]]) for one in kinds]
    )
    ranks = [whole_number(stats.get(f"{COLUMN_PREFIX}rank")) for _, stats in planes]
    if sum(rank is not None for rank in ranks) != sum(len(one.planes) for one in manifest.ranks):
        raise contents.damaged(source, "it is cut off, or planes were taken out of it")
    for plane, _ in planes:
        columns.add(plane, StatTable(plane.head), [(line.head.id, line) for line in plane.lines])
    events, args, _ = columns.finish()
    sizes = [sum(line.events for line in plane.lines) for plane, _ in planes]
    offset_ns = ints(events, "offset_ns", 0)
    events = events.assign(
        rank=np.repeat([rank or 0 for rank in ranks], sizes),
        start_ns=events["start_ns"] + offset_ns,
        end_ns=events["end_ns"] + offset_ns,
    )
    # Sorting by line id restores the order in which the timelines were derived.
    return contents.Contents(manifest, events.sort_values("line", kind="stable"), args)
