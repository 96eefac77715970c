import attrs
import pytest

from stepscope import StepscopeError, table
from trace_file import column


def test_busy_time_is_a_union_of_work_only(file):
    file.kernel("a", 0, 30)
    file.kernel("b", 20, 50, stream=8)
    file.copy("HtoD", 60, 70)
    file.fill(70, 75)
    file.kernel("forward", 0, 500, category="gpu_user_annotation")
    file.kernel("Stream Sync", 0, 500, category="cuda_sync")
    file.kernel("Context Sync", 0, 500, category="cuda_sync", device=1)

    assert file.table("devices")[["device", "events", "busy_ns"]].to_numpy().tolist() == [
        [0, 4, 65]
    ]


def test_compute_and_fills_hide_communication_and_copies_do_not(file):
    file.kernel("ncclKernel_AllReduce", 0, 100, file.call(0, 1), stream=8)
    file.kernel("ncclKernel_AllGather", 50, 120, stream=9)
    file.kernel("k", 10, 30)
    file.fill(30, 35)
    file.copy("DtoD", 40, 60)
    file.kernel("k", 0, 120, device=1)

    first = file.table("devices").iloc[0]

    assert (first["communication_ns"], first["exposed_communication_ns"]) == (120, 95)


def test_kernels_are_summed_by_name_largest_first(file):
    file.kernel("small", 0, 10)
    file.kernel("large", 10, 30)
    file.kernel("large", 30, 70)
    file.fill(70, 500)

    kernels = file.table("kernels")[["name", "calls", "total_ns", "mean_ns"]]

    assert kernels.to_numpy().tolist() == [["large", 2, 60, 30], ["small", 1, 10, 10]]


def test_device_time_goes_to_the_operator_else_the_annotation_else_to_no_one(file):
    file.step(1, 0, 100)
    file.annotation("forward", 0, 60)
    file.operator("aten::linear", 5, 40)
    file.annotation("inside", 8, 35)
    file.kernel("k", 100, 101, file.call(10, 12))
    file.kernel("k", 110, 112, file.call(50, 52))
    file.kernel("k", 120, 124, file.call(70, 72))
    file.kernel("k", 130, 138)

    operators = file.table("operators")

    assert column(operators.query("device_self_ns > 0"), "device_self_ns") == {
        "aten::linear": 1,
        "forward": 2,
        "(unattributed)": 12,
    }
    assert column(operators, "device_total_ns")["forward"] == 3
    assert column(operators, "kind") == {
        "ProfilerStep*": "step",
        "forward": "annotation",
        "inside": "annotation",
        "aten::linear": "operator",
        "cudaLaunchKernel": "runtime",
        "(unattributed)": "unattributed",
    }


def test_an_only_child_with_its_parents_name_merges_into_it(file):
    file.operator("aten::sum", 0, 50, args={"Input Dims": [[4, 4]]})
    file.operator("aten::sum", 10, 40, args={"Input Dims": [[4, 4], []]})
    file.kernel("k", 60, 67, file.call(20, 25))

    first = file.table("operators", by_shape=True).drop(columns="rank").iloc[0]

    assert first.tolist() == ["aten::sum", "operator", "[[4, 4]]", 1, 50, 45, 7, 7]


def test_threads_do_not_nest_in_each_other(file):
    file.operator("outer", 0, 50)
    file.operator("elsewhere", 10, 40, thread=2)

    assert column(file.table("operators"), "host_self_ns") == {"outer": 50, "elsewhere": 30}


def test_a_trace_cannot_be_changed(file):
    file.kernel("k", 0, 10)
    trace = file.load()

    events = trace.events
    events.loc[0, "end_ns"] = 999

    assert table("devices", trace)["busy_ns"].tolist() == [10]
    with pytest.raises(attrs.exceptions.FrozenInstanceError):
        trace.vendor = "other"


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("kernals", {}, "no table 'kernals'.*kernels"),
        ("operators", {"by_shapes": True}, "no option 'by_shapes'.*by_shape"),
        ("steps", {"rank": 2}, "no rank 2. The ranks: 0"),
        ("kernels", {"steps": range(1, 3)}, "no step is in the range.*The steps: 3"),
    ],
)
def test_a_wrong_request_says_what_there_is(file, name, options, message):
    file.step(3, 0, 10)

    with pytest.raises(StepscopeError, match=message):
        file.table(name, **options)
