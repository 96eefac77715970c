"""Protobuf's wire format: fields from a stream one by one, and numbers at many places at once."""

from array import array
from bisect import bisect_left
from collections.abc import Iterator
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from stepscope.formats.limits import LARGEST_EVENT
from stepscope.spans.sets import Ints, Mask
from stepscope.support.errors import CutOffError

# The tags of XLine.events, and of the two fields with which nearly every event begins.
EVENT_TAG, KIND_TAG, OFFSET_TAG = 0x22, 0x08, 0x10

_FIXED_SIZES = {1: 8, 5: 4}
_LONGEST_NUMBER = 10
_LONGEST_HEADER = 2 * _LONGEST_NUMBER
# A tag with a number is shorter than this.
_NO_NUMBER = _LONGEST_NUMBER + 2
_BLOCK_BYTES = 256 * 1024
# In fewer bytes, stepping from field to field is faster than guessing.
_LEAST_GUESSED_BYTES = 4096

_LOW_BITS, _HIGH_BITS = np.uint64(0x0101010101010101), np.uint64(0x8080808080808080)
# To join groups of 7 bits, then of 14, then of 28: the lower of each pair, the upper, and the gap.
_JOINS = np.array(
    [
        (0x007F007F007F007F, 0x7F007F007F007F00, 1),
        (0x00003FFF00003FFF, 0x3FFF00003FFF0000, 2),
        (0x000000000FFFFFFF, 0x0FFFFFFF00000000, 4),
    ],
    np.uint64,
)


def _bits_of_numbers() -> Any:
    """Return by the size of a tag with a number, as two words: the bits to test, and their values.

    The high bit of a byte says that another follows, and a tenth byte has room for one bit only.
    """
    bits = np.zeros((2, _NO_NUMBER + 1, 16), np.uint8)
    tested, wanted = bits
    for size in range(2, _NO_NUMBER):
        tested[size, 1:size], wanted[size, 1 : size - 1] = 0x80, 0x80
    tested[_NO_NUMBER - 1, _LONGEST_NUMBER] = 0xFE
    wanted[[0, 1, _NO_NUMBER], 0] = 1  # which no untested bit is
    return bits.view("<u8").transpose(0, 2, 1).copy()


_TESTED, _WANTED = _bits_of_numbers()


class OversizedError(DecodeError):
    """A field is too large to be held in memory whole."""


class Wire:
    """Reads protobuf fields. Raises EOFError on a cut-off one, and DecodeError on a bad one."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._buffer = bytearray()
        self.position = 0
        self.stopped: str | None = None  # why the decompression ended early

    def _fill(self, size: int) -> int:
        try:
            while len(self._buffer) < size and (chunk := next(self._chunks, b"")):
                self._buffer += chunk
        except CutOffError as error:
            self.stopped = error.cause
        return len(self._buffer)

    def take(self, size: int) -> bytes:
        if size > LARGEST_EVENT:
            raise OversizedError
        if self._fill(size) < size:
            raise EOFError
        taken = bytes(memoryview(self._buffer)[:size])
        del self._buffer[:size]
        self.position += size
        return taken

    def skip(self, size: int) -> None:
        while size:
            size -= len(self.take(min(size, _BLOCK_BYTES)))

    def at_end(self) -> bool:
        return not self._fill(1)

    def peek(self) -> tuple[int, int, int]:
        """Return the next field's tag, and the sizes of its header and its content."""
        self._fill(_LONGEST_HEADER)
        try:
            tag, start, end = field_at(self._buffer, 0)
        except IndexError:
            raise EOFError from None
        return tag, start, end - start

    def blocks(self, end: int) -> Iterator[tuple[bytes, Ints]]:
        """Yield the fields up to the position `end`, in runs that each parse as a message.

        With each run come the edges of its fields, from 0 to its size.
        """
        while self.position < end:
            self.peek()
            limit = min(self._fill(_BLOCK_BYTES), end - self.position, _BLOCK_BYTES)
            edges = _edges(self._buffer, limit)
            if self.position + edges[-1] > end:
                raise DecodeError("a field is longer than its message")
            yield self.take(edges[-1]), np.array(edges, np.int64)


def field_edges(message: bytes) -> Ints:
    """Return where the fields of a sound message start, and then its size."""
    edges = array("q", [0])
    _add_edges(edges, message + bytes(_LONGEST_HEADER), len(message) + _LONGEST_HEADER)
    return np.array(edges, np.int64)


def _edges(buffer: bytearray, limit: int) -> "array[int] | list[int]":
    """Return the edges of the first field, and of those after it that end within the limit."""
    if (first_end := field_at(buffer, 0)[2]) >= limit:
        return [0, first_end]  # a damaged size may not fit in 64 bits
    edges = array("q", [0, first_end])
    _add_edges(edges, buffer, limit)
    return edges


def _add_edges(edges: "array[int]", buffer: bytes | bytearray, limit: int) -> None:
    """Go on from the last edge, while a field's header and its content are within the limit.

    Each field starts where the last one ends. So if a guessed event starts at an edge, it is
    real, and so are all the guesses that follow it with no gap.
    """
    starts, ends, last_of_runs = (one.data for one in _guessed_events(buffer, limit))
    while (at := edges[-1]) < limit - _LONGEST_HEADER:
        first = bisect_left(starts, at)
        if first < len(starts) and starts[first] == at:
            last = last_of_runs[bisect_left(last_of_runs, first)]
            edges.frombytes(ends[first : last + 1].cast("B"))
        elif (end := field_at(buffer, at)[2]) <= limit:
            edges.append(end)
        else:
            break


