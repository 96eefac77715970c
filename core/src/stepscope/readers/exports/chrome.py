"""An export as Chrome JSON."""

import json
from typing import Any

import msgspec
import numpy as np
import pandas as pd

from stepscope.model.args import ArgStore, JsonBlock, Packed
from stepscope.model.stored import MANIFEST_KEY
from stepscope.plugins.declarations import Source
from stepscope.readers.exports.contents import KINDS, Contents, damaged, parse_manifest
from stepscope.readers.kineto.document import Document
from stepscope.readers.kineto.times import NO_TIME, start_times, to_nanoseconds
from stepscope.readers.sparse import SparseColumn
from stepscope.timeline.spans import Ints


class _Entry(msgspec.Struct, gc=False):
    ph: str = ""
    name: str = ""
    cat: str = ""
    ts: int | float | None = None
    dur: int | float = 0
    args: dict[str, msgspec.Raw] | None = None
    stepscope: dict[str, Any] | None = None


def read_chrome(source: Source) -> Contents:
    document = Document(source)
    # A file that was saved again may have its manifest after the events.
    columns: dict[str, SparseColumn] = {}
    starts: list[Ints] = [np.empty(0, np.int64)]
    durations = starts.copy()
    blocks, rows, records, foreign = [], 0, 0, 0
    for block in document.blocks(msgspec.json.Decoder(list[_Entry])):
        positions = [n for n, entry in enumerate(block.events) if entry.stepscope]
        entries = [block.events[position] for position in positions]
        foreign += sum(not (one.stepscope or one.ph in ("M", "s", "f")) for one in block.events)
        wanted = [bool(entry.stepscope) for entry in block.events]
        starts.append(start_times([entry.ts for entry in entries], [(block.text, wanted)]))
        durations.append(to_nanoseconds([entry.dur for entry in entries]))
        for row, (position, entry) in enumerate(zip(positions, entries, strict=True), rows):
            own = {"name": entry.name, "category": entry.cat, "record": records + position}
            for name, value in (entry.stepscope | own).items():
                if name not in columns:
                    columns[name] = SparseColumn(int if isinstance(value, int | float) else str)
                columns[name].rows.append(row)
                columns[name].values.append(value)
        for column in columns.values():
            column.pack()
        blocks.append(JsonBlock(len(block.events), Packed.of(block.text)))
        rows, records = rows + len(entries), records + len(block.events)
    manifest = parse_manifest(source, json.dumps(document.metadata.get(MANIFEST_KEY)).encode())
    kinds = {"rank": "int", "name": "str", "record": "int", **manifest.columns}
    for name, kind in kinds.items():
        if columns.setdefault(name, SparseColumn(KINDS[kind])).kind is not KINDS[kind]:
            raise damaged(source, f"its column {name!r} has values of another type")

    start_ns, duration_ns = np.concatenate(starts), np.concatenate(durations)
    events = pd.DataFrame({name: columns[name].finish(rows) for name in kinds})
    events = events.assign(start_ns=start_ns, end_ns=start_ns + duration_ns)
    timed = (start_ns != NO_TIME) & (duration_ns >= 0)
    document.damage.malformed += foreign + int((~timed).sum())
    kept = events[timed].astype({"record": "int32"})
    return Contents(manifest, kept, ArgStore(tuple(blocks)), document.damage.diagnostics())
