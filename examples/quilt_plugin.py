"""A plugin in one file, for Quilt, an invented framework. docs/guides/plugin.md walks through it.

stepscope summary trace.json --plugin examples/quilt_plugin.py
"""

from collections.abc import Callable, Iterator

import pandas as pd

import stepscope as ss

STEPSCOPE_NAME = "quilt"
STEPSCOPE_API = 1

RULES = (
    ss.Rule(r"^quilt::next_batch$", ss.Role.DATA_LOADER),
    ss.Rule(r"^quilt_mix", ss.Family.ATTENTION, ss.Precision.BF16, category="kernel"),
    ss.Rule(r"^quilt_repack", ss.Family.DATA_MOVEMENT, category="kernel"),
    ss.Rule(
        r"^quilt_ring_w(\d+)",
        category="kernel",
        collective_kind=ss.CollectiveKind.ALL_REDUCE,
        collective_group_size=r"\1",
    ),
)


@ss.hookimpl
def stepscope_detect_framework(kinds: pd.DataFrame) -> ss.Claim | None:
    own = kinds.loc[kinds["name"].str.startswith("quilt"), "name"]
    return ss.Claim(90, f"it has {own.iloc[0]}") if len(own) else None


@ss.hookimpl
def stepscope_classify_events(kinds: pd.DataFrame) -> pd.DataFrame:
    return ss.apply_rules(RULES, kinds)


def patches(trace: ss.Trace) -> pd.DataFrame:
    events = trace.events
    own = events[(events["role"] == ss.Role.KERNEL) & events["name"].str.startswith("quilt_")]
    times = (own["end_ns"] - own["start_ns"]).groupby(own["name"], observed=True)
    return times.agg(calls="size", total_ns="sum").reset_index()


@ss.hookimpl
def stepscope_analyses() -> list[ss.Analysis]:
    return [ss.Analysis("patches", "The time of each of Quilt's kernels.", patches)]


@ss.hookimpl
def stepscope_findings(trace: ss.Trace) -> Iterator[ss.Finding | ss.Fix]:
    if STEPSCOPE_NAME not in trace.frameworks:
        return
    repacks = trace.events["name"] == "quilt_repack"
    evidence = f"Quilt repacks its tensors {repacks.sum()} times."
    yield ss.Finding("repack", evidence, "Pass layout='packed'.", events=repacks)
    if (trace.events["name"] == "quilt::check_nans").any():
        yield ss.Finding("debug_mode", "Quilt checks for NaNs.", "Unset QUILT_DEBUG.")
    yield ss.Fix("input", "Pass prefetch=2 to quilt.Loader.")


def check(traces: ss.TraceCollection, most_percent: float) -> int:
    times = ss.table("patches", traces).groupby("name", observed=True)["total_ns"].sum()
    percent = 100 * times.get("quilt_repack", 0) / max(times.sum(), 1)
    print(f"Repacking takes {percent:.0f}% of Quilt's kernel time.")
    return int(percent > most_percent)


@ss.hookimpl
def stepscope_commands() -> list[ss.Command]:
    most = ss.Option("most_percent", "Exit 1 above this share.", 10.0)
    return [ss.Command("quilt-check", "Fail if Quilt repacks too much.", check, options=(most,))]


@ss.hookimpl
def stepscope_report_sections(
    trace: ss.Trace, table: Callable[..., pd.DataFrame]
) -> Iterator[ss.ReportSection]:
    if STEPSCOPE_NAME not in trace.frameworks:
        return
    from plotly.graph_objects import Bar, Figure  # only a report needs it

    times = table("patches").groupby("name", as_index=False, observed=True)["total_ns"].sum()
    figure = Figure(Bar(x=times["name"], y=times["total_ns"] / 1e6), {"yaxis_title": "ms"})
    yield ss.ReportSection("Quilt", ["Quilt's kernels, over all ranks.", figure, times])
