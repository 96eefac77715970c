"""What was missing or suspect: the section of diagnostics, and the first screen's warnings."""

from collections.abc import Iterable

import pandas as pd

from stepscope.model.diagnostics import LOST, UNKNOWN_DEVICE_WORK
from stepscope.reporting.blocks import Section, Text
from stepscope.reporting.grids import BUDGET, grid
from stepscope.support.wording import counted

# With one of these the page is not of the whole job, so its warning is never folded away.
GRAVE = LOST | {
    "different_runs",
    "steps_differ",
    "groups_or_clocks",
    "no_complete_step",
    UNKNOWN_DEVICE_WORK,
}


def by_gravity(warnings: Iterable[tuple[str, str]]) -> dict[str, list[tuple[str, str]]]:
    """Split warnings, whose labels have their codes, into the `grave` and the other `warnings`."""
    found: dict[str, list[tuple[str, str]]] = {"grave": [], "warnings": []}
    for label, message in warnings:
        found["warnings" if GRAVE.isdisjoint(label.split()) else "grave"].append((label, message))
    return found


def diagnostics(table: pd.DataFrame) -> Section:
    """Return the section of diagnostics. Ranks with the same diagnostic share a row."""
    if table.empty:
        return Section([Text("Nothing was missing or suspect.")], "diagnostics", "Diagnostics")
    keys = [*table.columns.intersection(["run"]), "severity", "code", "message"]
    rows = table.groupby(keys, sort=False, as_index=False).agg(
        count=("count", "sum"), ranks=("rank", _ranks)
    )
    rows = rows.sort_values("severity", ascending=False, kind="stable")
    columns = [*keys[:-1], *(["ranks"] if table["rank"].nunique() > 1 else []), "count", "message"]
    lead = "What was missing, skipped or suspect. A warning affects the results."
    block = grid("diagnostics-table", "Diagnostics", "", rows[columns], budget=BUDGET // 2)
    return Section([Text(lead), block], "diagnostics", "Diagnostics")


def _ranks(ranks: "pd.Series[int]") -> str:
    known = ranks.dropna().unique()
    if len(known) == 1:
        return f"rank {known[0]}"
    return counted(len(known), "rank") if len(known) else "the job"
