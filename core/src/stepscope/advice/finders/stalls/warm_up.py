"""The finding `warm_up`: the recording holds costs that only the first calls pay."""

import numpy as np

from stepscope.advice.evidence import Evidence
from stepscope.advice.finders.stalls.set_up import (
    CAPTURE,
    GROWTH,
    TUNING,
    SetUp,
    launched_in,
    set_up_of,
)
from stepscope.advice.finders.subject import LEAST_SHARE, Proposal, Subject
from stepscope.model.columns import has_role, ints, narrow_ints
from stepscope.model.compiling import lie_within
from stepscope.model.remedies import Remedy
from stepscope.model.vocabulary import CALL_ROLES, KERNEL_LAUNCH_ROLES, SYNC_ROLES, Role
from stepscope.replay.changes import Change
from stepscope.spans.nesting import furthest_from, sum_by
from stepscope.spans.sets import Ints
from stepscope.support.wording import duration

# The kinds of recorded cost. A plugin's own kind stands for itself.
_COSTS = {
    "loading": "loading modules and kernels",
    "context": "making the context and library handles",
    "import": "importing Python modules",
    "workers": "starting the loader's workers",
    TUNING: "timing kernels to choose the fastest",
    CAPTURE: "capturing graphs",
    GROWTH: "the allocator's first growth",
}
# The slow first calls, by the first of these roles that fits. The trace does not show their cause.
_SLOW_CALLS = {
    "first_launches": ("slow first launches of kernels", KERNEL_LAUNCH_ROLES),
    "first_runtime_calls": ("slow first calls into the runtime", CALL_ROLES),
    "first_batch": ("the loader's first batch", (Role.DATA_LOADER,)),
    "first_calls": ("first calls that are far slower than later ones", tuple(Role)),
}
_WORDS = _COSTS | {kind: words for kind, (words, _) in _SLOW_CALLS.items()}
_NAMED_PARTS = 3
# Each distinct factor costs the replay a pass, so calls that shrink about alike share one.
_FACTORS = 4
_INFERRED = (
    "The trace does not say why these calls stalled. A first call often loads code or makes a "
    "context or a handle, but a busy machine can stall any call."
)
_NOT_RUN = "A capture runs no kernels, so the trace may not show how long a replay takes."


def warm_up(subject: Subject) -> Proposal | None:
    """Propose to take out the first-call costs, and to make slow first calls as fast as later."""
    set_up = set_up_of(subject)
    if not len(set_up.warm_up) or not subject.is_much(
        subject.time_of(set_up.warm_up), in_turn=True
    ):
        return None
    rows = np.concatenate([set_up.slow.rows[:0], *set_up.costs.values()])
    tuning = set_up.costs.get(TUNING, rows[:0])
    # A search runs its candidates, and waits for each.
    gone = np.r_[rows, launched_in(subject, tuning)]
    changes = [Change(gone, 0, set_up.compiles, unblocks=True)] if len(gone) else []
    changes += [_as_fast_as_later(subject, set_up, rows)] if len(set_up.slow.rows) else []
    parts = _parts(subject, set_up)
    if not subject.is_much(sum(time_ns for time_ns, _ in parts.values()), in_turn=True):
        return None
    steady, largest = steady_steps(subject), max(parts, key=lambda one: parts[one][0])
    is_capture = largest == CAPTURE and not steady.text
    return Proposal(
        "warm_up",
        _evidence(subject, set_up, parts) + steady,
        changes[0],
        also=changes[1:],
        names_also=True,
        upper_bound=False,
        caveat=_INFERRED if largest in _SLOW_CALLS else _NOT_RUN * is_capture,
        remedies=[Remedy.RECORD_REPLAYS if is_capture else Remedy.RECORD_WARM],
        command="steps" if steady.text else "critical-path",
    )


def _as_fast_as_later(subject: Subject, set_up: SetUp, recorded: Ints) -> Change:
    """Shrink the outermost slow calls by the excess of all in them. Other causes are spared."""
    events, spans, slow = subject.events, subject.spans, set_up.slow
    is_slow = np.zeros(len(events), bool)
    is_slow[slow.rows] = True
    rows, outer = np.unique(
        furthest_from(narrow_ints(events, "parent"), is_slow, slow.rows), return_inverse=True
    )
    waits = np.flatnonzero(has_role(events, *SYNC_ROLES, Role.BLOCKING_COPY, Role.OVERHEAD))
    waits = waits[lie_within(events, narrow_ints(events, "parent")[waits], rows)]
    spared = np.r_[set_up.compiles, recorded, waits]
    excess_ns = sum_by(outer, slow.excess_ns, len(rows))
    whole_ns = (spans.end - spans.start)[rows] - spans[spared].covered_within(spans[rows])
    whole_ns = np.maximum(whole_ns, excess_ns)
    group = (_FACTORS * excess_ns / whole_ns).astype(np.int64).clip(max=_FACTORS - 1)
    lost_ns, of_ns = (sum_by(group, one, _FACTORS)[group] for one in (excess_ns, whole_ns))
    return Change(rows, 1 - lost_ns / of_ns, spared)


