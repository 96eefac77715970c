"""Takes the events from a buffer that does not decode, and counts what is repaired or lost.

Only the damaged events are looked at one by one. What happens to an event depends on the text up
to a few events after it, and so not on where the buffer ends.
"""

import json
import re
from collections.abc import Mapping
from itertools import islice
from pathlib import Path
from typing import Any, Generic, Protocol, TypeVar

import attrs
import msgspec

from stepscope.formats import limits
from stepscope.formats.kineto.repair import PHASE, Form, repair
from stepscope.model.diagnostics import Diagnostic

_KEYS = ("ph", "name", "cat", "pid", "tid", "ts", "dur", "args", "id", "bp", "s")
_START = rf'\{{\s*"(?:{"|".join(_KEYS)})"'
BOUNDARY = rf"\}}\s*,(?=\s*{_START})"

_EVENT = Form(
    known=frozenset(_KEYS),
    plain=frozenset(("ph", "cat", "pid", "tid")),
    vital=re.compile(r'\b(pid|tid|ts)"\s*:'),
    end=re.compile(r'\s*(?:,\s*\{|,?\s*\]\s*(?:,\s*(?:"|\Z)|\}|\Z)|,?\s*\Z)'),
    sure_end=re.compile(rf"\s*(?:,\s*\{{(?:(?!{BOUNDARY}).)*?{PHASE.pattern}|\]\s*[,}}])", re.S),
)
_BOUNDARY = re.compile(BOUNDARY)
_EVENT_START = re.compile(_START)
_SEPARATOR = re.compile(r"[ \t\r\n,]*")
_ARRAY_END = re.compile(r'\]\s*(?:,\s*(?:"|\Z)|\}|\Z)')
_LAST_EVENT_END = re.compile(r"\}\s*(?=\]\s*[,}])")
_AT_BYTE = re.compile(r"\(byte (\d+)\)")
_SCANNER = json.JSONDecoder(parse_float=str, parse_int=str)
SPLITTER = msgspec.json.Decoder(list[msgspec.Raw])
# Where one writer cut the file that another was writing, it reads as zeros.
_HOLE = "\0" * 64
_EVENTS_AHEAD = 3
_STARTS_TRIED = 4
_NEARBY = 2048
_KEPT_WHILE_LOST = 2**20

Events = TypeVar("Events", covariant=True)


@attrs.define
class Damage:
    """`stopped` says why the content ends early, if it does."""

    repaired: int = 0
    not_utf8: int = 0
    malformed: int = 0
    repaired_metadata: int = 0
    lost_metadata: int = 0
    stopped: str | None = None
    has_all_events: bool = False

    def add(self, of_events: "Damage") -> None:
        self.repaired += of_events.repaired
        self.not_utf8 += of_events.not_utf8
        self.malformed += of_events.malformed

    def diagnostics(self, lacking: str = "") -> tuple[Diagnostic, ...]:
        events = (
            "All events were read."
            if self.has_all_events
            else "It is read to its last whole event. Events are not stored in order of time, so "
            "any step may lack some, and devices may have been busier than shown."
        )
        return (
            Diagnostic("truncated", self.stopped is not None, f"{self.stopped}. {events}{lacking}"),
            Diagnostic(
                "malformed_events",
                self.malformed,
                "Entries are past repair, or do not have the form of a trace event, and are left "
                "out. If several ranks wrote to this path, give each its own and record again.",
            ),
            Diagnostic(
                "lost_metadata",
                self.lost_metadata,
                f"Text around the events is past repair, and is left out.{lacking}",
            ),
            Diagnostic(
                "repaired_events",
                self.repaired,
                "Events were invalid JSON, as when a name holds a quote, and are repaired. Names "
                "are kept as written, and args with no valid value are absent.",
                warning=False,
            ),
            Diagnostic(
                "repaired_metadata",
                self.repaired_metadata,
                "The metadata was invalid JSON, and is repaired.",
                warning=False,
            ),
            Diagnostic(
                "invalid_utf8",
                self.not_utf8,
                "Events hold bytes that are not UTF-8. Those are replaced with U+FFFD.",
                warning=False,
            ),
        )


def lacking_in(metadata: Mapping[str, Any], *, is_relative: bool) -> str:
    """Say what may have stood in the part that is lost."""
    rank = " If it stated a rank, that is lost." if "distributedInfo" not in metadata else ""
    has_no_base = is_relative and "baseTimeNanoseconds" not in metadata
    base = " The base time is lost, so its clock cannot be compared with another file's."
    return rank + base * has_no_base


class Decoder(Protocol[Events]):
    def decode(self, text: bytes, /) -> Events:
        """Raise ValueError unless this is an array of events."""


