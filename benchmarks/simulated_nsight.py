"""A simulated Nsight Systems export of one step on two GPUs, as a seed for the benchmark."""

import sys
from pathlib import Path
from typing import Any

from measuring import HERE

_OPERATORS = {
    "aten::mm": "sm90_xmma_gemm_bf16bf16_bf16f32",
    "aten::add": "vectorized_elementwise_kernel<4, CUDAFunctor_add<float>>",
    "aten::native_layer_norm": "vectorized_layer_norm_kernel<float>",
    "aten::gelu": "vectorized_elementwise_kernel<4, GeluCUDAKernelImpl>",
}
_CALLS = 400
_CALL_NS = 30_000


def simulate_nsight(output: Path) -> None:
    sys.path.append(str(HERE.parent / "tests"))
    from nsight_file import PID, NsightFile

    file = NsightFile(output)
    for device in range(2):
        _add_step(file, PID + device, device)
    file.write()


def _add_step(file: Any, pid: int, device: int) -> None:
    """Each operator launches a kernel, and has a view inside it. The step ends with a sync."""
    end_ns = _CALLS * _CALL_NS
    file.range("ProfilerStep#1", 0, end_ns + _CALL_NS, pid=pid)
    for number in range(_CALLS):
        operator, kernel = list(_OPERATORS.items())[number % len(_OPERATORS)]
        at, width, id = number * _CALL_NS, 256 * (1 + number % 7), number + 1
        text = f"{operator}, seq = {id}, op_id = {2 * id}, sizes = [[64, {width}], [{width}, 64]]"
        file.range(text, at + 1_000, at + 20_000, pid=pid)
        file.range(f"aten::view, op_id = {2 * id + 1}", at + 2_000, at + 4_000, pid=pid)
        file.call("cudaLaunchKernel_v7000", at + 8_000, at + 14_000, id, pid=pid)
        launch = {"gridX": width, "gridY": 1, "gridZ": 1, "blockX": 128, "blockY": 1, "blockZ": 1}
        launch["shortName"] = file.string(kernel.partition("<")[0])
        file.kernel(kernel, at + 16_000, at + 38_000, id, pid=pid, device=device, **launch)
    file.call("cudaDeviceSynchronize_v3020", end_ns, end_ns + 10_000, _CALLS + 1, pid=pid)
