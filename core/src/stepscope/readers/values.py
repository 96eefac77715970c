"""Numbers, ids and categories, in whichever way a file spells them."""

import re

ABSENT = -(2**63)
_PRIME = 2**61 - 1

_OLD_CATEGORIES = {
    "operator": "cpu_op",
    "user": "user_annotation",
    "memcpy": "gpu_memcpy",
    "memset": "gpu_memset",
}
_NUMBER = re.compile(r"(?:stream )?(-?\d{1,40})(?:\.0)?")


def as_int64(value: object) -> int:
    """Read a number in any spelling. Unsigned 64-bit ids wrap around, and larger ones are
    hashed, so that ids stay distinct."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if value == ABSENT:
        return ABSENT
    try:
        number = value if isinstance(value, int) else int(str(value), 0)
    except ValueError:
        return ABSENT
    if -(2**63) < number < 2**64 and number != 2**63:
        return (number + 2**63) % 2**64 - 2**63
    return -(2**62) - number % _PRIME


def whole_number(value: object) -> int | None:
    """Return a count, a rank or a time. None of them is negative, or needs over 62 bits."""
    text = str(value)
    return int(text) if text.isdecimal() and len(text) < 20 and int(text) < 2**62 else None


def current_category(category: str) -> str:
    return _OLD_CATEGORIES.get(category.lower(), category.lower())


def identifier(label: object) -> int | str:
    """Before 2022 one thread was 7 in some events, and "7" or "stream 7" in others."""
    text = "" if label is None else str(label)
    return int(number[1]) if (number := _NUMBER.fullmatch(text)) else text
