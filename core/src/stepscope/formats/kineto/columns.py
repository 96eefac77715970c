"""Gathers located events into columns. The columns of two parts of a file can be joined."""

from abc import ABC, abstractmethod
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
from stepscope.formats.kineto.values import Written, times_of
from stepscope.formats.values import ABSENT, as_int64
from stepscope.hooks.declarations import EventField
from stepscope.model.args import JsonBlock, Packed
from stepscope.model.columns import coded, coded_texts
from stepscope.spans.sets import NO_LINK, Ints, in_parts, taken
from stepscope.support.memory import sparse_zeros

# An event's ph, cat, name, pid and tid. Many events share one site.
Site = tuple[str, Label, Label, Label, Label]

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


class _Field(ABC):
    """A column, as the rows that have a value and a number for each. A row's last number counts."""

    def __init__(self) -> None:
        self._rows, self._numbers = array("i"), array("q")

    def append(self, args: Iterable[Written], first_row: int) -> None:
        """Add the values of these args. In each event, the first one present wins."""
        for rows, numbers in reversed([*map(self._read, args)]):
            self._add(rows + first_row, numbers)

    def extend(self, later: Self, first_row: int) -> None:
        self._add(np.asarray(later._rows) + first_row, self._renumbered(later))

    def copy(self, target: Ints) -> None:
        """Give each row's value, if it has one, to the row's `target`, unless that is NO_LINK."""
        rows = target[np.asarray(self._rows)]
        self._add(rows[rows != NO_LINK], np.asarray(self._numbers)[rows != NO_LINK])

    def finish(self, new_row: Ints, size: int) -> Any:
        """Return the column's array, and empty the field. A `new_row` of `size` drops a row."""
        rows, numbers = taken(new_row, np.asarray(self._rows)), np.asarray(self._numbers)
        self._rows, self._numbers = array("i"), array("q")
        return self._column(rows, numbers, size)

    def _add(self, rows: Ints, numbers: Ints) -> None:
        _extend(self._rows, rows)
        _extend(self._numbers, numbers)

    @abstractmethod
    def _read(self, written: Written) -> tuple[Ints, Ints]: ...

    @abstractmethod
    def _renumbered(self, later: Self) -> Ints: ...

    @abstractmethod
    def _column(self, rows: Ints, numbers: Ints, size: int) -> Any: ...


class _IntegerField(_Field):
    def _read(self, written: Written) -> tuple[Ints, Ints]:
        values: Ints | None = written.numbers(np.int64)
        if values is None:
            values = np.fromiter(map(as_int64, written.decoded(Any)), np.int64)
        is_valid = values != ABSENT
        return written.rows[is_valid], values[is_valid]

    def _renumbered(self, later: Self) -> Ints:
        return np.asarray(later._numbers)

    def _column(self, rows: Ints, numbers: Ints, size: int) -> pd.arrays.IntegerArray:
        values, missing = sparse_zeros(size + 1, np.int64), np.ones(size + 1, bool)
        for part in in_parts(len(rows)):
            at = rows[part].astype(np.intp)
            values[at], missing[at] = numbers[part], False
        return pd.arrays.IntegerArray(values[:size], missing[:size])


class _TextField(_Field):
    """Its numbers stand for texts. Other values become normalised JSON."""

    def __init__(self) -> None:
        super().__init__()
        self.code_of: defaultdict[bytes, int] = defaultdict(count().__next__)

    def _read(self, written: Written) -> tuple[Ints, Ints]:
        code, texts = written.distinct()
        return written.rows, _numbers(self.code_of, texts).take(code)

    def _renumbered(self, later: Self) -> Ints:
        return _numbers(self.code_of, later.code_of).take(np.asarray(later._numbers))

    def _column(self, rows: Ints, numbers: Ints, size: int) -> "pd.Categorical":
        texts, self.code_of = self.code_of, defaultdict()
        given = coded_texts(numbers, map(_as_text, texts))
        codes = np.full(size + 1, -1, given.codes.dtype)
        codes[rows] = given.codes
        return coded(codes[:size], given.categories)


