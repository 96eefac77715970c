"""The findings `input` and `pageable_copy`: the step waits for its data, or for copies of it."""

import numpy as np

from stepscope.advice.evidence import Evidence
from stepscope.advice.finders.stalls.set_up import by_meaning, in_set_up, starting_workers
from stepscope.advice.finders.subject import Proposal, Subject
from stepscope.analysis.transfers import memories_of
from stepscope.model.columns import among, has_role, ints, ints_at, narrow_ints, present
from stepscope.model.names import is_compiled
from stepscope.model.remedies import Remedy
from stepscope.model.terms import Term
from stepscope.model.vocabulary import (
    ANNOTATION_ROLES,
    CATEGORIES,
    SYNC_ROLES,
    WITH_THE_HOST,
    EventType,
    Role,
)
from stepscope.replay.changes import Change
from stepscope.spans.nesting import holds_at
from stepscope.spans.sets import NO_LINK, Ints, Mask
from stepscope.support.frozen import frozen
from stepscope.support.pandas_versions import array_of
from stepscope.support.wording import duration, size

# A smaller copy spends much of its time on getting started. If no size is recorded, a shorter one.
_BULK_BYTES, _BULK_NS = 1_000_000, 100_000
_MINOR_SHARE, _NEARLY_ALL = 0.25, 0.9
# What is left of the input time at the low end of a gain's range.
_HALF = 0.5
# What to say of each cause of a wait for the loader, and the remedy.
_CAUSES = {
    None: ("", Remedy.LOAD_AHEAD),
    "no_workers": (", as the loader has no workers", Remedy.LOADER_WORKERS),
    "workers_restart": (", as the loader starts its workers again and again", Remedy.KEEP_WORKERS),
    "workers_start": (", nearly all in the first step, as when workers start", Remedy.KEEP_WORKERS),
    "slow_workers": (", although the loader has workers", Remedy.FASTER_LOADER),
}


@frozen
class _Diagnosis:
    """What one part of the input time shows, and what follows from that."""

    evidence: Evidence
    remedies: tuple[Remedy, ...]
    depends_on: str
    command: str


def slow_input(subject: Subject) -> Proposal | None:
    """Propose to take out the waits for data, and the copies that `pageable_copy` leaves."""
    events = subject.events
    is_input = among(events, "type", CATEGORIES["input"]) | _starts_workers(subject)
    if not subject.is_much(subject.time_of(is_input), in_turn=True):
        return None
    is_input &= ~in_set_up(subject)
    is_upload = is_input & among(events, "type", [EventType.HOST_TO_DEVICE])
    is_wait, is_copy = is_input & ~is_upload, is_upload & ~_with_memory(subject, "pageable")
    if not subject.is_much(both_ns := subject.time_of(is_wait | is_copy), in_turn=True):
        return None
    wait_ns, copy_ns = subject.time_of(is_wait), subject.time_of(is_copy)
    exposed_ns = _exposed_ns(subject, is_copy) if copy_ns else 0
    parts = []
    if subject.is_much(wait_ns, in_turn=True) or wait_ns > _MINOR_SHARE * copy_ns:
        parts.append((is_wait, _of_waits(subject, is_wait, wait_ns)))
    if not parts or subject.is_much(exposed_ns) or exposed_ns > _MINOR_SHARE * wait_ns:
        of_copies = is_copy, _of_copies(subject, is_copy, copy_ns, exposed_ns)
        parts.insert(0 if exposed_ns > wait_ns else 1, of_copies)
    (largest, first), said = parts[0], [one for _, one in parts]
    rows = np.concatenate([np.flatnonzero(chosen) for chosen, _ in parts])
    time_ns = both_ns if len(parts) > 1 else wait_ns if largest is is_wait else copy_ns
    told, culprit = [one.evidence for one in said], subject.in_full(subject.culprit, largest)
    text = f"{' '.join(map(str, told))} Most is in {culprit}."
    evidence = Evidence.of(text, subject.in_words(time_ns), *told, culprit)
    return Proposal(
        "input",
        evidence,
        Change(rows, 0),
        least=[Change(rows, _HALF)],
        caveat=f"It depends on {first.depends_on}. At the low end, half of that time stays.",
        remedies=[remedy for one in said for remedy in one.remedies][:3],
        command=first.command,
    )


