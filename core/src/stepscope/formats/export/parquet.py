"""An export as Parquet: one row for each event, with the manifest in the file's metadata."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, BinaryIO

import msgspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from stepscope.formats.export import contents
from stepscope.formats.limits import MOST_EXPANSION, check_expansion
from stepscope.hooks.declarations import Source
from stepscope.model.args import ArgStore, JsonBlock
from stepscope.model.columns import ints, nullable
from stepscope.model.stored import MANIFEST_KEY
from stepscope.model.trace import Trace
from stepscope.support.errors import TraceError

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

_BLOCK = 2_000
# Args get a higher limit: many events share long ones, and they are compressed again in memory.
_MOST_ARGS_EXPANSION = 10 * MOST_EXPANSION
_ADVICE = "an export, write it as .json or .xplane.pb"
_NATIVE = {"rank": "int", "name": "str", "start_ns": "int", "end_ns": "int"}
_TEXT = pa.dictionary(pa.int32(), pa.string())
_ARGS = msgspec.json.Decoder(dict[str, msgspec.Raw] | None)


def write_parquet(traces: Sequence[Trace], file: BinaryIO) -> None:
    manifest = contents.manifest_of(traces)
    kinds = {**_FIRST, **manifest.columns, "args": "str"}
    fields = [(name, _TYPES[kind]) for name, kind in kinds.items()]
    schema = pa.schema(fields, {MANIFEST_KEY: contents.as_json(manifest)})
    with pq.ParquetWriter(file, schema, compression="zstd") as writer:
        for trace in traces:
            lines = [(plane, line) for plane in trace.planes for line in plane.lines]
            for batch, args in contents.batches(trace, manifest):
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


def read_parquet(source: Source) -> contents.Contents:
    content = b"".join(source.chunks)
    try:
        file = pq.ParquetFile(pa.BufferReader(content), pre_buffer=True)
        text = (file.schema_arrow.metadata or {}).get(MANIFEST_KEY.encode())
        if text is None:
            raise TraceError(
                f"{source.path}: this Parquet file is not a trace that `stepscope export` wrote, "
                "or it was saved again without its metadata."
            )
        manifest = contents.parse_manifest(source, text)
        kinds = {**_NATIVE, **manifest.columns}
        for name in (*kinds, "args"):
            if file.schema_arrow.names.count(name) != 1:
                raise contents.damaged(source, f"its column {name!r} is missing, or is there twice")
        for size in _stated_sizes(file):
            check_expansion(source.path, len(content), size, _ADVICE)
        # Read text as dictionaries, so that a value shared by many rows is in memory once.
        texts = ["args", *(name for name, kind in kinds.items() if kind == "str")]
        file = pq.ParquetFile(pa.BufferReader(content), read_dictionary=texts)
        events = _typed(file.read(list(kinds)), kinds).to_pandas(
            types_mapper={pa.int64(): pd.Int64Dtype()}.get
        )
        args = ArgStore(tuple(_blocks_of_args(source, file, len(content))))
    except MemoryError:  # Arrow's is an ArrowException too
        raise
    except (pa.ArrowException, OSError, KeyError, ValueError, RecursionError) as error:
        raise contents.damaged(
            source, f"the Parquet file is cut off or damaged ({error})"
        ) from None
    if len(args) != len(events):
        raise contents.damaged(source, "its columns differ in length")
    return contents.Contents(
        manifest, events.assign(record=np.arange(len(events), dtype=np.int32)), args
    )


def _stated_sizes(file: Any) -> Iterator[int]:
    """Yield the uncompressed size that the footer states for the row groups, then their columns.

    A few bytes can encode any number of equal values, so each value counts as 8 bytes.
    """
    groups = [file.metadata.row_group(number) for number in range(file.num_row_groups)]
    yield sum(max(group.total_byte_size, 0) for group in groups)
    # `column` aborts the process on a damaged footer. Buffering for a read raises instead.
    next(file.iter_batches(1), None)
    yield sum(
        max(chunk.total_uncompressed_size, 8 * chunk.num_values, 8 * group.num_rows, 0)
        for group in groups
        for chunk in map(group.column, range(group.num_columns))
    )


def _typed(table: pa.Table, kinds: Mapping[str, str]) -> pa.Table:
    """Cast to `kinds`. A table that was saved again may have floats where there were nulls."""
    table.validate(full=True)
    columns = {}
    for name, kind in kinds.items():
        if kind == "int":
            columns[name] = table[name].cast(pa.int64())
        elif table[name].type == _TEXT:
            columns[name] = table[name]
        else:
            columns[name] = table[name].cast(pa.string()).dictionary_encode()
    return pa.table(columns)


def _blocks_of_args(source: Source, file: Any, file_size: int) -> Iterator[JsonBlock]:
    size = 0
    for group in range(file.num_row_groups):
        for chunk in _typed(file.read_row_group(group, ["args"]), {"args": "str"})["args"].chunks:
            texts = chunk.dictionary.to_pylist()
            args = [None if code is None else texts[code] for code in chunk.indices.to_pylist()]
            size += sum(map(len, filter(None, args)))
            check_expansion(source.path, file_size, size, _ADVICE, _MOST_ARGS_EXPANSION)
            for text in filter(None, texts):
                _ARGS.decode(text)
            for first in range(0, len(args), _BLOCK):
                some = args[first : first + _BLOCK]
                yield JsonBlock.of_texts([(one or "").encode() for one in some])
