"""One trace for each process, as correlation ids and steps are valid only within a process."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import attrs
import pandas as pd

from stepscope import Diagnostic, EventField, Header, RawTrace, TraceError, read_table
from stepscope_rocm.rocprof import FORMAT_KEY, host_events
from stepscope_rocm.rocprof.device_events import copy_events, gpu_numbers, kernel_events
from stepscope_rocm.rocprof.recording import Recording, distinct, stacked

_LATEST_NS = 2**62
_SECOND_NS = 10**9
_TORCH = (
    "For PyTorch, run the steps under torch.autograd.profiler.emit_nvtx(record_shapes=True), and "
    "record with rocprofv3 --runtime-trace."
)
_ADVICE = {
    "no_steps": "A ROCTx range around each step is such an event, if rocprofv3 is given "
    "--marker-trace.",
    "no_device_events": "If the job uses a GPU, give rocprofv3 --kernel-trace and "
    "--memory-copy-trace.",
    "no_operators": _TORCH,
    "no_shapes": _TORCH,
}
_NO_CALLS = {"unlinked_device_events": "rocprofv3 records the calls with --hip-runtime-trace."}


def read_processes(
    recordings: list[Recording], fields: Sequence[EventField], path: Path
) -> list[RawTrace]:
    chosen = _chosen(recordings, path)
    others = Diagnostic(
        "other_processes",
        sum(len(one.calls) + one.unread.total() for one in recordings if one not in chosen),
        "Events of processes that used no GPU, such as a loader's workers, are left out.",
        warning=False,
    )
    traces = []
    for recording, header in zip(chosen, _places(chosen), strict=True):
        raw = _read(recording, fields, path)
        raw = attrs.evolve(raw, rank=header.rank, world_size=header.world_size)
        traces.append(attrs.evolve(raw, diagnostics=(*raw.diagnostics, others)))
    return traces


def headers_of(recordings: list[Recording], path: Path) -> list[Header]:
    """Return the ranks of a file among others. A launcher's or a loader's own file has none."""
    chosen = _chosen(recordings, path)
    if not any(map(_may_use_a_gpu, chosen)):
        raise TraceError(
            f"{path}: its process used no GPU, like a launcher or a loader's worker. Give this "
            "file alone to read it."
        )
    return _places(chosen)


def _chosen(recordings: list[Recording], path: Path) -> list[Recording]:
    """Return the processes that used a GPU, in the order of their GPUs, or else all with events."""
    chosen = [one for one in recordings if _has_work(one)] or [
        one
        for one in recordings
        if (host_events.is_hip(one.calls) | host_events.is_marker(one.calls)).any()
    ]
    if not chosen:
        damage = [one.message for own in recordings for one in own.diagnostics if one.count]
        raise TraceError(
            f"{path}: rocprofv3's file has no readable kernels, copies, HIP calls or markers. "
            + (damage[0] if damage else "Record with rocprofv3 --runtime-trace.")
        )
    return sorted(chosen, key=lambda one: (one.host or "", _main_device(one)))


def _has_work(recording: Recording) -> bool:
    return not (recording.kernels.empty and recording.copies.empty)


def _may_use_a_gpu(recording: Recording) -> bool:
    """Whether a process has work, or launches or markers that suggest work was not traced."""
    calls = recording.calls
    launches = any("Launch" in name for name in distinct(calls["operation"]))
    return _has_work(recording) or launches or bool(host_events.is_marker(calls).any())


def _main_device(recording: Recording) -> int:
    agents = recording.kernels["agent"].mode()
    return gpu_numbers(recording)[agents.iloc[0]] if len(agents) else 0


def _places(recordings: list[Recording]) -> list[Header]:
    """Return the stated ranks, unless processes share one, as children of one launcher do."""
    ranks = [one.header.rank for one in recordings if one.header.rank is not None]
    return [one.header if len(set(ranks)) == len(ranks) else Header() for one in recordings]


def _read(recording: Recording, fields: Sequence[EventField], path: Path) -> RawTrace:
    devices, calls = gpu_numbers(recording), recording.calls
    work = [
        table.assign(correlation=host_events.launch_ids(table, calls))
        for table in (kernel_events(recording, devices), copy_events(recording, devices))
    ]
    calls = calls.assign(thread=calls["thread"].fillna(0))
    tables = [*work, host_events.call_events(calls), host_events.marker_events(calls)]
    valid = _with_valid_times(tables)
    if not (kept := [table for table in valid if len(table)]):
        raise TraceError(f"{path}: a process has no event with a valid time. Record again.")
    has_calls = host_events.is_hip(calls).any()
    diagnostics = (
        *recording.diagnostics,
        Diagnostic(
            "invalid_times",
            sum(map(len, tables)) - sum(map(len, valid)),
            "Events with a missing time, a stray start of 0 or a negative duration are left out.",
        ),
        _lost_names(recording, tables),
        _unread(recording),
        Diagnostic(
            "no_runtime_calls",
            _has_work(recording) and not has_calls and not recording.may_lack_events,
            "No HIP call was recorded, so why the device idles, what a fix would gain and which "
            "way a copy kernel copies are not known. Record with rocprofv3 --runtime-trace.",
        ),
        Diagnostic(
            "paused_recording",
            host_events.pauses(calls, valid[0]),
            "The program paused the profiler and went on later. Nothing is recorded in between, so "
            "that time counts as idle unless it lies between steps.",
        ),
    )
    metadata = {FORMAT_KEY: recording.format, "pid": recording.pid, "host_name": recording.host}
    return attrs.evolve(
        _as_raw(_earliest_last(kept) if recording.may_lack_events else kept, fields),
        metadata={key: value for key, value in metadata.items() if value is not None},
        device_properties={
            devices[key]: agent.properties
            for key, agent in recording.agents.items()
            if agent.is_gpu
        },
        diagnostics=diagnostics,
        advice=_ADVICE | ({} if has_calls else _NO_CALLS),
    )


def _with_valid_times(tables: list[pd.DataFrame]) -> list[pd.DataFrame]:
    # Times count from the machine's boot, and a time that could not be read is 0.
    starts = [table["start_ns"][table["start_ns"] > 0].dropna() for table in tables]
    is_late = min((one.min() for one in starts if len(one)), default=0) > _SECOND_NS
    valid = []
    for table in tables:
        start, end = table["start_ns"], table["end_ns"]
        valid.append(
            table[((start >= is_late) & (start <= end) & (end < _LATEST_NS)).fillna(False)]
        )
    return valid


def _earliest_last(tables: list[pd.DataFrame]) -> list[pd.DataFrame]:
    """Put the earliest event last, so that no step of a cut-off file counts as complete.

    The steps that end before a cut-off file's last event are trusted. That holds for a file in
    order of time, and not for one that stores one kind of record after another.
    """
    first = min(tables, key=lambda table: table["start_ns"].min())
    is_earliest = first["start_ns"] == first["start_ns"].min()
    parts = [*(one for one in tables if one is not first), first[~is_earliest], first[is_earliest]]
    return [part for part in parts if len(part)]


def _as_raw(tables: list[pd.DataFrame], fields: Sequence[EventField]) -> RawTrace:
    # The names are categoricals already, and keep the order of their categories.
    names = stacked([table[["name"]] for table in tables], ["name"])["name"]
    if names.hasnans:
        names = names.cat.set_categories(sorted({*distinct(names), "unknown"})).fillna("unknown")
    raw = read_table([table.assign(name="") for table in tables], fields)
    return attrs.evolve(raw, events=raw.events.assign(name=names))


def _lost_names(recording: Recording, tables: list[pd.DataFrame]) -> Diagnostic:
    kernels, named = recording.kernels, [key for key, one in recording.symbols.items() if one.name]
    is_known = kernels["symbol"].isin(named) & kernels["agent"].isin(list(recording.agents))
    return Diagnostic(
        "lost_metadata",
        (~is_known).sum() + sum(table["name"].isna().sum() for table in tables[1:]),
        "Records refer to a name or a GPU that the file does not list. They are kept, but their "
        "kind or device may be wrong.",
    )


def _unread(recording: Recording) -> Diagnostic:
    calls = recording.calls
    others = calls.loc[~(host_events.is_hip(calls) | host_events.is_marker(calls)), "api"]
    counts = recording.unread + Counter(others.value_counts().to_dict())
    counts += Counter(unknown=int(others.isna().sum()))
    return Diagnostic(
        "unread_records",
        counts.total(),
        "Records of these kinds are not read: "
        f"{', '.join(f'{kind} ({count:,})' for kind, count in sorted(counts.items()))}.",
        warning=False,
    )
