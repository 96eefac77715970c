"""Derives each event's category, which XPlane lacks, from its line, name and stats."""

import re
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from stepscope.formats.xplane.sparse import holds
from stepscope.model.columns import coded_texts, matching, present, spans_of, without_unused
from stepscope.spans.nesting import nearest, nest
from stepscope.spans.sets import NO_LINK, Ints, Mask
from stepscope.support.pandas_versions import array_of

HOST_PLANE = "/host:CPU"

_NUMBERED_DEVICE = re.compile(r"/device:(?!CUSTOM)\w+:(\d{1,9})$")
# The ids of derived lines count from 0xDEADBEEF, signed in old files. Offset 6 is not derived.
_DERIVED_IDS = {first + n for first in (0xDEADBEEF, 0xDEADBEEF - 2**32) for n in (*range(6), 7)}
_PER_STREAM = r"( - from #.*)?$"
_ALWAYS_DERIVED = re.compile(
    rf"(^|-)((TensorFlow|Framework) (Name Scope|Ops)|Source code|Launch Stats){_PER_STREAM}|"
    r"^Host Offload Ops"
)
_DERIVED_FROM_STREAMS = re.compile(rf"(^Steps|(^|-)XLA (Modules|Ops)){_PER_STREAM}")

EXECUTOR = r"^ExecutorState::Process$"
# These run a whole graph. They open a step only where the user marked none.
GRAPH_RUN = r"^(FunctionRun|SessionRun|RunGraph)$"
TF_OP = r"^[A-Za-z0-9.][\w./>-]*:[A-Z_]\w*$"

_DATA_FUNCTION = r"^InstantiatedCapturedFunction::Run"
_INPUT_PIPELINE = rf"^(Iterator::|(Prefetch|MapAndBatch|Parallel\w+)Produce)|{_DATA_FUNCTION}"
# These calls only wait for other work, so they do not count as work.
_WRAPPER = (
    r"^(Eager(Local|Kernel)?Execute|TFE_Py_\w*Execute|KernelAndDeviceFunc::Run)|"
    rf"{GRAPH_RUN}|(?i:\bawait\b|\bwait for\b|block_?(host_?)?until_?(ready|done))"
)


def is_device(plane: str) -> bool:
    return re.search(r"/device:(?!CUSTOM)", plane) is not None


def process_of(plane: str, taken: Iterable[object]) -> int | str:
    """Return a device's number, or the plane's name if it is no device or the number is taken."""
    number = _NUMBERED_DEVICE.search(plane)
    return int(number[1]) if number and int(number[1]) not in taken else plane


def is_stream(line: str) -> bool:
    return line.startswith("Stream #")


def is_stored_timeline(plane: str, line: str, line_id: int | str, has_streams: bool) -> bool:
    """Whether the profiler derived this line from others, so that its events are not work.

    On a device that is no GPU and has no streams, steps and ops are recorded.
    """
    if _ALWAYS_DERIVED.search(line):
        return True
    if is_device(plane) and "/device:GPU:" not in plane and not has_streams:
        return False
    return line_id in _DERIVED_IDS or _DERIVED_FROM_STREAMS.search(line) is not None


def categorize(
    events: pd.DataFrame, line_names: Sequence[str], is_device_line: Sequence[bool]
) -> "pd.Series":
    """Return each event's category. A device event that no test matches gets its line's name."""
    line: Ints = array_of(events, "line")

    def on_lines(pattern: str) -> Mask:
        return np.array([bool(re.search(pattern, name)) for name in line_names], bool)[line]

    on_device = np.array(is_device_line, bool)[line]
    of_device = _device_tests(events, np.array([*map(is_stream, line_names)], bool)[line])
    # An event that spans a step or a program may carry the stats of a kernel in it.
    may_work = on_device & ~on_lines(r"(Steps|Modules)( - from #.*)?$")
    tests = [
        ("overhead", on_device & on_lines("(?i)overhead")),
        ("counter", on_lines("^_counters_$")),
        *((category, may_work & rows) for category, rows in of_device),
        *((category, ~on_device & rows) for category, rows in _host_tests(events, ~on_device)),
    ]
    names = [category for category, _ in tests] + [name.lower() for name in line_names]
    chosen = len(tests) + line.astype(np.int32)
    for number, (_, rows) in reversed(list(enumerate(tests))):
        np.putmask(chosen, rows, number)
    return pd.Series(without_unused(coded_texts(chosen, names)), copy=False)


