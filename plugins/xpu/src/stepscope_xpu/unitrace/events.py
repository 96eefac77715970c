"""Turns unitrace's two categories and its flows into PyTorch's categories and correlation ids."""

import re
from collections.abc import Iterable

import pandas as pd

COMMAND_ID = "unitrace_id"

# A command's name ends in its size in bytes, or in its SIMD width, groups and group size.
_COMMAND = re.compile(
    r"(?s)(Tile #\d+: )?(?P<name>.*?)(\[(?P<bytes>\d{1,18})\]|\[(SIMD|ANY)[^][]*\])?"
)
_LAUNCH_SHAPE = re.compile(r" \{([\d;, ]+)\} \{([\d;, ]+)\}\]$")
_API = r"(zeCommandListAppend|clEnqueue)"
_COMMAND_CATEGORIES = {
    rf"{_API}\w*(Fill|Memset)": "gpu_memset",
    rf"{_API}\w*(Copy|[Mm]emcpy|Read|Write(Buffer|Image)|Map|Unmap|Migrate|Prefetch)": "gpu_memcpy",
    _API: "xpu_sync",  # barriers, events and timestamps are no work
    "": "kernel",
}
_MPI_TRANSFER = r"MPI_I?(?i:all(?!oc)|bcast|barrier|reduce|gather|scatter|send|recv|wait)"
# ITT ranges are named DOMAIN::NAME, and all other host events are calls.
_HOST_CATEGORIES = {
    r"(ze[stx]?|cl)[A-Z]": "xpu_driver",
    rf"oneCCL::|{_MPI_TRANSFER}": "collective_comm",
    r"PyTorch::([a-z_]\w*::[a-z_]|torch::autograd::|\w+Backward\d*$|record_param_comms$)": "cpu_op",
    r".*::": "user_annotation",
    "": "xpu_runtime",
}
_SUBMITS = r"zeCommand\w*(Append|Execute)|clEnqueue"


def as_pytorch_events(events: pd.DataFrame, device_lines: Iterable[int]) -> pd.DataFrame:
    is_flow = events["category"] == "flow_start"
    # Flows that start on a device lead to the host's waits, and are not launches.
    flows = events[is_flow & ~events["line"].isin(device_lines)]
    events = events[~is_flow].drop(columns="flow_id").reset_index(drop=True)
    is_command = events["category"] == "gpu_op"

    kind, kinds = pd.MultiIndex.from_frame(events[["category", "name"]]).factorize()
    columns = ["category", "name", "bytes", "long_name", "grid", "block"]
    described = pd.DataFrame([_describe(*one) for one in kinds], columns=columns, dtype=object)
    described = described.astype(dict.fromkeys(columns, "category") | {"bytes": "Int64"})
    rows = events.loc[is_command, "line"]
    return events.drop(columns=COMMAND_ID).assign(
        **{column: described[column].array.take(kind) for column in columns},
        correlation=_correlations(events, is_command, flows),
        stream=rows.rank(method="dense").astype("Int64") - 1,
    )


def _describe(category: str, name: str) -> tuple[str | int | None, ...]:
    """Return the category, name, bytes, full name, grid and block of one kind of event.

    The size is cut from the name, so that all launches of a kernel share a row in the tables.
    """
    if category == "cpu_op":
        return _first_match(_HOST_CATEGORIES, name), name.removeprefix("PyTorch::"), *[None] * 4
    if category != "gpu_op" or not (parts := _COMMAND.fullmatch(name)):
        return category, name, *[None] * 4
    size = None if parts["bytes"] is None else int(parts["bytes"])
    sizes = _LAUNCH_SHAPE.search(name)
    shape = [f"[{one.replace(';', ',')}]" for one in sizes.groups()] if sizes else [None, None]
    return _first_match(_COMMAND_CATEGORIES, parts["name"]), parts["name"], size, name, *shape


def _first_match(categories: dict[str, str], name: str) -> str:
    return next(category for pattern, category in categories.items() if re.match(pattern, name))


def _correlations(
    events: pd.DataFrame, is_command: "pd.Series[bool]", flows: pd.DataFrame
) -> "pd.Series[int]":
    """Return a correlation id for each command and the call that submitted it: the call's row.

    A flow starts with the call and has the command's id. One call may submit many commands.
    """
    names = events["name"].cat.categories
    calls = events[~is_command & events["name"].isin(names[names.str.match(_SUBMITS)])]
    place = ["line", "start_ns"]
    # Times are coarse. Of two calls that start together, the longer holds the other or follows it.
    calls = calls.sort_values("end_ns", kind="stable").drop_duplicates(place, keep="last")
    starts = flows[[*place, "flow_id"]].dropna().merge(calls[place].reset_index(names="call"))
    commands = events.loc[is_command, ["start_ns", COMMAND_ID]].dropna().reset_index(names="row")
    pairs = pd.merge_asof(
        commands.sort_values("start_ns", kind="stable"),
        starts.astype({"call": "Int64"}).sort_values("start_ns", kind="stable"),
        on="start_ns",
        left_by=COMMAND_ID,
        right_by="flow_id",
        direction="nearest",
    )
    launchers = starts["call"].unique()
    of_calls = pd.Series(launchers, launchers, "Int64")
    found: pd.Series[int] = pd.concat([pairs.set_index("row")["call"], of_calls])
    return found.reindex(events.index).astype("Int64")
