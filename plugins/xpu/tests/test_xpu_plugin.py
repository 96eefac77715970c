"""Every input here is simulated."""

import pandas as pd
import pytest

from stepscope import EventType, Role, table
from stepscope.testing import TraceBuilder
from stepscope_xpu import XpuTrace
from trace_file import column, counts, rows


def launch(file, start=0, end=5, name="urEnqueueKernelLaunch"):
    return file.call(start, end, name, category="xpu_runtime")


@pytest.mark.parametrize(
    ("name", "category", "role"),
    [
        ("piEnqueueKernelLaunch", "xpu_runtime", Role.LAUNCH),
        ("urEnqueueCooperativeKernelLaunchExp", "xpu_runtime", Role.LAUNCH),
        ("urEnqueueGraphExp", "xpu_runtime", Role.GRAPH_LAUNCH),
        ("piextUSMEnqueueMemcpy2D", "xpu_runtime", Role.COPY_LAUNCH),
        ("urEnqueueMemBufferFill", "xpu_runtime", Role.FILL_LAUNCH),
        ("urUSMDeviceAlloc", "xpu_runtime", Role.ALLOCATION),
        ("zeCommandListAppendLaunchKernel", "xpu_driver", Role.LAUNCH),
        ("zeCommandListAppendBarrier", "xpu_driver", Role.STREAM_WAIT),
        ("zeEventHostSynchronize", "xpu_driver", Role.EVENT_SYNC),
        ("zeKernelSetArgumentValue", "xpu_driver", Role.RUNTIME_CALL),
    ],
)
def test_roles_of_calls(file, name, category, role):
    file.call(0, 10, name, category=category)

    assert file.load().events["role"][0] == role


@pytest.mark.parametrize(
    ("way", "type"),
    [
        ("M2D (MEMORY(Unknown) -> DEVICE)", EventType.HOST_TO_DEVICE),
        ("H2S (Host (Driver Allocated) -> Shared)", EventType.HOST_TO_DEVICE),
        ("D2M (Device -> Host (User Allocated))", EventType.DEVICE_TO_HOST),
        ("S2D (SHARED -> DEVICE)", EventType.DEVICE_TO_DEVICE),
        ("M2H (MEMORY(Unknown) -> HOST)", EventType.HOST_TO_HOST),
    ],
)
def test_directions_of_copies(file, way, type):
    file.copy(way, 10, 20, launch(file))

    assert file.load().events["type"][1] == type


def test_the_stream_is_the_sycl_queue_and_no_queue_is_null(file):
    launch(file)
    file.event("kernel", "gemm_kernel", 10, 20, process=0, thread=0, args={"sycl queue": 64})
    file.event(
        "gpu_memcpy", "Memcpy M2D", 20, 30, process=0, thread=1, args={"sycl queue": 2**64 - 2}
    )

    trace = file.load()

    assert trace.events["stream"][1] == 64
    assert trace.events["stream"][2] is pd.NA
    assert trace.args([2]) == [{"sycl queue": 18446744073709551614}]
    assert table("devices", trace)["busy_ns"].tolist() == [20]


def test_driver_calls_that_share_a_correlation_are_not_launches(file):
    call = launch(file, 0, 10)
    file.call(1, 2, "zeKernelSetGroupSize", category="xpu_driver", id=call)
    file.call(3, 12, "zeCommandListAppendLaunchKernel", category="xpu_driver", id=call)
    file.kernel("gemm_kernel", 20, 30, call)

    trace = file.load()

    summary = trace.timeline("Launch Summary")
    assert summary[["count", "longest_ns"]].to_numpy().tolist() == [[1, 10]]
    assert (trace.events["role"] == Role.LAUNCH).sum() == 1


def test_the_scope_profilers_duplicates_are_not_work(file):
    call = launch(file)
    file.kernel("gemm_kernel", 10, 20, call)
    file.kernel("metrics: gemm_kernel", 9, 21, call)

    trace = file.load()

    assert column(table("kernels", trace), "total_ns") == {"gemm_kernel": 10}
    assert table("devices", trace)["busy_ns"].tolist() == [10]
    assert counts(trace)["duplicate_kernels"] == 1


@pytest.mark.parametrize("also_as_driver_call", [False, True])
def test_a_host_wait_counts_once_on_its_own_thread(file, also_as_driver_call):
    file.operator("aten::item", 0, 100)
    file.event("xpu_sync", "zeEventHostSynchronize", 10, 90, process=-1, args={"correlation": 9})
    if also_as_driver_call:
        file.call(10, 90, "zeEventHostSynchronize", category="xpu_driver", id=9)

    self_times = column(file.table("operators"), "host_self_ns")

    assert self_times == {"zeEventHostSynchronize": 80, "aten::item": 20}


def test_collectives_are_known_by_name_or_by_their_operator(file):
    file.annotation("xccl:all_reduce", 0, 9)
    file.kernel("Kernel_compute", 100, 110, launch(file, 1, 2))
    file.kernel("allreduce_large_read_write_ipc<float, 2, 2>(int)", 110, 130, launch(file, 20, 21))
    file.kernel("at::native::xpu::ReduceKernel<1>", 130, 170, launch(file, 30, 31))

    assert file.table("devices")["communication_ns"].tolist() == [30]


def test_launches_with_no_kernels_are_a_broken_capture_and_not_an_idle_device(file):
    launch(file)

    trace = file.load()

    messages = column(table("diagnostics", trace), "message", by="code")
    assert isinstance(trace, XpuTrace)
    assert trace.devices == ()
    assert "device tracing failed" in messages["no_device_events"]


def test_a_letter_tells_the_hosts_memory():
    builder = TraceBuilder(runtime="xpu_runtime", launch_name="urEnqueueUSMMemcpy")
    builder.copy("M2D (MEMORY(Unknown) -> DEVICE)", 10, 40, builder.launch(0, 45))
    builder.copy("H2D (HOST -> DEVICE)", 55, 70, builder.launch(50, 75))
    trace = builder.build()

    assert table("copies", trace)["host_memory"].tolist() == ["pageable", "pinned"]
    assert rows(table("syncs", trace), "calls", "total_ns") == [(1, 45)]


@pytest.mark.parametrize(("external_id", "own_ns"), [(1, 100), (2, 400), (3, 400)])
def test_a_call_on_thread_0_lies_in_its_operator_if_that_was_running(file, external_id, own_ns):
    file.operator("aten::empty", 1000, 1400, args={"External id": 1})
    file.operator("aten::mm", 1500, 1600, args={"External id": 2})
    file.operator("aten::add", 1000, 1500, thread=2, args={"External id": 4})
    args = {"correlation": 8, "External id": external_id}
    file.event("xpu_runtime", "urUSMDeviceAlloc", 1050, 1350, thread=0, args=args)
    file.event("xpu_driver", "zeMemAllocDevice", 1100, 1300, thread=0, args={"correlation": 8})

    assert column(file.table("operators"), "host_self_ns") == {
        "aten::empty": own_ns,
        "aten::mm": 100,
        "aten::add": 500,
        "urUSMDeviceAlloc": 100,
        "zeMemAllocDevice": 200,
    }
