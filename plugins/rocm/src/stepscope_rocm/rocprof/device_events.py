"""Kernels and copies, with the names and args that PyTorch gives them."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from stepscope_rocm.rocprof.recording import Agent, Recording, distinct, numbers_of, texts_of

_WAYS = {
    "HOST_TO_HOST": "HtoH",
    "HOST_TO_DEVICE": "HtoD",
    "DEVICE_TO_HOST": "DtoH",
    "DEVICE_TO_DEVICE": "DtoD",
}
_NO_STREAM = "copies"


def gpu_numbers(recording: Recording) -> dict[int, int]:
    """Return the device number of each agent that is a GPU, or that ran a kernel."""
    gpus = {key: agent.number for key, agent in recording.agents.items() if agent.is_gpu}
    numbers = {key: number for key, number in gpus.items() if number is not None}
    for key in [*gpus, *sorted(distinct(recording.kernels["agent"]))]:
        if key not in numbers:
            numbers[key] = max(numbers.values(), default=-1) + 1
    return numbers


def kernel_events(recording: Recording, devices: Mapping[int, int]) -> pd.DataFrame:
    kernels = recording.kernels
    symbols = {key: recording.symbols.get(key) for key in distinct(kernels["symbol"])}
    names = {key: (one and one.name) or f"kernel {key}" for key, one in symbols.items()}
    registers = {key: one.registers for key, one in symbols.items() if one}
    device, stream = numbers_of(kernels["agent"], devices).fillna(0), _streams(kernels)
    block = kernels[["block_x", "block_y", "block_z"]]
    block = block.where(block > 0)
    # rocprofv3 counts a grid in work-items. The last workgroup may be partly filled.
    grid = -(-kernels[["grid_x", "grid_y", "grid_z"]].set_axis(block.columns, axis=1) // block)
    return kernels[["start_ns", "end_ns", "correlation", "queue", "dispatch"]].assign(
        name=texts_of(kernels["symbol"], names),
        category="kernel",
        process=device,
        thread=stream.fillna(0),
        device=device,
        stream=stream,
        grid=_as_lists(grid),
        block=_as_lists(block),
        **{
            "registers per thread": numbers_of(kernels["symbol"], registers),
            "shared memory": kernels["lds"],
            "scratch memory": kernels["scratch"],
        },
    )


def _streams(kernels: pd.DataFrame) -> "pd.Series[int]":
    """Return each kernel's HIP stream, or its hardware queue if streams were not told apart."""
    stream: pd.Series[int] = kernels["stream"]
    has_queues = (kernels.groupby("agent")["queue"].nunique() > 1).any()
    if stream.isna().all() or (has_queues and not (stream != 0).any()):
        return kernels["queue"]
    return stream


def _as_lists(sizes: pd.DataFrame) -> "pd.Series":
    group = sizes.groupby(list(sizes.columns)).ngroup()
    firsts = sizes[~group.duplicated()].dropna()
    texts = [str(row) for row in firsts.to_numpy("int64").tolist()]
    return texts_of(group, dict(zip(group[firsts.index], texts, strict=True)))


def copy_events(recording: Recording, devices: Mapping[int, int]) -> pd.DataFrame:
    copies = recording.copies
    source, target = (numbers_of(copies[end], devices) for end in ("source", "target"))
    way = _ways(copies, recording.agents)
    way = way.mask((way == "DtoD") & (source != target).fillna(False), "PtoP")
    # A copy between two GPUs belongs to the one that this process computes on.
    kernels = recording.kernels["agent"].value_counts(sort=False)
    own = [devices[agent] for agent in kernels.sort_values(ascending=False, kind="stable").index]
    device = source.mask(~source.isin(own) & target.isin(own)).fillna(target)
    device = device.fillna(own[0] if own else 0)
    return copies[["start_ns", "end_ns", "correlation", "stream", "bytes"]].assign(
        name=texts_of(way, {one: f"Memcpy {one}".strip() for one in distinct(way)}),
        category="gpu_memcpy",
        process=device,
        thread=np.where(copies["stream"].isna(), _NO_STREAM, copies["stream"].astype(object)),
        device=device,
        fromDevice=source,
        toDevice=target,
    )


def _ways(copies: pd.DataFrame, agents: Mapping[int, Agent]) -> "pd.Series":
    """Return each copy's direction, from its operation or else its agents, or an empty text."""
    operations = distinct(copies["operation"])
    named = {one: _WAYS.get(one.removeprefix("MEMORY_COPY_")) for one in operations}
    is_gpu = {key: int(agent.is_gpu) for key, agent in agents.items()}
    ends = 2 * numbers_of(copies["source"], is_gpu) + numbers_of(copies["target"], is_gpu)
    stated, implied = (
        texts_of(keys, ways).to_numpy(object)
        for keys, ways in ((copies["operation"], named), (ends, dict(enumerate(_WAYS.values()))))
    )
    way = np.select([pd.notna(stated), pd.notna(implied)], [stated, implied], "")
    return pd.Series(way, copies.index, object)
