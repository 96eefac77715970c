"""Prints `layers`: the blocks, then the costliest one's kernels, then the slow layers."""

from collections.abc import Iterator
from typing import Any

import pandas as pd
from rich.console import Console

from stepscope.analysis.tables.layers import FIRST_BLOCK, LARGER_LAYERS, SLOW_LAYERS
from stepscope.output.layout import ROOM_FOR_BARS, bar, plain, print_rows, say
from stepscope.output.picking import Picking
from stepscope.output.terminal import View, print_table
from stepscope.support.wording import counted, duration, percent, shortened

_MOST_KERNELS, _NAME_WIDTH, _BAR_WIDTH = 60, 60, 10
_MORE = "For every block's kernels, add --by kernel. For each layer's time, add --by layer."
_Row = dict[Any, Any]


def print_layers(console: Console, table: pd.DataFrame, picking: Picking) -> None:
    print_table(
        console, table, picking, View(brief=_brief, optional=("total_ns", "steps", "kinds"))
    )
    if table.empty or picking.name or not table.attrs.get(FIRST_BLOCK):
        return
    console.print()
    _print_kernels(console, table, table.attrs[FIRST_BLOCK])
    console.print()
    for line in (*layers_in_words(table), _MORE):
        say(console, plain(line))


def _brief(table: pd.DataFrame) -> pd.DataFrame:
    """Drop the columns that say the same, or the usual, in every row."""
    needless = [key for key in ("device", "steps") if key in table and table[key].nunique() == 1]
    needless += [key for key in ("passes", "kinds") if key in table and (table[key] == 1).all()]
    needless += [key for key in ("slow_layers",) if key in table and not table[key].any()]
    return table.drop(columns=[*needless, "total_ns"], errors="ignore")


def _block(table: pd.DataFrame, row: _Row) -> str:
    places = (f" on {key} {row[key]}" for key in ("rank", "device") if table[key].nunique() > 1)
    return f"block {row['block']}{''.join(places)}"


def _print_kernels(console: Console, table: pd.DataFrame, kernels: list[_Row]) -> None:
    repeats = int(table["repeats"].iloc[0])
    title = f"The kernels of {_block(table, kernels[0])}, in order, with their mean times:"
    say(console, plain(title, "bold"))
    costliest = sorted(kernels, key=lambda one: -one["share"])[:_MOST_KERNELS]
    rows = [
        [
            plain(f"  {one['name']}"),
            plain(one["family"] or "", "dim"),
            plain(duration(one["mean_ns"])),
            bar(console, one["share"], _BAR_WIDTH) if console.width >= ROOM_FOR_BARS else plain(""),
            plain(percent(one["share"])),
            plain(
                "" if one["layers"] == repeats else f"in {one['layers']:.3g} of {repeats}", "dim"
            ),
        ]
        for one in sorted(costliest, key=lambda one: one["position"])
    ]
    print_rows(console, rows, right=(2, 4), names={0: ()})
    if len(rows) < len(kernels):
        shown = f"The costliest {len(rows)} of {counted(len(kernels), 'kernel')}; see --by kernel."
        say(console, plain(shown, "dim"))


def layers_in_words(table: pd.DataFrame) -> Iterator[str]:
    """Say which layers are slow, from the table of blocks."""
    slow, blocks = table.attrs[SLOW_LAYERS], table.set_index(["rank", "device", "block"])
    passes = (blocks["passes"] * blocks["steps"]).round().to_dict()
    # The slowest layer of a run speaks for it.
    runs: dict[tuple[str, int], _Row] = {}
    for one in slow:
        runs.setdefault((_block(table, one), one["run_first"]), one)
    others = int(table["slow_layers"].sum())
    for (block, first), one in runs.items():
        others -= one["run_last"] - first + 1
        which = f"Layer {first} of {block}"
        if first < one["run_last"]:
            which = f"Layers {first} to {one['run_last']} of {block} are slow. Layer {one['layer']}"
        is_once = passes[one["rank"], one["device"], one["block"]] == 1
        yield (
            f"{which} takes {duration(one['mean_ns'])}, "
            f"{duration(one['excess_ns'])} more than its peers. "
            f"{shortened(one['name'], _NAME_WIDTH)} adds {duration(one['kernel_excess_ns'])}."
            + (" The trace has one pass, so this may not recur." if is_once else "")
        )
    if others:
        yield f"And {counted(others, 'other slow layer')}."
    for one in table.attrs[LARGER_LAYERS]:
        yield (
            f"Layer {one['layer']} of {_block(table, one)} is of a kind of its own, and takes "
            f"{duration(one['excess_ns'])} more than the commonest kind. That may be by design."
        )
    if table["slow_layers"].isna().all():
        yield "Whether a layer is slow is not known, as too few are alike in kernels and in time."
    elif not slow:
        yield "No layer is slower than its peers."
