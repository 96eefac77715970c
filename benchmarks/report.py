"""Measures the report of a 1 GB trace and of 1,024 ranks: its size, and how soon it answers.

    python benchmarks/report.py [SEED_TRACE [FOLDER_OF_RANKS]] [--megabytes N] [--ranks N]

The inputs are those of compare.py and job.py. It needs Chromium, and exits 1 if a figure is
beyond its limit.
"""

import argparse
import statistics
import sys
import time
from pathlib import Path

from inputs import add_job_argument, add_trace_arguments, build_job, build_trace
from measuring import HERE, WORK, measure, report, stepscope

MOST_BYTES = 12_000_000
FIRST_SCREEN_S = 2
CLICK_S = 0.25
RUNS = 5
# The browser's own record of when it painted the findings, which end the first screen.
WATCH = """
new PerformanceObserver((found) => (window.painted = found.getEntries().at(-1).renderTime))
  .observe({type: "element", buffered: true});
"""


# From a kernel to its details, to the timeline, on to the next match and out to the whole step.
TRAIL = ["#kernels-table tbody a", "#details .show", "[data-key=n]", "[data-key='0']"]
# The second frame begins when the first has been painted.
CLICK = """async (one) => {
  const started = performance.now();
  one.click();
  await new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)));
  return (performance.now() - started) / 1000;
}"""


def times_to_show(file: Path) -> tuple[float, float, float]:
    """Return the seconds to the first screen, to the last chart, and of the slowest click."""
    sys.path.append(str(HERE.parent / "examples"))
    from browser import READY, chromium

    with chromium() as browser:
        page = browser.new_page(viewport={"width": 1280, "height": 720})
        page.add_init_script(WATCH)
        started = time.perf_counter()
        page.goto(file.resolve().as_uri())
        page.wait_for_selector(READY)
        whole_s = time.perf_counter() - started
        click_s = max(page.eval_on_selector(one, CLICK) for one in TRAIL)
        return page.evaluate("painted") / 1000, whole_s, click_s


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    add_trace_arguments(parser)
    add_job_argument(parser)
    parser.add_argument("--ranks", type=int, default=1024, help="the job's size")
    arguments = parser.parse_args()
    inputs = {
        "trace": build_trace(arguments.seed, arguments.megabytes),
        "job": build_job(arguments.job, arguments.ranks),
    }

    for name, path in inputs.items():
        command = stepscope("report", path, "-o", WORK / f"{name}.html")
        report(f"stepscope report, {name}", [measure(f"report_{name}", *command)])
    met = True
    for name in inputs:
        size = (WORK / f"{name}.html").stat().st_size
        first, whole, click = zip(
            *(times_to_show(WORK / f"{name}.html") for _ in range(RUNS)), strict=True
        )
        print(
            f"{name}: {size / 1e6:.1f} MB; first screen after {statistics.median(first):.2f} s "
            f"(at worst {max(first):.2f} s), last chart after {statistics.median(whole):.1f} s; "
            f"slowest click {statistics.median(click):.2f} s"
        )
        met &= size < MOST_BYTES and max(first) <= FIRST_SCREEN_S
        met &= statistics.median(click) <= CLICK_S
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
