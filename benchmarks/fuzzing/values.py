"""Changes that know no format: odd values, and damage to bytes."""

import math
import re
from random import Random

_EDGES = (7, 8, 15, 16, 24, 31, 32, 43, 53, 61, 62, 63)
_TEXTS = (
    *("", " ", "0", "-1", "1.5", "nan", "null", "0x", "²", "٣", "\0", "\n", "\x1b[2J", "é😀"),
    *("[", "[]", "[[]]", "{}", "[[1, 2], [-3]]", '["a", null]', "(", "a(", "::", "/", "%s{0}"),
    *("9" * 30, "9" * 5000, "[" * 3000, "a" * 20_000, "a/" * 300, "ProfilerStep#1", "kernel"),
)


def odd_number(chance: Random, old: object = 0) -> int:
    """Return a number that fits 64 bits."""
    near = old if isinstance(old, int) else 0
    edge = 2 ** chance.choice(_EDGES) - chance.randrange(2)
    number = chance.choice([0, 1, -1, chance.randrange(10), edge, -edge, near + 1, near * 1000])
    return max(-(2**63), min(number, 2**63 - 1))


def odd_text(chance: Random, old: str = "") -> str:
    way, odd = chance.randrange(4), chance.choice(_TEXTS)
    if way < 2 and (numbers := list(re.finditer(r"\d+", old))):
        found = chance.choice(numbers)
        number = chance.choice([str(odd_number(chance)), "9" * 30, "9" * 5000, odd])
        return old[: found.start()] + number + old[found.end() :]
    at = chance.randint(0, len(old))
    return chance.choice([odd, odd, old[:at], old[:at] + odd + old[at:]])


def odd_scalar(chance: Random, old: object) -> object:
    """More often than not, the value keeps its type."""
    if chance.random() < 0.6 and isinstance(old, str | int | float):
        return odd_text(chance, old) if isinstance(old, str) else odd_number(chance, old)
    floats = [0.5, -0.5, 1e15, 1e19, 1e308, -1e308, 1e-320, math.inf, math.nan]
    return chance.choice([None, odd_number(chance), odd_text(chance), chance.choice(floats)])


def damage_bytes(content: bytes, chance: Random) -> bytes:
    for _ in range(chance.choice([1, 1, 2, 5])):
        at, other = (chance.randint(0, len(content)) for _ in range(2))
        size = chance.choice([1, 2, 8, 64, 1000])
        before, after = content[:at], content[at:]
        flipped = bytes(byte ^ 1 << chance.randrange(8) for byte in after[:1])
        content = before + chance.choice(
            [
                b"",
                flipped + after[1:],
                flipped + after[1:],
                chance.randbytes(size) + after[size:],
                chance.choice([b"\0", b"\xff", b'"', b"\\", b"[", b"{", b"9"]) * size + after,
                after[size:],
                content[other : other + size] + after[size:],
                content[other:],
                after[:size] * chance.choice([2, 50]) + after,
            ]
        )
    return content
