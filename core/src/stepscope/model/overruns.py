"""Device work whose recorded end lies far past the start of the next on its stream."""

import numpy as np
import pandas as pd

from stepscope.model.columns import has_role, ints, ints_at, present, texts_of
from stepscope.model.diagnostics import Diagnostic
from stepscope.model.trace import Trace
from stepscope.model.vocabulary import WORK_ROLES, Role
from stepscope.spans.nesting import outer_first
from stepscope.spans.sets import Ints, Mask, Spans
from stepscope.support.wording import shortened

# A kernel may start while the one before it drains. Real traces show up to 13 microseconds.
_NORMAL_NS = 20_000
_NORMAL_NS_AROUND_ANOTHER = 5_000


def overruns(trace: Trace) -> Mask:
    """Return which device events end far past the start of the next on their stream."""
    events = trace.shared_events
    found = np.zeros(len(events), bool)
    if trace.is_aggregated:
        return found
    has_id = present(events, "correlation")
    # Exempt a compiled loop, which holds its body, and a graph's branches, which share one id.
    rows = np.flatnonzero(has_role(events, *WORK_ROLES) & (has_id | ~present(events, "xla_op")))
    start_ns, end_ns, line = (ints_at(events, one, rows) for one in ("start_ns", "end_ns", "line"))
    order = outer_first(Spans(start_ns, -end_ns), line)  # by line, start and rising end
    rows, start_ns, end_ns, line = rows[order], start_ns[order], end_ns[order], line[order]
    correlation = ints_at(events, "correlation", rows)
    in_turn = (line[:-1] == line[1:]) & ~(has_id[rows[1:]] & (correlation[:-1] == correlation[1:]))
    outlasts = end_ns[:-1] > end_ns[1:]
    normal_ns = np.where(outlasts, _NORMAL_NS_AROUND_ANOTHER, _NORMAL_NS)
    found[rows[:-1]] = overlaps = in_turn & (end_ns[:-1] - start_ns[1:] > normal_ns)
    # A kernel that starts early still waits for the one ahead, and so ends after it.
    if len(at := np.flatnonzero(overlaps & ~outlasts)):
        found[rows[at]] = ~_are_allowed(trace, rows[at], rows[at + 1])
    return found


def overrun_warning(trace: Trace) -> Diagnostic:
    found = np.flatnonzero(overruns(trace))
    first = trace.shared_events["name"].take(found).unique()[:3] if len(found) else []
    names = ", ".join(shortened(name, 40) for name in first)
    return Diagnostic(
        "overrunning_work",
        len(found),
        f"Device events run far past the start of the next on their stream ({names}), so their "
        "ends are suspect. Busy time counts the overlap once, and the totals of their kernels and "
        "operators do not. The tables kernels and launches flag them.",
    )


def _are_allowed(trace: Trace, ahead: Ints, early: Ints) -> Mask:
    """Return for each pair whether the vendor lets `early` start before `ahead` has ended."""
    events = trace.shared_events
    call = texts_of(events, "name", ints(events, "launch")[early])
    launches = pd.DataFrame({"device": ints(events, "device")[early], "call": call})
    kinds = launches.groupby(list(launches), dropna=False, sort=False, observed=True)
    answers = [
        trace.may_start_early(device, None if pd.isna(name) else name)
        for device, name in kinds.head(1).itertuples(index=False)
    ]
    is_kernel = has_role(events, Role.KERNEL)
    allowed: Mask = np.array(answers, bool)[kinds.ngroup()] & is_kernel[ahead] & is_kernel[early]
    return allowed
