"""The operators under the device's roofs."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from math import log10
from typing import Any

import numpy as np
import pandas as pd

from stepscope.output.charts.chart import Chart, Json, axis, hover, label
from stepscope.output.charts.colours import NEUTRAL, colour_of
from stepscope.plugins.roofs import DeviceSpec
from stepscope.wording import counted, duration, percent

_MOST_POINTS = 400
_SYMBOLS = ("circle", "diamond", "square", "triangle-up", "cross", "x", "star", "pentagon")
_DASHES = ("solid", "dash", "dot", "dashdot")


def roofline_chart(table: pd.DataFrame, specs: Sequence[DeviceSpec], on_host: bool) -> Chart | None:
    placed = table[(table["intensity"] > 0) & (table["tflops"] > 0)]
    shown = placed.head(_MOST_POINTS)
    if shown.empty:
        return None
    peaks = [(spec, *peak) for spec in specs for peak in _peaks(spec, shown)]
    ridges = [1e3 * tflops / spec.bandwidth_gbps for spec, _, tflops in peaks]
    left, right = min(*shown["intensity"], 1) / 3, max(*shown["intensity"], *ridges, 1) * 3
    low, high = shown["tflops"].min(), max([*shown["tflops"], *(peak[2] for peak in peaks)])
    roofs = [
        {
            **{"type": "scatter", "mode": "lines", "hoverinfo": "name", "x": [left, ridge, right]},
            "y": [left * spec.bandwidth_gbps / 1e3, tflops, tflops],
            "name": label(f"{f'{spec.name} ' * (len(specs) > 1)}{name} roof, {tflops:,g} TFLOP/s"),
            "line": {"color": NEUTRAL, "width": 2, "dash": _DASHES[at % len(_DASHES)]},
        }
        for at, ((spec, name, tflops), ridge) in enumerate(zip(peaks, ridges, strict=True))
    ]
    ticks = {"type": "log", "dtick": 1, "exponentformat": "none"}
    layout = {
        **{"height": 420, "showlegend": True, "hovermode": "closest"},
        "xaxis": axis("Intensity (FLOP/byte)", range=[log10(left), log10(right)], **ticks),
        "yaxis": axis("Achieved (TFLOP/s)", range=[log10(low / 3), log10(high * 2)], **ticks),
    }
    cut, unplaced = len(shown) < len(placed), len(table) - len(placed)
    thinning = f"Thinned to the {len(shown):,} rows with the most time."
    unknown = f"Not drawn: {counted(unplaced, 'row')} with no FLOPs, or of unknown size."
    note = " ".join([thinning] * cut + [unknown] * bool(unplaced)) or None
    return Chart("Roofline", [*_points(shown, on_host), *roofs], layout, note)


def _peaks(spec: DeviceSpec, shown: pd.DataFrame) -> list[tuple[str, float]]:
    """Return those of the precisions in use, or else the highest."""
    names, used = defaultdict(list), set(shown["precision"].dropna())
    for precision, tflops in spec.tflops.items():
        if precision in used or (
            used.isdisjoint(spec.tflops) and tflops == max(spec.tflops.values())
        ):
            names[tflops].append(precision.value)
    return [("/".join(names[tflops]), tflops) for tflops in sorted(names, reverse=True)]


def _points(shown: pd.DataFrame, on_host: bool) -> Iterator[Json]:
    colour = colour_of("host_compute" if on_host else "device_compute")
    longest_ns = shown["time_ns"].max()
    groups = shown.groupby(shown["precision"].fillna("unknown precision"), sort=False)
    for at, (precision, rows) in enumerate(groups):
        size = 6 + 22 * np.sqrt(rows["time_ns"].to_numpy(np.float64) / longest_ns)
        yield {
            **{"type": "scatter", "mode": "markers", "name": precision, "hoverinfo": "text"},
            **{"x": rows["intensity"].tolist(), "y": rows["tflops"].tolist()},
            "hovertext": list(map(_described, rows.to_dict("records"))),
            "marker": {
                **{"color": colour, "opacity": 0.65, "size": size.round(1).tolist()},
                **{"symbol": _SYMBOLS[at % len(_SYMBOLS)], "line": {"width": 0.5}},
            },
        }


def _described(row: dict[Any, Any]) -> str:
    name = row["name"] if pd.isna(row["input_shapes"]) else f"{row['name']} {row['input_shapes']}"
    share = [] if pd.isna(row["roof_share"]) else [f"{percent(row['roof_share'])} of the roof"]
    return hover(name, f"{duration(row['time_ns'])} in {counted(row['calls'], 'call')}", *share)
