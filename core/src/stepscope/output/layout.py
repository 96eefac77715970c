"""The pieces that terminal views share."""

from collections.abc import Iterable, Sequence

import numpy as np
from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from stepscope.timeline.spans import Floats

GAP = 2
_EIGHTHS = " ▏▎▍▌▋▊▉"
_NARROWEST = 20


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
    """Draw the highest level in each cell. `place` rises from 0 to below 1, and a level holds."""
    marks = " .:-=+*#" if console.options.ascii_only else " ▁▂▃▄▅▆▇█"
    cell = (place * width).astype(int).clip(max=width - 1)
    highest = np.r_[0, level][np.searchsorted(cell, np.arange(width))]
    np.maximum.at(highest, cell, level)
    heights = np.ceil(highest.clip(min=0) / max(highest.max(), 1) * (len(marks) - 1))
    return "".join(marks[int(height)] for height in heights)
