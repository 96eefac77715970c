"""One process as rocprofv3 recorded it, in the form that both of its formats are read into."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import numpy as np
import pandas as pd
import pyarrow as pa

from stepscope import Diagnostic, Header

_MEMORY_HEAPS = (1, 2)  # the public and private frame buffers


@attrs.frozen
class Agent:
    """A CPU or a GPU. `number` counts the machine's GPUs from 0, and is None if not stated."""

    is_gpu: bool
    number: int | None
    properties: Mapping[str, Any]


@attrs.frozen
class Symbol:
    name: str | None
    registers: int | None


@attrs.frozen(eq=False)
class Recording:
    """Each table has `start_ns`, `end_ns` and `correlation`. Any value may be missing.

    `kernels` also has `symbol`, `agent`, `queue`, `stream`, `dispatch`, `lds`, `scratch`, and
    `grid_x` to `block_z`. `copies` has `operation`, `source`, `target`, `stream` and `bytes`.
    `calls` has `api`, such as "hip_api", `operation`, `thread`, a marker's `message`, and a copy's
    `size` and `kind`. `unread` counts the records that are in no table, by their kind.
    """

    format: str
    kernels: pd.DataFrame
    copies: pd.DataFrame
    calls: pd.DataFrame
    agents: Mapping[int, Agent]
    symbols: Mapping[int, Symbol]
    unread: Counter[str]
    pid: int | None = None
    host: str | None = None
    header: Header = attrs.field(factory=Header)
    diagnostics: tuple[Diagnostic, ...] = ()
    may_lack_events: bool = False


def agent_of(is_gpu: bool, known: Mapping[str, Any]) -> Agent:
    """Return the agent that rocprofv3 describes with these keys, under PyTorch's names for them."""
    numbers = (whole(known.get(key)) for key in ("logical_node_type_id", "gpu_index"))
    banks = known.get("mem_banks")
    sizes = [
        whole(bank.get("size_in_bytes")) or 0
        for bank in (banks if isinstance(banks, list) else [])
        if isinstance(bank, dict) and bank.get("heap_type") in _MEMORY_HEAPS
    ]
    properties = {
        "name": text(known.get("product_name")) or text(known.get("name")),
        "device_vendor": "AMD",
        "gcnArchName": text(known.get("name")),
        "numSms": whole(known.get("cu_count")),
        "totalGlobalMem": whole(sum(sizes)),
    }
    return Agent(
        is_gpu,
        next((number for number in numbers if number is not None and number < 2**15), None),
        {key: value for key, value in properties.items() if value},
    )


def symbol_of(known: Mapping[str, Any]) -> Symbol:
    # The formatted name is shortened or mangled if the user asked for that.
    keys = ("demangled_kernel_name", "formatted_kernel_name", "kernel_name")
    names = [name for key in keys if (name := text(known.get(key)))]
    name = min(names, key=lambda name: name.startswith("_Z"), default="")
    counts = [whole(known.get(key)) for key in ("arch_vgpr_count", "accum_vgpr_count")]
    return Symbol(
        name.removesuffix(" [clone .kd]").removesuffix(".kd") or None,
        None if counts[0] is None else whole(counts[0] + (counts[1] or 0)),
    )


def api_of(kind: str) -> str:
    """Return the JSON's section for a kind of call, such as "hip_api" for HIP_RUNTIME_API_EXT."""
    found = re.fullmatch(r"([A-Z]+)_(\w+_)?API(_EXT)?", kind)
    return f"{found[1].lower()}_api" if found else kind.lower()


def whole(value: object) -> int | None:
    return value if type(value) is int and 0 <= value < 2**63 else None


def text(value: object) -> str | None:
    return value.encode(errors="replace").decode() if isinstance(value, str) and value else None


def as_frame(table: pa.Table) -> pd.DataFrame:
    frame: pd.DataFrame = table.to_pandas(
        types_mapper={pa.int64(): pd.Int64Dtype()}.get, strings_to_categorical=True
    )
    return frame


def distinct(keys: "pd.Series") -> list[Any]:
    return list(keys.dropna().unique().tolist())


def texts_of(keys: "pd.Series", known: Mapping[Any, str | None]) -> "pd.Series":
    """Look up each key. The result is categorical, as names are long and repeat."""
    position, values = pd.factorize(keys)
    codes, texts = pd.factorize(np.array([known.get(key) for key in values.tolist()], object))
    found = pd.Categorical.from_codes(np.r_[codes, -1][position], pd.Index(texts))
    return pd.Series(found, keys.index)


def numbers_of(keys: "pd.Series", known: Mapping[Any, int | None]) -> "pd.Series[int]":
    position, values = pd.factorize(keys)
    numbers = pd.array([known.get(key) for key in values.tolist()], "Int64")
    return pd.Series(numbers.take(position, allow_fill=True), keys.index)


def stacked(tables: Sequence[pd.DataFrame], labels: Sequence[str]) -> pd.DataFrame:
    """Concatenate tables, and keep the columns `labels` categorical, which pandas would not."""
    kinds = {
        label: pd.CategoricalDtype(
            pd.Index(sorted({one for table in tables for one in distinct(table[label])}))
        )
        for label in labels
    }
    alike = [
        table.assign(**{label: _recoded(table[label], kind) for label, kind in kinds.items()})
        for table in tables
    ]
    return pd.concat([table for table in alike if len(table)] or alike[:1], ignore_index=True)


def _recoded(column: "pd.Series", kind: pd.CategoricalDtype) -> "pd.Series":
    return column.astype("category").cat.set_categories(kind.categories)
