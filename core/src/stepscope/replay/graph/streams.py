"""Device work on its streams: finding it by time, and the edges from its launches."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from stepscope.model.columns import codes, has_role, ints, narrow_ints, picked, spans_of
from stepscope.model.links import final_launches
from stepscope.model.nodes import Nodes
from stepscope.model.vocabulary import Role
from stepscope.replay.graph.edges import SHORT_NS, EdgeKind, Edges
from stepscope.spans.nesting import follow
from stepscope.spans.sets import NO_LINK, Ints, Mask, Spans
from stepscope.support.frozen import frozen

_SMALLEST_QUEUE = 500
_FULL_SHARE = 0.9
_TIMES_AS_LONG, _TIMES_AS_LONG_AT_THE_PEAK = 3, 1.25


@frozen(eq=False, repr=False)
class Timetable:
    """Values sorted by an instant, for look-ups by time. A miss gives NO_LINK."""

    instants: Ints
    values: Ints

    @classmethod
    def of(cls, instants: Ints, values: Ints) -> "Timetable":
        order = np.argsort(instants, kind="stable")
        return cls(instants[order], values[order])

    def last_before(self, instants: Ints) -> Ints:
        return follow(self.values, np.searchsorted(self.instants, instants) - 1)

    def last_by(self, instants: Ints) -> Ints:
        return self.last_before(instants + 1)

    def first_from(self, instants: Ints) -> Ints:
        return np.append(self.values, NO_LINK)[np.searchsorted(self.instants, instants)]


@frozen(eq=False, repr=False)
class Stream:
    """One stream's work, as positions in `Streams`."""

    chain: int
    device: int
    launched: Timetable  # by launch time: of all work launched so far, that which runs last
    ended: Timetable  # by end time


@frozen(eq=False, repr=False)
class Streams:
    """All device work, stream by stream. Work with no launch counts as issued when it starts."""

    row: Ints
    spans: Spans
    start: Ints
    chain: Ints
    device: Ints
    launch: Ints
    issued_ns: Ints
    thread: Ints
    each: tuple[Stream, ...]
    ended: Timetable

    @classmethod
    def of(cls, events: pd.DataFrame, nodes: Nodes) -> "Streams":
        start = np.arange(nodes.on_host, len(nodes), 2)
        row, chain = nodes.row[start], nodes.chain_of(start)
        spans = Spans(nodes.time[start], nodes.time[start + 1])
        own = picked(events, ["launch", "device"], row)
        launch, device = ints(own, "launch"), ints(own, "device")
        launch = np.where(follow(nodes.start, launch) == NO_LINK, NO_LINK, launch)
        issued_ns = np.where(launch == NO_LINK, spans.start, spans_of(events).start[launch])
        thread = follow(narrow_ints(events, "line"), launch)
        each = []
        for work in np.split(np.arange(len(row)), np.flatnonzero(np.diff(chain)) + 1):
            if len(work):
                launched = Timetable.of(issued_ns[work], work)
                launched = Timetable(launched.instants, np.maximum.accumulate(launched.values))
                ended = Timetable(spans.end[work], work)
                each.append(Stream(int(chain[work[0]]), int(device[work[0]]), launched, ended))
        ended = Timetable.of(spans.end, np.arange(len(row)))
        return cls(row, spans, start, chain, device, launch, issued_ns, thread, tuple(each), ended)

    def start_of(self, work: Ints) -> Ints:
        return follow(self.start, work)

    def end_of(self, work: Ints) -> Ints:
        return follow(self.start + 1, work)

    def ended_by(self, work: Ints, instants: Ints) -> Mask:
        found: Mask = (work != NO_LINK) & (follow(self.spans.end, work) <= instants)
        return found

    def ended_last_during(self, spans: Spans) -> Ints:
        work = self.ended.last_by(spans.end)
        return np.where(self.ended_by(work, spans.start), NO_LINK, work)

    def by_thread(self, lines: Ints) -> Iterator[tuple[Mask, Timetable]]:
        """Yield for each thread a mask of its entries in `lines`, and the work it launched."""
        for line in np.unique(lines):
            own = np.flatnonzero(self.thread == line)
            yield lines == line, Timetable.of(self.issued_ns[own], own)

    def last_launched_by(self, lines: Ints, instants: Ints) -> Ints:
        found = np.full(len(lines), NO_LINK)
        for asked, launched in self.by_thread(lines):
            found[asked] = launched.last_before(instants[asked])
        return found

    def last_launched_on(self, chains: Ints, instants: Ints) -> Ints:
        found = np.full(len(chains), NO_LINK)
        for stream in self.each:
            asked = chains == stream.chain
            found[asked] = stream.launched.last_before(instants[asked])
        return found


