"""Reads a Chrome JSON file from its first byte to its last: metadata, events, more metadata.

The fast path guesses an event boundary near the end of the buffer; a block that decodes proves
the guess. Anything else goes through the slow path: a wrong guess, the end of the array, or damage.
"""

import codecs
import re
from collections import deque
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Any, Generic

import msgspec

from stepscope.formats import limits
from stepscope.formats.kineto import envelope
from stepscope.formats.kineto.damage import BOUNDARY, Damage, Decoder, Decoders, Events, SlowPath
from stepscope.formats.kineto.repair import PHASE
from stepscope.formats.look_alikes import WHAT_TO_GIVE, look_alike
from stepscope.hooks.declarations import Source
from stepscope.support.errors import CutOffError, TraceError

_BOUNDARY = re.compile(BOUNDARY.encode())
_LAST_COMMA = re.compile(rb"\}\s*,\Z")

# Larger blocks decode a little faster, but one fault sends more down the slow path.
_BLOCK_BYTES = 2**19

_EVENTS_KEY = re.compile(rb'"traceEvents"\s*:\s*\[')
_MORE_EVENTS = re.compile(_EVENTS_KEY.pattern + rb"(?=\s*[^\s\]])")
_BARE_ARRAY = re.compile(rb'\s*\[(?=\s*(\]|\{.*?"ph"))', re.DOTALL)
_PHASE = re.compile(PHASE.pattern.encode())
_LATE_RANK = b'"distributedInfo"'
_CLOSING_CHUNKS = 64
_CUT_OFF = "The file is cut off, as when a job is killed while it writes"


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


