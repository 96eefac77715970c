"""What a rank's busy time is made of, for saying what bounds a step that has no finding."""

import numpy as np

from stepscope.advice.finders.subject import Subject, brief
from stepscope.analysis.idle_time import shows_cause
from stepscope.analysis.peaks import specs_of
from stepscope.model.columns import among, codes, has_role, ints_at
from stepscope.model.vocabulary import CATEGORIES, OPERATOR_ROLES, Role
from stepscope.spans.nesting import sum_by
from stepscope.support.frozen import frozen


@frozen
class Makeup:
    """`main` is what takes most of the compute time, in words, or nothing if that is not known."""

    main: str
    share: float
    profiler_share: float
    has_peaks: bool
    has_sync_records: bool


def makeup_of(subject: Subject) -> Makeup:
    """Find the largest family of kernels, or with no device the operator with most self time."""
    events, trace = subject.events, subject.trace
    if trace.devices:
        column, wording = "family", "{} kernels"
        counts = among(events, "type", CATEGORIES["device_compute"]) & has_role(events, Role.KERNEL)
    else:
        column, wording, counts = "name", "{}", has_role(events, *OPERATOR_ROLES)
    rows = np.flatnonzero(counts)
    time_ns = subject.spans.end[rows] - subject.spans.start[rows]
    if not trace.devices:
        time_ns -= sum_by(ints_at(events, "parent", rows), time_ns, len(events))[rows]
    rows, time_ns = (one[subject.in_steps[rows]] for one in (rows, time_ns))
    names = events[column].cat.categories
    sums = sum_by(codes(events, column)[rows].astype(np.int64), time_ns, len(names))
    main = wording.format(brief(str(names[int(sums.argmax())]))) if sums.any() else ""
    main = main.replace("_", " ") if trace.devices else main
    if (unknown_ns := time_ns.sum() - sums.sum()) > sums.max(initial=0):
        main, sums = "kernels of no known family", np.array([unknown_ns])
    return Makeup(
        main,
        sums.max(initial=0) / max(time_ns.sum(), 1),
        subject.time_of(shows_cause(trace, "profiler")) / max(subject.step_ns, 1),
        any(specs_of(trace, "", subject.scope.hooks).values()),
        bool(has_role(events, Role.SYNC_RECORD).any()),
    )
