"""PyTorch's names for its operators, args and frames, and its fixes: a built-in plugin."""

from functools import partial

import pandas as pd

from stepscope.builtin.costs.dtypes import BY_NAME, BY_SCALAR_TYPE
from stepscope.builtin.pytorch.compiler import COMPILER_RULES, COMPILER_TERMS
from stepscope.builtin.pytorch.fixes import FIXES
from stepscope.hooks.declarations import Claim, Fix
from stepscope.hooks.manager import OWN_PREFIX
from stepscope.hooks.rules import Rule, apply_rules, first_match
from stepscope.hooks.specs import HOOK_API, hookimpl
from stepscope.model.raw import RawTrace
from stepscope.model.terms import Term, Words
from stepscope.model.vocabulary import Family, Precision, Role

STEPSCOPE_NAME = f"{OWN_PREFIX}pytorch"
STEPSCOPE_API = HOOK_API

# Older traces record annotations as operators, so these rules match in both categories.
_host = partial(Rule, category="cpu_op|user_annotation")
_aten = r"^aten::_?(\w+_)?"
_NUMBERED_STEP = r"^ProfilerStep#\d+$"

RULES = (
    _host(_NUMBERED_STEP, Role.STEP_MARKER),
    _host(r"^enumerate\(Data(Loader|Pipe)\)#", Role.DATA_LOADER),
    # Lightning's wait for a batch, whatever kind of iterable gives it.
    _host(r"^\[pl\]\[profile\]\[\w+Loop\]\.\w+_next$", Role.DATA_LOADER),
    _host(r"^(gloo|mpi):(?!:)", Role.HOST_COLLECTIVE),
    _host(r"^(\wccl|ucc):(?!:)", Role.COLLECTIVE_ANNOTATION),
    _host(r"^record_param_comms$|^(c10d|_?c10d_functional|symm_mem)::", Role.COLLECTIVE_OPERATOR),
    _host(r"^Optimizer\.\w+#|^(Distributed|FullySharded)DataParallel\.", Role.ANNOTATION),
    *COMPILER_RULES,
    # PyTorch leaves these out of its own tables.
    _host(r"^profiler::_record_function_|^aten::(is_leaf|output_nr|_version)$", Role.OVERHEAD),
    Rule(r"^\[(memory|OutOfMemory)\]$", Role.MEMORY, category="cpu_instant_event|instant"),
    # A kernel that no rule knows takes its operator's family.
    _host(r"^Optimizer\.step#|^aten::_fused_(adam|sgd|adagrad)", Family.OPTIMISER),
    _host(r"^\w+::\w*(attention|flash_attn|mla_decode)", Family.ATTENTION),
    _host(r"^(flash_attn_3|_vllm_fa\d_C|sgl_kernel)::(varlen_)?[fb]wd$", Family.ATTENTION),
    _host(r"^aiter::(wrapper_)?(f?mha|pa)_", Family.ATTENTION),
    _host(_aten + r"(convolution|conv_?(transpose|depthwise)?[123]d)", Family.CONVOLUTION),
    _host(_aten + r"((add|badd|addb|b)?mm|(add)?mv|dot|matmul|linear)_?$", Family.MATMUL),
    _host(r"^\w+::\w*(batch|layer|group|instance|rms)_?norm", Family.NORMALISATION),
    _host(_aten + "softmax", Family.SOFTMAX),
    _host(r"^\w+::\w*embedding(?<!rotary_embedding)", Family.EMBEDDING),
    _host(_aten + r"pool[123]d", Family.POOLING),
    _host(_aten + r"(loss|cross_entropy)", Family.LOSS),
    _host(r"^aten::(sort|argsort|topk|kthvalue|_?unique\w*|searchsorted)$", Family.SORT),
    _host(r"^\w+::\w*cum(sum|prod|max|min)", Family.SCAN),
    _host(r"^aten::_?(index|gather|scatter|take|nonzero|masked_select)", Family.INDEXING),
    _host(r"^aten::(_?cat|stack|copy_|clone|roll|flip|repeat\w*)$", Family.DATA_MOVEMENT),
    _host(r"^aten::(sum|mean|prod|std|var|norm|(a|arg)?(max|min)|all|any)$", Family.REDUCTION),
    _host(_aten + r"(dropout|bernoulli|uniform_|normal_|multinomial|rand)", Family.RANDOM),
    _host(r"^aten::_?fft_", Family.FFT),
    _host(r"^aten::_foreach_", Family.ELEMENTWISE),
)

