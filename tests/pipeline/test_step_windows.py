"""The backlog before the first step, and what a serving step owns. The traces are simulated."""

import json

import pytest

import stepscope
from trace_file import counts, load_one, rows

US, MS = 1_000, 1_000_000
VLLM = "execute_context_0(0)_generation_8(8)"


def durations(trace):
    return (trace.steps["end_ns"] - trace.steps["start_ns"]).tolist()


def behind(file, marker=VLLM):
    """The host launches a step at once, and the device comes to it after 400 ms."""
    file.annotation(marker, 0, 400 * US)
    file.kernel("side", 20 * US, 24 * US, file.call(5 * US, 10 * US), stream=2)
    file.run("aten::mm", 100 * US, 200 * US, "gemm", 400 * MS, 410 * MS)
    return file


@pytest.mark.parametrize("marker", [VLLM, "ProfilerStep#3", "no step"])
def test_the_first_window_starts_after_the_backlog(file, command, marker):
    assert durations(behind(file, marker).load()) == [10 * MS]
    assert "The first 400 ms are left out" in command("steps", file.path).err


def test_a_serving_step_inside_another_starts_after_the_backlog_too(file):
    behind(file).step(1, 0, 500 * US)

    assert file.table("serving")["p50_ns"].tolist() == [10 * MS]


def test_a_faster_host_does_not_shorten_a_backlog(file):
    behind(file)

    assert file.table("whatif", scale={"host_compute": 0})["gain_ns"].tolist() == [0]
    assert file.table("whatif", scale={"device_compute": 0.5})["gain_ns"].tolist() == [5 * MS]
    assert rows(file.table("critical-path"), "name", "time_ns") == [("gemm", 10 * MS)]


def test_the_work_that_waits_first_may_be_launched_before_the_first_marker(file):
    behind(file).copy("HtoD", 400 * MS - 2 * US, 400 * MS, file.call(-50 * US, -40 * US))

    assert durations(file.load()) == [10 * MS + 2 * US]


def test_a_first_step_that_launches_nothing_does_not_hide_the_backlog(file):
    behind(file).annotation("execute_context_0(0)_generation_0(0)", -100 * US, -50 * US)

    assert durations(file.load()) == [50 * US, 10 * MS]