def launch_edges(events: pd.DataFrame, nodes: Nodes, streams: Streams) -> Edges:
    """Link work to the start of its launch call, or to the end of the last overhead in the call."""
    calls = final_launches(events)[streams.row]
    source = follow(nodes.start, calls)
    if len(stalls := nodes.rows_among(has_role(events, Role.OVERHEAD))):
        last = pd.Series(nodes.end[stalls]).groupby(narrow_ints(events, "parent")[stalls]).max()
        resumed = last.reindex(calls, fill_value=NO_LINK).to_numpy()
        is_held = (resumed != NO_LINK) & (nodes.time[resumed] <= streams.spans.start)
        source = np.where(is_held, resumed, source)
    return Edges.of(EdgeKind.LAUNCH, source, streams.start)


def full_queue_edges(events: pd.DataFrame, nodes: Nodes, streams: Streams) -> Edges:
    """Link each call that waited for room in the launch queue to the work that made room."""
    # Event records and stream waits take a place in the queue too.
    enqueues = has_role(events, Role.EVENT_RECORD, Role.STREAM_WAIT)
    enqueues[streams.launch[streams.launch != NO_LINK]] = True
    calls = nodes.rows_among(enqueues)
    spans = spans_of(events)[calls]
    pending = _pending(streams, spans.start)
    is_full = pending >= max(_FULL_SHARE * pending.max(initial=0), 1)
    is_full &= pending.max(initial=0) >= _SMALLEST_QUEUE - 1
    is_recorded = np.isin(calls, narrow_ints(events, "parent")[has_role(events, Role.FULL_QUEUE)])
    is_full |= is_recorded
    if not is_full.any():
        return Edges.of(EdgeKind.FULL_QUEUE, calls[:0], calls[:0])
    duration_ns = pd.Series(spans.end - spans.start)
    free_ns = duration_ns.mask(is_full)
    usual_ns = free_ns.groupby(codes(events, "name")[calls]).transform("median")
    usual_ns = usual_ns.fillna(free_ns.median())
    freeing = streams.ended_last_during(spans)
    # At the queue's peak, a smaller slowdown counts if the call ends right after some work does.
    is_freed = (pending >= pending.max() - 1) & ~streams.ended_by(freeing, spans.end - SHORT_NS)
    least_ns = usual_ns * np.where(is_freed, _TIMES_AS_LONG_AT_THE_PEAK, _TIMES_AS_LONG)
    blocked = np.flatnonzero(is_recorded | (is_full & (duration_ns >= least_ns)))
    return Edges.of(
        EdgeKind.FULL_QUEUE,
        streams.end_of(freeing[blocked]),
        nodes.longest_in(calls[blocked]),
        usual_ns.fillna(0).to_numpy()[blocked].astype(np.int64),
    )


def _pending(streams: Streams, instants: Ints) -> Ints:
    """Count the unfinished launches at each instant. A graph launch counts once."""
    linked = np.flatnonzero(streams.launch != NO_LINK)
    last = np.empty(streams.launch.max(initial=0) + 1, np.int32)
    last[streams.launch[linked]] = linked  # the last stays
    linked = linked[last[streams.launch[linked]] == linked]
    # A stable sort merges the streams' runs, which are in order.
    issued_ns, ended_ns = (
        np.sort(one[linked], kind="stable") for one in (streams.issued_ns, streams.spans.end)
    )
    return issued_ns.searchsorted(instants) - ended_ns.searchsorted(instants, side="right")
