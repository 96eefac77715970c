"""The `timelines` table: the events that stepscope derived from the recorded ones."""

import pandas as pd

from stepscope.hooks.analysis import Analysis
from stepscope.model.trace import Trace
from stepscope.support.pandas_versions import TEXT


def timelines(trace: Trace) -> pd.DataFrame:
    """Return every derived event. Stats become columns, null where a timeline lacks them."""
    events = trace.events
    lines = [(plane, line) for plane in trace.planes for line in plane.lines if line.derived]
    derived = events[events["line"].isin([line.id for _, line in lines])]
    table = pd.DataFrame(
        {
            "plane": derived["line"].map({line.id: plane.name for plane, line in lines}),
            "timeline": derived["line"].map({line.id: line.name for _, line in lines}),
            "level": derived["level"].astype("int64"),
            "name": derived["name"].astype(TEXT),
            "step": derived["step"],
            "start_ns": derived["start_ns"],
            "duration_ns": derived["end_ns"] - derived["start_ns"],
        }
    )
    stats = pd.DataFrame(trace.args(derived.index), index=derived.index, dtype=object)
    stats = stats.rename(columns={name: f"{name}_stat" for name in [*table.columns, "rank"]})
    return table.join(stats.convert_dtypes()).reset_index(drop=True)


TIMELINES = Analysis("timelines", "The events of derived timelines.", timelines, per_step=True)
