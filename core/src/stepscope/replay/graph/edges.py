"""The edges between chains, and their lags. An edge says: not before that node, plus a lag."""

from enum import IntEnum, auto

import attrs
import numpy as np
import pandas as pd

from stepscope.model.columns import has_role, ints
from stepscope.model.nodes import Nodes
from stepscope.model.vocabulary import SYNC_ROLES
from stepscope.spans.sets import NO_LINK, Floats, Ints, Mask, Spans

# No usual lag is taken to be longer. A longer one has a cause.
SHORT_NS = 20_000
# A longer lag that has no known cause is reported.
LARGE_NS = 100_000

_CLEARLY_LAST_NS = 10_000
# Every edge but the binding one gets at least this, so that the critical path has no ties.
_HAIR_NS = 2.0**-10


class EdgeKind(IntEnum):
    LAUNCH = auto()
    FULL_QUEUE = auto()
    STREAM_WAIT = auto()
    SYNC = auto()
    BLOCKING_COPY = auto()
    WAKING = auto()
    HELPER = auto()
    HOST_COLLECTIVE = auto()


@attrs.frozen(eq=False, repr=False)
class Edges:
    """`unblocked_ns` is how long the target's interval takes with no wait, where that is known."""

    source: Ints
    target: Ints
    kind: Ints
    unblocked_ns: Ints

    def __len__(self) -> int:
        return len(self.source)

    def are(self, *kinds: EdgeKind) -> Mask:
        return np.isin(self.kind, kinds)

    @classmethod
    def of(
        cls, kind: EdgeKind, source: Ints, target: Ints, unblocked_ns: Ints | int = 0
    ) -> "Edges":
        """Pairs with NO_LINK are left out."""
        real = (source != NO_LINK) & (target != NO_LINK)
        return cls(
            source[real].astype(np.int32),
            target[real].astype(np.int32),
            np.full(real.sum(), kind, np.int8),
            np.broadcast_to(unblocked_ns, len(real))[real],
        )

    @classmethod
    def joined(cls, *parts: "Edges") -> "Edges":
        columns = zip(*(attrs.astuple(part, recurse=False) for part in parts), strict=True)
        return cls(*map(np.concatenate, columns))


@attrs.frozen(eq=False, repr=False)
class Lags:
    """`slack` is that of the edges, and `own_slack` that of the intervals in `junctions`.

    `scalable_ns` is each interval less its waiting. `paced_ns` is the part of an edge's lag that
    the host spent in the interval `pacer`, and that is scaled with it. `unexplained` has the
    nodes that were later than any edge accounts for, and `stalls` the time that they lost.
    """

    slack: Floats
    junctions: Ints
    own_slack: Floats
    scalable_ns: Ints
    pacer: Ints
    paced_ns: Ints
    unexplained: Ints
    stalls: Spans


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
    is_unlinked = (waiting >= nodes.on_host) & (ints(events, "launch")[nodes.row[waiting]] < 0)
    is_large = left_ns > np.where(is_unlinked, SHORT_NS, LARGE_NS)
    unexplained = waiting[is_large]
    stalls = Spans(nodes.time[unexplained] - left_ns[is_large], nodes.time[unexplained])

    scalable_ns[starts] = 0
    scalable_ns[syncs] = scalable_ns[syncs].clip(max=SHORT_NS)
    return Lags(slack, junctions, own_slack, scalable_ns, pacer, paced_ns, unexplained, stalls)


def _slack(nodes: Nodes, edges: Edges, lag_ns: Ints) -> tuple[Ints, Floats, Floats]:
    """Slack is a lag less the usual one of its kind. Into each node, the least was binding."""
    junctions, example = np.unique(edges.target, return_index=True)
    is_inner = ~nodes.is_first(junctions)
    junctions, example = junctions[is_inner], example[is_inner]
    # The order of a stream is one kind. That of a thread has a kind for each way to wait.
    own_kind = np.where(junctions < nodes.on_host, -edges.kind[example], 0)
    kind, target = np.r_[edges.kind, own_kind], np.r_[edges.target, junctions]
    lag_ns = np.r_[lag_ns, nodes.time[junctions] - nodes.time[junctions - 1]]

    by_target = np.argsort(target, kind="stable")
    first = np.flatnonzero(np.diff(target[by_target], prepend=NO_LINK))

    def least(values: Ints) -> Ints:
        """Return for each target the position of its least value."""
        ordered = values[by_target]
        is_least = ordered == np.repeat(
            np.minimum.reduceat(ordered, first), np.diff(first, append=len(ordered))
        )
        places = np.flatnonzero(is_least)
        return by_target[places[np.searchsorted(places, first)]]

    last, others = least(lag_ns), lag_ns.copy()
    others[last] = np.iinfo(np.int64).max
    second = least(others)
    cases = last[(second != last) & (lag_ns[second] - lag_ns[last] >= _CLEARLY_LAST_NS)]
    usual = pd.Series(lag_ns[cases]).groupby(kind[cases]).median().clip(0, SHORT_NS)
    usual_ns = usual.reindex(kind, fill_value=0).to_numpy().astype(np.int64)
    usual_ns[len(edges) :] = np.maximum(usual_ns[len(edges) :], edges.unblocked_ns[example])

    excess_ns = lag_ns - usual_ns
    slack = np.maximum(excess_ns, _HAIR_NS)
    slack[least(excess_ns)] = 0
    return junctions, slack[: len(edges)], slack[len(edges) :]


def _paced(
    events: pd.DataFrame, nodes: Nodes, edges: Edges, kept_ns: Ints, scalable_ns: Ints
) -> tuple[Ints, Ints]:
    """A thread runs Python before it wakes another, and after its wait is over.

    And a slow launch, such as that of a graph, holds back its work.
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
