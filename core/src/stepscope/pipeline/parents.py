"""Links host events to their parents."""

import numpy as np
import pandas as pd

from stepscope.model.columns import has_role, ints, spans_of
from stepscope.model.diagnostics import Diagnostic
from stepscope.model.vocabulary import CALL_ROLES, OPERATOR_ROLES, TREE_ROLES, Role
from stepscope.timeline.nesting import follow, holds_at, nest_and_cross
from stepscope.timeline.spans import NO_LINK, Ints

_LAST = np.iinfo(np.int64).max


def link_parents(events: pd.DataFrame) -> tuple[pd.DataFrame, Diagnostic]:
    """Add `parent`, by containment on a thread. Python frames nest only in each other."""
    parent, crossed = _nested(events)
    is_operator, is_call = has_role(events, *OPERATOR_ROLES), has_role(events, *CALL_ROLES)
    late = np.flatnonzero(holds_at(is_operator, crossed) & (is_operator | is_call))
    own_id = ints(events, "external_id")
    cut = late[is_call[late] & (own_id[late] != NO_LINK) & (own_id[late] == own_id[crossed[late]])]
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
    spans, line = spans_of(events), ints(events, "line")
    # Equal spans are common at microsecond resolution. Ids count up as operators are entered,
    # and a call is always innermost.
    entered = np.where(has_role(events, *CALL_ROLES), _LAST, ints(events, "external_id", _LAST - 1))
    parent, crossed = np.full((2, len(events)), NO_LINK, np.int32)
    for roles in (TREE_ROLES, (Role.PYTHON_FRAME,)):
        rows = np.flatnonzero(has_role(events, *roles))
        rows = rows[np.argsort(entered[rows], kind="stable")]
        parent[rows], crossed[rows] = (
            follow(rows, found) for found in nest_and_cross(spans[rows], line[rows])
        )
    return parent.copy(), crossed
