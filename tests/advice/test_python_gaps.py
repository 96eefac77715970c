"""The finding `python` with no stacks. Each step takes 100 ms, and a product its first 20."""

import pytest

import stepscope
from trace_file import rows

US, MS = 1000, 1_000_000
BACKWARD = "autograd::engine::evaluate_function: MmBackward0"


def found(file):
    table = file.table("findings")
    return rows(table[table["code"] == "python"], "gain_ns", "evidence", "fix")


@pytest.fixture
def step(file):
    file.step(0, 0, 100 * MS)
    file.operator("aten::mm", 0, 20 * MS)
    return file


def test_it_says_between_which_operators_the_time_lies_and_what_to_record(step):
    step.operator("aten::addmm", 70 * MS, 90 * MS)

    ((gain_ns, evidence, fix),) = found(step)

    assert gain_ns == 50 * MS
    assert evidence.startswith(
        "Code outside operators takes 50.0 ms a step (50.0%) between aten::mm and aten::addmm. "
        "Another 10.0 ms is between aten::addmm and the step's end."
    )
    assert "`stepscope record`" in fix


def test_the_gaps_in_one_annotation_add_up(step):
    step.annotation("log", 20 * MS, 100 * MS)
    step.operator("aten::sum", 45 * MS, 46 * MS)
    step.operator("aten::max", 70 * MS, 71 * MS)

    ((gain_ns, evidence, _),) = found(step)

    assert gain_ns == 78 * MS
    assert "(78.0%) inside log." in evidence


def test_only_the_time_after_the_backward_thread_has_finished_counts(step):
    step.operator(BACKWARD, 20 * MS + 10 * US, 70 * MS, thread=2)

    ((gain_ns, evidence, _),) = found(step)

    assert gain_ns == pytest.approx(30 * MS, rel=0.01)
    assert "takes 30.0 ms" in evidence


@pytest.mark.parametrize(("slow_step", "gains"), [(0, []), (1, [40 * MS])])
def test_a_gap_in_the_first_step_alone_is_a_cost_of_starting(file, slow_step, gains):
    for number in range(2):
        start = number * 100 * MS
        file.step(number, start, start + 100 * MS)
        file.operator("aten::mm", start, start + (20 if number == slow_step else 100) * MS)

    assert [gain_ns for gain_ns, *_ in found(file)] == gains


def dispatch(file):
    for at in range(20 * MS, 100 * MS, 500 * US):
        file.operator("aten::add", at, at + 100 * US)


def polls_the_device(file):
    file.kernel("gemm", 2 * MS, 100 * MS - 10 * US, file.call(MS, 2 * MS))
    file.call(100 * MS - 5 * US, 100 * MS, "cudaDeviceSynchronize")


def awaits_a_collective(file):
    file.annotation("gloo:all_reduce", 19 * MS, 100 * MS - 10 * US, thread=2)


def awaits_a_worker(file):
    file.operator("aten::mm", 21 * MS, 95 * MS, thread=2)


def loses_events(file):
    """A kernel starts 70 ms after its launch on an idle device, as if others were dropped."""
    file.kernel("gemm", 2 * MS, 3 * MS, file.call(MS, 2 * MS))
    file.kernel("gemm", 75 * MS, 80 * MS, file.call(4 * MS, 5 * MS))
    file.call(6 * MS, 7 * MS, "cudaEventRecord")


@pytest.mark.parametrize(
    "other", [dispatch, polls_the_device, awaits_a_collective, awaits_a_worker, loses_events]
)
def test_python_is_not_blamed_for_something_else(step, other):
    other(step)

    assert found(step) == []


def test_a_step_with_next_to_no_recorded_work_tells_nothing(file):
    file.step(0, 0, 100 * MS)
    file.operator("aten::mm", 0, MS)

    assert found(file) == []


def test_with_no_steps_only_a_gap_that_recurs_within_the_work_counts(file):
    file.call(0, MS, "cudaGetDevice")
    file.operator("aten::empty", 200 * MS, 201 * MS)
    for at in range(400 * MS, 600 * MS, 50 * MS):
        file.operator("aten::mm", at, at + 20 * MS)

    ((gain_ns, evidence, _),) = found(file)

    assert gain_ns == 3 * 30 * MS
    assert "between aten::mm and aten::mm. `" in evidence


def test_the_gain_is_for_the_selected_steps(file):
    for number, busy in enumerate((90, 60, 30)):
        start = number * 100 * MS
        file.step(number, start, start + 100 * MS)
        file.operator("aten::mm", start, start + busy * MS)

    table = stepscope.table("findings", file.load(), steps=slice(2, 3))

    assert rows(table, "code", "gain_ns") == [("python", 70 * MS)]


def test_with_no_syncs_the_time_after_the_device_runs_empty_counts(file):
    file.step(0, 0, 100 * MS)
    file.run("aten::mm", 0, 10 * US, "gemm", 10 * US, 20 * MS)
    file.run("aten::addmm", 80 * MS, 80 * MS + 10 * US, "gemm", 80 * MS + 10 * US, 100 * MS)

    ((gain_ns, evidence, _),) = found(file)

    assert gain_ns == pytest.approx(60 * MS, rel=0.01)
    assert "takes 60.0 ms a step" in evidence


def test_a_gap_that_is_nearly_all_of_every_step_is_found(file):
    for number in range(2):
        start = number * 100 * MS
        file.step(number, start, start + 100 * MS)
        file.operator("aten::mm", start, start + MS)
        file.operator("aten::addmm", start + 99 * MS, start + 100 * MS)

    assert [one[0] for one in found(file)] == [98 * MS]


def test_python_between_all_launches_is_not_launch_bound(file):
    file.step(0, 0, 30 * MS)
    for start in range(0, 30 * MS, 1500 * US):
        file.run("aten::mm", start, start + 10 * US, "gemm", start + 10 * US, start + 110 * US)

    assert file.table("findings")["code"].tolist() == ["python"]
