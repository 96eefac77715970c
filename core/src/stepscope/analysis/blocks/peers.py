"""Compares each layer of a block with its peers, and tells a slow one from noise."""

import numpy as np
import pandas as pd

from stepscope.analysis.blocks.chains import Alphabet, likeness, shared
from stepscope.analysis.blocks.stretches import ALIKE
from stepscope.model.columns import ints
from stepscope.model.terms import Term
from stepscope.model.trace import Trace
from stepscope.spans.sets import NO_LINK, Floats, Ints, Mask
from stepscope.support.frozen import frozen

_FEWEST_PEERS, _LONGEST_CYCLE = 3, 8
# A slow layer exceeds its peers by this share of their time. Few passes must show more.
_LEAST_SHARE, _LEAST_SHARE_OF_FEW, _FEW_PASSES = 0.1, 0.25, 3
# It also exceeds them by this many of their standard deviations, and by more than a timer's tick.
_DEVIATIONS, _LEAST_NS = 6, 2000
# It does so in this share of the passes, in a block in which this share of the layers are equal.
_STEADY, _EQUAL = 0.8, 0.8
# A run of slow layers must leave this share of quick ones. Fewer may be the odd ones themselves.
_LEAST_QUICK = 0.25
_MAD_TO_DEVIATION = 1.4826


@frozen(eq=False, repr=False)
class Peers:
    """For each layer: its `kind`, and by how much it exceeds its peers, or NaN if it has none.

    A layer `is_larger` if it would be slow, but is of a kind that may be meant to take longer.
    `cause` is the name of the kernel that adds most to a slow layer, and `cause_ns` what it adds.
    """

    kind: Ints
    excess_ns: Floats
    is_slow: Mask
    is_larger: Mask
    cause: Ints
    cause_ns: Floats


def compare(kernels: pd.DataFrame, depth: int, alphabet: Alphabet, trace: Trace) -> Peers:
    """Compare the layers of one block, given its labelled kernels on one device."""
    run, runs = pd.factorize(kernels["run"])
    layer, name = kernels["layer"].to_numpy(), kernels["name"].to_numpy()
    # A collective's time includes waiting for other ranks, which is not the layer's doing.
    own_ns = kernels["time_ns"].to_numpy() * ~alphabet.is_collective[name]
    time_ns = np.bincount(run * depth + layer, own_ns, len(runs) * depth).astype(np.float64)
    time_ns = time_ns.reshape(-1, depth)
    last = run == run[-1]
    contents = [np.sort(name[last][layer[last] == one]) for one in range(depth)]
    kind = _kinds(contents, alphabet)

    excess_ns, cause_ns = np.full((2, depth), np.nan)
    is_slow, cause = np.zeros(depth, bool), np.full(depth, NO_LINK)
    unknown = Peers(kind, *(one.copy() for one in (excess_ns, is_slow, is_slow, cause, cause_ns)))
    usual_ns = np.median(time_ns, axis=0)
    attends = bool((alphabet.is_attention | alphabet.is_softmax)[name].any())
    is_guest, by_design = _guests(contents, kind, alphabet) & attends
    kin = np.where(is_guest, np.bincount(kind, ~is_guest).argmax(), kind)
    alike = (np.flatnonzero(kin == one) for one in np.unique(kin))
    groups = [part for layers in alike for part in _by_turn(layers, usual_ns[layers])]
    groups = [one for one in groups if len(one) >= _FEWEST_PEERS and (~is_guest[one]).sum() > 1]
    for group in groups:
        is_usual = ~is_guest[group]
        if attends:
            is_usual[is_usual] = _below_a_run(usual_ns[group[is_usual]])
        excess_ns[group], is_slow[group] = _judged(time_ns[:, group], is_usual)

    # The layers of a convolutional net differ in size by design, as do an optimiser's tensors.
    are_equal = abs(excess_ns) <= _LEAST_SHARE_OF_FEW * usual_ns
    if not attends:
        are_equal &= abs(usual_ns / max(np.median(usual_ns), 1) - 1) <= _LEAST_SHARE_OF_FEW
    are_few = (are_equal | is_guest).sum() >= _EQUAL * depth - 1
    if not alphabet.may_be_product[name].any() or not (
        are_few or attends or are_equal.mean() > 0.5
    ):
        return unknown
    grids = _grids(trace, kernels[last], depth) if is_slow.any() else []
    for group in groups:
        healthy = group[~is_slow[group]]
        for one in group[is_slow[group]]:
            # Where many are slow, only the very same kernels show that they are not larger.
            twins = [of for of in healthy if are_few or np.array_equal(contents[one], contents[of])]
            if (
                is_guest[one]
                or (attends and are_few)
                or any(grids[one] <= grids[of] for of in twins)
            ):
                cause[one], cause_ns[one] = _cause(kernels, own_ns, one, healthy)
            else:
                excess_ns[one], is_slow[one] = np.nan, False
    if not are_few and (are_equal | is_guest | is_slow).sum() < _EQUAL * depth:
        return unknown
    return Peers(kind, excess_ns, is_slow & ~by_design, is_slow & by_design, cause, cause_ns)


def _guests(contents: list[Ints], kind: Ints, alphabet: Alphabet) -> Mask:
    """Return which layers are compared with the commonest kind, and which of those are so meant.

    These are the only ones of their kind, and those that fall back from a fused attention.
    """
    fuses, has_softmax, routes = (
        np.array([wanted[one].any() for one in contents])
        for wanted in (alphabet.is_attention, alphabet.is_softmax, alphabet.routes)
    )
    falls_back = has_softmax & ~fuses & (fuses.mean() > 0.5)
    is_alone = np.bincount(kind)[kind] == 1
    # A model's first and last layers often differ, and so does the number of experts that run.
    may_differ = routes.any() | np.isin(np.arange(len(kind)), [0, len(kind) - 1])
    return np.array([is_alone | falls_back, is_alone & may_differ & ~falls_back])


