"""Times each table, the findings and the plan, on the trace of compare.py and on a tenth of it.

    python benchmarks/tables.py [SEED_TRACE] [--megabytes N]

It exits 1 if a table takes longer than the load, or if with its load it takes over 11 times as
long as on the tenth.
"""

import argparse
import sys
import time
from pathlib import Path

import stepscope
from inputs import add_trace_arguments, build_trace
from measuring import GROWTH, MOST_SLOWDOWN

LOAD = "load"


def times_of(path: Path) -> dict[str, tuple[float, int]]:
    """Return the seconds and the rows of the load, and of each view of each table."""
    registry = stepscope.Registry()
    started = time.perf_counter()
    traces = stepscope.load(path, registry=registry)
    found = {LOAD: (time.perf_counter() - started, sum(len(one.events) for one in traces.values()))}
    for name, analysis in registry.analyses.items():
        views = [{one.name: choice} for one in analysis.options for choice in one.choices]
        for options in views or [{}]:
            started = time.perf_counter()
            rows = len(stepscope.table(name, traces, registry=registry, **options))
            label = " ".join([name, *(f"--{key} {value}" for key, value in options.items())])
            found[label] = (time.perf_counter() - started, rows)
    return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    add_trace_arguments(parser)
    arguments = parser.parse_args()
    paths = [build_trace(arguments.seed, arguments.megabytes / by) for by in (GROWTH, 1)]
    tenth, whole = map(times_of, paths)
    # The traces hold whole copies of the seed, so one is only about ten times the other.
    to_tenfold = GROWTH * paths[0].stat().st_size / paths[1].stat().st_size

    title = f"{paths[1].stat().st_size / 1e9:.2f} GB"
    print(f"{title:26}{'time':>8}{'rows':>12}{'slowdown at 10x':>17}{'with its load':>15}")
    met = True
    for label, (seconds, rows) in whole.items():
        alone = to_tenfold * seconds / tenth[label][0]
        loaded = to_tenfold * (whole[LOAD][0] + seconds) / (tenth[LOAD][0] + tenth[label][0])
        is_met = seconds <= whole[LOAD][0] and loaded <= MOST_SLOWDOWN
        verdict = "" if is_met else "  MISSED"
        print(f"{label:26}{seconds:6.1f} s{rows:12,}{alone:17.1f}{loaded:15.1f}{verdict}")
        met &= is_met
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
