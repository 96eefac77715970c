"""The time for which each host event counts, and the waits that no call records.

Host communication counts only while nothing computes. A call or an operator does not count during a
stall that the profiler recorded, such as the loading of a kernel.
"""

import numpy as np
import pandas as pd

from stepscope.model.columns import among, codes, has_role, ints, narrow_ints, present, spans_of
from stepscope.model.nodes import Nodes, nodes_of
from stepscope.model.terms import Term, Terms
from stepscope.model.vocabulary import (
    CALL_ROLES,
    CATEGORIES,
    COLLECTIVE_ROLES,
    STALL_ROLES,
    WITH_THE_HOST,
    WORK_ROLES,
    EventType,
    Role,
)
from stepscope.spans.nesting import nearest, subtree_sums
from stepscope.spans.sets import NO_LINK, Ints, Mask, Spans
from stepscope.support.frozen import frozen

# A thread resumes promptly after an event if within this time, or this share of its silence.
PROMPTLY_NS, PROMPTLY = 100_000, 0.03
SHORTEST_WAIT_NS = 200_000
_LATEST_SHARE = 0.15
_LONG_NS, _LONG_IN_AN_OPERATOR_NS, _VERY_LONG_NS = 2_000_000, 5_000_000, 10_000_000
_OFTEN, _RARE = 3, 5
_OWN_CAUSES = (*CALL_ROLES, Role.DATA_LOADER, Role.HOST_COLLECTIVE, Role.GARBAGE_COLLECTION)
_STALLED = (*CATEGORIES["host_compute"], EventType.HOST_PREPARE)


@frozen(eq=False, repr=False)
class HostTime:
    """The events' spans, and `losses`: disjoint groups of events, each with the time it loses."""

    recorded: Spans
    losses: tuple[tuple[Mask, Spans], ...]

    @classmethod
    def of(cls, events: pd.DataFrame) -> "HostTime":
        spans, losses = spans_of(events), []
        if (communicates := communicates_on_host(events)).any():
            transfers = host_transfers(events)
            losses.append((transfers, computing_time(events)))
            losses.append((communicates & ~transfers, spans[communicates]))
        if (is_stall := stalls(events)).any():
            stalled = among(events, "type", _STALLED) & ~is_stall & ~communicates
            losses.append((stalled, spans[is_stall]))
        return cls(spans, tuple(losses))

    def spans(self, chosen: Mask | Ints) -> Spans:
        """Return the time in which any of the chosen events counts."""
        rows = np.flatnonzero(chosen) if chosen.dtype == bool else chosen
        found = self.recorded[:0]
        for losers, lost in self.losses:
            if (loses := losers[rows]).any():
                found = found.joined(self.recorded[rows[loses]].union().without(lost)[0])
                rows = rows[~loses]
        own = self.recorded[rows]
        return (own.joined(found) if len(found) else own).union()

    def pieces(self, rows: Ints) -> tuple[Ints, Spans]:
        """Return the row and the span of each piece that is left of these events."""
        of_pieces, found = rows[:0], self.recorded[:0]
        for losers, lost in self.losses:
            own, rows = rows[losers[rows]], rows[~losers[rows]]
            left, position = self.recorded[own].without(lost)
            of_pieces, found = np.r_[of_pieces, own[position]], found.joined(left)
        return np.r_[rows, of_pieces], self.recorded[rows].joined(found)


def stalls(events: pd.DataFrame) -> Mask:
    """Return the records of host stalls: loading kernels, profiler overhead or a full queue."""
    found = has_role(events, *STALL_ROLES)
    return found & present(events, "type") if found.any() else found


def communicates_on_host(events: pd.DataFrame) -> Mask:
    compiled = has_role(events, Role.OPERATOR) & among(events, "type", [EventType.HOST_TO_HOST])
    return has_role(events, Role.HOST_COLLECTIVE) | compiled


def stages_for_host(events: pd.DataFrame) -> Mask:
    """Return the copies by which a collective moves its data to or from the host."""
    if "copy_direction" not in events:
        return np.zeros(len(events), bool)
    return among(events, "copy_direction", (way.name.lower() for way in WITH_THE_HOST))


