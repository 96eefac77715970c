"""Charts of a job: its ranks by steps, its collectives, and a pipeline's schedule."""

import numpy as np
import pandas as pd

from stepscope.reporting.charts.chart import (
    LEGEND_OF_A_STACK,
    REST,
    WAITS,
    Chart,
    Json,
    axis,
    bars_height,
    colour_of,
    hover,
    label,
    names_axis,
)
from stepscope.reporting.charts.steps import runs_of
from stepscope.reporting.entities import Entity, Kind, rank_entity, step_entity
from stepscope.reporting.timeline.layout import Piece
from stepscope.reporting.timeline.tracks import Tier
from stepscope.support.pandas_versions import TEXT
from stepscope.support.wording import duration, shortened, time_unit

_MOST_CELLS, _MOST_STEPS = 40_000, 400
# From nearly clear to opaque, so that more is stronger on a light page and on a dark one.
_SCALE = [[0, "rgba(128,136,150,0.14)"], [1, "rgba(124,77,255,1)"]]
# The scale spans at least this share of a step, so that noise stays pale.
_LEAST_SPAN = 0.25
_MOST_COLLECTIVES, _LABEL_WIDTH = 10, 28


def delays_chart(lateness: pd.DataFrame) -> Chart | None:
    return _heat_map(lateness, "delay_caused_ns", "Delay caused", "Delay", 0)


def step_times_chart(windows: pd.DataFrame) -> Chart | None:
    return _heat_map(windows, "duration_ns", "Step time", "Step time", windows["duration_ns"].min())


def _heat_map(
    table: pd.DataFrame, column: str, title: str, measure: str, least_ns: int
) -> Chart | None:
    """Return a map of `column` by `rank` and `step`. A pair with no row stays empty."""
    if table.empty:
        return None
    cells = table.pivot(index="step", columns="rank", values=column).astype("float64")
    run, length = runs_of(cells.index, min(_MOST_STEPS, max(_MOST_CELLS // cells.shape[1], 1)))
    cells = cells.groupby(run, sort=False).max()
    most_ns = max(cells.max().max(), least_ns + _LEAST_SPAN * table["duration_ns"].median())
    unit_ns, unit = time_unit(most_ns)
    down, across, ranks = "Step", "Rank", list(map(rank_entity, cells.columns.to_numpy()))
    steps = cells.index.tolist()
    if cells.shape[0] >= cells.shape[1]:  # the longer side goes across
        cells, down, across = cells.T, across, down
    values = (cells / unit_ns).round(3).to_numpy()
    grid = {
        **{"type": "heatmap", "z": np.where(np.isnan(values), None, values).tolist()},  # type: ignore[call-overload]
        **{"x": cells.columns.astype(TEXT).tolist(), "y": cells.index.astype(TEXT).tolist()},
        **{"colorscale": _SCALE, "zmin": least_ns / unit_ns, "zmax": most_ns / unit_ns},
        **dict.fromkeys(["xgap", "ygap"], 2 if max(cells.shape) <= 64 else 0),
        "colorbar": {
            **{"title": {"text": f"{measure} ({unit})", "side": "right"}},
            **{"thickness": 10, "outlinewidth": 0},
        },
        "hoverongaps": False,
        "hovertemplate": f"{across} %{{x}}, {down.lower()} %{{y}}: %{{z}} {unit}<extra></extra>",
    }
    layout = {
        "height": min(max(bars_height(len(cells)), 220), 520),
        "xaxis": names_axis(f"{across} (number)", nticks=16),
        "yaxis": names_axis(f"{down} (number)", autorange="reversed", nticks=16),
    }
    note = f"The scale spans at least {_LEAST_SPAN:.0%} of a step, so a balanced job stays pale."
    note += f" Thinned: each cell is the largest of {length:,} steps." if length > 1 else ""
    over = "A cell is one step of one rank"
    return Chart(
        title,
        over,
        [grid],
        layout,
        note,
        links=[ranks],
        links_by=int(across == "Rank"),
        steps=steps,
    )


def collectives_chart(table: pd.DataFrame, over: str) -> Chart | None:
    if table.empty:
        return None
    sums = table.groupby("name")[["total_ns", "transfer_ns", "wait_ns", "unknown_ns"]].sum()
    shown = sums.sort_values("total_ns", ascending=False, kind="stable").head(_MOST_COLLECTIVES)
    unit_ns, unit = time_unit(shown["total_ns"].max())
    colour, places = colour_of("device_collectives"), list(range(len(shown)))
    looks = {
        "transfer": {"color": colour},
        "wait": {"color": colour, "pattern": {"shape": "/", "fgcolor": colour, "solidity": 0.4}},
        "unknown": {"color": REST},
    }
    names = {"transfer": "transfer", "wait": "waiting for other ranks", "unknown": "not known"}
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
        "legend": dict(LEGEND_OF_A_STACK),
        "xaxis": axis(f"Summed time ({unit})", fixedrange=True),
        "yaxis": names_axis(tickvals=places, ticktext=ticks, autorange="reversed", fixedrange=True),
    }
    note = f"The {len(shown)} largest of {len(sums):,}." if len(shown) < len(sums) else None
    links = [[Entity(Kind.COLLECTIVE, name) for name in shown.index]] * len(bars)
    return Chart("Time in collectives", over, bars, layout, note, links=links)


def schedule_chart(piece: Piece) -> Chart | None:
    stages = {at: one.name for at, one in piece.tracks.items() if one.tier == Tier.SCHEDULE}
    events, extent = piece.events[piece.events["track"].isin(list(stages))], piece.extent
    if events.empty:
        return None
    unit_ns, unit = time_unit(extent.to_ns - extent.from_ns)
    events = events.assign(length_ns=events["end_ns"] - events["start_ns"])
    bars: list[Json] = [
        {
            **{"type": "bar", "orientation": "h", "name": action, "hoverinfo": "text"},
            **{
                "y": rows["track"].map(stages).tolist(),
                "x": (rows["length_ns"] / unit_ns).tolist(),
            },
            "base": (rows["start_ns"] / unit_ns).tolist(),
            "text": [name.removeprefix(str(action)).strip() for name in rows["name"]],
            **{"textposition": "inside", "insidetextanchor": "middle", "textangle": 0},
            "hovertext": list(map(hover, rows["name"], map(duration, rows["length_ns"]))),
            "marker": {
                "color": REST if action in WAITS else colour_of(str(action)),
                "line": {"color": "white", "width": 0 if action in WAITS else 0.5},
            },
        }
        for action, rows in events.groupby("category")
    ]
    ends = [(one - extent.zero_ns) / unit_ns for one in (extent.from_ns, extent.to_ns)]
    order = {"categoryorder": "array", "categoryarray": list(stages.values())}
    layout = {
        **{"barmode": "overlay", "showlegend": True, "height": bars_height(len(stages) + 1)},
        **{"legend": dict(LEGEND_OF_A_STACK), "uniformtext": {"mode": "hide", "minsize": 9}},
        "xaxis": axis(f"Time ({unit})", range=ends),
        "yaxis": names_axis("", autorange="reversed", fixedrange=True, **order),
    }
    over = f"Step {extent.step}, with each microbatch's number"
    note = "Thinned: short actions are merged." if events["merged"].any() else None
    links = [[step_entity(extent.step)] * len(one["x"]) for one in bars]
    return Chart("Schedule", over, bars, layout, note, links=links)
