"""The `phases` table: each step's time in the forward pass, backward pass and optimiser."""

import re
from functools import partial

import attrs
import numpy as np
import pandas as pd

from stepscope.analysis.call_tree import CallTree, call_tree
from stepscope.analysis.passes import autograd_threads, backward_operators, recomputed_operators
from stepscope.analysis.tabulation import finished, with_device_times
from stepscope.hooks.analysis import Analysis, Scope
from stepscope.model.columns import among, codes, has_role, ints, present, spans_of
from stepscope.model.compiling import FOR_COMPILER, compile_phases
from stepscope.model.links import hand_offs_of
from stepscope.model.terms import Term, Terms
from stepscope.model.trace import Trace
from stepscope.model.vocabulary import (
    CALL_ROLES,
    COLLECTIVE_ROLES,
    LAUNCH_ROLES,
    OPERATOR_ROLES,
    SYNC_ROLES,
    Family,
    Role,
)
from stepscope.spans.nesting import enclosing_among, follow, holds_at, nest_among
from stepscope.spans.sets import NO_LINK, Ints, Mask, Spans
from stepscope.support.pandas_versions import with_dtypes

_NAMES = ("forward", "backward", "recomputation", "optimiser", "other", "unknown")
_FORWARD, _BACKWARD, _RECOMPUTATION, _OPTIMISER, _OTHER, _UNKNOWN = range(len(_NAMES))

# Schedules without a bubble split the backward pass, and label the parts F3, B3 and W3 or Weight 3.
_INITIAL = re.compile(r"([FBW])[-_ ]?\d*")
_WEIGHT_PASS = re.compile(r"(?i)weights?[-_ ]?(grad(ients?)?|pass)?[-_ ]?\d*")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_PHASE_OF_WORD = {
    **dict.fromkeys(("forward", "fwd"), _FORWARD),
    **dict.fromkeys(("backward", "bwd", "backprop", "dgrad", "wgrad"), _BACKWARD),
    **dict.fromkeys(("recompute", "recomputation"), _RECOMPUTATION),
    **dict.fromkeys(("optimizer", "optimiser", "optim"), _OPTIMISER),
}
# A name with one of these words, such as `before_forward`, mentions a pass but is not one.
_BESIDE_A_PASS = {"register", "before", "after", "no", "feed"}


def phases(trace: Trace, scope: Scope) -> pd.DataFrame:
    """Return each step's host and device time in the forward and backward pass and the optimiser.

    Device time is the sum over the work launched in the phase. Host time is the time in operators
    and runtime calls, plus all of the time in the optimiser and the data loader. Compiling is in no
    pass: its host time is left out, and the kernels that it tries are `other`.
    """
    tree = call_tree(trace)
    nodes, work, host_ns = tree.nodes, tree.work, tree.host_self_ns
    tree = _without_pending_collectives(tree)
    own = _own_phases(tree)
    marked = _inherited(tree, own)
    told = _with_labels(tree, own, marked)
    phase = np.where(told == NO_LINK, _default_phases(tree, marked, told), told)
    phase = _with_hand_offs(tree, phase, *map(tree.nodes_of, hand_offs_of(trace.events)))
    is_blind = has_role(nodes, Role.GRAPH_LAUNCH) | ~has_role(nodes, *OPERATOR_ROLES).any()
    of_work = np.r_[np.where(is_blind & (told == NO_LINK), _UNKNOWN, phase), _UNKNOWN]
    of_work = np.where(work[FOR_COMPILER], _OTHER, of_work[tree.node_of_work])

    counted = (marked != NO_LINK) | has_role(nodes, *OPERATOR_ROLES, *CALL_ROLES)
    on_host = nodes[["step"]].assign(phase=phase, host_ns=host_ns)[counted & ~tree.in_compiler]
    on_device = work[["step"]].assign(
        phase=of_work,
        device_ns=work["duration_ns"],
        communication_ns=work["duration_ns"] * among(work, "family", [Family.COLLECTIVE]),
    )
    host, device = (
        part[scope.holds(part)].groupby(["step", "phase"]).sum().astype("Int64")
        for part in (on_host, on_device)
    )
    table = host.join(device, how="outer").fillna(0).reset_index()
    table["phase"] = pd.Categorical.from_codes(ints(table, "phase"), pd.Index(_NAMES))
    table = with_dtypes(table, {"step": "int64", "host_ns": "int64"})
    return finished(with_device_times(table, ["device_ns", "communication_ns"], trace))


