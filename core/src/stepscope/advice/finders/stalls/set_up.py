"""Set-up: the time that a program spends on compiling, and on the costs of its first calls.

`warm_up` and `compile` report it. Other findings leave it alone, as it is not the steady step's.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

from stepscope.advice.finders.stalls.first_calls import (
    FAR,
    SHORTEST_STALL_NS,
    SlowCalls,
    slow_first_calls,
    starts_cold,
)
from stepscope.advice.finders.subject import LEAST_SHARE, Subject
from stepscope.analysis.idle_time import shows_cause
from stepscope.model.columns import (
    among,
    codes,
    has_role,
    ints_at,
    listed_at,
    narrow_ints,
    on_device,
    spans_of,
)
from stepscope.model.compiling import lie_within
from stepscope.model.terms import Term
from stepscope.model.trace import Trace, complete
from stepscope.model.vocabulary import (
    CALL_ROLES,
    MATRIX_FAMILIES,
    OPERATOR_ROLES,
    TREE_ROLES,
    Role,
)
from stepscope.spans.nesting import holds_at
from stepscope.spans.sets import NO_LINK, Ints, Mask, Spans
from stepscope.support.frozen import frozen
from stepscope.support.memo import OnceForEach
from stepscope.support.pandas_versions import array_of

# The kinds of cost that the core tells by their form. `Term.SET_UP` names these and others.
TUNING, CAPTURE, GROWTH = "tuning", "capture", "growth"
# A label that is nearly all capture stands for it, and so brings the Python between the calls.
_NEARLY_ALL = 0.8
_TIMED_TRIES = 2


@frozen(eq=False, repr=False)
class SetUp:
    """A rank's set-up, as rows of its events."""

    compiles: Ints  # a compiler's events, the nested ones too
    costs: dict[str, Ints]  # by kind, the events that a warm run does not have at all
    slow: SlowCalls  # the calls that it has too, but shorter

    @property
    def warm_up(self) -> Ints:
        return np.concatenate([self.slow.rows, *self.costs.values()])


@OnceForEach
def in_set_up(subject: Subject) -> Mask:
    """Return which events lie in compile or warm-up time. The result is shared, and read-only.

    Those are the events of the set-up, all inside them on their threads, the device work that a
    compiler or a tuner launched, and the operators and calls that are mostly set-up.
    """
    set_up, found = set_up_of(subject), np.zeros(len(subject.events), bool)
    if len(rows := np.r_[set_up.compiles, set_up.warm_up]):
        found[inside(subject, rows)] = found[_held_up_by(subject, rows)] = True
        tuning = set_up.costs.get(TUNING, rows[:0])
        found[launched_in(subject, np.r_[set_up.compiles, tuning])] = True
    found.flags.writeable = False
    return found


def inside(subject: Subject, outer: Ints) -> Ints:
    """Return these host events, and all that lie in them on their threads."""
    if not len(outer):
        return outer
    found = lie_within(subject.events, np.arange(len(subject.events)), outer)
    found[outer] = True
    return np.flatnonzero(found)


def launched_in(subject: Subject, outer: Ints) -> Ints:
    """Return the device work that was launched inside these host events."""
    if not len(outer):
        return outer
    launch = narrow_ints(subject.events, "launch")
    work = np.flatnonzero(launch != NO_LINK)
    return work[lie_within(subject.events, launch[work], outer)]


def _held_up_by(subject: Subject, rows: Ints) -> Ints:
    """Return the operators and calls that spend most of their time in these events."""
    events, spans = subject.events, subject.spans
    line = narrow_ints(events, "line")
    # A record of the runtime lies on a line of its own, and has the call as its parent.
    parent = ints_at(events, "parent", rows)
    held = np.where(parent == NO_LINK, line[rows], line[parent])
    calls = np.flatnonzero(has_role(events, *OPERATOR_ROLES, *CALL_ROLES) & np.isin(line, held))
    own = spans[calls]
    return calls[2 * spans[rows].covered_within(own) > own.end - own.start]


def by_meaning(trace: Trace, term: Term, rows: Ints) -> dict[str, Ints]:
    """Split rows by what a term says of their names. Rows with no meaning are left out."""
    if not len(rows):
        return {}
    events = trace.shared_events
    distinct, position = np.unique(codes(events, "name")[rows], return_inverse=True)
    names = listed_at(array_of(events, "name").categories, distinct)
    meant = np.array([trace.terms.meaning(term, name) or "" for name in names], object)
    return {str(one): rows[(meant == one)[position]] for one in dict.fromkeys(meant) if one}


def starting_workers(subject: Subject) -> Ints:
    """Return the frames in which a loader starts its workers, for the first time or again."""
    rows = np.flatnonzero(has_role(subject.events, Role.PYTHON_FRAME))
    rows = rows[subject.spans.end[rows] - subject.spans.start[rows] >= SHORTEST_STALL_NS]
    return by_meaning(subject.trace, Term.SET_UP, rows).get("workers", rows[:0])


