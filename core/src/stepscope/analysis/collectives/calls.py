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
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from weakref import WeakKeyDictionary

import attrs
import numpy as np
import pandas as pd

from stepscope.analysis.collectives.facts import (
    MESSAGES,
    CollectiveFacts,
    ProcessGroup,
    Witness,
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
from stepscope.model.collective_columns import KIND
from stepscope.model.columns import among, has_role, ints, named, nullable, picked, spans_of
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
    furthest,
    holds_at,
    nearest,
)
from stepscope.spans.sets import NO_LINK, Ints, Mask, Spans
from stepscope.support.pandas_versions import TEXT, table_of, with_dtypes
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
_KNOWN: WeakKeyDictionary[Trace, pd.DataFrame] = WeakKeyDictionary()


@attrs.frozen(eq=False, repr=False)
class _CollectiveRows:
    """Where the collectives are among the events. A root is the host event of one whole call.

    `calls` has each call's first `row` of work, its `root` or NO_LINK, where and when it was
    issued, its span and its `paused_ns`. `marks` has the host events under each root, outermost
    first.
    """

    calls: pd.DataFrame
    marks: pd.DataFrame


def collective_calls(trace: Trace) -> pd.DataFrame:
    """Return the rank's collectives in the order in which it issued them."""
    # The matching and the findings both ask, and on a small trace this is much of their time.
    if trace not in _KNOWN:
        _KNOWN[trace] = _calls_in(trace)
    return _KNOWN[trace].copy()


def _calls_in(trace: Trace) -> pd.DataFrame:
    events = trace.events
    communicates = communicates_on_device(events) | communicates_on_host(events)
    if trace.is_aggregated or not communicates.any():  # totals have no times to match
        events = events.iloc[:0]
    located, known = _locate(events, trace.terms), groups_of(trace)
    calls = located.calls
    described = pd.DataFrame(
        _described(trace, located, known), columns=list(_DESCRIBED), dtype=object
    )
    device = ints(calls, "device")
    slot = np.searchsorted(np.unique(device[device != NO_LINK]), device)
    steps, step = trace.steps, pd.Series(events["step"].array.take(ints(calls, "row")))
    more = {
        "step": step,
        "row": ints(calls, "row").astype(np.int32),
        "device": nullable(device, device == NO_LINK),
        "slot": np.where(device == NO_LINK, NO_LINK, slot),
        "start_ns": calls["start_ns"],
        "end_ns": calls["end_ns"],
        "issued_ns": calls["issued_ns"],
        "paused_ns": calls["paused_ns"],
        "complete": step.isin(steps["step"][complete(trace)]).astype(bool),
        "step_start_ns": step.map(_step_starts(trace)).fillna(calls["start_ns"]).astype("int64"),
        "clock": pd.Series(_clock_of(trace), calls.index, TEXT),
        "has_lost": has_lost_steps(trace.diagnostics),
        "are_inferred": has_code(trace.diagnostics, INFERRED_STEPS),
        "base_ns": np.int64(trace.base_time_ns),
        "world": np.int64(world_size(trace) or 0),
        "replica": np.int64(first_rank_of_replica(trace)),
        "in_several_groups": differ(known),
    }
    return table_of(dict(with_dtypes(described, _DESCRIBED).items()) | more, described.index)


def communicates_on_device(events: pd.DataFrame) -> Mask:
    return has_role(events, *WORK_ROLES) & among(events, "type", [EventType.DEVICE_COLLECTIVES])


def may_have_messages(trace: Trace) -> bool:
    """Tell from names alone whether the rank may send or receive. Finding its calls is slower."""
    events, terms = trace.events, trace.terms
    communicates = communicates_on_device(events) | has_role(events, *COLLECTIVE_ROLES)
    names = events[["name"]][communicates]
    return bool(
        KIND in events
        or terms.rows(names, Term.MESSAGE).any()
        or named(names, lambda name: operation_in(name, terms) in MESSAGES).any()
    )


def _step_starts(trace: Trace) -> "pd.Series[int]":
    """Return each step's start, by the host's marker if any: device work can delay a window."""
    starts = pd.concat([trace.host_markers, trace.steps]).groupby("step")["start_ns"].first()
    return starts.astype("Int64")


def _clock_of(trace: Trace) -> str | None:
    """Return a name for the rank's clock: its host, or else the file that it was recorded in."""
    hosts = trace.metadata.get("hostnames") or [trace.metadata.get("host_name")]
    if isinstance(hosts, list) and len(hosts) == 1 and hosts[0] not in _ANY_HOST:
        return f"host {encodable(hosts[0])}"
    # An export may hold ranks of any hosts, so only an original recording counts as one clock.
    is_file = not trace.source.startswith("<")  # such as <bytes>
    return f"file {encodable(trace.source)}" if is_file and trace.is_as_recorded else None


