"""The nodes that bound each step's window, and the windows that a replay makes of them."""

from typing import NamedTuple

import attrs
import numpy as np
import pandas as pd

from stepscope.analysis.groups import places_of_steps
from stepscope.model.columns import ints, ints_at, spans_of
from stepscope.model.counting import has_lost_steps
from stepscope.model.diagnostics import BACKLOG, has_code
from stepscope.model.nodes import Nodes
from stepscope.model.trace import Trace, complete
from stepscope.replay.graph.threads import Threads
from stepscope.spans.nesting import holds_at
from stepscope.spans.sets import NO_LINK, Floats, Ints, Mask, Spans
from stepscope.support.frozen import frozen


@frozen(eq=False, repr=False)
class Rebuilt:
    """A rank's step windows after a replay."""

    duration_ns: Ints
    closer: Ints  # the last node of each window, or NO_LINK
    after_ns: Ints  # the time from that node to the window's end


class Anchors(NamedTuple):
    """A rank's measured windows, and the times of the nodes that open and close them."""

    bounds: Spans
    nodes: Spans


@frozen(eq=False, repr=False)
class Windows:
    """A rank's measured steps. Each opens with its first opener and closes with its last closer."""

    step: Ints
    spans: Spans
    openers: Ints  # two rows: positions in `step`, and nodes
    closers: Ints  # likewise
    complete: Mask
    has_lost: bool  # whether the rank may lack steps that other ranks have

    def renumbered(self, kept: Ints) -> "Windows":
        """Return the windows with each node replaced by its position in `kept`."""
        openers, closers = (
            np.stack([position, np.searchsorted(kept, node)])
            for position, node in (self.openers, self.closers)
        )
        return attrs.evolve(self, openers=openers, closers=closers)

    def anchored(self, time: Ints) -> Anchors:
        """Return what every replay of nodes at these times starts from."""
        time, spans = np.concatenate((time, (0,))), self.spans  # one more, for NO_LINK
        opened, closed = self._last(self.openers, -time), self._last(self.closers, time)
        # If the previous window pushed a bound later, take it from this step's own nodes.
        before_ns = np.concatenate((spans.start[:1] - 1, spans.end[:-1]))
        start, end = (
            np.where((edge > before_ns) | (node == NO_LINK), edge, np.minimum(edge, time[node]))
            for edge, node in ((spans.start, opened), (spans.end, closed))
        )
        return Anchors(Spans(start, end), Spans(time[opened], time[closed]))

    def rebuilt(self, time: Ints, measured: Anchors, shift: Floats) -> Rebuilt:
        """Return the windows after each node has moved from `time` by `shift`."""
        new_time = np.zeros(len(shift) + 1, np.int64)  # one more, for NO_LINK
        np.add(time, np.rint(shift).astype(np.int64), out=new_time[:-1])
        opener, closer = self._last(self.openers, -new_time), self._last(self.closers, new_time)
        start, end = measured.bounds.start, measured.bounds.end
        start_shift = new_time[opener] - measured.nodes.start
        end_shift = new_time[closer] - measured.nodes.end
        # A step with no node of its own moves as a whole, with the one before.
        known = np.maximum.accumulate(np.where(closer == NO_LINK, 0, np.arange(len(closer))))
        end_shift = end_shift[known]
        start = start + np.where((opener == NO_LINK) | (closer == NO_LINK), end_shift, start_shift)
        windows = Spans(start, np.maximum(start, end + end_shift)).in_turn()
        return Rebuilt(windows.end - windows.start, closer, windows.end - new_time[closer])

    def _last(self, table: Ints, values: Ints) -> Ints:
        """Return for each step its node with the highest value, or NO_LINK."""
        position, node = table
        order = values[node].argsort(kind="stable")
        found = np.full(len(self.step), NO_LINK)
        found[position[order]] = node[order]  # the last stays
        return found


def windows_of(trace: Trace, nodes: Nodes, threads: Threads, markers: Ints) -> Windows:
    events, spans, steps = (
        trace.shared_events,
        spans_of(trace.shared_steps),
        ints(trace.shared_steps, "step"),
    )
    work = nodes.row[nodes.on_host :: 2]
    if len(markers):
        on_host = markers
        # Work with no launch stretches no window, unless its format ties it to a step.
        counts = ints_at(events, "launch", work) != NO_LINK
        counts[~counts] = np.isin(nodes.time[nodes.end[work[~counts]]], spans.end)
        work = work[counts]
    elif trace.host_markers.empty:  # the device marks the steps
        on_host = markers
    else:
        is_own = np.isin(np.arange(len(nodes.first)), [threads.step, *threads.helpers])
        on_host = np.flatnonzero((nodes.start != NO_LINK) & (nodes.start < nodes.on_host))
        on_host = on_host[holds_at(is_own, nodes.chain_of(nodes.start[on_host]))]

    def placed(rows: Ints, node: Ints) -> Ints:
        """Return the positions of the rows' steps, and below them the rows' nodes."""
        position = places_of_steps(steps, events, rows)
        return np.stack([position, node[rows]], dtype=np.int64)[:, position != NO_LINK]

    openers = placed(on_host if len(markers) else np.r_[on_host, work], nodes.start)
    if len(steps) and has_code(trace.diagnostics, BACKLOG):
        # With a backlog, the first step opens with the queued work, whatever the host did before.
        every = nodes.start[nodes.row[nodes.on_host :: 2]]
        first = placed(work, nodes.start)[0].min(initial=len(steps))
        if first < len(steps) and len(waited := every[nodes.time[every] == spans.start[first]]):
            own = np.stack([np.full(len(waited), first), waited])
            openers = np.hstack([own, openers[:, openers[0] != first]])
    closers = placed(np.r_[on_host, work], nodes.end)
    closers = closers[:, nodes.time[closers[1]] <= spans.end[closers[0]]]
    opening, closing = _one_per_chain(openers, nodes, 1), _one_per_chain(closers, nodes, -1)
    has_lost = has_lost_steps(trace.diagnostics)
    return Windows(steps, spans, opening, closing, complete(trace), has_lost)


def _one_per_chain(placed: Ints, nodes: Nodes, direction: int) -> Ints:
    """Keep for each step and chain the first node, or the last if `direction` is -1."""
    position, node = placed
    chains = max(len(nodes.first), 1)
    pair, distinct = pd.factorize(position * chains + nodes.chain_of(node), sort=True)
    least = np.full(len(distinct), len(nodes))
    np.minimum.at(least, pair, direction * node)
    return np.stack([distinct // chains, direction * least])
