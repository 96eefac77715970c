"""Prints a table for people: with units, shares and short names, and only its top rows."""

import io
import re
from collections.abc import Callable, Iterable
from typing import Any

import attrs
import pandas as pd
from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from stepscope.model.vocabulary import CATEGORIES
from stepscope.output.layout import GAP, plain, print_rows
from stepscope.support.wording import counted, duration, flops, percent, short_name, size

_PARTS = [f"{part}_ns" for part in (*CATEGORIES, "compute_8", "compute_16", "compute_32")]
_SHOWN_IF_ANY = (*_PARTS, "launches_without_work", "exposed_messages_ns")
_SHARED_OUT = ("total_ns", "device_self_ns")
_HAVE_NAMES = ("name", "before", "after", "kernels", "limit_name")
_UNITS: dict[str, Callable[[float], str]] = {
    "bytes": size,
    "flops": flops,
    **dict.fromkeys(("share", "occupancy", "mfu", "hfu", "coverage"), percent),
}
_FOLDERS = re.compile(r"^.*[/\\]")

_DEFAULT_ROWS = 25
_ROOM_FOR_NAME, _ROOM_FOR_TEXT = 30, 24

_CUT_TO_FIT = (
    *("name", "input_shapes", "operator", "operators", "annotation", "source"),
    *("before", "after", "host", "call", "kernels", "counter", "stack", "limit_name"),
)
WIDTH_OFF_SCREEN = 120


@attrs.frozen
class View:
    """How to print a table: a `headline` above it, and a `brief` that picks or edits columns.

    The `optional` columns are dropped, in that order, until the table fits. If there is an
    `instead`, it does all the printing. `tells` has the codes of the notes that it prints itself.
    """

    headline: Callable[[Console, pd.DataFrame], Iterable[str]] = lambda console, table: ()
    brief: Callable[[pd.DataFrame], pd.DataFrame] = lambda table: table
    optional: tuple[str, ...] = ()
    instead: Callable[[Console, pd.DataFrame, int | None], None] | None = None
    tells: tuple[str, ...] = ()


PLAIN = View()


def as_text(view: Callable[[Console], None]) -> str:
    text = io.StringIO()
    console = Console(
        file=text, width=WIDTH_OFF_SCREEN, highlight=False, color_system=None, force_jupyter=False
    )
    view(console)
    return text.getvalue()


def print_table(console: Console, table: pd.DataFrame, top: int | None, view: View = PLAIN) -> None:
    if view.instead:
        view.instead(console, table, top)
        return
    if table.empty:
        console.print("No rows.")
        return
    if lines := list(view.headline(console, table)):
        console.print(*(plain(line) for line in lines), sep="\n", end="\n\n", soft_wrap=True)
    table = view.brief(table)
    shown = table.head(top or _DEFAULT_ROWS)
    columns = {
        header: cells
        for name in map(str, table.columns)
        if not says_nothing(table, name)
        for header, cells in _formatted(table, shown, name).items()
    }
    prose = columns.pop("message", None)
    texts = {name for name in table if not pd.api.types.is_numeric_dtype(table[name])}
    left_out = []
    for name in filter(columns.__contains__, view.optional):
        if _width_wanted(columns) > console.width:
            left_out.append(name)
            del columns[name]
    rows = [
        *_header_rows(list(columns)),
        *([plain(cell) for cell in row] for row in zip(*columns.values(), strict=True)),
    ]
    right = [position for position, name in enumerate(columns) if name not in texts]
    flexible = [
        position for position, name in enumerate(columns) if name in _CUT_TO_FIT and name in texts
    ]
    if prose is None:
        print_rows(console, rows, right, flexible)
    else:
        _print_with_prose(console, columns, prose)
    if top is None and len(shown) < len(table):
        console.print(plain(f"{len(shown)} of {counted(len(table), 'row')}; see --top.", "dim"))
    if left_out:
        console.print(
            plain(f"No room for {counted(len(left_out), 'column')}; see --format.", "dim")
        )


def says_nothing(table: pd.DataFrame, name: str) -> bool:
    """Whether to hide a column: a single rank, all nulls, or a part of the step that is all 0."""
    column = table[name]
    if name == "rank":
        return column.nunique() <= 1
    return bool(column.isna().all() or (name in _SHOWN_IF_ANY and not column.any()))


def _formatted(table: pd.DataFrame, shown: pd.DataFrame, name: str) -> dict[str, list[str]]:
    """Return a column's cells by header. A total also gets a `share` column."""
    values = shown[name].tolist()
    if name in _PARTS and "duration_ns" in table:
        return {name: list(map(percent, values, shown["duration_ns"]))}
    cells = {name: [cell(name, value) for value in values]}
    if name in _SHARED_OUT and "share" not in table:
        total = table[name].sum()
        cells["share"] = ["-" if _is_null(value) else percent(value, total) for value in values]
    return cells


def _is_null(value: Any) -> bool:
    return pd.api.types.is_scalar(value) and bool(pd.isna(value))


def cell(name: str, value: Any) -> str:
    """Format a value in the unit that its column's name implies."""
    if _is_null(value):
        return "-"
    if name == "start_ns" and isinstance(value, int):
        return f"{value // 1000}.{value % 1000:03} us" if value >= 0 else f"{value} ns"
    if name.endswith("_ns") and isinstance(value, int | float):
        return duration(value)
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int | float) and (unit := _unit_of(name)):
        return unit(value)
    if isinstance(value, float):
        return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"
    if name in ("calls", "count", "events", "allocations", "tokens"):
        return f"{value:,}" if isinstance(value, int) else str(value)
    if name == "source":
        return _FOLDERS.sub("", str(value))
    return short_name(str(value)) if name in _HAVE_NAMES else str(value)


def _unit_of(name: str) -> Callable[[float], str] | None:
    return _UNITS.get(name.rpartition("_")[2])


def _width_wanted(columns: dict[str, list[str]]) -> int:
    """Return the width needed. The first cuttable column names the row, so it gets more room."""
    cuttable = [name for name in columns if name in _CUT_TO_FIT]
    room = dict.fromkeys(cuttable, _ROOM_FOR_TEXT) | dict.fromkeys(cuttable[:1], _ROOM_FOR_NAME)
    widths = (
        max(*map(len, name.split("_")), min(max(map(len, cells)), room.get(name, 1000)))
        for name, cells in columns.items()
    )
    return sum(width + GAP for width in widths) - GAP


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
