"""The edges for waits on device work: by the host, recorded or inferred, and by other streams."""

from collections.abc import Iterator
from functools import cache

import numpy as np
import pandas as pd

from stepscope.analysis.collectives.calls import communicates_on_device
from stepscope.analysis.groups import grouped, positions_in
from stepscope.analysis.transfers import blocking_frees, hold_up_their_calls
from stepscope.formats.values import whole_number
from stepscope.model.columns import among, has_role, ints, narrow_ints, picked, present, spans_of
from stepscope.model.diagnostics import has_code
from stepscope.model.host_time import PROMPTLY, PROMPTLY_NS, Silences
from stepscope.model.links import match_ids
from stepscope.model.nodes import Nodes
from stepscope.model.terms import Term
from stepscope.model.trace import Trace
from stepscope.model.vocabulary import (
    CATEGORIES,
    SYNC_ROLES,
    TREE_ROLES,
    WITH_THE_HOST,
    EventType,
    Role,
)
from stepscope.replay.graph.edges import SHORT_NS, EdgeKind, Edges
from stepscope.replay.graph.streams import Streams, Timetable
from stepscope.spans.nesting import follow, holds_at
from stepscope.spans.sets import NO_LINK, Ints, Mask, Spans
from stepscope.support.frozen import frozen

_Pairs = tuple[Ints, Ints]
# A wait is guessed only for the streams that were busy last, or hundreds would give too many edges.
_MOST_STREAMS = 8
_LONG_GAP_NS = 1_000_000


@frozen(eq=False, repr=False)
class SyncRecords:
    """What the profiler's sync records say about the sync and stream-wait calls in `call`."""

    call: Ints
    chain: Ints  # the stream that the record names, or NO_LINK if that has no work
    names_stream: Mask
    names_event: Mask
    awaited: Ints  # the work that the call waits for, known only if `names_event`

    def of(self, calls: Ints) -> "SyncRecords":
        """Return a row for each of these calls. One with no record names nothing."""
        at = positions_in(self.call, calls)
        names = holds_at(self.names_stream, at), holds_at(self.names_event, at)
        return SyncRecords(calls, follow(self.chain, at), *names, follow(self.awaited, at))


def sync_records(trace: Trace, streams: Streams) -> SyncRecords:
    events = trace.shared_events
    has_id = present(events, "correlation")
    rows = np.flatnonzero(has_role(events, Role.SYNC_RECORD) & has_id)
    if not len(rows) or not streams.each:
        return SyncRecords(rows[:0], rows[:0], has_id[:0], has_id[:0], rows[:0])
    correlation, start_ns = ints(events, "correlation"), ints(events, "start_ns")

    def calls_with(ids: Ints, *roles: Role) -> Ints:
        offered = np.flatnonzero(has_role(events, *roles) & has_id)
        return match_ids(rows, ids, offered, correlation[offered], start_ns)[0]

    device, stream = ints(events, "device"), ints(events, "stream")
    first = streams.row[[one.ended.values[0] for one in streams.each]]
    chains = {
        (device[row], stream[row]): one.chain for row, one in zip(first, streams.each, strict=True)
    }

    def chains_of(ids: Ints) -> Ints:
        kind, examples = grouped(device[rows], ids)
        keys = zip(device[rows[examples]], ids[examples], strict=True)
        return np.array([chains.get(key, NO_LINK) for key in keys]).take(kind)

    other, event = np.array([*_awaited_events(trace, rows)]).T
    recorded = calls_with(event, Role.EVENT_RECORD)
    names_event = (other != NO_LINK) & (recorded != NO_LINK)
    awaited = streams.last_launched_on(chains_of(other), start_ns[recorded])
    call = calls_with(correlation[rows], *SYNC_ROLES, Role.STREAM_WAIT)
    kept = (call != NO_LINK) & ~pd.Index(call).duplicated()
    return SyncRecords(
        call[kept],
        chains_of(stream[rows])[kept],
        stream[rows][kept] != NO_LINK,
        names_event[kept],
        np.where(names_event, awaited, NO_LINK)[kept],
    )


