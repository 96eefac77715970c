"""The `stacks` table, from which flame graphs are drawn."""

import re
from collections import Counter
from functools import partial

import numpy as np
import pandas as pd

from stepscope.analysis.call_tree import CallTree, call_tree
from stepscope.analysis.passes import joined_across_threads
from stepscope.analysis.tabulation import finished, largest_first
from stepscope.analysis.threads import step_threads
from stepscope.hooks.analysis import Analysis, Job, Option, Result, Scope, stacked
from stepscope.model.columns import codes, first_present, has_role, ints, mapped, spans_of
from stepscope.model.diagnostics import Diagnostic
from stepscope.model.names import scopes_of, type_of, without_step_number
from stepscope.model.terms import Term, Terms
from stepscope.model.trace import Trace
from stepscope.model.vocabulary import CALL_ROLES, TREE_ROLES, Role
from stepscope.spans.nesting import follow, paths, sum_by
from stepscope.spans.sets import NO_LINK, Ints, Mask
from stepscope.support.pandas_versions import TEXT
from stepscope.support.wording import counted, duration, listed

_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+(?=>$)")
# A thread that does none of the step's work is idle if it waits for this share of its time.
_NEARLY_ALL = 0.9
# It also waits in a frame in which nothing happens for this share of the recording.
_SILENT = 0.5
_POLLING = (Role.QUERY, Role.RUNTIME_CALL)


def stacks(trace: Trace, scope: Scope, by: str, idle: bool) -> tuple[pd.DataFrame, dict[str, int]]:
    """Return each stack of calls, outermost first and joined by `;`, with its self time.

    By device time, a stack ends in the device event, and the stacks add up to all device work. By
    host time, a stack starts with its thread. `auto` means device time if the trace has a device.
    Unless `idle` is asked for, the time in which other threads than the step's are idle is left
    out, and returned by thread.
    """
    left_out: dict[str, int] = {}
    tree = call_tree(trace, has_role(trace.events, Role.PYTHON_FRAME))
    if by == "device" or (by == "auto" and trace.devices):
        texts, time_ns = _on_device(joined_across_threads(tree), scope)
    else:
        texts, time_ns, left_out = _on_host(tree, trace, scope, idle)
    table = pd.DataFrame({"stack": pd.Series(texts, dtype=TEXT), "self_ns": time_ns})
    return finished(table[time_ns > 0].groupby("stack", as_index=False).sum()), left_out


def _of_all_ranks(job: Job, **_: object) -> Result:
    shares = {rank: job.by_rank[rank] for rank in job.selected_ranks}
    table = stacked({rank: table for rank, (table, _) in shares.items()})
    idle = [pair for _, left_out in shares.values() for pair in left_out.items()]
    idle.sort(key=lambda pair: -pair[1])
    note = Diagnostic(
        "idle_threads",
        len(idle),
        f"{duration(sum(time_ns for _, time_ns in idle))} of sleeping, polling or waiting on "
        f"{counted(len(idle), 'thread')} beside the step's is left out: "
        f"{listed(dict(idle))}. Give --idle to keep it.",
    )
    return Result(table, [note])


def _on_device(tree: CallTree, scope: Scope) -> tuple[list[str], Ints]:
    path, texts = _folded(tree, np.zeros(len(tree.nodes), np.int64), [""])
    caller = tree.around_work(tree.innermost(~has_role(tree.nodes, *CALL_ROLES)))
    work = tree.work.assign(path=follow(path, caller))[scope.holds(tree.work)]
    sums = work.groupby(["path", "name"], as_index=False, observed=True)[["duration_ns"]].sum()
    texts.append("(unattributed);")
    pairs = zip(sums["path"], sums["name"], strict=True)
    folded = [texts[path] + _frame(name, tree.terms) for path, name in pairs]
    return folded, ints(sums, "duration_ns")


def _on_host(
    tree: CallTree, trace: Trace, scope: Scope, keeps_idle: bool
) -> tuple[list[str], Ints, dict[str, int]]:
    names = {line.id: line.name for plane in trace.planes for line in plane.lines}
    line, lines = pd.factorize(ints(tree.nodes, "line"))
    threads = [_frame(names.get(one, ""), tree.terms) + ";" for one in lines.tolist()]
    path, texts = _folded(tree, line, threads)
    self_ns = tree.host_self_ns * scope.holds(tree.nodes)
    idle_ns = self_ns * (not keeps_idle and _idle(tree, trace, line))
    left_out = Counter[str]()
    for thread, lost_ns in zip(threads, sum_by(line, idle_ns, len(lines)).tolist(), strict=True):
        left_out[thread.removesuffix(";")] += lost_ns
    time_ns = sum_by(path, self_ns - idle_ns, len(texts))
    return [text.removesuffix(";") for text in texts], time_ns, +left_out


def _idle(tree: CallTree, trace: Trace, thread: Ints) -> Mask:
    """Return the waiting frames of other threads than the step's, and all of an idle thread."""
    nodes, self_ns, size = tree.nodes, tree.host_self_ns, int(thread.max(initial=0)) + 1
    leading = step_threads(trace, np.flatnonzero(has_role(trace.events, Role.STEP_MARKER)))
    is_frame, polls = has_role(nodes, Role.PYTHON_FRAME), has_role(nodes, *_POLLING)
    waits = is_frame & tree.terms.rows(nodes, Term.WAITING_FRAME)
    works = np.bincount(thread[has_role(nodes, *TREE_ROLES) & ~polls], minlength=size) > 0
    # A call that blocked before the profiler started is not recorded, but its caller is.
    is_silent = is_frame & (self_ns >= _SILENT * spans_of(nodes).covered())
    waits |= (is_silent | polls) & ~works[thread]
    is_idle = sum_by(thread, self_ns * waits, size) >= _NEARLY_ALL * sum_by(thread, self_ns, size)
    found: Mask = (waits | (is_idle & ~works)[thread]) & ~np.isin(ints(nodes, "line"), leading)
    return found & (len(leading) > 0)


def _folded(tree: CallTree, root: Ints, roots: list[str]) -> tuple[Ints, list[str]]:
    """Return the number of each node's stack, and the text of each stack, which ends in `;`."""
    frames = mapped(tree.nodes["name"], partial(_frame, terms=tree.terms))
    if "framework_op" in tree.nodes:
        scoped = mapped(tree.nodes["framework_op"], partial(_scoped, terms=tree.terms))
        frames = first_present(scoped, frames)
    kind = codes(frames.to_frame("frame"), "frame").astype(np.int64)
    path, examples = paths(tree.parent, kind * len(roots) + root)
    names, texts = frames.cat.categories.tolist(), list[str]()
    for above, node in zip(follow(path, tree.parent[examples]), examples, strict=True):
        prefix = roots[root[node]] if above == NO_LINK else texts[above]
        texts.append(f"{prefix}{names[kind[node]]};")
    return path, texts


def _frame(name: str, terms: Terms) -> str:
    return _ADDRESS.sub("", without_step_number(name, terms)).replace(";", ",")


def _scoped(op: str, terms: Terms) -> str:
    return ";".join(_frame(part, terms) for part in (*scopes_of(op), type_of(op)))


STACKS = Analysis(
    "stacks",
    "Folded stacks for a flame graph. Write them with --format folded.",
    stacks,
    options=(
        Option("by", "Whose time counts.", "auto", choices=("auto", "device", "host")),
        Option("idle", "Keep the time in which other threads than the step's sleep or wait."),
    ),
    reduce=_of_all_ranks,
    combine=largest_first("self_ns"),
    needs=("no_stacks",),
    reads="events",
)
