"""The finding `host_sync`: the host waits for the device, and then the device for the host."""

from enum import IntEnum

import numpy as np

from stepscope.advice.evidence import Evidence
from stepscope.advice.finders.stalls.set_up import in_set_up
from stepscope.advice.finders.subject import Proposal, Subject, placed
from stepscope.analysis.call_tree import has_sources, source_of, sources_of
from stepscope.analysis.groups import group_totals, last_highest
from stepscope.model.columns import among, codes, has_role, narrow_ints
from stepscope.model.remedies import Remedy
from stepscope.model.terms import Term
from stepscope.model.vocabulary import (
    CALL_ROLES,
    CATEGORIES,
    COLLECTIVE_ROLES,
    LAUNCH_ROLES,
    OPERATOR_ROLES,
    SYNC_ROLES,
    EventType,
    Role,
)
from stepscope.replay.changes import Change
from stepscope.replay.graph.streams import Timetable
from stepscope.replay.scales import syncs_and_reads
from stepscope.spans.nesting import (
    climb,
    follow,
    furthest_from,
    holds_at,
    sum_by,
    with_ancestors,
)
from stepscope.spans.sets import NO_LINK, Ints, Mask
from stepscope.support.pandas_versions import array_of

_MINOR_SHARE = 0.25


class _Reason(IntEnum):
    READ, EXPLICIT, SHAPE, UPLOAD = range(4)


_WORDS = {
    _Reason.READ: ("reads values from the device", Remedy.FEWER_READS),
    _Reason.EXPLICIT: ("synchronises explicitly", Remedy.FEWER_SYNCS),
    _Reason.SHAPE: ("needs a shape that depends on the data", Remedy.MASK_INSTEAD),
    _Reason.UPLOAD: ("makes blocking copies to the device", Remedy.UPLOAD_AHEAD),
}


def host_syncs(subject: Subject, pageable: Proposal | None) -> Proposal | None:
    """Propose to take out the program's waits for the device, except those of `pageable`."""
    if not subject.trace.devices:
        return None
    events, launch = subject.events, narrow_ints(subject.events, "launch")
    chosen = syncs_and_reads(subject.trace)
    uploads = launch[among(events, "type", [EventType.HOST_TO_DEVICE])]
    chosen[uploads[holds_at(has_role(events, Role.BLOCKING_COPY), uploads)]] = True
    chosen &= ~in_set_up(subject)
    if pageable:
        chosen[pageable.change.rows] = False
    is_call = has_role(events, *CALL_ROLES, *OPERATOR_ROLES)
    if not len(calls := np.flatnonzero(chosen & is_call)):
        return None
    is_own = has_role(events, Role.OPERATOR) & subject.trace.terms.rows(events, Term.OWN_OPERATOR)
    entries = entry_operators(subject, is_own, calls)
    if not subject.is_much(subject.time_of(np.r_[np.flatnonzero(chosen), entries])):
        return None
    reason = _reasons(subject, calls, is_own)
    is_overlapped = subject.is_serving and _schedules_ahead(subject)
    kept = _can_go(subject, calls, reason, is_overlapped)
    calls, entries, reason = calls[kept], entries[kept], reason[kept]
    copies = np.flatnonzero(chosen & ~is_call)
    rows = np.r_[calls, copies[np.isin(launch[copies], calls)]]
    # An engine must still read its tokens, only later.
    readers = _readers(subject, calls[(reason == _Reason.READ) & (not subject.is_serving)], is_own)
    if not subject.is_much(subject.time_of(np.r_[rows, readers])):
        return None

    spans = subject.spans[calls]
    time_ns = sum_by(reason, spans.end - spans.start, len(_Reason))
    first, second, *_ = map(_Reason, np.argsort(-time_ns, kind="stable"))
    reasons = [first, second] if time_ns[second] > _MINOR_SHARE * time_ns.sum() else [first]
    waits = Change(rows, 0, unblocks=True)
    return Proposal(
        "host_sync",
        subject.in_full(_evidence, subject, calls, entries, reasons, reason == first),
        waits,
        also=[Change(readers, 0)] if len(readers) else (),
        least=[waits] if len(readers) else None,
        caveat="It assumes that the operators that read go away too. At the low end they stay."
        if len(readers)
        else "",
        remedies=_remedies(subject, reasons, is_overlapped),
        command="syncs" if has_role(events, *SYNC_ROLES, Role.BLOCKING_COPY).any() else "idle",
    )


def entry_operators(subject: Subject, wanted: Mask, calls: Ints) -> Ints:
    """Return the outermost wanted operator around each call, or the call if there is none."""
    found = furthest_from(narrow_ints(subject.events, "parent"), wanted, calls)
    return np.where(found == NO_LINK, calls, found)


