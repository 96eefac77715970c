"""What an export keeps of a trace, in every format. docs/reference/exports.md describes it."""

from collections.abc import Mapping
from typing import Any, Literal

import attrs
import pandas as pd

from stepscope.model.diagnostics import Diagnostic
from stepscope.model.planes import Plane
from stepscope.model.raw import RawTrace
from stepscope.support.frozen import frozen
from stepscope.support.pandas_versions import TEXT

# To change the meaning of what is stored, raise this, and add a migration and a file to
# tests/data/exports. A new key of the manifest needs only a default.
FORMAT_VERSION = 1
MANIFEST_KEY = "stepscopeExport"
# In a trace's metadata, this holds the user's rules, in the form of a rules file.
RULES_KEY = "stepscopeRules"
# In the `distributedInfo` of each replica but the first, this holds the replica's first rank.
REPLICA_KEY = "stepscopeFirstRank"
# In an XPlane export, this starts the name of each stat that holds a column.
COLUMN_PREFIX = "stepscope."
# In an XPlane export, a stat with this description holds JSON text, such as a list.
JSON_STAT = "json"
# The columns that every format has a place for, and those that are worked out again on reading.
NATIVE_COLUMNS = ("start_ns", "end_ns", "name", "record")
COMPUTED_COLUMNS = ("device", "role", "type", "family", "precision", "parent", "launch", "flow")
# The export of an edited trace stores these too. A link holds the `row` of its target.
EDITED_COLUMNS = ("role", "type", "family", "precision", "parent", "launch", "row")
STEP_COLUMNS = {"step": "int64", "name": TEXT, "start_ns": "int64", "end_ns": "int64"}


@frozen
class RankManifest:
    """Everything about one trace but its events."""

    rank: int
    vendor: str
    base_time_ns: int
    metadata: dict[str, Any]
    device_properties: dict[int, dict[str, Any]]
    planes: tuple[Plane, ...]
    diagnostics: tuple[Diagnostic, ...]
    columns: dict[str, Literal["int", "str"]]
    steps: list[tuple[int, str, int, int]]
    markers: list[tuple[int, str, int, int, str]]
    edited: bool = False
    # If an export lacks this list, its incomplete steps are found when it is read.
    incomplete_steps: list[int] | None = None


@frozen
class Manifest:
    """What an export says of itself and its ranks. Event times count from `base_time_ns`."""

    version: int
    base_time_ns: int
    ranks: tuple[RankManifest, ...]

    @property
    def columns(self) -> Mapping[str, str]:
        return {name: kind for rank in self.ranks for name, kind in rank.columns.items()}


@frozen(eq=False)
class StoredTrace(RawTrace):
    """A trace from an export. It is already normalised, placed and grouped into steps."""

    manifest: RankManifest = attrs.field(kw_only=True)

    @property
    def diagnostics_of_recording(self) -> tuple[Diagnostic, ...]:
        return self.manifest.diagnostics

    @property
    def steps(self) -> pd.DataFrame:
        return pd.DataFrame(self.manifest.steps, columns=list(STEP_COLUMNS)).astype(STEP_COLUMNS)

    @property
    def markers(self) -> pd.DataFrame:
        columns = STEP_COLUMNS | {"kind": TEXT}
        return pd.DataFrame(self.manifest.markers, columns=list(columns)).astype(columns)
