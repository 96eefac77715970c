"""The names of compilers and of other first-call costs, and the advice for each compiler."""

from stepscope.model.terms import Term, Words


def _frame(path: str, function: str = "") -> str:
    """Return the pattern of a Python frame, with the separators of either system."""
    return rf"(^|/){path}\.py\(\d+\): {function}".replace("/", r"[/\\]")


_TIMED = r" \(dynamo_timed\)$"

SET_UP_TERMS: dict[Term, Words] = {
    Term.SET_UP: {
        r"(?i)^[a-z ]*(module|function|kernel).?load[a-z ]*$": "loading",
        r"^[a-z]+(Module|Library)Load\w*$": "loading",
        _frame("triton/compiler/compiler", "_init_handles$"): "loading",
        _frame(r"torch/\w+/__init__", "_lazy_init$"): "context",
        _frame("triton/runtime/autotuner", "_bench$"): "tuning",
        rf"^\w+GraphNode\.record($|{_TIMED})|^[a-z]+GraphInstantiate\w*$": "capture",
        _frame("torch/utils/data/dataloader", "_get_iterator$"): "workers",
        r"^(<frozen importlib\._bootstrap>\(\d+\): |\$<frozen importlib\._bootstrap>:\d+ )"
        r"_find_and_load$": "import",
    },
    # Only the events that are compile time already are looked up. The first match wins.
    Term.COMPILER: {
        _frame("triton/compiler/compiler"): "Triton",
        _frame("torch/_inductor/compile_fx"): "Inductor",
        r"^(compile_fx|fx_codegen|GraphLowering\.|async_compile\.|CachingAutotuner\.)": "Inductor",
        _frame("torch/_dynamo/convert_frame"): "torch.compile",
        rf"{_TIMED}|^(dynamo|compiled_autograd|entire_\w+_compile)$": "torch.compile",
        _frame("torch/utils/cpp_extension"): "PyTorch's extension builder",
        _frame("jax/_src/compiler"): "JAX and XLA",
        r"^(backend_compile|lower_\w+_computation|trace_to_jaxpr)": "JAX and XLA",
        r"^tf_function-graph_building": "tf.function",
        r"(Compiler|Client)::Compile|^Xla(Compile|Pass)|^XLA::": "XLA",
        _frame("numba/core/dispatcher"): "Numba",
        _frame(r"flashinfer/jit/\w+"): "FlashInfer",
        _frame("tilelang/engine/lower"): "TileLang",
        _frame("deep_gemm/jit/compiler"): "DeepGEMM",
        _frame("aiter/jit/core"): "AITER",
        _frame("base_dsl/compiler"): "the CuTe DSL",
    },
    Term.COMPILER_CACHE_FIX: {
        "^Triton$": "Keep TRITON_CACHE_DIR between runs, so that each kernel is built only once.",
        "^Inductor$": "Keep TORCHINDUCTOR_CACHE_DIR between runs, which shortens later starts.",
        "^JAX": "Set JAX_COMPILATION_CACHE_DIR, so that later runs load the compiled programs.",
        "extension builder$": "Keep TORCH_EXTENSIONS_DIR between runs, or build the extension "
        "ahead of time.",
        "^Numba$": "Compile with cache=True, so that later runs load the code.",
    },
    Term.COMPILER_STEADY_FIX: {
        "^Triton$": "Triton builds a kernel again for each new value of a constexpr: pass what "
        "varies as a plain argument, and list it in do_not_specialize.",
        r"^(torch\.compile|Inductor)$": "TORCH_LOGS=recompiles shows which guard failed, and "
        "torch._dynamo.mark_dynamic lets one version serve all sizes of a dimension.",
        "^JAX": "JAX_EXPLAIN_CACHE_MISSES=1 shows why a function is traced again.",
        r"^tf\.function$": "Pass tensors and not Python values, and give tf.function an "
        "input_signature or reduce_retracing=True.",
    },
    Term.MEMORY_CALL: {
        r"Host": "pinned",
        r"Mem(Create|Map|Unmap|Release)|FromPool": "pool",
    },
    Term.COLLECTOR_CALL: {r"^(<built-in function collect>|\$?gc[. ]collect)$": "asked"},
}
