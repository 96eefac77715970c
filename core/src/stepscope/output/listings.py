"""The lists of plugins, claims and tables."""

from collections.abc import Iterable

import pandas as pd
from rich.console import Console
from rich.table import Column, Table

from stepscope.output.text import plain
from stepscope.plugins.hooks import PluginStatus


def print_plugins(console: Console, statuses: Iterable[PluginStatus]) -> None:
    grid = Table("plugin", "from", "hooks", box=None, pad_edge=False)
    for status in statuses:
        problem = status.problem and plain(f"set aside: {status.problem}", "yellow")
        grid.add_row(plain(status.name), plain(status.origin), problem or ", ".join(status.hooks))
    console.print(grid)


def print_claims(console: Console, claims: pd.DataFrame) -> None:
    for number, ((rank, source), rows) in enumerate(claims.groupby(["rank", "source"])):
        if number:
            console.print()
        title = f"{source} (rank {rank})" if claims["rank"].nunique() > 1 else source
        console.print(
            plain(f"{title}: the vendor is {rows['plugin'].iloc[0]}", "bold"), soft_wrap=True
        )
        grid = Table(
            "plugin", Column("strength", justify="right"), "reason", box=None, pad_edge=False
        )
        for plugin, strength, reason in rows[["plugin", "strength", "reason"]].to_numpy():
            grid.add_row(plain(plugin), "-" if pd.isna(strength) else str(strength), plain(reason))
        console.print(grid)


def print_tables(console: Console, tables: pd.DataFrame) -> None:
    grid = Table("table", "options", "shows", box=None, pad_edge=False)
    for row in tables.itertuples(index=False):
        grid.add_row(*map(plain, row))
    console.print(grid)
