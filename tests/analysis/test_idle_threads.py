"""What `stacks` does with threads that only sleep, poll or wait."""

import pytest

from trace_file import column

LOCK = "<built-in method acquire of _thread.lock object>"


@pytest.fixture
def threads(file):
    file.step(0, 0, 1000)
    file.operator("aten::mm", 0, 600)
    file.frame(LOCK, 600, 1000)
    file.frame("monitor.py(3): read", 0, 1000, thread=2)  # blocked since before the recording
    file.frame(LOCK, 0, 900, thread=3)
    file.operator("aten::pin_memory", 900, 1000, thread=3)
    file.call(10, 20, "cudaEventQuery", thread=4)
    file.frame("data.py(5): decode", 0, 300, thread=5)
    return file


def test_the_waits_of_other_threads_are_left_out_and_counted(threads):
    table = threads.table("stacks", by="host")

    assert column(table, "self_ns", by="stack") == {
        "thread 1;ProfilerStep*;aten::mm": 600,
        f"thread 1;ProfilerStep*;{LOCK}": 400,
        "thread 5;data.py(5): decode": 300,
        "thread 3;aten::pin_memory": 100,
    }
    (note,) = (one for one in table.attrs["diagnostics"] if one["code"] == "idle_threads")
    assert note["message"].startswith("1.91 us of sleeping, polling or waiting on 3 threads")


def test_they_can_be_kept(threads):
    assert threads.table("stacks", by="host", idle=True)["self_ns"].sum() == 1400 + 1910
