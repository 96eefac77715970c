"""Links, closed folders and names that the system refuses."""

import errno
import os
from pathlib import Path

import pytest

import stepscope
from faults.looking import one_step, said, words
from trace_file import TraceFile, counts


def write(path, rank=0, world_size=2):
    path.parent.mkdir(parents=True, exist_ok=True)
    return one_step(TraceFile(path), rank=rank, world_size=world_size).write()


def read(source, below):
    traces = stepscope.load(source)
    return [Path(one.source).relative_to(below).as_posix() for one in traces.values()], counts(
        traces
    )


@pytest.fixture
def close(monkeypatch):
    """Refuse to list a folder. Its mode would not stop root."""

    def close(folder):
        def guarded(real):
            def listing(path="."):
                if not isinstance(path, int) and Path(path) == folder:
                    raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(path))
                return real(path)

            return listing

        for name in ("scandir", "listdir"):
            monkeypatch.setattr(os, name, guarded(getattr(os, name)))

    return close


@pytest.mark.parametrize("given", ["", "*", "*/*.json", "**/*.json", "**"])
def test_a_linked_folder_is_read_and_loops_of_links_end(tmp_path, given):
    job = tmp_path / "job"
    write(job / "host0" / "a.json", 0)
    write(tmp_path / "elsewhere" / "b.json", 1)
    (job / "host1").symlink_to(tmp_path / "elsewhere")
    (job / "latest").symlink_to("host0")
    for name in ("again", "and again"):
        (job / "host0" / name).symlink_to(".")

    assert read(job / given, job) == (["host0/a.json", "host1/b.json"], {})


def test_a_link_to_a_folder_above_brings_in_no_other_run(tmp_path):
    write(tmp_path / "job" / "a.json", 0, 1)
    write(tmp_path / "other run" / "a.json", 0, 1)
    (tmp_path / "job" / "all runs").symlink_to("..")

    assert read(tmp_path / "job", tmp_path) == (["job/a.json"], {})


@pytest.mark.parametrize("given", ["", "*/*.json", "**/*.json"])
def test_a_closed_folder_is_named_and_counts_as_lost(tmp_path, close, given):
    for rank in (0, 1):
        write(tmp_path / f"host{rank}" / "trace.json", rank)
    close(tmp_path / "host1")

    found = said(stepscope.load(tmp_path / given))

    assert (
        "host1: the folder cannot be read: Permission denied" in found["skipped_files"]["message"]
    )
    assert {"skipped_traces", "missing_ranks"} <= found.keys()


def test_a_closed_folder_beside_a_whole_job_is_named_and_no_loss(tmp_path, close):
    write(tmp_path / "trace.json", 0, 1)
    (tmp_path / "lost+found").mkdir()
    close(tmp_path / "lost+found")

    assert counts(stepscope.load(tmp_path)) == {"skipped_files": 1}


def _loop(folder, close):
    (folder / "loop").symlink_to("loop")
    return folder / "loop"


def _closed(folder, close):
    close(folder)
    return folder


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (_loop, "Too many levels of symbolic links"),
        (_closed, "the folder cannot be read: Permission denied"),
        (lambda folder, _: folder / ("a" * 300), "File name too long"),
        (lambda folder, _: folder / ("a" * 300) / "*.json", "File name too long"),
        (lambda folder, _: "~no-such-user/trace.json", "no such file or folder"),
    ],
)
def test_a_path_that_the_system_refuses_gives_one_line(command, tmp_path, close, make, cause):
    result = command("summary", make(tmp_path, close))

    assert (result.status, len(result.err.splitlines())) == (2, 1)
    assert cause in result.err


def test_a_loop_in_a_folder_is_named_and_the_rest_is_read(command, tmp_path):
    write(tmp_path / "rank0.json", 0)
    _loop(tmp_path, None)

    result = command("kernels", tmp_path, "--format", "json", columns=500)

    assert [row["rank"] for row in result.json] == [0]
    assert "loop: it cannot be read: Too many levels" in words(result.err)
