"""The operator pies, as chart data or as bars."""

import json
from collections.abc import Mapping

import pandas as pd
from rich.console import Console

from stepscope.output.layout import plain, print_ranking

_DEFAULT_SLICES = 8
_COLUMNS = [{"type": "string", "name": "name"}, {"type": "number", "name": "value"}]


def pies_json(pies: Mapping[str, pd.DataFrame], top: int | None) -> bytes:
    charts = {f"{pie}_time": _chart(pie, slices.iloc[:top]) for pie, slices in pies.items()}
    return json.dumps(charts).encode() + b"\n"


def pies_table(pies: Mapping[str, pd.DataFrame], top: int | None) -> pd.DataFrame:
    """Stack the pies, for the formats that hold one table."""
    table = pd.concat([slices.iloc[:top].assign(pie=f"{pie}_time") for pie, slices in pies.items()])
    table.insert(0, "pie", table.pop("pie"))
    return table.reset_index(drop=True)


def print_pies(console: Console, pies: Mapping[str, pd.DataFrame], top: int | None) -> None:
    for number, (pie, slices) in enumerate(pies.items()):
        if number:
            console.print()
        if slices.empty:
            console.print(plain(_title(pie), "bold") + plain(": no operator has any.", "dim"))
        else:
            print_ranking(console, _title(pie), slices, top or _DEFAULT_SLICES)


def _title(pie: str) -> str:
    return f"{pie.replace('_', ' ').title()} Time"


def _chart(pie: str, slices: pd.DataFrame) -> dict[str, object] | None:
    if slices.empty:
        return None
    times = zip(slices["name"], slices["time_ns"].tolist(), strict=True)
    rows = [[name, time_ns / 1000] for name, time_ns in times]
    return {"title": f"{_title(pie)} (us)", "columns": _COLUMNS, "rows": rows}