def _parts(subject: Subject, set_up: SetUp) -> dict[str, tuple[float, Ints]]:
    """Return each kind of cost, with its time in the mean step and its events."""
    spans, slow, found = subject.spans, set_up.slow, {}
    for kind, rows in set_up.costs.items():
        found[kind] = subject.time_of(rows), rows
    left = subject.windows.covered_within(spans[slow.rows]) > 0
    own = subject.events[["role"]].take(slow.rows)
    for kind, (_, roles) in _SLOW_CALLS.items():
        chosen = left & has_role(own, *roles)
        left &= ~chosen
        # Threads that stall together lose the time once.
        time_ns = subject.a_step(slow.excess_ns[chosen].sum())
        found[kind] = min(time_ns, subject.time_of(slow.rows[chosen])), slow.rows[chosen]
    return {kind: part for kind, part in found.items() if part[0] > 0}


def _evidence(subject: Subject, set_up: SetUp, parts: dict[str, tuple[float, Ints]]) -> Evidence:
    order = sorted(parts, key=lambda kind: -parts[kind][0])
    total_ns = min(sum(one for one, _ in parts.values()), subject.time_of(set_up.warm_up))
    notable = [one for one in order[1:_NAMED_PARTS] if parts[one][0] >= LEAST_SHARE * total_ns]
    named = [
        Evidence.of(
            f"{duration(parts[kind][0])} for " * bool(notable) + _WORDS.get(kind, kind),
            kind=kind,
            time_ns=parts[kind][0],
        )
        for kind in (order[0], *notable)
    ]
    took, when = subject.in_words(total_ns), spread(subject, set_up.warm_up)
    worst = _worst(subject, set_up, parts[order[0]][1])
    return Evidence.of(
        f"First-call costs take {took}{when}: {', '.join(map(str, named))}. {worst}",
        *(took, when, worst),
        parts=[one.facts for one in named],
    )


def _worst(subject: Subject, set_up: SetUp, rows: Ints) -> Evidence:
    """Name the slowest of these first calls, or else the events that take the most time."""
    excess_ns = set_up.slow.excess_ns * np.isin(set_up.slow.rows, rows)
    if not excess_ns.any():
        culprit = subject.culprit(rows)
        return Evidence.of(f"Most is in {culprit}.", culprit)
    culprit, longest_ns = subject.culprit(set_up.slow.rows[[excess_ns.argmax()]]), excess_ns.max()
    text = f"The longest stall is {duration(longest_ns)}, in {culprit}."
    return Evidence.of(text, culprit, longest_ns=longest_ns)


def spread(subject: Subject, rows: Ints) -> Evidence:
    """Say in how many of the steps these events occur, as a clause, if there are several steps."""
    occurs = np.count_nonzero(subject.spans[rows].covered_within(subject.windows))
    return subject.in_how_many_steps(int(occurs)) if len(subject.windows) > 1 else Evidence()


def steady_steps(subject: Subject) -> Evidence:
    """Say in a sentence how long the steps after all set-up take, if there are any."""
    set_up, windows = set_up_of(subject), subject.windows
    length_ns = windows.end - windows.start
    cold_ns = subject.spans[np.r_[set_up.compiles, set_up.warm_up]].covered_within(windows)
    first = np.flatnonzero(cold_ns >= LEAST_SHARE * length_ns).max(initial=0) + 1
    if first >= len(windows):
        return Evidence()
    number, selected = ints(subject.steps, "step")[first], subject.scope.steps
    stop = "" if selected is None or selected.stop is None else selected.stop
    step_ns = length_ns[first:].mean()
    return Evidence.of(
        f" From step {number} on, a step takes {duration(step_ns)}, which "
        f"`--steps {number}:{stop}` selects.",
        steady_from_step=number,
        steady_step_ns=step_ns,
    )
