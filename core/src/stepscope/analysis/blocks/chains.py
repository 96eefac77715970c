"""Kernels in the order in which they ran, and how alike two stretches of them are."""

from collections.abc import Callable
from functools import cached_property
from itertools import product
from typing import Any, TypeVar

import attrs
import numpy as np

from stepscope.model.vocabulary import MATRIX_FAMILIES, Family
from stepscope.spans.sets import NO_LINK, Floats, Ints, Mask, same_for
from stepscope.support.frozen import frozen

# Libraries pick among many kernels for these, so two of one family may do the same job.
_WITH_VARIANTS = (*MATRIX_FAMILIES, Family.NORMALISATION, Family.COLLECTIVE)
# What an alignment gains for the same kernel and for a variant, and loses for one with no partner.
SAME, VARIANT, _UNPAIRED = 10, 8, 5
# Attention that is written out has a softmax this close to a product on either side.
_NEAR = 5
_MOST_RECALLED = 2048
_Answer = TypeVar("_Answer")


@frozen(eq=False, repr=False)
class Alphabet:
    """The kernels' names, numbered from 0. `family` has each one's code, or NO_LINK."""

    names: list[str]
    family: Ints
    _answers: dict[tuple[object, ...], Any] = attrs.field(factory=dict, init=False)

    def recalled(
        self, compare: "Callable[[Alphabet, Ints, Ints], _Answer]", one: Ints, other: Ints
    ) -> _Answer:
        """Return `compare` of two stretches, only to be read. Steps that differ share layers."""
        key = compare, one.dtype, one.tobytes(), other.dtype, other.tobytes()
        if key not in self._answers:
            if len(self._answers) >= _MOST_RECALLED:
                self._answers.clear()
            self._answers[key] = compare(self, one, other)
        answer: _Answer = self._answers[key]
        return answer

    def of_family(self, *families: Family) -> Mask:
        return np.isin(self.family, [list(Family).index(one) for one in families])

    @cached_property
    def job(self) -> Ints:
        """A number for each name, which the variants of a kernel share."""
        own = np.arange(len(self.names)) + len(Family)
        job = np.where(self.of_family(*_WITH_VARIANTS), self.family, own)
        job[self.is_product] = job[self.is_product][:1]  # a convolution may run as a product
        return job

    @cached_property
    def is_attention(self) -> Mask:
        return self.of_family(Family.ATTENTION)

    @cached_property
    def is_norm(self) -> Mask:
        return self.of_family(Family.NORMALISATION)

    @cached_property
    def is_collective(self) -> Mask:
        return self.of_family(Family.COLLECTIVE)

    @cached_property
    def is_product(self) -> Mask:
        return self.of_family(Family.MATMUL, Family.CONVOLUTION)

    @cached_property
    def is_convolution(self) -> Mask:
        return self.of_family(Family.CONVOLUTION)

    @cached_property
    def moves_data(self) -> Mask:
        return self.of_family(Family.DATA_MOVEMENT)

    @cached_property
    def may_be_product(self) -> Mask:
        found: Mask = self.is_product | (self.family == NO_LINK)
        return found

    @cached_property
    def is_softmax(self) -> Mask:
        return self.of_family(Family.SOFTMAX)

    @cached_property
    def normalises(self) -> Mask:
        """A norm that is written out shows as a reduction."""
        return self.of_family(Family.NORMALISATION, Family.REDUCTION)

    @cached_property
    def routes(self) -> Mask:
        return self.of_family(Family.EXPERT_ROUTING, Family.SORT)

    @cached_property
    def ends_a_model(self) -> Mask:
        return self.of_family(Family.EMBEDDING, Family.LOSS)


