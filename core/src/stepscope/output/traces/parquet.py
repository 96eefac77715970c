"""Parquet: one row for each event, with the manifest in the file's metadata."""

from collections.abc import Sequence
from typing import BinaryIO

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from stepscope.model.columns import ints, nullable
from stepscope.model.stored import MANIFEST_KEY
from stepscope.model.trace import Trace
from stepscope.output.traces.contents import as_json, batches, manifest_of

_TYPES = {"int": pa.int64(), "str": pa.string()}
_FIRST = {
    "rank": "int",
    "plane": "str",
    "line_name": "str",
    "name": "str",
    **dict.fromkeys(("start_ns", "end_ns", "duration_ns", "device"), "int"),
    **dict.fromkeys(("role", "family", "precision"), "str"),
    **dict.fromkeys(("type", "row", "parent", "launch"), "int"),
}


def write_parquet(traces: Sequence[Trace], file: BinaryIO) -> None:
    manifest = manifest_of(traces)
    kinds = {**_FIRST, **manifest.columns, "args": "str"}
    fields = [(name, _TYPES[kind]) for name, kind in kinds.items()]
    schema = pa.schema(fields, {MANIFEST_KEY: as_json(manifest)})
    with pq.ParquetWriter(file, schema, compression="zstd") as writer:
        for trace in traces:
            lines = [(plane, line) for plane in trace.planes for line in plane.lines]
            for batch, args in batches(trace, manifest):
                types = ints(batch, "type")
                table = batch.assign(
                    rank=trace.rank,
                    plane=batch["line"].map({line.id: plane.name for plane, line in lines}),
                    line_name=batch["line"].map({line.id: line.name for _, line in lines}),
                    duration_ns=batch["end_ns"] - batch["start_ns"],
                    type=nullable(types, types < 0).array,
                    args=[msgspec.json.encode(one).decode() for one in args],
                )
                columns = [
                    pa.array(table[name]).cast(kind)
                    if name in table
                    else pa.nulls(len(table), kind)
                    for name, kind in fields
                ]
                writer.write_table(pa.Table.from_arrays(columns, schema=schema))
