"""Turns each decoded block into columns at once, so that no object outlives its block."""

from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import compress, count
from typing import Any

import msgspec
import numpy as np
import pandas as pd
from msgspec.structs import astuple

from stepscope.model.args import JsonBlock, Packed
from stepscope.plugins.declarations import EventField
from stepscope.readers.kineto.blocks import Block
from stepscope.readers.kineto.fields import IntegerField, TextField
from stepscope.readers.kineto.times import start_times, to_nanoseconds
from stepscope.readers.values import ABSENT
from stepscope.timeline.spans import Ints, Mask

Label = str | int | float | None
# What many events have in common: ph, cat, name, pid and tid.
Site = tuple[str, Label, Label, Label, Label]

# In PyTorch's traces, flows only repeat what correlation ids and sequence numbers say.
_NOT_KEPT = frozenset(("s", "t", "f", ""))


class EventColumns:
    """The events so far. `record` numbers them as the arg store does."""

    def __init__(self, fields: Sequence[EventField], flows: bool) -> None:
        self._flow_ids = IntegerField() if flows else None
        attribute_of = {field.arg: f"arg{number}" for number, field in enumerate(fields)}
        self.fields: dict[str, IntegerField | TextField] = {}
        self._attributes_of: dict[str, list[str]] = {}
        declared: dict[str, Any] = {}
        for column in dict.fromkeys(field.column for field in fields):
            own = [field for field in fields if field.column == column]
            gatherer = IntegerField if own[0].type is int else TextField
            attributes = [attribute_of[field.arg] for field in own]
            self.fields[column], self._attributes_of[column] = gatherer(), attributes
            declared |= {attribute: (attribute, *gatherer.declaration) for attribute in attributes}
        self._finished = attribute_of.setdefault("finished", "finished")
        declared.setdefault(self._finished, (self._finished, Any, None))
        args_type = msgspec.defstruct(
            "Args",
            declared.values(),
            rename={attribute: arg for arg, attribute in attribute_of.items()},
            gc=False,
        )
        self._no_args = args_type()
        self.decoder = _event_decoder(args_type, flows)
        self.sites: defaultdict[Site, int] = defaultdict(count().__next__)
        self.site = array("i")
        self.record = array("i")
        self.start_ns = array("q")
        self.duration_ns = array("q")
        self.arg_blocks: list[JsonBlock] = []
        self.unfinished: list[int] = []
        self.without_phase = 0
        self._records = 0

    def append(self, block: Block) -> None:
        if self._flow_ids:
            _flow_starts_as_instants(block.events)
        phases = [event.ph for event in block.events]
        if "" in phases:  # JAX ends its events with an empty one
            self.without_phase += sum(
                any((one.cat, one.name, one.pid, one.tid)) for one in block.events if not one.ph
            )
        wanted = [phase not in _NOT_KEPT for phase in phases]
        events = list(compress(block.events, wanted))
        if not events:
            return
        positions = list(compress(count(), wanted))
        sites = self.sites
        self.site.fromlist([sites[one.ph, one.cat, one.name, one.pid, one.tid] for one in events])
        self.record.frombytes((np.array(positions, np.int32) + self._records).tobytes())
        starts = start_times([event.ts for event in events], block.text, positions)
        self.start_ns.frombytes(starts.tobytes())
        durations = [event.dur if event.ph == "X" else 0 for event in events]
        self.duration_ns.frombytes(to_nanoseconds(durations).tobytes())
        self._append_fields(events, positions)
        self.arg_blocks.append(JsonBlock(len(block.events), Packed.of(block.text)))
        self._records += len(block.events)

    def _append_fields(self, events: list[Any], positions: list[int]) -> None:
        no_args = self._no_args
        # Turning rows into columns at once is faster than a pass for each arg.
        by_arg = zip(*[astuple(event.args or no_args) for event in events], strict=True)
        values_of = dict(zip(no_args.__struct_fields__, by_arg, strict=True))
        for column, field in self.fields.items():
            field.append([values_of[one] for one in self._attributes_of[column]])
        if self._flow_ids:
            self._flow_ids.append([tuple(event.id for event in events)])
        if False in (finished := values_of[self._finished]):
            marked = zip(positions, finished, strict=True)
            self.unfinished += [self._records + at for at, value in marked if value is False]

    def ids(self) -> Iterator[Ints]:
        """Yield the columns that tell most events of one name and time apart."""
        for column in ("correlation", "external_id"):
            if isinstance(field := self.fields.get(column), IntegerField):
                yield field.values
        if self._flow_ids:
            yield self._flow_ids.values

    def finish_fields(self, kept: Mask) -> Iterator[tuple[str, "pd.Series"]]:
        """Yield the columns, freeing what each was gathered in."""
        for column in list(self.fields):
            yield column, self.fields.pop(column).finish(kept)
        if self._flow_ids:
            yield "flow_id", self._flow_ids.finish(kept)


def _flow_starts_as_instants(events: list[Any]) -> None:
    # Some writers give each flow a category of its own, which would make a site of each.
    for event in events:
        if event.ph == "s":
            event.ph, event.cat = "i", "flow_start"
        else:
            event.id = ABSENT


def _event_decoder(args_type: Any, flows: bool) -> msgspec.json.Decoder[list[Any]]:
    keys: list[tuple[str, Any, Any]] = [
        ("ph", str, ""),
        *((key, Label, None) for key in ("cat", "name", "pid", "tid")),
        *((key, int | float | None, None) for key in ("ts", "dur")),
        ("args", args_type | None, None),
        *([("id", *IntegerField.declaration)] if flows else []),
    ]
    event_type: Any = msgspec.defstruct("Event", keys, gc=False)
    # Not strict, so that a time written as a string is still a number.
    return msgspec.json.Decoder(list[event_type], strict=False)
