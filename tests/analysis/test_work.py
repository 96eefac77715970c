"""The `work` table, on traces whose every value is written out here."""

import pandas as pd
import pytest

import stepscope
from forks import watch_forks
from places import RECORDINGS
from stepscope.analysis.tables import work
from stepscope.session import computing
from stepscope.support import processes
from trace_file import rows

SHAPES = {"Input Dims": [[8, 16], [16, 4]], "Input type": ["float", "float"]}
LAUNCH_SHAPE = {"grid": [2, 3, 4], "block": [128, 1, 1], "registers per thread": 40}


@pytest.fixture
def trace(file):
    for step in (1, 2):
        at = 1000 * step
        file.step(step, at, at + 1000)
        file.frame("train.py(7): main", at + 1, at + 500)
        file.annotation("forward", at + 2, at + 400)
        file.frame("nn.Module: Linear_0", at + 5, at + 300)
        file.operator("aten::linear", at + 8, at + 200)
        file.operator("aten::mm", at + 10, at + 100, args=SHAPES)
        launch = file.call(at + 20, at + 30)
        file.kernel("sgemm_128x64", at + 45, at + 145, launch, stream=9, args=LAUNCH_SHAPE)
    file.copy("HtoD (Pinned -> Device)", 100, 130, args={"bytes": 512})
    return file.load()


def test_a_kernel_has_all_that_it_comes_from(trace):
    kernel = stepscope.table("work", trace).iloc[1].dropna().to_dict()

    assert trace.events["name"][kernel.pop("event")] == "sgemm_128x64"
    assert kernel.pop("start_ns") == 1045
    assert kernel == {
        **{"rank": 0, "step": 1, "device": 0, "stream": 9, "role": "kernel"},
        **{"name": "sgemm_128x64", "family": "matmul", "precision": "fp32"},
        **{"duration_ns": 100, "delay_ns": 15, "operator": "aten::mm"},
        **{"input_shapes": "[[8, 16], [16, 4]]", "input_types": '["float", "float"]'},
        **{"module": "Linear_0", "annotation": "forward", "source": "train.py(7): main"},
        **{"grid_x": 2, "grid_y": 3, "grid_z": 4, "block_x": 128, "block_y": 1, "block_z": 1},
        "registers": 40,
    }


def test_work_with_no_launch_and_in_no_step_keeps_its_row(trace):
    table = stepscope.table("work", trace)

    assert rows(table, "role", "step", "bytes", "operator", "delay_ns", "grid_x") == [
        ("copy", None, 512, None, None, None),
        ("kernel", 1, None, "aten::mm", 15, 2),
        ("kernel", 2, None, "aten::mm", 15, 2),
    ]


def test_steps_choose_the_rows(trace):
    assert rows(stepscope.table("work", trace, steps=range(2, 3)), "step", "grid_z") == [(2, 4)]


def test_a_trace_with_no_device_has_the_columns_and_no_rows(trace, file):
    file.events.clear()
    file.operator("aten::mm", 0, 10)

    table = file.table("work")

    assert (len(table), list(table)) == (0, list(stepscope.table("work", trace)))


@pytest.mark.slow
def test_two_processes_give_the_table_of_one(monkeypatch):
    monkeypatch.setattr(computing, "MANY_EVENTS", 0)
    monkeypatch.setattr(processes, "_owns_the_process", True)  # as in the command, which forks
    answered = watch_forks(monkeypatch, work)
    path = RECORDINGS / "h100" / "item_before.json.gz"

    one, two = (stepscope.table("work", stepscope.load(path, jobs=jobs)) for jobs in (1, 2))

    assert answered == [True] * processes.can_fork()
    pd.testing.assert_frame_equal(one, two)
