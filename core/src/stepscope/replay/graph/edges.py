"""The edges between threads and streams. Each makes its target wait for its source plus a lag."""

from enum import IntEnum, auto

import attrs
import numpy as np
import pandas as pd

from stepscope.model.columns import has_role, ints_at
from stepscope.model.nodes import Nodes
from stepscope.model.vocabulary import SYNC_ROLES
from stepscope.spans.sets import NO_LINK, Floats, Ints, Mask, Spans
from stepscope.support.frozen import frozen

# The cap on an edge's usual lag. A longer lag is taken to have a cause.
SHORT_NS = 20_000
# A longer lag that has no known cause is reported.
LARGE_NS = 100_000

# An edge counts toward the usual lag of its kind only where it was the last by this much.
_CLEARLY_LAST_NS = 10_000
# The least slack of an edge that is not binding, so that the critical path has no ties.
_HAIR_NS = 2.0**-10


class EdgeKind(IntEnum):
    LAUNCH = auto()
    FULL_QUEUE = auto()
    STREAM_WAIT = auto()
    SYNC = auto()
    BLOCKING_COPY = auto()
    HAND_OFF = auto()
    WAKING = auto()
    HELPER = auto()
    HOST_COLLECTIVE = auto()


@frozen(eq=False, repr=False)
class Edges:
    source: Ints
    target: Ints
    kind: Ints
    unblocked_ns: Ints  # how long the target's interval takes with no wait, or 0 if unknown

    def __len__(self) -> int:
        return len(self.source)

    def are(self, *kinds: EdgeKind) -> Mask:
        found: Mask = self.kind == kinds[0].value
        for kind in kinds[1:]:
            found |= self.kind == kind.value
        return found

    @classmethod
    def of(
        cls, kind: EdgeKind, source: Ints, target: Ints, unblocked_ns: Ints | int = 0
    ) -> "Edges":
        """Return edges of one kind, leaving out the pairs in which either node is NO_LINK."""
        real = (source != NO_LINK) & (target != NO_LINK)
        unblocked = np.zeros(len(real), np.int64)
        unblocked += unblocked_ns
        return cls(
            source[real].astype(np.int32),
            target[real].astype(np.int32),
            np.full(real.sum(), kind, np.int8),
            unblocked[real],
        )

    @classmethod
    def joined(cls, *parts: "Edges") -> "Edges":
        columns = zip(*(attrs.astuple(part, recurse=False) for part in parts), strict=True)
        return cls(*map(np.concatenate, columns))


@frozen(eq=False, repr=False)
class Lags:
    """A graph's measured times, split into waiting (slack) and time that a change can scale."""

    slack: Floats  # of each edge
    junctions: Ints  # the nodes that an edge leads into, apart from the first of a chain
    own_slack: Floats  # of each junction, against the node before it on its chain
    scalable_ns: Ints  # each node's interval, minus its waiting
    pacer: Ints  # for each edge, the interval whose scale factor applies to `paced_ns`
    paced_ns: Ints  # the part of each edge's lag that is work and not latency
    unexplained: Ints  # the nodes that came later than any edge accounts for
    stalls: Spans  # the time that those nodes lost


def lags_of(events: pd.DataFrame, nodes: Nodes, edges: Edges) -> Lags:
    lag_ns = nodes.time[edges.target] - nodes.time[edges.source]
    junctions, slack, own_slack = _slack(nodes, edges, lag_ns)
    scalable_ns = nodes.lengths()
    scalable_ns[junctions] -= own_slack.astype(np.int64)
    pacer, paced_ns = _paced(events, nodes, edges, lag_ns - slack.astype(np.int64), scalable_ns)

    # What is left of the binding lag into the start of work, or into the end of a sync.
    starts = np.arange(nodes.on_host, len(nodes), 2)
    syncs = nodes.longest_in(nodes.rows_among(has_role(events, *SYNC_ROLES)))
    waiting = np.r_[np.unique(syncs), starts]
    left_ns = scalable_ns[waiting]
    binding = np.flatnonzero((slack == 0) & np.isin(edges.target, waiting, kind="table"))
    left_ns[np.searchsorted(waiting, edges.target[binding])] = (lag_ns - paced_ns)[binding]
    is_unlinked = (waiting >= nodes.on_host) & (ints_at(events, "launch", nodes.row[waiting]) < 0)
    is_large = left_ns > np.where(is_unlinked, SHORT_NS, LARGE_NS)
    unexplained = waiting[is_large]
    stalls = Spans(nodes.time[unexplained] - left_ns[is_large], nodes.time[unexplained])

    scalable_ns[starts] = 0
    scalable_ns[syncs] = scalable_ns[syncs].clip(max=SHORT_NS)
    return Lags(slack, junctions, own_slack, scalable_ns, pacer, paced_ns, unexplained, stalls)