def _of_waits(subject: Subject, is_wait: Mask, time_ns: float) -> _Diagnosis:
    took = subject.in_words(time_ns, ("wait_ns", "wait_share"))
    cores = "whether the loader has cores to spare, as the step's own thread slows down otherwise"
    if not (is_wait & among(subject.events, "type", [EventType.HOST_WAIT_INPUT])).any():
        said = Evidence.of(f"Waiting for data takes {took}.", took)
        return _Diagnosis(said, (Remedy.OVERLAP_COPIES,), "how early data is sent", "idle")
    loading, by_step, is_rare = _way_of_loading(subject), subject.by_step(is_wait), False
    if loading == "inline":
        cause = "no_workers"
    elif loading is None:
        cause = None
    elif (is_wait & _starts_workers(subject)).any():
        cause = "workers_restart"
    # Workers that do not keep up deliver in bursts, so only the first step's wait is a start.
    elif len(by_step) > 2 and by_step[0] >= _NEARLY_ALL * by_step.sum():
        cause = "workers_start"
    else:
        cause = "slow_workers"
        # An epoch's first batch looks the same as one of a burst.
        is_rare = bool(2 * (by_step > by_step.mean()).sum() < len(by_step))
    how, remedy = _CAUSES[cause]
    said = Evidence.of(f"Waiting for data takes {took}{how}.", took, cause=cause)
    return _Diagnosis(said, (remedy, *[Remedy.KEEP_WORKERS] * is_rare), cores, "steps")


def _starts_workers(subject: Subject) -> Mask:
    found = np.zeros(len(subject.events), bool)
    found[starting_workers(subject)] = True
    return found


def _way_of_loading(subject: Subject) -> str | None:
    """Return `inline` or `workers`, whichever the trace shows for longer, or None for neither."""
    rows = np.flatnonzero(has_role(subject.events, *ANNOTATION_ROLES))
    of_way = by_meaning(subject.trace, Term.WAY_OF_LOADING, rows)
    times_ns = {
        way: subject.spans[of_way.get(way, rows[:0])].covered() for way in ("inline", "workers")
    }
    return max(times_ns, key=times_ns.__getitem__) if any(times_ns.values()) else None


def _of_copies(subject: Subject, is_copy: Mask, time_ns: float, exposed_ns: float) -> _Diagnosis:
    events = subject.events
    took = subject.in_words(time_ns, ("copy_ns", "copy_share"))
    launch = ints_at(events, "launch", is_copy)
    is_bulk = is_copy & _are_bulk(subject)
    # What compute hides already cannot be hidden again.
    overlap = (Remedy.OVERLAP_COPIES,) if exposed_ns > _MINOR_SHARE * time_ns else ()
    remedies, why = (Remedy.COPY_LESS, *overlap), Evidence()
    if is_compiled(events) and holds_at(has_role(events, Role.LAUNCH), launch).any():
        remedies = (Remedy.OFFLOAD_LESS,)
    elif 2 * subject.time_of(is_copy & has_role(events, Role.COPY)) < time_ns:
        why = Evidence.of(", mostly on the host", bound="host")
    elif 2 * subject.time_of(is_bulk) < time_ns:
        remedies, count = (Remedy.FEWER_COPIES,), subject.count_of(is_copy, "copies")
        text = f": they are small, {count} a step, and so bound by latency"
        why = Evidence.of(text, count, bound="latency")
    else:
        why = _throughput(subject, is_bulk)
        if 2 * subject.time_of(is_bulk & _with_memory(subject, "pinned")) >= time_ns:
            text = f": they are pinned already, and bound by the link{why}"
            why = Evidence.of(text, why, bound="link")
    depends_on = "how much of the copying can be saved or hidden"
    said = Evidence.of(f"Copies to the device take {took}{why}.", took, why)
    return _Diagnosis(said, remedies, depends_on, "copies --by operator")


