"""The hooks of the TPU plugin."""

from collections.abc import Iterator

import pandas as pd

from stepscope import Claim, DeviceSpec, Fix, RawTrace, Timeline, Trace, apply_rules, hookimpl
from stepscope_tpu.fixes import FIXES
from stepscope_tpu.specs import SPECS
from stepscope_tpu.trace import TpuTrace

STEPSCOPE_NAME = "tpu"
STEPSCOPE_API = 1
STEPSCOPE_THREAD_SAFE = True


@hookimpl
def stepscope_detect_vendor(raw: RawTrace) -> Claim | None:
    planes = [name for name in raw.plane_names.values() if "/device:TPU:" in name]
    return Claim(95, f"it has the plane {planes[0]}") if planes else None


@hookimpl
def stepscope_normalize_events(raw: RawTrace) -> RawTrace:
    from stepscope_tpu.ops import with_ops_described  # slow to import

    return with_ops_described(raw) if "xla_op" in raw.events else raw


@hookimpl
def stepscope_trace_class() -> type[Trace]:
    return TpuTrace


@hookimpl
def stepscope_classify_events(kinds: pd.DataFrame) -> pd.DataFrame:
    from stepscope_tpu.rules import RULES  # slow to import

    return apply_rules(RULES, kinds)


@hookimpl
def stepscope_derive_timelines(trace: Trace) -> Iterator[Timeline] | None:
    if not (isinstance(trace, TpuTrace) and "xla_run" in trace.events):
        return None
    from stepscope_tpu.timelines import timelines_of  # slow to import

    return timelines_of(trace)


@hookimpl
def stepscope_findings(trace: Trace) -> tuple[Fix, ...] | None:
    return FIXES if isinstance(trace, TpuTrace) else None


@hookimpl
def stepscope_device_specs() -> tuple[DeviceSpec, ...]:
    return SPECS
