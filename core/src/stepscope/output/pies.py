"""The operator pies, as chart data or as bars."""

import json
from collections.abc import Mapping

import pandas as pd
from rich.console import Console

from stepscope.output.layout import plain, print_ranking, say
from stepscope.output.picking import Picking, none_matches
from stepscope.support.wording import duration

_DEFAULT_SLICES = 8
_COLUMNS = [{"type": "string", "name": "name"}, {"type": "number", "name": "value"}]


def pies_json(pies: Mapping[str, pd.DataFrame], picking: Picking) -> bytes:
    charts = {f"{pie}_time": _chart(pie, picking.rows(slices)) for pie, slices in pies.items()}
    return json.dumps(charts).encode() + b"\n"


def pies_table(pies: Mapping[str, pd.DataFrame], picking: Picking) -> pd.DataFrame:
    """Stack the pies, for the formats that hold one table."""
    table = pd.concat(
        [picking.rows(slices).assign(pie=f"{pie}_time") for pie, slices in pies.items()]
    )
    table.insert(0, "pie", table.pop("pie"))
    return table.reset_index(drop=True)


def print_pies(
    console: Console, pies: Mapping[str, pd.DataFrame], picking: Picking, over: str
) -> None:
    """Print each pie that has slices. `over` says what their times are of."""
    picked = {pie: picking.matching(rows) for pie, rows in pies.items()}
    for number, pie in enumerate(shown := [pie for pie, rows in picked.items() if len(rows)]):
        if number:
            console.print()
        top, total_ns = picking.top or _DEFAULT_SLICES, pies[pie]["time_ns"].sum()
        # Total times count a nested operator again, so their sum is no real time.
        own = f"{duration(picked[pie]['time_ns'].sum())} {over}" if "self" in pie else over
        print_ranking(console, _title(pie), picked[pie], top, own, total_ns)
    if not shown:
        rows = max(map(len, pies.values()))
        say(console, plain(none_matches(rows) if rows else "No operator has any time."))


def _title(pie: str) -> str:
    return f"{pie.replace('_', ' ').title()} Time"


def _chart(pie: str, slices: pd.DataFrame) -> dict[str, object] | None:
    if slices.empty:
        return None
    times = zip(slices["name"], slices["time_ns"].tolist(), strict=True)
    rows = [[name, time_ns / 1000] for name, time_ns in times]
    return {"title": f"{_title(pie)} (us)", "columns": _COLUMNS, "rows": rows}
