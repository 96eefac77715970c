"""The columns of the events read so far. Those of two parts of a file add up."""

from array import array
from collections.abc import Iterator

import attrs
import pandas as pd

from stepscope.model.args import JsonBlock
from stepscope.readers.kineto.fields import IntegerField, Numbering, TextField, append_mapped
from stepscope.timeline.spans import Ints, Mask

Label = str | int | float | None
# What many events have in common: ph, cat, name, pid and tid.
Site = tuple[str, Label, Label, Label, Label]

_IDS = ("correlation", "external_id", "flow_id")


@attrs.define
class Gathered:
    """Each row has one record in the arg blocks."""

    fields: dict[str, IntegerField | TextField]
    sites: Numbering[Site] = attrs.field(factory=Numbering)
    site: "array[int]" = attrs.field(factory=lambda: array("i"))
    start_ns: "array[int]" = attrs.field(factory=lambda: array("q"))
    duration_ns: "array[int]" = attrs.field(factory=lambda: array("q"))
    arg_blocks: list[JsonBlock] = attrs.field(factory=list)
    unfinished: list[int] = attrs.field(factory=list)
    without_phase: int = 0

    def extend(self, later: "Gathered") -> None:
        self.unfinished += [len(self.site) + row for row in later.unfinished]
        append_mapped(self.site, later.site, self.sites.numbers_of(later.sites))
        for column, field in self.fields.items():
            field.extend(later.fields[column])  # type: ignore[arg-type]
        self.start_ns += later.start_ns
        self.duration_ns += later.duration_ns
        self.arg_blocks += later.arg_blocks
        self.without_phase += later.without_phase

    def ids(self) -> Iterator[Ints]:
        """Yield the columns that tell most events of one name and time apart."""
        for column in _IDS:
            if isinstance(field := self.fields.get(column), IntegerField):
                yield field.values

    def finish_fields(self, kept: Mask) -> Iterator[tuple[str, "pd.Series"]]:
        """Yield the columns, freeing what each was gathered in."""
        for column in list(self.fields):
            yield column, self.fields.pop(column).finish(kept)
