"""Prints a table for people: with units and shares, within the screen, and only its top rows."""

import io
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any

import pandas as pd
from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from stepscope.output.basis import INSTANTS, Basis
from stepscope.output.cells import HAVE_NAMES, PARTS, cell, is_null, says_nothing
from stepscope.output.layout import (
    GAP,
    NARROWEST,
    WideConsole,
    is_wide,
    neighbours_in,
    plain,
    print_rows,
    say,
)
from stepscope.output.picking import EVERY_ROW, SHARED_OUT, Picking, none_matches
from stepscope.support.frozen import frozen
from stepscope.support.wording import counted, percent, printable, short_name

WIDTH_OFF_SCREEN = 120
_PLAN = "explain_value"  # the column in which DuckDB answers EXPLAIN
_ROOM_FOR_NAME, _ROOM_FOR_TEXT = 32, 20
# These are never shortened. One that does not fit goes under its row.
_KEPT_WHOLE = (
    "input_shapes",
    "input_types",
    "fix",
    "evidence",
    "caveat",
    "message",
    "reason",
    "source",
)
# If the columns take several blocks, these begin each of them.
_KEYS = ("rank", "step", "device", "name")


@frozen
class View:
    """How to print a table: a `headline` above it, and a `brief` that picks or edits columns.

    The `optional` columns are dropped, in that order, until the table fits. `under` gives each
    shown row some paragraphs. If there is an `instead`, it does all the printing. `tells` has the
    codes of the notes that it prints itself. A view that `is_verbatim` shows every column under its
    own name, as a query's must.
    """

    headline: Callable[[Console, pd.DataFrame, Basis], Iterable[str | Text]] | None = None
    brief: Callable[[pd.DataFrame], pd.DataFrame] = lambda table: table
    optional: tuple[str, ...] = ()
    under: Callable[[Console, pd.DataFrame], list[list[Text]]] | None = None
    instead: Callable[[Console, pd.DataFrame, Picking], None] | None = None
    tells: tuple[str, ...] = ()
    basis: Basis | None = None
    is_verbatim: bool = False
    rows: int = 25


PLAIN = View()
_OF_A_QUERY = View(is_verbatim=True, rows=100)


@frozen(eq=False)
class _Column:
    """A column's cells, and the other names in it if it holds names, which may be shortened."""

    name: str
    header: tuple[str, str]
    cells: list[str]
    is_text: bool = False
    neighbours: list[str] | None = None

    def width(self, room_for_names: int) -> int:
        shown = self.cells if self.neighbours is None else map(short_name, self.cells)
        longest = max(map(cell_len, shown))
        longest = longest if self.neighbours is None else min(longest, room_for_names)
        return max(*map(cell_len, self.header), longest)

    @property
    def is_kept_whole(self) -> bool:
        return self.is_text and self.neighbours is None


def view_of_query(result: pd.DataFrame) -> View:
    def print_plan(console: Console, table: pd.DataFrame, picking: Picking) -> None:
        for line in "\n".join(table[_PLAN]).split("\n"):
            console.print(plain(line), soft_wrap=True)

    return View(instead=print_plan) if list(result) == ["explain_key", _PLAN] else _OF_A_QUERY


def as_text(view: Callable[[Console], None], wide: bool = False) -> str:
    text = io.StringIO()
    console = (WideConsole if wide else Console)(
        file=text, width=WIDTH_OFF_SCREEN, highlight=False, color_system=None, force_jupyter=False
    )
    view(console)
    return text.getvalue()


