"""Runs commands as processes of their own, and reports what they cost."""

import os
import statistics
import subprocess
import sys
import time
import venv
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).parent
WORK = HERE / ".work"


class Cost(NamedTuple):
    seconds: float
    peak_bytes: int


def measure(name: str, *command: str | Path) -> Cost:
    """Return a command's wall time, and the peak resident memory of its largest process."""
    log = WORK / f"{name}.log"
    with log.open("wb") as output:
        started = time.perf_counter()
        process = subprocess.Popen(command, stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"{name} failed; see {log}")
    return Cost(seconds, usage.ru_maxrss * 1024)


def prepared(path: Path, write: Callable[[Path], object]) -> Path:
    """Write an input unless it is there, and read it so that every tool finds it cached."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        # In a child process, since the peak of this one would count for the commands it starts.
        with ProcessPoolExecutor(1) as child:
            child.submit(write, WORK / "draft").result()
        (WORK / "draft").rename(path)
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
    runs = ", ".join(f"{seconds:.1f}" for seconds in times)
    print(f"{name:30} {cost.seconds:7.1f} s {cost.peak_bytes / 1e9:6.2f} GB   (runs: {runs} s)")
    return cost
