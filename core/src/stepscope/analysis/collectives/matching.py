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
from stepscope.analysis.collectives.messages import is_message, one_by_one, timed, with_batches
from stepscope.analysis.collectives.offsets import clock_offsets, refitted, replicas_of
from stepscope.analysis.collectives.pairing import (
    by_order,
    corrected,
    on_shared_clocks,
    plausible,
    scattered,
    split_kinds,
    with_kinds,
)
from stepscope.analysis.collectives.peers import fits, guessed_messages, with_messages
from stepscope.analysis.collectives.strangers import (
    groups_or_clocks,
    never_meeting,
    stages_apart,
    strangers_in,
    subgroups,
)
from stepscope.analysis.schedule.bursts import Compute, bursts_of, busy_steps, has_labels
from stepscope.hooks.analysis import Analysis, Job, Result, stacked
from stepscope.model.columns import ints, nullable, spans_of
from stepscope.model.diagnostics import LOST_RANKS, Diagnostic
from stepscope.model.trace import Trace
from stepscope.spans.sets import NO_LINK, Ints
from stepscope.support.frozen import frozen
from stepscope.support.pandas_versions import arrays_of, table_of


@frozen(eq=False, repr=False)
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

    `awaits`, `bursts` and `steps` are private. The last two are None if no rank sends or receives.
    """

    ranks: Sequence[int]
    calls: pd.DataFrame
    offsets: pd.DataFrame
    absence: Absence
    awaits: pd.DataFrame
    bursts: pd.DataFrame | None = None
    steps: pd.DataFrame | None = None

    @property
    def replicas(self) -> "pd.Series[int]":
        """The lowest rank of each rank's replica, indexed by rank. Most jobs are one replica."""
        return replicas_of(self.calls)

    def without_cut_steps(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return the rows of `table` whose `step` every rank has recorded whole."""
        return table[~table["step"].isin(cut_steps(self.calls))]


@frozen(eq=False, repr=False)
class _OfRank:
    """A rank's calls. If it may be a pipeline's stage, also what it computes around them."""

    calls: pd.DataFrame
    bursts: pd.DataFrame | None = None
    steps: pd.DataFrame | None = None


def _of_rank(trace: Trace) -> _OfRank:
    """Return the calls with `idle_from_ns`, the instant from which only the call holds it up.

    A send or receive also gets its `place` among those of the rank.
    """
    calls = collective_calls(trace)
    if not ((sends := is_message(calls)).any() or has_labels(trace)):
        more = {"idle_from_ns": ints(calls, "start_ns"), "place": np.full(len(calls), NO_LINK)}
        # The calls are remembered for the trace, and these columns end up in the user's tables.
        columns = [*arrays_of(calls).items(), *more.items()]
        return _OfRank(table_of({name: one.copy() for name, one in columns}))
    compute, spans = Compute.of(trace), spans_of(calls)
    idle_ns = compute.idle_from(spans)
    # A send of the host also stays pending while the program waits for other messages.
    on_host = sends & calls["device"].isna().to_numpy()
    ends_ns = np.r_[np.iinfo(np.int64).min, np.sort(spans.end[on_host])]
    earlier_ns = ends_ns[np.searchsorted(ends_ns, spans.end) - 1]
    is_send = on_host & (calls["name"] == "send").to_numpy(bool)
    # It may post a receive long before it needs the data, and records it until then.
    issued_ns = ints(calls, "issued_ns")
    last_ns = np.r_[np.iinfo(np.int64).min, compute.issued_ns]
    last_ns = last_ns[np.searchsorted(compute.issued_ns, spans.end)]
    is_receive = on_host & (calls["name"] == "recv").to_numpy(bool)
    needed_ns = np.where(is_receive & (last_ns >= issued_ns), spans.end, issued_ns)[sends]
    place = np.full(len(calls), NO_LINK)
    place[sends] = needed_ns.argsort(kind="stable").argsort()
    return _OfRank(
        calls.assign(
            idle_from_ns=np.where(is_send, np.maximum(idle_ns, earlier_ns), idle_ns),
            place=place,
        ),
        bursts_of(trace, compute, np.sort(needed_ns)),
        busy_steps(trace, compute),
    )


def match(
    calls: pd.DataFrame, ranks: Sequence[int], has_lost_ranks: bool = False
) -> MatchedCollectives:
    """Match `calls`, which holds each rank's `collective_calls` in turn, with a `rank` column."""
    calls = with_kinds(calls.assign(idle_from_ns=calls.get("idle_from_ns", calls["start_ns"])))
    ordered = by_order(calls)
    calls = calls.assign(is_scattered=scattered(calls, ordered))
    ordered = np.where(calls["is_scattered"], NO_LINK, ordered)
    for find in (stages_apart, subgroups):
        if (subgroup := find(calls, ordered)).any():
            calls = split_kinds(calls, subgroup)
            ordered = by_order(calls)
    subgroup, unsure = groups_or_clocks(calls, ordered)
    if subgroup.any():
        calls = split_kinds(calls, subgroup)
        ordered = by_order(calls)
    collective, offsets = _checked(calls, ordered)
    of_other_runs, of_other_groups = strangers_in(calls, ordered, collective, offsets)
    if of_other_groups and (subgroup := never_meeting(calls, ordered)).any():
        calls = split_kinds(calls, subgroup)
        collective, offsets = _checked(calls, ordered := by_order(calls))
        of_other_runs, of_other_groups = strangers_in(calls, ordered, collective, offsets)
    if strangers := of_other_runs or of_other_groups:
        calls = split_kinds(calls, np.isin(calls["rank"], strangers).astype(np.int64))
        collective, offsets = _checked(calls, by_order(calls))
    is_loose = np.zeros(len(calls), bool)
    if not strangers:
        collective, is_loose = with_batches(calls, collective)
    if is_loose.any():
        offsets = clock_offsets(*one_by_one(calls, collective, is_loose))
    calls, awaits = timed(_with_times(calls, collective).assign(is_loose=is_loose), offsets)
    absence = absence_of(calls, ranks, has_lost_ranks, of_other_runs, unsure or of_other_groups)
    return MatchedCollectives(ranks, with_gaps(calls, absence), offsets, absence, awaits)


def matched_in(job: Job) -> MatchedCollectives | None:
    """Return the job's matched collectives, or None if one rank is analysed alone."""
    return job.result(MATCHED_COLLECTIVES) if job.scope.is_job else None


def _matched(job: Job) -> Result:
    has_lost_ranks = bool(job.diagnostics["code"].isin(LOST_RANKS).any())
    calls, ranks = stacked({rank: one.calls for rank, one in job.by_rank.items()}), [*job.by_rank]
    found, is_inferred = match(calls, ranks, has_lost_ranks), False
    if senders := {rank: one for rank, one in job.by_rank.items() if one.bursts is not None}:
        bursts = stacked({rank: one.bursts for rank, one in senders.items()})
        steps = stacked({rank: one.steps for rank, one in senders.items()})
        if (messages := guessed_messages(found.calls, bursts, found.offsets)) is not None:
            guess = match(with_messages(calls, messages), ranks, has_lost_ranks)
            if is_inferred := fits(guess.calls, guess.offsets) and not guess.absence.of_other_runs:
                found = guess
        found = attrs.evolve(found, bursts=bursts, steps=steps)
    inferred = Diagnostic(
        "inferred_peers",
        is_inferred,
        "The peers of sends and receives are not recorded. They are inferred from the order in "
        "which a step reaches the ranks, and from the passes between the messages.",
        warning=False,
    )
    doubts = caveats(found.calls, found.ranks, found.offsets, found.absence)
    return Result(found, [*doubts, inferred])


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
    numbers = pd.factorize(collective[~is_alone])[0]
    renumbered = np.zeros(len(calls), np.int64)
    renumbered[~is_alone] = numbers
    return calls.assign(
        collective=nullable(renumbered, is_alone),
        ranks=together.transform("size").mask(is_alone, 1),
        duration_ns=duration_ns,
        wait_ns=(duration_ns - transfer_ns).astype("Int64").mask(is_alone),
        transfer_ns=transfer_ns,
        early_ns=duration_ns - transfer_ns,
    )


MATCHED_COLLECTIVES = Analysis(
    "matched collectives",
    "Every rank's collectives, matched with each other.",
    _of_rank,
    reduce=_matched,
    compares_ranks=True,
    reads="events",
)
