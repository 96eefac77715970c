"""The section of the plan, and the details of each finding."""

import json
from collections.abc import Sequence
from typing import Any

import attrs
import pandas as pd

from stepscope.output.findings import range_in_words, without_findings
from stepscope.reporting import captions
from stepscope.reporting.blocks import Block, Text, Unseen
from stepscope.reporting.entities import Entity, Kind, rank_entity
from stepscope.reporting.gathering import Report
from stepscope.reporting.grids import Look, grid
from stepscope.reporting.marks import entities_of_plan, entity_of, finding_entity
from stepscope.support.pandas_versions import TEXT, concatenated
from stepscope.support.wording import duration

_PLAN_LABELS = {
    **{"code": "Finding", "gain_ns": "Gain", "gain_share": "Of the step before"},
    **{"step_ns": "Step after", "alone_ns": "Gain alone"},
}
_LABELS = {
    **{"gain_ns": "Gain alone", "gain_share": "Of the step", "range": "It may gain"},
    **{"seen_on": "Seen on rank", "name": "Main culprit"},
}
_NAMED = ("name", "operator", "module", "collective")
_COLUMNS = ["finding", "evidence", "fix", "caveat", "gain_ns", "gain_share", "range", "rank"]


def plan(report: Report) -> Sequence[Block]:
    table = report.plan
    if table.empty:
        has_findings = len(report.summary.findings)
        none = "No fix is known to gain 5% of the step."
        return [
            Text(none if has_findings else without_findings(report.summary.diagnostics), "missing")
        ]
    entities = entities_of_plan(table, report.focus)
    now = duration(table["step_ns"].iloc[0] + table["gain_ns"].iloc[0])
    rows = table[[*_PLAN_LABELS, "fix"]].assign(code=[one.name for one in entities])
    look = Look(
        labels=_PLAN_LABELS,
        links={"code": entities},
        filters=False,
    )
    lead = (
        f"The fixes in the order to make them, from a step of {now}. Each gain is on top of those "
        "before it. Errors add up, so record again after each fix."
    )
    in_details = attrs.evolve(look, subjects={"code": "In the plan"})
    return [
        Text(lead),
        grid("plan-table", "Plan", _over(report), rows, look),
        grid("planned", "", _over(report), rows.drop(columns="fix"), in_details).unseen(),
    ]


def _over(report: Report) -> str:
    return f"Estimates for the mean of {captions.complete_steps(report.summary)}"


def findings(report: Report) -> Unseen:
    """Return a row for each finding, and for each fix that only the plan has."""
    found, later = report.summary.findings, report.plan
    entities = [*map(finding_entity, found["code"]), *entities_of_plan(later, report.focus)]
    later = later.assign(gain_ns=later["alone_ns"], gain_share=None, least_ns=None)
    table = concatenated([found, later[found.columns].astype(found.dtypes)])
    rows = table.to_dict("records")
    named = [_named_in(json.loads(row["facts"]), report) for row in rows]
    names = pd.DataFrame([{key: one.name for key, one in own.items()} for own in named])
    ranks = {entity_of(one): one.rank for one in (report.focus.fixes if report.focus else ())}
    table = table.assign(
        rank=list(map(ranks.get, entities, table["rank"])),
        finding=pd.Series([one.name for one in entities], dtype=TEXT),
        range=pd.Series([range_in_words(row) or None for row in rows], dtype=TEXT),
    )
    table = table.join(names).reindex(columns=[*_COLUMNS, *_NAMED]).drop_duplicates("finding")
    links: dict[str, list[Entity | None]] = {
        "finding": [entities[at] for at in table.index],
        "seen_on": list(map(rank_entity, table["rank"])),
        **{key: [named[at].get(key) for at in table.index] for key in _NAMED},
    }
    table = table.rename(columns={"rank": "seen_on"} if len(report.explored) > 1 else {})
    look = Look(labels=_LABELS, links=links, subjects={"finding": "What was found"})
    return grid("findings", "", _over(report), table, look).unseen()


def _named_in(facts: dict[str, Any], report: Report) -> dict[str, Entity]:
    """Return what a finding's facts name. A plugin's facts may have anything under these keys."""
    texts = {key: value for key in _NAMED if isinstance(value := facts.get(key), str)}
    name, kinds = texts.get("name"), dict.fromkeys(_NAMED, Kind.OPERATOR)
    for one in report.explored.values():
        rows = one.relations
        if (rows["kind"][rows["subject"] == name] == Kind.KERNEL).any():
            kinds["name"] = Kind.KERNEL
    kinds |= {"module": Kind.MODULE, "collective": Kind.COLLECTIVE}
    return {key: Entity(kinds[key], text) for key, text in texts.items()}
