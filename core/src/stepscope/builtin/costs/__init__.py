"""The built-in cost models: the FLOPs and the least traffic of each kind of operator."""

import marshal
import re
from contextlib import suppress
from functools import lru_cache
from operator import attrgetter

import attrs

from stepscope.builtin.costs.attention import ATTENTION_MODELS
from stepscope.builtin.costs.convolution import CONVOLUTION_MODELS
from stepscope.builtin.costs.elementwise import ELEMENTWISE_MODELS
from stepscope.builtin.costs.engine_layers import ENGINE_LAYER_MODELS
from stepscope.builtin.costs.engine_products import ENGINE_PRODUCT_MODELS
from stepscope.builtin.costs.inductor import INDUCTOR_MODELS
from stepscope.builtin.costs.matmul import MATMUL_MODELS
from stepscope.builtin.costs.operands import Operands
from stepscope.builtin.costs.paged_attention import PAGED_ATTENTION_MODELS
from stepscope.builtin.costs.reduction import REDUCTION_MODELS
from stepscope.builtin.costs.tensorflow import TENSORFLOW_MODELS
from stepscope.hooks.declarations import Cost, OperatorCall
from stepscope.hooks.specs import HOOK_API, hookimpl

STEPSCOPE_NAME = "stepscope.costs"  # a name that no earlier plugin will have
STEPSCOPE_API = HOOK_API

# An engine's operator picks a library at run time, whose own operator may record more.
_WRAPPERS = {**ENGINE_PRODUCT_MODELS, **PAGED_ATTENTION_MODELS}
# Each key is a regular expression for a whole operator name. The first match wins.
_MODELS = {
    **MATMUL_MODELS,
    **CONVOLUTION_MODELS,
    **ATTENTION_MODELS,
    **ELEMENTWISE_MODELS,
    **REDUCTION_MODELS,
    **INDUCTOR_MODELS,
    **_WRAPPERS,
    **ENGINE_LAYER_MODELS,
    **TENSORFLOW_MODELS,
}

# Compiling every pattern is slow, so each is tried only on names that start with its plain part.
_ATEN = "aten::"
_PLAIN_START = re.compile(rf"{_ATEN}\w*(?![?*{{])")
_IN_ATEN = {names: start[0] for names in _MODELS if (start := _PLAIN_START.match(names))}
_OUTSIDE_ATEN = {names: "" for names in _MODELS if names not in _IN_ATEN}

_fields_of = attrgetter(*attrs.fields_dict(OperatorCall))
_WITHOUT_REFERENCES = 2  # the last version of marshal that gives equal values the same bytes
_MOST_REMEMBERED = 8192
_COSTS: dict[bytes, Cost | None] = {}


@hookimpl
def stepscope_operator_costs(call: OperatorCall) -> Cost | None:
    if (names := _pattern_for(call.name)) is None:
        return None
    # Ranks repeat each other's calls. A call is no key itself: it holds lists, and True == 1.
    try:
        key = marshal.dumps(_fields_of(call), _WITHOUT_REFERENCES)
    except ValueError:  # it has more than plain values, such as the lengths of requests
        return _cost_by(names, call)
    with suppress(KeyError):
        return _COSTS[key]
    if len(_COSTS) >= _MOST_REMEMBERED:
        _COSTS.clear()
    cost = _COSTS[key] = _cost_by(names, call)
    return cost


def _cost_by(names: str, call: OperatorCall) -> Cost | None:
    try:
        cost = _MODELS[names](Operands(call))
    except ValueError:  # The inputs are unrecorded, or do not fit the operator.
        cost = Cost(None, None)
    return attrs.evolve(cost, is_wrapper=True) if cost and names in _WRAPPERS else cost


@lru_cache(maxsize=4096)
def _pattern_for(name: str) -> str | None:
    starts = _IN_ATEN if name.startswith(_ATEN) else _OUTSIDE_ATEN
    likely = (names for names, start in starts.items() if name.startswith(start))
    return next((names for names in likely if re.fullmatch(names, name)), None)
