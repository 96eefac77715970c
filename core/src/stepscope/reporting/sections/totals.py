"""The sections on where the time went on all ranks: steps, operators, kernels and utilisation."""

from collections.abc import Mapping, Sequence

import pandas as pd

from stepscope.analysis.tables.operators import PIES
from stepscope.analysis.tables.utilization import NO_PRODUCTS
from stepscope.model.counting import OF_INCOMPLETE_STEPS
from stepscope.model.diagnostics import INFERRED_STEPS, LEFT_OUT
from stepscope.model.vocabulary import CATEGORIES
from stepscope.output.basis import category_label
from stepscope.output.summary import ranked_over
from stepscope.output.utilization import usage_facts, usage_in_words, with_lower_bounds
from stepscope.reporting import captions
from stepscope.reporting.blocks import (
    Block,
    Columns,
    Folded,
    Pie,
    Switch,
    Text,
    missing,
    notes_on,
    plot,
)
from stepscope.reporting.charts.chart import Chart
from stepscope.reporting.charts.pies import pie_chart, pie_slices
from stepscope.reporting.entities import Entity, Kind, rank_entity, step_entity
from stepscope.reporting.gathering import Report
from stepscope.reporting.grids import BUDGET, MOST_ROWS, Look, grid
from stepscope.support.wording import counted

_PIE_LAYOUT = {"showlegend": False, "height": 150, "margin": dict.fromkeys("lrtb", 2)}
_OPERATOR_TIMES = ["device_self_ns", "device_total_ns", "host_self_ns", "host_total_ns"]
# The times come first, as a narrow screen has room for few columns.
_KERNEL_COLUMNS = [
    *("name", "total_ns", "share", "calls", "mean_ns", "max_ns"),
    *("family", "precision", "tensor_cores"),
]
_IN_A_KERNELS_DETAILS = [
    *("min_ns", "median_ns", "p95_ns", "grid", "block"),
    *("registers", "shared_memory_bytes", "occupancy"),
]
_KERNEL_LABELS = {"mean_ns": "Mean call", "max_ns": "Longest", "min_ns": "Shortest"}
_USAGE_COLUMNS = [
    *("rank", "step", "device", "phase", "duration_ns", "mfu", "hfu", "tflops", "coverage"),
    *("bandwidth_share", "bandwidth_gbps", "bound"),
]
_OF_STEPS = ["no_steps", "implicit_steps", INFERRED_STEPS, *LEFT_OUT, *OF_INCOMPLETE_STEPS]


def steps(report: Report, charts: Mapping[str, Chart]) -> Sequence[Block]:
    summary = report.summary
    if "steps" not in charts:
        return missing(summary.diagnostics, OF_INCOMPLETE_STEPS, "No step was found.")
    columns = ["step", "rank", "device", "duration_ns", *(f"{one}_ns" for one in CATEGORIES)]
    table = report.steps[columns if report.steps["complete"].all() else [*columns, "complete"]]
    table = table if table["device"].nunique() > 1 else table.drop(columns="device")
    collectives = category_label("device_collectives", summary.has_device)
    look = Look(
        labels={"device_collectives_ns": collectives.replace("_", " ").capitalize()},
        links=_links_of_steps(table),
        subjects={"step": "Where it went"}
        | ({"rank": "Its steps"} if table["rank"].nunique() > 1 else {}),
    )
    over = "A row is one step on one device" if summary.has_device else "A row is one step"
    return [
        Text("Each instant of a step counts once, for what matters most in it."),
        *notes_on(summary.diagnostics, _OF_STEPS),
        plot("steps-chart", charts["steps"]),
        *_serving(report),
        Folded(
            [grid("steps-table", "Steps", over, table, look, budget=BUDGET)], "The steps as a table"
        ),
    ]


def _links_of_steps(table: pd.DataFrame) -> dict[str, list[Entity]]:
    first = table.head(MOST_ROWS)
    return {
        "step": list(map(step_entity, first["step"])),
        "rank": list(map(rank_entity, first["rank"])),
    }


def _serving(report: Report) -> list[Block]:
    table = report.details.serving
    over = f"Sums and percentiles over each phase's complete steps{captions.on_its_rank(report)}"
    look = Look(labels={"tokens_per_s": "Tokens a second"}, filters=False)
    return [grid("serving-table", "Serving phases", over, table, look)] if len(table) else []


