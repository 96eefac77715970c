"""Leaves the backlog out of the first step: device work that was queued before the recording.

The trace lacks that work, so it shows only as a long wait before a stream's first recorded work.
"""

import numpy as np
import pandas as pd

from stepscope.model.columns import has_role, ints, ints_at, present, spans_of
from stepscope.model.diagnostics import Diagnostic
from stepscope.model.links import final_launches
from stepscope.model.vocabulary import WORK_ROLES, Role
from stepscope.spans.sets import NO_LINK, Ints, Spans
from stepscope.support.wording import duration

_LONG_WAIT_NS = 1_000_000
# During a backlog, side streams may compute for this share of the wait. A wait under this share
# of the step so far is more likely a slow start than the end of a backlog.
_LITTLE = 0.1
_NO_STEP = np.iinfo(np.int64).min


def without_backlog(events: pd.DataFrame, steps: pd.DataFrame) -> tuple[pd.DataFrame, Diagnostic]:
    """Start the first step that launches work where the backlog ends, if there is one."""
    windows, left_out_ns = spans_of(steps), 0
    start_ns = windows.start.copy()
    work = np.flatnonzero(has_role(events, *WORK_ROLES, Role.CONTEXT) & present(events, "device"))
    launching = ints_at(events, "step", work[ints_at(events, "launch", work) != NO_LINK], _NO_STEP)
    for first in np.flatnonzero(np.isin(ints(steps, "step"), pd.unique(launching)))[:1]:
        ends_ns = _ends_of_backlogs(events, work, windows[first:])
        left_out_ns = int(ends_ns.max(initial=start_ns[first]) - start_ns[first])
        start_ns[first] += left_out_ns
    return steps.assign(start_ns=start_ns), Diagnostic(
        "backlog",
        left_out_ns > 0,
        f"The first {duration(left_out_ns)} are left out of the first step. Its work was launched "
        "and waited that long while the device showed nothing, so the device was still busy with "
        "work from before the recording.",
        warning=False,
    )


def _ends_of_backlogs(events: pd.DataFrame, work: Ints, windows: Spans) -> Ints:
    """Return when each stream's first work started, where it had waited behind a backlog."""
    spans, (begun_ns, ended_ns) = spans_of(events), (windows.start[0], windows.end[0])
    early = work[spans.start[work] < ended_ns]
    rows, waits = _waits(events, early, begun_ns)
    waits = waits[np.sort(np.unique(ints_at(events, "line", rows), return_index=True)[1])]
    waits = waits[waits.end - waits.start > _LONG_WAIT_NS]
    if not len(waits):
        return waits.end

    overhead = spans[has_role(events, Role.OVERHEAD) & present(events, "type")]
    waited_ns = waits.end - waits.start - overhead.covered_within(waits)
    so_far = Spans(np.full(len(waits), begun_ns), waits.end)
    computed_ns = spans[early[has_role(events, Role.KERNEL)[early]]].covered_within(so_far)
    drained_ns = spans.end[has_role(events, Role.DEVICE_SYNC)].min(initial=ended_ns)
    is_backlog = (waited_ns > _LONG_WAIT_NS) & (drained_ns > waits.end - _LONG_WAIT_NS)
    is_backlog &= computed_ns <= _LITTLE * waited_ns
    is_backlog &= waited_ns >= _LITTLE * (so_far.end - so_far.start)
    is_backlog &= waited_ns > 2 * _usual_wait_ns(events, work, windows[1:])
    found: Ints = waits.end[is_backlog]
    return found


def _waits(events: pd.DataFrame, work: Ints, begun_ns: int) -> tuple[Ints, Spans]:
    """Return the work by start, and each one's wait after its launch call with no device busy."""
    spans = spans_of(events)
    work = work[np.argsort(spans.start[work], kind="stable")]
    launch, start_ns = final_launches(events)[work], spans.start[work]
    shown_ns = np.maximum.accumulate(np.append(begun_ns, spans.end[work]))[:-1]
    since_ns = np.where(launch == NO_LINK, start_ns, np.maximum(spans.end[launch], shown_ns))
    return work, Spans(np.minimum(since_ns, start_ns), start_ns)


def _usual_wait_ns(events: pd.DataFrame, work: Ints, later: Spans) -> float:
    """Return the median of the later steps' longest waits. A wait that recurs is no backlog."""
    if not len(later):
        return 0
    _, waits = _waits(events, work, later.start[0])
    longest_ns = np.zeros(len(later) + 1, np.int64)
    np.maximum.at(longest_ns, later.containing(waits.end), waits.end - waits.start)
    return float(np.median(longest_ns[:-1]))
