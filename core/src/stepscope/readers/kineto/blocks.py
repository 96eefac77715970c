"""Cuts the array of events into blocks that decode, without scanning it byte by byte.

The fast path guesses an event boundary near the end of the buffer; a block that decodes proves
the guess. Anything else goes through the slow path, one event at a time: a wrong guess, the end
of the array, or damage.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

import attrs
import msgspec

from stepscope.errors import TraceError
from stepscope.plugins.declarations import Source

_BOUNDARY = re.compile(rb'\}\s*,(?=\s*\{\s*"(?:ph|name|cat|pid|tid|ts|dur|args|id|bp)")')
_SEPARATOR = re.compile(r"[ \t\r\n]*,?[ \t\r\n]*")
_SCANNER = json.JSONDecoder(parse_float=str, parse_int=str)
_LARGEST_EVENT = 64 * 1024 * 1024


@attrs.frozen
class Block:
    """A JSON array of whole events, and what it decodes to."""

    text: bytes
    events: list[Any]


class EventArray:
    """Iterates over the blocks. Afterwards `rest` holds what was read past the array."""

    def __init__(
        self, source: Source, start: bytes, offset: int, decoder: msgspec.json.Decoder[list[Any]]
    ) -> None:
        self._source = source
        self._decoder = decoder
        self._offset = offset
        self._closed = False
        self.rest = start
        self.malformed = 0
        self.mended = 0

    def __iter__(self) -> Iterator[Block]:
        while not self._closed:
            more = self._read_more()
            block = self._fast_block() or self._slow_block(at_end=not more)
            if block.events:
                yield block

    def _read_more(self) -> bool:
        """Read a chunk, or double the buffer if it holds one large event."""
        chunks: list[bytes] = []
        for chunk in self._source.chunks:
            chunks.append(chunk)
            if sum(map(len, chunks)) >= len(self.rest):
                break
        self.rest = b"".join([self.rest, *chunks])
        return bool(chunks)

    def _consume(self, size: int) -> None:
        self.rest = self.rest[size:]
        self._offset += size

    def _fast_block(self) -> Block | None:
        for reach in (2048, len(self.rest)):
            if boundaries := list(_BOUNDARY.finditer(self.rest, max(0, len(self.rest) - reach))):
                break
        else:
            return None
        cut = boundaries[-1]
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
        text = self.rest.decode("latin-1")  # one character a byte, so positions carry over
        position = 0
        kept: list[bytes] = []
        while True:
            separator = _SEPARATOR.match(text, position)
            position = separator.end() if separator else position
            if text.startswith("]", position):
                self._closed = True
                position += 1
                break
            try:
                _, end = _SCANNER.raw_decode(text, position)
            except (ValueError, RecursionError) as error:
                self._refuse_if_damaged(position, error, at_end)
                break
            kept += self._checked(self.rest[position:end])
            position = end
        self._consume(position)
        array = b"[" + b",".join(kept) + b"]"
        return Block(array, self._decoder.decode(array))

    def _checked(self, event: bytes) -> list[bytes]:
        """Return a well-formed JSON value if it has the form of an event, and count it if not."""
        text = event.decode(errors="replace").encode()
        try:
            self._decoder.decode(b"[" + text + b"]")
        except (ValueError, RecursionError):
            self.malformed += 1
            return []
        self.mended += text != event
        return [text]

    def _refuse_if_damaged(self, position: int, error: Exception, at_end: bool) -> None:
        """Raise, unless the event at `position` may merely go on past the buffer.

        This is the one place that meets a damaged event, and so the place for any repair.
        """
        cause = getattr(error, "msg", "nested too deeply")
        stopped_at = getattr(error, "pos", position)
        ran_out = cause.startswith("Unterminated") or len(self.rest) - stopped_at < 16
        where = f"the event at byte {self._offset + position:,}"
        path = self._source.path
        if not ran_out:
            nearby = self.rest[max(position, stopped_at - 40) : stopped_at + 40]
            raise TraceError(
                f"{path}: {where} is invalid JSON ({cause}) near: "
                f"{' '.join(nearby.decode(errors='replace').split())}\n"
                "PyTorch writes this when a label or a file name holds a quote. "
                "Correct that event, or record again without the quote."
            )
        if at_end:
            raise TraceError(
                f"{path}: the file is cut off in {where}. "
                "The profiler may have been stopped while writing. "
                "Record again and let the export finish."
            )
        if len(self.rest) - position > _LARGEST_EVENT:
            raise TraceError(f"{path}: {where} does not end within {_LARGEST_EVENT >> 20} MiB.")
