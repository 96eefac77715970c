"""The hooks of the ROCm plugin."""

import re
from collections.abc import Sequence
from itertools import compress
from pathlib import Path

import pandas as pd

from stepscope import (
    Claim,
    DeviceSpec,
    EventField,
    Family,
    Fix,
    Header,
    RawTrace,
    Sample,
    Source,
    Term,
    Timeline,
    Trace,
    apply_rules,
    hookimpl,
    summarize_launches,
)
from stepscope_rocm.fixes import FIXES
from stepscope_rocm.rocprof import FORMAT_KEY, read_output, read_output_header
from stepscope_rocm.trace import CALL_CATEGORIES, RocmTrace
from stepscope_rocm.transfers import with_transfers_described

STEPSCOPE_NAME = "rocm"
STEPSCOPE_API = 1
STEPSCOPE_THREAD_SAFE = True

_VERSION_KEYS = (
    "hip_runtime_version",
    "hip_driver_version",
    "roctracer_version",
    "rocprofiler-sdk_version",
)


@hookimpl
def stepscope_read_trace(source: Source, fields: Sequence[EventField]) -> list[RawTrace] | None:
    return read_output(source, fields)


@hookimpl
def stepscope_read_header(source: Source) -> list[Header] | None:
    return read_output_header(source)


@hookimpl
def stepscope_detect_vendor(raw: RawTrace, kinds: pd.DataFrame) -> Claim | None:
    if FORMAT_KEY in raw.metadata:
        return Claim(90, "rocprofv3 recorded it")
    devices = raw.device_properties.values()
    if any(str(device.get("device_vendor")).upper() == "AMD" for device in devices):
        return Claim(90, "its devices' vendor is AMD")
    categories, names = kinds["category"].tolist(), kinds["name"].tolist()
    calls = compress(names, map(CALL_CATEGORIES.__contains__, categories))
    if own := next(filter(re.compile(r"_*hip[A-Z]").match, calls), None):
        return Claim(90, f"it has HIP calls, such as {own}")
    kernels = compress(names, map("kernel".__eq__, categories))
    if any(one.startswith(("Cijk_", "__amd_rocclr_")) or one.endswith(".kd") for one in kernels):
        return Claim(70, "it has kernels that only AMD's libraries and code objects name so")
    for key in _VERSION_KEYS:
        if key in raw.metadata:
            return Claim(50, f"its metadata has {key}")
    for device in devices:
        if str(device.get("name")).startswith(("AMD", "Radeon", "Instinct")):
            return Claim(30, f"it lists the device {device['name']}")
    return None


@hookimpl
def stepscope_normalize_events(raw: RawTrace) -> RawTrace:
    return with_transfers_described(raw)


@hookimpl
def stepscope_trace_class() -> type[Trace]:
    return RocmTrace


@hookimpl
def stepscope_classify_events(kinds: pd.DataFrame) -> pd.DataFrame:
    from stepscope_rocm.calls import CALL_RULES  # slow to import
    from stepscope_rocm.device_work import COPY_RULES, KERNEL_RULES

    return apply_rules((*CALL_RULES, *COPY_RULES, *KERNEL_RULES), kinds)


@hookimpl
def stepscope_terms() -> dict[Term, str | dict[str, str] | dict[str, Family]]:
    return {
        Term.QUEUED_FREE: r"Async",
        Term.MEMORY_CALL: {r"^hip\w+Async": "pool"},
        Term.PEER_COPY: r"PtoP",
        Term.AWAITED_STREAM_ARGS: "wait_on_stream",
        Term.AWAITED_EVENT: r"_event_record_corr_id$",
        Term.LIKELY_FAMILY: {r"^[^(<]*rocprim[^(<]*::transform_kernel": Family.ELEMENTWISE},
        Term.SHORTCUT_KERNEL: r"(?i)Sp3AsmConv|ConvBinWino",
        Term.FUSED_KERNEL: {r"^(SubTensorOp|Op\ddTensor|OpTensor|MIOpen)": "library"},
        Term.CONVERTING_KERNEL: {r"^batched_transpose_|^transpose_[NC]{2}HW2": "channels"},
        Term.KERNEL_SUFFIX: r"\.kd$",
        Term.KERNEL_NAME_ARGS: "kernel",
        Term.LAUNCH_ARGS: {
            "registers per thread": "registers",
            "shared memory": "shared_memory_bytes",
        },
    }


@hookimpl
def stepscope_derive_timelines(trace: Trace) -> list[Timeline] | None:
    if not isinstance(trace, RocmTrace):
        return None
    return summarize_launches(trace, trace.events["category"].isin(CALL_CATEGORIES))


@hookimpl
def stepscope_findings(trace: Trace) -> tuple[Fix, ...] | None:
    return FIXES if isinstance(trace, RocmTrace) and "xla_op" not in trace.events else None


@hookimpl
def stepscope_device_specs() -> tuple[DeviceSpec, ...]:
    from stepscope_rocm.specs import SPECS  # slow to import

    return SPECS


@hookimpl
def stepscope_sample() -> Sample:
    return Sample(
        Path(__file__).with_name("simulated.json.gz"),
        "A simulated ROCm training run. It was not recorded on hardware.",
    )
