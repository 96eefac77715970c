"""The `kernels` table."""

import pandas as pd

from stepscope.model.columns import has_role, weights
from stepscope.model.trace import Trace
from stepscope.model.vocabulary import Role
from stepscope.plugins.declarations import Analysis


def kernels(trace: Trace) -> pd.DataFrame:
    """Return the calls and time of each kernel name. Copies and fills are not kernels.

    A name can inherit different families and precisions from its operators. It is listed with
    those that account for most of its time.
    """
    events = trace.events
    found = events.loc[has_role(events, Role.KERNEL), ["name", "family", "precision"]]
    found["total_ns"] = (events["end_ns"] - events["start_ns"]).loc[found.index]
    found["calls"] = weights(events)[found.index].astype("int64")
    table = found.groupby("name").agg(calls=("calls", "sum"), total_ns=("total_ns", "sum"))
    for column in ("precision", "family"):
        time_ns = found.groupby(["name", column], as_index=False)[["total_ns"]].sum()
        main = time_ns.sort_values("total_ns", kind="stable").drop_duplicates("name", keep="last")
        table.insert(0, column, main.set_index("name")[column].astype("str"))
    table["mean_ns"] = (table["total_ns"] / table["calls"]).round().astype("int64")
    return table.reset_index().astype({"name": "str"})


def _largest_first(table: pd.DataFrame) -> pd.DataFrame:
    return table.sort_values(["total_ns", "name", "rank"], ascending=[False, True, True])


KERNELS = Analysis("kernels", "Time by kernel, with its family.", kernels, combine=_largest_first)
