"""Roles, from the categories that every vendor's traces have."""

from functools import partial

from stepscope.hooks.rules import Rule
from stepscope.model.vocabulary import CONTEXT, EventType, Role

_copy = partial(Rule, category="gpu_memcpy")
_overhead = partial(Rule, category="overhead")
# A kind that the profiler has no name for may be anything, and XLA's marks take no one's time.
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

ROLE_RULES = (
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