def _device_tests(events: pd.DataFrame, on_stream: Mask) -> list[tuple[str, Mask]]:
    is_kernel = present(events, "kernel_details")
    copies = matching(events, "name", r"^(?i:memcpy)|^Copy(Host|Device)To")
    fills = matching(events, "name", r"^(?i:memset)")
    return [
        ("gpu_memcpy", present(events, "memcpy_details") | (on_stream & copies & ~is_kernel)),
        ("gpu_memset", present(events, "memset_details") | (on_stream & fills & ~is_kernel)),
        ("memory", present(events, "allocation_details")),
        ("kernel", is_kernel | on_stream),
    ]


def _host_tests(events: pd.DataFrame, on_host: Mask) -> list[tuple[str, Mask]]:
    """Return the categories of host events with their rows. The first match wins."""

    def named(pattern: str) -> Mask:
        return matching(events, "name", pattern)

    is_async = holds(events["is_async"] != 0)
    is_frame = named(r"^\$")
    nests = on_host & ~is_async & ~is_frame
    in_pipeline = _within(events, named(_INPUT_PIPELINE) | _data_function_runs(events), nests)
    marks = _marks_steps(events) & on_host & ~in_pipeline
    # A loader's stages also run on its own threads, where nothing waits for them.
    is_stage = present(events, "input_stage")
    in_step = _within(events, marks, nests) if marks.any() and is_stage.any() else on_host
    return [
        ("python_function", is_frame),
        ("runtime", present(events, "correlation")),
        ("async", is_async),
        ("memory", named(r"^Memory(Dea|A)llocation$")),
        ("overhead", named(r"^ThreadpoolListener::|^end: ")),
        ("step_marker", marks),
        ("input_stage", is_stage & in_step),
        ("input_pipeline", in_pipeline | is_stage),
        ("cpu_op", present(events, "xla_op") | matching(events, "long_name", TF_OP)),
        ("user_annotation", named(_WRAPPER) | present(events, "function_call")),
        ("traceme", on_host),
    ]


def _data_function_runs(events: pd.DataFrame) -> Mask:
    ids, runs = events["id"], matching(events, "name", f"{EXECUTOR}|{GRAPH_RUN}")
    runs[runs] = holds(ids[runs].isin(ids[matching(events, "name", _DATA_FUNCTION)].dropna()))
    return runs


def _within(events: pd.DataFrame, outer: Mask, nests: Mask) -> Mask:
    """Return the `outer` events and their descendants, in the tree of the events that nest."""
    line, found = array_of(events, "line"), outer.copy()
    # Only the lines that have such an event need nesting, and those are seldom the busy ones.
    has_outer = np.bincount(line[outer & nests], minlength=line.max(initial=0) + 1) > 0
    rows = np.flatnonzero(nests & has_outer[line])
    found[rows] = nearest(nest(spans_of(events)[rows], line[rows]), outer[rows]) != NO_LINK
    return found


def _marks_steps(events: pd.DataFrame) -> Mask:
    is_root = holds(events["root"] > 0) | present(events, "step_name")
    by_name = is_root & matching(events, "name", r"^(train|test)[^/]*$")
    numbered = present(events, "step_number") & ~matching(events, "name", f"{EXECUTOR}|{GRAPH_RUN}")
    return by_name | numbered | matching(events, "name", r"^TraceContext$")
