"""Turns the events of planes into columns, a batch at a time, and their stats into args."""

from array import array
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import accumulate, count
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from stepscope.formats.values import ABSENT, SparseColumn, as_int64, as_text
from stepscope.formats.xplane import lockstep
from stepscope.formats.xplane.space import Block, PackedLine, PackedPlane, Space, XStat, text
from stepscope.formats.xplane.sparse import only_in
from stepscope.formats.xplane.stats import StatBlock, StatTable
from stepscope.formats.xplane.wire import Content
from stepscope.hooks.declarations import EventField
from stepscope.model.args import Args, ArgStore, Packed
from stepscope.model.columns import categorical, first_present, nullable, texts_at
from stepscope.spans.sets import Ints
from stepscope.support.frozen import frozen
from stepscope.support.memory import EVENTS_WORTH_A_RELEASE, release_unused, sparse_zeros

# Smaller batches spend more time in Python, and larger ones fall out of the processor's cache.
_BATCH_BYTES = 4 * 2**20
_NO_STATS = pa.array([], pa.large_binary())


@frozen(eq=False)
class _Values:
    """The stats of one column in a batch. At `coded`, `values` has a position in `distinct`."""

    rows: Ints
    values: Ints
    coded: Ints | slice
    distinct: pa.Array

    @classmethod
    def of(cls, stats: lockstep.Stats, kind: type[int] | type[str]) -> "_Values":
        rows = stats.row.astype(np.int32)
        if kind is str:
            positions, distinct = stats.distinct()
            return cls(rows, positions.copy(), slice(None), distinct)
        values, is_integer = stats.integers()
        coded, distinct = np.flatnonzero(~is_integer | (values == ABSENT)), _NO_STATS
        if len(coded):
            values[coded], distinct = stats[coded].distinct()
        return cls(rows, values, coded, distinct)


@frozen(eq=False)
class _Batch:
    """Decoded events. `kind` is a position in `kinds`, and the times count from the line's."""

    kinds: list[int]
    kind: Ints
    start_ns: Ints
    end_ns: Ints
    aggregates: Ints
    values: dict[str, _Values]
    parts: tuple[Packed, ...]
    starts: Ints


class _StatColumn:
    """Builds a column from the events' own stats. A row's last value wins."""

    def __init__(self, kind: type[int] | type[str]) -> None:
        self.kind = kind
        self._parts: list[tuple[int, Ints, Ints]] = []
        self._code_of: defaultdict[object, int] = defaultdict(count().__next__)

    def add(self, batches: Sequence[tuple[int, _Values]], table: StatTable) -> None:
        """Add one plane's batches, each with its first row. Python sees only distinct stats."""
        encoded = pa.concat_arrays([one.distinct for _, one in batches]).dictionary_encode()
        numbers = [self._number(message, table) for message in encoded.dictionary.to_pylist()]
        by_position = np.array(numbers, np.int64)[encoded.indices.to_numpy()]
        for first_row, one in batches:
            own, by_position = np.split(by_position, [len(one.distinct)])
            one.values[one.coded] = own[one.values[one.coded]]
            self._parts.append((first_row, one.rows, one.values))

    def _number(self, message: bytes, table: StatTable) -> int:
        stat = XStat.FromString(message)
        if self.kind is int:
            return as_int64(table.value(stat))
        return self._code_of[stat.str_value or table.value(stat)]

    def finish(self, size: int) -> "pd.Series":
        """Return the column. That empties the builder, to keep peak memory low."""
        parts, self._parts = self._parts, []
        if self.kind is int:
            values, missing = sparse_zeros(size, np.int64), np.ones(size, bool)
            for first, rows, own in parts:
                values[first:][rows], missing[first:][rows] = own, own == ABSENT
            return nullable(values, missing)
        texts = texts_at(np.arange(len(self._code_of)), map(as_text, self._code_of)).cat
        code = texts.codes.to_numpy()
        codes = np.full(size, -1, code.dtype)
        for first, rows, own in parts:
            codes[first:][rows] = code[own]
        return categorical(codes, texts.categories)