@frozen(eq=False, repr=False)
class Chain:
    """The numbered names of kernels that ran one after another.

    `after_message` marks those that follow a send or a receive, on any stream.
    """

    alphabet: Alphabet
    name: Ints
    after_message: Mask

    def __len__(self) -> int:
        return len(self.name)

    def condensed(self) -> tuple["Chain", Ints]:
        """Return the chain with one kernel for each convolution or fallback, and where each was.

        Depending on its shape, a convolution takes from one kernel to a dozen.
        """
        alphabet = self.alphabet
        helps = (alphabet.is_product | alphabet.moves_data)[self.name]
        begins = ~helps | ~np.r_[False, helps[:-1]]
        group = np.cumsum(begins)
        convolutions = np.flatnonzero(alphabet.is_convolution[self.name])
        name = np.full(len(self) + 1, NO_LINK)
        name[group[convolutions]] = self.name[convolutions]
        is_kept = begins | (name[group] == NO_LINK)
        name = np.where(name[group] == NO_LINK, self.name, name[group])
        for first, last, fused in self._fallbacks():
            name[first], is_kept[first + 1 : last + 1] = fused, False
        at = np.flatnonzero(is_kept)
        return Chain(alphabet, name[at], self.after_message[at]), np.append(at, len(self))

    def _fallbacks(self) -> list[tuple[int, int, int]]:
        """Return the first and last kernel of each stand-in for a fused attention, and its name.

        A stand-in lies between the same two products as the fused one before it or after it.
        """
        alphabet, name = self.alphabet, self.name
        fused = np.flatnonzero(alphabet.is_attention[name])
        if not len(fused):
            return []
        # Gap g lies between the products at edges g and g + 1, which have the names `around`.
        products, gap = (
            np.flatnonzero(alphabet.is_product[name]),
            alphabet.is_product[name].cumsum(),
        )
        edges, around = np.r_[-1, products, len(self)], np.r_[NO_LINK, name[products], NO_LINK]
        # A softmax has one product on either side, and two in the backward pass.
        sought: list[tuple[int, tuple[int, ...]]] = [
            (at, (1, 2)) for at in gap[self._inner_softmaxes]
        ]
        # An unknown kernel counts only between two products that mostly have an attention between.
        _, pair = np.unique(around[:-1] * (name.max() + 2) + around[1:], return_inverse=True)
        is_fused = np.isin(np.arange(len(pair)), gap[fused])
        is_open = ~is_fused & (2 * np.bincount(pair, is_fused) > np.bincount(pair))[pair]
        sought += [(at, (0,)) for at in np.unique(gap[is_open[gap] & (alphabet.family[name] < 0)])]
        is_foreign = alphabet.is_attention | alphabet.is_norm | alphabet.routes
        is_foreign |= alphabet.ends_a_model
        found = []
        for at, sides in sought:
            near = np.searchsorted(fused, edges[at])
            for side, other in product(sides, fused[max(near - 1, 0) : near + 1]):
                ends, usual = np.array([at - side, at + side + 1]), gap[other] + np.arange(2)
                if ends[0] < 0 or ends[1] >= len(edges) or (around[ends] != around[usual]).any():
                    continue
                inside = np.arange(edges[ends[0]] + 1, edges[ends[1]])
                kept = name[edges[usual[0]] + 1 : edges[usual[1]]]
                new = inside[~np.isin(name[inside], kept[~alphabet.is_attention[kept]])]
                if len(new) and not is_foreign[name[new]].any():
                    found.append((new[0], new[-1], name[other]))
                    break
        # What most layers have besides their fused attention is no fallback.
        return found if 2 * len(found) <= self.attends.sum() else []

    @cached_property
    def _inner_softmaxes(self) -> Ints:
        products = np.cumsum(self.alphabet.may_be_product[self.name])
        at = np.flatnonzero(self.alphabet.is_softmax[self.name])
        before, after = (products[(at + side).clip(0, len(self) - 1)] for side in (-_NEAR, _NEAR))
        found: Ints = at[(before < products[at]) & (products[at] < after)]
        return found

    @cached_property
    def has_fused_attention(self) -> bool:
        return bool(self.alphabet.is_attention[self.name].any())

    @cached_property
    def attends(self) -> Mask:
        """Which kernels begin an attention. One attention may take several kernels."""
        products = np.cumsum(self.alphabet.may_be_product[self.name])
        found: Mask = self.alphabet.is_attention[self.name]
        if not self.has_fused_attention:
            found[self._inner_softmaxes] = True
        at = np.flatnonzero(found)
        found[at[1:][np.diff(products[at]) == 0]] = False
        return found

    @cached_property
    def variety(self) -> int:
        return len(np.unique(self.name))

    @cached_property
    def bits(self) -> float:
        """The information in one kernel's name, which says how unlikely a repeat is by chance."""
        share = np.unique(self.name, return_counts=True)[1] / len(self)
        return max(float(-(share * np.log2(share)).sum()), 1)


