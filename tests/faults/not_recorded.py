"""What the profiler was not asked for, or missed."""

import stepscope
from faults.looking import held, one_step, said, shown, warned, words
from xplane_file import XPlaneFile

SECTION = "Data not recorded"


def pytorch_without_steps(bench):
    file = bench.file()
    file.run("aten::mm", 10, 20, "gemm", 20, 50)
    file.run("aten::mm", 60, 70, "gemm", 80, 110)

    result = bench.command("steps", file.write(), "--format", "json")

    assert [(row["duration_ns"], row["device_compute_ns"]) for row in result.json] == [(100, 60)]
    assert "schedule" in result.err
    assert "prof.step()" in result.err


def jax_without_steps(bench):
    file = XPlaneFile(bench.folder / "host.xplane.pb")
    file.kernel("fusion", 20, 50, file.call(10, 15))

    result = bench.command("steps", file.write(), "--format", "json")

    assert [(row["duration_ns"], row["device_compute_ns"]) for row in result.json] == [(40, 30)]
    assert "StepTraceAnnotation" in result.err


def _keeps_and_flags_step_3(bench, **args):
    file = one_step(one_step(bench.file()), number=2, start=100)
    file.step(3, 200, 225, args=args)
    if args:
        file.run("aten::mm", 210, 220, "gemm", 220, 224)

    traces = held(file.write())

    assert shown("steps", traces, "step", "duration_ns") == [(1, 100), (2, 100), (3, 25)]
    assert warned(traces) == {"incomplete_step": 1}
    assert "The last step, 3," in said(traces)["incomplete_step"]["message"]


def last_step_left_open(bench):
    _keeps_and_flags_step_3(bench, finished=False)


def last_step_closed_early(bench):
    _keeps_and_flags_step_3(bench)


def _covers_the_host_only(bench, runtime, launch):
    file = bench.file()
    file.step(1, 0, 100)
    file.operator("aten::mm", 10, 40)
    file.call(20, 30, launch, category=runtime)

    traces, summary = held(file.write()), bench.command("summary", file.path).out

    columns = ("device", "host_compute_ns", "host_prepare_ns", "launches_without_work")
    assert shown("steps", traces, *columns) == [(None, 20, 10, None)]
    assert ("aten::mm", 30, None) in shown(
        "operators", traces, "name", "host_total_ns", "device_total_ns"
    )
    assert shown("idle", traces, "idle_ns") == shown("devices", traces, "busy_ns") == []
    assert warned(traces) == {"no_device_events": 1}
    assert "activities" in summary
    assert "idle" not in summary.replace(str(file.path), "")
    assert "device_compute" not in summary


def cuda_without_kernels(bench):
    _covers_the_host_only(bench, "cuda_runtime", "cudaLaunchKernel")


def xpu_without_kernels(bench):
    _covers_the_host_only(bench, "xpu_runtime", "urEnqueueKernelLaunch")


def first_kernels_lost(bench):
    file = one_step(one_step(bench.file()), number=2, start=100)
    file.call(1, 3)
    file.call(4, 6)

    idle = bench.command("idle", file.write())

    columns = ("step", "device_compute_ns", "launches_without_work")
    assert shown("steps", held(file.path), *columns) == [(1, 30, 2), (2, 30, 0)]
    assert "launches without" in bench.command("steps", file.path).out
    assert idle.status == 0
    assert "launches_without_work (2)" in idle.err
    assert "idle time is unreliable" in words(idle.err)


def _beside(bench, table, *flags):
    result = bench.command(table, one_step(bench.file()).write(), *flags, "--format", "json")
    assert result.status == 0
    return result


def shapes_left_out(bench):
    roofline, by_shape = _beside(bench, "roofline"), _beside(bench, "operators", "--by-shape")

    assert [(row["time_ns"], row["flops"], row["bytes"]) for row in roofline.json] == [
        (30, None, None)
    ]
    assert {row["input_shapes"] for row in by_shape.json} == {None}
    assert "record_shapes" in roofline.err
    assert "record_shapes" in by_shape.err


def stacks_left_out(bench):
    gaps, modules = _beside(bench, "gaps"), _beside(bench, "modules")

    assert ({row["source"] for row in gaps.json}, modules.json) == ({None}, [])
    assert "with_stack" in gaps.err
    assert "with_stack" in modules.err


def memory_left_out(bench):
    memory = _beside(bench, "memory")

    assert memory.json == []
    assert "profile_memory" in memory.err


def one_kernel_and_nothing_else(bench):
    traces = held(one_step(bench.file()).write())

    tables = {
        name: stepscope.table(name, traces) for name in stepscope.Registry(discover=False).analyses
    }

    assert {"copies", "syncs", "collectives", "memory", "counters"} <= {
        name for name, table in tables.items() if table.empty
    }
    assert tables["kernels"]["total_ns"].tolist() == [30]
    assert tables["idle"]["idle_ns"].sum() == 70
    assert tables["whatif"]["predicted_ns"].tolist() == [100]


def job_that_never_communicates(bench):
    for rank in range(2):
        one_step(bench.file(f"{rank}.json"), rank=rank, world_size=2).write()

    overlap = bench.command("overlap", bench.folder, "--jobs", 1)
    traces = held(bench.folder)

    assert (overlap.status, overlap.out) == (0, "No rows.\n")
    assert "No collective was recorded" in overlap.err
    assert shown("stragglers", traces, "is_straggler", "wait_ns") == [(None, None)] * 2
    assert "nan" not in stepscope.summary(traces).lower().split()


def bare_collective(bench):
    file = one_step(bench.file())
    file.run("c10d::allreduce_", 30, 40, "ncclDevKernel_AllReduce_Sum_f32_RING_LL", 50, 90)

    result = bench.command("collectives", file.write(), "--format", "json")

    (row,) = result.json
    assert (row["name"], row["duration_ns"]) == ("all_reduce", 40)
    assert [row[name] for name in ("group", "group_size", "bytes", "bus_gbps")] == [None] * 4
    assert shown("steps", held(file.path), "device_collectives_ns") == [(40,)]
    assert "The process group of these calls, or its size, is not recorded" in words(result.err)
    assert "The size of these calls is not recorded" in words(result.err)


ROWS = [
    {"PyTorch with no markers": pytorch_without_steps, "JAX with no markers": jax_without_steps},
    {
        "a last step that is marked unfinished": last_step_left_open,
        "a last step that is a stub": last_step_closed_early,
    },
    {
        "CUDA launches and an empty device": cuda_without_kernels,
        "XPU launches and an empty device": xpu_without_kernels,
    },
    {"the first kernels are lost": first_kernels_lost},
    {
        "recorded without shapes": shapes_left_out,
        "recorded without stacks": stacks_left_out,
        "recorded without allocations": memory_left_out,
    },
    {"every table on one kernel": one_kernel_and_nothing_else},
    {"a job that never communicates": job_that_never_communicates},
    {"a collective known only by name": bare_collective},
]
