"""The `whatif` table."""

from collections.abc import Sequence

import pandas as pd

from stepscope.analysis.collectives.matching import MatchedCollectives, matched_in
from stepscope.analysis.collectives.messages import unpaired
from stepscope.analysis.tabulation import finished
from stepscope.hooks.analysis import Analysis, Job, Option, Result
from stepscope.replay.critical_path import traced
from stepscope.replay.scales import Given
from stepscope.replay.scenario import (
    NOTES,
    OPTIONS,
    check_scales,
    matched_in_a_job,
    replay_job,
    scaled_rank,
)
from stepscope.support.pandas_versions import with_dtypes

_TIMES = ["measured_ns", "predicted_ns", "unexplained_ns"]
_MUCH = 0.1


def whatif(job: Job, scale: Given, on_rank: Sequence[int], by: str) -> Result:
    """Return each rank's mean step, as measured and as predicted, and what would limit it next.

    The `limit` is the category with the most time on the predicted critical path. There is no
    prediction if the change scales collectives that lack a rank, whose transfer is unknown, if a
    device's work is unknown, if the files are of different runs, or if much of the step is spent in
    sends and receives with no known partner.
    """
    replayed, caveats = replay_job(job, scale, on_rank)
    steps = replayed.steps(job.scope) if by == "rank" else replayed.every_step(job.scope)
    table, keys = steps[steps["rank"].isin(job.selected_ranks)], ["rank", "step"]
    if by == "rank":
        groups, keys = table.groupby("rank"), ["rank"]
        table = groups[_TIMES].mean().round().astype("int64")
        table = groups.size().to_frame("steps").join(table).reset_index()
    gain_ns = table["measured_ns"] - table["predicted_ns"]
    table.insert(4, "gain_ns", gain_ns)
    table.insert(5, "gain_share", gain_ns / table["measured_ns"])
    path = traced(job, replayed, scale, keys[1:])
    table = finished(table.merge(_limits(path, keys), how="left", on=keys))
    is_partial = replayed.graph.changes_partial(replayed.scenarios, steps["step"].tolist())
    is_mixed = (matched := matched_in(job)) is not None and matched.absence.of_other_runs
    is_unknown = is_partial or is_mixed or _has_unknown_waits(matched, steps)
    if is_unknown or not all(share.knows_devices for share in job.by_rank.values()):
        times = dict.fromkeys(["predicted_ns", "gain_ns"], "Int64")
        unknown = [*([*times, "gain_share"] if scale else []), *table.filter(like="limit")]
        table = table.astype(times)
        table[unknown] = table[unknown].iloc[:0].reindex(table.index)
    return Result(table, caveats)


def _has_unknown_waits(matched: MatchedCollectives | None, steps: pd.DataFrame) -> bool:
    """Tell whether a rank spends much time in unpaired messages. A replay keeps their length.

    Between clocks that are not linked, even a message that is short now may come to wait.
    """
    if matched is None:
        return False
    calls = matched.calls[unpaired(matched.calls) & matched.calls["step"].isin(steps["step"])]
    held_ns = (calls["end_ns"] - calls["idle_from_ns"]).groupby(calls["rank"]).sum()
    is_much = held_ns / steps.groupby("rank")["measured_ns"].sum() > _MUCH
    return bool(is_much.any() or calls["is_unplaced"].any())


def _limits(path: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    def largest(rows: pd.DataFrame, *labels: str) -> pd.DataFrame:
        sums = rows.groupby([*keys, *labels], dropna=False, as_index=False)[["time_ns"]].sum()
        sums["share"] = sums["time_ns"] / sums.groupby(keys)["time_ns"].transform("sum")
        return sums.sort_values("time_ns", kind="stable").drop_duplicates(keys, keep="last")

    limit = largest(path, "category")[[*keys, "category", "share"]]
    inside = path.merge(limit[[*keys, "category"]])
    found = limit.merge(largest(inside, "name", "on_rank")[[*keys, "name", "on_rank"]])
    names = {"category": "limit", "share": "limit_share", "name": "limit_name"}
    return with_dtypes(found, {"on_rank": "Int64"}).rename(
        columns=names | {"on_rank": "limit_rank"}
    )


WHATIF = Analysis(
    "whatif",
    "The step that a change would give, and what would limit it next.",
    scaled_rank,
    options=(
        *OPTIONS,
        Option("by", "A row for each rank, or step.", "rank", choices=("rank", "step")),
    ),
    needs=NOTES,
    check=check_scales,
    uses=matched_in_a_job,
    reduce=whatif,
    reads="events",
)
