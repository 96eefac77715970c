"""The charts of a diff."""

import pandas as pd

from stepscope.advice.diff import CATEGORY, Diff
from stepscope.output.charts.chart import Chart, axis, bars_height, names_axis
from stepscope.output.charts.colours import NEUTRAL, colour_of
from stepscope.output.charts.steps import steps_chart
from stepscope.wording import duration, time_unit


def diff_charts(diff: Diff) -> dict[str, Chart]:
    highest_ns = max(side.steps["duration_ns"].max() for side in (diff.base, diff.new))
    return {
        "change": _change(diff.table[diff.table["kind"] == CATEGORY]),
        "base_steps": steps_chart(diff.base.steps, "Steps of the base run", highest_ns),
        "new_steps": steps_chart(diff.new.steps, "Steps of the new run", highest_ns),
    }


def _change(categories: pd.DataFrame) -> Chart:
    change_ns, margin_ns = (categories[one].astype("float64") for one in ("change_ns", "margin_ns"))
    unit_ns, unit = time_unit(max(change_ns.abs(), default=0))
    bar = {
        **{"type": "bar", "orientation": "h", "hoverinfo": "text"},
        **{"y": categories["name"].tolist(), "x": (change_ns / unit_ns).tolist()},
        "marker": {"color": list(map(colour_of, categories["name"]))},
        "hovertext": [
            duration(change) + ("" if pd.isna(margin) else f" ± {duration(margin)}")
            for change, margin in zip(change_ns, margin_ns, strict=True)
        ],
    }
    if margin_ns.notna().any():
        bar["error_x"] = {"array": (margin_ns / unit_ns).tolist(), "color": NEUTRAL, "width": 4}
    layout = {
        "height": bars_height(len(categories)),
        "xaxis": axis(f"Change in the mean step ({unit})", fixedrange=True),
        "yaxis": names_axis(autorange="reversed", fixedrange=True),
    }
    return Chart("Change by category", [bar], layout)
