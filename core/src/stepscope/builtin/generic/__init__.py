"""The generic vendor: the roles, terms and fixes that all share. It answers after a trace's own."""

from functools import partial

import pandas as pd

from stepscope.builtin.generic.fixes import FIXES
from stepscope.builtin.generic.kernels import GUESSES, KERNEL_RULES
from stepscope.builtin.generic.set_up import SET_UP_TERMS
from stepscope.hooks.declarations import Claim, EventField, Fix
from stepscope.hooks.manager import GENERIC
from stepscope.hooks.rules import Rule, apply_rules
from stepscope.hooks.specs import HOOK_API, hookimpl
from stepscope.model.terms import Term, Words
from stepscope.model.vocabulary import CONTEXT, EventType, Precision, Role

STEPSCOPE_NAME = GENERIC
STEPSCOPE_API = HOOK_API

_copy = partial(Rule, category="gpu_memcpy")
_overhead = partial(Rule, category="overhead")
# Not counted as the profiler's time: kinds that it cannot name, and XLA's marks, which take none.
_NOT_KNOWN_AS_OVERHEAD = r"<?[Uu]nknown|Unrecognized|ThreadpoolListener::|end: "
# The functions through which compilers are entered. All that they call is part of compiling.
_COMPILERS = {
    r"triton/compiler/compiler": "compile",
    r"torch/_dynamo/convert_frame": "_compile",
    r"torch/_inductor/compile_fx": r"compile_fx\w*",
    r"torch/utils/cpp_extension": "_run_ninja_build",
    r"jax/_src/compiler": r"compile_or_get_cached|backend_compile\w*",
    r"numba/core/dispatcher": "compile",
    r"flashinfer/jit/\w+": "run_ninja",
    r"tilelang/engine/lower": "lower",
    r"deep_gemm/jit/compiler": "build",
    r"aiter/jit/core": "build_module",
    r"base_dsl/compiler": r"_?compile\w*",
}
_ENTRIES = "|".join(rf"{path}\.py\(\d+\): ({name})" for path, name in _COMPILERS.items())
_COMPILER_FRAME = rf"^(.*/)?({_ENTRIES})$".replace("/", r"[/\\]")

_ROLE_RULES = (
    Rule(
        r"(?i)^((python )?gc|gc\.collect|garbage[ _]?collection)$",
        Role.GARBAGE_COLLECTION,
        category="cpu_op|user_annotation|traceme",
    ),
    Rule("", Role.ANNOTATION, EventType.HOST_COMPUTE, category="traceme"),
    Rule("", Role.STEP_MARKER, category="step_marker"),
    Rule("", Role.DATA_LOADER, category="input_stage"),
    Rule("", Role.ANNOTATION, category="input_pipeline"),
    Rule("", Role.ASYNC_SPAN, category="async"),
    Rule("", Role.MEMORY, category="memory"),
    Rule("", Role.OPERATOR, category="cpu_op"),
    Rule("", Role.ANNOTATION, category="user_annotation"),
    Rule(_COMPILER_FRAME, EventType.HOST_COMPILE, category="python_function"),
    Rule("", Role.PYTHON_FRAME, category="python_function"),
    Rule("", Role.HOST_COLLECTIVE, category="collective_comm"),
    Rule("", Role.RUNTIME_CALL, category=r"(.*_)?(runtime|driver)"),
    Rule("", Role.KERNEL, category="kernel"),
    Rule("", Role.COPY, category="gpu_memcpy"),
    Rule("", Role.FILL, category="gpu_memset"),
    Rule("", Role.SYNC_RECORD, category=r".*_sync"),
    Rule("", Role.DEVICE_ANNOTATION, category="gpu_user_annotation"),
    Rule("", Role.COUNTER, category=r"counter|.*_counters|.*_profiler_range"),
    _overhead(r"(?i)(command.?buffer|queue).?full", Role.FULL_QUEUE, EventType.HOST_RUNTIME),
    _overhead(r"(?i)(module|function|kernel).?load|compil|\bjit", EventType.HOST_COMPILE),
    _overhead(rf"^(?!{_NOT_KNOWN_AS_OVERHEAD})", EventType.UNKNOWN_TIME),
    Rule("", Role.OVERHEAD, category="overhead|trace"),
    _copy(r"H(to|To|2)D|HostToDevice", EventType.HOST_TO_DEVICE),
    _copy(r"D(to|To|2)H|DeviceToHost", EventType.DEVICE_TO_HOST),
    _copy(r"D(to|To|2)D|DeviceToDevice|P2P", EventType.DEVICE_TO_DEVICE),
    _copy(r"H(to|To|2)H", EventType.HOST_TO_HOST),
    *(Rule(f"^{one.name}$", Role.CONTEXT, one, category=CONTEXT) for one in EventType),
)


