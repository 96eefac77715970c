"""The `stragglers` table: which rank is late, that is, waits least in its collectives.

It imports only public names, as a plugin would, and so serves as an example of a table over ranks.
"""

import numpy as np
import numpy.typing as npt
import pandas as pd

from stepscope import (
    COUNTED_STEPS,
    MATCHED_COLLECTIVES,
    SCHEDULE,
    TEXT,
    Analysis,
    Job,
    MatchedCollectives,
    Option,
    Schedule,
    Scope,
)

_Ints = npt.NDArray[np.int64]

_PLACE = ["rank", "step", "slot"]
# Exposed communication is left out: the late rank has less of it, by as much as it is late.
_PARTS = {
    "input": ["input_ns"],
    "host": ["host_compute_ns", "host_prepare_ns", "compile_ns", "other_ns"],
    "compute": ["device_compute_ns"],
    "copies": ["device_to_device_ns", "output_ns"],
}
_SELF_TIME = {"host": "host_self_ns", "compute": "device_self_ns", "copies": "device_self_ns"}
_EXPLAINS_A_DELAY = 0.25
_EXPLAINS_A_PART = 0.5

_NOTHING_MATCHED = "no collective is matched across ranks"
_ALONE_IN_ITS_STAGE = "each rank runs another stage of a pipeline; see `stepscope pipeline`"
_UNKNOWN_PEERS = "a late rank may only pass on a wait for a send that has no known partner"
# A rank is late in a step if its lateness is at least this share of the step. In a balanced job the
# ranks take turns at being last, and single steps reach 8%.
_LATE_SHARE = 0.1
_NEAR_THE_LARGEST = 0.9
# An absent rank may have arrived after the straggler. The straggler is still named if the gap can
# be at most this share of its delay.
_HIDDEN_SHARE = 0.25


def stragglers(job: Job, by: str) -> pd.DataFrame:
    """Return the delay that each rank caused, and how its steps differ from the others'.

    Only the steps that are complete on all ranks count. A rank that cannot be judged has nulls, and
    `reason` says why. A rank in a pipeline is compared only with the ranks of its own stage.
    """
    matched: MatchedCollectives = job.result(MATCHED_COLLECTIVES)
    steps = job.result(COUNTED_STEPS)
    operators = job.result("operators") if job.scope.ranks > 1 else pd.DataFrame()
    compared = matched.without_cut_steps(steps).iloc[: 0 if matched.absence.conflict else None]
    replica, schedule = matched.replicas, job.result(SCHEDULE)
    calls, stage = _among_equals(matched.calls, schedule), schedule.ranks["stage"]
    by_step = _as_far_as_known(matched, _by_step(calls, compared, replica), stage)
    if by == "step":
        return by_step.sort_values(["step", "lateness_ns"], ascending=[True, False])
    table = _by_rank(by_step, replica, stage).reindex(pd.Index(matched.ranks, name="rank"))
    counts = ["steps", "late_steps", "latest_steps"]
    table[counts] = table[counts].fillna(0).astype("int64")
    mean_delay_ns = (table["delay_caused_ns"] / table["steps"])[table["is_straggler"].fillna(False)]
    table = table.join(_differences(compared, steps, operators, mean_delay_ns))
    table = _within_stages(table, schedule, compared, steps, operators).reset_index()
    reason = pd.Series(_reason(matched, compared) or _NOTHING_MATCHED, table.index, TEXT)
    if len(schedule.ranks) > 1 and schedule.ranks["stage"].is_unique and not matched.absence.reason:
        reason[:] = _ALONE_IN_ITS_STAGE
    if _waits_for_unknown_peers(matched.calls, compared):
        is_unsure = table["is_straggler"].fillna(False) & table["cause"].isna()
        table.loc[is_unsure, "is_straggler"], reason[is_unsure] = None, _UNKNOWN_PEERS
    table["reason"] = reason.where(table["is_straggler"].isna())
    return table.sort_values("delay_caused_ns", ascending=False, kind="stable")


