"""The summary as JSON for a program, and as Markdown for a pull request."""

import json
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from stepscope.advice.summary import Summary
from stepscope.output.basis import category_label
from stepscope.output.findings import (
    caveats_of,
    gain_in_words,
    plan_in_words,
    verdict_in,
    without_findings,
)
from stepscope.output.markdown import folded, markdown_prose, markdown_table, markdown_text
from stepscope.output.records import as_records
from stepscope.output.summary import (
    breakdown_title,
    facts_of,
    idle_in_words,
    meaning_of,
    ranked_over,
    rankings_of,
)
from stepscope.output.utilization import usage_records
from stepscope.output.warnings import warnings_of
from stepscope.support.wording import amount, duration, percent

_DEFAULT_TOP = 10


def summary_json(summary: Summary, top: int | None) -> str:
    """Return one object. docs/reference/summary.md describes its keys."""
    has_mean, findings = bool(len(summary.steps)), summary.findings
    breakdown = _rounded(summary.breakdown) if has_mean else {}
    whole = {
        "step_ns": sum(breakdown.values()) if has_mean else None,
        "breakdown": breakdown,
        "findings": _with_facts(findings),
        "verdict": (verdict_in(summary.diagnostics) or None)
        if len(findings)
        else without_findings(summary.diagnostics),
        "plan": as_records(summary.plan[["code", "gain_ns", "gain_share", "step_ns", "alone_ns"]]),
        "steps": _steps(summary),
        "idle": _rounded(summary.idle_causes),
        "utilization": list(usage_records(summary.utilization)),
        "stragglers": [] if summary.stragglers is None else as_records(summary.stragglers),
        "rankings_are": "mean_step" if summary.ranks_a_mean_step else "sums",
        "operators": _ranking(summary.operators, top),
        "kernels": _ranking(summary.kernels, top),
        "traces": as_records(summary.files[["rank", "source", "vendor"]]),
        "devices": as_records(summary.devices[["rank", "device", "vendor", "name"]]),
        "diagnostics": as_records(summary.diagnostics),
    }
    return json.dumps(whole, indent=1, allow_nan=False) + "\n"


def _rounded(times: "pd.Series[float]") -> dict[str, int]:
    """Return whole nanoseconds that add up to the rounded sum."""
    parts = np.diff(times.to_numpy(np.float64).cumsum().round(), prepend=0)
    return dict(zip(times.index, map(int, parts), strict=True))


def _with_facts(findings: pd.DataFrame) -> list[dict[str, Any]]:
    return [one | {"facts": json.loads(one["facts"] or "{}")} for one in as_records(findings)]


def _steps(summary: Summary) -> dict[str, int | None]:
    times = summary.windows["duration_ns"]
    counts = {"complete": summary.windows["step"].nunique(), "left_out": summary.incomplete_steps}
    spread = {"median_ns": times.median(), "min_ns": times.min(), "max_ns": times.max()}
    return counts | {
        key: round(one) if summary.has_timeline else None for key, one in spread.items()
    }


def _ranking(ranking: pd.DataFrame, top: int | None) -> list[dict[str, Any]]:
    times = ranking["time_ns"].astype("float64")
    table = ranking.assign(time_ns=times.round().astype("int64"), share=times / max(times.sum(), 1))
    return as_records(table.head(top or _DEFAULT_TOP))


def summary_markdown(summary: Summary, top: int | None) -> str:
    facts = (
        f"- **{label}:** {markdown_prose(fact)}" if label else f"  - {markdown_prose(fact)}"
        for label, fact in facts_of(summary)
    )
    blocks = ["\n".join(facts)]
    # Not folded, since one of them may say that the figures cover only a part of the job.
    if warnings := list(warnings_of(summary.diagnostics)):
        lines = (
            f"> - **{markdown_text(label)}:** {markdown_prose(one)}" for label, one in warnings
        )
        blocks.append("\n".join(lines))
    if len(summary.steps):
        blocks += _breakdown(summary)
    if not summary.is_aggregated:
        blocks += _findings(summary)
    for title, ranking in rankings_of(summary).items():
        rows = [
            [one["name"], duration(one["time_ns"]), percent(one["share"]), amount(one["calls"])]
            for one in _ranking(ranking, top)
        ]
        table = markdown_table(["Name", "Time", "Share", "Calls"], rows, right=(1, 2, 3))
        blocks.append(folded(f"{title}, {ranked_over(summary)}", table))
    return "\n\n".join(blocks) + "\n"


def _breakdown(summary: Summary) -> Iterator[str]:
    breakdown = summary.breakdown.sort_values(ascending=False, kind="stable")
    rows = [
        [
            category_label(str(category), summary.has_device),
            *(duration(time_ns), percent(time_ns, breakdown.sum())),
            meaning_of(str(category), summary),
        ]
        for category, time_ns in breakdown[breakdown > 0].items()
    ]
    yield f"### {breakdown_title(summary)}"
    yield markdown_table(["Category", "Time", "Share", "Holds"], rows, right=(1, 2))
    if idle := idle_in_words(summary):
        yield markdown_text(": ".join(idle))


def _findings(summary: Summary) -> Iterator[str]:
    yield "### Findings"
    if not (rows := summary.findings.to_dict("records")):
        yield markdown_prose(without_findings(summary.diagnostics))
    own, shared = caveats_of(rows)
    for number, (row, caveat) in enumerate(zip(rows, own, strict=True), 1):
        yield f"{number}. **{markdown_text(row['code'])}**: {markdown_text(gain_in_words(row))}"
        said = {"Evidence": row["evidence"], "Fix": row["fix"], "Caveat": caveat}
        yield "\n".join(f"    - {key}: {markdown_prose(one)}" for key, one in said.items() if one)
    endings = ["Gains are estimates for each fix alone, and do not add up."] * (len(rows) > 1)
    endings += [*shared, verdict_in(summary.diagnostics)] if rows else []
    yield from map(markdown_prose, filter(None, endings))
    if len(summary.plan):
        yield f"**Plan:** {markdown_text(plan_in_words(summary.plan))}"


SUMMARY_FORMATS: dict[str, Callable[[Summary, int | None], str]] = {
    "json": summary_json,
    "markdown": summary_markdown,
}
