"""The finding `python` in a trace with no stacks: the step's thread is silent between operators."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from stepscope.advice.evidence import Evidence
from stepscope.advice.finders.host.threads import Pauses, has_steps, known_work, others_working
from stepscope.advice.finders.subject import CAUSES_KEPT, Proposal, Subject, brief
from stepscope.model.columns import codes, has_role, ints, narrow_ints, present
from stepscope.model.names import is_compiled
from stepscope.model.remedies import Remedy
from stepscope.model.terms import Term
from stepscope.model.vocabulary import OPERATOR_ROLES, WORK_ROLES, Role
from stepscope.replay.changes import Change, Stretches
from stepscope.replay.gaps import between, sides_of, step_markers
from stepscope.replay.graph.syncs import lacks_syncs
from stepscope.spans.nesting import enclosing_among, follow, holds_at
from stepscope.spans.sets import NO_LINK, Ints, Mask
from stepscope.support.pandas_versions import array_of
from stepscope.support.wording import duration

# Calling an operator takes microseconds, and entering an optimiser or a backward pass more.
_SHORTEST_NS = 500_000
_LEAST_NS = 1_000_000  # of one place in a step
# If recorded work fills less of the step, the model may run where the profiler does not look.
_LEAST_RECORDED = 0.05
# With no steps, a gap that comes less often may be set-up.
_OFTEN = 3
_CAVEAT = "Nothing is recorded in that time, so it may also be native code, a sleep or I/O."


def slow_gaps(subject: Subject, threads: Ints) -> Iterator[tuple[float, Proposal]]:
    """Propose to take out the long gaps at one place: in an annotation, or between two events."""
    is_busy = known_work(subject) | present(subject.events, "type")
    if not (_may_have_gaps(subject, threads, is_busy) and (pauses := Pauses.of(subject))):
        return
    gaps = _gaps(subject, pauses, threads, is_busy)
    by_place = gaps.groupby("place")["time_ns"].sum().sort_values(ascending=False, kind="stable")
    by_place = by_place[by_place.index.isin(_lasting(subject, gaps))].head(CAUSES_KEPT)
    times = by_place.map(subject.a_step).items()
    slow = [
        (place, ns) for place, ns in times if ns >= _LEAST_NS and subject.is_much(ns, in_turn=True)
    ]
    for position, (place, time_ns) in enumerate(slow):
        own = gaps[gaps["place"] == place]
        took, where = subject.in_words(time_ns), _where(subject, own)
        if len(subject.windows) > (seen := own["window"].nunique()):
            where += subject.in_how_many_steps(seen)
        evidence = Evidence.of(f"Code outside operators takes {took} {where}.", took, where)
        for other, other_ns in slow[position + 1 :][:1]:
            second = Evidence.of(f"{duration(other_ns)} is ", time_ns=other_ns)
            second += _where(subject, gaps[gaps["place"] == other])
            evidence += Evidence.of(f" Another {second}.", next=second.facts)
        stretches = Stretches.of(pauses.graph.nodes, ints(own, "node"))
        proposal = Proposal(
            "python",
            evidence,
            Change(np.empty(0, np.int64), 0, stretches=stretches),
            caveat=_CAVEAT,
            remedies=[Remedy.RECORD_STACKS, Remedy.FASTER_FUNCTION],
            command="critical-path",
        )
        yield time_ns, proposal


def _may_have_gaps(subject: Subject, threads: Ints, is_busy: Mask) -> bool:
    """Tell cheaply whether the trace records the step's work, and long gaps in it."""
    events, line = subject.events, narrow_ints(subject.events, "line")
    is_operator = has_role(events, *OPERATOR_ROLES)
    shows_work = is_operator | (is_compiled(events) & is_busy & has_role(events, Role.ANNOTATION))
    gaps_ns = 0
    for thread in threads:
        if (shows_work & (line == thread)).any():
            free, _ = subject.windows.without(subject.spans[is_busy & (line == thread)])
            free = free[free.end - free.start >= _SHORTEST_NS]
            if subject.is_much(subject.a_step(free.covered()), in_turn=True):
                free, _ = free.without(others_working(subject, thread))
                gaps_ns += free[free.end - free.start >= _SHORTEST_NS].covered()
    if not subject.is_much(subject.a_step(gaps_ns), in_turn=True):
        return False
    # In one step the gap may be set-up. Between collectives, it may be a rank's unrecorded work.
    if len(subject.windows) > 1 and not has_role(events, Role.HOST_COLLECTIVE).any():
        return True
    computes = has_role(events, Role.OPERATOR, *WORK_ROLES)
    return subject.time_of(computes) >= _LEAST_RECORDED * subject.step_ns


