"""Asks the plugins what each operator call costs, once for each distinct call."""

from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np
import numpy.typing as npt

from stepscope.analysis.call_tree import CallTree
from stepscope.analysis.groups import grouped
from stepscope.analysis.operator_calls import call_of
from stepscope.analysis.tabulation import plain_text
from stepscope.formats.values import whole_number
from stepscope.hooks.declarations import Cost, OperatorCall
from stepscope.hooks.manager import Hooks
from stepscope.model.columns import among, coded, codes, has_role, ints, present
from stepscope.model.serving_steps import Lengths
from stepscope.model.terms import Term, Terms
from stepscope.model.vocabulary import OPERATOR_ROLES, Family, Role
from stepscope.spans.nesting import follow
from stepscope.spans.sets import NO_LINK, Floats, Ints, Mask
from stepscope.support.frozen import frozen
from stepscope.support.pandas_versions import array_of

_NO_COST = Cost(None, None)


@frozen(eq=False, repr=False)
class Costs:
    """The fields of distinct `Cost`s, with NaN or None for not known. The last one is no cost."""

    flops: Floats
    bytes: Floats
    recomputed_flops: Floats
    precision: npt.NDArray[np.object_]
    is_wrapper: Mask
    has_cost: Mask
    by_lengths: Mask  # it rests on the lengths of a serving step's requests


def costs_of(tree: CallTree, hooks: Hooks) -> tuple[Ints, Costs]:
    """Return each node's place among the distinct costs, and those costs. -1 is for no cost."""
    kind, calls, stated = _distinct_calls(tree)
    found = [_cost(call, args, tree.terms, hooks) for call, args in zip(calls, stated, strict=True)]
    first_by_lengths = len(found)
    is_unknown = np.array([(one or _NO_COST).flops is None for one in found] + [False])
    asking = np.flatnonzero(is_unknown[kind] & among(tree.nodes, "family", [Family.ATTENTION]))
    if len(asking):
        marker, lengths = _lengths_around(tree, asking, hooks)
        asking, marker = asking[marker != NO_LINK], marker[marker != NO_LINK]
        pairs, position = np.unique(np.c_[kind[asking], marker], axis=0, return_inverse=True)
        kind[asking] = first_by_lengths + position.ravel()
        found += [
            hooks.operator_costs(attrs.evolve(calls[call], lengths=lengths[name]))
            for call, name in pairs
        ]
    found.append(None)
    costs = [one or _NO_COST for one in found]
    counts = [(one.flops, one.bytes, one.recomputed_flops) for one in costs]
    flops, size, recomputed = np.array(counts, np.float64).T
    return kind, Costs(
        *(flops, size, recomputed),
        np.array([None if one.precision is None else str(one.precision) for one in costs], object),
        np.array([one.is_wrapper for one in costs], bool),
        has_cost=np.array([one is not None for one in found]),
        by_lengths=(np.arange(len(found)) >= first_by_lengths) & ~np.isnan(flops),
    )


def _distinct_calls(tree: CallTree) -> tuple[Ints, list[OperatorCall], list[dict[str, Any]]]:
    """Return each node's place among the distinct calls or NO_LINK, those calls, and their args."""
    nodes, terms = tree.nodes, tree.terms
    has_inputs = present(nodes, "input_shapes") | ("framework_op" in nodes)
    wanted = np.flatnonzero(has_role(nodes, *OPERATOR_ROLES) & has_inputs)
    keys = list({**terms[Term.INPUT_ARGS], **terms[Term.COST_ARGS]})
    inputs, values = tree.args.distinct(ints(nodes, "record")[wanted], keys)
    recorded = [
        {key: one for key, one in zip(keys, row, strict=True) if one is not None}
        for row in values.to_numpy(object).tolist()
    ]
    columns = [array_of(nodes, one)[wanted] for one in ("name", "input_shapes", "input_types")]
    kernel = coded(_main_kernels(tree)[wanted], array_of(tree.work, "name").categories)
    kind = np.full(len(nodes), NO_LINK)
    kind[wanted], first = grouped(inputs, kernel.codes, *(one.codes for one in columns))
    stated = [recorded[one] for one in inputs[first].tolist()]
    texts = (plain_text(one[first]).to_numpy(object, na_value=None) for one in (*columns, kernel))
    calls = [
        # A reader may give shapes and types as columns, with no arg.
        call_of(name, {"shapes": shapes, "types": types} | terms.read(Term.INPUT_ARGS, args), main)
        for name, shapes, types, main, args in zip(*texts, stated, strict=True)
    ]
    return kind, calls, stated


def _main_kernels(tree: CallTree) -> Ints:
    """Return the code of the name of the longest kernel that each operator itself launched."""
    kernels = np.flatnonzero(has_role(tree.work, Role.KERNEL))
    kernels = kernels[np.argsort(ints(tree.work, "duration_ns")[kernels], kind="stable")]
    found = np.full(len(tree.nodes) + 1, NO_LINK)
    found[tree.operators_of_work()[kernels]] = codes(tree.work, "name")[kernels]  # the last stays
    return found[:-1]


def _cost(call: OperatorCall, args: dict[str, Any], terms: Terms, hooks: Hooks) -> Cost | None:
    """Return the cost that a compiler recorded, or else a plugin's, completed by any estimate."""
    stated = terms.read(Term.COST_ARGS, args)
    if "bytes" in stated:
        flops = whole_number(stated.get("needed_flops") or stated.get("flops", 0))
        # A compiler writes zero FLOPs for an op that it cannot see into.
        is_opaque = not flops and terms.search(Term.OPAQUE_OP, str(stated.get("kind")))
        return Cost(None if is_opaque else flops, whole_number(stated["bytes"]))
    if (cost := hooks.operator_costs(call)) is None or not stated:
        return cost
    flops, size = (
        _estimate(stated, "estimated_flops"),
        _estimate(stated, "estimated_gigabytes", 1e9),
    )
    return attrs.evolve(
        cost,
        flops=flops if cost.flops is None else cost.flops,
        bytes=size if cost.bytes is None else cost.bytes,
    )


def _estimate(stated: Mapping[str, Any], key: str, unit: float = 1) -> int | None:
    """Return an estimate as a count. Zero stands for one that is not known."""
    value = stated.get(key)
    is_credible = isinstance(value, int | float) and 0 < value < 2**63 / unit
    return round(stated[key] * unit) if is_credible else None


def _lengths_around(
    tree: CallTree, nodes: Ints, hooks: Hooks
) -> tuple[Ints, dict[int, tuple[Lengths, ...]]]:
    """Return the code of the innermost marker with lengths around each node, and those lengths."""
    names, name = tree.nodes["name"].cat.categories, codes(tree.nodes, "name")
    is_marker = has_role(tree.nodes, Role.STEP_MARKER, Role.ANNOTATION)
    batches = {code: hooks.describe_batch(names[code]) for code in np.unique(name[is_marker])}
    lengths = {code: batch.lengths for code, batch in batches.items() if batch and batch.lengths}
    around = tree.innermost(is_marker & np.isin(name, list(lengths)))
    return follow(name, around[nodes]), lengths
