"""Writes a table for programs: every record, with times in integer nanoseconds."""

import json
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from stepscope.output.markdown import markdown_text
from stepscope.support.pandas_versions import TEXT
from stepscope.support.wording import printable


def as_records(table: pd.DataFrame) -> list[dict[Any, Any]]:
    """Return the rows as plain values. A null becomes None, as does infinity, which JSON lacks."""
    is_known = table.notna()
    for name, values in table.items():
        if pd.api.types.is_float_dtype(values):
            is_known[name] = np.isfinite(values.to_numpy(np.float64, na_value=np.nan))
    return table.astype(object).where(is_known, None).to_dict("records")


def _to_json(table: pd.DataFrame) -> bytes:
    lines = ",\n".join(json.dumps(record, default=str) for record in as_records(table))
    return (f"[\n{lines}\n]\n" if lines else "[]\n").encode()


def _to_csv(table: pd.DataFrame) -> bytes:
    return _escaped(table, _no_formula).to_csv(index=False, lineterminator="\n").encode()


def _to_markdown(table: pd.DataFrame) -> bytes:
    numeric = map(pd.api.types.is_numeric_dtype, table.dtypes)
    escaped = _escaped(table, markdown_text)
    rows = [
        list(escaped.columns),
        ["--:" if is_number else "---" for is_number in numeric],
        *escaped.astype(object).where(escaped.notna(), "").to_numpy().tolist(),
    ]
    return "".join(f"| {' | '.join(map(str, row))} |\n" for row in rows).encode()


def _to_parquet(table: pd.DataFrame) -> bytes:
    return table.to_parquet(index=False)


def _to_folded(stacks: pd.DataFrame) -> bytes:
    """Write a stack and its nanoseconds on each line. With several ranks, each is a root frame."""
    roots = "rank " + stacks["rank"].astype(TEXT) + ";" if stacks["rank"].nunique() > 1 else ""
    lines = zip(roots + stacks["stack"], stacks["self_ns"], strict=True)
    return "".join(f"{printable(stack)} {time_ns}\n" for stack, time_ns in lines).encode()


def _no_formula(text: str) -> str:
    """Quote text that a spreadsheet would run as a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _escaped(table: pd.DataFrame, escape: Callable[[str], str]) -> pd.DataFrame:
    def cell(value: object) -> str:
        return escape(printable(value))

    texts = {
        name: table[name].astype(object).map(cell, na_action="ignore")
        for name in table.columns
        if not pd.api.types.is_numeric_dtype(table[name])
    }
    return table.assign(**texts).rename(columns=cell)


EXPORTS = {
    "json": _to_json,
    "csv": _to_csv,
    "markdown": _to_markdown,
    "parquet": _to_parquet,
    "folded": _to_folded,
}
