"""A table's cells for the page: each as a value to sort by, and as the text to show."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from stepscope.markup import bytes_in_page, whole_name
from stepscope.output.cells import cell, says_nothing
from stepscope.output.charts.chart import Json
from stepscope.output.charts.colours import CATEGORY_COLOURS
from stepscope.output.page.blocks import Grid
from stepscope.wording import counted, printable

BUDGET = 400_000  # bytes of the page
MOST_ROWS = 5_000
_LONGEST_SHOWN = 120
_LARGEST = 1e300  # JSON has no infinity
_PROSE = ("message", "remark")
_WORDS = {"gbps": "(GB/s)", "tflops": "TFLOP/s", "flops": "FLOPs"}


def grid(
    key: str,
    title: str,
    table: pd.DataFrame,
    *,
    labels: Mapping[str, str] = {},
    depths: "pd.Series[int] | None" = None,
    place: "pd.Series[Any] | None" = None,
    budget: int = BUDGET,
    whole: bool = False,
    filters: bool = True,
) -> Grid:
    """Keep the rows that fit: the first, or those with the lowest `place`.

    With `depths`, the rows are a tree. A table that is `whole` keeps even the columns that say
    nothing.
    """
    named = [(str(name), table.iloc[:, at]) for at, name in enumerate(table.columns)]
    named = [one for one in named if whole or not says_nothing(one[1].to_frame(one[0]), one[0])]
    columns = [_described(name, values, labels) for name, values in named]
    order = np.argsort(range(len(table)) if place is None else place.to_numpy(), kind="stable")
    wanted = (values.iloc[order[:MOST_ROWS]].tolist() for _, values in named)
    rows: dict[int, list[object]] = {}
    for at, *row in zip(order[:MOST_ROWS].tolist(), *wanted, strict=True):
        cells = list(map(_cell, columns, row))
        budget -= bytes_in_page(cells)
        if budget < 0 and rows:
            break
        rows[at] = cells
    kept = sorted(rows)
    data = {
        **{"columns": columns, "rows": [rows[at] for at in kept]},
        "depths": None if depths is None else depths.iloc[kept].tolist(),
    }
    note = (
        f"The page holds the {'first' if place is None else 'largest'} {len(rows):,} of "
        f"{counted(len(table), 'row')}. The table's command has them all."
    )
    return Grid(key, title, data, note if len(rows) < len(table) else None, filters)


def _described(name: str, values: "pd.Series[Any]", labels: Mapping[str, str]) -> Json:
    words = " ".join(_WORDS.get(word, word) for word in name.removesuffix("_ns").split("_"))
    is_number = values.dtype.kind in "iuf"
    return {
        "name": printable(name),
        "label": labels.get(name, printable(words[:1].upper() + words[1:])),
        "kind": "number" if is_number else "prose" if name in _PROSE else "text",
        "colour": CATEGORY_COLOURS.get(name.removesuffix("_ns")) if is_number else None,
    }


def _cell(column: Json, value: Any) -> object:
    """Return null, a text, or a pair of the value and the text to show for it."""
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return None
    text = printable(cell(column["name"], value))
    if column["kind"] == "number":
        text = f"+{text}" if column["name"].startswith("change_") and value > 0 else text
        return [min(max(value, -_LARGEST), _LARGEST), text]
    whole = whole_name(value if isinstance(value, str) else text)
    return whole if text == whole else [whole, text[:_LONGEST_SHOWN]]
