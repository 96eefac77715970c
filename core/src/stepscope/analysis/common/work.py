"""The device's work, and where it ran."""

import pandas as pd

from stepscope.model.columns import has_role, ints
from stepscope.model.trace import Trace
from stepscope.model.vocabulary import WORK_ROLES

_COLUMNS = ["name", "role", "type", "family", "precision", "device", "step", "launch", "record"]


def work_of(trace: Trace, *more: str) -> pd.DataFrame:
    """Return the work by row, with its `duration_ns`, and with those of `more` that exist.

    Where a file names no stream, the line's own id stands for it.
    """
    events = trace.events
    columns = [
        *_COLUMNS,
        "start_ns",
        "end_ns",
        "line",
        "stream",
        *filter(events.__contains__, more),
    ]
    work = events.loc[has_role(events, *WORK_ROLES), columns]
    work["duration_ns"] = ints(work, "end_ns") - ints(work, "start_ns")
    if not work["stream"].hasnans:
        return work
    own_ids = {
        line.id: line.thread if isinstance(line.thread, int) and abs(line.thread) < 2**63 else None
        for plane in trace.planes
        for line in plane.lines
    }
    of_line = pd.Series(own_ids, dtype="Int64").reindex(ints(work, "line")).set_axis(work.index)
    return work.assign(stream=work["stream"].fillna(of_line))
