"""Spreads spans over lanes, so that those of one lane nest."""

import numpy as np

from stepscope.timeline.spans import Ints, Spans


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
