"""The plugin that reads Chrome-trace JSON, as PyTorch's profiler writes it from version 1.8.

Other tools write the format too. Advice on profiler options is given only for a known writer.
"""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import attrs
import pandas as pd

from stepscope.formats.kineto import envelope
from stepscope.formats.kineto.columns import BlockDecoder
from stepscope.formats.kineto.decoding import gather
from stepscope.formats.kineto.document import Document
from stepscope.formats.kineto.flows import FlowText
from stepscope.formats.kineto.table import to_raw_trace
from stepscope.formats.source import open_source
from stepscope.hooks.declarations import EventField, Header, Source
from stepscope.hooks.specs import HOOK_API, hookimpl
from stepscope.model.columns import spans_of
from stepscope.model.raw import RawTrace
from stepscope.support.cache.store import Stamp, stamp_of
from stepscope.support.errors import TraceError
from stepscope.support.memory import EVENTS_WORTH_A_RELEASE, release_unused
from stepscope.support.pandas_versions import array_of
from stepscope.support.wording import counted

_GRAPH_CAPTURE = {"graph_replay": "Give the trace of their capture with --graph-capture."}
_PYTORCH = _GRAPH_CAPTURE | {
    "no_events": "Check that the profiler's schedule reached its active steps.",
    "no_steps": "Give the profiler a schedule and call prof.step() after each step.",
    "no_device_events": "If the job uses an accelerator, add it to the profiler's activities.",
    "no_operators": "Add ProfilerActivity.CPU to the profiler's activities.",
    "no_shapes": "Record with record_shapes=True.",
    "unknown_precision": "record_shapes=True records the input types.",
    "no_stacks": "PyTorch's profiler records them with with_stack=True.",
    "no_memory_events": "PyTorch's profiler records them with profile_memory=True.",
    "no_counters": "PyTorch's profiler records them with profiler_metrics in experimental_config.",
}
# A daemon or a signal starts an on-demand recording, so its options are in Kineto's config.
_ON_DEMAND = _GRAPH_CAPTURE | {
    "no_device_events": "If the job uses an accelerator, check ACTIVITY_TYPES in Kineto's config.",
    "no_operators": "Add cpu_op to ACTIVITY_TYPES in Kineto's config.",
    "no_shapes": "Set PROFILE_REPORT_INPUT_SHAPES=true in Kineto's config.",
    "no_stacks": "In a Python program, set PROFILE_WITH_STACK=true in Kineto's config.",
    "no_memory_events": "Set PROFILE_PROFILE_MEMORY=true in Kineto's config.",
}
_ONNX_RUNTIME = {
    "no_steps": "ONNX Runtime records each run as 'model_run', which --rules can give the role "
    "step_marker.",
    **dict.fromkeys(
        ("no_device_events", "unknown_device_work"),
        "ONNX Runtime records kernels only if it was built with GPU profiling.",
    ),
    "no_operators": "ONNX Runtime's nodes have the category 'node', which --rules can give the "
    "role operator.",
}
_PYTORCH_CATEGORIES = {"cpu_op", "user_annotation", "python_function", "trace"}

STEPSCOPE_NAME = "kineto"
STEPSCOPE_API = HOOK_API


@hookimpl
def stepscope_read_trace(source: Source, fields: Sequence[EventField]) -> RawTrace | None:
    if not envelope.is_json(source):
        return None
    raw = read_chrome_json(source, fields)
    # PyTorch gives every process the program's name, so only unique names are kept.
    uses = Counter(raw.plane_names.values())
    return attrs.evolve(
        raw,
        plane_names={process: name for process, name in raw.plane_names.items() if uses[name] == 1},
        advice=advice_for(raw.metadata, array_of(raw.events, "category").categories.tolist()),
    )


@hookimpl
def stepscope_read_header(source: Source) -> Header | None:
    if not envelope.is_json(source):
        return None
    document = Document(source)
    if "distributedInfo" not in document.metadata:
        document.skip_to_rank()
    return envelope.header_of(document.metadata)


def read_chrome_json(
    source: Source, fields: Sequence[EventField], *, flows: bool = False
) -> RawTrace:
    """Read any dialect of Chrome's JSON. The planes are named after their processes.

    With `flows`, the start of each flow is an event too, of the category `flow_start` and with
    its id in the column `flow_id`.
    """
    document = Document(source)
    # Kineto's flows only repeat its ids. So few ask for them, and those can wait for a second read.
    stamp = (
        stamp_of(source.plain) if source.plain and "schemaVersion" in document.metadata else None
    )
    gathered = gather(source, document, BlockDecoder(fields, flows, keeps_flows=stamp is None))
    if len(gathered.site) > EVENTS_WORTH_A_RELEASE:
        release_unused()
    raw = to_raw_trace(gathered, document, source.jobs)
    spans = spans_of(raw.events)
    if not (spans.end > spans.start).any():
        raise TraceError(f"{source.path}: {_why_nothing(raw)}")
    return attrs.evolve(raw, flow_points=partial(_flows_read_again, stamp)) if stamp else raw


def _flows_read_again(stamp: Stamp) -> pd.DataFrame:
    with open_source(Path(stamp.path)) as source:
        gathered = gather(source, Document(source), BlockDecoder((), flows=False))
    now = Path(stamp.path).stat()
    if (now.st_size, now.st_mtime_ns) != (stamp.size, stamp.modified_ns):
        raise TraceError(f"{stamp.path}: the file has changed since its events were read.")
    return FlowText(tuple(gathered.flow_blocks))()


def advice_for(metadata: Mapping[str, Any], categories: Collection[str] = ()) -> Mapping[str, str]:
    """Return `RawTrace.advice`. The categories identify the writer if metadata was stripped."""
    if "group_trace_id" in metadata or "libkineto_" in str(metadata.get("traceName")):
        return _ON_DEMAND
    if "schemaVersion" in metadata or not _PYTORCH_CATEGORIES.isdisjoint(categories):
        return _PYTORCH
    return _ONNX_RUNTIME if "session" in categories else {}


def _why_nothing(raw: RawTrace) -> str:
    counts = {one.code: one.count for one in raw.diagnostics}
    if "truncated" in counts:
        return (
            "the file is cut off or damaged before its first whole event. Copy it again, or "
            "record again and let the export finish."
        )
    if lost := counts.get("malformed_events", 0) + counts.get("invalid_times", 0):
        return (
            f"no event is readable: {counted(lost, 'event')} left out as damaged, or for a bad "
            "time. If several ranks wrote to this path, give each its own and record again."
        )
    if "unsupported_events" in counts:
        return "none of its events is a span: one of the phase X, or a B with its E."
    advice = advice_for(raw.metadata).get(
        "no_events", "Check that the job ran while the profiler was on."
    )
    return f"the file holds no trace events, so nothing was recorded. {advice}"