def _waits_for_unknown_peers(calls: pd.DataFrame, steps: pd.DataFrame) -> bool:
    """Tell whether ranks spend much time in messages with no partner, which may make them late."""
    is_message = calls["messages"].notna() | (calls["name"] == "send_recv")
    calls = calls[is_message & calls["collective"].isna() & calls["step"].isin(steps["step"])]
    time_ns = (calls["end_ns"] - calls["start_ns"]).sum()
    return bool(time_ns > _LATE_SHARE * steps["duration_ns"].sum())


def _among_equals(calls: pd.DataFrame, schedule: Schedule) -> pd.DataFrame:
    """Split each collective by stage: a wait for another stage is a bubble, not a straggler."""
    collective = calls["collective"]
    if len(schedule.ranks):
        collective = collective.mask(calls["messages"].notna() & schedule.between_stages)
        stage = calls["rank"].map(schedule.ranks["stage"]).fillna(-1)
        parts = collective.groupby([collective.fillna(-1), stage])
        collective = parts.ngroup().astype("Int64").where(parts.transform("count") > 1)
    return calls.assign(collective=collective)


def _within_stages(
    table: pd.DataFrame,
    schedule: Schedule,
    compared: pd.DataFrame,
    steps: pd.DataFrame,
    operators: pd.DataFrame,
) -> pd.DataFrame:
    """Compare a pipeline's stragglers with their own stage, and clear those that only pass it on.

    One slow rank makes its whole replica late. It is the one that has a cause of its own.
    """
    places = schedule.ranks.reindex(table.index[table["is_straggler"].fillna(False)])
    for stage, late in places.groupby("stage"):
        peers = schedule.ranks.index[(schedule.ranks["stage"] == stage).fillna(False)]
        shared, own, named = (one[one["rank"].isin(peers)] for one in (compared, steps, operators))
        delay_ns = (table["delay_caused_ns"] / table["steps"])[late.index]
        found = _differences(shared, own, named, delay_ns)
        for column in found:
            table.loc[late.index, column] = found[column].loc[late.index]
    has_cause = table["cause"][places.index].notna()
    is_cleared = ~has_cause & has_cause.groupby(places["replica"]).transform("any").eq(True)
    table.loc[places.index[is_cleared], "is_straggler"] = False
    return table


def _by_step(calls: pd.DataFrame, steps: pd.DataFrame, replica: "pd.Series[int]") -> pd.DataFrame:
    windows = steps.drop_duplicates(["rank", "step"])[["rank", "step", "duration_ns"]]
    table = windows.merge(_lateness_by_step(calls).astype({"step": "int64"}))
    lateness_ns = table["lateness_ns"]
    is_positive = lateness_ns > 0
    latest_ns = lateness_ns.groupby([table["step"], table["rank"].map(replica)]).transform("max")
    return table.assign(
        delay_caused_ns=lateness_ns.clip(lower=0),
        is_late=is_positive & (lateness_ns >= _LATE_SHARE * table["duration_ns"]),
        is_latest=is_positive & (lateness_ns == latest_ns),
    )


def _lateness_by_step(calls: pd.DataFrame) -> pd.DataFrame:
    """Return `lateness_ns` and `wait_ns` for each rank and step that has a matched collective.

    Lateness is how much shorter a rank's calls are than the median of the other ranks', and may be
    negative. A rank with several devices gets the mean over its devices.
    """
    queue = calls.groupby(["rank", "slot", "channel", "messages"], dropna=False).ngroup()
    in_turn_ns = _in_turn(calls["start_ns"], calls["end_ns"], queue)
    rows = calls.assign(queue=queue, duration_ns=(in_turn_ns - calls["paused_ns"]).clip(lower=0))
    # Loose messages need not end together, so their waits compare, and not their durations.
    waited_ns = (rows["wait_ns"] - rows["pending_ns"]).fillna(0).astype("int64")
    rows["duration_ns"] = rows["duration_ns"].mask(rows["is_loose"], waited_ns)
    keys = ["collective", "rank", "slot"]
    rows = rows[(rows.groupby("collective")["rank"].transform("nunique") > 1).fillna(False)]
    whole_ns = rows.groupby(keys)["duration_ns"].transform("sum")
    parts = rows.assign(duration_ns=whole_ns).drop_duplicates(keys)
    duration_ns = parts["duration_ns"].to_numpy(np.int64)
    others_ns = median_of_others(duration_ns, parts["collective"].to_numpy(np.int64))
    shortest_ns = parts.groupby("collective")["duration_ns"].transform("min")
    wait_ns = duration_ns - shortest_ns.mask(parts["is_loose"], 0)
    times = parts.assign(lateness_ns=others_ns - duration_ns, wait_ns=wait_ns)
    sums = times.groupby(_PLACE)[["lateness_ns", "wait_ns"]].sum()
    sums = sums.assign(lateness_ns=_counted_once(sums["lateness_ns"], rows)).reset_index()
    means = sums.groupby(["rank", "step", sums["slot"] < 0])[["lateness_ns", "wait_ns"]].mean()
    return means.groupby(["rank", "step"]).sum().round().astype("int64").reset_index()


