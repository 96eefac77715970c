"""The four operator pies."""

import pandas as pd

from stepscope.analysis.tables.operators import slices
from stepscope.reporting.charts.chart import REST, Chart, colour_of, hover, label, shades
from stepscope.reporting.entities import Entity, Kind
from stepscope.support.wording import counted, duration, percent, shortened

_MOST_SLICES = 7
_LABEL_WIDTH = 48
_LEAST_LABELLED = 0.04


def pie_slices(operators: pd.DataFrame, pie: str) -> pd.DataFrame:
    """Return the `name`, `time_ns`, `mark`, `colour` and `entity` of the top slices and others."""
    table = slices(operators, pie)
    names = table["name"].head(_MOST_SLICES + 1).tolist()
    if "input_shapes" in table:
        table["name"] += (" " + table["input_shapes"]).fillna("")
    shown = table[["name", "time_ns"]].head(_MOST_SLICES + (len(table) == _MOST_SLICES + 1))
    colour = colour_of("device_compute" if pie.startswith("device") else "host_compute")
    marks = [str(number + 1) for number in range(len(shown))]
    shown = shown.assign(mark=marks, colour=shades(colour, len(shown)))
    entities = [Entity(Kind.OPERATOR, one) for one in names[: len(shown)]]
    shown["entity"] = pd.Series(entities, dtype=object)
    rest = table.iloc[len(shown) :]
    if len(rest):
        shown.loc[len(shown)] = [counted(len(rest), "other"), rest["time_ns"].sum(), "", REST, None]
    return shown


def pie_chart(pie: str, shown: pd.DataFrame, over: str) -> Chart:
    total_ns, rows = shown["time_ns"].sum(), shown.to_dict("records")
    # Total times count nested operators twice, so only a sum of self times is shown.
    centre = duration(total_ns) if pie.endswith("self") else ""
    ring = {
        **{"type": "pie", "hole": 0.56, "sort": False, "direction": "clockwise"},
        # Plotly merges slices with one label, so each has its number.
        "labels": [
            label(f"{row['mark']} {shortened(row['name'], _LABEL_WIDTH)}".strip()) for row in rows
        ],
        "values": shown["time_ns"].tolist(),
        "text": [row["mark"] * bool(row["time_ns"] >= _LEAST_LABELLED * total_ns) for row in rows],
        "hovertext": [
            hover(row["name"], f"{duration(row['time_ns'])}, {percent(row['time_ns'], total_ns)}")
            for row in rows
        ],
        **{"textinfo": "text", "textposition": "inside", "hoverinfo": "text"},
        "insidetextorientation": "horizontal",
        # Plotly's grey text is hard to read on the host's green.
        "insidetextfont": {"color": "black"} if pie.startswith("host") else {},
        "title": {"text": centre, "position": "middle center", "font": {"size": 14}},
        "marker": {"colors": shown["colour"].tolist(), "line": {"color": "white", "width": 1}},
    }
    title = f"{pie.replace('_', ' ').capitalize()} time"
    links = [[row["entity"] if row["mark"] else None for row in rows]]
    return Chart(title, over, [ring], {"legend": {"orientation": "v"}}, links=links)
