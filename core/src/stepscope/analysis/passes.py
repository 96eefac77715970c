"""The forward and backward pass: which operators belong to each, and how the two link up."""

import attrs
import numpy as np
import pandas as pd

from stepscope.analysis.call_tree import CallTree
from stepscope.analysis.integer_args import integer_args
from stepscope.formats.values import integers_in
from stepscope.model.columns import has_role, ints, mapped, spans_of
from stepscope.model.links import match_ids
from stepscope.model.names import scopes_of
from stepscope.model.terms import Term, Terms
from stepscope.model.vocabulary import OPERATOR_ROLES, Role
from stepscope.spans.nesting import enclosing_among, follow, holds_at
from stepscope.spans.sets import NO_LINK, Ints, Mask, Spans
from stepscope.support.frozen import frozen


def is_backward_operator(events: pd.DataFrame, terms: Terms) -> Mask:
    """Return the operators that have the name of a backward function, or of its wrapper."""
    is_named = terms.rows(events, Term.BACKWARD_WRAPPER, Term.BACKWARD_FUNCTION)
    return is_named & has_role(events, *OPERATOR_ROLES)


def backward_operators(tree: CallTree) -> Mask:
    """Return the operators that run one node of the autograd graph."""
    is_operator = has_role(tree.nodes, *OPERATOR_ROLES)
    found = is_operator & tree.terms.rows(tree.nodes, Term.BACKWARD_WRAPPER)
    functions = is_operator & tree.terms.rows(tree.nodes, Term.BACKWARD_FUNCTION)
    if not found.any():
        return functions
    return found | (functions & holds_at(found, tree.parent))


def autograd_threads(tree: CallTree, is_backward: Mask) -> tuple[Mask, int]:
    """Return which nodes run on autograd's own threads, and the line that waits for them."""
    line = ints(tree.nodes, "line")
    counted = has_role(tree.nodes, *OPERATOR_ROLES) & (line != NO_LINK)
    inside = tree.innermost(is_backward) != NO_LINK
    lines = line.max(initial=0) + 2
    backward = np.bincount(line[counted & inside], minlength=lines)
    others = np.bincount(line[counted & ~inside], minlength=lines)
    is_own = backward > 2 * others
    steps = np.bincount(line[has_role(tree.nodes, Role.STEP_MARKER)], None, lines)
    caller = int((steps if steps.any() else others).argmax())
    is_own[caller] = False
    return is_own[line], caller


def joined_across_threads(tree: CallTree) -> CallTree:
    """Return the tree with the calls of autograd's threads under the call that waited for them.

    Host times then no longer nest, so use the result for device time only.
    """
    on_own_thread, caller = autograd_threads(tree, backward_operators(tree))
    spans, line = spans_of(tree.nodes), ints(tree.nodes, "line")
    roots = np.flatnonzero(on_own_thread & (tree.parent == NO_LINK))
    waiting = np.flatnonzero(line == caller)
    begun = Spans(spans.start[roots], spans.start[roots])
    parent = tree.parent.copy()
    parent[roots] = enclosing_among(waiting, spans, line, begun, np.full(len(roots), caller))
    return attrs.evolve(tree, parent=parent)


@frozen(eq=False, repr=False)
class Sequences:
    """Each node's autograd sequence number, and autograd's id of its forward thread, or NO_LINK."""

    number: Ints
    thread: Ints

    @classmethod
    def of(cls, tree: CallTree, wanted: Mask) -> "Sequences":
        records, fields = (
            np.where(wanted, ints(tree.nodes, "record"), NO_LINK),
            ["number", "thread"],
        )
        found = integer_args(tree.terms[Term.AUTOGRAD_ARGS], tree.args, records, fields)
        if found is not None:
            return cls(*(ints(found, key) for key in fields))
        row, values = tree.terms.distinct(Term.AUTOGRAD_ARGS, tree.args, records, fields)
        numbers = (
            integers_in(values, [key]).to_numpy(np.int64, na_value=NO_LINK) for key in fields
        )
        return cls(*(column[row] for column in numbers))


