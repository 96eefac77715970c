"""A call's recorded inputs, for the cost models. Missing or unfit inputs raise a ValueError."""

from collections.abc import Callable, Iterable
from math import prod
from typing import Any

import attrs

from stepscope.builtin.costs.dtypes import BY_NAME, BY_NUMBER, DType, NumberKind
from stepscope.hooks.declarations import Cost, OperatorCall
from stepscope.support.frozen import frozen

Shape = tuple[int, ...]
# The namespaces of the operators of vLLM, SGLang and AITER.
ENGINES = "(_([a-z]+_)?C|_C_cache_ops|vllm|sgl_kernel|sglang|aiter)"

# PyTorch's own sizes are 64-bit, so anything larger comes from a damaged trace.
_TOO_LARGE = 2**63

_MAX_RANK = 64
# An input that is None has no type. The last three are how traces from 2021 say Scalar.
_SCALAR_TYPES = {"Scalar", "Int", "Double", "Bool"}
_OTHER_TYPES = {"", "None", "ScalarList", "TensorList", "GenericList", "String", "Device"}


@frozen
class Tensor:
    """A tensor's layout. `dtype` is None and `strides` is empty where they were not recorded."""

    shape: Shape
    dtype: DType | None
    strides: Shape = ()

    @property
    def elements(self) -> int:
        return prod(self.shape)

    @property
    def bytes(self) -> int | None:
        """The size of the distinct elements: an expanded or overlapping view repeats some."""
        if self.dtype is None:
            return None
        if not self.strides or not self.elements:
            return self.elements * self.dtype.size
        axes = [axis for axis in zip(self.shape, self.strides, strict=True) if axis[1]]
        span = 1 + sum((size - 1) * stride for size, stride in axes)
        return min(prod(size for size, _ in axes), span) * self.dtype.size

    def dense(self) -> "Tensor":
        """Return a new tensor of this shape and type, as an output or a gradient is."""
        return Tensor(self.shape, self.dtype)

    def first(self, elements: int) -> "Tensor":
        """Return as much of the tensor as has at most this many elements."""
        part = Tensor((elements,), self.dtype)
        return part if (part.bytes or 0) < (self.bytes or 0) else self


# Stands for traffic of unknown size.
UNSIZED = Tensor((), None)


def cost_of(flops: int | None, moved: Iterable[Tensor | None], dtype: DType | None) -> Cost:
    """Return the cost of computing in `dtype` and moving each tensor once. Nones are skipped."""
    sizes = [tensor.bytes for tensor in moved if tensor is not None]
    traffic = None if None in sizes else sum(filter(None, sizes))
    if flops and dtype and dtype.kind == NumberKind.COMPLEX:
        flops = None  # The formulas count operations on real numbers.
    return Cost(_credible(flops), _credible(traffic), dtype.precision if dtype else None)


def require(condition: object) -> None:
    if not condition:
        raise ValueError("the inputs do not fit the operator")


@frozen
class Operands:
    """The inputs of one call, by their position in the operator's schema."""

    call: OperatorCall

    def __len__(self) -> int:
        return len(self.call.shapes)

    def after(self, count: int) -> "Operands":
        """Return the inputs without the first `count`."""
        fields = ("shapes", "types", "values", "strides")
        rest = {field: getattr(self.call, field)[count:] for field in fields}
        return Operands(attrs.evolve(self.call, **rest)) if count else self

    def type_name(self, index: int) -> str | None:
        name = _entry(self.call.types, index)
        return name.removeprefix("struct ") if isinstance(name, str) else None

    def is_tensor(self, index: int) -> bool:
        """Tell whether an input is a tensor. Without recorded types, one with no axes is missed."""
        name = self.type_name(index)
        if name is None:
            return bool(_entry(self.call.shapes, index))
        return name not in _SCALAR_TYPES and name not in _OTHER_TYPES

    def is_scalar(self, index: int) -> bool:
        return self.type_name(index) in _SCALAR_TYPES

    def tensor(self, index: int) -> Tensor:
        name = self.type_name(index)
        require(name is None or self.is_tensor(index))
        shape = _as_shape(_entry(self.call.shapes, index))
        strides = _as_shape(_entry(self.call.strides, index)) if self.call.strides else ()
        # A sparse tensor is recorded with its dense shape and no strides.
        require(not self.call.strides or len(strides) == len(shape))
        return Tensor(shape, BY_NAME.get(name or ""), strides)

    def optional(self, index: int) -> Tensor | None:
        return self.tensor(index) if self.is_tensor(index) else None

    def tensors(self, start: int = 0, stop: int | None = None) -> list[Tensor]:
        """Return those inputs in the range that are tensors."""
        indices = range(len(self))[start:stop]
        return [self.tensor(index) for index in indices if self.is_tensor(index)]

    def out(self, inputs: int) -> Tensor | None:
        """Return the `out=` tensor of an operator that has this many inputs without it."""
        return self.optional(len(self) - 1) if len(self) > inputs else None

    def listed_shapes(self, index: int) -> list[Shape]:
        """Return the shapes in a list of tensors. A long list is recorded as empty."""
        shapes = _entry(self.call.shapes, index)
        require(isinstance(shapes, list | tuple) and shapes)
        return [_as_shape(shape) for shape in shapes]

    def value(self, index: int) -> Any:
        return _entry(self.call.values, index)

    def flag(self, index: int) -> bool | None:
        value = self.value(index)
        return value if isinstance(value, bool) else None

    def integer(self, index: int) -> int | None:
        value = self.value(index)
        return value if type(value) is int else None

    def integers(self, index: int) -> tuple[int, ...] | None:
        return self._list_of(int, index)

    def flags(self, index: int) -> tuple[bool, ...] | None:
        return self._list_of(bool, index)

    def dtype(self, index: int, default: DType | None) -> DType | None:
        """Return the type that an optional ScalarType input asks for."""
        if not self.is_scalar(index):
            return default
        number = self.integer(index)
        return None if number is None else BY_NUMBER.get(number)

    def _list_of(self, kind: type, index: int) -> tuple[Any, ...] | None:
        items = self.value(index)
        if isinstance(items, list | tuple) and all(type(item) is kind for item in items):
            return tuple(items)
        return None


# A model answers None for a form of its operator that only dispatches to others.
Model = Callable[[Operands], Cost | None]


def _credible(count: int | None) -> int | None:
    return count if count is not None and count < _TOO_LARGE else None


def _as_shape(sizes: object) -> Shape:
    if not isinstance(sizes, list | tuple) or len(sizes) > _MAX_RANK:
        raise ValueError("not a list of sizes")
    require(all(type(size) is int and 0 <= size < _TOO_LARGE for size in sizes))
    return tuple(sizes)


def _entry(field: tuple[Any, ...], index: int) -> Any:
    return field[index] if 0 <= index < len(field) else None
