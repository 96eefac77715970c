"""A capture with no complete step is never the default."""

import shutil

import pytest

import stepscope
from faults.looking import said, shown
from places import RECORDINGS
from stepscope.session import reader
from trace_file import TraceFile

MS = 10**6


def capture(path, steps, rank=0, *, stub=False, operators=3):
    file = TraceFile(path)
    file.metadata["distributedInfo"] = {"rank": rank, "world_size": 2}
    for step in steps:
        start = step * 100 * MS
        file.step(step, start, start + (40_000 if stub else 100 * MS))
        for at in range(start, start + (0 if stub else operators) * 100, 100):
            file.run("aten::mm", at + 10, at + 20, "gemm", at + 20, at + 90)
    return file.write()


def steps_read(source, **options):
    return sorted({step for (step,) in shown("steps", stepscope.load(source, **options), "step")})


@pytest.fixture
def job(tmp_path):
    for rank in (0, 1):
        capture(tmp_path / f"rank{rank}.a.json", [1], rank)
        capture(tmp_path / f"rank{rank}.b.json", [3], rank)
        capture(tmp_path / f"rank{rank}.c.json", [5], rank, stub=True)
    return tmp_path


def test_a_stub_is_passed_over_unless_it_is_asked_for(job):
    assert steps_read(job) == [3]
    assert steps_read([path.read_bytes() for path in job.iterdir()]) == [3]
    assert steps_read(job, capture=-1) == [5]
    assert "latest with a complete step" in said(stepscope.load(job))["other_captures"]["message"]


@pytest.mark.parametrize("cut_before", ['"ph"', '"kernel"'])
def test_a_capture_that_is_cut_off_before_a_whole_step_is_passed_over(job, cut_before):
    for rank in (0, 1):
        path = capture(job / f"rank{rank}.d.json", [7, 8], rank)
        path.write_text(path.read_text().partition(cut_before)[0])

    assert steps_read(job) == [3]


def test_one_rank_with_a_complete_step_is_enough(job):
    capture(job / "rank1.c.json", [5], 1)

    assert steps_read(job) == [5]


def test_of_stubs_alone_the_latest_is_read(tmp_path):
    for step in (1, 3):
        capture(tmp_path / f"{step}.json", [step], stub=True)

    assert steps_read(tmp_path) == [3]


@pytest.mark.parametrize(("length", "operators"), [(2, 3), (1, 3000)])
def test_a_capture_that_is_plainly_fine_is_read_once(tmp_path, monkeypatch, length, operators):
    for first in (1, 5):
        capture(tmp_path / f"{first}.json", range(first, first + length), operators=operators)
    read, real = [], reader.read
    monkeypatch.setattr(reader, "read", lambda path, *more: read.append(path) or real(path, *more))

    stepscope.load(tmp_path)[0]

    assert read == [tmp_path / "5.json"]


def test_a_profile_that_was_written_empty_is_passed_over(tmp_path):
    (profile,) = (RECORDINGS / "jax").rglob("*.xplane.pb")
    for time in ("1", "2"):
        (folder := tmp_path / "plugins" / "profile" / time).mkdir(parents=True)
        shutil.copy(profile, folder)
    (folder / profile.name).write_bytes(b"")

    assert "/profile/1/" in stepscope.load(tmp_path)[0].source
