"""The page of a diff."""

from collections.abc import Iterator

import pandas as pd

from stepscope.advice.diff import CATEGORY, Diff
from stepscope.advice.sides import FAMILY, KERNEL, ON_DEVICE, ON_HOST
from stepscope.model.vocabulary import CATEGORIES
from stepscope.output.diff import TITLES, described, labelled, note_on, verdict, warnings_in
from stepscope.reporting.blocks import Block, Columns, Section, Text, Unseen, missing, plot
from stepscope.reporting.charts.chart import CATEGORY_COLOURS
from stepscope.reporting.charts.steps import diff_charts
from stepscope.reporting.document import document
from stepscope.reporting.entities import Entity, Kind
from stepscope.reporting.grids import BUDGET, Look, grid
from stepscope.reporting.report_page import part_of, title_of
from stepscope.reporting.sections.diagnostics import by_gravity, diagnostics
from stepscope.support.pandas_versions import TEXT
from stepscope.support.wording import counted, shortened

_COLUMNS = [
    *("name", "change_ns", "change_share", "base_ns", "new_ns", "margin_ns", "status", "remark"),
]
_LABELS = {"change_share": "Of the base", "remark": "Note"}
_KINDS = {
    FAMILY: ("Families", "The device time of each family of kernels."),
    KERNEL: ("Kernels", "The device time of each kernel, by its whole name."),
    ON_DEVICE: ("Operators on the device", "Each one's device self time."),
    ON_HOST: ("Operators on the host", "Each one's host self time, with its runtime calls."),
}
_LINKS = {KERNEL: Kind.KERNEL, ON_DEVICE: Kind.OPERATOR, ON_HOST: Kind.OPERATOR}
_SUBJECTS = {KERNEL: "Its time", ON_DEVICE: "On the device", ON_HOST: "On the host"}
_NEEDS = {FAMILY: ["no_device_events"], KERNEL: ["no_device_events"], ON_HOST: ["no_operators"]}
_LARGEST, _SIDE_BY_SIDE, _OPERATOR_WIDTH = 3, 6, 60
_RUNS = ("base", "new")


def diff_page(diff: Diff, gate: tuple[bool, str] | None = None) -> str:
    """Return the page's HTML. `gate` is whether `--fail-above` failed, and its verdict."""
    charts, sides = diff_charts(diff), {"base": diff.base, "new": diff.new}
    of_both = pd.concat(side.diagnostics.assign(run=run) for run, side in sides.items())
    lead = "These changes add up to the step's. A whisker is the spread between steps, at 95%."
    by_category = [plot("change-chart", charts["change"]), *_table(diff, CATEGORY)]
    steps = [plot(f"{run}_steps", charts[f"{run}_steps"]) for run in _RUNS]
    sections = [
        Section([Text(lead), *by_category], "categories", "Categories"),
        Section([Columns(steps)], "steps", "Steps"),
        Section(_old_and_new(diff), "old-and-new", "Old and new kernels"),
        *(_section(diff, kind, of_both) for kind in _KINDS),
        diagnostics(of_both),
    ]
    overview = {
        "title": f"{title_of(diff.new.files)} against {title_of(diff.base.files)}",
        "facts": [(run.capitalize(), described(side)) for run, side in sides.items()],
        **by_gravity(warnings_in(diff)),
    }
    return document(
        "diff.html",
        sections,
        list(_launches(diff)),
        **{"overview": overview, "step": diff.step, "verdict": verdict(diff), "gate": gate},
        **_first_screen(diff),
    )


