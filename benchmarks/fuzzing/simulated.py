"""Small simulated files that reach as much of each reader as they can."""

from pathlib import Path

from nsight_file import PID, NsightFile, global_id
from xplane_file import GPU, HOST, TPU, Ref, XPlaneFile


def gpu_xplane() -> bytes:
    file, stream = XPlaneFile(None), "Stream #7(Compute)"
    file.program("jit_f(1)", {"fusion.1": ("jit(f)/block/dot_general", "model.py", 7)})
    for step, at in enumerate((0, 1000)):
        file.step(step, at, at + 900)
        file.host("Enqueue", at + 10, at + 20, _pt=5, _p=step)
        file.host("Execute", at + 30, at + 400, "worker", _ct=5, _c=step)
        file.host("dense/MatMul:MatMul", at + 40, at + 90, "worker", shape="(half[8,4];half[4,2])")
        file.host("$model.py:7 f", at + 500, at + 600)
        file.host("MemoryAllocation", at + 610, at + 610, bytes_allocated=64, addr=9)
        call = file.call(at + 50, at + 60, thread="worker")
        xla = {"hlo_op": Ref("fusion.1"), "hlo_module": "jit_f", "program_id": 1}
        file.kernel("gemm", at + 100, at + 300, call, **xla)
        file.kernel("ncclDevKernel_AllReduce", at + 300, at + 500, call, occupancy=0.5)
        file.event(GPU, stream, "MemcpyH2D", at + 510, at + 520, memcpy_details="size:64 dest:0")
        file.event(GPU, stream, "Memset", at + 530, at + 540, Memset_details="num_bytes:16")
    file.event(GPU, "XLA Ops", "stored", 0, 100)
    file.plane(GPU).stats |= {"gpu_device_name": "NVIDIA H100", "core_count": 132}
    file.plane(GPU).stats |= {"clock_rate": 1_980_000, "compute_cap_major": 9, "dropped_traces": 0}
    file.plane(HOST).stats["process_id"] = 5
    file.plane("Task Environment").stats["profile_start_time"] = 1_700_000_000 * 10**9
    return file.encoded()


def other_xplanes() -> list[bytes]:
    tpu, xpu = XPlaneFile(None), XPlaneFile(None)
    tpu.event(TPU, "Steps", "0", 0, 100, group_id=0, step_name="0")
    tpu.event(TPU, "XLA Modules", "jit_f(1)", 0, 100, run_id=3)
    for at, kind in enumerate(("infeed", "convolution fusion", "all-reduce")):
        text = f"%op.{at} = f32[8]{{0}} fusion(bf16[8,4]{{1,0}} %a), kind=kOutput"
        shared = {"hlo_category": kind, "tf_op": "jit(f)/block/op:", "flops": 64}
        tpu.event(TPU, "XLA Ops", text, 30 * at, 30 * at + 25, display=f"op.{at}", shared=shared)
    tpu.event(TPU, "Tensor Core Sync Flag", "SyncWait:4", 90, 100)
    tpu.plane(TPU).stats |= {"device_type_string": "TPU v5", "peak_teraflops_per_second": 9.5}
    for number in range(3):
        at = 10 * number
        xpu.host("ExecutorState::Process", at + 5, at + 14, "pool", id=1, iter_num=number)
    xpu.host("FunctionRun", 0, 2, _r=1, id=1)
    xpu.event(GPU, "XPU queue/0", "gemm_kernel", 10, 30, kernel_details=" SIMD width:16")
    xpu.event(GPU, "Host Runtime Call", "zeEventHostSynchronize", 5, 50)
    return [tpu.encoded(), xpu.encoded()]


def nsight_export(path: Path, processes: int) -> bytes:
    path.unlink(missing_ok=True)
    file = NsightFile(path)
    for device in range(processes):
        _nsight_process(file, PID + device, device)
    file.add("META_DATA_EXPORT", name="EXPORT_PRODUCT_VERSION", value="2025.1.1")
    file.add("TARGET_INFO_SESSION_START_TIME", utcEpochNs=1_779_630_014_975_716_426)
    file.add("OSRT_API", start=0, end=1)
    return file.write().read_bytes()


def _nsight_process(file: NsightFile, pid: int, device: int) -> None:
    here, thread = {"pid": pid, "device": device}, global_id(pid, 1)
    launch = {f"{size}{axis}": 2 for size in ("grid", "block") for axis in "XYZ"}
    launch |= {"registersPerThread": 32, "staticSharedMemory": 0, "dynamicSharedMemory": 64}
    calls = ("LaunchKernel", "LaunchKernel", "MemcpyAsync", "MemsetAsync", "GraphLaunch")
    for step, at in enumerate((0, 1000)):
        file.range(f"ProfilerStep#{step}", at, at + 900, pid=pid, domainId=0)
        text = "aten::mm, seq = 4, op_id = 9, sizes = [[8, 4], [4, 2]], input_op_ids = [(1,0)]"
        file.range(text, at + 5, at + 19, pid=pid, endGlobalTid=thread)
        file.range(None, at + 700, None, pid=pid, kind=34, textId=file.string("mark"))
        for id, name in enumerate((*calls, "StreamSynchronize"), at + 1):
            start = at + 10 * (id - at)
            file.call(f"cuda{name}_v7000", start, start + 5, id, pid=pid, eventClass=0)
        file.kernel("gemm", at + 100, at + 200, at + 1, **here, **launch)
        file.kernel("ncclDevKernel_AllReduce", at + 200, at + 300, at + 2, **here, **launch)
        file.on_device("MEMCPY", at + 300, at + 400, at + 3, **here, bytes=8, copyKind=1, srcKind=0)
        file.on_device("MEMSET", at + 400, at + 500, at + 4, **here, bytes=8, memKind=2)
        file.on_device("GRAPH_TRACE", at + 500, at + 600, at + 5, **here, graphId=3)
        file.on_device("SYNCHRONIZATION", at + 60, at + 65, at + 6, **here, syncType=3, eventId=1)
    file.add("PROFILER_OVERHEAD", start=0, end=3, globalTid=thread, nameId=file.string("flush"))
    file.add("ThreadNames", globalTid=thread, nameId=file.string("python"))
    file.add("MPI_RANKS", globalTid=thread, rank=device)
    file.add("DIAGNOSTIC_EVENT", severity=2, text="Events were lost.", globalPid=global_id(pid))
    model = {"smCount": 132, "totalMemory": 2**36, "computeMajor": 9, "computeMinor": 0}
    file.add("TARGET_INFO_GPU", id=device, name="NVIDIA H100", **model)
    file.add("TARGET_INFO_CUDA_DEVICE", gpuId=device, cudaId=device, pid=pid)
