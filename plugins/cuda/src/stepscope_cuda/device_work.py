"""Copies, and the kernels of NVIDIA's libraries. The generic rules cover plainer names."""

import re
from functools import partial

from stepscope import EventType, Family, Precision, Rule

_copy = partial(Rule, category="gpu_memcpy")
_kernel = partial(Rule, category="kernel")

# A is a CUDA array, which lives on the device, and P is a peer device.
COPY_RULES = (
    _copy(r"^Memcpy Hto[DA]", EventType.HOST_TO_DEVICE),
    _copy(r"^Memcpy [DA]toH", EventType.DEVICE_TO_HOST),
    _copy(r"^Memcpy ([DA]to[DA]|PtoP)", EventType.DEVICE_TO_DEVICE),
    _copy(r"^Memcpy HtoH", EventType.HOST_TO_HOST),
)

# The first match wins: attention and convolution kernels often have "gemm" in their names.
_FAMILIES = (
    _kernel(r"(?i)^(void )?(nccl|nvshmem)", Family.COLLECTIVE),
    _kernel(r"^[^(]*(nchwToNhwc|nhwcToNchw|nhwcAddPadding|tensorTransform)", Family.DATA_MOVEMENT),
    _kernel(r"fmha|flash_(fwd|bwd)|FlashAttn|cudnn\w*_sdpa|flashinfer::Batch", Family.ATTENTION),
    _kernel(r"^[^(]*\b(bn_(fw|bw)_|batchnorm_)", Family.NORMALISATION),
    _kernel(r"^[^(]*cudnn[^(]*pooling", Family.POOLING),
    _kernel(r"^[^(]*cudnn[^(]*(scalePackedTensor|op_generic_tensor)", Family.ELEMENTWISE),
    _kernel(r"_[shi]\d*cudnn_|cask_cudnn|cutlass_cudnn|ImplicitGemm", Family.CONVOLUTION),
    _kernel(r"^[^(]*(fprop|dgrad|wgrad|implicit_gemm|fft2d_|_convolve_)", Family.CONVOLUTION),
    _kernel(r"^nvjet_|^[^(]*(splitKreduce|cublas|Gemm|(?<!fb)gemm|epilogue::impl)", Family.MATMUL),
    _kernel(r"^[^(<]*cub::[^(<]*(Sort|Merge)", Family.SORT),
    _kernel(r"^[^(<]*cub::[^(<]*(Scan|Compact|Select)", Family.SCAN),
    _kernel(r"^[^(<]*(linearize_index|bounds_check_indices)", Family.EMBEDDING),
)

# In a tensor-core name such as s1688, the letter is the accumulator's type and the digits are the
# instruction's shape, which implies the input type. An nvjet name spells the input type first.
_PRECISIONS = (
    _kernel(r"^nvjet_(sm\d+_)?t", Precision.BF16),
    _kernel(r"^nvjet_(sm\d+_)?h", Precision.FP16),
    _kernel(r"^nvjet_(sm\d+_)?[qr]", Precision.FP8),
    _kernel(r"^nvjet_(sm\d+_)?s", Precision.TF32),
    _kernel(r"_i(88|168)\d+(gemm|cudnn)|_i8i8_|_igemm|_int8_.*(gemm|cudnn)", Precision.INT8),
    _kernel(r"_h(884|1688|16816)|_s884|_hcudnn", Precision.FP16),
    _kernel(r"tensorop_s1688(?!.*f16)", Precision.TF32),
    _kernel(r"^(?!.*fp16).*_scudnn_", Precision.FP32),
)

KERNEL_RULES = (*_FAMILIES, *_PRECISIONS)

# Checked before ON_TENSOR_CORES, as a library's helper kernels have names like its main ones.
ON_PLAIN_CORES = re.compile(
    r"^[^(<]*(_ffma_|(?<![a-z])[sd]gemm|_scudnn_|gemv|gemmSN|splitKreduce|epilogue::impl|"
    r"combine|Combine|dot_do_o|convert_dq|init_device_workspace)|^[^(]*_simt_"
)
ON_TENSOR_CORES = re.compile(
    r"^nvjet_|^[^(]*(tensorop|wmma|gmma|_[hsid](884|1688|16816|8816|16832)|tensor\d+x\d+x\d+|"
    r"xmma|flash_(fwd|bwd)|FlashAttn(Fwd|Bwd)Sm|fmha|_sdpa_|deep_gemm|MainloopSm\d+)|"
    r"^bmm_\w+_sm100"
)
