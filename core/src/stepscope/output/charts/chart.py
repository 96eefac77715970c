"""A chart as plotly's JSON, and the look that all share."""

import html
import textwrap
from typing import Any

import attrs

from stepscope.wording import printable

Json = dict[str, Any]
# Grey that is partly transparent suits both a light and a dark page.
_GRID, _AXIS = "rgba(128,136,150,0.22)", "rgba(128,136,150,0.6)"
_HOVER_WIDTH, _HOVER_LINES = 64, 8


@attrs.frozen(eq=False)
class Chart:
    """`note` says how the data was thinned, if it was."""

    title: str
    data: list[Json]
    layout: Json
    note: str | None = None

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


def names_axis(title: str = "", **more: object) -> Json:
    """Without the type, plotly takes names that look like numbers or dates for such."""
    return axis(title, type="category", showgrid=False, ticklabelstandoff=4, **more)


def bars_height(count: int) -> int:
    return 90 + 28 * count


def label(text: object) -> str:
    """Plotly reads some tags in any text, and a notebook reads formulas."""
    return html.escape(printable(text), quote=False).replace("$", "&#36;")


def hover(name: object, *lines: str) -> str:
    wrapped = textwrap.wrap(
        printable(name)[: 2 * _HOVER_WIDTH * _HOVER_LINES],
        _HOVER_WIDTH,
        max_lines=_HOVER_LINES,
        placeholder="…",
    )
    return "<br>".join([*(f"<b>{label(one)}</b>" for one in wrapped), *map(label, lines)])
