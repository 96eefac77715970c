"""Families and precisions of kernels whose names say so in words that every vendor uses."""

from functools import partial

from stepscope.hooks.rules import Rule
from stepscope.model.vocabulary import Family, Precision

_kernel = partial(Rule, category="kernel")
_RETURN_TYPE = r"(?:std::enable_if<.*?>::type )?"
# The function's name and template arguments, up to its call arguments.
_TEMPLATE = rf"^{_RETURN_TYPE}(?:\(anonymous namespace\)|[^(])*"

# Excludes a norm kernel that shares a namespace with a library's collectives. In a mangled name,
# the length of the next part stands in place of the two colons.
_HOLDS_NO_NORM = (
    r"(?!((?:\(anonymous namespace\)|<unnamed>|[^<(])*::\w*|\d+(rms|layer)_?)norm(?!al))"
)
_COMMUNICATION = (
    r"(?<!sm)all_?(reduce|gather|(to|2)_?all)|reduce_?scatter|cross_device_reduce",
    r"symmetric_memory(?=::|\d)",  # PyTorch's barriers and signals
    r"userbuffers_",  # Transformer Engine and TensorRT-LLM
    r"(deep_ep|dpsk(::|2)ep)(?=::|\d)",
    r"hybrid_ep(::|\d+)(dispatch|combine|device_sync)|ag_nvl_kernel",  # its scan is local
    r"(?<![a-z])Ep(Dispatch|Combine)",  # MORI
    r"nvlink_(push|pull)",  # SGLang
    r"pcie_ipc|ulysses_a2a|a2a_?(sentinel)?(dispatch|combine|kernel)",  # FlashInfer
)


def _in_name(words: str) -> str:
    """Return a pattern for only the function's own name, as its arguments often mislead."""
    return rf"(?i)^{_RETURN_TYPE}(?:\(anonymous namespace\)|<unnamed>|[^<(])*?(?:{words})"


def _as_word(words: str) -> str:
    return _in_name(rf"(?<![a-z])({words})(?![a-z])")


def _named(words: str, family: Family) -> Rule:
    return _kernel(_in_name(words), family)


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


_FAMILIES = (
    # A fused Triton kernel lists every operator that it touches, collectives included.
    _kernel(r"^triton_poi_", Family.ELEMENTWISE),
    _kernel(r"^triton_(red|per)_.*(layer|batch|group|rms)_norm", Family.NORMALISATION),
    _kernel(r"^triton_(red|per)_.*softmax", Family.SOFTMAX),
    _kernel(r"^triton_(red|per)_", Family.REDUCTION),
    _kernel(r"^triton_tem_(.*flex_|(?!.*mm_).*attention)", Family.ATTENTION),
    _kernel(r"^triton_tem_.*convolution", Family.CONVOLUTION),
    _kernel(r"^triton_tem_", Family.MATMUL),
    _kernel(r"^triton_for_", Family.ELEMENTWISE),
    _named(f"(?:{'|'.join(_COMMUNICATION)}){_HOLDS_NO_NORM}", Family.COLLECTIVE),
    _kernel(r"(?i)(adam|adamw|sgd|lamb|adagrad)(math)?functor|fused_?(adam|sgd)", Family.OPTIMISER),
    _named(
        r"(reshape|concat)_and_cache|store_?kv_?cache|cat_?array|transpose|permute",
        Family.DATA_MOVEMENT,
    ),
    _named(
        r"flash_?(fwd|bwd|att)|fmha|attention|attn|sdpa|flash_?mla|reduce_segments",
        Family.ATTENTION,
    ),
    _named(
        r"(?<![a-z])(sage|f?mha|mla|nsa)_?(fwd|bwd|decode|prefill|kernel)|(Prefill|Decode)With\w*KV",
        Family.ATTENTION,
    ),
    # Triton's tutorial on attention gave these names, which SGLang, vLLM and others kept.
    _kernel(r"^_(fwd|bwd)_(grouped_)?kernel(_stage\d|_alibi|_unified)?\b", Family.ATTENTION),
    _named(r"conv(?!er)|winograd|[dw]grad|fprop|im2col|col2im", Family.CONVOLUTION),
    _named(r"(?<!fb)gemm|gemv|matmul|(?<![a-z])b?mm(?![a-z])|fused_moe_kernel", Family.MATMUL),
    _named(r"(::|\d)Marlin(?![a-z_])|machete::|Machete", Family.MATMUL),
    _named(r"(layer|batch|group|instance|rms)_?norm", Family.NORMALISATION),
    _named(r"RowwiseMoments|GammaBetaBackward", Family.NORMALISATION),
    _named(
        r"moe.*(rout|finalize|align|topk)|topk_?gating|routing|bitmatrix", Family.EXPERT_ROUTING
    ),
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

KERNEL_RULES = (*_FAMILIES, *_PRECISIONS)


# Weaker hints, which the generic plugin offers as `Term.LIKELY_FAMILY` and not as rules.
GUESSES = {
    # Eigen runs every TensorFlow expression through one kernel.
    r"EigenMetaKernel.*TensorReductionOp": Family.REDUCTION,
    r"EigenMetaKernel.*Tensor(Shuffling|Slicing|Padding|Concatenation)Op": Family.DATA_MOVEMENT,
    _in_name(r"EigenMetaKernel|multi_tensor_apply"): Family.ELEMENTWISE,
    _as_word(r"adamw?|sgd|lamb|adagrad"): Family.OPTIMISER,
    _in_name(r"upsampl|interpolat"): Family.DATA_MOVEMENT,
    _as_word(r"dot|linear"): Family.MATMUL,
    _as_word(r"norm|ln"): Family.NORMALISATION,
    _as_word(r"moe|experts?"): Family.EXPERT_ROUTING,
    _as_word(r"rng|random|rand|philox|threefry|sampling|multinomial"): Family.RANDOM,
    _in_name(r"reduc(e|tion)"): Family.REDUCTION,
    _as_word(r"sum|mean|argmax|argmin|amax"): Family.REDUCTION,
    _in_name(r"index|indices"): Family.INDEXING,
    _in_name(r"copy|concat|jagged|swapdimension"): Family.DATA_MOVEMENT,
    _as_word(r"pad|padding|slice|split|tile|roll|flip|pack|unpack|shuffle"): Family.DATA_MOVEMENT,
    _in_name(r"gelu|silu|relu|swiglu|sigmoid|tanh|activation|bias|mask"): Family.ELEMENTWISE,
    _as_word(
        r"add|sub|mul|multiply|div|divide|scale|cast|convert|fill|clamp|zero"
    ): Family.ELEMENTWISE,
    # XLA's emitter for what has no reduction or transpose in it.
    r"^(loop|wrapped)_": Family.ELEMENTWISE,
}