def host_transfers(events: pd.DataFrame) -> Mask:
    """Return the host's communication events, except those that only enqueue a device's."""
    found = communicates_on_host(events)
    if found.any():
        parent = narrow_ints(events, "parent")
        on_devices = among(events, "type", [EventType.DEVICE_COLLECTIVES])
        on_devices &= ~stages_for_host(events)
        launches = np.bincount(
            narrow_ints(events, "launch")[on_devices] + 1, minlength=len(events) + 1
        )
        found &= subtree_sums(parent, launches[1:]) == 0
        found &= nearest(parent, has_role(events, Role.COLLECTIVE_ANNOTATION)) == NO_LINK
    return found


def computing_operators(events: pd.DataFrame) -> Mask:
    """Return the operators, except those that issue or carry out a collective."""
    parent, communicates = narrow_ints(events, "parent"), communicates_on_host(events)
    issues = has_role(events, *COLLECTIVE_ROLES) | communicates
    around = subtree_sums(parent, issues.astype(np.int64)) > 0
    carries_out = has_role(events, Role.COLLECTIVE_OPERATOR) | _on_workers(events, communicates)
    found: Mask = has_role(events, Role.OPERATOR) & ~around
    found &= nearest(parent, carries_out) == NO_LINK
    return found


def _on_workers(events: pd.DataFrame, communicates: Mask) -> Mask:
    """Return the outermost communication events of threads with no steps or collective calls."""
    line = narrow_ints(events, "line")
    # A send on the thread that issued it encloses whatever that thread does next.
    issuers = np.unique(line[has_role(events, Role.COLLECTIVE_OPERATOR, Role.STEP_MARKER)])
    found: Mask = communicates & (narrow_ints(events, "parent") == NO_LINK)
    found[found] = ~np.isin(line[found], issuers)
    return found


def computing_time(events: pd.DataFrame) -> Spans:
    """Return when a device or an operator computes."""
    on_devices = has_role(events, *WORK_ROLES, Role.CONTEXT)
    on_devices &= among(events, "type", CATEGORIES["device_compute"])
    on_host = operator_time(events, computing_operators(events))
    return on_host.joined(spans_of(events)[on_devices]).union()


def operator_time(events: pd.DataFrame, operators: Mask) -> Spans:
    """Return when any of these operators runs, less their waits for a collective."""
    spans = spans_of(events)
    on_host = spans[operators].union()
    workers = spans[_on_workers(events, communicates_on_host(events))]
    if (on_host.covered_within(workers) >= SHORTEST_WAIT_NS).any():
        nodes = nodes_of(events, np.zeros(len(events), bool))
        _, waiting = collective_waits(events, nodes, operators)
        line = narrow_ints(events, "line")
        waited, of_waits = nodes.intervals(waiting), line[nodes.row[waiting]]
        on_host = spans[operators & ~np.isin(line, of_waits)]
        for thread in np.unique(of_waits):
            own = spans[operators & (line == thread)].union()
            on_host = on_host.joined(own.without(waited[of_waits == thread])[0])
    return on_host


