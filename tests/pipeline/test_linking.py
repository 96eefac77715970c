import random

import pytest

from stepscope import NO_LINK, Role, load, table
from stepscope.pipeline import linking
from trace_file import column, counts, rows


def launch_starts(trace):
    events = trace.events
    kernels = events[events["role"] == Role.KERNEL]
    return [None if row == NO_LINK else events["start_ns"][row] for row in kernels["launch"]]


@pytest.mark.parametrize(
    ("name", "category"),
    [
        ("cudaLaunchKernel", "cuda_runtime"),
        ("cuLaunchKernelEx", "cuda_driver"),
        ("urEnqueueKernelLaunchWithArgsExp", "xpu_runtime"),
        ("startSomething", "acme_runtime"),
    ],
)
def test_a_kernel_is_linked_through_its_call_to_its_operator(file, name, category):
    file.operator("aten::mm", 0, 50)
    file.kernel("k", 60, 90, file.call(10, 20, name, category=category))

    assert column(file.table("operators"), "device_self_ns") == {"aten::mm": 30, name: 0}
    assert file.table("steps")["host_prepare_ns"].tolist() == [10]


def test_every_kernel_of_a_replayed_graph_has_the_one_launch(file):
    replay = file.call(10, 20, "cudaGraphLaunch")
    for stream in range(3):
        file.kernel("k", 30, 40, replay, stream=stream)

    trace = file.load()

    assert launch_starts(trace) == [10, 10, 10]
    assert counts(trace)["graph_replay"] == 3
    assert trace.timeline("Launch Summary")["count"].tolist() == [1]


def test_a_driver_call_inside_its_runtime_call_is_not_a_second_launch(file):
    call = file.call(10, 20)
    file.call(12, 18, "cuLaunchKernel", category="cuda_driver", id=call)
    file.kernel("k", 30, 40, call)

    trace = file.load()

    assert launch_starts(trace) == [10]
    assert not {"ambiguous_links", "launches_without_work"} & counts(trace).keys()


def test_a_misleading_external_id_is_ignored(file):
    file.operator("aten::relu", 0, 9, args={"External id": 1})
    file.operator("aten::mm", 10, 30, args={"External id": 2})
    file.kernel("k", 40, 50, file.call(15, 20, id=1), args={"External id": 1})

    assert column(file.table("operators"), "device_self_ns")["aten::mm"] == 10


def test_broken_links_are_counted(file):
    file.kernel("no launch", 0, 10)
    file.call(20, 25)
    file.kernel("early", 28, 40, file.call(30, 35))

    trace = file.load()

    broken = {"unlinked_device_events": 1, "launches_without_work": 1, "work_before_launch": 1}
    assert launch_starts(trace) == [None, 30]
    assert broken.items() <= counts(trace).items()


def test_colliding_ids_link_to_the_latest_call_and_are_counted(file):
    file.kernel("first", 20, 30, file.call(0, 10, id=5))
    file.kernel("second", 120, 130, file.call(100, 110, id=5))

    trace = file.load()

    assert launch_starts(trace) == [0, 100]
    assert counts(trace)["ambiguous_links"] == 2


def test_a_kernel_that_no_rule_knows_takes_after_its_operator(file):
    file.operator("aten::mm", 0, 10, args={"Input type": ["c10::BFloat16", "c10::BFloat16"]})
    file.kernel("mystery", 100, 110, file.call(2, 4))
    file.operator("c10d::allreduce_", 20, 40)
    file.kernel("opaque", 110, 130, file.call(22, 24))
    file.kernel("volta_sgemm_32x32_nn", 130, 170, file.call(26, 28))

    trace = file.load()

    (step,) = table("steps", trace).itertuples()
    assert column(table("kernels", trace), "family") == {
        "mystery": "matmul",
        "opaque": "collective",
        "volta_sgemm_32x32_nn": "matmul",
    }
    assert (step.compute_16_ns, step.device_collectives_ns, step.compute_32_ns) == (10, 20, 40)


def test_only_the_update_after_an_optimisers_closure_gets_its_family(file):
    file.annotation("Optimizer.step#SGD.step", 0, 1000)
    file.run("mine::forward", 10, 100, "mystery_forward", 200, 210)
    file.operator("autograd::engine::evaluate_function: MmBackward0", 300, 400, thread=2)
    file.run("aten::mm", 310, 390, "mystery_backward", 420, 430, thread=2)
    file.run("aten::add_", 500, 600, "mystery_update", 620, 630)

    families = dict(rows(file.table("kernels"), "name", "family"))

    assert families == {
        "mystery_forward": None,
        "mystery_backward": "matmul",
        "mystery_update": "optimiser",
    }


@pytest.mark.parametrize("jobs", [1, 2])
@pytest.mark.parametrize("seed", range(4))
def test_a_large_trace_that_is_nested_in_halves_has_the_same_parents(file, monkeypatch, jobs, seed):
    draw = random.Random(seed)
    for number in range(300):
        start = draw.randrange(1, 40)
        file.operator(f"aten::op{number}", start, start + draw.choice([0, 1, 2, 5, 30]))
    path = file.write()
    (whole,) = load(path).values()
    monkeypatch.setattr(linking, "_WORTH_HALVING", 0)

    (halved,) = load(path, jobs=jobs).values()

    assert halved.events["parent"].tolist() == whole.events["parent"].tolist()
    assert halved.diagnostics == whole.diagnostics
    assert "outlasts_parent" in [one.code for one in whole.diagnostics]
