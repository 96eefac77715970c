"""A rank's graph after its contraction, with the weights of its edges under each scenario."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import attrs
import numpy as np

from stepscope.replay.blends import Blender, Timing, blender_of
from stepscope.replay.changes import Change, shifts_of
from stepscope.replay.contraction import contraction_of
from stepscope.replay.graph import Graph
from stepscope.replay.graph.edges import EdgeKind
from stepscope.replay.graph.windows import Anchors, Windows
from stepscope.spans.sets import Floats, Ints, Mask, Spans
from stepscope.support.frozen import frozen

# The name of the scenario that changes nothing.
MEASURED = ""
Scenarios = Mapping[str, Sequence[Change]]


@frozen(eq=False, repr=False)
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
    blender: Blender | None

    @cached_property
    def anchors(self) -> Anchors:
        return self.windows.anchored(self.time)

    @property
    def into(self) -> Ints:
        """The edge along its chain into each node, if the node is not its chain's first."""
        return np.cumsum(~self.is_first) - 1


def skeleton_of(graph: Graph, scenarios: Scenarios, parts: Scenarios | None = None) -> Skeleton:
    """Reduce a rank's graph, and work out its edges' weights under each named scenario.

    `parts` are scenarios to be blended later. They take more room.
    """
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

    def weights(changes: Sequence[Change]) -> tuple[Floats, Floats, Floats]:
        shifts = shifts_of(graph, changes, np.r_[transfers.interval, gaps])
        return *cut.weights(shifts), shifts.pace

    def timing(between: Floats, across: Floats, pace: Floats) -> Timing:
        return Timing(np.r_[between, cut.heaviest(across)], *np.split(pace, [len(busy)]))

    measured = weights(())
    blender = blender_of(cut, parts, measured[:2], (transfers.interval, gaps)) if parts else None
    timings = {name: timing(*weights(changes)) for name, changes in scenarios.items()}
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
        {MEASURED: timing(*measured), **timings},
        blender,
    )
