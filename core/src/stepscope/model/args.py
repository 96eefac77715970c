"""The args of all events, kept compressed until asked for."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from itertools import chain, count
from pickle import PickleBuffer
from types import GenericAlias
from typing import Annotated, Any, Protocol, SupportsIndex

import attrs
import msgspec
import numpy as np
import pandas as pd
import pyarrow as pa

from stepscope.model.arg_endings import Endings
from stepscope.spans.sets import NO_LINK, Ints
from stepscope.support.arrow_texts import slices_of
from stepscope.support.errors import TraceError
from stepscope.support.frozen import frozen
from stepscope.support.pandas_versions import TEXT, arrays_of, table_of_objects

Args = dict[str, Any]
_MOST_DIGITS = 300
_BLOCKS_AT_ONCE = 16
_DIGITS_AS_ZERO = bytes.maketrans(b"123456789", b"0" * 9)
_ABSENT = -(2**63)
_Integer = Annotated[int, msgspec.Meta(gt=_ABSENT, le=2**63 - 1)]
# Much of a trace passes through this, so speed counts for more than size.
_ZSTD, _HASTY_ZSTD = pa.Codec("zstd", 1), pa.Codec("zstd", -4)


class ArgBlock(Protocol):
    """The args of consecutive records, in whatever form the file had them.

    A block that can tell equal values without unpacking each record also has
    `distinct(positions, keys)`, which gives each record's row in a list of rows of values.
    """

    @property
    def records(self) -> int: ...

    def get(self, positions: list[int]) -> list[Args]: ...


@frozen
class ArgStore:
    """The args of all events, as records numbered from 0 like the events' `record` column."""

    blocks: tuple[ArgBlock, ...] = ()

    def __len__(self) -> int:
        return sum(block.records for block in self.blocks)

    def extended(self, args: Sequence[Mapping[str, Any]]) -> "ArgStore":
        """Return a store with one more record for each mapping."""
        return ArgStore((*self.blocks, JsonBlock.of(args)))

    def get(self, records: Ints) -> list[Args]:
        found: list[Args] = [{} for _ in records]
        for positions, unpacked in self._unpacked(records):
            for position, args in zip(positions.tolist(), unpacked, strict=True):
                found[position] = args
        return found

    def distinct(self, records: Ints, keys: Sequence[str]) -> tuple[Ints, pd.DataFrame]:
        """Return each record's row in a table of the distinct values of `keys`, and that table.

        A missing arg is None. Few blocks are unpacked at a time, so this suits millions of records.
        """
        row_of: defaultdict[bytes, int] = defaultdict(count().__next__)
        rows = np.full(len(records), row_of[as_json([None] * len(keys))], np.int32)
        encode = msgspec.json.Encoder(enc_hook=as_plain).encode

        def rows_of(values: Iterable[Sequence[Any]]) -> list[int]:
            return [*map(row_of.__getitem__, map(encode, values))]

        endings = Endings(keys, lambda texts: rows_of(_values_in(texts, keys)))
        held: list[tuple[Ints, Any]] = []

        def number_the_held() -> None:
            places, texts = zip(*held, strict=True)
            rows[np.concatenate(places)] = endings.numbers(pa.concat_arrays(texts))
            held.clear()

        for positions, block, own in self._by_block(records):
            if held and (len(held) == _BLOCKS_AT_ONCE or not isinstance(block, JsonBlock)):
                number_the_held()
            if isinstance(block, JsonBlock):
                held.append((positions, block.in_arrow(own)))
            elif distinct := getattr(block, "distinct", None):
                row, table = distinct(own, keys)
                rows[positions] = np.array(rows_of(table))[row]
            else:
                rows[positions] = rows_of([*map(args.get, keys)] for args in block.get(own))
        if held:
            number_the_held()
        text = _as_list(row_of)
        values = _decoded_slowly(text) if _has_long_number(text) else msgspec.json.decode(text)
        flat = np.fromiter(chain.from_iterable(values), object, len(values) * len(keys))
        return rows, table_of_objects(flat.reshape(len(values), len(keys)), keys)

    def integers(self, records: Ints, keys: Sequence[str]) -> "list[pd.arrays.IntegerArray] | None":
        """Return each record's value of each key, null if missing. This suits values that differ.

        Return None unless the args are held as JSON, and all these values are 64-bit integers.
        """
        found = np.full((len(keys), len(records)), _ABSENT)
        for positions, block, own in self._by_block(records):
            if not isinstance(block, JsonBlock) or (values := block.integers(own, keys)) is None:
                return None
            found[:, positions] = values.T
        return [pd.arrays.IntegerArray(one, one == _ABSENT) for one in found]

    def numbered(self, records: Ints) -> Ints:
        """Return a number for each record, the same for equal args, and 0 for no args."""
        number_of: defaultdict[bytes, int] = defaultdict(count().__next__)
        numbers = np.full(len(records), number_of[b"{}"], np.int32)
        encode = msgspec.json.Encoder(enc_hook=as_plain, order="sorted").encode
        for positions, unpacked in self._unpacked(records):
            numbers[positions] = [number_of[encode(args)] for args in unpacked]
        return numbers

    def as_texts(self, records: Ints) -> Any:
        """Return each record's args as a JSON object, in an Arrow array of text."""
        parts, place, done = [pa.array([b"{}"], pa.large_binary())], np.zeros_like(records), 1
        for positions, block, own in self._by_block(records):
            texts = (
                block.texts(own) if isinstance(block, JsonBlock) else map(as_json, block.get(own))
            )
            parts.append(pa.array(list(texts), pa.large_binary()))
            place[positions] = np.arange(done, done := done + len(own))
        return pa.chunked_array(parts).take(place).cast(pa.large_string())

    def _unpacked(self, records: Ints) -> Iterator[tuple[Ints, list[Args]]]:
        return ((positions, block.get(own)) for positions, block, own in self._by_block(records))

    def _by_block(self, records: Ints) -> Iterator[tuple[Ints, ArgBlock, list[int]]]:
        """Yield positions in `records`, the block that has them, and their positions in it."""
        firsts = np.cumsum([0, *(block.records for block in self.blocks)])
        order = np.argsort(records, kind="stable")
        order = order[records[order] != NO_LINK]
        bounds = np.searchsorted(records[order], firsts)
        for number in np.flatnonzero(np.diff(bounds)).tolist():
            asked = order[bounds[number] : bounds[number + 1]]
            yield asked, self.blocks[number], (records[asked] - firsts[number]).tolist()


