"""The sections of plugins: those that they add, and one of all their tables."""

from collections.abc import Iterator, Sequence

import pandas as pd

from stepscope.reporting.blocks import Block, Section, Text, caveats_of, plot
from stepscope.reporting.charts.chart import in_our_look
from stepscope.reporting.gathering import Report
from stepscope.reporting.grids import BUDGET, Look, grid
from stepscope.support.wording import printable

_NO_TABLES = "No installed plugin adds a table. One can, with the hook stepscope_analyses."
_AS_GIVEN = Look(whole=True)


def tables(report: Report) -> Sequence[Block]:
    return [*_tables(report)] or [Text(_NO_TABLES, "missing")]


def _tables(report: Report) -> Iterator[Block]:
    for number, (name, (analysis, outcome)) in enumerate(report.of_plugins.items()):
        table = outcome.table
        if table.empty:
            failed = not len(table.columns)
            yield Text(name, "heading")
            yield Text(
                "It failed: see the diagnostics." if failed else "It has no rows.", "missing"
            )
        else:
            budget, over = BUDGET // len(report.of_plugins), analysis.description
            yield grid(f"plugin-{number}", name, over, table, _AS_GIVEN, budget=budget)
        yield from caveats_of(outcome)


def sections(report: Report) -> Iterator[Section]:
    """Yield the sections that plugins add. Their tables share one budget."""
    parts = [part for section in report.plugin_sections for part in section.parts]
    budget = BUDGET // max(sum(isinstance(part, pd.DataFrame) for part in parts), 1)
    for number, section in enumerate(report.plugin_sections):
        key, title = f"section-{number}", printable(section.title)
        blocks: list[Block] = []
        for at, part in enumerate(section.parts):
            if isinstance(part, str):
                blocks.append(Text(part))
            elif isinstance(part, pd.DataFrame):
                blocks.append(grid(f"{key}-{at}", title, "", part, _AS_GIVEN, budget=budget))
            else:
                blocks.append(plot(f"{key}-{at}", in_our_look(title, part)))
        yield Section([*blocks, Text(f"From the plugin {section.plugin}.", "aside")], key, title)
