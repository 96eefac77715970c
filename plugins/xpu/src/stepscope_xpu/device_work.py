"""Copies, and the kernels of Intel's libraries. The generic rules cover plainer names."""

from functools import partial

from stepscope import EventType, Family, Rule
from stepscope_xpu.trace import BEFORE_WAY

_copy = partial(Rule, category="gpu_memcpy")
_kernel = partial(Rule, category="kernel")


# Only the letters are stable. M and H are host memory; D is the device's, and so is S (shared).
COPY_RULES = (
    _copy(BEFORE_WAY + r"[MH]2[DS]", EventType.HOST_TO_DEVICE),
    _copy(BEFORE_WAY + r"[DS]2[MH]", EventType.DEVICE_TO_HOST),
    _copy(BEFORE_WAY + r"[DS]2[DS]", EventType.DEVICE_TO_DEVICE),
    _copy(BEFORE_WAY + r"[MH]2[MH]", EventType.HOST_TO_HOST),
    _copy(r"^clEnqueueWrite", EventType.HOST_TO_DEVICE),
    _copy(r"^clEnqueueRead", EventType.DEVICE_TO_HOST),
    _copy(r"^clEnqueueCopy", EventType.DEVICE_TO_DEVICE),
)

_ATEN = r"^at::(native::xpu|AtenIpexTypeXPU)::"

# oneCCL's kernels have no common prefix. Those with no hint at all, such as Kernel_compute, are
# left unknown on purpose: they become collectives through the operator that launched them.
KERNEL_RULES = (
    _kernel(r"^[^<(]*(oneccl_|invoke_barrier)|\bccl_comm\b", Family.COLLECTIVE),
    _kernel(r"(?i)^(void )?(all_?(reduce|gather|to_?all)|reduce_?scatter)", Family.COLLECTIVE),
    _kernel(r"^(reduce_local_\w+|\w+_monolithic)_kernel", Family.COLLECTIVE),
    _kernel(r"^micro_sdpa|^[^(]*(xetla::fmha|XeFMHA)", Family.ATTENTION),
    _kernel(r"^gemm_kernel|^(gen|xe)\w*_gemm|^[^(]*xetla[^(]*[Gg]emm", Family.MATMUL),
    _kernel(r"^gen_conv|^gen\d+_(wino_)?conv", Family.CONVOLUTION),
    _kernel(r"^(gen\w*|simple|ref)_reorder|^conv_reorder", Family.DATA_MOVEMENT),
    _kernel(r"^(gen\w*|ref|vectorized|reusable)_[bl]norm", Family.NORMALISATION),
    _kernel(_ATEN + r"[^<(]*(Fused|Welford)?Norm\w*Kernel", Family.NORMALISATION),
    _kernel(_ATEN + r"[^<(]*ReduceKernel", Family.REDUCTION),
    _kernel(_ATEN + r"[^<(]*IndexKernel", Family.INDEXING),
)
