"""Charts of one rank: its memory, its roofline, and a step's timeline for a notebook."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import cycle
from math import log10
from typing import Any

import numpy as np
import pandas as pd

from stepscope.hooks.declarations import DeviceSpec
from stepscope.reporting.charts.chart import (
    LEGEND_OF_A_STACK,
    NEUTRAL,
    WAITS,
    Chart,
    Json,
    axis,
    colour_of,
    hover,
    label,
    shades,
)
from stepscope.reporting.entities import Entity, Kind
from stepscope.reporting.timeline.layout import Piece
from stepscope.support.wording import counted, duration, percent, shortened, size_unit, time_unit

MOST_POOLS = 8
_STRETCHES = 600
_DASHES = ("solid", "dash", "dot", "dashdot")

_MOST_POINTS = 400
_ROOFLINE_KEY = (
    "A mark is one operator with one set of shapes. Its form tells the precision, and its area the "
    "time. A line is a roof: memory bandwidth bounds its slope, and the peak rate its top."
)
_OF_FURTHER_DEVICES = ("#d55e00", "#1fa882", "#a8437e", "#f0a530", "#7cc4f5", "#6b4f2a", "#7b8494")
_SYMBOLS = ("circle", "diamond", "square", "triangle-up", "cross", "x", "star", "pentagon")

_LABEL_WIDTH, _ROW_HEIGHT = 36, 16


def memory_chart(table: pd.DataFrame, where: str) -> Chart | None:
    if table.empty:
        return None
    table = table.assign(start_ns=table["start_ns"] - table["start_ns"].min())
    pools = [rows for _, rows in table.groupby(["device", "allocator"], dropna=False)]
    pools.sort(key=lambda rows: -rows["allocated_bytes"].max())
    span_ns = int(table["start_ns"].max())
    unit_ns, time_name = time_unit(span_ns)
    unit_bytes, size_name = size_unit(
        table[["allocated_bytes", "reserved_bytes"]].abs().max().max()
    )
    lines: list[Json] = []
    thinned = False
    for at, rows in enumerate(pools[:MOST_POOLS]):
        on_host = pd.isna(rows["device"].iloc[0])
        colour = shades(colour_of("host_compute" if on_host else "device_compute"), 3)[at // 4]
        for kind in ("allocated", "reserved"):
            levels = rows.dropna(subset=f"{kind}_bytes").rename(columns={f"{kind}_bytes": "level"})
            if levels.empty:
                continue
            changes = levels[levels["level"].diff().fillna(1) != 0]
            shown = _extremes(changes, span_ns)
            thinned |= len(shown) < len(changes)
            # The last level holds to the end.
            times, sizes = (
                [*shown["start_ns"], span_ns],
                [*shown["level"], levels["level"].iloc[-1]],
            )
            look = {"color": colour if kind == "allocated" else NEUTRAL, "dash": _DASHES[at % 4]}
            lines.append(
                {
                    **{
                        "type": "scatter",
                        "mode": "lines",
                        "name": label(f"{pool_name(rows)} {kind}"),
                    },
                    "x": (np.array(times) / unit_ns).tolist(),
                    "y": (np.array(sizes) / unit_bytes).tolist(),
                    "line": {"shape": "hv", "width": 1.5, **look},
                    "hovertemplate": f"%{{y:,.4~r}} {size_name} at %{{x:,.5~r}} {time_name}",
                }
            )
    layout = {
        "showlegend": True,
        "xaxis": axis(f"Time from the first memory event ({time_name})"),
        "yaxis": axis(f"Memory ({size_name})", rangemode="tozero"),
    }
    thinning = f"Thinned to the highest, lowest and last level in each of {_STRETCHES} stretches."
    largest = f"Only the {MOST_POOLS} largest of {len(pools)} pools are drawn."
    note = " ".join([thinning] * thinned + [largest] * (len(pools) > MOST_POOLS)) or None
    return Chart(
        "Memory over time", f"The level after each allocation and free{where}", lines, layout, note
    )


def pool_name(rows: pd.DataFrame) -> str:
    device, allocator = rows[["device", "allocator"]].iloc[0]
    if pd.isna(device):
        return str(allocator)
    return f"device {device}" + ("" if allocator == "device" else f" {allocator}")


def _extremes(changes: pd.DataFrame, span_ns: int) -> pd.DataFrame:
    """Thin the changes of a level to the highest, lowest and last in each stretch of time."""
    if len(changes) <= 3 * _STRETCHES:
        return changes
    levels = changes.groupby(changes["start_ns"] // (span_ns // _STRETCHES + 1))["level"]
    return changes[changes.index.isin([*levels.idxmax(), *levels.idxmin(), *levels.tail(1).index])]


def roofline_chart(
    table: pd.DataFrame, specs: Sequence[DeviceSpec], on_host: bool, over: str
) -> Chart | None:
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
        "legend": {**LEGEND_OF_A_STACK, "itemsizing": "constant", "itemwidth": 60},
        "xaxis": axis("Intensity (FLOP/byte)", range=[log10(left), log10(right)], **ticks),
        "yaxis": axis("Achieved (TFLOP/s)", range=[log10(low / 3), log10(high * 2)], **ticks),
    }
    cut, unplaced = len(shown) < len(placed), len(table) - len(placed)
    thinning = f"Thinned to the {len(shown):,} rows with the most time."
    unknown = f"Not drawn: {counted(unplaced, 'row')} with no FLOPs, or of unknown size."
    note = " ".join([_ROOFLINE_KEY, *[thinning] * cut, *[unknown] * bool(unplaced)])
    points, links = zip(*_points(shown, on_host), strict=True)
    return Chart("Roofline", over, [*points, *roofs], layout, note, links=links)


def _peaks(spec: DeviceSpec, shown: pd.DataFrame) -> list[tuple[str, float]]:
    """Return the name and TFLOP/s of the peak for each precision in use, or else the highest."""
    names, used = defaultdict(list), set(shown["precision"].dropna())
    for precision, tflops in spec.tflops.items():
        if precision in used or (
            used.isdisjoint(spec.tflops) and tflops == max(spec.tflops.values())
        ):
            names[tflops].append(precision.value)
    return [("/".join(names[tflops]), tflops) for tflops in sorted(names, reverse=True)]


def _points(shown: pd.DataFrame, on_host: bool) -> Iterator[tuple[Json, list[Entity]]]:
    """Yield the marks of each precision on each device, and their operators."""
    colour = colour_of("host_compute" if on_host else "device_compute")
    longest_ns = shown["time_ns"].max()
    precisions, devices = shown["precision"].fillna("unknown precision"), shown["device"].fillna(-1)
    symbols = dict(zip(precisions.unique(), cycle(_SYMBOLS), strict=False))
    colours = dict(
        zip(sorted(devices.unique()), cycle([colour, *_OF_FURTHER_DEVICES]), strict=False)
    )
    for (precision, device), rows in shown.groupby([precisions, devices], sort=False):
        size = 6 + 22 * np.sqrt(rows["time_ns"].to_numpy(np.float64) / longest_ns)
        name = f"{precision} on device {device}" if len(colours) > 1 else precision
        marks = {
            **{"type": "scatter", "mode": "markers", "name": name, "hoverinfo": "text"},
            **{"x": rows["intensity"].tolist(), "y": rows["tflops"].tolist()},
            "hovertext": list(map(_operator_hover, rows.to_dict("records"))),
            "marker": {
                **{"color": colours[device], "opacity": 0.65, "size": size.round(1).tolist()},
                **{"symbol": symbols[precision], "line": {"width": 0.5}},
            },
        }
        yield marks, [Entity(Kind.OPERATOR, one) for one in rows["name"].fillna("")]


def _operator_hover(row: dict[Any, Any]) -> str:
    name = row["name"] if pd.isna(row["input_shapes"]) else f"{row['name']} {row['input_shapes']}"
    share = [] if pd.isna(row["roof_share"]) else [f"{percent(row['roof_share'])} of the roof"]
    return hover(name, f"{duration(row['time_ns'])} in {counted(row['calls'], 'call')}", *share)


def timeline_chart(view: Piece, where: str) -> Chart:
    events, extent = view.events, view.extent
    heights = events.groupby("track")["row"].max().reindex(list(view.tracks)) + 1.5
    tops = heights.cumsum() - heights
    unit_ns, unit = time_unit(extent.to_ns - extent.from_ns)
    events = events.assign(
        y=events["track"].map(tops) + events["row"],
        length_ns=events["end_ns"] - events["start_ns"],
    )
    bars = [
        {
            **{"type": "bar", "orientation": "h", "name": category, "width": 0.9},
            **{"y": rows["y"].tolist(), "base": (rows["start_ns"] / unit_ns).tolist()},
            **{"x": (rows["length_ns"] / unit_ns).tolist(), "hoverinfo": "text"},
            "hovertext": _event_hovers(rows),
            "marker": {
                **{"color": colour_of(str(category)), "line": {"width": 0}},
                "opacity": 0.3 if category in WAITS else 1,
                "pattern": {"shape": ["/" if merged else "" for merged in rows["merged"]]},
            },
        }
        for category, rows in events.groupby(events["category"].fillna("no category"))
    ]
    names = [f"{one.plane} {one.name}".strip() for one in view.tracks.values()]
    layout = {
        **{"barmode": "overlay", "height": 160 + _ROW_HEIGHT * int(heights.sum())},
        "xaxis": axis(
            f"Time from the step's start ({unit})",
            range=[(one - extent.zero_ns) / unit_ns for one in (extent.from_ns, extent.to_ns)],
        ),
        "yaxis": axis(
            "",
            tickvals=tops.tolist(),
            ticktext=[label(shortened(name, _LABEL_WIDTH)) for name in names],
            **{"autorange": "reversed", "fixedrange": True, "showgrid": False, "zeroline": False},
        ),
    }
    return Chart(f"Step {extent.step}", f"Each event{where}", bars, layout, view.thinning)


def _event_hovers(rows: pd.DataFrame) -> list[str]:
    names = rows["name"].map({name: hover(name) for name in rows["name"].unique()})
    return (names + "<br>" + rows["length_ns"].map(duration)).tolist()
