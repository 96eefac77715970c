"""The built-in cost models: the FLOPs and the least traffic of PyTorch's operators."""

import re
from functools import lru_cache

from stepscope.builtin.pytorch.costs.attention import ATTENTION_MODELS
from stepscope.builtin.pytorch.costs.convolution import CONVOLUTION_MODELS
from stepscope.builtin.pytorch.costs.elementwise import ELEMENTWISE_MODELS
from stepscope.builtin.pytorch.costs.matmul import MATMUL_MODELS
from stepscope.builtin.pytorch.costs.operands import Model, Operands
from stepscope.builtin.pytorch.costs.reduction import REDUCTION_MODELS
from stepscope.hooks.declarations import Cost, OperatorCall
from stepscope.hooks.specs import HOOK_API, hookimpl

STEPSCOPE_NAME = "stepscope.costs"  # a name that no earlier plugin will have
STEPSCOPE_API = HOOK_API

# Each key is a regular expression for a whole operator name. The first match wins.
_MODELS = {
    **MATMUL_MODELS,
    **CONVOLUTION_MODELS,
    **ATTENTION_MODELS,
    **ELEMENTWISE_MODELS,
    **REDUCTION_MODELS,
}


@hookimpl
def stepscope_operator_costs(call: OperatorCall) -> Cost | None:
    model = _model_for(call.name)
    if model is None:
        return None
    try:
        return model(Operands(call))
    except ValueError:  # The inputs are unrecorded, or do not fit the operator.
        return Cost(None, None)


@lru_cache(maxsize=4096)
def _model_for(name: str) -> Model | None:
    return next((model for names, model in _MODELS.items() if re.fullmatch(names, name)), None)
