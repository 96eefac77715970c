"""Makes a raw trace from a table that has one row for each event."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from stepscope.model.args import ArgStore, TableBlock
from stepscope.model.raw import RawLine, RawTrace
from stepscope.plugins.declarations import EventField
from stepscope.readers.sparse import SparseColumn
from stepscope.readers.values import identifier

TIMES = ["start_ns", "end_ns"]
_LABELS = ["name", "category"]
_PLACE = ["process", "thread"]
_BLOCK = 20_000


def read_table(
    tables: pd.DataFrame | Sequence[pd.DataFrame], fields: Sequence[EventField]
) -> RawTrace:
    """Read rows with `name`, `category`, `start_ns`, `end_ns`, `process` and `thread`.

    Every other column is an arg. It also fills each of `fields` whose arg or column has its
    name. Kinds of event that have different args may come as a list of tables.
    """
    tables = [tables] if isinstance(tables, pd.DataFrame) else tables
    own = [*TIMES, *_LABELS, *_PLACE]
    args = [table.drop(columns=own).reset_index(drop=True) for table in tables]
    events = pd.concat([table[own] for table in tables], ignore_index=True)
    by_place = events.groupby(_PLACE, sort=False, dropna=False, observed=True)
    places = events[_PLACE].drop_duplicates().itertuples(index=False)
    blocks = (
        TableBlock.of(table.iloc[first : first + _BLOCK])
        for table in args
        for first in range(0, len(table), _BLOCK)
    )
    columns = {
        **{edge: events[edge].astype("int64") for edge in TIMES},
        **{label: events[label].astype("str").fillna("").astype("category") for label in _LABELS},
        "line": by_place.ngroup().astype("int32"),
        "record": np.arange(len(events), dtype=np.int32),
        **_promoted(args, fields),
    }
    return RawTrace(
        pd.DataFrame(columns),
        tuple(RawLine(identifier(process), identifier(thread)) for process, thread in places),
        args=ArgStore(tuple(blocks)),
    )


def _promoted(args: Sequence[pd.DataFrame], fields: Sequence[EventField]) -> dict[str, "pd.Series"]:
    columns = {field.column: SparseColumn(field.type) for field in fields}
    first = 0
    for table in args:
        for name, column in columns.items():
            sources = dict.fromkeys([name, *(one.arg for one in fields if one.column == name)])
            for source in reversed([source for source in sources if source in table]):
                values = table[source].dropna()
                column.rows.frombytes((values.index.to_numpy(np.int32) + first).tobytes())
                column.values += values.tolist()
                column.pack()
        first += len(table)
    return {name: column.finish(first) for name, column in columns.items()}
