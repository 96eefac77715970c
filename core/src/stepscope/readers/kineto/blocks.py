"""Cuts the array of events into blocks that decode, without scanning it byte by byte.

The fast path guesses an event boundary near the end of the buffer; a block that decodes proves
the guess. Anything else goes through the slow path: a wrong guess, the end of the array, or damage.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Generic

from stepscope.readers import limits
from stepscope.readers.kineto.damage import Damage
from stepscope.readers.kineto.slow_path import BOUNDARY, Decoders, Events, SlowPath

_BOUNDARY = re.compile(BOUNDARY.encode())
_LAST_COMMA = re.compile(rb"\}\s*,\Z")


# Larger blocks decode a little faster, but one fault sends more down the slow path.
_BLOCK_BYTES = 2**19


class EventArray(Generic[Events]):
    """Decodes the events that start at `offset`, in blocks. `rest` holds what it has not used."""

    def __init__(self, path: Path, offset: int, decoders: Decoders[Events], damage: Damage) -> None:
        self._path, self._offset, self._decoder = path, offset, decoders.of_blocks
        self._slow_path = SlowPath(path, decoders, damage)
        self.rest = b""

    @property
    def closed(self) -> bool:
        return self._slow_path.closed

    @property
    def is_lost(self) -> bool:
        """Whether it is looking for the next event, after one that is past repair."""
        return self._slow_path.is_lost

    @property
    def is_between_events(self) -> bool:
        return not self.rest and not self.is_lost

    def blocks(self, chunks: Iterator[bytes], ends_at_a_boundary: bool = False) -> Iterator[Events]:
        """Take chunks until they or the array end."""
        while not self.closed and self._read_more(chunks):
            events = self._fast_block(last_boundary(self.rest))
            yield self._slow_block(at_end=False) if events is None else events
        may_end = ends_at_a_boundary and not self.closed
        cut = _LAST_COMMA.search(self.rest, len(self.rest) - 64) if may_end else None
        if (events := self._fast_block(cut)) is not None:
            yield events

    def last_blocks(self) -> Iterator[Events]:
        if not self.closed:
            yield self._slow_block(at_end=True)

    def skip(self, size: int, rest: bytes, is_lost: bool) -> None:
        """Go on from where another array stopped, which was given the next `size` bytes."""
        self._offset += size - len(rest)
        self.rest, self._slow_path.is_lost = rest, is_lost

    def _read_more(self, source: Iterator[bytes]) -> bool:
        """Read a block, or double the buffer if it holds one large event."""
        if len(self.rest) > limits.LARGEST_EVENT:
            where = f"the event at byte {self._offset:,}"
            raise limits.too_large(self._path, where, limits.LARGEST_EVENT)
        chunks: list[bytes] = []
        wanted = min(max(len(self.rest), _BLOCK_BYTES), limits.LARGEST_EVENT - len(self.rest))
        for chunk in source:
            chunks.append(chunk)
            if (wanted := wanted - len(chunk)) <= 0:
                break
        self.rest = b"".join([self.rest, *chunks])
        return bool(chunks)

    def _consume(self, size: int) -> None:
        self.rest = self.rest[size:]
        self._offset += size

    def _fast_block(self, cut: re.Match[bytes] | None) -> Events | None:
        if self.is_lost or cut is None:
            return None
        text = b"".join((b"[", memoryview(self.rest)[: cut.start() + 1], b"]"))
        try:
            # The decoder checks only the strings that it keeps, and the arg store needs them all.
            if not text.isascii():
                text.decode()
            events = self._decoder.decode(text)
        except (ValueError, RecursionError):
            return None
        self._consume(cut.end())
        return events

    def _slow_block(self, at_end: bool) -> Events:
        events, size = self._slow_path.take(self.rest, self._offset, at_end)
        self._consume(size)
        return events


def last_boundary(content: bytes) -> re.Match[bytes] | None:
    for reach in (2048, len(content)):
        if boundaries := list(_BOUNDARY.finditer(content, max(0, len(content) - reach))):
            return boundaries[-1]
    return None
