"""The `layers` table: the blocks of kernels that repeat in a step, their kernels and layers."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from stepscope.analysis.blocks.chains import Alphabet
from stepscope.analysis.blocks.peers import compare
from stepscope.analysis.blocks.search import Block, Found, blocks_in
from stepscope.analysis.call_tree import work_of
from stepscope.hooks.analysis import Analysis, Job, Option, Result, Scope, stacked
from stepscope.model.columns import DTYPES, among, has_role, ints
from stepscope.model.compiling import compiler_spans, lie_within
from stepscope.model.diagnostics import Diagnostic
from stepscope.model.trace import Trace
from stepscope.model.vocabulary import Family, Role
from stepscope.spans.nesting import follow
from stepscope.spans.sets import NO_LINK, Ints
from stepscope.support.frozen import frozen
from stepscope.support.pandas_versions import TEXT
from stepscope.support.wording import counted

# The keys in the default table's `attrs` of the rows that the terminal shows below it.
FIRST_BLOCK, SLOW_LAYERS, LARGER_LAYERS = "kernels_of_first_block", "slow_layers", "larger_layers"
_MOST_SLOW_LAYERS = 8
_LEAST_SHARE, _LEAST_SHARE_OF_A_LOOP = 0.01, 0.5

_WHICH = {"device": "int64", "block": "int64"}
_COLUMNS: dict[str, dict[str, Any]] = {
    "block": {
        **_WHICH,
        **dict.fromkeys(("repeats", "kernels", "mean_ns"), "int64"),
        "share": "float64",
        "passes": "float64",
        **dict.fromkeys(("steps", "kinds"), "int64"),
        "slow_layers": "Int64",
        "total_ns": "int64",
        "name": TEXT,
    },
    "kernel": {
        **_WHICH,
        "position": "int64",
        "name": TEXT,
        "family": TEXT,
        "layers": "float64",
        "mean_ns": "int64",
        "share": "float64",
    },
    "layer": {
        **_WHICH,
        **dict.fromkeys(("layer", "kind", "kernels", "mean_ns"), "int64"),
        "excess_ns": "Int64",
        "is_slow": "boolean",
        "name": TEXT,
        "kernel_excess_ns": "Int64",
    },
}
_MEMBERS = ("row", "device", "block", "run", "layer")
_Rows = dict[str, list[dict[str, Any]]]


@frozen(eq=False, repr=False)
class _OfRank:
    """A rank's table for each choice of `by`, and what the diagnostics need."""

    tables: dict[str, pd.DataFrame]
    left_over: int
    kernels: int
    searched: int


def _of_rank(trace: Trace, scope: Scope, by: str) -> _OfRank:
    return _search(trace, scope)[0]


def _search(trace: Trace, scope: Scope) -> tuple[_OfRank, list[pd.DataFrame]]:
    """Return the rank's tables, and each listed block's kernels, with its number as `block`."""
    work = work_of(trace)
    tuning = lie_within(
        trace.events, ints(work, "launch"), compiler_spans(trace.events, trace.terms)
    )
    is_kernel = has_role(work, Role.KERNEL)
    is_counted = np.isin(ints(work, "step"), ints(scope.counted(trace), "step"))
    kernels = work[is_kernel & is_counted & ~tuning]
    kernels = kernels[kernels["step"].notna()]
    launch = ints(kernels, "launch")
    sent_ns = follow(ints(trace.events, "start_ns"), launch)
    sent_ns = np.where(launch == NO_LINK, ints(kernels, "start_ns"), sent_ns)
    found = blocks_in(kernels.assign(sent_ns=sent_ns), trace.terms)

    rows: _Rows = {one: [] for one in _COLUMNS}
    all_ns = _time_of_lanes(kernels)
    numbered, members = dict.fromkeys(all_ns, 0), []
    for own, block, share in _listed(found, all_ns):
        device = int(own["device"].iloc[0])
        for kind, row in _rows_of(trace, own, block, found.alphabet, share):
            rows[kind].append({"device": device, "block": numbered[device], **row})
        members.append(own[list(_MEMBERS)].assign(block=numbered[device]))
        numbered[device] += 1
    tables = {
        kind: pd.DataFrame(
            {
                key: pd.Series([row[key] for row in rows[kind]], dtype=of)
                for key, of in types.items()
            }
        )
        for kind, types in _COLUMNS.items()
    }
    return _OfRank(tables, found.left_over, int(is_kernel.sum()), len(kernels)), members


