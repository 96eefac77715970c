"""Changes to a run, and what they do to the edges of its graph."""

from collections.abc import Sequence

import attrs
import numpy as np

from stepscope.replay.graph import Graph
from stepscope.replay.graph.edges import Kind
from stepscope.timeline.spans import NO_LINK, Floats, Ints, Mask


@attrs.frozen(eq=False)
class Change:
    """Events take `factor` times as long, with all that is nested in them but the `spared` ones.

    The factor is one number, or one for each row. If it `unblocks` them, the calls no longer wait
    for the device. One for the `whole_host` needs no rows.
    """

    rows: Ints
    factor: float | Floats
    spared: Ints | None = None
    unblocks: bool = False
    whole_host: bool = False


@attrs.frozen(eq=False)
class Shifts:
    """What each step through the graph adds to the shift, which is new time less measured time.

    `along` is summed from the first node, so that a stretch of a chain is one difference.
    `across` is for the edges, and `pace` is the factor of the intervals that were asked for.
    """

    along: Floats
    across: Floats
    pace: Floats


def shifts_of(graph: Graph, changes: Sequence[Change], asked: Ints) -> Shifts:
    lags, edges = graph.lags, graph.edges
    pace, across = np.ones(len(graph.nodes)), -lags.slack
    for change in changes:
        scaled = _scale(pace, graph, change)
        if change.unblocks:
            across[edges.are(Kind.SYNC, Kind.BLOCKING_COPY) & scaled[edges.target]] = -np.inf
    across += (pace[lags.pacer] - 1) * lags.paced_ns
    of_asked = pace[asked]
    # In place, as there are millions of nodes.
    pace -= 1
    pace *= lags.scalable_ns
    pace[lags.junctions] -= lags.own_slack
    return Shifts(np.cumsum(pace, out=pace), across, of_asked)


def _scale(pace: Floats, graph: Graph, change: Change) -> Mask:
    """Multiply the pace of the change's intervals, and return those of the host."""
    nodes, transfers = graph.nodes, graph.transfers
    scaled = np.zeros(len(nodes), bool)
    if change.whole_host:
        parts = [(change.factor, np.arange(len(nodes), dtype=np.int32) < nodes.on_host)]
    else:
        factor, end = np.broadcast_to(change.factor, len(change.rows)), nodes.end[change.rows]
        is_work = end >= nodes.on_host
        pace[end[is_work]] *= factor[is_work]
        on_host = (end != NO_LINK) & ~is_work
        rows, factor = change.rows[on_host], factor[on_host]
        parts = []
        for one in np.unique(factor) if np.ndim(change.factor) else factor[:1]:
            own = rows[factor == one]
            # A send may lie around whatever its thread does until it waits.
            inside = nodes.inside(own[~np.isin(own, transfers.row, kind="table")])
            inside[transfers.interval[np.isin(transfers.row, own, kind="table")]] = True
            parts.append((one, inside))
    if parts and change.spared is not None:
        scaled = nodes.inside(change.spared)
    spared = scaled.copy()
    for one, inside in parts:
        np.multiply(pace, one, out=pace, where=inside & ~scaled)
        scaled |= inside
    return scaled & ~spared
