"""Splits an XPlane file into planes, lines and blocks of events, which it leaves unparsed.

A plane's tables of names follow its lines, so no event can be understood until the plane ends.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from stepscope.formats.limits import LARGEST_EVENT
from stepscope.formats.source import part_of
from stepscope.formats.xplane.wire import EVENT_TAG, OversizedError, Wire, field_edges
from stepscope.hooks.declarations import Source
from stepscope.model.args import Packed
from stepscope.spans.sets import Ints
from stepscope.support.errors import TraceError
from stepscope.support.frozen import frozen

Result = TypeVar("Result")

# A private pool cannot clash with TensorFlow's, and unlike generated code suits any protobuf.
_SCHEMA = Path(__file__).with_name("xplane.binpb").read_bytes()
_CLASSES: dict[str, Any] = message_factory.GetMessages(
    descriptor_pb2.FileDescriptorSet.FromString(_SCHEMA).file, descriptor_pool.DescriptorPool()
)

XSpace = _CLASSES["stepscope.XSpace"]
_XPlane = _CLASSES["stepscope.XPlane"]
XLine = _CLASSES["stepscope.XLine"]
XStat = _CLASSES["stepscope.XStat"]
Hlo = _CLASSES["stepscope.Hlo"]

# The protobuf tags of XSpace.planes, XPlane.lines and XPlane.event_metadata.
_PLANE_TAG, _LINE_TAG, _KIND_TAG = 0x0A, 0x1A, 0x22
# More threads would only wait for Python's lock.
_MOST_THREADS = 4


@frozen
class _InFile:
    """A range of a plain file. Reading it again is faster than keeping it compressed."""

    path: Path
    offset: int
    size: int

    def unpack(self) -> bytes:
        return b"".join(part_of(self.path, self.offset, self.size))


@frozen
class _Place:
    """How far the reading had come at some time, which is what a fault there reports."""

    position: int
    plane: str
    stopped: str | None
    skipped: int


@frozen(eq=False)
class Block:
    """Part of a line, as an XLine message whose events start at `starts`. They may be damaged."""

    content: Packed | _InFile
    starts: Ints
    end: _Place

    def check(self) -> None:
        """Raise DecodeError if the block is damaged."""
        XLine.FromString(self.content.unpack())

    def rewritten(self) -> "Block":
        """Return the same events as protobuf writes them, or raise DecodeError."""
        line = XLine.FromString(self.content.unpack())
        line.DiscardUnknownFields()
        content = line.SerializeToString()
        starts, _ = _split(content, field_edges(content))
        return Block(Packed.of(content), starts, self.end)


@frozen
class PackedLine:
    """`head` is the line's message without events."""

    head: Any
    blocks: list[Block]

    @property
    def name(self) -> str:
        return text(self.head.display_name or self.head.name)

    @property
    def events(self) -> int:
        return sum(len(block.starts) for block in self.blocks)


@frozen
class PackedPlane:
    head: Any
    lines: list[PackedLine]

    @property
    def name(self) -> str:
        return text(self.head.name)


def text(content: bytes) -> str:
    return content.decode(errors="replace")


def check_lines(lines: Iterable[PackedLine]) -> None:
    """Raise DecodeError if an event on these lines is damaged."""
    for line in lines:
        for block in line.blocks:
            block.check()


