"""Families and precisions of kernels whose names say so in words that every vendor uses."""

from functools import partial

from stepscope.model.vocabulary import Family, Precision
from stepscope.plugins.rules import Rule

_kernel = partial(Rule, category="kernel")
# The function's name and template arguments, up to its call arguments.
_TEMPLATE = r"^(?:\(anonymous namespace\)|[^(])*"


def _named(words: str, family: Family) -> Rule:
    """Match in the function's own name. Its template and call arguments often mislead."""
    return _kernel(rf"(?i)^(?:\(anonymous namespace\)|[^<(])*?(?:{words})", family)


_FAMILIES = (
    # A fused Triton kernel lists every operator that it touches, collectives included.
    _kernel(r"^triton_poi_", Family.ELEMENTWISE),
    _kernel(r"^triton_(red|per)_.*(layer|batch|group|rms)_norm", Family.NORMALISATION),
    _kernel(r"^triton_(red|per)_.*softmax", Family.SOFTMAX),
    _kernel(r"^triton_(red|per)_", Family.REDUCTION),
    _kernel(r"^triton_tem_.*(attention|flex_)", Family.ATTENTION),
    _kernel(r"^triton_tem_.*convolution", Family.CONVOLUTION),
    _kernel(r"^triton_tem_", Family.MATMUL),
    _kernel(r"^triton_for_", Family.ELEMENTWISE),
    _named(r"(?<!sm)all_?(reduce|gather|to_?all)|reduce_?scatter", Family.COLLECTIVE),
    _named(r"cross_device_reduce|deep_ep::|dpsk::ep::", Family.COLLECTIVE),
    _kernel(r"(?i)(adam|adamw|sgd|lamb|adagrad)(math)?functor|fused_?(adam|sgd)", Family.OPTIMISER),
    _named(r"reshape_and_cache|cat_?array|transpose|permute", Family.DATA_MOVEMENT),
    _named(r"flash_?(fwd|bwd|att)|fmha|attention|attn|sdpa", Family.ATTENTION),
    _named(r"conv(?!er)|winograd|[dw]grad|fprop|im2col|col2im", Family.CONVOLUTION),
    _named(r"(?<!fb)gemm|gemv|matmul|(?<![a-z])b?mm(?![a-z])|fused_moe_kernel", Family.MATMUL),
    _named(r"(layer|batch|group|instance|rms)_?norm", Family.NORMALISATION),
    _named(r"RowwiseMoments|GammaBetaBackward", Family.NORMALISATION),
    _named(r"moe.*(rout|finalize|align|topk)|topk_?gating", Family.EXPERT_ROUTING),
    _named(r"softmax", Family.SOFTMAX),
    _named(r"rotary|(?<![a-z])rope|act_and_mul|silu_and_mul", Family.ELEMENTWISE),
    _named(r"embedding", Family.EMBEDDING),
    _named(r"(max|avg|average)_?pool", Family.POOLING),
    _named(r"nll_?loss|NLLCriterion|cross_?entropy", Family.LOSS),
    _named(r"dropout|distribution_?elementwise", Family.RANDOM),
    _named(r"quant|qparam|rowwise_to_(float|half)", Family.QUANTISATION),
    _named(r"sort|topk", Family.SORT),
    _named(r"scan|cumsum", Family.SCAN),
    _named(r"index_?(select|put|add|func|elementwise)|indexing|scatter|gather", Family.INDEXING),
    _named(r"fft", Family.FFT),
    _named(r"reduce_?kernel|DeviceReduce", Family.REDUCTION),
    _named(r"elementwise", Family.ELEMENTWISE),
)

# Narrowest first: names also list the wider type that results are accumulated in.
_PRECISIONS = (
    _kernel(r"(?i)e2m1|fp4|float4_e", Precision.FP4),
    _kernel(r"(?i)e4m3|e5m2|fp8(?!KVCache)|float8", Precision.FP8),
    _kernel(r"(?i)bf16|bfloat16", Precision.BF16),
    _kernel(r"(?i)(?<![a-z])half|fp16|float16|(?<![a-z])f16|hgemm", Precision.FP16),
    _kernel(r"(?i)tf32", Precision.TF32),
    _kernel(rf"(?i)(?<![a-z])dgemm|{_TEMPLATE}<double\b", Precision.FP64),
    _kernel(rf"(?i)sgemm|f32f32|{_TEMPLATE}<float\b", Precision.FP32),
)

KERNEL_RULES = (*_FAMILIES, *_PRECISIONS)
