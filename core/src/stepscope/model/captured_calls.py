"""The call stack under which a replayed graph's kernel was captured.

The kernel holds it as a JSON list, outermost call first. Exports store that, so its form is fixed.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
import numpy as np
import pandas as pd

from stepscope.model.args import Args, as_json
from stepscope.model.vocabulary import Role
from stepscope.spans.sets import NO_LINK, Ints
from stepscope.support.frozen import frozen
from stepscope.support.pandas_versions import TEXT

CAPTURED_CALLS = "captured_calls"


class CapturedCall(msgspec.Struct, omit_defaults=True):
    """One call of such a stack. `id` tells apart the calls of one capture."""

    id: int
    name: str
    role: str
    family: str | None = None
    input_shapes: str | None = None
    input_types: str | None = None
    args: dict[str, Any] = {}


@frozen(eq=False)
class Template:
    """Several stacks merged into a tree. `leaves` has each stack's innermost call, or NO_LINK."""

    calls: pd.DataFrame
    args: list[Args]
    parent: Ints
    leaves: Ints


def as_text(calls: Sequence[CapturedCall]) -> str:
    return as_json(calls).decode()


def template_of(texts: Iterable[str], with_modules: bool) -> Template:
    """Merge stacks, given as text, into one tree. Python frames stay only `with_modules`."""
    place_of: dict[tuple[int, int, str], int] = {}
    calls: list[CapturedCall] = []
    leaves = []
    for text in texts:
        place = NO_LINK
        for call in msgspec.json.decode(text, type=list[CapturedCall]):
            if with_modules or call.role != Role.PYTHON_FRAME:
                place = place_of.setdefault((place, call.id, call.name), len(place_of))
                calls += [call] if place == len(calls) else []
        leaves.append(place)
    columns = ["name", "role", "family", "input_shapes", "input_types"]
    table = [[getattr(call, column) for column in columns] for call in calls]
    return Template(
        pd.DataFrame(table, columns=columns, dtype=TEXT).astype("category"),
        [call.args for call in calls],
        np.array([parent for parent, _, _ in place_of], np.int64),
        np.array(leaves, np.int64),
    )
