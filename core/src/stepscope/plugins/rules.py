"""Rule tables: vendor knowledge as data."""

import re
from collections.abc import Iterable
from itertools import compress, count

import numpy as np
import pandas as pd

from stepscope.model.columns import CLASSIFICATION
from stepscope.model.event_types import EventType
from stepscope.model.vocabulary import Family, Precision, Role

_COLUMN_OF = {vocabulary: column for column, vocabulary in CLASSIFICATION.items()}


class Rule:
    """Gives its answers to events in whose name the regular expression `name` is found.

    `category` is a regular expression that must match the event's whole category.
    """

    def __init__(
        self, name: str, *answers: Role | EventType | Family | Precision, category: str = ".*"
    ) -> None:
        self.name = re.compile(name)
        self.category = re.compile(category)
        self.answers = answers

    def __repr__(self) -> str:
        answers = ", ".join(f"{type(answer).__name__}.{answer.name}" for answer in self.answers)
        return f"Rule({self.name.pattern!r}, {answers}, category={self.category.pattern!r})"


def apply_rules(rules: Iterable[Rule], kinds: pd.DataFrame) -> pd.DataFrame:
    """Classify each `category` and `name` in `kinds`. For each field, the first match wins."""
    rules = tuple(rules)
    names = kinds["name"].to_numpy(object)
    table = {column: np.full(len(kinds), None, object) for column in CLASSIFICATION}
    is_open = {column: np.ones(len(kinds), bool) for column in CLASSIFICATION}
    for category, positions in kinds.groupby("category").indices.items():
        rows = np.asarray(positions)
        for rule in rules:
            if not rule.category.fullmatch(str(category)):
                continue
            for answer in rule.answers:
                column = _COLUMN_OF[type(answer)]
                asked = rows[is_open[column][rows]]
                if found := list(compress(count(), map(rule.name.search, names[asked].tolist()))):
                    table[column][asked[found]] = np.array([answer], object)
                    is_open[column][asked[found]] = False
    return pd.DataFrame(table, index=kinds.index, dtype=object)
