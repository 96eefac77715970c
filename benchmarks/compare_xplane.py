"""Times stepscope beside XProf's overview page, on a 200 MB XPlane file.

    python benchmarks/compare_xplane.py [SEED.xplane.pb] [--megabytes N] [--runs N] [--without-peer]

It builds the file and the peer's environment under benchmarks/.work, and keeps each command's
output there. It exits 1 if a figure is beyond its limit. It needs Linux.
"""

import argparse
import os
import sys
from functools import partial
from pathlib import Path

from inputs import XPLANE_SEED
from measuring import HERE, WORK, measure, peer_python, prepared, report, stepscope

PEER = "xprof==2.24.4"
MOST_SLOWDOWN = 3


def _write(seed: Path, megabytes: int, output: Path) -> None:
    from repeat_xplane import repeat_xplane

    repeat_xplane(seed, output, megabytes * 10**6)


def build_file(seed: Path, megabytes: int) -> Path:
    return prepared(WORK / f"{megabytes}mb_{seed.name}", partial(_write, seed, megabytes))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument(
        "seed",
        type=Path,
        nargs="?",
        default=XPLANE_SEED,
        help="the XPlane file to repeat (default: a recording of JAX on an H100)",
    )
    parser.add_argument("--megabytes", type=int, default=200, help="the size to repeat it to")
    parser.add_argument("--runs", type=int, default=3, help="runs of each tool")
    parser.add_argument("--without-peer", action="store_true")
    arguments = parser.parse_args()

    file, runs = build_file(arguments.seed, arguments.megabytes), range(arguments.runs)
    print(f"{file.stat().st_size / 1e6:.0f} MB file, {os.cpu_count()} cores")
    peer, met = None, True
    if not arguments.without_peer:
        job = (peer_python(PEER), HERE / "xprof_job.py", file)
        peer = report(PEER, [measure("xprof", *job) for _ in runs])
    # The summary derives no timeline of ops, and a table derives them all.
    for name in ("summary", "steps"):
        command = stepscope(name, file)
        ours = report(f"stepscope {name}", [measure(name, *command) for _ in runs])
        if peer is None:
            continue
        print(f"that is {ours.seconds / peer.seconds:.1f} times XProf's time")
        met &= ours.seconds <= MOST_SLOWDOWN * peer.seconds and ours.peak_bytes < peer.peak_bytes
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
