"""The hooks of the CUDA plugin."""

import re
from collections.abc import Sequence
from itertools import compress
from pathlib import Path

import attrs
import pandas as pd

from stepscope import (
    Claim,
    DeviceSpec,
    EventField,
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
from stepscope_cuda.calls import CALL_CATEGORIES, CALL_RULES
from stepscope_cuda.copies import with_copies_named
from stepscope_cuda.device_work import COPY_RULES, KERNEL_RULES
from stepscope_cuda.fixes import FIXES
from stepscope_cuda.nsight import VERSION_KEY, read_export, read_export_header
from stepscope_cuda.trace import CudaTrace
from stepscope_cuda.xplane import XPLANE_RULES, xplane_claim

STEPSCOPE_NAME = "cuda"
STEPSCOPE_API = 1
STEPSCOPE_THREAD_SAFE = True

_VERSION_KEYS = ("cupti_version", "cuda_runtime_version", "cuda_driver_version")
_MODELS = ("NVIDIA", "Tesla", "GeForce", "Quadro", "TITAN", "A100", "GH200")


@hookimpl
def stepscope_read_trace(source: Source, fields: Sequence[EventField]) -> list[RawTrace] | None:
    return read_export(source, fields)


@hookimpl
def stepscope_read_header(source: Source) -> list[Header] | None:
    return read_export_header(source)


@hookimpl
def stepscope_detect_vendor(raw: RawTrace, kinds: pd.DataFrame) -> Claim | None:
    if VERSION_KEY in raw.metadata:
        return Claim(90, "Nsight Systems recorded it")
    if claim := xplane_claim(raw):
        return claim
    # ROCm uses the same categories, so only the names of the calls tell.
    is_call = map(CALL_CATEGORIES.__contains__, kinds["category"].tolist())
    calls = list(compress(kinds["name"].tolist(), is_call))
    if own := next(filter(re.compile(r"cu(da)?[A-Z]").match, calls), None):
        return Claim(90, f"it has CUDA calls, such as {own}")
    if calls:
        return None
    for key in _VERSION_KEYS:
        if key in raw.metadata:
            return Claim(40, f"its metadata has {key}")
    for device in raw.device_properties.values():
        if str(device.get("name")).startswith(_MODELS):
            return Claim(30, f"it lists the device {device['name']}")
    return None


@hookimpl
def stepscope_normalize_events(raw: RawTrace) -> RawTrace:
    """Rename the old category of calls, name the copies, and null the stream id for "none"."""
    events = raw.events
    if "runtime" in (categories := events["category"].cat.categories.tolist()):
        current = {name: name for name in categories} | {"runtime": "cuda_runtime"}
        events = events.assign(category=events["category"].map(current))
    if (no_stream := events["stream"].array.isin([-1, 2**32 - 1])).any():
        events = events.assign(stream=events["stream"].mask(no_stream))
    return with_copies_named(attrs.evolve(raw, events=events))


@hookimpl
def stepscope_trace_class() -> type[Trace]:
    return CudaTrace


@hookimpl
def stepscope_classify_events(kinds: pd.DataFrame) -> pd.DataFrame:
    return apply_rules((*CALL_RULES, *XPLANE_RULES, *COPY_RULES, *KERNEL_RULES), kinds)


@hookimpl
def stepscope_terms() -> dict[Term, str | dict[str, str]]:
    return {
        Term.QUEUED_FREE: r"Async",
        # First calls and compilers.
        Term.SET_UP: {
            r"^cu(Init|CtxCreate\w*|DevicePrimaryCtxRetain)$": "context",
            # With lazy loading, the first question about a kernel loads it.
            r"^cu(da)?(FuncGetAttributes?|(Module|Kernel)GetFunction|LibraryGetKernel)": "loading",
        },
        Term.MEMORY_CALL: {r"^cu\w+Async": "pool"},
        Term.COMPILER: {r"(?i)nvrtc": "NVRTC", r"^Driver Compiler$": "the driver's PTX compiler"},
        Term.COMPILER_CACHE_FIX: {
            "PTX compiler$": "Build for this GPU's architecture, or raise CUDA_CACHE_MAXSIZE so "
            "that the driver keeps what it compiles."
        },
        Term.PEER_COPY: r"PtoP",
        Term.AWAITED_STREAM_ARGS: "wait_on_stream",
        Term.AWAITED_EVENT: r"_event_record_corr_id$",
        Term.SHORTCUT_KERNEL: r"(?i)_cf32",
        Term.FUSED_KERNEL: {
            r"^[^(]*(cudnn|cublas)": "library",
            r"^nvfuser_|^CudaCodeGen::": "compiler",
        },
        Term.CONVERTING_KERNEL: {r"^[^(]*cudnn[^(]*tensorTransform": "channels"},
        Term.GRAPH_NODE_ARGS: "graph node id",
        Term.LAUNCH_ARGS: {
            "registers per thread": "registers",
            "shared memory": "shared_memory_bytes",
            "est. achieved occupancy %": "occupancy",
            "warps per SM": "warps",
        },
    }


@hookimpl
def stepscope_derive_timelines(trace: Trace) -> list[Timeline] | None:
    if not isinstance(trace, CudaTrace):
        return None
    return summarize_launches(trace, trace.events["category"].isin(CALL_CATEGORIES))


@hookimpl
def stepscope_findings(trace: Trace) -> tuple[Fix, ...] | None:
    return FIXES if isinstance(trace, CudaTrace) and "xla_op" not in trace.events else None


@hookimpl
def stepscope_device_specs() -> tuple[DeviceSpec, ...]:
    from stepscope_cuda.specs import SPECS  # slow to import

    return SPECS


@hookimpl
def stepscope_sample() -> Sample:
    return Sample(
        Path(__file__).with_name("train.json.gz"),
        "A real recording of training a small transformer on an H100.",
    )
