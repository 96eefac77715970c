"""Repairs a JSON object whose writer pasted unescaped text between quotes.

The end of such a string is ambiguous. The parser tries each quote that could end it, the likeliest
first, and backtracks if the rest does not parse. Text is Latin-1: one character for each byte.
"""

import json
import math
import operator
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from stepscope.support.deferred_regex import deferred
from stepscope.support.frozen import frozen

PHASE = deferred(r'"ph"\s*:\s*"\w"')

_SPACE_AND_COMMAS = deferred(r"[ \t\r\n,]*")
_KEY = deferred(r'"([^"]*)"\s*:\s*')
_STRING = deferred(r'"(?:[^"\\]++|\\.)*+"', re.DOTALL)
_BARE = deferred(r'[^",:{}\[\]]*')
_LITERAL = deferred(r"true|false|null|(-?(?:0|[1-9]\d{0,300})(?:\.\d+)?(?:[eE][-+]?\d+)?)")
_MARKS = deferred(r'["{}\[\]]')
_AFTER_STRING = {
    "{": deferred(r'\s*(?:,[\s,]*"([^"]*)"\s*:|[\s,]*\})'),
    "[": deferred(r'\s*(?:,\s*["\[{\w-]|[\s,]*\])'),
}
_VALID_ESCAPES = deferred(r'(?:[^"\\]++|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*+')
_SURROGATE = deferred("[\ud800-\udfff]")
_PATH_READ_AS_ESCAPES = deferred(r"[\w.:-]*+(?:[\b\f\n\r\t][\w.-]*+)++(?<=\.py)\(\d+\): ")
_AS_WRITTEN = str.maketrans({"\b": r"\b", "\f": r"\f", "\n": r"\n", "\r": r"\r", "\t": r"\t"})
_CLOSER = {"{": "}", "[": "]"}
_MOST_STEPS = 200_000
_DEEPEST = 100


@frozen
class Form:
    """The rules that a repaired object must meet. A string is best followed by a `known` key.

    The profiler writes the values of `plain` keys, so they are present and hold no quote. A `vital`
    key may occur inside a string only if the object has it too. `end` must match after the object,
    or the stricter `sure_end` if a string has unbalanced brackets.
    """

    known: frozenset[str]
    plain: frozenset[str]
    vital: re.Pattern[str]
    end: re.Pattern[str]
    sure_end: re.Pattern[str]


def repair(text: str, start: int, form: Form) -> tuple[bytes, int] | None:
    """Return the object at `start` as valid UTF-8 JSON, and its end. None if it is past repair."""
    return _Search(text, form).run(start) if text.startswith("{", start) else None


def with_paths_restored(names: list[str]) -> tuple[list[str], list[bool]]:
    """Undo the escapes that a Windows path makes by chance, as `lib\\nn\\functional.py` does.

    That is valid JSON, so no parser can tell. Also return which names changed.
    """
    restored = [
        name.translate(_AS_WRITTEN) if _PATH_READ_AS_ESCAPES.match(name) else name for name in names
    ]
    return restored, list(map(operator.is_not, restored, names))


class _Place(NamedTuple):
    """The parser's state before a member. `written` is the output as a linked list, last first."""

    at: int
    opened: str
    keys: frozenset[str]
    swallowed: frozenset[str]
    is_doubtful: bool
    written: tuple[Any, ...]