@attrs.define
class Gathered:
    """The columns of the events read so far. Row n has the args of record n in `arg_blocks`."""

    fields: dict[str, _Field]
    sites: defaultdict[Site, int] = attrs.field(factory=lambda: defaultdict(count().__next__))
    site: "array[int]" = attrs.field(factory=lambda: array("i"))
    start_ns: "array[int]" = attrs.field(factory=lambda: array("q"))
    duration_ns: "array[int]" = attrs.field(factory=lambda: array("q"))
    arg_blocks: list[JsonBlock] = attrs.field(factory=list)
    flow_blocks: list[Packed] = attrs.field(factory=list)
    unfinished: list[int] = attrs.field(factory=list)
    without_phase: int = 0

    def extend(self, later: "Gathered") -> None:
        first_row = len(self.site)
        self.unfinished += [first_row + row for row in later.unfinished]
        _extend(self.site, _numbers(self.sites, later.sites).take(np.asarray(later.site)))
        for column, field in self.fields.items():
            field.extend(later.fields[column], first_row)
        self.start_ns += later.start_ns
        self.duration_ns += later.duration_ns
        self.arg_blocks += later.arg_blocks
        self.flow_blocks += later.flow_blocks
        self.without_phase += later.without_phase

    def seal(self) -> Self:
        """Drop the counters before pickling: from Python 3.14 on, they cannot be pickled."""
        self.sites.default_factory = None
        for field in self.fields.values():
            if isinstance(field, _TextField):
                field.code_of.default_factory = None
        return self

    def finish_fields(self, kept: Ints) -> dict[str, Any]:
        """Return these rows of each field. That empties the field, to keep peak memory low."""
        new_row = np.full(len(self.site), len(kept), np.int32)
        for part in in_parts(len(kept)):
            new_row[kept[part]] = np.arange(*part.indices(len(kept)), dtype=np.int32)
        return {column: field.finish(new_row, len(kept)) for column, field in self.fields.items()}


class BlockDecoder:
    """Converts blocks of located events to columns, several blocks at a time.

    With `flows`, the starts of flows are events too. `keeps_flows` fills the `flow_blocks`.
    """

    def __init__(self, fields: Sequence[EventField], flows: bool, keeps_flows: bool = True) -> None:
        self.recipe, self._flows, self.keeps_flows = (tuple(fields), flows), flows, keeps_flows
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
        is_flow = (kind == EventKind.FLOW) | (kind == EventKind.FLOW_AND_POINT)
        if self.keeps_flows and len(rows := np.flatnonzero(is_flow)):
            gathered.flow_blocks.append(packed(events.only(rows).whole()))
        if len(rows := np.flatnonzero(kind >= EventKind.POINT)):
            self._append_rows(events.only(rows))

    def _append_rows(self, events: LocatedEvents) -> None:
        gathered = self._gathered
        first_row = len(gathered.site)
        gathered.unfinished += (events.unfinished + first_row).tolist()
        site, sites = _sites_of(events)
        if self._flows:
            # Some writers give each flow a category of its own, which would make a site of each.
            sites = [("i", "flow_start", *one[2:]) if one[0] == "s" else one for one in sites]
            gathered.fields["flow_id"].append([events.of_key("id")], first_row)
        _extend(gathered.site, _numbers(gathered.sites, sites).take(site))
        gathered.arg_blocks += _arg_blocks(events.of_key("args"))
        _extend(gathered.start_ns, times_of(events.of_key("ts")))
        duration_ns = np.where(events.kind == EventKind.SPAN, times_of(events.of_key("dur")), 0)
        _extend(gathered.duration_ns, duration_ns)
        for column, args in self._args_of.items():
            gathered.fields[column].append(events.of_args(args), first_row)


def _sites_of(events: LocatedEvents) -> tuple[Ints, list[Site]]:
    """Return each event's index into the distinct sites, and the distinct sites."""
    site, labels = np.zeros(len(events), np.int64), [b""]
    for run in events.labels():
        code, texts = run.distinct()
        if labels == [b""] and len(code) == len(events):  # the first run, which mostly has all
            site, labels = code.astype(np.int64), texts
            continue
        texts.append(b"")
        site, pairs = pd.factorize(site * len(texts) + run.spread(code, len(texts) - 1))
        parts = (divmod(pair, len(texts)) for pair in pairs.tolist())
        labels = [b",".join(filter(None, (labels[old], texts[new]))) for old, new in parts]
    return site, list(map(astuple, _SITES.decode(b"[{%b}]" % b"},{".join(labels))))


def _arg_blocks(args: Written) -> Iterator[JsonBlock]:
    text, lengths = args.joined()
    edges = np.append(0, lengths.cumsum())
    for first in range(0, args.size, _ARGS_IN_A_BLOCK):
        last = min(first + _ARGS_IN_A_BLOCK, args.size)
        yield JsonBlock.of_joined(text[edges[first] : edges[last]], lengths[first:last])


def _numbers(number_of: dict[Any, int], keys: Iterable[object]) -> Ints:
    return np.fromiter(map(number_of.__getitem__, keys), np.int32)


def _extend(column: "array[int]", values: Ints) -> None:
    column.frombytes(np.ascontiguousarray(values, column.typecode).view(np.uint8).data)


def _as_text(raw: bytes) -> str | None:
    if raw == b"null":
        return None
    if raw.startswith(b'"'):
        return msgspec.json.decode(raw, type=str)
    return msgspec.json.format(raw, indent=0).decode()
