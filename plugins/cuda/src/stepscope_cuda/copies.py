"""Names the copies that have their direction and kinds of memory only in their args."""

from collections.abc import Mapping
from typing import Any

import attrs
import pandas as pd

from stepscope import TEXT, RawTrace

_UNNAMED = "Memcpy"
_HOST_MEMORY = ("pageable", "pinned")


def with_copies_named(raw: RawTrace) -> RawTrace:
    """Give copies the names that Kineto would. PyTorch's cupti_monitor calls them all `Memcpy`."""
    events = raw.events
    if _UNNAMED not in events["name"].cat.categories:
        return raw
    rows = events.index[(events["name"] == _UNNAMED) & (events["category"] == "gpu_memcpy")]
    names = pd.Index([_name(args) for args in raw.args_of(rows)], dtype=TEXT)
    column = events["name"].cat.set_categories(events["name"].cat.categories.union(names.unique()))
    column.loc[rows] = names.to_numpy()
    return attrs.evolve(raw, events=events.assign(name=column))


def _name(args: Mapping[str, Any]) -> str:
    way = args.get("copy kind")
    ends = [str(args.get(key, "unknown")).lower() for key in ("src kind", "dst kind")]
    # The exporter leaves a direction that it has no name for as a number.
    if not isinstance(way, str):
        if "unknown" in ends:
            return _UNNAMED
        way = "to".join("H" if end in _HOST_MEMORY else "D" for end in ends)
    return f"{_UNNAMED} {way} ({' -> '.join(end.replace('_', ' ').title() for end in ends)})"
