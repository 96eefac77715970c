"""The `stacks` table, from which flame graphs are drawn."""

import re
from functools import partial

import numpy as np
import pandas as pd

from stepscope.analysis.call_tree import CallTree, call_tree
from stepscope.analysis.passes import joined_across_threads
from stepscope.analysis.tabulation import finished, largest_first
from stepscope.hooks.analysis import Analysis, Option, Scope
from stepscope.model.columns import codes, first_present, has_role, ints, mapped
from stepscope.model.names import scopes_of, type_of, without_step_number
from stepscope.model.terms import Terms
from stepscope.model.trace import Trace
from stepscope.model.vocabulary import CALL_ROLES, Role
from stepscope.spans.nesting import follow, paths, sum_by
from stepscope.spans.sets import NO_LINK, Ints
from stepscope.support.pandas_versions import TEXT

_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+(?=>$)")


def stacks(trace: Trace, scope: Scope, by: str) -> pd.DataFrame:
    """Return each stack of calls, outermost first and joined by `;`, with its self time.

    By device time, a stack ends in the device event, and the stacks add up to all device work. By
    host time, a stack starts with its thread. `auto` means device time if the trace has a device.
    """
    tree = call_tree(trace, has_role(trace.events, Role.PYTHON_FRAME))
    if by == "device" or (by == "auto" and trace.devices):
        texts, time_ns = _on_device(joined_across_threads(tree), scope)
    else:
        texts, time_ns = _on_host(tree, trace, scope)
    table = pd.DataFrame({"stack": pd.Series(texts, dtype=TEXT), "self_ns": time_ns})
    return finished(table[time_ns > 0].groupby("stack", as_index=False).sum())


def _on_device(tree: CallTree, scope: Scope) -> tuple[list[str], Ints]:
    path, texts = _folded(tree, np.zeros(len(tree.nodes), np.int64), [""])
    caller = tree.around_work(tree.innermost(~has_role(tree.nodes, *CALL_ROLES)))
    work = tree.work.assign(path=follow(path, caller))[scope.holds(tree.work)]
    sums = work.groupby(["path", "name"], as_index=False, observed=True)[["duration_ns"]].sum()
    texts.append("(unattributed);")
    pairs = zip(sums["path"], sums["name"], strict=True)
    folded = [texts[path] + _frame(name, tree.terms) for path, name in pairs]
    return folded, ints(sums, "duration_ns")


def _on_host(tree: CallTree, trace: Trace, scope: Scope) -> tuple[list[str], Ints]:
    names = {line.id: line.name for plane in trace.planes for line in plane.lines}
    line, lines = pd.factorize(ints(tree.nodes, "line"))
    threads = [_frame(names.get(one, ""), tree.terms) + ";" for one in lines.tolist()]
    path, texts = _folded(tree, line, threads)
    time_ns = sum_by(path, tree.host_self_ns * scope.holds(tree.nodes), len(texts))
    return [text.removesuffix(";") for text in texts], time_ns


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
    options=(Option("by", "Whose time counts.", "auto", choices=("auto", "device", "host")),),
    combine=largest_first("self_ns"),
    needs=("no_stacks",),
    reads="events",
)
