"""The page of a report, and its first screen alone, which a notebook shows for a summary."""

from pathlib import PurePath
from typing import Any

import pandas as pd

from stepscope.advice.summary import Summary
from stepscope.output.findings import plan_in_words, range_in_words, verdict_in, without_findings
from stepscope.output.summary import facts_of, idle_in_words, meaning_of, ranked_over, rankings_of
from stepscope.output.warnings import warnings_of
from stepscope.reporting import detail_sections, sections
from stepscope.reporting.blocks import Section, selected_steps
from stepscope.reporting.charts import section_charts
from stepscope.reporting.charts.chart import colour_of
from stepscope.reporting.document import document, fragment
from stepscope.reporting.gathering import Report
from stepscope.support.wording import counted

_FINDINGS = {
    "input": "The step waits for data",
    "launch_bound": "The device waits for launches",
    "host_sync": "The host waits for the device",
    "exposed_communication": "Communication is not hidden",
    "straggler": "One rank holds up the others",
    "pageable_copy": "Copies use pageable memory",
    "precision": "Matrix kernels run in 32 bits",
    "below_roof": "Kernels stay far below the roof",
    "compile": "The step compiles",
    "allocation": "The runtime allocates memory",
    "gc": "Python collects garbage",
    "python": "Python code is slow",
    "optimizer": "The optimiser is not fused",
    "warm_up": "The recording holds first-call costs",
    "slow_operator": "One operator is slow",
    "unfused": "Small kernels are not fused",
    "attention": "Attention is not fused",
    "layout": "Kernels only transpose or convert",
    "small_collectives": "Collectives are many and small",
    "pipeline_imbalance": "One pipeline stage has more work",
    "pipeline_bubble": "The pipeline's stages wait for each other",
}


def report_page(report: Report) -> str:
    charts = section_charts(report)
    of_a_job = [
        Section(sections.ranks(report, charts), "ranks", "Ranks"),
        Section(sections.collectives(report, charts), "collectives", "Collectives"),
    ]
    is_job = report.lateness is not None
    parts = [
        Section(sections.steps(report, charts), "steps", "Steps"),
        *(of_a_job if is_job else []),
        Section(sections.operators(report), "operators", "Operators"),
        Section(sections.kernels(report), "kernels", "Kernels"),
        Section(detail_sections.timeline(report), "timeline", "Timeline"),
        Section(sections.idle(report, charts), "idle", "Idle causes"),
        Section(detail_sections.roofline(report, charts), "roofline", "Roofline"),
        Section(detail_sections.memory(report, charts), "memory", "Memory"),
        Section(detail_sections.modules(report), "modules", "Modules"),
        *([] if is_job else of_a_job),
        *sections.of_plugins(report),
        Section(sections.plugins(report), "plugins", "Plugins"),
        sections.diagnostics(report.summary.diagnostics),
    ]
    overview = _overview_of(report.summary, selected_steps(report))
    return document("report.html", parts, overview=overview)


def summary_fragment(summary: Summary) -> str:
    rankings, over = rankings_of(summary), ranked_over(summary)
    return fragment("summary.html", overview=_overview_of(summary), rankings=rankings, over=over)


def _overview_of(summary: Summary, selected: str | None = None) -> dict[str, object]:
    """Return the values of overview.html: the page's first screen."""
    breakdown = summary.breakdown.fillna(0).sort_values(ascending=False, kind="stable")
    parts = [
        {**part_of(str(name), time_ns), "meaning": meaning_of(str(name), summary)}
        for name, time_ns in breakdown[breakdown > 0].items()
    ]
    return {
        "title": ", ".join(filter(None, [title_of(summary.files), selected])),
        "facts": facts_of(summary),
        "has_steps": not summary.is_aggregated,
        "step_ns": breakdown.sum() if len(summary.steps) else None,
        "parts": parts,
        "idle": idle_in_words(summary),
        "findings": list(map(_finding, summary.findings.to_dict("records"))),
        "plan": plan_in_words(summary.plan),
        "verdict": verdict_in(summary.diagnostics),
        "no_findings": without_findings(summary.diagnostics),
        "warnings": list(warnings_of(summary.diagnostics)),
    }


def part_of(category: str, time_ns: float) -> dict[str, object]:
    return {"name": category, "colour": colour_of(category), "time_ns": time_ns}


def title_of(files: pd.DataFrame) -> str:
    paths = [PurePath(source) for source in files["source"].unique()]
    name = paths[0].name if len(paths) == 1 else paths[0].parent.name
    return ", ".join(filter(None, [name, counted(len(files), "rank") * (len(files) > 1)]))


def _finding(row: dict[Any, Any]) -> dict[str, object]:
    known = {key: None if pd.isna(value) else value for key, value in row.items()}
    return {**known, "title": _FINDINGS.get(row["code"]), "range": range_in_words(row)}
