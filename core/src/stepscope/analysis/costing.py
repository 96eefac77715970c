"""Each operator call's FLOPs, bytes and time."""

import numpy as np
import numpy.typing as npt
import pandas as pd

from stepscope.analysis.call_costs import costs_of
from stepscope.analysis.call_tree import CallTree
from stepscope.analysis.passes import backward_operators
from stepscope.analysis.peaks import Specs
from stepscope.hooks.manager import Hooks
from stepscope.model.columns import among, codes, has_role, ints, present
from stepscope.model.compiling import FOR_COMPILER
from stepscope.model.terms import Term
from stepscope.model.vocabulary import (
    MATRIX_FAMILIES,
    OPERATOR_ROLES,
    WITH_THE_HOST,
    Family,
    Precision,
    Role,
)
from stepscope.spans.nesting import follow, subtree_sums, sum_by
from stepscope.spans.sets import NO_LINK, Ints, Mask
from stepscope.support.pandas_versions import TEXT, array_of, table_of

# Layers that attend to the same keys take the same time. One that is this much faster than the
# slowest tenth has a sliding window, which its operator does not record.
_SLOWEST, _WINDOWED = 0.9, 0.7


def rated_calls(tree: CallTree, hooks: Hooks, specs: Specs, on_host: bool) -> pd.DataFrame:
    """Return the FLOPs, bytes and time of the operator calls to rate, indexed by node.

    These are the outermost calls with a known cost. Other device work counts for its innermost
    operator. `time_ns` is null for a call whose work is not all in the trace, and `is_lost` says
    that none is. `work_ns` is the time of what is there, and `matrix_ns` the part of that in
    products, convolutions and attention.
    """
    nodes, work = tree.nodes, tree.work
    is_operator = has_role(nodes, *OPERATOR_ROLES)
    kind, costs = costs_of(tree, hooks)
    precision = pd.factorize(costs.precision)[0][kind]
    owns = _without_dispatchers(tree, costs.has_cost[kind], precision)
    multiplies = among(work, "family", MATRIX_FAMILIES)
    outermost = _rated_around(tree, owns, costs.is_wrapper[kind], multiplies)
    owner = np.where(outermost == NO_LINK, tree.innermost(is_operator), outermost)
    of_work = np.where(array_of(work, FOR_COMPILER), NO_LINK, tree.around_work(owner))

    def having(chosen: Mask) -> Mask:
        return sum_by(of_work, chosen.astype(np.int8), len(nodes)) > 0

    is_transfer = among(work, "type", WITH_THE_HOST) | tree.terms.rows(work, Term.PEER_COPY)
    is_transfer = has_role(work, Role.COPY) & (is_transfer | present(work, "xla_op"))
    off_the_chip = among(work, "family", [Family.COLLECTIVE]) | is_transfer
    has_work, is_rated = having(~off_the_chip), outermost == np.arange(len(nodes))
    rows = np.flatnonzero(has_work | (is_rated & ~having(off_the_chip) & ~stopped_early(tree)))
    device = np.full(len(nodes) + 1, NO_LINK)
    device[of_work] = ints(work, "device")
    work_ns = sum_by(of_work, ints(work, "duration_ns") * ~off_the_chip, len(nodes))
    fruitless = has_role(nodes, Role.LAUNCH) & ~_has_launched(tree)
    lacks_work = sum_by(owner, fruitless.astype(np.int8), len(nodes)) > 0
    whole = has_work & ~lacks_work
    matrix_ns = sum_by(of_work, ints(work, "duration_ns") * multiplies, len(nodes))
    is_matrix = among(nodes, "family", MATRIX_FAMILIES)
    is_matrix |= ~present(nodes, "family") & having(multiplies)

    cost = np.where(is_rated[rows], kind[rows], -1)
    flops, size = costs.flops[cost], costs.bytes[cost]
    if len(at := np.flatnonzero(costs.by_lengths[cost])):
        peaks = {one: spec.bandwidth_gbps for one, spec in specs.items() if spec}
        least_ns = pd.Series(size[at]) / pd.Series(device[rows[at]]).map(peaks)
        at = at[_reads_less(pd.Series(matrix_ns[rows[at]]), least_ns, kind[rows[at]])]
        flops[at] = size[at] = np.nan
    stated = costs.precision[cost]
    named = np.where(pd.isna(stated), _main_precisions(tree, of_work)[rows], stated)
    has_tf32 = having(among(work, "precision", [Precision.TF32]))[rows]
    named[(stated == Precision.FP32.value) & has_tf32] = Precision.TF32.value
    time_ns = (tree.host_ns if on_host else work_ns)[rows]
    of_nodes = ("name", "input_shapes", "input_types", "step", "weight")
    columns = {
        **{name: array_of(nodes, name)[rows] for name in of_nodes},
        "flops": flops,
        "bytes": size,
        "precision": pd.array(named, TEXT),
        "device": pd.arrays.IntegerArray(device[rows], ~has_work[rows]),
        "time_ns": pd.arrays.IntegerArray(time_ns.copy(), ~(whole[rows] | on_host)),
        "recomputed_flops": costs.recomputed_flops[cost],
        "matrix_ns": (tree.host_ns * is_matrix if on_host else matrix_ns)[rows],
        "work_ns": time_ns,
        "is_matrix": is_matrix[rows],
        "is_lost": (lacks_work & ~has_work)[rows],
        "shortcut": having(tree.terms.rows(work, Term.SHORTCUT_KERNEL))[rows]
        & among(nodes, "family", [Family.CONVOLUTION])[rows],
    }
    return table_of(columns, pd.Index(rows))


