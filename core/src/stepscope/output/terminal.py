"""A table for people: units, shares, short names and the top rows."""

import io
from collections.abc import Callable
from typing import Any

import pandas as pd
from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from stepscope.model.event_types import CATEGORIES
from stepscope.output.layout import print_rows
from stepscope.output.text import counted, duration, percent, plain, short_name

DEFAULT_ROWS = 25

_PARTS = [f"{category}_ns" for category in CATEGORIES] + ["compute_16_ns", "compute_32_ns"]
_SHARED_OUT = ("total_ns", "device_self_ns")
_CUT_TO_FIT = ("name", "input_shapes")
WIDTH_OFF_SCREEN = 120


def as_text(view: Callable[[Console], None]) -> str:
    text = io.StringIO()
    view(
        Console(
            file=text,
            width=WIDTH_OFF_SCREEN,
            highlight=False,
            color_system=None,
            force_jupyter=False,
        )
    )
    return text.getvalue()


def print_table(console: Console, table: pd.DataFrame, top: int | None) -> None:
    if table.empty:
        console.print("No rows.")
        return
    shown = table.head(top or DEFAULT_ROWS)
    columns = {
        header: cells
        for name in map(str, table.columns)
        if not _says_nothing(table, name)
        for header, cells in _formatted(table, shown, name).items()
    }
    prose = columns.pop("message", None)
    texts = {name for name in table if not pd.api.types.is_numeric_dtype(table[name])}
    rows = [
        *_header_rows(list(columns)),
        *([plain(cell) for cell in row] for row in zip(*columns.values(), strict=True)),
    ]
    right = [position for position, name in enumerate(columns) if name not in texts]
    flexible = [position for position, name in enumerate(columns) if name in _CUT_TO_FIT]
    if prose is None:
        print_rows(console, rows, right, flexible)
    else:
        _print_with_prose(console, columns, prose)
    if top is None and len(shown) < len(table):
        console.print(plain(f"{len(shown)} of {counted(len(table), 'row')}; see --top.", "dim"))


def _says_nothing(table: pd.DataFrame, name: str) -> bool:
    """Width is scarce: drop a lone rank, what was not recorded, and parts that are all zero."""
    column = table[name]
    if name == "rank":
        return column.nunique() <= 1
    return bool(column.isna().all() or (name in _PARTS and not column.any()))


def _formatted(table: pd.DataFrame, shown: pd.DataFrame, name: str) -> dict[str, list[str]]:
    values = shown[name].tolist()
    if name in _PARTS and "duration_ns" in table:
        return {name: list(map(percent, values, shown["duration_ns"]))}
    cells = {name: ["-" if _is_null(value) else _cell(name, value) for value in values]}
    if name in _SHARED_OUT:
        total = table[name].sum()
        cells["share"] = ["-" if _is_null(value) else percent(value, total) for value in values]
    return cells


def _is_null(value: Any) -> bool:
    return pd.api.types.is_scalar(value) and bool(pd.isna(value))


def _cell(name: str, value: Any) -> str:
    if name == "start_ns":
        return f"{value // 1000}.{value % 1000:03} us" if value >= 0 else f"{value} ns"
    if name.endswith("_ns"):
        return duration(value)
    if isinstance(value, float):
        return f"{value:.4g}"
    if name in ("calls", "count", "events"):
        return f"{value:,}" if isinstance(value, int) else str(value)
    return short_name(str(value)) if name == "name" else str(value)


def _header_rows(names: list[str]) -> list[list[Text]]:
    """Put each name's last word on a second row, which keeps the columns narrow."""
    words = [name.removesuffix("_ns").replace("_", " ").rpartition(" ") for name in names]
    rows = [[plain(parts[part], "bold") for parts in words] for part in (0, 2)]
    return [row for row in rows if any(row)]


def _print_with_prose(console: Console, columns: dict[str, list[str]], prose: list[str]) -> None:
    for row, message in enumerate(prose):
        facts = (f"{name}: {cells[row]}" for name, cells in columns.items() if cells[row] != "-")
        console.print(plain("  ".join(facts), "bold"))
        console.print(Padding(plain(message), (0, 0, 0, 2), expand=False))
