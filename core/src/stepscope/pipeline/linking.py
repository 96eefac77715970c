"""Links host events to their parents, and device work to the calls that launched it."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

from stepscope.model.columns import codes, has_role, ints, ints_at, present, spans_of, with_codes
from stepscope.model.diagnostics import Diagnostic
from stepscope.model.host_time import stalls
from stepscope.model.links import PROCESS, hand_offs_of, match_ids
from stepscope.model.vocabulary import (
    CALL_ROLES,
    HOST_ROLES,
    LAUNCH_ROLES,
    OPERATOR_ROLES,
    SYNC_ROLES,
    TREE_ROLES,
    WORK_ROLES,
    Role,
)
from stepscope.spans.nesting import climb, follow, holds_at, nest_and_cross
from stepscope.spans.sets import NO_LINK, Ints, Mask, Spans, in_parts, narrowed
from stepscope.support.pandas_versions import array_of, with_arrays
from stepscope.support.processes import in_a_thread

_LAST = np.iinfo(np.int64).max
_WORTH_HALVING, _SAMPLED = 2**18, 1000


def link_parents(events: pd.DataFrame, jobs: int) -> tuple[pd.DataFrame, Diagnostic]:
    """Add `parent`, by containment on a thread. Python frames nest only in each other."""
    parent, crossed = _nested(events, jobs)
    is_operator, is_call = has_role(events, *OPERATOR_ROLES), has_role(events, *CALL_ROLES)
    late = np.flatnonzero(crossed != NO_LINK)
    late = late[is_operator[crossed[late]] & (is_operator[late] | is_call[late])]
    own_id, outer_id = (ints_at(events, "external_id", rows) for rows in (late, crossed[late]))
    cut = late[is_call[late] & (own_id != NO_LINK) & (own_id == outer_id)]
    if len(cut):
        end_ns = ints(events, "end_ns").copy()
        end_ns[cut] = end_ns[crossed[cut]]
        events = events.assign(end_ns=end_ns)
        parent, _ = _nested(events, jobs)
    return with_arrays(events, parent=parent), Diagnostic(
        "outlasts_parent",
        len(late),
        "Events start inside an operator and end after it. A call that has that operator's id is "
        "cut at its end and stays its child. Any other counts beside it, so their host times "
        "overlap.",
    )


def _nested(events: pd.DataFrame, jobs: int) -> tuple[Ints, Ints]:
    spans, line = spans_of(events), narrowed(array_of(events, "line"))
    parent, crossed = (np.full(len(events), NO_LINK, np.int32) for _ in range(2))

    def link(is_offered: Mask, is_asked: Mask) -> None:
        for roles in (TREE_ROLES, (Role.PYTHON_FRAME,)):
            if len(rows := _as_entered(events, has_role(events, *roles) & is_offered)):
                own = Spans(spans.start.take(rows), spans.end.take(rows))
                found = nest_and_cross(own, line.take(rows))
                for links, positions in zip((parent, crossed), found, strict=True):
                    for part in in_parts(len(rows)):
                        at = np.flatnonzero((positions[part] != NO_LINK) & is_asked[rows[part]])
                        links[rows[part].take(at)] = rows.take(positions[part].take(at))

    if len(events) < _WORTH_HALVING:
        link(every := np.ones(len(events), bool), every)
        return parent, crossed
    # The later half of the events needs only those of the earlier half that are still open.
    middle_ns = np.quantile(spans.start[:: len(events) // _SAMPLED + 1], 0.5, method="lower")
    is_early = spans.start < middle_ns
    with in_a_thread(partial(link, is_early, is_early), jobs > 1) as linked:
        link(~is_early | (spans.end > middle_ns), ~is_early)
        linked()
    return parent, crossed


def _as_entered(events: pd.DataFrame, wanted: Mask) -> Ints:
    """Return the wanted rows in order of entry, which decides how equal spans nest."""
    is_call = has_role(events, *CALL_ROLES)
    others = np.flatnonzero(wanted & ~is_call)
    # Ids count up as operators are entered, and a call is always innermost.
    entered = np.argsort(ints_at(events, "external_id", others, _LAST), kind="stable")
    return np.concatenate([others.take(entered), np.flatnonzero(wanted & is_call)])


def link_stalls(events: pd.DataFrame) -> pd.DataFrame:
    """Give each stall as `parent` the call, or else the operator, that holds most of it.

    A stall loses its type if no call holds it and the host kept starting operators or launches, as
    it is then on a background thread. It does too if the host is not recorded.
    """
    rows = np.flatnonzero(stalls(events))
    if not len(rows):
        return events
    spans = spans_of(events)
    records, is_sync = spans[rows], has_role(events, *SYNC_ROLES)
    # Another thread's sync holds a record by chance, so the calls that do something come first.
    holder = _holding(spans, has_role(events, *CALL_ROLES) & ~is_sync, records)
    starts_ns = spans.start[has_role(events, *OPERATOR_ROLES, *LAUNCH_ROLES)]
    starts_ns = np.sort(starts_ns[records.union().containing(starts_ns) != NO_LINK])
    started = starts_ns.searchsorted(records.end) > starts_ns.searchsorted(records.start, "right")
    is_beside = (holder == NO_LINK) & (started | ~has_role(events, *HOST_ROLES).any())
    if (is_open := (holder == NO_LINK) & ~started).any():
        others = is_sync | has_role(events, *OPERATOR_ROLES)
        holder[is_open] = _holding(spans, others, records[is_open])

    parent, types = events["parent"].to_numpy().copy(), codes(events, "type").copy()
    parent[rows], types[rows[is_beside]] = holder, -1
    return with_codes(events, "type", types).assign(parent=parent)


def _holding(spans: Spans, offered: Mask, records: Spans) -> Ints:
    """Return for each record the offered event that covers at least half of it, or NO_LINK."""
    rows = np.flatnonzero(offered)
    rows = rows[records.covered_within(spans[rows]) > 0]
    best = follow(rows, spans[rows].most_overlapping(records))
    held = spans[best]
    shared_ns = np.minimum(held.end, records.end) - np.maximum(held.start, records.start)
    return np.where(2 * shared_ns >= records.end - records.start, best, NO_LINK)


def link_launches(events: pd.DataFrame) -> tuple[pd.DataFrame, list[Diagnostic]]:
    """Add `launch`, by correlation id. All the work of a replayed graph shares one call.

    Work that one thread launches for another is linked to the hand-off, which its operator made.
    """
    ids_of, start_ns = partial(ints_at, events, "correlation"), ints(events, "start_ns")
    has_id = present(events, "correlation")
    is_call = has_role(events, *CALL_ROLES) & has_id
    calls = np.flatnonzero(is_call)
    # A runtime call and the driver call inside it are one launch.
    around = ints_at(events, "parent", calls)
    inner = (around != NO_LINK) & is_call[around]
    inner[inner] = ids_of(around[inner]) == ids_of(calls[inner])
    calls, (takers, hand_offs) = calls[~inner], hand_offs_of(events)
    # An id may name the event that made a hand-off, as when a flow starts at an operator.
    made_in = np.flatnonzero(has_role(events, Role.HAND_OFF))
    made_in = made_in[np.argsort(-start_ns[made_in], kind="stable")]
    makers = ints_at(events, "parent", made_in)
    if len(made_in):
        calls = np.setdiff1d(np.union1d(calls, makers[holds_at(has_id, makers)]), hand_offs)
    work = np.flatnonzero(has_role(events, *WORK_ROLES) & has_id)

    launch = np.full(len(events), NO_LINK, np.int32)
    launch[work], ambiguous = match_ids(work, ids_of(work), calls, ids_of(calls), start_ns)
    if ambiguous:
        launch[work] = _within_processes(events, work, calls, launch[work])
    if len(made_in):
        given_by = np.full(len(events), NO_LINK)
        given_by[takers] = hand_offs
        taker = climb(ints(events, "parent"), given_by != NO_LINK, launch[work])
        given_by[makers[makers != NO_LINK]] = made_in[makers != NO_LINK]  # the first one stays
        found = follow(given_by, np.where(taker == NO_LINK, launch[work], taker))
        launch[work] = np.where(found == NO_LINK, launch[work], found)
    return with_arrays(events, launch=launch), [
        Diagnostic(
            "ambiguous_links",
            ambiguous,
            "Device events share their correlation id with several calls, as when traces are "
            "merged. Each is linked within the process that seems to use its device, else to the "
            "latest call before it. Load the original files instead.",
        )
    ]


def _within_processes(events: pd.DataFrame, work: Ints, calls: Ints, found: Ints) -> Ints:
    """Correct the launches `found` by id and time alone, where several processes share ids."""
    if PROCESS not in events:
        return found
    ids, start_ns = ints(events, "correlation"), ints(events, "start_ns")
    process, device = ints(events, PROCESS)[calls], ints(events, "device")[work]
    found = _paired_in_order(events, work, calls, found)
    for number, owner in _owners(events, work, calls):
        here, own = work[device == number], calls[process == owner]
        found[device == number], _ = match_ids(here, ids[here], own, ids[own], start_ns)
    return found


def _owners(events: pd.DataFrame, work: Ints, calls: Ints) -> Iterator[tuple[int, int]]:
    """Yield each device that only one process uses, with that process.

    Device events name no process, so take the one whose calls match most of them. On a tie, take
    the one with the fewest devices so far, and then the first in the file.
    """
    pairs = _table(events, work, "device").merge(
        _table(events, calls, PROCESS), on="id", suffixes=("", "_of_call")
    )
    pairs["in_time"] = pairs["start_ns_of_call"] <= pairs["start_ns"]
    links = pairs.groupby(["device", PROCESS, "row"])["in_time"].any()
    # Work that starts before its call counts half, as clocks can disagree.
    scores = (links.astype("int64") + 1).groupby(["device", PROCESS]).sum()
    devices_of = dict.fromkeys(pd.unique(ints(events, PROCESS)[calls]).tolist(), 0)
    shared = _shared_devices(pairs)
    for device in pd.unique(pairs["device"]).tolist():
        if device not in shared:
            score = scores.loc[device].to_dict()
            owner = max(devices_of, key=lambda one: (score.get(one, 0), -devices_of[one]))
            devices_of[owner] += 1
            yield device, owner


def _shared_devices(pairs: pd.DataFrame) -> set[int]:
    """Return the devices that several processes use."""
    # A plain launch has one device event, so several with one id are from several processes.
    plain = pairs[~pairs["is_graph_of_call"]].groupby(["device", "id"])
    counts = plain[["row", PROCESS]].nunique()
    colliding = counts[counts[PROCESS] > 1]
    repeated = (colliding["row"] > 1).groupby("device").mean()
    # A device is also shared if devices are too few and no process has 90% of its work's ids.
    explained = pairs.groupby(["device", PROCESS])["row"].nunique().groupby("device").max()
    share = explained / pairs.groupby("device")["row"].nunique()
    alone = pairs["device"].nunique() < pairs[PROCESS].nunique()
    return {*repeated.index[repeated > 0.5], *share.index[(share < 0.9) & alone]}


def _paired_in_order(events: pd.DataFrame, work: Ints, calls: Ints, found: Ints) -> Ints:
    """Pair work and calls in the file's order, for each id that has equally many of both."""
    sides = []
    for rows in (work, calls):
        table = _table(events, rows, "line")
        by_id = table.groupby("id")["row"]
        sides.append(table.assign(nth=by_id.cumcount(), of=by_id.transform("size")))
    pairs = sides[0].merge(sides[1], on=["id", "nth", "of"], suffixes=("", "_of_call"))
    in_time = (pairs["start_ns_of_call"] <= pairs["start_ns"]) & ~pairs["is_graph_of_call"]
    pairs = pairs[in_time.groupby(pairs["id"]).transform("all")]
    paired = np.full(len(events), NO_LINK)
    paired[ints(pairs, "row")] = ints(pairs, "row_of_call")
    return np.where(paired[work] == NO_LINK, found, paired[work])


def _table(events: pd.DataFrame, rows: Ints, place: str) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "row": rows,
            "id": ints(events, "correlation")[rows],
            "start_ns": ints(events, "start_ns")[rows],
            "is_graph": has_role(events, Role.GRAPH_LAUNCH)[rows],
            place: ints(events, place)[rows],
        }
    )
