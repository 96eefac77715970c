"""Steps in XPlane files, which follow links between events and not only time."""

import stepscope
from trace_file import column, counts

EXECUTOR = "ExecutorState::Process"


def windows(trace):
    return list(trace.steps.itertuples(index=False, name=None))


def steps_of(trace, name):
    return trace.events.loc[trace.events["name"] == name, "step"].fillna(-1).tolist()[:8]


def kernel_steps(trace):
    return trace.events.loc[trace.events["role"] == "kernel", "step"].fillna(-1).tolist()


def test_work_follows_its_producer_though_it_is_launched_during_the_next_step(xplane):
    xplane.step(7, 0, 100)
    xplane.step(8, 100, 200)
    xplane.host("Enqueue", 10, 20, _pt=5, _p=1)
    xplane.host("Execute", 120, 140, "worker", _ct=5, _c=1)
    xplane.host("Execute", 150, 170, "worker", _ct=6, _c=1)  # the same id, of another type
    xplane.kernel("a", 130, 160, xplane.call(125, 128, thread="worker"))
    xplane.kernel("b", 160, 230, xplane.call(155, 158, thread="worker"))

    trace = xplane.load()

    assert kernel_steps(trace) == [7, 8]
    assert windows(trace) == [(7, "train 7", 0, 160), (8, "train 8", 160, 230)]
    assert {mark.kind for mark in trace.step_details()[7].markers} == {"explicit_host", "device"}


def test_an_id_that_crowds_both_sides_links_nothing(xplane):
    xplane.step(0, 0, 100)
    for number in range(64):
        xplane.host("give", number, number + 1, _pt=0, _p=9)
        xplane.host("take", 200 + number, 201 + number, "worker", _ct=0, _c=9)

    assert set(steps_of(xplane.load(), "take")) == {-1}


def test_a_graph_run_is_an_implicit_marker_that_spans_its_group(xplane):
    for number, start in enumerate((0, 100)):
        xplane.host("FunctionRun", start, start + 2, _r=1, id=number, _pt=2, _p=number)
        xplane.host(
            EXECUTOR, start + 5, start + 10, "pool", id=number, iter_num=0, _ct=2, _c=number
        )
        fetch = "IteratorGetNextOp::DoCompute"
        xplane.host(fetch, start + 10, start + 70, "data", id=number, iter_num=0)

    trace = xplane.load()

    assert windows(trace) == [(0, "0", 0, 70), (1, "1", 100, 170)]
    assert stepscope.table("steps", trace)["input_ns"].tolist() == [60, 60]
    assert [mark.kind for mark in trace.step_details()[0].markers] == ["implicit_host"]
    assert counts(trace)["implicit_steps"] == 2


def test_runs_under_one_id_are_one_step_even_without_context_ids(xplane):
    xplane.host("FunctionRun", 0, 2, id=5)
    xplane.host("FunctionRun", 3, 5, id=5)
    xplane.host(EXECUTOR, 10, 40, "pool", id=5, iter_num=0)

    assert windows(xplane.load()) == [(0, "0", 0, 40)]


def test_explicit_markers_leave_no_room_for_implicit_ones(xplane):
    xplane.host("FunctionRun", 0, 5, _r=1, id=1)
    xplane.step(3, 10, 50)
    xplane.host("FunctionRun", 20, 25, _r=1, id=2)

    assert windows(xplane.load()) == [(3, "train 3", 10, 50)]


def test_a_root_of_a_higher_level_comes_first(xplane):
    for start in (0, 10):
        xplane.host("BatchingSessionRun", start, start + 5, f"request {start}")
    xplane.host("ProcessBatch", 20, 60, "batcher")
    xplane.host("SessionRun", 25, 55, "batcher", id=1)

    assert [window[2:] for window in windows(xplane.load())] == [(0, 5), (10, 15), (20, 60)]


def test_the_input_pipelines_own_functions_are_neither_steps_nor_waits(xplane):
    xplane.host("FunctionRun", 0, 100, _r=1, id=1)
    xplane.host("InstantiatedCapturedFunction::Run", 10, 90, "prefetch", id=2)
    xplane.host("FunctionRun", 11, 12, "prefetch", _r=1, id=2)
    xplane.host(EXECUTOR, 20, 80, "pool", id=2, iter_num=0)
    xplane.host("IteratorGetNextOp::DoCompute", 25, 75, "pool", id=2, iter_num=0)

    assert xplane.table("steps")[["duration_ns", "input_ns"]].to_numpy().tolist() == [[100, 0]]


