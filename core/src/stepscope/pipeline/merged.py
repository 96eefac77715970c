"""Links work to calls in a file of several processes, each of which counts its ids from 1.

Device events do not name their process, so it is worked out for each device.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from stepscope.model.columns import has_role, ints
from stepscope.model.links import PROCESS, match_ids
from stepscope.model.vocabulary import Role
from stepscope.timeline.spans import NO_LINK, Ints


def within_processes(events: pd.DataFrame, work: Ints, calls: Ints, found: Ints) -> Ints:
    """Correct the calls that were `found` for the work by id and time alone."""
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
    """Yield each device that one process has to itself, with that process.

    It is the one whose calls can have launched most of the work. Among equals it is the one with
    the fewest devices so far, and then the first in the file.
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
    """A plain launch has one piece of work, so several under its id are of several processes."""
    plain = pairs[~pairs["is_graph_of_call"]].groupby(["device", "id"])
    counts = plain[["row", PROCESS]].nunique()
    colliding = counts[counts[PROCESS] > 1]
    repeated = (colliding["row"] > 1).groupby("device").mean()
    # So is work of which no one process has nearly all the ids.
    explained = pairs.groupby(["device", PROCESS])["row"].nunique().groupby("device").max()
    share = explained / pairs.groupby("device")["row"].nunique()
    alone = pairs["device"].nunique() < pairs[PROCESS].nunique()
    return {*repeated.index[repeated > 0.5], *share.index[(share < 0.9) & alone]}


def _paired_in_order(events: pd.DataFrame, work: Ints, calls: Ints, found: Ints) -> Ints:
    """Where an id has as much work as calls, the nth in the file belongs to the nth."""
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
