"""An export as Chrome JSON."""

import json
from decimal import Decimal
from typing import Any

import msgspec
import numpy as np
import pandas as pd

from stepscope.model.args import ArgStore, JsonBlock
from stepscope.model.stored import MANIFEST_KEY
from stepscope.plugins.declarations import Source
from stepscope.readers.exports.contents import KINDS, Contents, damaged, parse_manifest
from stepscope.readers.kineto.document import Document
from stepscope.readers.kineto.times import NO_TIME, of_decimals
from stepscope.readers.sparse import SparseColumn
from stepscope.timeline.spans import Ints


class _Entry(msgspec.Struct, gc=False):
    ph: str = ""
    name: str = ""
    cat: str = ""
    ts: Decimal | None = None
    dur: Decimal = Decimal()
    args: dict[str, msgspec.Raw] | None = None
    stepscope: dict[str, Any] | None = None


def read_chrome(source: Source) -> Contents:
    document = Document(source)
    # A file that was saved again may have its manifest after the events.
    columns: dict[str, SparseColumn] = {}
    starts: list[Ints] = [np.empty(0, np.int64)]
    durations = starts.copy()
    blocks, rows, foreign = [], 0, 0
    for block in document.blocks(msgspec.json.Decoder(list[_Entry])):
        entries = [entry for entry in block if entry.stepscope]
        foreign += sum(not (one.stepscope or one.ph in ("M", "s", "f")) for one in block)
        starts.append(of_decimals([entry.ts for entry in entries]))
        durations.append(of_decimals([entry.dur for entry in entries]))
        for row, entry in enumerate(entries, rows):
            own = {"name": entry.name, "category": entry.cat, "record": row}
            for name, value in ((entry.stepscope or {}) | own).items():
                if name not in columns:
                    columns[name] = SparseColumn(int if isinstance(value, int | float) else str)
                columns[name].rows.append(row)
                columns[name].values.append(value)
        for column in columns.values():
            column.pack()
        blocks.append(JsonBlock.of_texts([msgspec.json.encode(entry.args) for entry in entries]))
        rows += len(entries)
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
