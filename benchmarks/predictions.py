"""Sets predicted against measured gain for every real before-and-after pair.

    python benchmarks/predictions.py [REFERENCE_TRACES]

It prints the tables of docs/reference/accuracy.md. Without the reference traces it leaves out
their pairs.
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import stepscope

RECORDINGS = Path(__file__).parents[1] / "tests" / "data" / "recordings"


class Pair(NamedTuple):
    fix: str
    before: str
    after: str
    scale: str | tuple[str, ...]
    on_rank: int | None = None


SLOW_LOADER, SLOW_OPERATOR = "pairs/slow_loader.json.gz", "pairs/slow_operator.json.gz"
NEITHER, WORKERS = "pairs/fast_loader.json.gz", "pairs/loader_with_workers.json.gz"
HALVED = "pairs/operator_halved.json.gz"
# These fixes do just what their scale says.
WITH_A_KNOWN_EFFECT = (
    Pair("A loader's reads take no time", SLOW_LOADER, NEITHER, "input=0"),
    Pair("That loader gets four workers", SLOW_LOADER, WORKERS, "input=0"),
    Pair("A slow operator is taken out", SLOW_OPERATOR, NEITHER, "name:look_up=0"),
    Pair(
        "One of three ranks loses its slow loader",
        "gloo/slow_loader",
        "gloo/balanced",
        "input=0",
        1,
    ),
)
OWN = (
    *WITH_A_KNOWN_EFFECT,
    Pair("The slow operator gets half the data", SLOW_OPERATOR, HALVED, "name:look_up=0.5"),
    Pair("One of two ranks loses it", "pairs/slow_rank", "pairs/even_ranks", "name:look_up=0", 1),
)
RESNET = "cuda/resnet50_workers0.json.gz", "cuda/resnet50_workers4.json.gz"
REFERENCE = (Pair("ResNet-50 on a V100 gets four workers", *RESNET, "input=0"),)


class Advised(NamedTuple):
    """A fix that a finding advises. `drifts` is an operator whose change is no part of the gain."""

    fix: str
    code: str
    before: str
    after: str
    drifts: str = ""


def _on_h100(name: str, fix: str, code: str) -> Advised:
    return Advised(fix, code, f"h100/{name}_before.json.gz", f"h100/{name}_after.json.gz")


def _on_cpu(fix: str, code: str, before: str, after: str, drifts: str = "") -> Advised:
    return Advised(fix, code, f"../workloads/cpu/{before}", f"../workloads/cpu/{after}", drifts)


ADVISED = (
    _on_h100("loader", "A slow loader gets eight workers", "input"),
    _on_h100("item", "`.item()` is called once and not 16 times", "host_sync"),
    _on_h100("graph", "64 small kernels become a CUDA graph", "launch_bound"),
    _on_h100("precision", "FP32 becomes BF16", "precision"),
)
BOTH, NO_PYTHON, NO_SORT = (f"slow_host_{one}.json.gz" for one in ("both", "no_python", "no_sort"))
ADVISED_REFERENCE = (
    _on_cpu("Three stages are evened out", "pipeline_imbalance", "gpipe_uneven", "gpipe_even"),
    _on_cpu("An FSDP rank becomes as fast as the rest", "straggler", "fsdp_slow_rank", "fsdp_even"),
    _on_cpu("A logging function no longer sleeps", "python", BOTH, NO_PYTHON, "aten::sort"),
    _on_cpu("A sort is taken out", "slow_operator", BOTH, NO_SORT),
)


def steps_of(pair: Pair, folder: Path) -> tuple[float, float, float]:
    """Return the mean step before the fix, as predicted, and after the fix."""
    before, after = (stepscope.load(folder / name) for name in (pair.before, pair.after))
    replayed = stepscope.table("whatif", before, scale=pair.scale, on_rank=pair.on_rank)
    after_ns = stepscope.table("steps", after)["duration_ns"].mean()
    return replayed["measured_ns"].mean(), replayed["predicted_ns"].mean(), after_ns


def rows(pairs: tuple[Pair, ...], folder: Path) -> Iterator[str]:
    for pair in pairs:
        before_ns, predicted_ns, after_ns = steps_of(pair, folder)
        gains = before_ns - predicted_ns, before_ns - after_ns
        flags = pair.scale if isinstance(pair.scale, str) else " --scale ".join(pair.scale)
        flags += "" if pair.on_rank is None else f" --on-rank {pair.on_rank}"
        times = " | ".join(f"{time_ns / 1e6:.1f} ms" for time_ns in (before_ns, *gains))
        yield f"| {pair.fix} | `{flags}` | {times} | {gains[0] / gains[1] - 1:+.1%} |"


def _host_ns(traces: stepscope.TraceCollection, name: str) -> float:
    """Return an operator's or annotation's time in the mean step."""
    operators = stepscope.table("operators", traces)
    total_ns = operators.loc[operators["name"] == name, "host_total_ns"].sum()
    return float(total_ns / len(stepscope.table("steps", traces)))


def advised_gain(pair: Advised, folder: Path) -> tuple[float, float, float]:
    """Return the mean step before the fix, the finding's gain, and the measured one."""
    runs = [stepscope.load(folder / name) for name in (pair.before, pair.after)]
    before_ns, after_ns = (stepscope.table("steps", run)["duration_ns"].mean() for run in runs)
    drift_ns = _host_ns(runs[0], pair.drifts) - _host_ns(runs[1], pair.drifts) if pair.drifts else 0
    gains = stepscope.table("findings", runs[0]).set_index("code")["gain_ns"]
    return before_ns, gains[pair.code], before_ns - after_ns - drift_ns


