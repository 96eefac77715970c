"""Looks for quadratic time, in simulated traces of unusual shapes.

    python benchmarks/shapes.py [SHAPE ...] [--command summary] [--scale X]

Each shape is run at a tenth of its size and at its whole. It exits 1 if the whole takes over
11 times as long.
"""

import argparse
import json
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import product
from pathlib import Path
from typing import NamedTuple

from measuring import GROWTH, MOST_SLOWDOWN, WORK, measure, prepared, size_of, stepscope

Event = dict[str, object]
_EPOCH_NS = 1_800_000_000 * 10**9


def event(category: str, name: str, start: int, length: int, thread: int = 1, **args: int) -> Event:
    where = {"pid": 0 if category == "kernel" else 100, "tid": thread}
    return {
        "ph": "X",
        "cat": category,
        "name": name,
        **where,
        "ts": 1000 + start,
        "dur": length,
        "args": args,
    }


def operator(number: int, name: str = "gemm", stream: int = 7) -> Iterator[Event]:
    """It takes 20 µs, and launches a kernel. Each twentieth waits for it."""
    at, link = 20 * number, {"correlation": 2 * number + 1}
    yield event("cpu_op", f"aten::{name}", at + 1, 17)
    yield event("cuda_runtime", "cudaLaunchKernel", at + 2, 4, **link)
    yield event("kernel", name, at + 8, 6, stream, stream=stream, **link)
    if number % 20 == 19:
        yield event("cuda_runtime", "cudaStreamSynchronize", at + 7, 9, correlation=2 * number + 2)


def markers(operators: int, steps: int = 4) -> Iterator[Event]:
    length = 20 * operators // steps
    return (event("user_annotation", f"ProfilerStep#{n}", n * length, length) for n in range(steps))


def frames(size: int) -> Iterator[Event]:
    yield from markers(size // 20)
    for number in range(size // 20):
        yield from operator(number)
        for depth in range(20):
            yield event("python_function", f"model.py({depth}): f{number % 50}", 20 * number, 19)


def streams(size: int) -> Iterator[Event]:
    yield from markers(500 * size)
    for number in range(500 * size):
        yield from operator(number, stream=7 + number % size)


def steps(size: int) -> Iterator[Event]:
    yield from markers(40 * size, size)
    for number in range(40 * size):
        yield from operator(number)


def depth(size: int) -> Iterator[Event]:
    """At each level an operator runs before the next is entered, and one after it has returned."""
    yield from markers(2 * size, 1)
    for level in range(size):
        yield event("user_annotation", f"level {level % 9}", 20 * level, 40 * (size - level))
        yield from operator(level)
        yield from operator(2 * size - 1 - level)


def names(size: int) -> Iterator[Event]:
    yield from markers(size // 2)
    for number in range(size // 2):
        yield from operator(number, f"fused_{number}")


def overlaps(size: int) -> Iterator[Event]:
    """Each span starts inside all those before it and ends after them, so none nests."""
    yield from markers(size // 10, 1)
    for number in range(size):
        yield event("user_annotation", f"request {number % 9}", number, size)


def write_trace(events: Iterable[Event], output: Path, **metadata: object) -> None:
    opening = json.dumps({"schemaVersion": 1, **metadata}).removesuffix("}")
    with output.open("w") as file:
        file.write(f'{opening}, "traceEvents": [\n')
        for number, one in enumerate(events):
            file.write(",\n" * bool(number) + json.dumps(one))
        file.write("]}")


def write_events(events: Callable[[int], Iterator[Event]], size: int, output: Path) -> None:
    write_trace(events(size), output)


def write_captures(ranks: int, size: int, output: Path) -> None:
    """A profiler on a schedule wrote one step of each rank every second."""
    output.mkdir()
    for number, rank in product(range(size), range(ranks)):
        step = event("user_annotation", f"ProfilerStep#{number}", 0, 40)
        write_trace(
            [step, *operator(0), *operator(1)],
            output / f"host_{100 + rank}.{number}.pt.trace.json",
            distributedInfo={"rank": rank, "world_size": ranks},
            baseTimeNanoseconds=_EPOCH_NS + number * 10**9,
        )


class Shape(NamedTuple):
    write: Callable[[int, Path], None]
    size: int
    command: tuple[str | Path, ...] = ("summary",)
    suffix: str = ".json"


SHAPES = {
    "frames": Shape(partial(write_events, frames), 2_000_000),
    "streams": Shape(partial(write_events, streams), 800),
    "steps": Shape(partial(write_events, steps), 10_000),
    "depth": Shape(partial(write_events, depth), 100_000),
    "names": Shape(partial(write_events, names), 1_000_000),
    "overlaps": Shape(partial(write_events, overlaps), 16_000, ("export", "-o", WORK / "out.json")),
    "captures": Shape(partial(write_captures, 1), 8_000, suffix=""),
    "job-captures": Shape(partial(write_captures, 4), 2_000, suffix=""),
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("shapes", nargs="*", help=f"of {', '.join(SHAPES)}")
    parser.add_argument("--command", help="instead of the shape's own, which is mostly summary")
    parser.add_argument("--scale", type=float, default=1, help="a factor on each shape's size")
    arguments, most = parser.parse_args(), 0.0
    for name in arguments.shapes or SHAPES:
        shape, costs = SHAPES[name], []
        command = arguments.command.split() if arguments.command else shape.command
        whole = round(shape.size * arguments.scale)
        for size in (whole // GROWTH, whole):
            path = prepared(
                WORK / "shapes" / f"{name}_{size}{shape.suffix}", partial(shape.write, size)
            )
            costs.append(measure(name, *stepscope(*command, path)))
        most = max(most, slowdown := costs[1].seconds / costs[0].seconds)
        print(
            f"{whole:>10,} {name:13}{size_of(path) / 1e6:5.0f} MB{costs[1].seconds:7.1f} s"
            f"{costs[1].peak_bytes / 1e9:6.2f} GB{slowdown:6.1f} times the time of a tenth",
            flush=True,
        )
    return int(most > MOST_SLOWDOWN)


if __name__ == "__main__":
    sys.exit(main())
