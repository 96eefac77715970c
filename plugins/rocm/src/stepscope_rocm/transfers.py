"""Copies and fills, which HIP's runtime may run as kernels of its own (blits)."""

import attrs
import pandas as pd

from stepscope import TEXT, RawTrace
from stepscope_rocm.trace import CALL_CATEGORIES

_CATEGORY_OF_BLIT = {"__amd_rocclr_copy": "gpu_memcpy", "__amd_rocclr_fill": "gpu_memset"}
# hipMemcpyKind. With any other, the kernel's copy counts as device to device.
_DIRECTIONS = {"0": " (HtoH)", "1": " (HtoD)", "2": " (DtoH)"}


def with_transfers_described(raw: RawTrace) -> RawTrace:
    """Turn blit kernels into copies and fills. Take missing sizes and directions from the calls."""
    events = raw.events
    names = events["name"].cat.categories
    category, is_blit = events["category"], pd.Series(False, events.index)
    for prefix, wanted in _CATEGORY_OF_BLIT.items():
        rows = (category == "kernel") & events["name"].isin(names[names.str.startswith(prefix)])
        category = _with_texts(category, pd.Series(wanted, rows.index[rows], TEXT))
        is_blit |= rows

    is_copy = category == "gpu_memcpy"
    asked = _call_args(raw, events[is_copy & (is_blit | events["bytes"].isna())])
    size = pd.to_numeric(asked["size"].where(asked["size"].str.fullmatch(r"\d{1,15}", na=False)))
    direction = asked["kind"].map(_DIRECTIONS)[is_blit].dropna().astype(TEXT)
    directed = events["name"][direction.index].astype(TEXT) + direction
    events = events.assign(
        category=category,
        name=_with_texts(events["name"], directed),
        bytes=events["bytes"].fillna(size.astype("Int64")),
    )
    return attrs.evolve(raw, events=events)


def _call_args(raw: RawTrace, copies: pd.DataFrame) -> pd.DataFrame:
    """Return the `size` and `kind` args of each copy's call, unless copies share that call."""
    events = raw.events
    wanted = copies["correlation"].dropna().drop_duplicates(keep=False)
    calls = events.loc[events["category"].isin(CALL_CATEGORIES), "correlation"]
    calls = calls[calls.isin(wanted)].drop_duplicates(keep=False)
    found = [(str(args.get("size")), str(args.get("kind"))) for args in raw.args_of(calls.index)]
    copy_rows = pd.Series(wanted.index, wanted.array).loc[calls.to_numpy("int64")].to_numpy()
    return pd.DataFrame(found, copy_rows, ["size", "kind"], dtype=TEXT)


def _with_texts(column: "pd.Series", texts: "pd.Series[str]") -> "pd.Series":
    if texts.empty:
        return column
    column = column.cat.set_categories(column.cat.categories.union(texts.unique().tolist()))
    column.loc[texts.index] = texts.to_numpy()
    return column
