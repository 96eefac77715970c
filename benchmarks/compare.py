"""Times `stepscope summary` beside HolisticTraceAnalysis, on a 1 GB trace.

    python benchmarks/compare.py SEED_TRACE [--runs N] [--without-peer]

It builds the trace and the peer's environment under benchmarks/.work, and keeps each command's
output there. It exits 1 if a target is missed. It needs Linux.
"""

import argparse
import os
import sys
from functools import partial
from pathlib import Path

from measuring import HERE, WORK, measure, peer_python, prepared, report
from repeat_trace import repeat

REPEATS = 19
PEER = "HolisticTraceAnalysis==0.5.0"
LEAST_SPEED_UP = 8
MOST_BYTES = 10**9


def _write(seed: Path, output: Path) -> None:
    repeat(seed, output, REPEATS)


def build_trace(seed: Path) -> Path:
    return prepared(WORK / seed.name.partition(".")[0] / "trace.json", partial(_write, seed))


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
        peer = report(PEER, [measure("peer", peer_python(PEER), HERE / "hta_job.py", trace.parent)])
        print(f"stepscope is {peer.seconds / ours.seconds:.1f} times faster")
        met &= peer.seconds >= LEAST_SPEED_UP * ours.seconds
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