def _locate(events: pd.DataFrame, terms: Terms) -> _CollectiveRows:
    parent, launch = ints(events, "parent"), ints(events, "launch")
    is_mark = has_role(events, *COLLECTIVE_ROLES)
    is_operator = _issuing_operators(events, terms)
    # A send that is not awaited at once encloses whatever its thread does next.
    lingers = host_messages(events, terms)
    wraps = is_mark & ~lingers
    outermost = furthest(parent, wraps)
    root = nearest(parent, is_operator)
    root = np.where(root == NO_LINK, outermost, root)

    work = _carriers(events, outermost, terms)
    in_graph = holds_at(has_role(events, Role.GRAPH_LAUNCH), launch[work])
    work_root = np.where(in_graph, NO_LINK, follow(root, launch[work]))
    issuer = np.where(launch[work] == NO_LINK, work, launch[work])

    is_host = communicates_on_host(events)
    covers = (is_host & ~lingers) | has_role(events, Role.COLLECTIVE_ANNOTATION)
    host = np.flatnonzero(is_host)[climb(parent, covers, parent[is_host]) == NO_LINK]
    host = host[~np.isin(root[host], work_root[work_root != NO_LINK])]
    host_root = _started_in(events, host, np.flatnonzero(is_operator))

    marks = np.flatnonzero(is_mark & ~is_host)
    marks = marks[np.argsort(ints(events, "start_ns")[marks], kind="stable")]
    computes = has_role(events, Role.KERNEL) & ~communicates_on_device(events)
    fused = np.intersect1d(follow(root, launch[computes]), work_root[work_root != NO_LINK])
    return _CollectiveRows(
        _calls(events, np.r_[work, host], np.r_[work_root, host_root], np.r_[issuer, host], fused),
        pd.DataFrame({"row": marks, "root": root[marks]}),
    )


def _carriers(events: pd.DataFrame, outermost: Ints, terms: Terms) -> Ints:
    """Return the rows of the device work that carries out collectives.

    A copy is left out if it only stages the data, for a kernel or for the host to send.
    """
    rows = np.flatnonzero(communicates_on_device(events))
    work = events.take(rows)
    is_copy = has_role(work, Role.COPY)
    if not is_copy.any():
        return rows
    call = follow(outermost, ints(work, "launch"))
    moves_data = ~is_copy & ~named(work, partial(terms.search, Term.SIGNAL_KERNEL))
    stages = np.isin(call, call[moves_data & (call != NO_LINK)]) | stages_for_host(work)
    return rows[~(is_copy & stages)]


def _issuing_operators(events: pd.DataFrame, terms: Terms) -> Mask:
    return has_role(events, Role.COLLECTIVE_OPERATOR) & ~terms.rows(events, Term.COLLECTIVE_RECORD)


def host_messages(events: pd.DataFrame, terms: Terms) -> Mask:
    """Return which events are host sends or receives, going by their operator's name if any."""
    found = has_role(events, Role.HOST_COLLECTIVE)
    rows = np.flatnonzero(found)
    operator = _started_in(events, rows, np.flatnonzero(_issuing_operators(events, terms)))
    titles = picked(events, ["name"], np.where(operator == NO_LINK, rows, operator))
    found[rows] = named(titles, lambda name: operation_in(name, terms) in MESSAGES)
    return found


def _started_in(events: pd.DataFrame, rows: Ints, operators: Ints) -> Ints:
    spans, line = spans_of(events), ints(events, "line")
    starts = Spans(spans.start[rows], spans.start[rows])
    return enclosing_among(operators, spans, line, starts, line[rows])


def _calls(events: pd.DataFrame, rows: Ints, root: Ints, issuer: Ints, fused: Ints) -> pd.DataFrame:
    """Return the calls in issue order. All work that one root launched on one device is a call."""
    spans, device = spans_of(events), ints(events, "device")[rows]
    parts = pd.DataFrame(
        {
            "row": rows,
            "root": root,
            "device": device,
            "line": ints(events, "line")[issuer],
            "issued_ns": spans.start[issuer],
            "start_ns": spans.start[rows],
            "end_ns": spans.end[rows],
            "call": np.where((root == NO_LINK) | (device == NO_LINK), rows, root),
        }
    ).sort_values(["issued_ns", "start_ns"], kind="stable")
    whole, paused_ns = parts.groupby(["call", "device"]), pd.Series(0, parts.index, "int64")
    if len(fused):
        paused_ns = _gaps(parts[parts["root"].isin(fused)]).reindex(parts.index, fill_value=0)
    parts = parts.assign(
        start_ns=whole["start_ns"].transform("min"),
        end_ns=whole["end_ns"].transform("max"),
        paused_ns=paused_ns,
    )
    return parts.drop_duplicates(["call", "device"], ignore_index=True).drop(columns="call")


