"""The page of a report, and its first screen alone, which a notebook shows for a summary."""

from pathlib import PurePath
from typing import Any

import pandas as pd

from stepscope.advice.summary import Summary
from stepscope.output.basis import category_label
from stepscope.output.findings import (
    caveats_of,
    plan_in_words,
    range_in_words,
    verdict_in,
    without_findings,
)
from stepscope.output.summary import facts_of, idle_in_words, meaning_of, ranked_over, rankings_of
from stepscope.output.warnings import warnings_of
from stepscope.reporting import captions
from stepscope.reporting.blocks import Section, Unseen
from stepscope.reporting.charts.chart import colour_of
from stepscope.reporting.charts.named import section_charts
from stepscope.reporting.document import document, fragment
from stepscope.reporting.gathering import Report
from stepscope.reporting.marks import FINDING_TITLES, finding_entity
from stepscope.reporting.relations import details_data
from stepscope.reporting.sections import advice, extensions, in_time, job, one_rank, totals
from stepscope.reporting.sections.diagnostics import by_gravity, diagnostics
from stepscope.support.wording import counted

# Where the time of a category is told in more detail. The idle causes tell that of the others.
_SECTIONS = {"device_compute": "kernels", "device_collectives": "collectives"}


def report_page(report: Report) -> str:
    charts = section_charts(report)
    stages = job.pipeline(report, charts)
    of_a_job = [
        Section(job.ranks(report, charts), "ranks", "Ranks"),
        Section(job.collectives(report, charts), "collectives", "Collectives"),
        *([Section(stages, "pipeline", "Pipeline")] if stages else []),
    ]
    is_job = report.lateness is not None
    sections = [
        Section(advice.plan(report), "plan", "Plan"),
        Section(totals.steps(report, charts), "steps", "Steps"),
        *(of_a_job if is_job else []),
        Section(in_time.timeline(report), "timeline", "Timeline"),
        Section(totals.operators(report), "operators", "Operators"),
        Section(totals.kernels(report), "kernels", "Kernels"),
        Section(in_time.idle(report, charts), "idle", "Idle"),
        Section(one_rank.layers(report), "layers", "Layers"),
        Section(one_rank.modules(report), "modules", "Modules"),
        Section(totals.utilization(report), "utilization", "Utilisation"),
        Section(one_rank.roofline(report, charts), "roofline", "Roofline"),
        Section(one_rank.memory(report, charts), "memory", "Memory"),
        Section(one_rank.compiled(report), "compiled", "Compiled"),
        *([] if is_job else of_a_job),
        *extensions.sections(report),
        Section(extensions.tables(report), "plugins", "Plugins"),
        diagnostics(report.summary.diagnostics),
    ]
    relations = {rank: one.relations for rank, one in report.explored.items()}
    over = {rank: captions.sums_of_one_rank(report, rank) for rank in relations}
    unseen = [advice.findings(report), Unseen("relations", "", details_data(relations, over))]
    overview = _overview_of(report.summary, captions.selected_steps(report))
    return document("report.html", sections, unseen, overview=overview)


def summary_fragment(summary: Summary) -> str:
    rankings, over = rankings_of(summary), ranked_over(summary)
    return fragment("summary.html", overview=_overview_of(summary), rankings=rankings, over=over)


def _overview_of(summary: Summary, selected: str | None = None) -> dict[str, object]:
    """Return the values of overview.html: the page's first screen."""
    breakdown = summary.breakdown.fillna(0).sort_values(ascending=False, kind="stable")
    parts = [
        {
            **part_of(str(name), time_ns, summary.has_device),
            "meaning": meaning_of(str(name), summary),
            "section": _SECTIONS.get(str(name), "idle" if summary.has_device else "operators"),
        }
        for name, time_ns in breakdown[breakdown > 0].items()
    ]
    findings = summary.findings.to_dict("records")
    own_caveats, shared_caveats = caveats_of(findings)
    return {
        "title": ", ".join(filter(None, [title_of(summary.files), selected])),
        "facts": facts_of(summary),
        "heading": "Total time" if summary.is_aggregated else "Mean step",
        "step_ns": breakdown.sum() if len(summary.steps) else None,
        "parts": parts,
        "idle": idle_in_words(summary),
        "findings": list(map(_finding, findings, own_caveats)),
        "caveats": shared_caveats,
        "plan": plan_in_words(summary.plan),
        "verdict": verdict_in(summary.diagnostics),
        "no_findings": without_findings(summary.diagnostics),
        **by_gravity(warnings_of(summary.diagnostics)),
    }


def part_of(category: str, time_ns: float, has_device: bool) -> dict[str, object]:
    name = category_label(category, has_device)
    return {"name": name, "colour": colour_of(category), "time_ns": time_ns}


def title_of(files: pd.DataFrame) -> str:
    paths = [PurePath(source) for source in files["source"].unique()]
    name = paths[0].name if len(paths) == 1 else paths[0].parent.name
    ranks, world = counted(len(files), "rank"), files["world"].max()
    ranks = f"{len(files):,} of {counted(world, 'rank')}" if world > len(files) else ranks
    return ", ".join(filter(None, [name, ranks * (len(files) > 1)]))


def _finding(row: dict[Any, Any], caveat: str) -> dict[str, object]:
    known = {key: None if pd.isna(value) else value for key, value in row.items()}
    words = {"title": FINDING_TITLES.get(row["code"]), "range": range_in_words(row)}
    return {**known, **words, "caveat": caveat, "entity": finding_entity(row["code"])}
