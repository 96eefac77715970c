"""Decodes the array of events, in this process or, cut into segments, in several.

Segments are cut at guessed boundaries. A worker's result counts only if the text before it ended
exactly there. Otherwise the segment is decoded again here, so `jobs` never changes the result.
"""

import gc
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Future
from contextlib import ExitStack, closing, suppress
from itertools import chain
from pathlib import Path

import numpy as np

from stepscope.formats.kineto.columns import BlockDecoder, Gathered
from stepscope.formats.kineto.damage import Damage
from stepscope.formats.kineto.document import Document
from stepscope.formats.kineto.event_array import EventArray, last_boundary
from stepscope.formats.kineto.layouts import LocatedEvents, shared_locator
from stepscope.formats.source import part_of
from stepscope.hooks.declarations import EventField, Source
from stepscope.support.errors import TraceError
from stepscope.support.frozen import frozen
from stepscope.support.processes import ProcessPool

_SEGMENT_BYTES = 6 * 2**20
# Starting the workers costs about as much as decoding this many segments.
_FEWEST_SEGMENTS = 3
_AHEAD_FOR_EACH_WORKER = 3
# After a fault, this many segments are not first tried as a whole.
_WARY_FOR_SEGMENTS = 4


@frozen
class _Segment:
    """A part of the file for one worker. `content` can be pickled."""

    size: int
    content: Iterable[bytes]
    ends_at_a_boundary: bool


@frozen
class _InFile:
    """A range of a plain file. Reading it in the worker is faster than sending the bytes."""

    path: Path
    offset: int
    size: int | None

    def __iter__(self) -> Iterator[bytes]:
        return part_of(self.path, self.offset, self.size)


@frozen
class _Decoded:
    """A worker's result. `rest` is the segment's tail, which needs the next segment to decode."""

    gathered: Gathered
    damage: Damage
    rest: bytes
    is_lost: bool


def gather(source: Source, document: Document, columns: BlockDecoder) -> Gathered:
    """Decode all events into `columns`, and read the document to its end."""
    plain, start, locator = source.plain, document.offset, shared_locator(*columns.recipe)
    array = document.array(locator, locator.checker)
    is_large = plain is None or plain.stat().st_size // _SEGMENT_BYTES > _FEWEST_SEGMENTS + 1
    with ExitStack() as stack:
        if source.jobs > 1 and is_large:
            cut = _cut_file(plain, start, source.tell) if plain else _cut_stream(document.chunks)
            ahead = _decoded_ahead(cut, columns, document.damage, source.jobs)
            segments = stack.enter_context(closing(ahead))
            document.chunks = _past_the_events(segments, array, columns, document.damage)
        for block in document.last_blocks(array):
            columns.append(block)
    return columns.gathered


def _past_the_events(
    segments: Iterator[tuple[_Segment, _Decoded | None]],
    array: EventArray[LocatedEvents],
    columns: BlockDecoder,
    damage: Damage,
) -> Iterator[bytes]:
    """Gather the segments up to the end of the array, and return the bytes after it."""
    chunks: Iterator[bytes] = iter(())
    for segment, decoded in segments:
        if decoded and not array.rest and not array.is_lost:
            columns.gathered.extend(decoded.gathered)
            damage.add(decoded.damage)
            array.skip(segment.size, decoded.rest, decoded.is_lost)
            continue
        chunks = iter(segment.content)
        for block in array.blocks(chunks, segment.ends_at_a_boundary):
            columns.append(block)
        if array.closed:
            break
    return chain(chunks, (chunk for later, _ in segments for chunk in later.content))


def _cut_stream(chunks: Iterator[bytes]) -> Iterator[_Segment]:
    size, held = 0, []
    for chunk in chunks:
        size += len(chunk)
        cut = last_boundary(chunk) if size >= _SEGMENT_BYTES else None
        if cut is None and size < 2 * _SEGMENT_BYTES:
            held.append(chunk)
            continue
        end = cut.end() if cut else len(chunk)
        yield _Segment(size - len(chunk) + end, [*held, chunk[:end]], cut is not None)
        size, held = len(chunk) - end, [chunk[end:]]
    yield _Segment(size, held, False)


