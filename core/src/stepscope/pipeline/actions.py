"""What a program did, in order: the sequence in which steps are sought if nothing marks them.

An action is an outermost operator, a fetch from a loader, an optimiser's update, or a launch or
sync outside these. In a trace with no host, it is a piece of the device's work.
"""

from functools import cached_property

import numpy as np
import numpy.typing as npt
import pandas as pd

from stepscope.model.columns import among, codes, has_role, ints, present, spans_of
from stepscope.model.host_time import closure_ends
from stepscope.model.terms import Term, Terms
from stepscope.model.vocabulary import (
    LAUNCH_ROLES,
    MATRIX_FAMILIES,
    OPERATOR_ROLES,
    SYNC_ROLES,
    TREE_ROLES,
    WORK_ROLES,
    EventType,
    Family,
    Role,
)
from stepscope.pipeline.inference import guess_family
from stepscope.spans.nesting import follow, furthest, holds_at, lie_in, sum_by
from stepscope.spans.sets import NO_LINK, Ints, Mask, Spans
from stepscope.support.frozen import frozen

Hashes = npt.NDArray[np.uint64]


@frozen(eq=False, repr=False)
class Actions:
    """The actions of the main thread and of the backward pass, by start.

    `counts` says for each how many events of each kind it holds or launches. The kinds are those
    of `_kinds`. An action is `heavy` if it is part of a model's pass or of an update. The light
    ones between two heavy ones are a seam: seam n comes before the nth heavy action.
    """

    row: Ints
    spans: Spans
    name: Hashes  # a launch is known by the names of its work
    contents: Hashes  # of the names and shapes of all that it holds
    counts: dict[str, Ints]
    heavy: Ints
    line: int
    share: float  # of the trace's matrix products: other threads may run passes of their own
    is_worker: bool  # whether another thread has more actions, as a server's scheduler may

    def __len__(self) -> int:
        return len(self.row)

    def has(self, *kinds: str) -> Mask:
        found: Mask = np.any([self.counts[kind] > 0 for kind in kinds], axis=0)
        return found

    @cached_property
    def is_forward(self) -> Mask:
        found = np.zeros(len(self), bool)
        found[self.heavy] = True
        return found & ~self.has("backward", "update")

    @cached_property
    def seams(self) -> Spans:
        """The positions at which each seam starts and ends."""
        return Spans(np.r_[0, self.heavy + 1], np.r_[self.heavy, len(self)])

    def seams_before(self, chosen: Mask) -> Ints:
        """Return the seams that hold a chosen action, or come right before one."""
        return np.unique(np.searchsorted(self.heavy, np.flatnonzero(chosen)))


def hashed(numbers: Ints | Hashes) -> Hashes:
    """Scatter numbers, so that the sum of their hashes tells which numbers a set has."""
    mixed = (numbers.astype(np.uint64) + np.uint64(2)) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(31))) * np.uint64(0xBF58476D1CE4E5B9)
    found: Hashes = mixed ^ (mixed >> np.uint64(29))
    return found


def sums(values: Hashes | Ints | Mask, starts: Ints, ends: Ints) -> Ints:
    """Return the sum of the values from each start to its end. Sums of hashes wrap around."""
    total = np.r_[0, np.cumsum(values.astype(np.int64))]
    found: Ints = total[ends] - total[starts]
    return found


def found_in(names: Hashes, others: Hashes) -> Mask:
    """Return which of the names the others have too, in any order. Each serves only once."""
    own = pd.Series(names)
    supply = pd.Series(others).value_counts().reindex(names, fill_value=0).to_numpy()
    found: Mask = own.groupby(own).cumcount().to_numpy() < supply
    return found


