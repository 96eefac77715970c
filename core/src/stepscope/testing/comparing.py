"""Compares what a plugin was given with what it left."""

import copy
from collections import Counter
from collections.abc import Callable
from typing import Any

import attrs
import pandas as pd

from stepscope.model.columns import has_role
from stepscope.model.raw import RawTrace
from stepscope.model.trace import Trace
from stepscope.model.vocabulary import WORK_ROLES, Role
from stepscope.pipeline.classify import classify
from stepscope.plugins.hooks import GENERIC, Hooks

_IDENTITY = ["name", "line", "start_ns", "end_ns"]


def work(events: pd.DataFrame) -> pd.DataFrame:
    return events.loc[has_role(events, *WORK_ROLES), _IDENTITY]


def work_before(raw: RawTrace, hooks: Hooks, vendor: str) -> pd.DataFrame:
    """Return what is work to the vendor or to the generic rules, or is hidden among work."""
    generic, own = (classify(raw.events, hooks, order) for order in ([GENERIC], [vendor, GENERIC]))
    is_work = has_role(generic, *WORK_ROLES) | has_role(own, *WORK_ROLES)
    on_stream = own["line"].isin(own.loc[is_work, "line"]).to_numpy()
    hidden = on_stream & has_role(own, Role.OVERHEAD) & ~has_role(generic, Role.OVERHEAD)
    return own.loc[is_work | hidden, _IDENTITY]


def lengths(work: pd.DataFrame) -> Counter[int]:
    """A plugin may rename work or correct its clock, so its length is what must stay."""
    return Counter((work["end_ns"] - work["start_ns"]).tolist())


def check_unchanged(what: str, call: Callable[[], object], arguments: dict[str, Any]) -> None:
    before = copy.deepcopy(_parts(arguments))
    call()
    for name, now in _parts(arguments).items():
        same = (
            now.equals(before[name])
            if isinstance(now, pd.DataFrame)
            else repr(now) == repr(before[name])
        )
        assert same, f"{what} changed {name}. Return a changed copy, as attrs.evolve makes."


def _parts(arguments: dict[str, Any]) -> dict[str, Any]:
    parts: dict[str, Any] = {}
    for name, value in arguments.items():
        if isinstance(value, RawTrace | Trace):
            fields = attrs.asdict(value, recurse=False)
            parts |= {f"{name}.{key}": part for key, part in fields.items() if "args" not in key}
        else:
            parts[name] = value
    return parts
