"""Links host events to their parents."""

import numpy as np
import pandas as pd

from stepscope.model.columns import has_role, ints, spans_of
from stepscope.model.diagnostics import Diagnostic
from stepscope.model.vocabulary import CALL_ROLES, OPERATOR_ROLES, TREE_ROLES, Role
from stepscope.timeline.nesting import follow, holds_at, nest_and_cross
from stepscope.timeline.spans import NO_LINK, Ints, Mask, narrowed

_LAST = np.iinfo(np.int64).max


def link_parents(events: pd.DataFrame) -> tuple[pd.DataFrame, Diagnostic]:
    """Add `parent`, by containment on a thread. Python frames nest only in each other."""
    parent, crossed = _nested(events)
    is_operator, is_call = has_role(events, *OPERATOR_ROLES), has_role(events, *CALL_ROLES)
    late = np.flatnonzero(holds_at(is_operator, crossed) & (is_operator | is_call))
    own_id, outer_id = (
        ints(events[["external_id"]].take(rows), "external_id") for rows in (late, crossed[late])
    )
    cut = late[is_call[late] & (own_id != NO_LINK) & (own_id == outer_id)]
    if len(cut):
        end_ns = ints(events, "end_ns").copy()
        end_ns[cut] = end_ns[crossed[cut]]
        events = events.assign(end_ns=end_ns)
        parent, _ = _nested(events)
    return events.assign(parent=parent), Diagnostic(
        "outlasts_parent",
        len(late),
        "Events start inside an operator and end after it. A call that has that operator's id is "
        "cut at its end and stays its child. Any other counts beside it, so their host times "
        "overlap.",
    )


def _nested(events: pd.DataFrame) -> tuple[Ints, Ints]:
    spans, line = spans_of(events), narrowed(events["line"].to_numpy())
    parent, crossed = (np.full(len(events), NO_LINK, np.int32) for _ in range(2))
    for roles in (TREE_ROLES, (Role.PYTHON_FRAME,)):
        rows = _as_entered(events, has_role(events, *roles))
        parent[rows], crossed[rows] = (
            follow(rows, found) for found in nest_and_cross(spans[rows], line[rows])
        )
    return parent, crossed


def _as_entered(events: pd.DataFrame, wanted: Mask) -> Ints:
    """Equal spans are common at microsecond resolution. Ids count up as operators are entered,
    and a call is always innermost."""
    is_call = has_role(events, *CALL_ROLES)
    others = np.flatnonzero(wanted & ~is_call)
    entered = ints(events[["external_id"]].take(others), "external_id", _LAST)
    rows = others[np.argsort(entered, kind="stable")], np.flatnonzero(wanted & is_call)
    return np.concatenate(rows, dtype=np.int32)