def test_a_loaders_stage_is_a_wait_only_inside_a_step(xplane):
    xplane.step(0, 0, 100)
    xplane.host("next", 0, 30, _ipl_stage_name="Batch")
    xplane.host("read", 0, 100, "loader", _ipl_stage_name="Read")

    assert xplane.table("steps")["input_ns"].tolist() == [30]


def test_each_iteration_of_a_loop_is_a_step(xplane):
    xplane.host("FunctionRun", 0, 2, _r=1, id=1)
    for number in range(3):
        xplane.host(EXECUTOR, 10 * number + 5, 10 * number + 14, "pool", id=1, iter_num=number)

    assert windows(xplane.load()) == [(0, "0", 5, 14), (1, "1", 15, 24), (2, "2", 25, 34)]


def test_groups_that_the_file_states_are_kept(xplane):
    xplane.host("train 0", 0, 10, group_id=4, step_name="train 0")
    xplane.host("train 1", 10, 20, group_id=5, step_name="train 1")
    xplane.kernel("late", 30, 40, xplane.call(15, 16, thread="other"), group_id=4)

    assert kernel_steps(xplane.load()) == [0]


def test_a_named_marker_replaces_the_files_own_and_follows_links_too(xplane):
    xplane.step(0, 0, 100)
    for number, start in enumerate((0, 50)):
        xplane.host("decode", start, start + 10, _pt=1, _p=number)
        xplane.host("run", start + 20, start + 30, "worker", _ct=1, _c=number)
        xplane.kernel(
            "k", start + 30, start + 45, xplane.call(start + 21, start + 22, thread="worker")
        )

    trace = xplane.load(step_marker="^decode$")

    assert windows(trace) == [(0, "decode", 0, 45), (1, "decode", 50, 95)]
    assert column(stepscope.table("operators", trace), "kind")["decode"] == "step"


def test_a_run_with_no_marker_says_how_to_add_one(xplane, command):
    xplane.kernel("k", 10, 20, xplane.call(0, 5))

    result = command("steps", xplane.write(), "--format", "json")

    assert [row["duration_ns"] for row in result.json] == [20]
    assert "StepTraceAnnotation" in result.err
    assert "prof.step" not in result.err


def test_host_ops_that_outlast_the_markers_are_reported(xplane):
    xplane.step(0, 0, 10)
    xplane.host("dot.1", 20, 90, "worker", hlo_op="dot.1", hlo_module="jit_f")

    assert counts(xplane.load())["operators_outside_steps"] == 1


def test_an_implicit_step_begins_with_the_fetch_of_its_batch(xplane):
    for number, start in enumerate((0, 100)):
        xplane.host("IteratorGetNextAsOptionalOp::DoCompute", start, start + 80, "data")
        xplane.host("FunctionRun", start + 85, start + 95, _r=1, id=number)

    assert xplane.table("steps")[["duration_ns", "input_ns"]].to_numpy().tolist() == [[95, 80]] * 2


def test_a_wait_between_explicit_markers_is_reported(xplane):
    xplane.step(0, 0, 10)
    xplane.host("IteratorGetNext", 10, 90)
    xplane.step(1, 90, 100)

    assert "input_between_steps" in counts(xplane.load())


def test_a_graph_run_under_another_is_part_of_its_step(xplane):
    xplane.host("FunctionRun", 0, 50, _r=1, id=1)
    xplane.host("FunctionRun", 10, 20, _r=1, id=2, _pt=2, _p=2)
    xplane.host(EXECUTOR, 30, 70, "pool", id=2, iter_num=0, _ct=2, _c=2)

    assert windows(xplane.load()) == [(0, "0", 0, 70)]


def test_a_named_marker_has_the_number_that_its_name_ends_in(xplane):
    xplane.host("mine_7", 0, 10)
    xplane.host("mine_8", 10, 20)

    assert xplane.load(step_marker="^mine").steps["step"].tolist() == [7, 8]


def test_xlas_collectives_on_the_host_are_communication(xplane):
    xplane.host("psum.7", 0, 10, hlo_op="psum.7", hlo_module="jit_f")

    assert xplane.table("steps")["device_collectives_ns"].tolist() == [10]