def _awaited_events(trace: Trace, rows: Ints) -> Iterator[tuple[int, int]]:
    """Yield each awaited event's stream, and the correlation id of the call that recorded it."""
    terms = trace.terms

    @cache  # the records of one kind have the same args
    def keys_among(*keys: str) -> tuple[str, str]:
        of_stream = (key for key in terms[Term.AWAITED_STREAM_ARGS] if key in keys)
        of_event = (key for key in keys if terms.search(Term.AWAITED_EVENT, key))
        return next(of_stream, ""), next(of_event, "")

    for args in trace.args(rows):
        stream, event = (whole_number(args[key]) if key else None for key in keys_among(*args))
        if stream is None or event is None or not (0 <= stream < 2**32 - 1 and 0 <= event < 2**63):
            stream = event = NO_LINK
        yield stream, event


def blocking_edges(
    trace: Trace, nodes: Nodes, streams: Streams, records: SyncRecords
) -> Iterator[Edges]:
    """Yield the edges from device work to the syncs, frees and blocking copies that await it."""
    if not streams.each:
        return
    events = trace.shared_events
    calls = nodes.rows_among(has_role(events, *SYNC_ROLES) | blocking_frees(events, trace.terms))
    yield _sync_edges(events, calls, nodes, streams, records.of(calls))
    is_copy = has_role(events, Role.COPY) & among(events, "type", WITH_THE_HOST)
    copies = np.flatnonzero(is_copy[streams.row] & (streams.launch != NO_LINK))
    rows, call = streams.row[copies], streams.launch[copies]
    returned_ns = ints(events, "end_ns")[call]
    blocks = has_role(events, Role.BLOCKING_COPY)[call] & (
        ints(events, "start_ns")[rows] < returned_ns
    )
    blocks |= hold_up_their_calls(trace, rows, returned_ns)
    yield Edges.of(
        EdgeKind.BLOCKING_COPY, streams.end_of(copies[blocks]), nodes.longest_in(call[blocks])
    )


def _sync_edges(
    events: pd.DataFrame, calls: Ints, nodes: Nodes, streams: Streams, known: SyncRecords
) -> Edges:
    """Link each sync or free in `calls` to the work that it waited for."""
    spans = spans_of(events)[calls]
    call, work = map(
        np.concatenate, zip(*_awaited_work(events, calls, streams, known), strict=True)
    )
    call, work = call[work != NO_LINK], work[work != NO_LINK]
    # Blame the last work to end during a call only if the awaited work does not explain the wait.
    # On a busy device, some work always ends then by chance.
    explained_ns = np.full(len(calls), np.iinfo(np.int64).min)
    np.maximum.at(explained_ns, call, streams.spans.end[work])
    is_open = np.maximum(explained_ns, spans.start) < spans.end - SHORT_NS
    is_open[np.setdiff1d(np.arange(len(calls)), call)] = True
    last = streams.ended_last_during(spans)
    rest = np.flatnonzero(is_open & (last != NO_LINK) & (streams.spans.end[last] > explained_ns))
    waiting = nodes.longest_in(calls)
    return Edges.of(
        EdgeKind.SYNC, streams.end_of(np.r_[work, last[rest]]), waiting[np.r_[call, rest]]
    )


def _awaited_work(
    events: pd.DataFrame, calls: Ints, streams: Streams, known: SyncRecords
) -> Iterator[tuple[Ints, Ints]]:
    """Yield pairs of arrays: positions in `calls`, and the work that each of those waits for."""
    own, spans = picked(events, ["role", "line"], calls), spans_of(events)[calls]
    line, in_time_ns = ints(own, "line"), spans.end + SHORT_NS  # the two clocks differ a little
    latest = streams.last_launched_by(line, spans.start)

    of_device = np.flatnonzero(has_role(own, Role.DEVICE_SYNC))
    of_device = of_device[np.lexsort((spans.start[of_device], line[of_device]))]
    for stream in streams.each:
        work = stream.launched.last_before(spans.start[of_device])
        is_its = follow(streams.device, latest[of_device]) == stream.device
        waits = is_its | streams.ended_by(work, in_time_ns[of_device])
        # Skip work that the thread's previous sync awaited, unless it is the thread's last launch.
        is_new = np.diff(work, prepend=NO_LINK) != 0
        is_new[1:] |= (np.diff(line[of_device]) != 0) | ~waits[:-1]
        waits &= is_new | (work == latest[of_device])
        yield of_device[waits], work[waits]

    is_event = has_role(own, Role.EVENT_SYNC)
    until_ns = np.where(is_event, _recorded_ns(events, line, spans), spans.start)
    chain = follow(streams.chain, streams.last_launched_by(line, until_ns))
    work = streams.last_launched_on(np.where(known.names_stream, known.chain, chain), until_ns)
    work = np.where(known.names_event, known.awaited, work)
    waits = (is_event | has_role(own, Role.STREAM_SYNC)) & streams.ended_by(work, in_time_ns)
    yield np.flatnonzero(waits), work[waits]


