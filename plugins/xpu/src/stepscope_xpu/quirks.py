"""Removes what the XPU profiler records twice, or in a misleading place.

The two device layouts differ in how they number rows and spell extra times. Neither matters
once the stream comes from the SYCL queue, so one path reads both.
"""

import re

import attrs
import pandas as pd

from stepscope import Diagnostic, RawTrace
from stepscope_xpu.calls import HOST_SYNC, INNER_DRIVER

# PTI's "no queue id" is 2^64 - 2, which wraps to this in a 64-bit column.
_NO_QUEUE = -2


def without_quirks(raw: RawTrace) -> RawTrace:
    events = raw.events
    metrics = (events["category"] == "kernel") & _named(events, r"^metrics: ")
    events = _relabel(events, metrics, "xpu_counters")
    events = events.assign(stream=events["stream"].mask(events["stream"].isin([_NO_QUEUE])))
    events, repeated_waits = _waits_as_calls(events, raw)
    events = _relabel(events, _inner_driver_calls(events), INNER_DRIVER)
    has_waits = _named(events, rf"{HOST_SYNC}|QueueFinish|Events?Wait$|^clFinish|^clWaitFor").any()
    diagnostics = (
        Diagnostic(
            "duplicate_kernels",
            metrics.sum(),
            "The scope profiler repeats each kernel as 'metrics: NAME'. The copies are not work.",
            warning=False,
        ),
        Diagnostic(
            "duplicate_waits",
            repeated_waits,
            "Host waits are recorded both as xpu_sync and as xpu_driver. Each counts once.",
            warning=False,
        ),
        Diagnostic(
            "no_sync_calls",
            not has_waits,
            "The trace shows no host waits, so any waiting counts for the operator around it. "
            "They are xpu_driver or xpu_sync events, which older PyTorch does not record.",
            warning=False,
        ),
    )
    return attrs.evolve(raw, events=events, diagnostics=(*raw.diagnostics, *diagnostics))


def _named(events: pd.DataFrame, pattern: str) -> "pd.Series[bool]":
    return events["name"].isin(list(filter(re.compile(pattern).search, events["name"].unique())))


def _relabel(events: pd.DataFrame, rows: "pd.Series[bool]", category: str) -> pd.DataFrame:
    """Move events to another category, where they take no part in linking."""
    if not rows.any():
        return events
    categories = events["category"].cat.categories.union([category])
    return events.assign(
        category=events["category"].cat.set_categories(categories).mask(rows, category),
        correlation=events["correlation"].mask(rows),
    )


def _inner_driver_calls(events: pd.DataFrame) -> "pd.Series[bool]":
    of_runtime = events.loc[events["category"] == "xpu_runtime", "correlation"].dropna()
    return (events["category"] == "xpu_driver") & events["correlation"].isin(of_runtime)


def _waits_as_calls(events: pd.DataFrame, raw: RawTrace) -> tuple[pd.DataFrame, int]:
    """Move host waits from process -1 to their own thread, unless a driver call is there too."""
    waits = events[(events["category"] == "xpu_sync") & _named(events, HOST_SYNC)]
    if waits.empty:
        return events, 0
    driver = events.loc[events["category"] == "xpu_driver", ["name", "correlation"]].dropna()
    repeated = pd.MultiIndex.from_frame(waits[["name", "correlation"]]).isin(
        pd.MultiIndex.from_frame(driver)
    )
    on_host = events["category"].isin(["cpu_op", "user_annotation", "xpu_runtime", "xpu_driver"])
    line_of_thread = {raw.lines[line].thread: line for line in events.loc[on_host, "line"].unique()}
    home = [line_of_thread.get(line.thread, number) for number, line in enumerate(raw.lines)]
    is_wait = events.index.to_series().isin(waits.index)
    events = events.assign(line=events["line"].mask(is_wait, events["line"].map(pd.Series(home))))
    events = _relabel(events, is_wait, INNER_DRIVER)
    return events.drop(waits.index[repeated]), int(repeated.sum())
