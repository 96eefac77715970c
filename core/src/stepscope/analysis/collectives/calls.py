"""One rank's collective calls, as a small table that a worker sends back to be matched.

| Column | Holds |
|---|---|
| step, device, name, bytes, group, group_size | as in the `collectives` table |
| start_ns, end_ns, base_ns | the span of the work, and the trace's base time |
| issued_ns | when the host issued the call |
| paused_ns | the part of that span in which a fused operator only computed |
| complete, step_start_ns | whether the call's step is whole, and when the host began it |
| has_lost | whether the file may lack steps that the other ranks have |
| are_inferred | whether the rank's steps were inferred, so that their numbers are its own |
| clock | the host or the file whose clock the rank has, where known |
| row | the first event of the work |
| group_key, sequence, signature | what tells one collective from another, where recorded |
| messages | of a send or receive: `0>1,1>0` for an exchange, with `?` or `1|3` for an open end |
| slot | the device's place among the rank's, and -1 for the host |
| replica | the first rank of the replica that the rank is in |
| world, in_several_groups | the job's size, and whether the rank's groups differ, where recorded |
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd

from stepscope.analysis.collectives.facts import (
    MESSAGES,
    CollectiveFacts,
    ProcessGroup,
    differ,
    facts_of,
    first_rank_of_replica,
    groups_of,
    groups_of_threads,
    only_group,
    operation_in,
    own_name,
    witnesses_of,
    world_size,
)
from stepscope.analysis.groups import group_highest, grouped, positions_in
from stepscope.analysis.tabulation import array_from
from stepscope.model.collective_columns import KIND
from stepscope.model.columns import (
    among,
    codes,
    has_role,
    ints,
    ints_at,
    listed_at,
    named,
    picked,
    present,
    spans_of,
)
from stepscope.model.counting import has_lost_steps
from stepscope.model.diagnostics import INFERRED_STEPS, has_code
from stepscope.model.host_time import communicates_on_host, stages_for_host
from stepscope.model.terms import Term, Terms
from stepscope.model.trace import Trace, complete
from stepscope.model.vocabulary import COLLECTIVE_ROLES, WORK_ROLES, EventType, Role
from stepscope.spans.nesting import (
    climb,
    enclosing_among,
    follow,
    furthest_from,
    holds_at,
    sum_by,
)
from stepscope.spans.sets import NO_LINK, Ints, Mask, Spans
from stepscope.support.frozen import frozen
from stepscope.support.memo import OnceForEach
from stepscope.support.pandas_versions import TEXT, array_of, lent, table_of, text_array
from stepscope.support.wording import encodable

_DESCRIBED = {
    "name": TEXT,
    "bytes": "Int64",
    "group": TEXT,
    "group_size": "Int64",
    "group_key": TEXT,
    "sequence": "Int64",
    "signature": "Int64",
    "messages": TEXT,
}
_ANY_HOST = (None, "", "localhost")


@frozen(eq=False, repr=False)
class _Calls:
    """Where the calls are among the events, in the order of issue."""

    row: Ints  # the first work
    root: Ints  # the host event of the whole call, or NO_LINK
    device: Ints
    line: Ints  # on which it was issued
    issued_ns: Ints
    spans: Spans
    paused_ns: Ints


@frozen(eq=False, repr=False)
class _Marks:
    """The host events under each call's root, outermost first."""

    row: Ints
    root: Ints


def collective_calls(trace: Trace) -> pd.DataFrame:
    """Return the rank's collectives in the order in which it issued them."""
    return lent(shared_calls(trace))


@OnceForEach  # the matching and the findings both ask
def shared_calls(trace: Trace) -> pd.DataFrame:
    events = trace.shared_events
    communicates = communicates_on_device(events) | communicates_on_host(events)
    if trace.is_aggregated or not communicates.any():  # totals have no times to match
        events = events.iloc[:0]
    (calls, marks), known = _locate(events, trace.terms), groups_of(trace)
    device, size = calls.device, len(calls.row)
    slot = np.searchsorted(np.unique(device[device != NO_LINK]), device)
    step, has_step = ints_at(events, "step", calls.row), present(events, "step")[calls.row]
    whole_steps = ints(trace.shared_steps, "step")[complete(trace)]
    of_the_rank = {
        "has_lost": has_lost_steps(trace.diagnostics),
        "are_inferred": has_code(trace.diagnostics, INFERRED_STEPS),
        "base_ns": np.int64(trace.base_time_ns),
        "world": np.int64(world_size(trace) or 0),
        "replica": np.int64(first_rank_of_replica(trace)),
        "in_several_groups": differ(known),
    }
    return table_of(
        {
            **_described(trace, calls, marks, known),
            "step": array_of(events, "step").take(calls.row),
            "row": calls.row.astype(np.int32),
            "device": pd.arrays.IntegerArray(device, device == NO_LINK),
            "slot": np.where(device == NO_LINK, NO_LINK, slot),
            "start_ns": calls.spans.start,
            "end_ns": calls.spans.end,
            "issued_ns": calls.issued_ns,
            "paused_ns": calls.paused_ns,
            "complete": has_step & (positions_in(whole_steps, step) != NO_LINK),
            "step_start_ns": _step_starts(trace, step, has_step, calls.spans.start),
            "clock": text_array([_clock_of(trace)] * size),
            **{name: np.full(size, value) for name, value in of_the_rank.items()},
        }
    )


