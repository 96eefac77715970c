"""Gives each event its step, and each step its window."""

import numpy as np
import pandas as pd

from stepscope.model.columns import has_role, ints, nullable, spans_of
from stepscope.model.step_details import MarkerKind
from stepscope.model.vocabulary import WORK_ROLES
from stepscope.pipeline.markers import Markers
from stepscope.timeline.spans import NO_LINK, Spans


def group_into_steps(events: pd.DataFrame, markers: Markers) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the events with `step`, and the steps with their windows.

    Device work belongs to the step in which it was launched. Work with no launch record
    belongs to the window in which it starts, and does not stretch that window.
    """
    spans, marks = spans_of(events), spans_of(markers.table)
    is_work = has_role(events, *WORK_ROLES)
    launch = ints(events, "launch")
    position = marks.containing(spans.start)
    if markers.kind == MarkerKind.DEVICE:
        stretches = is_work
    else:
        stretches = launch != NO_LINK
        position[stretches] = position[launch[stretches]]

    members = np.flatnonzero(stretches & (position != NO_LINK))
    end = marks.end.copy()
    np.maximum.at(end, position[members], spans.end[members])
    end = np.maximum.accumulate(end)
    start = np.maximum(marks.start, np.r_[marks.start[0], end[:-1]])

    unlinked = is_work & ~stretches
    position[unlinked] = Spans(start, end).containing(spans.start[unlinked])
    step = nullable(ints(markers.table, "step")[position], position == NO_LINK)
    return events.assign(step=step), markers.table.assign(start_ns=start, end_ns=end)
