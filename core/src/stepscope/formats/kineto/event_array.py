"""Cuts the array of events into blocks that decode, and repairs or skips the damaged events.

The fast path guesses an event boundary near the end of the buffer: if the block before it decodes,
the guess was right. A wrong guess, the end of the array and damage take the slow path.
"""

import json
import re
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import AnyStr, Generic, Protocol, TypeVar

import msgspec

from stepscope.formats import limits
from stepscope.formats.kineto.damage import Damage
from stepscope.formats.kineto.repair import PHASE, Form, repair
from stepscope.support.deferred_regex import deferred

# Large blocks decode faster, but one fault sends a whole block down the slow path.
_BLOCK_BYTES = 2**20
_SMALLER_IF_DAMAGED = 4

_KEYS = ("ph", "name", "cat", "pid", "tid", "ts", "dur", "args", "id", "bp", "s")
_START = rf'\{{\s*"(?:{"|".join(_KEYS)})"'
_BETWEEN = rf"\}}\s*,(?=\s*{_START})"

_EVENT = Form(
    known=frozenset(_KEYS),
    plain=frozenset(("ph", "cat", "pid", "tid")),
    vital=deferred(r'\b(pid|tid|ts)"\s*:'),
    end=deferred(r'\s*(?:,\s*\{|,?\s*\]\s*(?:,\s*(?:"|\Z)|\}|\Z)|,?\s*\Z)'),
    sure_end=deferred(rf"\s*(?:,\s*\{{(?:(?!{_BETWEEN}).)*?{PHASE.pattern}|\]\s*[,}}])", re.S),
)
_BOUNDARY, _BOUNDARY_IN_BYTES = deferred(_BETWEEN), deferred(_BETWEEN.encode())
_LAST_COMMA = deferred(rb"\}\s*,\Z")
_EVENT_START = deferred(_START)
_SEPARATOR = deferred(r"[ \t\r\n,]*")
_ARRAY_END = deferred(r'\]\s*(?:,\s*(?:"|\Z)|\}|\Z)')
_LAST_EVENT_END = deferred(r"\}\s*(?=\]\s*[,}])")
_AT_BYTE = deferred(r"\(byte (\d+)\)")
_SCANNER = json.JSONDecoder(parse_float=str, parse_int=str)
_LENIENT = json.JSONDecoder(strict=False)
SPLITTER = msgspec.json.Decoder(list[msgspec.Raw])
# If one writer truncates a file that another is still writing, the gap reads as zero bytes.
_HOLE = "\0" * 64
_EVENTS_AHEAD = 3
_STARTS_TRIED = 4
_NEARBY = 2048
_KEPT_WHILE_LOST = 2**20

Events = TypeVar("Events", covariant=True)


class Decoder(Protocol[Events]):
    def decode(self, text: bytes, /) -> Events:
        """Raise ValueError unless this is an array of events."""


