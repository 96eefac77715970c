"""Trains with the Lightning and Hugging Face recipes in `examples/`, and reads what they record."""

import logging
import re
import runpy
import sys
import time
from functools import cached_property
from importlib import import_module

import pytest

import stepscope
from places import ROOT

# The frameworks warn of much that is beside the point, such as a loader without workers.
pytestmark = [
    pytest.mark.torch,
    pytest.mark.filterwarnings("ignore", "error:stepscope skipped"),
]
torch = pytest.importorskip("torch")

SLEEP_NS = 20_000_000
PAUSE = "a pause in training"
HEADING = "Where the mean step's"


def pause():
    with torch.profiler.record_function(PAUSE):
        torch.ones(1)


class Rows(torch.utils.data.IterableDataset):
    """Rows whose number the trainer cannot know."""

    def __init__(self, rows):
        self.rows = rows

    def __iter__(self):
        return iter(self.rows)


class Job:
    """A small job in which a step takes two batches, and a batch takes `sleep_ns` to load."""

    def __init__(self, folder):
        self.folder, self.passes, self.fails_in_pass = folder / "traces", 0, None
        self.output, self.sleep_ns = folder / "output", 0

    def collate(self, rows):
        time.sleep(self.sleep_ns / 1e9)
        return torch.stack(rows)

    def count_pass(self, *_):
        self.passes += 1
        if self.passes == self.fails_in_pass:
            raise ArithmeticError("planted")

    @cached_property
    def traces(self):
        (file,) = self.folder.glob("step*/*")
        return stepscope.load(file.read_bytes())  # a path would be read again for each table

    def table(self, name):
        return stepscope.table(name, self.traces)

    def whole_steps(self):
        steps = self.table("steps")
        return steps["step"][steps["complete"]].tolist()

    def names(self):
        return set(self.traces[0].events["name"])


class LightningJob(Job):
    needs, example = "lightning", "lightning_profiler"

    def train(self, steps=6, batches=40, validate_every=None, save_every=None, sized=True, skip=2):
        rows = list(torch.randn(batches, 256))
        options = {"max_steps": steps}
        if validate_every:
            options["val_check_interval"] = int(2 * validate_every)
        if save_every:
            checkpoint = self.framework.pytorch.callbacks.ModelCheckpoint
            options["callbacks"] = checkpoint(self.output, every_n_train_steps=save_every)
        loader = torch.utils.data.DataLoader(rows if sized else Rows(rows), collate_fn=self.collate)
        self.fit(self.model(), loader, [rows[:1]] if validate_every else None, skip, **options)

    def model(self):
        class Model(self.recipe.Model):
            def validation_step(self, batch):
                pause()

            def on_save_checkpoint(self, checkpoint):
                pause()

        model = Model()
        model.layers.register_forward_hook(self.count_pass)
        return model

    def fit(self, model, loader, validation=None, skip=2, **options):
        usual = {
            "profiler": self.recipe.StepscopeProfiler(self.folder, skip=skip, steps=3),
            "accelerator": "cpu",
            "accumulate_grad_batches": 2,
            "default_root_dir": self.output,
            "logger": self.framework.pytorch.loggers.CSVLogger(self.output),
            "log_every_n_steps": 1,
            "enable_checkpointing": "callbacks" in options,
            "enable_model_summary": False,
            "enable_progress_bar": False,
        }
        # Lightning's own handler has the stderr of the test that imported it.
        log, handler = logging.getLogger("lightning.pytorch"), logging.StreamHandler()
        log.addHandler(handler)
        try:
            self.framework.Trainer(**usual | options).fit(model, loader, validation)
        finally:
            log.removeHandler(handler)


class TransformersJob(Job):
    needs, example = "transformers", "transformers_callback"

    def train(
        self,
        steps=6,
        batches=40,
        validate_every=None,
        save_every=None,
        sized=True,
        skip=2,
        later=(),
        resume=None,
    ):
        model, rows = self.recipe.small_model(), list(torch.randint(256, (batches, 8)))
        model.register_forward_hook(lambda *_: self.count_pass() if model.training else pause())
        model.register_state_dict_pre_hook(lambda *_: pause())
        arguments = self.framework.TrainingArguments(
            self.output,
            use_cpu=True,
            max_steps=steps,
            per_device_train_batch_size=1,
            per_device_eval_batch_size=1,
            gradient_accumulation_steps=2,
            logging_steps=1,
            eval_on_start=bool(validate_every),
            eval_strategy="steps" if validate_every else "no",
            eval_steps=validate_every,
            save_strategy="steps" if save_every else "no",
            save_steps=save_every or 500,
            disable_tqdm=True,
        )
        with self.recipe.StepscopeCallback(self.folder, skip=skip, steps=3) as callback:
            self.trainer = self.framework.Trainer(
                model,
                arguments,
                data_collator=lambda rows: dict.fromkeys(
                    ("input_ids", "labels"), self.collate(rows)
                ),
                train_dataset=rows if sized else Rows(rows),
                eval_dataset=rows[:2],
                callbacks=[callback, *later],
            )
            self.trainer.train(resume)


