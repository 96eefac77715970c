"""Record small CUDA traces: a training loop, and pairs from before and after a fix.

    python examples/record_cuda.py FOLDER [NAME ...]

Needs PyTorch and an NVIDIA GPU. Each recording runs in a process of its own, so that
none inherits another's caches or profiler state.
"""

import multiprocessing
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from torch import nn
from torch.profiler import ProfilerActivity, profile
from torch.utils.data import DataLoader, Dataset

from recording import record, save, save_key_averages

Step = Callable[[], object]


class Images(Dataset[tuple[torch.Tensor, int]]):
    """Random images that each take `delay_s` to read, as from a slow disk."""

    def __init__(self, delay_s: float) -> None:
        self.delay_s = delay_s
        self.image = torch.randn(3, 128, 128)

    def __len__(self) -> int:
        return 100_000

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        time.sleep(self.delay_s)
        return self.image, index % 10


def convolutional_net() -> nn.Module:
    layers: list[nn.Module] = []
    for inputs, outputs in [(3, 128), (128, 256), (256, 256)]:
        layers += [nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(256, 10)).cuda()


def perceptron(width: int, depth: int) -> nn.Module:
    layers = [layer for _ in range(depth) for layer in (nn.Linear(width, width), nn.GELU())]
    return nn.Sequential(*layers).cuda()


def transformer_step() -> Step:
    block = nn.TransformerEncoderLayer(1024, 16, 4096, batch_first=True, norm_first=True)
    encoder = nn.TransformerEncoder(block, 2, enable_nested_tensor=False)
    model = nn.Sequential(nn.Embedding(8192, 1024), encoder, nn.Linear(1024, 8192)).cuda()
    optimizer = torch.optim.AdamW(model.parameters())
    tokens = torch.randint(8192, (32, 512)).pin_memory()

    def step() -> None:
        batch = tokens.cuda(non_blocking=True)
        with torch.profiler.record_function("forward"), torch.autocast("cuda", torch.bfloat16):
            loss = nn.functional.cross_entropy(model(batch).flatten(0, 1), batch.flatten())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        loss.item()

    return step


def loader_step(workers: int) -> Step:
    model = convolutional_net()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    batches = iter(DataLoader(Images(0.001), 32, num_workers=workers, pin_memory=workers > 0))

    def step() -> None:
        images, labels = (tensor.cuda(non_blocking=True) for tensor in next(batches))
        nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()
        optimizer.zero_grad()
        torch.cuda.synchronize()

    return step


def logging_step(item_in_loop: bool) -> Step:
    model = perceptron(1024, 2)
    batch = torch.randn(1024, 1024, device="cuda")

    @torch.no_grad()
    def step() -> float:
        losses = (model(batch).square().mean() for _ in range(16))
        if item_in_loop:
            return sum(loss.item() for loss in losses)
        return torch.stack(list(losses)).sum().item()

    return step


def decode_step(graph_capture: Path | None) -> Step:
    """Run many tiny kernels: one by one, or as a graph whose capture is saved too."""
    model = perceptron(256, 32).requires_grad_(False)
    batch = torch.randn(8, 256, device="cuda")
    run: Step = partial(model, batch)
    if graph_capture is not None:
        side_stream = torch.cuda.Stream()
        with torch.cuda.stream(side_stream):
            run()
        torch.cuda.synchronize()
        graph = torch.cuda.CUDAGraph()
        activities = [ProfilerActivity.CPU, ProfilerActivity.CUDA]
        with (
            profile(activities=activities, record_shapes=True) as capture,
            torch.cuda.graph(graph, stream=side_stream),
        ):
            run()
        save(capture, graph_capture)
        run = graph.replay

    def step() -> None:
        run()
        torch.cuda.synchronize()

    # A graph reads the weights by address, so they must outlive this function.
    step.keep_alive = (model, batch)
    return step


def precision_step(dtype: torch.dtype, compiled: bool = False) -> Step:
    model = perceptron(4096, 4).to(dtype)
    batch = torch.randn(4096, 4096, device="cuda", dtype=dtype)
    return training_step(torch.compile(model) if compiled else model, batch, rate=0.01)


def training_step(model: nn.Module, batch: torch.Tensor, rate: float = 0.001) -> Step:
    optimizer = torch.optim.SGD(model.parameters(), lr=rate)

    def step() -> None:
        model(batch).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        torch.cuda.synchronize()

    return step


