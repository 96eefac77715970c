"""The finding `small_collectives`: many collectives whose fixed cost outweighs their transfer."""

import numpy as np

from stepscope.advice.evidence import Evidence
from stepscope.advice.finders.communication.purposes import Calls, Purpose, whose
from stepscope.advice.finders.subject import Proposal, Subject
from stepscope.analysis.collectives.facts import world_size
from stepscope.model.columns import among, has_role, narrow_ints, picked
from stepscope.model.remedies import Remedy
from stepscope.model.terms import Term
from stepscope.model.vocabulary import OPERATOR_ROLES, Family
from stepscope.replay.changes import Change
from stepscope.spans.sets import NO_LINK, Floats, Ints, Mask, Spans
from stepscope.support.frozen import frozen
from stepscope.support.wording import duration, size

CODE = "small_collectives"
MANY = 16  # calls in a step

# The calls that can be merged or dropped: what to say of them, and the remedy.
_CAUSES = {
    Purpose.GRADIENTS: ("reduce gradients one by one", Remedy.MERGE_GRADIENTS),
    Purpose.BUCKETS: ("reduce small buckets of gradients", Remedy.LARGER_BUCKETS),
    Purpose.SHARDS: ("serve small sharded units", Remedy.LARGER_SHARDS),
    Purpose.STATISTICS: ("share the statistics of norm layers", Remedy.LOCAL_STATISTICS),
    Purpose.VALUES: ("send a few numbers each, as for metrics", Remedy.MERGE_VALUES),
    Purpose.SERIES: ("run one after another", Remedy.MERGE_COLLECTIVES),
    Purpose.LAYERS: ("lie between layers", Remedy.FEWER_CALLS),
    Purpose.UNKNOWN: ("lie between other work", Remedy.FEWER_CALLS),
}
# For a device's links and for the host's: the longest latency that is assumed in ns, and a modest
# bandwidth in bytes per ns. Calls that all take longer may be large ones of one size.
_DEVICE_LINK, _HOST_LINK = (50_000, 10.0), (500_000, 1.0)
# Calls are merged until their transfer is this many times the fixed cost of one.
_MERGED = 10


@frozen(eq=False, repr=False)
class Costs:
    """The calls of one purpose, and what each costs."""

    purpose: Purpose
    chosen: Mask  # among all calls
    host_ns: float  # the usual time to issue one
    latency_ns: float  # the time that even an empty one takes
    transfer_ns: Floats  # of each chosen call

    @property
    def fixed_ns(self) -> float:
        return self.host_ns + self.latency_ns

    @property
    def is_small(self) -> Mask:
        return self.transfer_ns <= self.fixed_ns

    @property
    def is_large(self) -> Mask:
        """Which calls have nothing to gain from merging."""
        return self.transfer_ns > _MERGED * self.fixed_ns


def costliest(subject: Subject, calls: Calls) -> Costs | None:
    """Return the purpose whose calls are many and mostly small, and cost most, if that is much."""
    found = []
    for purpose in _CAUSES:
        chosen = calls.purpose == purpose
        if calls.a_step(subject, chosen) >= MANY:
            costs = _costs(subject, calls, purpose, chosen)
            if 2 * costs.is_small.sum() >= chosen.sum():
                time_ns = (calls.spans.end - calls.spans.start)[chosen][costs.is_small].sum()
                found.append((subject.a_step(time_ns + chosen.sum() * costs.host_ns), costs))
    time_ns, worst = max(found, key=lambda one: one[0], default=(0, None))
    return worst if subject.is_much(time_ns) else None


def _costs(subject: Subject, calls: Calls, purpose: Purpose, chosen: Mask) -> Costs:
    spans, row, issuer = subject.spans, calls.row[chosen], calls.issuer[chosen]
    time_ns, sizes = (calls.spans.end - calls.spans.start)[chosen], calls.size[chosen]
    longest_ns, bandwidth = _HOST_LINK if (calls.device[chosen] == NO_LINK).all() else _DEVICE_LINK
    issuing_ns = spans.end[issuer] - spans.start[issuer]
    # A call of the host's that blocks holds its own transfer.
    holds = (spans.start[issuer] <= spans.start[row]) & (spans.end[row] <= spans.end[issuer])
    issuing_ns = np.where(issuer == NO_LINK, 0, issuing_ns - holds * time_ns)
    by_size_ns = sizes / bandwidth
    is_tiny = by_size_ns <= longest_ns  # then its time is no transfer, however long it is
    left_ns = (time_ns - by_size_ns)[is_tiny].clip(min=0) if is_tiny.any() else time_ns
    latency_ns = min(float(np.median(left_ns)), longest_ns)
    transfer_ns = (time_ns - latency_ns).clip(min=0)
    transfer_ns = np.where(is_tiny, np.fmin(by_size_ns, transfer_ns), transfer_ns)
    return Costs(purpose, chosen, float(np.median(issuing_ns)), latency_ns, transfer_ns)


