"""Allocated and reserved memory over time."""

import numpy as np
import pandas as pd

from stepscope.output.charts.chart import Chart, Json, axis, label
from stepscope.output.charts.colours import NEUTRAL, colour_of, shades
from stepscope.wording import size_unit, time_unit

_MOST_POOLS = 8
_STRETCHES = 600
_DASHES = ("solid", "dash", "dot", "dashdot")


def memory_chart(table: pd.DataFrame) -> Chart | None:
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
    for at, rows in enumerate(pools[:_MOST_POOLS]):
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
                    **{"type": "scatter", "mode": "lines", "name": label(f"{_pool(rows)} {kind}")},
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
    largest = f"Only the {_MOST_POOLS} largest of {len(pools)} pools are drawn."
    note = " ".join([thinning] * thinned + [largest] * (len(pools) > _MOST_POOLS)) or None
    return Chart("Memory over time", lines, layout, note)


def _pool(rows: pd.DataFrame) -> str:
    device, allocator = rows[["device", "allocator"]].iloc[0]
    if pd.isna(device):
        return str(allocator)
    return f"device {device}" + ("" if allocator == "device" else f" {allocator}")


def _extremes(changes: pd.DataFrame, span_ns: int) -> pd.DataFrame:
    if len(changes) <= 3 * _STRETCHES:
        return changes
    levels = changes.groupby(changes["start_ns"] // (span_ns // _STRETCHES + 1))["level"]
    return changes[changes.index.isin([*levels.idxmax(), *levels.idxmin(), *levels.tail(1).index])]
