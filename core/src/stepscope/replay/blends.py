"""A skeleton's timing under any blend of changes, with no need for the rank's trace or graph.

Which fixes to combine, and how far to take one, is known only once all ranks have reported. So the
intervals that all changes scale alike form a kind, and only each kind's time between two ends of
edges is kept.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np
import pandas as pd

from stepscope.replay.changes import Change, scalings, unblocked_by
from stepscope.replay.contraction import Contraction
from stepscope.spans.sets import PART_ROWS, Floats, Ints, Mask, in_parts
from stepscope.support.frozen import frozen


@frozen(eq=False, repr=False)
class Timing:
    """One scenario on a skeleton: edge weights, and the factors of transfers and tentative gaps."""

    weight: Floats
    transfer_pace: Floats
    gap_pace: Floats


@frozen(eq=False, repr=False)
class Blender:
    """What the named `parts` do to a skeleton. A point is a kept node, or an end of an edge."""

    parts: dict[str, Floats]  # the factor of each kind
    unblocked: Mapping[str, Ints]  # the edges that no longer hold
    kinds: int
    points: int
    runs: tuple[Ints, Ints, Floats]  # a run of intervals: the point that follows, its kind and time
    chains: tuple[Ints, Ints]  # the points at the two ends of each skeleton's edge along a chain
    groups: tuple[Ints, Ints, Ints]  # likewise for its other edges, and the first of their `edges`
    edges: tuple[Ints, Ints]  # source and target
    paced: tuple[Ints, Ints, Ints]  # each of `edges` that a kind paces, that kind, and the time
    measured: tuple[Floats, Floats]  # the weights along chains, and those of `edges`
    asked: tuple[Ints, Ints]  # the kinds of the transfers, and of the tentative gaps

    def paces(self, amounts: Mapping[str, float]) -> Floats:
        """Return each kind's factor. An amount of 1 is the change as given, and -1 its opposite."""
        pace = np.ones(self.kinds)
        for name in sorted(amounts.keys() & self.parts.keys()):
            pace *= 1 + amounts[name] * (self.parts[name] - 1)
        return pace

    def timing(self, amounts: Mapping[str, float]) -> Timing:
        pace, across = self.paces(amounts), self.measured[1].copy()
        for name in amounts.keys() & self.parts.keys():
            if amounts[name] > 0:
                across[self.unblocked[name]] = -np.inf
        point, kind, time_ns = self.runs
        added = (pace - 1).take(kind)
        added *= time_ns
        along = np.bincount(point, added, self.points).cumsum(dtype=float)  # of no runs: integers
        (source, target), (paced, pacer, paced_ns) = self.edges, self.paced
        moved = along.take(source)
        moved -= along.take(target)
        moved[paced] += (pace - 1).take(pacer) * paced_ns
        across += moved
        (before, after), (anchor, goal, firsts) = self.chains, self.groups
        between = self.measured[0] + along.take(after) - along.take(before)
        heaviest = np.maximum.reduceat(across, firsts) + along.take(goal) - along.take(anchor)
        return Timing(np.concatenate((between, heaviest)), *(pace[one] for one in self.asked))


def blender_of(
    cut: Contraction,
    parts: Mapping[str, Sequence[Change]],
    measured: tuple[Floats, Floats],
    asked: tuple[Ints, Ints],
) -> Blender:
    graph = cut.graph
    kind, factors, unblocked = _kinds(cut, parts)
    source, target = graph.edges.source[cut.edges], graph.edges.target[cut.edges]
    is_point = np.zeros(len(kind), bool)
    is_point[np.r_[cut.kept, source, target]] = True
    begins, time_ns = _runs(kind, is_point, graph.lags.scalable_ns)
    point = is_point.astype(np.int32)
    np.cumsum(point, out=point)
    point -= is_point  # the first at or after each node
    paced = np.flatnonzero((graph.lags.paced_ns != 0)[cut.edges])
    pacer, paced_ns = (one[cut.edges[paced]] for one in (graph.lags.pacer, graph.lags.paced_ns))
    return Blender(
        dict(zip(parts, factors.T, strict=True)),
        unblocked,
        len(factors),
        int(is_point.sum()) + 1,
        (point[begins], kind[begins], time_ns.astype(np.float64)),
        (point[cut.kept[cut.inner - 1]], point[cut.kept[cut.inner]]),
        (point[cut.anchor[cut.firsts]], point[cut.goal[cut.firsts]], cut.firsts),
        (point[source], point[target]),
        (paced, kind[pacer], paced_ns),
        measured,
        (kind[asked[0]], kind[asked[1]]),
    )