def recomputing(tree: CallTree, is_backward: Mask, sequences: Sequences) -> Mask:
    """Return which nodes are forward operators that run again inside the backward pass.

    A library operator gets a sequence number only while gradients are enabled, so a number shows a
    recomputation, unless the gradients that follow have numbers too, to be differentiated again.
    A custom function always gets one, so it counts only beside such an operator, if a backward
    pass of its own follows, or if it is a compiled graph.
    """
    nodes, around = tree.nodes, tree.innermost(is_backward)
    is_operator = has_role(nodes, *OPERATOR_ROLES)
    outer = follow(tree.innermost(is_operator), tree.parent)
    numbered: Mask = (sequences.number != NO_LINK) & (sequences.thread <= 0) & ~is_backward
    is_library = tree.terms.rows(nodes, Term.LIBRARY_OPERATOR) & is_operator & ~is_backward

    def beside(chosen: Mask) -> Mask:
        return np.isin(around, outer[chosen & holds_at(is_backward, outer)])

    is_nested_pass = is_backward & tree.terms.rows(nodes, Term.BACKWARD_WRAPPER)
    repeats = beside(is_library & numbered) & beside(is_library & ~numbered) | beside(
        is_nested_pass
    )
    is_graph = is_operator & tree.terms.rows_meaning(nodes, Term.COMPILED_CALL, "graph")
    found: Mask = (numbered & repeats) | (is_graph & (around != NO_LINK))
    return found


def recomputed_operators(tree: CallTree, is_backward: Mask) -> Mask:
    """Return what `recomputing` does, reading only the args that it needs."""
    is_operator = has_role(tree.nodes, *OPERATOR_ROLES)
    outer = follow(tree.innermost(is_operator), tree.parent)
    sequences = Sequences.of(tree, is_operator & holds_at(is_backward, outer))
    return recomputing(tree, is_backward, sequences)


def forward_operators(tree: CallTree, is_backward: Mask, sequences: Sequences) -> Ints:
    """Return the forward operator that each backward operator differentiates, or NO_LINK.

    Forward operators share a sequence number until one of them adds a node to the autograd graph,
    so the last with the backward operator's number is taken.
    """
    numbered = sequences.number != NO_LINK
    wanted = np.flatnonzero(numbered & is_backward)
    offered = np.flatnonzero(numbered & ~is_backward & (sequences.thread <= 0))
    line = ints(tree.nodes, "line") + 1
    own_line = pd.Series(sequences.thread[wanted]).map(_lines(tree, sequences, wanted, offered))
    lines = line.max(initial=0) + 2
    found = np.full(len(line), NO_LINK)
    found[wanted], _ = match_ids(
        wanted,
        sequences.number[wanted] * lines + own_line.fillna(-2).to_numpy(np.int64) + 1,
        offered,
        sequences.number[offered] * lines + line[offered],
        ints(tree.nodes, "start_ns"),
    )
    return found


def _lines(tree: CallTree, sequences: Sequences, backward: Ints, forward: Ints) -> dict[int, int]:
    """Return the line of each of autograd's thread ids, which the trace does not state.

    Each thread counts its own sequence numbers. A line scores for each of the thread's numbers that
    it used earlier, and more if name and device agree too. Ties go by the order of first use.
    """
    device = np.full(len(tree.nodes) + 1, NO_LINK)
    owner = tree.around_work(tree.innermost(sequences.number != NO_LINK))
    device[owner] = ints(tree.work, "device")
    stems = mapped(
        tree.nodes["name"], lambda name: tree.terms.without(Term.AROUND_STEM, name).lower()
    )
    facts = tree.nodes[["line", "start_ns"]].assign(
        number=sequences.number, thread=sequences.thread, stem=stems.cat.codes, device=device[:-1]
    )
    pairs = facts.iloc[backward].merge(facts.iloc[forward], on="number", suffixes=("_later", ""))
    pairs = pairs[pairs["start_ns"] <= pairs["start_ns_later"]]
    same_device = (pairs["device"] == pairs["device_later"]) & (pairs["device"] != NO_LINK)
    pairs = pairs.assign(fit=1 + (pairs["stem"] == pairs["stem_later"]) + same_device)
    keys = ["thread_later", "line"]
    by_number = pairs.groupby([*keys, "number"]).agg({"fit": "max", "start_ns": "min"})
    fits = by_number.groupby(keys).agg({"fit": "sum", "start_ns": "min"})
    fits = fits[fits["fit"] == fits.groupby("thread_later")["fit"].transform("max")]
    found: dict[int, int] = {}
    for _, best in (
        fits.reset_index().sort_values("start_ns", kind="stable").groupby("thread_later")
    ):
        lines = best["line"].tolist()
        free = (line for line in lines if line not in found.values())
        found[best["thread_later"].iloc[0]] = next(free, lines[0])
    return found


def modules_of(op: str, terms: Terms) -> tuple[str, ...]:
    """Return the name scopes of an op that are modules, named as in the forward pass."""
    scopes = (_unwrapped(scope, terms) for scope in scopes_of(op))
    return tuple(scope for scope in scopes if not terms.search(Term.NO_MODULE_SCOPE, scope))


def _unwrapped(scope: str, terms: Terms) -> str:
    if not (found := terms.search(Term.TRANSFORMED_SCOPE, scope)):
        return terms.without(Term.GRADIENT_SUFFIX, scope)
    return found[1] + ")" * (found[1].count("(") - found[1].count(")"))
