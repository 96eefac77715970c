"""The sections on how ranks work together: the ranks, their collectives, and a pipeline."""

from collections.abc import Mapping, Sequence

import attrs

from stepscope.model.diagnostics import LOST_RANKS
from stepscope.output.schedule import pipeline_in_words
from stepscope.output.summary import verdict
from stepscope.reporting import captions
from stepscope.reporting.blocks import Block, Switch, Text, caveats_of, missing, plot
from stepscope.reporting.charts.chart import Chart
from stepscope.reporting.entities import Kind, rank_entity
from stepscope.reporting.gathering import Report
from stepscope.reporting.grids import BUDGET, Look, grid

_MEANS = ["delay_caused_ns", "wait_ns"]
_EXTRAS = [f"extra_{part}_ns" for part in ("input", "host", "compute", "copies")]
_RANK_COLUMNS = [
    *("rank", "is_straggler", "mean_step_ns", "delay_caused_ns", "delay_share", "wait_ns"),
    *(*_EXTRAS, "late_steps", "steps", "cause", "operator", "reason"),
]
_RANK_LABELS = {"is_straggler": "Straggler", "steps": "Steps judged", "reason": "Not known, as"}
_ONE_RANK = (
    "This report is of one rank. To compare ranks, profile each, and give their folder without "
    "--rank."
)
_NO_COLLECTIVES = (
    "No collective was recorded. They are in the trace of a distributed job, if the profiler "
    "records both the host and the device."
)


def ranks(report: Report, charts: Mapping[str, Chart]) -> Sequence[Block]:
    summary = report.summary
    maps: dict[str, Sequence[Block]] = {
        charts[name].title: [plot(f"{name}-chart", charts[name])]
        for name in ("rank_delays", "rank_steps")
        if name in charts
    }
    if summary.stragglers is None or not maps:
        lost = [
            *LOST_RANKS,
            "skipped_files",
            *(["no_complete_step"] * (summary.stragglers is not None)),
        ]
        return missing(summary.diagnostics, lost, _ONE_RANK)
    table = summary.stragglers
    means = summary.windows.groupby("rank")["duration_ns"].mean().round().astype("Int64")
    judged = table["steps"].where(table["steps"] > 0).astype("Int64")
    table = table.assign(
        **{one: (table[one] / judged).round().astype("Int64") for one in _MEANS},
        mean_step_ns=table["rank"].map(means),
        late_steps=table["late_steps"].astype("Int64").where(judged.notna()),
    )
    look = Look(
        labels=_RANK_LABELS,
        links={"rank": list(map(rank_entity, table["rank"])), "operator": Kind.OPERATOR},
        subjects={"rank": "Beside the others"},
        unseen=["reason"],
        doubtful=["is_straggler", "mean_step_ns", *_MEANS],
    )
    over = "Times are means of a step. An extra time is above the median of the other ranks"
    return [
        Text(f"Straggler: {'; '.join(verdict(summary.stragglers))}.", "verdict"),
        Switch("measure", "Colour by", maps),
        grid("ranks-table", "Ranks", over, table[_RANK_COLUMNS], look, budget=BUDGET),
    ]


def collectives(report: Report, charts: Mapping[str, Chart]) -> Sequence[Block]:
    if "collectives" not in charts:
        return missing(report.collectives.diagnostics, [], _NO_COLLECTIVES)
    table = report.collectives.table
    look = Look(
        labels={"unknown_ns": "Wait or transfer"},
        links={"name": Kind.COLLECTIVE},
        subjects={"name": "Its time"},
        doubtful=["wait_ns", "transfer_ns"],
    )
    lead = "The transfer is the shortest duration among the ranks. The rest is waiting."
    outcome = report.collectives
    if table["unknown_ns"].any():
        lead += " For a call that is not matched on all its ranks, the split is not known."
    else:
        table = table.drop(columns="unknown_ns")
        # The calls that are partly matched are then all in steps that the sums leave out.
        notes = tuple(one for one in outcome.notes if one != "partly_matched")
        outcome = attrs.evolve(outcome, notes=notes)
    return [
        Text(lead),
        *caveats_of(outcome),
        plot("collectives-chart", charts["collectives"]),
        grid("collectives-table", "Collectives", captions.of_collectives(report), table, look),
        *_waits_by_rank(report),
    ]


def _waits_by_rank(report: Report) -> list[Block]:
    """Return for the details each rank's part in each collective, the shortest wait first."""
    if report.collectives_by_rank is None:
        return []
    table = report.collectives_by_rank.sort_values("wait_ns", kind="stable")
    table = table[["name", "rank", "wait_ns", "transfer_ns", "total_ns", "calls", "group"]]
    look = Look(
        links={"name": Kind.COLLECTIVE, "rank": list(map(rank_entity, table["rank"]))},
        subjects={"name": "By rank, the shortest wait first", "rank": "Its collectives"},
        doubtful=["wait_ns", "transfer_ns"],
        has_facts=False,
    )
    over = captions.of_collectives(report, by_rank=True)
    return [grid("waits", "", over, table, look, budget=BUDGET).unseen()]


def pipeline(report: Report, charts: Mapping[str, Chart]) -> Sequence[Block]:
    """Return no block for a job that is no pipeline."""
    if report.pipeline is None or report.pipeline.table.empty:
        return []
    table = report.pipeline.table
    rows = table.drop(columns=["stage", *["replica"] * (table["replica"].nunique() < 2)])
    look = Look(
        links={"rank": list(map(rank_entity, table["rank"]))},
        subjects={"rank": "In the pipeline"},
        doubtful=["bubble_ns"],
    )
    over = "Times are means over the steps that are complete on all ranks"
    return [
        Text(" ".join(pipeline_in_words(table)), "verdict"),
        *caveats_of(report.pipeline),
        *([plot("schedule-chart", charts["schedule"])] if "schedule" in charts else []),
        grid("pipeline-table", "Stages", over, rows, look),
    ]
