"""Ranks that did not run together: those of another run, or of another process group."""

from collections import defaultdict

import numpy as np
import pandas as pd

from stepscope.analysis.collectives.facts import (
    DRIFT,
    END_MARGIN_NS,
    STAMPED_APART_NS,
    SYNCHRONISING,
)
from stepscope.analysis.collectives.offsets import (
    against_anchors,
    clock_leaders,
    clock_offsets,
    since_first_base,
)
from stepscope.spans.sets import NO_LINK, Floats, Ints, Mask

# The share of calls that can fit by chance, at the best offset between two different runs.
_CHANCE = 1 / 3
_GAP_NS = 1_000_000
_OTHER_PACE = 0.2
_FEWEST_COLLECTIVES = 3
_FEWEST_RANKS = 2
_FEWEST_FOR_TWO_GROUPS = 2 * _FEWEST_RANKS
# The calls of one collective end within this time, or within this part of its transfer.
_TOGETHER_NS, _PART = 100_000, 1 / 4
_ALIGNED_NS = 3_000_000  # messages of a busy host align two clocks this closely
_DEVIATIONS = 3
_FEWEST_FOR_A_RHYTHM, _CLEARLY = 5, 10


def strangers_in(
    calls: pd.DataFrame, ordered: Ints, collective: Ints, offsets: pd.DataFrame
) -> tuple[list[int], list[int]]:
    """Return the ranks of another run, and the ranks that may just be in another process group.

    `ordered` has the matches by order alone, and `collective` the matches that the times confirm.
    """
    of_runs = _of_another_size(calls) | _at_another_time(calls) | _at_another_pace(calls, ordered)
    fitting = _fitting(calls, ordered, collective, offsets)
    ranks = set(calls["rank"].unique().tolist())
    size = max(len(ranks), calls["world"].to_numpy().max(initial=0))
    is_sure = calls["group_key"][fitting.index].notna() | (size < _FEWEST_FOR_TWO_GROUPS)
    rank = calls["rank"][fitting.index]
    sure, unsure = (fitting[rows].groupby(rank[rows]).mean() for rows in (is_sure, ~is_sure))
    of_runs.update(sure.index[sure <= _CHANCE].tolist())
    of_groups = set(unsure.index[unsure <= _CHANCE].difference(sure.index).tolist())

    def fewer(found: set[int]) -> list[int]:
        """Return the smaller side. Ranks are compared with the lowest, which may be the odd one."""
        return sorted(found if 2 * len(found) <= len(ranks) else ranks - found)

    return (fewer(of_runs), []) if of_runs else ([], fewer(of_groups))


def _of_another_size(calls: pd.DataFrame) -> set[int]:
    """Return the ranks of the first replica whose world size differs from its lowest rank's."""
    stated = calls[(calls["world"] > 0) & (calls["replica"] == 0)].groupby("rank")["world"].first()
    return set(stated.index[stated != stated.head(1).sum()].tolist())


def _at_another_time(calls: pd.DataFrame) -> set[int]:
    """Return the ranks that share a clock with another, but ran the same steps at another time."""
    base_ns = since_first_base(calls)
    rows = calls[["clock", "step", "rank"]].assign(
        start_ns=calls["step_start_ns"] + base_ns, end_ns=calls["end_ns"] + base_ns
    )
    steps = rows.groupby(["clock", "step", "rank"], as_index=False).agg(
        {"start_ns": "min", "end_ns": "max"}
    )
    pairs = steps.merge(steps.drop_duplicates(["clock", "step"]), on=["clock", "step"])
    spans = pairs[pairs["rank_x"] != pairs["rank_y"]].groupby(["rank_x", "rank_y"])
    first, last = spans[["start_ns_x", "start_ns_y"]].min(), spans[["end_ns_x", "end_ns_y"]].max()
    is_apart = first.max(axis=1) - last.min(axis=1) > END_MARGIN_NS
    return set(is_apart.index[is_apart].get_level_values("rank_x").tolist())


