"""Cuts the array of events into blocks that decode, without scanning it byte by byte.

The fast path guesses an event boundary near the end of the buffer; a block that decodes proves
the guess. Anything else goes through the slow path: a wrong guess, the end of the array, or damage.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import attrs
import msgspec

from stepscope.readers import limits
from stepscope.readers.kineto.damage import Damage
from stepscope.readers.kineto.slow_path import BOUNDARY, SlowPath

_BOUNDARY = re.compile(BOUNDARY.encode())


@attrs.frozen
class Block:
    """A valid JSON array of whole events, and what it decodes to."""

    text: bytes
    events: list[Any]


class EventArray:
    """Iterates over the blocks of the events that start at `offset`.

    Afterwards `closed` tells whether the array ended, and `rest` holds what was read past it.
    """

    def __init__(
        self,
        path: Path,
        chunks: Iterator[bytes],
        offset: int,
        decoder: msgspec.json.Decoder[list[Any]],
        damage: Damage,
    ) -> None:
        self._path, self._chunks, self._offset, self._decoder = path, chunks, offset, decoder
        self._slow_path = SlowPath(path, decoder, damage)
        self.rest = b""

    @property
    def closed(self) -> bool:
        return self._slow_path.closed

    def __iter__(self) -> Iterator[Block]:
        more = True
        while more and not self.closed:
            if len(self.rest) > limits.LARGEST_EVENT:
                where = f"the event at byte {self._offset:,}"
                raise limits.too_large(self._path, where, limits.LARGEST_EVENT)
            more = self._read_more()
            block = (more and self._fast_block()) or self._slow_block(at_end=not more)
            if block.events:
                yield block

    def _read_more(self) -> bool:
        """Read a chunk, or double the buffer if it holds one large event."""
        chunks: list[bytes] = []
        wanted = min(len(self.rest), limits.LARGEST_EVENT - len(self.rest))
        for chunk in self._chunks:
            chunks.append(chunk)
            if (wanted := wanted - len(chunk)) <= 0:
                break
        self.rest = b"".join([self.rest, *chunks])
        return bool(chunks)

    def _consume(self, size: int) -> None:
        self.rest = self.rest[size:]
        self._offset += size

    def _fast_block(self) -> Block | None:
        if self._slow_path.is_lost or not (cut := last_boundary(self.rest)):
            return None
        text = b"".join((b"[", memoryview(self.rest)[: cut.start() + 1], b"]"))
        try:
            # The decoder checks only the strings that it keeps, and the arg store needs them all.
            text.decode()
            events = self._decoder.decode(text)
        except (ValueError, RecursionError):
            return None
        self._consume(cut.end())
        return Block(text, events)

    def _slow_block(self, at_end: bool) -> Block:
        text, events, size = self._slow_path.take(self.rest, self._offset, at_end)
        self._consume(size)
        return Block(text, events)


def last_boundary(content: bytes) -> re.Match[bytes] | None:
    for reach in (2048, len(content)):
        if boundaries := list(_BOUNDARY.finditer(content, max(0, len(content) - reach))):
            return boundaries[-1]
    return None
