"""Trees of spans: building them from containment, walking them, and laying them out in levels.

Walks use pointer jumping, which halves the distance left in each round, so deep trees are cheap.
"""

import numpy as np

from stepscope.spans.sets import NO_LINK, Ints, Mask, Spans, in_parts, taken
from stepscope.support.frozen import frozen

_SHORT_CLIMB = 8
_FEW_HAVE_VALUES = 3  # at most one node in so many
_ROUNDS_TOGETHER = 100
_FEW_SPANS = 2**12
_NEVER = np.iinfo(np.int64).max


def nest(spans: Spans, line: Ints) -> Ints:
    """Return each span's parent: the innermost span around it on its line, or NO_LINK.

    This is PyTorch's rule. Spans that overlap in part are unrelated, and an empty span at
    another's end is outside it. Of two equal spans, the one given first is the parent.
    """
    return nest_and_cross(spans, line)[0]


def nest_and_cross(spans: Spans, line: Ints) -> tuple[Ints, Ints]:
    """Return each span's parent and the innermost span it starts in and outlasts, or NO_LINK."""
    order = outer_first(spans, line)
    line = line.take(order)
    # The last end is that of NO_LINK, at which every search stops.
    end = np.empty(len(order) + 1, np.int64)
    spans.end.astype(np.int64, copy=False).take(order, out=end[:-1], mode="clip")
    end[NO_LINK] = _NEVER
    above = np.arange(-1, len(order) - 1)
    above[np.flatnonzero(line[1:] != line[:-1]) + 1] = NO_LINK
    parent, crossed = np.empty(len(order), np.int64), np.full(len(order), NO_LINK, np.int32)
    for part in in_parts(len(order)):
        own, own_end = np.arange(*part.indices(len(order))), end[:-1][part]
        _search_back(own, spans.start.take(order[part]) + 1, end, above)
        # The span that is open at our start is our parent, unless we outlast it.
        if len(late := own[end.take(above[part]) < own_end]):
            crossed[order[late]] = order[above[late]]
            _search_back(late, end[late], end, above)
        parent[order[part]] = follow(order, above[part])
    return parent, crossed


def outer_first(spans: Spans, line: Ints) -> Ints:
    """Return the stable order by line, by start, and then by falling end."""
    if len(spans) < _FEW_SPANS:
        return np.lexsort((-spans.end, spans.start, line))
    first_ns, lowest = int(spans.start.min()), int(line.min())
    width_ns = int(spans.start.max()) - first_ns + 1
    if width_ns * (int(line.max()) - lowest + 1) > _NEVER:
        return np.lexsort((-spans.end, spans.start, line))
    # Spans mostly come in order of time, which makes a sort by one key fast. Few need the ends.
    key = line.astype(np.int64)
    key -= lowest
    key *= width_ns
    key += spans.start
    key -= first_ns
    order = np.argsort(key, kind="stable")
    key = key.take(order)
    tied = np.flatnonzero(key[1:] == key[:-1])
    wrong = tied[spans.end.take(order[tied]) < spans.end.take(order[tied + 1])]
    if len(wrong):
        keys = key[wrong]
        keys = keys[np.append(True, keys[1:] != keys[:-1])]
        first = key.searchsorted(keys)
        count = key.searchsorted(keys, "right") - first
        again = np.repeat(first - np.cumsum(count) + count, count) + np.arange(count.sum())
        order[again] = order[again][np.lexsort((-spans.end[order[again]], key[again]))]
    return order


def _search_back(spans: Ints, needed_end: Ints, end: Ints, above: Ints) -> None:
    """Move `above` of these spans back to the last earlier span that reaches `needed_end`."""
    tried = above.take(spans)
    for _ in range(_ROUNDS_TOGETHER):
        if not len(fails := (end.take(tried) < needed_end).nonzero()[0]):
            return
        spans, needed_end = spans.take(fails), needed_end.take(fails)
        # Whatever was too short for a failed candidate is too short for us.
        above[spans] = tried = above.take(tried.take(fails))
    # Vectorised, the way out of a deep nest takes a round a level, so the rest go one by one.
    ends, links = end.data, above.data
    for span, needed in zip(spans.tolist(), needed_end.tolist(), strict=True):
        found = span - 1
        while ends[found] < needed:
            found = links[found]
        links[span] = found


