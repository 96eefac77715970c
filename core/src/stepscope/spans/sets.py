"""Sets of half-open spans [start, end) in integer nanoseconds, and the sweep over them."""

from collections.abc import Iterable, Iterator
from typing import Any, TypeVar, cast

import numpy as np
import numpy.typing as npt

from stepscope.support.frozen import frozen

Ints = npt.NDArray[np.integer[Any]]
Floats = npt.NDArray[np.float64]
Mask = npt.NDArray[np.bool_]
_Array = TypeVar("_Array", bound=npt.NDArray[Any])

NO_LINK = -1
# The temporary arrays for this many rows stay in the processor's cache.
PART_ROWS = 2**15

# The priority that `sweep` gives to time that no span covers.
GAP = 0
_NEVER = np.iinfo(np.int64).max


def in_parts(rows: int) -> list[slice]:
    return [slice(first, first + PART_ROWS) for first in range(0, rows, PART_ROWS)]


def taken(values: _Array, positions: Ints) -> _Array:
    """Return `values.take(positions)`, which would first widen all the positions to 64 bits."""
    if len(positions) <= PART_ROWS:
        return cast(_Array, values.take(positions))
    found = np.empty(len(positions), values.dtype)
    for part in in_parts(len(positions)):
        found[part] = values.take(positions[part])
    return cast(_Array, found)


def narrowed(numbers: Ints) -> Ints:
    """Return non-negative numbers in the smallest type that holds them, which sorts faster."""
    return numbers.astype(np.min_scalar_type(-1 - int(numbers.max(initial=0))), copy=False)


def are_consecutive(numbers: Ints) -> bool:
    """Tell whether there are some numbers, and each is one more than the last."""
    fill_their_range = len(numbers) and int(numbers[-1]) - int(numbers[0]) == len(numbers) - 1
    return bool(fill_their_range and (numbers[1:] > numbers[:-1]).all())


def same_for(one: Ints, other: Ints) -> int:
    """Return for how many values two sequences begin alike."""
    length = min(len(one), len(other))
    differs = np.ones(length + 1, bool)
    np.not_equal(one[:length], other[:length], out=differs[:-1])
    return int(differs.argmax())


