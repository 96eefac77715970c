"""Bars, rows and paragraphs for the terminal. Text from a trace is never read as markup."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

import numpy as np
import pandas as pd
from rich.cells import cell_len, chop_cells
from rich.console import Console
from rich.text import Text

from stepscope.output.short_names import told_apart
from stepscope.spans.sets import Floats
from stepscope.support.wording import counted, duration, percent, printable, short_name

GAP = 2
NARROWEST = 20
UNDER_A_ROW = 4
ROOM_FOR_BARS = 100  # on a narrower screen, kernels' names need the room more
WHOLE_NAMES = "--wide shows whole names."
_EIGHTHS = " ▏▎▍▌▋▊▉"
_BAR_WIDTH = 10
_NEIGHBOURS = 2000
# A line breaks between words, but not inside a shape or a short command, nor before a unit.
_UNBROKEN = re.compile(r"(?:\[[\d, ]{1,40}\]|`\S[^`]{0,40}`|\d (?:[nmu]?s|[kMGT]?B)\b|\S)+")


class WideConsole(Console):
    """The console of `--wide`, on which no name is shortened and no column is left out."""


def is_wide(console: Console) -> bool:
    return isinstance(console, WideConsole)


def plain(text: object, style: str = "") -> Text:
    """Return text that rich will not read as markup."""
    return Text(printable(text), style=style)


def say(console: Console, text: Text, indent: int = 0, *, label: Text | None = None) -> None:
    """Print a paragraph, wrapped between words. A `label` takes the place of the first indent."""
    lead = Text(" " * indent) if label is None else label
    width = max(console.width - max(indent, lead.cell_len), NARROWEST)
    for line in text.divide(_line_starts(text.plain, width, folds=not is_wide(console))):
        line = Text.assemble(lead, line)
        line.rstrip()
        console.print(line, soft_wrap=True)
        lead = Text(" " * indent)


def _line_starts(text: str, width: int, folds: bool) -> Iterator[int]:
    """Yield where to break. Unless it `folds`, a word longer than a line stays whole."""
    start = 0
    for word in _UNBROKEN.finditer(text):
        if word.start() > start and cell_len(text[start : word.end()]) > width:
            yield (start := word.start())
        if folds and cell_len(word[0]) > width:
            for line in chop_cells(word[0], width)[:-1]:
                yield (start := start + len(line))


def bar(console: Console, share: float, width: int, style: str = "cyan") -> Text:
    if console.options.ascii_only:
        return Text(("#" * round(share * width)).ljust(width), style=style)
    whole, part = divmod(round(share * width * 8), 8)
    return Text(("█" * whole + _EIGHTHS[part].strip()).ljust(width), style=style)


def print_rows(
    console: Console,
    rows: Sequence[Sequence[Text]],
    right: Collection[int],
    names: Mapping[int, Iterable[str]] | None = None,
    under: Sequence[Sequence[Text]] = (),
    heading: Text | None = None,
) -> bool:
    """Print aligned columns, and tell whether a name had to be shortened.

    Only the columns in `names` are shortened, each against the further names given there. Text in
    the last column wraps. `under` has the paragraphs to print under each row. A `heading` comes
    first, and offers the whole names if any is shortened.
    """
    names, columns = names or {}, [list(column) for column in zip(*rows, strict=True)]
    if not is_wide(console):
        for column in names:
            columns[column] = list(map(_without_noise, columns[column]))
    wanted = [max(cell.cell_len for cell in column) for column in columns]
    order, widths = list(range(len(columns))), list(wanted)
    wraps = order[-1] not in right and order[-1] not in names
    if not is_wide(console):
        widths = _widths(wanted, [*names, *order[-1:] * wraps], console.width)
    elif names and sum(wanted) + GAP * order[-1] > console.width:
        # Long names go last, where they push no number off the screen.
        order.sort(key=lambda column: wanted[column] if column in names else 0)
    shortened = [column for column in names if widths[column] < wanted[column]]
    for column in shortened:
        columns[column] = _told_apart(console, columns[column], names[column], widths[column])
    if heading is not None:
        say(console, heading + plain(f" {WHOLE_NAMES}" * bool(shortened), "dim"))
    for row in range(len(rows)):
        cells = [_padded(columns[at][row], widths[at], at in right) for at in order]
        if wraps and not is_wide(console):
            label = Text(" " * GAP).join([*cells[:-1], Text()])
            say(console, columns[-1][row], label.cell_len, label=label)
        else:
            (line := Text(" " * GAP).join(cells)).rstrip()
            console.print(line, soft_wrap=True)
        for paragraph in under[row] if under else ():
            say(console, paragraph, UNDER_A_ROW)
    return bool(shortened)


def _widths(wanted: list[int], flexible: list[int], screen: int) -> list[int]:
    """Share the room among the flexible columns. What a short one leaves goes to the rest."""
    widths = list(wanted)
    excess = sum(widths) + GAP * (len(widths) - 1) - screen
    room = sum(widths[column] for column in flexible) - max(excess, 0)
    for done, column in enumerate(sorted(flexible, key=wanted.__getitem__)):
        widths[column] = min(widths[column], max(room // (len(flexible) - done), NARROWEST))
        room -= widths[column]
    return widths


def _padded(cell: Text, width: int, right: bool) -> Text:
    padding = " " * (width - cell.cell_len)
    return Text.assemble(padding, cell) if right else Text.assemble(cell, padding)


def _without_noise(cell: Text) -> Text:
    name = cell.plain.lstrip(" ")
    return Text(cell.plain.removesuffix(name) + short_name(name), cell.style)


def _told_apart(
    console: Console, cells: list[Text], neighbours: Iterable[str], width: int
) -> list[Text]:
    """Shorten a column's cells. Their indents, as in a tree, keep at most half of the room."""
    names = [cell.plain.lstrip(" ") for cell in cells]
    indents = [
        min(len(cell) - len(name), width // 2) for cell, name in zip(cells, names, strict=True)
    ]
    known, labels = [*names, *neighbours], {}
    for indent in set(indents):
        own = (name for name, its in zip(names, indents, strict=True) if its == indent)
        labels[indent] = shortened_among(console, own, known, width - indent)
    return [
        Text(" " * indent + labels[indent][name], cell.style)
        for cell, name, indent in zip(cells, names, indents, strict=True)
    ]


def shortened_among(
    console: Console, names: Iterable[str], neighbours: Iterable[str], width: int
) -> dict[str, str]:
    return told_apart(names, neighbours, width, "..." if console.options.ascii_only else "…")


def neighbours_in(names: "pd.Series[str]") -> list[str]:
    """Return a column's first distinct names. So `--top` does not change how one is shortened."""
    first = names.dropna().drop_duplicates().head(_NEIGHBOURS)
    return [short_name(printable(name).lstrip(" ")) for name in first]


def sparkline(console: Console, place: Floats, level: Floats, width: int) -> str:
    """Draw the highest level in each cell. A level lasts until the next `place`, in [0, 1)."""
    marks = " .:-=+*#" if console.options.ascii_only else " ▁▂▃▄▅▆▇█"
    cell = (place * width).astype(int).clip(max=width - 1)
    highest = np.r_[0, level][np.searchsorted(cell, np.arange(width))]
    np.maximum.at(highest, cell, level)
    heights = np.ceil(highest.clip(min=0) / max(highest.max(), 1) * (len(marks) - 1))
    return "".join(marks[int(height)] for height in heights)


def print_ranking(
    console: Console, title: str, ranking: pd.DataFrame, top: int, over: str, total_ns: float = 0
) -> None:
    """Print the first rows of a table with `name`, `calls` and `time_ns`.

    `over` says what the times are of. Shares are of `total_ns`, or else of all rows.
    """
    total_ns, first = total_ns or ranking["time_ns"].sum(), ranking.head(top).to_dict("records")
    extent = f"top {top} of {len(ranking):,}" if len(ranking) > top else f"all {len(ranking):,}"
    heading = plain(title, "bold") + plain(f" ({extent}; {over})", "dim")
    has_bars = "family" not in ranking or console.width >= ROOM_FOR_BARS
    key = "family" if "family" in ranking else "input_shapes"
    details = [plain(row[key] if pd.notna(row.get(key)) else "", "dim") for row in first]
    is_beside = 0 < max(one.cell_len for one in details) <= NARROWEST
    rows = [
        [
            plain(f"  {row['name']}"),
            *[detail] * is_beside,
            *[bar(console, row["time_ns"] / max(total_ns, 1), _BAR_WIDTH)] * has_bars,
            plain(duration(row["time_ns"])),
            plain(percent(row["time_ns"], total_ns)),
            plain(counted(row["calls"], "call"), "dim"),
        ]
        for row, detail in zip(first, details, strict=True)
    ]
    under = [] if is_beside else [[detail] if detail else [] for detail in details]
    numbers = range(len(rows[0]) - 3, len(rows[0]))
    print_rows(console, rows, numbers, {0: neighbours_in(ranking["name"])}, under, heading)
