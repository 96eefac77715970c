"""Shows the diagnostics that affect a result."""

from collections.abc import Collection, Iterator

import pandas as pd
from rich.console import Console
from rich.text import Text

from stepscope.model.diagnostics import shown
from stepscope.output.layout import plain
from stepscope.support.wording import counted


def print_warnings(console: Console, diagnostics: pd.DataFrame, also: Collection[str] = ()) -> None:
    for label, message in warnings_of(diagnostics, also):
        console.print(Text.assemble(plain(f"! {label}: ", "yellow"), plain(message)))


def warnings_of(diagnostics: pd.DataFrame, also: Collection[str] = ()) -> Iterator[tuple[str, str]]:
    """Yield each kind of warning once, however many ranks have it, and the notes in `also`."""
    chosen = shown(diagnostics, also)
    for (code, _), rows in chosen.groupby(["code", _separate(chosen)], sort=False):
        worst = rows.sort_values("count", kind="stable", ascending=False).iloc[0]
        facts = [f"{worst['count']:,}"] if worst["count"] > 1 else []
        if diagnostics["rank"].nunique() > 1 and pd.notna(worst["rank"]):
            others = f" and {counted(len(rows) - 1, 'other')}" if len(rows) > 1 else ""
            facts = [" on ".join([*facts, f"rank {worst['rank']}{others}"])]
        yield f"{code} ({facts[0]})" if facts else str(code), worst["message"]


def _separate(rows: pd.DataFrame) -> "pd.Series[str]":
    """Return a key that merges the ranks' diagnostics, and keeps the job's apart by message."""
    return rows["message"].where(rows["rank"].isna(), "")
