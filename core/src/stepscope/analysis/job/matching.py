"""Matches the collectives of all ranks, and splits each one's time into waiting and transfer."""

from collections.abc import Sequence

import attrs
import numpy as np
import pandas as pd

from stepscope.analysis.job.by_order import by_order, plausible, split_kinds, with_kinds
from stepscope.analysis.job.by_pattern import refitted
from stepscope.analysis.job.by_time import corrected
from stepscope.analysis.job.caveats import caveats, sharing_no_step
from stepscope.analysis.job.offsets import clock_offsets
from stepscope.analysis.job.subgroups import subgroups
from stepscope.model.columns import nullable
from stepscope.model.diagnostics import Diagnostic, occurred
from stepscope.timeline.spans import NO_LINK, Ints


@attrs.frozen(eq=False, repr=False)
class Matched:
    """`calls` gains `collective`, `ranks`, `duration_ns`, `wait_ns` and `transfer_ns`."""

    ranks: Sequence[int]
    calls: pd.DataFrame
    offsets: pd.DataFrame
    diagnostics: tuple[Diagnostic, ...]


def match(calls: pd.DataFrame, ranks: Sequence[int]) -> Matched:
    """`calls` holds the `collective_calls` of each rank in turn, with `rank`."""
    calls = with_kinds(calls)
    collective = by_order(calls)
    if (subgroup := subgroups(calls, collective)).any():
        calls = split_kinds(calls, subgroup)
        collective = by_order(calls)
    offsets = clock_offsets(calls, collective)
    if is_guess := _leaves_ranks_apart(calls, offsets):
        # Plain order may be off by a lost call, but gives a first guess of the clocks.
        plain = by_order(calls, in_steps=not sharing_no_step(calls), even=False)
        offsets = clock_offsets(calls, plain)
    kept = collective
    if is_guess or calls["step"].nunique() <= 1:
        better = refitted(calls, offsets)
        offsets.loc[better.index] = better
        out_of_step = calls["rank"].isin(better.index) & ~calls["numbered"]
        kept = np.where(out_of_step, NO_LINK, collective)
    if not np.array_equal(collective, checked := corrected(calls, kept, offsets)):
        collective, offsets = checked, clock_offsets(calls, checked)
    if others := _of_other_steps(calls, offsets):
        guessed = calls["rank"].isin(others) & ~calls["numbered"]
        collective = plausible(calls, np.where(guessed, NO_LINK, collective))
        offsets = clock_offsets(calls, collective)
    calls = _with_times(calls, collective)
    return Matched(ranks, calls, offsets, occurred(caveats(calls, ranks, offsets)))


def _leaves_ranks_apart(calls: pd.DataFrame, offsets: pd.DataFrame) -> bool:
    """Tell whether ranks that call one kind have no offset from each other."""
    callers = calls[["kind", "rank"]].drop_duplicates()
    reference = callers["rank"].map(offsets["reference"]).fillna(callers["rank"])
    return bool((reference.groupby(callers["kind"]).nunique() > 1).any())


def _of_other_steps(calls: pd.DataFrame, offsets: pd.DataFrame) -> list[int]:
    """Return the ranks for which neither step numbers nor clocks say that they ran with another.

    Steps are alike, so those of another time would match too, as a clock that is off by steps.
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
    duration_ns = calls["end_ns"] - calls["start_ns"]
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
    )
