"""The names of the host's time between events on the critical path."""

import pytest

import stepscope
from trace_file import column, rows

US, MS = 1000, 1_000_000


@pytest.fixture
def steps(file):
    """Two steps of 100 ms, each with 50 us and then 60 ms outside operators."""
    for number in range(2):
        at = number * 100 * MS
        file.step(number, at, at + 100 * MS)
        file.operator("aten::mm", at + 50 * US, at + 20 * MS)
        file.operator("aten::add", at + 80 * MS, at + 100 * MS)
    return file


def test_with_no_stacks_a_gap_is_named_after_its_neighbours(steps):
    path = steps.table("critical-path")

    assert rows(path[path["category"] == "other"], "name", "time_ns") == [
        ("the gap between aten::mm and aten::add", 120 * MS),
        ("short gaps between operators", 100 * US),
    ]
    assert steps.table("whatif")["limit_name"].item() == "the gap between aten::mm and aten::add"


def test_with_stacks_a_gap_is_shared_among_its_functions_also_when_scaled(steps):
    steps.frame("train.py(1): main", 0, 200 * MS)
    steps.frame("train.py(7): log", 20 * MS, 60 * MS)
    steps.frame("<built-in function sleep>", 21 * MS, 59 * MS)

    chain = steps.table("critical-path", by="event").head(5)
    halved = column(steps.table("critical-path", scale="other=0.5"), "time_ns")

    assert rows(chain, "name", "start_ns", "duration_ns")[2:4] == [
        ("train.py(7): log", 20 * MS, 40 * MS),
        ("train.py(1): main", 60 * MS, 20 * MS),
    ]
    assert halved["train.py(7): log"] == 20 * MS
    assert halved["train.py(1): main"] == 40 * MS + 50 * US


def test_the_time_after_a_wait_is_not_named_after_the_function_that_waited(file):
    file.step(0, 0, 100 * MS)
    file.operator("aten::mm", 0, 20 * MS)
    file.operator("autograd::engine::evaluate_function: MmBackward0", 20 * MS, 70 * MS, thread=2)
    file.frame("train.py(3): backward", 20 * MS, 70 * MS)
    file.frame("train.py(7): log", 70 * MS, 100 * MS)

    path = column(file.table("critical-path"), "time_ns")

    assert path["train.py(7): log"] == pytest.approx(30 * MS, rel=0.01)
    assert "train.py(3): backward" not in path


def test_a_marker_of_the_users_choice_is_no_answer_either(file):
    file.annotation("iteration", 0, 100 * MS)
    file.operator("aten::mm", 0, 20 * MS)

    path = stepscope.table("critical-path", file.load(step_marker="iteration"))

    assert path["name"].tolist() == ["the gap between aten::mm and the step's end", "aten::mm"]
