"""The blocks that a page is made of. Each has a macro of its class's name in `blocks.html`."""

from collections.abc import Iterable, Iterator, Sequence

import attrs
import pandas as pd

from stepscope.output.charts.chart import Chart, Json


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
    """A script fills it, from the `data` that the page holds under its `key`."""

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
    """A table that sorts."""

    note: str | None
    filters: bool


@attrs.frozen(eq=False)
class Timeline(Filled):
    data: list[Json]


@attrs.frozen(eq=False)
class Text(Block):
    """Its `style` is `lead`, `verdict`, `heading`, `note` or `missing`."""

    text: str
    style: str = "lead"


@attrs.frozen(eq=False)
class Group(Block):
    blocks: Sequence[Block]

    @property
    def children(self) -> Iterable[Block]:
        return self.blocks


@attrs.frozen(eq=False)
class Columns(Group):
    """Side by side, where there is room."""


@attrs.frozen(eq=False)
class Folded(Group):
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
class Section(Group):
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
