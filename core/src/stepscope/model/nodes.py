"""The starts and ends of events, in order along each thread and stream."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from stepscope.model.columns import has_role, on_device, spans_of
from stepscope.model.vocabulary import TREE_ROLES, WORK_ROLES, Role
from stepscope.spans.sets import NO_LINK, Ints, Mask, Spans, narrowed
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

    def rows_among(self, wanted: Mask) -> Ints:
        return np.flatnonzero(wanted & (self.start != NO_LINK))

    def inside(self, rows: Ints | Mask) -> Mask:
        """Return which intervals lie in one of these events."""
        rows = np.flatnonzero(rows) if rows.dtype == bool else rows
        start, end = self.start[rows], self.end[rows]
        depth = np.zeros(len(self) + 1, np.int32)
        depth[start + 1], depth[end + 1] = 1, -1
        depth[NO_LINK + 1] = 0
        return np.cumsum(depth, out=depth)[:-1] > 0

    def lie_in(self, nodes: Ints, wanted: Mask) -> Mask:
        """Return which intervals of these sorted nodes lie in one of the wanted events."""
        rows = self.rows_among(wanted)
        start, end = self.start[rows], self.end[rows]
        first, past = np.searchsorted(nodes, start + 1), np.searchsorted(nodes, end + 1)
        size = len(nodes) + 1
        depth = np.bincount(first, minlength=size) - np.bincount(past, minlength=size)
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
    first = [0]
    work = np.flatnonzero(in_streams)
    work = work[np.lexsort((spans.start[array_of(events, "launch")[work]], spans.start[work]))]
    for rows, place in (
        *((rows, _in_time_order) for rows in _by_line(np.flatnonzero(in_threads), line)),
        *((rows, _in_turn) for rows in _by_line(work, line)),
    ):
        own = spans[rows]
        np.maximum(own.start, own.end, out=own.end)
        own, at = place(own)
        for nodes, instants, of_event in ((at.start, own.start, start), (at.end, own.end, end)):
            nodes = np.add(nodes, first[-1], dtype=np.intp)
            time[nodes], row[nodes], of_event[rows] = instants, rows, nodes
        first.append(first[-1] + 2 * len(rows))
        del own, at, nodes, instants  # free these before the next line's arrays are made
    return Nodes(time, row, start, end, np.array(first[:-1], np.int64), on_host)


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
    rows = rows[np.argsort(narrowed(line[rows]), kind="stable")]
    return filter(len, np.split(rows, np.flatnonzero(np.diff(line[rows])) + 1))


def _in_time_order(spans: Spans) -> tuple[Spans, Spans]:
    """Return the spans, and the positions of their starts and ends along a thread."""
    # At one instant, ends come first, then empty events, then starts.
    is_empty = spans.end == spans.start
    key = np.r_[spans.start, spans.end]
    key -= key.min()
    key <<= 2
    key[: len(spans)] += 3 - 2 * is_empty.astype(np.int8)
    key[len(spans) :] += 2 * is_empty.astype(np.int8)
    position = np.empty(len(key), np.int32)
    position[np.argsort(key, kind="stable")] = np.arange(len(key), dtype=np.int32)
    return spans, Spans(position[: len(spans)], position[len(spans) :])


def _in_turn(spans: Spans) -> tuple[Spans, Spans]:
    """Return a stream's spans without overlaps, which a replay would scale twice, and positions."""
    position = 2 * np.arange(len(spans))
    return spans.in_turn(), Spans(position, position + 1)
