"""Element types, by the names and the numbers under which the profiler records them."""

from enum import IntEnum, auto

from stepscope.model.vocabulary import Precision
from stepscope.support.frozen import frozen


class NumberKind(IntEnum):
    """The kinds of number, in the order in which mixed inputs are promoted."""

    BOOL = auto()
    INTEGER = auto()
    FLOATING = auto()
    COMPLEX = auto()


@frozen
class DType:
    """An element type. `size` is in bytes, and `packed` is how many numbers one element holds."""

    kind: NumberKind
    size: int
    precision: Precision | None = None
    unsigned: bool = False
    packed: int = 1


BOOL = DType(NumberKind.BOOL, 1)
INT32 = DType(NumberKind.INTEGER, 4)
INT64 = DType(NumberKind.INTEGER, 8)
FP8 = DType(NumberKind.FLOATING, 1, Precision.FP8)
FP4 = DType(NumberKind.FLOATING, 1, Precision.FP4, packed=2)
BF16 = DType(NumberKind.FLOATING, 2, Precision.BF16)
FP32 = DType(NumberKind.FLOATING, 4, Precision.FP32)
FP64 = DType(NumberKind.FLOATING, 8, Precision.FP64)

# The type, its ScalarType number, and its C++ names, which depend on the compiler.
_KNOWN = (
    (DType(NumberKind.INTEGER, 1, unsigned=True), 0, ["unsigned char"]),
    (DType(NumberKind.INTEGER, 1, Precision.INT8), 1, ["signed char"]),
    (DType(NumberKind.INTEGER, 2), 2, ["short int", "short"]),
    (INT32, 3, ["int"]),
    (INT64, 4, ["long int", "long", "long long", "__int64"]),
    (DType(NumberKind.FLOATING, 2, Precision.FP16), 5, ["c10::Half"]),
    (FP32, 6, ["float"]),
    (FP64, 7, ["double"]),
    (DType(NumberKind.COMPLEX, 4), 8, ["c10::complex<c10::Half>"]),
    (DType(NumberKind.COMPLEX, 8), 9, ["c10::complex<float>"]),
    (DType(NumberKind.COMPLEX, 16), 10, ["c10::complex<double>"]),
    (BOOL, 11, ["bool"]),
    (BF16, 15, ["c10::BFloat16"]),
    (FP8, 23, ["c10::Float8_e5m2"]),
    (FP8, 24, ["c10::Float8_e4m3fn"]),
    (FP8, 25, ["c10::Float8_e5m2fnuz"]),
    (FP8, 26, ["c10::Float8_e4m3fnuz"]),
    (DType(NumberKind.INTEGER, 2, unsigned=True), 27, ["short unsigned int", "unsigned short"]),
    (DType(NumberKind.INTEGER, 4, unsigned=True), 28, ["unsigned int"]),
    (DType(NumberKind.INTEGER, 8, unsigned=True), 29, ["long unsigned int", "unsigned long"]),
    (FP8, 44, ["c10::Float8_e8m0fnu"]),
    (FP4, 45, ["c10::Float4_e2m1fn_x2"]),
)
BY_NUMBER = {number: dtype for dtype, number, _ in _KNOWN}
_OF_PYTORCH = {name: dtype for dtype, _, names in _KNOWN for name in names}
_OF_TENSORFLOW = {
    "uint8": 0,
    "int8": 1,
    "int16": 2,
    "int32": 3,
    "int64": 4,
    "half": 5,
    "bfloat16": 15,
}
BY_NAME = _OF_PYTORCH | {name: BY_NUMBER[number] for name, number in _OF_TENSORFLOW.items()}
# A collective's args name the ScalarType, which for most is the C++ name without its namespace.
_SCALAR_TYPES = (
    "Byte Char Short Int Long Half Float Double ComplexHalf ComplexFloat ComplexDouble Bool"
)
BY_SCALAR_TYPE = {
    **{name.removeprefix("c10::"): dtype for name, dtype in _OF_PYTORCH.items()},
    **{name: BY_NUMBER[number] for number, name in enumerate(_SCALAR_TYPES.split())},
    **{name: BY_NUMBER[number] for number, name in enumerate(("UInt16", "UInt32", "UInt64"), 27)},
}


def promoted(first: DType, second: DType) -> DType:
    """Return the type in which PyTorch combines two tensors."""
    low, high = sorted((first, second), key=lambda dtype: (dtype.kind, dtype.size))
    if (low.kind, high.kind) == (NumberKind.FLOATING, NumberKind.COMPLEX):
        return DType(NumberKind.COMPLEX, max(high.size, 2 * low.size))
    if low != high and (low.kind, low.size) == (high.kind, high.size):
        # Neither holds the other, as with the two 16-bit floats.
        return FP32 if high.kind == NumberKind.FLOATING else DType(high.kind, 2 * high.size)
    return high


def accumulator(dtype: DType | None) -> DType | None:
    """Return the type of the statistics that an accelerator keeps of a tensor."""
    return dtype and promoted(dtype, FP32)
