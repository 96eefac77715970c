"""Gives Ascend's events the categories, lines and ids that the core works with.

The file tells what an event is only by the name of its process, and links events only by flows.
"""

import json
import re
from collections.abc import Callable

import attrs
import pandas as pd

from stepscope import NO_LINK, RawLine, RawTrace
from stepscope_ascend.rules import ADVICE, CALL, SUMMARY, TASK

HARDWARE, CANN = "Ascend Hardware", "CANN"
_COLLECTIVE, _PART = "ascend_collective", "ascend_part"
_CATEGORY_OF_PROCESS = {
    **{CANN: CALL, HARDWARE: TASK, "Overlap Analysis": SUMMARY},
    **dict.fromkeys(("HCCL", "Communication"), _PART),
}
_CATEGORY_OF_TASK_TYPE = {
    **dict.fromkeys(("SDMA_SQE", "PCIE_DMA_SQE"), "gpu_memcpy"),
    **dict.fromkeys(("EVENT_WAIT_SQE", "NOTIFY_WAIT_SQE"), "ascend_sync"),
}
_ITEM_BYTES = {
    **{f"{sign}INT{bits}": bits // 8 for sign in ("", "U") for bits in (8, 16, 32, 64)},
    **{"FP16": 2, "BFP16": 2, "FP32": 4, "FP64": 8},
}
_DEVICE_BITS, _PROCESS_SHIFT = 0b11111, 10


def normalised(raw: RawTrace) -> RawTrace:
    category = raw.events["line"].map(dict(enumerate(_category_of(one, raw) for one in raw.lines)))
    events = raw.events.astype({"name": object, "category": object})
    events["category"] = events["category"].mask(
        category.notna() & (events["category"] == ""), category
    )
    events["category"] = events["category"].mask(_wraps_a_launch(events), CALL)
    events["correlation"] = _correlations(events, raw.flows())
    events = _with_tasks_told_apart(_with_collectives(events, raw), raw)
    events["input_shapes"] = _as_lists(events["input_shapes"], _shape)
    events["input_types"] = _as_lists(events["input_types"], str.strip)

    places = _places(raw)
    lines = list(dict.fromkeys(places))
    position = {line: at for at, line in enumerate(lines)}
    return attrs.evolve(
        raw,
        events=events.assign(line=events["line"].map(dict(enumerate(map(position.get, places))))),
        lines=tuple(lines),
        plane_names={},
        # The profiler always writes a bare array.
        diagnostics=[one for one in raw.diagnostics if one.code != "no_metadata"],
        advice=ADVICE,
    )


def _category_of(line: RawLine, raw: RawTrace) -> str | None:
    category = _CATEGORY_OF_PROCESS.get(raw.process_names.get(line.process, ""))
    return _COLLECTIVE if category == _PART and "Communication" in (line.name or "") else category


def _wraps_a_launch(events: pd.DataFrame) -> "pd.Series[bool]":
    """Return torch_npu's ranges, such as aclnnMm. As calls, they leave the work to aten::mm."""
    names = events.loc[events["category"] == "dequeue", "name"].unique()
    taken = {name.removeprefix("Dequeue@") for name in names}
    operators = events.loc[events["category"] == "cpu_op", "name"].unique()
    wrappers = [one for one in operators if one in taken or one.startswith("aclnn")]
    return (events["category"] == "cpu_op") & events["name"].isin(wrappers)


def _correlations(events: pd.DataFrame, flows: pd.DataFrame) -> "pd.Series[int]":
    """Give the two ends of each launch one id: the row of the event at which the launch starts.

    Enqueue hands over to Dequeue, and a call inside Dequeue launches. If that call is not recorded,
    a flow from the operator still tells the Enqueue.
    """
    flows = flows[(flows["source"] != NO_LINK) & (flows["target"] != NO_LINK)]
    source_of = {
        str(category): own.set_index("target")["source"]
        for category, own in flows.groupby("category")
    }
    none = pd.Series(dtype="int64")
    queued, launched = source_of.get("async_task_queue", none), source_of.get("HostToDevice", none)
    sources = pd.concat([queued, launched, _first_calls(events, source_of.get("async_npu", none))])
    sources = sources[~sources.index.duplicated()]
    own = pd.Series(sources.unique(), sources.unique())
    # A call that both takes up a hand-off and launches passes the hand-off's id on.
    sources = sources.map(sources).fillna(sources)
    ids = pd.concat([sources, own])
    found: pd.Series[int] = ids[~ids.index.duplicated()].astype("Int64").reindex(events.index)
    return found


def _first_calls(events: pd.DataFrame, operators: "pd.Series[int]") -> "pd.Series[int]":
    """Replace each operator with the first Enqueue inside it, if there is one."""
    place = ["line", "start_ns", "end_ns"]
    around = events.loc[operators, place].assign(task=operators.index, operator=operators.array)
    inside = events.loc[events["category"] == "enqueue", place].reset_index(names="call")
    pairs = pd.merge_asof(
        around.sort_values("start_ns"),
        inside.sort_values("start_ns"),
        on="start_ns",
        by="line",
        direction="forward",
        suffixes=("", "_of_call"),
    ).set_index("task")
    return (
        pairs["call"]
        .where(pairs["end_ns_of_call"] <= pairs["end_ns"], pairs["operator"])
        .astype("int64")
    )


def _with_collectives(events: pd.DataFrame, raw: RawTrace) -> pd.DataFrame:
    """Make each collective one kernel, with its group and size. Its parts are no further work."""
    own = events[events["category"] == _COLLECTIVE]
    is_task = events["category"] == TASK
    is_part = events["start_ns"].isin(events.loc[events["category"] == _PART, "start_ns"])
    is_part &= is_task & events["name"].str.match(r"(?i)memcpy|sdma|reduce_|rdma")
    is_part |= (
        is_task & events["name"].str.contains(r"(?i)^(?:hcom|hccl)|AicpuKernel") & (len(own) > 0)
    )
    category = (
        events["category"].mask(is_part, SUMMARY).replace({_PART: SUMMARY, _COLLECTIVE: TASK})
    )
    if own.empty:
        return events.assign(category=category)
    threads = [raw.lines[line].name or "" for line in own["line"]]
    facts = pd.DataFrame(
        map(_facts, own["name"], threads, raw.args_of(own.index)), own.index, dtype=object
    )
    # Each call has a name of its own, which ends in numbers.
    names = own["name"].str.replace(r"_[_\d]*$", "", regex=True)
    renamed = events.assign(
        category=category, name=names.reindex(events.index).fillna(events["name"])
    )
    return renamed.join(facts.assign(long_name=own["name"]))


def _facts(name: str, thread: str, args: dict[str, object]) -> dict[str, object]:
    ranks, count = (
        one if isinstance(one, int) and one > 0 else None
        for one in map(args.get, ("rank_size", "count"))
    )
    size = count and count * _ITEM_BYTES.get(str(args.get("data_type")), 0)
    if re.search(r"(?i)all_?gather|reduce_?scatter", name):  # these count one rank's share
        size = size and ranks and size * ranks
    elif not re.search(r"(?i)_(all_?reduce|reduce|broadcast|send|receive)_", name):
        size = None
    named, hashed = re.match(r"Group (\S+) ", thread), re.search(r"__(\d+)_\d+_\d+$", name)
    # A short number in the thread's name only counts that rank's groups.
    found = named if named and not (hashed and re.fullmatch(r"\d{1,3}", named[1])) else hashed
    return {
        "collective_group": found and found[1],
        "collective_group_size": ranks,
        "collective_bytes": size or None,
    }


def _with_tasks_told_apart(events: pd.DataFrame, raw: RawTrace) -> pd.DataFrame:
    """Tell copies and waits by their arg `Task Type`, which is the same for all tasks of a name."""
    is_task = events["category"] == TASK
    examples = events.loc[is_task, "name"].drop_duplicates()
    types = (str(args.get("Task Type")) for args in raw.args_of(examples.index))
    told = events["name"].map(
        dict(zip(examples, map(_CATEGORY_OF_TASK_TYPE.get, types), strict=True))
    )
    return events.assign(category=events["category"].mask(is_task & told.notna(), told))


def _as_lists(texts: "pd.Series", entry: Callable[[str], object]) -> "pd.Series":
    """Rewrite "2,3;3,4" as PyTorch's own profiler has it: a list in JSON."""
    lists = {
        text: text if text.startswith("[") else json.dumps(list(map(entry, text.split(";"))))
        for text in texts.cat.categories
    }
    return texts.map(lists)


def _shape(text: str) -> list[int]:
    return [int(length) for length in re.findall(r"\d{1,18}", text)]


def _places(raw: RawTrace) -> list[RawLine]:
    """Return each line's new place: CANN's are threads of Python, and the NPU's one device's."""
    names = raw.process_names
    # Newer profilers make a pid of the host's pid, the layer and the device's number.
    hosts = {one for one in names if names[one] == "Python"}
    device_of: dict[int | str, int] = {
        one: one & _DEVICE_BITS
        for one in names
        if isinstance(one, int) and one >> _PROCESS_SHIFT in hosts
    }
    places = []
    for line in raw.lines:
        if _category_of(line, raw) in (None, CALL):
            places.append(RawLine("host", line.thread))
            continue
        layer = sorted({one for one in names if names[one] == names[line.process]}, key=str)
        device = device_of.get(line.process, layer.index(line.process))
        title = line.name or f"{names[line.process]} {line.thread}"
        is_stream = names[line.process] == HARDWARE
        places.append(
            RawLine(device, line.thread if is_stream else f"{line.process}/{line.thread}", title)
        )
    return places
