"""`launches`, `queue`, `syncs` and `copies`."""

import pytest

from trace_file import rows

PAGEABLE, PINNED = "DtoH (Device -> Pageable)", "HtoD (Pinned -> Device)"


@pytest.fixture
def launched(file):
    file.run("aten::mm", 0, 12, "long", 40, 90)
    file.kernel("short", 90, 93, file.call(20, 30))
    file.kernel("early", 104, 120, file.call(100, 110))
    file.kernel("stray", 130, 140, stream=9)
    return file


def test_a_delay_starts_when_the_call_returns(launched):
    columns = ("name", "operator", "call", "call_ns", "delay_ns", "shorter_than_call")

    assert rows(launched.table("launches"), *columns) == [
        ("long", "aten::mm", "cudaLaunchKernel", 10, 29, False),
        ("short", None, "cudaLaunchKernel", 10, 60, True),
        ("early", None, "cudaLaunchKernel", 10, 0, False),
        ("stray", None, None, None, None, None),
    ]


def test_a_graphs_call_is_compared_with_all_its_work(file):
    call = file.call(0, 25, "cudaGraphLaunch")
    for start in (30, 40, 60):
        file.kernel("node", start, start + 10, call)

    found = file.table("launches", by="name")

    assert rows(found, "events", "shorter_than_call", "median_delay_ns") == [(3, 0, 15)]


def test_a_launch_is_outstanding_until_its_work_starts(launched):
    assert rows(launched.table("queue"), "start_ns", "duration_ns", "outstanding") == [
        (1, 19, 1),
        (20, 20, 2),
        (40, 50, 1),
        (90, 10, 0),
        (100, 4, 1),
        (104, 0, 0),
    ]
    assert rows(
        launched.table("queue", by="stream"), "max_outstanding", "mean_outstanding", "empty_share"
    ) == [(2, (19 + 40 + 50 + 4) / 140, (140 - 93) / 140)]


def test_the_queue_is_cut_to_the_selected_windows(launched):
    launched.step(0, 0, 10)
    launched.step(1, 10, 150)  # its window opens at 90, when the work of step 0 has ended

    assert rows(
        launched.table("queue", steps=range(1)), "start_ns", "duration_ns", "outstanding"
    ) == [
        (1, 19, 1),
        (20, 20, 2),
        (40, 50, 1),
    ]
    assert rows(launched.table("queue", by="stream", steps=range(1, 2)), "mean_outstanding") == [
        (4 / 60,)
    ]


def test_the_queue_is_exact_at_epoch_times_and_never_negative(file):
    epoch = 1_700_000_000_000_000_000
    file.kernel("k", epoch + 17_000, epoch + 18_000, file.call(epoch, epoch + 1000))
    file.kernel("skewed", epoch, epoch + 1000, file.call(epoch + 5000, epoch + 6000), stream=8)

    assert rows(file.table("queue"), "stream", "duration_ns", "outstanding") == [
        (7, 17_000, 1),
        (7, 0, 0),
        (8, 0, 0),
    ]


def test_item_blocks_in_its_copy_and_in_its_sync(file):
    for start in (0, 1000):
        file.frame("train.py(12): log", start, start + 900)
        file.frame("torch/_tensor.py(40): __float__", start + 5, start + 890)
        file.annotation("metrics", start + 8, start + 880)
        file.operator("aten::item", start + 10, start + 800)
        file.operator("aten::_local_scalar_dense", start + 20, start + 790)
        call = file.call(start + 30, start + 730, "cudaMemcpyAsync")
        file.copy(PAGEABLE, start + 700, start + 720, call)
        file.call(start + 740, start + 750, "cudaStreamSynchronize")
    place = ("aten::item", "aten::_local_scalar_dense", "metrics", "train.py(12): log")
    columns = ("operator", "inner_operator", "annotation", "source")

    assert rows(file.table("syncs"), "name", "kind", *columns, "calls", "total_ns") == [
        ("cudaMemcpyAsync", "blocking_copy", *place, 2, 1400),
        ("cudaStreamSynchronize", "stream_sync", *place, 2, 20),
    ]


def test_only_calls_that_block_are_syncs_and_each_counts_once(file):
    file.copy(PINNED, 5, 8, file.call(0, 10, "cudaMemcpyAsync"))
    file.copy("HtoD (Pageable -> Device)", 40, 50, file.call(20, 30, "cudaMemcpyAsync"))
    for start, name in enumerate(["cudaEventQuery", "cudaStreamWaitEvent", "cudaFreeAsync"], 60):
        file.call(start, start + 1, name)
    file.call(100, 130, "cudaDeviceSynchronize")
    file.call(101, 129, "cuCtxSynchronize", category="cuda_driver")
    file.call(140, 150, "cudaFree")

    assert rows(file.table("syncs"), "name", "total_ns") == [
        ("cudaDeviceSynchronize", 30),
        ("cudaFree", 10),
    ]


def test_an_old_call_stack_gives_the_source(file):
    stack = "torch/nn/functional.py(5): loss;train.py(44): <module>;"
    file.operator("aten::item", 0, 50, args={"Call stack": stack})
    file.call(10, 20, "cudaStreamSynchronize")

    assert file.table("syncs")["source"].tolist() == ["train.py(44): <module>"]


def test_without_stacks_the_option_is_named(command, file):
    file.call(10, 20, "cudaStreamSynchronize")

    assert "with_stack=True" in command("syncs", file.write()).err


def test_bandwidth_is_that_of_the_copies_with_a_size(command, file):
    file.copy(PINNED, 0, 100, args={"bytes": 2000})
    file.copy(PINNED, 100, 400, args={"bytes": 4000})
    file.copy(PINNED, 400, 900)
    file.copy(PAGEABLE, 900, 900, args={"bytes": 4})
    file.copy("DtoD (Device -> Device)", 1000, 1050)
    file.fill(1100, 1200, args={"bytes": 8})
    columns = ("direction", "host_memory", "calls", "bytes", "total_ns", "bandwidth_gbps")

    assert rows(file.table("copies"), *columns) == [
        ("host_to_device", "pinned", 3, 6000, 900, 15.0),
        ("device_to_device", None, 1, None, 50, None),
        ("device_to_host", "pageable", 1, 4, 0, None),
    ]
    assert "no_copy_sizes (2)" in command("copies", file.write()).err


def test_xplane_tells_the_hosts_memory_in_a_stat(xplane):
    details = "kind_src:pinned kind_dst:device size:640 dest:0 async:1"
    xplane.event(
        "/device:GPU:0", "Stream #7(MemcpyH2D)", "MemcpyH2D", 0, 64, memcpy_details=details
    )

    assert rows(xplane.table("copies"), "host_memory", "bandwidth_gbps") == [("pinned", 10.0)]
