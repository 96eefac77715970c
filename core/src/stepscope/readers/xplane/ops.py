"""Gathers what the stats and the programs say of the op behind each event."""

import json
import re
from collections.abc import Mapping
from functools import cache

import numpy as np
import pandas as pd

from stepscope.model.columns import first_present, mapped, mapped_pairs, nullable, present
from stepscope.model.op_names import innermost, type_of
from stepscope.readers.xplane.categories import TF_OP
from stepscope.readers.xplane.programs import Symbol, symbols_of

_TENSOR = re.compile(r"(\w+)\[([\d,]*)\]")
_HLO_OPERANDS = re.compile(r"^%\S+ = .*? [a-z][\w-]*\((.*?)\)(?:, [a-z_]+=|$)", re.DOTALL)
_SIZE = re.compile(r"\b(?:size|num_bytes):(\d{1,18})\b")


def name_tf_ops(events: pd.DataFrame) -> pd.DataFrame:
    """Name `scope/name:Type` by its type, as most files already do through the display name."""
    types = mapped(events["name"], lambda name: type_of(name) if re.match(TF_OP, name) else None)
    return events.assign(
        name=first_present(types, events["name"]).cat.remove_unused_categories(),
        long_name=first_present(events["long_name"], events["name"].where(types.notna())),
    )


def describe_ops(events: pd.DataFrame, programs: Mapping[str, bytes]) -> dict[str, "pd.Series"]:
    modules = _modules(events)
    symbols = _symbols(modules, events["xla_op"], programs)
    inputs = first_present(events["shape"], mapped(events["long_name"], _operands))
    result_types = mapped(symbols["result_type"], lambda name: json.dumps([name]))
    return {
        "xla_module": modules,
        "xla_run": events["xla_run"].mask(events["xla_run"].isin([-1])),  # TensorFlow's "none"
        "framework_op": first_present(
            symbols["framework_op"],
            events["op_path"].where(present(events, "xla_op")),
            mapped(
                events["tf_op"], lambda op: None if op in ("", "XlaModule:") else op.rstrip(":")
            ),
            mapped(events["long_name"], lambda name: name if re.match(TF_OP, name) else None),
        ),
        "source": first_present(symbols["source"], events["source"]),
        "input_shapes": mapped(inputs, _shapes),
        "input_types": first_present(mapped(inputs, _types), result_types),
        "bytes": events["bytes"].fillna(_sizes(events)),
    }


def _modules(events: pd.DataFrame) -> "pd.Series":
    names, ids = events["xla_module"], events["program"]
    numbered = mapped_pairs(names, ids, lambda name, id_: [f"{name}({id_ % 2**64})"], ["name"])
    return first_present(numbered["name"], names)


def _symbols(modules: "pd.Series", ops: "pd.Series", programs: Mapping[str, bytes]) -> pd.DataFrame:
    table_of = cache(lambda module: symbols_of(programs.get(module, b"")))

    def look_up(module: str, op: str) -> Symbol:
        return table_of(module).get(innermost(op), Symbol())

    return mapped_pairs(modules, ops, look_up, Symbol._fields)


def _operands(instruction: str) -> str | None:
    return found[1] if (found := _HLO_OPERANDS.match(instruction)) else None


def _shapes(inputs: str) -> str:
    shapes = [re.findall(r"\d{1,18}", sizes) for _, sizes in _TENSOR.findall(inputs)]
    return json.dumps([[int(size) for size in shape] for shape in shapes])


def _types(inputs: str) -> str:
    return json.dumps([name for name, _ in _TENSOR.findall(inputs)])


def _sizes(events: pd.DataFrame) -> "pd.Series[int]":
    details = first_present(events["memcpy_details"], events["memset_details"]).cat
    found = map(_SIZE.search, details.categories)
    sizes = np.array([*(int(size[1]) if size else -1 for size in found), -1])[details.codes]
    return nullable(sizes, sizes < 0)
