"""Rule tables: a plugin's, as data, and a user's, from a TOML file."""

import difflib
import re
from collections.abc import Collection, Iterable, Mapping
from enum import Enum
from functools import lru_cache
from itertools import pairwise
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pandas.arrays import ArrowStringArray

from stepscope.model.collective_columns import COLLECTIVE_COLUMNS, checked
from stepscope.model.columns import CLASSIFICATION
from stepscope.model.patterns import Names, Patterns
from stepscope.model.vocabulary import CollectiveKind, EventType, Family, Precision, Role
from stepscope.spans.sets import Ints
from stepscope.support.errors import StepscopeError
from stepscope.support.frozen import frozen
from stepscope.support.pandas_versions import array_of, table_of_objects
from stepscope.support.wording import short_name

_COLUMN_OF = {vocabulary: column for column, vocabulary in CLASSIFICATION.items()}
_MOST_KEPT = 8192
_latest: tuple[list[Any], list[tuple[str, Ints, Names]]] = [], []

# To change what a file means, raise this, and add a migration and a file to tests/data/rules.
FORMAT_VERSION = 1

_LONGEST_SIGN = 40
_PATTERNS = ("name", "category")
_ANSWERS = (*CLASSIFICATION, *COLLECTIVE_COLUMNS)


class Rule:
    """Gives its answers to events in whose name the regular expression `name` is found.

    `category` is a regular expression that must match the event's whole category. The other
    keywords state the facts of a collective. In those, \\1 stands for the first group of `name`.
    """

    def __init__(
        self,
        name: str,
        *answers: Role | EventType | Family | Precision,
        category: str = ".*",
        collective_kind: CollectiveKind | str | None = None,
        collective_group: str | None = None,
        collective_group_size: int | str | None = None,
        collective_peer: int | str | None = None,
        collective_bytes: int | str | None = None,
    ) -> None:
        self.name = re.compile(name)
        self.category = re.compile(category)
        self.answers = answers
        given = (
            collective_kind,
            collective_group,
            collective_group_size,
            collective_peer,
            collective_bytes,
        )
        self.facts = {
            column: str(value)
            for column, value in zip(COLLECTIVE_COLUMNS, given, strict=True)
            if value is not None
        }
        _check_facts(self.name, self.facts)

    def __repr__(self) -> str:
        answers = ", ".join(f"{type(answer).__name__}.{answer.name}" for answer in self.answers)
        return f"Rule({self.name.pattern!r}, {answers}, category={self.category.pattern!r})"


@frozen
class _Choice:
    """The rules that answer for one column: their patterns, and the answer of each."""

    patterns: Patterns
    answers: "np.ndarray[Any, np.dtype[np.object_]]"


def apply_rules(rules: Iterable[Rule], kinds: pd.DataFrame) -> pd.DataFrame:
    """Classify each `category` and `name` in `kinds`. For each field, the first match wins."""
    rules = tuple(rules)
    table = {column: np.full(len(kinds), None, object) for column in CLASSIFICATION}
    for category, rows, names in _by_category(kinds):
        own = _for_category(rules, category)
        for column, choice in _choices(own).items():
            matched, first = choice.patterns.matches(names)
            table[column][rows[matched]] = choice.answers[first]
        for rule in own:
            for column, template in rule.facts.items():
                values = table.setdefault(column, np.full(len(kinds), None, object))
                matched, _ = Patterns.shared((rule.name,)).matches(names)
                for at in matched[pd.isna(values[rows[matched]])].tolist():
                    values[rows[at]] = fact_in(names[at], rule.name, template)
    return table_of_objects(np.column_stack([*table.values()]), table, kinds.index)


def first_match(rules: Iterable[Rule], kinds: pd.DataFrame) -> str | None:
    """Return, cut short for a claim's reason, the first name in `kinds` that a rule matches."""
    by_category = _by_category(kinds)
    for rule in rules:
        patterns = Patterns.shared((rule.name,))
        for category, _, names in by_category:
            if rule.category.fullmatch(category) and len(matched := patterns.matches(names)[0]):
                return short_name(names[matched[0]])[:_LONGEST_SIGN]
    return None


@lru_cache(256)
def _for_category(rules: tuple[Rule, ...], category: str) -> tuple[Rule, ...]:
    return tuple(rule for rule in rules if rule.category.fullmatch(category))


@lru_cache(256)
def _choices(rules: tuple[Rule, ...]) -> dict[str, _Choice]:
    by_column: dict[str, list[tuple[re.Pattern[str], Enum]]] = {}
    for rule in rules:
        for answer in rule.answers:
            by_column.setdefault(_COLUMN_OF[type(answer)], []).append((rule.name, answer))
    return {
        column: _Choice(
            Patterns.shared(tuple(pattern for pattern, _ in pairs)),
            np.array([answer for _, answer in pairs], object),
        )
        for column, pairs in by_column.items()
    }


def _by_category(kinds: pd.DataFrame) -> list[tuple[str, Ints, Names]]:
    """Return each category in order, with its rows and their names."""
    global _latest
    columns = array_of(kinds, "category"), array_of(kinds, "name")
    if len(kinds) > _MOST_KEPT or not all(isinstance(one, ArrowStringArray) for one in columns):
        return _split(*columns)
    # Several plugins are asked about the same kinds. Arrow's arrays are immutable.
    texts, (known, found) = [one.__arrow_array__() for one in columns], _latest
    if texts != known:
        _latest = texts, (found := _split(*columns))
    return found


