"""Keeps the flow events of Chrome's JSON as compressed text, and decodes them only when asked.

A quarter of a PyTorch trace may be flows, which only repeat what its ids say.
"""

from decimal import Decimal

import msgspec
import numpy as np
import pandas as pd

from stepscope.formats.kineto.layouts import Label
from stepscope.formats.kineto.values import NO_TIME, Written, times_of_decimals
from stepscope.formats.values import identifier
from stepscope.model.args import Packed
from stepscope.model.flows import END, POINT_COLUMNS, START, STEP
from stepscope.support.frozen import frozen

_PHASES = {"s": START, "t": STEP, "f": END}


class _Point(msgspec.Struct, gc=False):
    ph: str
    cat: Label = None
    name: Label = None
    pid: Label = None
    tid: Label = None
    ts: Decimal | None = None
    id: msgspec.Raw = msgspec.Raw()
    id2: msgspec.Raw = msgspec.Raw()
    bp: msgspec.Raw = msgspec.Raw()


_POINTS = msgspec.json.Decoder(_Point, strict=False)


def packed(events: Written) -> Packed:
    text, _ = events.joined()
    return Packed.of(text, in_haste=True)


@frozen
class FlowText:
    """Blocks of whole flow events. Calling it gives their points, less those with no time or id."""

    blocks: tuple[Packed, ...]

    def __call__(self) -> pd.DataFrame:
        tables = [_table_of(_POINTS.decode_lines(block.unpack())) for block in self.blocks]
        return pd.concat(tables or [_table_of([])], ignore_index=True)


def _table_of(points: list[_Point]) -> pd.DataFrame:
    points = [one for one in points if one.id or one.id2]
    columns = {
        "category": [str(one.cat or "") for one in points],
        "name": [str(one.name or "") for one in points],
        "id": [_id_of(one) for one in points],
        "process": [identifier(one.pid) for one in points],
        "thread": [identifier(one.tid) for one in points],
        "time_ns": times_of_decimals(one.ts for one in points),
        "phase": [_PHASES[one.ph] for one in points],
        "is_before": [one.ph == "f" and bytes(one.bp) != b'"e"' for one in points],
    }
    table = pd.DataFrame(
        {name: np.array(columns[name], kind) for name, kind in POINT_COLUMNS.items()}
    )
    return table[table["time_ns"] != NO_TIME]


def _id_of(point: _Point) -> str:
    """Return the id as text. An `id2` is an object, which may say that it is local to a process."""
    text = bytes(point.id or point.id2).strip(b'"').decode(errors="replace")
    return text if point.id else "".join(text.split()) + f" of {point.pid}" * ("local" in text)
