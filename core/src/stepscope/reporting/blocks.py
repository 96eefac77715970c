"""The blocks that a page is made of. Each has a macro of its class's name in `blocks.html`."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import attrs
import numpy as np
import pandas as pd

from stepscope.model.diagnostics import UNKNOWN_DEVICE_WORK
from stepscope.output.cells import cell, says_nothing
from stepscope.reporting.charts.chart import CATEGORY_COLOURS, Chart, Json
from stepscope.reporting.gathering import Report
from stepscope.session.runner import Outcome
from stepscope.support.markup import bytes_in_page, whole_name
from stepscope.support.wording import counted, printable

BUDGET = 400_000  # bytes of the page
MOST_ROWS = 5_000
_LONGEST_SHOWN = 120
_LARGEST = 1e300  # JSON has no infinity
_PROSE = ("message", "remark")
_WORDS = {"gbps": "(GB/s)", "tflops": "TFLOP/s", "flops": "FLOPs"}
_ONLY_TOTALS = "The trace holds only totals. Give the original trace to see this."


@attrs.frozen(eq=False)
class Block:
    @property
    def macro(self) -> str:
        return type(self).__name__.lower()

    @property
    def children(self) -> Iterable["Block"]:
        return ()


@attrs.frozen(eq=False)
class Filled(Block):
    """A block that a script draws, from the `data` that the page holds under its `key`."""

    key: str
    title: str
    data: object


@attrs.frozen(eq=False)
class Plot(Filled):
    data: Json
    note: str | None


@attrs.frozen(eq=False)
class Pie(Plot):
    slices: pd.DataFrame


@attrs.frozen(eq=False)
class Grid(Filled):
    """A table that the reader can sort, and search if it has `filters`."""

    note: str | None
    filters: bool


@attrs.frozen(eq=False)
class Canvas(Filled):
    data: list[Json]


@attrs.frozen(eq=False)
class Text(Block):
    """A line of text. Its `style` is `lead`, `verdict`, `heading`, `note`, `aside` or `missing`."""

    text: str
    style: str = "lead"


@attrs.frozen(eq=False)
class Stack(Block):
    blocks: Sequence[Block]

    @property
    def children(self) -> Iterable[Block]:
        return self.blocks


@attrs.frozen(eq=False)
class Columns(Stack):
    """Blocks side by side, where there is room."""


@attrs.frozen(eq=False)
class Folded(Stack):
    title: str


@attrs.frozen(eq=False)
class Switch(Block):
    """Shows one of its `options` at a time."""

    key: str
    title: str
    options: dict[str, Sequence[Block]]

    @property
    def children(self) -> Iterable[Block]:
        return (block for blocks in self.options.values() for block in blocks)


@attrs.frozen(eq=False)
class Section(Stack):
    key: str
    title: str

    @property
    def is_empty(self) -> bool:
        return all(isinstance(one, Text) and one.style == "missing" for one in self.blocks)


def plot(key: str, chart: Chart) -> Plot:
    return Plot(key, chart.title, chart.figure, chart.note)


def filled_in(blocks: Iterable[Block]) -> Iterator[Filled]:
    for block in blocks:
        if isinstance(block, Filled):
            yield block
        yield from filled_in(block.children)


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
    """Return a table's block, with the rows that fit: the first, or those of lowest `place`.

    With `depths`, the rows are a tree. With `whole`, columns that `says_nothing` would hide stay.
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


def selected_steps(report: Report) -> str | None:
    if report.selection.steps is None or report.steps.empty:
        return None
    first, last = report.steps["step"].agg(["min", "max"])
    return f"step {first}" if first == last else f"steps {first} to {last}"


def notes_on(diagnostics: pd.DataFrame, codes: Collection[str], style: str = "note") -> list[Text]:
    found = diagnostics[diagnostics["code"].isin(codes)].drop_duplicates("code")
    return [Text(message, style) for message in found["message"]]


def caveats_of(outcome: Outcome) -> list[Text]:
    """Return the notes on this table alone. The page lists the other warnings once."""
    return notes_on(outcome.diagnostics, [*outcome.notes, *outcome.caveats])


def missing(diagnostics: pd.DataFrame, codes: Collection[str], otherwise: str) -> list[Text]:
    """Return why a section is empty: the first diagnostic with one of `codes`, or `otherwise`."""
    # A diagnostic is preferred, as it names the option of the profiler that wrote the trace.
    if "no_device_events" in codes:
        codes = [*codes, UNKNOWN_DEVICE_WORK]
    is_aggregated = (diagnostics["code"] == "aggregated").any()
    fallback = Text(_ONLY_TOTALS if is_aggregated else otherwise, "missing")
    return notes_on(diagnostics, codes, "missing")[:1] or [fallback]
