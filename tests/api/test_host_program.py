"""A program that uses stepscope is never forked, and gets processes only if it asks for them."""

import os
import subprocess
import sys

import pytest

from places import RECORDINGS

JOB = RECORDINGS / "gloo" / "balanced"
# It has no guard around its code, and tells of each process that is started.
HOST = """
import atexit, os, runpy, sys, threading

def note(word):
    with open("notes", "a") as notes:
        print(word, file=notes)

note("main")
os.sched_getaffinity = lambda _: {0, 1}
os.register_at_fork(before=lambda: note("fork"))
atexit.register(note, "exit")
sys.addaudithook(lambda event, _: event == "subprocess.Popen" and note("process"))
threading.Thread(target=threading.Event().wait, daemon=True).start()

import stepscope
from stepscope.formats.kineto import decoding
from stepscope.session import computing

decoding._SEGMENT_BYTES, computing.MANY_EVENTS = 20_000, 0
"""
LIBRARY = """
traces = stepscope.load("trace.json"{})
stepscope.summary(traces)
print(stepscope.table("kernels", traces)["calls"].sum())
"""


@pytest.fixture
def notes_of(file, tmp_path):
    for start in range(0, 200_000, 100):
        file.run("aten::mm", start, start + 10, "gemm", start + 20, start + 30)
    file.write()

    def run(*arguments):
        done = subprocess.run(
            [sys.executable, *arguments], cwd=tmp_path, capture_output=True, text=True, timeout=120
        )
        assert done.returncode == 0, done.stderr
        assert "Traceback" not in done.stderr
        return (tmp_path / "notes").read_text().split(), done.stdout

    return run


def test_the_library_starts_no_process_by_default(notes_of):
    more = f"""
stepscope.diff(traces, traces)
stepscope.export(traces, "export.json.gz")
stepscope.table("steps", stepscope.load({str(JOB)!r}, cache=True))
"""

    assert notes_of("-c", HOST + LIBRARY.format("") + more) == (["main", "exit"], "2000\n")


@pytest.mark.parametrize("arguments", [["host.py"], ["-c", HOST + LIBRARY.format(", jobs=2")]])
def test_workers_that_are_asked_for_run_nothing_of_the_program(notes_of, tmp_path, arguments):
    (tmp_path / "host.py").write_text(HOST + LIBRARY.format(", jobs=2"))

    assert notes_of(*arguments) == (["main", "process", "process", "exit"], "2000\n")


@pytest.mark.parametrize(
    ("call", "processes"),
    [
        ("from stepscope.cli.app import main; main()", 0),
        ("runpy.run_module('stepscope', run_name='__main__', alter_sys=True)", 2),
    ],
)
def test_a_program_that_runs_the_command_is_not_forked(notes_of, call, processes):
    program = f"{HOST}\nsys.argv = ['stepscope', 'summary', {str(JOB)!r}]\n{call}"

    notes, out = notes_of("-c", program)

    assert notes == ["main", *["process"] * processes, "exit"]
    assert "3 ranks" in out


@pytest.mark.skipif(sys.platform != "linux", reason="it forks only on Linux")
def test_the_command_forks_in_a_process_of_its_own(notes_of, tmp_path, monkeypatch):
    (site := tmp_path / "site").mkdir()
    (site / "sitecustomize.py").write_text(HOST.partition("threading.Thread")[0])
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)

    assert notes_of("-m", "stepscope", "steps", JOB)[0] == ["main", "fork", "fork", "exit"]
