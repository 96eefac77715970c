"""How the terminal shows each built-in table. The other formats have every column."""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, repeat

import attrs
import numpy as np
import pandas as pd
from rich.console import Console
from rich.text import Text

from stepscope.advice.findings import FINDINGS
from stepscope.advice.plan import PLAN
from stepscope.advice.verdict import VERDICTS
from stepscope.analysis.mean_step import EXTENT
from stepscope.analysis.tables.modules import PASSES
from stepscope.analysis.tables.pipeline import PIPELINE
from stepscope.analysis.tables.sequences import SEPARATOR
from stepscope.hooks.manager import Hooks
from stepscope.output.basis import SUMS, Basis, Sums
from stepscope.output.cells import without_folders
from stepscope.output.compiled import COMPILED_VIEW
from stepscope.output.findings import print_findings, print_plan
from stepscope.output.layers import print_layers
from stepscope.output.layout import (
    GAP,
    NARROWEST,
    UNDER_A_ROW,
    is_wide,
    plain,
    shortened_among,
    sparkline,
)
from stepscope.output.picking import Picking
from stepscope.output.schedule import schedule_view
from stepscope.output.summary import verdict
from stepscope.output.terminal import PLAIN, View, print_table
from stepscope.output.utilization import UTILIZATION_VIEW
from stepscope.session.request import OWN_TABLES, Request, Selection
from stepscope.session.runner import Results
from stepscope.support.wording import (
    counted,
    duration,
    numbers_in_words,
    percent,
    printable,
    short_name,
    shortened,
    size,
)

_SERIES_SHOWN = 8
_SPARK_WIDTH, _BESIDE_A_SPARK = 48, 52
_FRAMES_SHOWN, _FRAME_WIDTH = 4, 40


def requests_for(request: Request, hooks: Hooks, wants_mean: bool = True) -> dict[str, Request]:
    """Return the requests for the terminal's view: the `table`, and the others that it draws on."""
    sums = _sums_of(request)
    table = attrs.evolve(request, for_a_mean=bool(sums and sums.has_mean and wants_mean))
    requests = {"table": table, "extent": Request(EXTENT)}
    if request.analysis is PIPELINE:
        requests["actions"] = request.with_options({"by": "action"}, hooks)
    return requests


def view_of(results: Results, selection: Selection) -> View:
    """Return the view of the `table` among the results of `requests_for`."""
    request, outcome = results.requests["table"], results.outcome("table")
    analysis, diagnostics = request.analysis, outcome.diagnostics
    has_chosen_steps = selection.steps is not None
    basis = Basis(results.tables["extent"], _sums_of(request), request.for_a_mean, has_chosen_steps)
    if outcome.table.empty and (diagnostics["code"] == "aggregated").any():
        return PLAIN
    if analysis is PIPELINE:
        return schedule_view(results.tables["actions"], basis)
    if analysis is FINDINGS:
        return View(instead=partial(print_findings, diagnostics=diagnostics), tells=VERDICTS)
    if analysis is PLAN:
        return View(instead=partial(print_plan, diagnostics=diagnostics), tells=VERDICTS)
    view = _VIEWS.get(analysis.name, PLAIN) if request.plugin == OWN_TABLES else PLAIN
    return attrs.evolve(view, basis=basis)


def _sums_of(request: Request) -> Sums | None:
    sums = SUMS.get(request.analysis.name) if request.plugin == OWN_TABLES else None
    return sums if sums and (not sums.by or request.arguments["by"] in sums.by) else None


def _without(*columns: str) -> Callable[[pd.DataFrame], pd.DataFrame]:
    """Return a `brief` that drops these columns, and the device or stream if there is one only."""

    def brief(table: pd.DataFrame) -> pd.DataFrame:
        places = table.columns.intersection(["device", "stream", "allocator"])
        lone = [column for column in places if table[column].nunique() == 1]
        if "device" in places and table.groupby("rank")["device"].nunique().max() == 1:
            lone.append("device")  # the rank says it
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
    return _unflagged(table).drop(
        columns=[one for one in others if (table[one] == table["rank"]).all()]
    )


def _whatif(console: Console, table: pd.DataFrame, basis: Basis) -> Iterator[str]:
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


def _critical_path(console: Console, table: pd.DataFrame, basis: Basis) -> Iterator[str]:
    if {"category", "name"} <= set(table):
        time = "time_ns" if "time_ns" in table else "duration_ns"
        sums = table.groupby("category")[time].sum().sort_values(ascending=False, kind="stable")
        yield f"The critical path is {_shares(sums)}."
        if time == "time_ns":
            yield "For the chain, add --by event. Or sum it --by category, operator, kernel, step."