def _gaps(subject: Subject, pauses: Pauses, threads: Ints, is_busy: Mask) -> pd.DataFrame:
    """Return each long gap's `node`, `window`, `time_ns` and `place`, and the words for it."""
    events, trace, nodes = subject.events, subject.trace, pauses.graph.nodes
    line = narrow_ints(events, "line")
    node = nodes.lasting(_SHORTEST_NS)
    node = node[pauses.own.end[node] - pauses.own.start[node] >= _SHORTEST_NS]
    node = node[np.isin(line[nodes.row[node]], threads) & ~nodes.lie_in(node, is_busy)]
    of_node, spans = line[nodes.row[node]], pauses.own[node]
    time_ns = subject.windows.covered_within(spans)
    is_own = time_ns >= _SHORTEST_NS
    for thread in threads:  # it may be waiting for the other thread
        beside_ns = others_working(subject, thread).covered_within(spans)
        is_own &= (of_node != thread) | (2 * beside_ns < spans.end - spans.start)
    if lacks_syncs(trace):  # a wait for the device would look just the same
        time_ns -= subject.spans[has_role(events, *WORK_ROLES)].covered_within(spans)
        is_own &= (time_ns >= _SHORTEST_NS) & (2 * time_ns >= spans.end - spans.start)
    if not has_steps(subject):
        work = subject.spans[has_role(events, *OPERATOR_ROLES) & np.isin(line, threads)]
        is_own &= (spans.start >= work.start.min(initial=np.iinfo(np.int64).max)) & (
            spans.end <= work.end.max(initial=0)
        )
    is_marker = step_markers(trace)
    labels = np.flatnonzero(has_role(events, Role.ANNOTATION) & ~is_marker)
    label = enclosing_among(labels, subject.spans, line, spans, of_node)
    is_own &= ~holds_at(trace.terms.rows(events, Term.OPTIMISER_CALL), label)  # see `optimizer`
    neighbours = between(trace, nodes, node)
    first, last = (nodes.row[one] for one in sides_of(nodes, node))
    named = follow(codes(events, "name"), label).astype(np.int64)
    table = pd.DataFrame(
        {
            "node": node,
            "window": subject.windows.most_overlapping(spans),
            "time_ns": time_ns,
            "place": np.where(label == NO_LINK, -1 - neighbours.cat.codes.astype("int64"), named),
            "label": array_of(events, "name").take(label, allow_fill=True),
            "between": neighbours,
            "first": np.where(is_marker[first], NO_LINK, first),
            "last": np.where(is_marker[last], NO_LINK, last),
            "fills_label": (nodes.row[node] == label) & (nodes.row[node - 1] == label),
        }
    )
    return table[is_own]


def _lasting(subject: Subject, gaps: pd.DataFrame) -> pd.Index:
    """Return the places whose gaps are no one-off cost of starting."""
    groups = gaps.groupby("place")
    if not has_steps(subject):
        time_ns = groups["time_ns"]
        lasts = (groups.size() >= _OFTEN) & (2 * time_ns.max() < time_ns.sum())
    else:
        lasts = groups["window"].max() >= min(len(subject.windows) - 1, 1)
    return lasts.index[lasts]


def _where(subject: Subject, gaps: pd.DataFrame) -> Evidence:
    """Say where the gaps of one place lie."""
    by_pair = gaps.groupby("between", observed=True)["time_ns"].sum()
    words, label = str(by_pair.idxmax()), gaps["label"].iloc[0]
    names, terms = array_of(subject.events, "name"), subject.trace.terms
    after, before = (
        None if row == NO_LINK else terms.without(Term.BACKWARD_WRAPPER, names[row])
        for row in gaps.loc[gaps["between"] == words, ["first", "last"]].iloc[0]
    )
    pair = Evidence.of(words, after=after, before=before)
    if pd.isna(label):
        return pair
    inside = Evidence.of(f"inside {brief(label)}", annotation=label)
    if gaps["fills_label"].all() or 2 * by_pair.max() <= by_pair.sum():
        return inside
    return inside + Evidence(f", {'mostly ' * (len(by_pair) > 1)}") + pair
