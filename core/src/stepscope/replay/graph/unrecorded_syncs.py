"""Waits for the device that no sync call shows: the host polls, or the profiler records none."""

import numpy as np
import pandas as pd

from stepscope.model.columns import among, has_role
from stepscope.model.diagnostics import has_code
from stepscope.model.host_time import PROMPTLY, PROMPTLY_NS, Silences
from stepscope.model.nodes import Nodes
from stepscope.model.trace import Trace
from stepscope.model.vocabulary import CATEGORIES, SYNC_ROLES, TREE_ROLES, EventType, Role
from stepscope.replay.graph.edges import EdgeKind, Edges
from stepscope.replay.graph.streams import Streams, Timetable
from stepscope.spans.nesting import follow, holds_at
from stepscope.spans.sets import NO_LINK, Ints

_LONG_NS = 1_000_000


def lacks_syncs(trace: Trace) -> bool:
    """A profiler that records calls which launch nothing would have recorded a sync too."""
    events = trace.events
    if has_role(events, *SYNC_ROLES).any() or not has_role(events, Role.KERNEL).any():
        return False
    records_all = has_role(events, Role.RUNTIME_CALL, Role.QUERY, Role.EVENT_RECORD).any()
    return not records_all or has_code(trace.diagnostics, "no_sync_calls")


def polling_edges(events: pd.DataFrame, nodes: Nodes, streams: Streams, step_thread: int) -> Edges:
    """A silent thread that goes on promptly after a stream drained has waited for that stream.

    Only the last work launched on it counts: on a busy device, some other always ends by chance.
    """
    if not streams.each:
        return Edges.of(EdgeKind.SYNC, streams.row[:0], streams.row[:0])
    silences = Silences.of(events, nodes, has_role(events, *TREE_ROLES), step_thread)
    found = []
    for stream in streams.each:
        work = stream.launched.last_before(silences.spans.start)
        at = np.flatnonzero(streams.ended_by(work, silences.spans.end))
        at = at[silences.end_promptly(at, streams.spans.end[work[at]])]
        found.append((at, work[at]))
    at, work = map(np.concatenate, zip(*found, strict=True))
    waits = silences.are_waits(at, streams.spans.end[work])
    return Edges.of(EdgeKind.SYNC, streams.end_of(work[waits]), silences.node[at[waits]])


def unrecorded_sync_edges(trace: Trace, nodes: Nodes, streams: Streams) -> Edges:
    """Where the profiler records no syncs, less evidence is enough for a wait.

    A thread waited if it goes on promptly after its own copy to the host. After a long interval
    outside operators, it is also enough that a stream drained, or a program or graph ended.
    """
    events = trace.events
    if not (streams.each and lacks_syncs(trace)):
        return Edges.of(EdgeKind.SYNC, streams.row[:0], streams.row[:0])
    is_read = among(events, "type", [EventType.DEVICE_TO_HOST])[streams.row]
    reads = np.flatnonzero(is_read & (streams.launch != NO_LINK))
    after_call = nodes.end[streams.launch[reads]]
    # The interval after the call ends at the first later node of its thread.
    of_reads = _next_instants(nodes, after_call)

    length_ns = nodes.lengths()[: nodes.on_host]
    computes = nodes.inside(has_role(events, Role.OPERATOR))[: nodes.on_host]
    long = np.flatnonzero((length_ns >= _LONG_NS) & ~computes)
    idle = nodes.intervals(long)
    found = [(reads, of_reads), (_last_of_programs(streams).last_by(idle.end), long)]
    found += [(stream.launched.last_before(idle.start), long) for stream in streams.each]
    work, waiting = map(np.concatenate, zip(*found, strict=True))

    has_own_cause = among(events, "type", [EventType.HOST_WAIT_INPUT, *CATEGORIES["compile"]])
    has_own_cause |= has_role(events, Role.HOST_COLLECTIVE, Role.GARBAGE_COLLECTION)
    has_own_cause |= has_role(events, Role.ALLOCATION)
    real = (
        (work != NO_LINK) & (waiting != NO_LINK) & ~holds_at(nodes.inside(has_own_cause), waiting)
    )
    work, waiting = work[real], waiting[real]
    idle, ended_ns = nodes.intervals(waiting), streams.spans.end[work]
    soon_ns = np.maximum(PROMPTLY_NS, PROMPTLY * (idle.end - idle.start))
    waited = (idle.start < ended_ns) & (ended_ns <= idle.end) & (idle.end - ended_ns <= soon_ns)
    waited &= (streams.issued_ns[work] <= idle.start) | (streams.launch[work] == NO_LINK)
    return Edges.of(EdgeKind.SYNC, streams.end_of(work[waited]), waiting[waited])


def _next_instants(nodes: Nodes, after: Ints) -> Ints:
    found = np.full(len(after), NO_LINK)
    chains = nodes.chain_of(after)
    for chain in np.unique(chains):
        own = nodes.of_chain(chain)
        later = np.searchsorted(nodes.time[own], nodes.time[after[chains == chain]], side="right")
        found[chains == chain] = np.where(later + own.start < own.stop, later + own.start, NO_LINK)
    return found


def _last_of_programs(streams: Streams) -> Timetable:
    by_end = streams.ended.values
    launch = pd.Index(follow(streams.launch, by_end))
    is_last = launch.duplicated() & ~launch.duplicated(keep="last") & (launch != NO_LINK)
    return Timetable(streams.ended.instants[is_last], by_end[is_last])