def _listed(found: Found, all_ns: dict[Any, int]) -> list[tuple[pd.DataFrame, Block, float]]:
    """Return the kernels, block and share of each row, the costliest first."""
    alphabet, layers, loops = found.alphabet, [], []
    for _, own in found.kernels.groupby(["device", "block"]):
        block = found.blocks[own["block"].iloc[0]]
        share = own["time_ns"].sum() / all_ns[own["device"].iloc[0]]
        if alphabet.is_attention[block.usual].any():
            layers.append((own, block, share))
        elif alphabet.may_be_product[block.usual].any():
            layers += [(own, block, share)] * bool(share >= _LEAST_SHARE)
        elif share >= _LEAST_SHARE_OF_A_LOOP:  # such as an optimiser's, over its tensors
            loops.append((own, block, share))
    return sorted(layers or loops, key=lambda one: -one[0]["time_ns"].sum())


def _time_of_lanes(kernels: pd.DataFrame) -> dict[Any, int]:
    """Return each device's kernel time, without the streams that run only collectives."""
    lanes = kernels.assign(computes=~among(kernels, "family", [Family.COLLECTIVE]))
    sums = lanes.groupby(["device", "stream"], dropna=False)[["duration_ns", "computes"]].sum()
    return sums[sums["computes"] > 0].groupby("device")["duration_ns"].sum().clip(lower=1).to_dict()


