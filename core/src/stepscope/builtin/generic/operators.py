"""Families of framework operators. A kernel that no rule knows takes its operator's."""

from functools import partial

from stepscope.hooks.rules import Rule
from stepscope.model.vocabulary import Family

_operator = partial(Rule, category="cpu_op|user_annotation")
_aten = r"^aten::_?(\w+_)?"


def _op_type(types: str, family: Family) -> Rule:
    return Rule(rf"^({types})(\.\d+)?$", family, category="cpu_op")


OPERATOR_RULES = (
    _operator(r"^Optimizer\.step#|^aten::_fused_(adam|sgd|adagrad)", Family.OPTIMISER),
    _operator(r"^\w+::\w*(attention|flash_attn)", Family.ATTENTION),
    _operator(_aten + r"(convolution|conv_?(transpose|depthwise)?[123]d)", Family.CONVOLUTION),
    _operator(_aten + r"((add|badd|addb|b)?mm|(add)?mv|dot|matmul|linear)_?$", Family.MATMUL),
    _operator(r"^\w+::\w*(batch|layer|group|instance|rms)_?norm", Family.NORMALISATION),
    _operator(_aten + "softmax", Family.SOFTMAX),
    _operator(r"^\w+::\w*embedding(?<!rotary_embedding)", Family.EMBEDDING),
    _operator(_aten + r"pool[123]d", Family.POOLING),
    _operator(_aten + r"(loss|cross_entropy)", Family.LOSS),
    _operator(r"^aten::(sort|argsort|topk|kthvalue|_?unique\w*|searchsorted)$", Family.SORT),
    _operator(r"^\w+::\w*cum(sum|prod|max|min)", Family.SCAN),
    _operator(r"^aten::_?(index|gather|scatter|take|nonzero|masked_select)", Family.INDEXING),
    _operator(r"^aten::(_?cat|stack|copy_|clone|roll|flip|repeat\w*)$", Family.DATA_MOVEMENT),
    _operator(r"^aten::(sum|mean|prod|std|var|norm|(a|arg)?(max|min)|all|any)$", Family.REDUCTION),
    _operator(_aten + r"(dropout|bernoulli|uniform_|normal_|multinomial|rand)", Family.RANDOM),
    _operator(r"^aten::_?fft_", Family.FFT),
    _operator(r"^aten::_foreach_", Family.ELEMENTWISE),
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
