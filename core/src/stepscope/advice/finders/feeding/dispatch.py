"""The finding `launch_bound`: the device waits while the host issues many small pieces of work."""

from functools import partial

import numpy as np

from stepscope.advice.evidence import Evidence
from stepscope.advice.finders.feeding.issuing import LONGEST_DISPATCH_NS, Issuing
from stepscope.advice.finders.stalls.set_up import set_up_of
from stepscope.advice.finders.subject import LEAST_SHARE, Proposal, Subject
from stepscope.model.columns import among, has_role, ints, narrow_ints, picked
from stepscope.model.links import final_launches
from stepscope.model.remedies import Remedy
from stepscope.model.terms import Term
from stepscope.model.vocabulary import (
    OPERATOR_ROLES,
    WORK_ROLES,
    EventType,
    Role,
)
from stepscope.replay.changes import Change
from stepscope.spans.sets import NO_LINK, Ints, Spans
from stepscope.support.wording import counted, duration

# If fewer launches come late, the host keeps up, and is only slow to get ahead.
_LATE_SHARE = 0.1
# If issuing is less of the time that the device waits, the Python between the operators is slow.
_ISSUING_SHARE = 0.1
# A longer gap between two queued kernels has a cause of its own.
_QUEUED_GAP_NS = 20_000
_IDLE = ("idle_ns", "idle_share")


def launch_bound(subject: Subject, optimizer: Proposal | None) -> Proposal | None:
    """Propose to capture the launches in graphs, leaving out what other findings cover."""
    if (issuing := Issuing.of(subject, optimizer.change.rows if optimizer else None)) is None:
        return None
    kernels, waited_ns = _starved(subject, issuing.stops)
    starved_ns = subject.a_step(waited_ns.sum())
    if not subject.is_much(max(starved_ns, issuing.time_ns)):
        return None
    least_ns = LEAST_SHARE * subject.step_ns
    # Where a stall or a first call outweighs it, dispatch is not what bounds the step.
    stalled_ns = issuing.stalled_ns + subject.time_of(set_up_of(subject).warm_up)
    shows = starved_ns > max(least_ns, stalled_ns)
    shows &= issuing.time_ns >= _ISSUING_SHARE * starved_ns
    shows &= len(kernels) >= _LATE_SHARE * len(issuing.launches)
    operators = Change(issuing.rows, 0, issuing.spared)
    python = issuing.with_python(issuing.longest_ns)
    is_whole = issuing.can_capture_steps()
    caveat = "It depends on how much of the Python between the operators a graph takes away. "
    caveat += (
        "The estimate takes it out, and the low end keeps it."
        if is_whole
        else "The estimate keeps it, as a loader or a sync amid the launches splits the step."
    )
    most = None
    if shows and not subject.is_brief:
        most = [operators, issuing.with_python(LONGEST_DISPATCH_NS), *_closer_kernels(subject)]
    tell = partial(_evidence, issuing, kernels) if shows else partial(_outlook, issuing)
    return Proposal(
        "launch_bound",
        subject.in_full(tell, starved_ns),
        operators,
        also=[python] if is_whole else (),
        least=[operators] if is_whole and shows else None,
        most=most,
        upper_bound=False,
        caveat=caveat,
        is_overhead=True,
        is_latent=not shows,
        remedies=_remedies(subject),
        command="launches --by name",
    )


def _closer_kernels(subject: Subject) -> list[Change]:
    """Take the usual gap between queued kernels out of their time, as a replay keeps each gap."""
    events, launch = subject.events, narrow_ints(subject.events, "launch")
    rows = np.flatnonzero(has_role(events, Role.KERNEL) & subject.in_steps & (launch != NO_LINK))
    rows = rows[~has_role(events, Role.GRAPH_LAUNCH)[launch[rows]]]
    rows = rows[~among(events, "type", [EventType.DEVICE_COLLECTIVES])[rows]]
    line = narrow_ints(events, "line")
    rows = rows[np.lexsort((subject.spans.start[rows], line[rows]))]
    spans = subject.spans[rows]
    gap_ns, time_ns = spans.start[1:] - spans.end[:-1], (spans.end - spans.start).sum()
    is_queued = subject.spans.end[launch[rows[1:]]] + _QUEUED_GAP_NS < spans.end[:-1]
    gap_ns = gap_ns[is_queued & (np.diff(line[rows]) == 0) & (gap_ns < _QUEUED_GAP_NS)]
    if not len(gap_ns) or time_ns <= 0:
        return []
    return [Change(rows, float(np.clip(1 - np.median(gap_ns) * len(rows) / time_ns, 0, 1)))]


