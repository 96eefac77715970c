"""Builds a derived timeline from one entry after another."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from stepscope.derive.paths import ALL_LEVELS, Label, PathTree, stacked_events
from stepscope.model.columns import ints
from stepscope.plugins.declarations import Timeline
from stepscope.timeline.spans import NO_LINK

_ENTRY = {
    "start_ns": "int64",
    "end_ns": "int64",
    "step": "Int64",
    "leaf": "int64",
    "open_levels": "int64",
}


class TimelineBuilder:
    """A timeline in which a child never outgrows its parent.

    Whenever an event starts here, the `dependents` are closed. So add to this builder first, and
    give it every span that they get.
    """

    def __init__(
        self, name: str, device: int | None, dependents: Iterable["TimelineBuilder"] = ()
    ) -> None:
        self._name, self._device, self._dependents = name, device, tuple(dependents)
        self._tree = PathTree()
        self._entries: list[tuple[int, int, int | None, int, int]] = []
        self._open: list[int] = []
        self._open_levels = ALL_LEVELS
        self._step: int | None = None

    def add(
        self, levels: Sequence[Label], start_ns: int, end_ns: int, *, step: int | None = None
    ) -> None:
        """Add an event on each level, the outermost first.

        A level's last event grows if it is the same and in the same step. Otherwise a new one
        starts, and the deeper levels are closed. A label is a name, or a name and a key that
        tells events of that name apart.
        """
        if isinstance(levels, str):
            raise TypeError("levels takes a sequence of labels, one for each level")
        if end_ns < start_ns:
            raise ValueError(f"an event cannot end at {end_ns}, before its start at {start_ns}")
        if (step := None if pd.isna(step) else step) != self._step:
            self.reset()
        nodes = self._tree.nodes(levels)
        if nodes != self._open[: len(nodes)]:
            self._open = nodes
            self._close_dependents()
        leaf = nodes[-1] if nodes else NO_LINK
        self._entries.append((start_ns, end_ns, step, leaf, self._open_levels))
        self._step, self._open_levels = step, ALL_LEVELS

    def reset(self, level: int = 0) -> None:
        """Close this level, the deeper ones and the dependents. What comes next starts anew."""
        del self._open[level:]
        self._open_levels = min(self._open_levels, level)
        self._close_dependents()

    def _close_dependents(self) -> None:
        for dependent in self._dependents:
            dependent.reset()

    def build(self) -> Timeline:
        entries = pd.DataFrame(np.array(self._entries, object).reshape(-1, 5), columns=list(_ENTRY))
        entries = entries.astype(_ENTRY)
        leaf, open_levels = ints(entries, "leaf"), ints(entries, "open_levels")
        events = stacked_events(entries, leaf, self._tree.parents, self._tree.names, open_levels)
        return Timeline(self._name, self._device, events)
