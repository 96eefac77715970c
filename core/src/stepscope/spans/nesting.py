"""Trees of spans: building them from containment, walking them, and laying them out in levels.

Walks use pointer jumping, which halves the distance left in each round, so deep trees are cheap.
"""

import attrs
import numpy as np

from stepscope.spans.sets import NO_LINK, PART_ROWS, Ints, Mask, Spans

_SHORT_CLIMB = 8
_ROUNDS_TOGETHER = 100


def nest(spans: Spans, line: Ints) -> Ints:
    """Return each span's parent: the innermost span around it on its line, or NO_LINK.

    This is PyTorch's rule. Spans that overlap in part are unrelated, and an empty span at
    another's end is outside it. Of two equal spans, the one given first is the parent.
    """
    return nest_and_cross(spans, line)[0]


def nest_and_cross(spans: Spans, line: Ints) -> tuple[Ints, Ints]:
    """Return each span's parent and the innermost span it starts in and outlasts, or NO_LINK."""
    if len(spans) <= PART_ROWS:
        return _nest_at_once(spans, line)
    parent, crossed = np.full((2, len(spans)), NO_LINK)
    order, still_open = np.lexsort((spans.start, line)), np.empty(0, np.int64)
    while len(order):
        # Nest each part with the open spans. It has at least as many, which keeps the work linear.
        new, order = np.split(order, [max(PART_ROWS, len(still_open))])
        rows = np.r_[still_open, new]
        own, own_line = spans[rows], line[rows]
        # An earlier span that starts with this part may have its parent in it.
        first = ((own.start == spans.start[new[0]]) & (own_line == line[new[0]])).argmax()
        for links, found in zip((parent, crossed), _nest_at_once(own, own_line), strict=True):
            links[rows[first:]] = follow(rows, found[first:])
        is_open = (own_line == own_line[-1]) & (np.maximum(own.end, own.start) >= own.start[-1])
        still_open = rows[is_open]
    return parent, crossed


def _nest_at_once(spans: Spans, line: Ints) -> tuple[Ints, Ints]:
    order = np.lexsort((-spans.end, spans.start, line))
    start, end = spans.start[order], spans.end[order]
    needed_end = np.maximum(end, start + 1)
    candidate = np.arange(len(order)) - 1
    candidate[np.flatnonzero(np.diff(line[order])) + 1] = NO_LINK
    crossed = np.full(len(order), NO_LINK)
    pending = np.flatnonzero(candidate != NO_LINK)
    for _ in range(_ROUNDS_TOGETHER):
        if not len(pending):
            break
        tried_end = end[candidate[pending]]
        fails = tried_end < needed_end[pending]
        crossing = pending[fails & (tried_end > start[pending])]
        crossing = crossing[crossed[crossing] == NO_LINK]
        crossed[crossing] = candidate[crossing]
        pending = pending[fails]
        # Whatever was too short for a failed candidate is too short for us.
        candidate[pending] = candidate[candidate[pending]]
        pending = pending[candidate[pending] != NO_LINK]
    _settle_in_turn(pending, Spans(start, end), candidate, crossed)
    links = np.empty((2, len(order)), np.int64)
    links[0, order], links[1, order] = follow(order, candidate), follow(order, crossed)
    return links[0], links[1]


def _settle_in_turn(pending: Ints, spans: Spans, candidate: Ints, crossed: Ints) -> None:
    """Find the remaining parents one by one. Vectorised, a deep nest takes a round a level."""
    start, end, above, crosses = (one.data for one in (spans.start, spans.end, candidate, crossed))
    for span in pending.tolist():
        tried, needed_end = span - 1, max(end[span], start[span] + 1)
        while tried != NO_LINK and end[tried] < needed_end:
            if end[tried] > start[span] and crosses[span] == NO_LINK:
                crosses[span] = tried
            tried = above[tried]
        above[span] = tried


def nest_among(rows: Ints, spans: Spans, line: Ints) -> Ints:
    """Return the parent row of each of these rows, nesting only them. Their order breaks ties."""
    return follow(rows, nest(spans[rows], line[rows]))


