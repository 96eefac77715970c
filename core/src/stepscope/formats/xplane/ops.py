"""Describes the op behind each event, from its stats and the compiled HLO programs."""

import json
import re
from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from google.protobuf.message import DecodeError

from stepscope.formats.xplane.categories import TF_OP
from stepscope.formats.xplane.space import Hlo, PackedPlane, text
from stepscope.formats.xplane.sparse import holds, only_in
from stepscope.model.columns import (
    categorical,
    codes,
    first_present,
    ints_at,
    mapped,
    mapped_pairs,
    present,
    without_unused,
)
from stepscope.model.names import innermost, type_of

_ELEMENT_TYPES = {
    2: "s8",
    10: "f16",
    11: "f32",
    12: "f64",
    16: "bf16",
    19: "f8e5m2",
    20: "f8e4m3fn",
}

_TENSOR = re.compile(r"(\w+)\[([\d,]*)\]")
_HLO_OPERANDS = re.compile(r"^%\S+ = .*? [a-z][\w-]*\((.*?)\)(?:, [a-z_]+=|$)", re.DOTALL)
_SIZE = re.compile(r"\b(?:size|num_bytes):(\d{1,18})\b")


class _Symbol(NamedTuple):
    framework_op: str | None = None
    source: str | None = None
    result_type: str | None = None


def programs_in(plane: PackedPlane) -> dict[str, bytes]:
    """Map each `module(id)` to its program, unparsed."""
    keys = {key for key, stat in plane.head.stat_metadata.items() if stat.name == b"Hlo Proto"}
    return {
        text(kind.name): stat.bytes_value
        for kind in (plane.head.event_metadata.values() if keys else ())
        for stat in kind.stats
        if stat.metadata_id in keys
    }


def name_tf_ops(events: pd.DataFrame) -> pd.DataFrame:
    """Rename `scope/name:Type` to `Type`, as most files already do through the display name."""
    types = mapped(events["name"], lambda name: type_of(name) if re.match(TF_OP, name) else None)
    renamed = np.where(types.cat.codes < 0, -1, codes(events, "name"))
    old_names = categorical(renamed, events["name"].cat.categories)
    return events.assign(
        name=without_unused(first_present(types, events["name"])),
        long_name=first_present(events["long_name"], old_names),
    )


def describe_ops(events: pd.DataFrame, programs: Mapping[str, bytes]) -> dict[str, "pd.Series"]:
    modules = _modules(events)
    symbols = _symbols(modules, events["xla_op"], programs)
    inputs = first_present(events["shape"], mapped(events["long_name"], _operands))
    result_types = mapped(symbols["result_type"], lambda name: json.dumps([name]))
    in_a_run = np.flatnonzero(holds(events["xla_run"] != -1))  # TensorFlow's "none"
    return {
        "xla_module": modules,
        "xla_run": only_in(in_a_run, ints_at(events, "xla_run", in_a_run), len(events)),
        "framework_op": first_present(
            symbols["framework_op"],
            events["op_path"].where(present(events, "xla_op")),
            mapped(
                events["tf_op"], lambda op: None if op in ("", "XlaModule:") else op.rstrip(":")
            ),
            mapped(events["long_name"], lambda name: name if re.match(TF_OP, name) else None),
        ),
        "source": first_present(symbols["source"], events["source"]),
        "input_shapes": mapped(inputs, _shapes),
        "input_types": first_present(mapped(inputs, _types), result_types),
        "bytes": _bytes(events),
    }


def _modules(events: pd.DataFrame) -> "pd.Series":
    names, ids = events["xla_module"], events["program"]
    numbered = mapped_pairs(names, ids, lambda name, id_: [f"{name}({id_ % 2**64})"], ["name"])
    return first_present(numbered["name"], names)


def _symbols(modules: "pd.Series", ops: "pd.Series", programs: Mapping[str, bytes]) -> pd.DataFrame:
    table_of = cache(lambda module: _symbols_of(programs.get(module, b"")))

    def look_up(module: str, op: str) -> _Symbol:
        return table_of(module).get(innermost(op), _Symbol())

    return mapped_pairs(modules, ops, look_up, _Symbol._fields)


def _symbols_of(program: bytes) -> Mapping[str, _Symbol]:
    """Map each instruction to its symbol. A damaged program gives an empty map."""
    try:
        module = Hlo.FromString(program).module
    except DecodeError:
        return {}
    return {
        text(op.name): _Symbol(_name(op.origin), _source(op.origin, module.frames), _type(op.shape))
        for computation in module.computations
        for op in computation.instructions
    }


def _name(origin: Any) -> str | None:
    typed = origin.op_name and origin.op_type
    return text(origin.op_name + b":" + origin.op_type if typed else origin.op_name) or None


def _source(origin: Any, frames: Any) -> str | None:
    if origin.source_file:
        return f"{text(origin.source_file)}:{origin.source_line}"
    if not origin.stack_frame_id:
        return None
    try:
        location = frames.locations[frames.frames[origin.stack_frame_id - 1].location_id - 1]
        return f"{text(frames.file_names[location.file_name_id - 1])}:{location.line}"
    except IndexError:
        return None


def _type(shape: Any) -> str | None:
    return _ELEMENT_TYPES.get((shape.tuple_shapes or [shape])[0].element_type)


def _operands(instruction: str) -> str | None:
    return found[1] if (found := _HLO_OPERANDS.match(instruction)) else None


def _shapes(inputs: str) -> str:
    shapes = [re.findall(r"\d{1,18}", sizes) for _, sizes in _TENSOR.findall(inputs)]
    return json.dumps([[int(size) for size in shape] for shape in shapes])


def _types(inputs: str) -> str:
    return json.dumps([name for name, _ in _TENSOR.findall(inputs)])


def _bytes(events: pd.DataFrame) -> "pd.Series[int]":
    """Return the stated bytes, or else the size in the details of a copy or a fill."""
    details = first_present(events["memcpy_details"], events["memset_details"])
    found = map(_SIZE.search, details.cat.categories)
    sizes = np.array([*(int(size[1]) if size else -1 for size in found), -1])
    code, is_stated = details.cat.codes.to_numpy(), present(events, "bytes")
    rows = np.flatnonzero(is_stated | (sizes >= 0)[code])
    values = np.where(is_stated[rows], ints_at(events, "bytes", rows), sizes[code[rows]])
    return only_in(rows, values, len(events))
