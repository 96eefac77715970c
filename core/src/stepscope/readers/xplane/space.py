"""Splits an XPlane file into planes and lines, and leaves the events unparsed and compressed.

A plane's tables of names follow its lines, so no event can be understood until the plane ends.
"""

from collections.abc import Iterator
from typing import Any

import attrs
from google.protobuf.message import DecodeError

from stepscope.model.args import Packed
from stepscope.plugins.declarations import Source
from stepscope.readers.limits import LARGEST_EVENT
from stepscope.readers.xplane.messages import KIND_TAG, LINE_TAG, PLANE_TAG, XLine, XPlane, XSpace
from stepscope.readers.xplane.wire import OversizedError, Wire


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
    """Iterates over the whole planes. Afterwards `head` has the other fields, and `fault` says
    why the reading stopped early, if it did. `skipped` counts the kinds that were too large."""

    def __init__(self, source: Source) -> None:
        self._wire = Wire(source.chunks)
        self.head = XSpace()
        self.fault: str | None = None
        self.skipped = 0

    def __iter__(self) -> Iterator[PackedPlane]:
        wire = self._wire
        while not wire.at_end():
            plane = PackedPlane(XPlane(), [])
            try:
                tag, header, size = wire.peek()
                if tag != PLANE_TAG:
                    self.head.MergeFromString(wire.take(header + size))
                    continue
                wire.take(header)
                self._read_plane(plane, wire.position + size)
            except (EOFError, DecodeError) as error:
                state = "cut off" if isinstance(error, EOFError) else "damaged"
                where = f"in the plane {plane.name!r}" if plane.name else "in no named plane"
                cause = wire.stopped or f"the file is {state}"
                self.fault = f"{cause} after byte {wire.position:,}, {where}"
                if isinstance(error, OversizedError):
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
            if tag == LINE_TAG:
                wire.take(header)
                plane.lines.append(self._read_line(wire.position + size))
            elif tag == KIND_TAG and header + size > LARGEST_EVENT:
                # A valid file keeps a whole compiled program in one, and is of use without it.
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
