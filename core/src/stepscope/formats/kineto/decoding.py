"""Decodes blocks of events into columns, in this process or in several.

A worker's result is taken only if all before it ended just where its segment begins. Otherwise
the segment is decoded here, so the result is that of one process.
"""

import gc
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Future
from contextlib import closing, suppress
from functools import cache
from itertools import chain
from pathlib import Path

import attrs
import msgspec
import numpy as np
import pandas as pd
from msgspec.structs import astuple

from stepscope.formats.kineto import values
from stepscope.formats.kineto.columns import Gathered, IntegerField, Label, Site, TextField
from stepscope.formats.kineto.damage import Damage
from stepscope.formats.kineto.document import Document, EventArray, last_boundary
from stepscope.formats.kineto.layouts import EventKind, LocatedEvents, Locator
from stepscope.formats.kineto.values import Written, distinct
from stepscope.formats.source import part_of
from stepscope.hooks.declarations import EventField, Source
from stepscope.model.args import JsonBlock
from stepscope.spans.sets import Ints
from stepscope.support.errors import TraceError
from stepscope.support.processes import ProcessPool

# Looking up one event's args unpacks this many.
_ARGS_IN_A_BLOCK = 1024
# For fewer events, calling NumPy and Arrow would cost more than their work. A segment fits.
_CONVERTED_AT_ONCE = 5 * 2**20

_SEGMENT_BYTES = 4 * 2**20

# Starting the workers costs about as much as decoding this many segments.
_FEWEST_SEGMENTS = 3
_AHEAD_FOR_EACH_WORKER = 3
_locator_of_this_worker = cache(Locator)


class _Labels(msgspec.Struct, gc=False):
    ph: str = ""
    cat: Label = None
    name: Label = None
    pid: Label = None
    tid: Label = None


_SITES = msgspec.json.Decoder(list[_Labels])


class BlockDecoder:
    """Appends to `gathered`."""

    def __init__(self, fields: Sequence[EventField], flows: bool) -> None:
        self.recipe, self._flows = (tuple(fields), flows), flows
        self._args_of: dict[str, list[str]] = {}
        self._gathered = Gathered({})
        for field in fields:
            self._args_of.setdefault(field.column, []).append(field.arg)
            self._gathered.fields[field.column] = (
                IntegerField if field.type is int else TextField
            )()
        if flows:
            self._gathered.fields["flow_id"] = IntegerField()
        self._waiting: list[LocatedEvents] = []

    @property
    def gathered(self) -> Gathered:
        if self._waiting:
            self._convert()
        return self._gathered

    def append(self, block: LocatedEvents) -> None:
        self._waiting.append(block)
        if sum(len(one.text) for one in self._waiting) >= _CONVERTED_AT_ONCE:
            self._convert()

    def _convert(self) -> None:
        events, self._waiting = LocatedEvents.joined(self._waiting), []
        gathered, kind = self._gathered, events.kind
        if len(unphased := np.flatnonzero(kind == EventKind.WITHOUT_PHASE)):
            site, sites = _sites_of(events.only(unphased))
            # JAX ends its events with an empty one, which is no fault.
            gathered.without_phase += int(np.array([any(one) for one in sites])[site].sum())
        if len(rows := np.flatnonzero(kind >= EventKind.POINT)):
            self._append_rows(events.only(rows))

    def _append_rows(self, events: LocatedEvents) -> None:
        gathered = self._gathered
        gathered.unfinished += (events.unfinished + len(gathered.site)).tolist()
        site, sites = _sites_of(events)
        if self._flows:
            # Some writers give each flow a category of its own, which would make a site of each.
            sites = [("i", "flow_start", *one[2:]) if one[0] == "s" else one for one in sites]
            gathered.fields["flow_id"].append([events.of_key("id")], len(events))
        gathered.site.frombytes(gathered.sites.numbers_of(sites)[site].tobytes())
        gathered.arg_blocks += _arg_blocks(events.of_key("args"))
        gathered.start_ns.frombytes(values.of_written(events.of_key("ts")).tobytes())
        duration_ns = np.where(
            events.kind == EventKind.SPAN, values.of_written(events.of_key("dur")), 0
        )
        gathered.duration_ns.frombytes(duration_ns.tobytes())
        for column, args in self._args_of.items():
            gathered.fields[column].append(events.of_args(args), len(events))


def _sites_of(events: LocatedEvents) -> tuple[Ints, list[Site]]:
    """Return each event's position among the distinct sites, and those."""
    site, labels = np.zeros(len(events), np.int64), [b""]
    for run in events.labels():
        code, texts = distinct(run.texts)
        texts.append(b"")
        site, pairs = pd.factorize(site * len(texts) + run.spread(code, len(texts) - 1))
        parts = (divmod(pair, len(texts)) for pair in pairs.tolist())
        labels = [b",".join(filter(None, (labels[old], texts[new]))) for old, new in parts]
    return site, list(map(astuple, _SITES.decode(b"[{%b}]" % b"},{".join(labels))))


def _arg_blocks(args: Written) -> Iterator[JsonBlock]:
    text, lengths = args.joined()
    edges = np.r_[0, np.cumsum(lengths)]
    for first in range(0, args.size, _ARGS_IN_A_BLOCK):
        last = min(first + _ARGS_IN_A_BLOCK, args.size)
        yield JsonBlock.of_joined(text[edges[first] : edges[last]], lengths[first:last])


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


@attrs.frozen
class _Decoded:
    """`rest` is the end of the segment that could not be judged without what follows."""

    gathered: Gathered
    damage: Damage
    rest: bytes
    is_lost: bool


def gather(source: Source, document: Document, columns: BlockDecoder) -> None:
    jobs, plain, tell = source.jobs, source.plain, source.tell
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
    array: EventArray[LocatedEvents],
    columns: BlockDecoder,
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


def _finish(document: Document, array: EventArray[LocatedEvents], columns: BlockDecoder) -> None:
    for block in document.last_blocks(array):
        columns.append(block)


def _decoded_ahead(
    segments: Iterator[Segment], columns: BlockDecoder, jobs: int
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
    columns, damage = BlockDecoder(fields, flows), Damage()
    array = EventArray(Path(), 0, _locator_of_this_worker(fields, flows).decoders, damage)
    for block in array.blocks(iter(content), ends_at_a_boundary=True):
        columns.append(block)
    return None if array.closed else _Decoded(columns.gathered, damage, array.rest, array.is_lost)
