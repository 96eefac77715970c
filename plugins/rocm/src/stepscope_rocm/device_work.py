"""Copies, and the kernels of AMD's libraries. The generic rules cover plainer names."""

from functools import partial

from stepscope import EventType, Family, Precision, Rule

_copy = partial(Rule, category="gpu_memcpy")
_kernel = partial(Rule, category="kernel")

COPY_RULES = (
    _copy(r"Hto[DA]|HOST_TO_DEVICE", EventType.HOST_TO_DEVICE),
    _copy(r"[DA]toH|DEVICE_TO_HOST", EventType.DEVICE_TO_HOST),
    _copy(r"[DA]to[DA]|PtoP|DEVICE_TO_DEVICE|^__amd_rocclr_(?!.*HtoH)", EventType.DEVICE_TO_DEVICE),
)

# The first match wins: attention and convolution kernels often have "gemm" in their names.
# Many names are still mangled, so these rules seldom ask for a word's bounds.
_FAMILIES = (
    _kernel(
        r"(?i)^[^(<]*([nr]ccl(Dev|Generic)?Kernel|msccl|rocshmem|quick_?reduce)", Family.COLLECTIVE
    ),
    _kernel(r"^(void )?(nccl|mori::)", Family.COLLECTIVE),
    # Tensile, behind rocBLAS and hipBLASLt, names a kernel by its indices.
    _kernel(r"^(Custom_)?Cijk_", Family.MATMUL),
    _kernel(r"^[^(]*(Fmha|fmha)|^bwd_(kernel_(dk_dv|dq|fuse)|p(re|ost)process)", Family.ATTENTION),
    _kernel(r"aiter(::|\d+)(pa|mla|mha)_|^(pa|mla)_", Family.ATTENTION),
    # MIOpen.
    _kernel(r"^MIOpen(BatchNorm|LRN)", Family.NORMALISATION),
    _kernel(r"^m(lo|iopen)Pooling", Family.POOLING),
    _kernel(r"^(SubTensorOp|Op\ddTensor|OpTensor|MIOpenActive)", Family.ELEMENTWISE),
    _kernel(
        r"^igemm_(fwd|bwd|wrw)|^(Im\dd2Col|Col2Im)|^(miopen|MIOpen)\w*(Conv|Cv)", Family.CONVOLUTION
    ),
    # Composable Kernel.
    _kernel(
        r"^[^(<]*(xdlops_bwd_weight|kernel_grouped_conv)|^[^(]*GroupedConv", Family.CONVOLUTION
    ),
    _kernel(r"^[^(]*(MoeSorting|moe_sorting)", Family.EXPERT_ROUTING),
    _kernel(r"^[^(]*(Rms|Layer)norm2d", Family.NORMALISATION),
    _kernel(r"^[^(]*(fmoe|Gemm\w*Kernel|Flatmm|wvSplitK|wvSpltK|LLGemm)", Family.MATMUL),
    # One entry kernel runs all of rocPRIM's algorithms, which only its arguments tell apart.
    _kernel(r"rocprim.*(sort|merge|onesweep)", Family.SORT),
    _kernel(r"rocprim.*(scan|partition|select|unique)", Family.SCAN),
    _kernel(r"rocprim.*reduce", Family.REDUCTION),
    _kernel(r"^[^(<]*rocrand", Family.RANDOM),
    # PyTorch's helpers, which a trace with no operators has no other way to place.
    _kernel(r"::cuCompute(Part)?Grad(GammaBeta|Input)<", Family.NORMALISATION),
    _kernel(
        r"::(compute_grad_weight\w*|sum_and_scatter|\w+_partials?_(per_)?segments?(_offset)?)<",
        Family.EMBEDDING,
    ),
    _kernel(r"::lpnorm_cleanup<", Family.REDUCTION),
)

# After the indices, Tensile spells the type of the inputs first. MX marks reduced FP32.
_TENSILE = r"^(Custom_)?Cijk_A\w{3,4}_B\w{3,4}_"
_PRECISIONS = (
    _kernel(_TENSILE + r"[FB]8", Precision.FP8),
    _kernel(_TENSILE + r"F4", Precision.FP4),
    _kernel(_TENSILE + r"(I8|4xi8)", Precision.INT8),
    _kernel(_TENSILE + r"B", Precision.BF16),
    _kernel(_TENSILE + r"H", Precision.FP16),
    _kernel(_TENSILE + r"S\w{0,2}_MX_", Precision.TF32),
    _kernel(_TENSILE + r"S", Precision.FP32),
    _kernel(_TENSILE + r"D", Precision.FP64),
    # The mangled forms of __bf16 and _Float16.
    _kernel(r"^_Z.*DF16b", Precision.BF16),
    _kernel(r"^_Z.*DF16_", Precision.FP16),
    _kernel(r"^(igemm|miopen)\w*_fp32", Precision.FP32),
)

KERNEL_RULES = (*_FAMILIES, *_PRECISIONS)
