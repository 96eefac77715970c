"""What the names of Python frames say."""

import re

import pandas as pd

from stepscope.model.args import ArgStore
from stepscope.model.columns import among, has_role, ints, matching
from stepscope.model.vocabulary import Role
from stepscope.timeline.spans import Mask

CALL_STACK = "Call stack"
_COLLECTOR = ("Python GC", "<built-in function collect>", "$gc collect")
MODULE_PREFIX = "nn.Module: "
# PyTorch writes `train.py(12): main`, and XPlane `$train.py:12 main`.
_PLACED = re.compile(r"(?s)^(?P<path>.+)\(\d+\): |^\$(?P<file>.+):\d+ ")
_LIBRARY = re.compile(
    r"(^|[/\\])(torch|jax|jaxlib|tensorflow|keras|numpy|triton)[/\\]|"
    r"^(contextlib|functools|threading|typing|runpy)\.py$|^<frozen |^<string>$"
)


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
