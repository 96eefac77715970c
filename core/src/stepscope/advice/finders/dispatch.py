"""The findings `launch_bound` and `optimizer`: the host issues many small pieces of work."""

import numpy as np

from stepscope.advice.finders.subject import Proposal, Subject
from stepscope.model.columns import among, has_role, ints, on_device
from stepscope.model.host_time import closure_ends, stalls
from stepscope.model.links import final_launches, hand_offs_of
from stepscope.model.names import collector_frames
from stepscope.model.terms import Term
from stepscope.model.vocabulary import (
    CATEGORIES,
    KERNEL_LAUNCH_ROLES,
    OPERATOR_ROLES,
    SYNC_ROLES,
    WORK_ROLES,
    EventType,
    Family,
    Role,
)
from stepscope.replay.changes import Change
from stepscope.spans.nesting import holds_at
from stepscope.spans.sets import NO_LINK, Ints, Mask, Spans
from stepscope.support.wording import duration

# A longer time between two launches is the host's own work, and not dispatch.
_LONGEST_DISPATCH_NS = 2_000_000
_MANY_PIECES = 10
# A fused optimiser's share of the time: it passes over its state once, and not several times.
_FUSED_SHARE = 0.5
_INTERRUPTIONS = (
    *(*SYNC_ROLES, Role.BLOCKING_COPY, Role.ALLOCATION, Role.FREE),
    *(Role.DATA_LOADER, Role.HOST_COLLECTIVE, Role.GARBAGE_COLLECTION),
)


def launch_bound(subject: Subject, optimizer: Proposal | None) -> Proposal | None:
    """Propose to take out operators' and launches' host time, except what other findings cover."""
    events, spans = subject.events, subject.spans
    interrupts = has_role(events, *_INTERRUPTIONS) | among(events, "type", CATEGORIES["compile"])
    interrupts |= stalls(events)
    if optimizer:
        interrupts |= _optimizer_steps(subject)
    collects = collector_frames(events, subject.trace.terms)
    kernels, starved_ns = _starved(subject, interrupts | collects)
    if not subject.is_much(time_ns := subject.a_step(starved_ns.sum())):
        return None
    is_launch = has_role(events, *KERNEL_LAUNCH_ROLES)
    is_launch[hand_offs_of(events)[0]] = True
    issues = on_device(events, None) & (is_launch | among(events, "type", [EventType.HOST_COMPUTE]))
    long = np.flatnonzero(issues & (spans.end - spans.start > _LONGEST_DISPATCH_NS))
    computing = long[spans[is_launch].covered_within(spans[long]) == 0]

    issues &= ~holds_at(issues, events["parent"].to_numpy())  # what is nested goes with its parent
    spared = np.r_[np.flatnonzero(interrupts), computing]
    change = Change(np.flatnonzero(issues), 0, spared)
    evidence = subject.evidence(
        lambda: _launch_evidence(subject, change.rows, spared, kernels, time_ns)
    )
    caveat = "It assumes that operators and launches take no time, and that Python keeps its own."
    return Proposal(
        "launch_bound", evidence, change, upper_bound=False, caveat=caveat, is_overhead=True
    )


def _launch_evidence(
    subject: Subject, issues: Ints, spared: Ints, kernels: Ints, time_ns: float
) -> str:
    events, spans = subject.events, subject.spans
    issuing_ns = subject.time_of(np.r_[issues, spared]) - subject.time_of(spared)
    late = np.zeros(len(events), bool)
    late[subject.operators_of(kernels)] = True
    late &= has_role(events, *OPERATOR_ROLES)
    # What another thread does for an operator is not in that operator's time.
    calls = final_launches(events)
    late[calls[calls != ints(events, "launch")]] = True
    most = f" Most of the host's time is in {subject.culprit(late)}." if late.any() else ""
    return (
        f"The host issues work for {subject.in_words(issuing_ns)}, and the device waits "
        f"{subject.in_words(time_ns)} for launches: {subject.count_of(kernels)} "
        f"of {subject.count_of(has_role(events, Role.KERNEL))} kernels come late, and run for a "
        f"median of {duration(float(np.median(spans.end[kernels] - spans.start[kernels])))}.{most}"
    )


