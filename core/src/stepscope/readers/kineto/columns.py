"""Turns each decoded block into columns at once, so that no object outlives its block."""

from collections.abc import Sequence
from itertools import compress
from typing import Any

import msgspec
from msgspec.structs import astuple

from stepscope.model.args import JsonBlock, Packed
from stepscope.plugins.declarations import EventField
from stepscope.readers.kineto.blocks import Block
from stepscope.readers.kineto.fields import IntegerField, TextField, packed
from stepscope.readers.kineto.gathered import Gathered, Label
from stepscope.readers.kineto.times import WrittenTimes
from stepscope.readers.values import ABSENT

# In PyTorch's traces, flows only repeat what correlation ids and sequence numbers say.
_NOT_KEPT = frozenset(("s", "t", "f", ""))
# For the events of one block, calling NumPy would cost more than its work.
_BLOCKS_AT_ONCE = 8


class EventColumns:
    """Decodes with `decoder`, and appends to `gathered`."""

    def __init__(self, fields: Sequence[EventField], flows: bool) -> None:
        self.recipe = fields, flows
        self._flow_ids = IntegerField() if flows else None
        attribute_of = {field.arg: f"arg{number}" for number, field in enumerate(fields)}
        self._fields: list[tuple[IntegerField | TextField, list[str]]] = []
        self._gathered, self._times = Gathered({}), WrittenTimes()
        declared: dict[str, Any] = {}
        for column in dict.fromkeys(field.column for field in fields):
            own = [field for field in fields if field.column == column]
            gatherer = IntegerField() if own[0].type is int else TextField()
            attributes = [attribute_of[field.arg] for field in own]
            self._gathered.fields[column] = gatherer
            self._fields.append((gatherer, attributes))
            declared |= {attribute: (attribute, *gatherer.declaration) for attribute in attributes}
        if self._flow_ids:
            self._gathered.fields["flow_id"] = self._flow_ids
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

    @property
    def gathered(self) -> Gathered:
        if len(self._times):
            self._convert_times()
        return self._gathered

    def append(self, block: Block) -> None:
        gathered, sites = self._gathered, self._gathered.sites
        if self._flow_ids:
            _flow_starts_as_instants(block.events)
        wanted = bytes([event.ph not in _NOT_KEPT for event in block.events])
        if 0 in wanted:  # JAX ends its events with an empty one, which is no fault
            unphased = [one for one in block.events if not one.ph]
            gathered.without_phase += sum(any((e.cat, e.name, e.pid, e.tid)) for e in unphased)
        if block.events:  # all are numbered, so that no number depends on where blocks end
            gathered.is_row += wanted
            gathered.arg_blocks.append(JsonBlock(len(block.events), Packed.of(block.text)))
        if not (events := list(compress(block.events, wanted))):
            return
        self._append_fields(events)
        site = [sites[one.ph, one.cat, one.name, one.pid, one.tid] for one in events]
        gathered.site.frombytes(packed("i", site))
        self._times.append(events, block.text, wanted)
        if len(self._times) >= _BLOCKS_AT_ONCE:
            self._convert_times()

    def _convert_times(self) -> None:
        times, self._times = self._times, WrittenTimes()
        self._gathered.start_ns.frombytes(times.starts().tobytes())
        self._gathered.duration_ns.frombytes(times.durations().tobytes())

    def _append_fields(self, events: list[Any]) -> None:
        no_args = self._no_args
        # Turning rows into columns at once is faster than a pass for each arg.
        by_arg = zip(*map(astuple, [event.args or no_args for event in events]), strict=True)
        values_of = dict(zip(no_args.__struct_fields__, by_arg, strict=True))
        for field, attributes in self._fields:
            field.append([values_of[one] for one in attributes])
        if self._flow_ids:
            self._flow_ids.append([tuple(event.id for event in events)])
        if (finished := values_of[self._finished]) != (None,) * len(events):
            marked = enumerate(finished, len(self._gathered.site))
            self._gathered.unfinished += [row for row, value in marked if value is False]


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
