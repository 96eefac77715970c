"""Locates the values in an array of events, parsing only one event of each layout.

Two events have the same layout if their texts differ only in digits, as most do. Then both are
valid if one is, and their values are at the same offsets.
"""

import re
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import IntEnum
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import Any

import attrs
import msgspec
import numpy as np
import pyarrow as pa
from msgspec.structs import astuple
from numpy.typing import NDArray

from stepscope.formats.kineto.event_array import SPLITTER
from stepscope.formats.kineto.values import Written
from stepscope.hooks.declarations import EventField
from stepscope.spans.sets import Ints, Mask
from stepscope.support.arrow_texts import distinct, slices_of
from stepscope.support.frozen import frozen

Label = str | int | float | None

# Text is blanked in strips of this size, which fit in the processor's cache.
_STRIP_BYTES = 2**18
_NINES = np.full(_STRIP_BYTES, 9, np.uint8)
_ALIKE = bytes.maketrans(b"123456789E", b"000000000e")
_EXPONENT = re.compile(rb'[-:\[,"\s][0.]+e\+?000')

_LABELS = ("ph", "cat", "name", "pid", "tid")
_KEYS = (*_LABELS, "ts", "dur", "id", "args")

_NOTHING = msgspec.Raw()
_DIGIT = re.compile(rb"\d")
_DURATION, _ID, _ARGS = map(_KEYS.index, ("dur", "id", "args"))

_SPACE = b" \t\r\n"
_FIRST_EVENT = re.compile(rb"\[[ \t\r\n]*")
_UNSHARED = b""
_MOST_REMEMBERED_BYTES = 8 * 2**20
_LAST_BIT = np.array([8 - (byte & -byte).bit_length() for byte in range(256)])


class EventKind(IntEnum):
    FLOW = 0
    WITHOUT_PHASE = 1
    POINT = 2
    SPAN = 3
    FLOW_AND_POINT = 4


@frozen(slots=False)
class LocatedEvents:
    """Events in `text`. `starts` has each event's offset, and `layout` its row of `layouts`.

    A row is a list of pairs: (kind, is unfinished), then (offset, length) for each of `_KEYS`, each
    of `args` and the whole event. The pairs for `_LABELS` instead cover runs of adjacent labels,
    keys included.
    """

    text: bytes | memoryview
    starts: Ints
    layout: Ints
    layouts: Ints
    args: Sequence[str]

    @classmethod
    def joined(cls, parts: Sequence["LocatedEvents"]) -> "LocatedEvents":
        if len(parts) == 1:
            return parts[0]
        sizes = accumulate((len(one.text) for one in parts), initial=0)
        counts = accumulate((len(one.layouts) for one in parts), initial=0)
        return cls(
            b"".join([one.text for one in parts]),
            np.concatenate([one.starts + size for one, size in zip(parts, sizes, strict=False)]),
            np.concatenate([one.layout + rows for one, rows in zip(parts, counts, strict=False)]),
            np.concatenate([one.layouts for one in parts]),
            parts[0].args,
        )

    def __len__(self) -> int:
        return len(self.layout)

    @property
    def kind(self) -> Ints:
        return self.layouts[:, 0, 0].take(self.layout)

    @property
    def unfinished(self) -> Ints:
        return np.flatnonzero(self.layouts[:, 0, 1].take(self.layout))

    def only(self, rows: Ints) -> "LocatedEvents":
        return attrs.evolve(self, starts=self.starts.take(rows), layout=self.layout.take(rows))

    def labels(self) -> Iterator[Written]:
        """Yield the runs of `"key": value` text that together hold each event's labels."""
        return self._occurring(range(1, 1 + len(_LABELS)))

    def of_key(self, key: str) -> Written:
        return self._written(1 + _KEYS.index(key))

    def whole(self) -> Written:
        return self._written(-1)

    def of_args(self, args: Sequence[str]) -> Iterator[Written]:
        return self._occurring([1 + len(_KEYS) + self.args.index(arg) for arg in args])

    def _occurring(self, pairs: Sequence[int]) -> Iterator[Written]:
        return (self._written(pair) for pair in pairs if self._occurs[pair])

    @cached_property
    def _occurs(self) -> Mask:
        """Whether any of these events has each pair."""
        is_used = np.zeros(len(self.layouts), bool)
        is_used[self.layout] = True
        return np.asarray(self.layouts[is_used, :, 1].any(axis=0))

    def _written(self, pair: int) -> Written:
        offset, length = (self.layouts[:, pair, side].take(self.layout) for side in (0, 1))
        return Written.at(self.text, self.starts + offset, length)