def job_of(kind, folder):
    job = kind(folder)
    job.framework = pytest.importorskip(kind.needs, reason=f"needs {kind.needs}")
    if kind is TransformersJob:
        pytest.importorskip("accelerate", reason="the Trainer needs accelerate")
    job.recipe = import_module(kind.example)
    return job


@pytest.fixture(params=[LightningJob, TransformersJob], ids=lambda kind: kind.needs)
def job(request, tmp_path):
    return job_of(request.param, tmp_path)


@pytest.fixture
def lightning_job(tmp_path):
    return job_of(LightningJob, tmp_path)


@pytest.fixture
def transformers_job(tmp_path):
    return job_of(TransformersJob, tmp_path)


@pytest.fixture(autouse=True)
def _no_profiler_is_left_running():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # the models are tiny, and threads fight on a busy machine
    yield
    torch.set_num_threads(threads)
    assert not torch.autograd._profiler_enabled()


def calls(job, name):
    """Count the events with this name in each step."""
    events = job.traces[0].events
    return events[events["name"].str.startswith(name)].groupby("step").size().to_dict()


def test_the_example_prints_a_summary_with_its_loaders_wait(job, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [job.example])

    runpy.run_path(str(ROOT / "examples" / f"{job.example}.py"), run_name="__main__")

    printed = capsys.readouterr().err
    assert printed.count(HEADING) == 1
    assert "Steps    5;" in printed
    assert float(re.search(r"  input .* ([\d.]+) ms ", printed)[1]) > 0.95 * 40
    assert "stepscope recorded" not in printed


def test_a_step_is_one_optimiser_step_with_the_wait_for_its_batches(job):
    job.sleep_ns = SLEEP_NS

    job.train()

    steps = job.table("steps")
    assert job.whole_steps() == steps["step"].tolist() == [2, 3, 4]
    assert calls(job, "Optimizer.step#") == {2: 1, 3: 1, 4: 1}
    assert calls(job, "enumerate(DataLoader)#") == {2: 2, 3: 2, 4: 2}
    assert steps["input_ns"].min() > 0.95 * 2 * SLEEP_NS
    # A busy machine stretches any part, so the upper bound is what the rest of the step leaves.
    phases = job.table("phases").query("phase != 'other'").groupby("step")["host_ns"]
    assert phases.size().tolist() == [3, 3, 3]
    assert (steps["input_ns"] <= steps["duration_ns"] - phases.sum().to_numpy()).all()


@pytest.mark.parametrize("interruption", ["validate_every", "save_every"])
def test_validation_or_a_checkpoint_ends_the_recording_and_says_so(job, interruption, capsys):
    job.train(**{interruption: 4})

    assert job.whole_steps() == job.table("steps")["step"].tolist() == [2, 3]
    assert PAUSE not in job.names()
    assert "stepscope recorded 2 of 3 steps" in capsys.readouterr().err


def test_a_job_that_validates_and_saves_after_every_step_still_gives_one(job):
    job.train(steps=4, validate_every=1, save_every=1)

    assert job.whole_steps() == [2]
    assert calls(job, "enumerate(DataLoader)#") == {2: 2}
    assert PAUSE not in job.names()


@pytest.mark.parametrize("sized", [True, False])
def test_the_end_of_an_epoch_is_no_step(job, sized):
    job.train(batches=8, sized=sized)

    assert job.whole_steps() == [2, 3]


@pytest.mark.parametrize("steps", [1, 2])  # before the warm-up, and in it
def test_a_job_that_ends_before_the_recording_says_so(job, steps, capsys):
    job.train(steps=steps)

    printed = capsys.readouterr().err
    assert "stepscope recorded 0 of 3 steps" in printed
    assert HEADING not in printed
    assert not job.folder.exists()


def test_a_job_that_ends_inside_the_recording_leaves_no_stub(job):
    job.train(steps=2, skip=0)

    assert job.whole_steps() == job.table("steps")["step"].tolist() == [0, 1]


