"""A rank's graph, cut down to the nodes that others depend on.

Along a chain, shifts only add up. So an edge can start from the last junction before its source,
and end at the next node that is kept. Most launches then fall together, and what is left is small
enough to send between processes and to walk in Python.
"""

from collections.abc import Mapping, Sequence

import attrs
import numpy as np

from stepscope.model.columns import ints
from stepscope.replay.changes import Change, Shifts, shifts_of
from stepscope.replay.graph import Graph
from stepscope.replay.graph.edges import EdgeKind
from stepscope.replay.graph.windows import Windows
from stepscope.spans.sets import NO_LINK, Floats, Ints, Mask, Spans

MEASURED = ""


@attrs.frozen(eq=False, repr=False)
class Rebuilt:
    """`closer` is the node that ends each window, `after_ns` before its end, or NO_LINK."""

    duration_ns: Ints
    closer: Ints
    after_ns: Ints


@attrs.frozen(eq=False, repr=False)
class Bounds:
    """Openers and closers have a row of positions among the steps, and a row of nodes."""

    step: Ints
    spans: Spans
    openers: Ints
    closers: Ints
    complete: Mask
    has_lost: bool

    @classmethod
    def of(cls, windows: Windows, kept: Ints) -> "Bounds":
        openers, closers = (
            np.stack([ints(one, "position"), np.searchsorted(kept, ints(one, "node"))])
            for one in (windows.openers, windows.closers)
        )
        return cls(
            windows.step, windows.spans, openers, closers, windows.complete, windows.has_lost
        )

    def rebuilt(self, time: Ints, shift: Floats) -> Rebuilt:
        new_time, measured = np.append(time + np.rint(shift).astype(np.int64), 0), self.spans
        time = np.append(time, 0)
        opened, opener = (self._last(self.openers, -one) for one in (time, new_time))
        closed, closer = (self._last(self.closers, one) for one in (time, new_time))
        # Where the window before held this one up, only its own nodes tell its own bounds.
        before_ns = np.r_[measured.start[:1] - 1, measured.end[:-1]]
        start, end = (
            np.where((edge > before_ns) | (node == NO_LINK), edge, np.minimum(edge, time[node]))
            for edge, node in ((measured.start, opened), (measured.end, closed))
        )
        start_shift, end_shift = new_time[opener] - time[opened], new_time[closer] - time[closed]
        # A step with no node of its own moves as a whole, with the one before.
        known = np.maximum.accumulate(np.where(closer == NO_LINK, 0, np.arange(len(closer))))
        end_shift = end_shift[known]
        start = start + np.where((opener == NO_LINK) | (closer == NO_LINK), end_shift, start_shift)
        windows = Spans(start, np.maximum(start, end + end_shift)).in_turn()
        return Rebuilt(windows.end - windows.start, closer, windows.end - new_time[closer])

    def _last(self, table: Ints, values: Ints) -> Ints:
        """Return for each step its node with the highest value, or NO_LINK."""
        position, node = table[:, np.lexsort((values[table[1]], table[0]))]
        is_last = np.diff(position, append=NO_LINK) != 0
        found = np.full(len(self.step), NO_LINK)
        found[position[is_last]] = node[is_last]
        return found


@attrs.frozen(eq=False, repr=False)
class Timing:
    """One scenario: each edge's weight, and the factor of each transfer and each tentative gap."""

    weight: Floats
    transfer_pace: Floats
    gap_pace: Floats


@attrs.frozen(eq=False, repr=False)
class Skeleton:
    """Edges along chains come first, in order. `into` gives that of each node, if it has one.

    `transfers` has the columns of the graph's, with `length_ns` and `duration_ns`. `tentative`
    has the `edge` of each supposed wait for a host collective, its `transfer` and its `overlap_ns`.
    `stalled_ns` is for each step the time that no edge explains.
    """

    time: Ints
    is_first: Mask
    source: Ints
    target: Ints
    transfers: Mapping[str, Ints]
    tentative: Mapping[str, Ints]
    bounds: Bounds
    stalled_ns: Ints
    timings: Mapping[str, Timing]

    @property
    def into(self) -> Ints:
        return np.cumsum(~self.is_first) - 1


@attrs.frozen(eq=False, repr=False)
class Contraction:
    """`edges` of the graph, in groups that begin at `firsts` and each become one edge.

    Each runs from its `anchor` along a chain, across, and along a chain to its `goal`.
    """

    graph: Graph
    kept: Ints
    inner: Ints
    edges: Ints
    firsts: Ints
    anchor: Ints
    goal: Ints

    def weights(self, shifts: Shifts) -> tuple[Floats, Floats]:
        """Return those of the edges along chains, and those of `edges`."""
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
    # The job changes the edges into these, so each interval must stay an edge of its own.
    patched = np.r_[transfers.interval, edges.target[is_tentative]]
    is_kept = np.zeros(len(nodes), bool)
    is_kept[np.r_[nodes.first, patched, edges.target]] = True
    junctions = np.flatnonzero(is_kept)
    anchor = junctions[np.searchsorted(junctions, edges.source, side="right") - 1]

    is_kept[:] = False
    bounding = (ints(one, "node") for one in (graph.windows.openers, graph.windows.closers))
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


def skeleton_of(graph: Graph, scenarios: Mapping[str, Sequence[Change]]) -> Skeleton:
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
    overlap_ns = np.minimum(busy.end[transfer], idle.end) - np.maximum(
        busy.start[transfer], idle.start
    )

    time = nodes.time[cut.kept]
    # The scenarios need the most memory, and only the number of the times.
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
        Bounds.of(windows, cut.kept),
        graph.lags.stalls.covered_within(windows.spans),
        {name: timing(changes) for name, changes in {MEASURED: (), **scenarios}.items()},
    )
