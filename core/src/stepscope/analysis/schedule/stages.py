"""A job's pipeline stages and what each does when: the analysis that tables and findings use."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from stepscope.analysis.collectives.matching import MATCHED_COLLECTIVES, MatchedCollectives
from stepscope.analysis.collectives.messages import (
    is_message,
    lack_a_peer,
    lowest_linked,
    messages_in,
    unpaired,
)
from stepscope.analysis.collectives.offsets import on_one_clock
from stepscope.analysis.schedule.actions import actions_of, with_microbatches
from stepscope.analysis.schedule.bursts import Action
from stepscope.analysis.schedule.chains import Chain, chains_of, messages_of_steps
from stepscope.hooks.analysis import Analysis, Job, Result
from stepscope.model.columns import ints, nullable, spans_of
from stepscope.model.diagnostics import Diagnostic
from stepscope.spans.sets import NO_LINK, Mask, Spans
from stepscope.support.frozen import frozen
from stepscope.support.pandas_versions import TEXT, concatenated

_RANKS = {"stage": "Int64", "stages": TEXT, "replica": "Int64", "microbatches": "Int64"}
_RANKS |= {"tells_passes": "bool"}
_STEPS = {
    **dict.fromkeys(("rank", "step", "duration_ns", "busy_ns", "bubble_ns"), "int64"),
    **{"communication_ns": "int64", "complete": "bool"},
}
_ACTIONS = {
    **{"rank": "int64", "step": "int64", "stage": "Int64", "replica": "Int64", "action": TEXT},
    **{"microbatch": "Int64", "start_ns": "int64", "duration_ns": "int64", "busy_ns": "int64"},
    "complete": "bool",
}
# Ranks that share a stage's tensors sum their results in each forward pass. Replicas never do.
_SUMS = ("all_reduce", "reduce_scatter")


@frozen(eq=False, repr=False)
class Schedule:
    """The pipelines of a job: the result of SCHEDULE. With no pipeline, all tables are empty.

    `ranks` is indexed by the ranks that run a stage, and has their `stage`, `stages`, `replica` and
    `microbatches`, and whether a rank's trace `tells_passes` apart. `steps` has each of their
    steps, with its `duration_ns`, `busy_ns`, `bubble_ns` and `communication_ns`. `actions` has the
    rows of `pipeline --by action`. `between_stages` marks the matched calls that join different
    stages, whose waits are bubble.
    """

    ranks: pd.DataFrame
    steps: pd.DataFrame
    actions: pd.DataFrame
    between_stages: Mask


def _schedule(job: Job) -> Result:
    matched: MatchedCollectives = job.result(MATCHED_COLLECTIVES)
    found = _found(matched) or Schedule(
        _empty(_RANKS).rename_axis("rank"),
        *(_empty(_STEPS), _empty(_ACTIONS), np.zeros(len(matched.calls), bool)),
    )
    return Result(found, _caveats(found, matched))


def _empty(types: Mapping[str, Any]) -> pd.DataFrame:
    return pd.DataFrame(columns=list(types), index=pd.RangeIndex(0)).astype(types)


def _found(matched: MatchedCollectives) -> Schedule | None:
    calls, bursts, steps = matched.calls, matched.bursts, matched.steps
    if bursts is None or steps is None or matched.absence.of_other_runs:
        return None
    messages = messages_of_steps(calls)
    chains = chains_of(calls, messages, bursts, matched.ranks)
    chains = [one for one in chains if len(one.ranks) > 1 or _stands_alone(one, matched, bursts)]
    if (ranks := _ranks(chains, bursts, matched.ranks)).empty:
        return None
    if matched.absence.lacks_files:  # the link to these may be a rank with no file
        unplaced = np.setdiff1d(messages["rank"], ranks.index).tolist()
        chains += [Chain((rank,), None) for rank in unplaced]
        ranks = _ranks(chains, bursts, matched.ranks)

    messages = messages.join(ranks["upstream"], on="rank", how="inner").sort_index()
    messages = messages[_within_chains(messages, chains, calls)]
    keys = ["rank", "step"]
    actions = actions_of(bursts, messages, ranks).merge(steps[[*keys, "complete"]], on=keys)
    actions, ranks = with_microbatches(actions, ranks)
    ranks = ranks.assign(
        stages=_all_stages(ranks),
        replica=_replicas(ranks, chains, actions, matched),
        tells_passes=~ranks.index.isin(actions["rank"][actions["may_be_both"]]),
    )
    between, early_ns = _waits_for_stages(calls, messages, ranks)
    steps = steps[steps["rank"].isin(ranks.index)]
    steps, bubbles = _with_bubbles(steps, calls.assign(early_ns=early_ns), between)
    steps["complete"] &= steps.index.isin(matched.without_cut_steps(steps).index)
    shift_ns = pd.Series(on_one_clock(steps, matched.offsets)).groupby(ints(steps, "rank")).first()
    return Schedule(
        ranks[list(_RANKS)].astype(_RANKS),
        steps[list(_STEPS)].astype(_STEPS).reset_index(drop=True),
        _as_rows(concatenated([actions[bubbles.columns], bubbles]), ranks, steps, shift_ns),
        between,
    )


def _stands_alone(chain: Chain, matched: MatchedCollectives, bursts: pd.DataFrame) -> bool:
    """Tell whether to keep a chain of one rank that names no peer.

    With all files given and no annotations, the lack of a chain speaks against a pipeline.
    """
    own = bursts[bursts["rank"] == chain.ranks[0]]
    if (own["stage"] != NO_LINK).any():
        return False  # its annotations place it
    return len(matched.ranks) == 1 or matched.absence.lacks_files or own["action"].count() > 0


def _ranks(chains: Sequence[Chain], bursts: pd.DataFrame, present: Sequence[int]) -> pd.DataFrame:
    """Return the ranks that run a stage. The stages that annotations name come first."""
    rows = [
        (rank, at, None if one.first is None else one.first + place, *ends)
        for at, one in enumerate(chains)
        for place, (rank, *ends) in enumerate(
            zip(one.ranks, (NO_LINK, *one.ranks), (*one.ranks[1:], NO_LINK), strict=False)
        )
    ]
    columns = ["rank", "chain", "stage", "upstream", "downstream"]
    table = pd.DataFrame(rows, columns=columns, dtype="Int64").astype({"rank": "int64"})
    said = bursts.loc[bursts["stage"] != NO_LINK, ["rank", "stage"]].drop_duplicates()
    named = said.sort_values("stage", kind="stable").groupby("rank")["stage"]
    table = table[table["rank"].isin(present)].set_index("rank")
    table = table.reindex(sorted({*table.index, *named.groups})).rename_axis("rank")
    stage = named.min().astype("Int64").reindex(table.index).fillna(table["stage"])
    # Ranks that only annotations place are taken to be numbered on a grid.
    lone = stage[table["chain"].isna()].to_frame().groupby("stage").cumcount() + len(chains)
    return table.assign(
        stage=stage,
        named=named.agg(_joined).astype(TEXT),
        chain=table["chain"].fillna(lone).astype("int64"),
        upstream=ints(table, "upstream"),
        is_first=(stage == 0).fillna(False).astype(bool),
        is_last=(ints(table, "downstream") == NO_LINK) & (stage != 0).fillna(True).astype(bool),
    )


def _joined(stages: Iterable[object]) -> str:
    return ",".join(map(str, stages))


def _within_chains(messages: pd.DataFrame, chains: Sequence[Chain], calls: pd.DataFrame) -> Mask:
    """Return which messages pass between the stages of a pipeline, or may do so."""
    chain = {rank: at for at, one in enumerate(chains) for rank in one.ranks}
    own, other = messages["rank"].map(chain), messages["peer"].map(chain)
    found = (own == other) | own.isna() | (messages["peer"] == NO_LINK)
    # A pipeline's own process group also covers its ranks that have no file.
    rows = calls.loc[messages["call"]].set_axis(messages.index)
    group = rows["group_key"].where((rows["group_size"] < rows["world"]).fillna(False))
    return (found | group.isin(group[found].dropna())).to_numpy(bool)


def _all_stages(ranks: pd.DataFrame) -> "pd.Series[str]":
    """Return each rank's stages as a text such as `0,2`."""
    length = ranks["stage"].where(ranks["is_last"]).groupby(ranks["chain"]).transform("max") + 1
    texts = [
        None
        if pd.isna(stage) or (turns > 1 and pd.isna(apart))
        else _joined(stage + turn * apart if turn else stage for turn in range(turns))
        for stage, turns, apart in zip(ranks["stage"], ranks["turns"], length, strict=True)
    ]
    return ranks["named"].fillna(pd.Series(texts, ranks.index, TEXT))


