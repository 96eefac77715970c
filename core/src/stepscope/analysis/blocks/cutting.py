"""Cuts a chain into layers: picks among its periods, parts the passes, and finds the edges."""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise

import attrs
import numpy as np

from stepscope.analysis.blocks.chains import (
    SAME,
    VARIANT,
    Alphabet,
    Chain,
    likeness,
    paired,
    reach,
    shared,
)
from stepscope.analysis.blocks.periods import Period, beyond_chance, is_a_stack, periods_of
from stepscope.spans.sets import NO_LINK, Ints, Mask
from stepscope.support.frozen import frozen

_FINALISTS, _KINDS_TRIED, _LAYERS_COMPARED = 3, 3, 12
# Shares of kernels in common.
_NO_LAYER, _NEAR_COPY, _COPY = 0.4, 0.8, 0.95
_FOR_A_PASS = 0.1
# With this many different kernels, near copies do not come by chance.
_RICH = 7
# The kernels that are sought before a pass or after it, and how far from it.
_LANDMARKS, _LANDMARK_REACH = 3, 12


@frozen(eq=False, repr=False)
class Stack:
    """The passes through one block's layers. Each has its layers' starts, and then its end.

    `fit` rises with each layer that is like a usual one, and falls with each that is not.
    """

    passes: list[Ints]
    fit: float


def stacks_of(chain: Chain) -> Iterator[Stack]:
    """Yield the chain's stacks, which share no kernel. Those with attention choose first."""
    chain, place = chain.condensed()
    periods, is_free = periods_of(chain), np.ones(len(chain), bool)
    while periods:
        best = max(periods, key=lambda one: (is_a_stack(chain, one), one.attends, one.kernels))
        # Other anchors of the same layers may be missing in some, or appear in the model's head.
        rivals = [one for one in periods if _are_rivals(best, one)]
        rivals.sort(key=lambda one: -len(one.stretches))
        of_attention = [one for one in rivals if chain.alphabet.is_attention[one.usual[0]]]
        tried = dict.fromkeys([*of_attention[:1], *rivals[:_FINALISTS]])
        stacks = (_Cutter(chain, one, is_free).stack() for one in tried)
        stack = max(stacks, key=lambda one: one.fit)
        for edges in stack.passes:
            is_free[edges[0] : edges[-1]] = False
        if stack.passes:
            yield Stack([place[edges] for edges in stack.passes], stack.fit)
        taken = np.append(0, np.cumsum(~is_free))
        periods = [
            one.only(kept)
            for one in periods
            if one not in tried
            and (kept := taken[one.stretches.end + 1] == taken[one.stretches.start]).any()
        ]


def _are_rivals(best: Period, other: Period) -> bool:
    middle = (other.stretches.start + other.stretches.end) // 2
    inside = np.searchsorted(best.stretches.start, middle) > np.searchsorted(
        best.stretches.end, middle
    )
    is_as_wide = 2 * other.kernels >= best.kernels and 2 * inside.sum() >= len(inside)
    lengths = sorted([best.length, other.length])
    is_as_long = 2 * lengths[1] < 3 * lengths[0]
    return other is best or (other.attends == best.attends and is_as_long and bool(is_as_wide))