def communicates_on_device(events: pd.DataFrame) -> Mask:
    return has_role(events, *WORK_ROLES) & among(events, "type", [EventType.DEVICE_COLLECTIVES])


def may_have_messages(trace: Trace) -> bool:
    """Tell from names alone whether the rank may send or receive. Finding its calls is slower."""
    events, terms = trace.shared_events, trace.terms
    communicates = communicates_on_device(events) | has_role(events, *COLLECTIVE_ROLES)
    used = np.unique(codes(events, "name")[communicates])
    return KIND in events or any(
        terms.search(Term.MESSAGE, name) or operation_in(name, terms) in MESSAGES
        for name in listed_at(array_of(events, "name").categories, used[used >= 0])
    )


def _step_starts(trace: Trace, step: Ints, has_step: Mask, otherwise_ns: Ints) -> Ints:
    """Return when these steps start, by the host's marker if any: device work delays a window."""
    tables = trace.host_markers, trace.shared_steps
    known, start_ns = (
        np.concatenate([ints(one, column)[present(one, "step")] for one in tables])
        for column in ("step", "start_ns")
    )
    at = np.where(has_step, positions_in(known, step), NO_LINK)
    return np.where(at == NO_LINK, otherwise_ns, follow(start_ns, at))


def _clock_of(trace: Trace) -> str | None:
    """Return a name for the rank's clock: its host, or else the file that it was recorded in."""
    hosts = trace.metadata.get("hostnames") or [trace.metadata.get("host_name")]
    if isinstance(hosts, list) and len(hosts) == 1 and hosts[0] not in _ANY_HOST:
        return f"host {encodable(hosts[0])}"
    # An export may hold ranks of any hosts, so only an original recording counts as one clock.
    is_file = not trace.source.startswith("<")  # such as <bytes>
    return f"file {encodable(trace.source)}" if is_file and trace.is_as_recorded else None


def _locate(events: pd.DataFrame, terms: Terms) -> tuple[_Calls, _Marks]:
    parent, launch = array_of(events, "parent"), array_of(events, "launch")
    is_mark = has_role(events, *COLLECTIVE_ROLES)
    is_operator = _issuing_operators(events, terms)
    # A send that is not awaited at once encloses whatever its thread does next.
    lingers = host_messages(events, terms)
    outermost = partial(furthest_from, parent, is_mark & ~lingers)

    def root_of(rows: Ints) -> Ints:
        root = climb(parent, is_operator, rows)
        root[root == NO_LINK] = outermost(rows[root == NO_LINK])
        return root

    work = _carriers(events, outermost, terms)
    in_graph = holds_at(has_role(events, Role.GRAPH_LAUNCH), launch[work])
    work_root = np.where(in_graph, NO_LINK, root_of(launch[work]))
    issuer = np.where(launch[work] == NO_LINK, work, launch[work])
    has_work = np.zeros(len(events), bool)
    has_work[work_root[work_root != NO_LINK]] = True

    is_host = communicates_on_host(events)
    covers = (is_host & ~lingers) | has_role(events, Role.COLLECTIVE_ANNOTATION)
    host = np.flatnonzero(is_host)
    host = host[climb(parent, covers, parent[host]) == NO_LINK]
    host = host[~holds_at(has_work, root_of(host))]
    host_root = _started_in(events, host, np.flatnonzero(is_operator))

    marks = np.flatnonzero(is_mark & ~is_host)
    marks = marks[np.argsort(ints(events, "start_ns")[marks], kind="stable")]
    computing = launch[has_role(events, Role.KERNEL) & ~communicates_on_device(events)]
    fused = root_of(computing[climb(parent, has_work, computing) != NO_LINK])
    rows, roots, issuers = map(
        np.concatenate, ((work, host), (work_root, host_root), (issuer, host))
    )
    return (
        _calls(events, rows, roots, issuers, fused[holds_at(has_work, fused)]),
        _Marks(marks, root_of(marks)),
    )


