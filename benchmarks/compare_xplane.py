"""Times stepscope beside XProf's overview page, on a 200 MB XPlane file.

    python benchmarks/compare_xplane.py SEED.xplane.pb [--runs N]

It builds the file and the peer's environment under benchmarks/.work, and keeps each command's
output there. It exits 1 if a target is missed. It needs Linux.
"""

import argparse
import os
import sys
from functools import partial
from pathlib import Path

from measuring import HERE, WORK, measure, peer_python, prepared, report, stepscope

PEER = "xprof==2.24.4"
LEAST_BYTES = 200 * 10**6
MOST_SLOWDOWN = 3


def _write(seed: Path, output: Path) -> None:
    from repeat_xplane import repeat_xplane

    repeat_xplane(seed, output, LEAST_BYTES)


def build_file(seed: Path) -> Path:
    return prepared(WORK / seed.name, partial(_write, seed))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("seed", type=Path, help="the XPlane file to repeat")
    parser.add_argument("--runs", type=int, default=3, help="runs of each tool")
    arguments = parser.parse_args()

    file, runs = build_file(arguments.seed), range(arguments.runs)
    print(f"{file.stat().st_size / 1e6:.0f} MB file, {os.cpu_count()} cores")
    python = peer_python(PEER)
    peer = report(PEER, [measure("xprof", python, HERE / "xprof_job.py", file) for _ in runs])
    met = True
    # The summary derives no timeline of ops, and a table derives them all.
    for name in ("summary", "steps"):
        command = stepscope(name, file)
        ours = report(f"stepscope {name}", [measure(name, *command) for _ in runs])
        print(f"that is {ours.seconds / peer.seconds:.1f} times XProf's time")
        met &= ours.seconds <= MOST_SLOWDOWN * peer.seconds and ours.peak_bytes < peer.peak_bytes
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
