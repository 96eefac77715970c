"""The four operator pies."""

import pandas as pd

PIES = ("device_total", "device_self", "host_total", "host_self")


def slices(operators: pd.DataFrame, pie: str) -> pd.DataFrame:
    """Return the `name`, any `input_shapes` and the `time_ns` of a pie, summed over ranks.

    Steps and runtime calls are left out. Rows are positive, largest first.
    """
    keys = [column for column in ("name", "input_shapes") if column in operators]
    rows = operators[~operators["kind"].isin(["step", "runtime"])]
    table = rows.groupby(keys, dropna=False, as_index=False)[["calls", f"{pie}_ns"]].sum()
    table.columns = pd.Index([*keys, "calls", "time_ns"])
    table = table[table["time_ns"] > 0]
    return table.sort_values("time_ns", ascending=False, kind="stable", ignore_index=True)
