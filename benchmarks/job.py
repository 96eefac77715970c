"""Times `summary` on jobs of 16, 128 and 1,024 ranks, with one process and with two.

    python benchmarks/job.py [FOLDER_OF_RANKS] [--ranks N N ...] [--runs N]

The jobs repeat that folder's gzipped ranks under new numbers. It exits 1 if a figure is beyond
its limit.
"""

import argparse
import sys

from inputs import add_job_argument, build_job
from measuring import measure, report, stepscope

SIZES = (16, 128, 1024)
# A rank of the largest job may cost this much more than one of a smaller job.
LINEAR_WITHIN = 1.15
PARENT_BYTES = 10**9
SPEED_UP = 1.6


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    add_job_argument(parser)
    parser.add_argument("--ranks", type=int, nargs="+", default=SIZES, help="the jobs' sizes")
    parser.add_argument("--runs", type=int, default=1)
    arguments = parser.parse_args()
    if len(sizes := sorted(set(arguments.ranks))) < 2:
        parser.error("--ranks needs two sizes or more, to compare them")

    costs = {}
    for size in sizes:
        command = stepscope("summary", build_job(arguments.job, size), "--jobs")
        for jobs in (1, 2):
            runs = [measure(f"job_{size}", *command, str(jobs)) for _ in range(arguments.runs)]
            costs[size, jobs] = report(f"{size} ranks, --jobs {jobs}", runs)

    *smaller, largest = (costs[size, 2].seconds / size for size in sizes)
    growth = largest / min(smaller)
    speed_up = costs[sizes[-1], 1].seconds / costs[sizes[-1], 2].seconds
    peak_bytes = costs[sizes[-1], 2].peak_bytes
    print(f"a rank of the largest job takes {growth:.2f} times the least of the other jobs'")
    print(f"two processes are {speed_up:.2f} times as fast as one")
    print(f"no process, the parent included, takes over {peak_bytes / 1e9:.2f} GB")
    return (
        0 if growth <= LINEAR_WITHIN and speed_up >= SPEED_UP and peak_bytes < PARENT_BYTES else 1
    )


if __name__ == "__main__":
    sys.exit(main())