def test_a_late_start_in_every_step_is_no_backlog(file):
    for start in range(0, 30 * MS, 10 * MS):
        file.step(start // MS, start, start + 10 * MS)
        file.kernel("gemm", start + 3 * MS, start + 9 * MS, file.call(start, start + 10 * US))

    assert durations(file.load()) == [10 * MS] * 3


def test_a_short_wait_after_long_work_on_the_host_is_no_backlog(file):
    file.step(1, 0, 100 * MS)
    file.kernel("gemm", 82 * MS, 99 * MS, file.call(80 * MS, 80 * MS + 10 * US))

    assert durations(file.load()) == [100 * MS]


def slow_launch(file):
    file.kernel("gemm", 8 * MS, 10 * MS, file.call(10 * US, 8 * MS))


def loading_after_the_call(file):
    file.event("overhead", "Lazy Function Loading", 30 * US, 7900 * US, process=-1)
    file.kernel("gemm", 8 * MS, 10 * MS, file.call(10 * US, 20 * US))


def another_device(file):
    file.kernel("first half", 30 * US, 8 * MS, file.call(5 * US, 9 * US), device=1)
    file.kernel("gemm", 8 * MS, 10 * MS, file.call(10 * US, 20 * US))


def a_device_that_kept_up(file):
    file.kernel("forward", 30 * US, 5 * MS, file.call(5 * US, 9 * US), stream=2)
    file.kernel("gemm", 8 * MS, 10 * MS, file.call(10 * US, 20 * US))


def a_drained_device(file):
    file.call(1 * US, 5 * US, "cudaDeviceSynchronize")
    file.kernel("gemm", 8 * MS, 10 * MS, file.call(10 * US, 20 * US))


@pytest.mark.parametrize(
    "cause",
    [slow_launch, loading_after_the_call, another_device, a_device_that_kept_up, a_drained_device],
)
def test_a_late_start_that_the_trace_explains_is_no_backlog(file, cause):
    file.step(1, 0, 10 * MS)
    cause(file)

    trace = file.load()

    assert durations(trace) == [10 * MS]
    assert "backlog" not in counts(trace)


def decode(file, start, marker=VLLM):
    """The model takes 6 ms, and sampling, which is launched after the marker, 4 ms."""
    file.annotation(marker, start, start + 60 * US)
    file.kernel(
        "model", start + 50 * US, start + 6 * MS, file.call(start + 10 * US, start + 50 * US)
    )
    file.run(
        "aten::argmax", start + 70 * US, start + 95 * US, "sample", start + 6 * MS, start + 10 * MS
    )


@pytest.mark.parametrize("marker", [VLLM, "step[DECODE bs=8]"])
@pytest.mark.parametrize("inside_a_step", [False, True])
def test_a_serving_step_owns_the_sampling_after_its_marker(file, marker, inside_a_step):
    if inside_a_step:
        file.step(1, 0, 30 * MS)
    for start in range(0, 30 * MS, 10 * MS):
        decode(file, start, marker)

    assert rows(file.table("serving"), "steps", "max_ns", "tokens_per_s") == [(3, 10 * MS, 800)]
    assert "work_outside_steps" not in counts(file.load())


@pytest.mark.parametrize("next_ms", [25, 3000])
def test_a_serving_step_does_not_own_the_wait_for_the_next_request(file, next_ms):
    decode(file, 0)
    for at in range(next_ms * MS - 100 * US, 12 * MS, -4 * MS):
        file.copy("HtoD", at + 20 * US, at + 25 * US, file.call(at, at + 10 * US, thread=2))
    decode(file, next_ms * MS)

    assert durations(file.load()) == [10 * MS] * 2


@pytest.mark.parametrize(("is_recorded", "sampling_ns"), [(True, 50 * US), (False, 4 * MS)])
def test_a_serving_step_owns_sampling_that_waits_for_a_slow_host(file, is_recorded, sampling_ns):
    file.annotation(VLLM, 0, 60 * US)
    file.kernel("model", 50 * US, 6 * MS, file.call(10 * US, 50 * US))
    if is_recorded:
        file.operator("grammar::mask", MS, 30 * MS)
    file.kernel("sample", 32 * MS, 32 * MS + sampling_ns, file.call(31 * MS, 32 * MS))

    assert durations(file.load()) == [32 * MS + sampling_ns]


def test_an_export_whose_serving_steps_end_with_their_markers_is_grouped_again(file, tmp_path):
    decode(file, 0)
    stepscope.export(file.load(), path := tmp_path / "export.json")
    content = json.loads(path.read_bytes())
    (rank,) = content["stepscopeExport"]["ranks"]
    rank["steps"][0][3] = 6 * MS
    del rank["incomplete_steps"]
    path.write_text(json.dumps(content))

    assert durations(load_one(path)) == [10 * MS]


@pytest.mark.parametrize(
    "passes",
    [
        ["DRAFT", "DRAFT", "VERIFY"],
        ["VERIFY", "DRAFT", "DRAFT"],
        ["DRAFT", "VERIFY", "DRAFT"],
        ["DRAFT", "TARGET_VERIFY", "DRAFT_EXTEND_V2"],
    ],
)
def test_drafts_are_part_of_the_step_that_verifies_them(file, tmp_path, passes):
    now = 0
    for mode in passes * 3:
        length = 8 * MS if "VERIFY" in mode else MS
        file.annotation(f"step[{mode} bs=4]", now, now + 50 * US)
        file.kernel("model", now + 20 * US, now + length, file.call(now + 5 * US, now + 15 * US))
        now += length
    trace = file.load()
    stepscope.export(trace, tmp_path / "export.parquet")

    for one in (trace, load_one(tmp_path / "export.parquet")):
        phases = stepscope.table("serving", one).set_index("phase")
        assert durations(one) == [10 * MS] * 3
        assert phases.loc["target_verify", ["steps", "p50_ns"]].tolist() == [3, 8 * MS]
        assert phases.loc["draft", "p50_ns"] == MS