def _with_hand_offs(tree: CallTree, phase: Ints, takers: Ints, hand_offs: Ints) -> Ints:
    """Give the calls that one thread makes for another the phase in which they were handed off."""
    if not len(takers):
        return phase
    given = np.full(len(phase), NO_LINK)
    given[takers] = phase[hand_offs]
    inherited = _inherited(tree, given)
    return np.where(inherited == NO_LINK, phase, inherited)


def _without_pending_collectives(tree: CallTree) -> CallTree:
    """Move the calls that ran during a host collective out of it: a send may outlast its pass."""
    is_pending = has_role(tree.nodes, Role.HOST_COLLECTIVE)
    if not (is_inside := holds_at(is_pending, tree.parent) & ~is_pending).any():
        return tree
    rows, parent = np.flatnonzero(~is_pending), tree.parent.copy()
    nested = nest_among(rows, spans_of(tree.nodes), ints(tree.nodes, "line"))
    parent[is_inside] = nested[is_inside[rows]]
    return attrs.evolve(tree, parent=parent)


def _inherited(tree: CallTree, own: Ints) -> Ints:
    """Return the phase of the innermost call around each node that has one, or NO_LINK."""
    return follow(own, tree.innermost(own != NO_LINK))


def _own_phases(tree: CallTree) -> Ints:
    """Return the phase that the framework itself records for each node, or NO_LINK."""
    nodes = tree.nodes
    is_backward = backward_operators(tree)
    on_own_thread, _ = autograd_threads(tree, is_backward)
    optimises = among(nodes, "family", [Family.OPTIMISER])
    optimises |= tree.terms.rows(nodes, Term.OPTIMISER_CALL)
    tests = [
        (compile_phases(nodes), _OTHER),  # its names, such as `backward_compile`, are no labels
        (optimises, _OPTIMISER),
        (has_role(nodes, Role.DATA_LOADER), _OTHER),
        (recomputed_operators(tree, is_backward), _RECOMPUTATION),
        (is_backward | (on_own_thread & (tree.parent == NO_LINK)), _BACKWARD),
    ]
    return np.select([rows for rows, _ in tests], [phase for _, phase in tests], _named(tree))


def _with_labels(tree: CallTree, own: Ints, marked: Ints) -> Ints:
    """Return the phases in `marked`, completed by the user's labels, such as `Backward 3`.

    Labels inside the backward pass or the data loader are ignored, as a checkpoint runs forward
    code in the backward pass. Labels inside the optimiser count, as its closure may run both
    passes.
    """
    nodes = tree.nodes
    is_free = (own == NO_LINK) & np.isin(marked, [NO_LINK, _OPTIMISER])
    label = np.where(is_free, _labels(nodes, tree.terms), NO_LINK)
    told = _inherited(tree, np.where(is_free, label, own))
    if (own == _BACKWARD).any() or not (label == _BACKWARD).any():
        return told
    # With no backward operators, a launching thread's calls during a backward label are backward.
    spans, line = spans_of(nodes), ints(nodes, "line")
    launching = np.setdiff1d(line[has_role(nodes, Role.LAUNCH)], line[label == _FORWARD])
    aside = np.flatnonzero((told == NO_LINK) & np.isin(line, launching))
    begun, anywhere = Spans(spans.start[aside], spans.start[aside]), np.zeros_like(line)
    passes = np.flatnonzero(label == _BACKWARD)
    during = enclosing_among(passes, spans, anywhere, begun, anywhere[aside])
    told[aside[(during != NO_LINK) & (line[during] != line[aside])]] = _BACKWARD
    return told


def _labels(nodes: pd.DataFrame, terms: Terms) -> Ints:
    """Return the phase that each node's name gives, or NO_LINK."""
    found = np.full(len(nodes), NO_LINK)
    # Older traces record annotations as operators. Those count only if named by the phase alone.
    for role in (Role.ANNOTATION, Role.OPERATOR):
        rows = has_role(nodes, role)
        name, distinct = pd.factorize(codes(nodes, "name")[rows])
        names = nodes["name"].cat.categories[distinct].tolist()
        labels = [_label(one, terms, alone=role == Role.OPERATOR) for one in names]
        if role == Role.ANNOTATION:
            labels = _with_split_passes(names, labels)
        found[rows] = np.array(labels, np.int64)[name]
    return found


