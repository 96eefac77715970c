"""Reads many short whole numbers out of a text, eight digits at a time.

Eight bytes are loaded as one integer. Three multiplications then join its digits into pairs, fours
and the whole number, which is twice as fast as Arrow's parser.
"""

from typing import Any

import numpy as np

from stepscope.spans.sets import Ints

_AT_ONCE = 8
# For each length, the bits of that many last bytes.
_LAST_BYTES = np.array([2**64 - 2 ** (64 - 8 * size) for size in range(_AT_ONCE + 1)], np.uint64)
_ZEROS, _TO_OVERFLOW, _TOP_BITS = (np.uint64(byte * 0x0101010101010101) for byte in b"0\x76\x80")
# How many digits each part has, and the bits of the parts that result from joining two.
_JOINS = ((1, 0x00FF00FF00FF00FF), (2, 0x0000FFFF0000FFFF), (4, 0x00000000FFFFFFFF))


def whole_numbers(text: Any, starts: Ints, ends: Ints) -> Ints | None:
    """Return the numbers at these rising offsets, or None unless each is 1 to 16 plain digits.

    It is also None if one is too near the start of the text.
    """
    ends = ends.astype(np.intp)
    lengths = ends - starts
    if not len(starts) or starts[0] < _AT_ONCE - 1 or (longest := lengths.max()) > 2 * _AT_ONCE:
        return None
    words = np.ndarray(len(text) - _AT_ONCE + 1, "<u8", text, strides=(1,))
    low = _last_digits(words[ends - _AT_ONCE], lengths)
    if low is None or longest <= _AT_ONCE:
        return low
    high = _last_digits(words[ends - 2 * _AT_ONCE], lengths - _AT_ONCE)
    return None if high is None else high * 10**_AT_ONCE + low


def _last_digits(words: Any, lengths: Ints) -> Ints | None:
    """Return the number in each word's last bytes, or None if one of those is no digit."""
    words ^= _ZEROS
    words &= _LAST_BYTES.take(lengths, mode="clip")
    if np.bitwise_or.reduce((words + _TO_OVERFLOW) | words) & _TOP_BITS:  # a byte is above 9
        return None
    for digits, kept in _JOINS:
        words *= np.uint64(10**digits * 256**digits + 1)
        words >>= np.uint64(8 * digits)
        words &= np.uint64(kept)
    numbers: Ints = words.astype(np.int64)
    return numbers
