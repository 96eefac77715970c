"""One rank's dependency graph. docs/internals/replay-graph.md has its rules.

A node is the start or the end of an event, and a chain is the nodes of one thread or stream. A
node's interval is the time since the node before it on its chain. Edges link the chains.
"""

import numpy as np

from stepscope.analysis.collectives.calls import communicates_on_device, host_messages
from stepscope.model.columns import among, has_role, narrow_ints
from stepscope.model.host_time import communicates_on_host, computing_operators
from stepscope.model.nodes import Nodes, nodes_of
from stepscope.model.trace import Trace
from stepscope.model.vocabulary import CATEGORIES, Role
from stepscope.replay.graph.edges import Edges, Lags, lags_of
from stepscope.replay.graph.streams import Streams, full_queue_edges, launch_edges
from stepscope.replay.graph.syncs import (
    blocking_edges,
    polling_edges,
    stream_wait_edges,
    sync_records,
    unrecorded_sync_edges,
)
from stepscope.replay.graph.threads import (
    Threads,
    drain_edges,
    hand_off_edges,
    helper_edges,
    host_collective_edges,
    marker_rows,
    threads_of,
    waking_edges,
)
from stepscope.replay.graph.windows import Windows, windows_of
from stepscope.spans.sets import NO_LINK, Ints, Mask
from stepscope.support.frozen import frozen


@frozen(eq=False, repr=False)
class CollectiveNodes:
    """Where a rank's collectives lie in its graph."""

    row: Ints  # the collective's event
    arrival: Ints  # the node at which this rank joins it
    interval: Ints  # the node whose interval holds the wait and the transfer
    hidden_ns: Ints  # how long a message was pending before that interval


@frozen(eq=False, repr=False)
class Graph:
    nodes: Nodes
    edges: Edges
    lags: Lags
    transfers: CollectiveNodes
    windows: Windows


def graph_of(trace: Trace, frames: Mask | None = None) -> Graph:
    """Build a rank's graph. Its only Python frames are `frames`, step markers and compilers'."""
    events, markers = trace.shared_events, marker_rows(trace)
    extra = np.zeros(len(events), bool) if frames is None else frames.copy()
    extra[markers] = True
    extra |= has_role(events, Role.PYTHON_FRAME) & among(events, "type", CATEGORIES["compile"])
    extra |= has_role(events, Role.OVERHEAD) & (narrow_ints(events, "parent") != NO_LINK)
    nodes = nodes_of(events, extra)
    threads = threads_of(trace, nodes, markers)
    windows = windows_of(trace, nodes, threads, markers)
    hand_offs = hand_off_edges(events, nodes)
    edges = Edges.joined(
        *_edges_with_devices(trace, nodes, threads),
        hand_offs,
        drain_edges(events, nodes),
        waking_edges(events, nodes, threads, hand_offs),
        *helper_edges(events, nodes, threads),
        *host_collective_edges(trace, nodes, threads, markers),
    )
    return Graph(nodes, edges, lags_of(events, nodes, edges), _transfers_of(trace, nodes), windows)


def _edges_with_devices(trace: Trace, nodes: Nodes, threads: Threads) -> list[Edges]:
    events = trace.shared_events
    streams = Streams.of(events, nodes)
    records = sync_records(trace, streams)
    return [
        launch_edges(events, nodes, streams),
        full_queue_edges(events, nodes, streams),
        *stream_wait_edges(events, nodes, streams, records),
        *blocking_edges(trace, nodes, streams, records),
        unrecorded_sync_edges(trace, nodes, streams),
        polling_edges(events, nodes, streams, threads.step),
    ]


def _transfers_of(trace: Trace, nodes: Nodes) -> CollectiveNodes:
    events = trace.shared_events
    rows = nodes.rows_among(communicates_on_device(events) | communicates_on_host(events))
    interval, hidden_ns = nodes.longest_in(rows), np.zeros(len(rows), np.int64)
    if (on_host := np.flatnonzero(interval < nodes.on_host)).size:
        # A message is pending while its thread computes or waits for others, until its own end.
        is_pending = nodes.inside(computing_operators(events))[interval[on_host]]
        pending = on_host[is_pending | host_messages(events, trace.terms)[rows[on_host]]]
        pending = pending[
            nodes.time[nodes.end[rows[pending]]] > nodes.time[nodes.start[rows[pending]]]
        ]
        filled = np.flatnonzero(nodes.lengths())
        last = filled.searchsorted(nodes.end[rows[pending]], side="right") - 1
        interval[pending] = filled[last]
        hidden_ns[pending] = nodes.time[filled[last] - 1] - nodes.time[nodes.start[rows[pending]]]
    return CollectiveNodes(rows, nodes.start[rows], interval, hidden_ns)
