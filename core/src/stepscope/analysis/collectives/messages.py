"""Sends paired with receives one by one, and the time that each waits for the other.

Most calls that send or receive have one partner with just the same messages. The two end together,
like a collective. The other calls are `is_loose`: a batch that meets several calls, or a send that
is buffered and ends before its receive begins. Their waits need the ranks' clocks.
"""

import numpy as np
import pandas as pd

from stepscope.analysis.collectives.facts import STAMPED_APART_NS
from stepscope.analysis.collectives.offsets import has_waited, on_one_clock
from stepscope.model.columns import ints, present
from stepscope.spans.sets import NO_LINK, Ints, Mask
from stepscope.support.pandas_versions import array_of, equals_text

_JUST_BEFORE = 4  # within this part of its wait
_ENDS = ["source", "destination"]


def is_message(calls: pd.DataFrame) -> Mask:
    """Return which calls send or receive, whether or not their peers are known."""
    found: Mask = present(calls, "messages") | equals_text(array_of(calls, "name"), "send_recv")
    return found


def unpaired(calls: pd.DataFrame) -> Mask:
    """Return the sends and receives with no partner. Any part of their time may be waiting."""
    return is_message(calls) & calls["collective"].isna().to_numpy()


def lack_a_peer(calls: pd.DataFrame) -> "pd.Series[bool]":
    """Return which of these sends and receives do not record all of their peers."""
    return calls["messages"].str.contains("?", na=True, regex=False)


def _are_batches(calls: pd.DataFrame) -> "pd.Series[bool]":
    return calls["messages"].str.contains(",", na=False, regex=False)


