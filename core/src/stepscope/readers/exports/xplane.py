"""An export as XPlane."""

import numpy as np

from stepscope.model.columns import ints
from stepscope.model.stored import COLUMN_PREFIX, MANIFEST_KEY
from stepscope.plugins.declarations import EventField, Source
from stepscope.readers.exports.contents import KINDS, Contents, damaged, parse_manifest
from stepscope.readers.values import whole_number
from stepscope.readers.xplane.events import EventColumns
from stepscope.readers.xplane.space import Space
from stepscope.readers.xplane.stats import StatTable


def read_xplane(source: Source) -> Contents:
    space = Space(source)
    planes = [(plane, StatTable(plane.head).args(plane.head.stats)) for plane in space]
    if space.fault:
        raise damaged(source, space.fault)
    manifest = parse_manifest(source, str(planes[0][1].get(MANIFEST_KEY)).encode())
    kinds = {**manifest.columns, "offset_ns": "int"}
    columns = EventColumns(
        [EventField(one, COLUMN_PREFIX + one, KINDS[kinds[one]]) for one in kinds]
    )
    ranks = [whole_number(stats.get(f"{COLUMN_PREFIX}rank")) for _, stats in planes]
    if sum(rank is not None for rank in ranks) != sum(len(one.planes) for one in manifest.ranks):
        raise damaged(source, "it is cut off, or planes were taken out of it")
    for plane, _ in planes:
        columns.add(plane, [(line.head.id, line) for line in plane.lines])
    events, args, _ = columns.finish()
    sizes = [sum(line.events for line in plane.lines) for plane, _ in planes]
    offset_ns = ints(events, "offset_ns", 0)
    events = events.assign(
        rank=np.repeat([rank or 0 for rank in ranks], sizes),
        start_ns=events["start_ns"] + offset_ns,
        end_ns=events["end_ns"] + offset_ns,
    )
    # The order of the ids is that in which the timelines were derived.
    return Contents(manifest, events.sort_values("line", kind="stable"), args)