class Document:
    """Reads the opening at once. `metadata` and `damage` are whole when the blocks are used up.

    `chunks` is what has not been read. At first that is all after `offset`.
    """

    def __init__(self, source: Source) -> None:
        self._source = source
        self.damage = Damage()
        self.metadata: dict[str, Any] = {}
        self.is_bare = False
        self.chunks = self._until_it_stops(source.chunks)
        with self._within_depth():
            self.offset, rest = self._read_opening()
        self.metadata.pop("traceEvents", None)
        self.chunks = chain([rest] if rest else [], self.chunks)

    def blocks(self, decoder: Decoder[Events]) -> Iterator[Events]:
        return self.last_blocks(self.array(Decoders(decoder, decoder)))

    def array(self, decoders: Decoders[Events]) -> EventArray[Events]:
        return EventArray(self._source.path, self.offset, decoders, self.damage)

    def last_blocks(self, array: EventArray[Events]) -> Iterator[Events]:
        """Yield the blocks that remain, and then read what follows them."""
        yield from array.blocks(self.chunks)
        yield from array.last_blocks()
        self.damage.has_all_events = array.closed
        if array.closed:
            with self._within_depth():
                self._read_closing(array.rest)
        else:
            self.damage.stopped = self.damage.stopped or _CUT_OFF

    def skip_to_rank(self) -> None:
        """Look for the rank at the end, where on-demand traces have it. Decode no events."""
        tail = b"".join(deque(self.chunks, _CLOSING_CHUNKS))
        if (at := tail.rfind(_LATE_RANK)) >= 0 and not _PHASE.search(tail, at):
            with self._within_depth():
                self.metadata |= envelope.salvaged(tail[at:])

    def _until_it_stops(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        try:
            yield from chunks
        except CutOffError as error:
            self.damage.stopped = error.cause[0].upper() + error.cause[1:]

    @contextmanager
    def _within_depth(self) -> Iterator[None]:
        try:
            yield
        except RecursionError:
            raise limits.too_deep(self._source.path, "the metadata") from None

    def _read_opening(self) -> tuple[int, bytes]:
        """Return the size of what precedes the first event, and what was read past it."""
        text = bytearray((first := next(self.chunks)).removeprefix(codecs.BOM_UTF8))
        mark = len(first) - len(text)
        if bare := _BARE_ARRAY.match(text):
            self.is_bare = True
            return mark + bare.end(), bytes(text[bare.end() :])
        searched = 0
        with closing(envelope.MetadataParser()) as parser:
            while len(text) < limits.LARGEST_METADATA:
                if key := _EVENTS_KEY.search(text, searched):
                    if self._take_opening(parser, text, searched := key.end()):
                        return mark + searched, bytes(text[searched:])
                elif chunk := next(self.chunks, b""):
                    searched = max(searched, len(text) - 1024)
                    text += chunk
                else:
                    break
        raise self._no_events_in(text)

    def _take_opening(self, parser: envelope.MetadataParser, text: bytearray, end: int) -> bool:
        """Keep the metadata before `end`, unless the `traceEvents` there is nested in a value."""
        try:
            if not parser.opens_events(text, end):
                return False
            self.metadata = parser.values
        except ValueError:
            self.metadata = self._mended(text[:end] + b"]}")
        return True

    def _mended(self, text: bytes | bytearray) -> dict[str, Any]:
        if (values := envelope.repaired(text)) is not None:
            self.damage.repaired_metadata += 1
            return values
        self.damage.lost_metadata += 1
        return envelope.salvaged(text)

    def _no_events_in(self, text: bytearray) -> TraceError:
        path, head = self._source.path, self._source.head
        if known := look_alike(path, head):
            return known
        if b'"schemaVersion"' in head or self.damage.stopped:
            if len(text) >= limits.LARGEST_METADATA:
                return limits.too_large(path, "the metadata", limits.LARGEST_METADATA)
            if self.damage.stopped or not _is_whole(text):
                return TraceError(
                    f"{path}: the file is cut off before its first event. Copy it again, or "
                    "record again and let the export finish."
                )
        return TraceError(
            f"{path}: this is not a profiler trace, or it is cut off before its events: it is "
            f'other JSON, with no "traceEvents" at its top level. {WHAT_TO_GIVE}'
        )

    def _read_closing(self, rest: bytes) -> None:
        """`rest` starts after the array's bracket."""
        text = bytearray(b'{"traceEvents":[]' + rest)
        for chunk in self.chunks:
            text += chunk
            if len(text) > limits.LARGEST_METADATA:
                break
        if self.is_bare and not self._has_more_events(text):
            self.damage.lost_metadata += bool(text.removeprefix(b'{"traceEvents":[]').strip())
        elif not self.is_bare:
            self._refuse_a_second_array(text)
            self.metadata |= self._closing_values(text)
            self.metadata.pop("traceEvents", None)

    def _refuse_a_second_array(self, text: bytearray) -> None:
        """JSON does not say which of two equal keys counts, and they may be of different runs."""
        utf8 = text.decode(errors="replace").encode()
        with suppress(ValueError), closing(envelope.MetadataParser()) as parser:
            if any(parser.opens_events(utf8, key.end()) for key in _MORE_EVENTS.finditer(utf8)):
                raise TraceError(
                    f'{self._source.path}: it has the key "traceEvents" more than once, as when '
                    "files are pasted together. Give the original files, or join the arrays into "
                    "one."
                )

    def _closing_values(self, text: bytearray) -> dict[str, Any]:
        with suppress(ValueError), closing(envelope.MetadataParser()) as parser:
            return parser.finish(text)
        if self._has_more_events(text):
            return envelope.salvaged(text, past_faults=False)
        if len(text) > limits.LARGEST_METADATA:
            raise limits.too_large(self._source.path, "the metadata", limits.LARGEST_METADATA)
        if not text.rstrip().endswith(b"}") or text.count(b"{") > text.count(b"}"):
            self.damage.stopped = self.damage.stopped or _CUT_OFF
            return envelope.salvaged(text)
        return self._mended(text)

    def _has_more_events(self, text: bytearray) -> bool:
        """Count the events past the end, which are those of another writer."""
        if not (events := len(_PHASE.findall(text))):
            return False
        self.damage.malformed += events + sum(len(_PHASE.findall(one)) for one in self.chunks)
        return True


def _is_whole(text: bytearray) -> bool:
    try:
        msgspec.json.decode(text, type=msgspec.Raw)
    except (ValueError, RecursionError):
        return False
    return True