@frozen(eq=False, repr=False)
class _Cutter:
    chain: Chain
    period: Period
    is_free: Mask
    _cuts: dict[bytes, int] = attrs.field(factory=dict, init=False)

    def stack(self) -> Stack:
        passes: list[Ints] = []
        bounds = [run[0] for run in self._runs[1:]] + [len(self.chain)]
        for run, bound in zip(self._runs, bounds, strict=True):
            edges = self._edges(run, passes[-1][-1] if passes else 0, bound)
            if len(edges) > 2:
                passes.append(edges)
        is_most = 2 * sum(edges[-1] - edges[0] for edges in passes) >= len(self.chain)
        layers = [[self.chain.name[start:end] for start, end in pairwise(one)] for one in passes]
        kept = [at for at in range(len(passes)) if self._repeats(layers, at, is_most)]
        kinds = Counter(layer.tobytes() for at in kept for layer in layers[at])
        dtype = self.chain.name.dtype
        fit = sum(count * self._fit(np.frombuffer(one, dtype)) for one, count in kinds.items())
        # The same layers fit better once a model's head and stem are known for what they are.
        fit += _FOR_A_PASS * (len(self._runs) - len(self.period.runs)) * bool(kept)
        return Stack([passes[at] for at in kept], fit)

    def _repeats(self, passes: list[list[Ints]], at: int, is_most: bool) -> bool:
        """Whether enough of a pass's layers are near copies of others, and not by chance."""
        alphabet, layers = self.chain.alphabet, passes[at][:_LAYERS_COMPARED]
        job = alphabet.job
        other = passes[at - 1] if len(passes) > 1 and self.period.attends else []
        # A loop of small kernels, as in an optimiser, has no variants.
        least = _NEAR_COPY if alphabet.may_be_product[self.period.usual].any() else _COPY
        # A few kernels in any order are near copies of each other, so their jobs must be the same.
        is_poor = self.chain.variety < _RICH
        copied = [
            len(layer)
            for number, layer in enumerate(layers)
            for others in [[*layers[max(number - 2, 0) : number], *other[number : number + 1]]]
            if any(self._likeness(layer, one) >= least for one in others)
            and (not is_poor or any(np.array_equal(job[layer], job[one]) for one in others))
        ]
        is_enough = len(copied) * (3 if self.period.attends else 2) >= len(layers) - 1
        is_most &= not is_poor or len(copied) >= len(layers) - 1
        is_long = is_most or len(passes[at]) > len(layers)
        return is_enough and (is_long or sum(copied) >= beyond_chance(self.chain))

    def _fit(self, layer: Ints) -> float:
        """Return how well a layer fits. A head that resembles a layer counts against."""
        best = max(self._likeness(layer, np.append(front, back)) for back, front in self._halves)
        # Every convolution is a layer, however little follows it on a residual branch.
        return best if self.chain.alphabet.is_convolution[layer].any() else best - _NO_LAYER

    def _likeness(self, one: Ints, other: Ints) -> float:
        return self.chain.alphabet.recalled(_likeness_in_order, one, other)

    @cached_property
    def _runs(self) -> list[Ints]:
        """The anchors of each pass."""
        return [part for run in self.period.runs for part in self._passes_in(run)]

    @cached_property
    def _models(self) -> list[Ints]:
        """A stretch of each of the commonest kinds."""
        stretches = self.period.stretches
        inside = np.flatnonzero(~np.isin(stretches.start, [run[-1] for run in self._runs]))
        _, first, count = np.unique(self.period.kind[inside], return_index=True, return_counts=True)
        order = np.argsort(-count, kind="stable")[:_KINDS_TRIED]
        common = stretches[inside[first[order[count[order] > 1]]]]
        others = (self.chain.name[start:end] for start, end in np.c_[common.start, common.end])
        return list({one.tobytes(): one for one in (self.period.usual, *others)}.values())

    @cached_property
    def _halves(self) -> list[list[Ints]]:
        """Each of the `_models`, cut where the next layer starts."""
        return [np.split(model, [self._cut(model)]) for model in self._models]

    def _follow(self, model: Ints, anchor: int, limit: int, way: int) -> tuple[Ints, Ints]:
        """Return the `reach` of `model` from an anchor: on for `way` 1, or back for -1."""
        span = 2 * len(model) + _LANDMARK_REACH
        own = slice(anchor, min(anchor + span, limit))
        own = own if way > 0 else slice(max(anchor - span, limit), anchor)
        found = self.chain.name[own][::way][: np.append(self.is_free[own][::way], False).argmin()]
        return reach(self.chain.alphabet, model[::way], found)

    def _passes_in(self, run: Ints) -> list[Ints]:
        """Split a run where a model's head and stem lie between two layers, or a message does."""
        chain, usual = self.chain, self.period.usual
        messages = np.add.reduceat(chain.after_message[run[0] + 1 : run[-1] + 1], run[:-1] - run[0])
        is_break = messages > 0
        if 2 * is_break.sum() > len(is_break) or not _are_even(is_break):
            is_break[:] = False
        longer = np.flatnonzero(np.diff(run) > len(usual))
        if len(longer):
            is_break[longer] |= self._hold_ends(run, longer)
        return np.split(run, np.flatnonzero(is_break) + 1)

    def _hold_ends(self, run: Ints, longer: Ints) -> Mask:
        """Return which of these stretches of a run hold the end of a pass."""
        alphabet, name, usual = self.chain.alphabet, self.chain.name, self.period.usual
        stem, head = self._landmarks(run[0], 0, -1), self._landmarks(run[-1], len(name), 1)
        kinds = self.period.kind[np.searchsorted(self.period.stretches.start, run[:-1])]
        _, first, kind = np.unique(kinds[longer], return_index=True, return_inverse=True)
        is_all_layers = run[0] + len(name) - run[-1] == len(usual)
        calls = np.bincount(name[run[0] : run[-1]])
        evidence = np.zeros(len(first), np.int64)
        for number, at in enumerate(longer[first]):
            found = name[run[at] : run[at + 1]]
            is_paired = paired(alphabet, usual, found) != NO_LINK
            added = np.setdiff1d(found[~is_paired], usual)
            in_stem, in_head = np.isin(stem, added).sum(), np.isin(head, added).sum()
            new_jobs = np.setdiff1d(alphabet.job[added], alphabet.job[usual])
            is_much = len(new_jobs) >= _LANDMARKS and not alphabet.routes[added].any()
            is_rare = 4 * calls[added].sum() <= len(added) * len(run)
            has_both = in_stem == len(stem) > 1 and 2 * in_head > len(head)
            if has_both or alphabet.ends_a_model[added].any():
                evidence[number] = _LANDMARKS
            elif is_paired.sum() < _NEAR_COPY * len(usual) - 1 / 2:
                continue  # it lacks some of the usual kernels, so it is another kind of layer
            elif is_much and self.period.attends and _parts_two_models(kinds, at):
                evidence[number] = _LANDMARKS
            elif len(stem):
                is_whole = (
                    in_stem == len(stem) and is_rare and not alphabet.is_collective[stem].all()
                )
                evidence[number] = (2 * in_stem >= len(stem)) * (in_stem + in_head + is_whole)
            elif len(head):  # with no stem, the recording may have begun in the middle of a pass
                is_head = head[0] in added and not alphabet.is_convolution[added].any()
                evidence[number] = 2 * (is_rare and is_head)
            else:
                evidence[number] = 2 * (is_rare and is_much and not is_all_layers)
            evidence[number] = min(evidence[number], (~is_paired).sum())
        # One kernel may be a stray, such as a copy into a bucket of gradients.
        is_weak = np.zeros(len(run) - 1, bool)
        is_weak[longer] = evidence[kind] > 0
        found_ends: Mask = evidence[kind] > (0 if is_weak.sum() > 1 and _are_even(is_weak) else 1)
        return found_ends

    def _landmarks(self, anchor: int, limit: int, way: int) -> Ints:
        """Return the first few kernels beyond an end of a run that its layers do not have."""
        usual, name = self.period.usual, self.chain.name
        taken = self._follow(usual, anchor, limit, way)[1][-1]
        beyond = (name[anchor:] if way > 0 else name[:anchor][::-1])[taken:][:_LANDMARK_REACH]
        return np.array([*dict.fromkeys(beyond[~np.isin(beyond, usual)])][:_LANDMARKS], np.int64)

    @cached_property
    def _start(self) -> int:
        """The position in the usual stretch at which the next layer starts.

        It is the one that makes the first and the last layer whole. Where several do, a forward
        layer starts with its norm, and a backward layer after it.
        """
        alphabet, usual = self.chain.alphabet, self.period.usual
        depth = max(map(len, self._runs))
        deepest = [run for run in self._runs if len(run) == depth]
        before, _ = self._follow(usual, deepest[0][0], 0, -1)
        after, _ = self._follow(usual, deepest[-1][-1], len(self.chain), 1)
        score = (after + before[::-1])[1:]
        fits = np.flatnonzero(score >= score.max() - 2 * (SAME - VARIANT)) + 1
        first = usual[fits % len(usual)]
        norms = np.flatnonzero(alphabet.is_norm[first])
        if len(norms) and self._is_backward(fits[0]):
            return int(fits[min(norms[-1] + 1, len(fits) - 1)])
        if len(norms) and self.period.attends:
            return int(fits[norms[0]])
        # A collective completes what came before it.
        return int(fits[np.argmax(score[fits - 1] - SAME * alphabet.is_collective[first])])

    def _is_backward(self, start: int) -> bool:
        """Whether a layer that starts here has most of its products before its attention."""
        alphabet, layer = self.chain.alphabet, np.roll(self.period.usual, -start)
        attention = np.flatnonzero(alphabet.is_attention[layer] | alphabet.is_softmax[layer])
        products = alphabet.is_product[layer]
        return len(attention) > 0 and bool(2 * products[: attention[0]].sum() > products.sum() + 1)

    def _cut(self, stretch: Ints) -> int:
        """Return the position in a stretch at which the next layer starts."""
        if (key := stretch.tobytes()) not in self._cuts:
            place = paired(self.chain.alphabet, self.period.usual, stretch)
            self._cuts[key] = max(int(np.append(place >= self._start, True).argmax()), 1)
        return self._cuts[key]

    def _edges(self, run: Ints, lowest: int, highest: int) -> Ints:
        """Return the edges of a pass's layers, without a first or last one that is no layer."""
        name = self.chain.name
        inner = [at + self._cut(name[at:to]) for at, to in pairwise(run)]
        before = [self._follow(part[1], run[0], lowest, -1) for part in self._halves]
        after = [self._follow(part[0], run[-1], highest, 1) for part in self._halves]
        first, last = (max(side, key=lambda one: one[0][-1])[1][-1] for side in (before, after))
        edges = np.array([run[0] - first, *inner, run[-1] + last])
        skipped = int(not self._is_a_layer(name[edges[0] : edges[1]]))
        return edges[skipped : len(edges) - (not self._is_a_layer(name[edges[-2] : edges[-1]]))]

    def _is_a_layer(self, found: Ints) -> bool:
        """Whether the kernels at an end of a pass are a layer, and not the model's stem or head."""
        alphabet = self.chain.alphabet
        attends = alphabet.is_attention | alphabet.is_softmax
        for model in self._models:
            if attends[model].any() and not attends[found].any() and self.period.attends:
                continue
            jobs = shared(alphabet.job[found], alphabet.job[model])
            if jobs >= len(model) - len(model) // 4 and 2 * shared(found, model) >= len(model):
                return True
            attention = model[alphabet.is_attention[model]]
            if np.isin(attention, found).any() and 2 * jobs >= min(len(model), 2 * len(found) - 1):
                return len(found) * 3 >= len(model)
        return False


def _likeness_in_order(alphabet: Alphabet, one: Ints, other: Ints) -> float:
    """Return the share of kernels that two layers have in order. A variant counts half."""
    place = paired(alphabet, one, other)
    same = (place != NO_LINK) & (one[place] == other)
    common = (np.count_nonzero(same) + np.count_nonzero(place != NO_LINK)) / 2
    return float(likeness(common, len(one), len(other)))


def _parts_two_models(kinds: Ints, at: int) -> bool:
    """Whether a stretch lies between two layers of one kind and two of another."""
    before, after = kinds[max(at - 2, 0) : at], kinds[at + 1 : at + 3]
    return len(before) == len(after) == 2 and not np.isin(before, after).any()


def _are_even(is_break: Mask) -> bool:
    """Whether these breaks make passes of one depth. The first and the last may be cut short."""
    depth = np.diff(np.r_[NO_LINK, np.flatnonzero(is_break), len(is_break)])
    return bool((depth[1:-1] == depth.max()).all() and (depth == depth.max()).sum() > 1)
