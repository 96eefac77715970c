"""Gathers located events into columns. The columns of two parts of a file can be joined."""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import count
from typing import Any, Self

import attrs
import msgspec
import numpy as np
import pandas as pd
from msgspec.structs import astuple

from stepscope.formats.kineto.flows import packed
from stepscope.formats.kineto.layouts import EventKind, Label, LocatedEvents
from stepscope.formats.kineto.values import Written, distinct, times_of
from stepscope.formats.values import ABSENT, as_int64
from stepscope.hooks.declarations import EventField
from stepscope.model.args import JsonBlock, Packed
from stepscope.model.columns import nullable, texts_at
from stepscope.spans.sets import Ints, Mask

# An event's ph, cat, name, pid and tid. Many events share one site.
Site = tuple[str, Label, Label, Label, Label]

_IDS = ("correlation", "external_id", "flow_id")
# Args are compressed in blocks of this many events, and reading one unpacks its whole block.
_ARGS_IN_A_BLOCK = 1024
# Bytes of JSON. On less, the calls to NumPy and Arrow cost more than their work.
_CONVERTED_AT_ONCE = 5 * 2**20


class _Labels(msgspec.Struct, gc=False):
    ph: str = ""
    cat: Label = None
    name: Label = None
    pid: Label = None
    tid: Label = None


_SITES = msgspec.json.Decoder(list[_Labels])


class _IntegerField:
    """A column of integers. Several args may feed it, and the first one present wins."""

    def __init__(self) -> None:
        self._values = array("q")

    def append(self, args: Iterable[Written], size: int) -> None:
        merged = np.full(size, ABSENT)
        for written in args:
            merged = np.where(merged == ABSENT, written.spread(_integers(written), ABSENT), merged)
        self._values.frombytes(merged.tobytes())

    def extend(self, later: Self) -> None:
        self._values += later._values

    def overwrite(self, rows: Ints, sources: Ints) -> None:
        """Copy the value of each row in `sources`, if it has one, to its partner in `rows`."""
        _overwrite(self.values, rows, sources, ABSENT)

    @property
    def values(self) -> Ints:
        return np.frombuffer(self._values, np.int64)

    def finish(self, kept: Mask) -> "pd.Series[int]":
        values, self._values = self.values[kept], array("q")
        return nullable(values, values == ABSENT)


class _TextField:
    """A column of text, fed like `_IntegerField`. Other values become normalised JSON."""

    def __init__(self) -> None:
        self.code_of = defaultdict(count(1).__next__, {b"": 0})
        self._codes = array("i")

    def append(self, args: Iterable[Written], size: int) -> None:
        merged = np.zeros(size, np.int32)
        for written in args:
            code, texts = distinct(written.texts)
            found = written.spread(_numbers(self.code_of, texts)[code], 0)
            merged = np.where(merged == 0, found, merged)
        self._codes.frombytes(merged.tobytes())

    def extend(self, later: Self) -> None:
        self._codes.frombytes(
            _numbers(self.code_of, later.code_of)[np.asarray(later._codes)].tobytes()
        )

    def overwrite(self, rows: Ints, sources: Ints) -> None:
        _overwrite(np.frombuffer(self._codes, np.int32), rows, sources, 0)

    def finish(self, kept: Mask) -> "pd.Series":
        codes, self._codes = np.frombuffer(self._codes, np.int32)[kept], array("i")
        texts, self.code_of = self.code_of, defaultdict()
        return texts_at(codes, map(_as_text, texts))