@frozen
class Packed:
    """Compressed bytes, held as a memoryview so that the cache can map them without a copy."""

    size: int
    compressed: memoryview = attrs.field(converter=memoryview, repr=False)

    @classmethod
    def of(cls, content: bytes | memoryview, *, in_haste: bool = False) -> "Packed":
        codec = _HASTY_ZSTD if in_haste else _ZSTD
        return cls(len(content), codec.compress(content, asbytes=True))

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        # A memoryview cannot be pickled as it is.
        as_sent = PickleBuffer if int(protocol) >= 5 else bytes
        return Packed, (self.size, as_sent(self.compressed))

    def unpack(self) -> bytes:
        content: bytes = _ZSTD.decompress(self.compressed, self.size, asbytes=True)
        return content


@frozen
class JsonBlock:
    """Args as JSON. `content` has each record's length, then their texts, which may be empty."""

    records: int
    content: Packed

    @classmethod
    def of(cls, args: Sequence[Mapping[str, Any]]) -> "JsonBlock":
        return cls.of_texts([*map(as_json, args)])

    @classmethod
    def of_texts(cls, texts: Sequence[bytes | msgspec.Raw]) -> "JsonBlock":
        return cls.of_joined(b"".join(texts), np.fromiter(map(len, texts), np.int32))

    @classmethod
    def of_joined(cls, texts: bytes | memoryview, lengths: Ints) -> "JsonBlock":
        return cls(len(lengths), Packed.of(lengths.astype(np.int32).tobytes() + texts))

    def texts(self, positions: list[int]) -> list[bytes]:
        content = self.content.unpack()
        lengths = np.frombuffer(content, np.int32, self.records)
        wanted = np.array(positions, np.intp)
        ends = lengths.cumsum()[wanted] + lengths.nbytes
        spans = zip((ends - lengths[wanted]).tolist(), ends.tolist(), strict=True)
        return [content[start:end] or b"{}" for start, end in spans]

    def in_arrow(self, positions: list[int]) -> Any:
        """Return the texts as an Arrow array, in which a record with no args is empty."""
        content = self.content.unpack()
        lengths = np.frombuffer(content, np.int32, self.records)
        edges = np.concatenate(([lengths.nbytes], lengths), dtype=np.int64).cumsum()
        return slices_of(content, edges).take(np.array(positions, np.int64))

    def get(self, positions: list[int]) -> list[Args]:
        return _all_in(self.texts(positions))

    def integers(self, positions: list[int], keys: Sequence[str]) -> Ints | None:
        """Return each record's values of these keys, or None if one is no 64-bit integer."""
        with suppress(ValueError, RecursionError):
            found = _decoder_of(_Integer, _ABSENT, *keys).decode(_as_list(self.texts(positions)))
            flat = chain.from_iterable(map(msgspec.structs.astuple, found))
            return np.fromiter(flat, np.int64).reshape(len(found), len(keys))
        return None


def _as_list(texts: Iterable[bytes]) -> bytes:
    return b"[%s]" % b",".join(texts)


