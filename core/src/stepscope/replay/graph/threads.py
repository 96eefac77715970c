"""The step thread, the threads that work for it, and the edges between them."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from stepscope.analysis.passes import is_backward_operator
from stepscope.model.columns import among, has_role, ints, narrow_ints, on_device, present, spans_of
from stepscope.model.diagnostics import INFERRED_STEPS, has_code
from stepscope.model.host_time import (
    PROMPTLY,
    PROMPTLY_NS,
    SHORTEST_WAIT_NS,
    collective_waits,
    computing_operators,
)
from stepscope.model.links import hand_offs_of
from stepscope.model.nodes import Nodes, lines_of
from stepscope.model.step_details import MarkerKind
from stepscope.model.trace import Trace
from stepscope.model.vocabulary import (
    CALL_ROLES,
    HOST_ROLES,
    KERNEL_LAUNCH_ROLES,
    MATRIX_FAMILIES,
    OPERATOR_ROLES,
    SYNC_ROLES,
    Role,
)
from stepscope.replay.graph.edges import LARGE_NS, SHORT_NS, EdgeKind, Edges
from stepscope.replay.graph.streams import Timetable
from stepscope.spans.nesting import follow, nearest
from stepscope.spans.sets import NO_LINK, Ints, Mask, Spans
from stepscope.support.frozen import frozen
from stepscope.support.memo import OnceForEach
from stepscope.support.pandas_versions import array_of, equals_text

_NEARLY_AS_LONG = 0.8

_OTHERWISE_ENGAGED = (*CALL_ROLES, Role.DATA_LOADER, Role.HOST_COLLECTIVE, Role.GARBAGE_COLLECTION)

# A collective's end is often recorded after the thread has resumed. Allow this share of the gap.
_RECORDED_LATE = 0.25
_TIME_SLICES_NS, _A_LITTLE = 10_000_000, 0.1


@frozen(eq=False, repr=False)
class Threads:
    """The host threads by their part in a step, each as the number of its chain."""

    step: int  # the main thread with step markers, or NO_LINK
    marking: Ints  # all threads with step markers
    engines: Ints  # run the backward pass or a compiled program while the step thread waits
    launchers: Ints  # the other threads that launch kernels, for which it may wait

    @property
    def helpers(self) -> Ints:
        return np.concatenate([self.engines, self.launchers])


@OnceForEach
def marker_rows(trace: Trace) -> Ints:
    """Return the events that explicit host markers were made from."""
    events, markers = trace.shared_events, trace.host_markers
    is_explicit = equals_text(array_of(markers, "kind"), MarkerKind.EXPLICIT_HOST.value)
    named = among(events, "name", np.asarray(array_of(markers, "name"))[is_explicit]) | has_role(
        events, Role.STEP_MARKER
    )
    rows = np.flatnonzero(named & has_role(events, *HOST_ROLES) & on_device(events, None))
    spans, marks = spans_of(events)[rows], spans_of(markers)[is_explicit]
    return rows[np.isin(spans.start, marks.start) | np.isin(spans.end, marks.end)]


def threads_of(trace: Trace, nodes: Nodes, markers: Ints) -> Threads:
    events = trace.shared_events
    first = nodes.first[nodes.first < nodes.on_host]
    line = lines_of(events)

    def count(wanted: Mask) -> Ints:
        return np.bincount(line[wanted], minlength=line.max(initial=0) + 1)[line[nodes.row[first]]]

    is_root = narrow_ints(events, "parent") == NO_LINK
    is_operator = has_role(events, Role.OPERATOR)
    is_backward = is_backward_operator(events, trace.terms)
    runs_backward = count(is_backward & is_root) > count(is_operator & is_root & ~is_backward)
    of_markers = nodes.chain_of(nodes.start[markers])
    launches = count(has_role(events, *KERNEL_LAUNCH_ROLES)) > 0
    # A thread that launches what others hand it keeps only the device waiting.
    launches &= ~np.isin(line[nodes.row[first]], line[hand_offs_of(events)[0]])
    if len(markers):
        step = int(np.bincount(of_markers).argmax())
    else:
        # With no device, the step thread runs the backward pass itself.
        is_forward = is_operator & (nearest(narrow_ints(events, "parent"), is_backward) == NO_LINK)
        leads = count(is_forward & among(events, "family", MATRIX_FAMILIES)) > 0
        step = _main_thread(nodes, runs_backward & ~leads, launches | (count(is_operator) > 0))

    marking = np.union1d(of_markers, [step])
    is_other = ~np.isin(np.arange(len(first)), marking)
    compiled = is_operator & (present(events, "xla_op") | present(events, "framework_op"))
    prepares_input = count(among(events, "category", ["input_pipeline"])) > 0
    fetches = count(has_role(events, Role.DATA_LOADER) & among(events, "category", ["traceme"])) > 0
    is_engine = is_other & (runs_backward | fetches | ((count(compiled) > 0) & ~prepares_input))
    launches &= is_other & ~is_engine
    return Threads(step, marking, np.flatnonzero(is_engine), np.flatnonzero(launches))


def _main_thread(nodes: Nodes, runs_backward: Mask, computes: Mask) -> int:
    """Pick a step thread without markers: the busiest of those that span nearly the whole run."""
    if not len(runs_backward):
        return NO_LINK
    bounds = np.r_[nodes.first[: len(runs_backward)], nodes.on_host]
    extent_ns = nodes.time[bounds[1:] - 1] - nodes.time[bounds[:-1]]
    extent_ns = np.where(runs_backward, -1, extent_ns)
    is_throughout = extent_ns >= _NEARLY_AS_LONG * extent_ns.max()
    return int(np.lexsort((np.diff(bounds), computes, is_throughout))[-1])


def hand_off_edges(events: pd.DataFrame, nodes: Nodes) -> Edges:
    """Link each hand-off to the call that takes it up on the other thread."""
    takers, hand_offs = hand_offs_of(events)
    source, target = nodes.start[hand_offs], nodes.start[takers]
    is_in_order = nodes.time[source] < nodes.time[target]
    return Edges.of(EdgeKind.HAND_OFF, source[is_in_order], target[is_in_order])


def drain_edges(events: pd.DataFrame, nodes: Nodes) -> Edges:
    """Link the last hand-off before each sync to it: a sync first waits until all is launched."""
    takers, hand_offs = hand_offs_of(events)
    syncs = nodes.rows_among(has_role(events, *SYNC_ROLES)) if len(takers) else takers
    start_ns = ints(events, "start_ns")
    last = Timetable.of(start_ns[hand_offs], nodes.end[takers]).last_before(start_ns[syncs])
    target = nodes.start[syncs]
    waits = (last != NO_LINK) & (nodes.time[last] <= nodes.time[target])
    waits &= nodes.chain_of(last) != nodes.chain_of(target)
    return Edges.of(EdgeKind.SYNC, last[waits], target[waits])


def waking_edges(events: pd.DataFrame, nodes: Nodes, threads: Threads, hand_offs: Edges) -> Edges:
    """Link the end of each gap on another thread to the step thread's last node in that gap.

    A helper thread can be the waker too, but not in a short gap, where its node may be chance.
    """
    is_gap = ~nodes.inside(present(events, "type"))[: nodes.on_host]
    for chain in threads.marking[threads.marking != NO_LINK]:
        is_gap[nodes.of_chain(chain)] = False
    is_gap[hand_offs.target] = False
    ends = np.flatnonzero(is_gap)
    gaps, chain = nodes.intervals(ends), nodes.chain_of(ends)
    latest_ns = np.where(nodes.is_first(ends), np.iinfo(np.int64).min, gaps.start)
    is_long = latest_ns < gaps.end - SHORT_NS
    source = np.full(len(ends), NO_LINK)
    for waker in (threads.step, *threads.helpers) if len(ends) else ():
        asked = np.flatnonzero((chain != waker) & (is_long | (waker == threads.step)))
        own = nodes.of_chain(waker)
        last = np.searchsorted(nodes.time[own], gaps.end[asked], side="right") - 1
        is_later = (last >= 0) & (nodes.time[own][last] > latest_ns[asked])
        asked, last = asked[is_later], last[is_later] + own.start
        source[asked], latest_ns[asked] = last, nodes.time[last]
    return Edges.of(EdgeKind.WAKING, source, ends)


def helper_edges(events: pd.DataFrame, nodes: Nodes, threads: Threads) -> Iterator[Edges]:
    """Link the end of each gap on the step thread to the helper's work that finished in it.

    If the gap is inside an operator, or the helper is a launcher, the work must begin in it too.
    """
    if not len(threads.helpers):
        return
    step = nodes.of_chain(threads.step)
    is_engaged = nodes.inside(has_role(events, *_OTHERWISE_ENGAGED))
    in_operator = nodes.inside(has_role(events, *OPERATOR_ROLES))
    is_busy = is_engaged | in_operator
    for helper in threads.helpers:
        own = nodes.of_chain(helper)
        begun, finished = (ends + own.start for ends in _stretches(is_busy[own]))
        waiting = np.searchsorted(nodes.time[step], nodes.time[finished]) + step.start
        inside = (waiting > step.start) & (waiting < step.stop)
        begun, finished, waiting = begun[inside], finished[inside], waiting[inside]
        is_whole = nodes.time[begun] >= nodes.time[waiting - 1]
        if helper in threads.engines:
            waits = ~is_engaged[waiting] & (is_whole | ~in_operator[waiting])
        else:
            waits = ~is_busy[waiting] & is_whole
        finished, waiting = finished[waits], waiting[waits]
        is_last = np.diff(waiting, append=step.stop) > 0
        yield Edges.of(EdgeKind.HELPER, finished[is_last], waiting[is_last])


def _stretches(is_busy: Mask) -> tuple[Ints, Ints]:
    """Return the first and the last node of each run of busy intervals."""
    change = np.diff(is_busy.astype(np.int8), append=0)
    return np.flatnonzero(change > 0), np.flatnonzero(change < 0)


def host_collective_edges(
    trace: Trace, nodes: Nodes, threads: Threads, markers: Ints
) -> Iterator[Edges]:
    """Link each host collective to the gap in which the step thread waited for it.

    That is the gap that ends with it, or else the gap that it overlaps most. The second edge is
    tentative: the overlap must be half the transfer, which is known only once ranks are joined.
    """
    events = trace.shared_events
    rows = nodes.rows_among(has_role(events, Role.HOST_COLLECTIVE))
    rows = rows[~np.isin(nodes.chain_of(nodes.start[rows]), threads.marking)]
    if not len(rows) or threads.step == NO_LINK:
        return
    operators = computing_operators(events)
    awaited, waiting = collective_waits(events, nodes, operators)
    yield Edges.of(EdgeKind.HELPER, nodes.end[awaited], waiting)
    rows = np.setdiff1d(rows, awaited)
    spans, gaps = spans_of(events)[rows], _gaps(events, nodes, threads, operators)
    idle = nodes.intervals(gaps)
    long = gaps[idle.end - idle.start > SHORTEST_WAIT_NS]
    most = follow(gaps, idle.most_overlapping(spans))
    together = _ending_with(nodes, long, spans)
    together = np.where((together > most) & _is_all_of(nodes, most, spans), most, together)
    yield Edges.of(EdgeKind.HELPER, nodes.end[rows], together)
    yield Edges.of(
        EdgeKind.HOST_COLLECTIVE, nodes.end[rows], np.where(most > together, most, NO_LINK)
    )

    # The wait for a collective that compute hides is not seen, but came before the step's end.
    hidden = rows[nodes.intervals(long).covered_within(spans) == 0]
    steps, last = _ends_of_steps(trace, nodes, threads, markers)
    closing = follow(last, steps.containing(spans_of(events).start[hidden]))
    hidden, closing = hidden[closing != NO_LINK], closing[closing != NO_LINK]
    in_time = nodes.time[nodes.end[hidden]] < nodes.intervals(closing).start
    yield Edges.of(EdgeKind.HELPER, nodes.end[hidden[in_time]], closing[in_time])


def _ends_of_steps(
    trace: Trace, nodes: Nodes, threads: Threads, markers: Ints
) -> tuple[Spans, Ints]:
    """Return the spans of the step thread's marked or inferred steps, and each one's last node."""
    if not has_code(trace.diagnostics, INFERRED_STEPS):
        own = markers[nodes.chain_of(nodes.end[markers]) == threads.step]
        return spans_of(trace.shared_events)[own], nodes.end[own]
    steps, chain = spans_of(trace.host_markers), nodes.of_chain(threads.step)
    last = np.searchsorted(nodes.time[chain], steps.end) - 1
    return steps[last > 0], last[last > 0] + chain.start


def _gaps(events: pd.DataFrame, nodes: Nodes, threads: Threads, operators: Mask) -> Ints:
    """Return the step thread's intervals in which it may be waiting for a host collective."""
    step = nodes.of_chain(threads.step)
    may_wait = ~nodes.inside(operators)
    may_wait |= nodes.inside(has_role(events, Role.COLLECTIVE_OPERATOR))
    may_wait &= ~nodes.inside(has_role(events, *_OTHERWISE_ENGAGED))
    gaps: Ints = np.flatnonzero(may_wait[step]) + step.start
    return gaps[nodes.time[gaps] > nodes.intervals(gaps).start]


