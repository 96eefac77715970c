"""The page of a diff."""

from collections.abc import Iterator

import pandas as pd

from stepscope.advice.diff import CATEGORY, Diff
from stepscope.advice.sides import FAMILY, ON_DEVICE, ON_HOST
from stepscope.model.vocabulary import CATEGORIES
from stepscope.output.diff import TITLES, described, note_on, verdict, warnings_in
from stepscope.reporting.blocks import Block, Columns, Section, Stack, Text, grid, missing, plot
from stepscope.reporting.charts.chart import CATEGORY_COLOURS
from stepscope.reporting.charts.steps import diff_charts
from stepscope.reporting.document import document
from stepscope.reporting.report_page import part_of, title_of
from stepscope.reporting.sections import diagnostics
from stepscope.support.pandas_versions import TEXT

_COLUMNS = [
    *("name", "change_ns", "change_share", "base_ns", "new_ns", "margin_ns", "status", "remark"),
]
_LABELS = {"change_share": "Of the base", "remark": "Note"}
_KINDS = {
    FAMILY: ("Kernel families", "The device time of each family, in a mean step."),
    ON_DEVICE: ("Operators on the device", "Each one's device self time, in a mean step."),
    ON_HOST: ("Operators on the host", "Host self time with runtime calls, in a mean step."),
}
_NEEDS = {FAMILY: ["no_device_events"], ON_HOST: ["no_operators"]}
_LARGEST = 3


def diff_page(diff: Diff, gate: tuple[bool, str] | None = None) -> str:
    """Return the page's HTML. `gate` is whether `--fail-above` failed, and its verdict."""
    charts, sides = diff_charts(diff), {"base": diff.base, "new": diff.new}
    of_both = pd.concat(side.diagnostics.assign(run=run) for run, side in sides.items())
    categories = diff.table[diff.table["kind"] == CATEGORY]
    lead = "These changes add up to the step's. A whisker is the spread between steps, at 95%."
    by_category = [plot("change-chart", charts["change"]), *_table(diff, CATEGORY)]
    steps = [
        Stack([Text(charts[name].title, "heading"), plot(name, charts[name])])
        for name in ("base_steps", "new_steps")
    ]
    sections = [
        Section([Text(lead), *by_category], "categories", "Categories"),
        Section([Columns(steps)], "steps", "Steps"),
        *(_section(diff, kind, of_both) for kind in _KINDS),
        diagnostics(of_both),
    ]
    times_ns = categories.set_index("name").filter(list(CATEGORIES), axis=0)
    runs = [
        {
            "name": run.capitalize(),
            "time_ns": diff.step[f"{run}_ns"],
            "parts": list(map(part_of, times_ns.index, times_ns[f"{run}_ns"])),
        }
        for run in sides
    ]
    overview = {
        "title": f"{title_of(diff.new.files)} against {title_of(diff.base.files)}",
        "facts": [(run.capitalize(), described(side)) for run, side in sides.items()],
        "warnings": warnings_in(diff),
    }
    changed = diff.table[diff.table["change_ns"].fillna(0) != 0]
    largest = {
        title: rows.head(_LARGEST).to_dict("records")
        for kind, title in TITLES.items()
        if kind != CATEGORY and len(rows := changed[changed["kind"] == kind])
    }
    return document(
        "diff.html",
        sections,
        **{"overview": overview, "step": diff.step, "verdict": verdict(diff), "gate": gate},
        **{"runs": runs, "categories": categories.to_dict("records"), "largest": largest},
        colours=CATEGORY_COLOURS,
    )


def _section(diff: Diff, kind: str, of_both: pd.DataFrame) -> Section:
    title, lead = _KINDS[kind]
    blocks: list[Block] = [*_table(diff, kind)]
    for run in ("base", "new"):
        if blocks and diff.table.loc[diff.table["kind"] == kind, f"{run}_ns"].isna().all():
            blocks.insert(0, Text(f"The {run} run recorded none, so no change is known.", "note"))
    absent = missing(of_both, _NEEDS.get(kind, ["no_device_events", "no_operators"]), "None ran.")
    return Section([Text(lead), *blocks] if blocks else absent, kind, title)


def _table(diff: Diff, kind: str) -> Iterator[Block]:
    rows = diff.table[diff.table["kind"] == kind]
    if len(rows):
        remarks = [note_on(row) or None for row in rows.to_dict("records")]
        rows = rows.assign(remark=pd.Series(remarks, rows.index, TEXT))
        yield grid(
            f"{kind}-table", TITLES[kind], rows[_COLUMNS], labels=_LABELS, filters=kind != CATEGORY
        )
