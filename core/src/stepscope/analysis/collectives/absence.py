"""Why ranks cannot be compared, such as a missing file, and the diagnostics that say so."""

from collections.abc import Iterator, Sequence
from typing import ClassVar

import pandas as pd

from stepscope.model.counting import kept_by_every_rank
from stepscope.model.diagnostics import Diagnostic
from stepscope.spans.sets import Ints
from stepscope.support.frozen import frozen

_FAR_APART_NS = 60 * 10**9


@frozen
class Absence:
    """Which ranks of a job are missing from the comparison of its collectives, and why.

    `lacks_files` is set if some rank has no readable file. `silent` ranks have a file, but no
    matched collective in a complete step. Ranks `of_other_runs` did not run with the rest. Ranks
    `of_other_groups` are in another process group or on another clock, which look alike.
    """

    NO_COMMON_STEP: ClassVar[str] = "the ranks have no complete step in common"

    lacks_files: bool
    silent: Sequence[int]
    of_other_runs: Sequence[int]
    of_other_groups: Sequence[int]

    @property
    def conflict(self) -> str | None:
        """Why even the ranks that have files cannot be compared, or None if they can."""
        if self.of_other_runs:
            return "the files are not of one run"
        return "process groups cannot be told from clock offsets" if self.of_other_groups else None

    @property
    def reason(self) -> str | None:
        """The main reason why not all ranks can be compared, or None if they can."""
        if self.conflict:
            return self.conflict
        if self.lacks_files:
            return "not every rank has a readable file"
        if self.silent:
            return f"no complete step of rank {self.silent[0]} has a matched collective"
        return None


def absence_of(
    calls: pd.DataFrame,
    ranks: Sequence[int],
    has_lost_ranks: bool,
    of_other_runs: Sequence[int],
    of_other_groups: Sequence[int],
) -> Absence:
    """Return which ranks are absent. A file that was given alone is not a job, and lacks none."""
    size = max(calls["world"].to_numpy().max(initial=0), max(ranks, default=0) + 1)
    lacks_files = 1 < len(ranks) < size or has_lost_ranks
    heard = calls["rank"][calls["complete"] & calls["collective"].notna()]
    silent = set(ranks) - set(heard.unique().tolist())
    return Absence(
        bool(lacks_files), sorted(silent) if len(ranks) > 1 else [], of_other_runs, of_other_groups
    )


def with_gaps(calls: pd.DataFrame, absence: Absence) -> pd.DataFrame:
    """Add `is_partial` and `in_cut_step` to the matched calls.

    A single call that a file lost sets neither, as the other calls of its step can be compared.
    """
    is_absent = absence.reason is not None
    callers = calls.groupby("kind")["rank"].transform("nunique").clip(lower=2 - is_absent)
    # With no group recorded, the absent rank may be in any.
    size = calls["group_size"].mask(calls["messages"].notna(), 2).fillna(callers + is_absent)
    is_short = (calls["ranks"] < size).to_numpy(bool)
    whole = calls.loc[calls["complete"], ["rank", "step"]].drop_duplicates()
    counts = whole["step"].value_counts()
    shared = counts.index[counts == whole["rank"].nunique()]
    lacks_step = is_short & ~calls["step"].isin(shared) & (calls["rank"].nunique() > 1)
    is_lost = ~kept_by_every_rank(calls, calls["rank"][calls["has_lost"]].unique().tolist())
    return calls.assign(
        is_partial=lacks_step | (is_short & is_absent),
        in_cut_step=lacks_step | (is_lost & calls["complete"]),
    )


def cut_steps(calls: pd.DataFrame) -> Ints:
    """Return the numbers of the steps that some rank has not recorded whole."""
    return calls["step"][calls["in_cut_step"]].dropna().drop_duplicates().to_numpy("int64")


def sharing_no_step(calls: pd.DataFrame) -> list[int]:
    steps = calls.loc[~calls["numbered"], ["rank", "step"]].dropna().drop_duplicates()
    shares = steps.duplicated("step", keep=False).groupby(steps["rank"]).any()
    return shares.index[~shares].tolist() if len(shares) > 1 else []


