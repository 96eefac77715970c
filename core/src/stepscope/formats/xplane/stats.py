"""The stats of events as args: their names and values, and the blocks that keep them packed."""

import math
import re
from collections.abc import Iterable, Sequence
from itertools import filterfalse
from typing import Any

import msgspec
import numpy as np
import pandas as pd

from stepscope.formats.xplane import lockstep
from stepscope.formats.xplane.space import XLine, XStat, text
from stepscope.formats.xplane.wire import Content, field_at
from stepscope.model.args import Args, Packed
from stepscope.model.stored import COLUMN_PREFIX, JSON_STAT
from stepscope.spans.sets import Ints
from stepscope.support.frozen import frozen

_KEY = re.compile(r"0|-?[1-9][0-9]{0,18}")


class StatTable:
    """Decodes stats, using one plane's table of stat names."""

    def __init__(self, plane: Any) -> None:
        known = plane.stat_metadata.items()
        self.names: dict[int, str] = {key: text(stat.name) for key, stat in known}
        self._keys: dict[str, list[int]] = {}
        for key, name in self.names.items():
            self._keys.setdefault(name, []).append(key)
        self._json = {key for key, stat in known if text(stat.description) == JSON_STAT}

    def keys_of(self, name: str) -> list[int]:
        return self._keys.get(name, [])

    def keys_of_arg(self, name: str) -> list[int]:
        """Return the keys of the stats that give this arg. A stat with no name goes by its key."""
        is_key = _KEY.fullmatch(name) and int(name) not in self.names
        return [] if _is_column(name) else self.keys_of(name) + ([int(name)] if is_key else [])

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


def _is_column(name: str) -> bool:
    """Whether an export stores a column in this stat, which is then no arg."""
    return name.startswith(COLUMN_PREFIX)


def _decoded(content: bytes) -> object:
    try:
        return msgspec.json.decode(content)
    except (ValueError, RecursionError):
        return text(content)


@frozen(eq=False)
class StatBlock:
    """The args of consecutive events, decoded on demand. `shared` has those of each kind of event.

    The events are regular. They start at `starts` in the joined `parts`.
    """

    parts: tuple[Packed, ...]
    starts: Ints
    table: StatTable
    shared: dict[int, Args]

    @property
    def records(self) -> int:
        return len(self.starts)

    def get(self, positions: list[int]) -> list[Args]:
        content, starts = self._unpacked(positions)
        raw = content.raw
        line = XLine.FromString(b"".join(raw[at : field_at(raw, at)[2]] for at in starts.tolist()))
        return [self._args(event) for event in line.events]

    def _args(self, event: Any) -> Args:
        args = self.shared.get(event.metadata_id, {}) | self.table.args(event.stats)
        return {name: value for name, value in args.items() if not _is_column(name)}

    def distinct(
        self, positions: list[int], names: Sequence[str]
    ) -> tuple[Ints, list[tuple[Any, ...]]]:
        """Return each event's row in a table of the values of these args, and that table.

        Its rows are in the order of their first events, and some may be equal.
        """
        keys = [self.table.keys_of_arg(name) for name in names]
        shared = {*filterfalse(_is_column, names)} & set[str]().union(*self.shared.values())
        if not shared and not any(keys):
            return np.zeros(len(positions), np.int64), [(None,) * len(names)]
        content, starts = self._unpacked(positions)
        events = lockstep.decode(content, starts, [key for own in keys for key in own])
        kind, kinds = pd.factorize(events.kind)
        row, columns = np.zeros(len(kind), np.int64), []
        for name, own_keys in zip(names, keys, strict=True):
            values: list[Any] = [None]
            code = np.zeros(len(kind), np.int64)
            if name in shared:
                values += [self.shared[key].get(name) for key in kinds.tolist()]
                code = (kind + 1) * np.array([value is not None for value in values])[kind + 1]
            if own_keys and len((stats := events.stats.with_keys(own_keys)).row):
                position, messages = stats.distinct()
                code[stats.row] = len(values) + position
                values += map(self.table.value, map(XStat.FromString, messages.to_pylist()))
            if len(values) > 1:
                row = pd.factorize(row * len(values) + code)[0]
            columns.append((code, values))
        first = np.flatnonzero(np.diff(np.maximum.accumulate(row), prepend=-1))
        table = (map(values.__getitem__, code[first].tolist()) for code, values in columns)
        return row, list(zip(*table, strict=True))

    def _unpacked(self, positions: list[int]) -> tuple[Content, Ints]:
        """Return the parts that hold these events, and where the events start in them."""
        starts, sizes = self.starts[positions], np.array([part.size for part in self.parts])
        part = np.searchsorted(sizes.cumsum(), starts, side="right")
        is_needed = np.bincount(part, minlength=len(sizes)) > 0
        content = Content(*(self.parts[at].unpack() for at in np.flatnonzero(is_needed)))
        return content, starts - np.where(is_needed, 0, sizes).cumsum()[part]