class Attention(nn.Module):
    """Self-attention with 16 heads: one fused call, or two products and a softmax."""

    def __init__(self, fused: bool) -> None:
        super().__init__()
        self.fused = fused
        self.inputs, self.output = nn.Linear(1024, 3072), nn.Linear(1024, 1024)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        query, key, value = self.inputs(tokens).unflatten(-1, (3, 16, 64)).permute(2, 0, 3, 1, 4)
        if self.fused:
            mixed = nn.functional.scaled_dot_product_attention(query, key, value)
        else:
            mixed = (query @ key.transpose(-1, -2) / 8).softmax(-1) @ value
        return tokens + self.output(mixed.transpose(1, 2).flatten(2))


class GatedBlock(nn.Module):
    """An RMS norm and a gated perceptron, written out as chains of elementwise operators."""

    def __init__(self) -> None:
        super().__init__()
        self.scale = nn.Parameter(torch.ones(1024))
        self.up, self.down = nn.Linear(1024, 4096, bias=False), nn.Linear(2048, 1024, bias=False)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        wide = tokens.float()
        normed = wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)
        gate, value = self.up(self.scale * normed.to(tokens.dtype)).chunk(2, -1)
        return tokens + self.down(gate * torch.sigmoid(gate) * value)


def attention_step(fused: bool) -> Step:
    model = nn.Sequential(Attention(fused), Attention(fused)).to("cuda", torch.bfloat16)
    return training_step(model, torch.randn(8, 2048, 1024, device="cuda", dtype=torch.bfloat16))


def fusion_step(compiled: bool) -> Step:
    model = nn.Sequential(*(GatedBlock() for _ in range(3))).to("cuda", torch.bfloat16)
    batch = torch.randn(32768, 1024, device="cuda", dtype=torch.bfloat16)
    return training_step(torch.compile(model) if compiled else model, batch)


def layout_step(layout: torch.memory_format) -> Step:
    model = convolutional_net().to(torch.bfloat16, memory_format=layout)
    images = torch.randn(64, 3, 128, 128, device="cuda", dtype=torch.bfloat16)
    return training_step(model, images.contiguous(memory_format=layout))


def recordings(folder: Path) -> dict[str, Callable[[], Step]]:
    return {
        "train": transformer_step,
        "train_stack_memory": transformer_step,
        "loader_before": partial(loader_step, workers=0),
        "loader_after": partial(loader_step, workers=8),
        "item_before": partial(logging_step, item_in_loop=True),
        "item_after": partial(logging_step, item_in_loop=False),
        "graph_before": partial(decode_step, None),
        "graph_after": partial(decode_step, folder / "graph_capture.json.gz"),
        "precision_before": partial(precision_step, torch.float32),
        "precision_after": partial(precision_step, torch.bfloat16),
        "compiled": partial(precision_step, torch.bfloat16, compiled=True),
        "attention_before": partial(attention_step, fused=False),
        "attention_after": partial(attention_step, fused=True),
        "fusion_before": partial(fusion_step, compiled=False),
        "fusion_after": partial(fusion_step, compiled=True),
        "layout_before": partial(layout_step, torch.contiguous_format),
        "layout_after": partial(layout_step, torch.channels_last),
        # Its first step is the process's first. `layout_after` is the same program, warmed up.
        "cold_start": partial(layout_step, torch.channels_last),
    }


def record_one(name: str, folder: Path) -> None:
    multiprocessing.set_start_method("fork", force=True)  # for the loader's workers
    torch.manual_seed(0)
    step = recordings(folder)[name]()
    if name == "cold_start":
        record(step, folder / f"{name}.json.gz", warm_up=False, record_shapes=True)
        return
    for _ in range(10):
        step()
    started = time.perf_counter()
    for _ in range(50):
        step()
    print(f"{name}: {(time.perf_counter() - started) * 20:.3f} ms a step without the profiler")
    detailed = name == "train_stack_memory"
    profiler = record(
        step,
        folder / f"{name}.json.gz",
        steps=2 if detailed else 4,
        record_shapes=True,
        with_stack=detailed,
        profile_memory=detailed,
    )
    if name == "train":
        save_key_averages(profiler, folder / "train.key_averages.gz")


if __name__ == "__main__":
    destination = Path(sys.argv[1])
    failed = []
    for wanted in sys.argv[2:] or recordings(destination):
        process = multiprocessing.get_context("spawn").Process(
            target=record_one, args=(wanted, destination)
        )
        process.start()
        process.join()
        if process.exitcode:
            failed.append(wanted)
    sys.exit(f"not recorded: {', '.join(failed)}" if failed else 0)
