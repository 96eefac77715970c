"""Shows the diagnostics that affect a result."""

from collections.abc import Collection, Iterator

import pandas as pd
from rich.console import Console

from stepscope.model.diagnostics import NO_DEVICE_AT_ALL, shown
from stepscope.output.layout import plain, say
from stepscope.session.runner import Outcome
from stepscope.support.wording import counted

# Without a device, these tables have nothing to show.
_OF_A_DEVICE = frozenset(
    {"devices", "kernels", "work", "idle", "gaps", "launches", "queue", "syncs", "copies"}
    | {"sequences", "counters"}
)


def print_warnings(console: Console, diagnostics: pd.DataFrame, also: Collection[str] = ()) -> None:
    for label, message in warnings_of(diagnostics, also):
        print_warning(console, label, message)


def print_warning(console: Console, label: str, message: str) -> None:
    line = plain(f"! {label}: ", "yellow") + plain(message)
    if console.soft_wrap:  # a log keeps each on one line
        console.print(line)
    else:
        say(console, line, 2, label=plain(""))


def print_warnings_beside(
    console: Console, outcome: Outcome, tables: Collection[str], told: Collection[str] = ()
) -> None:
    """Print what concerns these tables, but for the notes that are `told` already.

    A job with no device hears so only beside a table that needs one, and then nothing else of it.
    """
    diagnostics, notes = outcome.diagnostics, set(outcome.notes) - set(told)
    says_none = diagnostics["message"].str.startswith(NO_DEVICE_AT_ALL).astype(bool)
    if says_none.any() and says_none.groupby(diagnostics["rank"]).any().all():
        if _OF_A_DEVICE.isdisjoint(tables):
            diagnostics = diagnostics[~says_none]
        elif _OF_A_DEVICE.issuperset(tables) and outcome.table.empty:
            diagnostics, notes = diagnostics[~diagnostics["code"].isin(outcome.caveats)], set()
    print_warnings(console, diagnostics, notes)


def warnings_of(diagnostics: pd.DataFrame, also: Collection[str] = ()) -> Iterator[tuple[str, str]]:
    """Yield each kind of warning once, however many ranks have it, and the notes in `also`."""
    if (chosen := shown(diagnostics, also)).empty:
        return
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
