"""`--name`, `--sort` and `--top`: which rows of a table to give, and in which order."""

import re
import warnings
from collections.abc import Callable
from contextlib import suppress

import numpy as np
import pandas as pd

from stepscope.support.errors import StepscopeError
from stepscope.support.frozen import frozen
from stepscope.support.wording import counted, printable, short_name

# The terminal gives each of these a `share`, unless the table has its own.
SHARED_OUT = ("total_ns", "device_self_ns")
# What the terminal calls these in a mean step.
IN_A_MEAN_STEP = {"total_ns": "per_step_ns", "mean_ns": "per_call_ns"}
_CUT = re.compile(r"…|\.\.\.")


@frozen
class Picking:
    """The values of the three flags. The default picks every row."""

    name: str | None = None
    sort: str | None = None
    top: int | None = None

    def rows(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return the first rows that match, in order. They keep their index."""
        return self.matching(table).iloc[: self.top]

    def matching(self, table: pd.DataFrame) -> pd.DataFrame:
        if table.empty:
            return table
        table = table if self.name is None else _named(table, self.name)
        if (column := self.sorted_by(table)) is None:
            return table
        values, direction = table[column], str(self.sort).rpartition(":")[2]
        is_text = not pd.api.types.is_numeric_dtype(values)
        return table.sort_values(
            column,
            ascending=direction == "asc" or (is_text and direction != "desc"),
            kind="stable",
            key=(lambda texts: texts.map(str, na_action="ignore")) if is_text else None,
        )

    def sorted_by(self, table: pd.DataFrame) -> str | None:
        """Return the column that `sort` means. It may also be spelled as the terminal heads it."""
        if self.sort is None:
            return None
        given = re.sub(r":(asc|desc)$", "", self.sort)
        spelled = re.sub(r"[ -]", "_", given)
        aliases = [column for column in SHARED_OUT if spelled == "share"]
        aliases += [column for column, head in IN_A_MEAN_STEP.items() if head == f"{spelled}_ns"]
        aliases += {"collectives": ["device_collectives_ns"], "rank": ["ranks"]}.get(spelled, [])
        for column in (given, spelled, f"{spelled}_ns", *aliases):
            if column in table:
                return column
        raise StepscopeError(
            f"--sort takes a column, with :asc or :desc if you like, and not {self.sort!r}. "
            f"The columns: {', '.join(map(str, table))}."
        )


EVERY_ROW = Picking()


def none_matches(rows: int) -> str:
    return f"None of {counted(rows, 'row')} matches --name."


def _named(table: pd.DataFrame, wanted: str) -> pd.DataFrame:
    """Keep the rows whose `name` matches. In a table with no such column, any text may."""
    texts = [one for one in table if not pd.api.types.is_numeric_dtype(table[one])]
    if not texts:
        raise StepscopeError(
            "--name matches nothing here, as this table's rows have no names. Give --steps or "
            "--rank to choose among them."
        )
    matches, found = _matcher(wanted), np.zeros(len(table), bool)
    for column in ["name"] if "name" in texts else texts:
        row, names = pd.factorize(table[column].map(str, na_action="ignore"))
        found |= np.array([*map(matches, names), False])[row]
    return table[found]


def _matcher(wanted: str) -> Callable[[str], bool]:
    """Read the text both as a regular expression, and as the terminal would show part of a name."""
    patterns = [re.compile(".*?".join(map(re.escape, _CUT.split(wanted))), re.IGNORECASE)]
    with suppress(re.error), warnings.catch_warnings(action="ignore"):  # as for a pasted "[[8]]"
        patterns.append(re.compile(wanted, re.IGNORECASE))
    return lambda name: any(
        one.search(text) for one in patterns for text in (name, short_name(printable(name)))
    )
