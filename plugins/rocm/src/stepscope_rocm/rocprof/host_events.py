"""HIP calls and ROCTx markers."""

import re

import pandas as pd

from stepscope_rocm.rocprof.recording import distinct, numbers_of, texts_of

_MARK = "roctxMarkA"
# These calls steer the profiler or name things, and mark no time.
_NO_MARKER = re.compile(r"roctx(Profiler|Name|GetThreadId|RangePop|RangeStop)")
# hipMemcpyKind, which PyTorch's traces give as a number.
_KINDS = {"HostToHost": 0, "HostToDevice": 1, "DeviceToHost": 2, "DeviceToDevice": 3}
_KIND_IN_NAME = {"HtoD": 1, "DtoH": 2, "DtoD": 3}
# What torch.autograd.profiler.emit_nvtx() adds to the name of an operator or annotation.
_TORCH_RANGE = re.compile(
    r"(?:, seq = (?P<seq>\d{1,18}))?(?:, op_id = (?P<id>\d{1,18}))?"
    r"(?:, sizes = (?P<sizes>\[[\[\]\d, ]*\]))?(?:, input_op_ids = \[[^=]*\])?"
)
_TORCH_KEY = re.compile(r", (seq|op_id|sizes|input_op_ids) = ")
_OPERATOR = re.compile(r"[a-z_]\w*::[a-z_]|torch::autograd::|record_param_comms$")
_PLACED = ["start_ns", "end_ns", "thread"]


def is_hip(calls: pd.DataFrame) -> "pd.Series[bool]":
    return calls["api"] == "hip_api"


def is_marker(calls: pd.DataFrame) -> "pd.Series[bool]":
    others = [name for name in distinct(calls["operation"]) if _NO_MARKER.match(name)]
    return (calls["api"] == "marker_api") & ~calls["operation"].isin(others)


def call_events(calls: pd.DataFrame) -> pd.DataFrame:
    """Return HIP's calls. A copy's `size` and `kind` describe the blit kernel that may run it."""
    calls = calls[is_hip(calls)]
    copiers = [name for name in distinct(calls["operation"]) if "Memcpy" in name]
    size, kind = (calls[arg].where(calls["operation"].isin(copiers)) for arg in ("size", "kind"))
    sizes = {one: int(one) for one in distinct(size) if re.fullmatch(r"[0-9]{1,15}", one)}
    kinds = {one: _KINDS.get(one.removeprefix("hipMemcpy")) for one in distinct(kind)}
    implied = {name: _KIND_IN_NAME.get(name.removeprefix("hipMemcpy")[:4]) for name in copiers}
    return calls[[*_PLACED, "correlation"]].assign(
        name=calls["operation"],
        category="hip_runtime",
        process="host",
        size=numbers_of(size, sizes),
        kind=numbers_of(kind, kinds).fillna(numbers_of(calls["operation"], implied)),
    )


def marker_events(calls: pd.DataFrame) -> pd.DataFrame:
    """Return ranges as annotations or operators, and marks as instants."""
    # The two formats store marks in different places.
    markers = calls[is_marker(calls)].sort_values(["start_ns", "correlation"])
    message = (
        markers["message"].astype(object).where(markers["message"].notna(), markers["operation"])
    )
    parts = {one: _parts(one) for one in distinct(message)}
    name, category, shapes = (
        texts_of(message, {one: own[key] for one, own in parts.items()})
        for key in ("name", "category", "sizes")
    )
    sequence, number = (
        numbers_of(message, {one: int(found) for one, own in parts.items() if (found := own[key])})
        for key in ("seq", "id")
    )
    is_empty = (markers["start_ns"] == markers["end_ns"]).fillna(False)
    is_mark = (markers["operation"] == _MARK) | is_empty
    return markers[_PLACED].assign(
        end_ns=markers["end_ns"].mask(is_mark, markers["start_ns"]),
        name=name,
        category=category.astype(object).fillna("user_annotation").mask(is_mark, "instant"),
        process="host",
        **{"External id": number, "Sequence number": sequence, "Input Dims": shapes},
    )


def _parts(message: str) -> dict[str, str | None]:
    key = _TORCH_KEY.search(message)
    found = key and _TORCH_RANGE.fullmatch(message, key.start())
    name = message[: found.start()] if found else message
    parts = found.groupdict() if found else dict.fromkeys(_TORCH_RANGE.groupindex)
    is_torch = found or name.startswith("aten::")
    is_operator = parts["seq"] or (is_torch and _OPERATOR.match(name))
    return parts | {"name": name, "category": "cpu_op" if is_operator else "user_annotation"}


def launch_ids(work: pd.DataFrame, calls: pd.DataFrame) -> "pd.Series[int]":
    """Return the correlation id of the HIP call behind each device event.

    Work carries the id of the innermost traced call. If HSA is traced too, that is an HSA call
    inside the HIP call.
    """
    own: pd.Series[int] = work["correlation"]
    columns = [*_PLACED, "correlation"]
    inner = calls.loc[(calls["api"] == "hsa_api") & calls["correlation"].isin(own), columns]
    if inner.empty:
        return own
    inner, outer = (
        table.dropna().astype("int64").sort_values("start_ns", kind="stable")
        for table in (inner, calls.loc[is_hip(calls), columns])
    )
    outer = outer.astype({"end_ns": "Int64", "correlation": "Int64"})
    pairs = pd.merge_asof(inner, outer, on="start_ns", by="thread", suffixes=("", "_outer"))
    pairs = pairs[(pairs["end_ns"] <= pairs["end_ns_outer"]).fillna(False)]
    around = zip(pairs["correlation"].tolist(), pairs["correlation_outer"].tolist(), strict=True)
    return numbers_of(own, dict(around)).fillna(own)


def pauses(calls: pd.DataFrame, work: pd.DataFrame) -> int:
    """Count the times that the program paused the profiler between two device events."""
    at_ns = calls.loc[calls["operation"] == "roctxProfilerPause", "start_ns"]
    return int(((at_ns > work["start_ns"].min()) & (at_ns < work["start_ns"].max())).sum())
