"""A rank's collectives, where the graphs of ranks join, and its waits for those on the host."""

from collections.abc import Iterator

import attrs
import numpy as np
import pandas as pd

from stepscope.analysis.job.locating import communicates_on_device, communicates_on_host
from stepscope.model.columns import has_role, spans_of
from stepscope.model.vocabulary import Role
from stepscope.replay.graph.edges import LARGE_NS, PROMPTLY, Edges, Kind
from stepscope.replay.graph.nodes import Nodes
from stepscope.replay.graph.threads import Threads
from stepscope.replay.graph.waking import OTHERWISE_ENGAGED
from stepscope.timeline.nesting import follow
from stepscope.timeline.spans import NO_LINK, Ints


@attrs.frozen(eq=False)
class Transfers:
    """Each collective's event, the node of the rank's arrival, and the interval that it takes."""

    row: Ints
    arrival: Ints
    interval: Ints


def transfers_of(events: pd.DataFrame, nodes: Nodes) -> Transfers:
    rows = nodes.rows_among(communicates_on_device(events) | communicates_on_host(events))
    return Transfers(rows, nodes.start[rows], nodes.longest_in(rows))


def host_collective_edges(
    events: pd.DataFrame, nodes: Nodes, threads: Threads, transfers: Transfers
) -> Iterator[Edges]:
    """The step thread waits for a worker's collective in the gap that this overlaps most.

    The end is often recorded long after the thread resumed, so the gap need not hold it. Whether
    the overlap is large enough depends on the transfer, which only all ranks together tell.
    """
    rows = transfers.row[has_role(events, Role.HOST_COLLECTIVE)[transfers.row]]
    rows = rows[~np.isin(nodes.chain_of(nodes.start[rows]), threads.marking)]
    if not len(rows) or threads.step == NO_LINK:
        return
    step = nodes.of_chain(threads.step)
    may_wait = ~nodes.inside(has_role(events, Role.OPERATOR))
    may_wait |= nodes.inside(has_role(events, Role.COLLECTIVE_OPERATOR))
    may_wait &= ~nodes.inside(has_role(events, *OTHERWISE_ENGAGED))
    gaps = np.flatnonzero(may_wait[step]) + step.start
    gaps = gaps[nodes.time[gaps] > nodes.intervals(gaps).start]
    spans = spans_of(events)[rows]
    most = follow(gaps, nodes.intervals(gaps).most_overlapping(spans))
    yield Edges.of(Kind.HOST_COLLECTIVE, nodes.end[rows], most)
    # Of several in flight, each overlaps the wait for the first most, and has a wait of its own.
    idle = nodes.intervals(gaps)
    gaps = gaps[idle.end - idle.start > 2 * LARGE_NS]
    last = follow(gaps, nodes.intervals(gaps).containing(spans.end - LARGE_NS))
    idle = nodes.intervals(last.clip(min=0))
    is_prompt = abs(idle.end - spans.end) <= np.maximum(
        LARGE_NS, PROMPTLY * (idle.end - idle.start)
    )
    own = is_prompt & (last > most)
    yield Edges.of(Kind.HELPER, nodes.end[rows[own]], last[own])