def _gaps(parts: pd.DataFrame) -> "pd.Series[int]":
    """Return for each part the time in its call's span in which no part of that call runs."""
    parts = parts.sort_values("start_ns", kind="stable")
    call = parts.groupby(["call", "device"]).ngroup()
    done_ns = parts["end_ns"].groupby(call).cummax()
    earlier_ns = done_ns.groupby(call).shift(fill_value=np.iinfo(np.int64).max)
    gap_ns = parts["start_ns"] - earlier_ns.clip(upper=parts["start_ns"])
    return gap_ns.groupby(call).transform("sum")


def _described(
    trace: Trace, located: _CollectiveRows, known: Sequence[ProcessGroup]
) -> Iterator[tuple[object, ...]]:
    calls, marks = located.calls, located.marks
    witnesses, sequences = witnesses_of(trace, np.r_[ints(calls, "row"), ints(marks, "row")])
    under: defaultdict[int, list[Witness]] = defaultdict(list)
    sequence_of: dict[int, int] = {}
    for at, root in enumerate(marks["root"].tolist(), len(calls)):
        under[root].append(witnesses[at])
        if (sequence := sequences[at]) is not None:
            sequence_of[root] = sequence
    only, of_line = only_group(known), _groups_of_lines(trace, calls, known)
    # Each replica numbers its peers from its own first rank.
    rank = trace.rank - first_rank_of_replica(trace)

    @cache  # each step repeats the calls of the one before
    def describe(*alike: Witness, line: int = NO_LINK) -> CollectiveFacts:
        return facts_of(alike, of_line.get(line, only), known, trace.terms)

    batched = _batched(trace, located, under, describe)
    roots, lines = calls["root"].tolist(), calls["line"].tolist()
    for at, (root, line) in enumerate(zip(roots, lines, strict=True)):
        facts = describe(*under[root], witnesses[at], line=line)
        parts = batched[at] if facts.name in (None, *MESSAGES) else []
        if facts.name in ("send", "recv"):
            parts.append(facts)
        if parts:
            yield _exchange(parts, rank)
        else:
            sequence = sequence_of.get(root) if sequences[at] is None else sequences[at]
            yield _row(facts, facts.name or own_name(witnesses[at].name), sequence)


def _groups_of_lines(
    trace: Trace, calls: pd.DataFrame, known: Sequence[ProcessGroup]
) -> dict[int, ProcessGroup]:
    workers = set(calls["line"][(calls["device"] == NO_LINK) & (calls["root"] == NO_LINK)])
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
    located: _CollectiveRows,
    under: dict[int, list[Witness]],
    describe: Callable[..., CollectiveFacts],
) -> defaultdict[int, list[CollectiveFacts]]:
    """Return by call the sends and receives that launched no work, and are batched into it."""
    calls, found = located.calls, defaultdict(list)
    idle = np.setdiff1d(ints(located.marks, "root"), ints(calls, "root"))
    facts = pd.Series([describe(*under[root]) for root in idle], idle, object)
    facts = facts[[one.name in ("send", "recv") for one in facts]]
    if len(facts):
        # The next call on the same thread carries them out.
        sent = trace.events.loc[facts.index, ["line", "start_ns"]].astype("int64")
        carried = pd.merge_asof(
            sent.assign(facts=facts).sort_values("start_ns", kind="stable"),
            calls[["line", "issued_ns"]].reset_index(names="call"),
            left_on="start_ns",
            right_on="issued_ns",
            by="line",
            direction="forward",
        ).dropna(subset="call")
        for call, one in zip(carried["call"], carried["facts"], strict=True):
            found[int(call)].append(one)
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
    return _row(CollectiveFacts(name, size, group), name, None, ",".join(sorted(messages)))


def _row(
    facts: CollectiveFacts, name: str, sequence: int | None, messages: str | None = None
) -> tuple[object, ...]:
    group = facts.group.name, facts.group.size, facts.group.key
    return name, facts.size, *group, sequence, facts.signature, messages