def _replicas(
    ranks: pd.DataFrame, chains: Sequence[Chain], actions: pd.DataFrame, matched: MatchedCollectives
) -> "pd.Series[int]":
    """Number the copies of the model. Tensor-parallel ranks form several chains, but one copy."""
    calls, known = matched.calls, set(ranks.index).union(*(one.ranks for one in chains))
    world = calls["world"].to_numpy().max(initial=0)
    if any(one.first != 0 for one in chains) or len(known) < world > len(matched.ranks):
        return pd.Series(pd.NA, ranks.index, "Int64")
    # The last stage may also average its loss over the replicas.
    forward = actions[actions["action"] == Action.FORWARD]
    forward = forward[~forward["rank"].map(ranks["is_last"]).astype(bool)]
    sums = calls[calls["name"].isin(_SUMS) & calls["collective"].notna()]
    sums = pd.merge_asof(
        sums[["rank", "collective", "issued_ns"]].sort_values("issued_ns", kind="stable"),
        forward[["rank", "issued_ns", "last_issued_ns"]]
        .astype({"last_issued_ns": "Int64"})
        .sort_values("issued_ns", kind="stable"),
        on="issued_ns",
        by="rank",
    )
    sums = sums[(sums["issued_ns"] <= sums["last_issued_ns"]).fillna(False)]
    is_regular = 2 * sums["rank"].map(sums["rank"].value_counts()) >= sums["rank"].map(
        forward["rank"].value_counts()
    )
    chain = sums["rank"][is_regular].map(ranks["chain"]).astype("int64")
    lowest = chain.groupby(sums["collective"]).transform("min")
    # Ranks that share a sequence pass its parts round.
    ends = messages_in(calls)[["rank", "peer"]].drop_duplicates()
    ends = ends.apply(lambda column: column.map(ranks["chain"])).dropna().astype("int64")
    links = np.r_[chain, ends["rank"]], np.r_[lowest, ends["peer"]]
    copy = lowest_linked(*links, int(ranks["chain"].max()) + 1)
    number = np.unique(copy[ints(ranks, "chain")], return_inverse=True)[1]
    return pd.Series(number, ranks.index, "Int64")


