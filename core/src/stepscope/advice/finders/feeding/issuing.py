"""The host's time for issuing work, and how much of it a graph would take away."""

from functools import cached_property

import numpy as np

from stepscope.advice.finders.stalls.set_up import set_up_of
from stepscope.advice.finders.subject import LEAST_SHARE, Subject
from stepscope.model.columns import among, codes, has_role, ints, ints_at, narrow_ints, on_device
from stepscope.model.host_time import stalls
from stepscope.model.links import hand_offs_of
from stepscope.model.names import collector_frames
from stepscope.model.terms import Term
from stepscope.model.vocabulary import (
    CATEGORIES,
    COLLECTIVE_ROLES,
    KERNEL_LAUNCH_ROLES,
    SYNC_ROLES,
    TREE_ROLES,
    WORK_ROLES,
    EventType,
    Role,
)
from stepscope.replay.changes import Change, Stretches
from stepscope.spans.nesting import climb, holds_at, lie_in, with_ancestors
from stepscope.spans.sets import NO_LINK, Ints, Mask, Spans
from stepscope.support.frozen import frozen

# A longer time between two launches is the host's own work, and not dispatch.
LONGEST_DISPATCH_NS = 2_000_000
# Fewer kernels or operators are a handful, which it does not pay to fuse or to capture.
MANY_PIECES = 10
# What takes this many times as long as is usual does something other than dispatch.
_UNUSUAL = 10
_WAITS = (*SYNC_ROLES, Role.BLOCKING_COPY)
_INTERRUPTIONS = (
    *(*_WAITS, Role.ALLOCATION, Role.FREE),
    *(Role.DATA_LOADER, Role.HOST_COLLECTIVE, Role.GARBAGE_COLLECTION),
)


@frozen(eq=False, repr=False, slots=False)
class Issuing:
    """The outermost operators and launch calls, as `rows` in order along each thread."""

    subject: Subject
    rows: Ints
    launches: Ints  # the calls that a graph could hold, in time order
    longest_ns: float  # a longer gap between two of `rows` is not just the Python that calls them
    interrupts: Mask  # the events that no graph holds
    stalled: Spans  # when an operator or a launch stood still

    @classmethod
    def of(cls, subject: Subject, optimizer: Ints | None) -> "Issuing | None":
        """Leave out the `optimizer`'s events. Return None if a step has a handful of launches."""
        events, spans = subject.events, subject.spans
        parent = narrow_ints(events, "parent")
        launch = narrow_ints(events, "launch")[has_role(events, Role.KERNEL) & subject.in_steps]
        if subject.a_step(len(launch)) < MANY_PIECES:
            return None
        interrupts = _interruptions(subject, optimizer)
        launches = np.flatnonzero(np.bincount(launch[launch != NO_LINK]))
        launches = launches[climb(parent, interrupts, launches) == NO_LINK]
        if subject.a_step(len(launches)) < MANY_PIECES:
            return None
        launches = launches[np.argsort(spans.start[launches], kind="stable")]
        usual_ns = float(np.median(np.diff(spans.start[launches])))
        longest_ns = min(_UNUSUAL * usual_ns, LONGEST_DISPATCH_NS)

        is_launch = has_role(events, *KERNEL_LAUNCH_ROLES)
        is_launch[hand_offs_of(events)[0]] = True
        issues = is_launch | among(events, "type", [EventType.HOST_COMPUTE])
        issues &= has_role(events, *TREE_ROLES) & on_device(events, None)
        long = np.flatnonzero(issues & (spans.end - spans.start > longest_ns))
        launches_some = spans[is_launch].covered_within(spans[long]) > 0
        holders, stalled = _stalls(subject, long[launches_some & ~interrupts[long]])
        if len(holders):  # the calls beside a stall are still dispatch, so only what holds it goes
            issues &= ~with_ancestors(parent, holders)
        is_outermost = issues & ~lie_in(parent, issues)
        # An operator that launches nothing and takes long computes on the host.
        idle = long[~launches_some]
        is_very_long = spans.end[idle] - spans.start[idle] > LONGEST_DISPATCH_NS
        interrupts[idle[is_very_long | is_outermost[idle]]] = True
        rows = np.flatnonzero(is_outermost)
        rows = rows[np.lexsort((spans.start[rows], ints_at(events, "line", rows)))]
        return cls(subject, rows, launches, longest_ns, interrupts, stalled)

    @cached_property
    def stops(self) -> Spans:
        return self.subject.spans[self.interrupts].joined(self.stalled)

    @cached_property
    def spared(self) -> Ints:
        """What keeps its time: the interruptions, and one launch for each graph, old or new."""
        events, start_ns = self.subject.events, self.subject.spans.start[self.launches]
        stops_before = np.searchsorted(np.sort(self.stops.start), start_ns)
        is_first = np.diff(stops_before, prepend=NO_LINK) != 0
        is_first |= np.diff(ints_at(events, "step", self.launches), prepend=NO_LINK) != 0
        stays = self.interrupts | has_role(events, Role.GRAPH_LAUNCH)
        stays[self.launches[is_first]] = True
        # A graph would wait for room in a full queue too.
        blocked = narrow_ints(events, "parent")[has_role(events, Role.FULL_QUEUE)]
        stays[blocked[blocked != NO_LINK]] = True
        # A graph that leaves out the optimiser's update leaves out its other calls too.
        of_optimizer = self.subject.trace.terms.rows(events, Term.OPTIMISER_CALL)
        if (of_optimizer & self.interrupts).any():
            stays |= of_optimizer
        return np.flatnonzero(stays)

    @cached_property
    def time_ns(self) -> float:
        """The time of `rows` in the mean step, less the interruptions."""
        return self._time_outside(self.subject.spans[self.rows], self.interrupts)

    @cached_property
    def stalled_ns(self) -> float:
        """The time in the mean step for which the stalls leave the devices idle."""
        if not len(self.stalled):
            return 0
        return self._time_outside(self.stalled, has_role(self.subject.events, *WORK_ROLES))

    def _time_outside(self, spans: Spans, others: Mask) -> float:
        left, _ = spans.union().without(self.subject.spans[others])
        return self.subject.a_step(left.covered_within(self.subject.windows).sum())

    def with_python(self, longest_ns: float) -> Change:
        """Take out each run of operators as a whole. A longer gap or a stop ends a run."""
        events, spans = self.subject.events, self.subject.spans[self.rows]
        gaps = Spans(spans.end[:-1], spans.start[1:])
        is_cut = (gaps.end - gaps.start > longest_ns) | (self.stops.covered_within(gaps) > 0)
        for column in ("line", "step"):
            is_cut |= np.diff(ints_at(events, column, self.rows)) != 0
        first, last = np.r_[True, is_cut][: len(spans)], np.r_[is_cut, True][: len(spans)]
        runs = Stretches.through(self.subject.spans, self.rows[first], self.rows[last])
        return Change(self.rows[:0], 0, self.spared, stretches=runs)

    def can_capture_steps(self) -> bool:
        """Tell whether most steps have no loader, and no wait for the device amid launches."""
        events, start_ns = self.subject.events, self.subject.spans.start
        step = ints(events, "step")
        after = np.searchsorted(start_ns[self.launches], start_ns[has_role(events, *_WAITS)])
        after = after[(after > 0) & (after < len(self.launches))]
        before, following = step[self.launches[after - 1]], step[self.launches[after]]
        loading = step[has_role(events, Role.DATA_LOADER) & self.subject.in_steps]
        return 2 * len(np.union1d(before[before == following], loading)) < len(self.subject.steps)