class _Search:
    def __init__(self, text: str, form: Form) -> None:
        self._text, self._form = text, form
        self._steps = _MOST_STEPS

    def run(self, start: int) -> tuple[bytes, int] | None:
        choices = [iter([_Place(start + 1, "{", frozenset(), frozenset(), False, ("{", ()))])]
        tried = set()
        while choices and self._steps > 0:
            self._steps -= 1
            if (place := next(choices[-1], None)) is None:
                choices.pop()
            elif not place.opened:
                end = self._form.sure_end if place.is_doubtful else self._form.end
                if place.swallowed <= place.keys and end.match(self._text, place.at):
                    return _joined(place.written), place.at
            elif place[:-1] not in tried:
                tried.add(place[:-1])
                choices.append(self._past_member(place))
        return None

    def _past_member(self, place: _Place) -> Iterator[_Place]:
        """Yield each possible state after the next member or closing bracket."""
        text, (at, opened, keys, swallowed, doubt, written) = self._text, place
        gap_end = _end_of(_SPACE_AND_COMMAS, text, at)
        if text.startswith(_CLOSER[opened[-1]], gap_end):
            yield _Place(gap_end + 1, opened[:-1], keys, swallowed, doubt, (text[gap_end], written))
            return
        if "," not in text[at:gap_end] and text[at - 1] not in "{[":
            return
        at, own = gap_end, None
        prefix = "" if written[0] in ("{", "[") else ","
        if opened[-1] == "{":
            if not (key := _KEY.match(text, at)) or (opened == "{" and key[1] in keys):
                return
            if opened == "{":
                own, keys = key[1], keys | {key[1]}
            at, prefix = key.end(), f"{prefix}{_as_json(key[1])}:"
        if text.startswith(("{", "["), at):
            if len(opened) < _DEEPEST:
                written = (text[at], (prefix, written))
                yield _Place(at + 1, opened + text[at], keys, swallowed, doubt, written)
        elif text.startswith('"', at):
            for end, is_unbalanced in self._string_ends(at, opened, own):
                content = text[at + 1 : end - 1]
                within = swallowed.union(self._form.vital.findall(content))
                longer = (prefix + _as_json(content), written)
                yield _Place(end, opened, keys, within, doubt or is_unbalanced, longer)
        else:
            end = _end_of(_BARE, text, at)
            value = _literal(text[at:end].strip())
            if value is None and own in self._form.plain:
                return
            if value is not None or opened[-1] == "[":
                written = (prefix + (value or "null"), written)
            yield _Place(end, opened, keys, swallowed, doubt, written)

    def _string_ends(self, start: int, opened: str, own: str | None) -> Iterator[tuple[int, bool]]:
        """Yield a string's possible ends, the likeliest first, and whether each is unbalanced."""
        text, after = self._text, _AFTER_STRING[opened[-1]]
        proper = _STRING.match(text, start)
        if proper and after.match(text, proper.end()):
            yield proper.end(), False
        if own in self._form.plain:
            return
        depth, lowest, phases, doubtful = 0, 0, 0, []
        for mark in _MARKS.finditer(text, start + 1):
            self._steps -= 1
            if mark[0] != '"':
                depth += 1 if mark[0] in "{[" else -1
                lowest = min(lowest, depth)
            elif follows := after.match(text, mark.end()):
                is_balanced = depth == lowest == 0
                # A name may quote a whole event. A "ph" in unbalanced text is the next event's.
                if is_balanced or not phases:
                    doubt = (not is_balanced) + 2 * self._is_odd_key(follows, own)
                    if doubt:
                        doubtful.append((doubt, mark.end(), not is_balanced))
                    else:
                        yield mark.end(), False
            phases += bool(PHASE.match(text, mark.start()))
            if phases > 1 or (phases and lowest < 0) or self._steps <= 0:
                break
        yield from (one[1:] for one in sorted(doubtful))

    def _is_odd_key(self, follows: re.Match[str], own: str | None) -> bool:
        return own is not None and follows[1] not in self._form.known


def _end_of(anything: re.Pattern[str], text: str, at: int) -> int:
    return found.end() if (found := anything.match(text, at)) else at


def _literal(word: str) -> str | None:
    literal = _LITERAL.fullmatch(word)
    return word if literal and not (literal[1] and math.isinf(float(word))) else None


def _as_json(content: str) -> str:
    """Return a JSON string. If one quote or backslash is unescaped, all are literal text."""
    content = content.encode("latin-1").decode(errors="replace")
    if "\\" in content and _VALID_ESCAPES.fullmatch(content):
        content = _SURROGATE.sub("\ufffd", json.loads(f'"{content}"', strict=False))
    return json.dumps(content)


def _joined(written: tuple[Any, ...]) -> bytes:
    pieces = []
    while written:
        piece, written = written
        pieces.append(piece)
    return "".join(reversed(pieces)).encode()
