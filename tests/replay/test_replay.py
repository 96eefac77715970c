"""`whatif` and `critical-path`, on traces small enough to check by hand."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import stepscope
from places import RECORDINGS
from simulated_job import MS, SimulatedJob
from stepscope import StepscopeError
from trace_file import TraceFile, column, load_one, rows

LOADER = "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"
SLOW_LOADER = RECORDINGS / "gloo" / "slow_loader"


@pytest.fixture
def step(file):
    """100 of loading, an operator whose kernel runs from 130 to 530, a sync, and 60 of Python."""
    file.step(0, 0, 600)
    file.annotation(LOADER, 0, 100)
    file.operator("aten::stack", 20, 60)
    file.frame("train.py(7): forward", 100, 150)
    file.operator("aten::mm", 100, 140)
    file.kernel("sgemm", 130, 530, file.call(120, 130))
    file.call(150, 540, "cudaStreamSynchronize")
    return file


def predicted(file, *scales):
    return file.table("whatif", scale=scales)["predicted_ns"].item()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("scales", "step_ns"),
    [
        ([], 600),
        (["input=0"], 500),
        (["input=2"], 700),
        (["device_compute=0.5"], 400),
        (["family:matmul=0.5"], 400),
        (["under:aten::mm=0.5"], 400),
        (["under:forward=0.5"], 400),
        (["name:gemm=0.5", "device_compute=0.5"], 300),
        (["name:aten::mm=0"], 580),
        (["frame:forward=0"], 580),
        (["other=0"], 540),
        (["host_compute=0.5"], 590),  # not the loader, nor the operator in it
        (["host_compute=0.5", "input=0.5"], 540),
        (["name:Synchronize=0"], 600),  # a wait is never scaled
        (["syncs=0"], 530),
        (["device_compute=0"], 210),  # the host's own time is left
    ],
    ids=str,
)
def test_a_scale_changes_the_step_by_what_lay_on_its_path(step, scales, step_ns):
    assert predicted(step, *scales) == step_ns


@pytest.mark.slow
def test_whatif_names_what_would_limit_the_step_next(step):
    now, then = (step.table("whatif", scale=one) for one in ([], {"device_compute": 0.1}))

    assert rows(now, "limit", "limit_name") == [("device_compute", "sgemm")]
    assert rows(then, "limit", "limit_name") == [("input", LOADER)]
    assert then["limit_share"].item() == pytest.approx(100 / 240)


@pytest.mark.slow
def test_the_critical_path_is_the_chain_that_set_the_step(step):
    chain = step.table("critical-path", by="event")

    assert rows(chain, "category", "name", "operator", "start_ns", "duration_ns") == [
        ("input", LOADER, None, 0, 20),
        ("input", "aten::stack", "aten::stack", 20, 40),
        ("input", LOADER, None, 60, 40),
        ("host_compute", "aten::mm", "aten::mm", 100, 20),
        ("latency", None, None, 120, 10),
        ("device_compute", "sgemm", "aten::mm", 130, 400),
        ("latency", None, None, 530, 10),
        ("other", "short gaps between operators", None, 540, 60),
    ]
    assert rows(step.table("critical-path", by="kernel"), "name", "time_ns") == [("sgemm", 400)]
    assert (
        column(step.table("critical-path", by="operator"), "time_ns", "operator")["aten::mm"] == 420
    )


def test_the_critical_path_of_a_prediction_adds_up_to_it(step):
    path = step.table("critical-path", by="category", scale="device_compute=0")

    assert column(path, "time_ns", "category") == {
        "input": 100,
        "other": 70,
        "host_compute": 30,
        "host_prepare": 10,
    }


def test_kernels_that_overlap_on_a_stream_are_not_scaled_twice(file):
    file.kernel("first", 10, 110, file.call(0, 2))
    file.kernel("second", 12, 130, file.call(3, 5))

    assert predicted(file, "device_compute=0.5") == 10 + 120 / 2


def test_a_sync_record_names_the_stream_that_is_waited_for(file):
    file.kernel("early", 10, 100, file.call(0, 2), stream=8)
    file.kernel("other", 15, 90, file.call(3, 5), stream=9)
    recorded = file.call(6, 7, "cudaEventRecord")
    file.kernel("unrecorded", 100, 120, file.call(8, 9), stream=8)
    waited = {"wait_on_stream": 8, "wait_on_cuda_event_record_corr_id": recorded}
    wait = file.call(10, 11, "cudaStreamWaitEvent")
    file.kernel("Stream Wait Event", 10, 11, wait, category="cuda_sync", args=waited)
    file.kernel("elsewhere", 90, 95, file.call(12, 13), stream=9)
    file.kernel("waiting", 125, 1000, file.call(14, 15))

    assert predicted(file, "name:early=2") == 1090
    assert predicted(file, "name:other|unrecorded=2") == 1000


@pytest.mark.parametrize(("in_operator", "step_ms"), [(False, 1), (True, 2)])
def test_with_no_sync_recorded_a_gap_that_ends_with_the_work_is_a_wait(file, in_operator, step_ms):
    file.step(0, 0, 2 * MS + 50_000)
    file.kernel("gemm", 10_000, 2 * MS + 10_000, file.call(0, 5000))
    if in_operator:
        file.operator("aten::sort", 6000, 2 * MS + 40_000)

    assert predicted(file, "device_compute=0.5") == step_ms * MS + 50_000


def test_work_that_starts_after_a_slow_call_moves_with_it(file):
    file.kernel("gemm", 35_000, 100_000, file.call(0, 30_000))

    assert predicted(file, "host_prepare=0.1") == 100_000 - 27_000


def test_a_lag_with_no_cause_stays_and_is_reported(file, command):
    file.kernel("first", 0, 0, file.call(0, 0))
    file.kernel("gemm", 5 * MS, 6 * MS, file.call(0, 1000))

    result = command("whatif", file.write(), "--scale", "device_compute=0", "--format", "json")

    assert (result.json[0]["predicted_ns"], result.json[0]["unexplained_ns"]) == (5 * MS, 5 * MS)
    assert result.json[0]["limit"] == "unexplained"
    assert "unexplained_lags" in result.err


def test_a_gap_that_a_host_collective_barely_overlaps_is_no_wait(file):
    file.step(0, 0, 1000)
    file.operator("aten::mm", 100, 1000)
    file.annotation("gloo:all_reduce", 50, 450, thread=2)

    assert predicted(file, "device_collectives=0") == 1000
    assert predicted(file, "other=0") == 900


def test_a_host_collective_whose_end_is_recorded_in_a_later_gap_still_ends_the_long_wait(file):
    file.step(0, 0, 53 * MS)
    file.operator("c10d::allreduce_", 0, MS)
    file.annotation("gloo:all_reduce", MS, 53 * MS, thread=2)
    file.operator("aten::add_", 51 * MS, 52 * MS)

    assert predicted(file, "device_collectives=0") <= 3 * MS


@pytest.mark.slow
def test_waits_in_a_circle_are_cut_and_reported(tmp_path, command):
    """Two ranks list their collectives in opposite orders, as no real job could."""
    job = SimulatedJob(tmp_path, 2)
    with job.step(0):
        job.collective(numbered=True)
        job.collective(numbered=True)
    for event in job.files[1].events:
        if "Seq" in event["args"]:
            event["args"]["Seq"] = 3 - event["args"]["Seq"]
    job.load()

    result = command("whatif", tmp_path, "--format", "json")

    assert "cyclic_waits" in result.err
    assert [row["gain_ns"] for row in result.json] == [0, 0]


@pytest.mark.slow
def test_the_path_of_a_waiting_rank_runs_through_the_late_one():
    path = stepscope.table("critical-path", stepscope.load(SLOW_LOADER), rank=0)

    loader = path[path["category"] == "input"].head(1)
    assert rows(loader, "rank", "on_rank") == [(0, 1)]
    assert loader["time_ns"].item() == pytest.approx(5 * 80 * MS, rel=0.02)


@pytest.mark.slow
def test_rank_and_steps_choose_what_is_reported_and_not_what_is_replayed(command):
    flags = (
        "--scale",
        "input=0",
        "--on-rank",
        1,
        "--rank",
        2,
        "--steps",
        "4:6",
        "--format",
        "json",
    )

    (row,) = command("whatif", SLOW_LOADER, *flags).json

    assert (row["rank"], row["steps"]) == (2, 2)
    assert row["gain_ns"] == pytest.approx(80 * MS, rel=0.03)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("scale", "said"),
    [
        ("inptu=0", "Near matches: input"),
        ("matmul=0.5", "Near matches: family:matmul"),
        ("aten::mm=0.5", "write name:aten::mm"),
        ("family:matmal=0.5", "Near matches: family:matmul"),
        ("family:softmax=0.5", "matches nothing. Near matches: family:matmul."),
        ("compile=0", "matches nothing. Near matches: device_compute, host_compute"),
        ("name:SGEMM=0.5", "matches nothing. Near matches: name:sgemm"),
        ("name:aten::mmm=0.5", "Near matches: name:aten::mm"),
        ("name:forward=0.5", "Near matches: frame:forward"),
        ("under:aten::stack=0.5", "Near matches: name:aten::stack"),
        ("name:(=0.5", "not a regular expression"),
        ("syncs=0.5", "write syncs=0"),
        *((text, "WHAT=FACTOR") for text in ("input", "input=-1", "input=nan", "input=inf", "=1")),
    ],
)
def test_a_bad_scale_is_an_error_that_helps(step, command, scale, said):
    result = command("whatif", step.write(), "--scale", scale)

    assert (result.status, result.out) == (2, "")
    assert said in result.err


def test_a_rank_that_is_not_there_is_an_error():
    with pytest.raises(StepscopeError, match="rank 5, which has no trace"):
        stepscope.table("whatif", stepscope.load(SLOW_LOADER), scale="input=0", on_rank=5)


def test_scaling_an_operator_says_that_its_kernels_keep_their_time(step, command):
    result = command("whatif", step.write(), "--scale", "name:aten::mm=0")

    assert "from 600 ns to 580 ns: a gain of 20 ns" in result.out
    assert "scale under:aten::mm" in result.err
    assert "with_stack" in result.err


@pytest.mark.slow
def test_an_export_can_mark_the_critical_path_once(step, command, tmp_path):
    first, second = tmp_path / "first.json", tmp_path / "second.parquet"

    command("export", step.write(), "--critical-path", "-o", first)
    stepscope.export(stepscope.load(first), second, critical_path=True)

    assert "Critical Path" in json.dumps(json.loads(first.read_text())["traceEvents"])
    for path in (first, second):
        marked = load_one(path).timeline("Critical Path")
        assert (marked["end_ns"] - marked["start_ns"]).sum() == 600
        assert ("sgemm", 130, 530) in rows(marked, "name", "start_ns", "end_ns")


KINDS = [
    *(
        "aten::mm",
        LOADER,
        "gloo:all_reduce",
        "MmBackward0",
        "ProfilerStep",
        "kernel",
        "nccl",
        "copy",
    ),
    *("cudaStreamSynchronize", "cudaDeviceSynchronize", "cudaStreamWaitEvent", "cudaFree"),
]
times = st.integers(0, 12).map(lambda tick: tick * 150_000)
any_events = st.lists(
    st.tuples(st.sampled_from(KINDS), times, times, st.integers(1, 2), times),
    min_size=1,
    max_size=14,
)


@pytest.mark.slow
@given(any_events, st.sampled_from([0, 0.5, 3]))
def test_any_events_replay_exactly_and_the_path_fills_the_predicted_steps(events, factor):
    """Events overlap, tie, and start before their launch, as no profiler should write them."""
    file = TraceFile(None)
    file.operator("aten::empty", 0, 1)
    for number, (kind, start, length, line, other) in enumerate(events):
        span = start, start + length
        if kind in ("kernel", "nccl"):
            file.kernel(kind, *span, file.call(other, other + 10, thread=line), stream=line)
        elif kind == "copy":
            file.copy(
                "DtoH (Device -> Pageable)", *span, file.call(other, other + length, "cudaMemcpy")
            )
        elif kind.startswith("cuda"):
            file.call(*span, kind, thread=line)
        else:
            file.operator(kind.replace("Step", f"Step#{number}"), *span, thread=line)
    trace = file.build(steps_only=True)
    scale = {"name:.": factor}

    same, changed = (stepscope.table("whatif", trace, by="step", scale=one) for one in ({}, scale))
    path = stepscope.table("critical-path", trace, by="step", scale=scale)

    assert (
        same["predicted_ns"].tolist() == (trace.steps["end_ns"] - trace.steps["start_ns"]).tolist()
    )
    assert changed["predicted_ns"].min() >= 0
    assert path["time_ns"].sum() == changed["predicted_ns"].sum()