def _remedies(subject: Subject) -> list[Remedy]:
    events = subject.events
    graphs = Remedy.GRAPHS
    if (has_role(events, Role.GRAPH_LAUNCH) & subject.in_steps).any():
        graphs = Remedy.WIDER_GRAPHS
    elif not subject.is_serving and subject.trace.terms.rows(events, Term.COMPILED_CALL).any():
        graphs = Remedy.GRAPHS_OF_COMPILED
    # An engine's batch is whatever its clients send.
    return [graphs] if subject.is_serving else [graphs, Remedy.LARGER_BATCH]


def _evidence(issuing: Issuing, kernels: Ints, starved_ns: float) -> Evidence:
    subject = issuing.subject
    events, spans = subject.events, subject.spans[kernels]
    late = np.zeros(len(events), bool)
    late[subject.operators_of(kernels)] = True
    late &= has_role(events, *OPERATOR_ROLES)
    # What another thread does for an operator is not in that operator's time.
    calls = final_launches(events)
    late[calls[calls != narrow_ints(events, "launch")]] = True
    took, idle = subject.in_words(issuing.time_ns), subject.in_words(starved_ns, _IDLE)
    count = subject.count_of(kernels, "late_kernels")
    of_all = subject.count_of(has_role(events, Role.KERNEL), "kernels")
    median_ns, batch = float(np.median(spans.end - spans.start)), _batch(subject)
    evidence = Evidence.of(
        f"The host issues work for {took}, and the device waits {idle} for launches: {count} of "
        f"{of_all} kernels come late, and run for a median of {duration(median_ns)}{batch}.",
        *(took, idle, count, of_all, batch),
        median_ns=median_ns,
    )
    if late.any():
        culprit = subject.culprit(late)
        evidence += Evidence.of(f" Most of the host's time is in {culprit}.", culprit)
    return evidence


def _outlook(issuing: Issuing, starved_ns: float) -> Evidence:
    subject = issuing.subject
    took, idle = subject.in_words(issuing.time_ns), subject.in_words(starved_ns, _IDLE)
    count = subject.count_of(issuing.launches)
    waits = f"waits {idle}" if starved_ns else "never waits"
    return Evidence.of(
        f"The host issues work for {took}, in {count} launches. As recorded, the device {waits} "
        "for them, and they can set the pace once the rest is faster.",
        *(took, count, idle),
    )


def _batch(subject: Subject) -> Evidence:
    """Word the size of a serving engine's largest step, which decides whether it gets a graph."""
    names = subject.steps["name"].unique() if subject.is_serving else ()
    batches = filter(None, map(subject.scope.hooks.describe_batch, names))
    tokens = max((one.tokens or 0 for one in batches), default=0)
    if not tokens:
        return Evidence()
    return Evidence.of(f", in steps of up to {counted(tokens, 'token')}", tokens=tokens)


def _starved(subject: Subject, stops: Spans) -> tuple[Ints, Ints]:
    """Return the kernels that an idle device waited for while the host dispatched, and the waits.

    Idle time after one of `stops`, such as a sync, is left out: faster launches would not
    help.
    """
    events, spans = subject.events, subject.spans
    work = np.flatnonzero(has_role(events, *WORK_ROLES))
    own = picked(events, ["device", "role", "type"], work)
    device, launch = ints(own, "device"), final_launches(events)[work]
    is_kernel = has_role(own, Role.KERNEL) & (launch != NO_LINK) & subject.in_steps[work]
    is_read = among(own, "type", [EventType.DEVICE_TO_HOST])
    stops = Spans(stops.start, np.maximum(stops.end, stops.start + 1)).union()
    kernels, times = [work[:0]], [work[:0]]
    for number in subject.trace.counted_devices:
        at = np.flatnonzero(device == number)
        at = at[np.argsort(spans.start[work[at]], kind="stable")]
        before, at = at[:-1], at[1:]
        free_ns = np.maximum.accumulate(spans.end[work[before]])
        waited_ns = np.minimum(spans.start[work[at]], spans.end[launch[at]]) - free_ns
        since_ns = np.where(launch[before] == NO_LINK, free_ns, spans.start[launch[before]])
        between = Spans(np.minimum(since_ns, free_ns), spans.start[work[at]])
        late = is_kernel[at] & ~is_read[before] & (waited_ns > 0)
        late &= (waited_ns <= LONGEST_DISPATCH_NS) & (stops.covered_within(between) == 0)
        kernels.append(work[at[late]])
        times.append(waited_ns[late])
    return np.concatenate(kernels), np.concatenate(times)
