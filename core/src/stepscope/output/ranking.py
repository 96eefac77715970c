"""The largest rows of a ranking, as bars."""

import pandas as pd
from rich.console import Console

from stepscope.output.layout import bar, print_rows
from stepscope.output.text import plain
from stepscope.wording import counted, duration, percent, short_name

_BAR_WIDTH = 10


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