def pageable_copies(subject: Subject) -> Proposal | None:
    """Propose to take out copies with pageable memory, and the host's waits for them.

    A small copy that the host waits for costs only that wait, which `host_sync` covers.
    """
    events = subject.events
    copies = np.flatnonzero(_with_memory(subject, "pageable") & ~in_set_up(subject))
    if not len(copies):
        return None
    is_read = among(events, "type", [EventType.DEVICE_TO_HOST])
    launch, is_bulk = narrow_ints(events, "launch"), _are_bulk(subject)
    is_awaited = np.isin(
        narrow_ints(events, "parent")[launch[copies]], _holders(subject, launch[copies])
    )
    is_awaited |= holds_at(has_role(events, Role.BLOCKING_COPY), launch[copies]) | is_read[copies]
    copies = copies[is_bulk[copies] | ~is_awaited]
    # A read waits for the work before it whatever its memory, so only its own time counts.
    uploading = _calls_and_syncs(subject, launch[copies[~is_read[copies]]])
    if not subject.is_much(time_ns := subject.time_of(np.r_[copies, uploading])):
        return None
    calls, is_copy = _calls_and_syncs(subject, launch[copies]), np.zeros(len(events), bool)
    is_copy[copies] = True
    device_ns = subject.time_of(copies)
    are_small = 2 * is_bulk[copies].sum() < len(copies)
    are_small &= 2 * subject.time_of(is_copy & is_bulk) < device_ns
    why = " They are small, and so bound by latency." if are_small else ""
    took, count = subject.in_words(time_ns), subject.count_of(copies)
    moving, culprit = _throughput(subject, is_copy), subject.in_full(subject.culprit, is_copy)
    evidence = Evidence.of(
        f"Copies with pageable memory, {count} a step, take {took} with the host's waits for them, "
        f"and {duration(device_ns)} on the device{moving}.{why} Most is in {culprit}.",
        *(took, count, moving, culprit),
        device_ns=device_ns,
        bound="latency" if are_small else None,
    )
    remedies = [Remedy.PINNED_MEMORY, Remedy.OVERLAP_COPIES]
    if are_small:
        remedies = [Remedy.FEWER_COPIES]
    elif 2 * subject.time_of(is_copy & is_read) > device_ns:
        remedies = [Remedy.PINNED_RESULTS]
    return Proposal(
        "pageable_copy",
        evidence,
        Change(np.r_[copies, calls], 0, unblocks=True),
        least=[Change(calls, 0, unblocks=True), Change(copies, _HALF)],
        caveat="It depends on whether compute hides the copies. At the low end they block "
        "nothing, and keep half of their time.",
        remedies=remedies,
        command="copies --by operator",
    )


def _holders(subject: Subject, calls: Ints) -> Ints:
    """Return the operators that make one of these calls and a sync."""
    events, parent = subject.events, narrow_ints(subject.events, "parent")
    operators = np.intersect1d(
        parent[calls[calls != NO_LINK]], parent[has_role(events, *SYNC_ROLES)]
    )
    found: Ints = operators[holds_at(has_role(events, Role.OPERATOR), operators)]
    return found


def _calls_and_syncs(subject: Subject, calls: Ints) -> Ints:
    syncs = np.flatnonzero(has_role(subject.events, *SYNC_ROLES))
    syncs = syncs[np.isin(narrow_ints(subject.events, "parent")[syncs], _holders(subject, calls))]
    return np.union1d(calls[calls != NO_LINK], syncs)


def _with_memory(subject: Subject, kind: str) -> Mask:
    """Return the copies whose memory on the host is `pageable`, or is `pinned`."""
    events = subject.events
    found = has_role(events, Role.COPY) & among(events, "type", WITH_THE_HOST)
    if len(rows := np.flatnonzero(found)):
        found[rows] = memories_of(subject.trace, rows) == kind
    return found


def _are_bulk(subject: Subject) -> Mask:
    events, spans = subject.events, subject.spans
    is_large = ints(events, "bytes") >= _BULK_BYTES
    return np.where(present(events, "bytes"), is_large, spans.end - spans.start >= _BULK_NS)


def _exposed_ns(subject: Subject, is_copy: Mask) -> float:
    """Return the time in the mean step in which these copies run and no kernel does."""
    is_kernel = has_role(subject.events, Role.KERNEL) & ~is_copy
    return subject.time_of(is_copy | is_kernel) - subject.time_of(is_kernel)


def _throughput(subject: Subject, is_copy: Mask) -> Evidence:
    """Word the bytes and the bandwidth of these copies, if all their sizes are recorded."""
    rows = np.flatnonzero(is_copy & subject.in_steps & has_role(subject.events, Role.COPY))
    moved, spans = array_of(subject.events, "bytes").take(rows), subject.spans[rows]
    if moved.isna().any() or (time_ns := (spans.end - spans.start).sum()) <= 0:
        return Evidence()
    in_a_step, gbps = subject.a_step(moved.sum()), moved.sum() / time_ns
    text = f", moving {size(in_a_step)} at {size(gbps * 1e9)}/s"
    return Evidence.of(text, bytes=round(in_a_step), bandwidth_gbps=gbps)
