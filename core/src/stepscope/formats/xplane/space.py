"""Splits an XPlane file into planes and lines, and keeps their events unparsed and compressed.

A plane's tables of names follow its lines, so no event can be understood until the plane ends.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import attrs
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from stepscope.formats.limits import LARGEST_EVENT
from stepscope.hooks.declarations import Source
from stepscope.model.args import Packed
from stepscope.support.errors import CutOffError

# A private pool cannot clash with TensorFlow's, and unlike generated code suits any protobuf.
_SCHEMA = Path(__file__).with_name("xplane.binpb").read_bytes()
_CLASSES: dict[str, Any] = message_factory.GetMessages(
    descriptor_pb2.FileDescriptorSet.FromString(_SCHEMA).file, descriptor_pool.DescriptorPool()
)

XSpace = _CLASSES["stepscope.XSpace"]
_XPlane = _CLASSES["stepscope.XPlane"]
XLine = _CLASSES["stepscope.XLine"]
Hlo = _CLASSES["stepscope.Hlo"]

# The protobuf tags of XSpace.planes, XPlane.lines and XPlane.event_metadata.
_PLANE_TAG, _LINE_TAG, _KIND_TAG = 0x0A, 0x1A, 0x22
_FIXED_SIZES = {1: 8, 5: 4}
_LONGEST_HEADER = 20
_BLOCK_BYTES = 256 * 1024


@attrs.frozen
class PackedLine:
    """`head` is the line's message without events. Each block is a message with some of them."""

    head: Any
    blocks: list[tuple[int, Packed]]

    @property
    def name(self) -> str:
        return text(self.head.display_name or self.head.name)

    @property
    def events(self) -> int:
        return sum(count for count, _ in self.blocks)


@attrs.frozen
class PackedPlane:
    head: Any
    lines: list[PackedLine]

    @property
    def name(self) -> str:
        return text(self.head.name)


def text(content: bytes) -> str:
    return content.decode(errors="replace")


class Space:
    """Iterates over a file's complete planes. Afterwards, `head` has the file's other fields.

    `fault` says why reading stopped early. `skipped` counts event metadata over the size limit.
    """

    def __init__(self, source: Source) -> None:
        self._wire = _Wire(source.chunks)
        self.head = XSpace()
        self.fault: str | None = None
        self.skipped = 0

    def __iter__(self) -> Iterator[PackedPlane]:
        wire = self._wire
        while not wire.at_end():
            plane = PackedPlane(_XPlane(), [])
            try:
                tag, header, size = wire.peek()
                if tag != _PLANE_TAG:
                    self.head.MergeFromString(wire.take(header + size))
                    continue
                wire.take(header)
                self._read_plane(plane, wire.position + size)
            except (EOFError, DecodeError) as error:
                state = "cut off" if isinstance(error, EOFError) else "damaged"
                where = f"in the plane {plane.name!r}" if plane.name else "in no named plane"
                cause = wire.stopped or f"the file is {state}"
                self.fault = f"{cause} after byte {wire.position:,}, {where}"
                if isinstance(error, _OversizedError):
                    self.fault += f", where one event or field is over {LARGEST_EVENT >> 20} MiB"
                return
            yield plane
        self.fault = wire.stopped

    def _read_plane(self, plane: PackedPlane, end: int) -> None:
        wire = self._wire
        while wire.position < end:
            tag, header, size = wire.peek()
            if wire.position + header + size > end:
                raise DecodeError("a field is longer than its plane")
            if tag == _LINE_TAG:
                wire.take(header)
                plane.lines.append(self._read_line(wire.position + size))
            elif tag == _KIND_TAG and header + size > LARGEST_EVENT:
                # This entry may hold a whole compiled program. The trace is usable without it.
                wire.skip(header + size)
                self.skipped += 1
            else:
                plane.head.MergeFromString(wire.take(header + size))

    def _read_line(self, end: int) -> PackedLine:
        line = PackedLine(XLine(), [])
        for block in self._wire.blocks(end):
            part = XLine.FromString(block)
            if part.events:
                line.blocks.append((len(part.events), Packed.of(block)))
            part.ClearField("events")
            line.head.MergeFrom(part)
        return line


class _OversizedError(DecodeError):
    """A field is too large to be held in memory whole."""


class _Wire:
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
            raise _OversizedError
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
