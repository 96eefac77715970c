"""Times each table beside the load, on the 1 GB trace of compare.py.

    python benchmarks/tables.py [SEED_TRACE] [--megabytes N]

It exits 1 if a table takes longer than the load.
"""

import argparse
import sys
import time

import stepscope
from inputs import add_trace_arguments, build_trace


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    add_trace_arguments(parser)
    arguments = parser.parse_args()
    path = build_trace(arguments.seed, arguments.megabytes)

    registry = stepscope.Registry()
    started = time.perf_counter()
    traces = stepscope.load(path, registry=registry)
    load_s = time.perf_counter() - started
    print(f"{f'load of {path.stat().st_size / 1e9:.2f} GB':26} {load_s:5.1f} s")
    slowest_s = 0.0
    for name, analysis in registry.analyses.items():
        views = [{one.name: choice} for one in analysis.options for choice in one.choices]
        for options in views or [{}]:
            started = time.perf_counter()
            rows = len(stepscope.table(name, traces, registry=registry, **options))
            seconds = time.perf_counter() - started
            slowest_s = max(slowest_s, seconds)
            label = " ".join([name, *(f"--{key} {value}" for key, value in options.items())])
            print(f"{label:26} {seconds:5.1f} s {rows:10,} rows")
    return 0 if slowest_s <= load_s else 1


if __name__ == "__main__":
    sys.exit(main())