def _waits_for_stages(
    calls: pd.DataFrame, messages: pd.DataFrame, ranks: pd.DataFrame
) -> tuple[Mask, "pd.Series[int]"]:
    """Return which calls join the stages of a pipeline, and how long each waits for another stage.

    In a collective, a rank waits for its own pipeline first, and then for the other pipelines.
    """
    together = calls["duration_ns"].groupby(
        [calls["collective"], calls["rank"].map(ranks["chain"])]
    )
    sends = is_message(calls)
    is_bare = sends & (calls["messages"].isna() & calls["rank"].isin(ranks.index)).to_numpy(bool)
    between = (together.transform("size") > 1).fillna(False).to_numpy(bool) | is_bare
    early_ns = (calls["duration_ns"] - together.transform("min")).mask(sends, calls["early_ns"])
    return between | calls.index.isin(messages["call"]), early_ns.fillna(0)


def _with_bubbles(
    steps: pd.DataFrame, calls: pd.DataFrame, between: Mask
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the steps with their bubble and their other communication, and the bubbles as rows."""
    held = Spans(ints(calls, "idle_from_ns"), ints(calls, "end_ns"))
    met_ns = np.where(unpaired(calls), held.end, ints(calls, "start_ns") + ints(calls, "early_ns"))
    waits, of_rank = Spans(held.start, met_ns), calls.groupby("rank").indices
    tables, bubbles = [], []
    for rank, own in steps.groupby("rank"):
        rows, windows = np.asarray(of_rank.get(rank, []), np.int64), spans_of(own)
        bubble = waits[rows[between[rows]]].union()
        bubble_ns = bubble.covered_within(windows)
        tables.append(
            own.assign(
                duration_ns=windows.end - windows.start,
                bubble_ns=bubble_ns,
                communication_ns=held[rows].covered_within(windows) - bubble_ns,
            )
        )
        parts, _, window = bubble.split_by(windows)
        columns = {"rank": rank, "step": ints(own, "step")[window]}
        bubbles.append(pd.DataFrame({**columns, "start_ns": parts.start, "end_ns": parts.end}))
    table = pd.concat(bubbles).assign(busy_ns=0, stage=NO_LINK, microbatch=NO_LINK)
    return pd.concat(tables), table.assign(action=Action.BUBBLE.value).astype({"action": TEXT})


def _as_rows(
    actions: pd.DataFrame, ranks: pd.DataFrame, steps: pd.DataFrame, shift_ns: "pd.Series[int]"
) -> pd.DataFrame:
    table = actions.merge(steps[["rank", "step", "complete"]], on=["rank", "step"])
    table = table.sort_values(["rank", "start_ns"], kind="stable", ignore_index=True)
    own = ranks.loc[table["rank"]].set_axis(table.index)
    stage, microbatch = (
        nullable(ints(table, name), ints(table, name) == NO_LINK)
        for name in ("stage", "microbatch")
    )
    return table.assign(
        stage=stage.fillna(own["stage"].where(own["stages"] == own["stage"].astype(TEXT))),
        replica=own["replica"],
        microbatch=microbatch,
        start_ns=table["start_ns"] + table["rank"].map(shift_ns),
        duration_ns=table["end_ns"] - table["start_ns"],
    )[list(_ACTIONS)].astype(_ACTIONS)


def _caveats(found: Schedule, matched: MatchedCollectives) -> Iterator[Diagnostic]:
    calls, ranks = matched.calls, found.ranks
    why = "no rank sends or receives, and no schedule annotates its actions"
    if matched.absence.of_other_runs:
        why = str(matched.absence.conflict)
    elif lack_a_peer(calls)[is_message(calls)].any():
        why = "the peers of its sends and receives are not recorded, and cannot be inferred"
    elif is_message(calls).any():
        why = "its sends and receives do not pass a step's work from rank to rank"
    yield Diagnostic("no_pipeline", ranks.empty, f"No pipeline is found, as {why}.", warning=False)
    if ranks.empty:
        return
    unplaced = sorted(set(matched.ranks) - set(ranks.index[ranks["stage"].notna()]))
    yield Diagnostic(
        "unknown_stages",
        len(unplaced),
        f"The stage of rank {min(unplaced, default=0)} is not known. The ranks before it may have "
        "no file, its peers may not be recorded, or it may be in no pipeline.",
        warning=False,
    )
    yield Diagnostic(
        "unpaired_messages",
        (unpaired(calls) & found.between_stages & calls["complete"]).sum(),
        "The other end of these sends and receives is not known, so their transfer counts as "
        "bubble too. A wait for another stage in an unmatched collective does not.",
        warning=False,
    )


SCHEDULE = Analysis(
    "schedule",
    "The stages of a job's pipelines, and what each does when.",
    uses=[MATCHED_COLLECTIVES],
    reduce=_schedule,
    reads="events",
)
