"""The sentences that the terminal puts above a table: what its rows come to."""

import sys
from collections.abc import Iterator

import numpy as np
import pandas as pd
from rich.console import Console

from stepscope.output.basis import Basis
from stepscope.output.layout import (
    GAP,
    NARROWEST,
    is_wide,
    sparkline,
)
from stepscope.output.summary import verdict
from stepscope.support.wording import (
    counted,
    duration,
    percent,
    shortened,
    size,
)

_SERIES_SHOWN = 8
_SPARK_WIDTH, _BESIDE_A_SPARK = 48, 52


def of_whatif(console: Console, table: pd.DataFrame, basis: Basis) -> Iterator[str]:
    if (table := table[table["complete"]] if "complete" in table else table).empty:
        return
    if table["predicted_ns"].hasnans:
        yield (
            "The gain is not known, as it rests on an absent rank, on unpaired messages or on "
            "unknown device work."
        )
        return
    measured_ns, predicted_ns = table[["measured_ns", "predicted_ns"]].mean()
    gain_ns = measured_ns - predicted_ns
    change = f"{duration(abs(gain_ns))} ({percent(abs(gain_ns), measured_ns)})"
    outcome = "no change" if not gain_ns else f"a {'gain' if gain_ns > 0 else 'loss'} of {change}"
    yield f"The mean step goes from {duration(measured_ns)} to {duration(predicted_ns)}: {outcome}."
    for row in table.dropna(subset="limit").nlargest(1, "predicted_ns").to_dict("records"):
        most, room = "", sys.maxsize if is_wide(console) else console.width - GAP
        if pd.notna(row["limit_name"]):
            most = f", most of it in {shortened(row['limit_name'], room)}"
        if row["limit_rank"] != row["rank"] or table["rank"].nunique() > 1:
            most += f", on rank {row['limit_rank']}"
        limit = "other (Python, or not recorded)" if row["limit"] == "other" else row["limit"]
        share = percent(row["limit_share"])
        yield f"The limit is then {limit}: {share} of the critical path{most}."
    if gain_ns > 0:
        yield "That is an estimate: a real fix may change other times too, and gain more or less."


def of_critical_path(console: Console, table: pd.DataFrame, basis: Basis) -> Iterator[str]:
    if {"category", "name"} <= set(table):
        time = "time_ns" if "time_ns" in table else "duration_ns"
        sums = table.groupby("category")[time].sum().sort_values(ascending=False, kind="stable")
        yield f"The critical path is {_shares(sums)}."
        if time == "time_ns":
            yield "For the chain, add --by event. Or sum it --by category, operator, kernel, step."


def of_idle(console: Console, table: pd.DataFrame, basis: Basis) -> Iterator[str]:
    counted_rows = basis.counted.dropna().astype("int64")
    keys = counted_rows if "step" in table else counted_rows.drop(columns="step").drop_duplicates()
    if not len(rows := table.merge(keys)):
        return
    sums = rows.groupby("cause")["idle_ns"].sum().sort_values(ascending=False, kind="stable")
    idle = duration(sums.sum() / len(counted_rows))
    yield f"In the mean step, a device is idle for {idle}: {_shares(sums)}."
    if "step" in table:
        yield "For each cause's time, add --by cause."


def of_phases(console: Console, table: pd.DataFrame, basis: Basis) -> Iterator[str]:
    steps = basis.counted[["rank", "step"]].drop_duplicates().astype("int64")
    if len(steps) > 1 and len(rows := table.merge(steps)):
        side = "device" if basis.has_device else "host"
        sums = rows.groupby("phase", sort=False)[f"{side}_ns"].sum()
        means = (f"{phase} {duration(one / len(steps))}" for phase, one in sums.items() if one)
        yield f"In the mean step, on the {side}: {', '.join(means) or 'nothing'}."


def _shares(sums: "pd.Series[int]") -> str:
    return ", ".join(f"{name} {percent(part, sums.sum())}" for name, part in sums.items())


def of_launches(console: Console, table: pd.DataFrame, basis: Basis) -> Iterator[str]:
    if "call_ns" in table and len(linked := table.dropna(subset="call_ns")):
        yield (
            f"{len(linked):,} of {counted(len(table), 'device event')} have a launch. Median call "
            f"{duration(linked['call_ns'].median())}, delay {duration(linked['delay_ns'].median())}"
            f"; {percent(linked['shorter_than_call'].mean())} are shorter than their call."
        )
        yield "For totals, add --by name."


