"""Runs `stepscope summary TRACE`, and prints the wall time of each stage instead of the summary."""

import io
import sys
import time
from collections import Counter
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout, suppress
from importlib import import_module

from stepscope.cli import process

# Each is timed where its caller looks it up. A stage does not count those inside it.
STAGES = {
    "readers.kineto.gather": "decode",
    "pipeline.job.reading.read": "build the table, drop broken events",
    "pipeline.stages.link_parents": "nest",
    "pipeline.caching.recorded_trace": "classify, link, group into steps",
    "pipeline.caching.add_timelines": "classify, link, group into steps",
    "advice.proposing.graph_for": "build the graph",
    "analysis.run._run_rank": "seek findings, beside the tables",
    "analysis.run._concluded": "replay",
    "advice.proposing.skeleton_of": "replay",
}
seconds: Counter[str] = Counter()


def timed(stage: str, function: Callable[..., object]) -> Callable[..., object]:
    def run(*arguments: object, **more: object) -> object:
        started, before = time.perf_counter(), seconds.total()
        try:
            return function(*arguments, **more)
        finally:
            inner = seconds.total() - before
            seconds[stage] += time.perf_counter() - started - inner

    return run


def summarise(trace: str) -> None:
    process.pause_for_imports()
    for place, stage in STAGES.items():
        module, _, name = f"stepscope.{place}".rpartition(".")
        setattr(home := import_module(module), name, timed(stage, getattr(home, name)))
    sys.argv = ["stepscope", "summary", trace]
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()), suppress(SystemExit):
        import_module("stepscope.cli.app").main()


if __name__ == "__main__":
    timed("import, print and the rest", summarise)(sys.argv[1])
    if not seconds["replay"]:
        sys.exit(f"{sys.argv[1]} was not summarised afresh")
    for stage, own in seconds.items():
        print(f"{stage:38}{own:6.2f} s")