def _recorded_ns(events: pd.DataFrame, line: Ints, spans: Spans) -> Ints:
    """Return when each call's thread last recorded an event, or else the call's own start."""
    records = picked(events, ["line", "start_ns"], has_role(events, Role.EVENT_RECORD))
    found = spans.start.copy()
    for thread in np.unique(line):
        own = ints(records, "start_ns")[ints(records, "line") == thread]
        asked = np.flatnonzero(line == thread)
        last = Timetable.of(own, np.arange(len(own))).last_by(spans.start[asked])
        found[asked[last != NO_LINK]] = own[last[last != NO_LINK]]
    return found


def lacks_syncs(trace: Trace) -> bool:
    """Tell whether the profiler that recorded a trace leaves sync calls out.

    A trace with no syncs but with other calls that launch nothing is taken to be complete.
    """
    events = trace.shared_events
    if has_role(events, *SYNC_ROLES).any() or not has_role(events, Role.KERNEL).any():
        return False
    records_all = has_role(events, Role.RUNTIME_CALL, Role.QUERY, Role.EVENT_RECORD).any()
    return not records_all or has_code(trace.diagnostics, "no_sync_calls")


def polling_edges(events: pd.DataFrame, nodes: Nodes, streams: Streams, step_thread: int) -> Edges:
    """Link a silent thread to a stream if it resumes promptly after that stream runs empty.

    Only a stream's last launch counts: on a busy device, some other work always ends by chance.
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
    """Infer the host's waits from timing alone, if the profiler records no syncs.

    A thread waited if it resumes promptly after its own copy to the host. After a long interval
    outside operators, it is also enough that a stream ran empty, or a program or graph ended.
    """
    events = trace.shared_events
    if not (streams.each and lacks_syncs(trace)):
        return Edges.of(EdgeKind.SYNC, streams.row[:0], streams.row[:0])
    is_read = among(events, "type", [EventType.DEVICE_TO_HOST])[streams.row]
    reads = np.flatnonzero(is_read & (streams.launch != NO_LINK))
    after_call = nodes.end[streams.launch[reads]]
    # The interval after the call ends at the first later node of its thread.
    of_reads = _next_instants(nodes, after_call)

    long = nodes.lasting(_LONG_GAP_NS)
    long = long[~nodes.lie_in(long, has_role(events, Role.OPERATOR))]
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
    """Return for each node the first one on its chain with a later time, or NO_LINK."""
    found = np.full(len(after), NO_LINK)
    chains = nodes.chain_of(after)
    for chain in np.unique(chains):
        own = nodes.of_chain(chain)
        later = np.searchsorted(nodes.time[own], nodes.time[after[chains == chain]], side="right")
        found[chains == chain] = np.where(later + own.start < own.stop, later + own.start, NO_LINK)
    return found


def _last_of_programs(streams: Streams) -> Timetable:
    """Return by end time the last work of each call that launched several, as a graph does."""
    by_end = streams.ended.values
    launch = pd.Index(follow(streams.launch, by_end))
    is_last = launch.duplicated() & ~launch.duplicated(keep="last") & (launch != NO_LINK)
    return Timetable(streams.ended.instants[is_last], by_end[is_last])


def stream_wait_edges(
    events: pd.DataFrame, nodes: Nodes, streams: Streams, records: SyncRecords
) -> Iterator[Edges]:
    """Yield the edges by which work waits for another stream, from records, calls or timing."""
    if len(streams.each) < 2:
        return
    calls = nodes.rows_among(has_role(events, Role.STREAM_WAIT))
    called_ns, known = ints(events, "start_ns")[calls], records.of(calls)
    waiting = np.full(len(calls), NO_LINK)
    for asked, launched in streams.by_thread(narrow_ints(events, "line")[calls]):
        waiting[asked] = launched.first_from(called_ns[asked])
    waiting[known.names_stream] = NO_LINK
    for stream in streams.each:
        if (asked := known.chain == stream.chain).any():
            work = stream.ended.values
            launched = Timetable.of(streams.issued_ns[work], work)
            waiting[asked] = launched.first_from(called_ns[asked])

    guessed = ~known.names_event & (waiting != NO_LINK)
    found = [
        (known.awaited, waiting),
        _guessed_waits(streams, waiting[guessed], called_ns[guessed]),
    ]
    if not len(calls):  # recorded or not, a collective waits for the work that makes its input
        waiting = np.flatnonzero(
            communicates_on_device(events)[streams.row] & (streams.launch != NO_LINK)
        )
        found.append(_guessed_waits(streams, waiting, streams.issued_ns[waiting]))
    sources, targets = map(np.concatenate, zip(*found, strict=True))
    apart = (sources != NO_LINK) & (targets != NO_LINK)
    apart &= streams.chain[sources] != streams.chain[targets]
    sources, targets = sources[apart], targets[apart]
    for source, target in (
        (sources, targets),
        _late_start_waits(events, streams, sources, targets),
    ):
        pairs = pd.unique(source * len(streams.row) + target)
        source, target = np.divmod(pairs, len(streams.row))
        yield Edges.of(EdgeKind.STREAM_WAIT, streams.end_of(source), streams.start_of(target))


def _guessed_waits(streams: Streams, waiting: Ints, called_ns: Ints) -> _Pairs:
    """Pair waiting work with each other stream's last work to be launched and end in time."""
    shape = len(waiting), min(len(streams.each), _MOST_STREAMS)
    sources, ended_ns = np.full(shape, NO_LINK), np.full(shape, np.iinfo(np.int64).min)
    device, chain = streams.device[waiting], streams.chain[waiting]
    start_ns, each = streams.spans.start[waiting], np.arange(len(waiting))
    for stream in streams.each:
        work = np.minimum(stream.launched.last_before(called_ns), stream.ended.last_by(start_ns))
        oldest, own_ns = ended_ns.argmin(axis=1), streams.spans.end[work]
        fits = (work != NO_LINK) & (device == stream.device) & (chain != stream.chain)
        fits &= own_ns > ended_ns[each, oldest]
        sources[fits, oldest[fits]], ended_ns[fits, oldest[fits]] = work[fits], own_ns[fits]
    return sources.ravel(), np.repeat(waiting, shape[1])


def _late_start_waits(
    events: pd.DataFrame, streams: Streams, sources: Ints, targets: Ints
) -> _Pairs:
    """Infer unrecorded waits: work started late, just as work on another stream ended."""
    start_ns, never = streams.spans.start, np.iinfo(np.int64).min
    follows = np.r_[False, np.diff(streams.chain) == 0]
    ready_ns = np.maximum(
        np.where(follows, np.roll(streams.spans.end, 1), never),
        np.where(streams.launch == NO_LINK, never, spans_of(events).end[streams.launch]),
    )
    np.maximum.at(ready_ns, targets, streams.spans.end[sources])
    late = np.flatnonzero(ready_ns < start_ns - SHORT_NS)
    source = streams.ended_last_during(Spans(start_ns[late] - SHORT_NS - 1, start_ns[late]))
    is_earlier = follow(streams.issued_ns, source) <= streams.issued_ns[late]
    is_earlier |= follow(streams.launch, source) == NO_LINK
    kept = (source != NO_LINK) & is_earlier & (streams.chain[source] != streams.chain[late])
    return source[kept], late[kept]