@OnceForEach
def set_up_of(subject: Subject) -> SetUp:
    """Return the set-up of the whole trace, so that it does not depend on the selected steps."""
    trace, events, spans = subject.trace, subject.events, subject.spans
    is_compile = shows_cause(trace, "compile") & ~has_role(events, Role.CONTEXT)
    windows = spans_of(trace.shared_steps)[complete(trace)]
    slow = SlowCalls(*np.empty((2, 0), np.int64))
    if not len(windows):
        return SetUp(np.flatnonzero(is_compile), {}, slow)
    unusual = partial(_in_unusual_steps, spans, windows)
    costs = {kind: unusual(rows) for kind, rows in _recorded_costs(subject, is_compile).items()}
    recorded = np.concatenate([slow.rows, *costs.values()])
    is_compile[recorded] = False
    if starts_cold(trace):
        explained = is_compile | shows_cause(trace, "gc") | shows_cause(trace, "profiler")
        explained |= has_role(events, Role.HOST_COLLECTIVE, Role.FULL_QUEUE)
        explained[recorded] = True
        shown = np.r_[recorded, np.flatnonzero(is_compile)]
        least_ns = LEAST_SHARE * (windows.end[0] - windows.start[0])
        slow = slow_first_calls(trace, windows, explained, least_ns - spans[shown].covered())
        is_cold = spans[np.r_[shown, slow.rows]].covered() >= least_ns
        # In a single step, only other first-call costs tell growth from what each step does.
        if len(windows) > 1 or is_cold:
            costs[GROWTH] = _first_growth(subject, windows, slow.rows)
    costs = {kind: rows for kind, rows in costs.items() if len(rows)}
    return SetUp(np.flatnonzero(is_compile), costs, slow)


def _unusual_steps(spans: Spans, windows: Spans) -> Mask:
    """Return the steps with far more of these spans than three in four have, or the only step."""
    time_ns = spans.covered_within(windows)
    usual_ns = np.sort(time_ns)[3 * (len(windows) - 1) // 4] if len(windows) > 1 else 0
    found: Mask = time_ns > FAR * usual_ns
    return found


def _in_unusual_steps(spans: Spans, windows: Spans, rows: Ints) -> Ints:
    """Return the rows of a cost, but not where it recurs."""
    own = spans[rows]
    return rows[windows[_unusual_steps(own, windows)].covered_within(own) > 0]


def _recorded_costs(subject: Subject, is_compile: Mask) -> dict[str, Ints]:
    """Return the events that are set-up by their name or their form, outside all compilers."""
    trace, events, spans = subject.trace, subject.events, subject.spans
    is_long = (spans.end - spans.start >= SHORTEST_STALL_NS) & on_device(events, None)
    found = by_meaning(trace, Term.SET_UP, np.flatnonzero(is_compile | is_long))
    for kind, rows in (
        (TUNING, _searches(events)),
        *((CAPTURE, one) for one in _captures(subject)),
    ):
        if len(rows):
            found[kind] = np.r_[found.get(kind, rows[:0]), rows]
    if not found:
        return found
    compilers = np.setdiff1d(np.flatnonzero(is_compile), np.concatenate(list(found.values())))
    parent = narrow_ints(events, "parent")

    def outside(rows: Ints) -> Ints:
        is_inner = lie_within(events, rows, compilers) | lie_within(events, parent[rows], compilers)
        return rows[~is_inner]

    return {kind: outside(rows) for kind, rows in found.items()}


def _searches(events: pd.DataFrame) -> Ints:
    """Return the matrix operators that time their kernels, as a search for an algorithm does."""
    around = narrow_ints(events, "parent")[has_role(events, Role.EVENT_SYNC, Role.DEVICE_SYNC)]
    rows, waits = np.unique(around[around != NO_LINK], return_counts=True)
    is_matrix = among(events, "family", MATRIX_FAMILIES) & has_role(events, Role.OPERATOR)
    found: Ints = rows[(waits >= _TIMED_TRIES) & is_matrix[rows]]
    return found


def _captures(subject: Subject) -> Iterator[Ints]:
    """Yield for each thread that captures graphs the calls of its captures."""
    events, spans = subject.events, subject.spans
    line, parent = narrow_ints(events, "line"), narrow_ints(events, "parent")
    is_begin, is_end = has_role(events, Role.CAPTURE_BEGIN), has_role(events, Role.CAPTURE_END)
    for number in np.unique(line[is_end]):
        own = np.flatnonzero((line == number) & has_role(events, *TREE_ROLES))
        own = own[np.argsort(spans.start[own], kind="stable")]
        edges = own[(is_begin | is_end)[own]]
        is_pair = is_begin[edges[:-1]] & is_end[edges[1:]]
        captures = Spans(spans.start[edges[:-1][is_pair]], spans.end[edges[1:][is_pair]])
        length_ns = (spans.end - spans.start)[own].clip(min=1)
        is_in = captures.covered_within(spans[own]) >= _NEARLY_ALL * length_ns
        rows = own[is_in & ~has_role(events, Role.STEP_MARKER)[own]]
        yield rows[~np.isin(parent[rows], rows)]


def _first_growth(subject: Subject, windows: Spans, slow: Ints) -> Ints:
    """Return the allocator's calls in the first steps, if later ones have next to none."""
    rows = np.flatnonzero(shows_cause(subject.trace, "allocation"))
    if not len(rows):
        return rows
    is_leading = np.logical_and.accumulate(_unusual_steps(subject.spans[rows], windows))
    rows = rows[holds_at(is_leading, windows.containing(subject.spans.start[rows]))]
    return np.setdiff1d(rows, slow)