def _carriers(events: pd.DataFrame, outermost: Callable[[Ints], Ints], terms: Terms) -> Ints:
    """Return the rows of the device work that carries out collectives.

    A copy is left out if it only stages the data, for a kernel or for the host to send.
    """
    rows = np.flatnonzero(communicates_on_device(events))
    is_copy = has_role(events, Role.COPY)[rows]
    if not is_copy.any():
        return rows
    work = events.take(rows)
    call = outermost(ints(work, "launch"))
    moves_data = ~is_copy & ~named(work, partial(terms.search, Term.SIGNAL_KERNEL))
    stages = np.isin(call, call[moves_data & (call != NO_LINK)]) | stages_for_host(work)
    return rows[~(is_copy & stages)]


def _issuing_operators(events: pd.DataFrame, terms: Terms) -> Mask:
    return has_role(events, Role.COLLECTIVE_OPERATOR) & ~terms.rows(events, Term.COLLECTIVE_RECORD)


def host_messages(events: pd.DataFrame, terms: Terms) -> Mask:
    """Return which events are host sends or receives, going by their operator's name if any."""
    found = has_role(events, Role.HOST_COLLECTIVE)
    if not len(rows := np.flatnonzero(found)):
        return found
    operator = _started_in(events, rows, np.flatnonzero(_issuing_operators(events, terms)))
    titles = picked(events, ["name"], np.where(operator == NO_LINK, rows, operator))
    found[rows] = named(titles, lambda name: operation_in(name, terms) in MESSAGES)
    return found


def _started_in(events: pd.DataFrame, rows: Ints, operators: Ints) -> Ints:
    if not len(rows):
        return rows
    spans, line = spans_of(events), array_of(events, "line")
    starts = Spans(spans.start[rows], spans.start[rows])
    return enclosing_among(operators, spans, line, starts, line[rows])


def _calls(events: pd.DataFrame, rows: Ints, root: Ints, issuer: Ints, fused: Ints) -> _Calls:
    """Return the calls in issue order. All work that one root launched on one device is a call."""
    spans = spans_of(events)
    order = np.lexsort((spans.start[rows], spans.start[issuer]))
    rows, root, issuer = rows[order], root[order], issuer[order]
    parts, device = spans[rows], ints_at(events, "device", rows)
    call, first = grouped(np.where((root == NO_LINK) | (device == NO_LINK), rows, root), device)
    whole = Spans(-group_highest(-parts.start, call, first), group_highest(parts.end, call, first))
    paused_ns: Ints = np.zeros(len(first), np.int64)
    if len(fused):
        is_fused = np.isin(root, fused)
        paused_ns = _gaps(parts[is_fused], call[is_fused], len(first))
    line, issued_ns = array_of(events, "line")[issuer[first]], spans.start[issuer[first]]
    return _Calls(rows[first], root[first], device[first], line, issued_ns, whole, paused_ns)


def _gaps(parts: Spans, call: Ints, calls: int) -> Ints:
    """Return for each call the time in its span in which none of its parts runs."""
    order = np.lexsort((parts.start, call))
    parts, call = parts[order], call[order]
    done_ns = pd.Series(parts.end).groupby(call).cummax().to_numpy()
    gap_ns = (parts.start[1:] - done_ns[:-1]).clip(min=0) * (call[1:] == call[:-1])
    return sum_by(call[1:], gap_ns, calls)


