"""Charts as plotly's figures."""

from collections.abc import Mapping

from plotly.graph_objects import Figure

from stepscope.output.charts.chart import Chart, label


def figures_of(charts: Mapping[str, Chart]) -> dict[str, Figure]:
    return {name: _figure(chart) for name, chart in charts.items()}


def _figure(chart: Chart) -> Figure:
    """The page has the title and the note around the chart, and a figure has them inside."""
    figure = chart.figure
    layout, room = figure["layout"], 100 if chart.note else 80
    layout["title"] = {
        **{"text": chart.title, "subtitle": {"text": label(chart.note or "")}},
        **{"x": 0, "xref": "paper", "y": 1, "yanchor": "top", "pad": {"t": 14}},
    }
    layout |= {"template": "plotly_white", "height": layout["height"] + room}
    layout["margin"] |= {"t": room}
    return Figure(figure)