@frozen(eq=False)
class Spans:
    """Spans in any order. They may overlap or be empty."""

    start: Ints
    end: Ints

    def __len__(self) -> int:
        return len(self.start)

    def __getitem__(self, rows: Ints | Mask | slice) -> "Spans":
        if isinstance(rows, np.ndarray) and rows.dtype == bool and len(rows) == len(self):
            rows = rows.nonzero()[0]  # indexing by a scattered mask is slow
        return Spans(self.start[rows], self.end[rows])

    def joined(self, other: "Spans") -> "Spans":
        return Spans(*map(np.concatenate, ((self.start, other.start), (self.end, other.end))))

    def union(self) -> "Spans":
        """Return the same instants as sorted spans that neither touch nor are empty."""
        if not len(self.start):
            return self
        is_filled = self.end > self.start
        filled = self if is_filled.all() else self[is_filled]
        if not len(filled) or (filled.start[1:] > filled.end[:-1]).all():
            return filled
        # Starts and ends can be sorted apart: a gap follows when as many have ended as started.
        start, end = (np.sort(one, kind="stable") for one in (filled.start, filled.end))
        is_edge = np.ones(len(start) + 1, bool)
        np.greater(start[1:], end[:-1], out=is_edge[1:-1])
        edges = is_edge.nonzero()[0]
        return Spans(start[edges[:-1]], end[edges[1:] - 1])

    def in_turn(self) -> "Spans":
        """Return these spans, each cut to start after all before it end. Some may become empty."""
        end = np.maximum.accumulate(self.end)
        return Spans(np.maximum(self.start, np.concatenate((self.start[:1], end[:-1]))), end)

    def as_windows(self, owner: Ints, end: Ints) -> "Spans":
        """Extend each span to the latest `end` that has it as `owner`, then apply `in_turn`."""
        stretched, owned = self.end.copy(), owner != NO_LINK
        np.maximum.at(stretched, owner[owned], end[owned])
        return Spans(self.start, stretched).in_turn()

    def covered(self) -> int:
        """Return the time during which at least one span is open."""
        union = self.union()
        return int((union.end - union.start).sum())

    def covered_within(self, windows: "Spans") -> Ints:
        """Return the covered time inside each window."""
        union = self.union()
        if not len(union):
            return np.zeros(len(windows), np.int64)
        length = union.end - union.start
        earlier = length.cumsum() - length

        def covered_before(instants: Ints) -> Ints:
            last = union.start[1:].searchsorted(instants, side="right")
            within = np.minimum(np.maximum(instants - union.start[last], 0), length[last])
            covered: Ints = earlier[last] + within
            return covered

        return covered_before(windows.end) - covered_before(windows.start)

    def split_by(self, windows: "Spans") -> tuple["Spans", Ints, Ints]:
        """Return the parts inside windows, and the position of each one's span and window.

        The windows are in order and do not overlap. Empty parts are left out.
        """
        first = np.searchsorted(windows.end, self.start, side="right")
        count = (np.searchsorted(windows.start, self.end) - first).clip(min=0)
        span = np.repeat(np.arange(len(self)), count)
        window = np.repeat(first - np.cumsum(count) + count, count) + np.arange(len(span))
        parts = Spans(
            np.maximum(self.start[span], windows.start[window]),
            np.minimum(self.end[span], windows.end[window]),
        )
        filled = parts.end > parts.start
        return parts[filled], span[filled], window[filled]

    def without(self, others: "Spans") -> tuple["Spans", Ints]:
        """Return the parts that none of the others covers, and the position of each one's span."""
        taken = others.union()
        free = Spans(
            np.concatenate(([-_NEVER], taken.end)), np.concatenate((taken.start, [_NEVER]))
        )
        parts, span, _ = self.split_by(free)
        return parts, span

    def most_overlapping(self, others: "Spans") -> Ints:
        """Return for each of the others the position of the span that overlaps it most, or NO_LINK.

        A span that lies inside another is never chosen.
        """
        order = np.lexsort((-self.end, self.start))
        reach = np.maximum.accumulate(self.end[order])
        # What is left rises in both start and end, which is all that `split_by` relies on.
        order = order[np.diff(reach, prepend=reach[:1] - 1) > 0]
        parts, other, span = others.split_by(self[order])
        best = np.lexsort((parts.end - parts.start, other))
        best = best[np.diff(other[best], append=len(others)) > 0]
        found = np.full(len(others), NO_LINK)
        found[other[best]] = order[span[best]]
        return found

    def containing(self, instants: Ints) -> Ints:
        """Return the position of a span that holds each instant, or NO_LINK.

        Where spans overlap, take the last to start if it is still open, or else the last to end.
        """
        if not len(self):
            return np.full(len(instants), NO_LINK)
        order = self.start.argsort(kind="stable")
        end = self.end[order]
        sets_record = end == np.maximum.accumulate(end)
        start, found = self.start[order], np.empty(len(instants), np.int64)
        ends_last = np.maximum.accumulate(np.where(sets_record, np.arange(len(self)), 0))
        last_decides = sets_record.all()  # as with steps
        for part in in_parts(len(instants)):
            own = instants[part]
            chosen = last = start.searchsorted(own, side="right") - 1
            if not last_decides:
                chosen = np.where(end[last] > own, last, ends_last[last])
            found[part] = np.where((last >= 0) & (end[chosen] > own), order[chosen], NO_LINK)
        return found


def sweep(spans: Spans, priority: Ints) -> tuple[Spans, Ints]:
    """Cut the time from first start to last end into spans, each with its highest priority.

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
    """Yield for each set of spans the time in each window that it is the first set to cover."""
    so_far = windows[:0]
    covered_ns = so_far.covered_within(windows)
    for spans in ranked:
        before_ns = covered_ns
        if len(spans):
            so_far = so_far.joined(spans).union()
            covered_ns = so_far.covered_within(windows)
        yield covered_ns - before_ns
