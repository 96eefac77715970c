"""Matches events by id: launches with their work, and producers with their consumers."""

import numpy as np
import pandas as pd

from stepscope.model.columns import has_role, ints, ints_at, present
from stepscope.model.vocabulary import CALL_ROLES, Role
from stepscope.spans.nesting import holds_at
from stepscope.spans.sets import NO_LINK, Ints, Mask
from stepscope.support.pandas_versions import array_of

# The column with each call's process. It exists only if calls come from several processes.
PROCESS = "process_number"
# An id shared by this many producers and this many consumers is a constant, and links nothing.
_CROWD = 64


def match_ids(
    wanted: Ints, wanted_ids: Ints, offered: Ints, offered_ids: Ints, start_ns: Ints
) -> tuple[Ints, int]:
    """Return the offered row with each wanted row's id, and how many ids matched several rows.

    Of several matches, take the last to start before the wanted row, or else the first.
    """
    # Ids mostly count up, so sorting them is faster than hashing.
    order = np.argsort(offered_ids, kind="stable")
    rising = offered_ids[order]
    if not len(rising):
        return np.full(len(wanted), NO_LINK), 0
    first = rising.searchsorted(wanted_ids).clip(max=len(rising) - 1)
    is_found = rising[first] == wanted_ids
    found = np.where(is_found, offered[order[first]], NO_LINK)
    if not (choice := is_found & np.append(rising[1:] == rising[:-1], False)[first]).any():
        return found, 0
    repeated = pd.Index(offered_ids).duplicated(keep=False)

    def timed(rows: Ints, ids: Ints) -> pd.DataFrame:
        return pd.DataFrame({"row": rows, "id": ids, "at": start_ns[rows]}).sort_values(
            "at", kind="stable"
        )

    left = timed(wanted[choice], wanted_ids[choice])
    right = timed(offered[repeated], offered_ids[repeated])
    before = pd.merge_asof(left, right, on="at", by="id", direction="backward")["row_y"]
    after = pd.merge_asof(left, right, on="at", by="id", direction="forward")["row_y"]
    found[np.flatnonzero(choice)[left.index]] = before.fillna(after)
    return found, int(choice.sum())


def hand_offs_of(events: pd.DataFrame) -> tuple[Ints, Ints]:
    """Return the calls that take up a hand-off, and the hand-off of each. They share an id."""
    has_id, is_hand_off = present(events, "correlation"), has_role(events, Role.HAND_OFF)
    if not len(given := np.flatnonzero(is_hand_off & has_id)):
        return given, given
    calls = np.flatnonzero(has_role(events, *CALL_ROLES) & has_id & ~is_hand_off)
    ids = ints(events, "correlation")
    found, _ = match_ids(calls, ids[calls], given, ids[given], ints(events, "start_ns"))
    return calls[found != NO_LINK], found[found != NO_LINK]


def final_launches(events: pd.DataFrame) -> Ints:
    """Return `launch`, with each hand-off replaced by the other thread's call that launched."""
    launch: Ints = array_of(events, "launch")
    if not (is_hand_off := has_role(events, Role.HAND_OFF)).any():
        return launch
    work = np.flatnonzero(holds_at(is_hand_off, launch))
    calls = np.flatnonzero(
        has_role(events, *CALL_ROLES) & present(events, "correlation") & ~is_hand_off
    )
    ids = ints(events, "correlation")
    found, _ = match_ids(work, ids[work], calls, ids[calls], ints(events, "start_ns"))
    launch = launch.copy()
    launch[work[found != NO_LINK]] = found[found != NO_LINK]
    return launch


def launches_without_work(events: pd.DataFrame) -> Mask:
    """Return the launches of which no device work was recorded."""
    launch = final_launches(events)
    found = has_role(events, Role.LAUNCH, Role.GRAPH_LAUNCH) & present(events, "correlation")
    fruitful = launch[launch != NO_LINK]
    found[fruitful] = False
    if not len(calls := np.flatnonzero(found)):
        return found
    # Match by process and id, as a driver call shares the kernel of the runtime call around it.
    rows = np.concatenate([calls, fruitful])
    ids = ints_at(events, "correlation", rows)
    if PROCESS in events:
        process = ints_at(events, PROCESS, rows) + 1
        ids = pd.factorize(ids)[0] * (process.max(initial=0) + 1) + process
    # The calls that are left are mostly few, so the table to search in is made of them.
    own, of_fruitful = ids[: len(calls)], pd.Index(ids[len(calls) :])
    found[calls] = ~pd.Index(own).isin(of_fruitful[of_fruitful.isin(own)])
    return found


def producers_of(events: pd.DataFrame) -> Ints:
    """Return for each consumer the row of the event that handed it its work, else NO_LINK."""
    found = np.full(len(events), NO_LINK, np.int32)
    if "producer" not in events or "consumer" not in events:
        return found
    producers, consumers = events["producer"].dropna(), events["consumer"].dropna()
    crowded = [
        ids.value_counts().loc[lambda n: n >= _CROWD].index for ids in (producers, consumers)
    ]
    consumers = consumers[~consumers.isin(crowded[0].intersection(crowded[1]))]
    found[consumers.index], _ = match_ids(
        consumers.index.to_numpy(),
        consumers.to_numpy(np.int64),
        producers.index.to_numpy(),
        producers.to_numpy(np.int64),
        ints(events, "start_ns"),
    )
    return found
