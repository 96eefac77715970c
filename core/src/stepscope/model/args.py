"""The args of all events, kept compressed until asked for."""

from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import msgspec
import numpy as np
import pyarrow as pa

from stepscope.timeline.spans import NO_LINK, Ints


class _Record(msgspec.Struct, gc=False):
    args: msgspec.Raw = msgspec.Raw(b"null")


_RECORDS = msgspec.json.Decoder(list[_Record])


@attrs.frozen
class ArgBlock:
    """A compressed JSON array of objects, of which only the `args` key is ever read."""

    records: int
    size: int
    compressed: bytes = attrs.field(repr=False)

    @classmethod
    def from_json(cls, text: bytes, records: int) -> "ArgBlock":
        return cls(records, len(text), pa.compress(text, "zstd", asbytes=True))

    def unpack(self) -> list[_Record]:
        return _RECORDS.decode(pa.decompress(self.compressed, self.size, "zstd", asbytes=True))


@attrs.frozen
class ArgStore:
    """Records numbered from 0. An event's `record` column holds its number."""

    blocks: tuple[ArgBlock, ...] = ()

    def __len__(self) -> int:
        return sum(block.records for block in self.blocks)

    def extended(self, args: Sequence[Mapping[str, Any]]) -> "ArgStore":
        """Return a store with one more record for each mapping."""
        text = msgspec.json.encode([{"args": mapping} for mapping in args])
        return ArgStore((*self.blocks, ArgBlock.from_json(text, len(args))))

    def get(self, records: Ints) -> list[dict[str, Any]]:
        """Return the args of each record, unpacking each block that is needed once."""
        firsts = np.cumsum([0, *(block.records for block in self.blocks)])
        block_of = np.searchsorted(firsts, records, side="right") - 1
        found: list[dict[str, Any]] = [{} for _ in records]
        current, unpacked = NO_LINK, []
        for position in np.argsort(records):
            if records[position] == NO_LINK:
                continue
            if block_of[position] != current:
                current = block_of[position]
                unpacked = self.blocks[current].unpack()
            text = unpacked[records[position] - firsts[current]].args
            found[position] = msgspec.json.decode(text) or {}
        return found
