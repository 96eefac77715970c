"""The views of steps, in the form that `timeline.js` draws."""

from collections.abc import Sequence

import pandas as pd

from stepscope.gathering.step_views import LABEL_WIDTH, StepView
from stepscope.gathering.tracks import Track
from stepscope.markup import whole_name
from stepscope.output.charts.chart import Json
from stepscope.output.charts.colours import colour_of
from stepscope.output.page.blocks import Timeline
from stepscope.wording import duration, percent, printable, shortened

_MOST_OPEN_ROWS = 3


def timeline(views: Sequence[StepView]) -> Timeline:
    return Timeline("step-timeline", "Timeline", list(map(_view, views)))


def _view(view: StepView) -> Json:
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
    short = shortened(name, LABEL_WIDTH)
    return None if name.startswith(short.removesuffix("…")) else short


def _track(track: Track, events: pd.DataFrame) -> Json:
    """The events are in order of row, and then of time."""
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