def _described(
    trace: Trace, calls: _Calls, marks: _Marks, known: Sequence[ProcessGroup]
) -> dict[str, Any]:
    """Return the columns of _DESCRIBED. Calls that are recorded alike are described once."""
    size = len(calls.row)
    witnesses, witness, sequence = witnesses_of(trace, np.concatenate((calls.row, marks.row)))
    only, of_line = only_group(known), _groups_of_lines(trace, calls, known)
    # Each replica numbers its peers from its own first rank.
    rank = trace.rank - first_rank_of_replica(trace)

    @cache
    def describe(alike: tuple[int, ...], line: int = NO_LINK) -> CollectiveFacts:
        own = [witnesses[one] for one in alike]
        return facts_of(own, of_line.get(line, only), known, trace.terms)

    under: defaultdict[int, tuple[int, ...]] = defaultdict(tuple)
    for root, one in zip(marks.root.tolist(), witness[size:].tolist(), strict=True):
        under[root] += (one,)
    batched = _batched(trace, calls, marks, under, describe)
    recorded = zip(
        map(under.__getitem__, calls.root.tolist()),
        *(witness[:size].tolist(), calls.line.tolist(), map(batched.get, range(size))),
        strict=True,
    )
    kinds: dict[tuple[Any, ...], int] = {}
    kind = np.array([kinds.setdefault(one, len(kinds)) for one in recorded], np.int64)
    rows = []
    for around, own, line, batch in kinds:
        facts = describe((*around, own), line)
        parts = list(batch or ()) if facts.name in (None, *MESSAGES) else []
        if facts.name in ("send", "recv"):
            parts.append(facts)
        name = facts.name or own_name(witnesses[own].name)
        rows.append(_exchange(parts, rank) if parts else _row(facts, name))
    columns = {
        name: array_from([one[at] for one in rows], dtype).take(kind)
        for at, (name, dtype) in enumerate(_DESCRIBED.items())
    }
    number = _sequence_numbers(calls, marks, sequence)
    is_exchange = ~columns["messages"].isna()
    return columns | {"sequence": pd.arrays.IntegerArray(number, (number == NO_LINK) | is_exchange)}


def _sequence_numbers(calls: _Calls, marks: _Marks, recorded: Ints) -> Ints:
    """Return each call's own number, or else that of the innermost mark that has one."""
    own, of_marks = np.split(recorded, [len(calls.row)])
    numbered = np.flatnonzero(of_marks != NO_LINK)[::-1]
    of_root = follow(of_marks[numbered], positions_in(marks.root[numbered], calls.root))
    return np.where(own == NO_LINK, of_root, own)


def _groups_of_lines(
    trace: Trace, calls: _Calls, known: Sequence[ProcessGroup]
) -> dict[int, ProcessGroup]:
    workers = set(calls.line[(calls.device == NO_LINK) & (calls.root == NO_LINK)].tolist())
    threads = {
        line.id: line.thread
        for plane in trace.planes
        for line in plane.lines
        if line.id in workers and isinstance(line.thread, int)
    }
    of_thread = groups_of_threads(set(threads.values()), known)
    return {line: of_thread[thread] for line, thread in threads.items() if thread in of_thread}


def _batched(
    trace: Trace,
    calls: _Calls,
    marks: _Marks,
    under: Mapping[int, tuple[int, ...]],
    describe: Callable[[tuple[int, ...]], CollectiveFacts],
) -> dict[int, tuple[CollectiveFacts, ...]]:
    """Return by call the sends and receives that launched no work, and are batched into it."""
    idle = np.unique(marks.root[positions_in(calls.root, marks.root) == NO_LINK])
    sent = idle[[describe(under[root]).name in ("send", "recv") for root in idle.tolist()]]
    start_ns, line = ints(trace.shared_events, "start_ns"), array_of(trace.shared_events, "line")
    sent = sent[np.argsort(start_ns[sent], kind="stable")]
    found: dict[int, tuple[CollectiveFacts, ...]] = {}
    for thread in np.unique(line[sent]):
        # The next call on the same thread carries them out.
        own, later = sent[line[sent] == thread], np.flatnonzero(calls.line == thread)
        carriers = np.append(later, NO_LINK)[calls.issued_ns[later].searchsorted(start_ns[own])]
        for root, call in zip(own.tolist(), carriers.tolist(), strict=True):
            if call != NO_LINK:
                found[call] = (*found.get(call, ()), describe(under[root]))
    return found


def _exchange(parts: Sequence[CollectiveFacts], rank: int) -> tuple[object, ...]:
    names, sizes, group = {one.name for one in parts}, [one.size for one in parts], parts[0].group
    peers = ["|".join(map(str, sorted(one.peers - {rank}))) or "?" for one in parts]
    messages = {
        f"{rank}>{peer}" if one.name == "send" else f"{peer}>{rank}"
        for one, peer in zip(parts, peers, strict=True)
    }
    name = str(names.pop()) if len(names) == 1 else "send_recv"
    size = None if None in sizes else sum(filter(None, sizes))
    return _row(CollectiveFacts(name, size, group), name, ",".join(sorted(messages)))


def _row(facts: CollectiveFacts, name: str, messages: str | None = None) -> tuple[object, ...]:
    """Return the values of _DESCRIBED. The sequence number differs from call to call."""
    group = facts.group.name, facts.group.size, facts.group.key
    return name, facts.size, *group, None, facts.signature, messages