def _runs(kind: Ints, is_point: Mask, scalable_ns: Ints) -> tuple[Ints, Ints]:
    """Return the first node and the time of each run of one kind that some change scales."""
    # Every run ends at a point, so parts that end there split none.
    bounds = np.unique([0, *(np.flatnonzero(is_point)[PART_ROWS::PART_ROWS] + 1), len(kind)])
    firsts, times_ns = [np.empty(0, np.int32)], [np.empty(0, np.int64)]
    for first, past in pairwise(bounds.tolist()):
        own = kind[first:past]
        is_first = np.ones(len(own), bool)
        is_first[1:] = (own[1:] != own[:-1]) | is_point[first : past - 1]
        begins = np.flatnonzero(is_first)
        time_ns = np.add.reduceat(scalable_ns[first:past], begins)
        counts = np.flatnonzero((own[begins] != 0) & (time_ns != 0))
        firsts.append((begins[counts] + first).astype(np.int32))
        times_ns.append(time_ns[counts])
    return np.concatenate(firsts), np.concatenate(times_ns)


def _kinds(
    cut: Contraction, parts: Mapping[str, Sequence[Change]]
) -> tuple[Ints, Floats, dict[str, Ints]]:
    """Return each interval's kind, each kind's factor in each part, and what the parts unblock."""
    graph, columns = cut.graph, defaultdict[Change, list[int]](list)
    for column, changes in enumerate(parts.values()):
        for change in changes:  # the ends of a range share changes with the estimate
            columns[change].append(column)
    kind, factors = np.zeros(len(graph.nodes), np.int32), np.ones((1, len(parts)))
    is_unblocked = np.zeros((len(parts), len(graph.edges)), bool)
    for change, own in columns.items():
        for scaled, factor in scalings(graph, change):
            is_unblocked[np.array(own)[:, None], unblocked_by(graph, change, scaled)] = True
            old, new = _split(kind, scaled, factor, len(factors))
            added = factors[old]
            added[:, own] *= new[:, None]
            factors = np.concatenate((factors, added))
    return (
        kind,
        factors,
        dict(zip(parts, map(np.flatnonzero, is_unblocked[:, cut.edges]), strict=True)),
    )


def _split(
    kind: Ints, scaled: Mask | Ints, factor: float | Floats, kinds: int
) -> tuple[Ints, Floats]:
    """Give the scaled intervals new kinds from `kinds` on. Return their old kinds and factors."""
    if isinstance(factor, np.ndarray):
        code, distinct = pd.factorize(factor)
        code, pairs = pd.factorize(code * kinds + kind[scaled])
        kind[scaled] = code + kinds
        return pairs % kinds, distinct[pairs // kinds]
    # The host has one factor for millions of intervals, so they go part by part.
    number, old = np.zeros(kinds, np.int32), np.empty(0, np.int64)
    for part in in_parts(len(kind)):
        if len(own := kind[part][scaled[part]]):
            if not (renumbered := number.take(own)).all():
                new = np.unique(own[renumbered == 0])
                number[new], old = kinds + len(old) + np.arange(len(new)), np.append(old, new)
                renumbered = number.take(own)
            kind[part][scaled[part]] = renumbered
    return old, np.full(len(old), factor)