def _first_screen(diff: Diff) -> dict[str, object]:
    table = diff.table.assign(label=labelled(diff)["name"])
    categories = table[table["kind"] == CATEGORY]
    times_ns = categories.set_index("name").filter(list(CATEGORIES), axis=0)
    has_device = not (diff.base.devices.empty and diff.new.devices.empty)
    runs = [
        {
            "name": run.capitalize(),
            "time_ns": diff.step[f"{run}_ns"],
            "parts": [
                part_of(str(at), one, has_device) for at, one in times_ns[f"{run}_ns"].items()
            ],
        }
        for run in _RUNS
    ]
    changed = table[table["change_ns"].fillna(0) != 0]
    largest = {
        title: [
            row | {"entity": Entity(_LINKS[kind], row["name"]) if kind in _LINKS else None}
            for row in rows.head(_LARGEST).to_dict("records")
        ]
        for kind, title in TITLES.items()
        if kind != CATEGORY and len(rows := changed[changed["kind"] == kind])
    }
    return {
        **{"runs": runs, "largest": largest, "colours": CATEGORY_COLOURS},
        "categories": categories.to_dict("records"),
    }


def _over(diff: Diff) -> str:
    base, new = (counted(len(side.steps), "step") for side in (diff.base, diff.new))
    return f"Means over the base's {base} and the new run's {new}, for one rank and device"


def _section(diff: Diff, kind: str, of_both: pd.DataFrame) -> Section:
    title, lead = _KINDS[kind]
    blocks: list[Block] = [*_table(diff, kind)]
    for run in _RUNS:
        if blocks and diff.table.loc[diff.table["kind"] == kind, f"{run}_ns"].isna().all():
            blocks.insert(0, Text(f"The {run} run recorded none, so no change is known.", "note"))
    absent = missing(of_both, _NEEDS.get(kind, ["no_device_events", "no_operators"]), "None ran.")
    return Section([Text(lead), *blocks] if blocks else absent, kind, title)


def _table(diff: Diff, kind: str) -> Iterator[Block]:
    rows = labelled(diff)[diff.table["kind"] == kind]
    if len(rows):
        remarks = [note_on(row) or None for row in rows.to_dict("records")]
        rows = rows.assign(remark=pd.Series(remarks, rows.index, TEXT))[_COLUMNS]
        look = Look(
            labels=_LABELS,
            links={"name": _LINKS[kind]} if kind in _LINKS else {},
            subjects={"name": _SUBJECTS[kind]} if kind in _LINKS else {},
            filters=kind != CATEGORY,
        )
        yield grid(f"{kind}-table", TITLES[kind], _over(diff), rows, look, budget=BUDGET)


def _kernels_of(launches: pd.DataFrame, run: str) -> pd.DataFrame:
    rows = launches.rename(columns={f"{run}_ns": "time_ns", f"{run}_calls": "calls"})
    rows = rows.loc[rows["calls"] > 0, ["name", "operator", "time_ns", "calls"]]
    return rows.sort_values("time_ns", ascending=False, kind="stable")


def _old_and_new(diff: Diff) -> list[Block]:
    operators = diff.with_other_kernels
    if not operators:
        return [Text("No operator is seen to launch other kernels than before.", "missing")]
    lead = "Operators that launch other kernels than before, the largest change first."
    if len(operators) > _SIDE_BY_SIDE:
        lead += (
            f" These are {_SIDE_BY_SIDE} of {len(operators):,}; each one's details list its own."
        )
    blocks: list[Block] = [Text(lead)]
    look = Look(links={"name": Kind.KERNEL}, filters=False)
    for number, operator in enumerate(operators[:_SIDE_BY_SIDE]):
        own = diff.launches[diff.launches["operator"] == operator]
        title = shortened(operator, _OPERATOR_WIDTH)
        grids = [
            grid(
                *(f"{run}-kernels-{number}", f"{title}, {run}", "In a mean step"),
                _kernels_of(own, run).drop(columns="operator"),
                look,
            )
            for run in _RUNS
        ]
        blocks.append(Columns(grids))
    return blocks


def _launches(diff: Diff) -> Iterator[Unseen]:
    """Yield for the details which operator launched which kernel, in each run."""
    for run in _RUNS:
        look = Look(
            links={"name": Kind.KERNEL, "operator": Kind.OPERATOR},
            subjects={
                "operator": f"Kernels in the {run} run",
                "name": f"Launched in the {run} run",
            },
            has_facts=False,
        )
        rows = _kernels_of(diff.launches, run)
        yield grid(f"{run}-launches", "", "In a mean step", rows, look, budget=BUDGET).unseen()
