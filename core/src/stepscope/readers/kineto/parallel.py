"""Decodes the segments of one file in several processes, while this one reads and decompresses.

A segment is cut at a guessed event boundary. A worker's result is taken only if all before it
ended just there. Otherwise the segment is decoded here, so the result is that of one process.
"""

from collections import deque
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Future
from contextlib import closing, suppress
from pathlib import Path

import attrs

from stepscope.errors import TraceError
from stepscope.plugins.declarations import EventField
from stepscope.processes import ProcessPool
from stepscope.readers.kineto.blocks import EventArray, last_boundary
from stepscope.readers.kineto.columns import EventColumns
from stepscope.readers.kineto.damage import Damage
from stepscope.readers.kineto.document import Document
from stepscope.readers.kineto.gathered import Gathered

_SEGMENT_BYTES = 4 * 2**20
_BLOCK_BYTES = 128 * 2**10
# Starting the workers costs about as much as decoding this many segments.
_FEWEST_SEGMENTS = 3
_AHEAD_FOR_EACH_WORKER = 3


@attrs.frozen
class _Segment:
    offset: int
    chunks: list[bytes]
    ends_at_a_boundary: bool

    @property
    def size(self) -> int:
        return sum(map(len, self.chunks))


@attrs.frozen
class _Decoded:
    """`rest` is the end of the segment that could not be judged without what follows."""

    gathered: Gathered
    damage: Damage
    rest: bytes
    is_lost: bool


def gather(document: Document, columns: EventColumns, jobs: int, plain: Path | None) -> None:
    """Workers read `plain` themselves, which is faster than sending them its bytes."""
    array = document.array(columns.decoder)
    with closing(_decoded_ahead(_segments(document), columns, jobs, plain)) as segments:
        for segment, decoded in segments:
            if decoded and array.is_between_events:
                columns.gathered.extend(decoded.gathered)
                document.damage.add(decoded.damage)
                array.skip(segment.size, decoded.rest, decoded.is_lost)
                continue
            chunks = iter(segment.chunks)
            for block in array.blocks(chunks, segment.ends_at_a_boundary):
                columns.append(block)
            if array.closed:
                break
        else:
            chunks = iter(())
        document.put_back(chunks, (chunk for one, _ in segments for chunk in one.chunks))
        for block in document.last_blocks(array):
            columns.append(block)


def _segments(document: Document) -> Iterator[_Segment]:
    offset, size, chunks = document.offset, 0, []
    for chunk in document.take_chunks():
        size += len(chunk)
        cut = last_boundary(chunk) if size >= _SEGMENT_BYTES else None
        if cut is None and size < 2 * _SEGMENT_BYTES:
            chunks.append(chunk)
            continue
        end = cut.end() if cut else len(chunk)
        segment = _Segment(offset, [*chunks, chunk[:end]], cut is not None)
        yield segment
        offset, size, chunks = offset + segment.size, len(chunk) - end, [chunk[end:]]
    yield _Segment(offset, chunks, False)


def _decoded_ahead(
    segments: Iterator[_Segment], columns: EventColumns, jobs: int, plain: Path | None
) -> Generator[tuple[_Segment, _Decoded | None], None, None]:
    waiting: deque[tuple[_Segment, Future[_Decoded | None] | None]] = deque()
    with ProcessPool(jobs) as pool:
        for number, segment in enumerate(segments):
            future = None
            if number >= _FEWEST_SEGMENTS and segment.ends_at_a_boundary:
                content = (plain, segment.offset, segment.size) if plain else segment.chunks
                with suppress(OSError):  # no more processes can be started
                    future = pool.submit(_decode, content, *columns.recipe)
            waiting.append((segment, future))
            if len(waiting) > min(jobs * _AHEAD_FOR_EACH_WORKER, jobs + 4) + _FEWEST_SEGMENTS:
                yield _awaited(*waiting.popleft())
        while waiting:
            yield _awaited(*waiting.popleft())


def _awaited(
    segment: _Segment, future: Future[_Decoded | None] | None
) -> tuple[_Segment, _Decoded | None]:
    """A worker's fault is met again here, in its place, if it is the file's."""
    with suppress(TraceError, BrokenExecutor, OSError, MemoryError):
        return segment, future.result() if future else None
    return segment, None


def _decode(
    content: list[bytes] | tuple[Path, int, int], fields: Sequence[EventField], flows: bool
) -> _Decoded | None:
    columns, damage = EventColumns(fields, flows), Damage()
    array = EventArray(Path(), 0, columns.decoder, damage)
    chunks = iter(content) if isinstance(content, list) else _read(*content)
    for block in array.blocks(chunks, ends_at_a_boundary=True):
        columns.append(block)
    return None if array.closed else _Decoded(columns.gathered, damage, array.rest, array.is_lost)


def _read(path: Path, offset: int, size: int) -> Iterator[bytes]:
    with path.open("rb", buffering=0) as file:
        file.seek(offset)
        while size:
            if not (chunk := file.read(min(size, _BLOCK_BYTES))):
                raise OSError("the file has changed")
            size -= len(chunk)
            yield chunk
