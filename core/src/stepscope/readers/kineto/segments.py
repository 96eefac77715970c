"""Cuts the events of a file into segments, each at a guessed boundary between two events."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import attrs

from stepscope.readers.kineto.blocks import last_boundary
from stepscope.readers.source import part_of

_SEGMENT_BYTES = 4 * 2**20


@attrs.frozen
class Segment:
    """`content` can be sent to a worker."""

    size: int
    content: Iterable[bytes]
    ends_at_a_boundary: bool


@attrs.frozen
class _InFile:
    """Bytes that whoever needs them reads, which is faster than sending them."""

    path: Path
    offset: int
    size: int | None

    def __iter__(self) -> Iterator[bytes]:
        return part_of(self.path, self.offset, self.size)


def of_a_stream(chunks: Iterator[bytes]) -> Iterator[Segment]:
    size, held = 0, []
    for chunk in chunks:
        size += len(chunk)
        cut = last_boundary(chunk) if size >= _SEGMENT_BYTES else None
        if cut is None and size < 2 * _SEGMENT_BYTES:
            held.append(chunk)
            continue
        end = cut.end() if cut else len(chunk)
        yield Segment(size - len(chunk) + end, [*held, chunk[:end]], cut is not None)
        size, held = len(chunk) - end, [chunk[end:]]
    yield Segment(size, held, False)


def segments_in(path: Path) -> int:
    return path.stat().st_size // _SEGMENT_BYTES


def of_a_file(path: Path, offset: int, tell: Callable[[int], object]) -> Iterator[Segment]:
    """Read only around the cuts."""
    end = path.stat().st_size
    while end - offset > 2 * _SEGMENT_BYTES:
        tell(offset)
        around = next(part_of(path, offset + _SEGMENT_BYTES, _SEGMENT_BYTES))
        cut = last_boundary(around)
        size = _SEGMENT_BYTES + (cut.end() if cut else len(around))
        yield Segment(size, _InFile(path, offset, size), cut is not None)
        offset += size
    tell(end)
    yield Segment(end - offset, _InFile(path, offset, None), False)