def _series(
    console: Console, table: pd.DataFrame, keys: list[str], level: str
) -> Iterator[tuple[dict[str, object], pd.DataFrame, str]]:
    """Yield the key, rows and sparkline of the highest series, each over its rank's time range."""
    by_rank = table.groupby("rank")["start_ns"].agg(["min", "max"])
    groups = [rows for _, rows in table.groupby(["rank", *keys], dropna=False)]
    for rows in sorted(groups, key=lambda rows: -rows[level].max())[:_SERIES_SHOWN]:
        key = {name: rows[name].iloc[0] for name in ("rank", *keys)}
        first_ns, last_ns = by_rank.loc[rows["rank"].iloc[0]]
        place = (rows["start_ns"] - first_ns).to_numpy(np.float64) / (last_ns - first_ns + 1)
        width = min(_SPARK_WIDTH, console.width - _BESIDE_A_SPARK)
        line = sparkline(console, place, rows[level].to_numpy(np.float64), max(width, NARROWEST))
        yield key if len(by_rank) > 1 else {name: key[name] for name in keys}, rows, line


def _label(key: dict[str, object]) -> str:
    return ", ".join(f"{name} {value}" for name, value in key.items() if value is not pd.NA)


def of_queue(console: Console, table: pd.DataFrame, basis: Basis) -> Iterator[str]:
    if "outstanding" in table:
        for key, rows, line in _series(console, table, ["device", "stream"], "outstanding"):
            yield f"{line}  up to {rows['outstanding'].max():,} on {_label(key)}"
        yield "For totals, add --by stream."


def of_memory(console: Console, table: pd.DataFrame, basis: Basis) -> Iterator[str]:
    if {"start_ns", "allocated_bytes"} <= set(table):
        for key, rows, line in _series(console, table, ["device", "allocator"], "allocated_bytes"):
            name, reserved = key.pop("allocator"), rows["reserved_bytes"].max()
            place = ", ".join(filter(None, [_label(key), "" if name == "device" else str(name)]))
            pool = "" if pd.isna(reserved) else f", {size(reserved)} reserved"
            yield f"{line}  {place}: up to {size(rows['allocated_bytes'].max())}{pool}"
        yield "For what held it, add --by peak, --by alive or --by operator."


def of_roofline(console: Console, table: pd.DataFrame, basis: Basis) -> Iterator[str]:
    rated_ns = table.loc[table["roof_share"].notna(), "time_ns"].sum()
    if rated_ns:
        least_ns = (table["roof_share"] * table["time_ns"]).sum()
        yield (
            f"Against the peaks of {', '.join(table['device_spec'].dropna().unique())}: "
            f"{percent(rated_ns, table['time_ns'].sum())} of the operators' time is rated, and "
            f"reaches {percent(least_ns, rated_ns)} of the roof."
        )


def of_collectives(console: Console, table: pd.DataFrame, basis: Basis) -> Iterator[str]:
    if "collective" in table:
        matched = table.dropna(subset="collective")
        calls = f"{counted(len(table), 'call')} on {counted(table['rank'].nunique(), 'rank')}"
        split = matched.dropna(subset="wait_ns")
        waiting = "their waits are not known"
        if len(split):
            share = percent(split["wait_ns"].sum(), split["duration_ns"].sum())
            waiting = f"{share} of their time is waiting"
        yield calls + (
            f". {len(matched):,} are matched, and {waiting}."
            if len(matched)
            else "; none is matched."
        )
        yield "For totals, add --by name."


def of_overlap(console: Console, table: pd.DataFrame, basis: Basis) -> Iterator[str]:
    if (table := table[table["complete"]]).empty:
        return
    total_ns, exposed_ns = table[["communication_ns", "exposed_communication_ns"]].mean()
    yield (
        f"In the mean step, {duration(exposed_ns)} of {duration(total_ns)} of communication is "
        f"exposed: {percent(exposed_ns, table['duration_ns'].mean())} of the step."
    )
    if messages_ns := table["exposed_messages_ns"].mean():
        yield (
            f"{duration(messages_ns)} of that is in sends and receives. In a pipeline those mostly "
            "wait for another stage: see `stepscope pipeline`."
        )


def of_stragglers(console: Console, table: pd.DataFrame, basis: Basis) -> Iterator[str]:
    # With --rank the table has one row, which is too little for a verdict on the job.
    if "is_straggler" in table and (len(table) > 1 or table["is_straggler"].isna().all()):
        yield f"Straggler: {'; '.join(verdict(table))}."
