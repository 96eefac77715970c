"""Decodes the segments of one file in several processes, while this one decompresses.

A worker's result is taken only if all before it ended just where its segment begins. Otherwise
the segment is decoded here, so the result is that of one process.
"""

import gc
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Future
from contextlib import closing, suppress
from functools import cache
from itertools import chain
from pathlib import Path

import attrs

from stepscope.errors import TraceError
from stepscope.plugins.declarations import EventField, Source, parallelism_of
from stepscope.processes import ProcessPool
from stepscope.readers.kineto.blocks import EventArray
from stepscope.readers.kineto.columns import EventColumns
from stepscope.readers.kineto.damage import Damage
from stepscope.readers.kineto.document import Document
from stepscope.readers.kineto.gathered import Gathered
from stepscope.readers.kineto.located import Located
from stepscope.readers.kineto.locating import Locator
from stepscope.readers.kineto.segments import Segment, of_a_file, of_a_stream, segments_in

# Starting the workers costs about as much as decoding this many segments.
_FEWEST_SEGMENTS = 3
_AHEAD_FOR_EACH_WORKER = 3
_locator_of_this_worker = cache(Locator)


@attrs.frozen
class _Decoded:
    """`rest` is the end of the segment that could not be judged without what follows."""

    gathered: Gathered
    damage: Damage
    rest: bytes
    is_lost: bool


def gather(source: Source, document: Document, columns: EventColumns) -> None:
    jobs, plain, tell = parallelism_of(source)
    array = document.array(Locator(*columns.recipe).decoders)
    if jobs > 1 and (plain is None or segments_in(plain) > _FEWEST_SEGMENTS + 1):
        cut = of_a_file(plain, document.offset, tell) if plain else of_a_stream(document.chunks)
        with closing(_decoded_ahead(cut, columns, jobs)) as segments:
            document.chunks = _past_the_events(segments, array, columns, document.damage)
            _finish(document, array, columns)
    else:
        _finish(document, array, columns)


def _past_the_events(
    segments: Iterator[tuple[Segment, _Decoded | None]],
    array: EventArray[Located],
    columns: EventColumns,
    damage: Damage,
) -> Iterator[bytes]:
    """Gather until the array ends, and return what follows it."""
    chunks: Iterator[bytes] = iter(())
    for segment, decoded in segments:
        if decoded and array.is_between_events:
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


def _finish(document: Document, array: EventArray[Located], columns: EventColumns) -> None:
    for block in document.last_blocks(array):
        columns.append(block)


def _decoded_ahead(
    segments: Iterator[Segment], columns: EventColumns, jobs: int
) -> Generator[tuple[Segment, _Decoded | None], None, None]:
    waiting: deque[tuple[Segment, Future[_Decoded | None] | None]] = deque()
    with ProcessPool(jobs) as pool:
        for number, segment in enumerate(segments):
            future = None
            if number >= _FEWEST_SEGMENTS and segment.ends_at_a_boundary:
                with suppress(OSError):  # no more processes can be started
                    future = pool.submit(_decode, segment.content, *columns.recipe)
            waiting.append((segment, future))
            if len(waiting) > min(jobs * _AHEAD_FOR_EACH_WORKER, jobs + 4) + _FEWEST_SEGMENTS:
                yield _awaited(*waiting.popleft())
        while waiting:
            yield _awaited(*waiting.popleft())


def _awaited(
    segment: Segment, future: Future[_Decoded | None] | None
) -> tuple[Segment, _Decoded | None]:
    """A worker's fault is met again here, in its place, if it is the file's."""
    with suppress(TraceError, BrokenExecutor, OSError, MemoryError):
        return segment, future.result() if future else None
    return segment, None


def _decode(
    content: Iterable[bytes], fields: tuple[EventField, ...], flows: bool
) -> _Decoded | None:
    gc.disable()  # a worker ends with the file, and decoding leaves next to no cycles
    columns, damage = EventColumns(fields, flows), Damage()
    array = EventArray(Path(), 0, _locator_of_this_worker(fields, flows).decoders, damage)
    for block in array.blocks(iter(content), ends_at_a_boundary=True):
        columns.append(block)
    return None if array.closed else _Decoded(columns.gathered, damage, array.rest, array.is_lost)
