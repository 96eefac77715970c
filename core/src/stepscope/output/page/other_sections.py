"""The sections on plugins' tables and on the diagnostics."""

from collections.abc import Iterator

import pandas as pd

from stepscope.gathering.report import Report
from stepscope.output.page.blocks import Block, Section, Text
from stepscope.output.page.grids import BUDGET, grid
from stepscope.wording import counted

_NO_TABLES = "No installed plugin adds a table. One can, with the hook stepscope_analyses."


def plugins(report: Report) -> Section:
    return Section([*_tables(report)] or [Text(_NO_TABLES, "missing")], "plugins", "Plugins")


def _tables(report: Report) -> Iterator[Block]:
    for number, (request, table) in enumerate(report.of_plugins):
        yield Text(request.analysis.name, "heading")
        yield Text(request.analysis.description)
        if table.empty:
            failed = not len(table.columns)
            yield Text(
                "It failed: see the diagnostics." if failed else "It has no rows.", "missing"
            )
        else:
            budget = BUDGET // len(report.of_plugins)
            yield grid(f"plugin-{number}", request.analysis.name, table, budget=budget, whole=True)


def diagnostics(table: pd.DataFrame) -> Section:
    """Ranks with the same diagnostic share a row."""
    if table.empty:
        return Section([Text("Nothing was missing or suspect.")], "diagnostics", "Diagnostics")
    keys = [*table.columns.intersection(["run"]), "severity", "code", "message"]
    rows = table.groupby(keys, sort=False, as_index=False).agg(
        count=("count", "sum"), ranks=("rank", _ranks)
    )
    rows = rows.sort_values("severity", ascending=False, kind="stable")
    columns = [*keys[:-1], *(["ranks"] if table["rank"].nunique() > 1 else []), "count", "message"]
    lead = "What was missing, skipped or suspect. A warning affects the results."
    blocks = [Text(lead), grid("diagnostics-table", "Diagnostics", rows[columns])]
    return Section(blocks, "diagnostics", "Diagnostics")


def _ranks(ranks: "pd.Series[int]") -> str:
    known = ranks.dropna().unique()
    if len(known) == 1:
        return f"rank {known[0]}"
    return counted(len(known), "rank") if len(known) else "the job"
