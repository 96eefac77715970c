"""Times `stepscope summary` on a 1 GB trace, beside HolisticTraceAnalysis.

    python benchmarks/compare.py [SEED_TRACE] [--megabytes N] [--runs N]
        [--without-peer] [--without-10gb]

It builds the traces and the peer's environment under benchmarks/.work, and keeps each command's
output there. It exits 1 if a ratio is beyond its limit, and the limits are set for the full size.
It needs Linux, and at that size 16 GB of disk and 20 GB of memory.
"""

import argparse
import gzip
import os
import shutil
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from damage_trace import damage
from inputs import RECORDINGS, add_trace_arguments, build_trace
from measuring import (
    HERE,
    WORK,
    Cost,
    measure,
    peak_of_all_processes,
    peer_python,
    prepared,
    report,
    stepscope,
)

PEER = "HolisticTraceAnalysis==0.5.0"
DAMAGED_EVENTS = 1000
SMALL = HERE.parent / "core" / "src" / "stepscope" / "samples" / "slow_loader.json.gz"
# With kernels and their shapes, each finding has work to do.
SMALL_CUDA = RECORDINGS / "h100" / "item_before.json.gz"
_SMALL_RUNS = 3
# The first run of each finds only the trace in the cache, and the second also its table.
QUERIES = {
    "query on times": "select family, sum(duration_ns) from work group by 1",
    "query on grids": "select grid_x, count(*) from work where role = 'kernel' group by 1",
    "query on all": "select operator, input_shapes, grid_x, count(*) from work group by all",
}


class Target(NamedTuple):
    what: str
    measured: float
    limit: float | None
    at_least: bool = False

    @property
    def is_met(self) -> bool:
        if self.limit is None:
            return True
        return self.measured >= self.limit if self.at_least else self.measured <= self.limit


def _gzipped(trace: Path, output: Path) -> None:
    with trace.open("rb") as plain, gzip.open(output, "wb", compresslevel=6) as packed:
        shutil.copyfileobj(plain, packed)


def variants_of(trace: Path) -> dict[str, Path]:
    folder = trace.parent.with_name(f"{trace.parent.name}_variants")
    damaged = partial(damage, trace, events=DAMAGED_EVENTS)
    return {
        "gzipped": prepared(folder / "trace.json.gz", partial(_gzipped, trace)),
        "damaged": prepared(folder / "damaged.json", damaged),
    }


def scan(trace: Path) -> Cost:
    """The floor: read the bytes on one core, and look at each once."""
    started, buffer = time.perf_counter(), bytearray(2**17)
    with trace.open("rb", buffering=0) as file:
        while file.readinto(buffer):
            buffer.count(b"{")
    return Cost(time.perf_counter() - started, len(buffer))


def one_round(build: Callable[..., Path], with_10gb: bool, costs: dict[str, list[Cost]]) -> None:
    """What is compared runs close in time, as a shared machine's speed drifts."""
    variants = variants_of(trace := build())
    costs["first run"].append(measure("first", *stepscope("summary", trace)))
    costs["second run"].append(measure("second", *stepscope("summary", trace), keeps_cache=True))
    costs["another table, cached"].append(
        measure("table", *stepscope("operators", trace), keeps_cache=True)
    )
    for name, query in QUERIES.items():
        for run in (name, f"{name}, again"):
            costs[run].append(measure("sql", *stepscope("sql", query, trace), keeps_cache=True))
    for name, path in variants.items():
        costs[name].append(measure(name, *stepscope("summary", path)))
    costs["floor"].append(scan(trace))
    if with_10gb:
        large = stepscope("summary", build(times=10))
        costs["ten times the input"].append(measure("large", *large))
    for _ in range(_SMALL_RUNS):
        costs["small trace"].append(measure("small", *stepscope("summary", SMALL)))
        costs["small CUDA trace"].append(measure("cuda", *stepscope("summary", SMALL_CUDA)))
        costs["import pandas"].append(measure("pandas", sys.executable, "-c", "import pandas"))


def check_results_agree() -> None:
    def tables(name: str) -> str:
        text = (WORK / f"{name}.log").read_text()
        return text[text.index("\nDevice") :].split("\n! ")[0].split("\nFindings")[0]

    for name in ("second", "gzipped", "damaged"):
        if tables(name) != tables("first"):
            sys.exit(f"{name}.log and first.log in {WORK} differ")


def targets_of(costs: dict[str, list[Cost]], size: int, together: int) -> list[Target]:
    def ratio(one: str, other: str) -> float:
        ours, theirs = ([cost.seconds for cost in costs[name]] for name in (one, other))
        if len(ours) != len(theirs):
            return statistics.median(ours) / statistics.median(theirs)
        return statistics.median(a / b for a, b in zip(ours, theirs, strict=True))

    peak = max(cost.peak_bytes for cost in costs["first run"])
    targets = [
        Target("Peak memory, to the file", peak / size, 0.75),
        Target("The same, of all processes", together / size, None),
        Target("Second run, to the first", ratio("second run", "first run"), 1 / 3),
        *(
            Target(f"{run.capitalize()}, to that", ratio(run, "second run"), 2)
            for name in QUERIES
            for run in (name, f"{name}, again")
        ),
        Target("Gzipped, to plain", ratio("gzipped", "first run"), 1.4),
        Target(f"{DAMAGED_EVENTS:,} damaged events, to none", ratio("damaged", "first run"), 1.5),
        Target("Small trace, to import pandas", ratio("small trace", "import pandas"), 2),
        Target("The same, with CUDA and shapes", ratio("small CUDA trace", "import pandas"), 2),
    ]
    if "ten times the input" in costs:
        targets.append(Target("Ten times the input", ratio("ten times the input", "first run"), 11))
    if PEER in costs:
        targets.insert(
            0, Target("Times as fast as the peer", ratio(PEER, "first run"), 15, at_least=True)
        )
    return targets


def print_targets(targets: list[Target]) -> None:
    print(f"\n{'':32}{'measured':>9}{'limit':>7}")
    for one in targets:
        limit = f"{one.limit:7.3g}" if one.limit else ""
        print(f"{one.what:32}{one.measured:9.2f}{limit}{'' if one.is_met else '  MISSED'}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    add_trace_arguments(parser)
    parser.add_argument("--runs", type=int, default=5, help="the peer runs between them")
    parser.add_argument("--without-peer", action="store_true")
    parser.add_argument("--without-10gb", action="store_true", help="skip ten times the input")
    arguments = parser.parse_args()

    build = partial(build_trace, arguments.seed, arguments.megabytes)
    trace, costs = build(), defaultdict(list)
    size = trace.stat().st_size
    print(f"{size / 1e9:.2f} GB trace, {len(os.sched_getaffinity(0))} cores")
    measure("small", *stepscope("summary", SMALL))  # compiles what Python has not yet
    for number in range(arguments.runs):
        if number == arguments.runs // 2 and not arguments.without_peer:
            job = (peer_python(PEER), HERE / "hta_job.py", build().parent)
            costs[PEER].append(measure("peer", *job))
        one_round(build, not arguments.without_10gb, costs)
    check_results_agree()
    for name, own in costs.items():
        report(name, own)
    measure("stages", sys.executable, HERE / "stages.py", trace)
    print(f"\n{(WORK / 'stages.log').read_text()}", end="")
    targets = targets_of(costs, size, peak_of_all_processes(*stepscope("summary", trace)))
    print_targets(targets)
    return 0 if all(one.is_met for one in targets) else 1


if __name__ == "__main__":
    sys.exit(main())
