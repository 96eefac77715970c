"""Times `stepscope summary` beside HolisticTraceAnalysis, on a 1 GB trace.

    python benchmarks/compare.py SEED_TRACE [--runs N] [--without-peer]

It builds the trace and the peer's environment under benchmarks/.work, and keeps each command's
output there. It exits 1 if a target is missed. It needs Linux.
"""

import argparse
import os
import statistics
import subprocess
import sys
import time
import venv
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

from repeat_trace import repeat

HERE = Path(__file__).parent
WORK = HERE / ".work"
REPEATS = 19
PEER = "HolisticTraceAnalysis==0.5.0"
LEAST_SPEED_UP = 8
MOST_BYTES = 10**9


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


def build_trace(seed: Path) -> Path:
    trace = WORK / seed.name.partition(".")[0] / "trace.json"
    if not trace.exists():
        trace.parent.mkdir(parents=True, exist_ok=True)
        # In a child process, since the peak of this one would count for the commands it starts.
        with ProcessPoolExecutor(1) as child:
            child.submit(repeat, seed, WORK / "draft", REPEATS).result()
        (WORK / "draft").rename(trace)
    with trace.open("rb") as file:  # so that both tools find it in the page cache
        while file.read(1 << 20):
            pass
    return trace


def peer_python() -> Path:
    python = WORK / "peer" / "bin" / "python"
    if not python.exists():
        venv.create(WORK / "peer", with_pip=True)
    measure("install", python, "-m", "pip", "install", PEER)
    return python


def report(name: str, costs: list[Cost]) -> Cost:
    times = [cost.seconds for cost in costs]
    cost = Cost(statistics.median(times), max(cost.peak_bytes for cost in costs))
    runs = ", ".join(f"{seconds:.1f}" for seconds in times)
    print(f"{name:30} {cost.seconds:7.1f} s {cost.peak_bytes / 1e9:6.2f} GB   (runs: {runs} s)")
    return cost


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("seed", type=Path, help="the gzipped trace to repeat")
    parser.add_argument("--runs", type=int, default=3, help="runs of stepscope")
    parser.add_argument("--without-peer", action="store_true")
    arguments = parser.parse_args()

    trace = build_trace(arguments.seed)
    print(f"{trace.stat().st_size / 1e9:.2f} GB trace, {os.cpu_count()} cores")
    command = (sys.executable, "-m", "stepscope", "summary", trace)
    ours = report("stepscope summary", [measure("ours", *command) for _ in range(arguments.runs)])
    met = ours.peak_bytes < MOST_BYTES
    if not arguments.without_peer:
        peer = report(PEER, [measure("peer", peer_python(), HERE / "hta_job.py", trace.parent)])
        print(f"stepscope is {peer.seconds / ours.seconds:.1f} times faster")
        met &= peer.seconds >= LEAST_SPEED_UP * ours.seconds
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
