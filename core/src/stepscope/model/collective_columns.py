"""The columns in which a reader, a vendor or a rule states the facts of a collective.

A column exists only if something fills it.
"""

import re
from collections.abc import Mapping

import pandas as pd

from stepscope.model.columns import first_present, has_role, mapped, present, with_value
from stepscope.model.vocabulary import WORK_ROLES, CollectiveKind, Family

KIND = "collective_kind"
COLLECTIVE_COLUMNS: dict[str, type[int] | type[str]] = {
    KIND: str,
    "collective_group": str,
    "collective_group_size": int,
    "collective_peer": int,
    "collective_bytes": int,
}


def checked(column: str, value: object) -> str | int:
    """Return a value as its column holds it. Raise ValueError if it cannot."""
    text = str(value)
    if column == KIND and text not in tuple(CollectiveKind):
        raise ValueError(f"{text!r} is no {KIND}. There are: {', '.join(CollectiveKind)}")
    if COLLECTIVE_COLUMNS[column] is str:  # pandas makes floats of numbers that have gaps
        return str(int(value)) if isinstance(value, float) and value.is_integer() else text
    if not (whole := re.fullmatch(r"(\d{1,18})(\.0)?", text, re.ASCII)):
        raise ValueError(f"a {column} is a whole number from 0 up, not {text!r}")
    return int(whole[1])


def is_valid(column: str, value: object) -> bool:
    try:
        checked(column, value)
    except ValueError:
        return False
    return True


def as_column(column: str, values: "pd.Series") -> "pd.Series":
    """Return the values, checked, as categorical text or nullable integers."""
    distinct = values.astype("category")
    texts = mapped(distinct, lambda value: str(checked(column, value)))
    if COLLECTIVE_COLUMNS[column] is str:
        return texts
    numbers = pd.array([*map(int, texts.cat.categories), None], dtype="Int64")
    return pd.Series(numbers[texts.cat.codes.to_numpy()], values.index)


def with_facts(
    events: pd.DataFrame, facts: Mapping[str, "pd.Series"], *, outrank: bool = False
) -> pd.DataFrame:
    """Add these facts where the events state none, or everywhere if they `outrank` those."""
    joined = {}
    for column, values in facts.items():
        first, second = values, events.get(column, values)
        first, second = (first, second) if outrank else (second, first)
        is_text = COLLECTIVE_COLUMNS[column] is str
        joined[column] = first_present(first, second) if is_text else first.fillna(second)
    return events.assign(**joined) if joined else events


def with_collective_family(events: pd.DataFrame) -> pd.DataFrame:
    """Give the family `collective` to the device work that states a kind of collective."""
    if KIND not in events:
        return events
    states_one = present(events, KIND) & has_role(events, *WORK_ROLES)
    return with_value(events, "family", states_one, Family.COLLECTIVE)
