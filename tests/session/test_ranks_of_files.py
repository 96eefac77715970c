"""Which traces are ranks, replicas, captures or none of those. All are simulated."""

import gzip
import json
from pathlib import Path

import pandas as pd
import pytest

import stepscope
from faults.looking import said, shown
from simulated_job import MS, SimulatedJob
from stepscope import EventType, Family, Role, TraceError, table
from trace_file import TraceFile, column, counts, load_one, rows

SECOND = 10**9


def write(path, rank=None, size=1, *, start_s=1, process=100, kernel_ns=300, step=0, **metadata):
    path.parent.mkdir(parents=True, exist_ok=True)
    file, start = TraceFile(path), int(start_s * SECOND)
    file.metadata |= metadata
    if rank is not None:
        file.metadata["distributedInfo"] = {"rank": rank, "world_size": size}
    file.step(step, start, start + SECOND)
    file.run("aten::mm", start + 10, start + 20, "gemm", start + 20, start + 20 + kernel_ns)
    for event in file.events:
        event["pid"] = event["pid"] and process
    return file.write()


def read(folder, **options):
    traces = stepscope.load(folder, **options)
    assert all(trace.rank == rank for rank, trace in traces.items())
    return {rank: Path(one.source).relative_to(folder).as_posix() for rank, one in traces.items()}


def test_one_file_of_a_job_lacks_ranks_unless_it_is_asked_for_by_name(tmp_path):
    path = write(tmp_path / "a.json", 1, 3)

    assert counts(stepscope.load(tmp_path)) == {"missing_ranks": 2}
    assert counts(stepscope.load(tmp_path / "*.json")) == {"missing_ranks": 2}
    assert counts(stepscope.load(path)) == {}


def test_a_hole_among_ranks_is_a_missing_rank_though_no_size_is_stated(tmp_path):
    for rank in (0, 2):
        write(tmp_path / f"rank{rank}.json")

    assert "no readable file: 1." in said(stepscope.load(tmp_path))["missing_ranks"]["message"]


def test_numbers_that_are_spelled_as_floats_are_read_exactly(tmp_path):
    path = write(tmp_path / "a.json", 1.0, 2.0, baseTimeNanoseconds="BASE")
    path.write_text(path.read_text().replace('"BASE"', "1700000000000000001.0"))

    trace = load_one(path)

    assert (trace.rank, trace.base_time_ns) == (1, 1700000000000000001)
    assert counts(stepscope.load(tmp_path)) == {"missing_ranks": 1}


def front_end(path, *, with_a_step=False):
    file = TraceFile(path)
    file.frame("server.py(1): loop", SECOND, 9 * SECOND)
    if with_a_step:
        file.step(0, SECOND, 9 * SECOND)
    file.write()


@pytest.mark.parametrize(
    ("ranks", "size", "with_a_step"),
    [((0, 1), 2, False), ((0, 1), 2, True), ((0,), 1, True), ((1,), 2, False), ((None,), 1, False)],
)
def test_a_front_end_is_no_rank_and_fills_no_gap(tmp_path, ranks, size, with_a_step):
    for rank in ranks:
        write(tmp_path / f"{rank}.json", rank, size)
    front_end(tmp_path / "api.json", with_a_step=with_a_step)

    assert list(read(tmp_path).values()) == [f"{rank}.json" for rank in ranks]
    assert "api.json" in said(stepscope.load(tmp_path))["not_ranks"]["message"]
    assert read(tmp_path, capture="api.json") == {0: "api.json"}


def test_a_file_that_lost_its_rank_and_shows_work_still_fills_the_gap(tmp_path):
    write(tmp_path / "a.json", 0, 2)
    write(tmp_path / "b.json")

    assert read(tmp_path) == {0: "a.json", 1: "b.json"}


