"""Runs commands as processes of their own, and reports what they cost."""

import os
import re
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from xopen import xopen

HERE = Path(__file__).parent
WORK = HERE / ".work"
# This many times the input may take at most so many times the time.
GROWTH, MOST_SLOWDOWN = 10, 11
_CACHE = WORK / "cache"
_SAMPLED_EVERY_S = 0.02


Command = tuple[str | Path, ...]


class FailedError(SystemExit):
    """A command failed. Unless this is caught, it ends the benchmark with its message."""


class Cost(NamedTuple):
    seconds: float
    peak_bytes: int


def stepscope(*arguments: str | Path) -> Command:
    return sys.executable, "-m", "stepscope", *arguments


def _environment(keeps_cache: bool) -> dict[str, str]:
    if not keeps_cache:
        shutil.rmtree(_CACHE, ignore_errors=True)
    # Python keeps its bytecode, as it does for an installed package.
    return os.environ | {"XDG_CACHE_HOME": str(_CACHE), "PYTHONDONTWRITEBYTECODE": ""}


def measure(name: str, *command: str | Path, keeps_cache: bool = False) -> Cost:
    """Return a command's wall time, and the peak resident memory of its largest process.

    It starts with an empty cache of its own, unless it keeps that of the command before.
    """
    log, environment = log_of(name), _environment(keeps_cache)
    with log.open("wb") as output:
        started = time.perf_counter()
        process = subprocess.Popen(command, stdout=output, stderr=output, env=environment)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise FailedError(f"{name} failed; see {log}")
    return Cost(seconds, usage.ru_maxrss * 1024)


def log_of(name: str) -> Path:
    return WORK / (re.sub(r"[^\w.]+", "_", name) + ".log")


def peak_of_all_processes(*command: str | Path) -> int:
    """Sample the sum of their proportional sizes, in which a shared page counts once."""
    peak, quiet = 0, subprocess.DEVNULL
    with subprocess.Popen(command, stdout=quiet, stderr=quiet, env=_environment(False)) as process:
        while process.poll() is None:
            with suppress(OSError, IndexError):  # one has just ended
                peak = max(peak, _proportional_size(str(process.pid)))
            time.sleep(_SAMPLED_EVERY_S)
    if process.returncode:
        sys.exit(f"{command} failed")
    return peak


def _proportional_size(pid: str) -> int:
    folder = Path("/proc", pid)
    own = int((folder / "smaps_rollup").read_text().split("Pss:")[1].split()[0]) * 1024
    children = (folder / "task" / pid / "children").read_text().split()
    return own + sum(map(_proportional_size, children))


def prepared(path: Path, write: Callable[[Path], object]) -> Path:
    """Write a file or folder unless it is there, and read it so that every tool finds it cached."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        # In a child process, since the peak of this one would count for the commands it starts.
        with TemporaryDirectory(dir=WORK) as folder, ProcessPoolExecutor(1) as child:
            child.submit(write, draft := Path(folder, "draft")).result()
            draft.rename(path)
    for _ in range(2):  # Linux is quick to evict what was read only once
        scan(path)
    return path


def size_of(path: Path) -> int:
    return sum(file.stat().st_size for file in _files_in(path))


def scan(path: Path) -> Cost:
    """The floor: read the bytes on one core, unpacked if gzipped, and look at each once."""
    started, buffer = time.perf_counter(), bytearray(2**17)
    for one in _files_in(path):
        with xopen(one, "rb", threads=0) as file:
            while size := file.readinto(buffer):
                buffer.count(b"{", 0, size)
    return Cost(time.perf_counter() - started, len(buffer))


def _files_in(path: Path) -> list[Path]:
    return sorted(path.iterdir()) if path.is_dir() else [path]


def report(name: str, costs: list[Cost]) -> Cost:
    times = [cost.seconds for cost in costs]
    cost = Cost(statistics.median(times), max(cost.peak_bytes for cost in costs))
    runs = ", ".join(f"{seconds:.2f}" for seconds in times)
    print(
        f"{name:32} {cost.seconds:7.2f} s {cost.peak_bytes / 1e9:6.2f} GB   (runs: {runs} s)",
        flush=True,
    )
    return cost