def _kinds(contents: list[Ints], alphabet: Alphabet) -> Ints:
    """Number the layers that run the same kernels, in the order of their first."""
    kind, _ = pd.factorize(np.array([one.tobytes() for one in contents], object))
    count, group = np.bincount(kind), kind.copy()
    is_common = (count >= _FEWEST_PEERS) | (2 * count > len(kind))
    common = [int(np.argmax(kind == one)) for one in np.flatnonzero(is_common)]
    # A layer that differs from many by a variant, or by a kernel or two, is one of them.
    for layer in np.flatnonzero(~is_common[kind]):
        own = contents[layer]
        for other in sorted(common, key=lambda one: -shared(own, contents[one]))[:1]:
            jobs = shared(alphabet.job[own], alphabet.job[contents[other]])
            lengths = len(own), len(contents[other])
            is_near = likeness(jobs, *lengths) >= ALIKE or jobs >= max(lengths) - 1
            if is_near and alphabet.routes[own].any() == alphabet.routes[contents[other]].any():
                group[layer] = kind[other]
    return pd.factorize(group)[0]


def _by_turn(layers: Ints, time_ns: Floats) -> list[Ints]:
    """Split layers whose times go in a cycle, as when every sixth attends to the whole context."""
    least_ns = _LEAST_SHARE * np.median(time_ns)
    for cycle in range(2, _LONGEST_CYCLE + 1):
        _, turn, count = np.unique(layers % cycle, return_inverse=True, return_counts=True)
        usual_ns = np.array([np.median(time_ns[turn == one]) for one in range(len(count))])[turn]
        rest_ns, range_ns = time_ns - usual_ns, np.ptp(usual_ns)
        # One quick layer in a slow turn shows that the others are no cycle.
        is_quick = (usual_ns > usual_ns.min() + range_ns / 2) & (rest_ns < -range_ns / 3)
        is_explained = (abs(rest_ns) < range_ns / 3).mean() >= 0.9 and not is_quick.any()
        if count.min() >= _FEWEST_PEERS and range_ns > least_ns and is_explained:
            return [layers[turn == one] for one in range(len(count))]
    return [layers]


def _below_a_run(time_ns: Floats) -> Mask:
    """Return the quick layers if a run of slow ones would move the median, or else all."""
    is_quick: Mask = time_ns < time_ns.min() + np.ptp(time_ns) / 2
    is_a_run = np.diff(is_quick).sum() <= 2 and is_quick.sum() >= _FEWEST_PEERS
    if is_a_run and not is_quick.all():
        gap_ns = time_ns[~is_quick].min() - time_ns[is_quick].max()
        if gap_ns > np.ptp(time_ns) / 2 and _LEAST_QUICK <= is_quick.mean() <= 1 / 2:
            return is_quick
    return np.ones(len(time_ns), bool)


def _judged(time_ns: Floats, is_usual: Mask) -> tuple[Floats, Mask]:
    """Return each layer's median excess over the usual ones of its pass, and whether it is slow."""
    usual_ns = np.median(time_ns[:, is_usual], axis=1, keepdims=True)
    in_pass_ns = time_ns - usual_ns
    excess_ns = np.median(in_pass_ns, axis=0)
    noise_ns = _MAD_TO_DEVIATION * np.median(
        abs(excess_ns - np.median(excess_ns[is_usual]))[is_usual]
    )
    # Few layers may agree by luck, so the noise from pass to pass counts too.
    between_ns = _MAD_TO_DEVIATION * np.median(abs(in_pass_ns - excess_ns)) / np.sqrt(len(time_ns))
    share = _LEAST_SHARE if len(time_ns) >= _FEW_PASSES else _LEAST_SHARE_OF_FEW
    least_ns = max(share * np.median(usual_ns), _DEVIATIONS * max(noise_ns, between_ns), _LEAST_NS)
    is_steady = (in_pass_ns > excess_ns / 3).mean(axis=0) >= _STEADY
    return excess_ns, (excess_ns > least_ns) & is_steady


def _grids(trace: Trace, kernels: pd.DataFrame, depth: int) -> list[set[int]]:
    """Return the numbered grids that each layer launches. With none recorded, all are the same."""
    records, layers = ints(kernels, "record"), ints(kernels, "layer")
    row, values = trace.terms.distinct(Term.LAUNCH_ARGS, trace.arg_store, records, ["grid"])
    grid = pd.factorize(values["grid"].map(str))[0][row]
    return [set(grid[layers == one]) for one in range(depth)]


def _cause(kernels: pd.DataFrame, time_ns: Ints, layer: int, peers: Ints) -> tuple[int, float]:
    """Return the name of the kernel that adds most to a layer, and what it adds."""
    name, layers, runs = ints(kernels, "name"), ints(kernels, "layer"), kernels["run"].nunique()
    extra = ints(kernels, "extra")
    slot, _ = pd.factorize(ints(kernels, "place") * (extra.max() + 1) + extra)
    is_own = layers == layer
    own_ns, peers_ns = (np.bincount(slot, time_ns * of) for of in (is_own, np.isin(layers, peers)))
    added_ns = (own_ns - peers_ns / len(peers))[slot[is_own]] / runs
    return int(name[is_own][added_ns.argmax()]), float(added_ns.max())
