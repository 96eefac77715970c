"""What the compiled programs in a file say of each of their ops."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from google.protobuf.message import DecodeError

from stepscope.readers.xplane.messages import Hlo
from stepscope.readers.xplane.space import PackedPlane, text

_ELEMENT_TYPES = {
    2: "s8",
    10: "f16",
    11: "f32",
    12: "f64",
    16: "bf16",
    19: "f8e5m2",
    20: "f8e4m3fn",
}


class Symbol(NamedTuple):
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


def symbols_of(program: bytes) -> Mapping[str, Symbol]:
    """A damaged program has none. Its kernels then keep the names in their own stats."""
    try:
        module = Hlo.FromString(program).module
    except DecodeError:
        return {}
    return {
        text(op.name): Symbol(_name(op.origin), _source(op.origin, module.frames), _type(op.shape))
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