def operators(report: Report) -> Sequence[Block]:
    summary, diagnostics = report.summary, report.summary.diagnostics
    if report.operators.empty:
        return missing(diagnostics, ["no_operators"], "No operator ran in these steps.")
    over = captions.sums(report)
    by_shape: list[Block] = [*notes_on(diagnostics, ["no_shapes"], "missing")]
    if report.operators_by_shape["input_shapes"].notna().any():
        by_shape = _operators("shapes", report.operators_by_shape, over, {})
    options = {
        "By name": _operators("operators", report.operators, over, {"name": "Its time"}),
        "By shape": by_shape or [Text("These operators record no input shapes.", "missing")],
    }
    side = "Device" if summary.has_device else "Host"
    return [
        Text(
            "An operator's total time includes the operators that it calls. Its self time does not."
        ),
        *notes_on(diagnostics, ["no_operators", "no_device_events", "graph_replay"]),
        Switch("grouping", "Group operators", dict(options)),
        *_in_a_mean_step(report, Kind.OPERATOR, summary.operators, f"{side} self"),
    ]


def _operators(key: str, table: pd.DataFrame, over: str, subjects: dict[str, str]) -> list[Block]:
    pies = []
    for pie in PIES:
        if len(shown := pie_slices(table, pie)):
            chart = pie_chart(pie, shown, over)
            figure = {"data": chart.data, "layout": _PIE_LAYOUT, **chart.linking}
            pies.append(Pie(f"{key}-{pie}", chart.title, figure, chart, shown))
    columns = ["name", "input_shapes", *_OPERATOR_TIMES, "calls", "kind"]
    # Keep rows by their best place in any of the times, so that large host times stay too.
    times = table[_OPERATOR_TIMES].astype("float64")
    worth = times.rank(ascending=False, method="first").min(axis=1)
    look = Look(links={"name": Kind.OPERATOR}, subjects=subjects)
    rows = table.filter(columns)
    return [
        Columns(pies),
        grid(f"{key}-table", "Operators", over, rows, look, place=worth, budget=BUDGET),
    ]


def _in_a_mean_step(report: Report, kind: Kind, ranking: pd.DataFrame, time: str) -> list[Block]:
    """Return the summary's ranking, for the details."""
    if not report.summary.ranks_a_mean_step:
        return []
    look = Look(links={"name": kind}, labels={"time_ns": time}, subjects={"name": "In a step"})
    over = f"Times and calls {ranked_over(report.summary)}"
    rows = ranking[["name", "time_ns", "calls"]]
    return [grid(f"mean-{kind}", "", over, rows, look, budget=BUDGET // 2).unseen()]


def kernels(report: Report) -> Sequence[Block]:
    table = report.kernels
    if table.empty:
        return missing(report.summary.diagnostics, ["no_device_events"], "No kernel ran.")
    table = table.assign(share=table["total_ns"] / max(table["total_ns"].sum(), 1))
    look = Look(
        links={"name": Kind.KERNEL},
        subjects={"name": "Its time"},
        labels=_KERNEL_LABELS,
        unseen=_IN_A_KERNELS_DETAILS,
    )
    rows = table.filter([*_KERNEL_COLUMNS, *_IN_A_KERNELS_DETAILS])
    return [
        Text("Choose a kernel for its whole name, its operator, its shapes and its place in time."),
        grid("kernels-table", "Kernels", captions.sums(report), rows, look, budget=BUDGET * 3 // 2),
        *_in_a_mean_step(report, Kind.KERNEL, report.summary.kernels, "Time"),
    ]


def utilization(report: Report) -> Sequence[Block]:
    summary = report.summary
    table = summary.utilization
    if table.empty or (table["reason"].fillna("") == NO_PRODUCTS).all():
        codes = ["no_device_events", *OF_INCOMPLETE_STEPS]
        return missing(summary.diagnostics, codes, "MFU is of matrix kernels, and no step has any.")
    table = table[table["counts"]]
    said = [f"{label}: {words.removesuffix('.')}." for label, words in usage_facts(table)]
    if table[["tflops", "bandwidth_share"]].isna().to_numpy().all():
        return [Text(" ".join(said), "missing")]
    lines = list(usage_in_words(table)) if table["mfu"].notna().all() else said
    sampled = len(table.drop_duplicates(["rank", "step"]))
    over = "A row is one step on one device"
    if sampled < len(summary.windows):
        over += f", for a sample of {counted(sampled, 'step')} of the {len(summary.windows):,}"
    rows = with_lower_bounds(table).filter(_USAGE_COLUMNS)
    look = Look(links=_links_of_steps(rows), subjects={"step": "Utilisation"}, doubtful=["mfu"])
    return [
        Text("MFU is the share of the device's peak rate that the model's products reach."),
        *(Text(one, "verdict") for one in lines),
        grid("utilization-table", "Utilisation", over, rows, look),
    ]
