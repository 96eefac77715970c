from pathlib import Path

import pytest

import stepscope
from trace_file import TraceFile, column, counts, rows

SECOND = 10**9


def write(path, rank, step, start_s=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    file = TraceFile(path)
    file.step(step, (start_s + 1) * SECOND, (start_s + 2) * SECOND)
    if rank is not None:
        file.metadata["distributedInfo"] = {"rank": rank, "world_size": 2}
    return file.write()


def read(folder, **options):
    traces = stepscope.load(folder, **options)
    return [Path(trace.source).relative_to(folder).as_posix() for trace in traces.values()]


@pytest.fixture
def two_captures(tmp_path):
    for rank in (0, 1):
        for step in (9, 10):
            write(tmp_path / f"iteration_{step}" / f"host{rank}" / "trace.json", rank, step, step)
    (tmp_path / "train.log").write_text("loss 0.1")
    return tmp_path


def test_the_latest_capture_is_read_and_that_is_said(command, two_captures):
    result = command("steps", two_captures, "--format", "json", "--jobs", 1)

    assert [(row["rank"], row["step"]) for row in result.json] == [(0, 10), (1, 10)]
    assert "only the latest is read" in result.err
    assert "iteration_9" in result.err


@pytest.mark.parametrize("capture", [0, -2, "0", "iteration_9"])
def test_a_capture_is_picked_by_number_or_name(two_captures, capture):
    assert read(two_captures, capture=capture) == [
        f"iteration_9/host{rank}/trace.json" for rank in (0, 1)
    ]


@pytest.mark.parametrize("capture", ["2", "iteration_1", "host0"])
def test_an_unclear_choice_lists_the_captures(command, two_captures, capture):
    result = command("summary", two_captures, "--capture", capture, "--jobs", 1)

    assert result.status == 2
    assert "0 is" in result.err
    assert "(2 ranks, step 10)" in result.err


def test_a_rank_that_lacks_the_latest_capture_is_missing_and_not_filled_in(two_captures):
    (two_captures / "iteration_10" / "host1" / "trace.json").unlink()

    assert read(two_captures) == ["iteration_10/host0/trace.json"]
    assert counts(stepscope.load(two_captures))["missing_ranks"] == 1


def test_two_runs_of_the_same_steps_are_not_mixed_by_a_clock_that_is_off(tmp_path):
    for name, rank, start_s in [("a", 0, 0), ("b", 0, 5), ("c", 1, 6), ("d", 1, 11)]:
        write(tmp_path / f"{name}.json", rank, 3, start_s)

    assert read(tmp_path) == ["b.json", "d.json"]
    assert read(tmp_path, capture=0) == ["a.json", "c.json"]


def test_each_of_many_captures_gets_the_file_of_its_step_from_every_rank(tmp_path):
    for step in range(30):
        write(tmp_path / f"first.{step}.json", 0, step, 2 * step)
        if step % 7:  # the other host lost some, and its clock is five captures ahead
            write(tmp_path / f"second.{step}.json", 1, step, 2 * step + 10)

    assert read(tmp_path, capture=13) == ["first.13.json", "second.13.json"]
    assert read(tmp_path, capture=14) == ["first.14.json"]


def test_two_files_of_one_rank_are_both_named_and_never_added_up(tmp_path):
    write(tmp_path / "monday.json", 0, 3)
    write(tmp_path / "tuesday.json", 0, 3)

    traces = stepscope.load(tmp_path)

    said = column(stepscope.table("diagnostics", traces), "message", by="code")["other_captures"]
    assert "monday.json" in said
    assert "tuesday.json" in said
    assert rows(stepscope.table("steps", traces), "duration_ns") == [(SECOND,)]


def test_the_cycles_of_a_process_with_no_rank_are_captures_and_not_ranks(tmp_path):
    write(tmp_path / "node_77.1700000001.pt.trace.json", None, 3)
    write(tmp_path / "node_77.1700000002.pt.trace.json", None, 8, 5)

    assert read(tmp_path) == ["node_77.1700000002.pt.trace.json"]


def test_an_export_in_the_jobs_folder_does_not_replace_the_job(tmp_path):
    for rank in (0, 1):
        write(tmp_path / f"{rank}.json", rank, 3)
    stepscope.export(stepscope.load(tmp_path), tmp_path / "merged.json")

    assert read(tmp_path) == ["0.json", "1.json"]
    assert counts(stepscope.load(tmp_path)) == {"skipped_files": 1}
