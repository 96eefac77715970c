"""PyTorch programs with planted causes, which know nothing of stepscope. Name one to run it."""

import importlib.util
import os
import pickle
import signal
import sys
import time
import warnings

import cloudpickle
import torch
from torch import distributed, nn
from torch.profiler import record_function
from torch.utils.data import DataLoader, Dataset

X = torch.ones(4, 16)


class Samples(Dataset):
    def __init__(self, count, seconds=0.0):
        self.count, self.seconds, self.transform = count, seconds, nn.Identity()

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        time.sleep(self.seconds)
        return self.transform(X[0])


def network():
    return nn.Sequential(nn.Linear(16, 16), nn.ReLU(), nn.Linear(16, 16))


def sgd(model):
    return torch.optim.SGD(model.parameters(), lr=1e-3)


def log_metrics(seconds=0.1):
    time.sleep(seconds)


def double(number):
    return 2 * number


def count_tokens():
    """Take 40 ms, in so many calls that recording them takes several times as long."""
    start = time.perf_counter()
    for number in range(100_000):
        double(number)
    time.sleep(max(0.04 - (time.perf_counter() - start), 0))


def one_process():
    model = network()
    optimiser = sgd(model)
    for step, batch in enumerate(DataLoader(Samples(18))):
        with record_function("iteration"):
            model(batch).sum().backward()
            with record_function("update"):
                optimiser.step()
            log_metrics(0.3 if step < 2 else 0.1)
            count_tokens()
    print("trained")


def slow_loader_on_rank_1():
    distributed.init_process_group("gloo")
    model = nn.parallel.DistributedDataParallel(network())
    optimiser = sgd(model)
    for batch in DataLoader(Samples(10**6, 0.15 * distributed.get_rank())):
        model(batch).sum().backward()
        optimiser.step()
    print("trained")


def accumulation():
    first, second = network(), network()
    optimisers = sgd(first), torch.optim.Adam(second.parameters())
    for number, batch in enumerate(DataLoader(Samples(48, 0.03))):
        second(first(batch)).sum().backward()
        if number % 4 == 3:
            for optimiser in optimisers:
                optimiser.step()
                optimiser.zero_grad()


def inference():
    model, head = network().eval(), nn.Linear(16, 2)
    with torch.inference_mode():
        for _ in range(18):
            nn.Softmax(-1)(head(model(X)))
            log_metrics()
    sys.exit(7)


def loader_with_workers():
    model = network()
    with torch.no_grad():
        for batch in DataLoader(Samples(32, 0.1), num_workers=2):
            model(batch)
            model(batch)


def _rank(rank, store):
    distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    model = network()
    stem = torch.compile(nn.Linear(16, 16), backend="eager", dynamic=False)
    with torch.no_grad():
        for step in range(16):
            # Only rank 1 compiles again, in the last step before the recording was to begin.
            model(stem(X[: 3 if rank and step >= 4 else 4]))
            distributed.all_reduce(X.clone())
    distributed.destroy_process_group()


def spawned():
    torch.multiprocessing.spawn(_rank, (os.path.abspath("store"),), nprocs=2)  # noqa: PTH100


def compiled():
    model = network()
    optimiser, whole = sgd(model), torch.compile(model, backend="eager", fullgraph=True)

    @torch.compile(backend="eager")
    def step(batch):
        whole(batch).sum().backward()
        optimiser.step()

    for _ in range(16):
        step(X)
        warnings.warn("said once", stacklevel=1)
    torch.compiler.disable(torch.compile(step, backend="eager"))(X)

    class Own(torch.optim.Optimizer):
        def step(self):
            return "stepped"

    print(pickle.loads(cloudpickle.dumps(Own(model.parameters(), {}))).step())
    print(dict(torch._dynamo.utils.counters["stats"]), dict(torch._dynamo.utils.counters["frames"]))


def infer(steps):
    model = network()
    for _ in range(steps):
        model(X)
        log_metrics(0.05)
    return model


def own_profiler():
    model = infer(4)
    with torch.profiler.profile() as profiler:
        model(X)
    print(sum(event.name == "aten::addmm" for event in profiler.events()), "products")


def raises():
    infer(4)
    torch.sort(X)
    raise ValueError("the loss is nan")


def terminated():
    infer(4)
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(60)


def exits_at_once():
    infer(4)
    os._exit(3)


def broken_profiler():
    def refuse(*_):
        raise OSError("no room")

    torch.profiler.profile.export_chrome_trace = refuse
    infer(8)
    print("finished")


if __name__ == "__main__":
    assert importlib.util.find_spec("stepscope") is None
    torch.set_num_threads(1)
    globals()[sys.argv[1]]()
