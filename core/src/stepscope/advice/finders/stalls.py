"""The findings `compile`, `allocation` and `gc`: the host stops for other things."""

import numpy as np

from stepscope.advice.finders.subject import Proposal, Subject
from stepscope.analysis.idle_time import shows_cause
from stepscope.replay.changes import Change

# The code of each kind of stall, and the opening words of its evidence.
_STALLS = {
    "compile": "Compiling takes",
    "allocation": "Allocating and freeing through the runtime take",
    "gc": "Garbage collection takes",
}


def host_stalls(subject: Subject) -> list[Proposal | None]:
    return [_stall(subject, cause, opening) for cause, opening in _STALLS.items()]


def _stall(subject: Subject, cause: str, opening: str) -> Proposal | None:
    """Propose to take out one cause of stalls. The cause is also the finding's code."""
    chosen = shows_cause(subject.trace, cause)
    if not subject.is_much(time_ns := subject.time_of(chosen), in_turn=True):
        return None
    occurs = subject.by_step(chosen) > 0
    steps = occurs.sum()
    spread = f", in {steps:,} of {len(subject.windows):,} steps" if len(subject.windows) > 1 else ""
    evidence = subject.evidence(
        lambda: (
            f"{opening} {subject.in_words(time_ns)}{spread}. Most is in {subject.culprit(chosen)}."
        )
    )
    is_once = cause != "gc" and steps == 1 and occurs[0]
    caveat = "It is only in the first step, and so may be warm-up." if is_once else ""
    return Proposal(
        cause, evidence, Change(np.flatnonzero(chosen), 0, unblocks=True), caveat=caveat
    )
