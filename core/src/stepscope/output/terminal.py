"""A table for people: units, shares, short names and the top rows."""

import io
from collections.abc import Callable, Iterable

import attrs
import pandas as pd
from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from stepscope.output.cells import formatted, says_nothing
from stepscope.output.layout import GAP, print_rows
from stepscope.output.text import plain
from stepscope.wording import counted

DEFAULT_ROWS = 25
_ROOM_FOR_NAME, _ROOM_FOR_TEXT = 30, 24

_CUT_TO_FIT = (
    *("name", "input_shapes", "operator", "operators", "annotation", "source"),
    *("before", "after", "host", "call", "kernels", "counter", "stack", "limit_name"),
)
WIDTH_OFF_SCREEN = 120


@attrs.frozen
class View:
    """What people see of a table: lines above it, and the table with fewer or changed columns.

    The `optional` columns go, in that order, until the names have room. A table of prose has
    an `instead`, which prints the whole of it.
    """

    headline: Callable[[Console, pd.DataFrame], Iterable[str]] = lambda console, table: ()
    brief: Callable[[pd.DataFrame], pd.DataFrame] = lambda table: table
    optional: tuple[str, ...] = ()
    instead: Callable[[Console, pd.DataFrame, int | None], None] | None = None


PLAIN = View()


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
    shown = table.head(top or DEFAULT_ROWS)
    columns = {
        header: cells
        for name in map(str, table.columns)
        if not says_nothing(table, name)
        for header, cells in formatted(table, shown, name).items()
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


def _width_wanted(columns: dict[str, list[str]]) -> int:
    """The first text that can be cut names the row, and wants more room than the others."""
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