def _interruptions(subject: Subject, optimizer: Ints | None) -> Mask:
    events, terms = subject.events, subject.trace.terms
    found = has_role(events, *_INTERRUPTIONS) | stalls(events) | collector_frames(events, terms)
    found |= among(events, "type", CATEGORIES["compile"])
    found[set_up_of(subject).warm_up] = True
    if optimizer is not None:
        found[optimizer] = True
    if not subject.is_serving:  # as a rule, only engines capture their collectives
        found |= has_role(events, *COLLECTIVE_ROLES)
    return found & on_device(events, None)


def _stalls(subject: Subject, long: Ints) -> tuple[Ints, Spans]:
    """Return those of these sorted events that stood still, and when.

    That is for 2 ms, or unusually long for the event's name and for so long that it alone counts.
    """
    events, spans = subject.events, subject.spans
    # A graph's launch is slow by its size, and an operator with a sync may be waiting.
    long = long[~has_role(events, Role.GRAPH_LAUNCH)[long]]
    long = long[~np.isin(long, narrow_ints(events, "parent")[has_role(events, *_WAITS)])]
    if not len(long):
        return long, spans[:0]
    owner, silences = _silences(subject, long)
    still_ns, name = silences.end - silences.start, codes(events, "name")
    is_stall = still_ns > LONGEST_DISPATCH_NS
    # Each of these takes a share of all steps, so a thread has few of them.
    for at in np.flatnonzero(~is_stall & (still_ns >= LEAST_SHARE * subject.windows.covered())):
        alike = spans[name == name[owner[at]]]
        is_stall[at] = still_ns[at] > _UNUSUAL * np.median(alike.end - alike.start)
    return owner[is_stall], silences[is_stall]


def _silences(subject: Subject, rows: Ints) -> tuple[Ints, Spans]:
    """Return each stretch of these events with no other event inside it, and its event."""
    spans, parent = subject.spans, narrow_ints(subject.events, "parent")
    is_asked = np.zeros(len(parent), bool)
    is_asked[rows] = True
    inner = np.flatnonzero(holds_at(is_asked, parent))
    owner = np.r_[parent[inner], rows]
    # With each event's own ends put among those inside it, the two sorted lists pair up.
    since_ns = np.r_[spans.end[inner], spans.start[rows]]
    until_ns = np.r_[spans.start[inner], spans.end[rows]]
    return np.sort(owner), Spans(*(one[np.lexsort((one, owner))] for one in (since_ns, until_ns)))
