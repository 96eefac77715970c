"""Reads a Chrome JSON file from start to end: metadata, the array of events, more metadata."""

import codecs
import re
from collections import deque
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from itertools import chain
from typing import Any

import msgspec

from stepscope.formats import limits
from stepscope.formats.kineto.damage import Damage
from stepscope.formats.kineto.envelope import (
    MetadataParser,
    plain_object,
    plain_opening,
    repaired,
    salvaged,
)
from stepscope.formats.kineto.event_array import Decoder, EventArray, Events
from stepscope.formats.kineto.repair import PHASE
from stepscope.formats.look_alikes import WHAT_TO_GIVE, look_alike
from stepscope.hooks.declarations import Source
from stepscope.support.errors import CutOffError, TraceError

_EVENTS_KEY = re.compile(rb'"traceEvents"\s*:\s*\[')
_MORE_EVENTS = re.compile(_EVENTS_KEY.pattern + rb"(?=\s*[^\s\]])")
_BARE_ARRAY = re.compile(rb'\s*\[(?=\s*(\]|\{.*?"ph"))', re.DOTALL)
_PHASE = re.compile(PHASE.pattern.encode())
_LATE_RANK = b'"distributedInfo"'
_CLOSING_CHUNKS = 64
_CUT_OFF = "The file is cut off, as when a job is killed while it writes"


class Document:
    """Reads the metadata before the events at once. The first event starts at byte `offset`.

    `chunks` yields the unread bytes. `metadata` and `damage` are complete after the last block.
    """

    def __init__(self, source: Source) -> None:
        self._source = source
        self.damage = Damage()
        self.is_bare = False
        self.chunks = self._until_it_stops(source.chunks)
        with self._within_depth():
            self.metadata, self.offset, rest = self._read_opening()
        self.metadata.pop("traceEvents", None)
        self.chunks = chain([rest] if rest else [], self.chunks)

    def blocks(self, decoder: Decoder[Events]) -> Iterator[Events]:
        return self.last_blocks(self.array(decoder, decoder))

    def array(self, decoder: Decoder[Events], checker: Decoder[object]) -> EventArray[Events]:
        return EventArray(self._source.path, self.offset, decoder, checker, self.damage)

    def last_blocks(self, array: EventArray[Events]) -> Iterator[Events]:
        """Yield the remaining blocks of events, then read the metadata after them."""
        yield from array.blocks(self.chunks)
        yield from array.last_blocks()
        self.damage.has_all_events = array.closed
        if array.closed:
            with self._within_depth():
                self._read_closing(array.rest)
        else:
            self.damage.stopped = self.damage.stopped or _CUT_OFF

    def skip_to_rank(self) -> None:
        """Find the rank in the tail, where on-demand traces put it, without decoding events."""
        tail = b"".join(deque(self.chunks, _CLOSING_CHUNKS))
        if (at := tail.rfind(_LATE_RANK)) >= 0 and not _PHASE.search(tail, at):
            with self._within_depth():
                self.metadata |= salvaged(tail[at:])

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

    def _read_opening(self) -> tuple[dict[str, Any], int, bytes]:
        """Return the metadata, the first event's offset, and the bytes read from there on."""
        text = bytearray((first := next(self.chunks)).removeprefix(codecs.BOM_UTF8))
        mark = len(first) - len(text)
        if bare := _BARE_ARRAY.match(text):
            self.is_bare = True
            return {}, mark + bare.end(), bytes(text[bare.end() :])
        if (key := _EVENTS_KEY.search(text)) and (values := plain_opening(text[: key.end()])):
            return values, mark + key.end(), bytes(text[key.end() :])
        searched = 0
        with closing(MetadataParser()) as parser:
            while len(text) < limits.LARGEST_METADATA:
                if key := _EVENTS_KEY.search(text, searched):
                    if (values := self._opening(parser, text, searched := key.end())) is not None:
                        return values, mark + searched, bytes(text[searched:])
                elif chunk := next(self.chunks, b""):
                    searched = max(searched, len(text) - 1024)
                    text += chunk
                else:
                    break
        raise self._no_events_in(text)

    def _opening(self, parser: MetadataParser, text: bytearray, end: int) -> dict[str, Any] | None:
        """Return the metadata before `end`, or None if the `traceEvents` there is nested."""
        try:
            return parser.up_to_events(text, end)
        except ValueError:
            return self._mended(text[:end] + b"]}")

    def _mended(self, text: bytes | bytearray) -> dict[str, Any]:
        if (values := repaired(text)) is not None:
            self.damage.repaired_metadata += 1
            return values
        self.damage.lost_metadata += 1
        return salvaged(text)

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
        """Read the metadata after the events. `rest` starts after the array's closing bracket."""
        text = bytearray(b'{"traceEvents":[]' + rest)
        for chunk in self.chunks:
            text += chunk
            if len(text) > limits.LARGEST_METADATA:
                break
        if not self.is_bare:
            self.metadata |= plain_object(text) or self._closing_values(text)
            self.metadata.pop("traceEvents", None)
        elif not self._has_more_events(text):
            self.damage.lost_metadata += bool(text.removeprefix(b'{"traceEvents":[]').strip())

    def _refuse_a_second_array(self, text: bytearray) -> None:
        """JSON does not say which of two equal keys counts, and they may be of different runs."""
        utf8 = text.decode(errors="replace").encode()
        with suppress(ValueError), closing(MetadataParser()) as parser:
            if any(parser.up_to_events(utf8, key.end()) for key in _MORE_EVENTS.finditer(utf8)):
                raise TraceError(
                    f'{self._source.path}: it has the key "traceEvents" more than once, as when '
                    "files are pasted together. Give the original files, or join the arrays into "
                    "one."
                )

    def _closing_values(self, text: bytearray) -> dict[str, Any]:
        self._refuse_a_second_array(text)
        with suppress(ValueError), closing(MetadataParser()) as parser:
            return parser.finish(text)
        if self._has_more_events(text):
            return salvaged(text, past_faults=False)
        if len(text) > limits.LARGEST_METADATA:
            raise limits.too_large(self._source.path, "the metadata", limits.LARGEST_METADATA)
        if not text.rstrip().endswith(b"}") or text.count(b"{") > text.count(b"}"):
            self.damage.stopped = self.damage.stopped or _CUT_OFF
            return salvaged(text)
        return self._mended(text)

    def _has_more_events(self, text: bytearray) -> bool:
        """Count events after the end of the array as malformed: a second writer left them."""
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
