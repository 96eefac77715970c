"""Records real programs on the CPU, with a Python that has PyTorch and no stepscope."""

import re
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

import stepscope
from trace_file import column

PROGRAMS = Path(__file__).with_name("programs.py")
MS = 1_000_000


@pytest.fixture(scope="module")
def python(tmp_path_factory, torch):
    """It sees our packages' folder, but not the .pth files there that lead to stepscope."""
    folder = tmp_path_factory.mktemp("environment")
    venv.create(folder, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", vars={"base": folder}))
    (packages / "torch.pth").write_text(str(Path(torch.__file__).parents[1]))
    return folder / "bin" / "python"


class Recording:
    def __init__(self, folder, *words):
        self.folder = folder / "stepscope-traces"
        command = [sys.executable, "-m", "stepscope", "record", *map(str, words)]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=240)
        self.status, self.out = done.returncode, done.stdout
        self.err = " ".join(done.stderr.split())

    def table(self, name, **options):
        return stepscope.table(name, stepscope.load(self.folder), **options)

    def assert_has(self, steps, ranks=1):
        """Check the steps, and that the only warning is that a CPU has no device events."""
        traces = stepscope.load(self.folder)
        table, said = (stepscope.table(name, traces) for name in ("steps", "diagnostics"))
        assert table.groupby("rank")["step"].agg(list).tolist() == [list(steps)] * ranks
        assert table["complete"].all()
        assert set(said.loc[said["severity"] == "warning", "code"]) == {"no_device_events"}
        assert set(re.findall(r"! (\w+)", self.err)) == {"no_device_events"}

    def first_finding(self):
        return next(self.table("findings").itertuples())


@pytest.fixture
def record(python, tmp_path):
    return lambda program, *flags: Recording(tmp_path, *flags, "--", python, PROGRAMS, program)


def test_one_process_gives_its_slow_function_with_true_times(record):
    done = record("one_process")

    done.assert_has(range(5, 10))
    found = done.first_finding()
    assert (done.status, done.out) == (0, "trained\n")
    assert (found.code, found.gain_ns) == ("python", pytest.approx(100 * MS, rel=0.2))
    line = PROGRAMS.read_text().splitlines().index("def log_metrics(seconds=0.1):") + 1
    assert f"python: log_metrics at programs.py:{line} takes" in done.err
    assert "Next is count_tokens" in done.err
    assert done.table("steps")["duration_ns"].median() == pytest.approx(140 * MS, rel=0.2)
    assert re.search(r"Profiler .* ms with it, and .* ms without", done.err)
    (folder,) = done.folder.iterdir()
    assert done.err.endswith(f"Report stepscope report stepscope-traces/{folder.name}")
    assert sorted(one.name.split(".")[-3] for one in folder.iterdir()) == ["detail", "trace"]
    operators = done.table("operators", by_shape=True)
    assert column(operators, "input_shapes")["aten::addmm"] == "[[16], [1, 16], [16, 16], [], []]"
    assert column(done.table("modules"), "calls")["Sequential_0"] == 5


def test_two_ranks_under_torchrun_give_the_slow_loader_and_are_stopped(python, tmp_path):
    torchrun = [python, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    flags = ["--skip", 2, "--steps", 4, "--stop"]

    done = Recording(tmp_path, *flags, "--", *torchrun, PROGRAMS, "slow_loader_on_rank_1")

    done.assert_has(range(2, 6), ranks=2)
    first, second = done.table("findings").head(2).itertuples()
    assert {first.code, second.code} == {"straggler", "input"}
    assert (first.rank, first.gain_ns) == (1, pytest.approx(150 * MS, rel=0.2))
    assert "its input time is" in done.err
    assert (done.status, done.out) == (0, "")
    assert "Traceback" not in done.err


def test_micro_batches_and_two_optimisers_make_one_step(record):
    done = record("accumulation", "--skip", 1, "--steps", 3)

    done.assert_has(range(1, 4))
    found = done.first_finding()
    assert (found.code, found.gain_ns) == ("input", pytest.approx(4 * 30 * MS, rel=0.2))
    calls = column(done.table("annotations"), "calls")
    assert (calls["Optimizer.step#SGD.step"], calls["Optimizer.step#Adam.step"]) == (3, 3)


def test_inference_steps_by_its_model_and_keeps_its_exit_status(record):
    done = record("inference")

    done.assert_has(range(5, 10))
    found = done.first_finding()
    assert (found.code, found.gain_ns) == ("python", pytest.approx(100 * MS, rel=0.2))
    assert done.status == 7
    assert "by the calls of Sequential" in done.err
    assert "log_metrics" in done.err
    assert column(done.table("modules"), "calls")["Sequential_0"] == 5


def test_workers_are_no_ranks_and_their_queue_does_not_hide_a_slow_loader(record):
    done = record("loader_with_workers")

    # Two workers hold four batches, and deliver two at a time.
    done.assert_has(range(9, 15))
    found = done.first_finding()
    assert (found.code, found.gain_ns) == ("input", pytest.approx(100 * MS / 2, rel=0.2))
    assert "by the loader" in done.err


def test_spawned_ranks_all_wait_for_the_one_that_compiles_again(record):
    record("spawned", "--steps", 2).assert_has([9, 10], ranks=2)


def test_a_program_compiles_pickles_and_warns_as_it_does_unrecorded(record, python):
    alone = subprocess.run([python, PROGRAMS, "compiled"], capture_output=True, text=True)

    done = record("compiled", "--skip", 3, "--steps", 2)

    assert "unique_graphs" in alone.stdout
    assert done.out == alone.stdout
    assert done.err.count("Warning: said once") == alone.stderr.count("Warning: said once") > 0
    done.assert_has([3, 4])


def test_the_programs_own_profiler_has_its_way(record):
    done = record("own_profiler", "--skip", 0)

    assert (done.status, done.out) == (0, "2 products\n")
    assert "4 of 5 steps were recorded, as the program started a profiler of its own" in done.err
    done.assert_has(range(4))


def test_jobs_that_end_early_give_their_steps_and_keep_earlier_recordings(record):
    kept = {}
    for program, status in {"raises": 1, "terminated": 143, "exits_at_once": 3}.items():
        done = record(program, "--skip", 1, "--steps", 50)

        assert done.status == status
        assert "3 of 50 steps were recorded, as the program ended" in done.err
        assert set(re.findall(r"! (\w+)", done.err)) == {"no_device_events"}
        assert done.table("steps")["step"].tolist() == [1, 2, 3]
        assert "python: log_metrics" in done.err  # from samples alone
        assert "aten::sort" not in set(done.table("operators")["name"])
        assert all(file.read_bytes() == content for file, content in kept.items())
        kept = {file: file.read_bytes() for file in done.folder.glob("*/*")}
    assert len(kept) == 3


def test_a_job_goes_on_if_recording_fails(record):
    done = record("broken_profiler", "--skip", 1, "--steps", 2, "--stop")

    assert (done.status, done.out) == (0, "finished\n")
    assert "nothing was recorded, as recording failed: no room" in done.err
    assert list(done.folder.iterdir()) == []