def _with_split_passes(names: list[str], labels: list[int]) -> list[int]:
    """Add labels such as `B3` and `weights`. They count only if other passes are labelled too."""
    # On its own, `B3` may be a block of the model, and `weights` the loading of weights.
    initials = {name: found[1] for name in names if (found := _INITIAL.fullmatch(name))}
    told: dict[str, int] = {}
    if {"F", "B"} <= set(initials.values()):
        told = {name: _FORWARD if one == "F" else _BACKWARD for name, one in initials.items()}
    if _BACKWARD in labels:
        told |= dict.fromkeys(filter(_WEIGHT_PASS.fullmatch, names), _BACKWARD)
    return list(map(told.get, names, labels))


def _label(name: str, terms: Terms, *, alone: bool) -> int:
    if (phase := terms.meaning(Term.LABEL_PHASE, name)) in _NAMES:
        return _NAMES.index(phase)
    words = {word.lower() for word in _WORD.findall(terms.without(Term.LABEL_ASIDE, name))}
    words = {re.sub(r"(pass|step)$", "", word) for word in words}
    told = {_PHASE_OF_WORD[word] for word in words & _PHASE_OF_WORD.keys()}
    if words & _BESIDE_A_PASS or (alone and len(words - {""}) > 1):
        return NO_LINK
    if _RECOMPUTATION in told:
        return _RECOMPUTATION
    return told.pop() if len(told) == 1 else NO_LINK


def _named(tree: CallTree) -> Ints:
    """Return the phase that each node's framework op has in its name, or NO_LINK."""
    nodes = tree.nodes
    if "framework_op" not in nodes:
        return np.full(len(nodes), NO_LINK)
    told = map(partial(tree.terms.meaning, Term.OP_PHASE), nodes["framework_op"].cat.categories)
    return follow(pd.Index(_NAMES).get_indexer(pd.Index([*told])), codes(nodes, "framework_op"))


def _default_phases(tree: CallTree, marked: Ints, told: Ints) -> Ints:
    """Return the phase for nodes that nothing marks or labels, which is mostly forward.

    What follows a step's backward pass, such as gradient clipping, is `other`. So is a message
    between the stages of a pipeline, which may hold either activations or gradients.
    """
    nodes = tree.nodes
    if present(nodes, "framework_op").any():
        is_marked = partial(tree.terms.search, Term.DIFFERENTIATED_OP)
        ops = nodes["framework_op"].cat.categories
        forward = among(nodes, "framework_op", filter(is_marked, ops))
        return np.where(forward | ~forward.any(), _FORWARD, _OTHER)
    is_backward = (marked if _BACKWARD in marked else told) == _BACKWARD
    last_ns = nodes["end_ns"].astype("Int64").where(is_backward)
    last_ns = last_ns.groupby(nodes["step"], dropna=False).transform("max")
    is_late = (nodes["start_ns"] > last_ns).to_numpy(bool, na_value=False)
    trains = last_ns.notna().to_numpy()
    in_operator = tree.innermost(has_role(nodes, Role.OPERATOR)) != NO_LINK
    phase = np.where(is_late | (trains & _in_messages(tree) & ~in_operator), _OTHER, _FORWARD)
    # A sync between the passes belongs to the pass that launched work last.
    order = np.argsort(ints(nodes, "start_ns"), kind="stable")
    launched = pd.Series(np.where(told == NO_LINK, phase, told)[order], order)
    launched = launched.where(has_role(nodes, *LAUNCH_ROLES)[order]).ffill().sort_index()
    waits = has_role(nodes, *SYNC_ROLES) & trains & ~is_late & ~in_operator
    return np.where(waits, launched.fillna(_FORWARD).to_numpy(np.int64), phase)


def _in_messages(tree: CallTree) -> Mask:
    """Return which nodes lie in a send or receive, except batches that may hold collectives."""
    is_message = has_role(tree.nodes, *COLLECTIVE_ROLES) & tree.terms.rows(tree.nodes, Term.MESSAGE)
    message = tree.innermost(is_message)
    batches = tree.around_work(message)[tree.terms.rows(tree.work, Term.GROUP_KERNEL)]
    found: Mask = (message != NO_LINK) & ~np.isin(message, batches)
    return found


PHASES = Analysis(
    "phases",
    "Forward, backward, recomputation and optimiser time in each step.",
    phases,
    reads="events",
)
