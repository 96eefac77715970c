"""Findings on the host: `input`, `pageable_copy` and `host_sync`."""

import numpy as np

from stepscope.advice.finders.subject import Proposal, Subject, placed
from stepscope.analysis.tables.syncs import syncs
from stepscope.analysis.transfers import host_memories
from stepscope.model.columns import among, has_role, ints
from stepscope.model.names import is_compiled
from stepscope.model.remedies import Remedy
from stepscope.model.vocabulary import (
    CALL_ROLES,
    CATEGORIES,
    SYNC_ROLES,
    WITH_THE_HOST,
    EventType,
    Role,
)
from stepscope.replay.changes import Change
from stepscope.replay.scales import syncs_and_reads
from stepscope.spans.nesting import holds_at
from stepscope.spans.sets import NO_LINK, Mask
from stepscope.support.wording import size

# A shorter copy to the host only fetches a value. Its cost is the sync, which `host_sync` covers.
_BULK_NS = 100_000
_MINOR_SHARE = 0.25
_KEYS = ["operator", "source"]


def slow_input(subject: Subject) -> Proposal | None:
    """Propose to take out input time, unless it is mostly copies that `pageable_copy` covers."""
    events = subject.events
    is_input = among(events, "type", CATEGORIES["input"])
    is_copy, is_pageable = among(events, "type", [EventType.HOST_TO_DEVICE]), _pageable(subject)
    own_ns = subject.time_of(is_input & ~is_pageable)
    is_minor = own_ns < _MINOR_SHARE * subject.time_of(is_pageable)
    if is_minor or not subject.is_much(own_ns, in_turn=True):
        return None
    wait_ns, copy_ns = subject.time_of(is_input & ~is_copy), subject.time_of(is_copy)
    parts = {"Waiting for data takes": wait_ns, "Copies to the device take": copy_ns}
    said = [f"{what} {subject.in_words(time_ns)}." for what, time_ns in parts.items() if time_ns]
    evidence = subject.evidence(
        lambda: " ".join([*said, f"Most is in {subject.culprit(is_input)}."])
    )
    launch = ints(events, "launch")[is_input]
    in_programs = is_compiled(events) and holds_at(has_role(events, Role.LAUNCH), launch).any()
    remedies = [Remedy.OFFLOAD_LESS] if in_programs and wait_ns < _MINOR_SHARE * copy_ns else []
    return Proposal("input", evidence, Change(np.flatnonzero(is_input), 0), remedies=remedies)


def pageable_copies(subject: Subject) -> Proposal | None:
    """Propose to take out copies to or from pageable memory, with their calls and syncs."""
    events, spans = subject.events, subject.spans
    is_read = among(events, "type", [EventType.DEVICE_TO_HOST])
    is_copy = _pageable(subject) & ~(is_read & (spans.end - spans.start < _BULK_NS))
    if not is_copy.any():
        return None
    calls, parent = ints(events, "launch")[is_copy], ints(events, "parent")
    calls = calls[calls != NO_LINK]
    operators = parent[calls][has_role(events, Role.OPERATOR)[parent[calls]] & (parent[calls] >= 0)]
    syncs = np.flatnonzero(has_role(events, *SYNC_ROLES))
    rows = np.unique(
        np.r_[np.flatnonzero(is_copy), calls, syncs[np.isin(parent[syncs], operators)]]
    )
    time_ns = subject.time_of(np.r_[np.flatnonzero(is_copy), calls])
    if not subject.is_much(time_ns):
        return None
    moved = events["bytes"][is_copy & subject.in_steps]
    amount = "" if moved.hasnans else f" of {size(subject.a_step(moved.sum()))} in all"
    evidence = subject.evidence(
        lambda: (
            f"Copies with pageable memory, {subject.count_of(is_copy)} a step{amount}, take "
            f"{subject.in_words(time_ns)} with their calls. Most is in {subject.culprit(is_copy)}."
        )
    )
    return Proposal("pageable_copy", evidence, Change(rows, 0, unblocks=True))


def _pageable(subject: Subject) -> Mask:
    events = subject.events
    found = has_role(events, Role.COPY) & among(events, "type", WITH_THE_HOST)
    found[found] = host_memories(subject.trace, events[found]) == "pageable"
    return found


def host_syncs(subject: Subject) -> Proposal | None:
    if not subject.trace.devices:
        return None
    chosen = syncs_and_reads(subject.trace)
    if not subject.is_much(time_ns := subject.time_of(chosen)):
        return None
    evidence = subject.evidence(lambda: _sync_evidence(subject, chosen, time_ns))
    return Proposal("host_sync", evidence, Change(np.flatnonzero(chosen), 0, unblocks=True))


def _sync_evidence(subject: Subject, chosen: Mask, time_ns: float) -> str:
    on_host = chosen & has_role(subject.events, *CALL_ROLES)
    calls = syncs(subject.trace, subject.scope).sort_values(
        "total_ns", ascending=False, kind="stable"
    )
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
