"""Stacks a sequence of spans, each with a path in a tree, into levels of longer spans."""

import attrs
import numpy as np

from stepscope.timeline.nesting import depths
from stepscope.timeline.spans import Ints, Spans


@attrs.frozen(eq=False, repr=False)
class Stacked:
    """Each span's tree node and level, and the entry that opened it. Parents come first."""

    spans: Spans
    node: Ints
    level: Ints
    entry: Ints


def stack(spans: Spans, leaf: Ints, parent: Ints, open_levels: Ints) -> Stacked:
    """On each level, let an entry grow the last span if that has its node and its parent span.

    An entry's path runs from a root to its `leaf`, and is empty for NO_LINK. Before each entry,
    all but the first `open_levels` levels are closed.
    """
    found = [np.empty((5, 0), np.int64)]
    parent_span = np.zeros(len(leaf), np.int64)
    for level, (entries, node) in enumerate(_levels(leaf, parent)):
        closings = np.cumsum(open_levels <= level)[entries]
        opens = np.r_[True, np.diff([node, parent_span[entries], closings]).any(axis=0)]
        parent_span[entries] = np.cumsum(opens)
        first = np.flatnonzero(opens)
        start = np.minimum.reduceat(spans.start[entries], first)
        end = np.maximum.reduceat(spans.end[entries], first)
        found.append(
            np.array([start, end, node[first], np.full(len(first), level), entries[first]])
        )
    table = np.concatenate(found, axis=1)
    start, end, node, levels, entry = table[:, np.lexsort(table[3:])]
    return Stacked(Spans(start, end), node, levels, entry)


def _levels(leaf: Ints, parent: Ints) -> list[tuple[Ints, Ints]]:
    """Return for each level the entries whose path reaches it, and their nodes there."""
    depth, node = np.r_[depths(parent), -1][leaf], leaf.copy()
    levels: list[tuple[Ints, Ints]] = []
    for level in range(depth.max(initial=-1), -1, -1):
        entries = np.flatnonzero(depth >= level)
        levels.append((entries, node[entries]))
        node[entries] = parent[node[entries]]
    return levels[::-1]
