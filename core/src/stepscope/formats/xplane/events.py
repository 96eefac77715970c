"""Turns the events of planes into columns, a block at a time, and their stats into args."""

import math
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import count
from operator import attrgetter
from typing import Any

import attrs
import msgspec
import numpy as np
import pandas as pd

from stepscope.formats.values import SparseColumn
from stepscope.formats.xplane.space import PackedLine, PackedPlane, XLine, text
from stepscope.hooks.declarations import EventField
from stepscope.model.args import Args, ArgStore, Packed
from stepscope.model.columns import first_present, texts_at
from stepscope.model.stored import COLUMN_PREFIX, JSON_STAT
from stepscope.spans.sets import Ints

_TIMES = attrgetter("metadata_id", "offset_ps", "duration_ps", "num_occurrences")
_Gatherer = tuple[Callable[[int], None], Callable[[object], None], bool]


class StatTable:
    """Decodes stats, using one plane's table of stat names."""

    def __init__(self, plane: Any) -> None:
        known = plane.stat_metadata.items()
        self.names: dict[int, str] = {key: text(stat.name) for key, stat in known}
        self._json = {key for key, stat in known if text(stat.description) == JSON_STAT}

    def value(self, stat: Any) -> object:
        kind = stat.WhichOneof("value")
        value = getattr(stat, kind) if kind else None
        if kind == "ref_value":
            return self.names.get(stat.ref_value)
        if kind == "bytes_value":
            return stat.bytes_value.hex()
        if isinstance(value, bytes):
            return _decoded(value) if stat.metadata_id in self._json else text(value)
        return str(value) if isinstance(value, float) and not math.isfinite(value) else value

    def args(self, stats: Iterable[Any]) -> Args:
        names = self.names
        return {names.get(one.metadata_id, str(one.metadata_id)): self.value(one) for one in stats}


def _decoded(content: bytes) -> object:
    try:
        return msgspec.json.decode(content)
    except (ValueError, RecursionError):
        return text(content)


@attrs.frozen(eq=False)
class _StatBlock:
    """The args of part of a line, decoded on demand. `shared` has those of each kind of event."""

    records: int
    message: Packed
    table: StatTable
    shared: dict[int, Args]

    def get(self, positions: list[int]) -> list[Args]:
        events = XLine.FromString(self.message.unpack()).events
        return [self._args(events[position]) for position in positions]

    def _args(self, event: Any) -> Args:
        args = self.shared.get(event.metadata_id, {}) | self.table.args(event.stats)
        return {name: value for name, value in args.items() if not name.startswith(COLUMN_PREFIX)}


class EventColumns:
    """Gathers events into columns. `name` is the display name, and `long_name` any other name."""

    def __init__(self, fields: Sequence[EventField]) -> None:
        self._column_of: defaultdict[str, list[str]] = defaultdict(list)
        for field in fields:
            self._column_of[field.arg].append(field.column)
        self._own = {field.column: SparseColumn(field.type) for field in fields}
        # These have a row for each kind of event, whose stats apply to all its events.
        self._shared = {field.column: SparseColumn(field.type) for field in fields}
        self._names: list[str] = []
        self._times = {column: array("q") for column in ("start_ns", "end_ns")}
        self._kind, self._line = array("i"), array("i")
        self._aggregates = array("i")
        self._blocks: list[_StatBlock] = []

    def add(self, plane: PackedPlane, lines: Sequence[tuple[int, PackedLine]]) -> None:
        """Add these lines of a plane, each under the number given with it."""
        table = StatTable(plane.head)
        kind_of: defaultdict[int, int] = defaultdict(count(len(self._names)).__next__)
        shared: dict[int, Args] = {}
        gatherers = {
            key: [self._gatherer(column) for column in self._column_of[name]]
            for key, name in table.names.items()
            if name in self._column_of
        }
        for number, line in lines:
            for size, message in line.blocks:
                events = list(XLine.FromString(message.unpack()).events)
                self._gather_stats(events, gatherers, table)
                keys = self._add_times(events, line.head.timestamp_ns)
                self._kind.extend(map(kind_of.__getitem__, keys.tolist()))
                self._line.extend([number] * size)
                self._blocks.append(_StatBlock(size, message, table, shared))
        for key in kind_of:
            shared[key] = self._add_kind(plane.head.event_metadata[key], table)

    def _gatherer(self, column: str) -> _Gatherer:
        own = self._own[column]
        return own.rows.append, own.values.append, own.kind is int

    def _gather_stats(
        self, events: list[Any], gatherers: dict[int, list[_Gatherer]], table: StatTable
    ) -> None:
        # Most of the reading time is spent in this loop.
        wanted, value_of = gatherers.get, table.value
        for row, event in enumerate(events, len(self._kind)):
            for stat in event.stats:
                for add_row, add_value, is_int in wanted(stat.metadata_id, ()):
                    value = (stat.int64_value or stat.uint64_value) if is_int else stat.str_value
                    add_row(row)
                    add_value(value or value_of(stat))
        for column in self._own.values():
            column.pack()

    def _add_times(self, events: list[Any], origin_ns: int) -> Ints:
        keys, offset_ps, duration_ps, occurrences = np.array([*map(_TIMES, events)], np.int64).T
        self._aggregates.extend((np.flatnonzero(occurrences) + len(self._kind)).tolist())
        # Rounding the end, and not the duration, keeps a child inside its parent.
        for column, time_ps in (("start_ns", offset_ps), ("end_ns", offset_ps + duration_ps)):
            self._times[column].frombytes((origin_ns + (time_ps + 500) // 1000).tobytes())
        return np.asarray(keys)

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
        aggregates = np.frombuffer(self._aggregates, np.int32)
        return pd.DataFrame(events, copy=False), ArgStore(tuple(self._blocks)), aggregates

    def _column(self, name: str, kind: Ints) -> "pd.Series":
        own, shared = self._own[name].finish(len(kind)), self._shared[name]
        if not shared.rows:
            return own
        of_kind = shared.finish(len(self._names)).take(kind).reset_index(drop=True)
        return own.fillna(of_kind) if shared.kind is int else first_present(own, of_kind)
