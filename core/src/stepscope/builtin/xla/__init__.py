"""The names of XLA and its frameworks TensorFlow and JAX, and their fixes: a built-in plugin."""

import pandas as pd

from stepscope.builtin.xla.fixes import FIXES
from stepscope.hooks.declarations import Claim, Fix
from stepscope.hooks.manager import OWN_PREFIX
from stepscope.hooks.rules import Rule, apply_rules, first_match
from stepscope.hooks.specs import HOOK_API, hookimpl
from stepscope.model.names import is_compiled, names_its_op
from stepscope.model.raw import RawTrace
from stepscope.model.terms import Term, Words
from stepscope.model.vocabulary import EventType, Family, Precision, Role

STEPSCOPE_NAME = f"{OWN_PREFIX}xla"
STEPSCOPE_API = HOOK_API

_XLA_COLLECTIVE = (
    r"^(all[-_](reduce|gather|to[-_]all)|reduce[-_]scatter|collective-permute|"
    r"p(sum|mean|max|min|permute))([-_][a-z]+)?(\.\d+)*$"
)
_COMPILING = (
    r"^(backend_compile|lower_\w+_computation|trace_to_jaxpr|tf_function-graph_building)|"
    r"(Compiler|Client)::Compile|^Xla(Compile|Pass)"
)


def _op_type(types: str, family: Family) -> Rule:
    return Rule(rf"^({types})(\.\d+)?$", family, category="cpu_op")


RULES = (
    Rule(
        r"^IteratorGetNext", Role.DATA_LOADER, EventType.HOST_WAIT_INPUT, category="cpu_op|traceme"
    ),
    Rule(r"^InfeedEnqueue", EventType.HOST_TO_DEVICE, category="cpu_op"),
    Rule(_XLA_COLLECTIVE, EventType.HOST_TO_HOST, category="cpu_op"),
    Rule(_COMPILING, EventType.HOST_COMPILE, category="traceme"),
    Rule(r"^(H2D Dispatch|Memcpy(H2D|HToD))", EventType.HOST_TO_DEVICE, category="traceme"),
    Rule(r"^Memcpy(H2H|HToH)", EventType.HOST_TO_HOST, category="traceme"),
    # The types of TensorFlow's and JAX's ops.
    _op_type(r"_?(Mkl|Fused)*(Batch)?MatMul(V\d)?|Einsum|dot(_general)?", Family.MATMUL),
    _op_type(r"\w*Conv[23]d\w*|\w*Conv[23]D\w*|conv_general_dilated", Family.CONVOLUTION),
    _op_type(r"_?FusedBatchNorm\w*", Family.NORMALISATION),
    _op_type(r"(Log)?Softmax", Family.SOFTMAX),
    _op_type(r"(Max|Avg)Pool\w*|reduce_window\w*", Family.POOLING),
    _op_type(r"(Resource)?(Sparse)?Apply[A-Z]\w+", Family.OPTIMISER),
    _op_type(r"Random\w+|TruncatedNormal|threefry2x32|random_bits", Family.RANDOM),
    _op_type(r"Sum|Mean|Max|Min|Prod|BiasAddGrad|reduce_(sum|max|min)", Family.REDUCTION),
    _op_type(r"(Resource)?(Gather|Scatter)\w*|gather|scatter[-\w]*", Family.INDEXING),
    _op_type(r"Transpose|Concat(V2)?|Pack|Tile|transpose|concatenate", Family.DATA_MOVEMENT),
    _op_type(
        r"Add(V2|N)?|Sub|Mul|RealDiv|Cast|BiasAdd|Relu(Grad)?|Tanh|Square|R?[Ss]qrt|"
        r"add|sub|mul|div|exp|tanh|select_n|convert_element_type",
        Family.ELEMENTWISE,
    ),
)

# Ops that tell of TensorFlow or XLA where the file is not their profiler's own.
_SIGNS = (
    Rule(
        r"^(IteratorGetNext|InfeedEnqueue|_?Mkl|_?FusedBatchNorm|Resource[A-Z])", category="cpu_op"
    ),
    Rule(r"^((Batch)?MatMul(V\d)?|Conv[23]D|BiasAdd|dot_general)(\.\d+)?$", category="cpu_op"),
    Rule(r"^(all-(reduce|gather|to-all)|reduce-scatter|collective-permute)", category="cpu_op"),
)

