"""Spreads the spans of a line over lanes, so that the spans of each lane nest."""

import heapq
import math

import numpy as np

from stepscope.spans.sets import Ints, Spans


def lanes_of(spans: Spans, line: Ints) -> Ints:
    """Return for each span the first lane of its line in which it overlaps no other in part."""
    order = np.lexsort((-spans.end, spans.start, line))
    lane_of = np.empty(len(order), np.int64)
    for rows in np.split(order, np.flatnonzero(np.diff(line[order])) + 1):
        lane_of[rows] = [*map(_Lanes().add, spans.start[rows].tolist(), spans.end[rows].tolist())]
    return lane_of


class _Lanes:
    """The lanes of one line. A lane has room up to the end of its innermost open span."""

    def __init__(self) -> None:
        # A binary tree with its root at 1 and the lanes as leaves. A node has the most below it.
        self._room = [math.inf] * 2
        # The open spans, as a heap: each one's end, lane, and the lane's room once it has ended.
        # Of a lane's spans that end together, the innermost has the least room and so goes first.
        self._open: list[tuple[int, int, float]] = []

    def add(self, start: int, end: int) -> int:
        """Put a span into the first lane with room for it. Spans must come in order of start."""
        while self._open and self._open[0][0] <= start:
            self._set_room(*heapq.heappop(self._open)[1:])
        if self._room[1] < end:
            self._double()
        room, lanes, node = self._room, len(self._room) // 2, 1
        while node < lanes:
            node = 2 * node + (room[2 * node] < end)
        heapq.heappush(self._open, (end, node - lanes, room[node]))
        self._set_room(node - lanes, end)
        return node - lanes

    def _set_room(self, lane: int, until: float) -> None:
        room, node = self._room, len(self._room) // 2 + lane
        room[node] = until
        while node := node // 2:
            room[node] = max(room[2 * node], room[2 * node + 1])

    def _double(self) -> None:
        lanes = self._room[len(self._room) // 2 :]
        room = self._room = [math.inf] * (2 * len(lanes)) + lanes + [math.inf] * len(lanes)
        for node in range(2 * len(lanes) - 1, 0, -1):
            room[node] = max(room[2 * node], room[2 * node + 1])