def actions_of(events: pd.DataFrame, terms: Terms) -> Actions | None:
    """Return the trace's actions, or None if nothing in it computes."""
    kinds = _kinds(guess_family(events, terms), terms)
    spans, line = spans_of(events), ints(events, "line")
    owner, closures = _owners(events, kinds, terms)
    rows = np.flatnonzero(owner == np.arange(len(events)))
    if not len(rows):
        return None
    position = np.full(len(events), NO_LINK)
    position[rows] = np.arange(len(rows))
    owner = follow(position, owner)
    counts: dict[str, Ints] = {
        kind: np.bincount(owner[chosen] + 1, minlength=len(rows) + 1)[1:].astype(np.int32)
        for kind, chosen in kinds.items()
    }
    # What a loader or an optimiser computes is no part of a pass.
    is_aside = (counts["fetch"] + counts["optimiser_call"] > 0) & (counts["backward"] == 0)
    for kind in kinds.keys() - {"fetch", "update", "optimiser_call", "update_kernel"}:
        counts[kind][is_aside] = 0
    if not counts["update"].any():
        counts["update"] = np.where(counts["backward"] > 0, 0, counts["update_kernel"])

    start_ns = spans.start[rows]
    start_ns[position[closures]] = closure_ends(events, closures, terms)
    updating = Spans(start_ns, spans.end[rows])[position[closures]]
    kept = updating.containing(start_ns) == NO_LINK
    kept[position[closures]] = True

    is_heavy = _are_heavy(counts) & kept
    leads = counts["update"] > 0 if counts["update"].any() else is_heavy
    if not leads.any():
        return None
    is_backward = counts["backward"] > 0
    main = int(np.bincount(line[rows[leads]], np.where(is_backward, 1e-9, 1)[leads]).argmax())
    # Without operators, nothing tells the backward pass's thread from any other that launches.
    helps = is_backward if kinds["operator"].any() else counts["kernel"] > 0
    kept &= (line[rows] == main) | (helps & ~present(events, "device")[rows])
    order = np.flatnonzero(kept)
    order = order[np.argsort(start_ns[order], kind="stable")]

    is_operator = kinds["operator"]
    del kinds, position  # this is the peak of a load's memory
    name = hashed(codes(events, "name"))
    is_work = has_role(events, *WORK_ROLES)
    of_work = sum_by(owner[is_work], name[is_work].astype(np.int64), len(rows)).astype(np.uint64)
    is_named_by_work = ~has_role(events, *OPERATOR_ROLES, Role.ANNOTATION, Role.DATA_LOADER)[rows]
    with_shapes = hashed(name + codes(events, "input_shapes").astype(np.uint64)).astype(np.int64)
    contents = sum_by(np.where(is_operator, owner, NO_LINK), with_shapes, len(rows))
    products = counts["product"]
    return Actions(
        rows[order],
        Spans(start_ns, spans.end[rows])[order],
        np.where(is_named_by_work & (of_work != 0), of_work, name[rows])[order],
        contents.astype(np.uint64)[order],
        {kind: counts.pop(kind)[order] for kind in list(counts)},
        np.flatnonzero(is_heavy[order]),
        main,
        products[order].sum() / products.sum() if products.any() else 1,
        bool(np.bincount(line[rows]).max() > len(order)),
    )


