"""How the terminal shows each built-in table. The other formats have every column."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial

import numpy as np
import pandas as pd
from rich.console import Console

from stepscope.advice.findings import FINDINGS
from stepscope.advice.plan import PLAN
from stepscope.advice.verdict import VERDICTS
from stepscope.analysis.tables.modules import PASSES
from stepscope.analysis.tables.pipeline import PIPELINE
from stepscope.analysis.tables.steps import STEPS
from stepscope.hooks.manager import Hooks
from stepscope.output.compiled import COMPILED_VIEW
from stepscope.output.findings import print_findings, print_plan
from stepscope.output.layers import print_layers
from stepscope.output.layout import sparkline
from stepscope.output.schedule import schedule_view
from stepscope.output.summary import verdict
from stepscope.output.terminal import PLAIN, View
from stepscope.output.utilization import UTILIZATION_VIEW
from stepscope.session.request import OWN_TABLES, Request
from stepscope.support.wording import counted, duration, percent, short_name, size

_NAME_WIDTH = 60
_SERIES_SHOWN = 8
_SPARK_WIDTH = 48
_FRAMES_SHOWN, _FRAME_WIDTH = 6, 32


def drawn_with(request: Request, hooks: Hooks) -> dict[str, Request]:
    """Return the further tables that the view of this one draws from."""
    if request.analysis is PIPELINE:
        return {"actions": request.with_options({"by": "action"}, hooks)}
    return {}


def view_of(request: Request, diagnostics: pd.DataFrame, drawn: Mapping[str, pd.DataFrame]) -> View:
    analysis = request.analysis
    if analysis is PIPELINE:
        return schedule_view(drawn["actions"])
    if analysis is FINDINGS:
        return View(instead=partial(print_findings, diagnostics=diagnostics), tells=VERDICTS)
    if analysis is PLAN:
        return View(instead=partial(print_plan, diagnostics=diagnostics), tells=VERDICTS)
    if analysis is STEPS:
        return View(brief=_unflagged)
    return _VIEWS.get(analysis.name, PLAIN) if request.plugin == OWN_TABLES else PLAIN


def _without(*columns: str) -> Callable[[pd.DataFrame], pd.DataFrame]:
    """Return a `brief` that drops these columns, and the device or stream if there is one only."""

    def brief(table: pd.DataFrame) -> pd.DataFrame:
        places = table.columns.intersection(["device", "stream", "allocator"])
        lone = [column for column in places if table[column].nunique() == 1]
        return _unflagged(table).drop(columns=[*columns, *lone], errors="ignore")

    return brief


def _unflagged(table: pd.DataFrame) -> pd.DataFrame:
    """Drop `overruns` if no row overruns, and `complete` if all rows are complete."""
    needless = ["overruns"] if "overruns" in table and not table["overruns"].any() else []
    needless += ["complete"] if "complete" in table and table["complete"].all() else []
    return table.drop(columns=needless)


def _without_own_rank(table: pd.DataFrame) -> pd.DataFrame:
    """Drop `on_rank` and `limit_rank` if they always equal `rank`."""
    others = table.columns.intersection(["on_rank", "limit_rank"])
    return table.drop(columns=[one for one in others if (table[one] == table["rank"]).all()])


def _whatif(console: Console, table: pd.DataFrame) -> Iterator[str]:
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
        most = ""
        if pd.notna(row["limit_name"]):
            most = f", most of it in {short_name(row['limit_name'])[:_NAME_WIDTH]}"
        if row["limit_rank"] != row["rank"] or table["rank"].nunique() > 1:
            most += f", on rank {row['limit_rank']}"
        limit = "other (Python, or not recorded)" if row["limit"] == "other" else row["limit"]
        share = percent(row["limit_share"])
        yield f"The limit is then {limit}: {share} of the critical path{most}."
    if gain_ns > 0:
        yield "That is an estimate: a real fix may change other times too, and gain more or less."


def _critical_path(console: Console, table: pd.DataFrame) -> Iterator[str]:
    if {"category", "name"} <= set(table):
        time = "time_ns" if "time_ns" in table else "duration_ns"
        sums = table.groupby("category")[time].sum().sort_values(ascending=False, kind="stable")
        yield f"The critical path is {_shares(sums)}."
        if time == "time_ns":
            yield "For the chain, add --by event. Or sum it --by category, operator, kernel, step."


def _idle(console: Console, table: pd.DataFrame) -> Iterator[str]:
    sums = table.groupby("cause")["idle_ns"].sum().sort_values(ascending=False, kind="stable")
    yield f"{duration(sums.sum())} idle in all: {_shares(sums)}"


def _shares(sums: "pd.Series[int]") -> str:
    return ", ".join(f"{name} {percent(part, sums.sum())}" for name, part in sums.items())


def _launches(console: Console, table: pd.DataFrame) -> Iterator[str]:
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
        line = sparkline(console, place, rows[level].to_numpy(np.float64), _SPARK_WIDTH)
        yield key if len(by_rank) > 1 else {name: key[name] for name in keys}, rows, line


def _label(key: dict[str, object]) -> str:
    return ", ".join(f"{name} {value}" for name, value in key.items() if value is not pd.NA)


def _queue(console: Console, table: pd.DataFrame) -> Iterator[str]:
    if "outstanding" in table:
        for key, rows, line in _series(console, table, ["device", "stream"], "outstanding"):
            yield f"{line}  up to {rows['outstanding'].max():,} on {_label(key)}"
        yield "For totals, add --by stream."


def _memory(console: Console, table: pd.DataFrame) -> Iterator[str]:
    if {"start_ns", "allocated_bytes"} <= set(table):
        for key, rows, line in _series(console, table, ["device", "allocator"], "allocated_bytes"):
            name, reserved = key.pop("allocator"), rows["reserved_bytes"].max()
            place = ", ".join(filter(None, [_label(key), "" if name == "device" else str(name)]))
            pool = "" if pd.isna(reserved) else f", {size(reserved)} reserved"
            yield f"{line}  {place}: up to {size(rows['allocated_bytes'].max())}{pool}"
        yield "For what held it, add --by peak, --by alive or --by operator."


def _modules(table: pd.DataFrame) -> pd.DataFrame:
    side = "device" if table["device_total_ns"].notna().any() else "host"
    passes = [f"{side}_{name}_ns" for name in PASSES]
    times = dict.fromkeys([f"{side}_total_ns", "share", *passes, "host_total_ns"])
    counts = table.columns.intersection(["instances", "calls"], sort=False)
    shown = table[["rank", "name", *counts, *(one for one in times if table[one].any())]]
    if "depth" not in table:
        return shown
    return shown.assign(name=table["depth"].map("  ".__mul__) + table["name"])


def _roofline(console: Console, table: pd.DataFrame) -> Iterator[str]:
    rated_ns = table.loc[table["roof_share"].notna(), "time_ns"].sum()
    if rated_ns:
        least_ns = (table["roof_share"] * table["time_ns"]).sum()
        yield (
            f"Against the peaks of {', '.join(table['device_spec'].dropna().unique())}: "
            f"{percent(rated_ns, table['time_ns'].sum())} of the operators' time is rated, and "
            f"reaches {percent(least_ns, rated_ns)} of the roof."
        )


def _stacks(table: pd.DataFrame) -> pd.DataFrame:
    def innermost_first(stack: str) -> str:
        frames = stack.split(";")[: -_FRAMES_SHOWN - 1 : -1]
        return " < ".join(short_name(frame)[:_FRAME_WIDTH] for frame in frames)

    return table.assign(stack=table["stack"].map(innermost_first))


def _collectives(console: Console, table: pd.DataFrame) -> Iterator[str]:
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


def _overlap(console: Console, table: pd.DataFrame) -> Iterator[str]:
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


def _stragglers(console: Console, table: pd.DataFrame) -> Iterator[str]:
    # With --rank the table has one row, which is too little for a verdict on the job.
    if "is_straggler" in table and (len(table) > 1 or table["is_straggler"].isna().all()):
        yield f"Straggler: {'; '.join(verdict(table))}."


_VIEWS = {
    "collectives": View(
        _collectives,
        _without("collective"),
        ("start_ns", "ranks", "duration_ns", "algorithm_gbps", "group_size", "messages"),
    ),
    "overlap": View(_overlap, _without()),
    "stragglers": View(
        _stragglers,
        _without("reason"),
        optional=("latest_steps", "extra_copies_ns", "wait_ns", "steps", "operator"),
    ),
    "whatif": View(_whatif, _without_own_rank, ("limit_name", "limit_share", "steps")),
    "critical-path": View(_critical_path, _without_own_rank),
    "idle": View(_idle, _without()),
    "gaps": View(brief=_without("cause_ns"), optional=("start_ns", "before", "after")),
    "launches": View(_launches, _without("kind"), ("start_ns", "operator", "call")),
    "queue": View(_queue, _without()),
    "syncs": View(brief=_without("kind"), optional=("inner_operator", "annotation", "max_ns")),
    "copies": View(brief=_without("unsized")),
    "memory": View(_memory, _without("relative"), ("start_ns", "last_bytes", "first_bytes")),
    "modules": View(brief=_modules),
    "compiled": COMPILED_VIEW,
    "layers": View(instead=print_layers),
    "stacks": View(brief=_stacks),
    "kernels": View(
        brief=_unflagged,
        optional=(
            *("shared_memory_bytes", "registers", "block", "std_ns", "median_ns", "p95_ns"),
            *("min_ns", "grid", "operators", "max_ns", "occupancy", "tensor_cores"),
        ),
    ),
    "utilization": UTILIZATION_VIEW,
    "roofline": View(
        _roofline,
        _without("input_types", "device_spec"),
        ("bytes", "flops", "intensity", "bandwidth_gbps", "tflops", "calls"),
    ),
}
