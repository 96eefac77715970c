"""The line of Python behind a host event."""

import numpy as np
import pandas as pd

from stepscope.model.columns import among, codes, has_role, ints, spans_of, texts_at
from stepscope.model.frames import CALL_STACK, has_call_stacks, has_place, is_users
from stepscope.model.trace import Trace, arg_store
from stepscope.model.vocabulary import OPERATOR_ROLES, Role
from stepscope.timeline.nesting import climb, enclosing, follow
from stepscope.timeline.spans import NO_LINK, Ints, Spans


def sources_of(trace: Trace, rows: Ints) -> "pd.Series":
    """Return the source of each of these host events, null for NO_LINK."""
    events = trace.events
    spans = spans_of(events)
    # Frames and operators are timed apart, and may disagree at the edges.
    middle = follow(spans.start, rows) + follow(spans.end - spans.start, rows) // 2
    if has_role(events, Role.PYTHON_FRAME).any():
        return sources_at(trace, Spans(middle, middle), follow(ints(events, "line"), rows))
    return _from_call_stacks(trace, rows)


def sources_at(trace: Trace, spans: Spans, line: Ints) -> "pd.Series":
    """Return the innermost frame around each span that is the user's, else any with a file."""
    events = trace.events
    frames = events.loc[has_role(events, Role.PYTHON_FRAME), ["name", "line", "start_ns", "end_ns"]]
    frames["name"] = frames["name"].cat.remove_unused_categories()
    names = frames["name"].cat.categories.tolist()
    found = np.full(len(spans), NO_LINK)
    for test in (is_users, has_place):
        offered = frames[among(frames, "name", (name for name in names if test(name)))]
        around = enclosing(spans_of(offered), ints(offered, "line"), spans, line)
        found = np.where(found == NO_LINK, follow(codes(offered, "name"), around), found)
    return texts_at(found, [name.removeprefix("$") for name in names])


def _from_call_stacks(trace: Trace, rows: Ints) -> "pd.Series":
    """Before 2022, `with_stack` gave each operator its frames as text, innermost first."""
    events = trace.events
    if not has_call_stacks(events, arg_store(trace)):
        return texts_at(np.full(len(rows), NO_LINK), [])
    operators = climb(ints(events, "parent"), has_role(events, *OPERATOR_ROLES), rows)
    records = follow(ints(events, "record"), operators)
    stack, stacks = arg_store(trace).distinct(records, [CALL_STACK])
    return texts_at(stack, (_innermost(str(one).split(";")) for one in stacks[CALL_STACK]))


def _innermost(frames: list[str]) -> str | None:
    return next(filter(is_users, frames), None) or next(filter(has_place, frames), None)