class EventColumns:
    """Gathers events into columns. `name` is the display name, and `long_name` any other name."""

    def __init__(self, space: Space, fields: Sequence[EventField]) -> None:
        self._space = space
        self._column_of: defaultdict[str, list[str]] = defaultdict(list)
        for field in fields:
            self._column_of[field.arg].append(field.column)
        self._own = {field.column: _StatColumn(field.type) for field in fields}
        # These have a row for each kind of event, whose stats apply to all its events.
        self._shared = {field.column: SparseColumn(field.type) for field in fields}
        self._names: list[str] = []
        self._times = {column: array("q") for column in ("start_ns", "end_ns")}
        self._kind, self._line = array("i"), array("i")
        self._aggregates = array("i")
        self._blocks: list[StatBlock] = []

    def add(
        self, plane: PackedPlane, table: StatTable, lines: Sequence[tuple[int, PackedLine]]
    ) -> None:
        """Add these lines of a plane, each under the number given with it.

        If an event is damaged, raise DecodeError and add nothing.
        """
        blocks = [block for _, line in lines for block in line.blocks]
        decode = partial(self._decode, self._keys_by_column(table))
        batches = deque(self._space.decoded(decode, list(_batched(blocks))))
        first_row = len(self._kind)
        kind_of: defaultdict[int, int] = defaultdict(count(len(self._names)).__next__)
        shared: dict[int, Args] = {}
        values: defaultdict[str, list[tuple[int, _Values]]] = defaultdict(list)
        while batches:
            batch = batches.popleft()
            for column, own in batch.values.items():
                values[column].append((len(self._kind), own))
            self._add_events(batch, kind_of)
            self._blocks.append(StatBlock(batch.parts, batch.starts, table, shared))
        self._place_on_lines(first_row, lines)
        for column, of_batches in values.items():
            self._own[column].add(of_batches, table)
        for key in kind_of:
            shared[key] = self._add_kind(plane.head.event_metadata[key], table)

    def _keys_by_column(self, table: StatTable) -> dict[str, list[int]]:
        keys: defaultdict[str, list[int]] = defaultdict(list)
        for name, columns in self._column_of.items():
            for column in columns:
                keys[column] += table.keys_of(name)
        return {column: own for column, own in keys.items() if own}

    def _decode(self, keys: Mapping[str, list[int]], blocks: Sequence[Block]) -> _Batch:
        """Decode a batch. This runs in several threads, so it changes nothing."""
        wanted = [key for own in keys.values() for key in own]
        try:
            events, parts, starts = _decoded(blocks, wanted)
        except lockstep.IrregularError:
            events, parts, starts = _decoded([block.rewritten() for block in blocks], wanted)
        kind, kinds = pd.factorize(events.kind)
        stats = {column: events.stats.with_keys(own) for column, own in keys.items()}
        return _Batch(
            kinds.tolist(),
            kind.astype(np.int32),
            # Rounding the end, and not the duration, keeps a child inside its parent.
            (events.offset_ps + 500) // 1000,
            (events.offset_ps + events.duration_ps + 500) // 1000,
            np.flatnonzero(events.occurrences),
            {
                column: _Values.of(own, self._own[column].kind)
                for column, own in stats.items()
                if len(own.row)
            },
            parts,
            starts,
        )

    def _add_events(self, batch: _Batch, kind_of: Mapping[int, int]) -> None:
        self._aggregates.extend((batch.aggregates + len(self._kind)).tolist())
        self._times["start_ns"].frombytes(batch.start_ns.tobytes())
        self._times["end_ns"].frombytes(batch.end_ns.tobytes())
        numbers = np.fromiter(map(kind_of.__getitem__, batch.kinds), np.int32)
        self._kind.frombytes(numbers[batch.kind].tobytes())

    def _place_on_lines(self, row: int, lines: Sequence[tuple[int, PackedLine]]) -> None:
        """Give the events from this row on their lines, and add the lines' times to theirs."""
        for number, line in lines:
            if size := line.events:
                self._line += array("i", [number]) * size
                for times in self._times.values():
                    np.frombuffer(times, np.int64)[row : row + size] += line.head.timestamp_ns
                row += size

    def _add_kind(self, kind: Any, table: StatTable) -> Args:
        args = table.args(kind.stats)
        if kind.display_name and kind.name not in (b"", kind.display_name):
            args["long_name"] = text(kind.name)
        for name, value in args.items():
            for column in self._column_of.get(name, ()):
                self._shared[column].rows.append(len(self._names))
                self._shared[column].values.append(value)
        self._names.append(text(kind.display_name or kind.name))
        return args

    def finish(self) -> tuple[pd.DataFrame, ArgStore, Ints]:
        """Return the events, their args, and the rows of aggregated events, which have no start."""
        kind = np.frombuffer(self._kind, np.int32)
        events = {
            **{column: np.frombuffer(times, np.int64) for column, times in self._times.items()},
            "name": texts_at(kind, self._names),
            "line": np.frombuffer(self._line, np.int32),
            "record": np.arange(len(kind), dtype=np.int32),
            **{column: self._column(column, kind) for column in self._own},
        }
        if len(kind) > EVENTS_WORTH_A_RELEASE:
            release_unused()  # the threads' allocators hold what the batches took
        aggregates = np.frombuffer(self._aggregates, np.int32)
        return pd.DataFrame(events, copy=False), ArgStore(tuple(self._blocks)), aggregates

    def _column(self, name: str, kind: Ints) -> "pd.Series":
        own, shared = self._own[name].finish(len(kind)), self._shared[name]
        if not shared.rows:
            return own
        of_kind = shared.finish(len(self._names))
        if shared.kind is str:
            texts = of_kind.cat
            return first_present(own, categorical(texts.codes.to_numpy()[kind], texts.categories))
        rows = np.flatnonzero(own.notna().to_numpy() | of_kind.notna().to_numpy()[kind])
        values = own.array[rows].fillna(of_kind.array[kind[rows]])
        return only_in(rows, values.to_numpy(np.int64), len(kind))


def _batched(blocks: Sequence[Block]) -> Iterator[list[Block]]:
    batch: list[Block] = []
    size = 0
    for block in blocks:
        batch.append(block)
        if (size := size + block.content.size) >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _decoded(
    blocks: Sequence[Block], keys: Sequence[int]
) -> tuple[lockstep.Events, tuple[Packed, ...], Ints]:
    """Return the blocks' events, the blocks compressed, and where the events start in them."""
    contents = [block.content.unpack() for block in blocks]
    offsets = accumulate(map(len, contents), initial=0)
    starts = np.concatenate([block.starts + at for block, at in zip(blocks, offsets, strict=False)])
    events = lockstep.decode(Content(*contents), starts.astype(np.int64), keys)
    parts = tuple(
        block.content if isinstance(block.content, Packed) else Packed.of(content)
        for block, content in zip(blocks, contents, strict=True)
    )
    return events, parts, starts
