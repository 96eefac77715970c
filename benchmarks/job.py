"""Times `summary` on jobs of 16, 128 and 1,024 ranks: with one process, with two, and on Dask.

    python benchmarks/job.py [FOLDER_OF_RANKS] [--ranks N N ...] [--ways 1 2 dask] [--runs N]

The jobs repeat that folder's gzipped ranks under new numbers. The Dask cluster has two workers,
and is started here on the loopback address. It exits 1 if a Must is missed.
"""

import argparse
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from inputs import add_job_argument, build_job
from measuring import Cost, log_of, measure, report, stepscope
from targets import Target, peak_of, print_targets, time_ratio

SIZES = (16, 128, 1024)
# The cluster comes last, as the memory of this process counts for the commands that it starts.
WAYS = {"1": "--jobs 1", "2": "--jobs 2", "dask": "Dask"}
# A rank of the largest job may cost this much more than one of a smaller job.
LINEAR_WITHIN = 1.15
SPEED_UP = 1.6
DASK_WITHIN = 1.5
MOST_GIGABYTES = 1

Costs = defaultdict[tuple[str, int], list[Cost]]


@contextmanager
def options_of(way: str) -> Iterator[list[str]]:
    if way != "dask":
        yield ["--jobs", way]
        return
    from distributed import LocalCluster

    with LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        worker_dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
    ) as cluster:
        yield ["--scheduler", cluster.scheduler_address]


def summary_in(name: str) -> str:
    """Return what a run printed after its lines of progress."""
    return log_of(name).read_text().partition("Trace ")[2]


def targets_of(costs: Costs, sizes: list[int]) -> list[Target]:
    *smaller, largest = sizes

    def growth(way: str) -> float | None:
        ratios = {size: time_ratio(costs[way, largest], costs[way, size]) for size in smaller}
        return max((one * size / largest for size, one in ratios.items() if one), default=None)

    one, two, dask = (costs[way, largest] for way in WAYS)
    return [
        Target("Time for a rank, to the least in a smaller job", growth("2"), LINEAR_WITHIN),
        Target("The same on Dask", growth("dask"), LINEAR_WITHIN),
        Target("Times as fast with two processes", time_ratio(one, two), SPEED_UP, at_least=True),
        Target("Time on Dask, to two processes", time_ratio(dask, two), DASK_WITHIN),
        Target("GB of the largest process", peak_of(two) / 1e9 if two else None, MOST_GIGABYTES),
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    add_job_argument(parser)
    parser.add_argument("--ranks", type=int, nargs="+", default=SIZES, help="the jobs' sizes")
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=list(WAYS))
    parser.add_argument("--runs", type=int, default=1)
    arguments = parser.parse_args()
    if len(sizes := sorted(set(arguments.ranks))) < 2:
        parser.error("--ranks needs two sizes or more, to compare them")

    jobs = {size: build_job(arguments.job, size).absolute() for size in sizes}
    costs: Costs = defaultdict(list)
    summaries: dict[int, str] = {}
    for way in (way for way in WAYS if way in arguments.ways):
        with options_of(way) as options:
            for size, job in jobs.items():
                name, command = f"{size} ranks, {WAYS[way]}", stepscope("summary", job, *options)
                costs[way, size] = [measure(name, *command) for _ in range(arguments.runs)]
                report(name, costs[way, size])
                if summaries.setdefault(size, summary_in(name)) != summary_in(name):
                    sys.exit(f"{log_of(name)} differs from the summary that came before")
    print_targets(f"{sizes[-1]:,} ranks", targets := targets_of(costs, sizes))
    return int(any(one.misses(one.must) for one in targets))


if __name__ == "__main__":
    sys.exit(main())
