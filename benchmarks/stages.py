"""Runs `stepscope summary TRACE`, and prints the wall time of each stage instead of the summary.

The trace must not be in the cache. The stages of a load appear under their names in the source.
"""

import io
import sys
import time
from collections import Counter
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout, suppress
from importlib import import_module

from stepscope.cli.process import pause_for_imports

# The work before and after a load's stages. Each function is replaced where its caller looks it
# up, and its time excludes that of the others inside it.
AROUND_THE_LOAD = {
    ("formats.kineto", "gather"): "decode",
    ("session.reader", "read"): "build the table, drop broken events",
    ("session.computing", "_run_rank"): "seek findings",
    ("replay.scenario", "graph_of"): "build the graph",
    ("advice.proposals", "skeleton_of"): "reduce the graph",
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


def time_the_stages() -> None:
    from stepscope.pipeline.draft import Draft
    from stepscope.session.runner import _Reducer

    for (module, name), stage in AROUND_THE_LOAD.items():
        home = import_module(f"stepscope.{module}")
        setattr(home, name, timed(stage, getattr(home, name)))
    _Reducer.finish = timed("replay, beside the tables", _Reducer.finish)
    after = Draft.after
    Draft.after = lambda draft, stages: after(draft, [timed(one.__name__, one) for one in stages])


def summarise(trace: str) -> None:
    pause_for_imports()
    from stepscope.cli.app import main
    from stepscope.support.processes import run_as_the_command

    time_the_stages()
    run_as_the_command(owns_the_process=True)  # or it would use one core
    sys.argv = ["stepscope", "summary", trace]
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()), suppress(SystemExit):
        main()


if __name__ == "__main__":
    path = sys.argv[1]
    timed("import, print and the rest", summarise)(path)
    if missed := sorted(set(AROUND_THE_LOAD.values()) - set(seconds)):
        sys.exit(f"{path} was not summarised afresh. These stages did not run: {missed}")
    for stage, own in seconds.items():
        print(f"{stage:38}{own:6.2f} s")
