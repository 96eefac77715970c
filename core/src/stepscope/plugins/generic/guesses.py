"""Families from weaker hints, for kernels that got none from a rule or from their operator."""

from stepscope.model.vocabulary import Family
from stepscope.plugins.generic.kernels import named
from stepscope.plugins.rules import Rule


def _word(words: str, family: Family) -> Rule:
    return named(rf"(?<![a-z])({words})(?![a-z])", family)


GUESSES = (
    # Eigen runs every TensorFlow expression through one kernel.
    Rule(r"EigenMetaKernel.*TensorReductionOp", Family.REDUCTION),
    Rule(
        r"EigenMetaKernel.*Tensor(Shuffling|Slicing|Padding|Concatenation)Op", Family.DATA_MOVEMENT
    ),
    named(r"EigenMetaKernel|multi_tensor_apply", Family.ELEMENTWISE),
    _word(r"adamw?|sgd|lamb|adagrad", Family.OPTIMISER),
    named(r"upsampl|interpolat", Family.DATA_MOVEMENT),
    _word(r"dot|linear", Family.MATMUL),
    _word(r"norm|ln", Family.NORMALISATION),
    _word(r"moe|experts?", Family.EXPERT_ROUTING),
    _word(r"rng|random|rand|philox|threefry|sampling|multinomial", Family.RANDOM),
    named(r"reduc(e|tion)", Family.REDUCTION),
    _word(r"sum|mean|argmax|argmin|amax", Family.REDUCTION),
    named(r"index|indices", Family.INDEXING),
    named(r"copy|concat|jagged|swapdimension", Family.DATA_MOVEMENT),
    _word(r"pad|padding|slice|split|tile|roll|flip|pack|unpack|shuffle", Family.DATA_MOVEMENT),
    named(r"gelu|silu|relu|swiglu|sigmoid|tanh|activation|bias|mask", Family.ELEMENTWISE),
    _word(
        r"add|sub|mul|multiply|div|divide|scale|cast|convert|fill|clamp|zero", Family.ELEMENTWISE
    ),
    # XLA's emitter for what has no reduction or transpose in it.
    Rule(r"^(loop|wrapped)_", Family.ELEMENTWISE),
)