def median_of_others(values: _Ints, group: _Ints) -> _Ints:
    """Return for each value the lower median of the others in its group, which has two or more."""
    order = np.lexsort((values, group))
    _, first, count = np.unique(group[order], return_index=True, return_counts=True)
    middle = np.repeat(first + (count - 2) // 2, count)
    found = np.empty_like(values)
    found[order] = values[order][middle + (np.arange(len(values)) <= middle)]
    return found


def _counted_once(lateness_ns: "pd.Series[int]", rows: pd.DataFrame) -> "pd.Series[int]":
    """Return the lateness, capped for the ranks that have several process groups or peers.

    One slow step makes a rank late in every group that it belongs to. To count that delay once, its
    lateness is capped at the longest wait on any rank minus its own wait.
    """
    rows = rows.sort_values("start_ns", kind="stable")
    arrived_ns = rows["end_ns"] - rows["transfer_ns"] - rows["paused_ns"]
    waits_ns = _in_turn(rows["start_ns"], arrived_ns, rows.groupby(["rank", "slot"]).ngroup())
    waited_ns = rows.assign(wait_ns=waits_ns).groupby(_PLACE)["wait_ns"].sum()
    most_ns = waited_ns.groupby(["step", "slot"]).transform("max") - waited_ns
    meetings = rows.drop_duplicates([*_PLACE, "queue"]).groupby(_PLACE).size()
    return lateness_ns.mask((meetings > 1) & (lateness_ns > most_ns), most_ns)


def _in_turn(
    start_ns: "pd.Series[int]", end_ns: "pd.Series[int]", queue: "pd.Series[int]"
) -> "pd.Series[int]":
    """Return each call's duration, less the time that earlier calls of its queue already cover."""
    end_ns = end_ns.groupby(queue).cummax()
    free_ns = end_ns.groupby(queue).shift(fill_value=np.iinfo(np.int64).min)
    return end_ns - start_ns.where(start_ns > free_ns, free_ns)


def _by_rank(
    by_step: pd.DataFrame, replica: "pd.Series[int]", stage: "pd.Series[int]"
) -> pd.DataFrame:
    groups = by_step.groupby("rank")
    sums = groups[["delay_caused_ns", "duration_ns", "wait_ns", "is_late", "is_latest"]].sum()
    delay_ns, count = sums["delay_caused_ns"], groups.size()
    equals = [replica.reindex(delay_ns.index), stage.reindex(delay_ns.index).fillna(-1)]
    largest_ns = delay_ns.groupby(equals).transform("max")
    is_straggler = (sums["is_late"] > count / 2) & (delay_ns >= _NEAR_THE_LARGEST * largest_ns)
    return pd.DataFrame(
        {
            "is_straggler": is_straggler.astype("boolean"),
            "delay_caused_ns": delay_ns.astype("Int64"),
            "delay_share": delay_ns / sums["duration_ns"],
            "wait_ns": sums["wait_ns"].astype("Int64"),
            "steps": count,
            "late_steps": sums["is_late"],
            "latest_steps": sums["is_latest"],
        }
    )


def _as_far_as_known(
    matched: MatchedCollectives, by_step: pd.DataFrame, stage: "pd.Series[int]"
) -> pd.DataFrame:
    """Return `by_step` without the ranks that cannot be judged because another rank is absent.

    All ranks stay if there are stragglers and their calls with the absent rank were short. The
    absent rank cannot then have been much later than they were.
    """
    calls = matched.calls[matched.calls["is_partial"] & matched.calls["step"].isin(by_step["step"])]
    hidden_ns = calls.groupby("rank")["transfer_ns"].sum()
    judged = _by_rank(by_step, matched.replicas, stage)
    delay_ns = judged["delay_caused_ns"][judged["is_straggler"]]
    is_last = hidden_ns.reindex(delay_ns.index, fill_value=0) <= _HIDDEN_SHARE * delay_ns
    if len(is_last) and is_last.all():
        return by_step
    in_doubt = matched.ranks if matched.absence.lacks_files else hidden_ns.index
    return by_step[~by_step["rank"].isin(in_doubt)]


def _reason(matched: MatchedCollectives, compared: pd.DataFrame) -> str | None:
    absence = matched.absence
    if absence.conflict or absence.lacks_files:
        return absence.reason
    if compared.empty and len(matched.calls):
        return absence.NO_COMMON_STEP
    return absence.reason if matched.calls["collective"].notna().any() else None


def _differences(
    compared: pd.DataFrame,
    steps: pd.DataFrame,
    operators: pd.DataFrame,
    delay_ns: "pd.Series[float]",
) -> pd.DataFrame:
    """Return by rank the extra time in each of _PARTS, over the median of the other ranks.

    The stragglers, whose mean delay per step is `delay_ns`, also get a `cause` and an `operator` if
    one explains enough of it. `compared` has the `steps` that all ranks share, whereas `operators`
    has sums over all of a rank's own steps.
    """
    parts = pd.DataFrame({part: compared[columns].sum(axis=1) for part, columns in _PARTS.items()})
    extra = _above_others(parts.groupby(compared["rank"]).mean())
    table = extra.add_prefix("extra_").add_suffix("_ns")
    causes, names = {}, {}
    for rank in delay_ns.index:
        part = str(extra.loc[rank].idxmax())
        if (extra_ns := extra[part][rank]) >= _EXPLAINS_A_DELAY * delay_ns[rank]:
            causes[rank] = part
        if rank in causes and part in _SELF_TIME:
            excess = _excess(steps, operators, _SELF_TIME[part], rank)
            if len(excess) and excess.max() >= _EXPLAINS_A_PART * extra_ns:
                names[rank] = excess.idxmax()
    return table.assign(cause=pd.Series(causes, dtype=TEXT), operator=pd.Series(names, dtype=TEXT))


def _above_others(means: pd.DataFrame) -> pd.DataFrame:
    if len(means) < 2:
        return means.iloc[:0].astype("Int64").reindex(means.index)
    whole, together = means.round().astype("int64"), np.zeros(len(means), np.int64)
    others = {part: median_of_others(whole[part].to_numpy(np.int64), together) for part in _PARTS}
    return (whole - pd.DataFrame(others, whole.index)).astype("Int64")


def _excess(
    steps: pd.DataFrame, operators: pd.DataFrame, column: str, rank: int
) -> "pd.Series[float]":
    """Return the time per step of each of the rank's operators, less the other ranks' median."""
    named = operators[operators["kind"].isin(["operator", "annotation"])]
    named = named[named["name"].isin(named["name"][named["rank"] == rank])]
    counts = steps.groupby("rank")["step"].agg("size" if column.startswith("device") else "nunique")
    times = named.pivot_table(column, "name", "rank", "sum", fill_value=0).astype("float64")
    times = times.reindex(columns=counts.index, fill_value=0) / counts
    return times[rank] - times.drop(columns=rank).median(axis=1)


def _uses(scope: Scope) -> list[Analysis | str]:
    """A rank alone is no straggler, so its operators are not needed."""
    operators = ["operators"] if scope.ranks > 1 else []
    return [MATCHED_COLLECTIVES, SCHEDULE, COUNTED_STEPS, *operators]


STRAGGLERS = Analysis(
    "stragglers",
    "The delay that each rank caused the others, and what it did meanwhile.",
    options=(Option("by", "A row for each rank, or step.", "rank", choices=("rank", "step")),),
    needs=(
        *("no_collectives", "lone_rank", "partly_matched"),
        *("inferred_peers", "no_collective_groups"),
    ),
    uses=_uses,
    reduce=stragglers,
    reads="events",
)
