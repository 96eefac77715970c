"""What the names of step markers, Python frames and framework ops say."""

import re

import pandas as pd

from stepscope.model.args import ArgStore
from stepscope.model.columns import among, first_present, has_role, ints, mapped, matching, present
from stepscope.model.vocabulary import Role
from stepscope.spans.sets import Mask

NUMBERED_STEP = r"^ProfilerStep#\d+$"

CALL_STACK = "Call stack"
_COLLECTOR = ("Python GC", "<built-in function collect>", "$gc collect")
MODULE_PREFIX = "nn.Module: "
# PyTorch writes `train.py(12): main`, and XPlane `$train.py:12 main`.
_PLACED = re.compile(r"(?s)^(?P<path>.+)\(\d+\): |^\$(?P<file>.+):\d+ ")
_LIBRARY = re.compile(
    r"(^|[/\\])(torch|jax|jaxlib|tensorflow|keras|numpy|triton)[/\\]|"
    r"^(contextlib|functools|threading|typing|runpy)\.py$|^<frozen |^<string>$"
)

_PARAMETERS = re.compile(r"\[.*\]")


def without_step_number(name: str) -> str:
    return "ProfilerStep*" if re.match(NUMBERED_STEP, name) else name


def module_frames(events: pd.DataFrame) -> Mask:
    return has_role(events, Role.PYTHON_FRAME) & matching(events, "name", f"^{MODULE_PREFIX}")


def collector_frames(events: pd.DataFrame) -> Mask:
    return has_role(events, Role.PYTHON_FRAME) & among(events, "name", _COLLECTOR)


def has_call_stacks(events: pd.DataFrame, args: ArgStore) -> bool:
    """Whether operators have their frames as an arg, judged by a few of them."""
    records = ints(events, "record")[has_role(events, Role.OPERATOR)]
    return any(one.get(CALL_STACK) for one in args.get(records[:: len(records) // 16 + 1]))


def has_place(frame: str) -> bool:
    """Built-in functions and modules have no file and line."""
    return _PLACED.match(frame) is not None


def is_users(frame: str) -> bool:
    """Whether the frame lies in a file that is not the framework's."""
    found = _PLACED.match(frame)
    return found is not None and not _LIBRARY.search(found["path"] or found["file"])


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
