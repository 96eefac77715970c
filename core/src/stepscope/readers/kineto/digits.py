"""Makes JSON texts equal that differ only in digits, unless that can change how they parse."""

import re
from collections.abc import Callable, Iterable

import numpy as np
from numpy.typing import NDArray

# The passes over this many bytes stay in the processor's cache.
_STRIP_BYTES = 2**17
_NINES = np.full(_STRIP_BYTES, 9, np.uint8)
_POINT = np.uint8(ord(".") - ord("0") + 256)
_ALIKE = bytes.maketrans(b"123456789E", b"000000000e")
_EXPONENT = re.compile(rb'[-:\[,"\s][0.]+e\+?000')


def blanked(text: bytes) -> NDArray[np.uint8]:
    """Return a code for each byte, which all digits share but a leading zero: JSON forbids it."""
    content = np.frombuffer(text, np.uint8)
    codes = np.empty_like(content)
    for first in range(0, len(content), _STRIP_BYTES):
        last, lead = first + _STRIP_BYTES, min(first, 1)
        around = content[first - lead : last + 1] - np.uint8(ord("0"))
        own = codes[first:last]
        np.maximum(around[lead : lead + len(own)], _NINES[: len(own)], out=own)
        is_digit = around < 10
        leads = around[1:-1] == 0
        leads &= is_digit[2:]
        np.greater(leads, is_digit[:-2], out=leads)
        leads &= around[:-2] != _POINT
        if leads.any():
            codes[np.flatnonzero(leads) + (first - lead + 1)] = 0
    return codes


def where_they_matter(keys: Iterable[str]) -> Callable[[bytes], bool]:
    """Return a test of whether other digits could break an escape in a text, take a number out of
    range, or spell one of these keys."""
    with_digits = [f'"{key}"'.encode() for key in keys if re.search("[0-9]", key)]
    signs = [b"\\u", b"0" * 200, *(key.translate(_ALIKE) for key in with_digits)]

    def matter(text: bytes) -> bool:
        alike = text.translate(_ALIKE)
        # The addresses in the names of Python frames also look like exponents.
        has_exponent = (b"0e000" in alike or b"0e+000" in alike) and _EXPONENT.search(alike)
        return bool(has_exponent) or any(map(alike.__contains__, signs))

    return matter
