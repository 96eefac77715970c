import pytest

from stepscope import StepscopeError, table
from trace_file import column, counts


def windows(trace):
    return {row.step: (row.start_ns, row.end_ns) for row in trace.steps.itertuples()}


@pytest.fixture
def running_ahead(file):
    file.step(4, 0, 100)
    file.kernel("first", 50, 150, file.call(10, 20))
    file.step(5, 100, 200)
    file.kernel("second", 150, 260, file.call(110, 114, thread=2))
    return file.load()


def test_windows_do_not_overlap_when_the_host_runs_ahead(running_ahead):
    assert windows(running_ahead) == {4: (0, 150), 5: (150, 260)}


def test_work_belongs_to_the_step_that_launched_it_on_any_thread(running_ahead):
    assert table("kernels", running_ahead, steps=range(5, 6))["name"].tolist() == ["second"]
    assert table("steps", running_ahead, steps=slice(None, 5))["duration_ns"].tolist() == [150]


def test_the_steps_timeline_holds_device_markers_and_not_windows(running_ahead):
    timeline = running_ahead.timeline("Steps")[["device", "step", "start_ns", "end_ns"]]

    assert timeline.to_numpy().tolist() == [[0, 4, 50, 150], [0, 5, 150, 260]]
    assert table("devices", running_ahead)["events"].tolist() == [2]


def test_the_launch_summary_is_per_device_and_step(file):
    file.step(0, 0, 100)
    file.kernel("a", 50, 60, file.call(10, 14))
    file.kernel("b", 60, 70, file.call(20, 30))
    file.kernel("c", 60, 70, file.call(32, 35), device=1)
    file.call(40, 90, "cudaDeviceSynchronize")
    columns = ["device", "start_ns", "end_ns", "count", "longest_ns", "mean_ns"]

    summary = file.load().timeline("Launch Summary")

    assert summary[columns].to_numpy().tolist() == [[0, 10, 30, 2, 10, 7], [1, 32, 35, 1, 3, 3]]


def test_without_a_device_the_host_has_the_steps(file):
    file.step(0, 0, 100)
    file.operator("aten::mm", 10, 40)

    trace = file.load()

    (step,) = table("steps", trace).itertuples()
    assert (step.host_compute_ns, step.other_ns) == (30, 70)
    assert table("steps", trace)["device"].isna().all()
    assert table("timelines", trace)["plane"].tolist() == ["host"]
    assert table("devices", trace).empty
    assert table("kernels", trace).empty
    assert table("operators", trace)["device_self_ns"].isna().all()
    assert "no_device_events" in counts(trace)


def test_without_markers_the_whole_trace_is_one_step(file):
    file.operator("aten::mm", 10, 40)
    file.kernel("k", 50, 90, file.call(20, 30))
    file.event("Trace", "PyTorch Profiler (0)", 0, 1000, process="Spans")

    trace = file.load()

    assert windows(trace) == {0: (10, 90)}
    assert "no_steps" in counts(trace)


def test_serving_steps_are_the_outermost_markers_numbered_in_order(file):
    file.annotation("step[DECODE bs=8]", 0, 50)
    file.annotation("execute_context_0(0)_generation_8(8)", 10, 20)
    file.annotation("step[DECODE bs=8]", 60, 90)

    assert windows(file.load()) == {0: (0, 50), 1: (60, 90)}


def test_one_pattern_defines_the_steps(file):
    file.annotation("step[DECODE bs=8]", 0, 500)
    file.step(7, 10, 400)
    file.annotation("batch 11", 20, 50)
    file.annotation("batch 12", 60, 90)

    assert windows(file.load()) == {7: (10, 400)}
    assert windows(file.load(step_marker="^batch")) == {11: (20, 50), 12: (60, 90)}
    with pytest.raises(StepscopeError, match=r"no event's name matches.*'batch 1\d'"):
        file.load(step_marker="btach")


def test_without_host_markers_the_device_marker_is_the_window(file):
    file.kernel("ProfilerStep#2", 10, 50, category="gpu_user_annotation")
    file.kernel("ProfilerStep#2", 30, 70, category="gpu_user_annotation", stream=8)
    file.kernel("k", 10, 70)

    assert windows(file.load()) == {2: (10, 70)}


def test_repeated_numbers_do_not_merge_steps(file):
    file.step(1, 0, 10)
    file.step(1, 20, 30)

    trace = file.load()

    assert windows(trace) == {0: (0, 10), 1: (20, 30)}
    assert counts(trace)["renumbered_steps"] == 2


def test_an_unfinished_step_is_kept_and_flagged(file):
    file.step(0, 0, 10)
    file.annotation("ProfilerStep#1", 10, 14, args={"finished": False})

    trace = file.load()

    assert list(windows(trace)) == [0, 1]
    assert "incomplete_step" in counts(trace)


def test_a_busy_device_does_not_hide_an_idle_one(file):
    file.step(0, 0, 100)
    file.kernel("k", 0, 100, device=0)
    file.kernel("k", 0, 10, device=3)

    assert column(file.table("steps"), "device_compute_ns", by="device") == {0: 100, 3: 10}
