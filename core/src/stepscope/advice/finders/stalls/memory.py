"""The findings `allocation` and `gc`: the host stops to manage memory."""

import numpy as np

from stepscope.advice.evidence import Evidence
from stepscope.advice.finders.stalls.set_up import by_meaning, in_set_up
from stepscope.advice.finders.stalls.warm_up import spread
from stepscope.advice.finders.subject import Proposal, Subject
from stepscope.analysis.idle_time import shows_cause
from stepscope.model.columns import has_role
from stepscope.model.remedies import Remedy
from stepscope.model.terms import Term
from stepscope.model.vocabulary import Role
from stepscope.replay.changes import Change
from stepscope.spans.sets import Mask
from stepscope.support.wording import duration

_ONE_STEP = "The trace has one step, so it cannot tell whether this recurs or is warm-up."


def _steady(subject: Subject, cause: str) -> Mask | None:
    """Return the events of a cause that are no part of set-up, if they take much time."""
    chosen = shows_cause(subject.trace, cause) & ~has_role(subject.events, Role.CONTEXT)
    if not (chosen.any() and subject.is_much(subject.time_of(chosen), in_turn=True)):
        return None
    chosen &= ~in_set_up(subject)
    return chosen if subject.is_much(subject.time_of(chosen), in_turn=True) else None


def _command(subject: Subject) -> str:
    return "gaps" if subject.trace.devices else "critical-path"


def allocation(subject: Subject) -> Proposal | None:
    """Propose to take out the runtime's allocations and frees, which also wait for the device."""
    if (chosen := _steady(subject, "allocation")) is None:
        return None
    rows, is_free = np.flatnonzero(chosen), has_role(subject.events, Role.FREE)
    time_ns, frees = subject.time_of(rows), subject.time_of(chosen & is_free) > 0
    kinds = by_meaning(
        subject.trace, Term.MEMORY_CALL, np.flatnonzero(shows_cause(subject.trace, "allocation"))
    )
    if 2 * subject.time_of(np.intersect1d(kinds.get("pinned", rows[:0]), rows)) > time_ns:
        story = Evidence.of("It is pinned memory of the host", cause="pinned")
        remedies = [Remedy.REUSE_PINNED]
    else:
        story = Evidence.of("None of them frees, so the memory grows", cause="growth")
        if frees:
            some = subject.count_of(chosen & is_free, "frees")
            text = f"Memory goes back to the runtime in {some} of them"
            story = Evidence.of(text, some, cause="freeing")
        remedies = [Remedy.REUSE_MEMORY if frees else Remedy.STEADY_MEMORY]
        remedies += [Remedy.GROWING_POOL] * ("pool" not in kinds)
    took, count = subject.in_words(time_ns), subject.count_of(chosen)
    when, culprit = spread(subject, rows), subject.culprit(chosen)
    evidence = Evidence.of(
        f"Calls that allocate or free through the runtime, {count} a step, take {took}{when}. "
        f"{story}. Most is in {culprit}.",
        *(took, count, when, story, culprit),
    )
    return Proposal(
        "allocation",
        evidence,
        Change(rows, 0, unblocks=True),
        caveat=_ONE_STEP if len(subject.trace.shared_steps) == 1 else "",
        remedies=remedies,
        command=_command(subject),
    )


def collection(subject: Subject) -> Proposal | None:
    """Propose to take out garbage collection, whether Python or the program starts it."""
    if (chosen := _steady(subject, "gc")) is None:
        return None
    rows, time_ns = np.flatnonzero(chosen), subject.time_of(chosen)
    asked = by_meaning(subject.trace, Term.COLLECTOR_CALL, rows).get("asked", rows[:0])
    is_asked = 2 * subject.time_of(asked) > time_ns

    pauses = subject.spans[rows].union().split_by(subject.windows)[0]
    longest_ns = float((pauses.end - pauses.start).max())
    took, when, culprit = subject.in_words(time_ns), spread(subject, rows), subject.culprit(chosen)
    evidence = Evidence.of(
        f"Garbage collection takes {took}{when}, and the longest pause is {duration(longest_ns)}. "
        f"{'The program asks for it. ' * is_asked}Most is in {culprit}.",
        *(took, when, culprit),
        longest_ns=longest_ns,
        is_explicit=is_asked,
    )
    return Proposal(
        "gc",
        evidence,
        Change(rows, 0, unblocks=True),
        remedies=[Remedy.COLLECT_LESS if is_asked else Remedy.FREEZE_COLLECTOR],
        command=_command(subject),
    )
