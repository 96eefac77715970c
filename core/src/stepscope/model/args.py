"""The args of all events, kept compressed until asked for."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import attrs
import msgspec
import numpy as np
import pyarrow as pa

from stepscope.timeline.spans import NO_LINK, Ints

Args = dict[str, Any]


class _Record(msgspec.Struct, gc=False):
    args: msgspec.Raw = msgspec.Raw(b"null")


_RECORDS = msgspec.json.Decoder(list[_Record])


@attrs.frozen
class Packed:
    """Bytes that are kept compressed."""

    size: int
    compressed: bytes = attrs.field(repr=False)

    @classmethod
    def of(cls, content: bytes) -> "Packed":
        return cls(len(content), pa.compress(content, "zstd", asbytes=True))

    def unpack(self) -> bytes:
        content: bytes = pa.decompress(self.compressed, self.size, "zstd", asbytes=True)
        return content


class ArgBlock(Protocol):
    """The args of consecutive records, in whatever form the file had them."""

    @property
    def records(self) -> int: ...

    def get(self, positions: list[int]) -> list[Args]: ...


@attrs.frozen
class JsonBlock:
    """A JSON array of objects, of which only the `args` key is ever read."""

    records: int
    text: Packed

    def get(self, positions: list[int]) -> list[Args]:
        records = _RECORDS.decode(self.text.unpack())
        return [msgspec.json.decode(records[position].args) or {} for position in positions]


@attrs.frozen
class ArgStore:
    """Records numbered from 0. An event's `record` column holds its number."""

    blocks: tuple[ArgBlock, ...] = ()

    def __len__(self) -> int:
        return sum(block.records for block in self.blocks)

    def extended(self, args: Sequence[Mapping[str, Any]]) -> "ArgStore":
        """Return a store with one more record for each mapping."""
        text = msgspec.json.encode([{"args": mapping} for mapping in args])
        return ArgStore((*self.blocks, JsonBlock(len(args), Packed.of(text))))

    def get(self, records: Ints) -> list[Args]:
        """Return the args of each record, unpacking each block that is needed once."""
        firsts = np.cumsum([0, *(block.records for block in self.blocks)])
        order = np.argsort(records, kind="stable")
        order = order[records[order] != NO_LINK]
        bounds = np.searchsorted(records[order], firsts)
        found: list[Args] = [{} for _ in records]
        for number in np.flatnonzero(np.diff(bounds)).tolist():
            asked = order[bounds[number] : bounds[number + 1]]
            unpacked = self.blocks[number].get((records[asked] - firsts[number]).tolist())
            for position, args in zip(asked.tolist(), unpacked, strict=True):
                found[position] = args
        return found
