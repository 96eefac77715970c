"""Finds the values in an array of events, while parsing only a few of them.

Most events differ from an earlier one only in their digits. Such events have one layout: each is
valid if the first is, and has its values in the same places.
"""

import re
from collections.abc import Sequence

import numpy as np

from stepscope.plugins.declarations import EventField
from stepscope.readers.kineto import digits
from stepscope.readers.kineto.layout import LayoutParser
from stepscope.readers.kineto.located import Located
from stepscope.readers.kineto.slow_path import SPLITTER, Decoders
from stepscope.readers.kineto.written import distinct, slices_of
from stepscope.timeline.spans import Ints

_SPACE = b" \t\r\n"
_FIRST_EVENT = re.compile(rb"\[[ \t\r\n]*")
_UNSHARED = b""
_MOST_REMEMBERED_BYTES = 8 * 2**20
_LAST_BIT = np.array([8 - (byte & -byte).bit_length() for byte in range(256)])


class Locator:
    """Decodes like msgspec's decoder, and remembers the layouts that it has met."""

    def __init__(self, fields: Sequence[EventField], flows: bool) -> None:
        self._parser = LayoutParser(fields, flows)
        self._digits_matter = digits.where_they_matter(self._parser.args)
        self._known: dict[bytes, bytes] = {}
        self._remembered_bytes = 0

    @property
    def decoders(self) -> Decoders[Located]:
        return Decoders(self, self._parser.checker_of_arrays)

    def decode(self, text: bytes, /) -> Located:
        """Raise ValueError unless this is an array of events."""
        try:
            return self._located(text, _guessed_edges(text))
        except ValueError:
            events = SPLITTER.decode(text)
            edges = np.cumsum([1, *(len(event) + 1 for event in events)])
            return self._located(b"[%b]" % b",".join(events), edges)

    def _located(self, text: bytes, edges: Ints) -> Located:
        if self._remembered_bytes > _MOST_REMEMBERED_BYTES:
            self._known, self._remembered_bytes = {}, 0
        code, patterns = distinct(slices_of(digits.blanked(text), edges))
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
        return Located(
            text, edges[:-1], layout, table.reshape(-1, len(blank) // 8, 2), self._parser.args
        )

    def _learnt(self, pattern: bytes, piece: bytes) -> bytes:
        layout = _UNSHARED if self._digits_matter(piece) else self._layout_of(piece)
        self._known[pattern] = layout
        self._remembered_bytes += len(pattern) + len(layout)
        return layout

    def _layout_of(self, piece: bytes) -> bytes:
        """A piece is one event, and either the comma or the bracket after it."""
        event = piece.rstrip(_SPACE)
        if not (piece.endswith(b"]") or event.endswith(b",")):
            raise ValueError("no comma follows an event")
        return self._parser.parse(event[:-1])


def _guessed_edges(text: bytes) -> Ints:
    """Take a brace for an event's if it follows a comma or space, but no colon, and opens a key."""
    first = match.end() if (match := _FIRST_EVENT.match(text)) else 0
    content = np.frombuffer(text, np.uint8)
    # Searching bits is thrice as fast. An event's brace is the last of its eight bytes.
    bits = np.packbits(content[first + 2 : -1] == ord("{"))
    marked = np.flatnonzero(bits != 0)
    braces = marked * 8 + _LAST_BIT[bits[marked]] + (first + 2)
    braces = braces[content[braces - 2] != ord(":")]
    before, after = content[braces - 1], content[braces + 1]
    follows = (before == ord(",")) | (before <= ord(" "))
    return np.concatenate(([first], braces[follows & (after <= ord('"'))], [len(text)]))
