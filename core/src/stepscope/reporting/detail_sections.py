"""The report's sections on one rank: its timeline, roofline, memory and modules."""

from collections.abc import Mapping, Sequence

import pandas as pd

from stepscope.reporting.blocks import (
    Block,
    Canvas,
    Folded,
    Text,
    caveats_of,
    grid,
    missing,
    plot,
)
from stepscope.reporting.charts.chart import Chart, Json, colour_of
from stepscope.reporting.gathering import Report
from stepscope.reporting.step_views import LABEL_WIDTH, StepView, Track
from stepscope.support.markup import whole_name
from stepscope.support.wording import duration, percent, printable, shortened

_MOST_OPEN_ROWS = 3
_ROOFLINE_COLUMNS = [
    *("name", "time_ns", "roof_share", "calls", "tflops", "bandwidth_gbps", "bound"),
    *("precision", "input_shapes", "note"),
]
_PEAK_COLUMNS = [
    *("device", "allocator", "peak_bytes", "peak_reserved_bytes", "step", "operator", "source"),
]


def timeline(report: Report) -> Sequence[Block]:
    details = report.details
    if not details.views:
        return missing(details.diagnostics, [], "No step was found.")
    lead = "The critical path is the chain of events that set the step's length."
    canvas = Canvas("step-timeline", "Canvas", list(map(_view, details.views)))
    return [Text(_of_rank(report, lead)), canvas]


def _view(view: StepView) -> Json:
    """Return one step's timeline as the data that timeline.js draws."""
    name, names = pd.factorize(view.events["name"])
    category, categories = pd.factorize(view.events["category"])
    events = view.events.assign(name=name, category=category)
    by_track = dict(list(events.groupby("track")))
    remark = f", the {view.stands_for}" if view.stands_for else ""
    return {
        "step": view.step,
        "title": f"Step {view.step}{remark}: {duration(view.duration_ns)}",
        "begun": view.begun_ns,
        "duration": view.duration_ns,
        "thinning": view.thinning,
        "path": [
            [one, colour_of(str(one)), percent(time_ns, view.path.sum())]
            for one, time_ns in view.path.items()
        ],
        "names": list(map(whole_name, names)),
        "labels": [_label(one) for one in names],
        "categories": [[one, colour_of(one)] for one in categories],
        "tracks": [_track(track, by_track[number]) for number, track in view.tracks.items()],
    }


def _label(name: str) -> str | None:
    """Return the short name to draw on an event, or None if cutting its name gives the same."""
    short = shortened(name, LABEL_WIDTH)
    return None if name.startswith(short.removesuffix("…")) else short


def _track(track: Track, events: pd.DataFrame) -> Json:
    """Return a track's data. Its events must be sorted by row, and then by time."""
    rows = [
        {
            "merged": bool(row["merged"].any()),
            "start": row["start_ns"].tolist(),
            "length": (row["end_ns"] - row["start_ns"]).tolist(),
            "name": row["name"].tolist(),
            "category": row["category"].tolist(),
        }
        for _, row in events.groupby("row")
    ]
    return {
        "plane": printable(track.plane),
        "name": printable(track.name),
        "folded": track.aside or (track.derived and len(rows) > _MOST_OPEN_ROWS),
        "rows": rows,
    }


def roofline(report: Report, charts: Mapping[str, Chart]) -> Sequence[Block]:
    details = report.details
    table = details.roofline.table
    if table["flops"].isna().all():
        caveats = [*caveats_of(details.roofline), Text("No operator ran.")]
        return missing(details.diagnostics, ["no_operators", "no_shapes"], caveats[0].text)
    lead = "How near each operator came to the device's peaks. A larger mark took more time."
    if details.specs:
        lead += f" The peaks are those of {', '.join(one.name for one in details.specs)}."
    return [
        Text(_of_rank(report, lead)),
        *caveats_of(details.roofline),
        *([plot("roofline-chart", charts["roofline"])] if "roofline" in charts else []),
        grid("roofline-table", "Roofline", table[_ROOFLINE_COLUMNS]),
    ]


def memory(report: Report, charts: Mapping[str, Chart]) -> Sequence[Block]:
    details = report.details
    if "memory" not in charts:
        absent = "Nothing was allocated in these steps."
        return missing(details.diagnostics, ["no_memory_events"], absent)
    by_operator = grid("allocations-table", "Allocations", details.memory_by_operator)
    return [
        Text(_of_rank(report, "What each allocator held, and its peak.")),
        *caveats_of(details.memory),
        plot("memory-chart", charts["memory"]),
        grid("peaks-table", "Peaks", details.memory_peaks[_PEAK_COLUMNS], filters=False),
        Folded([by_operator], "Allocations by operator"),
    ]


def modules(report: Report) -> Sequence[Block]:
    details = report.details
    table = details.modules.table
    if table.empty:
        why = " ".join(one.text for one in caveats_of(details.modules)[::-1])
        return missing(details.diagnostics, [], why)
    side = "device" if table["device_total_ns"].notna().any() else "host"
    total = f"{side}_total_ns"
    times = [total, "share", *table.filter(regex=f"^{side}_(?!total|self)"), "host_total_ns"]
    columns = ["name", "calls", *(one for one in dict.fromkeys(times) if table[one].any())]
    lead = "A module's time includes its children, and the backward pass that it caused."
    # A module has at least the time of its children, so the largest still form a tree.
    place = -table[total].astype("int64")
    tree = grid("modules-table", "Modules", table[columns], depths=table["depth"], place=place)
    return [Text(_of_rank(report, lead)), tree]


def _of_rank(report: Report, lead: str) -> str:
    focus = report.details.focus
    if focus is None or len(report.summary.files) == 1:
        return lead
    return f"{lead} This is rank {focus.rank}, {focus.reason}; --rank picks another."
