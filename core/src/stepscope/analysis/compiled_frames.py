"""Which compiled frame each host call belongs to.

A call of a frame shows as a check of its guards, then a compile if no code fits, and then a region
in which the code runs. Only the region is sure to name the frame, so the other two look ahead.
"""

from functools import partial

import numpy as np
import pandas as pd

from stepscope.analysis.call_tree import CallTree
from stepscope.analysis.passes import Sequences, backward_operators, forward_operators
from stepscope.model.columns import among, codes, has_role, ints, mapped, spans_of
from stepscope.model.compiling import compile_phases
from stepscope.model.terms import Term, Terms
from stepscope.model.vocabulary import OPERATOR_ROLES
from stepscope.spans.nesting import enclosing_among, follow, holds_at, lie_in
from stepscope.spans.sets import NO_LINK, Ints, Mask, Spans
from stepscope.support.frozen import frozen

# The frame of all that the trace gives no id. It is the first of every trace's frames.
UNKNOWN, UNKNOWN_NAME = 0, "unknown"


@frozen(eq=False, repr=False)
class _Ids:
    """The frames' `names`, and the `frame` and `version` in each event name, or NO_LINK."""

    names: list[str]
    frame: Ints
    version: Ints

    @classmethod
    def of(cls, events: pd.DataFrame, terms: Terms) -> "_Ids":
        texts = events["name"].cat.categories.tolist()
        numbers, stated = {UNKNOWN_NAME: UNKNOWN}, np.full((2, len(texts)), NO_LINK)
        for code, text in enumerate(texts):
            if found := terms.search(Term.COMPILE_ID, text):
                name, version, *_ = (*found.groups(""), "")
                stated[0, code] = numbers.setdefault(name, len(numbers))
                stated[1, code] = int(version) if version.isdecimal() else NO_LINK
        return cls(list(numbers), *stated)


@frozen(eq=False, repr=False)
class CompiledFrames:
    """The compiled frames of a call tree. Each array has an entry for each node.

    `frame` is a position in `names`, or NO_LINK. `version` counts the frame's compiles from 0, and
    is NO_LINK where the trace does not say. Both are those of the innermost call, guard check,
    compile or backward function around the node, so that no node belongs to two frames.
    """

    names: list[str]
    frame: Ints
    version: Ints
    # Where a call of a frame begins, and the call that it lies in or NO_LINK.
    is_call: Mask
    caller: Ints
    # The calls that are marked as regions. Other compiled code shows only as a graph.
    is_region: Mask
    # Where a compile of a frame begins, and those after which no code ran.
    is_compile: Mask
    is_failed: Mask
    # The guard checks after which neither compiled code nor the compiler ran.
    is_miss: Mask
    in_guard: Mask
    in_backward: Mask


def shows_frames(events: pd.DataFrame, terms: Terms) -> bool:
    return bool(terms.rows(events, Term.COMPILED_CALL, Term.COMPILE_PHASE).any())


