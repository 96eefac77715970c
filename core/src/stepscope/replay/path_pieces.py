"""Unfolds the hops of a critical path into the intervals and edges of a rank's full graph."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from stepscope.model.columns import ints
from stepscope.replay.changes import Change, shifts_of
from stepscope.replay.graph import Graph
from stepscope.replay.skeleton import contraction_of
from stepscope.timeline.spans import NO_LINK, Floats, Ints, Spans


def pieces_of(graph: Graph, changes: Sequence[Change], hops: pd.DataFrame) -> pd.DataFrame:
    """Return the pieces of each `hop`, which tile it, from `from_ns` to `to_ns` back in time.

    A piece is the interval of its `node`, or if it `is_lag` an edge that ends there.
    """
    nodes, edges, lags = graph.nodes, graph.edges, graph.lags
    cut, shifts = contraction_of(graph), shifts_of(graph, changes, lags.pacer)
    # New time, as if all chains ran one after another with nothing to wait for.
    clock = np.maximum.accumulate(np.cumsum(nodes.lengths()) + shifts.along)

    edge, begun_ns = ints(hops, "edge"), hops["begun_ns"].to_numpy()
    window = Spans(ints(hops, "from_ns"), ints(hops, "to_ns"))
    is_whole, is_across = hops["is_whole"].to_numpy(), edge >= len(cut.inner)
    along = np.flatnonzero((edge != NO_LINK) & ~is_across & ~is_whole)
    whole, across = np.flatnonzero(is_whole), np.flatnonzero(is_across)

    _, weight = cut.weights(shifts)
    sizes = np.diff(cut.firsts, append=len(weight))
    heaviest = np.flatnonzero(weight == np.repeat(cut.heaviest(weight), sizes))
    at = heaviest[np.searchsorted(heaviest, cut.firsts[edge[across] - len(cut.inner)])]
    crossed, anchor, goal = cut.edges[at], cut.anchor[at], cut.goal[at]
    source, target = edges.source[crossed], edges.target[crossed]
    arrived_ns = begun_ns[across] + clock[goal] - clock[target]
    left_ns = arrived_ns + nodes.time[target] - nodes.time[source] + shifts.across[crossed]
    paced_ns = lags.paced_ns[crossed] * shifts.pace[crossed]

    def stretch(hop: Ints, first: Ints, last: Ints, back_ns: Floats) -> pd.DataFrame:
        """Only what the hop covers is unfolded, as a chain may run through all steps."""
        top = clock[last] + back_ns
        seen = (
            np.clip(top - end[hop], clock[first], clock[last]) for end in (window.end, window.start)
        )
        low, high = (np.searchsorted(clock, instants) for instants in seen)
        low, high = np.maximum(low, first + 1), np.minimum(high, last)
        count = (high - low + 1).clip(min=0)
        node = np.repeat(high + np.cumsum(count) - count, count) - np.arange(count.sum())
        return _pieces(np.repeat(hop, count), node, np.repeat(top, count) - clock[node - 1])

    end = cut.inner[edge[along]]
    # Within a hop, these are in order from its end.
    parts = [
        stretch(along, cut.kept[end - 1], cut.kept[end], begun_ns[along]),
        _pieces(whole, cut.kept[cut.inner[edge[whole]]], window.end[whole]),
        stretch(across, target, goal, begun_ns[across]),
        _pieces(across, target, left_ns - paced_ns, is_lag=True),
        _pieces(across, lags.pacer[crossed], left_ns),
        stretch(across, anchor, source, left_ns),
    ]
    bare = np.setdiff1d(np.arange(len(hops)), np.concatenate([one["hop"] for one in parts]))
    parts.append(_pieces(bare, NO_LINK, np.inf))
    return _tiled(pd.concat(parts).sort_values("hop", kind="stable", ignore_index=True), window)


def _pieces(
    hop: Ints, node: Ints | int, to_ns: Floats | Ints | float, *, is_lag: bool = False
) -> pd.DataFrame:
    table = pd.DataFrame({"hop": hop, "node": node, "to_ns": to_ns, "is_lag": is_lag})
    return table.astype({"node": "int64", "to_ns": "float64"})


def _tiled(pieces: pd.DataFrame, window: Spans) -> pd.DataFrame:
    """After a negative lag, what the later pieces cover is not counted again."""
    hop = ints(pieces, "hop")
    reach = pieces.groupby("hop")["to_ns"].cummax().to_numpy()
    to_ns = np.rint(reach.clip(window.start[hop], window.end[hop])).astype(np.int64)
    to_ns = np.where(np.diff(hop, append=NO_LINK) != 0, window.end[hop], to_ns)
    from_ns = np.where(np.diff(hop, prepend=NO_LINK) != 0, window.start[hop], np.roll(to_ns, 1))
    return pieces.assign(from_ns=from_ns, to_ns=to_ns)[to_ns > from_ns].reset_index(drop=True)