def small_collectives(subject: Subject, calls: Calls, costs: Costs) -> Proposal:
    """Propose to merge the calls: the data is still sent, but most fixed costs go away."""
    chosen = np.flatnonzero(costs.chosen)
    goes = np.ones(len(chosen), bool)
    if costs.purpose != Purpose.STATISTICS:
        merged = np.cumsum(costs.transfer_ns) // max(_MERGED * costs.fixed_ns, 1)
        goes[:-1] = (np.diff(merged) == 0) & (np.diff(calls.step[chosen]) == 0)
        goes[-1] = False
    on_link = _without_latency(subject, calls, costs, goes)
    issuing, copies = _host_work(subject, calls, chosen[goes])
    spared = calls.row[calls.device == NO_LINK]
    on_host = Change(np.r_[issuing, copies], 0, spared)
    # Without sizes, or without the other ranks, any more of a call's time may be a fixed cost too.
    is_known = _is_whole_job(subject) and not np.isnan(calls.size[chosen]).any()
    doubts = {
        "the copies between the calls are merged too": len(copies) > 0,
        "the rest of the calls' time is transfer, waiting or more latency": not is_known,
    }
    doubt = ", and whether ".join(words for words, holds in doubts.items() if holds)
    depends = f"It depends on whether {doubt}. " if doubt else ""
    return Proposal(
        CODE,
        subject.in_full(_evidence, subject, calls, costs),
        on_link,
        also=[on_host],
        least=[on_link, Change(issuing, 0, spared)] if len(copies) else None,
        most=None if is_known else [Change(on_link.rows, 0), on_host],
        upper_bound=False,
        caveat=f"{depends}The Python around the calls keeps its time.",
        is_overhead=True,
        remedies=[_CAUSES[costs.purpose][1]],
        command="collectives --by name",
    )


def _is_whole_job(subject: Subject) -> bool:
    return subject.scope.ranks >= max(world_size(subject.trace) or 0, 2)


def _without_latency(subject: Subject, calls: Calls, costs: Costs, goes: Mask) -> Change:
    row, time_ns = calls.row[costs.chosen], (calls.spans.end - calls.spans.start)[costs.chosen]
    # With all ranks there, the replay scales just the transfer. Else a wait is scaled with it.
    if _is_whole_job(subject):
        time_ns = np.minimum(time_ns, costs.transfer_ns + costs.latency_ns)
    saved_ns, time_ns = np.minimum(time_ns, costs.latency_ns)[goes], time_ns[goes]
    if (calls.device[costs.chosen] == NO_LINK).any():  # each factor on the host is costly
        return Change(row[goes], 1 - saved_ns.sum() / max(time_ns.sum(), 1))
    return Change(row[goes], 1 - saved_ns / time_ns.clip(min=1))


def _host_work(subject: Subject, calls: Calls, gone: Ints) -> tuple[Ints, Ints]:
    """Return the host events that issue or await these calls, and the copies in their series."""
    events, spans = subject.events, subject.spans
    gone = gone[(calls.issuer[gone] != NO_LINK) & (calls.issuer[gone] != calls.row[gone])]
    issuer, parent = calls.issuer[gone], narrow_ints(events, "parent")
    paired = gone[np.r_[calls.follows[1:] & (calls.issuer[1:] != NO_LINK), False][gone]]
    until_ns = np.maximum(spans.start[calls.issuer[paired + 1]], spans.end[calls.issuer[paired]])
    gaps = Spans(spans.end[calls.issuer[paired]], until_ns).union()
    holds_an_issuer = np.zeros(len(events) + 1, bool)  # the last is for NO_LINK
    holds_an_issuer[parent[issuer]] = True
    beside = np.flatnonzero(has_role(events, *OPERATOR_ROLES))
    beside = beside[holds_an_issuer[parent[beside]]]
    beside = beside[gaps.containing(spans.start[beside]) != NO_LINK]
    own = picked(events, ["name", "family"], beside)
    awaits = subject.trace.terms.rows(own, Term.COLLECTIVE_RECORD)
    awaits &= ~np.isin(beside, calls.issuer)
    return np.r_[issuer, beside[awaits]], beside[among(own, "family", [Family.DATA_MOVEMENT])]


def _evidence(subject: Subject, calls: Calls, costs: Costs) -> Evidence:
    chosen, sizes = costs.chosen, calls.size[costs.chosen]
    count = calls.a_step(subject, chosen)
    run_ns = float(np.median((calls.spans.end - calls.spans.start)[chosen]))
    issuing = f"{duration(costs.host_ns)} to issue and " if costs.host_ns else ""
    median_bytes = None if np.isnan(sizes).any() else float(np.median(sizes))
    sent = "" if median_bytes is None else f", and sends only {size(median_bytes)}"
    took, is_least = subject.in_words(count * costs.fixed_ns), run_ns > 2 * costs.latency_ns
    noun, named_by = calls.noun(chosen), np.where(calls.issuer == NO_LINK, calls.row, calls.issuer)
    culprit = whose(subject, calls, chosen, np.ones(len(chosen), np.int64), named_by)
    return Evidence.of(
        f"A step has {count:,.0f} {noun} that {_CAUSES[costs.purpose][0]}. "
        f"The median one takes {issuing}{duration(run_ns)} to run{sent}, so their fixed cost is "
        f"{'at least' if is_least else 'about'} {took}. Most are {culprit}.",
        *(took, noun, culprit),
        count=count,
        purpose=None if costs.purpose == Purpose.UNKNOWN else costs.purpose,
        issue_ns=costs.host_ns or None,
        median_ns=run_ns,
        median_bytes=median_bytes,
        is_lower_bound=is_least,
    )
