"""Finds the bounds of protobuf fields in a stream, so that the parser gets them piece by piece."""

from collections.abc import Iterator

from google.protobuf.message import DecodeError

from stepscope.errors import CutOffError
from stepscope.readers.limits import LARGEST_EVENT

_FIXED_SIZES = {1: 8, 5: 4}
_LONGEST_HEADER = 20
_BLOCK_BYTES = 256 * 1024


class OversizedError(DecodeError):
    """A field is too large to be held in memory whole."""


class Wire:
    """Raises EOFError if the stream ends inside a field, and DecodeError if it is no protobuf."""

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
        taken = bytes(self._buffer[:size])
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
            tag, start, end = _field(self._buffer, 0)
        except IndexError:
            raise EOFError from None
        return tag, start, end - start

    def blocks(self, end: int) -> Iterator[bytes]:
        """Yield the fields up to the position `end`, in runs that each parse as a message."""
        while self.position < end:
            _, header, content = self.peek()
            limit = min(self._fill(_BLOCK_BYTES), end - self.position, _BLOCK_BYTES)
            size, buffer = header + content, self._buffer
            while size < limit - _LONGEST_HEADER:
                # Most fields are events of under 128 bytes.
                if buffer[size] == 0x22 and buffer[size + 1] < 0x80:
                    after = size + 2 + buffer[size + 1]
                else:
                    after = _field(buffer, size)[2]
                if after > limit:
                    break
                size = after
            if self.position + size > end:
                raise DecodeError("a field is longer than its message")
            yield self.take(size)


def _field(buffer: bytearray, at: int) -> tuple[int, int, int]:
    tag, at = _varint(buffer, at)
    kind = tag & 7
    if kind == 0:
        return tag, at, _varint(buffer, at)[1]
    if kind == 2:
        size, at = _varint(buffer, at)
        return tag, at, at + size
    if kind not in _FIXED_SIZES:
        raise DecodeError("a field has no known wire type")
    return tag, at, at + _FIXED_SIZES[kind]


def _varint(buffer: bytearray, at: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        value |= (buffer[at] & 0x7F) << shift
        at += 1
        if buffer[at - 1] < 0x80:
            return value, at
    raise DecodeError("a number is too long")
