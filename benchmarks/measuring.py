"""Runs commands as processes of their own, and reports what they cost."""

import os
import shutil
import statistics
import subprocess
import sys
import time
import venv
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).parent
WORK = HERE / ".work"
_CACHE = WORK / "cache"
_SAMPLED_EVERY_S = 0.02


class Cost(NamedTuple):
    seconds: float
    peak_bytes: int


def stepscope(*arguments: str | Path) -> tuple[str | Path, ...]:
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
    log, environment = WORK / f"{name}.log", _environment(keeps_cache)
    with log.open("wb") as output:
        started = time.perf_counter()
        process = subprocess.Popen(command, stdout=output, stderr=output, env=environment)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"{name} failed; see {log}")
    return Cost(seconds, usage.ru_maxrss * 1024)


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
    """Write an input unless it is there, and read it so that every tool finds it cached."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        # In a child process, since the peak of this one would count for the commands it starts.
        with ProcessPoolExecutor(1) as child:
            child.submit(write, WORK / "draft").result()
        (WORK / "draft").rename(path)
    for _ in range(2):  # Linux is quick to evict what was read only once
        with path.open("rb") as file:
            while file.read(1 << 20):
                pass
    return path


def peer_python(requirement: str) -> Path:
    environment = WORK / requirement.partition("=")[0]
    python = environment / "bin" / "python"
    if not python.exists():
        venv.create(environment, with_pip=True)
    measure("install", python, "-m", "pip", "install", requirement)
    return python


def report(name: str, costs: list[Cost]) -> Cost:
    times = [cost.seconds for cost in costs]
    cost = Cost(statistics.median(times), max(cost.peak_bytes for cost in costs))
    runs = ", ".join(f"{seconds:.2f}" for seconds in times)
    print(f"{name:30} {cost.seconds:7.2f} s {cost.peak_bytes / 1e9:6.2f} GB   (runs: {runs} s)")
    return cost
