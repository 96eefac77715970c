"""The lists of plugins and tables."""

from collections.abc import Iterable

import pandas as pd
from rich.console import Console
from rich.table import Table

from stepscope.output.text import plain
from stepscope.plugins.hooks import PluginStatus


def print_plugins(console: Console, statuses: Iterable[PluginStatus]) -> None:
    grid = Table("plugin", "from", "hooks", box=None, pad_edge=False)
    for status in statuses:
        problem = status.problem and plain(f"set aside: {status.problem}", "yellow")
        grid.add_row(plain(status.name), plain(status.origin), problem or ", ".join(status.hooks))
    console.print(grid)


def print_tables(console: Console, tables: pd.DataFrame) -> None:
    grid = Table("table", "options", "shows", box=None, pad_edge=False)
    for row in tables.itertuples(index=False):
        grid.add_row(*map(plain, row))
    console.print(grid)
