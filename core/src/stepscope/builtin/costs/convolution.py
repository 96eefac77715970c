"""Convolutions. At each position of the kernel, each weight does one multiply-add."""

from functools import partial
from math import prod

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

# The order of the settings that follow the tensors.
_GENERAL = ("stride", "padding", "dilation", "transposed", "output_padding", "groups")
_BACKEND = ("padding", "stride", "dilation", "groups")
_BACKEND_TRANSPOSED = ("padding", "output_padding", "stride", "dilation", "groups")
_BACKEND_FUSED = ("stride", "padding", "dilation", "groups")


@frozen
class _Geometry:
    """A convolution's settings, such as its stride, looked up by name among its inputs."""

    operands: Operands
    positions: dict[str, int]

    def per_axis(self, name: str, axes: int) -> Shape:
        values = self.operands.integers(self.positions[name]) or ()
        require(len(values) in (1, axes) and min(values) >= (name in ("stride", "dilation")))
        return values if len(values) == axes else values * axes

    def transposed(self) -> bool:
        if "transposed" not in self.positions:
            return "output_padding" in self.positions
        transposed = self.operands.flag(self.positions["transposed"])
        require(transposed is not None)
        return bool(transposed)

    def output_shape(self, image: Shape, weight: Shape) -> Shape:
        batch, channels, *sizes = image
        groups = self.operands.integer(self.positions["groups"]) or 0
        transposed = self.transposed()
        require(groups > 0 and channels == (weight[0] if transposed else weight[1] * groups))
        stride, padding, dilation = (
            self.per_axis(name, len(sizes)) for name in ("stride", "padding", "dilation")
        )
        extra = self.per_axis("output_padding", len(sizes)) if transposed else ()
        output = [batch, weight[1] * groups if transposed else weight[0]]
        for axis, size in enumerate(sizes):
            reach = dilation[axis] * (weight[2 + axis] - 1) + 1 - 2 * padding[axis]
            if transposed:
                output.append((size - 1) * stride[axis] + reach + extra[axis])
            else:
                output.append((size - reach) // stride[axis] + 1)
        require(min(output) >= 0)
        return tuple(output)


def _one_pass(narrow_side: Shape, weight: Shape) -> int:
    """Return the FLOPs of one pass. `narrow_side` is the output, or the input if transposed."""
    require(len(narrow_side) == len(weight) > 2 and narrow_side[1] == weight[0])
    return 2 * narrow_side[0] * prod(narrow_side[2:]) * prod(weight)


def _forward(operands: Operands, *, order: tuple[str, ...]) -> Cost:
    image, weight = operands.tensor(0), operands.tensor(1)
    require(len(image.shape) == len(weight.shape) > 2)
    lists = [index for index in range(len(operands)) if operands.integers(index) is not None]
    if not lists:
        return cost_of(None, [UNSIZED], image.dtype)
    settings = _Geometry(operands, {name: lists[0] + place for place, name in enumerate(order)})
    output = Tensor(settings.output_shape(image.shape, weight.shape), image.dtype)
    flops = _one_pass((image if settings.transposed() else output).shape, weight.shape)
    return cost_of(flops, [*operands.tensors(0, lists[0]), output], image.dtype)


def _gradients(
    gradient: Tensor, image: Tensor, weight: Tensor, transposed: bool, wanted: tuple[bool, ...]
) -> Cost:
    require(len(gradient.shape) == len(image.shape))
    of_image, of_weight, *of_bias = wanted
    flops = _one_pass((image if transposed else gradient).shape, weight.shape)
    moved = [gradient]
    if of_image:
        moved += [weight, image.dense()]
    if of_weight:
        moved += [image, weight.dense()]
    if any(of_bias):
        moved.append(Tensor(gradient.shape[1:2], weight.dtype))
    return cost_of(flops * (of_image + of_weight), moved, gradient.dtype)


def _backward(operands: Operands, *, transposed_at: int) -> Cost:
    gradient, image, weight = map(operands.tensor, range(3))
    transposed, wanted = operands.flag(transposed_at), operands.flags(transposed_at + 3)
    if transposed is None or wanted is None:
        return cost_of(None, [UNSIZED], gradient.dtype)
    return _gradients(gradient, image, weight, transposed, wanted)


def _backend_backward(operands: Operands) -> Cost | None:
    wanted = operands.flags(len(operands) - 1)
    if wanted is None:
        return None  # It calls an operator for each gradient that is wanted, so ask those.
    image, gradient, weight = map(operands.tensor, range(3))
    return _gradients(gradient, image, weight, "transpose" in operands.call.name, wanted)


# These operators were removed before the profiler recorded lists. A list gives the size of their
# result, so their traffic is unknown.
def _input_gradient(operands: Operands) -> Cost:
    gradient, weight = operands.tensor(1), operands.tensor(2)
    return cost_of(_one_pass(gradient.shape, weight.shape), [UNSIZED], gradient.dtype)


def _unsized_gradient(operands: Operands) -> Cost:
    return cost_of(None, [UNSIZED], operands.tensor(1).dtype)


CONVOLUTION_MODELS: dict[str, Model] = {
    "aten::(_?convolution|convolution_overrideable)": partial(_forward, order=_GENERAL),
    r"aten::\w+_convolution": partial(_forward, order=_BACKEND),
    r"aten::\w+_convolution_transpose": partial(_forward, order=_BACKEND_TRANSPOSED),
    r"aten::\w+_convolution(_add)?_relu": partial(_forward, order=_BACKEND_FUSED),
    "aten::convolution_backward": partial(_backward, transposed_at=7),
    "aten::convolution_backward_overrideable": partial(_backward, transposed_at=6),
    r"aten::\w+_convolution(_transpose)?_backward": _backend_backward,
    r"aten::\w+_convolution_backward_input": _input_gradient,
    r"aten::\w+_convolution(_transpose)?_backward_(input|weights?)": _unsized_gradient,
}