# What only PyTorch writes. In a trace with no host, that may be just its kernels.
_SIGNS = (
    Rule(r"^aten::"),
    Rule(r"^(autograd|torch|c10d?)::|^nn\.Module: |^PyTorch Profiler"),
    Rule(r"at::native::|2at6native|^triton_(poi|red|per|tem|for)_", category="kernel"),
    *(rule for rule in RULES if not isinstance(rule.answers[0], Family)),
    _host(r"^\w+::[a-z_]\w*$"),  # a custom operator
)

TERMS: dict[Term, Words] = {
    Term.NUMBERED_STEP: {_NUMBERED_STEP: "ProfilerStep*"},
    Term.MODULE_FRAME: r"^nn\.Module: ",
    Term.COLLECTOR_FRAME: r"^(Python GC|<built-in function collect>)$",
    Term.FRAME_PATH: r"(?s)^(.+)\(\d+\): ",  # train.py(12): main
    Term.LIBRARY_PATH: r"(^|[/\\])(torch|triton)[/\\]",
    Term.FRAMEWORK_FRAME: (
        r"(^|[/\\])(torch|triton)[/\\].*\(\d+\): ",
        # Its compiled functions, which dispatch an operator or wait for another thread.
        r"^<built-in method \w+ of (type|Tensor|Parameter|PyCapsule|torch\.|pybind11)",
        r"^<built-in function _|^<not recorded>$",
    ),
    Term.FOREIGN_FRAME: (
        r"(^|[/\\])torch[/\\](autograd[/\\])?profiler|^<not recorded>$",
        r"(: |<built-in method )\w*(backward|wait|barrier|synchronize)\b",
    ),
    Term.NATIVE_FRAME: r"^<built-in (?:function|method) (\w+)",
    # Work on the host, and slow operators.
    Term.WAITING_FRAME: (
        r"^<built-in (function|method) (sleep|acquire|wait\w*|e?poll|select|accept|recv\w*)\b",
        r"^<built-in method get of _queue\.",
        r"(^|[/\\])(threading|queue|selectors|connection|socket|poll)\.py\(\d+\): "
        r"_?(wait\w*|join|get|select|poll|accept|recv\w*)$",
    ),
    Term.MODEL_LAYER: (
        r"^aten::\w*(rnn|lstm|gru|transformer|linear(?!\dd)|mm(_|$)|conv|einsum|tensordot)",
        r"^aten::\w*(dropout|embedding_bag)",
        r"^Compiled(Function|FxGraph)|^(triton|cpp)_\w*fused|^Checkpoint|^forward$",
    ),
    Term.COSTLY_OPERATOR: (
        r"^aten::_?([cp]dist|(nan)?(median|quantile)|mode$|hist|bincount|isin|cov$|corrcoef)",
        r"^aten::_?(linalg_)?(svd|eig|p?inv|qr|cholesky|lu|solve|lstsq|(s?log)?det$|matrix_exp)",
    ),
    Term.FULL_SORT: r"^aten::(arg|m)?sort$",
    Term.FALLBACK_KERNEL: r"conv_depthwise[23]d_\w*kernel",
    Term.OWN_OPERATOR: r"^aten::",
    Term.LIBRARY_OPERATOR: r"::",
    Term.READS_A_VALUE: r"^aten::(item|_local_scalar_dense)$",
    Term.PICKS_AN_ELEMENT: r"^aten::(select|item|is_nonzero)$",
    Term.SAVES_A_TENSOR: r"^(aten::)?detach$",
    Term.ONLY_ALLOCATES: r"^aten::((new_)?empty\w*|resize_|_resize_output_)$",
    Term.MAY_MULTIPLY: "rnn|lstm|gru|linalg|solve|inverse|cholesky|dist|linear|mm|conv|transform|"
    "addr|fft",
    Term.INPUT_PRECISION: {
        r"^c10::Half": Precision.FP16,
        r"^c10::BFloat16": Precision.BF16,
        r"^c10::Float8": Precision.FP8,
        r"^c10::Float4": Precision.FP4,
    },
    Term.MAKES_AN_INPUT: r"^aten::rand(n|int)?$",
    Term.RECURRENT_CELL: r"^aten::(\w+_cell|tanh_?)$",
    Term.BACKWARD_WRAPPER: r"^autograd::engine::evaluate_function: ",
    Term.BACKWARD_FUNCTION: r"^torch::autograd::|^(torch::jit::.*|\w+)Backward\d*$",
    # Without this, `aten::_softmax` and `SoftmaxBackward0` differ only in case.
    Term.AROUND_STEM: r"^.*(::|: )|Backward\d*$|_",
    Term.OPTIMISER_CALL: r"^Optimizer\.",
    Term.OPTIMISER_STEP: r"^Optimizer\.step#",
    # The actions of torch.distributed.pipelining, as in PP:0F3. I and W are the gradients of a
    # stage's inputs and of its weights.
    Term.LABEL_PHASE: {
        r"^(PP:)?\d+(SEND_|RECV_)?F\d*$": "forward",
        r"^(PP:)?\d+((SEND_|RECV_)?[BIW]|REDUCE_GRAD)\d*$": "backward",
        r"^(PP:)?\d+(UN|RE)SHARD\d*$": "other",
        # Lightning runs the forward pass in the optimiser's closure.
        r"^\[pl\]\[profile\].*\.training_step$": "forward",
    },
    Term.LABEL_ASIDE: r"no_sync",  # a backward pass under DDP's no_sync() is still one
    Term.LABEL_EXTENT: {
        r"(?i)layer|bl(oc)?k|stage|expert|cell|(en|de)coder|att(ention|n)|mlp|ffn|linear": "other",
        r"(?i)conv|matmul|gemm|compiled|micro|chunk|time.?step": "other",
        r"(?i)(for|back)ward|[fb]wd": "pass",
        r"(?i:step|batch|request|(?<![a-z])iter)|Iter": "step",
        r"(?i)epoch": "other",
    },
    # Feeding the device.
    Term.WAY_OF_LOADING: {
        r"SingleProcessDataLoaderIter": "inline",
        r"MultiProcessingDataLoaderIter": "workers",
    },
    Term.SHAPE_FROM_DATA: r"^aten::_?(nonzero|masked_select|unique|repeat_interleave|bincount)",
    Term.MULTI_TENSOR: r"^aten::_foreach_|multi_tensor_apply",
    **COMPILER_TERMS,
    # For the findings on kernels.
    Term.KERNEL_OPERATION: (
        r"Functor(?:OnSelf|OnOther)?_(\w+)",
        r"\b(?![AB]Unary|Binary|Unary)(\w+)(?:Functor|Ops|_functor)<",
        r"\b(?!gpu_)(\w+?)(?:_tensor_\w+?)?_kernel_(?:impl|[a-z]+\()",
        r"\b(\w+)_kernel\(at::TensorIterator",
    ),
    Term.CONVERTING_KERNEL: {
        r"float(16|32)_copy_kernel|unrolled_elementwise_kernel<.*direct_copy_kernel": "cast",
        r"direct_copy_kernel": "copy",
    },
    Term.CONVERTING_OPERATOR: {
        r"^aten::(_to_copy|to)$": "cast",
        r"^aten::(clone|contiguous)$": "copy",
    },
    Term.PRODUCT_OPERANDS: {
        r"^aten::(bmm|baddbmm_?|matmul|einsum)$": "batched",
        r"^aten::(mm|addmm_?|linear|(add)?mv|_addmm_activation|_scaled_mm)$": "plain",
    },
    Term.LOG_SOFTMAX: r"softmax_warp_(for|back)ward<[^>]*\d, true",
    Term.ATTENTION_FALLBACK: r"^aten::_scaled_dot_product_attention_math",
    Term.KEEPS_GRADIENTS: r"AccumulateGrad$|^torch(::|\.)distributed(::|\.)(ddp\.)?reducer|"
    r"^FSDP::(all_gather|post_backward_reduce)|^FullyShardedDataParallel\._post_backward",
    Term.OUT_OF_MEMORY: r"OutOfMemory",
    Term.COLLECTIVE_RECORD: r"^record_param_comms$",
    Term.ISSUES_A_COLLECTIVE: r"^c10d::",
    Term.FUSED_COLLECTIVE: r"::\w*(fused|matmul|mm(?![a-z])|norm)",
    Term.NO_TRANSFER: r"^(wait|init)$",
    Term.MESSAGE: r"^\w+::?(send|recv|coalesced)",
    Term.HOST_MESSAGE: r"^\w+:(send|recv)",
    Term.MESSAGE_OPERATOR: {r"^c10d::(send|recv_)$": 2, r"^c10d::recv_any_source_$": None},
    Term.PEER_IN_NAME: r" \d+(?:->|<-)(\d{1,9})$",
    Term.STAGE_ACTION: {
        r"^(PP:)?(?P<stage>\d+)F(?P<microbatch>\d+)$": "forward",
        r"^(PP:)?(?P<stage>\d+)[BI](?P<microbatch>\d+)$": "backward",
        r"^(PP:)?(?P<stage>\d+)W(?P<microbatch>\d+)$": "weights",
        r"^(PP:)?\((?P<stage>\d+)F(?P<microbatch>\d+);"
        r"(?P<backward_stage>\d+)[BI](?P<backward_microbatch>\d+)\)OVERLAP_F_B$": "forward",
        r"^Forward (?P<microbatch>\d+)$": "forward",
        r"^Backward (?P<microbatch>\d+)$": "backward",
    },
    # What collectives are for.
    Term.COLLECTIVE_PURPOSE: {
        r"^FSDP::|^FullyShardedDataParallel\._": "shards",
        r"SyncBatchNorm": "statistics",
        r"^(All2All|ReduceScatter\w*)_\w*(Req|Wait)|^## (all2all_|KJT|sparse_data_dist)": (
            "embeddings"
        ),
        r"Parallel(Region|Linear)": "activations",
        r"^LinearWithGradAccumulation|^(_?SeqAllToAll|AllToAll4D)": "activations",
        r"^(vllm|sglang|sgl_kernel|_C_custom_ar)::\w*all_?(reduce|gather)": "activations",
        r"^symm_mem::fused_": "activations",
        r"torch::autograd::AccumulateGrad$": "gradients",
    },
    Term.DATA_PARALLEL: r"^DistributedDataParallel\.|^torch\W+distributed\W+(ddp\.)?reducer::",
    Term.PREFETCH: r"^FSDP::forward_prefetch|^FullyShardedDataParallel\._pre_forward_prefetch",
    Term.OVERLAPPED_LAYER: r"^symm_mem::fused_",
    Term.INPUT_ARGS: {
        **dict.fromkeys(("Input Dims", "Input dims"), "shapes"),
        "Input type": "types",
        "Concrete Inputs": "values",
        "Input Strides": "strides",
        "kernel_kwargs": "settings",
    },
    Term.COST_ARGS: {"kernel_flop": "estimated_flops", "kernel_num_gb": "estimated_gigabytes"},
    Term.AUTOGRAD_ARGS: {"Sequence number": "number", "Fwd thread id": "thread"},
    Term.MEMORY_ARGS: {
        "Bytes": "bytes",
        "Total Allocated": "allocated_bytes",
        "Total Reserved": "reserved_bytes",
        "Addr": "address",
        "Ev Idx": "order",
        "Device Type": "device_type",
        "Device Id": "device",
    },
    Term.COLLECTIVE_ARGS: {
        "Collective name": "kind",
        "Seq": "sequence",
        "Process Group Name": "group",
        "Group size": "group_size",
        "Process Group Ranks": "ranks",
        "Global rank start": "first_rank",
        "Global rank stride": "rank_stride",
        "In msg nelems": "input_count",
        "Out msg nelems": "output_count",
        "dtype": "type",
        "Src Rank": "source",
        "Dst Rank": "destination",
    },
    Term.UNFINISHED_ARGS: "finished",
    Term.CALL_STACK_ARGS: "Call stack",
    Term.INPUT_SIZES: {name: dtype.size for name, dtype in BY_NAME.items()},
    Term.MESSAGE_SIZES: {name: dtype.size for name, dtype in BY_SCALAR_TYPE.items()},
}


@hookimpl
def stepscope_terms() -> dict[Term, Words]:
    return TERMS


@hookimpl
def stepscope_detect_framework(raw: RawTrace, kinds: pd.DataFrame) -> Claim | None:
    if (sign := first_match(_SIGNS, kinds)) is not None:
        return Claim(90, f"it has events such as {sign}")
    if {"schemaVersion", "distributedInfo"} & raw.metadata.keys():
        return Claim(50, "it has the metadata of PyTorch's profiler")
    return None


@hookimpl
def stepscope_classify_events(kinds: pd.DataFrame) -> pd.DataFrame:
    return apply_rules(RULES, kinds)


@hookimpl
def stepscope_findings() -> tuple[Fix, ...]:
    return FIXES