TERMS: dict[Term, Words] = {
    Term.DERIVED_LINE: r"(?i)^(steps?|free|idle|step trace|summary|overlap analysis)"
    r"( - from #.*)?$",
    Term.LIBRARY_PATH: (
        r"(^|[/\\])numpy[/\\]|^(contextlib|functools|threading|typing|runpy)\.py$",
        r"^<frozen |^<string>$|recording[/\\]agent[/\\]\w+\.py$",
    ),
    Term.INPUT_PRECISION: {
        r"^double": Precision.FP64,
        r"^float": Precision.FP32,
        r"^signed char": Precision.INT8,
    },
    Term.FUSED_OPTIMISER: r"(?i)fused_?(adam|sgd|adagrad|lamb|optimizer)",
    Term.TRAINING_SIGN: r"(?i)backward|(?<![a-z])(bwd|[dw]grad)|optimi[sz]er",
    Term.LIKELY_FAMILY: GUESSES,
    Term.SHORTCUT_KERNEL: r"(?i)winograd|fft|cgemm",
    Term.HIDDEN_PRODUCT: r"^triton_(red|per)_(\w+_)?b?mm_",
    Term.PACKED_WEIGHTS: r"(?i)marlin|machete|awq|gptq|int4|w[48]a16|a16w[48]|dequant|moe",
    Term.COPYING_KERNEL: r"(?i)^mem(cpy|set)",
    # For the findings on kernels.
    Term.FUSED_KERNEL: {
        r"(^|_)triton_(poi|red|per|tem|for|spl|unk)_|^triton_+\d*$": "compiler",
        r"^(\w+_)?fusion[\d_]*(\.\w+)*$|^(wrapped|loop)_[\w.]+$": "compiler",
        r"^fused(_[a-z]+)+(_\d+)?$": "compiler",
        r"^[^(<]*(rotary|(?<![a-z])rope|_and_mul|[sg][we]i?glu|_and_cache|kv_?cache)": "library",
        r"^[^(<]*(multi_tensor_apply|[Ll]iger|fused_(?!dropout))": "library",
    },
    Term.CONVERTING_KERNEL: {
        r"(?i)^[^(]*(nchw(to|2)nhwc|nhwc(to|2)nchw)": "channels",
        r"(?i)^[^(<]*(transpose|permute_?kernel|swapdimension)": "transpose",
        r"^(wrapped_)?(copy|reshape)[\d_]*(\.\w+)*$|^(\w+_)?copy_fusion": "copy",
        r"^(wrapped_)?convert[\d_]*(\.\w+)*$|TensorConversionOp|^Cast_GPU_": "cast",
    },
    Term.LOG_SOFTMAX: r"(?i)log_?softmax",
    Term.PEER_COPY: r"P2P",
    Term.NO_COUNTER: r"(?i)^(.*[ _])?(id|idx|correlation|device|context|stream|queue)$",
    Term.COLLECTIVE_KIND: {
        r"barrier": "barrier",
        r"reduce[-_]?scatter|userbuffers_\w*_rs(?![a-z])": "reduce_scatter",
        r"all[-_]?gather|userbuffers_\w*_ag(?![a-z])": "all_gather",
        r"(?<!sm)all[-_]?reduce|cross_device_reduce|quick_?reduce": "all_reduce",
        r"^p(sum|mean|max|min)|userbuffers_\w*_sum_": "all_reduce",
        r"all[-_]?(to|2)[-_]?all|ulysses_a2a": "all_to_all",
        # The stages of an exchange between experts keep their names: their send is no message.
        r"ep(dispatch|combine)": None,
        r"broadcast|bcast": "broadcast",
        r"send_?recv|permute": "send_recv",
        r"send": "send",
        r"recv": "recv",
        r"reduce": "reduce",
        r"gather": "gather",
        r"scatter": "scatter",
    },
    Term.SIGNAL_KERNEL: r"(?i)^(?:\(anonymous namespace\)|[^<(])*(barrier|signal|wait)",
    # Slow operators.
    Term.MODEL_LAYER: r"(?i)moe|expert|mlp|ffn|attn|gemm|matmul|selective_?scan|chunk_|mamba",
    Term.FALLBACK_KERNEL: r"^naive_conv",
    Term.GROUP_KERNEL: r"Gather|Reduce|Broadcast",
    # What collectives are for.
    Term.COLLECTIVE_PURPOSE: {
        r"moe|Mo[Ee]|expert|Expert|deep_ep|dpsk(::|2)ep|hybrid_ep|Ep(Dispatch|Combine)": "experts",
        r"userbuffers_|cross_device_reduce|ulysses_a2a": "activations",
    },
    Term.OVERLAPPED_LAYER: r"userbuffers_",
    Term.LAUNCH_ARGS: {"grid": "grid", "block": "block"},
    **SET_UP_TERMS,
}


@hookimpl
def stepscope_event_fields() -> list[EventField]:
    return [
        EventField("correlation", "correlation"),
        EventField("external_id", "External id"),
        EventField("external_id", "external id"),
        EventField("stream", "stream"),
        EventField("bytes", "bytes"),
        EventField("input_shapes", "Input Dims", str),
        EventField("input_shapes", "Input dims", str),
        EventField("input_types", "Input type", str),
    ]


@hookimpl
def stepscope_detect_vendor() -> Claim:
    return Claim(0, "it takes any trace that no plugin claims")


@hookimpl
def stepscope_classify_events(kinds: pd.DataFrame) -> pd.DataFrame:
    return apply_rules((*_ROLE_RULES, *KERNEL_RULES), kinds)


@hookimpl
def stepscope_terms() -> dict[Term, Words]:
    return TERMS


@hookimpl
def stepscope_findings() -> tuple[Fix, ...]:
    return FIXES
