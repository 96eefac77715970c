"""Record CPU training before and after a fix, to check predicted gains against.

python examples/record_pairs.py tests/data/recordings/pairs

All work is real compute, but for the loader's reads. Run it on an idle machine with two cores.
"""

import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
import torch.distributed as dist
import torch.multiprocessing
from torch import nn
from torch.profiler import record_function
from torch.utils.data import DataLoader, Dataset

from recording import record

STEPS, RANKS = 8, 2
BATCH, WIDTH = 256, 1024
READ_TIME_S = 0.06


class Batches(Dataset[torch.Tensor]):
    def __init__(self, read_time_s: float) -> None:
        self.read_time_s, self.batch = read_time_s, torch.randn(BATCH, WIDTH)

    def __len__(self) -> int:
        return 100

    def __getitem__(self, index: int) -> torch.Tensor:
        time.sleep(self.read_time_s)
        return self.batch


def training(
    read_time_s: float = 0, workers: int = 0, neighbours: int = 0, parallel: bool = False
) -> Callable[[], None]:
    """`neighbours` is the size of a table in which each step looks up its nearest rows."""
    torch.manual_seed(0)
    model: nn.Module = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH))
    model = nn.parallel.DistributedDataParallel(model, bucket_cap_mb=2) if parallel else model
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    batches = iter(DataLoader(Batches(read_time_s), batch_size=None, num_workers=workers))
    table = torch.randn(neighbours, WIDTH)

    def step() -> None:
        batch = next(batches)
        if neighbours:
            with record_function("look_up"):
                torch.cdist(batch, table).argmin(dim=1)
        model(batch).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


ALONE = {
    "slow_loader": {"read_time_s": READ_TIME_S},
    "loader_with_workers": {"read_time_s": READ_TIME_S, "workers": 4},
    "fast_loader": {},
    "slow_operator": {"neighbours": 6000},
    "operator_halved": {"neighbours": 3000},
}
# The neighbours of rank 1.
JOBS = {"slow_rank": 6000, "even_ranks": 0}


def run_rank(rank: int, job: str, meeting_place: Path, output: Path) -> None:
    torch.set_num_threads(1)
    dist.init_process_group("gloo", meeting_place.as_uri(), world_size=RANKS, rank=rank)
    step = training(neighbours=JOBS[job] * rank, parallel=True)
    record(step, output / job / f"rank{rank}.json.gz", STEPS)
    dist.barrier()
    dist.destroy_process_group()


def main(output: Path) -> None:
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    torch.set_num_threads(1)
    for name, options in ALONE.items():
        record(training(**options), output / f"{name}.json.gz", STEPS)
    for job in JOBS:
        with tempfile.TemporaryDirectory() as folder:
            torch.multiprocessing.spawn(run_rank, (job, Path(folder, "store"), output), RANKS)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
