"""A chart as plotly's JSON, and the look and colours that all charts share."""

import html
import re
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
from plotly.graph_objects import Figure

from stepscope.replay.paths import LATENCY, UNEXPLAINED
from stepscope.reporting.entities import Entity
from stepscope.support.frozen import frozen
from stepscope.support.wording import printable

# These colours stay distinct under each kind of colour blindness. A test checks that.
CATEGORY_COLOURS = {
    "device_compute": "#2f6fdb",
    "device_to_device": "#7cc4f5",
    "device_collectives": "#a8437e",
    "host_compute": "#1fa882",
    "host_prepare": "#f0e442",
    "input": "#d55e00",
    "output": "#f0a530",
    "compile": "#6b4f2a",
    "other": "#c4c4c4",
}
NEUTRAL = "#7b8494"
REST = "rgba(128,136,150,0.35)"
IDLE, NOT_KNOWN = "idle", "wait not known"
# Time in which nothing runs. It is drawn hollow, so that it looks like no work.
WAITS = (LATENCY, UNEXPLAINED, IDLE, "bubble")
_OTHER_COLOURS = {
    "forward": "#2f6fdb",
    "backward": "#1fa882",
    "weights": "#f0a530",
    NOT_KNOWN: "#aab1bf",
}
_CATEGORY_OF_CAUSE = {
    **{"input": "input", "compile": "compile", "host_collective": "device_collectives"},
    **dict.fromkeys(["allocation", "sync", "operator"], "host_compute"),
    **{"launch": "host_prepare", "python": "other", "gc": "other", "profiler": "other"},
}

Json = dict[str, Any]
# Grey that is partly transparent suits both a light and a dark page.
_GRID, _AXIS = "rgba(128,136,150,0.22)", "rgba(128,136,150,0.6)"
LEGEND_OF_A_STACK = {"orientation": "h", "y": 1.02, "yanchor": "bottom", "traceorder": "normal"}
_HOVER_WIDTH, _HOVER_LINES = 64, 8


def colour_of(category: str) -> str:
    return CATEGORY_COLOURS.get(category) or _OTHER_COLOURS.get(category, NEUTRAL)


def colour_of_cause(cause: str) -> str:
    """Return an idle cause's colour: that of the category which its events count for."""
    return colour_of(_CATEGORY_OF_CAUSE.get(cause, ""))


def shades(colour: str, count: int) -> list[str]:
    """Return ever lighter shades, for the parts of one category."""
    channels = bytes.fromhex(colour[1:])
    return [
        "#" + bytes(round(one + (255 - one) * 0.9 * step / count) for one in channels).hex()
        for step in range(count)
    ]


@frozen(eq=False)
class Chart:
    """A chart's plotly `data` and `layout`.

    `over` says whether its figures are sums or means, and over what. `note` says how to read it, or
    how it was thinned. `links` has for each of the `data` what a click on each point opens. Those
    of a heat map go by its row, or by its column if `links_by` is 1. A click also picks the cell's
    step, from `steps`.
    """

    title: str
    over: str
    data: list[Json]
    layout: Json
    note: str | None = None
    links: Sequence[Sequence[Entity | None]] = attrs.field(default=(), kw_only=True)
    links_by: int = attrs.field(default=0, kw_only=True)
    steps: Sequence[str] = attrs.field(default=(), kw_only=True)

    @property
    def linking(self) -> Json:
        return {"links": self.links, "links_by": self.links_by, "steps": self.steps}

    @property
    def figure(self) -> Json:
        shared = {
            "height": 320,
            "margin": {"l": 8, "r": 12, "t": 12, "b": 8},
            "legend": {"orientation": "h", "x": 0, "y": 1.02, "yanchor": "bottom"},
            "hoverlabel": {"align": "left", "namelength": -1},
        }
        return {"data": self.data, "layout": shared | self.layout}


def axis(title: str, **more: object) -> Json:
    look = {"gridcolor": _GRID, "linecolor": _AXIS, "zerolinecolor": _AXIS, "automargin": True}
    return {"title": {"text": title, "standoff": 10}, **look, **more}


def in_our_look(title: str, figure: Json) -> Chart:
    """Return a plugin's figure as a chart, which follows the page's light or dark theme."""
    given = figure.get("layout", {})
    layout = {key: value for key, value in given.items() if key not in ("template", "width")}
    for key in {"xaxis", "yaxis", *filter(re.compile(r"[xy]axis\d*").fullmatch, layout)}:
        layout[key] = axis("") | layout.get(key, {})
    layout["margin"] = {"l": 8, "r": 12, "t": 48 if "title" in layout else 24, "b": 8}
    return Chart(title, "", figure.get("data", []), {"legend": {}, "height": 360} | layout)


def names_axis(title: str = "", **more: object) -> Json:
    """Return an axis of names, so that plotly reads none of them as a number or a date."""
    return axis(title, type="category", showgrid=False, ticklabelstandoff=4, **more)


def bars_height(count: int) -> int:
    return 90 + 28 * count


def label(text: object) -> str:
    """Escape text for plotly, which reads some HTML tags, and for notebooks, which read `$`."""
    return html.escape(printable(text), quote=False).replace("$", "&#36;")


def hover(name: object, *lines: str) -> str:
    wrapped = textwrap.wrap(
        printable(name)[: 2 * _HOVER_WIDTH * _HOVER_LINES],
        _HOVER_WIDTH,
        max_lines=_HOVER_LINES,
        placeholder="…",
    )
    return "<br>".join([*(f"<b>{label(one)}</b>" for one in wrapped), *map(label, lines)])


def figures_of(charts: Mapping[str, Chart]) -> dict[str, Figure]:
    return {name: _figure(chart) for name, chart in charts.items()}


def _figure(chart: Chart) -> Figure:
    """Return the chart as a figure with the title and note, which the page shows outside it."""
    figure = chart.figure
    lines = [label(one) for one in (chart.over, chart.note) if one]
    layout, room = figure["layout"], 80 + 20 * len(lines)
    layout["title"] = {
        **{"text": chart.title, "subtitle": {"text": "<br>".join(lines)}},
        **{"x": 0, "xref": "paper", "y": 1, "yanchor": "top", "pad": {"t": 14}},
    }
    layout |= {"template": "plotly_white", "height": layout["height"] + room}
    layout["margin"] |= {"t": room}
    return Figure(figure)
