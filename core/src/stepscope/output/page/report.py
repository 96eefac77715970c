"""The report, and its first screen alone for a notebook."""

from stepscope.advice.summary import Summary
from stepscope.gathering.report import Report
from stepscope.output.charts import section_charts
from stepscope.output.page import detail_sections, job_sections, other_sections, time_sections
from stepscope.output.page.document import document, fragment
from stepscope.output.page.notes import selected_steps
from stepscope.output.page.overview import overview_of


def report_page(report: Report) -> str:
    charts = section_charts(report)
    of_a_job = [job_sections.ranks(report, charts), job_sections.collectives(report, charts)]
    is_job = report.lateness is not None
    sections = [
        time_sections.steps(report, charts),
        *(of_a_job if is_job else []),
        time_sections.operators(report),
        time_sections.kernels(report),
        detail_sections.timeline(report),
        time_sections.idle(report, charts),
        detail_sections.roofline(report, charts),
        detail_sections.memory(report, charts),
        detail_sections.modules(report),
        *([] if is_job else of_a_job),
        other_sections.plugins(report),
        other_sections.diagnostics(report.summary.diagnostics),
    ]
    overview = overview_of(report.summary, selected_steps(report))
    return document("report.html", sections, overview=overview)


def summary_fragment(summary: Summary) -> str:
    return fragment("summary.html", overview=overview_of(summary), summary=summary)
