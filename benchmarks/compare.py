"""Times stepscope on every format, beside an earlier release, a peer, and reading the bytes.

    python benchmarks/compare.py [ROW ...] [--traces FOLDER] [--runs N] [--scale X]
        [--without-release] [--without-peers] [--with-10gb]

The rows are json, xplane, nsight, job and report, and `checks` has the cache, SQL and variants of
the JSON. It builds the inputs and the other tools' environments under benchmarks/.work, and keeps
each command's output there. It exits 1 if a Must is missed, and the limits are set for the full
size. It needs Linux and git, 6 GB of disk and 8 GB of memory, or 16 and 20 GB with --with-10gb.
"""

import argparse
import os
import sys
from collections import defaultdict
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from environments import RELEASE, peer_python, release_python
from inputs import Seeds, build_job, build_nsight, build_trace, build_xplane
from measuring import (
    GROWTH,
    HERE,
    MOST_SLOWDOWN,
    WORK,
    Command,
    Cost,
    FailedError,
    measure,
    report,
    scan,
    size_of,
    stepscope,
)
from targets import Target, memory_ratio, peak_of, print_targets, time_ratio
from trace_checks import SMALL, TraceChecks


class Peer(NamedTuple):
    """The fastest other tool that installs from PyPI, and the script that runs it on an input."""

    requirement: str
    script: str


class Limits(NamedTuple):
    must: float | None = None
    aim: float | None = None


class Row(NamedTuple):
    """A command on an input of `size` megabytes or ranks, and the limits of its ratios."""

    title: str
    command: Command
    build: Callable[[Seeds, float], Path]
    size: int
    peer: Peer
    speed_to_release: Limits
    memory_to_release: Limits
    speed_to_peer: Limits = Limits()
    memory_to_peer: Limits = Limits()
    memory_to_input: Limits = Limits()


def _trace(seeds: Seeds, megabytes: float) -> Path:
    return build_trace(seeds.trace, megabytes)


HTA = Peer("HolisticTraceAnalysis==0.5.0", "hta_job.py")
ROWS = {
    "json": Row(
        "summary, PyTorch's JSON",
        ("summary",),
        _trace,
        1000,
        HTA,
        speed_to_release=Limits(1.2),
        memory_to_release=Limits(1),
        speed_to_peer=Limits(15, 30),
        memory_to_input=Limits(0.75, 0.4),
    ),
    "xplane": Row(
        "summary, XPlane",
        ("summary",),
        lambda seeds, megabytes: build_xplane(seeds.xplane, megabytes),
        200,
        Peer("xprof==2.24.4", "xprof_job.py"),
        speed_to_release=Limits(3, 8),
        memory_to_release=Limits(1),
        speed_to_peer=Limits(1 / 3),
        memory_to_peer=Limits(1),
    ),
    "nsight": Row(
        "summary, Nsight Systems",
        ("summary",),
        lambda seeds, megabytes: build_nsight(seeds.nsight, megabytes),
        250,
        Peer("nsys-ai==0.3.0", "nsys_ai_job.py"),
        speed_to_release=Limits(2.5, 5),
        memory_to_release=Limits(0.5),
    ),
    "job": Row(
        "summary, a job of small ranks",
        ("summary",),
        lambda seeds, ranks: build_job(seeds.job, max(round(ranks), 1)),
        128,
        HTA,
        speed_to_release=Limits(2, 5),
        memory_to_release=Limits(1.5),
    ),
    "report": Row(
        "report, PyTorch's JSON",
        ("report", "-o", WORK / "report.html"),
        _trace,
        1000,
        HTA,
        speed_to_release=Limits(1.5, 2.5),
        memory_to_release=Limits(1),
    ),
}
CHECKS = "checks"
_TODAY, _TENTH, _FLOOR = "today", "today, on a tenth", "reading the bytes"