def _rated_around(tree: CallTree, owns: Mask, is_wrapper: Mask, multiplies: Mask) -> Ints:
    """Return the call that each node is rated under: the outermost with a cost, or NO_LINK.

    A wrapper gets what the calls inside it leave, unless one of those does its product.
    """
    found = tree.outermost(owns & ~is_wrapper)
    wrappers = owns & is_wrapper & (found == NO_LINK)
    if not wrappers.any():
        return found
    is_product = (found != NO_LINK) & among(tree.nodes, "family", MATRIX_FAMILIES)
    of_products = tree.around_work(found)[multiplies]
    is_product[of_products[of_products != NO_LINK]] = True
    takes_over = (is_product | wrappers).astype(np.int64)
    wrappers &= subtree_sums(tree.parent, takes_over) == takes_over
    return np.where(found == NO_LINK, tree.innermost(wrappers), found)


def _reads_less(time_ns: "pd.Series[int]", least_ns: "pd.Series[float]", kind: Ints) -> Mask:
    """Return which calls of attention are too fast to read all of their requests' keys.

    They beat the memory's peak, or others with the same inputs and lengths by far.
    """
    usual_ns = time_ns.groupby(kind).transform("quantile", _SLOWEST, "lower")
    return ((time_ns < _WINDOWED * usual_ns) | time_ns.between(1, least_ns, "left")).to_numpy(bool)


def _without_dispatchers(tree: CallTree, has_cost: Mask, precision: Ints) -> Mask:
    """Return `has_cost` without the calls that only dispatch to another.

    That one has the same name, or is a product in another precision.
    """
    name, is_product = codes(tree.nodes, "name"), among(tree.nodes, "family", [Family.MATMUL])
    # Autocast and tensor subclasses do that, and only the inner call has the real inputs.
    above = follow(tree.innermost(has_cost), tree.parent)
    owns = has_cost.copy()
    is_converted = is_product & is_product[above] & (precision != precision[above])
    owns[above[has_cost & (above != NO_LINK) & ((name == name[above]) | is_converted)]] = False
    return owns


def stopped_early(tree: CallTree) -> Mask:
    """Return which matrix products and convolutions were recorded but never ran.

    A checkpoint's recomputation stops once it has saved its last tensor. If that tensor is the
    input of a product, the product is recorded with nothing in it but the saving.
    """
    size = len(tree.nodes)
    saves = tree.terms.rows(tree.nodes, Term.SAVES_A_TENSOR)
    if not saves.any():
        return saves
    saved, other = (sum_by(tree.parent, part.astype(np.int8), size) > 0 for part in (saves, ~saves))
    around = tree.innermost(backward_operators(tree))
    savers = tree.nodes[["start_ns"]].assign(around=around)[saved & ~saves & (around != NO_LINK)]
    is_last = np.isin(np.arange(size), savers.groupby("around")["start_ns"].idxmax())
    return is_last & ~other & among(tree.nodes, "family", [Family.MATMUL, Family.CONVOLUTION])


def _has_launched(tree: CallTree) -> Mask:
    """Return which nodes launched work. A driver call shares the work of its runtime call."""
    launched = np.zeros(len(tree.nodes) + 1, bool)
    launched[tree.node_of_work] = True
    launched[-1] = False
    return launched[:-1] | launched[tree.parent]


def _main_precisions(tree: CallTree, of_work: Ints) -> npt.NDArray[np.object_]:
    """Return the precision of each node's longest kernel that has one, or None."""
    precision = array_of(tree.work, "precision")
    known = np.flatnonzero(precision.codes != NO_LINK)
    known = known[np.argsort(ints(tree.work, "duration_ns")[known], kind="stable")]
    main = np.full(len(tree.nodes) + 1, NO_LINK)
    main[of_work[known]] = precision.codes[known]  # the last stays
    return np.array([*precision.categories.tolist(), None], object).take(main[:-1])
