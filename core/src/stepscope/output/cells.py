"""Words for a table's values, in the unit that each column's name implies."""

import re
from collections.abc import Callable
from typing import Any

import pandas as pd

from stepscope.model.vocabulary import CATEGORIES
from stepscope.support.wording import amount, duration, flops, percent, short_name, size

PARTS = [f"{part}_ns" for part in (*CATEGORIES, "compute_8", "compute_16", "compute_32")]
COUNTS = ("calls", "count", "events", "allocations", "tokens", "overruns")
_SHOWN_IF_ANY = (*PARTS, "launches_without_work", "exposed_messages_ns")
HAVE_NAMES = ("name", "before", "after", "kernels", "limit_name")
_UNITS: dict[str, Callable[[float], str]] = {
    "bytes": size,
    "flops": flops,
    **dict.fromkeys(("share", "occupancy", "mfu", "hfu", "coverage"), percent),
}
_FOLDERS = re.compile(r"^.*[/\\]")


def says_nothing(table: pd.DataFrame, name: str) -> bool:
    """Whether to hide a column: a single rank, all nulls, or a part of the step that is all 0."""
    column = table[name]
    if name == "rank":
        return column.nunique() <= 1
    return bool(column.isna().all() or (name in _SHOWN_IF_ANY and not column.any()))


def is_null(value: Any) -> bool:
    return pd.api.types.is_scalar(value) and bool(pd.isna(value))


def without_folders(source: str) -> str:
    return _FOLDERS.sub("", source)


def cell(name: str, value: Any) -> str:
    if is_null(value):
        return "-"
    if name == "start_ns" and isinstance(value, int):
        return f"{value // 1000}.{value % 1000:03} us" if value >= 0 else f"{value} ns"
    if name.endswith("_ns") and isinstance(value, int | float):
        return duration(value)
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int | float) and (unit := _UNITS.get(name.rpartition("_")[2])):
        return unit(value)
    if name in COUNTS and isinstance(value, int | float):
        return amount(value)
    if isinstance(value, float):
        return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"
    if name == "source":
        return without_folders(str(value))
    return short_name(str(value)) if name in HAVE_NAMES else str(value)
