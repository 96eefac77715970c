"""Makes numbers and names easy to read."""

import re

_NOISE = re.compile(
    r"(?:^|(?<=-> ))void |^std::enable_if<.*?>::type |\(anonymous namespace\)::|<unnamed>::|"
    r"\bat::native::|\bc10::|\bbinary_internal::"
)
_UNITS = ((10**9, "s"), (10**6, "ms"), (10**3, "us"))


def short_name(name: str) -> str:
    """Drop the parts of a C++ name that never tell two kernels apart."""
    return _NOISE.sub("", name)


def duration(time_ns: float) -> str:
    for unit_ns, unit in _UNITS:
        if abs(time_ns) >= unit_ns * 0.9995:
            value = time_ns / unit_ns
            return f"{value:,.{_decimals(value)}f} {unit}"
    return f"{time_ns:.0f} ns" if time_ns else "0"


def size(count: float) -> str:
    """Show bytes in powers of 1,000, as bandwidth is."""
    return _scaled(count, "B")


def flops(count: float) -> str:
    return _scaled(count, "FLOP")


def _scaled(count: float, unit: str) -> str:
    for power, prefix in zip(range(15, 0, -3), "PTGMk", strict=True):
        if abs(value := count / 10**power) >= 0.9995:
            return f"{value:,.{_decimals(value)}f} {prefix}{unit}"
    return f"{count:.0f} {unit}" if count else "0"


def _decimals(value: float) -> int:
    return 2 if abs(value) < 9.995 else 1 if abs(value) < 99.95 else 0


def percent(part: float, whole: float = 1) -> str:
    if not whole:
        return "-"
    return "<0.1%" if 0 < part / whole < 0.0005 else f"{part / whole:.1%}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