def _starved(subject: Subject, interrupts: Mask) -> tuple[Ints, Ints]:
    """Return the kernels that an idle device waited for while the host dispatched, and the waits.

    Idle time after one of `interrupts`, such as a sync, is left out: faster launches would not
    help.
    """
    events, spans = subject.events, subject.spans
    work = np.flatnonzero(has_role(events, *WORK_ROLES))
    own = events[["device", "role", "type"]].take(work)
    device, launch = ints(own, "device"), final_launches(events)[work]
    is_kernel = has_role(own, Role.KERNEL) & (launch != NO_LINK) & subject.in_steps[work]
    is_read = among(own, "type", [EventType.DEVICE_TO_HOST])
    stops = spans[interrupts]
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
        late &= (waited_ns <= _LONGEST_DISPATCH_NS) & (stops.covered_within(between) == 0)
        kernels.append(work[at[late]])
        times.append(waited_ns[late])
    return np.concatenate(kernels), np.concatenate(times)


def unfused_optimizer(subject: Subject) -> Proposal | None:
    """Propose to fuse an optimiser step that runs many small kernels or operators."""
    events, spans = subject.events, subject.spans
    is_step = _optimizer_steps(subject)
    rows = np.flatnonzero(is_step)
    own, closures = _after_closures(subject, rows)
    steps = own.union()
    if not len(steps):
        return None
    launch, has_device = ints(events, "launch"), bool(subject.trace.devices)
    if has_device:
        pieces = np.flatnonzero((launch != NO_LINK) & ~among(events, "family", [Family.COLLECTIVE]))
        pieces = pieces[steps.containing(spans.start[launch[pieces]]) != NO_LINK]
    else:
        pieces = np.flatnonzero(has_role(events, Role.OPERATOR) & ~is_step)
        pieces = pieces[steps.containing(spans.start[pieces]) != NO_LINK]
    says_fused = subject.trace.terms.rows(events, Term.FUSED_OPTIMISER)
    is_fused = says_fused[pieces].any() or says_fused[is_step].any()
    host_ns = subject.a_step(steps.covered_within(subject.windows).sum())
    device_ns = subject.time_of(pieces) * has_device
    has_few = len(pieces) < _MANY_PIECES * len(steps)
    if is_fused or has_few or not subject.is_much(host_ns + device_ns):
        return None
    evidence = subject.evidence(
        lambda: (
            f"{subject.culprit(is_step)} runs {subject.count_of(pieces)} "
            f"{'kernels' if has_device else 'operators'} a step. "
            f"It takes {subject.in_words(host_ns)}"
            + (f" on the host, and {duration(device_ns)} on the device." if has_device else ".")
        )
    )
    change = Change(rows, _FUSED_SHARE, closures)
    if has_device:
        is_dispatch = host_ns <= _LONGEST_DISPATCH_NS * subject.a_step(len(pieces))
        factor = np.r_[
            np.full(len(rows), float(not is_dispatch)), np.full(len(pieces), _FUSED_SHARE)
        ]
        change = Change(np.r_[rows, pieces], factor, closures)
    caveat = "It assumes that a fused optimiser computes in half the time."
    return Proposal(
        "optimizer", evidence, change, upper_bound=False, caveat=caveat, is_overhead=has_device
    )


def _after_closures(subject: Subject, steps: Ints) -> tuple[Spans, Ints | None]:
    """Return the part of each optimiser step after its closure, and the calls in the closures."""
    events, spans = subject.events, subject.spans
    whole, start_ns = spans[steps], closure_ends(events, steps, subject.trace.terms)
    closures = Spans(whole.start, start_ns)[start_ns > whole.start].union()
    if not len(closures):
        return whole, None
    calls = np.flatnonzero(np.isin(ints(events, "parent"), steps))
    calls = calls[closures.containing(spans.start[calls]) != NO_LINK]
    # A label around the backward pass also holds the wait for the gradients' collectives.
    np.maximum.at(start_ns, np.searchsorted(steps, ints(events, "parent")[calls]), spans.end[calls])
    return Spans(start_ns, whole.end), calls


def _optimizer_steps(subject: Subject) -> Mask:
    events = subject.events
    named = subject.trace.terms.rows(events, Term.OPTIMISER_STEP)
    named |= among(events, "family", [Family.OPTIMISER])
    return named & has_role(events, Role.ANNOTATION, Role.OPERATOR)
