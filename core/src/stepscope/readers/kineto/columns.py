"""Turns each block of located events into columns, and keeps its text for the args."""

from collections.abc import Iterator, Sequence

import msgspec
import numpy as np
import pandas as pd
from msgspec.structs import astuple

from stepscope.model.args import JsonBlock
from stepscope.plugins.declarations import EventField
from stepscope.readers.kineto import times
from stepscope.readers.kineto.fields import IntegerField, TextField
from stepscope.readers.kineto.gathered import Gathered, Label, Site
from stepscope.readers.kineto.located import Kind, Located
from stepscope.readers.kineto.written import Written, distinct
from stepscope.timeline.spans import Ints

# Looking up one event's args unpacks this many.
_ARGS_IN_A_BLOCK = 1024
# For fewer events, calling NumPy and Arrow would cost more than their work. A segment fits.
_CONVERTED_AT_ONCE = 5 * 2**20


class _Labels(msgspec.Struct, gc=False):
    ph: str = ""
    cat: Label = None
    name: Label = None
    pid: Label = None
    tid: Label = None


_SITES = msgspec.json.Decoder(list[_Labels])


class EventColumns:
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
        self._waiting: list[Located] = []

    @property
    def gathered(self) -> Gathered:
        if self._waiting:
            self._convert()
        return self._gathered

    def append(self, block: Located) -> None:
        self._waiting.append(block)
        if sum(len(one.text) for one in self._waiting) >= _CONVERTED_AT_ONCE:
            self._convert()

    def _convert(self) -> None:
        events, self._waiting = Located.joined(self._waiting), []
        gathered, kind = self._gathered, events.kind
        if len(unphased := np.flatnonzero(kind == Kind.WITHOUT_PHASE)):
            site, sites = _sites_of(events.only(unphased))
            # JAX ends its events with an empty one, which is no fault.
            gathered.without_phase += int(np.array([any(one) for one in sites])[site].sum())
        if len(rows := np.flatnonzero(kind >= Kind.POINT)):
            self._append_rows(events.only(rows))

    def _append_rows(self, events: Located) -> None:
        gathered = self._gathered
        gathered.unfinished += (events.unfinished + len(gathered.site)).tolist()
        site, sites = _sites_of(events)
        if self._flows:
            # Some writers give each flow a category of its own, which would make a site of each.
            sites = [("i", "flow_start", *one[2:]) if one[0] == "s" else one for one in sites]
            gathered.fields["flow_id"].append([events.of_key("id")], len(events))
        gathered.site.frombytes(gathered.sites.numbers_of(sites)[site].tobytes())
        gathered.arg_blocks += _arg_blocks(events.of_key("args"))
        gathered.start_ns.frombytes(times.of_written(events.of_key("ts")).tobytes())
        duration_ns = np.where(events.kind == Kind.SPAN, times.of_written(events.of_key("dur")), 0)
        gathered.duration_ns.frombytes(duration_ns.tobytes())
        for column, args in self._args_of.items():
            gathered.fields[column].append(events.of_args(args), len(events))


def _sites_of(events: Located) -> tuple[Ints, list[Site]]:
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
