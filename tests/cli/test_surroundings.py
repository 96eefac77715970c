"""Full disks, closed pipes, signals and lack of memory."""

import errno
import os
import resource
import signal
import subprocess
import sys
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager, suppress

import pytest

from stepscope.cli import inputs
from stepscope.hooks.blame import blaming
from stepscope.pipeline import stages
from stepscope.support.processes import ProcessPool

STEPSCOPE = [sys.executable, "-m", "stepscope"]
# Workers that are busy for good, and have temporary files, while an output is half written.
BUSY = """
import os, sys, tempfile, time
from pathlib import Path
from stepscope.cli.process import run_interruptibly
from stepscope.output.files import replacing
from stepscope.support.processes import ProcessPool, run_as_the_command

def work():
    with tempfile.TemporaryDirectory():
        os.write(1, b"busy\\n")
        time.sleep(600)

def run():
    with ProcessPool(2) as pool, replacing(Path("out.csv")):
        for future in [pool.submit(work) for _ in range(3)]:
            future.result()

if __name__ == "__main__":
    run_as_the_command(owns_the_process=sys.argv[1] == "forks")
    sys.exit(run_interruptibly(run))
"""
SWALLOWING = """
import signal, sys, time
from stepscope.cli.process import run_interruptibly

class Finalised:
    def __del__(self):
        signal.raise_signal(signal.SIGINT)

def run():
    Finalised()
    try:
        time.sleep(600)
    except KeyboardInterrupt:
        signal.raise_signal(signal.SIGINT)
        print("cleaned up")
        raise ImportError("as an extension module may") from None

sys.exit(run_interruptibly(run))
"""


@pytest.fixture
def path(file):
    file.run("aten::mm", 0, 10, "gemm", 20, 30)
    return file.write()


@contextmanager
def started(command, **streams):
    """Its output ends only when all the processes that it started have ended too."""
    with subprocess.Popen(
        command,
        **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **streams},
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def outcome(process):
    out, err = process.communicate(timeout=60)
    return process.returncode, out, err


@pytest.fixture
def closed_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    yield writer
    os.close(writer)


@contextmanager
def no_room():
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize(
    ("name", "output"),
    [
        *(("kernels", f"out.{ending}") for ending in ("txt", "parquet")),
        *(("export", f"out.{ending}") for ending in ("json.gz", "xplane.pb", "parquet")),
        ("report", "out.html"),
    ],
)
def test_a_full_disk_leaves_the_old_output(command, path, tmp_path, monkeypatch, name, output):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / output).write_text("old")

    with no_room():
        result = command(name, path, "-o", tmp_path / output)

    assert result.status == 2
    assert result.err == f"error: {tmp_path / output}: cannot write it: File too large.\n"
    assert sorted(os.listdir(tmp_path)) == [output, path.name]  # noqa: PTH208
    assert (tmp_path / output).read_text() == "old"


@pytest.mark.parametrize("folder", [".", "new/plugin"])
def test_a_full_disk_leaves_no_part_of_a_new_plugin(command, tmp_path, monkeypatch, folder):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    with no_room():
        result = command("new-plugin", "acme", "-o", tmp_path / folder)

    assert (result.status, list(tmp_path.iterdir())) == (2, [])
    assert "cannot write there: File too large" in result.err


def test_a_full_temporary_folder_is_explained(command, path, monkeypatch):
    def load(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(inputs, "load", load)

    result = command("kernels", path)

    assert result.status == 2
    assert "TMPDIR" in result.err


def test_lack_of_memory_is_explained_and_blamed_on_no_plugin(command, path, monkeypatch):
    def classify(*_, **__):
        with blaming("acme", "a hook"):
            raise MemoryError

    monkeypatch.setattr(stages, "classify", classify)

    result = command("kernels", path)

    assert result.status == 2
    assert result.err.startswith("error: out of memory.")


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_a_full_disk_behind_stdout_is_an_error():
    message = b"error: cannot write to standard output: No space left on device.\n"

    with (
        open("/dev/full", "wb") as full,  # noqa: PTH123
        started([*STEPSCOPE, "--version"], stdout=full) as process,
    ):
        assert outcome(process) == (2, None, message)


def test_a_closed_stdout_ends_the_command_quietly(path, closed_pipe):
    with started([*STEPSCOPE, "kernels", path], stdout=closed_pipe) as process:
        assert outcome(process) == (141, None, b"")


def test_a_closed_stderr_is_no_failed_gate_and_no_bad_usage(closed_pipe):
    with started([*STEPSCOPE, "summary"], stderr=closed_pipe) as process:
        assert outcome(process) == (141, b"", None)


def test_a_closed_pipe_as_the_output_file_ends_the_command_quietly(command, path, closed_pipe):
    assert command("kernels", path, "-o", f"/dev/fd/{closed_pipe}") == (141, b"", "")


def test_ctrl_c_while_reading_ends_the_command_quietly(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")

    with started([*STEPSCOPE, "kernels", pipe]) as process, pipe.open("wb"):
        os.killpg(process.pid, signal.SIGINT)

        assert outcome(process) == (130, b"", b"")


def test_ctrl_c_gets_past_code_that_swallows_it_and_a_second_spares_the_cleaning_up():
    with started([sys.executable, "-c", SWALLOWING]) as process:
        assert outcome(process) == (130, b"cleaned up\n", b"")


@pytest.mark.parametrize(
    ("send", "number", "status"),
    [
        (os.killpg, signal.SIGINT, 130),
        (os.kill, signal.SIGINT, 130),
        (os.kill, signal.SIGTERM, 143),
        (os.kill, signal.SIGKILL, -9),
    ],
)
@pytest.mark.parametrize("workers", ["forks", "interpreters"])
def test_busy_workers_end_with_their_parent(tmp_path, monkeypatch, send, number, status, workers):
    (tmp_path / "busy.py").write_text(BUSY)
    (folder := tmp_path / "work").mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))

    with started([sys.executable, tmp_path / "busy.py", workers], cwd=folder) as process:
        assert [process.stdout.readline() for _ in range(2)] == [b"busy\n"] * 2
        send(process.pid, number)

        assert outcome(process) == (status, b"", b"")
    # A killed process cannot remove its draft, but its workers do remove their files.
    drafts = [f".out.csv.{process.pid}.tmp"] if number == signal.SIGKILL else []
    assert [one.name for one in folder.iterdir()] == drafts


def test_a_pool_gives_results_and_errors_and_tells_of_a_lost_worker():
    with ProcessPool(1) as pool:
        assert list(pool.map(abs, [-1, -2])) == [1, 2]
        with pytest.raises(ZeroDivisionError):
            pool.submit(divmod, 1, 0).result()
        with pytest.raises(BrokenExecutor, match="ended abruptly"):
            pool.submit(os._exit, 1).result()


@pytest.mark.parametrize(
    "writing",
    ["LOG = open(NOTES, 'w'); LOG.write('kept')", "atexit.register(NOTES.write_text, 'kept')"],
)
def test_what_a_plugin_leaves_for_the_end_is_written(tmp_path, writing):
    notes, plugin = tmp_path / "notes.txt", tmp_path / "noting.py"
    start = f"import atexit, pathlib\nSTEPSCOPE_API = 1\nNOTES = pathlib.Path({str(notes)!r})\n"
    plugin.write_text(start + writing)

    command = [sys.executable, "-m", "stepscope", "plugins", "--plugin", plugin]
    subprocess.run(command, check=True, capture_output=True)

    assert notes.read_text() == "kept"
