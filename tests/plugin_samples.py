"""Small simulated traces for the contracts of our plugins, and for the tests that break them."""

from nsight_file import NsightFile
from rocprof_file import RocprofProcess, as_json
from stepscope.testing import TraceBuilder


def _on_cuda():
    return TraceBuilder(runtime="cuda_runtime", launch_name="cudaLaunchKernel")


def cuda():
    """Two steps. Each has a copy, a product, a collective, their annotation and a sync."""
    trace = _on_cuda()
    for step, at in enumerate((0, 1000)):
        trace.step(step, at, at + 1000)
        trace.operator("aten::mm", at + 30, at + 60)
        upload = trace.launch(at + 10, at + 20, "cudaMemcpyAsync")
        trace.copy("HtoD (Pinned -> Device)", at + 25, at + 100, upload)
        trace.kernel("ampere_sgemm_128x64_nn", at + 100, at + 600, trace.launch(at + 40, at + 50))
        trace.kernel("ncclDevKernel_Generic", at + 600, at + 900, trace.launch(at + 70, at + 80))
        trace.event("gpu_user_annotation", "forward", at + 100, at + 600, process=0, thread=7)
        trace.launch(at + 90, at + 910, "cudaDeviceSynchronize")
    return trace


def nsight(path):
    file = NsightFile(path)
    file.call("cudaLaunchKernel_v7000", 0, 10, 1)
    file.kernel("ampere_sgemm_128x64_nn", 20, 90, 1)
    return file.write()


def rocprof_of_kernels_only():
    process = RocprofProcess()
    for at in (0, 100, 200):
        process.kernel("Cijk_Ailk_Bljk_BBS_BH", at, at + 90)
    return as_json(process)


def mtia():
    trace = TraceBuilder(runtime="mtia_runtime", launch_name="runFunction")
    on_device = {"category": "mtia_ccp_events"}
    trace.step(1, 0, 200)
    trace.kernel("event_wait", 10, 40, args={"wait_on_stream": 3}, **on_device)
    trace.kernel("merge", 40, 90, trace.launch(0, 10), **on_device)
    trace.launch(20, 100, "synchronizeStream")
    return trace


def quilt():
    trace = _on_cuda()
    for step, at in enumerate((0, 1000)):
        trace.step(step, at, at + 1000)
        trace.annotation("quilt::next_batch", at, at + 100)
        trace.operator("quilt::check_nans", at + 100, at + 200)
        for number, name in enumerate(("repack", "mix", "ring_w4"), 1):
            call = trace.launch(at + 100 + 20 * number, at + 110 + 20 * number)
            trace.kernel(f"quilt_{name}", at + 200 * number, at + 200 * number + 200, call)
        trace.launch(at + 210, at + 810, "cudaDeviceSynchronize")
    return trace


def serving(marker):
    trace = _on_cuda()
    trace.annotation(marker, 0, 100)
    trace.kernel("ampere_sgemm_128x64_nn", 30, 90, trace.launch(10, 20))
    return trace
