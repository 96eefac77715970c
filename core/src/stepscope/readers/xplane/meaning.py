"""Gives the events of an XPlane file, or of its JSON, the columns that the stages work on."""

from collections.abc import Mapping, Sequence

import attrs
import numpy as np

from stepscope.model.columns import ints
from stepscope.model.diagnostics import Diagnostic
from stepscope.model.raw import RawTrace
from stepscope.plugins.declarations import EventField
from stepscope.readers.xplane.categories import categorize
from stepscope.readers.xplane.ops import describe_ops, name_tf_ops
from stepscope.readers.xplane.places import HOST_PLANE, is_device
from stepscope.readers.xplane.roots import links, roots

KEPT_STATS = (
    EventField("correlation", "correlation_id"),
    EventField("root", "_r"),
    EventField("producer", "_p"),
    EventField("consumer", "_c"),
    EventField("step_key", "group_id"),
    EventField("step_number", "step_num"),
    EventField("xla_run", "run_id"),
    EventField("xla_module", "hlo_module", str),
    EventField("xla_op", "hlo_op", str),
    EventField("xla_category", "hlo_category", str),
    EventField("source", "source", str),
    EventField("long_name", "long_name", str),
)
_USED_UP = (
    EventField("id", "id"),
    EventField("iteration", "iter_num"),
    EventField("is_async", "_a"),
    EventField("producer_type", "_pt"),
    EventField("consumer_type", "_ct"),
    EventField("program", "program_id"),
    EventField("tf_op", "tf_op", str),
    EventField("tf_op", "level 0", str),
    EventField("op_path", "name", str),
    EventField("shape", "shape", str),
    EventField("step_name", "step_name", str),
    EventField("function_call", "tf_function_call", str),
    EventField("input_stage", "_ipl_stage_name", str),
    EventField("kernel_details", "kernel_details", str),
    EventField("memcpy_details", "memcpy_details", str),
    EventField("memset_details", "Memset_details", str),
    EventField("memset_details", "memset_details", str),
    EventField("allocation_details", "memalloc_details", str),
    EventField("allocation_details", "MemFree_details", str),
)
STATS = (*KEPT_STATS, *_USED_UP)

_ADD_MARKERS = (
    "Wrap each step in jax.profiler.StepTraceAnnotation('train', step_num=n), or in "
    "tf.profiler.experimental.Trace('train', step_num=n, _r=1)."
)
_ADVICE = {
    "no_steps": _ADD_MARKERS,
    "implicit_steps": _ADD_MARKERS,
    "no_device_events": "If the job uses an accelerator, set device_tracer_level to 1.",
    "no_operators": "Set host_tracer_level to 2.",
    "no_shapes": "TensorFlow records them on a GPU, or with host_tracer_level 3.",
    "no_stacks": "Set python_tracer_level to 1.",
    "no_memory_events": "Set host_tracer_level to 2. Only a device's allocator records them.",
    "graph_replay": "To see each op, record with XLA_FLAGS=--xla_gpu_enable_command_buffer=",
    "operators_outside_steps": "JAX returns before the work is done: end each step with "
    "jax.block_until_ready.",
}


def with_stats(fields: Sequence[EventField]) -> list[EventField]:
    return list(dict.fromkeys([*fields, *STATS]))


def interpret(
    raw: RawTrace,
    fields: Sequence[EventField],
    stored_timelines: int,
    programs: Mapping[str, bytes],
    process_ids: Mapping[int | str, int],
) -> RawTrace:
    """`raw` has the columns of `with_stats(fields)`, and a plane's name for each process."""
    line = ints(raw.events, "line")
    is_device_line = [is_device(raw.plane_names[one.process]) for one in raw.lines]
    process = np.array([process_ids.get(one.process, 0) for one in raw.lines], np.int64)[line]

    events = name_tf_ops(raw.events)
    events["category"] = categorize(events, [one.name or "" for one in raw.lines], is_device_line)
    events = events.assign(**describe_ops(events, programs))
    events = events.assign(**links(events, process))
    events = events.assign(**roots(events, ~np.array(is_device_line, bool)[line]))
    used_up = {field.column for field in _USED_UP} - {field.column for field in fields}
    note = Diagnostic(
        "stored_timelines",
        stored_timelines,
        "Events on derived lines in the file are not work. They are left out and derived again.",
        warning=False,
    )
    return attrs.evolve(
        raw,
        events=events.drop(columns=list(used_up)),
        plane_names={**raw.plane_names, None: HOST_PLANE},
        advice=_ADVICE,
        diagnostics=(*raw.diagnostics, note),
    )
