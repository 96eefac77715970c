"""Charts of a job: ranks by steps, and the collectives."""

import numpy as np
import pandas as pd

from stepscope.output.charts.chart import Chart, axis, bars_height, label, names_axis
from stepscope.output.charts.colours import colour_of
from stepscope.output.charts.steps import runs_of
from stepscope.wording import duration, shortened, time_unit

_MOST_CELLS, _MOST_STEPS = 40_000, 400
_MOST_COLLECTIVES, _LABEL_WIDTH = 10, 28
# From nearly clear to opaque, so that more is stronger on a light page and on a dark one.
_SCALE = [[0, "rgba(128,136,150,0.14)"], [1, "rgba(124,77,255,1)"]]


def heat_map(table: pd.DataFrame, column: str, title: str, measure: str) -> Chart | None:
    """`table` has a row for each `rank` and `step`. A cell without one stays empty."""
    if table.empty:
        return None
    cells = table.pivot(index="step", columns="rank", values=column).astype("float64")
    run, length = runs_of(cells.index, min(_MOST_STEPS, max(_MOST_CELLS // cells.shape[1], 1)))
    cells = cells.groupby(run, sort=False).max()
    unit_ns, unit = time_unit(cells.max().max())
    down, across = "Step", "Rank"
    if cells.shape[0] >= cells.shape[1]:  # the longer side goes across
        cells, down, across = cells.T, across, down
    values = (cells / unit_ns).round(3).to_numpy()
    grid = {
        **{"type": "heatmap", "z": np.where(np.isnan(values), None, values).tolist()},  # type: ignore[call-overload]
        **{"x": cells.columns.astype("str").tolist(), "y": cells.index.astype("str").tolist()},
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
    shown = sums.nlargest(_MOST_COLLECTIVES, "total_ns")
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
        "legend": {"orientation": "h", "y": 1.02, "yanchor": "bottom", "traceorder": "normal"},
        "xaxis": axis(f"Summed time ({unit})", fixedrange=True),
        "yaxis": names_axis(tickvals=places, ticktext=ticks, autorange="reversed", fixedrange=True),
    }
    note = f"The {len(shown)} largest of {len(sums):,}." if len(shown) < len(sums) else None
    return Chart("Collectives", bars, layout, note)
