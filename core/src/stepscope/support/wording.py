"""Makes numbers and names easy to read."""

import re
from collections.abc import Collection, Iterable
from itertools import islice

_NOISE = re.compile(
    r"(?:^|(?<=-> ))void |^std::enable_if<.*?>::type |\(anonymous namespace\)::|<unnamed>::|"
    r"\bat::native::|\bc10::|\bbinary_internal::"
)
# Control characters, and those that reorder or break a line.
_UNPRINTABLE = re.compile(
    "[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)
LISTED = 8
_UNITS = ((10**9, "s"), (10**6, "ms"), (10**3, "us"))


def printable(text: object) -> str:
    """Show control characters as escapes."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], str(text))


def encodable(text: object) -> str:
    """Escape the bytes of a file's name that are not UTF-8, which a table cannot hold."""
    return str(text).encode(errors="backslashreplace").decode()


def shortened(name: str, width: int) -> str:
    short = printable(short_name(name))
    return short if len(short) <= width else f"{short[: width - 1]}…"


def short_name(name: str) -> str:
    """Drop the parts of a C++ name that never tell two kernels apart."""
    return _NOISE.sub("", name)


def time_unit(time_ns: float) -> tuple[int, str]:
    """Return the nanoseconds in the unit that suits this time, and its name."""
    return next((one for one in _UNITS if abs(time_ns) >= one[0] * 0.9995), (1, "ns"))


def duration(time_ns: float) -> str:
    unit_ns, unit = time_unit(time_ns)
    if unit_ns == 1:
        return f"{time_ns:.0f} ns" if time_ns else "0"
    return f"{time_ns / unit_ns:,.{_decimals(time_ns / unit_ns)}f} {unit}"


def size(count: float) -> str:
    """Show bytes in powers of 1,000, as bandwidth is."""
    return _scaled(count, "B")


def flops(count: float) -> str:
    return _scaled(count, "FLOP")


def size_unit(count: float, unit: str = "B") -> tuple[int, str]:
    """Return the power of 1,000 that suits this count, and the unit with its prefix."""
    for power, prefix in zip(range(15, 0, -3), "PTGMk", strict=True):
        if abs(count) / 10**power >= 0.9995:
            return 10**power, prefix + unit
    return 1, unit


def _scaled(count: float, unit: str) -> str:
    scale, unit = size_unit(count, unit)
    if scale == 1:
        return f"{count:.0f} {unit}" if count else "0"
    return f"{count / scale:,.{_decimals(count / scale)}f} {unit}"


def _decimals(value: float) -> int:
    return 2 if abs(value) < 9.995 else 1 if abs(value) < 99.95 else 0


def percent(part: float, whole: float = 1) -> str:
    if not whole:
        return "-"
    return "<0.1%" if 0 < part / whole < 0.0005 else f"{part / whole:.1%}"


def amount(count: float) -> str:
    """Show a count. That of a mean step may have a fraction."""
    if count == round(count) or abs(count) >= 100:
        return f"{round(count):,}"
    return f"{count:.{3 if abs(count) >= 1 else 2}g}"


def counted(count: float, noun: str) -> str:
    return f"{amount(count)} {noun}{'' if count == 1 else 's'}"


def joined(items: Iterable[str]) -> str:
    """Join one or more items as a sentence does: "a, b and c"."""
    *others, last = items
    return f"{', '.join(others)} and {last}" if others else last


def listed(items: Iterable[str], between: str = "; ") -> str:
    """Join the first LISTED items, and add "and more" if there are others."""
    first = list(islice(items, LISTED + 1))
    return between.join([*first[:LISTED], "and more"] if len(first) > LISTED else first)


def numbers_in_words(numbers: Collection[int]) -> str:
    ordered = sorted(numbers)
    if len(ordered) > 2 and ordered[-1] - ordered[0] == len(ordered) - 1:
        return f"{ordered[0]} to {ordered[-1]}"
    return ", ".join(map(str, ordered[:16])) + (", ..." if len(ordered) > 16 else "") or "none"
