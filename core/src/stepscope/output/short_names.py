"""Shortens long names so that each keeps what tells it from its neighbours.

Cutting off the end will not do: the kernels of one library often differ only there.
"""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from os.path import commonprefix

from rich.cells import cell_len

_WORD = re.compile(r"[A-Z]+\d*(?![a-z])|[A-Z]?[a-z][a-z\d]*|\d[a-z\d]*")
_IDENTIFIER = re.compile(r"\w+")
# These bound the time for a table of any size.
_RIVALS, _SEARCHED = 32, 1000
_LEAST_HEAD, _LEAST_WORD, _AT_A_DIFFERENCE, _MORE_WORDS = 5, 3, 6, 3

_Piece = tuple[int, int]


def told_apart(
    names: Iterable[str], neighbours: Iterable[str], width: int, mark: str
) -> dict[str, str]:
    """Return a distinct label of at most `width` cells for each name, with `mark` at each cut."""
    wanted = dict.fromkeys(names)
    known = sorted({*wanted, *neighbours})
    labels, taken = {}, Counter(name for name in wanted if cell_len(name) <= width)
    for name in wanted:
        if cell_len(name) <= width:
            labels[name] = name
            continue
        room = width if cell_len(name) <= len(name) else width // 2
        rivals = _rivals(name, known, room // 3)
        label = _label(name, rivals, room, mark)
        taken[label] += 1
        if taken[label] > 1:
            number = f" #{taken[label]}"
            label = _label(name, rivals, room - len(number), mark) + number
        labels[name] = label
    return labels


def _rivals(name: str, known: list[str], alike: int) -> list[str]:
    """Return the nearest names that begin as this one does."""
    at = bisect_left(known, name)
    near = known[max(at - _RIVALS, 0) : at + _RIVALS + 1]
    return [one for one in near if one != name and one.startswith(name[:alike])]


def _label(name: str, rivals: list[str], width: int, mark: str) -> str:
    """Keep the name's start and its telling words, and then as much around them as fits."""
    pieces = [(0, min(_LEAST_HEAD, width - len(mark)))]

    def keep(start: int, end: int) -> bool:
        if fits := len(_joined(name, [*pieces, (start, end)], mark)) <= width:
            pieces.append((start, end))
        return fits

    def grown(start: int, end: int, limit: int) -> int:
        """Lengthen a piece while it fits, and return its end."""
        count = len(pieces)
        while end < limit and keep(start, end + 1):
            end += 1
            del pieces[count:-1]  # the shorter one, which this covers
        return end

    telling = [piece for piece in _telling(name, rivals, width // 2) if keep(*piece)]
    first, *others = [one.span() for one in _IDENTIFIER.finditer(name[:_SEARCHED])] or [(0, 0)]
    # A word says more within its identifier, as "Gelu" does in "GeluBackwardKernel".
    keep(0, min(first[1], width // 3))
    ends = [one.end() for one in _WORD.finditer(name[:_SEARCHED])] or [0]
    within = [(one, end) for start, end in telling for one in others if one[0] <= start < one[1]]
    for more_words in range(_MORE_WORDS + 1):
        for (start, last), end in within:
            keep(start, min(ends[min(bisect_left(ends, end) + more_words, len(ends) - 1)], last))
    head, last = _LEAST_HEAD, max((end for _, end in telling), default=0)
    head = grown(0, head, first[1])
    grown(max(last, head), max(last, head), len(name))
    grown(0, head, len(name))
    return _joined(name, pieces, mark)


def _telling(name: str, rivals: list[str], longest: int) -> list[_Piece]:
    """Return few pieces of the name, such that each rival lacks one. The most telling is first."""
    found, words = [], _words(name)
    while rivals:
        had = Counter(word for one in rivals for word in _words(one).keys() & words.keys())
        fitting = (one for one in words if had[one] < len(rivals) and len(one) <= longest)
        if word := min(fitting, key=lambda one: (_says_little(one), had[one]), default=None):
            found.append(words[word])
            rivals = [one for one in rivals if word in _words(one)]
        else:
            at = max(_alike_for(name, one) for one in rivals)
            start = min(at, len(name) - _AT_A_DIFFERENCE // 2)
            around = (one for one in words.values() if one[0] <= at < one[1] <= one[0] + longest)
            found.append(next(around, (start, min(start + _AT_A_DIFFERENCE, len(name)))))
            rivals = [one for one in rivals if _alike_for(name, one) < at]
    return found


def _alike_for(name: str, other: str) -> int:
    return len(commonprefix([name, other]))  # noqa: RUF071


def _says_little(word: str) -> bool:
    return len(word) < _LEAST_WORD or word.isdecimal()


@lru_cache(4 * _RIVALS)
def _words(name: str) -> dict[str, _Piece]:
    """Return where each word first stands, in that order."""
    found: dict[str, _Piece] = {}
    for word in _WORD.finditer(name[:_SEARCHED]):
        found.setdefault(word[0], word.span())
    return found


def _joined(name: str, pieces: list[_Piece], mark: str) -> str:
    text, done = "", 0
    for start, end in sorted([*pieces, (len(name), len(name))]):
        if start - done > len(mark):
            text, done = text + mark, start
        text, done = text + name[done:end], max(done, end)
    return text
