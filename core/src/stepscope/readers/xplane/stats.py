"""Resolves stats through their plane's tables, and gives them as args when asked."""

import math
from collections.abc import Iterable
from typing import Any

import attrs
import msgspec

from stepscope.model.args import Args, Packed
from stepscope.model.stored import COLUMN_PREFIX, JSON_STAT
from stepscope.readers.xplane.messages import XLine
from stepscope.readers.xplane.space import text


class StatTable:
    """The names of a plane's stats."""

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
class StatBlock:
    """Part of a line. `shared` has the args that all events of one kind have."""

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
