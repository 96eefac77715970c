"""Links host events to their parents, and device work to the calls that launched it."""

import numpy as np
import pandas as pd

from stepscope.model.columns import has_role, ints, spans_of
from stepscope.model.diagnostics import Diagnostic
from stepscope.model.links import match_ids
from stepscope.model.vocabulary import CALL_ROLES, TREE_ROLES, WORK_ROLES, Role
from stepscope.timeline.nesting import nest_among
from stepscope.timeline.spans import NO_LINK


def link_parents(events: pd.DataFrame) -> pd.DataFrame:
    """Add `parent`, by containment on a thread. Python frames nest only in each other."""
    spans, line = spans_of(events), ints(events, "line")
    # Equal spans are common at microsecond resolution. Ids count up as operators are entered,
    # and a call is always innermost.
    last = np.iinfo(np.int64).max
    entered = np.where(has_role(events, *CALL_ROLES), last, ints(events, "external_id", last - 1))
    parent = np.full(len(events), NO_LINK, np.int32)
    for roles in (TREE_ROLES, (Role.PYTHON_FRAME,)):
        rows = np.flatnonzero(has_role(events, *roles))
        rows = rows[np.argsort(entered[rows], kind="stable")]
        parent[rows] = nest_among(rows, spans, line)
    return events.assign(parent=parent)


def link_launches(events: pd.DataFrame) -> tuple[pd.DataFrame, list[Diagnostic]]:
    """Add `launch`, by correlation id. All the work of a replayed graph shares one call."""
    correlation, start_ns = ints(events, "correlation"), ints(events, "start_ns")
    has_id = events["correlation"].notna().to_numpy()
    is_call = has_role(events, *CALL_ROLES) & has_id
    calls = np.flatnonzero(is_call)
    # A runtime call and the driver call inside it are one launch.
    around = ints(events, "parent")[calls]
    inner = (around != NO_LINK) & is_call[around] & (correlation[around] == correlation[calls])
    calls = calls[~inner]
    work = np.flatnonzero(has_role(events, *WORK_ROLES) & has_id)

    launch = np.full(len(events), NO_LINK, np.int32)
    launch[work], ambiguous = match_ids(
        work, correlation[work], calls, correlation[calls], start_ns
    )
    return events.assign(launch=launch), [
        Diagnostic(
            "ambiguous_links",
            ambiguous,
            "Device events share their correlation id with several calls, as when traces are "
            "merged. Each is linked to the latest call before it. Load the original files instead.",
        )
    ]
