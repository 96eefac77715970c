"""Times `summary` on jobs of 16, 128 and 1,024 ranks, with one process and with two.

    python benchmarks/job.py FOLDER_OF_RANKS

The jobs repeat that folder's gzipped ranks under new numbers. It exits 1 if a target is missed.
"""

import argparse
import gzip
import re
import sys
from functools import partial
from pathlib import Path

from measuring import WORK, measure, prepared, report, stepscope

SIZES = (16, 128, 1024)
# A rank of the largest job may cost this much more than one of a smaller job.
LINEAR_WITHIN = 1.15
PARENT_BYTES = 10**9
SPEED_UP = 1.6


def write_rank(seed: Path, rank: int, size: int, path: Path) -> None:
    text = gzip.decompress(seed.read_bytes())
    for key, value in {b"rank": rank, b"world_size": size}.items():
        text = re.sub(rb'"%b":\s*\d+' % key, b'"%b": %d' % (key, value), text, count=1)
    path.write_bytes(gzip.compress(text, compresslevel=3))


def build_job(seeds: list[Path], size: int) -> Path:
    folder = WORK / f"{seeds[0].parent.name}_as_{size}"
    for rank in range(size):
        write = partial(write_rank, seeds[rank % len(seeds)], rank, size)
        prepared(folder / f"rank{rank}.json.gz", write)
    return folder


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("seeds", type=Path, help="a folder with one .json.gz for each rank")
    parser.add_argument("--runs", type=int, default=1)
    arguments = parser.parse_args()
    seeds = sorted(arguments.seeds.glob("*.json.gz"))

    costs = {}
    for size in SIZES:
        command = stepscope("summary", build_job(seeds, size), "--jobs")
        for jobs in (1, 2):
            runs = [measure(f"job_{size}", *command, str(jobs)) for _ in range(arguments.runs)]
            costs[size, jobs] = report(f"{size} ranks, --jobs {jobs}", runs)

    *smaller, largest = (costs[size, 2].seconds / size for size in SIZES)
    growth = largest / min(smaller)
    speed_up = costs[SIZES[-1], 1].seconds / costs[SIZES[-1], 2].seconds
    peak_bytes = costs[SIZES[-1], 2].peak_bytes
    print(f"a rank of the largest job takes {growth:.2f} times the least of the other jobs'")
    print(f"two processes are {speed_up:.2f} times as fast as one")
    print(f"no process, the parent included, takes over {peak_bytes / 1e9:.2f} GB")
    return (
        0 if growth <= LINEAR_WITHIN and speed_up >= SPEED_UP and peak_bytes < PARENT_BYTES else 1
    )


if __name__ == "__main__":
    sys.exit(main())
