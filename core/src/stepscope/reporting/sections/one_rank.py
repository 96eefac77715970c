"""The sections on the model, from one rank: its layers, roofline, memory, modules and frames."""

from collections.abc import Iterator, Mapping, Sequence

import pandas as pd

from stepscope.analysis.tables.memory import NO_HOLDER, memory_caveats
from stepscope.model.diagnostics import as_table
from stepscope.output.compiled import brief, compiles_in_words
from stepscope.output.layers import layers_in_words
from stepscope.reporting import captions
from stepscope.reporting.blocks import (
    Block,
    Folded,
    Key,
    Text,
    caveats_of,
    missing,
    notes_on,
    plot,
)
from stepscope.reporting.charts.chart import Chart
from stepscope.reporting.charts.details import MOST_POOLS, pool_name
from stepscope.reporting.entities import Entity, Kind, block_entity, layer_entity
from stepscope.reporting.gathering import Report
from stepscope.reporting.grids import BUDGET, Look, grid
from stepscope.support.pandas_versions import TEXT, concatenated
from stepscope.support.wording import counted, size

_ROOFLINE_COLUMNS = [
    *("name", "time_ns", "roof_share", "calls", "tflops", "bandwidth_gbps", "bound"),
    *("device", "precision", "input_shapes", "note", "intensity", "device_spec"),
]
_ROOFLINE_KEY = {
    "Roof share": "The least time that the device's peaks allow, over the time taken.",
    "Bound": "Whether the peak rate or the memory bandwidth sets that least time.",
}
_ROOFLINE_NOTES = {
    "cache": "The data moved faster than the memory's peak, so it came from a cache.",
    "above_compute_roof": "Faster than the device can be: its FLOPs, precision or peak is wrong.",
    "above_memory_roof": "More data than any cache holds moved too fast: bytes or peak is wrong.",
    "fewer_flops": "A Winograd or FFT convolution does fewer FLOPs than are counted.",
    "at_least": "Its bytes are not known, so the true share may be higher.",
    "no_peak": "The device's peak for this precision is not known.",
}
_PEAK_COLUMNS = [
    *("device", "allocator", "peak_bytes", "peak_reserved_bytes", "step", "operator", "source"),
]
_MOST_HOLDERS = 10
_BLOCK_COLUMNS = [
    "block",
    "share",
    "repeats",
    "kernels",
    "mean_ns",
    "passes",
    "slow_layers",
    "name",
]
_LAYER_LABELS = {
    **{"repeats": "Layers", "mean_ns": "Mean layer", "passes": "Passes in a step"},
    **{"share": "Of kernel time", "name": "Costliest kernel"},
}


def layers(report: Report) -> Sequence[Block]:
    found, diagnostics = report.layers, report.details.diagnostics
    blocks, kernels, each = (found.tables[by] for by in ("block", "kernel", "layer"))
    notes = as_table(found.diagnostics)
    if blocks.empty:
        return missing(diagnostics, [], notes["message"].iloc[0])
    over = f"Means over the complete steps{captions.on_its_rank(report)}"
    of_blocks = Look(
        labels=_LAYER_LABELS,
        links={"block": _blocks_of(blocks), "name": Kind.KERNEL},
        subjects={"block": "Its time"},
        filters=False,
    )
    of_kernels = Look(
        labels={"layers": "In layers", "mean_ns": "Mean call", "share": "Of the block"},
        links={"block": _blocks_of(kernels), "name": Kind.KERNEL},
        subjects={"block": "Its kernels, in order", "name": "In the layers"},
    )
    numbers = each[["device", "block", "layer"]].to_numpy().tolist()
    of_layers = Look(
        labels={
            "mean_ns": "Time",
            "excess_ns": "Above its peers",
            "is_slow": "Slow",
            "name": "Kernel that adds most",
            "kernel_excess_ns": "It adds",
        },
        links={
            **{"layer": [layer_entity(*one) for one in numbers], "block": _blocks_of(each)},
            "name": Kind.KERNEL,
        },
        subjects={"layer": "Its time", "block": "Its layers"},
    )
    in_order = _with_blocks(kernels)[["name", "mean_ns", "share", "family", "layers", "block"]]
    rows = _with_blocks(each).drop(columns=["rank", "device"])
    return [
        Text(_of_rank(report, "A block is a run of kernels that repeats in a step, once a layer.")),
        *notes_on(notes, ["partial_pass"]),
        Text(" ".join(layers_in_words(blocks)), "verdict"),
        grid("blocks-table", "Blocks", over, _with_blocks(blocks)[_BLOCK_COLUMNS], of_blocks),
        grid("block-kernels-table", "Their kernels, in order", over, in_order, of_kernels),
        Folded([grid("layers-table", "Layers", over, rows, of_layers)], "Each layer"),
    ]


