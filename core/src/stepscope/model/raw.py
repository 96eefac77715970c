"""What a reader gives: a file's events, before any vendor has looked at them."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import attrs
import numpy as np
import pandas as pd

from stepscope.model.args import ArgStore
from stepscope.model.columns import CLASSIFICATION, among, codes, with_codes
from stepscope.model.diagnostics import Diagnostic, occurred
from stepscope.model.flows import POINT_COLUMNS, flows_of
from stepscope.model.vocabulary import KERNEL_TYPES
from stepscope.support.frozen import frozen
from stepscope.support.pandas_versions import TEXT

# The columns in which the input may state its own classification, as names in lower case.
GIVEN_COLUMNS = {column: f"given_{column}" for column in CLASSIFICATION}


@frozen
class RawLine:
    """A row of the file's timeline. For device events, `process` is the device's number."""

    process: int | str
    thread: int | str
    name: str | None = None


@frozen(eq=False)
class RawTrace:
    """Events with `start_ns`, `end_ns`, `name`, `category` and `line`, a position in `lines`.

    A reader adds a column for each event field that its format has, and `record` if it fills
    `args`. `metadata` holds the file's own top-level values. `device_properties` holds what
    the file says of each device, where the core reads only `name`. `plane_names` has the file's
    name for the plane of a device's process, and under None for the host's. `process_names` has the
    name of every process that the file names. `advice` maps a diagnostic's code to a sentence on
    how this profiler records what is missing.
    """

    events: pd.DataFrame
    lines: tuple[RawLine, ...]
    metadata: Mapping[str, Any] = attrs.field(factory=dict, kw_only=True)
    device_properties: Mapping[int, Mapping[str, Any]] = attrs.field(factory=dict, kw_only=True)
    base_time_ns: int = attrs.field(default=0, kw_only=True)
    rank: int | None = attrs.field(default=None, kw_only=True)
    world_size: int | None = attrs.field(default=None, kw_only=True)
    args: ArgStore = attrs.field(factory=ArgStore, kw_only=True)
    diagnostics: tuple[Diagnostic, ...] = attrs.field(default=(), converter=occurred, kw_only=True)
    plane_names: Mapping[int | str | None, str] = attrs.field(factory=dict, kw_only=True)
    process_names: Mapping[int | str, str] = attrs.field(factory=dict, kw_only=True)
    advice: Mapping[str, str] = attrs.field(factory=dict, kw_only=True)
    flow_points: Callable[[], pd.DataFrame] | None = attrs.field(default=None, kw_only=True)

    def flows(self) -> pd.DataFrame:
        """Decode the file's flows. Call it before you move events to other lines or times.

        A row has the `category`, `name` and `id` as text, the rows of the `source` and `target`
        events or NO_LINK, and the times of the two ends. A flow with steps has a row for each hop.
        """
        none = pd.DataFrame(columns=list(POINT_COLUMNS)).astype(POINT_COLUMNS)
        places = [(line.process, line.thread) for line in self.lines]
        return flows_of(self.flow_points() if self.flow_points else none, self.events, places)

    @property
    def diagnostics_of_recording(self) -> tuple[Diagnostic, ...]:
        """What was wrong with the profiler's own file."""
        return self.diagnostics

    def args_of(self, rows: Iterable[int]) -> list[dict[str, Any]]:
        """Return all the args of the events in these rows. Ask for many at once."""
        return self.args.get(self.events["record"].to_numpy()[np.fromiter(rows, np.int64)])


def names_in(column: str) -> pd.Index:
    names: pd.Index = pd.Index([one.name.lower() for one in CLASSIFICATION[column]], dtype=TEXT)
    return names


def with_given_first(events: pd.DataFrame) -> pd.DataFrame:
    """Let the input's own classification outrank the plugins', and clear the types it outdates."""
    for column in ("role", "family", "precision", "type"):
        if (name := GIVEN_COLUMNS[column]) not in events:
            continue
        by_code = np.r_[names_in(column).get_indexer(events[name].cat.categories), -1]
        given, own = by_code[codes(events, name)], codes(events, column)
        changed = (given >= 0) & (given != own)
        outdated = changed if column == "role" else changed & among(events, "type", KERNEL_TYPES)
        events = with_codes(events, "type", np.where(outdated, -1, codes(events, "type")))
        events = with_codes(events, column, np.where(changed, given, own))
    return events