class Locator:
    """Decodes arrays of events into `LocatedEvents`, and caches the layouts that it has parsed."""

    def __init__(self, fields: Sequence[EventField], flows: bool) -> None:
        self._parser = _LayoutParser(fields, flows)
        self.checker = self._parser.checker_of_arrays
        self._digits_matter = _where_digits_matter(self._parser.args)
        self._known: dict[bytes, bytes] = {}
        self._remembered_bytes = 0

    def decode(self, text: bytes | memoryview, /) -> LocatedEvents:
        """Raise ValueError unless this is an array of events."""
        try:
            return self._located(text, _guessed_edges(text))
        except ValueError:
            events = SPLITTER.decode(text)
            edges = np.cumsum([1, *(len(event) + 1 for event in events)])
            return self._located(b"[%b]" % b",".join(events), edges)

    def _located(self, text: bytes | memoryview, edges: Ints) -> LocatedEvents:
        if self._remembered_bytes > _MOST_REMEMBERED_BYTES:
            self._known, self._remembered_bytes = {}, 0
        edges = edges.astype(np.int32)
        code, patterns = distinct(slices_of(_blanked(text), edges))
        layout = code.astype(np.intp)
        layouts = [self._known.get(pattern, _UNSHARED) for pattern in patterns]
        if not all(layouts):
            example = np.empty(len(patterns), np.intp)
            example[layout] = np.arange(len(layout))
            pieces = slices_of(text, edges)
            for number, pattern in enumerate(patterns):
                if pattern not in self._known:
                    layouts[number] = self._learnt(pattern, pieces[example[number]].as_py())
            alone = np.flatnonzero(np.array([one == _UNSHARED for one in layouts])[layout])
            layout[alone] = np.arange(len(alone)) + len(layouts)
            layouts += [self._layout_of(pieces[row].as_py()) for row in alone.tolist()]
        blank = bytes(self._parser.format.size)
        table = np.frombuffer(b"".join([one or blank for one in layouts]), np.int32)
        table = table.reshape(-1, len(blank) // 8, 2)
        return LocatedEvents(text, edges[:-1], layout, table, self._parser.args)

    def _learnt(self, pattern: bytes, piece: bytes) -> bytes:
        layout = _UNSHARED if self._digits_matter(piece) else self._layout_of(piece)
        self._known[pattern] = layout
        self._remembered_bytes += len(pattern) + len(layout)
        return layout

    def _layout_of(self, piece: bytes) -> bytes:
        """Parse `piece`: one event, with the comma or closing bracket after it."""
        piece.decode()  # the parser checks only the strings that it keeps
        event = piece.rstrip(_SPACE)
        if not (piece.endswith(b"]") or event.endswith(b",")):
            raise ValueError("no comma follows an event")
        return self._parser.parse(event[:-1])


@lru_cache(2)
def shared_locator(fields: tuple[EventField, ...], flows: bool) -> Locator:
    """Return this process's locator. The ranks of a job, like a file's parts, share layouts."""
    return Locator(fields, flows)


class _LayoutParser:
    """Parses one event into its layout. With `flows`, the starts of flows are events too."""

    def __init__(self, fields: Sequence[EventField], flows: bool) -> None:
        is_number = {field.arg: field.type is int for field in fields}
        self.args = list(dict.fromkeys([*is_number, "finished"]))
        self._finished = len(_KEYS) + self.args.index("finished")
        self._kinds = {"X": EventKind.SPAN, "": EventKind.WITHOUT_PHASE}
        self._kinds |= dict.fromkeys("stf", EventKind.FLOW)
        self._kinds |= {"s": EventKind.FLOW_AND_POINT} if flows else {}
        numbers = _struct({arg: Any for arg in self.args if is_number.get(arg, True)}, None)
        types: dict[str, Any] = dict.fromkeys(_LABELS, Label) | {"ph": str, "args": numbers | None}
        types |= dict.fromkeys(("ts", "dur"), int | float | None) | ({"id": Any} if flows else {})
        event = _struct(types, None)
        # Not strict, so that a time written as a string is still a number.
        self._checker = msgspec.json.Decoder(event, strict=False)
        self.checker_of_arrays = msgspec.json.Decoder(list[event], strict=False)  # type: ignore[valid-type]
        self._of_event, self._of_args = (
            msgspec.json.Decoder(_struct(dict.fromkeys(keys, msgspec.Raw), _NOTHING))
            for keys in (_KEYS, self.args)
        )
        self.format = struct.Struct(f"{2 * (2 + len(_KEYS) + len(self.args))}i")

    def parse(self, event: bytes) -> bytes:
        """Return a row of `LocatedEvents.layouts`. Raise ValueError unless this is one event."""
        checked = self._checker.decode(event)
        phase = checked.ph or ""
        values = [*astuple(self._of_event.decode(event))]
        values += astuple(self._of_args.decode(values[_ARGS] if checked.args else b"{}"))
        if phase != "s":
            values[_ID] = _NOTHING
        if phase != "X":
            values[_DURATION] = _NOTHING
        layout = [0] * (2 + 2 * len(values))
        layout[:2] = (
            self._kinds.get(phase, EventKind.POINT),
            bytes(values[self._finished]) == b"false",
        )
        # A raw value is a view of the text, so its address tells where it is.
        origin = pa.py_buffer(event).address
        for pair, value in enumerate(values, 1):
            if value:
                layout[2 * pair : 2 * pair + 2] = pa.py_buffer(value).address - origin, len(value)
        labels = slice(2, 2 + 2 * len(_LABELS))
        layout[labels] = _runs(event, layout[labels])
        return self.format.pack(*layout, 0, len(event))


def _runs(event: bytes, labels: list[int]) -> list[int]:
    """Widen each label to include its key, and merge neighbours with no digit between them."""
    runs: list[int] = []
    end = 0
    for start, length in sorted(zip(labels[::2], labels[1::2], strict=True)):
        if length:
            if not runs or _DIGIT.search(event, end, start):
                runs += event.rindex(b'"', 0, event.rindex(b'"', 0, start)), 0
            end = start + length
            runs[-1] = end - runs[-2]
    return runs + [0] * (len(labels) - len(runs))


def _struct(types: dict[str, Any], absent: object) -> Any:
    """Define a struct with these keys. An arg's key may be any text, so its field is numbered."""
    key_of = {key if key in _KEYS else f"key{number}": key for number, key in enumerate(types)}
    declared = [(name, types[key], absent) for name, key in key_of.items()]
    return msgspec.defstruct("Keys", declared, rename=key_of, gc=False)


def _blanked(text: bytes | memoryview) -> NDArray[np.uint8]:
    """Return the text with one code for all digits, and another for an invalid leading zero."""
    content = np.frombuffer(text, np.uint8)
    codes, bits = np.empty_like(content), [np.empty(0, np.uint8)]
    for first in range(0, len(content), _STRIP_BYTES):
        around = content[first : first + _STRIP_BYTES + 2] - np.uint8(ord("0"))
        own = codes[first : first + _STRIP_BYTES]
        np.maximum(around[: len(own)], _NINES[: len(own)], out=own)
        is_digit = around < 10
        # Only a zero is less than True. It leads if a digit follows it and none comes before.
        leads = around[1:-1] < is_digit[2:].view(np.uint8)
        bits.append(np.packbits(np.greater(leads, is_digit[:-2], out=leads)))
    marked = np.flatnonzero((packed := np.concatenate(bits)) != 0)
    set_bits = np.flatnonzero(np.unpackbits(packed.take(marked)).view(bool))
    before = marked.take(set_bits >> 3) * 8 + (set_bits & 7)
    codes[before[content.take(before) != ord(".")] + 1] = 0
    return codes


def _where_digits_matter(keys: Iterable[str]) -> Callable[[bytes], bool]:
    """Return a test for an event that cannot share its layout.

    In such an event, other digits could break an escape, overflow a number or spell one of `keys`.
    """
    with_digits = [f'"{key}"'.encode() for key in keys if re.search("[0-9]", key)]
    signs = [b"\\u", b"0" * 200, *(key.translate(_ALIKE) for key in with_digits)]

    def matter(text: bytes) -> bool:
        alike = text.translate(_ALIKE)
        # The addresses in the names of Python frames also look like exponents.
        has_exponent = (b"0e000" in alike or b"0e+000" in alike) and _EXPONENT.search(alike)
        return bool(has_exponent) or any(map(alike.__contains__, signs))

    return matter


def _guessed_edges(text: bytes | memoryview) -> Ints:
    """Guess where events start: at a brace after a comma or space, not a colon, before a key."""
    first = match.end() if (match := _FIRST_EVENT.match(text)) else 0
    content = np.frombuffer(text, np.uint8)
    # Packed bits are three times faster to search. Of eight bytes, only the last brace is tried.
    strips = np.split(content[first + 2 : -1], range(_STRIP_BYTES, len(content), _STRIP_BYTES))
    bits = np.concatenate([np.packbits(one == ord("{")) for one in strips])
    marked = np.flatnonzero(bits != 0)
    braces = marked * 8 + _LAST_BIT.take(bits.take(marked)) + (first + 2)
    braces = braces.compress(content.take(braces - 2) != ord(":"))
    before, after = content.take(braces - 1), content.take(braces + 1)
    follows = (before == ord(",")) | (before <= ord(" "))
    return np.concatenate(([first], braces[follows & (after <= ord('"'))], [len(text)]))