def _slack(nodes: Nodes, edges: Edges, lag_ns: Ints) -> tuple[Ints, Floats, Floats]:
    """Return the junctions, the slack of each edge, and each junction's slack on its own chain.

    Slack is a lag minus the usual lag of its kind. The edge with the least slack into a node is the
    binding one, which the node really waited for, and its slack is set to 0.
    """
    junctions, example = np.unique(edges.target, return_index=True)
    is_inner = ~nodes.is_first(junctions)
    junctions, example = junctions[is_inner], example[is_inner]
    # The usual lag along a chain is pooled: once for all streams, and per kind of wait on threads.
    own_kind = np.where(junctions < nodes.on_host, -edges.kind[example], 0)
    kind, target = np.r_[edges.kind, own_kind], np.r_[edges.target, junctions]
    lag_ns = np.r_[lag_ns, nodes.time[junctions] - nodes.time[junctions - 1]]

    by_target = np.argsort(target, kind="stable")
    first = np.flatnonzero(np.diff(target[by_target], prepend=NO_LINK))
    count = np.diff(first, append=len(target))

    def least(values: Ints) -> Ints:
        """Return for each target the position of its least value."""
        ordered = values[by_target]
        is_least = ordered == np.minimum.reduceat(ordered, first).repeat(count)
        before = is_least.cumsum()[first] - is_least[first]
        found: Ints = by_target[is_least.nonzero()[0][before]]
        return found

    last, others = least(lag_ns), lag_ns.copy()
    others[last] = np.iinfo(np.int64).max
    second = least(others)
    cases = last[(second != last) & (lag_ns[second] - lag_ns[last] >= _CLEARLY_LAST_NS)]
    usual_ns = np.zeros(len(kind), np.int64)
    for one in np.unique(of_cases := kind[cases]):
        usual_ns[kind == one] = min(max(np.median(lag_ns[cases[of_cases == one]]), 0), SHORT_NS)
    usual_ns[len(edges) :] = np.maximum(usual_ns[len(edges) :], edges.unblocked_ns[example])

    excess_ns = lag_ns - usual_ns
    slack = np.maximum(excess_ns, _HAIR_NS)
    slack[least(excess_ns)] = 0
    return junctions, slack[: len(edges)], slack[len(edges) :]


def _paced(
    events: pd.DataFrame, nodes: Nodes, edges: Edges, kept_ns: Ints, scalable_ns: Ints
) -> tuple[Ints, Ints]:
    """Return `pacer` and `paced_ns`: the part of each edge's lag that scales with an interval.

    That is Python run before waking a thread or after a wait, or a slow launch, as of a graph.
    """
    pacer = np.where(edges.are(EdgeKind.WAKING), edges.source + 1, edges.target)
    on_host: Mask = edges.are(EdgeKind.WAKING, EdgeKind.HELPER, EdgeKind.HOST_COLLECTIVE)
    pacer = pacer.clip(max=len(nodes) - 1)
    paced_ns = np.where(on_host & ~nodes.is_first(pacer), kept_ns - SHORT_NS, 0)

    if len(launches := np.flatnonzero(edges.are(EdgeKind.LAUNCH))):
        pacer[launches] = nodes.longest_in(nodes.row[edges.source[launches]])
        call_ns = scalable_ns[pacer[launches]]
        is_slow = call_ns > np.where(kept_ns[launches] >= call_ns, SHORT_NS, LARGE_NS)
        is_slow &= nodes.start[nodes.row[edges.source[launches]]] == edges.source[launches]
        paced_ns[launches] = np.minimum(kept_ns[launches], call_ns) * is_slow
        # Before a blocking copy begins, its call is staging the data: that is part of the copy.
        copies = edges.source[edges.are(EdgeKind.BLOCKING_COPY)]
        staged = launches[
            (kept_ns[launches] > LARGE_NS) & np.isin(edges.target[launches] + 1, copies)
        ]
        pacer[staged], paced_ns[staged] = edges.target[staged] + 1, kept_ns[staged]
    return pacer, paced_ns.clip(min=0)