def _idle(console: Console, table: pd.DataFrame, basis: Basis) -> Iterator[str]:
    counted_rows = basis.counted.dropna().astype("int64")
    keys = counted_rows if "step" in table else counted_rows.drop(columns="step").drop_duplicates()
    if not len(rows := table.merge(keys)):
        return
    sums = rows.groupby("cause")["idle_ns"].sum().sort_values(ascending=False, kind="stable")
    idle = duration(sums.sum() / len(counted_rows))
    yield f"In the mean step, a device is idle for {idle}: {_shares(sums)}."
    if "step" in table:
        yield "For each cause's time, add --by cause."


def _phases(console: Console, table: pd.DataFrame, basis: Basis) -> Iterator[str]:
    steps = basis.counted[["rank", "step"]].drop_duplicates().astype("int64")
    if len(steps) > 1 and len(rows := table.merge(steps)):
        side = "device" if basis.has_device else "host"
        sums = rows.groupby("phase", sort=False)[f"{side}_ns"].sum()
        means = (f"{phase} {duration(one / len(steps))}" for phase, one in sums.items() if one)
        yield f"In the mean step, on the {side}: {', '.join(means) or 'nothing'}."


def _shares(sums: "pd.Series[int]") -> str:
    return ", ".join(f"{name} {percent(part, sums.sum())}" for name, part in sums.items())


def _launches(console: Console, table: pd.DataFrame, basis: Basis) -> Iterator[str]:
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


def _queue(console: Console, table: pd.DataFrame, basis: Basis) -> Iterator[str]:
    if "outstanding" in table:
        for key, rows, line in _series(console, table, ["device", "stream"], "outstanding"):
            yield f"{line}  up to {rows['outstanding'].max():,} on {_label(key)}"
        yield "For totals, add --by stream."


def _memory(console: Console, table: pd.DataFrame, basis: Basis) -> Iterator[str]:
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


def _roofline(console: Console, table: pd.DataFrame, basis: Basis) -> Iterator[str]:
    rated_ns = table.loc[table["roof_share"].notna(), "time_ns"].sum()
    if rated_ns:
        least_ns = (table["roof_share"] * table["time_ns"]).sum()
        yield (
            f"Against the peaks of {', '.join(table['device_spec'].dropna().unique())}: "
            f"{percent(rated_ns, table['time_ns'].sum())} of the operators' time is rated, and "
            f"reaches {percent(least_ns, rated_ns)} of the roof."
        )


def _stacks(table: pd.DataFrame) -> pd.DataFrame:
    return table.assign(stack=table["stack"].str.replace(r"(?s)^.*;", "", regex=True))


def _callers(console: Console, shown: pd.DataFrame, every: pd.DataFrame) -> list[list[Text]]:
    """Return under each stack's innermost frame the nearest of its callers."""
    paragraphs = []
    for stack in shown["stack"]:
        frames = stack.split(";")[-2::-1]
        if not is_wide(console):
            more = ["..."] * (len(frames) > _FRAMES_SHOWN)
            frames = [*(_frame(one) for one in frames[:_FRAMES_SHOWN]), *more]
        paragraphs.append([plain(f"in {' < '.join(frames)}", "dim")] if frames else [])
    return paragraphs


def _frame(name: str) -> str:
    return shortened(without_folders(name) if ".py" in name else name, _FRAME_WIDTH)


def _kernels_in_turn(
    console: Console, shown: pd.DataFrame, every: pd.DataFrame
) -> list[list[Text]]:
    """Return under each sequence a line for each of its kernels, with its operator."""
    names = [
        [printable(short_name(one)) for one in text.split(SEPARATOR)] for text in shown["kernels"]
    ]
    operators = [text.split(SEPARATOR) for text in shown["operators"].fillna("")]
    width = min(max(len(one) for own in operators for one in own), _FRAME_WIDTH)
    flat, room = list(chain(*names)), console.width - UNDER_A_ROW - width - GAP
    labels = {} if is_wide(console) else shortened_among(console, flat, flat, room)
    return [
        [
            plain(
                f"{shortened(operator, width):{width + GAP * bool(width)}}"
                + labels.get(name, name),
                "dim",
            )
            for name, operator in zip(own, chain(its, repeat("")), strict=False)
        ]
        for own, its in zip(names, operators, strict=True)
    ]


