"""The finding `python` for a loop over a tensor's elements: many tiny operators in a row."""

import numpy as np

from stepscope.advice.evidence import Evidence
from stepscope.advice.finders.subject import Proposal, Subject
from stepscope.model.columns import among, has_role, ints_at, narrow_ints
from stepscope.model.remedies import Remedy
from stepscope.model.terms import Term
from stepscope.model.vocabulary import MATRIX_FAMILIES, Role
from stepscope.replay.changes import Change, Stretches
from stepscope.spans.nesting import climb, holds_at
from stepscope.spans.sets import NO_LINK, Ints

# No layer of a model has so many operators in a row that each take, with the next one's gap, less.
_MANY, _TINY_NS = 500, 200_000
_PICKING = 0.25  # the share of them that pick an element
_CAVEAT = "The profiler slows each call, so a run without it gains less."


def element_loop(subject: Subject, threads: Ints) -> tuple[float, Proposal] | None:
    """Propose to take out such runs. With a device, they are `launch_bound` or `host_sync`."""
    events, terms, parent = (
        subject.events,
        subject.trace.terms,
        narrow_ints(subject.events, "parent"),
    )
    if subject.trace.devices:
        return None
    is_operator, line = has_role(events, Role.OPERATOR), narrow_ints(events, "line")
    rows = np.flatnonzero(is_operator & subject.in_steps & np.isin(line, threads))
    rows = rows[~holds_at(is_operator, parent[rows])]
    if len(rows) < _MANY:
        return None
    rows = rows[np.lexsort((subject.spans.start[rows], line[rows]))]
    is_other = has_role(events, Role.DATA_LOADER) | terms.rows(events, Term.OPTIMISER_CALL)
    is_plain = terms.rows(events, Term.OWN_OPERATOR) & ~among(events, "family", MATRIX_FAMILIES)
    fits = is_plain[rows] & (climb(parent, is_other, rows) == NO_LINK)
    spans = subject.spans[rows]
    goes_on = fits[:-1] & fits[1:] & (spans.end[1:] - spans.end[:-1] < _TINY_NS)
    goes_on &= (np.diff(line[rows]) == 0) & (np.diff(ints_at(events, "step", rows)) == 0)
    change = np.diff(np.r_[0, goes_on, 0])
    first, last = np.flatnonzero(change > 0), np.flatnonzero(change < 0)
    picks = np.cumsum(terms.rows(events, Term.PICKS_AN_ELEMENT)[rows])
    is_loop = (last - first >= _MANY) & (picks[last] - picks[first] >= _PICKING * (last - first))
    first, last = first[is_loop], last[is_loop]
    runs = Stretches.through(subject.spans, rows[first], rows[last])
    time_ns = subject.a_step(runs.spans.covered_within(subject.windows).sum())
    if not subject.is_much(time_ns, in_turn=True):
        return None
    in_loop = rows[runs.spans.union().containing(spans.start) != NO_LINK]
    took, count = subject.in_words(time_ns), subject.count_of(in_loop)
    culprit = subject.culprit(in_loop)
    return time_ns, Proposal(
        "python",
        Evidence.of(
            f"A loop calls {count} tiny operators in a row, which takes {took}. "
            f"Most is in {culprit}.",
            *(took, count, culprit),
        ),
        Change(rows[:0], 0, stretches=runs),
        caveat=_CAVEAT,
        remedies=[Remedy.WHOLE_TENSORS],
        command="operators",
    )
