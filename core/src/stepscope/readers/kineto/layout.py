"""Parses one event, to learn where its values are."""

import re
import struct
from collections.abc import Sequence
from typing import Any

import msgspec
import pyarrow as pa
from msgspec.structs import astuple

from stepscope.plugins.declarations import EventField
from stepscope.readers.kineto.gathered import Label
from stepscope.readers.kineto.located import KEYS, LABELS, Kind

_NOTHING = msgspec.Raw()
_DIGIT = re.compile(rb"\d")
_DURATION, _ID, _ARGS = map(KEYS.index, ("dur", "id", "args"))


class LayoutParser:
    """With `flows`, the start of a flow is kept, with its id."""

    def __init__(self, fields: Sequence[EventField], flows: bool) -> None:
        is_number = {field.arg: field.type is int for field in fields}
        self.args = list(dict.fromkeys([*is_number, "finished"]))
        self._finished = len(KEYS) + self.args.index("finished")
        self._kinds = {"X": Kind.SPAN, "": Kind.WITHOUT_PHASE}
        self._kinds |= dict.fromkeys("tf" if flows else "stf", Kind.NOT_KEPT)
        numbers = _struct({arg: Any for arg in self.args if is_number.get(arg, True)}, None)
        types: dict[str, Any] = dict.fromkeys(LABELS, Label) | {"ph": str, "args": numbers | None}
        types |= dict.fromkeys(("ts", "dur"), int | float | None) | ({"id": Any} if flows else {})
        event = _struct(types, None)
        # Not strict, so that a time written as a string is still a number.
        self._checker = msgspec.json.Decoder(event, strict=False)
        self.checker_of_arrays = msgspec.json.Decoder(list[event], strict=False)  # type: ignore[valid-type]
        self._of_event, self._of_args = (
            msgspec.json.Decoder(_struct(dict.fromkeys(keys, msgspec.Raw), _NOTHING))
            for keys in (KEYS, self.args)
        )
        self.format = struct.Struct(f"{2 * (1 + len(KEYS) + len(self.args))}i")

    def parse(self, event: bytes) -> bytes:
        """Return a row of `Located.layouts`. Raise ValueError unless this is one event."""
        checked = self._checker.decode(event)
        phase = checked.ph or ""
        values = [*astuple(self._of_event.decode(event))]
        values += astuple(self._of_args.decode(values[_ARGS] if checked.args else b"{}"))
        if phase != "s":
            values[_ID] = _NOTHING
        if phase != "X":
            values[_DURATION] = _NOTHING
        layout = [0] * (2 + 2 * len(values))
        layout[:2] = self._kinds.get(phase, Kind.POINT), bytes(values[self._finished]) == b"false"
        # A raw value is a view of the text, so its address tells where it is.
        origin = pa.py_buffer(event).address
        for pair, value in enumerate(values, 1):
            if value:
                layout[2 * pair : 2 * pair + 2] = pa.py_buffer(value).address - origin, len(value)
        labels = slice(2, 2 + 2 * len(LABELS))
        layout[labels] = _runs(event, layout[labels])
        return self.format.pack(*layout)


def _runs(event: bytes, labels: list[int]) -> list[int]:
    """Widen the labels to their keys, and join those with no digit between them."""
    runs: list[int] = []
    end = 0
    for start, length in sorted(zip(labels[::2], labels[1::2], strict=True)):
        if length:
            if not runs or _DIGIT.search(event, end, start):
                runs += event.rindex(b'"', 0, event.rindex(b'"', 0, start)), 0
            end = start + length
            runs[-1] = end - runs[-2]
    return runs + [0] * (len(labels) - len(runs))


def _struct(types: dict[str, Any], absent: object) -> Any:
    """A key may be any text, so those that are not ours get numbers for names."""
    key_of = {key if key in KEYS else f"key{number}": key for number, key in enumerate(types)}
    declared = [(name, types[key], absent) for name, key in key_of.items()]
    return msgspec.defstruct("Keys", declared, rename=key_of, gc=False)
