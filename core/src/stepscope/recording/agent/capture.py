"""One run of PyTorch's profiler, with a marker around each step, and the file that it gives."""

from __future__ import annotations

import gzip
import json
import os
import shutil
import sys
import time
import warnings
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Iterator

from . import SAMPLED_CALLS_KEY
from .sampler import Sampler

_MARKER = "ProfilerStep#"
_LOG_LEVEL, _SILENT = "KINETO_LOG_LEVEL", "6"
# A collective's thread closes its record a little after it has let the program go on.
_LAST_RECORDS_S = 0.1


def devices_in_use(torch: Any) -> dict[Any, Any]:
    """Map the profiler's activity for each device that the program has set up to its module.

    Asking which devices are available would set up their drivers, and break a later fork.
    """
    kinds = torch.profiler.ProfilerActivity.__members__
    modules = {activity: getattr(torch, name.lower(), None) for name, activity in kinds.items()}
    cpu = kinds["CPU"]
    return {
        activity: module
        for activity, module in modules.items()
        if activity != cpu and getattr(module, "is_initialized", bool)()
    }


def wait_for_devices(torch: Any) -> None:
    for module in devices_in_use(torch).values():
        for number in _numbers_in_use(module):
            module.synchronize(number)


def _numbers_in_use(module: Any) -> list[int]:
    """A rank need not make its device the current one, and touching another takes memory there."""
    with suppress(AttributeError, RuntimeError):  # not every allocator keeps count
        used = [number for number in range(module.device_count()) if module.memory_reserved(number)]
        if used:
            return used
    return [module.current_device()]


def is_in_a_group(torch: Any) -> bool:
    return bool(torch.distributed.is_available() and torch.distributed.is_initialized())


def place_in_job(torch: Any) -> tuple[int | None, int]:
    """Return this process's rank, if it has one, and the number of ranks."""
    if is_in_a_group(torch):
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    with suppress(KeyError, ValueError):
        return int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    return None, 1


@contextmanager
def _quietly() -> Iterator[None]:
    """Keep the profiler's log and warnings out of the program's output, unless asked for."""
    is_asked_for = _LOG_LEVEL in os.environ
    os.environ.setdefault(_LOG_LEVEL, _SILENT)
    # `catch_warnings` would make Python forget which of the program's warnings it has shown.
    filters: Any = warnings.filters
    ignore = ("ignore", None, Warning, None, 0)
    filters.insert(0, ignore)
    try:
        yield
    finally:
        with suppress(ValueError):
            filters.remove(ignore)
        if not is_asked_for:
            del os.environ[_LOG_LEVEL]


class Capture:
    """The profiler is set up when this is made, which may take seconds on a device."""

    @_quietly()
    def __init__(self, torch: Any, *, is_detailed: bool) -> None:
        if not torch.profiler.kineto_available():
            raise RuntimeError("this PyTorch was built without Kineto, which its profiler needs")
        self._torch = torch
        self._profiler = torch.profiler.profile(
            activities=[torch.profiler.ProfilerActivity.CPU, *devices_in_use(torch)],
            record_shapes=is_detailed,
            # Recording stacks would replace the program's own profiler of Python.
            with_stack=is_detailed and not sys.getprofile(),
        )
        self._is_detailed = is_detailed
        self._sampler: Sampler | None = None
        self._marker: Any = None
        self._unfinished: str | None = None
        self._has_started = self._has_stopped = False
        self.steps = 0
        with torch.profiler.record_function(_MARKER):  # the first one takes milliseconds
            pass
        self._profiler.prepare_trace()

    @_quietly()
    def start(self) -> None:
        wait_for_devices(self._torch)  # or the first step would hold work that it did not launch
        self._profiler.start_trace()
        self._has_started = True
        self._sampler = None if self._is_detailed else Sampler()
        if not is_in_a_group(self._torch):
            # With no rank, two runs in one folder would be read as two ranks of one run.
            rank, size = place_in_job(self._torch)
            job = json.dumps({"rank": rank or 0, "world_size": size})
            self._profiler.add_metadata_json("distributedInfo", job)

    def begin_step(self, number: int) -> None:
        self._unfinished = f"{_MARKER}{number}"
        self._marker = self._torch.profiler.record_function(self._unfinished)
        self._marker.__enter__()
        if self._sampler and not self.steps:
            self._sampler.start()

    def end_step(self) -> None:
        self._close_marker()
        self._unfinished = None
        self.steps += 1

    def _close_marker(self) -> None:
        marker, self._marker = self._marker, None
        if marker:
            marker.__exit__(None, None, None)

    @_quietly()
    def stop(self) -> None:
        if self._has_stopped:
            return
        self._has_stopped = True
        self._close_marker()
        if self._sampler:
            calls = json.dumps(self._sampler.stop(), ensure_ascii=False)
            self._profiler.add_metadata_json(SAMPLED_CALLS_KEY, calls)
        if not self._has_started:  # nothing else undoes the set-up
            self._profiler.start_trace()
        elif is_in_a_group(self._torch):
            time.sleep(_LAST_RECORDS_S)
        wait_for_devices(self._torch)
        with ExitStack() as current:  # the profiler waits for the current device
            for module in devices_in_use(self._torch).values():
                current.enter_context(module.device(_numbers_in_use(module)[0]))
            self._profiler.stop_trace()

    def save(self, file: Path) -> None:
        """Write the finished steps. The file appears whole or not at all."""
        self.stop()
        plain, packed = (file.with_name(f".{file.name}.{end}") for end in ("json", "part"))
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            plain.touch()  # the profiler only logs that it cannot write
            self._profiler.export_chrome_trace(str(plain))
            if not plain.stat().st_size:
                raise OSError("the profiler wrote nothing, and the disk may be full")
            if self._unfinished:
                _cut_at(plain, self._unfinished)
            with plain.open("rb") as source, gzip.open(packed, "wb", compresslevel=1) as target:
                shutil.copyfileobj(source, target)
            packed.replace(file)
        finally:
            for draft in (plain, packed):
                with suppress(OSError):
                    draft.unlink()


def _cut_at(file: Path, marker: str) -> None:
    """Take out what began with the last marker, which is no step but the program's ending."""
    try:
        trace = json.loads(file.read_bytes(), strict=False)
    except ValueError:  # the profiler does not escape every name. Loading repairs that
        return
    events = trace["traceEvents"]
    end = min((one["ts"] for one in events if one.get("name") == marker), default=float("inf"))

    def launch_of(event: dict[str, Any]) -> object:
        is_launch_flow = event.get("cat") == "ac2g"
        return event.get("id") if is_launch_flow else event.get("args", {}).get("correlation")

    # Work that was launched in time may run later.
    launched = {launch_of(one) for one in events if one.get("ts", end) < end} - {None}
    trace["traceEvents"] = [
        one
        for one in events
        if one.get("ph") == "M" or one.get("ts", end) < end or launch_of(one) in launched
    ]
    # Readers look for the rank at the start of the file.
    trace["traceEvents"] = trace.pop("traceEvents")
    file.write_text(json.dumps(trace), "ascii")
