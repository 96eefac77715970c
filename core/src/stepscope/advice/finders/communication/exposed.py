"""One rank's findings on collectives, and `exposed_communication`: compute does not hide them."""

from collections.abc import Iterator

import numpy as np

from stepscope.advice.evidence import Evidence
from stepscope.advice.finders.communication.purposes import (
    Calls,
    Purpose,
    calls_of,
    innermost,
    whose,
)
from stepscope.advice.finders.communication.small_collectives import (
    MANY,
    costliest,
    small_collectives,
)
from stepscope.advice.finders.subject import Proposal, Subject
from stepscope.analysis.collectives.calls import (
    collective_calls,
    communicates_on_device,
)
from stepscope.analysis.collectives.facts import world_size
from stepscope.hooks.analysis import Scope
from stepscope.model.columns import among, has_role
from stepscope.model.host_time import communicates_on_host, computing_time
from stepscope.model.remedies import Remedy
from stepscope.model.terms import Term
from stepscope.model.trace import Trace
from stepscope.model.vocabulary import CATEGORIES, CollectiveKind, Role
from stepscope.replay.changes import Change
from stepscope.spans.sets import NO_LINK, Ints, Mask, Spans

CODE = "exposed_communication"
# The same without sends and receives. It takes the place of CODE if the job is a pipeline.
IN_A_PIPELINE = f"{CODE} in a pipeline"
# In GB/s, that of gigabit Ethernet. A collective that seems slower is mostly waiting.
_SLOWEST_NETWORK = 0.1
# A rank that receives for this share of its time in collectives is a stage of a pipeline.
_STAGES_SHARE = 0.1

# What to say of the calls of each purpose, and what helps if they are exposed.
_ADVICE = {
    Purpose.BUCKETS: (" of gradients", Remedy.GRADIENT_BUCKETS),
    Purpose.GRADIENTS: (" of gradients", Remedy.OVERLAP_GRADIENTS),
    Purpose.SHARDS: (" of a sharded model", Remedy.SHARD_NEARBY),
    Purpose.STATISTICS: (" of norm layers' statistics", Remedy.LOCAL_STATISTICS),
    Purpose.ACTIVATIONS: (" inside layers that are split over ranks", Remedy.SPLIT_LESS),
    Purpose.LAYERS: (" between layers, as in tensor parallelism", Remedy.SPLIT_LESS),
    Purpose.EXPERTS: (" between experts", Remedy.EXPERT_EXCHANGE),
    Purpose.EMBEDDINGS: (" of sharded embeddings", Remedy.EMBEDDING_EXCHANGE),
    Purpose.VALUES: (" of a few numbers each", Remedy.MERGE_VALUES),
    Purpose.BARRIER: ("", Remedy.FEWER_BARRIERS),
}
_USUAL = ("", Remedy.OVERLAP_COLLECTIVES)
# The links matter to these, whose transfers are bulky and go through the vendor's library.
_BULKY = (Purpose.BUCKETS, Purpose.GRADIENTS, Purpose.EMBEDDINGS, Purpose.SERIES, Purpose.UNKNOWN)


def collective_findings(subject: Subject) -> Iterator[Proposal]:
    events = subject.events
    communicates = communicates_on_device(events) | communicates_on_host(events)
    are_many = subject.a_step(communicates.sum()) >= MANY
    if not (are_many or subject.is_much(subject.time_of(communicates))):
        return
    calls = calls_of(subject)
    is_left = np.ones(len(calls.row), bool)
    if costs := costliest(subject, calls):
        yield small_collectives(subject, calls, costs)
        is_left[np.flatnonzero(costs.chosen)[~costs.is_large]] = False
    yield from _exposed(subject, CODE, communicates, calls, is_left)
    if subject.scope.is_job and (sends := calls.purpose == Purpose.MESSAGES).any():
        yield from _exposed(subject, IN_A_PIPELINE, communicates, calls, is_left & ~sends)