def print_table(
    console: Console, table: pd.DataFrame, picking: Picking = EVERY_ROW, view: View = PLAIN
) -> None:
    if view.instead:
        view.instead(console, table, picking)
        return
    basis = view.basis
    converted = basis.relabelled(basis.converted(table)) if basis and len(table) else table
    if (picked := picking.matching(converted)).empty:
        say(console, plain(_why_no_rows(table, converted, basis)))
        return
    shown, sorted_by = picked.head(picking.top or view.rows), picking.sorted_by(converted)
    brief = view.brief(converted)
    if sorted_by and (sorted_by not in brief or is_wide(console)):
        brief = brief.assign(**{sorted_by: converted[sorted_by]})
    columns = list(
        _columns(console, brief, shown.index, view, basis.headers(table) if basis else {})
    )
    needed = {sorted_by, *_telling_columns(brief.loc[shown.index])}
    optional = [] if is_wide(console) else [one for one in view.optional if one not in needed]
    columns, beneath, left_out = _fitted(console, columns, optional)

    lines = (
        [*view.headline(console, basis.relabelled(table), basis)] if view.headline and basis else []
    )
    lines += (
        [plain(" ".join(basis.words(table, [one.name for one in columns])), "dim")] if basis else []
    )
    for line in (lines := [one for one in lines if one]):
        say(console, line if isinstance(line, Text) else plain(line))
    if lines:
        console.print()
    under = _paragraphs(beneath, len(shown), is_labelled=len(beneath) > 1 or view.is_verbatim)
    if view.under:
        under = [[*a, *b] for a, b in zip(under, view.under(console, shown), strict=True)]
    is_shortened = _print_blocks(console, columns, under)
    hidden_rows = len(picked) if picking.top is None and len(shown) < len(picked) else 0
    if hint := " ".join(_hints(len(shown), hidden_rows, is_shortened, left_out)):
        say(console, plain(hint, "dim"))


def _telling_columns(rows: pd.DataFrame) -> list[Hashable]:
    """Return the columns of text without which two of these rows would look like one thing."""
    texts = [one for one in rows if not pd.api.types.is_numeric_dtype(rows[one])]
    keys = rows[[one for one in rows if one in (*texts, *_KEYS)]].astype(str)
    if keys.shape[1] < 2 or keys.duplicated().any():
        return []
    return [one for one in texts if keys.drop(columns=one).duplicated().any()]


def _why_no_rows(table: pd.DataFrame, converted: pd.DataFrame, basis: Basis | None) -> str:
    if len(converted):
        return none_matches(len(converted))
    if basis and basis.hides_rows(table):
        return "No rows in a complete step. --sum also looks outside those."
    return "No rows."


def _hints(shown: int, of_rows: int, is_shortened: bool, left_out: int) -> Iterator[str]:
    if of_rows:
        yield f"{shown} of {counted(of_rows, 'row')}; see --top."
    more = [counted(left_out, "more column")] * bool(left_out) + ["whole names"] * is_shortened
    if more:
        yield f"--wide shows {' and '.join(more)}."


def _columns(
    console: Console, table: pd.DataFrame, rows: pd.Index, view: View, headers: dict[str, str]
) -> Iterator[_Column]:
    """Yield the columns of these rows. A total is followed by its share."""
    shown = table.loc[rows]
    for key in table:
        name, values = str(key), shown[key].tolist()
        is_of_a_job = name == "rank" and view.basis and view.basis.extent["rank"].nunique() > 1
        if not (view.is_verbatim or is_of_a_job) and says_nothing(table, key):  # type: ignore[arg-type]
            continue
        header = _header(headers.get(name, name), view.is_verbatim)
        if not pd.api.types.is_numeric_dtype(table[key]):
            yield _of_text(console, name, header, values, table[key], view.is_verbatim)
        elif name in PARTS and "duration_ns" in table and not view.is_verbatim:
            yield _Column(name, header, list(map(percent, values, shown["duration_ns"])))
        else:
            yield _Column(name, header, [_number(name, one, view.is_verbatim) for one in values])
            if name in SHARED_OUT and "share" not in table and not view.is_verbatim:
                total = table[key].sum()
                shares = ["-" if is_null(one) else percent(one, total) for one in values]
                yield _Column("share", ("", "share"), shares)


def _header(name: str, is_verbatim: bool) -> tuple[str, str]:
    """Put a name's last word on a second row, which keeps the column narrow."""
    if is_verbatim:
        return "", printable(name)
    first, _, last = printable(name).removesuffix("_ns").replace("_", " ").rpartition(" ")
    return first, last