def _collectives(console: Console, table: pd.DataFrame, basis: Basis) -> Iterator[str]:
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


def _overlap(console: Console, table: pd.DataFrame, basis: Basis) -> Iterator[str]:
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


def _stragglers(console: Console, table: pd.DataFrame, basis: Basis) -> Iterator[str]:
    # With --rank the table has one row, which is too little for a verdict on the job.
    if "is_straggler" in table and (len(table) > 1 or table["is_straggler"].isna().all()):
        yield f"Straggler: {'; '.join(verdict(table))}."


def _print_diagnostics(console: Console, table: pd.DataFrame, picking: Picking) -> None:
    """Print a message once, with the ranks that have it."""
    if table["rank"].nunique() > 1:
        alike = table.groupby(["code", "severity", "message"], sort=False, as_index=False)
        table = alike.agg(ranks=("rank", _ranks), count=("count", "sum"))
        table = table[["code", "severity", "ranks", "count", "message"]]
    print_table(console, table, picking)


def _ranks(ranks: "pd.Series[int]") -> str:
    return numbers_in_words(set(ranks.dropna())) if ranks.notna().any() else "-"


_VIEWS = {
    "diagnostics": View(instead=_print_diagnostics),
    "collectives": View(
        _collectives,
        _without("collective"),
        (
            "start_ns",
            "ranks",
            "duration_ns",
            "algorithm_gbps",
            "group_size",
            "messages",
            "share",
            "group",
        ),
    ),
    "overlap": View(_overlap, _without(), ("hidden_communication_ns",)),
    "stragglers": View(
        _stragglers,
        _without("reason"),
        optional=("latest_steps", "extra_copies_ns", "wait_ns", "steps", "operator"),
    ),
    "whatif": View(
        _whatif, _without_own_rank, ("limit_name", "limit_share", "steps", "unexplained_ns")
    ),
    "critical-path": View(_critical_path, _without_own_rank, ("operator",)),
    "idle": View(_idle, _without()),
    "gaps": View(brief=_without("cause_ns"), optional=("start_ns", "before", "after")),
    "launches": View(
        _launches,
        _without("kind"),
        (
            "start_ns",
            "operator",
            "call",
            "max_delay_ns",
            "median_call_ns",
            "stream",
            "shorter_than_call",
        ),
    ),
    "queue": View(_queue, _without()),
    "syncs": View(brief=_without("kind"), optional=("inner_operator", "annotation", "max_ns")),
    "devices": View(optional=("vendor", "events")),
    "operators": View(optional=("kind", "host_total_ns")),
    "timelines": View(optional=("longest_ns", "mean_ns", "count", "level", "plane")),
    "phases": View(_phases),
    "copies": View(brief=_without("unsized"), optional=("share", "host_memory")),
    "memory": View(
        _memory,
        _without("relative"),
        ("start_ns", "last_bytes", "first_bytes", "peak_reserved_bytes", "largest_bytes"),
    ),
    "modules": View(brief=_modules, optional=("calls", "host_total_ns", "instances")),
    "compiled": COMPILED_VIEW,
    "layers": View(instead=print_layers),
    "stacks": View(brief=_stacks, under=_callers, rows=15),
    "sequences": View(brief=_without("kernels", "operators"), under=_kernels_in_turn, rows=8),
    "steps": View(brief=_without(), optional=("compute_32_ns", "compute_16_ns", "compute_8_ns")),
    "work": View(
        brief=_without("event"),
        optional=(
            *("occupancy", "shared_memory_bytes", "registers", "block_z", "block_y", "block_x"),
            *("grid_z", "grid_y", "grid_x", "input_types", "bytes", "precision", "role", "source"),
            *("annotation", "module", "input_shapes", "delay_ns", "family", "stream", "operator"),
        ),
    ),
    "serving": View(optional=("min_batch_size", "max_batch_size", "p90_ns", "max_ns")),
    "kernels": View(
        brief=_unflagged,
        optional=(
            *("shared_memory_bytes", "registers", "block", "std_ns", "median_ns", "p95_ns"),
            *("min_ns", "grid", "operators", "max_ns", "occupancy", "tensor_cores", "precision"),
        ),
    ),
    "utilization": UTILIZATION_VIEW,
    "roofline": View(
        _roofline,
        _without("input_types", "device_spec"),
        ("bytes", "flops", "intensity", "bandwidth_gbps", "tflops", "calls"),
    ),
}