def seems_to_wait(trace: Trace, scope: Scope) -> bool:
    """Tell whether the collectives of a lone rank may be mostly waits for the missing ranks.

    They may, unless their recorded sizes account for at least half of their time. A receive may
    wait for as long as its sender computes, so its size accounts for nothing. A pipeline's stages
    also reach their other collectives at very different times.
    """
    calls = collective_calls(trace)
    if max(world_size(trace) or 0, *calls["group_size"].dropna().unique(), 0) < 2:
        return False
    calls = calls[scope.holds(calls) & calls["complete"]]
    time_ns = calls["end_ns"] - calls["start_ns"] - calls["paused_ns"]
    most_ns = calls["bytes"].fillna(0).astype("float64") / _SLOWEST_NETWORK
    receives = calls["name"].isin(["recv", "send_recv"])
    is_a_stage = time_ns[receives].sum() > _STAGES_SHARE * time_ns.sum()
    most_ns = most_ns.mask(receives, 0)
    return bool(is_a_stage or 2 * time_ns.clip(upper=most_ns).sum() < time_ns.sum())


def _exposed(
    subject: Subject, code: str, communicates: Mask, calls: Calls, chosen: Mask
) -> Iterator[Proposal]:
    """Propose that the `chosen` calls transfer in no time. The advice is for the most exposed."""
    communicates = communicates.copy()
    communicates[calls.row[~chosen]] = False
    if not (chosen.any() and subject.is_much(time_ns := subject.time_of(communicates))):
        return
    computes = _computing(subject)
    length_ns = calls.spans.end - calls.spans.start
    # If all are hidden, other fixes may expose the longest.
    weight = length_ns - computes.covered_within(calls.spans)
    weight = (weight if weight[chosen].any() else length_ns) * chosen
    purpose = max(Purpose, key=lambda one: weight[calls.purpose == one].sum())
    worst = chosen & (calls.purpose == purpose) if weight.any() else chosen

    exposed, _ = subject.spans[communicates].union().without(computes)
    exposed_ns = subject.a_step(exposed.covered_within(subject.windows).sum())
    noun = Evidence("sends and receives") if purpose == Purpose.MESSAGES else calls.noun(worst)
    what = noun.text + _ADVICE.get(purpose, _USUAL)[0]
    took, count = subject.in_words(time_ns), subject.count_of(calls.row[chosen])
    alone = subject.in_words(exposed_ns, ("exposed_ns", "exposed_share"))
    culprit = subject.in_full(whose, subject, calls, worst, weight, calls.row)
    evidence = Evidence.of(
        f"Collectives, {count} a step, take {took}, and for {alone} nothing computes beside them. "
        f"Most of that is in {'' if what == 'collectives' else f'{what}: '}{culprit}.",
        *(took, count, alone, noun, culprit),
        purpose=None if purpose == Purpose.UNKNOWN else purpose,
    )
    yield Proposal(
        code,
        evidence,
        Change(np.flatnonzero(communicates), 0),
        remedies=list(_remedies(subject, calls, purpose, weight * worst))[:2],
        command="collectives --by name",
    )


def _computing(subject: Subject) -> Spans:
    if not subject.trace.devices:
        return computing_time(subject.events)
    return subject.spans[among(subject.events, "type", CATEGORIES["device_compute"])].union()


def _remedies(subject: Subject, calls: Calls, purpose: Purpose, weight: Ints) -> Iterator[Remedy]:
    """Yield what fits the calls of one purpose, best first. `weight` is how exposed each is."""
    events, terms = subject.events, subject.trace.terms

    def mostly(chosen: Mask) -> bool:
        return bool(2 * weight[chosen].sum() > weight.sum())

    carries_data = purpose not in (Purpose.BARRIER, Purpose.VALUES)
    if subject.trace.devices and carries_data and mostly(calls.device == NO_LINK):
        yield Remedy.DEVICE_COLLECTIVES
    if purpose == Purpose.SHARDS and mostly(gathers := calls.kind == CollectiveKind.ALL_GATHER):
        is_exposed = gathers & (weight > 0)
        ahead = innermost(subject, np.flatnonzero(terms.rows(events, Term.PREFETCH)), calls.issuer)
        if (is_exposed & ~calls.is_backward).any() and (ahead == NO_LINK).all():
            yield Remedy.SHARD_PREFETCH
        if (is_exposed & calls.is_backward).any():
            yield Remedy.KEEP_GATHERED
    yield _ADVICE.get(purpose, _USUAL)[1]
    if purpose in (Purpose.ACTIVATIONS, Purpose.LAYERS) and calls.is_backward.any():
        if not terms.rows(events, Term.OVERLAPPED_LAYER).any():
            yield Remedy.OVERLAP_LAYERS
    elif purpose in _BULKY and mostly(has_role(events, Role.KERNEL)[calls.row]):
        yield Remedy.CHECK_LINKS