class EventArray(Generic[Events]):
    """Decodes the events from byte `offset` on. `rest` holds the bytes read but not yet decoded.

    `checker` refuses the same texts as `decoder`, and is faster on a single event. `closed` is
    set at the array's end, and `is_lost` from an event past repair until the next one is found.
    `expects_damage` says that these events are likely to have some.
    """

    def __init__(
        self,
        path: Path,
        offset: int,
        decoder: Decoder[Events],
        checker: Decoder[object],
        damage: Damage,
        expects_damage: bool = False,
    ) -> None:
        self._path, self._offset, self._damage = path, offset, damage
        self._decoder, self._checker = decoder, checker
        self._text, self._at_end, self._expects_damage = "", False, expects_damage
        self.rest, self.is_lost, self.closed = b"", False, False

    def blocks(self, chunks: Iterator[bytes], ends_at_a_boundary: bool = False) -> Iterator[Events]:
        """Yield blocks of events until the chunks or the array end."""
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
        """Skip `size` bytes that a worker decoded, and continue from the state that it left."""
        self._offset += size - len(rest)
        self.rest, self.is_lost = rest, is_lost

    def _read_more(self, source: Iterator[bytes]) -> bool:
        """Read a block, or double the buffer if it holds one large event."""
        if len(self.rest) > limits.LARGEST_EVENT:
            where = f"the event at byte {self._offset:,}"
            raise limits.too_large(self._path, where, limits.LARGEST_EVENT)
        chunks: list[bytes] = []
        is_wary = self._expects_damage or self._damage.in_events
        block = _BLOCK_BYTES // _SMALLER_IF_DAMAGED if is_wary else _BLOCK_BYTES
        wanted = min(max(len(self.rest), block), limits.LARGEST_EVENT - len(self.rest))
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
        if (events := _sound_events(text, self._decoder)) is not None:
            self._consume(cut.end())
        return events

    def _slow_block(self, at_end: bool) -> Events:
        """Take the complete events from a buffer that does not decode as a whole.

        An event is judged only once a few more follow it, so block sizes change no result.
        """
        # Latin-1 has one character for each byte, so positions carry over.
        self._text, self._at_end = self.rest.decode("latin-1"), at_end
        kept: list[bytes | msgspec.Raw] = []
        at, before = 0, None
        try:
            while (at, self.is_lost) != before and not self.closed:
                before = at, self.is_lost
                at = self._resumed(at) if self.is_lost else self._next(at, kept)
            events = self._decoded(kept)
        except RecursionError:
            where = f"an event after byte {self._offset + at:,}"
            raise limits.too_deep(self._path, where) from None
        self._consume(at)
        return events

    def _next(self, at: int, kept: list[bytes | msgspec.Raw]) -> int:
        """Add the next events to `kept` and return their end, or `at` if more text is needed."""
        text = self._text
        at = separator.end() if (separator := _SEPARATOR.match(text, at)) else at
        if end := _ARRAY_END.match(text, at):
            self.closed = self._at_end or end.end() < len(text)
            return at + self.closed
        if at == len(text):
            return at
        if (run := self._sound_run(at)) is not None:
            kept += run[0]
            return run[1]
        valid_end, ran_out = self._scanned(at)
        after = _EVENT.end.match(text, valid_end) if valid_end else None
        if after and (self._at_end or after.end() < len(text)):
            kept.append(self.rest[at:valid_end])
            return valid_end
        if not self._at_end and (ran_out or not self._sees_past(at)):
            return at
        if not after and (repaired := self._repaired(at)):
            kept.append(repaired[0])
            return repaired[1]
        if valid_end:
            kept.append(self.rest[at:valid_end])
            return valid_end
        if self._at_end and self._is_the_last(at):
            return len(text)
        self._damage.malformed += 1
        self.is_lost = True
        return self._past_own_phase(at)

    def _sound_run(self, start: int) -> tuple[list[msgspec.Raw], int] | None:
        """Return the events before the first fault, and their end. msgspec's error locates it."""
        limit = len(self._text)
        while cut := _last_match(_BOUNDARY, self._text, start, limit):
            array = b"".join((b"[", memoryview(self.rest)[start : cut.start() + 1], b"]"))
            try:
                return SPLITTER.decode(array), cut.end()
            except ValueError as error:
                fault = _AT_BYTE.search(str(error))
                limit = start + (int(fault[1]) if fault else len(array) // 2)
                limit = min(limit, cut.start())
        return None

    def _scanned(self, at: int) -> tuple[int, bool]:
        """Return the end of the value at `at`, 0 if invalid, and whether the buffer cut it off."""
        text = self._text[at:]  # or an error would count all the lines before it
        try:
            return at + _SCANNER.raw_decode(text)[1], False
        except json.JSONDecodeError as error:
            return 0, error.msg.startswith("Unterminated") or len(text) - error.pos < 16

    def _sees_past(self, at: int) -> bool:
        ahead = list(islice(PHASE.finditer(self._text, at), _EVENTS_AHEAD))
        return len(ahead) == _EVENTS_AHEAD or self._text.find(_HOLE, at) >= 0

    def _repaired(self, at: int) -> tuple[bytes, int] | None:
        if not (repaired := self._repair(at)):
            return None
        self._damage.repaired += 1
        self._damage.not_utf8 += not _is_valid(bytes.decode, self.rest[at : repaired[1]])
        return repaired

    def _repair(self, at: int) -> tuple[bytes, int] | None:
        """Repair only up to a gap of zero bytes: the text after it belongs to another event."""
        hole = self._text.find(_HOLE, at)
        return repair(self._text if hole < 0 else self._text[:hole], at, _EVENT)

    def _is_the_last(self, at: int) -> bool:
        """Whether the file is cut off in the event that starts here."""
        ahead = list(islice(PHASE.finditer(self._text, at), 2))
        return len(ahead) < 2 and not self._closing_after(at)

    def _closing_after(self, at: int) -> re.Match[str] | None:
        is_closed = self._text.rstrip().endswith("}")
        ends = _LAST_EVENT_END.finditer(self._text, at) if is_closed else iter(())
        return next((end for end in islice(ends, 16) if self._closes_the_file(end.end())), None)

    def _closes_the_file(self, at: int) -> bool:
        return _is_valid(_LENIENT.decode, '{"": [' + self._text[at:])

    def _past_own_phase(self, at: int) -> int:
        """Return a place past the lost event's own "ph", so that it is not counted twice."""
        text = self._text
        if not text.startswith("{", at) or not (phase := PHASE.search(text, at)):
            return at + 1
        is_own = not _BOUNDARY.search(text, at, phase.end()) and "\0" not in text[at : phase.end()]
        return phase.end() if is_own else at + 1

    def _resumed(self, at: int) -> int:
        """Return the start of the next readable event, searching from the "ph" that each has."""
        text = self._text
        if not (phase := PHASE.search(text, at)):
            if not self._at_end:
                return max(at, len(text) - _KEPT_WHILE_LOST)
            closing = self._closing_after(at)
            self.is_lost = closing is None
            return closing.end() if closing else len(text)
        if not self._at_end and not self._sees_past(at):
            return at
        starts = [found.start() for found in _EVENT_START.finditer(text, at, phase.end())]
        for start in starts[-_STARTS_TRIED:]:
            end, ran_out = self._scanned(start)
            if ran_out and not self._at_end:
                return at
            end = end or (self._repair(start) or (b"", 0))[1]
            if end >= phase.end():
                self.is_lost = False
                return start
        self._damage.malformed += not (self._at_end and self._is_the_last(at))
        return phase.end()

    def _decoded(self, kept: list[bytes | msgspec.Raw]) -> Events:
        array = b"[%b]" % b",".join(kept)
        try:
            array.decode()
            return self._decoder.decode(array)
        except ValueError:
            array = b"[%b]" % b",".join(filter(None, map(self._checked, map(bytes, kept))))
            return self._decoder.decode(array)

    def _checked(self, event: bytes) -> bytes | None:
        """Return a JSON value as a valid event, or count it as malformed and return None."""
        if event.isascii() and self._decodes(event):
            return event
        text = event.decode(errors="replace").encode()
        if not self._decodes(text):
            # Python's JSON has values that the decoder refuses, such as NaN.
            repaired = repair(text.decode("latin-1"), 0, _EVENT)
            if not repaired or not self._decodes(repaired[0]):
                self._damage.malformed += 1
                return None
            self._damage.repaired += 1
            text = repaired[0]
        self._damage.not_utf8 += not _is_valid(bytes.decode, event)
        return text

    def _decodes(self, event: bytes) -> bool:
        return _is_valid(self._checker.decode, b"[%b]" % event)


def _sound_events(text: bytes, decoder: Decoder[Events]) -> Events | None:
    """Return the events of an array, or None if it has any fault."""
    try:
        # The decoder checks only the strings that it keeps, and the arg store needs them all.
        if not text.isascii():
            text.decode()
        return decoder.decode(text)
    except (ValueError, RecursionError):
        return None


def last_boundary(content: bytes) -> re.Match[bytes] | None:
    """Find the last place that looks like the comma between two events."""
    return _last_match(_BOUNDARY_IN_BYTES, content, 0, len(content))


def _last_match(
    pattern: re.Pattern[AnyStr], text: AnyStr, start: int, end: int
) -> re.Match[AnyStr] | None:
    for first in (max(start, end - _NEARBY), start):
        if found := list(pattern.finditer(text, first, end)):
            return found[-1]
    return None


def _is_valid(decode: Callable[[AnyStr], object], text: AnyStr) -> bool:
    try:
        decode(text)
    except ValueError:
        return False
    return True