@pytest.mark.parametrize(
    ("names", "second"),
    [
        (("dp_rank_0/w.json", "dp_rank_1/w.json"), {}),
        (("node9/w.json", "node10/w.json"), {}),
        (("dp0_tp0.json", "dp1_tp0.json"), {}),
        (("east.json", "west.json"), {"process": 200}),
        (("east.json", "west.json"), {"host_name": "other"}),
        (("east.json", "west.json"), {"start_s": 1.25}),
    ],
)
def test_files_of_one_rank_that_two_processes_wrote_at_once_are_replicas(tmp_path, names, second):
    write(tmp_path / names[0], 0)
    write(tmp_path / names[1], 0, **second)

    assert read(tmp_path) == dict(enumerate(names))
    assert counts(stepscope.load(tmp_path)) == {"replicas": 2}


@pytest.mark.parametrize(
    ("name", "second"),
    [("run1/w.json", {"start_s": 3, "process": 200}), ("backup/w.json", {}), ("run0/x.json", {})],
)
def test_a_later_recording_and_a_copy_are_still_captures(tmp_path, name, second):
    write(tmp_path / "run0" / "w.json", 0)
    write(tmp_path / name, 0, **second)

    assert counts(stepscope.load(tmp_path)) == {"other_captures": 1}


@pytest.fixture
def replicas(tmp_path):
    """Two replicas of two ranks, with two captures each, in one folder."""
    for step, replica, rank in ((a, b, c) for a in (0, 5) for b in (0, 1) for c in (0, 1)):
        start_s = 1 + step + (replica ^ rank) / 10
        write(tmp_path / f"dp{replica}_tp{rank}.{step}.json", rank, 2, start_s=start_s, step=step)
    return tmp_path


def test_each_replicas_ranks_follow_those_of_the_one_before(replicas):
    names = ["dp0_tp0", "dp0_tp1", "dp1_tp0", "dp1_tp1"]

    assert list(read(replicas).values()) == [f"{name}.5.json" for name in names]
    assert list(read(replicas, capture=0).values()) == [f"{name}.0.json" for name in names]
    assert read(replicas, capture="dp1_tp0.5.json") == {0: "dp1_tp0.5.json", 1: "dp1_tp1.5.json"}


@pytest.mark.parametrize(
    ("names", "second"),
    [
        (("lora_rank8.json", "lora_rank64.json"), {}),
        (("qlora-llama-rank-1.json", "qlora-llama-rank-2.json"), {"process": 200}),
        (("lora_rank8/trace.json", "lora_rank64/trace.json"), {}),
        (("sweep_rank16.json", "sweep_rank128.json"), {"start_s": 5}),
    ],
)
def test_a_rank_that_is_a_setting_tells_runs_apart(tmp_path, names, second):
    write(tmp_path / names[0])
    write(tmp_path / names[1], **second)

    assert read(tmp_path) == {0: names[1]}
    assert counts(stepscope.load(tmp_path)) == {"other_captures": 1}


def test_a_sweep_may_begin_with_no_adapter(tmp_path):
    for size in (0, 8, 64):
        write(tmp_path / f"lora_rank{size}.json", start_s=1 + size)

    assert read(tmp_path) == {0: "lora_rank64.json"}


def test_copies_of_one_recording_in_numbered_folders_are_no_replicas(tmp_path):
    for folder in ("v1", "v2"):
        write(tmp_path / folder / "w.json", 0, trace_id="C0FFEE")

    assert counts(stepscope.load(tmp_path)) == {"other_captures": 1}


@pytest.mark.parametrize("left", ["", None], ids=["empty", "gone"])
def test_a_diff_that_lost_its_slow_replica_passes_no_gate(tmp_path, command, left):
    for side, replica in ((side, replica) for side in ("base", "new") for replica in (0, 1)):
        job = SimulatedJob(tmp_path / side / f"dp{replica}", 1)
        for step in range(3):
            with job.step(step):
                job.compute((10 + 10 * replica) * MS)
        job.folder.parent.mkdir(exist_ok=True)
        lost = job.write() / "0.json"
    lost.unlink() if left is None else lost.write_text(left)

    result = command("diff", tmp_path / "base", tmp_path / "new", "--fail-above", "5")

    assert result.status == 2
    assert "unchanged" in result.out


