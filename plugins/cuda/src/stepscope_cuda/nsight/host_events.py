"""Runtime calls, NVTX ranges and the profiler's overhead."""

import numpy as np
import pandas as pd
import pyarrow as pa

from stepscope import TEXT
from stepscope_cuda.nsight.database import ID_SPAN, Database

CALLS = "CUPTI_ACTIVITY_KIND_RUNTIME"
RANGES = "NVTX_EVENTS"
OVERHEADS = ("CUPTI_ACTIVITY_KIND_OVERHEAD", "PROFILER_OVERHEAD")

_COMMON = {"start": "start_ns", "end": "end_ns", "globalTid": "global"}
_BACKTRACE = 67  # the class of a row that repeats a call, to carry its backtrace
# Other types of row name a thread, a domain or a category.
_MARKS, _RANGES = (34, 65), (59, 60, 70, 71)
# What torch.autograd.profiler.emit_nvtx() adds to the name of an operator or annotation.
_TORCH_RANGE = (
    r"(?s)^(?P<name>.*?)(?:, seq = (?P<seq>\d{1,18}))?(?:, op_id = (?P<id>\d{1,18}))?"
    r"(?:, sizes = (?P<sizes>\[[\[\]\d, ]*\]))?(?:, input_op_ids = (?P<inputs>\[.*\]))?$"
)
_OPERATOR = r"[a-z_]\w*::[a-z_]|torch::autograd::|record_param_comms$"


def host_events(database: Database) -> list[pd.DataFrame]:
    overheads = [_named(database, table).assign(category="overhead") for table in OVERHEADS]
    return [
        table.drop(columns="global").assign(
            owner=table["global"] // ID_SPAN,
            process="host",
            thread=(table["global"] % ID_SPAN).fillna(0),
        )
        for table in (_calls(database), _ranges(database), *overheads)
    ]


def _named(database: Database, table: str, **more: str) -> pd.DataFrame:
    rows = database.frame(table, _COMMON | {"nameId": "name"} | more, {})
    return rows.assign(name=database.texts(rows["name"]).fillna("unknown"))


def _calls(database: Database) -> pd.DataFrame:
    rows = _named(database, CALLS, correlationId="correlation", eventClass="class")
    rows = rows[~rows.pop("class").isin([_BACKTRACE])]
    # The suffix is the CUDA version that brought the call, as in cudaLaunchKernel_v7000.
    name = rows["name"].str.replace(r"_v\d{4,5}$", "", regex=True)
    return rows.assign(
        name=name,
        category=np.where(name.str.match(r"cu[A-Z]", na=False), "cuda_driver", "cuda_runtime"),
    )


def _ranges(database: Database) -> pd.DataFrame:
    numbers = {"eventType": "type", "textId": "id", "endGlobalTid": "closer", "domainId": "domain"}
    rows = database.frame(RANGES, _COMMON | numbers, {"text": "text"})
    rows = rows[rows["type"].isin([*_MARKS, *_RANGES]) | rows["type"].isna()]
    parts = _parts(rows["text"].fillna(database.texts(rows["id"])).fillna(""))
    is_mark = rows["type"].isin(_MARKS)
    is_torch = parts["id"].notna() | parts["sizes"].notna() | parts["name"].str.match("aten::")
    tests = {
        "instant": is_mark,
        "async": (rows["closer"] != rows["global"]).fillna(False),
        "cpu_op": parts["seq"].notna() | (is_torch & parts["name"].str.match(_OPERATOR)),
    }
    chosen = [test.to_numpy(bool) for test in tests.values()]
    return rows[["start_ns", "global", "domain"]].assign(
        end_ns=rows["end_ns"].mask(is_mark, rows["start_ns"]),
        name=parts["name"],
        category=np.select(chosen, list(tests), "user_annotation"),
        **{
            "External id": parts["id"].astype("Int64"),
            "Sequence number": parts["seq"].astype("Int64"),
            "Input Dims": parts["sizes"],
            "input_op_ids": parts["inputs"],
        },
    )


def _parts(texts: "pd.Series[str]") -> pd.DataFrame:
    # With Arrow's own type the matching is not a Python loop, and a missing part is empty.
    parts = texts.astype(pd.ArrowDtype(pa.large_string())).str.extract(_TORCH_RANGE).astype(TEXT)
    return parts.mask(parts == "").assign(name=parts["name"])
