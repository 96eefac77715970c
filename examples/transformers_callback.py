"""A callback for Hugging Face's Trainer that prints stepscope's summary of a few optimiser steps.

Copy the class, and train inside `with StepscopeCallback("traces") as callback:`. To try it on a
small job with a slow loader, run `python examples/transformers_callback.py [FOLDER]`.
"""

import atexit
import sys
import tempfile
import time
from contextlib import ExitStack
from typing import Any, Self

import torch
import transformers
from torch.profiler import profile, record_function
from transformers import TrainerCallback, TrainerControl, TrainerState

import stepscope


class StepscopeCallback(TrainerCallback):
    """Record `steps` optimiser steps of each `train`, after the first `skip`.

    Evaluation, a checkpoint or the end of an epoch ends the recording early, so that none of them
    is in a step. Rank 0 prints its summary. With a `folder`, every rank saves its trace there.
    """

    def __init__(self, folder: str | None = None, *, skip: int = 5, steps: int = 5) -> None:
        self.folder, self.skip, self.steps = folder, skip, steps
        self._profiler: profile | None = None
        self._step = ExitStack()
        self._training = self._recording = False
        atexit.register(self._stop_recording)  # Python crashes if it exits while PyTorch records

    # The Trainer tells no callback of an exception, so `with` has to stop the profiler then.
    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._training = False
        self._stop_recording()

    def on_train_begin(self, args: Any, state: TrainerState, *_: Any, **__: Any) -> None:
        self._stop_recording()  # auto_find_batch_size starts again after an exception
        self._training, self._prints = True, state.is_world_process_zero
        self._done, self._recorded = state.global_step, 0
        self._first = self._done + self.skip  # a resumed job has to warm up again

    # The Trainer fetches a step's batches before on_step_begin, so a step has to open earlier:
    # when the step, evaluation or checkpoint before it ends.
    def on_step_end(
        self, args: Any, state: TrainerState, control: TrainerControl, **_: Any
    ) -> None:
        self._step.close()
        self._done = state.global_step
        self._recorded += self._recording
        ends_epoch = state.epoch % 1 == 0
        if self._recorded >= self.steps or ends_epoch or _pauses(control):
            self._stop_recording()
        else:
            self._begin_step()

    def on_epoch_begin(self, args: Any, state: Any, control: TrainerControl, **_: Any) -> None:
        self._stop_recording()
        if self._training and not _pauses(control):
            self._begin_step()

    on_evaluate = on_save = on_epoch_begin

    # These can come unannounced, as from a later callback or a dataset with no length.
    def on_epoch_end(self, *_: Any, **__: Any) -> None:
        self._stop_recording()

    on_prediction_step = on_epoch_end

    def on_train_end(self, *_: Any, **__: Any) -> None:
        self.__exit__()
        if self._prints and self._recorded < self.steps:
            sys.stderr.write(
                f"stepscope recorded {self._recorded} of {self.steps} steps: evaluation, a "
                "checkpoint or the end of an epoch or of training came first. "
                "Try a different `skip`.\n"
            )

    def _begin_step(self) -> None:
        is_over = self._recorded and not self._recording
        if is_over or self._done < self._first - 1:
            return
        if self._profiler is None:
            # By default it records the GPU too. It warms up during the last skipped step.
            self._profiler = profile(record_shapes=True)
            self._profiler.prepare_trace()
        if self._done >= self._first:
            if not self._recording:
                self._profiler.start_trace()
                self._recording = True
            self._step.enter_context(record_function(f"ProfilerStep#{self._done}"))

    def _stop_recording(self) -> None:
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
            quiet = None if self._prints else lambda traces: None
            stepscope.trace_handler(self.folder, callback=quiet)(profiler)


def _pauses(control: TrainerControl) -> bool:
    """Whether something other than a training step comes next."""
    stops = control.should_epoch_stop or control.should_training_stop
    return stops or control.should_evaluate or control.should_save


def small_model() -> transformers.PreTrainedModel:
    config = transformers.LlamaConfig(
        vocab_size=256,
        hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=1,
        num_attention_heads=2,
    )
    return transformers.LlamaForCausalLM(config)


def slow_collate(rows: list[torch.Tensor]) -> dict[str, torch.Tensor]:
    time.sleep(0.02)  # stands for reading and tokenising
    return {"input_ids": torch.stack(rows), "labels": torch.stack(rows)}


if __name__ == "__main__":
    folder = sys.argv[1] if len(sys.argv) > 1 else None
    with tempfile.TemporaryDirectory() as output, StepscopeCallback(folder) as callback:
        arguments = transformers.TrainingArguments(
            output,
            max_steps=12,
            gradient_accumulation_steps=2,
            save_strategy="no",
            disable_tqdm=True,
            dataloader_pin_memory=torch.cuda.is_available(),
        )
        transformers.Trainer(
            small_model(),
            arguments,
            data_collator=slow_collate,
            train_dataset=list(torch.randint(256, (512, 32))),
            callbacks=[callback],
        ).train()
