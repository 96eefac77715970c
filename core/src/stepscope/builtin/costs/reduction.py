"""Reductions, normalisation and softmax, at a conventional number of FLOPs for each element."""

from functools import partial

from stepscope.builtin.costs.dtypes import BOOL, FP32, INT64, DType, NumberKind, accumulator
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
from stepscope.model.vocabulary import Precision
from stepscope.support.frozen import frozen

STANDARDISE = 7  # Mean 1, variance 3, then divide, scale and shift.
_APPLY_STATISTICS = 4  # Subtract, divide, scale and shift.
ROOT_MEAN_SQUARE = 4  # Square, add, divide and scale.
_PARAMETER_GRADIENTS = 4
SOFTMAX = 5  # Maximum, subtract, exponential, add and divide.
_SOFTMAX_GRADIENT = 4


@frozen
class _Reduction:
    flops: int
    # Each output's type. None stands for the input's, or the one that is asked for.
    outputs: tuple[DType | None, ...] = (None,)
    # Whether the form that takes a dimension gives indices too.
    indexed: bool = False
    # Whether it takes a dtype, and widens integers to 64 bits without one.
    accumulates: bool = False
    dims_at: int = 1


_REDUCTIONS = {
    "sum|nansum|mean|prod": _Reduction(1, accumulates=True),
    "amax|amin": _Reduction(1),
    "max|min": _Reduction(1, indexed=True),
    "argmax|argmin": _Reduction(1, outputs=(INT64,)),
    "any|all": _Reduction(1, outputs=(BOOL,)),
    "aminmax": _Reduction(2, outputs=(None, None)),
    "norm|linalg_vector_norm": _Reduction(2, accumulates=True, dims_at=2),
    "var|std": _Reduction(4),
    "var_mean|std_mean": _Reduction(4, outputs=(None, None)),
}


def _reduce(operands: Operands, *, reduction: _Reduction) -> Cost | None:
    if reduction.indexed and operands.is_tensor(1):
        return None  # The maximum of two tensors dispatches to an elementwise operator.
    data, outs = operands.tensor(0), operands.tensors(1)
    dtype = data.dtype
    require(dtype is None or dtype.kind != NumberKind.COMPLEX)
    # A form that takes dimensions also takes keepdim after them.
    has_dims = len(operands) - len(outs) > reduction.dims_at + 1
    kept = _kept(operands, data.shape, reduction.dims_at) if has_dims else ()
    if reduction.accumulates:
        widened = INT64 if dtype and dtype.kind < NumberKind.FLOATING else dtype
        dtype = operands.dtype(reduction.dims_at + 2 * has_dims, widened)
    types = [out.dtype for out in outs] or [
        *(output or dtype for output in reduction.outputs),
        *([INT64] if reduction.indexed and has_dims else []),
    ]
    written = [UNSIZED if kept is None else Tensor(kept, each) for each in types]
    return cost_of(reduction.flops * data.elements, [data, *written], data.dtype)


def _kept(operands: Operands, shape: Shape, dims_at: int) -> Shape | None:
    """Return the sizes of the axes that are not reduced. keepdim changes no size in bytes."""
    if operands.call.values and operands.type_name(dims_at) == "":
        return ()
    dim = operands.integer(dims_at)
    dims = operands.integers(dims_at) if dim is None else (dim,)
    if dims is None:
        return None
    if not dims:
        return shape if operands.call.name in ("aten::any", "aten::all") else ()
    rank = max(len(shape), 1)
    require(all(-rank <= dim < rank for dim in dims))
    reduced = {dim % rank for dim in dims}
    return tuple(size for axis, size in enumerate(shape) if axis not in reduced)


def _over_last_axes(operands: Operands, *, flops: int, statistics: int, inputs: int) -> Cost:
    data, weight = operands.tensor(0), operands.optional(2)
    normalised = operands.integers(1) or (weight.shape if weight else data.shape)
    rows = Tensor(data.shape[: -len(normalised)], accumulator(data.dtype))
    moved = [*operands.tensors(0, inputs), data.dense(), *[rows] * statistics]
    return cost_of(flops * data.elements, moved, data.dtype)


def _group_norm(operands: Operands) -> Cost:
    data = operands.tensor(0)
    groups = Tensor((*data.shape[:1], max(operands.integer(6) or 1, 1)), data.dtype)
    moved = [*operands.tensors(0, 3), data.dense(), groups, groups]
    return cost_of(STANDARDISE * data.elements, moved, data.dtype)