def _number(name: str, value: Any, is_verbatim: bool) -> str:
    if name in INSTANTS and isinstance(value, int):
        # A query's instants stay as they are, since the next query may compare with them.
        return str(value) if is_verbatim else f"{value / 1e6:,.3f} ms"
    return cell(name, value)


def _of_text(
    console: Console,
    name: str,
    header: tuple[str, str],
    values: list[Any],
    every: "pd.Series[Any]",
    is_verbatim: bool,
) -> _Column:
    is_cut = name == "source" and not is_wide(console)
    cells = [
        printable(cell(name, one) if is_cut or not isinstance(one, str) else one) for one in values
    ]
    # A query may give a fix or a shape any name.
    is_whole = name not in HAVE_NAMES if is_verbatim else name in _KEPT_WHOLE
    if is_whole or any(text.startswith(("[", "{")) for text in cells):
        return _Column(name, header, cells, True)
    return _Column(name, header, cells, True, neighbours_in(every.map(str, na_action="ignore")))


def _width(columns: Sequence[_Column], first_name: int, other_names: int) -> int:
    """Return the width needed. The first long text names the row, so it may get more room."""
    long = (one for one in columns if one.neighbours is not None and one.width(999) > other_names)
    first = next(long, None)
    widths = (one.width(first_name if one is first else other_names) for one in columns)
    return sum(width + GAP for width in widths) - GAP


def _fitted(
    console: Console, columns: list[_Column], optional: list[str]
) -> tuple[list[_Column], list[_Column], int]:
    """Return the columns of a row, those that go under it, and how many are left out."""
    kept, beneath = list(columns), []

    def is_too_wide() -> bool:
        return _width(kept, _ROOM_FOR_NAME, _ROOM_FOR_TEXT) > console.width

    def move_beneath(some: Iterable[_Column]) -> None:
        for column in sorted(some, key=lambda one: -one.width(0)):
            is_long = column.is_kept_whole and column.width(0) > _ROOM_FOR_TEXT
            if is_long and len(kept) > 1 and is_too_wide():
                kept.remove(column)
                beneath.append(column)

    move_beneath(one for one in columns if one.name not in (*optional, "source"))
    for name in optional:
        if is_too_wide():
            kept = [column for column in kept if column.name != name]
    move_beneath(list(kept))
    beneath.sort(key=columns.index)
    return kept, beneath, len(columns) - len(kept) - len(beneath)


def _paragraphs(columns: list[_Column], rows: int, is_labelled: bool) -> list[list[Text]]:
    labels = [f"{' '.join(one.header).strip()}: " * is_labelled for one in columns]
    return [
        [
            plain(label + column.cells[row], "dim")
            for column, label in zip(columns, labels, strict=True)
            if column.cells[row] != "-"
        ]
        for row in range(rows)
    ]


def _print_blocks(console: Console, columns: list[_Column], under: list[list[Text]]) -> bool:
    """Print the columns, in several blocks if need be. Tell whether a name was shortened."""
    is_shortened = False
    for number, block in enumerate([columns] if is_wide(console) else _blocks(columns, console)):
        headers = [[plain(one.header[row], "bold") for one in block] for row in (0, 1)]
        headers = [row for row in headers if any(row)]
        cells = [list(map(Text, row)) for row in zip(*(one.cells for one in block), strict=True)]
        right = [at for at, one in enumerate(block) if not one.is_text]
        names = {at: one.neighbours for at, one in enumerate(block) if one.neighbours is not None}
        if number:
            console.print()
        paragraphs = [] if number else [*[[]] * len(headers), *under]
        is_shortened |= print_rows(console, [*headers, *cells], right, names, paragraphs)
    return is_shortened


def _blocks(columns: list[_Column], console: Console) -> Iterator[list[_Column]]:
    if _width(columns, NARROWEST, NARROWEST) <= console.width:
        yield columns
        return
    keys = [column for column in columns if column.name in _KEYS] or columns[:1]
    block = list(keys)
    for column in (one for one in columns if one not in keys):
        is_full = _width([*block, column], _ROOM_FOR_NAME, _ROOM_FOR_TEXT) > console.width
        if is_full and len(block) > len(keys):
            yield block
            block = list(keys)
        block.append(column)
    yield block
