"""The collectives of all ranks, matched, with each call's time split into wait and transfer."""

from collections.abc import Sequence

import attrs
import numpy as np
import pandas as pd

from stepscope.analysis.collectives.absence import (
    Absence,
    absence_of,
    caveats,
    cut_steps,
    sharing_no_step,
    with_gaps,
)
from stepscope.analysis.collectives.calls import collective_calls
from stepscope.analysis.collectives.offsets import (
    clock_offsets,
    refitted,
    replicas_of,
    since_first_base,
)
from stepscope.analysis.collectives.pairing import (
    by_order,
    corrected,
    on_shared_clocks,
    plausible,
    split_kinds,
    with_kinds,
)
from stepscope.analysis.collectives.strangers import groups_or_clocks, strangers_in, subgroups
from stepscope.hooks.analysis import Analysis, Job, Result
from stepscope.model.columns import nullable
from stepscope.model.diagnostics import LOST_RANKS
from stepscope.spans.sets import NO_LINK, Ints


@attrs.frozen(eq=False, repr=False)
class MatchedCollectives:
    """Every rank's collective calls, matched with each other: the result of MATCHED_COLLECTIVES.

    `ranks` are the ranks that have a file. `offsets` has their clocks' offsets, indexed by rank, as
    in the `clocks` table. `absence` says whether and why some ranks cannot be compared.

    `calls` has a row for each call on each `rank`, with its `step`, `name`, `bytes`, `start_ns`,
    `end_ns` and `duration_ns`. The calls of one collective share a number in `collective`, which is
    null for an unmatched call, and `ranks` counts them. A duration splits into `wait_ns` and
    `transfer_ns`. `early_ns` is the wait before the last rank arrived: all of it, except in a send.
    `is_partial` marks times that depend on a missing call, and `in_cut_step` marks the calls of a
    step that another rank has not recorded whole.
    """

    ranks: Sequence[int]
    calls: pd.DataFrame
    offsets: pd.DataFrame
    absence: Absence

    @property
    def replicas(self) -> "pd.Series[int]":
        """The lowest rank of each rank's replica, indexed by rank. Most jobs are one replica."""
        return replicas_of(self.calls)

    def without_cut_steps(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return the rows of `table` whose `step` every rank has recorded whole."""
        return table[~table["step"].isin(cut_steps(self.calls))]


def match(
    calls: pd.DataFrame, ranks: Sequence[int], has_lost_ranks: bool = False
) -> MatchedCollectives:
    """Match `calls`, which holds each rank's `collective_calls` in turn, with a `rank` column."""
    calls = with_kinds(calls)
    ordered = by_order(calls)
    if (subgroup := subgroups(calls, ordered)).any():
        calls = split_kinds(calls, subgroup)
        ordered = by_order(calls)
    subgroup, unsure = groups_or_clocks(calls, ordered)
    if subgroup.any():
        calls = split_kinds(calls, subgroup)
        ordered = by_order(calls)
    collective, offsets = _checked(calls, ordered)
    of_other_runs, of_other_groups = strangers_in(calls, ordered, collective, offsets)
    if strangers := of_other_runs or of_other_groups:
        calls = split_kinds(calls, np.isin(calls["rank"], strangers).astype(np.int64))
        collective, offsets = _checked(calls, by_order(calls))
    calls = _with_times(calls, collective)
    absence = absence_of(calls, ranks, has_lost_ranks, of_other_runs, unsure or of_other_groups)
    return MatchedCollectives(ranks, with_gaps(calls, absence), offsets, absence)


def matched_in(job: Job) -> MatchedCollectives | None:
    """Return the job's matched collectives, or None if one rank is analysed alone."""
    return job.result(MATCHED_COLLECTIVES) if job.scope.is_job else None


def _matched(job: Job) -> Result:
    has_lost_ranks = bool(job.diagnostics["code"].isin(LOST_RANKS).any())
    found = match(job.stacked(), list(job.by_rank), has_lost_ranks)
    return Result(found, caveats(found.calls, found.ranks, found.offsets, found.absence))


def _checked(calls: pd.DataFrame, collective: Ints) -> tuple[Ints, pd.DataFrame]:
    """Check the matches by order against the times. Return them corrected, and the offsets."""
    offsets = clock_offsets(calls, collective)
    if is_guess := _leaves_ranks_apart(calls, offsets):
        # Plain order may be off by a lost call, but gives a first guess of the clocks.
        plain = by_order(calls, in_steps=not sharing_no_step(calls), even=False)
        offsets = clock_offsets(calls, plain)
    kept = on_shared_clocks(calls, collective, offsets)
    if is_guess or calls["step"].nunique() <= 1 or calls["are_inferred"].any():
        better = refitted(calls, offsets)
        offsets.loc[better.index] = better
        out_of_step = calls["rank"].isin(better.index) & ~calls["numbered"]
        kept = np.where(out_of_step, NO_LINK, kept)
    if not np.array_equal(collective, checked := corrected(calls, kept, offsets)):
        collective, offsets = checked, clock_offsets(calls, checked)
    if others := _of_other_steps(calls, offsets):
        guessed = calls["rank"].isin(others) & ~calls["numbered"]
        collective = plausible(calls, np.where(guessed, NO_LINK, collective))
        offsets = clock_offsets(calls, collective)
    return collective, offsets


def _leaves_ranks_apart(calls: pd.DataFrame, offsets: pd.DataFrame) -> bool:
    """Return whether some ranks call the same kind, yet no offset links their clocks."""
    callers = calls[["kind", "rank"]].drop_duplicates()
    reference = callers["rank"].map(offsets["reference"]).fillna(callers["rank"])
    return bool((reference.groupby(callers["kind"]).nunique() > 1).any())


def _of_other_steps(calls: pd.DataFrame, offsets: pd.DataFrame) -> list[int]:
    """Return the ranks that share no step number with another, and are over half a step off.

    Steps are alike, so steps from another time would match too, and look like a clock offset.
    """
    strangers = offsets.index.intersection(sharing_no_step(calls))
    if strangers.empty:
        return []
    by_rank = calls.groupby("rank")
    step_ns = (by_rank["end_ns"].max() - by_rank["start_ns"].min()) / by_rank["step"].nunique()
    offset_ns = offsets["offset_ns"].astype("float64")
    return [
        rank
        for rank in strangers.tolist()
        if (offset_ns.drop(rank) - offset_ns[rank]).abs().min() > step_ns[rank] / 2
    ]


def _with_times(calls: pd.DataFrame, collective: Ints) -> pd.DataFrame:
    is_alone = collective == NO_LINK
    duration_ns = calls["end_ns"] - calls["start_ns"] - calls["paused_ns"]
    together = duration_ns.groupby(collective)
    transfer_ns = together.transform("min").mask(is_alone, duration_ns)
    early_ns = duration_ns - transfer_ns
    if len(messages := _host_messages(calls, collective)):
        transfer_ns.loc[messages.index] = messages["transfer_ns"]
        early_ns.loc[messages.index] = messages["early_ns"]
    numbers = pd.factorize(collective[~is_alone])[0]
    renumbered = np.zeros(len(calls), np.int64)
    renumbered[~is_alone] = numbers
    return calls.assign(
        collective=nullable(renumbered, is_alone),
        ranks=together.transform("size").mask(is_alone, 1),
        duration_ns=duration_ns,
        wait_ns=(duration_ns - transfer_ns).astype("Int64").mask(is_alone),
        transfer_ns=transfer_ns,
        early_ns=early_ns,
    )


def _host_messages(calls: pd.DataFrame, collective: Ints) -> pd.DataFrame:
    """Return `transfer_ns` and `early_ns` of the host's messages between ranks on one clock.

    A send is recorded until the program waits for it, which may be long after it arrived. So send
    and receive do not end together, and the transfer is the time in which both are under way.
    """
    chosen = calls["messages"].notna() & calls["device"].isna() & (collective != NO_LINK)
    rows = calls[chosen & calls["clock"].notna()]
    base_ns, pair = since_first_base(rows), [collective[rows.index], rows["clock"]]
    start_ns, end_ns = rows["start_ns"] + base_ns, rows["end_ns"] + base_ns
    met_ns = start_ns.groupby(pair).transform("max")
    # A send's record may begin just after its receive has ended.
    transfer_ns = (end_ns.groupby(pair).transform("min") - met_ns).clip(lower=0)
    early_ns = np.minimum(met_ns, end_ns) - start_ns
    was_buffered = ((rows["name"] == "send") & (end_ns < met_ns)).groupby(pair).transform("any")
    table = pd.DataFrame({"transfer_ns": transfer_ns, "early_ns": early_ns})
    is_pair = start_ns.groupby(pair).transform("size") == 2
    found: pd.DataFrame = table.loc[(is_pair & ~was_buffered).to_numpy(bool)]
    return found


MATCHED_COLLECTIVES = Analysis(
    "matched collectives",
    "Every rank's collectives, matched with each other.",
    collective_calls,
    reduce=_matched,
    compares_ranks=True,
    reads="events",
)