@attrs.frozen
class Decoders(Generic[Events]):
    """The checker refuses the same texts, and is quick on a single event."""

    of_blocks: Decoder[Events]
    checker: Decoder[object]


class SlowPath(Generic[Events]):
    """`closed` tells whether the array has ended."""

    def __init__(self, path: Path, decoders: Decoders[Events], damage: Damage) -> None:
        self._path, self._damage = path, damage
        self._decoder, self._checker = decoders.of_blocks, decoders.checker
        self._content, self._text, self._at_end = b"", "", False
        self.is_lost = False
        self.closed = False

    def take(self, content: bytes, offset: int, at_end: bool) -> tuple[Events, int]:
        """Return what the whole events decode to, and the bytes used up."""
        self._content, self._at_end = content, at_end
        self._text = content.decode("latin-1")  # one character a byte, so positions carry over
        kept: list[bytes | msgspec.Raw] = []
        at, before = 0, None
        try:
            while (at, self.is_lost) != before and not self.closed:
                before = at, self.is_lost
                at = self._resumed(at) if self.is_lost else self._next(at, kept)
            return self._decoded(kept), at
        except RecursionError:
            raise limits.too_deep(self._path, f"an event after byte {offset + at:,}") from None

    def _next(self, at: int, kept: list[bytes | msgspec.Raw]) -> int:
        """Keep what comes next, and return its end. With no progress, more text is needed."""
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
            kept.append(self._content[at:valid_end])
            return valid_end
        if not self._at_end and (ran_out or not self._sees_past(at)):
            return at
        if not after and (repaired := self._repaired(at)):
            kept.append(repaired[0])
            return repaired[1]
        if valid_end:
            kept.append(self._content[at:valid_end])
            return valid_end
        if self._at_end and self._is_the_last(at):
            return len(text)
        self._damage.malformed += 1
        self.is_lost = True
        return self._past_own_phase(at)

    def _sound_run(self, start: int) -> tuple[list[msgspec.Raw], int] | None:
        """Return the events before the first fault, which the decoder's message locates."""
        limit = len(self._text)
        while cut := self._last_boundary(start, limit):
            array = b"".join((b"[", memoryview(self._content)[start : cut.start() + 1], b"]"))
            try:
                return SPLITTER.decode(array), cut.end()
            except ValueError as error:
                fault = _AT_BYTE.search(str(error))
                limit = start + (int(fault[1]) if fault else len(array) // 2)
                limit = min(limit, cut.start())
        return None

    def _last_boundary(self, start: int, limit: int) -> re.Match[str] | None:
        for first in (max(start, limit - _NEARBY), start):
            if boundaries := list(_BOUNDARY.finditer(self._text, first, limit)):
                return boundaries[-1]
        return None

    def _scanned(self, at: int) -> tuple[int, bool]:
        """Return the end of a valid value, or 0 and whether it may go on past the buffer."""
        try:
            return _SCANNER.raw_decode(self._text, at)[1], False
        except json.JSONDecodeError as error:
            return 0, error.msg.startswith("Unterminated") or len(self._text) - error.pos < 16

    def _sees_past(self, at: int) -> bool:
        ahead = list(islice(PHASE.finditer(self._text, at), _EVENTS_AHEAD))
        return len(ahead) == _EVENTS_AHEAD or self._text.find(_HOLE, at) >= 0

    def _repaired(self, at: int) -> tuple[bytes, int] | None:
        if not (repaired := self._repair(at)):
            return None
        self._damage.repaired += 1
        self._damage.not_utf8 += not _is_utf8(self._content[at : repaired[1]])
        return repaired

    def _repair(self, at: int) -> tuple[bytes, int] | None:
        """What follows a hole is of another event, however well it fits."""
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
        try:
            json.loads('{"": [' + self._text[at:], strict=False)
        except ValueError:
            return False
        return True

    def _past_own_phase(self, at: int) -> int:
        """Skip what is surely the lost event's, so that it is not counted again."""
        text = self._text
        if not text.startswith("{", at) or not (phase := PHASE.search(text, at)):
            return at + 1
        is_own = not _BOUNDARY.search(text, at, phase.end()) and "\0" not in text[at : phase.end()]
        return phase.end() if is_own else at + 1

    def _resumed(self, at: int) -> int:
        """Find the next event that can be read. Each has one phase, which anchors the search."""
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
        """Return a well-formed value if it has the form of an event, and count it if not."""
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
        self._damage.not_utf8 += not _is_utf8(event)
        return text

    def _decodes(self, event: bytes) -> bool:
        try:
            self._checker.decode(b"[%b]" % event)
        except ValueError:
            return False
        return True


def _is_utf8(content: bytes) -> bool:
    return content.decode(errors="replace").encode() == content