def advised_row(pair: Advised, times_ns: tuple[float, float, float]) -> str:
    times = " | ".join(f"{time_ns / 1e6:.2f} ms" for time_ns in times_ns)
    return f"| {pair.fix} | `{pair.code}` | {times} | {times_ns[1] / times_ns[2] - 1:+.1%} |"


def _slowdown(pair: Pair, folder: Path, name: str) -> float:
    """Return how many times as long rank 0 took after the fix, in the operators that it kept.

    Those are the operators that match `name`, and are called as often as before.
    """
    before, after = (
        stepscope.table("operators", stepscope.load(folder / run), rank=0).set_index("name")
        for run in (pair.before, pair.after)
    )
    is_kept = before["calls"] == after["calls"].reindex(before.index)
    kept = before.index[is_kept & before.index.str.contains(name)]
    time = "host_total_ns" if len(kept) == 1 else "host_self_ns"
    return float(after.loc[kept, time].sum() / before.loc[kept, time].sum())


def hindsight_rows(references: Path) -> Iterator[str]:
    """Replay each miss again, with the one factor that only its second trace shows."""
    *_, halved, two_ranks = OWN
    host = ("input=0", "host_compute={}", "host_prepare={}", "other={}")
    for pair, folder, name, scales in (
        (halved, RECORDINGS, "^look_up$", ("name:look_up={}",)),
        (two_ranks, RECORDINGS, "^aten::", ("name:look_up=0@1", "host_compute={}@0")),
        (*REFERENCE, references, "^aten::|Launch", host),
    ):
        factor = _slowdown(pair, folder, name)
        known = pair._replace(scale=tuple(one.format(factor) for one in scales), on_rank=None)
        before_ns, predicted_ns, after_ns = steps_of(known, folder)
        gains = (f"{(before_ns - one) / 1e6:.1f} ms" for one in (predicted_ns, after_ns))
        yield f"| {pair.fix} | {factor:.2f} | {' | '.join(gains)} |"


if __name__ == "__main__":
    references = [Path(one) for one in sys.argv[1:]]
    print("| Fix | `--scale` | Step before | Predicted gain | Measured gain | Error |")
    print("|---|---|--:|--:|--:|--:|")
    print(*rows(OWN, RECORDINGS), sep="\n")
    for traces in references:
        print(*rows(REFERENCE, traces), sep="\n")
    print("\n| Fix | Finding | Step before | Predicted gain | Measured gain | Error |")
    print("|---|---|--:|--:|--:|--:|")
    for pairs, folder in [(ADVISED, RECORDINGS), *((ADVISED_REFERENCE, one) for one in references)]:
        print(*(advised_row(pair, advised_gain(pair, folder)) for pair in pairs), sep="\n")
    for traces in references:
        print("\n| Miss | Factor | Predicted with it | Measured gain |\n|---|--:|--:|--:|")
        print(*hindsight_rows(traces), sep="\n")