def _kinds(events: pd.DataFrame, terms: Terms) -> dict[str, Mask]:
    """Return the events of each kind that says something about where a step starts or ends."""
    is_operator, on_host = has_role(events, *OPERATOR_ROLES), has_role(events, *TREE_ROLES)

    def family(*families: Family) -> Mask:
        return among(events, "family", families)

    def operators(*words: Term) -> Mask:
        return is_operator & terms.rows(events, *words)

    updates = on_host & (family(Family.OPTIMISER) | terms.rows(events, Term.OPTIMISER_STEP))
    reads = operators(Term.READS_A_VALUE)
    return {
        "operator": is_operator,
        "kernel": has_role(events, Role.KERNEL),
        "bookkeeping": reads | operators(Term.ONLY_ALLOCATES) | family(Family.RANDOM),
        "product": family(*MATRIX_FAMILIES),
        "attention": family(Family.ATTENTION, Family.SOFTMAX),
        "convolution": family(Family.CONVOLUTION),
        "normalisation": family(Family.NORMALISATION),
        "embedding": family(Family.EMBEDDING),
        "cell": operators(Term.RECURRENT_CELL),
        "backward": operators(Term.BACKWARD_WRAPPER, Term.BACKWARD_FUNCTION),
        "update": updates,
        "update_kernel": ~on_host & family(Family.OPTIMISER),
        "optimiser_call": updates | (on_host & terms.rows(events, Term.OPTIMISER_CALL)),
        "fetch": has_role(events, Role.DATA_LOADER),
        "graph": has_role(events, Role.GRAPH_LAUNCH),
        "sync": has_role(events, Role.DEVICE_SYNC) & ~lie_in(ints(events, "parent"), is_operator),
        "message": on_host & terms.rows(events, Term.MESSAGE),
        "input": operators(Term.MAKES_AN_INPUT),
        "reduction": family(Family.REDUCTION, Family.SOFTMAX, Family.SORT),
        "result": reads | family(Family.LOSS) | among(events, "type", [EventType.DEVICE_TO_HOST]),
    }


def _owners(events: pd.DataFrame, kinds: dict[str, Mask], terms: Terms) -> tuple[Ints, Ints]:
    """Return the action that each event is part of, and the updates that run a closure.

    A closure runs the passes inside the optimiser's step, so they are actions of their own.
    """
    parent, launch = ints(events, "parent"), ints(events, "launch")
    is_work, is_linked = has_role(events, *WORK_ROLES), launch != NO_LINK
    if not (kinds["operator"].any() or is_linked.any() or kinds["update"].any()):
        return np.where(is_work, np.arange(len(events)), NO_LINK), np.empty(0, np.int64)

    def have_children(chosen: Mask) -> Mask:
        return np.bincount(parent[chosen] + 1, minlength=len(events) + 1)[1:] > 0

    updates = np.flatnonzero(kinds["update"])
    closures = updates[closure_ends(events, updates, terms) > ints(events, "start_ns")[updates]]
    is_call = has_role(events, *LAUNCH_ROLES, *SYNC_ROLES)
    is_call[launch[is_linked]] = True
    # Older traces record a user's annotations as operators. Those hold the program's operators.
    is_scope = has_role(events, Role.OPERATOR) & ~terms.rows(events, Term.LIBRARY_OPERATOR)
    is_scope &= have_children(kinds["operator"] | has_role(events, Role.ANNOTATION))
    compiles = among(events, "type", [EventType.HOST_COMPILE]) & has_role(events, *TREE_ROLES)
    is_whole = (kinds["operator"] & ~is_scope) | is_call | compiles
    is_whole |= kinds["backward"] | kinds["fetch"] | kinds["optimiser_call"]
    is_whole |= has_role(events, Role.ANNOTATION) & ~have_children(has_role(events, *TREE_ROLES))
    is_whole[closures] = False
    owner = furthest(parent, is_whole)
    owner[holds_at(compiles, owner)] = NO_LINK
    is_closure = np.zeros(len(events), bool)
    is_closure[closures] = True
    closures = np.flatnonzero(is_closure & ~lie_in(parent, is_closure) & (owner == NO_LINK))
    owner[closures] = closures
    return np.where(is_linked, follow(owner, launch), owner), closures


def _are_heavy(counts: dict[str, Ints]) -> Mask:
    """Return the actions of passes and updates. With no sign of a model, any that compute."""
    found: Mask = counts["product"] + counts["embedding"] + counts["backward"] + counts["graph"] > 0
    if not found.any():
        found = (counts["operator"] + counts["kernel"] > 0) & (counts["bookkeeping"] == 0)
    return found | (counts["update"] > 0)