@attrs.define
class Gathered:
    """The columns of the events read so far. Row n has the args of record n in `arg_blocks`."""

    fields: dict[str, _IntegerField | _TextField]
    sites: defaultdict[Site, int] = attrs.field(factory=lambda: defaultdict(count().__next__))
    site: "array[int]" = attrs.field(factory=lambda: array("i"))
    start_ns: "array[int]" = attrs.field(factory=lambda: array("q"))
    duration_ns: "array[int]" = attrs.field(factory=lambda: array("q"))
    arg_blocks: list[JsonBlock] = attrs.field(factory=list)
    flow_blocks: list[Packed] = attrs.field(factory=list)
    unfinished: list[int] = attrs.field(factory=list)
    without_phase: int = 0

    def extend(self, later: "Gathered") -> None:
        self.unfinished += [len(self.site) + row for row in later.unfinished]
        self.site.frombytes(_numbers(self.sites, later.sites)[np.asarray(later.site)].tobytes())
        for column, field in self.fields.items():
            field.extend(later.fields[column])  # type: ignore[arg-type]
        self.start_ns += later.start_ns
        self.duration_ns += later.duration_ns
        self.arg_blocks += later.arg_blocks
        self.flow_blocks += later.flow_blocks
        self.without_phase += later.without_phase

    def ids(self) -> Iterator[Ints]:
        """Yield the id columns, which tell apart most events of equal name and time."""
        for column in _IDS:
            if isinstance(field := self.fields.get(column), _IntegerField):
                yield field.values

    def seal(self) -> Self:
        """Drop the counters before pickling: from Python 3.14 on, they cannot be pickled."""
        self.sites.default_factory = None
        for field in self.fields.values():
            if isinstance(field, _TextField):
                field.code_of.default_factory = None
        return self

    def finish_fields(self, kept: Mask) -> dict[str, "pd.Series"]:
        """Return the kept rows of each field. That empties the field, to keep peak memory low."""
        return {column: field.finish(kept) for column, field in self.fields.items()}


class BlockDecoder:
    """Converts blocks of located events to columns, several blocks at a time."""

    def __init__(self, fields: Sequence[EventField], flows: bool) -> None:
        self.recipe, self._flows = (tuple(fields), flows), flows
        self._args_of: dict[str, list[str]] = {}
        self._gathered = Gathered({})
        for field in fields:
            self._args_of.setdefault(field.column, []).append(field.arg)
            kind = _IntegerField if field.type is int else _TextField
            self._gathered.fields[field.column] = kind()
        if flows:
            self._gathered.fields["flow_id"] = _IntegerField()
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
        if len(
            rows := np.flatnonzero((kind == EventKind.FLOW) | (kind == EventKind.FLOW_AND_POINT))
        ):
            gathered.flow_blocks.append(packed(events.only(rows).whole()))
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
        gathered.site.frombytes(_numbers(gathered.sites, sites)[site].tobytes())
        gathered.arg_blocks += _arg_blocks(events.of_key("args"))
        gathered.start_ns.frombytes(times_of(events.of_key("ts")).tobytes())
        duration_ns = np.where(events.kind == EventKind.SPAN, times_of(events.of_key("dur")), 0)
        gathered.duration_ns.frombytes(duration_ns.tobytes())
        for column, args in self._args_of.items():
            gathered.fields[column].append(events.of_args(args), len(events))


def _sites_of(events: LocatedEvents) -> tuple[Ints, list[Site]]:
    """Return each event's index into the distinct sites, and the distinct sites."""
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


def _numbers(number_of: dict[Any, int], keys: Iterable[object]) -> Ints:
    return np.fromiter(map(number_of.__getitem__, keys), np.int32)


def _overwrite(values: Ints, rows: Ints, sources: Ints, absent: int) -> None:
    values[rows] = np.where(values[sources] == absent, values[rows], values[sources])


def _integers(written: Written) -> Ints:
    values: Ints | None = written.numbers(np.int64)
    if values is None:
        values = np.fromiter(map(as_int64, written.decoded(Any)), np.int64)
    return values


def _as_text(raw: bytes) -> str | None:
    if raw in (b"", b"null"):
        return None
    if raw.startswith(b'"'):
        return msgspec.json.decode(raw, type=str)
    return msgspec.json.format(raw, indent=0).decode()