def test_each_replica_has_its_own_straggler_and_gain(tmp_path):
    for replica, late_ms in enumerate([10, 5, 0, 0]):
        job = SimulatedJob(tmp_path / f"dp{replica}", 2)
        for step in range(3):
            with job.step(step):
                job.compute(20 * MS, {1: late_ms * MS})
                job.collective()
        job.write()
    traces = stepscope.load(tmp_path)

    stragglers = table("stragglers", traces).query("is_straggler")

    assert rows(stragglers, "rank", "latest_steps") == [(1, 3), (3, 3)]
    assert column(table("findings", traces), "gain_ns", by="code")["straggler"] == 10 * MS


def test_a_setting_may_stand_alone_or_beside_a_true_rank(tmp_path):
    for size, rank in ((8, 0), (8, 1), (64, 0), (64, 1)):
        write(tmp_path / f"lora_rank{size}_rank{rank}.json")

    assert read(tmp_path) == {rank: f"lora_rank64_rank{rank}.json" for rank in (0, 1)}
    assert load_one(write(tmp_path / "lora_rank8.json")).rank == 0


@pytest.mark.parametrize(
    ("name", "ranks"),
    [
        ("lora_rank{}.json", [0, 1, 2]),
        ("lora_rank{}.json", [2, 3]),
        ("lora_rank{}.json", [0, 8, 16]),
        ("trace_rank_{}.json", [8, 64]),
        ("exploration_rank{}.json", [2]),
        ("fsdp_rank{}.json", [1, 2]),
        ("worker{}.1700.pt.trace.json", [3, 7]),
    ],
)
def test_other_numbers_in_names_stay_ranks(tmp_path, name, ranks):
    for rank in ranks:
        write(tmp_path / name.format(rank))

    assert list(read(tmp_path)) == ranks


def merge(job, labels, path):
    """As SGLang does it: each pid gets a label, and the first rank's metadata stays."""
    events = [
        {**event, "pid": f"[{label}] {event['pid']}"}
        for file, label in zip(job.files, labels, strict=True)
        for event in file.events
    ]
    content = {"traceEvents": events, **job.files[0].metadata, "host_name": "first"}
    path.write_bytes(gzip.compress(json.dumps(content).encode()))
    return path


def job_with_a_late_rank(folder, ranks, late):
    job = SimulatedJob(folder, ranks)
    for step in range(3):
        with job.step(step):
            job.compute(MS, extra={late: 3 * MS})
            job.collective()
    return job


@pytest.mark.parametrize(
    "labels",
    [
        ["TP00", "TP01", "TP02", "TP03"],
        ["TP00-PP00", "TP01-PP00", "TP00-PP01", "TP01-PP01"],
        ["TP00-DP00-EP00", "TP01-DP00-EP01", "TP02-DP01-EP02", "TP03-DP01-EP03"],
    ],
)
def test_a_merged_file_gives_the_tables_of_its_ranks_own_files(tmp_path, labels):
    job = job_with_a_late_rank(tmp_path / "own", 4, late=2)
    (tmp_path / "merged").mkdir()
    merged = merge(job, labels, tmp_path / "merged" / "all.json.gz")
    (merged.parent / "server.log").write_text("ready")

    for source in (merged, merged.parent):
        traces = stepscope.load(source)
        assert rows(table("stragglers", traces).query("is_straggler"), "rank") == [(2,)]
        for name in ("steps", "kernels", "collectives"):
            pd.testing.assert_frame_equal(table(name, traces), job.table(name))


def test_a_merges_ranks_share_a_host_until_a_device_comes_again(tmp_path):
    job = job_with_a_late_rank(tmp_path, 4, 1)
    for rank, file in enumerate(job.files):
        for event in file.events:
            event["pid"] = event["pid"] or rank % 2
    merged = merge(job, [f"TP0{rank}" for rank in range(4)], tmp_path / "m.json.gz")

    metadata = [trace.metadata for trace in stepscope.load(merged).values()]

    hosts = [one["host_name"] for one in metadata]
    assert hosts[0] == hosts[1] == "first" != hosts[2] == hosts[3]
    assert [one["distributedInfo"]["rank"] for one in metadata] == [0, 1, 2, 3]