def _guessed_events(buffer: bytes | bytearray, limit: int) -> tuple[Ints, Ints, Ints]:
    """Return the starts and ends of what looks like an event, and the last of each gapless run."""
    if limit < _LEAST_GUESSED_BYTES:
        none = np.empty(0, np.int64)
        return none, none, none
    content = Content(memoryview(buffer)[:limit])
    # A stat begins with the same two tags as an event, but has no offset.
    starts: Ints = np.flatnonzero(content.bytes[: limit - _LONGEST_HEADER] == OFFSET_TAG)
    for tag in (KIND_TAG, EVENT_TAG):
        starts = content.tags_before(starts)
        starts = starts[(content.byte(starts) == tag) & (starts >= 0)]
    size, after = content.numbers(starts + 1)
    fits = (size >= 0) & (size <= limit - after)
    starts, ends = starts[fits], (after + size)[fits]
    return starts, ends, np.flatnonzero(ends != np.append(starts[1:], -1))


def field_at(buffer: bytes | bytearray, at: int) -> tuple[int, int, int]:
    """Return a field's tag, and where its content starts and ends."""
    tag, at = _number(buffer, at)
    kind = tag & 7
    if kind == 0:
        return tag, at, _number(buffer, at)[1]
    if kind == 2:
        size, at = _number(buffer, at)
        return tag, at, at + size
    if kind not in _FIXED_SIZES:
        raise DecodeError("a field has no known wire type")
    return tag, at, at + _FIXED_SIZES[kind]


def _number(buffer: bytes | bytearray, at: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 7 * _LONGEST_NUMBER, 7):
        value |= (buffer[at] & 0x7F) << shift
        at += 1
        if buffer[at - 1] < 0x80:
            return value, at
    raise DecodeError("a number is too long")


class Content:
    """Bytes to read at many places at once. Reading past their end gives nonsense, and no error.

    A number that does not fit in 64 bits ends past the end too.
    """

    def __init__(self, *parts: bytes | memoryview) -> None:
        self.raw = b"".join((*parts, bytes(8)))
        self.bytes = np.frombuffer(self.raw, np.uint8)
        self.size = len(self.raw) - 8
        # The eight bytes from each place on, as one integer.
        self._words = np.ndarray(self.size + 1, "<u8", self.raw, strides=(1,))

    def byte(self, at: Ints) -> Any:
        return self.bytes.take(at, mode="clip")

    def _words_at(self, at: Ints) -> Any:
        return self._words[np.minimum(at, self.size)]

    def tags_before(self, at: Ints) -> Ints:
        """Return where the field before each place starts, if it is a short tag and a number."""
        at = at - 2
        for _ in range(_LONGEST_NUMBER - 1):
            if not (in_number := self.byte(at) >= 0x80).any():
                break
            at -= in_number
        return at

    def numbers(self, at: Ints) -> tuple[Ints, Ints]:
        """Return the number that starts at each place, and where it ends."""
        first, ends = self.byte(at), at + 1
        if not (has_second := first >= 0x80).any():
            return first.astype(np.int64), ends
        second = self.byte(ends) * has_second
        numbers = (second.astype(np.int64) << 7) | (first & 0x7F)
        ends += has_second
        if len(long := np.flatnonzero(second >= 0x80)):
            numbers[long], ends[long] = self.long_numbers(at[long])
        return numbers, ends

    def long_numbers(self, at: Ints) -> tuple[Ints, Ints]:
        """Return the same as `numbers`, and faster if most take over two bytes."""
        words = self._words_at(at)
        stops = ~words & _HIGH_BITS
        in_number = stops ^ (stops - np.uint64(1))
        # The product adds up the lowest bits of all bytes in the highest byte.
        ends = at + (((in_number & _LOW_BITS) * _LOW_BITS) >> np.uint64(56)).view(np.int64)
        words &= in_number
        for lower, upper, gap in _JOINS:
            words = (words & lower) | ((words & upper) >> gap)
        numbers = words.view(np.int64)
        if len(longest := np.flatnonzero(stops == 0)):
            ninth = self.byte(ends[longest]).astype(np.int64)
            has_tenth = ninth >> 7
            tenth = self.byte(ends[longest] + 1) * has_tenth
            numbers[longest] |= ((ninth & 0x7F) << 56) | (tenth << 63)
            ends[longest] = np.where(tenth > 1, self.size + 1, ends[longest] + 1 + has_tenth)
        return numbers, ends

    def tags_and_numbers(self, at: Ints, sizes: Ints) -> tuple[Any, Mask]:
        """Return the first byte of each range, and whether the rest of it is one number."""
        words = self._words_at(at)
        fits = (words & _TESTED[0].take(sizes, mode="clip")) == _WANTED[0].take(sizes, mode="clip")
        if len(long := np.flatnonzero(fits & (sizes > 8))):
            rest, sizes = self._words_at(at[long] + 8), sizes[long]
            fits[long] = (rest & _TESTED[1][sizes]) == _WANTED[1][sizes]
        return words.astype(np.uint8), fits
