"""Elementwise operators and copies. Each arithmetic step or function counts as one FLOP."""

import re
from collections.abc import Iterable
from enum import Enum, auto
from functools import partial, reduce
from itertools import zip_longest
from math import prod

from stepscope.builtin.costs.dtypes import (
    BOOL,
    FP32,
    FP64,
    INT64,
    DType,
    NumberKind,
    promoted,
)
from stepscope.builtin.costs.operands import (
    UNSIZED,
    Model,
    Operands,
    Shape,
    Tensor,
    cost_of,
    require,
)
from stepscope.hooks.declarations import Cost
from stepscope.support.frozen import frozen

# The type that a Python number promotes tensors to, by its class or its name in old traces.
_NUMBER_TYPES = {"bool": BOOL, "int": INT64, "float": FP32, "double": FP32}
_COPIED_SIZE = re.compile(r"CatArrayBatchedCopy.*?OpaqueType<(\d\d?)u?>")


class _OutputType(Enum):
    """The output's type, given the type that the operands are promoted to."""

    SAME = auto()
    FLOATING = auto()
    REAL = auto()
    TRUTH = auto()


@frozen
class _Formula:
    """The cost of some operators. The first `arity` inputs are operands, and then comes `out=`."""

    names: str
    arity: int
    flops: int
    result: _OutputType = _OutputType.SAME
    # Which operands decide the type, if not all of them.
    typed: range | None = None


_FORMULAS = (
    _Formula("neg|sign|sgn|floor|ceil|round|trunc|frac|bitwise_not|nan_to_num", 1, 1),
    _Formula("abs", 1, 1, _OutputType.REAL),
    _Formula(
        "exp|exp2|expm1|log|log2|log10|log1p|sqrt|rsqrt|reciprocal", 1, 1, _OutputType.FLOATING
    ),
    _Formula("a?(sin|cos|tan)h?|erf|erfc|erfinv|lgamma", 1, 1, _OutputType.FLOATING),
    _Formula("isnan|isposinf|isneginf|signbit|logical_not", 1, 1, _OutputType.TRUTH),
    _Formula("add|sub|mul|pow|remainder|fmod|floor_divide", 2, 1),
    _Formula("maximum|minimum|fmax|fmin|clamp_min|clamp_max", 2, 1),
    _Formula("bitwise_(and|or|xor|left_shift|right_shift)", 2, 1),
    _Formula("div|atan2|copysign|hypot", 2, 1, _OutputType.FLOATING),
    _Formula("eq|ne|lt|le|gt|ge|logical_(and|or|xor)", 2, 1, _OutputType.TRUTH),
    _Formula("clamp", 3, 2),
    _Formula("lerp|addcmul|addcdiv", 3, 3),
    _Formula("where", 3, 0, typed=range(1, 3)),
    _Formula("masked_fill", 3, 0, typed=range(1)),
    _Formula("relu|threshold", 1, 1),
    _Formula("leaky_relu|hardtanh", 1, 2),
    _Formula("sigmoid", 1, 4, _OutputType.FLOATING),
    _Formula("elu|softplus|hardsigmoid", 1, 4),
    _Formula("silu|gelu|mish|hardswish", 1, 5),
    _Formula("(threshold|leaky_relu|hardtanh|hardsigmoid)_backward", 2, 2),
    _Formula("(sigmoid|tanh)_backward", 2, 3),
    _Formula("(softplus|hardswish)_backward", 2, 5),
    _Formula("(silu|gelu|mish)_backward", 2, 10),
    _Formula("native_dropout_backward|_masked_scale", 2, 2),
)


def flops_of_function(name: str) -> int:
    """Return the FLOPs for each element of a function such as `gelu`, or 0 for any other word."""
    return next((each.flops for each in _FORMULAS if re.fullmatch(each.names, name)), 0)


def _elementwise(operands: Operands, *, formula: _Formula) -> Cost | None:
    if operands.call.name == "aten::where" and len(operands) == 1:
        return None  # This form is another name for nonzero.
    read = _in_memory(operands.tensors(0, formula.arity))
    require(read and len(operands) >= formula.arity)
    shape = broadcast(tensor.shape for tensor in read)
    common = _common_type(operands, formula.typed or range(formula.arity))
    in_place = operands.call.name.endswith("_")
    target = operands.tensor(0) if in_place else operands.out(formula.arity)
    dtype = target.dtype if target else _output_type(operands, formula, common)
    return cost_of(formula.flops * prod(shape), [*read, Tensor(shape, dtype)], common)


