"""The starts and ends of events, in order along each thread and stream."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from stepscope.model.columns import has_role, on_device, spans_of
from stepscope.model.vocabulary import TREE_ROLES, WORK_ROLES, Role
from stepscope.spans.sets import NO_LINK, Ints, Mask, Spans, in_parts, narrowed
from stepscope.support.frozen import frozen
from stepscope.support.pandas_versions import array_of

_SPINS = 8


@frozen(eq=False, repr=False)
class Nodes:
    """A node for the start and the end of each event, in a chain for each thread, then stream.

    A node also stands for its interval: the time since the node before it on its chain. `start` and
    `end` give each event's nodes, or NO_LINK. `first` has each chain's first node.
    """

    time: Ints
    row: Ints
    start: Ints
    end: Ints
    first: Ints
    on_host: int

    def __len__(self) -> int:
        return len(self.time)

    def chain_of(self, nodes: Ints) -> Ints:
        return np.searchsorted(self.first, nodes, side="right") - 1

    def of_chain(self, chain: int) -> slice:
        stop = self.first[chain + 1] if chain + 1 < len(self.first) else len(self)
        return slice(int(self.first[chain]), int(stop))

    def is_first(self, nodes: Ints) -> Mask:
        found: Mask = self.first[self.chain_of(nodes)] == nodes
        return found

    def intervals(self, nodes: Ints) -> Spans:
        return Spans(self.time[nodes - ~self.is_first(nodes)], self.time[nodes])

    def lengths(self) -> Ints:
        """Return the length of every node's interval."""
        length_ns = np.zeros(len(self), np.int64)
        np.subtract(self.time[1:], self.time[:-1], out=length_ns[1:])
        length_ns[self.first] = 0
        return length_ns

    def lasting(self, least_ns: int) -> Ints:
        """Return the host's nodes whose interval is at least this long."""
        time, found = self.time[: self.on_host], [np.empty(0, np.int64)]
        for part in in_parts(len(time)):
            own = time[part.start : part.stop + 1]
            found.append(np.flatnonzero(own[1:] - own[:-1] >= least_ns) + (part.start + 1))
        nodes = np.concatenate(found)
        return nodes[~self.is_first(nodes)]

    def rows_among(self, wanted: Mask) -> Ints:
        return np.flatnonzero(wanted & (self.start != NO_LINK))

    def inside(self, rows: Ints | Mask) -> Mask:
        """Return which intervals lie in one of these events."""
        rows = np.flatnonzero(rows) if rows.dtype == bool else rows
        # Device work comes last, and is often not asked for.
        depth = np.zeros(self.end.take(rows).max(initial=NO_LINK) + 2, np.int32)
        for part in in_parts(len(rows)):
            for nodes, change in ((self.start, 1), (self.end, -1)):
                depth[np.add(nodes.take(rows[part]), 1, dtype=np.intp)] = change
        depth[NO_LINK + 1] = 0
        found = np.zeros(len(self), bool)
        np.greater(np.cumsum(depth, out=depth)[:-1], 0, out=found[: len(depth) - 1])
        return found

    def lie_in(self, nodes: Ints, wanted: Mask) -> Mask:
        """Return which intervals of these sorted nodes lie in one of the wanted events."""
        depth = np.zeros(len(nodes) + 1, np.int64)
        for part in in_parts(len(wanted)):
            rows = np.flatnonzero(wanted[part] & (self.start[part] != NO_LINK))
            for edges, change in ((self.start, 1), (self.end, -1)):
                np.add.at(depth, nodes.searchsorted(edges[part].take(rows), "right"), change)
        found: Mask = np.cumsum(depth)[:-1] > 0
        return found

    def longest_in(self, rows: Ints) -> Ints:
        """Return the node of each event's longest interval, where any wait is taken to be."""
        start, found = self.start[rows], self.end[rows].astype(np.int64)
        parted = np.flatnonzero(found - start > 1)
        count = (found - start)[parted]
        last = np.cumsum(count) - 1
        inner = np.repeat(found[parted] - last, count) + np.arange(count.sum())
        length = self.time[inner] - self.time[inner - 1]
        found[parted] = inner[np.lexsort((length, np.repeat(parted, count)))[last]]
        return found


