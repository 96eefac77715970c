"""Writes a run as the PyTorch profiler would, on CUDA, on ROCm and in both XPU device layouts."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from simulation.run import MAIN_THREAD, Run, Scope, Work

Event = dict[str, Any]

BASE_NS = 1_790_857_026_000_000_000
NO_QUEUE = 2**64 - 2


class Names(NamedTuple):
    cuda: str
    xpu: str
    rocm: str = ""  # if it is not CUDA's


KERNELS = {
    "matmul": Names(
        "sm90_xmma_gemm_bf16bf16_bf16f32_f32_tn_n_tilesize128x128x64",
        "gemm_kernel",
        "Cijk_Alik_Bljk_BBS_BH_Bias_UserArgs_MT256x128x64_MI16x16x1",
    ),
    "attention": Names(
        "void pytorch_flash::flash_fwd_kernel<cutlass::bfloat16_t>", "micro_sdpa", "attn_fwd"
    ),
    "layer_norm": Names(
        "void at::native::vectorized_layer_norm_kernel<c10::BFloat16, float>",
        "at::native::xpu::VectorizedLayerNormKernelFunctor<c10::BFloat16, float>",
    ),
    "gelu": Names(
        "void at::native::vectorized_elementwise_kernel<4, at::native::GeluCUDAKernelImpl>",
        "at::native::xpu::VectorizedElementwiseKernel<8, at::native::xpu::GeluErfFunctor>",
    ),
    "mean": Names(
        "void at::native::reduce_kernel<512, 1, at::native::ReduceOp<float>>",
        "at::native::xpu::ReduceKernel<1, at::native::xpu::ReduceOp<float>>",
    ),
    "adam": Names(
        "void at::native::multi_tensor_apply_kernel<FusedAdamMathFunctor<float>>",
        "at::native::xpu::MultiTensorApplyKernelFunctor<FusedAdamMathFunctor<float>>",
    ),
    "all_reduce": Names(
        "ncclDevKernel_AllReduce_Sum_bf16_RING_LL(ncclDevKernelArgsStorage<4096ul>)",
        "oneccl_allreduce_pcie<bfloat16, Rt64_128_PCIE, 16>",
        "ncclDevKernel_Generic(ncclDevKernelArgsStorage<4096ul>)",
    ),
}
_TRANSFERS = {
    "upload": Names(
        "Memcpy HtoD (Pinned -> Device)",
        "Memcpy H2D (HOST -> DEVICE)",
        "Memcpy HtoD (Host -> Device)",
    ),
    "download": Names(
        "Memcpy DtoH (Device -> Pageable)",
        "Memcpy D2M (DEVICE -> MEMORY(Unknown))",
        "Memcpy DtoH (Device -> Host)",
    ),
    "fill": Names("Memset (Device)", "Memset (DEVICE)"),
}
_NEWER_WORDS = {
    "MEMORY(Unknown)": "Host (User Allocated)",
    "HOST": "Host (Driver Allocated)",
    "DEVICE": "Device",
    "Memset (": "Memset (0 -> ",
}
_CALLS = {
    "kernel": Names("cudaLaunchKernel", "urEnqueueKernelLaunch"),
    "gpu_memcpy": Names("cudaMemcpyAsync", "urEnqueueUSMMemcpy"),
    "gpu_memset": Names("cudaMemsetAsync", "urEnqueueUSMFill"),
}
_DRIVER_CALLS = {
    "kernel": "zeCommandListAppendLaunchKernel",
    "gpu_memcpy": "zeCommandListAppendMemoryCopy",
    "gpu_memset": "zeCommandListAppendMemoryFill",
}


def as_cuda(run: Run) -> str:
    events = [event for work in run.work for event in _cuda_events(work)]
    return _file(run, events, [{"id": 0, "name": "Simulated NVIDIA GPU"}])


def as_rocm(run: Run) -> str:
    """Calls have CUDA's category, and the device has the number of its HSA agent."""
    events = [event for work in run.work for event in _rocm_events(work)]
    return _file(run, events, [{"id": 0, "name": "Simulated AMD GPU"}])


def as_old_xpu(run: Run) -> str:
    """Rows are numbered in order of first sight, and copies carry the "no queue" id."""
    rows: dict[int, int] = {}
    return _file(run, [event for work in run.work for event in _old_xpu_events(work, rows)], [])


