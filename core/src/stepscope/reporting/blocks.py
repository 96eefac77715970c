"""The blocks that a page is made of. Each has a macro of its class's name in `blocks.html`."""

from collections.abc import Collection, Iterable, Iterator, Sequence

import pandas as pd

from stepscope.model.diagnostics import UNKNOWN_DEVICE_WORK
from stepscope.reporting.charts.chart import Chart, Json
from stepscope.session.runner import Outcome
from stepscope.support.frozen import frozen

_ONLY_TOTALS = "The trace holds only totals. Give the original trace to see this."


@frozen(eq=False)
class Block:
    @property
    def macro(self) -> str:
        return type(self).__name__.lower()

    @property
    def children(self) -> Iterable["Block"]:
        return ()


@frozen(eq=False)
class Filled(Block):
    """A block that a script draws, from the `data` that the page holds under its `key`."""

    key: str
    title: str
    data: object


@frozen(eq=False)
class Unseen(Filled):
    """Data that only the details show."""


@frozen(eq=False)
class Plot(Filled):
    data: Json
    chart: Chart


@frozen(eq=False)
class Pie(Plot):
    slices: pd.DataFrame


@frozen(eq=False)
class Grid(Filled):
    """A table that the reader can sort, and search if it has `filters`.

    `over` says whether its figures are sums or means, and over what.
    """

    over: str
    note: str | None
    filters: bool

    def unseen(self) -> Unseen:
        return Unseen(self.key, self.title, self.data)


@frozen(eq=False)
class Canvas(Filled):
    data: Json


@frozen(eq=False)
class Key(Block):
    """Says what some words of a table mean."""

    meanings: dict[str, str]


@frozen(eq=False)
class Text(Block):
    """A line of text. Its `style` is `lead`, `verdict`, `heading`, `note`, `aside` or `missing`."""

    text: str
    style: str = "lead"


@frozen(eq=False)
class Stack(Block):
    blocks: Sequence[Block]

    @property
    def children(self) -> Iterable[Block]:
        return self.blocks


@frozen(eq=False)
class Columns(Stack):
    """Blocks side by side, where there is room."""


@frozen(eq=False)
class Folded(Stack):
    title: str


@frozen(eq=False)
class Switch(Block):
    """Shows one of its `options` at a time."""

    key: str
    title: str
    options: dict[str, Sequence[Block]]

    @property
    def children(self) -> Iterable[Block]:
        return (block for blocks in self.options.values() for block in blocks)


@frozen(eq=False)
class Section(Stack):
    key: str
    title: str

    @property
    def is_empty(self) -> bool:
        return all(isinstance(one, Text) and one.style == "missing" for one in self.blocks)


def plot(key: str, chart: Chart) -> Plot:
    return Plot(key, chart.title, chart.figure | chart.linking, chart)


def filled_in(blocks: Iterable[Block]) -> Iterator[Filled]:
    for block in blocks:
        if isinstance(block, Filled):
            yield block
        yield from filled_in(block.children)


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