class Space:
    """Reads a file's complete planes. Afterwards, `head` has the file's other fields.

    `fault` says why reading stopped early. `skipped` counts event metadata over the size limit.
    """

    def __init__(self, source: Source) -> None:
        self._source = source
        self._wire = Wire(part_of(source.plain, 0, None) if source.plain else source.chunks)
        self._decoded = 0
        self.head = XSpace()
        self.fault: str | None = None
        self.skipped = 0

    def read(self, take: Callable[[PackedPlane], None]) -> None:
        """Give each plane to `take`, which checks its events and on damage raises DecodeError."""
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
                take(plane)
            except (EOFError, DecodeError, TraceError) as error:
                self._stop(plane, error)
                return
            self._tell(decoded=wire.position)
        self.fault = wire.stopped

    def decoded(
        self, decode: Callable[[Sequence[Block]], Result], batches: Sequence[Sequence[Block]]
    ) -> Iterator[Result]:
        """Yield `decode` of each batch. NumPy, Arrow and zstd let threads use several cores."""
        threads = min(self._source.jobs, len(batches), _MOST_THREADS)
        results: Iterator[Result] = map(decode, batches)
        pool = ThreadPoolExecutor(max(threads, 1))
        try:
            if threads > 1:
                with suppress(RuntimeError):  # no more threads can be started
                    results = pool.map(decode, batches)
            for batch, result in zip(batches, results, strict=True):
                self._tell(decoded=batch[-1].end.position)
                yield result
        finally:
            pool.shutdown(cancel_futures=True)

    def _tell(self, decoded: int = 0) -> None:
        """Report the progress. Each byte is first split off, and later decoded."""
        self._decoded = max(self._decoded, decoded)
        self._source.tell((self._wire.position + self._decoded) // 2)

    def _place(self, plane: PackedPlane) -> _Place:
        return _Place(self._wire.position, plane.name, self._wire.stopped, self.skipped)

    def _stop(self, plane: PackedPlane, error: Exception) -> None:
        """Note the plane's first fault. Events are checked late, so it may lie before the error."""
        place = self._place(plane)
        for block in (block for line in plane.lines for block in line.blocks):
            try:
                block.check()
            except DecodeError as earlier:
                place, error = block.end, earlier
                break
        if isinstance(error, TraceError):
            raise error
        state = "cut off" if isinstance(error, EOFError) else "damaged"
        where = f"in the plane {place.plane!r}" if place.plane else "in no named plane"
        cause = place.stopped or f"the file is {state}"
        self.fault, self.skipped = f"{cause} after byte {place.position:,}, {where}", place.skipped
        if isinstance(error, OversizedError):
            self.fault += f", where one event or field is over {LARGEST_EVENT >> 20} MiB"

    def _read_plane(self, plane: PackedPlane, end: int) -> None:
        wire = self._wire
        while wire.position < end:
            tag, header, size = wire.peek()
            if wire.position + header + size > end:
                raise DecodeError("a field is longer than its plane")
            if tag == _LINE_TAG:
                wire.take(header)
                self._read_line(plane, wire.position + size)
            elif tag == _KIND_TAG and header + size > LARGEST_EVENT:
                # This entry may hold a whole compiled program. The trace is usable without it.
                wire.skip(header + size)
                self.skipped += 1
            else:
                plane.head.MergeFromString(wire.take(header + size))

    def _read_line(self, plane: PackedPlane, end: int) -> None:
        line, plain = PackedLine(XLine(), []), self._source.plain
        plane.lines.append(line)
        for content, edges in self._wire.blocks(end):
            starts, others = _split(content, edges)
            head, place = XLine.FromString(others), self._place(plane)
            if len(starts) or head.events:
                offset = place.position - len(content)
                kept = _InFile(plain, offset, len(content)) if plain else Packed.of(content)
                block = Block(kept, starts, place)
                # Protobuf also takes an event's tag in more bytes than it needs.
                line.blocks.append(block.rewritten() if head.events else block)
            head.ClearField("events")
            line.head.MergeFrom(head)
            self._tell()


def _split(line: bytes, edges: Ints) -> tuple[Ints, bytes]:
    """Return where the events of a line's message start, and its other fields."""
    is_event = np.frombuffer(line, np.uint8)[edges[:-1]] == EVENT_TAG
    others = (line[edges[at] : edges[at + 1]] for at in np.flatnonzero(~is_event).tolist())
    return edges[:-1][is_event].astype(np.int32), b"".join(others)
