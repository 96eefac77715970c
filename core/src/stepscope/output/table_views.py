"""How the terminal shows each built-in table. The other formats have every column."""

from collections.abc import Callable
from functools import partial
from itertools import chain, repeat

import attrs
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
from stepscope.output import headlines
from stepscope.output.basis import SUMS, Basis, Sums
from stepscope.output.cells import without_folders
from stepscope.output.compiled import COMPILED_VIEW
from stepscope.output.findings import print_findings, print_plan
from stepscope.output.layers import print_layers
from stepscope.output.layout import (
    GAP,
    UNDER_A_ROW,
    is_wide,
    plain,
    shortened_among,
)
from stepscope.output.picking import Picking
from stepscope.output.schedule import schedule_view
from stepscope.output.terminal import PLAIN, View, print_table
from stepscope.output.utilization import UTILIZATION_VIEW
from stepscope.session.request import OWN_TABLES, Request, Selection
from stepscope.session.runner import Outcome, Results
from stepscope.support.wording import (
    numbers_in_words,
    printable,
    short_name,
    shortened,
)

_FRAMES_SHOWN, _FRAME_WIDTH = 4, 40


def requests_for(request: Request, hooks: Hooks, wants_mean: bool = True) -> dict[str, Request]:
    """Return the requests for the terminal's view: the `table`, and the others that it draws on."""
    sums = _sums_of(request)
    table = attrs.evolve(request, for_a_mean=bool(sums and sums.has_mean and wants_mean))
    requests = {"table": table, "extent": Request(EXTENT)}
    if request.analysis is PIPELINE:
        requests["actions"] = request.with_options({"by": "action"}, hooks)
    return requests


def view_of(results: Results, outcome: Outcome, selection: Selection) -> View:
    """Return the view of `outcome`, which is the `table` among the results of `requests_for`."""
    request = results.requests["table"]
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


def _modules(table: pd.DataFrame) -> pd.DataFrame:
    side = "device" if table["device_total_ns"].notna().any() else "host"
    passes = [f"{side}_{name}_ns" for name in PASSES]
    times = dict.fromkeys([f"{side}_total_ns", "share", *passes, "host_total_ns"])
    counts = table.columns.intersection(["instances", "calls"], sort=False)
    shown = table[["rank", "name", *counts, *(one for one in times if table[one].any())]]
    if "depth" not in table:
        return shown
    return shown.assign(name=table["depth"].map("  ".__mul__) + table["name"])


def _stacks(table: pd.DataFrame) -> pd.DataFrame:
    return table.assign(stack=table["stack"].str.replace(r"(?s)^.*;", "", regex=True))


def _callers(console: Console, shown: pd.DataFrame) -> list[list[Text]]:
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


def _kernels_in_turn(console: Console, shown: pd.DataFrame) -> list[list[Text]]:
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
        headlines.of_collectives,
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
    "overlap": View(headlines.of_overlap, _without(), ("hidden_communication_ns",)),
    "stragglers": View(
        headlines.of_stragglers,
        _without("reason"),
        optional=("latest_steps", "extra_copies_ns", "wait_ns", "steps", "operator"),
    ),
    "whatif": View(
        headlines.of_whatif,
        _without_own_rank,
        ("limit_name", "limit_share", "steps", "unexplained_ns"),
    ),
    "critical-path": View(headlines.of_critical_path, _without_own_rank, ("operator",)),
    "idle": View(headlines.of_idle, _without()),
    "gaps": View(brief=_without("cause_ns"), optional=("start_ns", "before", "after")),
    "launches": View(
        headlines.of_launches,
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
    "queue": View(headlines.of_queue, _without()),
    "syncs": View(brief=_without("kind"), optional=("inner_operator", "annotation", "max_ns")),
    "devices": View(optional=("vendor", "events")),
    "operators": View(optional=("kind", "host_total_ns")),
    "timelines": View(optional=("longest_ns", "mean_ns", "count", "level", "plane")),
    "phases": View(headlines.of_phases),
    "copies": View(brief=_without("unsized"), optional=("share", "host_memory")),
    "memory": View(
        headlines.of_memory,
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
        headlines.of_roofline,
        _without("input_types", "device_spec"),
        ("bytes", "flops", "intensity", "bandwidth_gbps", "tflops", "calls"),
    ),
}
