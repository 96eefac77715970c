"""Bars, rows and rankings for the terminal. Text from a trace is never read as markup."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from stepscope.spans.sets import Floats
from stepscope.support.wording import counted, duration, percent, printable, short_name

GAP = 2
_EIGHTHS = " ▏▎▍▌▋▊▉"
_NARROWEST = 20
_BAR_WIDTH = 10


def plain(text: object, style: str = "") -> Text:
    """Return text that rich will not read as markup."""
    return Text(printable(text), style=style)


def bar(console: Console, share: float, width: int, style: str = "cyan") -> Text:
    if console.options.ascii_only:
        return Text(("#" * round(share * width)).ljust(width), style=style)
    whole, part = divmod(round(share * width * 8), 8)
    return Text(("█" * whole + _EIGHTHS[part].strip()).ljust(width), style=style)


def print_rows(
    console: Console, rows: Sequence[Sequence[Text]], right: Iterable[int], flexible: Iterable[int]
) -> None:
    """Print aligned columns. The flexible ones are cut to fit; a number is never cut."""
    right = set(right)
    widths = [max(cell_len(cell.plain) for cell in column) for column in zip(*rows, strict=True)]
    excess = sum(widths) + GAP * (len(widths) - 1) - console.width
    cuttable = sorted(flexible, key=widths.__getitem__)
    room = sum(widths[column] for column in cuttable) - max(excess, 0)
    for done, column in enumerate(cuttable):
        widths[column] = min(widths[column], max(room // (len(cuttable) - done), _NARROWEST))
        room -= widths[column]
    for row in rows:
        cells = [
            _fitted(console, cell, width, column in right)
            for column, (cell, width) in enumerate(zip(row, widths, strict=True))
        ]
        line = Text(" " * GAP).join(cells)
        line.rstrip()
        console.print(line, soft_wrap=True)


def _fitted(console: Console, cell: Text, width: int, right: bool) -> Text:
    cell = cell.copy()
    if cell.cell_len > width:
        mark = "..." if console.options.ascii_only else "…"
        cell.truncate(width - len(mark), overflow="crop")
        cell.append(mark)
    cell.align("right" if right else "left", width)
    return cell


def sparkline(console: Console, place: Floats, level: Floats, width: int) -> str:
    """Draw the highest level in each cell. A level lasts until the next `place`, in [0, 1)."""
    marks = " .:-=+*#" if console.options.ascii_only else " ▁▂▃▄▅▆▇█"
    cell = (place * width).astype(int).clip(max=width - 1)
    highest = np.r_[0, level][np.searchsorted(cell, np.arange(width))]
    np.maximum.at(highest, cell, level)
    heights = np.ceil(highest.clip(min=0) / max(highest.max(), 1) * (len(marks) - 1))
    return "".join(marks[int(height)] for height in heights)


def print_ranking(console: Console, title: str, ranking: pd.DataFrame, top: int) -> None:
    """Print the first rows of a table with `name`, `calls` and `time_ns`."""
    total_ns = int(ranking["time_ns"].sum())
    extent = f"top {top} of {len(ranking):,}" if len(ranking) > top else f"all {len(ranking):,}"
    console.print(plain(title, "bold") + plain(f" ({extent}; {duration(total_ns)} in all)", "dim"))
    details = [column for column in ("family", "input_shapes") if column in ranking]
    rows = [
        [
            plain(f"  {short_name(row['name'])}"),
            *(plain("" if pd.isna(row[column]) else row[column], "dim") for column in details),
            bar(console, row["time_ns"] / max(total_ns, 1), _BAR_WIDTH),
            plain(duration(row["time_ns"])),
            plain(percent(row["time_ns"], total_ns)),
            plain(counted(row["calls"], "call"), "dim"),
        ]
        for row in ranking.head(top).to_dict("records")
    ]
    numbers = range(len(details) + 2, len(details) + 5)
    print_rows(console, rows, right=numbers, flexible=range(len(details) + 1))
