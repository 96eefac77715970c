"""A finding's evidence: words for a person, and the same numbers and names for a program."""

import json
from collections.abc import Mapping
from math import isfinite
from typing import Any

import attrs
import numpy as np

from stepscope.support.frozen import frozen


@frozen
class Evidence:
    """Some words, and the facts that they state. In an f-string it stands for its words."""

    text: str = ""
    facts: Mapping[str, Any] = attrs.field(factory=dict)

    @classmethod
    def of(cls, text: str, *parts: "Evidence", **facts: Any) -> "Evidence":
        """Return `text` with the facts of the `parts` that it quotes, and with its own.

        A fact that is None or not finite is left out, and a time is rounded to whole nanoseconds.
        """
        known = {key: value for part in parts for key, value in part.facts.items()}
        for key, value in facts.items():
            if value is not None and (not isinstance(value, float) or isfinite(value)):
                known[key] = round(value) if key.endswith("_ns") else value
        return cls(text, known)

    def __str__(self) -> str:
        return self.text

    def __add__(self, other: "Evidence") -> "Evidence":
        return Evidence.of(self.text + other.text, self, other)

    def on_rank(self, rank: int, ranks: int) -> "Evidence":
        """Say which rank it is from, if there are several."""
        return Evidence.of(f"On rank {rank}: ", rank=rank) + self if ranks > 1 else self


def as_json(facts: Mapping[str, Any]) -> str:
    """Return facts as one JSON object. Raise a TypeError or a ValueError if they cannot be one."""
    return json.dumps(facts, allow_nan=False, default=_plain)


def _plain(value: object) -> object:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"{value!r:.60} is not a JSON value")