def _is_all_of(nodes: Nodes, gaps: Ints, spans: Spans) -> Mask:
    """Return which gaps fill their spans, but for an end that was recorded late.

    On a busy machine that end may fall in a later, short gap, which is then no wait.
    """
    idle = nodes.intervals(gaps.clip(min=0))
    late_ns, length_ns = spans.end - idle.end, spans.end - spans.start
    outside_ns = late_ns + (idle.start - spans.start).clip(min=0)
    found: Mask = (gaps != NO_LINK) & (late_ns > 0) & (late_ns <= _TIME_SLICES_NS)
    found &= outside_ns <= _A_LITTLE * length_ns
    return found


def _ending_with(nodes: Nodes, gaps: Ints, spans: Spans) -> Ints:
    """Return for each span the gap that ends promptly with it, or NO_LINK."""
    last = follow(gaps, np.searchsorted(nodes.intervals(gaps).start, spans.end - LARGE_NS) - 1)
    idle = nodes.intervals(last.clip(min=0))
    lag_ns = idle.end - spans.end
    share = np.where(lag_ns < 0, _RECORDED_LATE, PROMPTLY)
    is_prompt = abs(lag_ns) <= np.maximum(PROMPTLY_NS, share * (idle.end - idle.start))
    return np.where(is_prompt & (spans.start < idle.end), last, NO_LINK)