def messages_in(calls: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each message of each `call`: whether it `is_sent`, and its `peer`.

    The peer is NO_LINK if it is not known. A call with no recorded direction has no row.
    """
    known = calls["messages"].dropna()
    code, texts = pd.factorize(known)
    ends = [
        (at, *(int(end) if end.isdecimal() else NO_LINK for end in message.split(">")))
        for at, text in enumerate(texts)
        for message in text.split(",")
    ]
    rows = pd.DataFrame({"call": known.index, "code": code}).merge(
        pd.DataFrame(ends, columns=["code", *_ENDS], dtype="int64"), on="code"
    )
    rows = rows.drop(columns="code").sort_values("call", kind="stable", ignore_index=True)
    rows = rows.join(calls[["rank", "step", "replica"]], on="call")
    rows[_ENDS] += rows[_ENDS].ge(0).mul(rows.pop("replica"), axis=0)
    is_sent = rows["source"] == rows["rank"]
    return rows.assign(is_sent=is_sent, peer=rows["destination"].where(is_sent, rows["source"]))


def pairs_of(calls: pd.DataFrame) -> tuple[pd.DataFrame, Mask]:
    """Return the `send` and the `recv` call of each message, and which calls have all partners.

    Between two ranks, the nth send of a step is the nth receive, if both have equally many.
    """
    rows = messages_in(calls)
    rows = rows.assign(step=ints(rows, "step"), slot=ints(calls, "slot")[rows["call"]])
    keys = [*_ENDS, "step", "slot"]
    if (group := calls["group_key"][rows["call"]]).notna().all():
        rows, keys = rows.assign(group=pd.factorize(group)[0]), [*keys, "group"]
    runs = rows.groupby([*keys, "is_sent"])
    rows = rows.assign(place=runs.cumcount(), count=runs["call"].transform("size"))
    keys += ["place", "count"]
    sends, receives = (
        rows.loc[side & (rows["peer"] != NO_LINK), [*keys, "call"]].rename(columns={"call": name})
        for name, side in (("send", rows["is_sent"]), ("recv", ~rows["is_sent"]))
    )
    pairs = sends.merge(receives, on=keys)[["send", "recv"]]
    listed, paired = (
        np.bincount(one, minlength=len(calls)) for one in (rows["call"], pairs.to_numpy().ravel())
    )
    return pairs, (listed > 0) & (listed == paired)


def lowest_linked(one: Ints, other: Ints, size: int) -> Ints:
    """Return for each of `size` things the lowest that a chain of these links joins it to."""
    lowest = np.arange(size)
    while not np.array_equal(lowest[one], lowest[other]):
        ends = lowest[one], lowest[other]
        np.minimum.at(lowest, np.maximum(*ends), np.minimum(*ends))
        while not np.array_equal(lowest, lowest[lowest]):
            lowest = lowest[lowest]
    return lowest


def with_batches(calls: pd.DataFrame, collective: Ints) -> tuple[Ints, Mask]:
    """Match the messages again one by one, if ranks batch them differently. Return the loose too.

    Calls that are linked by messages, directly or through others, share a collective.
    """
    if not _are_batches(calls).any():
        return collective, np.zeros(len(calls), bool)
    pairs, is_whole = pairs_of(calls)
    send, recv = ints(pairs, "send"), ints(pairs, "recv")
    linked, text = lowest_linked(send, recv, len(calls)), pd.factorize(calls["messages"])[0]
    is_loose = np.isin(linked, linked[send[text[send] != text[recv]]])
    if not is_loose.any():
        return collective, is_loose
    # Matching whole calls by order skips the messages that are in batches, so it may be off.
    found = np.where(calls["messages"].notna(), NO_LINK, collective)
    return np.where(is_whole, linked + collective.max() + 1, found), is_loose & is_whole


def one_by_one(calls: pd.DataFrame, collective: Ints, is_loose: Mask) -> tuple[pd.DataFrame, Ints]:
    """Return calls and collectives with a send and a receive for each loose message, for clocks.

    A batch may end long after one of its messages, and its wait may be for any of its partners. So
    its part is taken to be as short as any on its rank, if the other end is single and did wait.
    """
    pairs = pairs_of(calls)[0]
    pairs = pairs[is_loose[pairs["send"]] | is_loose[pairs["recv"]]]
    duration_ns = (calls["end_ns"] - calls["start_ns"])[calls["messages"].notna()]
    shortest_ns = duration_ns.groupby(calls["rank"]).transform("min")
    is_batch = _are_batches(calls)
    ends = calls.assign(idle_from_ns=calls["idle_from_ns"].mask(is_batch, calls["end_ns"]))
    blocks = has_waited(duration_ns, shortest_ns) & ~is_batch[duration_ns.index]

    def cut_short(rows: "pd.Series[int]", chosen: Mask) -> pd.DataFrame:
        own = ends.loc[rows]
        end_ns = np.where(chosen, ints(own, "start_ns") + shortest_ns[rows], own["end_ns"])
        return own.assign(end_ns=end_ns, idle_from_ns=np.minimum(own["idle_from_ns"], end_ns))

    sends = cut_short(pairs["send"], is_batch[pairs["send"]].to_numpy(bool)).assign(name="send")
    is_met = blocks[pairs["send"]].to_numpy(bool) & is_batch[pairs["recv"]].to_numpy(bool)
    receives = cut_short(pairs["recv"], is_met)
    numbers = collective.max() + 1 + np.arange(len(pairs))
    return (
        pd.concat([calls, sends, receives.assign(name="recv")], ignore_index=True),
        np.r_[np.where(is_loose, NO_LINK, collective), numbers, numbers],
    )


def timed(calls: pd.DataFrame, offsets: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the calls with the times of their messages put right, and what loose calls await.

    The second table has a row for each `call` that cannot end before its `partner` has begun.
    `slack_ns` is how much later that partner could have begun without delaying it. A message
    between ranks whose clocks are not linked `is_unplaced`, and loses its match.
    """
    calls = calls.assign(pending_ns=np.int64(0), is_hidden=False, is_unplaced=False)
    awaits = pd.DataFrame(columns=["call", "partner", "slack_ns"], dtype="int64")
    is_matched = (calls["messages"].notna() & calls["collective"].notna()).to_numpy(bool)
    if not is_matched.any():
        return calls, awaits
    start_ns, end_ns, idle_ns = (
        ints(calls, name) + on_one_clock(calls, offsets)
        for name in ("start_ns", "end_ns", "idle_from_ns")
    )
    call, partner, sends = _partners(calls, is_matched)
    clocks = offsets.reindex(calls["rank"]).astype("Int64")
    reference, margin_ns = ints(clocks, "reference"), ints(clocks, "uncertainty_ns", 0)
    is_placed = (reference[call] == reference[partner]) & (reference[call] != NO_LINK)
    is_timed = is_matched & ~np.isin(np.arange(len(calls)), call[~is_placed])

    on_host = calls["device"].isna().to_numpy()
    margin_ns = margin_ns[call] + margin_ns[partner] + STAMPED_APART_NS * ~on_host[call]
    # The host records a receive only after posting it, so a send that blocked may end just before.
    asked_ns = start_ns[partner] - ((end_ns - idle_ns) // _JUST_BEFORE * on_host)[call]
    is_buffered = _buffered(calls, call, sends & is_timed[call], asked_ns - margin_ns, end_ns)
    is_buffered &= (start_ns[partner] <= start_ns[call]) | (asked_ns >= end_ns[call])
    # A transfer takes no longer than its other end.
    longest_ns = np.zeros(len(calls), np.int64)
    since_ns = np.where(sends, np.maximum(start_ns[call], start_ns[partner]), start_ns[partner])
    np.maximum.at(longest_ns, call, end_ns[partner] - since_ns)
    is_loose = calls["is_loose"].to_numpy().copy()
    is_loose[np.r_[call[is_buffered], partner[is_buffered]]] = True
    is_lost, is_loose = is_matched & ~is_timed, is_loose & is_timed
    holds = is_timed[call] & ~is_buffered
    call, partner = call[holds], partner[holds]

    began_ns = np.minimum(start_ns[partner], end_ns[call])
    met_ns, done_ns = start_ns.copy(), end_ns.copy()
    np.maximum.at(met_ns, call, began_ns)
    # The host records a message until the program waits for it, which may be long after it arrived.
    # So its transfer is the time in which both ends are under way, and the receiver is idle.
    both = on_host[call] & ~is_loose[call]
    np.minimum.at(done_ns, call[both], end_ns[partner[both]])
    moved_ns = np.where(on_host & (is_loose | (calls["name"] == "recv")), idle_ns, met_ns)
    moved_ns = np.maximum(moved_ns, met_ns)
    np.maximum.at(
        moved_ns, call[both], np.maximum(moved_ns[partner[both]], start_ns[partner[both]])
    )

    is_new = is_timed & (on_host | is_loose)
    early_ns, transfer_ns = met_ns - start_ns, (done_ns - moved_ns).clip(min=0)
    transfer_ns = np.where(on_host, np.minimum(transfer_ns, longest_ns), transfer_ns)
    wait_ns = (ints(calls, "duration_ns") - transfer_ns).clip(min=0)
    idle_wait_ns = (met_ns - idle_ns).clip(0, wait_ns)
    calls = calls.assign(
        is_loose=is_loose,
        is_unplaced=is_lost,
        collective=calls["collective"].mask(is_lost),
        ranks=calls["ranks"].mask(is_loose, calls["ranks"].clip(lower=2)).mask(is_lost, 1),
        early_ns=calls["early_ns"].mask(is_new, early_ns).mask(is_lost, 0),
        wait_ns=calls["wait_ns"].mask(is_new, wait_ns).mask(is_lost),
        transfer_ns=calls["transfer_ns"].mask(is_new, transfer_ns).mask(is_lost, end_ns - start_ns),
        pending_ns=np.where(is_new & on_host & (idle_ns > start_ns), wait_ns - idle_wait_ns, 0),
        is_hidden=is_new & (moved_ns > met_ns),
    )
    awaits = pd.DataFrame({"call": call, "partner": partner, "slack_ns": met_ns[call] - began_ns})
    return calls, awaits[is_loose[call]].drop_duplicates(ignore_index=True)


def _partners(calls: pd.DataFrame, is_matched: Mask) -> tuple[Ints, Ints, Mask]:
    """Return each matched call with each of its partners, and whether the call only sends."""
    is_loose = calls["is_loose"].to_numpy()
    rows = calls.loc[is_matched & ~is_loose, ["collective"]].reset_index(names="call")
    rows = rows[rows.groupby("collective")["call"].transform("size") == 2]
    pairs = rows.sort_values("collective", kind="stable")["call"].to_numpy().reshape(-1, 2)
    if is_loose.any():
        batched = pairs_of(calls)[0].to_numpy()
        pairs = np.r_[pairs, batched[is_loose[batched].any(axis=1)]]
    call, partner = np.r_[pairs, pairs[:, ::-1]].T
    call, partner = call[is_matched[call]], partner[is_matched[call]]
    return call, partner, (calls["name"] == "send").to_numpy(bool)[call]


def _buffered(calls: pd.DataFrame, call: Ints, sends: Mask, asked_ns: Ints, end_ns: Ints) -> Mask:
    """Return the sends that are like one that ended before its receiver asked for it."""
    ended_first = pd.Series(sends & (end_ns[call] < asked_ns))
    alike = [pd.factorize(calls["messages"])[0][call], ints(calls, "bytes")[call]]
    found: Mask = sends & ended_first.groupby(alike).transform("any").to_numpy(bool)
    return found
