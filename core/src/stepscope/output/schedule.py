"""The terminal's view of `pipeline`: a few sentences, a picture of one step, and the table."""

from collections.abc import Iterator

import attrs
import numpy as np
import pandas as pd
from rich.console import Console
from rich.text import Text

from stepscope.analysis.schedule.bursts import Action
from stepscope.model.columns import ints
from stepscope.output.basis import Basis
from stepscope.output.layout import plain, say
from stepscope.output.picking import Picking
from stepscope.output.terminal import View, print_table
from stepscope.spans.nesting import holds_at
from stepscope.spans.sets import NO_LINK, Spans
from stepscope.support.wording import counted, duration, percent

# The letter that begins an action, what fills it with and without Unicode, and its colour.
_LOOKS = {
    Action.FORWARD: ("F", "░", "-", "cyan"),
    Action.BACKWARD: ("B", "▓", "=", "green"),
    Action.WEIGHTS: ("W", "▒", "~", "yellow"),
    Action.OTHER: ("", "o", "o", "magenta"),
    Action.BUBBLE: ("", "·", ".", "dim"),
}
_PASSES = (Action.FORWARD, Action.BACKWARD, Action.WEIGHTS)
_MOST_ROWS = 32
_FEWEST_CELLS = 20
_EVEN = 1.05
_OPTIONAL = (
    *("steps", "idle_ns", "forward_ns", "backward_ns", "communication_ns", "step_ns"),
    *("complete", "start_ns"),
)


def schedule_view(actions: pd.DataFrame, basis: Basis | None = None) -> View:
    """Return the view of either form of the table. `actions` are the rows of `--by action`."""
    basis = basis and attrs.evolve(basis, shares_a_clock=True)
    of_rows = View(brief=_brief, optional=_OPTIONAL, basis=basis)

    def instead(console: Console, table: pd.DataFrame, picking: Picking) -> None:
        if not table.empty:
            for lines in (
                list(map(plain, pipeline_in_words(table))),
                list(_picture(console, actions)),
            ):
                for line in lines:
                    say(console, line)
                if lines:
                    console.print()
        print_table(console, table, picking, of_rows)

    return View(instead=instead)


def _brief(table: pd.DataFrame) -> pd.DataFrame:
    needless = ["replica"] if table["replica"].nunique() < 2 else []
    if "stages" in table:
        needless.append("stage" if _is_interleaved(table) else "stages")
        needless += ["microbatches"] if table["microbatches"].nunique(dropna=False) == 1 else []
    elif table["complete"].all():
        needless.append("complete")
    return table.drop(columns=needless)


def _is_interleaved(table: pd.DataFrame) -> bool:
    return bool(table["stages"].str.contains(",", na=False, regex=False).any())


def pipeline_in_words(table: pd.DataFrame) -> Iterator[str]:
    if "stages" not in table:
        return
    stages = {one for text in table["stages"].dropna() for one in text.split(",")}
    facts = [f"{counted(len(stages), 'stage')} on {counted(len(table), 'rank')}"]
    has_gaps = stages != set(map(str, range(len(stages))))
    if len(table) == 1 or table["stages"].hasnans or has_gaps:
        facts = [f"{counted(len(table), 'rank')} of a pipeline"]
    if (replicas := table["replica"].nunique()) > 1:
        facts.append(f"in {replicas:,} replicas")
    if len(counts := table["microbatches"].dropna().unique()) == 1:
        facts.append(f"with {counts[0]:,} microbatch{'' if counts[0] == 1 else 'es'} a step")
    yield ", ".join(facts) + "."
    if (timed := table.dropna(subset="step_ns")).empty:
        return
    bubble_ns, step_ns = timed[["bubble_ns", "step_ns"]].mean()
    yield f"The bubble is {percent(bubble_ns, step_ns)} of the mean step's {duration(step_ns)}."
    busy_ns = timed.groupby("stages")["busy_ns"].mean()
    if (idle_ns := timed["idle_ns"].mean()) > timed["busy_ns"].mean():
        yield f"The ranks are idle or in Python for {duration(idle_ns)}, longer than they compute."
    elif len(busy_ns) > 1:
        name, others_ns = str(busy_ns.idxmax()), busy_ns.drop(busy_ns.idxmax()).mean()
        if busy_ns.max() <= _EVEN * others_ns:
            yield f"The stages are even: each rank computes for about {duration(busy_ns.mean())}."
        else:
            which = f"rank has stages {name}" if "," in name else f"is stage {name}"
            yield (
                f"The busiest {which}: it computes for {duration(busy_ns.max())}, against "
                f"{duration(others_ns)} for the others."
            )


