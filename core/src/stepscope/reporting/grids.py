"""Turns a table into a block of the page: formats its cells, links them, and cuts it to fit."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import attrs
import numpy as np
import pandas as pd

from stepscope.output.cells import cell, is_null, says_nothing
from stepscope.reporting.blocks import Grid
from stepscope.reporting.charts.chart import CATEGORY_COLOURS, Json
from stepscope.reporting.entities import Entity, Kind
from stepscope.support.frozen import frozen
from stepscope.support.markup import bytes_in_page, whole_name
from stepscope.support.wording import counted, printable

BUDGET, SMALL_BUDGET = 400_000, 100_000  # bytes of the page
MOST_ROWS = 5_000
_LONGEST_SHOWN = 120
_LARGEST = 1e300  # JSON has no infinity
_PROSE = ("message", "remark", "evidence", "fix", "caveat", "reason")
_WORDS = {"gbps": "(GB/s)", "tflops": "TFLOP/s", "flops": "FLOPs", "mfu": "MFU", "hfu": "HFU"}
_Link = Kind | Sequence[Entity | None]


@frozen(kw_only=True)
class Look:
    """How a table's columns are shown, by their names.

    `links` has what a column's cells open: the entity of a kind that each names, or one for each
    row. `subjects` has the linked columns whose entities show their rows among their details, each
    with the title that the rows have there. If the table `has_facts`, the first subject's only row
    reads as a list of facts. A column that is `unseen` shows only there. In one that is `doubtful`,
    a null reads "not known". With `whole`, no column is left out for saying nothing.
    """

    labels: Mapping[str, str] = attrs.field(factory=dict)
    links: Mapping[str, _Link] = attrs.field(factory=dict)
    subjects: Mapping[str, str] = attrs.field(factory=dict)
    unseen: Collection[str] = ()
    doubtful: Collection[str] = ()
    has_facts: bool = True
    whole: bool = False
    filters: bool = True


_PLAIN = Look()


def grid(
    key: str,
    title: str,
    over: str,
    table: pd.DataFrame,
    look: Look = _PLAIN,
    *,
    depths: "pd.Series[int] | None" = None,
    place: "pd.Series[Any] | None" = None,
    budget: int = SMALL_BUDGET,
) -> Grid:
    """Return a table's block, with the rows that fit: the first, or those of lowest `place`.

    With `depths`, the rows are a tree.
    """
    named = [(str(name), table.iloc[:, at]) for at, name in enumerate(table.columns)]
    named = [one for one in named if _is_shown(*one, look)]
    columns = [_described(name, values, look) for name, values in named]
    order = np.argsort(range(len(table)) if place is None else place.to_numpy(), kind="stable")
    wanted = (values.iloc[order[:MOST_ROWS]].tolist() for _, values in named)
    rows: dict[int, list[object]] = {}
    paid = set[Entity]()
    for at, *row in zip(order[:MOST_ROWS].tolist(), *wanted, strict=True):
        cells = []
        for column, value in zip(columns, row, strict=True):
            entity = _entity(look.links.get(column["name"]), at, value)
            is_named = entity is not None and entity.name == value
            shown = None if is_named else _cell(column, value)
            budget -= bytes_in_page(shown) + 2
            if entity is not None and entity not in paid:
                paid.add(entity)
                budget -= entity.size
            cells.append(shown if entity is None else {"to": entity} | _as(shown))
        if budget < 0 and rows:
            break
        rows[at] = cells
    kept = sorted(rows)
    note = (
        f"The page holds the {'first' if place is None else 'largest'} {len(rows):,} of "
        f"{counted(len(table), 'row')}. The table's command has them all."
    )
    data = {
        **{"title": title, "over": over, "columns": columns, "rows": [rows[at] for at in kept]},
        "depths": None if depths is None else depths.iloc[kept].tolist(),
        "subjects": list(look.subjects.items()),
        **{"has_facts": look.has_facts, "is_cut": len(rows) < len(table)},
    }
    return Grid(key, title, data, over, note if len(rows) < len(table) else None, look.filters)


def _is_shown(name: str, values: "pd.Series[Any]", look: Look) -> bool:
    is_needed = look.whole or name in look.doubtful or name in look.subjects
    return is_needed or not says_nothing(values.to_frame(name), name)


def _described(name: str, values: "pd.Series[Any]", look: Look) -> Json:
    words = " ".join(_WORDS.get(word, word) for word in name.removesuffix("_ns").split("_"))
    is_number = values.dtype.kind in "iuf"
    return {
        "name": printable(name),
        "label": look.labels.get(name, printable(words[:1].upper() + words[1:])),
        "kind": "number" if is_number else "prose" if name in _PROSE else "text",
        "colour": CATEGORY_COLOURS.get(name.removesuffix("_ns")) if is_number else None,
        "unseen": name in look.unseen,
        "absent": "not known" if name in look.doubtful else "-",
    }


def _entity(link: _Link | None, at: int, value: Any) -> Entity | None:
    if link is None or is_null(value):
        return None
    return Entity(link, value) if isinstance(link, Kind) else link[at]


def _as(shown: object) -> Json:
    """A link that has no text of its own shows its entity's name, which the page holds once."""
    return {} if shown is None else {"as": shown}


def _cell(column: Json, value: Any) -> object:
    """Return null, a text, or a pair of the value and the text to show for it."""
    if is_null(value):
        return None
    text = printable(cell(column["name"], value))
    if column["kind"] == "number":
        text = (
            f"+{text}" if column["name"].startswith(("change_", "extra_")) and value > 0 else text
        )
        return [min(max(value, -_LARGEST), _LARGEST), text]
    whole = whole_name(value if isinstance(value, str) else text)
    return whole if text == whole else [whole, text[:_LONGEST_SHOWN]]
