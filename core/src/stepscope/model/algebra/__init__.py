"""The trace algebra, public as `stepscope.algebra`. No operation changes the trace it is given."""

from stepscope.model.algebra.editing import (
    add_flows,
    find_or_add_plane,
    merge,
    merge_planes,
    normalize_timestamps,
    set_stat,
    sort,
    start_time,
)
from stepscope.model.algebra.lookup import (
    containing_event,
    find_line,
    find_plane,
    find_planes,
    fingerprint,
    is_empty,
    overlapping_event,
)
from stepscope.model.algebra.selection import (
    aggregate,
    drop_empty,
    remove_events,
    remove_lines,
    remove_planes,
    select,
    select_steps,
    select_time,
)

__all__ = [
    "add_flows",
    "aggregate",
    "containing_event",
    "drop_empty",
    "find_line",
    "find_or_add_plane",
    "find_plane",
    "find_planes",
    "fingerprint",
    "is_empty",
    "merge",
    "merge_planes",
    "normalize_timestamps",
    "overlapping_event",
    "remove_events",
    "remove_lines",
    "remove_planes",
    "select",
    "select_steps",
    "select_time",
    "set_stat",
    "sort",
    "start_time",
]
