"""Sound files that invite a wrong answer."""

import stepscope
from faults.looking import device_time, held, one_step, said, shown, warned, words
from xplane_file import XPlaneFile

SECTION = "Valid files, wrong answers"


def large_replay(bench):
    file = one_step(bench.file(), 80)
    file.step(2, 100, 140)
    replay = file.call(110, 120, "cudaGraphLaunch")
    for position in range(240):
        start = 120 + 3 * position
        file.kernel("gemm_b" if position % 3 else "softmax", start, start + 3, replay)

    traces = held(file.write())

    by_name = [("gemm_b", 160, 480), ("softmax", 80, 240), ("gemm", 1, 80)]
    path = stepscope.table("critical-path", traces, steps=range(2, 3), by="event")
    on_path = path.groupby("name")["duration_ns"].sum()
    assert shown("kernels", traces, "name", "calls", "total_ns") == by_name
    assert shown("devices", traces, "events", "busy_ns") == [(241, 800)]
    assert (on_path["gemm_b"], on_path["softmax"]) == (480, 240)
    assert warned(traces) == {"graph_replay": 240}
    assert "90.0% of device time" in said(traces)["graph_replay"]["message"]
    assert "gaps_in_replays" not in said(traces)


def replay_with_a_hole(bench):
    file = bench.file()
    file.step(1, 0, 100)
    replay = file.call(0, 10, "cudaGraphLaunch")
    file.kernel("loop_body", 10, 20, replay)
    file.kernel("after_the_loop", 90, 100, replay)

    results = [bench.command(name, file.write(), "--format", "json") for name in ("gaps", "idle")]

    assert [row["duration_ns"] for row in results[0].json] == [70, 10]
    for result in results:
        assert "gaps_in_replays" in result.err
        assert "may be work" in words(result.err)


def xla_command_buffer(bench):
    file = XPlaneFile(bench.folder / "host.xplane.pb")
    file.step(1, 0, 100)
    call = file.call(5, 10, "cuGraphLaunch")
    file.kernel("fusion_1", 10, 40, call, hlo_op="command_buffer", hlo_module="jit_f")
    file.kernel("fusion_2", 40, 60, call, hlo_op="command_buffer", hlo_module="jit_f")

    result = bench.command("kernels", file.write(), "--format", "json")

    found = [(row["name"], row["total_ns"]) for row in result.json]
    assert found == [("fusion_1", 30), ("fusion_2", 20)]
    assert "--xla_gpu_enable_command_buffer=" in result.err


def _compiled(bench, **args):
    file = bench.file()
    file.step(1, 0, 100)
    file.operator("triton_poi_fused_add_0", 10, 30, args=args)
    launch = file.call(15, 20, "cuLaunchKernel", category="cuda_driver")
    file.kernel("triton_poi_fused_add_0", 40, 70, launch)
    return held(file.write())


def host_operator_with_a_stream(bench):
    traces = _compiled(bench, stream=0, device=0, grid="grid(1024,)", kernel_backend="triton")

    assert shown("devices", traces, "device", "events", "busy_ns") == [(0, 1, 30)]
    assert shown("steps", traces, "device_compute_ns", "host_compute_ns") == [(30, 15)]
    assert shown("kernels", traces, "calls", "total_ns") == [(1, 30)]
    assert device_time(traces) == {"triton_poi_fused_add_0": 30}
    assert warned(traces) == {}


def generated_kernel(bench):
    traces = _compiled(bench, **{"Input Dims": [[64], [64]], "Input type": ["float", "float"]})

    found = shown("roofline", traces, "name", "time_ns", "flops", "tflops")

    assert found == [("triton_poi_fused_add_0", 30, None, None)]


def _collective_in_three_cases(bench, launch):
    file = bench.file()
    file.step(1, 0, 100)
    file.kernel("gemm", 10, 30, file.call(0, 2, launch))
    names = ("ncclDevKernel_AllReduce", "NCCLDEVKERNEL_ALLREDUCE", "nccldevkernel_allreduce")
    for position, name in enumerate(names):
        call = file.call(3 + 2 * position, 4 + 2 * position, launch)
        file.kernel(f"{name}_Sum_f32", 20 + 20 * position, 40 + 20 * position, call, stream=9)

    traces = held(file.write())

    times = ("communication_ns", "exposed_communication_ns")
    families = dict(shown("kernels", traces, "name", "family"))
    assert [families[f"{name}_Sum_f32"] for name in names] == ["collective"] * 3
    assert shown("devices", traces, *times) == shown("overlap", traces, *times) == [(60, 50)]
    assert shown("steps", traces, "device_compute_ns", "device_collectives_ns") == [(20, 50)]
    assert shown("collectives", traces, "name", "duration_ns") == [("all_reduce", 20)] * 3


def nccl_names_on_cuda(bench):
    _collective_in_three_cases(bench, "cudaLaunchKernel")


def nccl_names_on_rocm(bench):
    _collective_in_three_cases(bench, "hipLaunchKernel")


def markers_as_operators(bench):
    found = []
    for category in ("user_annotation", "cpu_op", "Operator"):
        file = bench.file()
        file.event(category, "ProfilerStep#7", 0, 100)
        file.event(category, "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__", 0, 30)
        file.event(category, "DistributedDataParallel.forward", 30, 60)
        file.run("aten::mm", 40, 50, "gemm", 60, 90)
        traces = held(file.write())
        found.append(
            (
                shown("steps", traces, "step", "input_ns", "host_compute_ns", "other_ns"),
                dict(shown("idle", traces, "cause", "idle_ns")),
                shown("annotations", traces, "name", "device_total_ns")[0],
                warned(traces),
            )
        )

    idle = {"input": 30, "python": 20, "queued": 11, "launch": 8, "operator": 1}
    assert found == [([(7, 30, 2, 30)], idle, ("DistributedDataParallel.forward", 30), {})] * 3


def correlation_as_external_id(bench):
    file = bench.file()
    file.step(1, 0, 100)
    for id, name, start, kernel_ns in ((2, "aten::mm", 0, 30), (1, "aten::relu", 50, 5)):
        file.operator(name, start, start + 10, args={"External id": 3 - id})
        file.launch(start + 2, start + 4, args={"correlation": id, "External id": id})
        file.kernel("k", start + 10, start + 10 + kernel_ns, id, args={"External id": id})

    traces = held(file.write())

    assert device_time(traces) == {"aten::mm": 30, "aten::relu": 5}
    assert warned(traces) == {}


ROWS = [
    {"a replay of 240 kernels": large_replay},
    {"a replay with a hole in it": replay_with_a_hole},
    {"kernels of a command buffer": xla_command_buffer},
    {"a compiled operator that names a stream": host_operator_with_a_stream},
    {"a generated kernel with no cost formula": generated_kernel},
    {"NCCL's names on CUDA": nccl_names_on_cuda, "NCCL's names on ROCm": nccl_names_on_rocm},
    {"markers recorded as operators": markers_as_operators},
    {"kernels whose external id is another operator's": correlation_as_external_id},
]
