"""Which nodes of a rank's graph others depend on, and which edges fall together between them.

Along a chain, shifts only add up. So an edge can start from the last junction before its source,
and end at the next node that is kept. Most launches then fall together, and what is left is small
enough to send between processes and to walk in Python.
"""

import numpy as np

from stepscope.replay.changes import Shifts
from stepscope.replay.graph import Graph
from stepscope.replay.graph.edges import EdgeKind
from stepscope.spans.sets import Floats, Ints
from stepscope.support.frozen import frozen


@frozen(eq=False, repr=False)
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
