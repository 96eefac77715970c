"""Walks a graph in the order of its dependencies, which with negative lags is not that of time."""

import numpy as np

from stepscope.timeline.spans import Floats, Ints, Mask


def ordered(is_first: Mask, source: Ints, target: Ints) -> tuple[Ints, Ints]:
    """Return the edges so that each follows all that lead to its source, and those left out.

    Nodes are numbered along their chains. An edge across chains that closes a cycle is left out.
    """
    by_target = np.argsort(target, kind="stable")
    edges_up_to = np.searchsorted(target[by_target], np.arange(len(is_first) + 1))
    bounds = edges_up_to[np.r_[np.flatnonzero(is_first), len(is_first)]].tolist()
    # An edge is ready once the chain of its source has got past that source's own edges.
    needs_chain = (np.cumsum(is_first) - 1)[source[by_target]].tolist()
    needs_edge = edges_up_to[source[by_target] + 1].tolist()
    reached, is_waiting = bounds[:-1], [False] * len(bounds)
    runs, cyclic = [], []
    for root, root_goal in enumerate(bounds[1:]):
        stack = [(root, root_goal)]
        while stack:
            chain, goal = stack[-1]
            is_waiting[chain], edge = True, (begun := reached[chain])
            while edge < goal and reached[needs_chain[edge]] >= needs_edge[edge]:
                reached[chain] = edge = edge + 1
            runs.append((begun, edge))
            if edge >= goal:
                is_waiting[stack.pop()[0]] = False
            elif is_waiting[needs_chain[edge]]:
                cyclic.append(edge)
                reached[chain] += 1
            else:
                stack.append((needs_chain[edge], needs_edge[edge]))
    begin, end = np.array(runs, np.int64).reshape(-1, 2).T
    count = end - begin
    order = np.repeat(end - np.cumsum(count), count) + np.arange(count.sum())
    return by_target[order], by_target[np.array(cyclic, np.int64)]


def longest_paths(size: int, source: Ints, target: Ints, weight: Floats) -> Floats:
    """The edges are in order. A node that has none starts at 0."""
    start = np.zeros(size)
    start[target] = -np.inf
    found = start.tolist()
    for before, after, added in zip(source.data, target.data, weight.data, strict=True):
        if (reach := found[before] + added) > found[after]:
            found[after] = reach
    return np.array(found)
