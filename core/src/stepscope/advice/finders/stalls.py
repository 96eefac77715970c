"""`host_sync`, `compile`, `allocation` and `gc`: what stops the host from running ahead."""

import numpy as np

from stepscope.advice.finders.subject import Proposal, Subject, placed
from stepscope.analysis.common.idle_time import shows_cause
from stepscope.analysis.syncs import syncs
from stepscope.model.columns import has_role
from stepscope.model.vocabulary import CALL_ROLES
from stepscope.replay.changes import Change
from stepscope.replay.targets import syncs_and_reads
from stepscope.timeline.spans import Mask

_KEYS = ["operator", "source"]


def host_syncs(subject: Subject) -> Proposal | None:
    if not subject.trace.devices:
        return None
    chosen = syncs_and_reads(subject.trace)
    if not subject.is_much(time_ns := subject.time_of(chosen)):
        return None
    evidence = subject.evidence(lambda: _of_syncs(subject, chosen, time_ns))
    return Proposal("host_sync", evidence, Change(np.flatnonzero(chosen), 0, unblocks=True))


def _of_syncs(subject: Subject, chosen: Mask, time_ns: float) -> str:
    on_host = chosen & has_role(subject.events, *CALL_ROLES)
    calls = syncs(subject.trace, subject.scope).sort_values("total_ns", ascending=False)
    calls = calls[calls["name"].isin(subject.events["name"][on_host].unique())]
    if calls.empty:
        culprit = subject.culprit(on_host)
    else:
        calls["total_ns"] = calls.groupby(_KEYS, dropna=False)["total_ns"].transform("sum")
        culprit = placed(*calls.nlargest(1, "total_ns")[["name", *_KEYS]].iloc[0])
    return (
        f"Calls that wait for the device, {subject.count_of(on_host)} a step, take "
        f"{subject.in_words(time_ns)}. Most is in {culprit}."
    )


def compiling(subject: Subject) -> Proposal | None:
    return _stall(subject, "compile", "Compiling takes")


def allocation(subject: Subject) -> Proposal | None:
    return _stall(subject, "allocation", "Allocating and freeing through the runtime take")


def collection(subject: Subject) -> Proposal | None:
    return _stall(subject, "gc", "Garbage collection takes")


def _stall(subject: Subject, cause: str, opening: str) -> Proposal | None:
    chosen = shows_cause(subject.events, cause)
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