def _at_another_pace(calls: pd.DataFrame, ordered: Ints) -> set[int]:
    """Return the ranks that exchange messages both ways with a lower rank, yet drift from it.

    A message need not end at the same time on both ranks, but neither rank can keep gaining.
    """
    rows = calls[["rank", "step", "messages", "end_ns"]].assign(collective=ordered)
    rows = rows[(ordered != NO_LINK) & rows["messages"].notna() & calls["complete"]]
    pairs = rows.merge(rows[["collective", "rank", "end_ns"]], on="collective")
    found: set[int] = set()
    for _, own in pairs[pairs["rank_x"] < pairs["rank_y"]].groupby(["rank_x", "rank_y"]):
        step_ns = own.groupby("step")[["end_ns_x", "end_ns_y"]].max()
        step_ns = (step_ns - step_ns.iloc[0]).diff().dropna()
        both_ways = own["messages"].nunique() > 1 or "," in own["messages"].iloc[0]
        gains_ns = (step_ns["end_ns_y"] - step_ns["end_ns_x"]).median()
        drifts = len(step_ns) > 1 and abs(gains_ns) > _OTHER_PACE * step_ns["end_ns_x"].median()
        if (both_ways and drifts) != (own["rank_x"].iloc[0] in found):
            found.add(int(own["rank_y"].iloc[0]))
    return found


def _fitting(
    calls: pd.DataFrame, ordered: Ints, collective: Ints, offsets: pd.DataFrame
) -> "pd.Series[bool]":
    """Return for each call matched by order whether it overlaps and ends with its anchor's call."""
    pairs = expected = against_anchors(calls, ordered)
    if not np.array_equal(ordered, collective):
        pairs = against_anchors(calls, collective, expected["anchor"])
    offset_ns = offsets["offset_ns"].reindex(calls["rank"].unique(), fill_value=0)
    shift_ns = pairs["rank"].map(offset_ns) - pairs["anchor"].map(offset_ns)
    ahead_ns, least_ns, most_ns = (
        pairs[f"{one}_ns"] - shift_ns for one in ("ahead", "least", "most")
    )
    ends = calls.groupby("rank")["end_ns"]
    drift_ns = DRIFT * pairs["rank"].map(ends.max() - ends.min())
    ends_near = ahead_ns.abs() <= pairs["shorter_ns"].clip(lower=END_MARGIN_NS) + drift_ns
    # Even on one host, two devices may stamp their times a little apart.
    usual_ns = ahead_ns.groupby([pairs["rank"], pairs["anchor"]]).transform("median")
    overlaps = np.maximum(least_ns - usual_ns, usual_ns - most_ns) <= _GAP_NS + drift_ns
    fits: pd.Series[bool] = ends_near & overlaps
    return fits.reindex(expected.index, fill_value=False)


def subgroups(calls: pd.DataFrame, collective: Ints) -> Ints:
    """Return each call's subgroup, where no group is recorded and the ranks' ends drift apart."""
    rows = calls[["kind", "rank"]].assign(
        collective=collective,
        # Count from each rank's first end, so that the times stay exact as floats.
        end_ns=calls["end_ns"] - calls.groupby("rank")["end_ns"].transform("min"),
    )
    rows = rows[calls["group_key"].isna() & calls["name"].isin(SYNCHRONISING)]
    found = np.zeros(len(calls), np.int64)
    for _, own in rows.groupby("kind"):
        if (ranks := own["rank"].nunique()) < _FEWEST_FOR_TWO_GROUPS:
            continue
        matched = own[own["collective"] != NO_LINK]
        ends = matched.pivot_table("end_ns", "collective", "rank", "first").dropna()
        if len(ends) >= _FEWEST_COLLECTIVES and ends.shape[1] == ranks:
            found[own.index] = _sets(ends.to_numpy())[ends.columns.searchsorted(own["rank"])]
    return found


def _sets(ends_ns: Ints) -> Ints:
    """Number the sets of ranks whose ends keep a steady distance. Each rank is a column."""
    found = np.full(ends_ns.shape[1], NO_LINK)
    while len(left := np.flatnonzero(found == NO_LINK)):
        ahead_ns = ends_ns[:, left] - ends_ns[:, left[:1]]
        together = left[_spread(ahead_ns) <= END_MARGIN_NS]
        if len(together) < _FEWEST_RANKS:  # more likely a bad record than a group of one
            return np.zeros_like(found)
        found[together] = found.max() + 1
    return found


