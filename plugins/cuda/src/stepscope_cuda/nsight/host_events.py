"""Runtime calls, NVTX ranges and the profiler's overhead."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from stepscope import TEXT
from stepscope_cuda.nsight.database import ID_SPAN, Database
from stepscope_cuda.nsight.labels import label_for_all, labels_at
from stepscope_cuda.nsight.torch_ranges import parts_of

CALLS = "CUPTI_ACTIVITY_KIND_RUNTIME"
RANGES = "NVTX_EVENTS"
OVERHEADS = ("CUPTI_ACTIVITY_KIND_OVERHEAD", "PROFILER_OVERHEAD")

_COMMON = {"start": "start_ns", "end": "end_ns", "globalTid": "global"}
_BACKTRACE = 67  # the class of a row that repeats a call, to carry its backtrace
# Other types of row name a thread, a domain or a category.
_MARKS, _RANGES = (34, 65), (59, 60, 70, 71)
_OPERATOR = r"[a-z_]\w*::[a-z_]|torch::autograd::|record_param_comms$"


def calls(database: Database) -> pd.DataFrame:
    rows = _named(database, CALLS, correlationId="correlation", eventClass="class")
    rows = rows[~rows.pop("class").isin([_BACKTRACE])]
    positions, names = _distinct(rows["name"])
    # The suffix is the CUDA version that brought the call, as in cudaLaunchKernel_v7000.
    names = names.str.replace(r"_v\d{4,5}$", "", regex=True)
    categories = np.where(names.str.match(r"cu[A-Z]", na=False), "cuda_driver", "cuda_runtime")
    rows = rows.assign(
        name=labels_at(positions, names),
        category=labels_at(positions, pd.Series(categories, dtype=str)),
    )
    return _on_threads(rows)


def ranges(database: Database) -> pd.DataFrame:
    numbers = {"eventType": "type", "textId": "id", "endGlobalTid": "closer", "domainId": "domain"}
    rows = database.frame(RANGES, _COMMON | numbers, {"text": "text"})
    rows = rows[rows["type"].isin([*_MARKS, *_RANGES]) | rows["type"].isna()]
    parts = parts_of(rows.pop("text").fillna(database.texts(rows.pop("id"), "").astype(TEXT)))
    positions, names = _distinct(parts["name"])

    def has_name(pattern: str) -> NDArray[np.bool_]:
        return np.take(names.str.match(pattern).to_numpy(bool), positions)

    is_mark = rows["type"].isin(_MARKS)
    is_torch = parts["id"].notna() | parts["sizes"].notna() | has_name("aten::")
    tests = {
        "instant": is_mark,
        "async": (rows["closer"] != rows["global"]).fillna(False),
        "cpu_op": parts["seq"].notna() | (is_torch & has_name(_OPERATOR)),
    }
    chosen = np.select([one.to_numpy(bool) for one in tests.values()], range(len(tests)), -1)
    rows = rows[["start_ns", "global", "domain"]].assign(
        end_ns=rows["end_ns"].mask(is_mark, rows["start_ns"]),
        name=parts["name"],
        category=labels_at(chosen, pd.Series([*tests, "user_annotation"])),
        **{
            "External id": parts["id"],
            "Sequence number": parts["seq"],
            "Input Dims": parts["sizes"],
            "input_op_ids": parts["inputs"],
        },
    )
    return _on_threads(rows)


def overheads(database: Database, table: str) -> pd.DataFrame:
    rows = _named(database, table)
    return _on_threads(rows.assign(category=label_for_all("overhead", rows)))


def _named(database: Database, table: str, **more: str) -> pd.DataFrame:
    rows = database.frame(table, _COMMON | {"nameId": "name"} | more, {})
    return rows.assign(name=database.texts(rows["name"], "unknown"))


def _distinct(labels: "pd.Series[str]") -> tuple[NDArray[np.integer], "pd.Series[str]"]:
    return labels.cat.codes.to_numpy(), labels.cat.categories.to_series()


def _on_threads(rows: pd.DataFrame) -> pd.DataFrame:
    ids = rows.pop("global")
    owner = ids // ID_SPAN
    thread = (ids - owner * ID_SPAN).fillna(0)
    return rows.assign(owner=owner, process=label_for_all("host", rows), thread=thread)