def as_new_xpu(run: Run) -> str:
    """Rows are queue ids. Driver calls and the scope profiler's duplicates are there too."""
    events = [event for work in run.work for event in _new_xpu_events(work)]
    return _file(run, events, [{"id": 0, "name": "Simulated Intel GPU"}])


def _cuda_events(work: Work) -> Iterator[Event]:
    stream = 7 + 13 * work.queue
    yield _call(work, "cuda_runtime", _CALLS[_category(work)].cuda, work.call_ns)
    yield _on_device(work, _names(work).cuda, stream, {"stream": stream})


def _rocm_events(work: Work) -> Iterator[Event]:
    call = _CALLS[_category(work)].cuda.replace("cuda", "hip")
    name, args = _names(work).rocm or _names(work).cuda, {"stream": work.queue, "device": 2}
    yield _call(work, "cuda_runtime", call, work.call_ns)
    yield _on_device(work, name, work.queue, args) | {"pid": 2}


def _old_xpu_events(work: Work, rows: dict[int, int]) -> Iterator[Event]:
    queue = NO_QUEUE if _category(work) == "gpu_memcpy" else 64 + work.queue
    args = {"sycl queue": queue, "appended": BASE_NS + work.call_ns[0] + 1000}
    yield _call(work, "xpu_runtime", _CALLS[_category(work)].xpu, work.call_ns)
    yield _on_device(work, _names(work).xpu, rows.setdefault(queue, len(rows)), args)


def _new_xpu_events(work: Work) -> Iterator[Event]:
    category, queue = _category(work), 64 + work.queue
    inside_call = (work.call_ns[0] + 1000, work.call_ns[1] - 1000)
    name = _names(work).xpu
    for old, new in _NEWER_WORDS.items():
        name = name.replace(old, new)
    args = {"sycl queue": queue, "appended": f"{inside_call[0] / 1000:.3f}"}
    yield _call(work, "xpu_runtime", _CALLS[category].xpu, work.call_ns)
    yield _call(work, "xpu_driver", _DRIVER_CALLS[category], inside_call)
    yield _on_device(work, name, queue, args)
    if category == "kernel":
        wider = (work.device_ns[0] - 1, work.device_ns[1] + 1)
        yield _event("kernel", f"metrics: {name}", 0, queue, wider, {"XVE_ACTIVE::percent": 50})


def _names(work: Work) -> Names:
    return (KERNELS | _TRANSFERS)[work.kind]


def _category(work: Work) -> str:
    if work.kind in KERNELS:
        return "kernel"
    return "gpu_memset" if work.kind == "fill" else "gpu_memcpy"


def _call(work: Work, category: str, name: str, span_ns: tuple[int, int]) -> Event:
    return _event(category, name, MAIN_THREAD, work.scope.thread, span_ns, _links(work))


def _on_device(work: Work, name: str, row: int, args: Event) -> Event:
    size = {} if work.size is None else {"bytes": work.size}
    args = _links(work) | {"device": 0} | args | size
    return _event(_category(work), name, 0, row, work.device_ns, args)


def _links(work: Work) -> Event:
    return {"External id": work.scope.id, "correlation": work.id}


def _on_host(scope: Scope) -> Event:
    args: Event = {"External id": scope.id}
    if scope.inputs:
        args["Input Dims"], args["Input type"] = zip(*scope.inputs, strict=True)
    span_ns = (scope.start_ns, scope.end_ns)
    return _event(scope.category, scope.name, MAIN_THREAD, scope.thread, span_ns, args)


def _event(cat: str, name: str, pid: int, tid: int, span_ns: tuple[int, int], args: Event) -> Event:
    times = {"ts": span_ns[0] / 1000, "dur": (span_ns[1] - span_ns[0]) / 1000}
    return {"ph": "X", "cat": cat, "name": name, "pid": pid, "tid": tid, **times, "args": args}


def _file(run: Run, launched: list[Event], devices: list[Event]) -> str:
    trace = {
        "schemaVersion": 1,
        "simulated": "Every time in this trace is invented.",
        "deviceProperties": devices,
        "baseTimeNanoseconds": BASE_NS,
        "traceEvents": [*map(_on_host, run.scopes), *launched],
    }
    return json.dumps(trace, indent=1)
