"""The `gaps` table: each stretch in which a device did no work, and what the host was doing."""

import numpy as np
import pandas as pd

from stepscope.analysis.call_tree import sources_at
from stepscope.analysis.idle_time import CAUSES, HOST_CAUSES, IdleTime, idle_time, shows_cause
from stepscope.analysis.tabulation import finished, largest_first
from stepscope.hooks.analysis import Analysis, Scope
from stepscope.model.columns import has_role, ints, spans_of, texts_of
from stepscope.model.trace import Trace
from stepscope.model.vocabulary import TREE_ROLES, Role
from stepscope.spans.nesting import enclosing_among, follow
from stepscope.spans.sets import NO_LINK, Ints, Spans
from stepscope.support.pandas_versions import table_of

_NUMBERS = ["device", "step", "start_ns", "end_ns", "duration_ns", "cause", "cause_ns"]
_LINKS = ["before", "after"]


def gaps(trace: Trace, scope: Scope) -> pd.DataFrame:
    """Return each stretch in which a device did no work, with its main cause.

    Only time inside the steps' windows counts, so the durations add up to the idle time. A gap that
    reaches over several steps is listed in the step that has most of it.
    """
    return _described(trace, _measured(trace, scope)).drop(columns="end_ns")


def longest_gaps(trace: Trace, scope: Scope, most: int) -> pd.DataFrame:
    """Return the longest rows of `gaps`, the longest first, each with its `end_ns`."""
    table = _measured(trace, scope)
    longest = np.argsort(-ints(table, "duration_ns"), kind="stable")[:most]
    return _described(trace, table.iloc[longest].reset_index(drop=True))


def _measured(trace: Trace, scope: Scope) -> pd.DataFrame:
    steps = trace.steps[scope.holds(trace.steps)]
    parts = [_joined(found, ints(steps, "step")) for found in idle_time(trace, spans_of(steps))]
    columns = np.hstack([np.empty((len(_NUMBERS + _LINKS), 0), np.int64), *parts])
    return table_of(dict(zip(_NUMBERS + _LINKS, columns, strict=True)))


def _described(trace: Trace, table: pd.DataFrame) -> pd.DataFrame:
    """Name the gaps' causes and the work around them, and add what the host was doing."""
    events, spans = trace.events, spans_of(table)
    culprit = _culprits(trace, spans, ints(table, "cause"))
    next_launch = follow(ints(events, "launch"), ints(table, "after"))
    last_launch = follow(ints(events, "launch"), ints(table, "before"))
    on_thread = np.select([culprit >= 0, next_launch >= 0], [culprit, next_launch], last_launch)
    line = follow(ints(events, "line"), on_thread)
    # If no event of the cause fills half the gap, name the call that spans its middle half.
    quarter = (spans.end - spans.start) // 4
    middle = Spans(spans.start + quarter, spans.end - quarter)
    host = np.flatnonzero(has_role(events, *TREE_ROLES) & ~has_role(events, Role.STEP_MARKER))
    around = enclosing_among(host, spans_of(events), ints(events, "line"), middle, line)
    short = (culprit == NO_LINK) | (_overlaps(spans_of(events), culprit, spans) < 2 * quarter)
    doing = np.where(short & (around != NO_LINK), around, culprit)
    return finished(
        table.assign(
            cause=pd.Categorical.from_codes(ints(table, "cause"), pd.Index(CAUSES)),
            **{link: texts_of(events, "name", ints(table, link)) for link in _LINKS},
            host=texts_of(events, "name", doing),
            source=sources_at(trace, middle, line),
        )
    )


def _joined(idle: IdleTime, step_numbers: Ints) -> Ints:
    """Return the _NUMBERS and _LINKS of the gaps, each summed over its pieces."""
    first = np.flatnonzero(np.diff(idle.gap, prepend=NO_LINK))
    count = np.diff(first, append=len(idle.gap))
    longest, shared = first.copy(), np.flatnonzero(np.repeat(count > 1, count))
    pieces, gap = idle.pieces[shared], idle.gap[shared]
    by_length = shared[np.lexsort((pieces.start - pieces.end, gap))]
    longest[count > 1] = by_length[np.diff(gap, prepend=NO_LINK) > 0]
    by_cause = np.add.reduceat(idle.by_cause, first)
    return np.array(
        [
            np.full(len(first), idle.device),
            step_numbers[idle.window[longest]],
            idle.pieces.start[first],
            idle.pieces.end[first + count - 1],
            by_cause.sum(axis=1),
            by_cause.argmax(axis=1),
            by_cause.max(axis=1),
            idle.before[first],
            idle.after[first],
        ]
    )


def _culprits(trace: Trace, gaps: Spans, cause: Ints) -> Ints:
    """Return the host event of each gap's cause that overlaps it most, or NO_LINK."""
    found, spans = np.full(len(gaps), NO_LINK), spans_of(trace.events)
    for name in HOST_CAUSES:
        if (own := cause == CAUSES.index(name)).any():
            rows = np.flatnonzero(shows_cause(trace, name))
            found[own] = follow(rows, spans[rows].most_overlapping(gaps[own]))
    return found


def _overlaps(spans: Spans, rows: Ints, gaps: Spans) -> Ints:
    start, end = follow(spans.start, rows), follow(spans.end, rows)
    overlap: Ints = np.minimum(end, gaps.end) - np.maximum(start, gaps.start)
    return overlap


GAPS = Analysis(
    "gaps",
    "The longest idle gaps, the work around them, and what the host was doing.",
    gaps,
    combine=largest_first("duration_ns"),
    needs=("no_sync_calls", "no_stacks", "gaps_in_replays"),
    reads="events",
)