def _all_in(texts: Sequence[bytes]) -> list[Args]:
    if _has_long_number(listed := _as_list(texts)):
        return [_decoded_slowly(args) or {} for args in texts]
    with suppress(ValueError, RecursionError):
        return [args or {} for args in msgspec.json.decode(listed)]
    return [_decoded(args) or {} for args in texts]


def _values_in(texts: Sequence[bytes], keys: Sequence[str]) -> Iterable[Sequence[Any]]:
    """Return each text's values of these keys. Skipping the others is much faster."""
    with suppress(ValueError, RecursionError):
        return map(msgspec.structs.astuple, _decoder_of(Any, None, *keys).decode(_as_list(texts)))
    return ([*map(args.get, keys)] for args in _all_in(texts))


@cache
def _decoder_of(
    kind: Any, missing: object, *keys: str
) -> "msgspec.json.Decoder[list[msgspec.Struct]]":
    names = {f"key_{at}": key for at, key in enumerate(keys)}
    fields = [(one, kind, missing) for one in names]
    some = msgspec.defstruct("Some", fields, rename=names, gc=False)
    return msgspec.json.Decoder(GenericAlias(list, some))


def _has_long_number(text: bytes) -> bool:
    """Whether the text may hold an integer too big for a float, which breaks arithmetic on it."""
    return b"0" * _MOST_DIGITS in text.translate(_DIGITS_AS_ZERO)


def _decoded(args: bytes) -> Any:
    try:
        return msgspec.json.decode(args)
    except (ValueError, RecursionError):
        return _decoded_slowly(args)


def _decoded_slowly(args: bytes) -> Any:
    # The reader skipped these values, so their range and depth have not been checked.
    try:
        return json.loads(args, parse_int=_integer)
    except RecursionError:
        raise TraceError("the args of an event are nested too deeply.") from None


def _integer(digits: str) -> int | float:
    return int(digits) if len(digits) < _MOST_DIGITS else float(digits)


@frozen
class TableBlock:
    """Args as the rows of a compressed Arrow table, which is far faster to make than JSON."""

    records: int
    content: bytes = attrs.field(repr=False)

    @classmethod
    def of(cls, table: pd.DataFrame) -> ArgBlock:
        if table.columns.empty or not all(map(_suits_arrow, table.dtypes)):
            return JsonBlock.of(records_of(table))
        columns = {str(name): _as_arrow(values) for name, values in arrays_of(table).items()}
        batch, sink = pa.RecordBatch.from_pydict(columns), pa.BufferOutputStream()
        options = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
        with pa.ipc.new_stream(sink, batch.schema, options=options) as writer:
            writer.write(batch)
        return cls(len(table), sink.getvalue().to_pybytes())

    def get(self, positions: list[int]) -> list[Args]:
        rows = pa.ipc.open_stream(self.content).read_all().take(positions).to_pylist()
        return [{key: value for key, value in row.items() if value is not None} for row in rows]

    def distinct(self, positions: list[int], keys: Sequence[str]) -> tuple[Ints, list[list[Any]]]:
        """Return each record's row in a table of the values of `keys`, and that table."""
        table = pa.ipc.open_stream(self.content).read_all()
        known = [key for key in dict.fromkeys(keys) if key in table.schema.names]
        values = table.select(known).take(positions).to_pydict() if known else {}
        columns = [values.get(key) or [None] * len(positions) for key in keys]
        rows = [*map(list, zip(*columns, strict=True))] or [[]] * len(positions)
        return np.arange(len(positions)), rows


def _as_arrow(values: Any) -> Any:
    if isinstance(values, pd.Categorical) and values.categories.dtype == TEXT:
        codes = pa.array(values.codes, mask=values.codes < 0)
        return _as_arrow(values.categories.array).take(codes)
    array = pa.array(values.astype(TEXT) if values.dtype.kind == "O" else values, from_pandas=True)
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array


def _suits_arrow(dtype: Any) -> bool:
    is_number = dtype.kind in "iufb" and not isinstance(dtype, pd.SparseDtype)
    return is_number or isinstance(dtype, pd.StringDtype | pd.CategoricalDtype)


def as_plain(value: Any) -> object:
    """Make a value fit for JSON: NumPy values become Python's, and anything else text."""
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)


def as_json(value: object) -> bytes:
    return msgspec.json.encode(value, enc_hook=as_plain)


def records_of(table: pd.DataFrame) -> list[Args]:
    """Return each row's values by column, without the missing ones."""
    records: list[Args] = [{} for _ in range(len(table))]
    for column, values in table.reset_index(drop=True).items():
        values = values.dropna()
        for row, value in zip(values.index.tolist(), values.tolist(), strict=True):
            records[row][str(column)] = value
    return records