def shared(one: Ints, other: Ints) -> int:
    """Return how many values the two have in common, in any order. Each serves only once."""
    one, other = np.sort(one), np.sort(other)
    earlier = np.arange(len(one)) - one.searchsorted(one)
    return int(
        np.count_nonzero(earlier < other.searchsorted(one, "right") - other.searchsorted(one))
    )


def likeness(common: Floats | Ints | float, one: Ints | int, other: Ints | int) -> Floats:
    """Return the share of the kernels of two stretches, of these lengths, that are common."""
    return np.asarray(2 * common / np.maximum(one + other, 1))


def paired(alphabet: Alphabet, model: Ints, found: Ints) -> Ints:
    """Align `found` with `model`. Return each kernel's position in the model, or NO_LINK."""
    return alphabet.recalled(_paired, model, found)


def _paired(alphabet: Alphabet, model: Ints, found: Ints) -> Ints:
    head = same_for(model, found)
    tail = same_for(model[head:][::-1], found[head:][::-1])
    place = np.full(len(found), NO_LINK)
    place[:head] = np.arange(head)
    place[len(found) - tail :] = np.arange(len(model) - tail, len(model))
    row, column = len(model) - head - tail, len(found) - head - tail
    if not (row and column):
        return place
    gains = _gains(alphabet, model[head : head + row], found[head : head + column])
    while row and column:
        if gains[row, column] == gains[row, column - 1]:
            column -= 1
        elif gains[row, column] == gains[row - 1, column]:
            row -= 1
        else:
            row, column = row - 1, column - 1
            place[head + column] = head + row
    return place


def reach(alphabet: Alphabet, model: Ints, found: Ints) -> tuple[Ints, Ints]:
    """Follow `model` into `found`, from the start of both, for as long as they agree.

    Return for each length of the model's beginning the best score, and the kernels that it takes.
    """
    return alphabet.recalled(_reach, model, found[: 2 * len(model) + _NEAR])


def _reach(alphabet: Alphabet, model: Ints, found: Ints) -> tuple[Ints, Ints]:
    gains = _gains(alphabet, model, found)
    scores = gains - _UNPAIRED * np.add.outer(*map(np.arange, gains.shape))
    best = scores.max(axis=1)
    is_record = best > np.concatenate([[-1], np.maximum.accumulate(best)[:-1]])
    row = np.maximum.accumulate(np.arange(len(best)) * is_record)
    return best[row], scores.argmax(axis=1)[row]


def _gains(alphabet: Alphabet, model: Ints, found: Ints) -> Ints:
    """Return what the best alignment of each two beginnings gains over pairing no kernel."""
    is_variant = np.equal.outer(alphabet.job[model], alphabet.job[found])
    worth = np.where(np.equal.outer(model, found), np.int8(SAME), np.int8(VARIANT))
    worth = (worth + np.int8(2 * _UNPAIRED)) * is_variant
    gains = np.zeros((len(model) + 1, len(found) + 1), np.int32)
    rows = zip(gains[:-1, :-1], gains[:-1, 1:], worth.astype(np.int32), gains[1:, 1:], strict=True)
    for diagonal, above, added, row in rows:
        np.maximum.accumulate(np.maximum(above, diagonal + added), out=row)
    return gains