def _picture(console: Console, actions: pd.DataFrame) -> Iterator[Text]:
    """Yield a heading, a row for each stage of one replica in a usual step, and a legend."""
    actions = actions.assign(end_ns=actions["start_ns"] + actions["duration_ns"])
    passes = actions[actions["action"].isin(_PASSES)]
    passes = passes[passes["complete"]] if passes["complete"].any() else passes
    if passes.empty:
        return
    if passes["replica"].notna().any():
        fullest = passes.groupby("replica")["rank"].nunique().idxmax()
        passes = passes[passes["replica"] == fullest]
    # Of the ranks that share a stage, the lowest stands for all.
    rows = passes[["stage", "rank"]].drop_duplicates().sort_values(["stage", "rank"])
    rows = rows[rows["stage"].isna() | ~rows["stage"].duplicated()]
    step = _usual_step(passes[passes["rank"].isin(rows["rank"])])
    own = actions[actions["rank"].isin(rows["rank"])]
    start_ns = int(passes["start_ns"][passes["step"] == step].min())
    end_ns = int(own["end_ns"][own["step"] == step].max())
    # A late stage begins to wait for its next step while the first still ends this one.
    own = own[(own["step"] == step) | (own["action"] == Action.BUBBLE)]

    shown = list(rows.head(_MOST_ROWS).itertuples(index=False))
    names = [f"rank {rank}" if pd.isna(stage) else f"stage {stage}" for stage, rank in shown]
    room = max(map(len, names)) + 1
    cells = max(console.width - room, _FEWEST_CELLS)
    edges = start_ns + np.linspace(0, end_ns - start_ns, cells + 1).astype(np.int64)
    replica = f" of replica {passes['replica'].min()}" if actions["replica"].nunique() > 1 else ""
    cell_ns = (end_ns - start_ns) / cells
    yield plain(f"Step {step}{replica}", "bold") + plain(
        f" ({duration(end_ns - start_ns)}; a character is {duration(cell_ns)})", "dim"
    )
    for name, (stage, rank) in zip(names, shown, strict=True):
        of_row = own[own["rank"] == rank]
        of_row = of_row[(of_row["stage"] == stage).fillna(True)]
        line = plain(name.ljust(room)) + _row(console, of_row, Spans(edges[:-1], edges[1:]))
        line.rstrip()
        yield line
    if len(rows) > len(shown):
        yield plain(f"{len(shown)} of {len(rows):,} stages; see --by action.", "dim")
    legend = (
        f"{letter}{fills[console.options.ascii_only]} {action}"
        for action, (letter, *fills, _) in _LOOKS.items()
        if (own["action"] == action).any()
    )
    yield plain(" " * room + "  ".join(legend), "dim")


def _usual_step(passes: pd.DataFrame) -> int:
    """Return the step of median length, among those that the most ranks have."""
    steps = passes.groupby("step").agg({"rank": "nunique", "start_ns": "min", "end_ns": "max"})
    steps = steps[steps["rank"] == steps["rank"].max()]
    in_order = (steps["end_ns"] - steps["start_ns"]).sort_values(kind="stable").index
    return int(in_order[(len(in_order) - 1) // 2])


def _row(console: Console, actions: pd.DataFrame, cells: Spans) -> Text:
    """Draw in each cell the kind of action that fills most of it, and label each action's start."""
    spans, kinds = Spans(ints(actions, "start_ns"), ints(actions, "end_ns")), list(_LOOKS)
    kind = np.array([kinds.index(one) for one in actions["action"]], np.int64)
    filled = np.stack([spans[kind == at].covered_within(cells) for at in range(len(kinds))])
    is_blank = 2 * filled.sum(axis=0) < cells.end - cells.start
    drawn = np.full(len(cells), NO_LINK)
    for at in np.unique(kind):
        own = np.flatnonzero(kind == at)
        wins = np.flatnonzero((filled.argmax(axis=0) == at) & ~is_blank)
        drawn[wins] = own[spans[own].most_overlapping(cells[wins])]
    # A pass that is too short to fill a cell still shows, unless another pass is drawn there.
    is_pass = actions["action"].isin(_PASSES).to_numpy(bool)
    short = np.setdiff1d(np.flatnonzero(is_pass), drawn)
    cell = cells.containing(spans.start[short])
    is_free = (cell != NO_LINK) & ~holds_at(is_pass, drawn[cell])
    drawn[cell[is_free]] = short[is_free]
    line, microbatch = Text(), ints(actions, "microbatch")
    for run in np.split(drawn, np.flatnonzero(np.diff(drawn)) + 1):
        if run[0] == NO_LINK:
            line.append(" " * len(run))
            continue
        letter, *fills, style = _LOOKS[kinds[kind[run[0]]]]
        label = letter if microbatch[run[0]] == NO_LINK else f"{letter}{microbatch[run[0]]}"
        label = label if len(label) <= len(run) else letter
        line.append(label.ljust(len(run), fills[console.options.ascii_only]), style)
    return line
