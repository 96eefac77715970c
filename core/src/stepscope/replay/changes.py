"""Changes to a run, and what they do to the edges of its graph."""

from collections.abc import Iterator, Sequence

import numpy as np

from stepscope.model.nodes import Nodes
from stepscope.replay.graph import Graph
from stepscope.replay.graph.edges import EdgeKind
from stepscope.spans.sets import NO_LINK, Floats, Ints, Mask, Spans
from stepscope.support.frozen import frozen


@frozen(eq=False, repr=False)
class Stretches:
    """Host time between two events. It goes by rows, as each graph numbers its nodes anew."""

    rows: Ints  # two rows: the events that open the stretches, and those that close them
    at_end: Mask  # likewise: whether it is the event's end that does so
    spans: Spans

    @classmethod
    def of(cls, nodes: Nodes, intervals: Ints) -> "Stretches":
        bounds = np.stack([intervals - 1, intervals])
        rows = nodes.row[bounds]
        return cls(rows, nodes.end[rows] == bounds, nodes.intervals(intervals))

    @classmethod
    def through(cls, spans: Spans, first: Ints, last: Ints) -> "Stretches":
        """Return the time from the start of each `first` event to the end of its `last`."""
        at_end = np.broadcast_to([[False], [True]], (2, len(first)))
        return cls(np.stack([first, last]), at_end, Spans(spans.start[first], spans.end[last]))

    def intervals(self, nodes: Nodes) -> Mask:
        """Return which intervals of a graph lie in the stretches."""
        opening, closing = np.where(self.at_end, nodes.end[self.rows], nodes.start[self.rows])
        depth = np.zeros(len(nodes) + 1, np.int32)
        np.add.at(depth, opening + 1, np.int32(1))
        np.add.at(depth, closing + 1, np.int32(-1))
        return np.cumsum(depth, out=depth)[:-1] > 0


@frozen(eq=False, repr=False)
class Change:
    """Makes the events in `rows`, and the host time nested in them, take `factor` times as long."""

    rows: Ints
    factor: float | Floats  # one for all rows, or one for each
    spared: Ints | None = None  # nested events that keep their length
    unblocks: bool = False  # the scaled calls no longer wait for the device
    whole_host: bool = False  # scale all host time that is not spared, with no need for rows
    stalls: Ints | None = None  # overhead records that are scaled even inside a spared call
    stretches: Stretches | None = None  # time between events that is scaled, with one factor


@frozen(eq=False, repr=False)
class Shifts:
    """What a scenario adds to the shift (new time minus measured time) on each part of a graph."""

    along: Floats  # a running sum over the nodes, so a stretch of a chain is one difference
    across: Floats  # for each edge
    pace: Floats  # the scale factor of each interval that was `asked` for


def scalings(graph: Graph, change: Change) -> Iterator[tuple[Mask | Ints, float | Floats]]:
    """Yield the intervals that a change scales: the host's by factor, and then the devices'."""
    yield from _on_the_host(graph, change)
    end = graph.nodes.end[change.rows]
    if (is_work := end >= graph.nodes.on_host).any():
        yield end[is_work], np.full(len(end), change.factor)[is_work]


def unblocked_by(graph: Graph, change: Change, scaled: Mask | Ints) -> Ints:
    """Return the edges that no longer hold once a change has scaled these intervals."""
    edges = graph.edges
    if not (change.unblocks and scaled.dtype == bool):
        return np.empty(0, np.int64)
    return np.flatnonzero(edges.are(EdgeKind.SYNC, EdgeKind.BLOCKING_COPY) & scaled[edges.target])


def shifts_of(graph: Graph, changes: Sequence[Change], asked: Ints) -> Shifts:
    lags = graph.lags
    if not changes:  # the running sum then moves only at the junctions
        lengths = np.diff(lags.junctions, prepend=0, append=len(graph.nodes))
        along = np.append(0.0, -lags.own_slack).cumsum().repeat(lengths)
        return Shifts(along, 0 - lags.slack, np.ones(len(asked)))
    pace, across = np.ones(len(graph.nodes)), -lags.slack
    for change in changes:
        for scaled, factor in scalings(graph, change):
            pace[scaled] *= factor
            across[unblocked_by(graph, change, scaled)] = -np.inf
    across += (pace[lags.pacer] - 1) * lags.paced_ns
    of_asked = pace[asked]
    # In place, as there are millions of nodes.
    pace -= 1
    pace *= lags.scalable_ns
    pace[lags.junctions] -= lags.own_slack
    return Shifts(np.cumsum(pace, out=pace), across, of_asked)


def _on_the_host(graph: Graph, change: Change) -> Iterator[tuple[Mask, float]]:
    """Yield the host intervals that each factor of a change scales. None overlap."""
    nodes, transfers = graph.nodes, graph.transfers
    end = nodes.end[change.rows]
    on_host = (end != NO_LINK) & (end < nodes.on_host)
    if not (on_host.any() or change.whole_host or change.stretches):
        return
    is_free = np.zeros(len(nodes), bool)
    is_free[: nodes.on_host] = True
    if change.spared is not None:
        is_free &= ~nodes.inside(change.spared)
    if change.stalls is not None and len(change.stalls):
        is_free |= nodes.inside(change.stalls)
    if change.whole_host:
        yield is_free, float(change.factor)
        return
    if change.stretches is not None:
        yield is_free & change.stretches.intervals(nodes), float(change.factor)
    factors = np.full(len(end), change.factor)
    for factor in np.unique(factors[on_host]):
        chosen = np.zeros(len(nodes.end), bool)
        chosen[change.rows[on_host & (factors == factor)]] = True
        # A pending send spans its thread's other work, so only its wait is scaled.
        transferring = transfers.interval[chosen[transfers.row]]
        chosen[transfers.row] = False
        scaled = nodes.inside(chosen)
        scaled[transferring] = True
        scaled &= is_free
        is_free &= ~scaled
        yield scaled, factor