def _split(category_of: Any, name_of: Any) -> list[tuple[str, Ints, Names]]:
    code, categories = pd.factorize(category_of)
    order = np.argsort(code, kind="stable")
    starts = np.searchsorted(code[order], range(len(categories) + 1)).tolist()
    names, found = Names(name_of), []
    for category, (start, end) in zip(categories.tolist(), pairwise(starts), strict=True):
        found.append((str(category), order[start:end], names.take(order[start:end])))
    return sorted(found, key=itemgetter(0))


def fact_in(name: str, pattern: re.Pattern[str] | None, template: str) -> str | None:
    """Return a rule's fact for an event of this name, or None if the rule does not match it."""
    found = re.search(pattern or "", name)
    return (found and found.expand(template)) or None


def _check_facts(pattern: re.Pattern[str], facts: Mapping[str, str]) -> None:
    for column, template in facts.items():
        if "\\" not in template:
            checked(column, template)
        try:
            pattern.sub(template, "")
        except (re.error, IndexError) as error:
            raise ValueError(f"its {column} names no group of its name: {error}") from None


@frozen
class UserRule:
    """One rule of a rules file. `label` names it. `answers` and `facts` are by column."""

    label: str
    name: re.Pattern[str] | None
    category: re.Pattern[str] | None
    answers: dict[str, Enum]
    facts: dict[str, str]
    as_written: dict[str, str | int]


def read_rules(path: Path) -> list[UserRule]:
    import tomllib  # slow to import

    try:
        content = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise StepscopeError(f"{path}: the rules cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise StepscopeError(f"{path}: a rules file must be saved as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        hint = " Put a pattern in 'single quotes'." if "'\\'" in str(error) else ""
        raise StepscopeError(f"{path}: this is not valid TOML: {error}.{hint}") from None
    return parse_rules(content, path)


def parse_rules(content: dict[str, Any], path: Path) -> list[UserRule]:
    version = content.get("version", 1)
    if type(version) is not int or version < 1:
        raise StepscopeError(f"{path}: the version must be a number from 1, not {version!r}.")
    if version > FORMAT_VERSION:
        raise StepscopeError(
            f"{path}: these rules have format version {version!r}, and this stepscope reads up to "
            f"{FORMAT_VERSION}. Upgrade stepscope."
        )
    for key in content:
        _check_among(f"{path}: it has the unknown key", key, ("version", "rule"))
    tables = content.get("rule")
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise StepscopeError(f"{path}: start each rule with a line [[rule]].")
    return [_rule(path, number, table) for number, table in enumerate(tables, 1)]


def as_content(rules: Iterable[UserRule]) -> dict[str, Any]:
    return {"version": FORMAT_VERSION, "rule": [rule.as_written for rule in rules]}


def _rule(path: Path, number: int, table: dict[str, Any]) -> UserRule:
    shown = next((f" ({key} = '{table[key]}')" for key in _PATTERNS if key in table), "")
    label = f"rule {number}{shown} of {path}"
    for key, value in table.items():
        _check_among(f"{label} has the unknown key", key, (*_PATTERNS, *_ANSWERS))
        if not (isinstance(value, str) or (key in COLLECTIVE_COLUMNS and type(value) is int)):
            raise StepscopeError(f"{label}: its {key} must be text in quotes, not {value!r}.")
    if not any(table.get(key) for key in _PATTERNS):
        raise StepscopeError(f"{label} matches everything. Give it a name or a category.")
    if not table.keys() & set(_ANSWERS):
        raise StepscopeError(f"{label} says nothing. Give it any of {', '.join(_ANSWERS)}.")
    answers = {key: _answer(label, key, table[key]) for key in CLASSIFICATION if key in table}
    name, category = (_pattern(label, key, table.get(key)) for key in _PATTERNS)
    facts = {key: str(table[key]) for key in COLLECTIVE_COLUMNS if key in table}
    try:
        _check_facts(name or re.compile(""), facts)
    except (ValueError, re.error) as error:
        raise StepscopeError(f"{label}: {error}.") from None
    return UserRule(label, name, category, answers, facts, table)


def _pattern(label: str, key: str, text: str | None) -> re.Pattern[str] | None:
    try:
        # The readers put categories in lower case, whatever the file has.
        return None if text is None else re.compile(text, re.I if key == "category" else 0)
    except re.error as error:
        raise StepscopeError(f"{label}: its {key} is not a regular expression: {error}.") from None


def _answer(label: str, column: str, text: str) -> Enum:
    known = {one.name.lower(): one for one in CLASSIFICATION[column] if one != Role.CONTEXT}
    _check_among(f"{label} has the unknown {column}", text.lower(), known)
    return known[text.lower()]


def _check_among(complaint: str, word: str, known: Collection[str]) -> None:
    if word not in known:
        guess = "".join(
            f" Did you mean {one!r}?" for one in difflib.get_close_matches(word, known, 1)
        )
        raise StepscopeError(f"{complaint} {word!r}.{guess} There are: {', '.join(known)}.")
