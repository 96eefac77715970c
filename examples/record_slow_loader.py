"""Record the demo's trace: CPU training that waits for a slow data loader.

python examples/record_slow_loader.py core/src/stepscope/samples/slow_loader.json.gz
"""

import sys
import time
from pathlib import Path

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

from recording import record

BATCH = 32
READ_TIME_S = 0.003


class SlowImages(Dataset[tuple[torch.Tensor, int]]):
    def __init__(self) -> None:
        self.image = torch.randn(3, 32, 32)

    def __len__(self) -> int:
        return 10_000

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        time.sleep(READ_TIME_S)
        return self.image, index % 10


def main(output: Path) -> None:
    torch.manual_seed(0)
    layers: list[nn.Module] = []
    for inputs, outputs in [(3, 16), (16, 32)]:
        layers += [nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU()]
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 10))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    batches = iter(DataLoader(SlowImages(), BATCH))

    def step() -> None:
        images, labels = next(batches)
        nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()
        optimizer.zero_grad()

    record(step, output, steps=5, record_shapes=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
