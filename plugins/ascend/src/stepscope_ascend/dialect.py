"""What rules cannot say of Ascend's events, as it lies in their args or in other events."""

import json
import re
from collections.abc import Callable

import attrs
import pandas as pd

from stepscope import Layer, RawTrace, apply_layers, link_by_flows

HARDWARE, CANN = "Ascend Hardware", "CANN"
CALL, TASK, COLLECTIVE = "ascend_runtime", "kernel", "ascend_collective"
SUMMARY, PART = "ascend_summary", "ascend_collective_part"

# Most events have no category, and only their process tells what they are.
_LAYERS = (
    Layer(CANN, CALL),
    Layer(HARDWARE, TASK, on_device=True),
    Layer("HCCL|Communication", COLLECTIVE, thread="Communication", on_device=True),
    Layer("HCCL|Communication", PART, on_device=True),
    Layer("Overlap Analysis", SUMMARY, on_device=True),
)
# From Enqueue to Dequeue, from a call in Dequeue to its task, and from the operator to the task.
_FLOWS = ("async_task_queue", "HostToDevice", "async_npu")

# The categories of tasks, by their arg `Task Type`. Any other type may be a kernel.
_TASK_TYPES = {
    **dict.fromkeys(("SDMA_SQE", "PCIE_DMA_SQE"), "gpu_memcpy"),
    **dict.fromkeys(("EVENT_WAIT_SQE", "NOTIFY_WAIT_SQE"), "ascend_sync"),
}
# Tasks that may be parts of a collective, and those that always are.
_TRANSFER = r"(?i)memcpy|sdma|reduce_|rdma"
_COLLECTIVE_TASK = r"(?i)^(?:hcom|hccl)|AicpuKernel"
# The collectives whose arg `count` has the elements of one rank's share, and of the whole buffer.
_COUNTS_A_SHARE = r"(?i)all_?gather|reduce_?scatter"
_COUNTS_ALL = r"(?i)_(all_?reduce|reduce|broadcast|send|receive)_"
_ITEM_BYTES = {
    **{f"{sign}INT{bits}": bits // 8 for sign in ("", "U") for bits in (8, 16, 32, 64)},
    **{"FP16": 2, "BFP16": 2, "FP32": 4, "FP64": 8},
}

_RECORD = "Record with torch_npu.profiler.profile"
_ADVICE = {
    "no_steps": "Give the profiler a schedule and call prof.step() after each step.",
    "no_device_events": "Add ProfilerActivity.NPU to the profiler's activities.",
    "no_operators": f"{_RECORD}, with ProfilerActivity.CPU among its activities.",
    "no_shapes": f"{_RECORD}(record_shapes=True).",
    "no_stacks": f"{_RECORD}(with_stack=True).",
    "no_memory_events": "Ascend's profiler writes them to tables of its own, which are not read.",
}
_DEVICE_BITS, _PROCESS_SHIFT = 0b11111, 10


def normalised(raw: RawTrace) -> RawTrace:
    raw = apply_layers(_LAYERS, link_by_flows(_FLOWS, raw), _devices(raw))
    events = raw.events.assign(
        category=_categories(raw),
        input_shapes=_as_lists(raw.events["input_shapes"], _shape),
        input_types=_as_lists(raw.events["input_types"], str.strip),
    )
    # The profiler always writes a bare array.
    found = [one for one in raw.diagnostics if one.code != "no_metadata"]
    return attrs.evolve(
        raw, events=_with_collectives(events, raw), diagnostics=found, advice=_ADVICE
    )


def _devices(raw: RawTrace) -> dict[int | str, int]:
    """Newer profilers make a pid of the host's pid, the layer and the device's number."""
    names = raw.process_names
    packed = (one for one in names if isinstance(one, int))
    return {
        one: one & _DEVICE_BITS for one in packed if names.get(one >> _PROCESS_SHIFT) == "Python"
    }


def _categories(raw: RawTrace) -> "pd.Series":
    events = raw.events
    name, category = events["name"], events["category"].astype(object)
    is_task = category == TASK
    # As calls, torch_npu's ranges such as aclnnMm leave the device time to aten::mm.
    queued = [one.removeprefix("Dequeue@") for one in name[category == "dequeue"].unique()]
    wraps = (category == "cpu_op") & (name.isin(queued) | name.str.startswith("aclnn"))
    # A collective's parts are on the streams too.
    is_part = events["start_ns"].isin(events.loc[category == PART, "start_ns"])
    is_part &= name.str.match(_TRANSFER)
    if (category == COLLECTIVE).any():
        is_part |= name.str.contains(_COLLECTIVE_TASK)
    examples = name[is_task].drop_duplicates()  # all tasks of a name have one type
    types = [str(args.get("Task Type")) for args in raw.args_of(examples.index)]
    for task_type, own in _TASK_TYPES.items():
        category = category.mask(
            is_task & name.isin(examples[[one == task_type for one in types]]), own
        )
    return category.mask(wraps, CALL).mask(is_task & is_part, SUMMARY)


def _with_collectives(events: pd.DataFrame, raw: RawTrace) -> pd.DataFrame:
    """Make each collective a kernel with its group and size, and cut its name's serial numbers."""
    if (own := events[is_own := events["category"] == COLLECTIVE]).empty:
        return events
    threads = [raw.lines[line].name or "" for line in own["line"]]
    facts = map(_facts, own["name"], threads, raw.args_of(own.index))
    names = (
        events["name"]
        .astype(object)
        .mask(is_own, own["name"].str.replace(r"_[_\d]*$", "", regex=True))
    )
    events = events.assign(name=names, category=events["category"].mask(is_own, TASK))
    return events.join(pd.DataFrame(facts, own.index, dtype=object).assign(long_name=own["name"]))


def _facts(name: str, thread: str, args: dict[str, object]) -> dict[str, object]:
    ranks, count = (
        max(one, 0) if isinstance(one := args.get(key), int) else 0
        for key in ("rank_size", "count")
    )
    shares = ranks if re.search(_COUNTS_A_SHARE, name) else bool(re.search(_COUNTS_ALL, name))
    named, hashed = re.match(r"Group (\S+) ", thread), re.search(r"__(\d+)_\d+_\d+$", name)
    # A short number in the thread's name only counts that rank's groups.
    group = named if named and not (hashed and re.fullmatch(r"\d{1,3}", named[1])) else hashed
    return {
        "collective_group": group and group[1],
        "collective_group_size": ranks or None,
        "collective_bytes": shares * count * _ITEM_BYTES.get(str(args.get("data_type")), 0) or None,
    }


def _as_lists(texts: "pd.Series", entry: Callable[[str], object]) -> "pd.Series":
    """Rewrite "2,3;3,4" as PyTorch's own profiler has it: a list in JSON."""
    known = texts.cat.categories
    return texts.map(
        {one: one if one[:1] == "[" else json.dumps([*map(entry, one.split(";"))]) for one in known}
    )


def _shape(text: str) -> list[int]:
    return [int(length) for length in re.findall(r"\d{1,18}", text)]
