"""The charts of a report by name, which are also those of a notebook."""

from stepscope.analysis.tables.operators import PIES
from stepscope.reporting import captions
from stepscope.reporting.charts.chart import Chart
from stepscope.reporting.charts.details import memory_chart, roofline_chart, timeline_chart
from stepscope.reporting.charts.job import (
    collectives_chart,
    delays_chart,
    schedule_chart,
    step_times_chart,
)
from stepscope.reporting.charts.pies import pie_chart, pie_slices
from stepscope.reporting.charts.steps import breakdown_chart, each_step_chart, idle_chart
from stepscope.reporting.gathering import Report


def section_charts(report: Report) -> dict[str, Chart]:
    """Return the charts that the page's sections show. One without data is left out."""
    summary, details = report.summary, report.details
    on_host, of_one_rank = summary.devices.empty, captions.sums_of_one_rank(report)
    charts = {
        "roofline": roofline_chart(details.roofline.table, report.specs, on_host, of_one_rank),
        "memory": memory_chart(details.memory["time"], captions.on_its_rank(report)),
        "collectives": collectives_chart(report.collectives.table, captions.of_collectives(report)),
    }
    if summary.has_timeline:
        charts["steps"] = each_step_chart(summary.steps, report.steps)
    if len(causes := summary.idle_causes):
        charts["idle"] = idle_chart(causes, captions.mean_step(summary))
    if report.lateness is not None and summary.has_timeline:
        charts["rank_delays"] = delays_chart(report.lateness)
        charts["rank_steps"] = step_times_chart(summary.windows)
    for piece in report.explored[details.rank].pieces[:1]:
        charts["schedule"] = schedule_chart(piece)
    return {name: chart for name, chart in charts.items() if chart}


def all_charts(report: Report) -> dict[str, Chart]:
    """Return the sections' charts, and the breakdown, pies and timeline for a notebook."""
    charts, summary = section_charts(report), report.summary
    if summary.breakdown.sum() > 0:
        over = captions.mean_step(summary)
        charts["breakdown"] = breakdown_chart(summary.breakdown, over, summary.has_device)
    for suffix, operators in (("", report.operators), ("_by_shape", report.operators_by_shape)):
        for pie in PIES:
            if len(shown := pie_slices(operators, pie)):
                charts[f"{pie}_time{suffix}"] = pie_chart(pie, shown, captions.sums(report))
    for piece in report.explored[report.details.rank].pieces[:1]:
        if len(piece.events):
            charts["timeline"] = timeline_chart(piece, captions.on_its_rank(report))
    return dict(sorted(charts.items()))
