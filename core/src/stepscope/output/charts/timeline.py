"""A step's timeline for a notebook. The page draws its own, which is faster."""

import pandas as pd

from stepscope.gathering.step_views import StepView
from stepscope.output.charts.chart import Chart, axis, hover, label
from stepscope.output.charts.colours import colour_of
from stepscope.wording import duration, shortened, time_unit

_LABEL_WIDTH, _ROW_HEIGHT = 36, 16


def timeline_chart(view: StepView) -> Chart:
    events = view.events
    heights = events.groupby("track")["row"].max().reindex(list(view.tracks)) + 1.5
    tops = heights.cumsum() - heights
    unit_ns, unit = time_unit(view.duration_ns - view.begun_ns)
    events = events.assign(
        y=events["track"].map(tops) + events["row"],
        length_ns=events["end_ns"] - events["start_ns"],
    )
    bars = [
        {
            **{"type": "bar", "orientation": "h", "name": category, "width": 0.9},
            **{"y": rows["y"].tolist(), "base": (rows["start_ns"] / unit_ns).tolist()},
            **{"x": (rows["length_ns"] / unit_ns).tolist(), "hoverinfo": "text"},
            "hovertext": _described(rows),
            "marker": {
                **{"color": colour_of(str(category)), "line": {"width": 0}},
                "pattern": {"shape": ["/" if merged else "" for merged in rows["merged"]]},
            },
        }
        for category, rows in events.groupby(events["category"].fillna("no category"))
    ]
    names = [f"{one.plane} {one.name}".strip() for one in view.tracks.values()]
    layout = {
        **{"barmode": "overlay", "height": 160 + _ROW_HEIGHT * int(heights.sum())},
        "xaxis": axis(
            f"Time from the step's start ({unit})",
            range=[view.begun_ns / unit_ns, view.duration_ns / unit_ns],
        ),
        "yaxis": axis(
            "",
            tickvals=tops.tolist(),
            ticktext=[label(shortened(name, _LABEL_WIDTH)) for name in names],
            **{"autorange": "reversed", "fixedrange": True, "showgrid": False, "zeroline": False},
        ),
    }
    return Chart(f"Step {view.step}", bars, layout, view.thinning)


def _described(rows: pd.DataFrame) -> list[str]:
    names = rows["name"].map({name: hover(name) for name in rows["name"].unique()})
    return (names + "<br>" + rows["length_ns"].map(duration)).tolist()