@frozen(eq=False, repr=False)
class Silences:
    """The long intervals in which nothing starts or ends on a host thread. Each ends at a `node`.

    Silences between events of the same two names share a `place` in the program.
    """

    node: Ints
    spans: Spans
    place: Ints
    in_operator: Mask

    @classmethod
    def of(cls, events: pd.DataFrame, nodes: Nodes, around: Mask, chain: int = -1) -> "Silences":
        """Find the unexplained silences inside the events `around`, or on the thread `chain`."""
        node = nodes.lasting(SHORTEST_WAIT_NS)
        spans = spans_of(events)
        is_long = spans.end - spans.start >= SHORTEST_WAIT_NS  # only these can contain a silence
        has_own_cause = has_role(events, *_OWN_CAUSES, Role.OVERHEAD)
        has_own_cause |= among(events, "type", [EventType.HOST_COMPILE, EventType.HOST_WAIT_INPUT])
        has_own_cause |= has_role(events, Role.OPERATOR) & present(events, "family")  # it computes
        node = node[~nodes.lie_in(node, has_own_cause & is_long)]
        node = node[nodes.lie_in(node, around & is_long) | (nodes.chain_of(node) == chain)]
        name, is_marker = codes(events, "name"), has_role(events, Role.STEP_MARKER)
        before, after = (
            np.where(is_marker[rows], 0, name[rows].astype(np.int64) + 1)
            for rows in (nodes.row[node - 1], nodes.row[node])
        )
        place, _ = pd.factorize(before << 32 | after)
        in_operator = nodes.lie_in(node, has_role(events, Role.OPERATOR) & is_long)
        return cls(node, nodes.intervals(node), place, in_operator)

    def end_promptly(self, at: Ints, ended_ns: Ints) -> Mask:
        """Return whether each of the silences `at` ends close to its instant in `ended_ns`."""
        spans = self.spans[at]
        length_ns = spans.end - spans.start
        soon_ns = np.clip(PROMPTLY_NS, PROMPTLY * length_ns, _LATEST_SHARE * length_ns)
        found: Mask = abs(spans.end - ended_ns) <= soon_ns
        return found

    def are_waits(self, at: Ints, ended_ns: Ints) -> Mask:
        """Return which silences `at` waited for the event that ends at `ended_ns`.

        To rule out chance, half the silences at that place must end promptly, and those must be
        three or more, or last 2 ms in all (5 ms in an operator, which may be computing). For a
        silence of 10 ms or more that ends within 100 µs, a fifth of them is enough.
        """
        is_prompt = self.end_promptly(at, ended_ns)
        length_ns, hits = self.spans.end - self.spans.start, np.unique(at[is_prompt])
        count = np.bincount(self.place[hits], minlength=len(self.place))
        total_ns = np.bincount(self.place[hits], length_ns[hits], minlength=len(self.place))
        silences = np.bincount(self.place, minlength=len(self.place))
        is_usual = 2 * count >= silences
        place = self.place[at]
        least_ns = np.where(self.in_operator[at], _LONG_IN_AN_OPERATOR_NS, _LONG_NS)
        recurs = is_usual[place] & ((count[place] >= _OFTEN) | (total_ns[place] >= least_ns))
        is_long = (length_ns[at] >= _VERY_LONG_NS) & (_RARE * count >= silences)[place]
        is_long &= abs(self.spans.end[at] - ended_ns) <= PROMPTLY_NS
        found: Mask = is_prompt & (recurs | is_long)
        return found


def collective_waits(events: pd.DataFrame, nodes: Nodes, operators: Mask) -> tuple[Ints, Ints]:
    """Return the worker threads' collectives that an operator waited for, and each wait's node."""
    rows = nodes.rows_among(_on_workers(events, has_role(events, Role.HOST_COLLECTIVE)))
    rows = rows[np.argsort(ints(events, "end_ns")[rows], kind="stable")]
    spans, silences = spans_of(events)[rows], Silences.of(events, nodes, operators)
    # An end may be recorded a little after the thread has resumed, so both neighbours are tried.
    after = np.searchsorted(spans.end, silences.spans.end)
    position, at = np.r_[after - 1, after], np.tile(np.arange(len(after)), 2)
    at, position = (one[(position >= 0) & (position < len(rows))] for one in (at, position))
    # A collective that began in the second half of the silence did not cause it.
    middle_ns = (silences.spans.start + (silences.spans.end - silences.spans.start) // 2)[at]
    at, position = (one[spans.start[position] < middle_ns] for one in (at, position))
    waits = silences.are_waits(at, spans.end[position])
    return rows[position[waits]], silences.node[at[waits]]


def closure_ends(events: pd.DataFrame, steps: Ints, terms: Terms) -> Ints:
    """Return when each of these optimiser steps begins its update, which is after its closure.

    A closure runs the forward and the backward pass inside the step. Most steps have none.
    """
    spans = spans_of(events)
    whole = spans[steps]
    backward_ns = np.sort(spans.end[terms.rows(events, Term.BACKWARD_WRAPPER)])
    last_ns = np.r_[whole.start.min(initial=0), backward_ns][
        np.searchsorted(backward_ns, whole.end)
    ]
    found: Ints = np.maximum(whole.start, last_ns)
    return found
