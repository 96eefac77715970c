"""What must hold for a PyTorch trace beside its first summary: the cache, SQL and other inputs."""

import gzip
import shutil
import sys
from collections import defaultdict
from functools import partial
from pathlib import Path

from damage_trace import damage
from inputs import RECORDINGS
from measuring import (
    HERE,
    MOST_SLOWDOWN,
    WORK,
    Cost,
    log_of,
    measure,
    peak_of_all_processes,
    prepared,
    stepscope,
)
from targets import Target, time_ratio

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


class TraceChecks:
    """Measures these in rounds. `tenfold` is a trace of ten times the size, if that is wanted."""

    title = "The cache, SQL and variants of the JSON"

    def __init__(self, trace: Path, tenfold: Path | None) -> None:
        self.costs: defaultdict[str, list[Cost]] = defaultdict(list)
        self._trace, self._tenfold = trace, tenfold

    def run_round(self) -> None:
        trace, variants = self._trace, self._variants()
        self._add("first run", "summary", trace)
        self._add("second run", "summary", trace, keeps_cache=True)
        self._add("another table, cached", "operators", trace, keeps_cache=True)
        for name, query in QUERIES.items():
            for run in (name, f"{name}, again"):
                self._add(run, "sql", query, trace, keeps_cache=True)
        for name, path in variants.items():
            self._add(name, "summary", path)
        for name in ("second run", *variants):
            if _tables_in(name) != _tables_in("first run"):
                sys.exit(f"the logs of '{name}' and 'first run' in {WORK} differ")
        if self._tenfold:
            self._add("ten times the input", "summary", self._tenfold)
        for _ in range(_SMALL_RUNS):
            self._add("small trace", "summary", SMALL)
            self._add("small CUDA trace", "summary", SMALL_CUDA)
            cost = measure("import pandas", sys.executable, "-c", "import pandas")
            self.costs["import pandas"].append(cost)

    def targets(self) -> list[Target]:
        def ratio(one: str, other: str) -> float | None:
            return time_ratio(self.costs.get(one, []), self.costs[other])

        together = peak_of_all_processes(*stepscope("summary", self._trace))
        return [
            Target("Memory of all processes, to the file", together / self._trace.stat().st_size),
            Target("Second run, to the first", ratio("second run", "first run"), 1 / 3),
            *(
                Target(f"{run.capitalize()}, to that", ratio(run, "second run"), 2)
                for name in QUERIES
                for run in (name, f"{name}, again")
            ),
            Target("Gzipped, to plain", ratio("gzipped", "first run"), 1.4),
            Target(
                f"{DAMAGED_EVENTS:,} damaged events, to none", ratio("damaged", "first run"), 1.5
            ),
            Target("Small trace, to import pandas", ratio("small trace", "import pandas"), 2),
            Target("The same, with CUDA and shapes", ratio("small CUDA trace", "import pandas"), 2),
            Target(
                "Slowdown at ten times the full size",
                ratio("ten times the input", "first run"),
                MOST_SLOWDOWN,
            ),
        ]

    def _add(self, name: str, *arguments: str | Path, keeps_cache: bool = False) -> None:
        self.costs[name].append(measure(name, *stepscope(*arguments), keeps_cache=keeps_cache))

    def _variants(self) -> dict[str, Path]:
        trace = self._trace
        folder = trace.parent.with_name(f"{trace.parent.name}_variants")
        damaged = partial(damage, trace, events=DAMAGED_EVENTS)
        return {
            "gzipped": prepared(folder / "trace.json.gz", partial(_gzipped, trace)),
            "damaged": prepared(folder / "damaged.json", damaged),
        }


def _gzipped(trace: Path, output: Path) -> None:
    with trace.open("rb") as plain, gzip.open(output, "wb", compresslevel=6) as packed:
        shutil.copyfileobj(plain, packed)


def _tables_in(name: str) -> str:
    text = log_of(name).read_text()
    return text[text.index("\nDevice") :].split("\n! ")[0].split("\nFindings")[0]
