"""Record a few steps with the PyTorch profiler and save them in a form fit to publish."""

import gzip
import json
import re
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch.profiler import ProfilerActivity, profile, schedule


def record(
    step: Callable[[], object], output: Path, steps: int = 4, warm_up: bool = True, **options: bool
) -> profile:
    """Profile `steps` calls of `step`, and write the trace to `output`."""
    activities = [ProfilerActivity.CPU]
    if torch.cuda.is_available():
        activities.append(ProfilerActivity.CUDA)
    wait, warmup = (1, 2) if warm_up else (0, 0)
    plan = schedule(wait=wait, warmup=warmup, active=steps, repeat=1)
    with profile(activities=activities, schedule=plan, **options) as profiler:
        for _ in range(wait + warmup + steps):
            step()
            profiler.step()
    save(profiler, output)
    return profiler


def save(profiler: profile, output: Path) -> None:
    """Write the trace gzipped, without the host's name or its temporary folders."""
    with tempfile.TemporaryDirectory() as folder:
        exported = Path(folder, "trace.json")
        profiler.export_chrome_trace(str(exported))
        text = exported.read_bytes().replace(str(exported).encode(), output.stem.encode())
    text = re.sub(rb'"host_name": "[^"]*"', b'"host_name": "host"', text)
    text = re.sub(rb'"[^"]*/torchinductor_[^/"]*/', b'"torchinductor/', text)
    output.parent.mkdir(parents=True, exist_ok=True)
    output.write_bytes(gzip.compress(text, mtime=0))


def save_key_averages(profiler: profile, output: Path) -> None:
    """Write PyTorch's own operator table, in microseconds, to check stepscope against."""
    rows: list[dict[str, Any]] = [
        {
            "name": average.key,
            "calls": average.count,
            "host_total_us": round(average.cpu_time_total, 3),
            "host_self_us": round(average.self_cpu_time_total, 3),
            "device_total_us": round(average.device_time_total, 3),
            "device_self_us": round(average.self_device_time_total, 3),
        }
        for average in profiler.key_averages()
        if average.device_type == torch.autograd.DeviceType.CPU
    ]
    output.write_bytes(gzip.compress(json.dumps(rows, indent=1).encode(), mtime=0))