def enclosing(outer: Spans, outer_line: Ints, inner: Spans, inner_line: Ints) -> Ints:
    """Return for each inner span the innermost outer one around it on its line, or NO_LINK."""
    both, line = outer.joined(inner), np.r_[outer_line, inner_line]
    is_inner = np.arange(len(both)) >= len(outer)
    order = np.lexsort((-both.end, is_inner, both.start, line))
    last_outer = np.maximum.accumulate(np.where(is_inner[order], NO_LINK, np.arange(len(both))))
    found = np.empty(len(both), np.int64)
    found[order] = follow(order, last_outer)
    found = found[len(outer) :]
    found[follow(line, found) != inner_line] = NO_LINK

    parent, needed_end = nest(outer, outer_line), np.maximum(inner.end, inner.start + 1)
    pending = np.flatnonzero(found != NO_LINK)
    ancestors, climbed = [parent], 0
    while len(pending := pending[outer.end[found[pending]] < needed_end[pending]]):
        # Ends only rise on the way up, so all below an ancestor that is too short are too.
        for above in reversed(ancestors[1:]):
            tried = above[found[pending]]
            is_short = (tried != NO_LINK) & (outer.end[tried] < needed_end[pending])
            found[pending[is_short]] = tried[is_short]
        found[pending] = parent[found[pending]]
        pending = pending[found[pending] != NO_LINK]
        if (climbed := climbed + 1) > _SHORT_CLIMB:
            ancestors.append(follow(ancestors[-1], ancestors[-1]))
    return found


def enclosing_among(rows: Ints, spans: Spans, line: Ints, inner: Spans, inner_line: Ints) -> Ints:
    """Return for each inner span the innermost of these rows around it, or NO_LINK."""
    return follow(rows, enclosing(spans[rows], line[rows], inner, inner_line))


def follow(links: Ints, rows: Ints) -> Ints:
    """Return `links[rows]`, where NO_LINK leads to NO_LINK."""
    return np.where(rows == NO_LINK, NO_LINK, links[rows] if len(links) else rows)


def holds_at(mask: Mask, rows: Ints) -> Mask:
    """Return `mask[rows]`, which is false for NO_LINK."""
    return np.append(mask, False)[rows]


def nearest(parent: Ints, wanted: Mask) -> Ints:
    """Return for each node the closest wanted one among itself and its ancestors, or NO_LINK."""
    found = np.where(wanted, np.arange(len(parent), dtype=parent.dtype), parent)
    pending = np.flatnonzero(found != NO_LINK)
    while len(pending):
        pending = pending[~wanted[found[pending]]]
        found[pending] = found[found[pending]]
        pending = pending[found[pending] != NO_LINK]
    return found


def lie_in(parent: Ints, outer: Mask) -> Mask:
    """Return which nodes have an `outer` one among their ancestors."""
    found: Mask = follow(nearest(parent, outer), parent) != NO_LINK
    return found


def furthest(parent: Ints, wanted: Mask) -> Ints:
    """Return for each node the outermost wanted one among itself and its ancestors, or NO_LINK."""
    is_outermost = wanted.copy()
    is_outermost[wanted] = climb(parent, wanted, parent[wanted]) == NO_LINK
    return nearest(parent, is_outermost)


def climb(parent: Ints, wanted: Mask, nodes: Ints) -> Ints:
    """Return `nearest` for these nodes alone. It is faster if they have few levels to climb."""
    found = nodes.astype(np.int64)
    pending = np.flatnonzero(found != NO_LINK)
    for _ in range(_SHORT_CLIMB):
        pending = pending[~wanted[found[pending]]]
        found[pending] = parent[found[pending]]
        pending = pending[found[pending] != NO_LINK]
    return follow(nearest(parent, wanted), found) if len(pending) else found


def furthest_from(parent: Ints, wanted: Mask, nodes: Ints) -> Ints:
    """Return `furthest` for these nodes alone. It is faster if few wanted ones nest."""
    found = climb(parent, wanted, nodes)
    pending = np.flatnonzero(found != NO_LINK)
    for _ in range(_SHORT_CLIMB):
        above = climb(parent, wanted, parent[found[pending]])
        pending, above = pending[above != NO_LINK], above[above != NO_LINK]
        found[pending] = above
        if not len(pending):
            return found
    return follow(furthest(parent, wanted), found)


