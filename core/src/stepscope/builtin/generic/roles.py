"""Roles, from the categories and framework names that every vendor's traces have."""

from functools import partial

from stepscope.hooks.rules import Rule
from stepscope.model.names import NUMBERED_STEP
from stepscope.model.vocabulary import CONTEXT, EventType, Role

# Older traces record annotations as operators, so these go by name in both categories.
_host = partial(Rule, category="cpu_op|user_annotation")
_copy = partial(Rule, category="gpu_memcpy")
_overhead = partial(Rule, category="overhead")
_XLA_COLLECTIVE = (
    r"^(all[-_](reduce|gather|to[-_]all)|reduce[-_]scatter|collective-permute|"
    r"p(sum|mean|max|min|permute))([-_][a-z]+)?(\.\d+)*$"
)
_COMPILING = (
    r"^(backend_compile|lower_\w+_computation|trace_to_jaxpr|tf_function-graph_building)|"
    r"(Compiler|Client)::Compile|^Xla(Compile|Pass)"
)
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
    _host(NUMBERED_STEP, Role.STEP_MARKER),
    _host(r"^execute_.*context_.*generation_", Role.STEP_MARKER),  # vLLM
    _host(r"^step\[[A-Z][A-Z_\d]*\b.*\]", Role.STEP_MARKER),  # SGLang
    _host(r"^enumerate\(Data(Loader|Pipe)\)#", Role.DATA_LOADER),
    _host(r"^(gloo|mpi):(?!:)", Role.HOST_COLLECTIVE),
    _host(r"^(\wccl|ucc):(?!:)", Role.COLLECTIVE_ANNOTATION),
    _host(r"^record_param_comms$|^(c10d|_?c10d_functional|symm_mem)::", Role.COLLECTIVE_OPERATOR),
    _host(r"^Optimizer\.\w+#|^(Distributed|FullySharded)DataParallel\.", Role.ANNOTATION),
    _host(r"\(dynamo_timed\)$", Role.ANNOTATION, EventType.HOST_COMPILE),
    Rule(
        r"(?i)^((python )?gc|gc\.collect|garbage[ _]?collection)$",
        Role.GARBAGE_COLLECTION,
        category="cpu_op|user_annotation|traceme",
    ),
    # PyTorch leaves these out of its own tables.
    _host(r"^profiler::_record_function_|^aten::(is_leaf|output_nr|_version)$", Role.OVERHEAD),
    Rule(
        r"^IteratorGetNext", Role.DATA_LOADER, EventType.HOST_WAIT_INPUT, category="cpu_op|traceme"
    ),
    Rule(r"^InfeedEnqueue", EventType.HOST_TO_DEVICE, category="cpu_op"),
    Rule(_XLA_COLLECTIVE, EventType.HOST_TO_HOST, category="cpu_op"),
    Rule(_COMPILING, EventType.HOST_COMPILE, category="traceme"),
    Rule(r"^(H2D Dispatch|Memcpy(H2D|HToD))", EventType.HOST_TO_DEVICE, category="traceme"),
    Rule(r"^Memcpy(H2H|HToH)", EventType.HOST_TO_HOST, category="traceme"),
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
    Rule(r"^\[(memory|OutOfMemory)\]$", Role.MEMORY, category="cpu_instant_event|instant"),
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
