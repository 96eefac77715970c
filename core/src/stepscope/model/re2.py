"""Rewrites a Python regular expression for RE2, which Arrow runs on whole columns.

The result may match more than the original, and never less. That holds for plain texts, of
printable ASCII: on others the two engines differ about case, classes and line ends.
"""

import re
from functools import lru_cache
from re import _parser  # type: ignore[attr-defined]  # the only parser of exactly this syntax
from typing import Any

NOT_PLAIN = "[^ -~]"

_ANYTHING = ".*"
_LAST_ASCII, _MOST_REPEATS = 127, 1000
_PLACES = {
    **dict.fromkeys(("AT_BEGINNING", "AT_BEGINNING_STRING"), "^"),
    **dict.fromkeys(("AT_END", "AT_END_STRING"), "$"),
    "AT_BOUNDARY": r"\b",
}
_CLASSES = {
    "CATEGORY_DIGIT": r"\d",
    "CATEGORY_NOT_DIGIT": r"\D",
    "CATEGORY_SPACE": r"\s",
    "CATEGORY_NOT_SPACE": r"\S",
    "CATEGORY_WORD": r"\w",
    "CATEGORY_NOT_WORD": r"\W",
}


@lru_cache(1024)
def loosened(pattern: re.Pattern[str]) -> str:
    """Return a pattern for RE2 that is found in each plain text in which this one is."""
    parts = _sequence(_parser.parse(pattern.pattern, pattern.flags))
    return f"(?i){parts}" if pattern.flags & re.IGNORECASE else parts


def _sequence(parts: Any) -> str:
    return "".join(_part(str(kind), value) for kind, value in parts)


def _part(kind: str, value: Any) -> str:
    match kind:
        case "LITERAL":
            return _one_of([(kind, value)])
        case "NOT_LITERAL":
            return _one_of([("NEGATE", None), ("LITERAL", value)])
        case "IN":
            return _one_of(value)
        case "ANY":
            return "."
        case "AT":
            return _PLACES.get(str(value), "")
        case "ASSERT" | "ASSERT_NOT":  # RE2 cannot look ahead or behind
            return ""
        case "BRANCH":
            return f"(?:{'|'.join(map(_sequence, value[1]))})"
        case "SUBPATTERN":
            _, added, removed, parts = value
            case = "i" if added & re.IGNORECASE else "-i" if removed & re.IGNORECASE else ""
            return f"(?{case}:{_sequence(parts)})"
        case "MAX_REPEAT" | "MIN_REPEAT":
            least, most, parts = value
            return f"(?:{_sequence(parts)}){{{least},{most if most <= _MOST_REPEATS else ''}}}"
    return _ANYTHING


def _one_of(members: Any) -> str:
    """Return a class of characters, or any character if a member is not known or not ASCII."""
    written = []
    for kind, value in members:
        match str(kind):
            case "NEGATE":
                written.append("^")
            case "LITERAL" if value <= _LAST_ASCII:
                written.append(rf"\x{value:02x}")
            case "RANGE" if value[1] <= _LAST_ASCII:
                written.append(rf"\x{value[0]:02x}-\x{value[1]:02x}")
            case "CATEGORY" if str(value) in _CLASSES:
                written.append(_CLASSES[str(value)])
            case _:
                return "."
    return f"[{''.join(written)}]"
