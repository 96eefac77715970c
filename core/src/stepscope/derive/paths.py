"""Paths of names as a tree, and the timeline that a sequence of them makes."""

from collections.abc import Hashable, Iterable

import numpy as np
import pandas as pd

from stepscope.model.columns import categorical, spans_of
from stepscope.timeline.spans import NO_LINK, Ints
from stepscope.timeline.stacking import stack

# A name, or a name and a key. Two labels are the same only if both agree.
Label = str | tuple[str, Hashable]
ALL_LEVELS = np.iinfo(np.int32).max


class PathTree:
    def __init__(self) -> None:
        self._nodes: dict[tuple[int, Label], int] = {}

    def nodes(self, path: Iterable[Label]) -> list[int]:
        """Return the node of each level, adding those that are new."""
        found = [NO_LINK]
        for label in path:
            found.append(self._nodes.setdefault((found[-1], label), len(self._nodes)))
        return found[1:]

    def leaf(self, path: Iterable[Label]) -> int:
        return (self.nodes(path) or [NO_LINK])[-1]

    @property
    def parents(self) -> Ints:
        return np.array([parent for parent, _ in self._nodes], np.int64)

    @property
    def names(self) -> "pd.Series":
        names = [label if isinstance(label, str) else label[0] for _, label in self._nodes]
        return pd.Series(names, dtype="str").astype("category")


def stacked_events(
    entries: pd.DataFrame, leaf: Ints, parents: Ints, names: "pd.Series", open_levels: Ints
) -> pd.DataFrame:
    """Return the events of a timeline. `entries` has `start_ns`, `end_ns` and `step`, in order."""
    stacked = stack(spans_of(entries), leaf, parents, open_levels)
    return pd.DataFrame(
        {
            "name": categorical(names.cat.codes.to_numpy()[stacked.node], names.cat.categories),
            "start_ns": stacked.spans.start,
            "end_ns": stacked.spans.end,
            "level": stacked.level.astype(np.int16),
            "step": entries["step"].array.take(stacked.entry),
        }
    )