def _blocks_of(table: pd.DataFrame) -> list[Entity]:
    return [block_entity(*one) for one in table[["device", "block"]].to_numpy().tolist()]


def _with_blocks(table: pd.DataFrame) -> pd.DataFrame:
    return table.assign(block=[one.name for one in _blocks_of(table)])


def roofline(report: Report, charts: Mapping[str, Chart]) -> Sequence[Block]:
    details = report.details
    table = details.roofline.table
    if table["flops"].isna().all():
        caveats = [*caveats_of(details.roofline), Text("No operator ran.")]
        return missing(details.diagnostics, ["no_operators", "no_shapes"], caveats[0].text)
    lead = "How near each operator came to the device's peaks."
    if report.specs:
        lead += f" The peaks are those of {', '.join(one.name for one in report.specs)}."
    look = Look(
        labels={"device_spec": "Peaks of"},
        links={"name": Kind.OPERATOR},
        subjects={"name": "On the roofline"},
        has_facts=False,
        unseen=["intensity", *["device_spec"] * (len(report.specs) < 2)],
    )
    over, notes = captions.sums_of_one_rank(report), set(table["note"].dropna())
    return [
        Text(_of_rank(report, lead)),
        *caveats_of(details.roofline),
        *([plot("roofline-chart", charts["roofline"])] if "roofline" in charts else []),
        grid("roofline-table", "Roofline", over, table[_ROOFLINE_COLUMNS], look, budget=BUDGET),
        Key(
            _ROOFLINE_KEY | {word: text for word, text in _ROOFLINE_NOTES.items() if word in notes}
        ),
    ]


def memory(report: Report, charts: Mapping[str, Chart]) -> Sequence[Block]:
    details = report.details
    if "memory" not in charts:
        absent = "Nothing was allocated in these steps."
        return missing(details.diagnostics, ["no_memory_events"], absent)
    links, where = {"operator": Kind.OPERATOR}, captions.on_its_rank(report)
    peaks = details.memory["peak"][_PEAK_COLUMNS]
    by_operator = grid(
        *("allocations-table", "Allocations", captions.sums_of_one_rank(report)),
        details.memory["operator"].drop(columns="at_peak_bytes"),
        Look(links=links, subjects={"operator": "Its allocations"}, has_facts=False),
    )
    over = f"The highest level of each allocator{where}"
    return [
        Text(_of_rank(report, "What each allocator held, and its peak.")),
        *notes_on(details.diagnostics, ["out_of_memory"]),
        *notes_on(as_table(memory_caveats(details.memory["time"])), ["relative_memory"]),
        plot("memory-chart", charts["memory"]),
        grid("peaks-table", "Peaks", over, peaks, Look(links=links, filters=False)),
        *_holders(details.memory["alive"]),
        Folded([by_operator], "Allocations by operator"),
    ]