TERMS: dict[Term, Words] = {
    Term.DERIVED_LINE: r"(?i)^((xla )?modules|source code|(tensorflow|framework) (ops|name scope))"
    r"( - from #.*)?$",
    Term.WAY_OF_LOADING: {r"^Iterator::.*(Parallel|MapAndBatch)": "workers"},
    Term.COLLECTOR_FRAME: r"^\$gc collect$",
    Term.FRAME_PATH: r"(?s)^\$(.+):\d+ ",  # $train.py:12 main
    Term.WAITING_FRAME: (
        r"^\$(time sleep|\S+ acquire|select \w+)$",
        r"^\$(threading|queue|selectors)\.py:\d+ _?(wait\w*|join|get|select)$",
    ),
    Term.FRAME_PREFIX: r"^\$",
    Term.LIBRARY_PATH: r"(^|[/\\])(jax|jaxlib|tensorflow|keras)[/\\]",
    Term.INPUT_PRECISION: {
        r"^(half|f16)": Precision.FP16,
        r"^(bfloat16|bf16)": Precision.BF16,
        r"^(float8|f8e)": Precision.FP8,
        r"^(int8|s8)": Precision.INT8,
        r"^f32": Precision.FP32,
        r"^f64": Precision.FP64,
    },
    Term.PRODUCT_OPERANDS: {r"^BatchMatMul": "batched", r"^_?(Fused)?MatMul$": "plain"},
    Term.OPAQUE_OP: r"custom",
    Term.OP_PHASE: {
        r"(^|/)rematted_computation/": "recomputation",
        r"(^|[/(])transpose\(|(^|/)(gradient_tape|gradients(_\d+)?)/": "backward",
        r"(?i)(^|/)(optimi[sz]er|adam\w*|sgd|rmsprop|adagrad|lamb)/": "optimiser",
    },
    Term.DIFFERENTIATED_OP: r"jvp\(",
    Term.TRANSFORMED_SCOPE: r"^(?:(?:transpose|jvp|vmap|remat|checkpoint)\()+(.*?)\)+$",
    Term.GRADIENT_SUFFIX: r"_grad$",
    Term.NO_MODULE_SCOPE: r"^(gradient_tape|gradients(_\d+)?|checkpoint|remat|"
    r"rematted_computation|p?jit\(main\))?$",
    Term.LAUNCH_DETAIL: {
        r"^grid$": "grid",
        r"^block$": "block",
        r"^regs$": "registers",
        r"^(static_shared|dynamic_shared|shm|group_mem)$": "shared_memory_bytes",
        r"^occ_pct$": "occupancy",
    },
    Term.DEALLOCATION: r"Deallocation",
    Term.DEVICE_ALLOCATOR: r"(?i)^(?!.*(?:host|cpu))\D*(\d{1,9})",
    Term.COST_ARGS: {
        "model_flops": "needed_flops",
        "flops": "flops",
        "bytes_accessed": "bytes",
        "hlo_category": "kind",
    },
    Term.LAUNCH_ARGS: {"kernel_details": "details"},
    # bytes_reserved is no pool around the allocations, so it is not read.
    Term.MEMORY_ARGS: {
        "allocation_bytes": "bytes",
        "bytes_allocated": "allocated_bytes",
        "addr": "address",
        "allocator_name": "allocator",
        "index_on_host": "index",
        "tf_op": "op",
    },
    Term.COPY_DETAIL_ARGS: "memcpy_details",
}


@hookimpl
def stepscope_terms() -> dict[Term, Words]:
    return TERMS


@hookimpl
def stepscope_detect_framework(raw: RawTrace, kinds: pd.DataFrame) -> Claim | None:
    if is_compiled(raw.events) or names_its_op(raw.events).any():
        return Claim(90, "it has the events of XLA's profiler")
    # Some of PyTorch's back ends have such ops under PyTorch's own.
    if (sign := first_match(_SIGNS, kinds)) is None or kinds["name"].str.startswith("aten::").any():
        return None
    return Claim(70, f"it has ops such as {sign}")


@hookimpl
def stepscope_classify_events(kinds: pd.DataFrame) -> pd.DataFrame:
    return apply_rules(RULES, kinds)


@hookimpl
def stepscope_findings() -> tuple[Fix, ...]:
    return FIXES