def nest_among(rows: Ints, spans: Spans, line: Ints) -> Ints:
    """Return the parent row of each of these rows, nesting only them. Their order breaks ties."""
    return follow(rows, nest(spans[rows], line[rows]))


def enclosing(outer: Spans, outer_line: Ints, inner: Spans, inner_line: Ints) -> Ints:
    """Return for each inner span the innermost outer one around it on its line, or NO_LINK."""
    if len(inner) >= len(outer):
        return _enclosing(outer, outer_line, inner, inner_line)
    starts = np.sort(inner.start)
    holders = np.flatnonzero(starts.searchsorted(outer.start) < starts.searchsorted(outer.end))
    return follow(holders, _enclosing(outer[holders], outer_line[holders], inner, inner_line))


def _enclosing(outer: Spans, outer_line: Ints, inner: Spans, inner_line: Ints) -> Ints:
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
    return np.where(rows == NO_LINK, NO_LINK, links.take(rows) if len(links) else rows)


def holds_at(mask: Mask, rows: Ints) -> Mask:
    """Return `mask[rows]`, which is false for NO_LINK."""
    return taken(np.append(mask, False), rows)


def nearest(parent: Ints, wanted: Mask) -> Ints:
    """Return for each node the closest wanted one among itself and its ancestors, or NO_LINK."""
    if not wanted.any():
        return np.full_like(parent, NO_LINK)
    found = np.where(wanted, np.arange(len(parent), dtype=parent.dtype), parent)
    is_final = np.append(wanted, True)
    pending = np.flatnonzero(~is_final.take(found))
    tried = found.take(pending)
    while len(pending):
        found[pending] = tried = found.take(tried)
        fails = (~is_final.take(tried)).nonzero()[0]
        pending, tried = pending.take(fails), tried.take(fails)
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
    if not wanted.any():
        return np.full(len(nodes), NO_LINK)
    found = nodes.astype(np.int64)
    pending = np.flatnonzero(found != NO_LINK)
    tried = found.take(pending)
    for _ in range(_SHORT_CLIMB):
        fails = (~wanted.take(tried) & (tried != NO_LINK)).nonzero()[0]
        if not len(fails):
            return found
        pending = pending.take(fails)
        found[pending] = tried = parent.take(tried.take(fails))
    return follow(nearest(parent, wanted), found) if (tried != NO_LINK).any() else found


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


def sum_by(groups: Ints, values: Ints, size: int, chosen: Mask | None = None) -> Ints:
    """Return the integer sum of the `chosen` values in each group, leaving out NO_LINK."""
    sums = np.zeros(size + 1, np.int64)
    for part in in_parts(len(groups)):
        # With values of another type, `at` is many times slower.
        own = values[part].astype(np.int64, copy=False, casting="same_kind").view(np.int64)
        np.add.at(sums, groups[part], own if chosen is None else own * chosen[part])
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
    if _FEW_HAVE_VALUES * np.count_nonzero(values) > len(values):
        return _summed_by_jumps(parent, values)
    # Where few nodes have a value, as with device time, handing each one up takes less.
    sums = values.astype(np.int64, casting="same_kind").view(np.int64)
    nodes: Ints = np.flatnonzero(values)
    rising = sums.take(nodes)
    for _ in range(_SHORT_CLIMB):
        goes_on = np.flatnonzero((nodes := parent.take(nodes)) != NO_LINK)
        if not len(goes_on):
            return sums
        nodes, rising = nodes.take(goes_on), rising.take(goes_on)
        np.add.at(sums, nodes, rising)
    return sums + _summed_by_jumps(parent, sum_by(parent.take(nodes), rising, len(parent)))


def _summed_by_jumps(parent: Ints, values: Ints) -> Ints:
    sums, ancestor = values.astype(np.int64, casting="same_kind"), parent.copy()
    pending = np.flatnonzero(parent != NO_LINK)
    above = parent.take(pending)
    while len(pending):
        np.add.at(sums.view(np.int64), above, sums.take(pending).view(np.int64))
        ancestor[pending] = above = ancestor.take(above)
        goes_on = np.flatnonzero(above != NO_LINK)
        pending, above = pending.take(goes_on), above.take(goes_on)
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


@frozen(eq=False, repr=False)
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