def stages_apart(calls: pd.DataFrame, collective: Ints) -> Ints:
    """Return each call's subgroup, where messages align ranks whose calls then end apart.

    The stages of a pipeline each sum their gradients in a group of their own. Two pipelines may
    share no clock, but their nth sets to finish are in the same group.
    """
    found, is_matched = np.zeros(len(calls), np.int64), collective != NO_LINK
    is_bare = (calls["name"].isin(SYNCHRONISING) & calls["group_key"].isna()).to_numpy(bool)
    is_message = calls["messages"].notna().to_numpy() & is_matched
    if not (is_bare.any() and is_message.any()) or clock_leaders(calls).nunique() == 1:
        return found
    rows, reference = _on_known_clocks(calls, collective, is_message)
    for _, own in rows[is_bare & is_matched].groupby("kind"):
        places = []
        for _, linked in own.groupby(own["rank"].map(reference)):
            sets = linked["rank"].map(_ending_together(linked, _ALIGNED_NS))
            later_ns = linked["end_ns"] - linked.groupby("collective")["end_ns"].transform("min")
            places.append(sets.map(later_ns.groupby(sets).median().rank(method="first")))
        place = pd.concat(places)
        sizes = own["rank"].groupby(place).nunique()
        if len({one.max() for one in places}) == 1 and sizes.min() >= _FEWEST_RANKS:
            # Calls that order leaves unmatched belong to their rank's group too.
            rank = calls["rank"][calls["kind"] == own["kind"].iloc[0]]
            found[rank.index] = rank.map(place.groupby(own["rank"]).first() - 1).fillna(0)
    return found


def never_meeting(calls: pd.DataFrame, collective: Ints) -> Ints:
    """Return each call's subgroup, where the calls of ranks with one clock mostly do not overlap.

    No rank finishes a collective before all have begun it, so those are different collectives.
    """
    found = np.zeros(len(calls), np.int64)
    is_bare = calls["name"].isin(SYNCHRONISING) & calls["group_key"].isna()
    if clock_leaders(calls).nunique() > 1:
        return found
    shift_ns = since_first_base(calls) - calls["end_ns"].min()
    rows = calls[["kind", "rank"]].assign(
        collective=collective, start=calls["start_ns"] + shift_ns, end=calls["end_ns"] + shift_ns
    )
    for kind, own in rows[is_bare & (collective != NO_LINK)].groupby("kind"):
        times = own.pivot_table(["start", "end"], "collective", "rank", "first").dropna()
        if times.empty:
            continue
        start, end = times["start"].to_numpy(), times["end"].to_numpy()
        sets = np.full(start.shape[1], NO_LINK)
        while len(left := np.flatnonzero(sets == NO_LINK)):
            apart_ns = np.maximum(
                start[:, left] - end[:, left[:1]], start[:, left[:1]] - end[:, left]
            )
            sets[left[np.median(apart_ns, axis=0) <= STAMPED_APART_NS]] = sets.max() + 1
        if np.bincount(sets).min() >= _FEWEST_RANKS:
            rank = calls["rank"][calls["kind"] == kind]
            found[rank.index] = rank.map(pd.Series(sets, times["start"].columns)).fillna(0)
    return found


def groups_or_clocks(calls: pd.DataFrame, collective: Ints) -> tuple[Ints, list[int]]:
    """Return each call's subgroup, where sets of ranks end their calls a steady distance apart.

    Such sets are two groups, or one group on two clocks, in which case all are in subgroup 0. Also
    return the ranks that were split off with no evidence either way.
    """
    found = np.zeros(len(calls), np.int64)
    is_tight = calls["name"].isin(SYNCHRONISING).to_numpy() & (collective != NO_LINK)
    is_bare = is_tight & calls["group_key"].isna().to_numpy()
    ranks, world = calls["rank"].nunique(), calls["world"].to_numpy().max(initial=0)
    if not is_bare.any() or max(ranks, world) < _FEWEST_FOR_TWO_GROUPS:
        return found, []
    fewest = 1 if world > ranks else _FEWEST_RANKS  # the others of a group may have no file
    rows, _ = _on_known_clocks(calls, collective, is_tight & ~is_bare)
    whole = [kind for kind, own in rows[is_bare].groupby("kind") if not _ending_together(own).any()]
    is_open = is_bare & ~calls["kind"].isin(whole).to_numpy()
    rows, reference = _on_known_clocks(calls, collective, is_tight & ~is_open)

    alike: defaultdict[tuple[tuple[int, int], ...], list[pd.DataFrame]] = defaultdict(list)
    for _, own in rows[is_open].groupby("kind"):
        sets = _ending_together(own)
        if sets.any() and sets.value_counts().min() >= fewest:
            alike[tuple(zip(sets.index, sets, strict=True))].append(own)
    unsure: set[int] = set()
    for members, kinds in alike.items():
        own, sets = pd.concat(kinds), pd.Series(dict(members))
        verdicts = _are_groups(own, sets, reference)
        if any(one is not False for one in verdicts):
            found[own.index] = own["rank"].map(sets)
        if None in verdicts and True not in verdicts:
            unsure.update(sets.index[sets > 0].tolist())
    return found, sorted(unsure)


