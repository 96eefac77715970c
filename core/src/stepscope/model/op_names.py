"""The parts of a TensorFlow or JAX op's name, such as `encoder/dense/MatMul:MatMul`."""

import re

import pandas as pd

from stepscope.model.columns import first_present, mapped, present
from stepscope.timeline.spans import Mask

_PARAMETERS = re.compile(r"\[.*\]")


def scopes_of(name: str) -> list[str]:
    return [scope for scope in _split(name)[0].split("/")[:-1] if scope]


def type_of(name: str) -> str:
    """Return the stated type, or else the last part of the path without its number."""
    path, stated = _split(name)
    return stated or re.sub(r"([_.]\d+)+$", "", path.rpartition("/")[2]) or name


def innermost(xla_op: str) -> str:
    """Return the last of nested XLA ops, which are written `outer::inner`."""
    return xla_op.rpartition("::")[2]


def without_program_id(xla_module: str) -> str:
    return re.sub(r"\(\d+\)$", "", xla_module)


def names_its_op(events: pd.DataFrame) -> Mask:
    return present(events, "framework_op") | present(events, "xla_op")


def op_types(events: pd.DataFrame) -> "pd.Series":
    """Return the type of each event's framework op, else of its XLA op. It needs those columns."""
    of_xla = mapped(events["xla_op"], lambda name: type_of(innermost(name)))
    # An op that only rearranges an argument is named after the argument, with no path.
    stated = mapped(
        events["framework_op"], lambda op: type_of(op) if re.search("[/:]", op) else None
    )
    return first_present(stated, of_xla, events["framework_op"])


def _split(name: str) -> tuple[str, str]:
    path, _, stated = _PARAMETERS.sub("", name).partition(":")
    return path, stated