def nodes_of(events: pd.DataFrame, extra: Mask) -> Nodes:
    """Return the nodes of the threads and streams, with the `extra` host events included."""
    spans, line = spans_of(events), lines_of(events)
    is_host = on_device(events, None)
    in_threads = (has_role(events, *TREE_ROLES) | extra) & is_host
    # Threads that only poll are left out, unless they have an extra event.
    acts = in_threads & (extra | ~has_role(events, Role.QUERY, Role.RUNTIME_CALL))
    is_active = np.zeros(line.max(initial=0) + 1, bool)
    is_active[line[acts]] = True
    polls = np.flatnonzero(in_threads & ~acts)
    in_threads[polls] = is_active[line[polls]]
    in_threads[_spinning(events, in_threads & ~extra)] = False
    in_streams = has_role(events, *WORK_ROLES) & ~is_host

    on_host = 2 * int(in_threads.sum())
    size = on_host + 2 * int(in_streams.sum())
    time, row = np.empty(size, np.int64), np.empty(size, np.int32)
    start, end = (np.full(len(events), NO_LINK, np.int32) for _ in range(2))
    work = np.flatnonzero(in_streams)
    work = work[np.lexsort((spans.start[array_of(events, "launch")[work]], spans.start[work]))]
    chains = [(rows, _in_time_order) for rows in _by_line(np.flatnonzero(in_threads), line)]
    chains += [(rows, _in_turn) for rows in _by_line(work, line)]
    first = np.cumsum([0, *(2 * len(rows) for rows, _ in chains)])
    for (rows, place), begin in zip(chains, first.tolist(), strict=False):
        own = slice(begin, begin + 2 * len(rows))
        # Until they are put in order, the chain's times are its events' starts and then their ends.
        starts, ends = time[own].reshape(2, -1)
        spans.start.take(rows, out=starts, mode="clip")
        np.maximum(starts, spans.end.take(rows), out=ends)
        at = place(time[own]).reshape(2, -1)
        at += begin
        for part in in_parts(len(rows)):
            own_rows, (first_at, last_at) = rows[part].astype(np.intp), at[:, part].astype(np.intp)
            start[own_rows], end[own_rows] = at[:, part]
            row[first_at] = row[last_at] = rows[part]
    return Nodes(time, row, start, end, first[:-1], on_host)


def lines_of(events: pd.DataFrame) -> Ints:
    """Return each event's line. Profiler overhead takes the line of the call that it held up."""
    line: Ints = array_of(events, "line")
    rows = np.flatnonzero(has_role(events, Role.OVERHEAD))
    parent = array_of(events, "parent")[rows]
    if (is_placed := parent != NO_LINK).any():
        line = line.copy()
        line[rows[is_placed]] = line[parent[is_placed]]
    return line


def _spinning(events: pd.DataFrame, offered: Mask) -> Ints:
    """Return the queries of polling loops. Such a loop is one wait, so it must be one interval."""
    queries = np.flatnonzero(has_role(events, Role.QUERY) & offered)
    if len(queries) < _SPINS:
        return queries[:0]
    parent = array_of(events, "parent")
    holders, counts = np.unique(parent[queries], return_counts=True)
    if counts.max() < _SPINS:
        return queries[:0]
    has_many = np.zeros(len(events) + 1, bool)  # the last is for NO_LINK
    has_many[holders[counts >= _SPINS]] = True
    rows = np.flatnonzero(offered & has_many[parent])
    line, start_ns = array_of(events, "line")[rows], spans_of(events).start[rows]
    order = np.lexsort((start_ns, parent[rows], line))
    rows, line, is_query = rows[order], line[order], has_role(events, Role.QUERY)[rows[order]]
    is_new = np.diff(line, prepend=NO_LINK) != 0
    run = np.cumsum(is_new | ~is_query | (np.diff(parent[rows], prepend=NO_LINK) != 0))[is_query]
    found: Ints = rows[is_query][np.bincount(run)[run] >= _SPINS]
    return found


def _by_line(rows: Ints, line: Ints) -> Iterator[Ints]:
    own = narrowed(line.take(rows))
    order = own.argsort(kind="stable")
    own, rows = own.take(order), rows.astype(np.int32).take(order)
    return filter(len, np.split(rows, np.flatnonzero(own[1:] != own[:-1]) + 1))


def _in_time_order(time: Ints) -> Ints:
    """Sort a thread's starts and ends in place, and return where each one has gone."""
    starts, ends = time.reshape(2, -1)
    is_empty, earliest = (ends == starts).view(np.int8), starts.min()
    # Two more bits break ties: at one instant, ends come first, then empty events, then starts.
    time -= earliest
    time <<= 2
    starts += 3 - 2 * is_empty
    ends += 2 * is_empty
    order = time.argsort(kind="stable")
    position = np.empty(len(time), np.int32)
    for part in in_parts(len(time)):
        position[order[part]] = np.arange(*part.indices(len(time)), dtype=np.int32)
    time[:] = time.take(order)
    time >>= 2
    time += earliest
    return position


def _in_turn(time: Ints) -> Ints:
    """Do the same for a stream's work, cutting its overlaps, which a replay would scale twice."""
    spans = Spans(*time.reshape(2, -1)).in_turn()
    time[0::2], time[1::2] = spans.start, spans.end
    return np.arange(len(time), dtype=np.int32).reshape(-1, 2).T.ravel()
