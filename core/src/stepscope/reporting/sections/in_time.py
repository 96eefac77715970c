"""The sections on when things ran: the timeline, and the idle time with its longest gaps."""

from collections.abc import Mapping, Sequence

import pandas as pd

from stepscope.model.counting import OF_INCOMPLETE_STEPS
from stepscope.reporting import captions
from stepscope.reporting.blocks import Block, Canvas, Columns, Text, missing, notes_on, plot
from stepscope.reporting.charts.chart import Chart
from stepscope.reporting.entities import Kind, gap_entity, step_entity
from stepscope.reporting.gathering import Report
from stepscope.reporting.grids import Look, grid
from stepscope.reporting.timeline.data import timeline_data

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
_GAP_COLUMNS = [
    *("gap", "duration_ns", "cause", "cause_ns", "remark", "host", "source"),
    *("step", "device", "before", "after"),
]
_GAP_LABELS = {
    **{"cause": "Main cause", "cause_ns": "Time of that cause", "remark": "Means"},
    **{"host": "The host was in", "before": "Work before", "after": "Work after"},
}


def timeline(report: Report) -> Sequence[Block]:
    focus = report.focus
    if focus is None:
        return missing(report.details.diagnostics, [], "No step was found.")
    pieces = {rank: one.pieces for rank, one in report.explored.items() if one.pieces}
    lead = "The critical path is the chain of events that set the step's length."
    if len(focus.lanes) > 1:
        reason = f", {focus.reason}" if report.selection.rank is None else ""
        lead += f" The path and time 0 are those of rank {focus.rank}{reason}."
        lead += " A line joins the calls of one collective."
        lead += " The clocks are aligned." * all(one.shift_ns is not None for one in focus.lanes)
    data = timeline_data(focus, pieces, report.summary.has_device)
    return [Text(lead), Canvas("step-timeline", "Timeline", data)]


def idle(report: Report, charts: Mapping[str, Chart]) -> Sequence[Block]:
    summary = report.summary
    if "idle" not in charts:
        if not summary.has_timeline:
            return missing(summary.diagnostics, OF_INCOMPLETE_STEPS, "No step was found.")
        return missing(summary.diagnostics, ["no_device_events"], "The device was never idle.")
    causes = summary.idle_causes
    table = pd.DataFrame({"cause": causes.index, "idle_ns": causes.round().astype("int64").array})
    table = table.assign(remark=table["cause"].map(_IDLE_CAUSES))
    look = Look(labels={"remark": "Means"}, filters=False)
    return [
        Text("Why a device did no work. Each idle instant has one cause."),
        *notes_on(summary.diagnostics, ["no_sync_calls", "gaps_in_replays"]),
        Columns(
            [
                plot("idle-chart", charts["idle"]),
                grid("idle-table", "Idle causes", charts["idle"].over, table, look),
            ]
        ),
        *_gaps(report),
    ]


def _gaps(report: Report) -> list[Block]:
    if report.focus is None or report.focus.gaps.empty:
        return []
    gaps = report.focus.gaps
    entities = list(map(gap_entity, gaps.index))
    table = gaps.assign(gap=[one.name for one in entities], remark=gaps["cause"].map(_IDLE_CAUSES))
    look = Look(
        labels=_GAP_LABELS,
        links={
            **{"gap": entities, "step": list(map(step_entity, gaps["step"]))},
            **{"host": Kind.OPERATOR, "before": Kind.KERNEL, "after": Kind.KERNEL},
        },
        subjects={"gap": "What happened", "host": "Gaps while it ran", "after": "Gaps before it"},
        unseen=["cause_ns", "remark", "before", *["device"] * (gaps["device"].nunique() == 1)],
    )
    over = f"A row is one gap in a device's work{captions.on_its_rank(report)}"
    return [grid("gaps-table", "The longest gaps", over, table[_GAP_COLUMNS], look)]
