"""The finding `optimizer`: the update of the weights is made of many small pieces of work."""

import numpy as np

from stepscope.advice.evidence import Evidence
from stepscope.advice.finders.feeding.issuing import LONGEST_DISPATCH_NS, MANY_PIECES
from stepscope.advice.finders.subject import Proposal, Subject
from stepscope.model.columns import among, has_role, ints_at, narrow_ints
from stepscope.model.host_time import closure_ends
from stepscope.model.remedies import Remedy
from stepscope.model.terms import Term
from stepscope.model.vocabulary import Family, Role
from stepscope.replay.changes import Change
from stepscope.spans.nesting import holds_at
from stepscope.spans.sets import NO_LINK, Ints, Mask, Spans
from stepscope.support.wording import duration

# A fused optimiser's share of the time: it passes over its state once, and not several times.
_FUSED_SHARE = 0.5


def unfused_optimizer(subject: Subject) -> Proposal | None:
    """Propose to fuse an optimiser step that runs many small kernels or operators."""
    events, spans, terms = subject.events, subject.spans, subject.trace.terms
    is_step = _optimizer_steps(subject)
    if not len(rows := np.flatnonzero(is_step)):
        return None
    own, closures = _after_closures(subject, rows)
    steps = own.union()
    launch, has_device = narrow_ints(events, "launch"), bool(subject.trace.devices)
    operators = np.flatnonzero(has_role(events, Role.OPERATOR) & ~is_step)
    pieces = operators = operators[steps.containing(spans.start[operators]) != NO_LINK]
    if has_device:
        pieces = np.flatnonzero((launch != NO_LINK) & ~among(events, "family", [Family.COLLECTIVE]))
        pieces = pieces[steps.containing(spans.start[launch[pieces]]) != NO_LINK]
    host_ns = subject.a_step(steps.covered_within(subject.windows).sum())
    device_ns = subject.time_of(pieces) * has_device
    if len(pieces) < MANY_PIECES * len(steps) or not subject.is_much(host_ns + device_ns):
        return None
    inside = np.r_[rows, operators, pieces]
    if terms.rows(events, Term.FUSED_OPTIMISER, Term.COMPILED_CALL)[inside].any():
        return None
    is_batched = bool(terms.rows(events, Term.MULTI_TENSOR)[inside].any())
    took, count = subject.in_words(host_ns), subject.count_of(pieces)
    culprit = subject.in_full(subject.culprit, is_step)
    evidence = Evidence.of(
        f"{culprit} runs {count} {'kernels' if has_device else 'operators'} a step"
        f"{', which take many tensors at once already' if is_batched else ''}. It takes {took}"
        + (f" on the host, and {duration(device_ns)} on the device." if has_device else "."),
        *(took, count, culprit),
        device_ns=device_ns if has_device else None,
        is_multi_tensor=is_batched,
    )
    change, least = Change(rows, _FUSED_SHARE, closures), None
    caveat = "It assumes that a fused optimiser computes in half the time."
    if has_device:
        host_factor = float(host_ns > LONGEST_DISPATCH_NS * subject.a_step(len(pieces)))
        factor = np.r_[np.full(len(rows), host_factor), np.full(len(pieces), _FUSED_SHARE)]
        change = Change(np.r_[rows, pieces], factor, closures)
        in_step = operators[holds_at(is_step, ints_at(events, "parent", operators))]
        least = [Change(in_step, host_factor), Change(pieces, _FUSED_SHARE)]
        caveat += " At the low end, the Python that gathers its tensors stays."
    # On the host, a multi-tensor operator only loops over its tensors.
    batching = [Remedy.MULTI_TENSOR_OPTIMISER] if has_device and not is_batched else []
    return Proposal(
        "optimizer",
        evidence,
        change,
        least=least,
        upper_bound=False,
        caveat=caveat,
        is_overhead=has_device,
        remedies=[Remedy.FUSED_OPTIMISER, *batching],
        command="phases",
    )


def _after_closures(subject: Subject, steps: Ints) -> tuple[Spans, Ints | None]:
    """Return the part of each optimiser step after its closure, and the calls in the closures."""
    events, spans = subject.events, subject.spans
    whole, start_ns = spans[steps], closure_ends(events, steps, subject.trace.terms)
    closures = Spans(whole.start, start_ns)[start_ns > whole.start].union()
    if not len(closures):
        return whole, None
    calls = np.flatnonzero(np.isin(narrow_ints(events, "parent"), steps))
    calls = calls[closures.containing(spans.start[calls]) != NO_LINK]
    # A label around the backward pass also holds the wait for the gradients' collectives.
    np.maximum.at(
        start_ns, np.searchsorted(steps, ints_at(events, "parent", calls)), spans.end[calls]
    )
    return Spans(start_ns, whole.end), calls


def _optimizer_steps(subject: Subject) -> Mask:
    events = subject.events
    named = subject.trace.terms.rows(events, Term.OPTIMISER_STEP)
    named |= among(events, "family", [Family.OPTIMISER])
    return named & has_role(events, Role.ANNOTATION, Role.OPERATOR)
