"""The `Launch Summary` timeline, which vendors derive from their launch calls."""

import pandas as pd

from stepscope.model.columns import ints
from stepscope.model.trace import Trace
from stepscope.plugins.declarations import Timeline


def summarize_launches(trace: Trace, calls: "pd.Series[bool]") -> list[Timeline]:
    """Summarise, for each device and step, the marked rows of `trace.events` that launched work.

    An event spans its calls, and has their `count`, `longest_ns` and `mean_ns`. A call counts
    once, however many device events it launched.
    """
    events = trace.events
    work = events.loc[events["launch"] >= 0, ["device", "step", "launch"]].drop_duplicates()
    work = work[calls.to_numpy(bool)[ints(work, "launch")]]
    start_ns = ints(events, "start_ns")[ints(work, "launch")]
    end_ns = ints(events, "end_ns")[ints(work, "launch")]
    summary = (
        work.assign(start_ns=start_ns, end_ns=end_ns, duration_ns=end_ns - start_ns)
        .groupby(["device", "step"], as_index=False)
        .agg(
            start_ns=("start_ns", "min"),
            end_ns=("end_ns", "max"),
            count=("launch", "size"),
            longest_ns=("duration_ns", "max"),
            mean_ns=("duration_ns", "mean"),
        )
        .merge(trace.steps[["step", "name"]], on="step")
    )
    summary["mean_ns"] = summary["mean_ns"].round().astype("int64")
    return [
        Timeline("Launch Summary", int(rows["device"].iloc[0]), rows.drop(columns="device"))
        for _, rows in summary.groupby("device")
    ]
