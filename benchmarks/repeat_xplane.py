"""Builds a large XPlane file by repeating a real one in time, with fresh ids."""

from pathlib import Path
from typing import Any

from stepscope.formats.xplane.categories import is_stored_timeline, is_stream
from stepscope.formats.xplane.space import XSpace

_IDS = {b"correlation_id", b"id", b"_p", b"_c"}


def repeat_xplane(seed: Path, output: Path, least_bytes: int) -> None:
    """Derived lines and group ids are taken out, so that every tool has to group and derive."""
    space = XSpace.FromString(seed.read_bytes())
    for plane in space.planes:
        _strip(plane)
    lines = [(plane, line) for plane in space.planes for line in plane.lines]
    period_ps = max(e.offset_ps + e.duration_ps for _, line in lines for e in line.events) + 10**9
    repeats = -(-least_bytes // sum(line.ByteSize() for _, line in lines))
    for plane, line in lines:
        ids = {key for key, stat in plane.stat_metadata.items() if stat.name in _IDS}
        originals = list(line.events)
        for number in range(1, repeats):
            for original in originals:
                event = line.events.add()
                event.CopyFrom(original)
                event.offset_ps += number * period_ps
                for stat in event.stats:
                    if stat.metadata_id in ids:
                        kind = stat.WhichOneof("value")
                        setattr(stat, kind, getattr(stat, kind) ^ (number << 24))
        line.duration_ps = repeats * period_ps
    output.write_bytes(space.SerializeToString())


def _strip(plane: Any) -> None:
    grouping = (b"group_id", b"step_name")
    names = plane.stat_metadata
    has_streams = any(is_stream(line.name.decode()) for line in plane.lines)
    for position, line in reversed(list(enumerate(plane.lines))):
        if is_stored_timeline(plane.name.decode(), line.name.decode(), line.id, has_streams):
            del plane.lines[position]
            continue
        for event in line.events:
            for at, stat in reversed(list(enumerate(event.stats))):
                if names[stat.metadata_id].name in grouping:
                    del event.stats[at]
    for key in [key for key, stat in names.items() if stat.name in grouping]:
        del names[key]