def _on_known_clocks(
    calls: pd.DataFrame, collective: Ints, is_sure: Mask
) -> tuple[pd.DataFrame, "pd.Series[int]"]:
    """Return the calls less the offsets that the `is_sure` matches give, and the references."""
    offsets = clock_offsets(calls, np.where(is_sure, collective, NO_LINK))
    ranks = pd.Index(calls["rank"].unique())
    offset_ns = calls["rank"].map(offsets["offset_ns"].reindex(ranks, fill_value=0))
    # Count from the first call, so that the times stay exact as floats.
    shift_ns = since_first_base(calls) - offset_ns - calls["end_ns"].iloc[0]
    rows = calls[["kind", "rank"]].assign(
        collective=collective,
        end_ns=calls["end_ns"] + shift_ns,
        step_start_ns=calls["step_start_ns"] + shift_ns,
        duration_ns=calls["end_ns"] - calls["start_ns"],
    )
    return rows, offsets["reference"].reindex(ranks).fillna(ranks.to_series())


def _ending_together(rows: pd.DataFrame, least_ns: int = _TOGETHER_NS) -> "pd.Series[int]":
    """Return each rank's set, where the ranks of a set end their calls at the same time."""
    ends = rows.pivot(index="collective", columns="rank", values="end_ns")
    ends_ns, found = ends.dropna().to_numpy(), np.full(ends.shape[1], NO_LINK)
    if not len(ends_ns):
        return pd.Series(0, ends.columns)
    transfer_ns = rows.groupby("collective")["duration_ns"].min().median()
    close_ns = np.clip(_PART * transfer_ns, least_ns, END_MARGIN_NS)
    while len(left := np.flatnonzero(found == NO_LINK)):
        ahead_ns = ends_ns[:, left] - ends_ns[:, left[:1]]
        margin_ns = np.maximum(close_ns, _DEVIATIONS * _spread(ahead_ns))
        found[left[np.abs(np.median(ahead_ns, axis=0)) <= margin_ns]] = found.max() + 1
    return pd.Series(found, ends.columns)


def _are_groups(
    rows: pd.DataFrame, sets: "pd.Series[int]", reference: "pd.Series[int]"
) -> list[bool | None]:
    """Return for each set after the first whether it is another group, or None if not known."""
    times = rows.groupby([rows["rank"].map(sets), "collective"])[["end_ns", "step_start_ns"]]
    ends, starts = (
        times.median()[name].unstack(0).dropna() for name in ("end_ns", "step_start_ns")
    )
    step_ns = (ends[0].max() - starts[0].min()) / max(starts[0].nunique() - 1, 1)
    rhythm_ns = _spread(np.diff(np.sort(ends[0]))) if len(ends) >= _FEWEST_FOR_A_RHYTHM else 0

    def is_group(other: int) -> bool | None:
        ahead_ns, begun_ns = ((one[other] - one[0]).to_numpy() for one in (ends, starts))
        offset_ns = np.median(ahead_ns)
        if np.median(np.abs(begun_ns)) < _PART * abs(offset_ns):
            return True  # the steps begin together, so the clocks agree
        keeps_rhythm = _CLEARLY * _spread(ahead_ns) < rhythm_ns
        if reference[sets.index[sets == other]].isin(reference[sets.index[sets == 0]]).any():
            return not (keeps_rhythm and abs(offset_ns) <= END_MARGIN_NS)
        # A clock offset shifts the steps too, and two groups of one job are never a step apart.
        moves_steps = np.median(np.abs(begun_ns - offset_ns)) < _PART * abs(offset_ns)
        return False if moves_steps or keeps_rhythm or abs(offset_ns) > step_ns else None

    return [is_group(other) for other in range(1, sets.max() + 1)]


def _spread(values: Floats | Ints) -> Floats:
    """Return the median absolute deviation of each column."""
    spread: Floats = np.median(np.abs(values - np.median(values, axis=0)), axis=0)
    return spread
