"""Removes what the XPU profiler records twice, or in a misleading place.

The two device layouts differ in how they number rows and spell extra times. Neither matters
once the stream comes from the SYCL queue, so one path reads both.
"""

import re

import attrs
import pandas as pd

from stepscope import Diagnostic, RawTrace
from stepscope_xpu.trace import HOST_SYNC, INNER_DRIVER

# PTI's "no queue id" is 2^64 - 2, which wraps to this in a 64-bit column.
_NO_QUEUE = -2
_SCOPES, _CALLS = ["cpu_op", "user_annotation"], ["xpu_runtime", "xpu_driver"]


def without_quirks(raw: RawTrace) -> RawTrace:
    events = _calls_on_their_threads(raw)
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


def _calls_on_their_threads(raw: RawTrace) -> pd.DataFrame:
    """Move the calls that are recorded on thread 0, as allocations are, to their operator's thread.

    `External id` may hold an unrelated number, so the operator must also be running at the time.
    """
    events, line = raw.events, raw.events["line"].to_numpy().copy()
    nowhere = [number for number, one in enumerate(raw.lines) if one.thread == 0]
    is_lost = events["category"].isin(_CALLS) & events["line"].isin(nowhere)
    if not is_lost.any():
        return events
    process, _ = pd.factorize(pd.Index([one.process for one in raw.lines], dtype=object))
    known = events[["external_id", "correlation", "line", "start_ns", "end_ns"]]
    known = known.assign(process=process[line])
    scopes = known[events["category"].isin(_SCOPES)].dropna(subset="external_id")
    calls = known[is_lost & ~known["line"].isin(scopes["line"])]
    # A driver call may have only the correlation of the runtime call around it.
    shared = calls.groupby(["process", "correlation"])["external_id"].transform("first")
    calls = calls.assign(external_id=calls["external_id"].fillna(shared)).reset_index(names="row")
    pairs = calls.merge(scopes, on=["process", "external_id"], suffixes=("_of_call", ""))
    pairs = pairs[pairs["start_ns_of_call"].between(pairs["start_ns"], pairs["end_ns"])]
    line[pairs["row"]] = pairs["line"]
    return events.assign(line=line)


def _inner_driver_calls(events: pd.DataFrame) -> "pd.Series[bool]":
    of_runtime = events.loc[events["category"] == "xpu_runtime", "correlation"].dropna()
    return (events["category"] == "xpu_driver") & events["correlation"].isin(of_runtime)


def _waits_as_calls(events: pd.DataFrame, raw: RawTrace) -> tuple[pd.DataFrame, int]:
    """Move host waits from process -1 to their own thread.

    A wait that is also recorded as a driver call is dropped. Return the events and that count.
    """
    waits = events[(events["category"] == "xpu_sync") & _named(events, HOST_SYNC)]
    if waits.empty:
        return events, 0
    driver = events.loc[events["category"] == "xpu_driver", ["name", "correlation"]].dropna()
    repeated = pd.MultiIndex.from_frame(waits[["name", "correlation"]]).isin(
        pd.MultiIndex.from_frame(driver)
    )
    on_host = events["category"].isin([*_SCOPES, *_CALLS])
    line_of_thread = {raw.lines[line].thread: line for line in events.loc[on_host, "line"].unique()}
    home = [line_of_thread.get(line.thread, number) for number, line in enumerate(raw.lines)]
    is_wait = events.index.to_series().isin(waits.index)
    events = events.assign(line=events["line"].mask(is_wait, events["line"].map(pd.Series(home))))
    events = _relabel(events, is_wait, INNER_DRIVER)
    return events.drop(waits.index[repeated]), int(repeated.sum())