def _cut_file(path: Path, offset: int, tell: Callable[[int], object]) -> Iterator[_Segment]:
    """Cut a plain file into segments, reading only the bytes around each cut."""
    end = path.stat().st_size
    while end - offset > 2 * _SEGMENT_BYTES:
        tell(offset)
        around = next(part_of(path, offset + _SEGMENT_BYTES, _SEGMENT_BYTES))
        cut = last_boundary(around)
        size = _SEGMENT_BYTES + (cut.end() if cut else len(around))
        yield _Segment(size, _InFile(path, offset, size), cut is not None)
        offset += size
    tell(end)
    yield _Segment(end - offset, _InFile(path, offset, None), False)


def _decoded_ahead(
    segments: Iterator[_Segment], columns: BlockDecoder, damage: Damage, jobs: int
) -> Generator[tuple[_Segment, _Decoded | None], None, None]:
    waiting: deque[tuple[_Segment, Future[_Decoded | None] | None]] = deque()
    earlier_damage: deque[int] = deque(maxlen=_WARY_FOR_SEGMENTS)
    with ProcessPool(jobs) as pool:
        for number, segment in enumerate(segments):
            earlier_damage.append(damage.in_events)
            future = None
            if number >= _FEWEST_SEGMENTS and segment.ends_at_a_boundary:
                how = *columns.recipe, columns.keeps_flows, damage.in_events > earlier_damage[0]
                with suppress(OSError):  # no more processes can be started
                    future = pool.submit(_decode, segment.content, *how)
            waiting.append((segment, future))
            if len(waiting) > min(jobs * _AHEAD_FOR_EACH_WORKER, jobs + 4) + _FEWEST_SEGMENTS:
                yield _awaited(*waiting.popleft())
        while waiting:
            yield _awaited(*waiting.popleft())


def _awaited(
    segment: _Segment, future: Future[_Decoded | None] | None
) -> tuple[_Segment, _Decoded | None]:
    """Give None if the worker failed. If the file is at fault, decoding it here raises again."""
    with suppress(TraceError, BrokenExecutor, OSError, MemoryError):
        return segment, future.result() if future else None
    return segment, None


def _decode(
    content: Iterable[bytes],
    fields: tuple[EventField, ...],
    flows: bool,
    keeps_flows: bool,
    expects_damage: bool,
) -> _Decoded | None:
    gc.disable()  # a worker ends with the file, and decoding leaves next to no cycles
    columns, damage = BlockDecoder(fields, flows, keeps_flows), Damage()
    locator = shared_locator(fields, flows)
    whole = None
    with suppress(ValueError, RecursionError):
        whole = None if expects_damage else locator.decode(_as_array(content))
    if whole is not None:
        columns.append(whole)
        return _Decoded(columns.gathered.seal(), damage, b"", is_lost=False)
    array = EventArray(Path(), 0, locator, locator.checker, damage, expects_damage=True)
    for block in array.blocks(iter(content), ends_at_a_boundary=True):
        columns.append(block)
    gathered = columns.gathered.seal()
    return None if array.closed else _Decoded(gathered, damage, array.rest, array.is_lost)


def _as_array(content: Iterable[bytes]) -> memoryview:
    """Return a segment with a bracket before it, and one in place of the comma that ends it."""
    if isinstance(content, _InFile) and content.size:
        text = np.empty(1 + content.size, np.uint8).data  # NumPy's memory is the fastest to scan
        with content.path.open("rb") as file:  # straight into place, which saves a copy
            file.seek(content.offset)
            is_whole = file.readinto(text[1:]) == content.size
    else:
        text, is_whole = memoryview(bytearray().join([b" ", *content])), True
    if not (is_whole and text[-1] == ord(",")):
        raise ValueError("the file has changed")
    text[0], text[-1] = b"[]"
    return text