def _output_type(operands: Operands, formula: _Formula, common: DType | None) -> DType | None:
    if formula.result == _OutputType.TRUTH:
        return BOOL
    if common and formula.result == _OutputType.REAL and common.kind == NumberKind.COMPLEX:
        return DType(NumberKind.FLOATING, common.size // 2)
    if common and formula.result == _OutputType.FLOATING and common.kind < NumberKind.FLOATING:
        # A division's rounding_mode is not recorded, and decides whether integers stay so.
        return None if len(operands) > formula.arity else FP32
    return common


def broadcast(shapes: Iterable[Shape]) -> Shape:
    result = []
    for sizes in zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1):
        stretched = set(sizes) - {1}
        require(len(stretched) <= 1)
        result.append(max(stretched, default=1))
    return tuple(result[::-1])


def _in_memory(tensors: list[Tensor]) -> list[Tensor]:
    """Leave out Python numbers, which are recorded as 64-bit tensors with no dimensions."""
    return [each for each in tensors if each.shape or each.dtype not in (FP64, INT64)] or tensors


def _common_type(operands: Operands, indices: range) -> DType | None:
    """Return the promoted type. Dimensionless tensors, then numbers, can only raise its kind."""
    recorded = operands.tensors(indices.start, indices.stop)
    tensors = _in_memory(recorded)
    result = None
    for has_dimensions in (True, False):
        dtypes = [each.dtype for each in tensors if bool(each.shape) == has_dimensions]
        if None in dtypes:
            return None
        if dtypes:
            combined = reduce(promoted, filter(None, dtypes))
            result = combined if result is None or combined.kind > result.kind else result
    if result is None or result.kind >= NumberKind.FLOATING:
        return result
    numbers = [_number_type(operands, index) for index in indices if operands.is_scalar(index)]
    numbers += [FP32 if each.dtype == FP64 else INT64 for each in recorded if each not in tensors]
    if None in numbers:
        return None
    return max([result, *filter(None, numbers)], key=lambda dtype: dtype.kind)


def _number_type(operands: Operands, index: int) -> DType | None:
    by_name = _NUMBER_TYPES.get(str(operands.type_name(index)).lower())
    return by_name or _NUMBER_TYPES.get(type(operands.value(index)).__name__)


def _dropout(operands: Operands) -> Cost:
    data = operands.tensor(0)
    return cost_of(2 * data.elements, [data, data.dense(), Tensor(data.shape, BOOL)], data.dtype)


def _for_each(operands: Operands, *, flops: int) -> Cost:
    """Count FLOPs only, as a list of tensors is recorded without its element types."""
    return cost_of(flops * sum(map(prod, operands.listed_shapes(0))), [UNSIZED], None)


def _copy(operands: Operands) -> Cost:
    target, source = operands.tensor(0), operands.tensor(1)
    return cost_of(0, [source, target], source.dtype)


def _fill(operands: Operands) -> Cost:
    target = operands.tensor(0)
    return cost_of(0, [target], target.dtype)


def _concatenate(operands: Operands) -> Cost:
    """Take the type from the `out=` tensor or the kernel, as a list is recorded without types."""
    out = operands.out(2)
    if out is None:
        if not (found := _COPIED_SIZE.search(operands.call.kernel or "")):
            return Cost(0, None)
        return Cost(0, 2 * int(found[1]) * sum(map(prod, operands.listed_shapes(0))))
    whole = Tensor((out.elements or sum(map(prod, operands.listed_shapes(0))),), out.dtype)
    return cost_of(0, [whole, whole], out.dtype)


ELEMENTWISE_MODELS: dict[str, Model] = {
    **{f"aten::({each.names})_?": partial(_elementwise, formula=each) for each in _FORMULAS},
    **{
        f"aten::_foreach_({each.names})_?": partial(_for_each, flops=each.flops)
        for each in _FORMULAS
    },
    "aten::_foreach_norm": partial(_for_each, flops=2),
    "aten::(native|_fused)_dropout": _dropout,
    "aten::copy_": _copy,
    "aten::(fill|zero)_": _fill,
    "aten::_?cat": _concatenate,
    "aten::_foreach_(copy|zero)_": lambda operands: Cost(0, None),
}