def _reasons(subject: Subject, calls: Ints, is_own: Mask) -> Ints:
    """Return why each call waits, judged from its operator and its thread's last launch."""
    events, parent = subject.events, narrow_ints(subject.events, "parent")
    launch, last = narrow_ints(events, "launch"), _last_launches(subject, calls)
    after_read, after_upload = (
        (last != NO_LINK) & np.isin(last, launch[among(events, "type", [direction])])
        for direction in (EventType.DEVICE_TO_HOST, EventType.HOST_TO_DEVICE)
    )
    in_own = is_own[calls] | holds_at(is_own, parent[calls])
    uploads = after_upload & ((last == calls) | (in_own & (follow(parent, last) == parent[calls])))
    sizes = climb(parent, subject.trace.terms.rows(events, Term.SHAPE_FROM_DATA), calls) != NO_LINK
    # A sync of the whole device waits for more than the copy before it.
    reads = in_own | (after_read & ~has_role(events, Role.DEVICE_SYNC)[calls])
    answers = [_Reason.UPLOAD, _Reason.SHAPE, _Reason.READ]
    return np.select([uploads, sizes, reads], answers, _Reason.EXPLICIT)


def _last_launches(subject: Subject, calls: Ints) -> Ints:
    """Return the last launch of each call's thread, which may be the call itself."""
    line, start_ns = narrow_ints(subject.events, "line"), subject.spans.start
    launches = np.flatnonzero(has_role(subject.events, *LAUNCH_ROLES))
    found = np.full(len(calls), NO_LINK)
    for thread in np.unique(line[calls]):
        own, asked = launches[line[launches] == thread], line[calls] == thread
        found[asked] = Timetable.of(start_ns[own], own).last_by(start_ns[calls[asked]])
    return found


def _can_go(subject: Subject, calls: Ints, reason: Ints, is_overlapped: bool) -> Mask:
    """Return which waits are the program's: no compiler's, collective's or recording script's."""
    events = subject.events
    of_others = has_role(events, *COLLECTIVE_ROLES) | among(events, "type", CATEGORIES["compile"])
    kept: Mask = climb(narrow_ints(events, "parent"), of_others, calls) == NO_LINK
    if is_overlapped:  # the engine waits for one step's tokens with the next step under way
        kept &= ~has_role(events, Role.EVENT_SYNC)[calls]
    launched_ns = subject.spans.start[has_role(events, *LAUNCH_ROLES)]
    if not len(launched_ns):
        return kept
    start_ns, is_explicit = subject.spans.start[calls], reason == _Reason.EXPLICIT
    is_amid = kept & (start_ns >= launched_ns.min()) & (start_ns < launched_ns.max())
    # A sync before all work or after it is the script's, unless the other steps have it too.
    name = codes(events, "name")[calls]
    recurs = np.isin(name, name[is_amid & is_explicit]) & subject.in_steps[calls]
    kept &= is_amid | ~is_explicit | (recurs & (len(subject.trace.shared_steps) > 1))
    kept &= is_amid.any()
    return kept


def _readers(subject: Subject, reads: Ints, is_own: Mask) -> Ints:
    """Return the outermost operators that do nothing on the device but these reads."""
    if not len(reads):
        return reads
    is_other = has_role(subject.events, *LAUNCH_ROLES)
    is_other[reads] = False
    launches = with_ancestors(narrow_ints(subject.events, "parent"), np.flatnonzero(is_other))
    return np.setdiff1d(entry_operators(subject, is_own & ~launches, reads), reads)


def _schedules_ahead(subject: Subject) -> bool:
    return bool(subject.trace.terms.rows(subject.events, Term.SCHEDULES_AHEAD).any())


def _remedies(subject: Subject, reasons: list[_Reason], is_overlapped: bool) -> list[Remedy]:
    if not subject.is_serving:
        return [_WORDS[one][1] for one in reasons]
    for_tokens = not is_overlapped and reasons[0] in (_Reason.READ, _Reason.EXPLICIT)
    return [Remedy.SCHEDULE_AHEAD if for_tokens else Remedy.ENGINE_SYNCS]


def _evidence(
    subject: Subject, calls: Ints, entries: Ints, reasons: list[_Reason], is_main: Mask
) -> Evidence:
    # The copy and the sync of one operator are one wait.
    count = subject.count_of(np.unique(entries))
    took = subject.in_words(subject.time_of(calls))
    culprit = _worst_place(subject, calls[is_main], entries[is_main])
    return Evidence.of(
        f"Waits for the device, {count} a step, take {took}. "
        f"The host {' and '.join(_WORDS[one][0] for one in reasons)}. Most is in {culprit}.",
        *(took, count, culprit),
        reasons=[one.name.lower() for one in reasons],
    )


def _worst_place(subject: Subject, calls: Ints, entries: Ints) -> Evidence:
    """Name the call, the operator and the line of source that wait longest in all."""
    trace, names, spans = subject.trace, array_of(subject.events, "name"), subject.spans[calls]
    operators, time_ns = np.where(entries == calls, NO_LINK, entries), spans.end - spans.start
    place = [follow(names.codes, operators)]
    if has_sources(trace):
        place.append(sources_of(trace, calls).cat.codes.to_numpy())
    of_call_ns = group_totals(time_ns, names.codes[calls], *place)
    worst = last_highest(group_totals(time_ns, *place), of_call_ns)
    operator = None if operators[worst] == NO_LINK else names[operators[worst]]
    return placed(names[calls[worst]], operator, source_of(trace, calls[worst]))
