"""The report's sections on all ranks: where the time went, the job, plugins and diagnostics."""

from collections.abc import Iterator, Mapping, Sequence

import pandas as pd

from stepscope.analysis.tables.operators import PIES
from stepscope.model.counting import OF_INCOMPLETE_STEPS
from stepscope.model.diagnostics import INFERRED_STEPS, LEFT_OUT, LOST_RANKS
from stepscope.model.vocabulary import CATEGORIES
from stepscope.output.summary import verdict
from stepscope.reporting.blocks import (
    BUDGET,
    Block,
    Columns,
    Folded,
    Pie,
    Section,
    Switch,
    Text,
    caveats_of,
    grid,
    missing,
    notes_on,
    plot,
    selected_steps,
)
from stepscope.reporting.charts.chart import Chart, in_our_look
from stepscope.reporting.charts.pies import pie_chart, pie_slices
from stepscope.reporting.gathering import Report
from stepscope.support.wording import counted, printable

_PIE_LAYOUT = {"showlegend": False, "height": 150, "margin": dict.fromkeys("lrtb", 2)}
_OPERATOR_TIMES = ["device_self_ns", "device_total_ns", "host_self_ns", "host_total_ns"]
# The times come first, as a narrow screen has room for few columns.
_KERNEL_COLUMNS = [
    *("name", "total_ns", "share", "calls", "mean_ns", "max_ns"),
    *("family", "precision", "tensor_cores", "operators"),
]
_OF_STEPS = ["no_steps", "implicit_steps", INFERRED_STEPS, *LEFT_OUT, *OF_INCOMPLETE_STEPS]
_IDLE_CAUSES = {
    "queued": "The next work was launched, and waits for the driver, a stream or a device.",
    "input": "The host waits for the data loader, or sends data.",
    "compile": "A compiler runs, or the runtime loads kernels.",
    "profiler": "The profiler holds up the host, as when it asks for a buffer.",
    "gc": "Python collects garbage.",
    "host_collective": "The host carries out a collective.",
    "allocation": "The runtime allocates or frees memory.",
    "sync": "A sync or a blocking copy has not returned.",
    "launch": "A launch call is under way.",
    "operator": "An operator runs on the host.",
    "python": "Nothing that was recorded runs.",
    "unknown": "The next work has no launch record.",
}
_RANK_COLUMNS = [
    *("rank", "is_straggler", "delay_caused_ns", "delay_share", "wait_ns", "late_steps", "steps"),
    *("cause", "operator"),
]
_RANK_LABELS = {"is_straggler": "Straggler", "steps": "Steps judged"}
_ONE_RANK = (
    "This report is of one rank. To compare ranks, profile each, and give their folder without "
    "--rank."
)
_NO_COLLECTIVES = (
    "No collective was recorded. They are in the trace of a distributed job, if the profiler "
    "records both the host and the device."
)
_NO_TABLES = "No installed plugin adds a table. One can, with the hook stepscope_analyses."


def steps(report: Report, charts: Mapping[str, Chart]) -> Sequence[Block]:
    summary = report.summary
    if "steps" not in charts:
        return missing(summary.diagnostics, OF_INCOMPLETE_STEPS, "No step was found.")
    columns = ["rank", "step", "device", "duration_ns", *(f"{one}_ns" for one in CATEGORIES)]
    table = report.steps[columns if report.steps["complete"].all() else [*columns, "complete"]]
    table = table if table["device"].nunique() > 1 else table.drop(columns="device")
    lead = "Each instant of a step counts once, for what matters most in it."
    if len(table) > table["step"].nunique():
        lead += " A bar is the mean over ranks and devices."
    return [
        Text(lead),
        *notes_on(summary.diagnostics, _OF_STEPS),
        plot("steps-chart", charts["steps"]),
        Folded([grid("steps-table", "Steps", table)], "The steps as a table"),
    ]


def operators(report: Report) -> Sequence[Block]:
    diagnostics = report.summary.diagnostics
    if report.operators.empty:
        return missing(diagnostics, ["no_operators"], "No operator ran in these steps.")
    by_shape: list[Block] = [*notes_on(diagnostics, ["no_shapes"], "missing")]
    if report.operators_by_shape["input_shapes"].notna().any():
        by_shape = _operators("shapes", report.operators_by_shape)
    options = {
        "By name": _operators("operators", report.operators),
        "By shape": by_shape or [Text("These operators record no input shapes.", "missing")],
    }
    lead = (
        f"{_totals_in_words(report)} An operator's total time includes the operators that it "
        "calls, and its self time does not."
    )
    return [
        Text(lead),
        *notes_on(diagnostics, ["no_operators", "no_device_events", "graph_replay"]),
        Switch("grouping", "Group operators", dict(options)),
    ]


