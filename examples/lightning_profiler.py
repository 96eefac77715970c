"""A Lightning profiler that prints stepscope's summary of a few optimiser steps.

Copy the class, and pass `Trainer(profiler=StepscopeProfiler("traces"))`. To try it on a small
job with a slow loader, run `python examples/lightning_profiler.py [FOLDER]`.
"""

import sys
import time
from contextlib import ExitStack

import lightning
import torch
from lightning.pytorch.profilers import Profiler
from lightning.pytorch.utilities import rank_zero_only
from torch.profiler import profile, record_function

import stepscope


class StepscopeProfiler(Profiler):
    """Record `steps` optimiser steps of each `fit`, after the first `skip`.

    Validation, a checkpoint or the end of an epoch ends the recording early, so that none of them
    is in a step. Rank 0 prints its summary. With a `folder`, every rank saves its trace there.
    """

    def __init__(self, folder: str | None = None, *, skip: int = 5, steps: int = 5) -> None:
        super().__init__()
        self.folder, self.skip, self.steps = folder, skip, steps
        self._profiler: profile | None = None
        self._step = ExitStack()
        self._labels: dict[str, ExitStack] = {}
        self._reset()

    def setup(self, stage: str, local_rank: int | None = None, log_dir: str | None = None) -> None:
        super().setup(stage, local_rank, log_dir)
        self._reset()

    def start(self, action_name: str) -> None:
        is_fetch = action_name.endswith(".train_dataloader_next")
        # A step opens before its first fetch, unless training_step fetches for itself.
        if is_fetch or action_name == "run_training_batch":
            if self._optimised:
                self._end_step()
            if not self._in_step:
                self._begin_step()
        elif action_name.endswith(".on_before_optimizer_step"):  # not while gradients accumulate
            self._optimised = True
        elif ".on_validation_" in action_name or action_name == "save_checkpoint":
            self._stop_recording()
        # These labels show the wait for any iterable, and the passes inside optimizer.step().
        if self._recording and (is_fetch or action_name.endswith((".training_step", ".backward"))):
            label = self._labels[action_name] = ExitStack()
            label.enter_context(record_function(f"[pl][profile]{action_name}"))

    def stop(self, action_name: str) -> None:
        if action_name in self._labels:
            self._labels.pop(action_name).close()
        if action_name == "run_training_epoch":  # called after an exception too
            self._stop_recording()

    def summary(self) -> str:
        """Lightning logs this at the end of `fit`."""
        if self._stage != "fit" or self._recorded >= self.steps:
            return ""
        return (
            f"stepscope recorded {self._recorded} of {self.steps} steps: validation, a checkpoint "
            "or the end of an epoch or of training came first. Try a different `skip`."
        )

    def _reset(self) -> None:
        self._done = self._recorded = 0
        self._in_step = self._optimised = self._recording = False

    def _begin_step(self) -> None:
        self._in_step = True
        is_over = self._recorded and not self._recording
        if is_over or self._done < self.skip - 1:
            return
        if self._profiler is None:
            # By default it records the GPU too. It warms up during the last skipped step.
            self._profiler = profile(record_shapes=True)
            self._profiler.prepare_trace()
        if self._done >= self.skip:
            if not self._recording:
                self._profiler.start_trace()
                self._recording = True
            self._step.enter_context(record_function(f"ProfilerStep#{self._done}"))

    def _end_step(self) -> None:
        self._step.close()
        self._in_step = self._optimised = False
        self._done += 1
        self._recorded += self._recording
        if self._recorded >= self.steps:
            self._stop_recording()

    def _stop_recording(self) -> None:
        if self._optimised:
            self._end_step()
        profiler, self._profiler = self._profiler, None
        if profiler is None:
            return
        if not self._recording:
            profiler.start_trace()  # PyTorch cannot stop from the warm-up
        self._recording = False
        profiler.stop_trace()
        self._step.close()  # a step still open at the stop is marked as incomplete
        if self._recorded:  # otherwise the next step tries again
            profiler.step_num = self._done  # names the sub-folder
            quiet = None if rank_zero_only.rank == 0 else lambda traces: None
            stepscope.trace_handler(self.folder, callback=quiet)(profiler)


class Model(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.layers = torch.nn.Sequential(
            torch.nn.Linear(256, 512), torch.nn.ReLU(), torch.nn.Linear(512, 256)
        )

    def training_step(self, batch: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.mse_loss(self.layers(batch), batch)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters())


def slow_collate(rows: list[torch.Tensor]) -> torch.Tensor:
    time.sleep(0.02)  # stands for reading and decoding
    return torch.stack(rows)


if __name__ == "__main__":
    trainer = lightning.Trainer(
        profiler=StepscopeProfiler(sys.argv[1] if len(sys.argv) > 1 else None),
        max_steps=12,
        accumulate_grad_batches=2,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
    )
    loader = torch.utils.data.DataLoader(torch.randn(4096, 256), 64, collate_fn=slow_collate)
    trainer.fit(Model(), loader)
