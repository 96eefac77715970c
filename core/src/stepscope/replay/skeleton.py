"""A rank's graph, cut down to the nodes that others depend on.

Along a chain, shifts only add up. So an edge can start from the last junction before its source,
and end at the next node that is kept. Most launches then fall together, and what is left is small
enough to send between processes and to walk in Python.
"""

from collections.abc import Mapping, Sequence

import attrs
import numpy as np

from stepscope.replay.changes import Change, Shifts, shifts_of
from stepscope.replay.graph import Graph
from stepscope.replay.graph.edges import EdgeKind
from stepscope.replay.graph.windows import Windows
from stepscope.spans.sets import Floats, Ints, Mask, Spans

# The name of the scenario that changes nothing.
MEASURED = ""


@attrs.frozen(eq=False, repr=False)
class Timing:
    """One scenario on a skeleton: edge weights, and the factors of transfers and tentative gaps."""

    weight: Floats
    transfer_pace: Floats
    gap_pace: Floats


@attrs.frozen(eq=False, repr=False)
class Skeleton:
    """A rank's reduced graph. Its edges along chains come first, in order."""

    time: Ints
    is_first: Mask
    source: Ints
    target: Ints
    transfers: Mapping[str, Ints]  # the fields of `CollectiveNodes`, `length_ns` and `duration_ns`
    tentative: Mapping[str, Ints]  # unconfirmed waits: their `edge`, `transfer` and `overlap_ns`
    windows: Windows
    stalled_ns: Ints  # the time in each step that no edge explains
    timings: Mapping[str, Timing]

    @property
    def into(self) -> Ints:
        """The edge along its chain into each node, if the node is not its chain's first."""
        return np.cumsum(~self.is_first) - 1


@attrs.frozen(eq=False, repr=False)
class Contraction:
    """How a graph maps to its skeleton: which nodes are kept, and which edges merge into one."""

    graph: Graph
    kept: Ints
    inner: Ints  # positions in `kept` of the nodes that are not the first of their chain
    edges: Ints  # the graph's edges, in groups that each become one edge
    firsts: Ints  # where each group begins
    anchor: Ints  # the kept node at or before each edge's source
    goal: Ints  # the kept node at or after each edge's target

    def weights(self, shifts: Shifts) -> tuple[Floats, Floats]:
        """Return the weights of the edges along chains, and those of `edges`."""
        along, edges = shifts.along, self.graph.edges
        leaving = along[edges.source[self.edges]] - along[self.anchor]
        arriving = along[self.goal] - along[edges.target[self.edges]]
        between = along[self.kept[self.inner]] - along[self.kept[self.inner - 1]]
        return between, leaving + shifts.across[self.edges] + arriving

    def heaviest(self, across: Floats) -> Floats:
        return np.maximum.reduceat(across, self.firsts)


def skeleton_of(graph: Graph, scenarios: Mapping[str, Sequence[Change]]) -> Skeleton:
    """Reduce a rank's graph, and work out its edges' weights under each named scenario."""
    nodes, transfers, windows = graph.nodes, graph.transfers, graph.windows
    cut = contraction_of(graph)

    def kept(of_graph: Ints) -> Ints:
        return np.searchsorted(cut.kept, of_graph)

    tentative = np.flatnonzero(graph.edges.are(EdgeKind.HOST_COLLECTIVE)[cut.edges[cut.firsts]])
    ends, gaps = (
        one[cut.edges[cut.firsts[tentative]]] for one in (graph.edges.source, graph.edges.target)
    )
    transfer = np.searchsorted(transfers.row, nodes.row[ends])
    busy = Spans(nodes.time[transfers.arrival], nodes.time[nodes.end[transfers.row]])
    idle = nodes.intervals(gaps)
    overlap_ns = np.minimum(busy.end[transfer], idle.end)
    overlap_ns -= np.maximum(busy.start[transfer], idle.start)

    time = nodes.time[cut.kept]
    # Memory peaks in the scenarios, which need only the count of nodes. So free the times.
    nodes = attrs.evolve(nodes, time=np.broadcast_to(0, len(nodes)))
    cut = attrs.evolve(cut, graph=(graph := attrs.evolve(graph, nodes=nodes)))

    def timing(changes: Sequence[Change]) -> Timing:
        shifts = shifts_of(graph, changes, np.r_[transfers.interval, gaps])
        between, across = cut.weights(shifts)
        return Timing(np.r_[between, cut.heaviest(across)], *np.split(shifts.pace, [len(busy)]))

    return Skeleton(
        time,
        nodes.is_first(cut.kept),
        np.r_[cut.inner - 1, kept(cut.anchor[cut.firsts])].astype(np.int32),
        np.r_[cut.inner, kept(cut.goal[cut.firsts])].astype(np.int32),
        {
            "row": transfers.row,
            "arrival": kept(transfers.arrival),
            "interval": kept(transfers.interval),
            "length_ns": graph.lags.scalable_ns[transfers.interval],
            "hidden_ns": transfers.hidden_ns,
            "duration_ns": busy.end - busy.start,
        },
        {"edge": len(cut.inner) + tentative, "transfer": transfer, "overlap_ns": overlap_ns},
        windows.renumbered(cut.kept),
        graph.lags.stalls.covered_within(windows.spans),
        {name: timing(changes) for name, changes in {MEASURED: (), **scenarios}.items()},
    )


def contraction_of(graph: Graph) -> Contraction:
    nodes, edges, transfers = graph.nodes, graph.edges, graph.transfers
    is_tentative = edges.are(EdgeKind.HOST_COLLECTIVE)
    # Joining the ranks reweights the edges into these intervals, so each must stay its own edge.
    patched = np.r_[transfers.interval, edges.target[is_tentative]]
    is_kept = np.zeros(len(nodes), bool)
    is_kept[np.r_[nodes.first, patched, edges.target]] = True
    junctions = np.flatnonzero(is_kept)
    anchor = junctions[np.searchsorted(junctions, edges.source, side="right") - 1]

    is_kept[:] = False
    bounding = graph.windows.openers[1], graph.windows.closers[1]
    for wanted in (nodes.first, patched, patched - 1, anchor, transfers.arrival, *bounding):
        is_kept[wanted] = True
    kept = np.flatnonzero(is_kept)
    goal = np.append(kept, len(nodes))[np.searchsorted(kept, edges.target)]
    matters = np.flatnonzero(
        (goal < len(nodes)) & (nodes.chain_of(goal) == nodes.chain_of(edges.target))
    )
    key = np.where(is_tentative, -1 - np.arange(len(edges)), goal * len(nodes) + anchor)[matters]
    order = np.argsort(key, kind="stable")
    firsts = np.flatnonzero(np.diff(key[order], prepend=key[order][:1] - 1))
    order = matters[order]
    inner = np.flatnonzero(~nodes.is_first(kept))
    return Contraction(graph, kept, inner, order, firsts, anchor[order], goal[order])