def sum_by(groups: Ints, values: Ints, size: int) -> Ints:
    """Return the integer sum of the values in each group. The group NO_LINK is left out."""
    sums = np.zeros(size + 1, np.int64)
    # With values of another type, `at` is many times slower.
    np.add.at(sums, groups, values.astype(np.int64, copy=False, casting="same_kind"))
    return sums[:-1]


def with_ancestors(parent: Ints, rows: Ints) -> Mask:
    """Return which nodes are among these rows, or are an ancestor of one."""
    found = np.zeros(len(parent) + 1, bool)
    found[NO_LINK] = True
    while len(rows := rows[~found[rows]]):
        found[rows] = True
        rows = parent[rows]
    return found[:-1]


def subtree_sums(parent: Ints, values: Ints) -> Ints:
    """Return each node's value plus the values of all its descendants."""
    sums, ancestor = values, parent
    while (ancestor != NO_LINK).any():
        sums = sums + sum_by(ancestor, sums, len(sums))
        ancestor = follow(ancestor, ancestor)
    return sums


def ancestor_sums(parent: Ints, values: Ints) -> Ints:
    """Return each node's value plus the values of all its ancestors."""
    sums, ancestor = values, parent
    while (ancestor != NO_LINK).any():
        sums = sums + np.where(ancestor == NO_LINK, 0, sums[ancestor])
        ancestor = follow(ancestor, ancestor)
    return sums


def ancestor_highest(parent: Ints, values: Ints) -> Ints:
    """Return the highest value of each node and its ancestors. Values must not be negative."""
    highest, ancestor = values, parent
    while (ancestor != NO_LINK).any():
        highest = np.maximum(highest, follow(highest, ancestor))
        ancestor = follow(ancestor, ancestor)
    return highest


def paths(parent: Ints, kind: Ints) -> tuple[Ints, Ints]:
    """Number the distinct paths of kinds from a root, with parents first.

    Return each node's path, and for each path its first node.
    """
    depth, kinds = depths(parent), int(kind.max(initial=0)) + 1
    order = np.argsort(depth, kind="stable")
    path, examples, numbered = np.empty(len(parent), np.int64), [order[:0]], 0
    for nodes in np.split(order, np.flatnonzero(np.diff(depth[order])) + 1):
        keys = follow(path, parent[nodes]) * kinds + kind[nodes]
        _, first, number = np.unique(keys, return_index=True, return_inverse=True)
        by_node = np.argsort(first)
        path[nodes] = numbered + np.argsort(by_node)[number]
        numbered += len(first)
        examples.append(nodes[first[by_node]])
    return path, np.concatenate(examples)


def depths(parent: Ints) -> Ints:
    """Return the number of each node's ancestors."""
    return ancestor_sums(parent, (parent != NO_LINK).astype(np.int64))


def lanes_of(spans: Spans, line: Ints) -> Ints:
    """Return for each span the first lane of its line in which it overlaps no other in part."""
    order = np.lexsort((-spans.end, spans.start, line))
    found = []
    lanes_by_line: dict[int, list[list[int]]] = {}
    columns = (column[order].tolist() for column in (line, spans.start, spans.end))
    for own_line, start, end in zip(*columns, strict=True):
        lanes = lanes_by_line.setdefault(own_line, [])
        lane = next((n for n, ends in enumerate(lanes) if _fits(ends, start, end)), len(lanes))
        if lane == len(lanes):
            lanes.append([])
        lanes[lane].append(end)
        found.append(lane)
    lane_of = np.empty(len(order), np.int64)
    lane_of[order] = found
    return lane_of


def _fits(open_ends: list[int], start: int, end: int) -> bool:
    while open_ends and open_ends[-1] <= start:
        open_ends.pop()
    return not open_ends or open_ends[-1] >= end


@attrs.frozen(eq=False, repr=False)
class Stacked:
    """The spans of a flame chart, parents first, each with its node, level and first entry."""

    spans: Spans
    node: Ints
    level: Ints
    entry: Ints


def stack(spans: Spans, leaf: Ints, parent: Ints, open_levels: Ints) -> Stacked:
    """Lay out entries as a flame chart, in which consecutive entries share their common spans.

    An entry's path runs from a root to its `leaf`, and is empty for NO_LINK. On each level, the
    entry extends the last span if that has the same node and parent span, or else opens a new one.
    Before each entry, all but its first `open_levels` levels are closed.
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
