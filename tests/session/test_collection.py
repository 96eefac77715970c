from pathlib import Path

import pytest

import stepscope
from trace_file import TraceFile, counts


def write(path, **job):
    path.parent.mkdir(exist_ok=True)
    file = TraceFile(path)
    file.step(0, 0, 10)
    if job:
        file.metadata["distributedInfo"] = job
    return file.write()


def names_by_rank(traces):
    assert all(trace.rank == rank for rank, trace in traces.items())
    return {rank: Path(trace.source).name for rank, trace in traces.items()}


def test_metadata_decides_the_rank_before_the_name(tmp_path):
    write(tmp_path / "rank0.json", rank=5)
    write(tmp_path / "rank5.json", rank=1)
    write(tmp_path / "rank-3.json")

    traces = stepscope.load(tmp_path)

    assert names_by_rank(traces) == {1: "rank5.json", 3: "rank-3.json", 5: "rank0.json"}


def test_a_folder_a_glob_and_a_list_give_the_same_job(tmp_path):
    paths = [write(tmp_path / f"host{rank}" / f"{rank}.json", rank=rank) for rank in (0, 1)]

    for source in (tmp_path, f"{tmp_path}/*/*.json", paths, [*paths, tmp_path]):
        assert names_by_rank(stepscope.load(source)) == {0: "0.json", 1: "1.json"}


def test_a_lone_file_is_rank_0(tmp_path):
    assert list(stepscope.load(write(tmp_path / "TP-3.json"))) == [0]


def test_files_with_no_rank_are_numbered_and_said_to_be(tmp_path):
    write(tmp_path / "a-TP-0.json")
    write(tmp_path / "b-TP-0.json")

    traces = stepscope.load(tmp_path)

    assert names_by_rank(traces) == {0: "a-TP-0.json", 1: "b-TP-0.json"}
    assert counts(traces) == {"assumed_ranks": 2}


def test_stray_files_and_missing_ranks_are_reported(tmp_path):
    write(tmp_path / "a.json", rank=0, world_size=4)
    write(tmp_path / "b.json", rank=2, world_size=4)
    (tmp_path / "config.json").write_text('{"lr": 0.1}')

    found = stepscope.table("diagnostics", stepscope.load(tmp_path)).set_index("code")["message"]

    assert "config.json" in found["skipped_files"]
    assert "no readable file: 1, 3." in found["missing_ranks"]


def test_ranks_load_on_demand(tmp_path):
    write(tmp_path / "a.json", rank=0)
    damaged = write(tmp_path / "b.json", rank=1)
    damaged.write_text(damaged.read_text()[:-20])

    traces = stepscope.load(tmp_path)

    assert stepscope.table("steps", traces, rank=0)["duration_ns"].tolist() == [10]
    with pytest.raises(stepscope.TraceError, match=r"b\.json.*cut off"):
        traces[1]
    found = stepscope.table("diagnostics", traces).set_index("code").loc["unreadable_rank"]
    assert (found["rank"], found["severity"]) == (1, "warning")