def _holders(alive: pd.DataFrame) -> Iterator[Block]:
    """Yield for each pool what held its peak."""
    pools = [rows for _, rows in alive.groupby(["device", "allocator"], dropna=False)]
    pools.sort(key=lambda rows: -rows["bytes"].sum())
    for number, rows in enumerate(pools[:MOST_POOLS]):
        table = _by_holder(rows)
        links = [
            None if one[:1] == "(" else Entity(Kind.OPERATOR, one) for one in table["operator"]
        ]
        subjects = {"operator": f"At the peak of {pool_name(rows)}"}
        yield grid(
            f"holders-table-{number}",
            f"What held the peak of {pool_name(rows)}",
            f"Sums of the blocks alive at that instant. They add up to {size(rows['bytes'].sum())}",
            table,
            Look(links={"operator": links}, subjects=subjects, has_facts=False, filters=False),
        )


def _by_holder(alive: pd.DataFrame) -> pd.DataFrame:
    """Return the largest holders of a pool's peak, and a row for the rest, so that they add up."""
    alive = alive.assign(blocks=alive["start_ns"].notna()).fillna({"operator": "(in no operator)"})
    groups = alive.groupby(["operator", "source"], dropna=False, as_index=False)
    table = groups[["bytes", "blocks"]].sum().sort_values("bytes", ascending=False, kind="stable")
    is_listed = table["operator"].isin(NO_HOLDER) | table.index.isin(table.index[:_MOST_HOLDERS])
    table, rest = table[is_listed], table.loc[~is_listed, ["bytes", "blocks"]]
    if len(rest):
        others = rest.sum().to_frame().T.assign(operator=f"({counted(len(rest), 'other')})")
        table = concatenated([table, others])
    return table[["operator", "bytes"]].assign(
        share=table["bytes"] / table["bytes"].sum(),
        blocks=table["blocks"].astype("Int64").where(table["blocks"] > 0),
        source=table["source"],
    )


def modules(report: Report) -> Sequence[Block]:
    details = report.details
    table = details.modules.table
    if table.empty:
        why = " ".join(one.text for one in caveats_of(details.modules)[::-1])
        return missing(details.diagnostics, [], why)
    side = "device" if table["device_total_ns"].notna().any() else "host"
    total = f"{side}_total_ns"
    times = [total, "share", *table.filter(regex=f"^{side}_(?!total|self)"), "host_total_ns"]
    columns = ["name", "calls", *(one for one in dict.fromkeys(times) if table[one].any())]
    around = [
        path[: -len(name) - 1] or None
        for path, name in zip(table["path"], table["name"], strict=True)
    ]
    look = Look(
        links={"name": [Entity(Kind.MODULE, one) for one in table["path"]], "inside": Kind.MODULE},
        subjects={"name": "Its time", "inside": "Modules in it"},
        unseen=["inside"],
    )
    tree = grid(
        *("modules-table", "Modules", captions.sums_of_one_rank(report)),
        table[columns].assign(inside=pd.Series(around, table.index, TEXT)),
        look,
        depths=table["depth"],
        # A module has at least the time of its children, so the largest still form a tree.
        place=-table[total].astype("int64"),
        budget=BUDGET,
    )
    lead = "A module's time includes its children, and the backward pass that it caused."
    return [Text(_of_rank(report, lead)), tree]


def compiled(report: Report) -> Sequence[Block]:
    outcome = report.details.compiled
    if outcome.table.empty:
        return missing(outcome.diagnostics, ["no_compiled_frames"], "No compiled frame ran.")
    lead = "A frame is a function that was compiled. No time counts for two frames."
    over = captions.sums_of_one_rank(report)
    return [
        Text(_of_rank(report, lead)),
        *(Text(line, "verdict") for line in compiles_in_words(outcome.table)),
        *caveats_of(outcome),
        grid("compiled-table", "Compiled frames", over, brief(outcome.table)),
    ]


def _of_rank(report: Report, lead: str) -> str:
    if report.focus is None or len(report.summary.files) == 1:
        return lead
    return f"{lead} This is rank {report.focus.rank}, {report.focus.reason}; --rank picks another."