def compiled_frames(tree: CallTree, events: pd.DataFrame) -> CompiledFrames:
    """Return the frames of the tree, which was made from these events."""
    nodes, terms, size = tree.nodes, tree.terms, len(tree.nodes)
    kinds = pd.DataFrame(
        {
            "call": mapped(nodes["name"], partial(terms.meaning, Term.COMPILED_CALL)),
            "phase": mapped(nodes["name"], partial(terms.meaning, Term.COMPILE_PHASE)),
        }
    )
    is_region, is_graph, is_backward, is_guard, is_agreement = (
        among(kinds, "call", [kind])
        for kind in ("region", "graph", "backward", "guard", "agreement")
    )
    is_phase = compile_phases(nodes) & (codes(kinds, "phase") >= 0)
    is_phase &= ~lie_in(tree.parent, is_phase)
    is_compile = is_phase & among(kinds, "phase", ["frame"])
    # Older versions mark no regions, and a serving engine may call its graphs directly.
    is_call = is_region | (is_graph & ~lie_in(tree.parent, is_region | is_graph | is_backward))
    # A replayed graph brings the calls around its capture, which may repeat those around itself.
    is_recorded = ints(nodes, "row") != NO_LINK
    is_call &= is_recorded | ~lie_in(tree.parent, (is_call | is_backward) & is_recorded)
    in_call = tree.innermost(is_call)
    caller = follow(in_call, tree.parent)

    is_entry = (is_guard | is_compile | is_call) & is_recorded
    after = _next_of(tree, is_entry, is_entry, caller)
    is_failed = is_compile & ~holds_at(is_call, after)
    is_miss = is_guard & ~holds_at(is_call | is_compile, after)

    # `source` is the call or compile whose id a node takes. At `size` is the unknown id.
    ids = _Ids.of(events, terms)
    name = np.r_[_naming(tree, events, ids, is_call, is_phase), NO_LINK]
    source = np.where(is_call | is_phase, np.arange(size), NO_LINK)
    is_unnamed = is_phase & (name[:-1] == NO_LINK)
    for looks_ahead in (is_compile & is_unnamed & ~is_failed, is_guard & ~is_miss):
        source[looks_ahead] = source[after[looks_ahead]]
    of_backward = follow(in_call, _forward_calls(tree))
    source = np.select(
        [of_backward != NO_LINK, is_backward & is_recorded], [of_backward, size], source
    )
    # What else has no id counts for the call around it, or else for the one that it leads up to.
    is_aside = (is_unnamed & ~is_compile) | is_agreement
    source[is_aside] = NO_LINK
    leads = is_aside & (tree.innermost(source != NO_LINK) == NO_LINK)
    source[leads] = follow(source, _next_of(tree, leads, is_entry, tree.parent)[leads])
    owner = follow(source, tree.innermost(source != NO_LINK))
    owner[(owner == NO_LINK) & (tree.innermost(is_phase) != NO_LINK)] = size

    named_by = follow(name, owner)
    frame = np.where(owner == NO_LINK, NO_LINK, follow(ids.frame, named_by).clip(min=UNKNOWN))
    return CompiledFrames(
        *(ids.names, frame, follow(ids.version, named_by), is_call, caller, is_region & is_call),
        *(is_compile, is_failed, is_miss),
        in_guard=tree.innermost(is_guard | is_agreement) != NO_LINK,
        in_backward=tree.innermost(is_backward | (of_backward != NO_LINK)) != NO_LINK,
    )


def _next_of(tree: CallTree, asking: Mask, offered: Mask, around: Ints) -> Ints:
    """Return for each asking node the next offered one with the same thread and `around`."""
    rows = np.flatnonzero(asking | offered)
    place = np.where(around == NO_LINK, NO_LINK - 1 - ints(tree.nodes, "line"), around)
    spans = spans_of(tree.nodes)[rows]
    rows = rows[np.lexsort((spans.end, spans.start, place[rows]))]
    choices = np.flatnonzero(offered[rows])
    later = np.r_[rows[choices], NO_LINK][choices.searchsorted(np.arange(len(rows)), "right")]
    found = np.full(len(asking), NO_LINK)
    found[rows] = np.where(asking[rows] & (place[later] == place[rows]), later, NO_LINK)
    return found


def _naming(tree: CallTree, events: pd.DataFrame, ids: _Ids, is_call: Mask, is_phase: Mask) -> Ints:
    """Return the code of the name that gives each call or phase its id, or NO_LINK.

    A call's own name has it. A phase has it from the first mark inside it, which is no node.
    """
    own = events["name"].cat.categories.get_indexer(tree.nodes["name"].cat.categories)
    found = np.where(is_call, own[codes(tree.nodes, "name")], NO_LINK)
    name, start_ns = codes(events, "name"), ints(events, "start_ns")
    marks = np.flatnonzero((ids.frame != NO_LINK)[name])
    marks = marks[np.argsort(-start_ns[marks], kind="stable")]
    phase = enclosing_among(
        *(np.flatnonzero(is_phase), spans_of(tree.nodes), ints(tree.nodes, "line")),
        *(Spans(start_ns[marks], start_ns[marks]), ints(events, "line")[marks]),
    )
    found[phase[phase != NO_LINK]] = name[marks[phase != NO_LINK]]  # the earliest stays
    return found


def _forward_calls(tree: CallTree) -> Ints:
    """Return the forward operator of each backward one, on whatever thread, or NO_LINK."""
    is_backward = backward_operators(tree)
    if not is_backward.any():
        return np.full(len(is_backward), NO_LINK)
    sequences = Sequences.of(tree, has_role(tree.nodes, *OPERATOR_ROLES))
    return forward_operators(tree, is_backward, sequences)
