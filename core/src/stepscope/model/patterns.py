"""Finds which of several regular expressions is the first to match each name.

Python's `re` decides every answer. It is spared most of the work in two ways. Ranks share their
names, so a process remembers its answers. Where the names are too many for that, Arrow's RE2 first
rules out those that cannot match.
"""

import re
import weakref
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property, lru_cache
from itertools import compress, count
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from stepscope.model.re2 import NOT_PLAIN, loosened
from stepscope.spans.sets import Ints, Mask

NO_MATCH = -1
_MOST_REMEMBERED = 8192
_AT_ONCE = 8
_SEEN: dict[str, str] = {}


class Names:
    """An array of texts to search in, and what has been found in them."""

    def __init__(self, texts: Any) -> None:
        self.are_few = len(texts) <= _MOST_REMEMBERED
        stays_in_arrow = not self.are_few and isinstance(texts, pd.arrays.ArrowExtensionArray)
        self.texts = texts if stays_in_arrow else np.asarray(texts, object)
        self.matches: dict[Patterns, tuple[Ints, Ints]] = {}

    def __getitem__(self, position: int) -> str:
        text: str = self.texts[position]
        return text

    def take(self, positions: Ints) -> "Names":
        return Names(self.texts[positions])

    @cached_property
    def listed(self) -> list[str]:
        """The texts, as the objects that earlier ranks had. Those compare without being read."""
        if len(_SEEN) > _MOST_REMEMBERED:
            _SEEN.clear()
        texts = self.texts.tolist()
        return [*map(_SEEN.setdefault, texts, texts)]

    @cached_property
    def _arrow(self) -> Any:
        return pa.array(self.texts, pa.large_string())

    @cached_property
    def _is_unusual(self) -> Mask:
        return _found_by_re2(self._arrow, NOT_PLAIN)

    def may_match(self, patterns: Iterable[re.Pattern[str]]) -> Mask:
        """Return False for names in which none of the patterns can be found."""
        any_of_them = "|".join(f"(?:{loosened(pattern)})" for pattern in patterns)
        try:
            return _found_by_re2(self._arrow, any_of_them) | self._is_unusual
        except (pa.ArrowInvalid, UnicodeEncodeError):  # too large for RE2; a lone surrogate
            return np.ones(len(self.texts), bool)

    def matching(self, pattern: re.Pattern[str], among: Mask) -> Ints:
        """Return the positions, of those in `among`, at which the pattern is found."""
        asked = np.flatnonzero(among)
        texts = np.asarray(self.texts[asked], object).tolist()
        return asked[np.fromiter(compress(count(), map(pattern.search, texts)), np.int64)]


def _found_by_re2(texts: Any, pattern: str) -> Mask:
    return np.asarray(pc.match_substring_regex(texts, pattern), bool)


_NAMES_BY_INDEX: dict[int, Names] = {}


def names_of(categories: pd.Index) -> Names:
    """Return a column's categories as `Names`. The tables taken from one trace share theirs."""
    if (names := _NAMES_BY_INDEX.get(key := id(categories))) is None:
        names = _NAMES_BY_INDEX[key] = Names(categories.array)
        weakref.finalize(categories, _NAMES_BY_INDEX.pop, key, None)
    return names


class Patterns:
    """Regular expressions in order. They are compiled when they are first needed."""

    def __init__(self, patterns: Iterable[str | re.Pattern[str]]) -> None:
        self._given = tuple(patterns)
        self._first: dict[str, int] = {}

    @classmethod
    @lru_cache(1024)
    def shared(cls, patterns: tuple[str | re.Pattern[str], ...]) -> Self:
        """Return this process's instance for these patterns, with the answers that it has given."""
        return cls(patterns)

    @cached_property
    def compiled(self) -> list[re.Pattern[str]]:
        return [re.compile(pattern) for pattern in self._given]

    def first_in(self, text: str) -> int:
        """Return the position of the first pattern that is found in the text, or NO_MATCH."""
        if (first := self._first.get(text)) is None:
            found = (at for at, pattern in enumerate(self.compiled) if pattern.search(text))
            self._remember({text: (first := next(found, NO_MATCH))})
        return first

    def matches(self, names: Names) -> tuple[Ints, Ints]:
        """Return the positions of the names that match, and of the first pattern for each."""
        if self not in names.matches:
            first = self._of_few(names.listed) if names.are_few else self._of_many(names)
            matched = (first != NO_MATCH).nonzero()[0]
            names.matches[self] = matched, first[matched]
        return names.matches[self]

    def _of_few(self, texts: list[str]) -> Ints:
        with suppress(KeyError):
            return np.fromiter(map(self._first.__getitem__, texts), np.int32, len(texts))
        first = list(map(self._first.get, texts))
        new = [text for text, known in zip(texts, first, strict=True) if known is None]
        learnt = dict.fromkeys(new, NO_MATCH)
        for at, pattern in enumerate(self.compiled):
            if found := dict.fromkeys(filter(pattern.search, new), at):
                learnt |= found
                new = [text for text in new if text not in found]
        self._remember(learnt)
        return np.array([*map(learnt.get, texts, first)], np.int32)

    def _of_many(self, names: Names) -> Ints:
        first = np.full(len(names.texts), NO_MATCH, np.int32)
        # One pass for several patterns rules out most names. More would overflow RE2's automaton.
        for start in range(0, len(self.compiled), _AT_ONCE):
            some = self.compiled[start : start + _AT_ONCE]
            rows = np.flatnonzero(names.may_match(some) & (first == NO_MATCH))
            likely = names.take(rows)
            for at, pattern in enumerate(some, start):
                is_open = first[rows] == NO_MATCH
                if len(some) > 1:
                    is_open &= likely.may_match([pattern])
                first[rows[likely.matching(pattern, is_open)]] = at
        return first

    def _remember(self, learnt: dict[str, int]) -> None:
        if len(self._first) + len(learnt) > _MOST_REMEMBERED:
            self._first.clear()
        self._first.update(learnt)
