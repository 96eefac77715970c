"""Looks for quadratic time, in simulated traces of unusual shapes.

    python benchmarks/shapes.py [SHAPE ...] [--command summary]

Each shape is run at a quarter of its size and at its whole. It exits 1 if the whole takes over
five times as long.
"""

import argparse
import json
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from measuring import WORK, measure, prepared, stepscope

Event = dict[str, object]
MOST_GROWTH = 5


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


SHAPES: dict[str, tuple[Callable[[int], Iterator[Event]], int]] = {
    "frames": (frames, 2_000_000),
    "streams": (streams, 800),
    "steps": (steps, 10_000),
    "depth": (depth, 100_000),
    "names": (names, 1_000_000),
}


def write(shape: str, size: int, output: Path) -> None:
    with output.open("w") as file:
        file.write('{"schemaVersion": 1, "traceEvents": [\n')
        for number, one in enumerate(SHAPES[shape][0](size)):
            file.write(",\n" * bool(number) + json.dumps(one))
        file.write("]}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("shapes", nargs="*", help=f"of {', '.join(SHAPES)}")
    parser.add_argument("--command", default="summary")
    arguments, most = parser.parse_args(), 0.0
    for shape in arguments.shapes or SHAPES:
        costs, whole = [], SHAPES[shape][1]
        for size in (whole // 4, whole):
            path = prepared(WORK / "shapes" / f"{shape}_{size}.json", partial(write, shape, size))
            costs.append(measure(shape, *stepscope(arguments.command, path)))
        most = max(most, growth := costs[1].seconds / costs[0].seconds)
        print(
            f"{whole:>10,} {shape:8}{path.stat().st_size / 1e6:5.0f} MB{costs[1].seconds:7.1f} s"
            f"{costs[1].peak_bytes / 1e9:6.2f} GB{growth:6.1f} times the time of a quarter",
            flush=True,
        )
    return int(most > MOST_GROWTH)


if __name__ == "__main__":
    sys.exit(main())