def test_an_exception_stops_the_profiler_and_its_step_is_incomplete(job):
    job.fails_in_pass = 8  # the second batch of step 3

    with pytest.raises(ArithmeticError, match="planted"):
        job.train()

    assert job.table("steps")["step"].tolist() == [2, 3]
    assert job.whole_steps() == [2]


def test_a_fault_in_the_analysis_does_not_stop_the_job(job, monkeypatch):
    monkeypatch.setattr("stepscope.api.loading.summary", lambda traces: 1 / 0)

    with pytest.warns(RuntimeWarning, match="skipped a recording: ZeroDivisionError"):
        job.train()

    assert job.passes == 12
    assert job.whole_steps() == [2, 3, 4]


def test_a_later_rank_saves_its_trace_and_prints_nothing(job, monkeypatch, capsys):
    if job.needs == "lightning":
        monkeypatch.setattr(job.recipe, "rank_zero_only", type("Later", (), {"rank": 1}))
    else:
        monkeypatch.setattr(job.framework.Trainer, "is_world_process_zero", lambda self: False)

    job.train(steps=5)

    assert job.whole_steps() == [2, 3, 4]
    assert HEADING not in capsys.readouterr().err


def test_lightning_validation_between_the_batches_of_a_step_makes_it_incomplete(lightning_job):
    lightning_job.train(validate_every=3.5)

    assert lightning_job.table("steps")["step"].tolist() == [2, 3]
    assert lightning_job.whole_steps() == [2]
    assert PAUSE not in lightning_job.names()


def test_lightning_shows_the_wait_for_a_plain_iterable_as_input(lightning_job):
    lightning_job.sleep_ns = SLEEP_NS
    batches = (lightning_job.collate([row]) for row in torch.randn(40, 256))

    lightning_job.fit(lightning_job.model(), batches, max_steps=6)

    assert lightning_job.table("steps")["input_ns"].min() > 0.95 * 2 * SLEEP_NS


def test_lightning_tells_the_passes_in_the_optimisers_closure_from_the_optimiser(lightning_job):
    model = lightning_job.model()
    # Each of a step's two passes has this one slow operator, and the second is in the closure.
    slow = torch.library.custom_op("recipes::slow", mutates_args=(), schema="(Tensor x) -> ()")(
        lambda x: time.sleep(SLEEP_NS / 1e9)
    )
    model.layers.register_forward_pre_hook(lambda _, inputs: slow(*inputs))
    model.on_after_backward = lambda: time.sleep(SLEEP_NS / 1e9)  # as DDP waits for gradients

    lightning_job.fit(model, iter(torch.randn(40, 256)), max_steps=6)

    least_ns = lightning_job.table("phases").groupby("phase")["host_ns"].min()
    assert least_ns["forward"] > 0.95 * 2 * SLEEP_NS
    assert least_ns["backward"] > 0.95 * SLEEP_NS


def test_lightning_takes_a_batch_with_two_manual_optimisers_as_one_step(lightning_job):
    class Model(lightning_job.recipe.Model):
        def configure_optimizers(self):
            return [torch.optim.SGD(self.layers[at].parameters()) for at in (0, 2)]

        def training_step(self, batch):
            self.manual_backward(super().training_step(batch))
            for optimiser in self.optimizers():
                optimiser.step()

    model = Model()
    model.automatic_optimization = False

    lightning_job.fit(model, iter(torch.randn(6, 256)), accumulate_grad_batches=1, max_epochs=1)

    assert calls(lightning_job, "Optimizer.step#") == {2: 2, 3: 2, 4: 2}


@pytest.mark.parametrize("flag", ["should_evaluate", "should_save", "should_training_stop"])
def test_what_a_later_callback_asks_of_the_trainer_is_in_no_whole_step(transformers_job, flag):
    class Later(transformers_job.framework.TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            setattr(control, flag, state.global_step == 4 or getattr(control, flag))

    transformers_job.train(later=[Later()])

    assert transformers_job.whole_steps() == [2, 3]
    if flag == "should_evaluate":  # only the first of its two batches is recorded
        assert calls(transformers_job, PAUSE) == {4: 1}


def test_a_resumed_trainer_skips_steps_again(transformers_job):
    transformers_job.train(steps=2, save_every=2)

    transformers_job.train(steps=7, resume=True)

    assert transformers_job.whole_steps() == [4, 5, 6]


def test_evaluation_after_a_failed_training_starts_no_profiler(transformers_job):
    transformers_job.fails_in_pass = 3
    with pytest.raises(ArithmeticError):
        transformers_job.train(skip=1)

    transformers_job.trainer.evaluate()

    assert not torch.autograd._profiler_enabled()
