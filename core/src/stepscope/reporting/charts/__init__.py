"""The charts of the report, which are also those of a notebook."""

from stepscope.analysis.tables.operators import PIES
from stepscope.reporting.charts.chart import Chart
from stepscope.reporting.charts.details import memory_chart, roofline_chart, timeline_chart
from stepscope.reporting.charts.pies import pie_chart, pie_slices
from stepscope.reporting.charts.steps import (
    breakdown_chart,
    collectives_chart,
    each_step_chart,
    heat_map,
    idle_chart,
)
from stepscope.reporting.gathering import Report


def section_charts(report: Report) -> dict[str, Chart]:
    """Return the charts that the page's sections show, by name. One without data is left out."""
    summary, details = report.summary, report.details
    charts = {
        "roofline": roofline_chart(details.roofline.table, details.specs, summary.devices.empty),
        "memory": memory_chart(details.memory.table),
        "collectives": collectives_chart(report.collectives.table),
    }
    if summary.has_timeline:
        charts["steps"] = each_step_chart(summary.steps, report.steps)
    if len(causes := summary.idle_causes):
        charts["idle"] = idle_chart(causes)
    if report.lateness is not None and summary.has_timeline:
        charts["rank_delays"] = heat_map(
            report.lateness, "delay_caused_ns", "Delay caused", "Delay"
        )
        charts["rank_steps"] = heat_map(summary.windows, "duration_ns", "Step time", "Step time")
    return {name: chart for name, chart in charts.items() if chart}


def all_charts(report: Report) -> dict[str, Chart]:
    """Return the sections' charts, and the breakdown, pies and timeline for a notebook."""
    charts = section_charts(report)
    if report.summary.breakdown.sum() > 0:
        charts["breakdown"] = breakdown_chart(report.summary.breakdown)
    for suffix, operators in (("", report.operators), ("_by_shape", report.operators_by_shape)):
        for pie in PIES:
            if len(shown := pie_slices(operators, pie)):
                charts[f"{pie}_time{suffix}"] = pie_chart(pie, shown)
    if report.details.views and len(report.details.views[0].events):
        charts["timeline"] = timeline_chart(report.details.views[0])
    return dict(sorted(charts.items()))
