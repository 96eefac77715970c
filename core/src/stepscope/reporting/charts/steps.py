"""Charts of steps: their breakdown and idle time, for one rank or a diff."""

import attrs
import numpy as np
import pandas as pd

from stepscope.advice.diff import CATEGORY, Diff
from stepscope.model.vocabulary import CATEGORIES
from stepscope.output.basis import category_label
from stepscope.output.diff import labelled
from stepscope.reporting.charts.chart import (
    LEGEND_OF_A_STACK,
    NEUTRAL,
    Chart,
    axis,
    bars_height,
    colour_of,
    colour_of_cause,
    names_axis,
)
from stepscope.reporting.entities import step_entity
from stepscope.support.pandas_versions import TEXT
from stepscope.support.wording import counted, duration, percent, time_unit

_MOST_BARS, _FEW_BARS = 200, 6
_PARTS = [f"{category}_ns" for category in CATEGORIES]


def each_step_chart(complete: pd.DataFrame, every_row: pd.DataFrame) -> Chart:
    """Return a bar for each step. Incomplete steps are marked, or left out if bars are merged."""
    others = every_row[~every_row["step"].isin(complete["step"])]
    rows = pd.concat([complete, others]) if every_row["step"].nunique() <= _MOST_BARS else complete
    by_step = rows.groupby(["step", "rank"])[_PARTS].mean().groupby("step").mean()
    labels = {step: f"{step} (incomplete)" for step in others["step"].unique()}
    chart = _steps_chart(by_step.rename(index=labels), "Each step's time", rows)
    if len(by_step) > _MOST_BARS:
        return chart
    return attrs.evolve(chart, links=[list(map(step_entity, by_step.index))] * len(chart.data))


def _steps_chart(
    by_step: pd.DataFrame, title: str, rows: pd.DataFrame, highest_ns: float | None = None
) -> Chart:
    """Return stacked bars from each category's time by step, which is the mean of those `rows`."""
    has_device = bool(rows["device"].notna().any())
    run, length = runs_of(by_step.index, _MOST_BARS)
    times = by_step[_PARTS].astype("float64").groupby(run, sort=False).mean()
    unit_ns, unit = time_unit(highest_ns or times.sum(axis=1).max())
    bars = [
        {
            **{"type": "bar", "name": category_label(category, has_device)},
            "marker": {"color": colour_of(category)},
            **{"x": times.index.tolist(), "y": (times[part] / unit_ns).tolist()},
            "hovertemplate": f"%{{y:,.3~r}} {unit}",
        }
        for category, part in zip(CATEGORIES, _PARTS, strict=True)
        if times[part].any()
    ]
    spare = max(_FEW_BARS - len(times), 0) / 2 + 0.5
    top = {"range": [0, 1.05 * highest_ns / unit_ns]} if highest_ns else {}
    layout = {
        **{"barmode": "stack", "hovermode": "x unified", "showlegend": True},
        "legend": dict(LEGEND_OF_A_STACK),
        "xaxis": names_axis("Step (number)", range=[-spare, len(times) - 1 + spare], nticks=16),
        "yaxis": axis(f"Time ({unit})", fixedrange=True, **top),
    }
    note = f"Thinned: each bar is the mean of {length:,} steps." if length > 1 else None
    over = "A bar is one step" if length == 1 else "A bar is a mean step"
    if means := means_over(rows):
        varies = rows.groupby("step").size().nunique() > 1
        over += f", as the mean of {'up to ' * varies}{means}"
    return Chart(title, over, bars, layout, note)


def means_over(rows: pd.DataFrame) -> str:
    """Name the ranks and devices that have rows in the table `steps`, where there are several."""
    ranks, devices = (
        rows["rank"].nunique(),
        len(rows[["rank", "device"]].dropna().drop_duplicates()),
    )
    several = [counted(ranks, "rank")] * (ranks > 1) + [counted(devices, "device")] * (
        devices > ranks
    )
    return " and ".join(several)


def runs_of(numbers: pd.Index, most: int) -> "tuple[pd.Series[str], int]":
    """Group sorted numbers into up to `most` runs. Return each one's label, and the run length."""
    length = -(-len(numbers) // most)
    texts = pd.Series(numbers.astype(TEXT), numbers)
    runs = texts.groupby(np.arange(len(numbers)) // length)
    first, last = runs.transform("first"), runs.transform("last")
    return first.where(first == last, first + " to " + last), length


def breakdown_chart(breakdown: "pd.Series[float]", over: str, has_device: bool) -> Chart:
    parts = breakdown[breakdown > 0].sort_values(ascending=False, kind="stable")
    named = parts.rename(lambda one: category_label(str(one), has_device))
    return _ranked("Where the mean step went", over, named, list(map(colour_of, parts.index)))


def idle_chart(causes: "pd.Series[float]", over: str) -> Chart:
    return _ranked("Why the device was idle", over, causes, [*map(colour_of_cause, causes.index)])


def _ranked(title: str, over: str, times: "pd.Series[float]", colours: list[str]) -> Chart:
    unit_ns, unit = time_unit(times.max())
    bar = {
        **{"type": "bar", "orientation": "h", "marker": {"color": colours}},
        **{"y": times.index.tolist(), "x": (times / unit_ns).tolist()},
        "text": [f"{duration(one)}, {percent(one, times.sum())}" for one in times],
        **{"textposition": "outside", "cliponaxis": False, "hoverinfo": "none"},
    }
    layout = {
        "height": bars_height(len(times)),
        "margin": {"l": 8, "r": 100, "t": 12, "b": 8},  # for the longest bar's text
        "xaxis": axis(f"Time in a mean step ({unit})", fixedrange=True),
        "yaxis": names_axis(autorange="reversed", fixedrange=True),
    }
    return Chart(title, over, [bar], layout)


def diff_charts(diff: Diff) -> dict[str, Chart]:
    highest_ns = max(side.steps["duration_ns"].max() for side in (diff.base, diff.new))
    categories = diff.table[diff.table["kind"] == CATEGORY]
    return {
        "change": _change(categories, labelled(diff)["name"][categories.index].tolist()),
        **{
            f"{run}_steps": _steps_chart(
                side.steps, f"Steps of the {run} run", side.by_rank, highest_ns
            )
            for run, side in (("base", diff.base), ("new", diff.new))
        },
    }


def _change(categories: pd.DataFrame, names: list[str]) -> Chart:
    change_ns, margin_ns = (categories[one].astype("float64") for one in ("change_ns", "margin_ns"))
    unit_ns, unit = time_unit(max(change_ns.abs(), default=0))
    bar = {
        **{"type": "bar", "orientation": "h", "hoverinfo": "text"},
        **{"y": names, "x": (change_ns / unit_ns).tolist()},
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
    return Chart("Change by category", "The new mean step less that of the base", [bar], layout)