def test_a_merge_beside_the_ranks_own_files_is_skipped(tmp_path):
    job = job_with_a_late_rank(tmp_path, 2, 1)
    merge(job, ["TP00", "TP01"], job.write() / "merged.trace.json.gz")

    assert read(tmp_path) == {0: "0.json", 1: "1.json"}
    assert counts(stepscope.load(tmp_path)) == {"skipped_files": 1}


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_merge_is_no_replica_of_a_file_that_it_holds(tmp_path, ranks):
    job = job_with_a_late_rank(tmp_path, ranks, 0)
    job.files[0].metadata["baseTimeNanoseconds"] = 17 * 10**17
    merge(job, ["TP00", "TP01"][:ranks], tmp_path / "merged.json.gz")
    job.files[0].metadata["host_name"] = "first"
    job.files[0].write(tmp_path / "0.json")

    assert list(stepscope.load(tmp_path)) == list(range(ranks))


def test_a_merge_that_lacks_a_rank_says_so(tmp_path):
    job = job_with_a_late_rank(tmp_path, 3, 1)
    del job.files[1]

    traces = stepscope.load(merge(job, ["TP00", "TP02"], tmp_path / "m.json.gz"))

    assert (list(traces), counts(traces)) == ([0, 2], {"missing_ranks": 1})


@pytest.fixture
def frame():
    one = {
        "name": ["load", "cudaLaunchKernel", "mystery"],
        "category": ["user_annotation", "cuda_runtime", "kernel"],
        "start_ns": [0, 30, 40],
        "end_ns": [30, 35, 90],
        "device": [None, None, 0],
        "correlation": [None, 8, 8],
    }
    return pd.DataFrame(one)


def as_chrome(frame):
    times = {"ts": frame["start_ns"] / 1000, "dur": (frame["end_ns"] - frame["start_ns"]) / 1000}
    frame = frame.assign(**times, pid=frame["device"].fillna(100), tid=1)
    return frame.drop(columns=["start_ns", "end_ns", "device"]).rename(columns={"category": "cat"})


@pytest.mark.parametrize("form", [pd.DataFrame, as_chrome])
def test_a_frames_rank_column_makes_ranks(frame, form):
    both = pd.concat([frame.assign(rank=3, end_ns=[30, 35, 60]), frame.assign(rank=1.0)])

    assert shown("devices", stepscope.load(form(both)), "rank", "busy_ns") == [(1, 50), (3, 20)]
    assert list(stepscope.load(form(frame.assign(rank=2)))) == [2]


@pytest.mark.parametrize("form", [pd.DataFrame, as_chrome])
def test_a_frames_classification_counts_and_an_export_keeps_it(frame, form, tmp_path):
    given = frame.assign(
        role=[Role.DATA_LOADER, None, None],
        family=[None, None, "attention"],
        precision=[None, None, "BF16"],
        type=[None, EventType.HOST_COMPILE, None],
    )
    stepscope.export(trace := load_one(form(given)), tmp_path / "export.parquet")

    for one in (trace, load_one(tmp_path / "export.parquet")):
        assert rows(table("kernels", one), "family", "precision") == [("attention", "bf16")]
        times = rows(table("steps", one), "input_ns", "compile_ns", "compute_16_ns")
        assert times == [(30, 5, 50)]


def test_a_family_that_is_changed_in_a_traces_events_counts(frame):
    events = load_one(frame).events
    events.loc[events["name"] == "mystery", "family"] = Family.COLLECTIVE

    assert column(table("steps", load_one(events)), "device_collectives_ns", by="rank") == {0: 50}


@pytest.mark.parametrize(
    ("name", "value"),
    [("rank", -1), ("rank", 0.5), ("rank", None), ("role", "boss"), ("family", 3), ("type", 11)],
)
def test_a_wrong_value_in_such_a_column_is_refused_by_name(frame, name, value):
    wrong = frame.assign(**{name: pd.Series([value, *[0 if name == "rank" else None] * 2])})

    with pytest.raises(TraceError, match=f"column '{name}' holds"):
        stepscope.load(wrong)
