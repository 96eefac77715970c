"""Spreads labels along the edges of a graph."""

import numpy as np

from stepscope.timeline.spans import NO_LINK, Ints

_UNREACHED = np.iinfo(np.int32).max


def spread(label: Ints, source: Ints, target: Ints) -> Ints:
    """Give each node the lowest label among those that reach it, its own included, or NO_LINK."""
    label = np.where(label == NO_LINK, _UNREACHED, label)
    order = np.argsort(source, kind="stable")
    source, target = source[order], target[order]
    first_edge = np.searchsorted(source, np.arange(len(label) + 1))
    changed = np.flatnonzero(label != _UNREACHED)
    while len(changed):
        first, count = first_edge[changed], first_edge[changed + 1] - first_edge[changed]
        edges = np.repeat(first - np.cumsum(count) + count, count) + np.arange(count.sum())
        edges = edges[label[source[edges]] < label[target[edges]]]
        np.minimum.at(label, target[edges], label[source[edges]])
        changed = np.unique(target[edges])
    return np.where(label == _UNREACHED, NO_LINK, label)