def _rows_of(
    trace: Trace, kernels: pd.DataFrame, block: Block, alphabet: Alphabet, share: float
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the rows of one block on one device, each with the `by` of its table."""
    runs, steps = kernels["run"].nunique(), kernels["step"].nunique()
    total_ns, peers = int(kernels["time_ns"].sum()), compare(kernels, block.depth, alphabet, trace)
    names, families = [*alphabet.names, None], [*DTYPES["family"].categories, None]
    for position, (name, calls, time_ns) in enumerate(_in_order(kernels)):
        row = {"position": position, "name": names[name], "family": families[alphabet.family[name]]}
        row |= {"layers": calls / runs, "mean_ns": round(time_ns / calls)}
        yield "kernel", {**row, "share": time_ns / max(total_ns, 1)}

    layers = kernels.groupby("layer")["time_ns"].agg(["size", "sum"]).to_numpy()
    for layer, (calls, time_ns) in enumerate((layers / runs).round().tolist()):
        excess_ns, cause_ns = (_whole(one[layer]) for one in (peers.excess_ns, peers.cause_ns))
        row = {"layer": layer, "kind": peers.kind[layer], "kernels": calls, "mean_ns": time_ns}
        row |= {"excess_ns": excess_ns, "kernel_excess_ns": cause_ns}
        is_slow = None if excess_ns is None or peers.is_larger[layer] else peers.is_slow[layer]
        yield "layer", {**row, "is_slow": is_slow, "name": names[peers.cause[layer]]}

    row = {"repeats": block.depth, "kernels": len(block.usual), "share": share, "steps": steps}
    row |= {"mean_ns": round(total_ns / (runs * block.depth)), "total_ns": total_ns}
    row |= {"passes": runs / steps, "kinds": peers.kind.max() + 1}
    costliest = np.bincount(kernels["name"], kernels["time_ns"] + 1).argmax()
    slow = None if np.isnan(peers.excess_ns).all() else peers.is_slow.sum()
    yield "block", {**row, "slow_layers": slow, "name": names[costliest]}


def _whole(value: float) -> int | None:
    return None if np.isnan(value) else round(value)


def _in_order(kernels: pd.DataFrame) -> Ints:
    """Return the name, calls and time of each kernel of a block. Variants follow each other."""
    sums = kernels.groupby(["place", "extra", "name"])["time_ns"].agg(["size", "sum"]).reset_index()
    sums = sums.sort_values(
        ["place", "extra", "size"], ascending=[True, True, False], kind="stable"
    )
    return sums[["name", "size", "sum"]].to_numpy(np.int64)


def layers(job: Job, by: str) -> Result:
    """Return the blocks that repeat in the complete steps, the costliest first.

    `repeats` is the number of layers in one pass, and `mean_ns` the kernel time of one layer.
    `share` is of the device's kernel time. `by` gives the blocks' kernels or layers instead.
    """
    table = _tables_of(job.by_rank)[by]
    has_events = not (job.diagnostics["code"] == "aggregated").any()  # if not, the runner says so
    return Result(table, list(_diagnostics(list(job.by_rank.values()), table.empty and has_events)))


def _tables_of(by_rank: dict[int, _OfRank]) -> dict[str, pd.DataFrame]:
    tables = {
        kind: stacked({rank: one.tables[kind] for rank, one in by_rank.items()})
        for kind in _COLUMNS
    }
    blocks = tables["block"].sort_values("total_ns", ascending=False, kind="stable")
    keys = ["rank", *_WHICH]
    kernels, of_layers = (blocks[keys].merge(tables[kind], on=keys) for kind in ("kernel", "layer"))
    slow = of_layers[of_layers["is_slow"].fillna(False)]
    larger = of_layers[of_layers["is_slow"].isna() & of_layers["excess_ns"].notna()]
    blocks.attrs[FIRST_BLOCK] = _records(blocks[keys].head(1).merge(kernels, on=keys))
    for key, found in ((SLOW_LAYERS, _with_runs(slow, keys)), (LARGER_LAYERS, larger)):
        worst = found.sort_values("excess_ns", ascending=False, kind="stable")
        blocks.attrs[key] = _records(worst.head(_MOST_SLOW_LAYERS))
    return {"block": blocks, "kernel": kernels, "layer": of_layers}


def _with_runs(slow: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """Add the first and the last of the neighbouring layers that are slow in the same kernel."""
    offset = ints(slow, "layer") - np.arange(len(slow))
    runs = slow.assign(offset=offset).groupby([*keys, "name", "offset"], dropna=False)["layer"]
    return slow.assign(run_first=runs.transform("min"), run_last=runs.transform("max"))


def _records(table: pd.DataFrame) -> list[dict[Any, Any]]:
    return table.astype(object).where(table.notna(), None).to_dict("records")


def _diagnostics(ranks: list[_OfRank], is_empty: bool) -> Iterator[Diagnostic]:
    why = "No block of kernels repeats within a step."
    if not any(one.kernels for one in ranks):
        why = "Layers are found from a device's kernels, and the trace has none."
    elif not any(one.searched for one in ranks):
        why = "Layers are sought in complete steps, and none has a kernel of the model's."
    yield Diagnostic("no_layers", is_empty, why)
    left_over = sum(one.left_over for one in ranks)
    yield Diagnostic(
        "partial_pass",
        left_over,
        f"The layers of a pass that began before its step, or ended after it, are in no row: "
        f"{counted(left_over, 'kernel')}.",
    )


@frozen(eq=False, repr=False)
class Layers:
    """The table for each choice of `by`, and the layer that each kernel is in.

    `members` has a kernel's `row` among the events, and its `device`, `block`, `run` and `layer`.
    A run is one pass through the block's layers.
    """

    tables: dict[str, pd.DataFrame]
    members: pd.DataFrame
    diagnostics: list[Diagnostic]


def layers_of(trace: Trace, scope: Scope) -> Layers:
    """Return all that one search finds on one rank."""
    found, members = _search(trace, scope)
    tables = _tables_of({trace.rank: found})
    none = pd.DataFrame(columns=list(_MEMBERS), dtype="int64")
    notes = [*_diagnostics([found], tables["block"].empty)]
    return Layers(tables, pd.concat([none, *members], ignore_index=True), notes)


LAYERS = Analysis(
    "layers",
    "The blocks of kernels that repeat in a step, and any layer slower than its peers.",
    _of_rank,
    options=(
        Option(
            "by",
            "A row for each block, each kernel of a block, or each layer.",
            "block",
            choices=tuple(_COLUMNS),
        ),
    ),
    reduce=layers,
    reads="events",
)
