"""The priority sweep: each instant goes to the highest priority that is active."""

from collections.abc import Iterable, Iterator

import numpy as np

from stepscope.timeline.spans import Ints, Spans

GAP = 0


def sweep(spans: Spans, priority: Ints) -> tuple[Spans, Ints]:
    """Return sorted, adjoining spans from the first start to the last end, and their priorities.

    Time that no span covers has the priority GAP. Neighbours differ in priority.
    """
    unions = {level: spans[priority == level].union() for level in np.unique(priority)}
    edges = [edge for union in unions.values() for edge in (union.start, union.end)]
    if not sum(map(len, edges)):
        nothing = np.empty(0, np.int64)
        return Spans(nothing, nothing), nothing
    cuts = np.sort(np.concatenate(edges), kind="stable")  # merges the sorted runs
    cuts = cuts[np.r_[True, cuts[1:] != cuts[:-1]]]
    winner = np.full(len(cuts) - 1, GAP)
    for level, union in unions.items():
        change = np.zeros(len(cuts), np.int8)
        change[np.searchsorted(cuts, union.start)] = 1
        change[np.searchsorted(cuts, union.end)] = -1
        winner[np.cumsum(change[:-1]) > 0] = level
    first = np.flatnonzero(np.r_[True, winner[1:] != winner[:-1]])
    return Spans(cuts[first], cuts[np.r_[first[1:], len(winner)]]), winner[first]


def won_within(ranked: Iterable[Spans], windows: Spans) -> Iterator[Ints]:
    """Yield the time in each window that each set of spans wins. The first has most priority."""
    so_far = windows[:0]
    covered_ns = so_far.covered_within(windows)
    for spans in ranked:
        before_ns = covered_ns
        if len(spans):
            so_far = so_far.joined(spans).union()
            covered_ns = so_far.covered_within(windows)
        yield covered_ns - before_ns
