"""The hooks of the XPU plugin."""

import re
from collections.abc import Sequence
from itertools import compress
from pathlib import Path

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
from stepscope_xpu.fixes import FIXES
from stepscope_xpu.quirks import without_quirks
from stepscope_xpu.trace import LAUNCHING_CATEGORIES, XpuTrace
from stepscope_xpu.unitrace import WRITER, WRITER_KEY, read_unitrace, read_unitrace_header
from stepscope_xpu.xplane import has_queue_lines, with_categories

_OWN_NAMES = (
    *("__xpu_profiler__", "at::native::xpu::"),
    *(f"Memcpy {way} " for way in ("M2D", "M2S", "D2M", "S2M")),
)

STEPSCOPE_NAME = "xpu"
STEPSCOPE_API = 1
STEPSCOPE_THREAD_SAFE = True


@hookimpl
def stepscope_event_fields() -> list[EventField]:
    # Intel's older profiler extension writes "queue".
    return [
        EventField("stream", "sycl queue"),
        EventField("stream", "queue"),
        EventField("bytes", "Memory transfered bytes"),  # so spelt in XPlane
    ]


@hookimpl
def stepscope_read_trace(source: Source, fields: Sequence[EventField]) -> list[RawTrace] | None:
    return read_unitrace(source, fields)


@hookimpl
def stepscope_read_header(source: Source) -> list[Header] | None:
    return read_unitrace_header(source)


@hookimpl
def stepscope_detect_vendor(raw: RawTrace, kinds: pd.DataFrame) -> Claim | None:
    if raw.metadata.get(WRITER_KEY) == WRITER:
        return Claim(95, "unitrace recorded it")
    if has_queue_lines(raw):
        return Claim(95, "it has XPU queue lines")
    category_of, names = kinds["category"].tolist(), kinds["name"].tolist()
    categories = dict.fromkeys(category_of)
    if own := [one for one in categories if one.startswith("xpu_")]:
        return Claim(90, f"it has {own[0]} events")
    of_calls = {one for one in categories if one.endswith("runtime")}
    calls = compress(names, map(of_calls.__contains__, category_of))
    if call := next(filter(re.compile(r"(ur|pi|ze)[A-Z]").match, calls), None):
        return Claim(90, f"it has calls such as {call}")
    if any(one.startswith(_OWN_NAMES) for one in names):
        return Claim(70, "it has the XPU profiler's span, kernels or copies")
    if "xpupti_version" in raw.metadata:
        return Claim(50, "its metadata has xpupti_version")
    job = raw.metadata.get("distributedInfo")
    if isinstance(job, dict) and job.get("backend") == "xccl":
        return Claim(35, "its backend is xccl")
    if any("Intel" in str(device.get("name")) for device in raw.device_properties.values()):
        return Claim(30, "it lists an Intel device")
    return None


@hookimpl
def stepscope_normalize_events(raw: RawTrace) -> RawTrace:
    return with_categories(raw) if has_queue_lines(raw) else without_quirks(raw)


@hookimpl
def stepscope_trace_class() -> type[Trace]:
    return XpuTrace


@hookimpl
def stepscope_classify_events(kinds: pd.DataFrame) -> pd.DataFrame:
    from stepscope_xpu.calls import CALL_RULES  # slow to import
    from stepscope_xpu.device_work import COPY_RULES, KERNEL_RULES

    return apply_rules((*CALL_RULES, *COPY_RULES, *KERNEL_RULES), kinds)


@hookimpl
def stepscope_terms() -> dict[Term, str | dict[str, str]]:
    return {
        Term.NO_COUNTER: r"(?i)^(.*[ _])?(appended|submitted)$",
        Term.SET_UP: {r"^(ze(Module|Kernel)Create|(ur|pi)Program(Build|Create|Link))": "loading"},
        Term.CONVERTING_KERNEL: {r"^(gen\w*|simple|ref|conv)_reorder": "channels"},
    }


@hookimpl
def stepscope_derive_timelines(trace: Trace) -> list[Timeline] | None:
    if not isinstance(trace, XpuTrace):
        return None
    return summarize_launches(trace, trace.events["category"].isin(LAUNCHING_CATEGORIES))


@hookimpl
def stepscope_findings(trace: Trace) -> tuple[Fix, ...] | None:
    return FIXES if isinstance(trace, XpuTrace) and "xla_op" not in trace.events else None


@hookimpl
def stepscope_device_specs() -> tuple[DeviceSpec, ...]:
    from stepscope_xpu.specs import SPECS  # slow to import

    return SPECS


@hookimpl
def stepscope_sample() -> Sample:
    return Sample(
        Path(__file__).with_name("simulated.json.gz"),
        "A simulated XPU training run. It was not recorded on hardware.",
    )
