"""Builds the benchmarks' large inputs from small seeds. The default seeds are in the repository."""

import argparse
import gzip
import math
import re
from functools import partial
from pathlib import Path
from typing import NamedTuple

from measuring import HERE, WORK, prepared
from repeat_nsight import repeat_nsight
from repeat_trace import repeat
from simulated_nsight import simulate_nsight

RECORDINGS = HERE.parent / "tests" / "data" / "recordings"
TRACE_SEED = HERE.parent / "plugins" / "cuda" / "src" / "stepscope_cuda" / "train.json.gz"
XPLANE_SEED = RECORDINGS / "h100" / "jax_no_graphs.xplane.pb"
JOB_SEED = RECORDINGS / "gloo" / "balanced"


class Seeds(NamedTuple):
    """What each input repeats. With none for Nsight Systems, a simulated export is."""

    trace: Path = TRACE_SEED
    xplane: Path = XPLANE_SEED
    nsight: Path | None = None
    job: Path = JOB_SEED

    @classmethod
    def in_folder(cls, traces: Path) -> "Seeds":
        """Return the seeds among the reference traces."""
        return cls(
            traces / "cuda" / "v100_ddp_54mb.json.gz",
            traces / "xplane" / "tf2_v100.xplane.pb",
            traces / "nsys" / "h100_two_gpus.sqlite",
            traces / "cuda" / "dlrm_8_ranks",
        )


def add_trace_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "seed",
        type=Path,
        nargs="?",
        default=TRACE_SEED,
        help="the gzipped PyTorch trace to repeat (default: the CUDA plugin's sample)",
    )
    parser.add_argument(
        "--megabytes", type=int, default=1000, help="the size to repeat it to (default: 1000)"
    )


def add_job_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "job",
        type=Path,
        nargs="?",
        default=JOB_SEED,
        help="a folder with one .json.gz for each rank (default: a recording of three CPU ranks)",
    )


def build_trace(seed: Path, megabytes: float, times: int = 1) -> Path:
    """Return a plain trace with enough copies of the seed for that size, or `times` as many.

    Each has a folder of its own, as HolisticTraceAnalysis reads all that a folder has.
    """
    copies = times * math.ceil(megabytes * 10**6 / _unpacked_bytes(seed))
    folder = WORK / f"{seed.name.partition('.')[0]}_x{copies}"
    return prepared(folder / "trace.json", partial(repeat, seed, times=copies))


def _unpacked_bytes(path: Path) -> int:
    # Not all at once, since the peak memory of this process counts for the commands it starts.
    with gzip.open(path) as file:
        return sum(map(len, iter(partial(file.read, 1 << 20), b"")))


def build_xplane(seed: Path, megabytes: float) -> Path:
    write = partial(_repeat_xplane, seed, round(megabytes * 10**6))
    return prepared(WORK / f"{megabytes:g}mb_{seed.name}", write)


def _repeat_xplane(seed: Path, least_bytes: int, output: Path) -> None:
    from repeat_xplane import repeat_xplane  # it imports pandas, so only in the child process

    repeat_xplane(seed, output, least_bytes)


def build_nsight(seed: Path | None, megabytes: float) -> Path:
    seed = seed or prepared(WORK / "simulated.sqlite", simulate_nsight)
    write = partial(repeat_nsight, seed, least_bytes=round(megabytes * 10**6))
    return prepared(WORK / f"{megabytes:g}mb_{seed.name}", write)


def build_job(seed: Path, size: int) -> Path:
    """Return a folder of `size` ranks, which repeat those of the seed folder under new numbers."""
    ranks, folder = sorted(seed.glob("*.json.gz")), WORK / f"{seed.name}_as_{size}"
    if not ranks:
        raise SystemExit(f"{seed} has no .json.gz file")
    for rank in range(size):
        write = partial(write_rank, ranks[rank % len(ranks)], rank, size)
        prepared(folder / f"rank{rank}.json.gz", write)
    return folder


def write_rank(seed: Path, rank: int, size: int, path: Path) -> None:
    """Write the seed as another rank of a larger job, whose first process group has every rank."""
    text = gzip.decompress(seed.read_bytes())
    values = {"rank": rank, "world_size": size, "pg_size": size, "ranks": list(range(size))}
    for key, value in values.items():
        old = rf'"{key}":\s*(\d+|\[[\d, ]*\])'
        text = re.sub(old.encode(), f'"{key}": {value}'.encode(), text, count=1)
    path.write_bytes(gzip.compress(text, compresslevel=3))