def _operators(key: str, table: pd.DataFrame) -> list[Block]:
    pies = []
    for pie in PIES:
        if len(shown := pie_slices(table, pie)):
            chart = pie_chart(pie, shown)
            figure = {"data": chart.data, "layout": _PIE_LAYOUT}
            pies.append(Pie(f"{key}-{pie}", chart.title, figure, None, shown))
    columns = ["name", "input_shapes", *_OPERATOR_TIMES, "calls", "kind"]
    # Keep rows by their best place in any of the times, so that large host times stay too.
    times = table[_OPERATOR_TIMES].astype("float64")
    worth = times.rank(ascending=False, method="first").min(axis=1)
    return [Columns(pies), grid(f"{key}-table", "Operators", table.filter(columns), place=worth)]


def kernels(report: Report) -> Sequence[Block]:
    table = report.kernels
    if table.empty:
        return missing(report.summary.diagnostics, ["no_device_events"], "No kernel ran.")
    table = table.assign(share=table["total_ns"] / max(table["total_ns"].sum(), 1))
    return [
        Text(f"{_totals_in_words(report)} Choose a shortened name to see the whole of it."),
        grid("kernels-table", "Kernels", table.filter(_KERNEL_COLUMNS)),
    ]


def idle(report: Report, charts: Mapping[str, Chart]) -> Sequence[Block]:
    summary = report.summary
    if "idle" not in charts:
        if not summary.has_timeline:
            return missing(summary.diagnostics, OF_INCOMPLETE_STEPS, "No step was found.")
        return missing(summary.diagnostics, ["no_device_events"], "The device was never idle.")
    causes = summary.idle_causes
    table = pd.DataFrame({"cause": causes.index, "idle_ns": causes.round().astype("int64").array})
    table = table.assign(remark=table["cause"].map(_IDLE_CAUSES))
    return [
        Text("Why a device did no work, in its mean step. Each idle instant has one cause."),
        *notes_on(summary.diagnostics, ["no_sync_calls"]),
        Columns(
            [
                plot("idle-chart", charts["idle"]),
                grid("idle-table", "Idle causes", table, labels={"remark": "Means"}, filters=False),
            ]
        ),
    ]


def _totals_in_words(report: Report) -> str:
    ranks = len(report.summary.files)
    over = f" and {counted(ranks, 'rank')}" if ranks > 1 else ""
    return f"Times are summed over {selected_steps(report) or 'the whole trace'}{over}."


def ranks(report: Report, charts: Mapping[str, Chart]) -> Sequence[Block]:
    summary = report.summary
    maps: dict[str, Sequence[Block]] = {
        charts[name].title: [plot(f"{name}-chart", charts[name])]
        for name in ("rank_delays", "rank_steps")
        if name in charts
    }
    if summary.stragglers is None or not maps:
        lost = [*LOST_RANKS, "skipped_files"]
        return missing(summary.diagnostics, lost, _ONE_RANK)
    means = summary.windows.groupby("rank")["duration_ns"].mean().round().astype("Int64")
    table = summary.stragglers[_RANK_COLUMNS]
    table.insert(1, "mean_step_ns", table["rank"].map(means))
    return [
        Text(f"Straggler: {'; '.join(verdict(summary.stragglers))}.", "verdict"),
        Switch("measure", "Colour by", maps),
        grid("ranks-table", "Ranks", table, labels=_RANK_LABELS),
    ]


def collectives(report: Report, charts: Mapping[str, Chart]) -> Sequence[Block]:
    notes = report.collectives.diagnostics
    if "collectives" not in charts:
        return missing(notes, [], _NO_COLLECTIVES)
    is_split = report.collectives.table["transfer_ns"].notna().all()
    return [
        Text("The transfer is the shortest duration among the ranks. The rest is waiting."),
        *caveats_of(report.collectives),
        *([plot("collectives-chart", charts["collectives"])] if is_split else []),
        grid("collectives-table", "Collectives", report.collectives.table),
    ]


def plugins(report: Report) -> Sequence[Block]:
    return [*_tables(report)] or [Text(_NO_TABLES, "missing")]


def _tables(report: Report) -> Iterator[Block]:
    for number, (name, (analysis, outcome)) in enumerate(report.of_plugins.items()):
        table = outcome.table
        yield Text(name, "heading")
        yield Text(analysis.description)
        yield from caveats_of(outcome)
        if table.empty:
            failed = not len(table.columns)
            yield Text(
                "It failed: see the diagnostics." if failed else "It has no rows.", "missing"
            )
        else:
            budget = BUDGET // len(report.of_plugins)
            yield grid(f"plugin-{number}", name, table, budget=budget, whole=True)


def of_plugins(report: Report) -> Iterator[Section]:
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
                blocks.append(grid(f"{key}-{at}", title, part, budget=budget, whole=True))
            else:
                blocks.append(plot(f"{key}-{at}", in_our_look(title, part)))
        yield Section([*blocks, Text(f"From the plugin {section.plugin}.", "aside")], key, title)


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
    blocks = [Text(lead), grid("diagnostics-table", "Diagnostics", rows[columns])]
    return Section(blocks, "diagnostics", "Diagnostics")


def _ranks(ranks: "pd.Series[int]") -> str:
    known = ranks.dropna().unique()
    if len(known) == 1:
        return f"rank {known[0]}"
    return counted(len(known), "rank") if len(known) else "the job"