def caveats(
    calls: pd.DataFrame, ranks: Sequence[int], offsets: pd.DataFrame, absence: Absence
) -> Iterator[Diagnostic]:
    yield Diagnostic("no_collectives", calls.empty, "No collective was recorded.", warning=False)
    yield Diagnostic(
        "different_runs",
        len(absence.of_other_runs),
        f"The files are not of one run: rank {min(absence.of_other_runs, default=0)} did not run "
        "in step with the others. Waits and stragglers are not known. Give the files of one run.",
    )
    if not absence.conflict:  # a conflict already explains why calls are unmatched
        yield from _of_unmatched(calls, ranks)
        yield from _of_partly_matched(calls)
    yield Diagnostic(
        "unknown_clocks",
        calls["is_unplaced"].sum(),
        "These messages pass between clocks whose offset is not known, as neither end is seen to "
        "wait for the other. So their waits are not known, and no step is predicted.",
    )
    strangers = sharing_no_step(calls)
    yield Diagnostic(
        "steps_differ",
        len(strangers),
        f"Ranks share no step number with another, such as rank {min(strangers, default=0)}. "
        "They are matched only if their clocks show them to have run at the same time.",
    )
    far = offsets.index[offsets["offset_ns"].abs() > _FAR_APART_NS]
    yield Diagnostic(
        "clocks_far_apart",
        len(far),
        f"Clocks seem to be off by over a minute, such as rank {min(far, default=0)}'s. If the "
        "files are of different runs instead, their waits mean nothing.",
    )
    no_group = calls["group_size"].isna() & calls["messages"].isna()
    yield Diagnostic(
        "ambiguous_groups",
        (no_group & calls["in_several_groups"] & (calls["ranks"] > 2)).sum(),
        "The ranks are in several process groups, and that of these calls is not recorded. If "
        "calls of different groups were matched, waits, stragglers and clock offsets are wrong.",
    )
    yield Diagnostic(
        "groups_or_clocks",
        len(absence.of_other_groups),
        f"Ranks such as rank {min(absence.of_other_groups, default=0)} end their collectives at "
        "other times than the rest, and no process group is recorded. They may be another group, "
        "on another clock or of another run, so no offset, wait or straggler is known.",
    )
    yield Diagnostic(
        "no_collective_groups",
        no_group.sum(),
        "The process group of these calls, or its size, is not recorded, so they have no bus "
        "bandwidth. With no group, ranks that end them together count as one. PyTorch's own "
        "profiler records both for device collectives, from 2.4 on.",
        warning=False,
    )
    yield Diagnostic(
        "no_collective_sizes",
        (calls["bytes"].isna() & (calls["name"] != "barrier")).sum(),
        "The size of these calls is not recorded, so they have no bandwidth. PyTorch records it "
        "with record_shapes=True, unless a graph or a custom operator launched the kernel.",
        warning=False,
    )


def _of_unmatched(calls: pd.DataFrame, ranks: Sequence[int]) -> Iterator[Diagnostic]:
    unmatched = calls[calls["collective"].isna() & (calls["limit"] > 1) & ~calls["is_unplaced"]]
    if len(ranks) == 1:
        yield Diagnostic(
            "lone_rank",
            len(unmatched),
            "With one rank, waiting cannot be told from transfer: no straggler is known, and "
            "any bandwidth is a lower bound. Give the files of all ranks.",
            warning=False,
        )
    elif len(unmatched):
        sizes = unmatched.groupby(
            ["rank", "name"], sort=False, as_index=False, observed=True
        ).size()
        most = sizes.iloc[int(sizes["size"].argmax())]
        no_peer = unmatched["messages"].str.contains("?", na=False, regex=False).any()
        advice = " Messages name their peers with record_shapes=True." if no_peer else ""
        yield Diagnostic(
            "unmatched_collectives",
            len(unmatched),
            f"Calls of collectives were found on no other rank, such as {most['size']:,} of "
            f"{most['name'][:60]} on rank {most['rank']}. Their waits are unknown, and count for "
            f"no straggler.{advice}",
        )


def _of_partly_matched(calls: pd.DataFrame) -> Iterator[Diagnostic]:
    matched = calls[calls["collective"].notna() & calls["messages"].isna()]
    lacks_one = matched["ranks"] < matched.groupby("kind")["rank"].transform("nunique")
    lacks_one |= matched["ranks"] < matched["group_size"].fillna(0)
    yield Diagnostic(
        "lost_collectives",
        matched["collective"][lacks_one & ~matched["is_partial"]].nunique(),
        "Collectives are not in the files of some ranks of their group. If the last to arrive is "
        "among those, part of the wait counts as transfer.",
    )
    yield Diagnostic(
        "partly_matched",
        matched["collective"][matched["is_partial"]].nunique(),
        "Some ranks of these collectives' groups have no file, or lack the step. One of those may "
        "have come last, so wait, transfer and bandwidth are not known.",
        warning=False,
    )
