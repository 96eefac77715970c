"""A simulated step of kernels that run back to back, far behind the host that launches them."""

from typing import NamedTuple

US = 1000
H100, V100 = "NVIDIA H100 80GB HBM3", "Tesla V100-SXM2-16GB"
BF16, FP32 = "c10::BFloat16", "float"
GEMM, SGEMM = "sm90_xmma_gemm_bf16bf16_bf16f32_f32_tn_n", "ampere_sgemm_128x64_nn"


class Call(NamedTuple):
    """`operators` are nested, outermost first, with ` > ` between. The inputs are the last's."""

    operators: str
    kernel: str
    time_us: float
    shapes: tuple = ()
    dtype: str = BF16
    strides: tuple = ()


def pointwise(name, time_us, *shapes, dtype=BF16):
    kernel = f"void at::native::vectorized_elementwise_kernel<4, CUDAFunctor_{name}<float> >()"
    return Call(f"aten::{name}", kernel, time_us, shapes, dtype)


def product(time_us=100, operator="aten::mm"):
    return Call(operator, GEMM, time_us)


def write(file, calls, device=None, *, steps=1, with_host=True, host_us=0.1):
    """Each call takes `host_us` on the host, and its kernel starts as soon as it can."""
    if device:
        file.metadata["deviceProperties"] = [{"id": 0, "name": device}]
    now = 0
    for step in range(steps):
        began = free = now
        for call in calls:
            names, end = call.operators.split(" > "), now + round(host_us * US)
            inputs = {"Input Dims": call.shapes, "Input type": [call.dtype] * len(call.shapes)}
            inputs |= {"Input Strides": call.strides} if call.strides else {}
            for depth, name in enumerate(names if with_host else ()):
                args = inputs if call.shapes and depth == len(names) - 1 else None
                add = file.annotation if name.startswith("Optimizer") else file.operator
                add(name, now + depth, end - depth, args=args)
            launch = file.call(end - 20, end - 10) if with_host else None
            start = max(free, end)
            now, free = end, start + round(call.time_us * US)
            file.kernel(call.kernel, start, free, launch)
        if with_host:
            file.call(now, free, "cudaDeviceSynchronize")
            file.step(step, began, free)
        now = free
    return file


def findings(file, calls, device=None, **options):
    return by_code(write(file, calls, device, **options))


def by_code(file):
    return {row.code: row for row in file.table("findings").itertuples()}