def _batch_norm(operands: Operands, *, training: bool | None = None) -> Cost:
    data = operands.tensor(0)
    require(len(data.shape) > 1)
    if training is None:
        # The form without running statistics has the flag in their place.
        training = operands.flag(3 if operands.is_scalar(3) else 5)
    moved = [*operands.tensors(0, 5), data.dense()]
    if training:
        saved = Tensor(data.shape[1:2], accumulator(data.dtype))
        moved += [*operands.tensors(3, 5), saved, saved]
    each = STANDARDISE if training else _APPLY_STATISTICS
    return cost_of(None if training is None else each * data.elements, moved, data.dtype)


def _backward(
    operands: Operands,
    *,
    flops: int,
    reads: tuple[int, ...],
    parameters: tuple[int, ...],
    mask_at: int | None,
) -> Cost:
    """Cost a norm's backward pass. Weight and bias gradients are shaped like `parameters`."""
    data = operands.tensor(1)
    require(operands.tensor(0).shape == data.shape)
    wanted = (True, True, True) if mask_at is None else operands.flags(mask_at)
    if not wanted:
        return cost_of(None, [UNSIZED], data.dtype)
    like = zip(map(operands.optional, (1, *parameters)), wanted, strict=True)
    gradients = [tensor.dense() for tensor, needed in like if tensor and needed]
    each = flops if wanted[0] else _PARAMETER_GRADIENTS
    return cost_of(each * data.elements, [*map(operands.optional, reads), *gradients], data.dtype)


def _softmax(operands: Operands) -> Cost:
    data = operands.tensor(0)
    dtype = data.dtype
    if dtype and dtype.precision == Precision.FP16:
        half_to_float = operands.flag(2)
        dtype = None if half_to_float is None else FP32 if half_to_float else dtype
    return cost_of(SOFTMAX * data.elements, [data, Tensor(data.shape, dtype)], data.dtype)


def _softmax_backward(operands: Operands) -> Cost:
    gradient, output = operands.tensor(0), operands.tensor(1)
    # Old versions pass the input itself where new ones pass its type.
    data = operands.optional(3) or Tensor(output.shape, operands.dtype(3, None))
    moved = [gradient, output, data.dense()]
    return cost_of(_SOFTMAX_GRADIENT * output.elements, moved, gradient.dtype)


_standardise_backward = partial(_backward, flops=2 * STANDARDISE)
_batch_norm_backward = partial(_standardise_backward, reads=(0, 1, 2, 5, 6), parameters=(2, 2))

REDUCTION_MODELS: dict[str, Model] = {
    **{f"aten::({names})": partial(_reduce, reduction=each) for names, each in _REDUCTIONS.items()},
    "aten::native_layer_norm": partial(_over_last_axes, flops=STANDARDISE, statistics=2, inputs=4),
    "aten::_fused_rms_norm": partial(
        _over_last_axes, flops=ROOT_MEAN_SQUARE, statistics=1, inputs=3
    ),
    "aten::native_group_norm": _group_norm,
    r"aten::(\w+_batch_norm|_native_batch_norm_legit(_functional)?)": _batch_norm,
    "aten::_batch_norm_with_update(_functional)?": partial(_batch_norm, training=True),
    "aten::(_batch_norm_no_update|_native_batch_norm_legit_no_training)": partial(
        _batch_norm, training=False
    ),
    "aten::native_layer_norm_backward": partial(
        _standardise_backward, reads=(0, 1, 3, 4, 5), parameters=(5, 6), mask_at=7
    ),
    "aten::_fused_rms_norm_backward": partial(
        _backward, flops=2 * ROOT_MEAN_SQUARE, reads=(0, 1, 3, 4), parameters=(4,), mask_at=5
    ),
    "aten::native_group_norm_backward": partial(
        _standardise_backward, reads=(0, 1, 2, 3, 4), parameters=(4, 4), mask_at=9
    ),
    "aten::(native_)?batch_norm_backward": partial(_batch_norm_backward, mask_at=9),
    r"aten::\w+_batch_norm_backward": partial(_batch_norm_backward, mask_at=None),
    "aten::_(log_)?softmax": _softmax,
    "aten::_(log_)?softmax_backward_data": _softmax_backward,
}
