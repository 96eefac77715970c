"""A job under `record` has the streams, signals, environment and status that it has without."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

COUNTS_SIGNALS = """
import signal, sys, time
received = []
signal.signal(int(sys.argv[1]), lambda *_: received.append(1))
print("ready", flush=True)
while not received:
    time.sleep(0.01)
time.sleep(1)
sys.exit(10 + len(received))
"""


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def recording(*words, flags=()):
    return [sys.executable, "-m", "stepscope", "record", *flags, "--", *map(str, words)]


def record(code, *words, flags=(), **options):
    command = recording(sys.executable, "-c", code, *words, flags=flags)
    return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)


def test_arguments_input_output_and_status_pass_through():
    code = "import sys; print(input().upper(), *sys.argv[1:]); sys.exit(5)"

    done = record(code, "--steps", "--help", "--plugin", "a b", input="batch\n")

    assert (done.returncode, done.stdout) == (5, "BATCH --steps --help --plugin a b\n")
    assert (
        done.stderr == "stepscope: nothing was recorded, as the program did not import PyTorch.\n"
    )
    assert list(Path("stepscope-traces").iterdir()) == []


def test_an_existing_sitecustomize_runs_and_the_path_and_environment_are_the_jobs(monkeypatch):
    Path("site").mkdir()
    Path("site/sitecustomize.py").write_text("print('customised')\nOWN = 1")
    monkeypatch.delenv("OPENBLAS_NUM_THREADS", raising=False)
    environment = {**os.environ, "PYTHONPATH": "site"}
    code = "import os, sys, sitecustomize as s; print(s.OWN, sys.path, 'OPENBLAS_NUM_THREADS' in os.environ)"  # noqa: E501
    alone = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)

    done = record(code, env=environment)

    assert alone.startswith("customised\n1")
    assert done.stdout == "customised\n" + alone  # the first is from stepscope's own Python


@pytest.mark.parametrize(
    ("number", "send"),
    [(signal.SIGINT, os.killpg), (signal.SIGTERM, os.kill), (signal.SIGUSR1, os.kill)],
)
def test_a_signal_reaches_the_job_once_whether_sent_to_us_or_to_the_group(number, send):
    command = recording(sys.executable, "-c", COUNTS_SIGNALS, int(number))
    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as running:
        assert running.stdout.readline() == b"ready\n"

        send(running.pid, number)

        assert running.wait(60) == 11


def test_a_job_that_a_signal_ends_has_the_status_that_a_shell_gives():
    assert record("import os; os.kill(os.getpid(), 9)").returncode == 137


def test_the_status_is_the_jobs_even_if_our_messages_are_lost():
    with Path("/dev/full").open("w") as full:
        assert subprocess.call(recording("sh", "-c", "exit 4"), stderr=full) == 4


def test_a_job_runs_even_if_the_folder_cannot_be_made(tmp_path):
    Path("taken").write_text("notes")

    done = record(
        "print('ran')", flags=["-o", "taken"], env={**os.environ, "TMPDIR": str(tmp_path)}
    )

    assert (done.returncode, done.stdout, Path("taken").read_text()) == (0, "ran\n", "notes")
    assert (
        f"cannot write in taken: File exists.\nstepscope: recording into {tmp_path}" in done.stderr
    )


def test_a_python_that_ignores_the_path_is_named_as_the_cause():
    done = subprocess.run(recording(sys.executable, "-I", "-c", ""), capture_output=True, text=True)

    assert "no Python process loaded the recorder" in done.stderr


def test_a_command_that_does_not_exist_exits_as_in_a_shell():
    done = subprocess.run(recording("train.py"), capture_output=True, text=True)

    assert done.returncode == 127
    assert "To run a script, write: python train.py" in done.stderr


def test_a_pytorch_that_we_cannot_wrap_still_imports():
    Path("torch.py").write_text("VERSION = 0")

    done = record("import torch; print(torch.VERSION)")

    assert (done.returncode, done.stdout) == (0, "0\n")
    assert "cannot record this process, which goes on: AttributeError" in done.stderr
