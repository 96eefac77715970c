"""Charts of steps: their breakdown and idle time, for one rank, a job or a diff."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from stepscope.advice.diff import CATEGORY, Diff
from stepscope.model.vocabulary import CATEGORIES
from stepscope.reporting.charts.chart import (
    NEUTRAL,
    Chart,
    axis,
    bars_height,
    colour_of,
    colour_of_cause,
    label,
    names_axis,
)
from stepscope.support.pandas_versions import TEXT
from stepscope.support.wording import duration, percent, shortened, time_unit

_MOST_BARS, _FEW_BARS = 200, 6
_PARTS = [f"{category}_ns" for category in CATEGORIES]
_MOST_CELLS, _MOST_STEPS = 40_000, 400
_MOST_COLLECTIVES, _LABEL_WIDTH = 10, 28
_LEGEND_OF_A_STACK = {"orientation": "h", "y": 1.02, "yanchor": "bottom", "traceorder": "normal"}
# From nearly clear to opaque, so that more is stronger on a light page and on a dark one.
_SCALE = [[0, "rgba(128,136,150,0.14)"], [1, "rgba(124,77,255,1)"]]


def each_step_chart(counted: pd.DataFrame, every_row: pd.DataFrame) -> Chart:
    """Return a bar for each step. Incomplete steps are marked, or left out if bars are merged."""
    others = every_row[~every_row["step"].isin(counted["step"])]
    rows = pd.concat([counted, others]) if every_row["step"].nunique() <= _MOST_BARS else counted
    by_step = rows.groupby(["step", "rank"])[_PARTS].mean().groupby("step").mean()
    labels = {step: f"{step} (incomplete)" for step in others["step"].unique()}
    return _steps_chart(by_step.rename(index=labels), "Each step's time")


def _steps_chart(by_step: pd.DataFrame, title: str, highest_ns: float | None = None) -> Chart:
    """Return stacked bars from a table of each category's time, indexed by step."""
    run, length = _runs_of(by_step.index, _MOST_BARS)
    times = by_step[_PARTS].astype("float64").groupby(run, sort=False).mean()
    unit_ns, unit = time_unit(highest_ns or times.sum(axis=1).max())
    bars = [
        {
            **{"type": "bar", "name": category, "marker": {"color": colour_of(category)}},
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
        "legend": dict(_LEGEND_OF_A_STACK),
        "xaxis": names_axis("Step (number)", range=[-spare, len(times) - 1 + spare], nticks=16),
        "yaxis": axis(f"Time ({unit})", fixedrange=True, **top),
    }
    note = f"Thinned: each bar is the mean of {length:,} steps." if length > 1 else None
    return Chart(title, bars, layout, note)


def _runs_of(numbers: pd.Index, most: int) -> "tuple[pd.Series[str], int]":
    """Group sorted numbers into up to `most` runs. Return each one's label, and the run length."""
    length = -(-len(numbers) // most)
    texts = pd.Series(numbers.astype(TEXT), numbers)
    runs = texts.groupby(np.arange(len(numbers)) // length)
    first, last = runs.transform("first"), runs.transform("last")
    return first.where(first == last, first + " to " + last), length


def breakdown_chart(breakdown: "pd.Series[float]") -> Chart:
    parts = breakdown[breakdown > 0].sort_values(ascending=False, kind="stable")
    return _ranked("Where the mean step went", parts, {one: colour_of(one) for one in parts.index})


def idle_chart(causes: "pd.Series[float]") -> Chart:
    colours = {one: colour_of_cause(one) for one in causes.index}
    return _ranked("Why the device was idle", causes, colours)


def _ranked(title: str, times: "pd.Series[float]", colours: Mapping[str, str]) -> Chart:
    unit_ns, unit = time_unit(times.max())
    bar = {
        **{"type": "bar", "orientation": "h", "marker": {"color": list(colours.values())}},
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
    return Chart(title, [bar], layout)


def heat_map(table: pd.DataFrame, column: str, title: str, measure: str) -> Chart | None:
    """Return a map of `column` by `rank` and `step`. A pair with no row stays empty."""
    if table.empty:
        return None
    cells = table.pivot(index="step", columns="rank", values=column).astype("float64")
    run, length = _runs_of(cells.index, min(_MOST_STEPS, max(_MOST_CELLS // cells.shape[1], 1)))
    cells = cells.groupby(run, sort=False).max()
    unit_ns, unit = time_unit(cells.max().max())
    down, across = "Step", "Rank"
    if cells.shape[0] >= cells.shape[1]:  # the longer side goes across
        cells, down, across = cells.T, across, down
    values = (cells / unit_ns).round(3).to_numpy()
    grid = {
        **{"type": "heatmap", "z": np.where(np.isnan(values), None, values).tolist()},  # type: ignore[call-overload]
        **{"x": cells.columns.astype(TEXT).tolist(), "y": cells.index.astype(TEXT).tolist()},
        **{"colorscale": _SCALE, "zmin": 0, "hoverongaps": False},
        **dict.fromkeys(["xgap", "ygap"], 2 if max(cells.shape) <= 64 else 0),
        "colorbar": {
            **{"title": {"text": f"{measure} ({unit})", "side": "right"}},
            **{"thickness": 10, "outlinewidth": 0},
        },
        "hovertemplate": f"{across} %{{x}}, {down.lower()} %{{y}}: %{{z}} {unit}<extra></extra>",
    }
    layout = {
        "height": min(max(bars_height(len(cells)), 220), 520),
        "xaxis": names_axis(f"{across} (number)", nticks=16),
        "yaxis": names_axis(f"{down} (number)", autorange="reversed", nticks=16),
    }
    note = f"Thinned: each cell is the largest of {length:,} steps." if length > 1 else None
    return Chart(title, [grid], layout, note)


def collectives_chart(table: pd.DataFrame) -> Chart | None:
    if table.empty:
        return None
    sums = table.groupby("name")[["total_ns", "transfer_ns", "wait_ns"]].sum()
    shown = sums.sort_values("total_ns", ascending=False, kind="stable").head(_MOST_COLLECTIVES)
    unit_ns, unit = time_unit(shown["total_ns"].max())
    colour, places = colour_of("device_collectives"), list(range(len(shown)))
    looks = {
        "transfer": {"color": colour},
        "wait": {"color": colour, "pattern": {"shape": "/", "fgcolor": colour, "solidity": 0.4}},
    }
    names = {"transfer": "transfer", "wait": "waiting for other ranks"}
    bars = [
        {
            **{"type": "bar", "orientation": "h", "name": names[part], "marker": look},
            **{"y": places, "x": (shown[f"{part}_ns"] / unit_ns).tolist()},
            **{"hovertext": list(map(duration, shown[f"{part}_ns"])), "hoverinfo": "text+name"},
        }
        for part, look in looks.items()
        if shown[f"{part}_ns"].any()
    ]
    ticks = [label(shortened(name, _LABEL_WIDTH)) for name in shown.index]
    layout = {
        **{"barmode": "stack", "showlegend": True, "height": bars_height(len(shown) + 1)},
        "legend": dict(_LEGEND_OF_A_STACK),
        "xaxis": axis(f"Summed time ({unit})", fixedrange=True),
        "yaxis": names_axis(tickvals=places, ticktext=ticks, autorange="reversed", fixedrange=True),
    }
    note = f"The {len(shown)} largest of {len(sums):,}." if len(shown) < len(sums) else None
    return Chart("Collectives", bars, layout, note)


def diff_charts(diff: Diff) -> dict[str, Chart]:
    highest_ns = max(side.steps["duration_ns"].max() for side in (diff.base, diff.new))
    return {
        "change": _change(diff.table[diff.table["kind"] == CATEGORY]),
        "base_steps": _steps_chart(diff.base.steps, "Steps of the base run", highest_ns),
        "new_steps": _steps_chart(diff.new.steps, "Steps of the new run", highest_ns),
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