class Comparison:
    """Measures one row in rounds. What is compared runs close in time, as a machine's speed drifts.

    `release` is the Python that has the release, if that is to be measured.
    """

    def __init__(self, name: str, seeds: Seeds, scale: float, release: Command | None) -> None:
        self._name, self._row, self._release = name, ROWS[name], release
        size = self._row.size * scale
        self._input, self._tenth = (self._row.build(seeds, size / by) for by in (1, GROWTH))
        self.title = f"{self._row.title} ({size_of(self._input) / 1e6:,.0f} MB)"
        self.costs: defaultdict[str, list[Cost]] = defaultdict(list)

    def run_round(self) -> None:
        command = self._row.command
        scan(self._input)  # which brings it into the page cache again
        self.costs[_FLOOR].append(scan(self._input))
        runs = {_TODAY: stepscope(*command, self._input)}
        if self._release:
            runs[RELEASE] = (*self._release, "-m", "stepscope", *command, self._input)
        # Neither always runs first.
        order = list(runs)[:: 1 if len(self.costs[_FLOOR]) % 2 else -1]
        runs[_TENTH] = stepscope(*command, self._tenth)
        for run in (*order, _TENTH):
            self.costs[run].append(measure(f"{self._name} {run}", *runs[run]))

    def run_peer(self) -> None:
        if cost := _cost_of(self._row.peer, self._input):
            self.costs[self._row.peer.requirement].append(cost)

    def targets(self) -> list[Target]:
        row, size, peer_name = self._row, size_of(self._input), self._row.peer.requirement
        ours, tenth, floor, release, peer = (
            self.costs.get(run, []) for run in (_TODAY, _TENTH, _FLOOR, RELEASE, peer_name)
        )
        # The inputs hold whole copies of a seed, so one is only about ten times the other.
        slowdown = (time_ratio(ours, tenth) or 0) * GROWTH * size_of(self._tenth) / size
        faster = partial(Target, at_least=True)
        return [
            faster(f"Times as fast as {RELEASE}", time_ratio(release, ours), *row.speed_to_release),
            Target(f"Memory, to {RELEASE}", memory_ratio(ours, release), *row.memory_to_release),
            faster(f"Times as fast as {peer_name}", time_ratio(peer, ours), *row.speed_to_peer),
            Target("Memory, to that", memory_ratio(ours, peer), *row.memory_to_peer),
            Target("Time, to reading the bytes", time_ratio(ours, floor)),
            Target("Memory, to the input", peak_of(ours) / size, *row.memory_to_input),
            Target("Slowdown from a tenth to the full size", slowdown, MOST_SLOWDOWN),
        ]


@cache
def _cost_of(peer: Peer, path: Path) -> Cost | None:
    """Run a peer once on an input, as it is slow. One that fails there has no figure."""
    name = f"{peer.requirement} {path.name}"
    try:
        return measure(name, *peer_python(peer.requirement), HERE / peer.script, path)
    except FailedError as error:
        print(error, file=sys.stderr)
        return None


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    known = [*ROWS, CHECKS]
    parser.add_argument("rows", nargs="*", default=known, help=f"of {', '.join(known)}")
    parser.add_argument(
        "--traces",
        type=Path,
        help="the folder of reference traces to take the seeds from (default: the repository's)",
    )
    parser.add_argument("--runs", type=int, default=3, help="rounds; a peer runs in only one")
    parser.add_argument("--scale", type=float, default=1, help="a factor on each input's size")
    parser.add_argument("--without-release", action="store_true")
    parser.add_argument("--without-peers", action="store_true")
    parser.add_argument("--with-10gb", action="store_true", help="add ten times the JSON to checks")
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - set(known):
        parser.error(f"there is no row {min(unknown)}. The rows are {', '.join(known)}")
    if arguments.runs < 1:
        parser.error("--runs must be at least 1")
    return arguments


def _trace_checks(seed: Path, megabytes: float, with_10gb: bool) -> TraceChecks:
    tenfold = build_trace(seed, megabytes, times=GROWTH) if with_10gb else None
    return TraceChecks(build_trace(seed, megabytes), tenfold)


def main() -> int:
    arguments = _arguments()
    WORK.mkdir(exist_ok=True)
    seeds = Seeds.in_folder(arguments.traces) if arguments.traces else Seeds()
    names = [name for name in ROWS if name in arguments.rows]
    release = release_python() if names and not arguments.without_release else None
    rows = [Comparison(name, seeds, arguments.scale, release) for name in names]
    parts: list[Comparison | TraceChecks] = [*rows]
    if CHECKS in arguments.rows:
        megabytes = ROWS["json"].size * arguments.scale
        parts.append(_trace_checks(seeds.trace, megabytes, arguments.with_10gb))

    print(f"{len(os.sched_getaffinity(0))} cores")
    measure("warm-up", *stepscope("report", SMALL, "-o", WORK / "report.html"))  # compiles bytecode
    for part in parts:
        print(f"\n{part.title}", flush=True)
        for number in range(arguments.runs):
            part.run_round()
            if part in rows and number == arguments.runs // 2 and not arguments.without_peers:
                part.run_peer()
        for name, costs in part.costs.items():
            report(f"  {name}", costs)
    targets = {part.title: part.targets() for part in parts}
    for title, own in targets.items():
        print_targets(title, own)
    return int(any(one.misses(one.must) for own in targets.values() for one in own))


if __name__ == "__main__":
    sys.exit(main())
