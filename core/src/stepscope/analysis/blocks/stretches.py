"""Compares the stretches between the calls of an anchor: which of them are layers of one stack?"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from stepscope.analysis.blocks.chains import Chain, likeness
from stepscope.pipeline.actions import hashed
from stepscope.spans.sets import Floats, Ints, Mask, Spans
from stepscope.support.frozen import frozen

# Shares of kernels in common. Stretches that are `ALIKE` are one kind of layer, and those that
# are `_RELATED` may be two kinds.
ALIKE, _CLOSE, _RELATED = 0.85, 0.7, 0.5
_LONG_PART, _PRODUCTS_OF_AN_MLP = 6, 2


@frozen(eq=False, repr=False)
class Totals:
    """Running totals along a chain, so that any stretch's sum is one subtraction."""

    contents: Ints  # the same for stretches with the same kernels, in any order
    attentions: Ints
    products: Ints
    routers: Ints

    @classmethod
    def of(cls, chain: Chain) -> "Totals":
        alphabet, name = chain.alphabet, chain.name
        parts = hashed(name), chain.attends, alphabet.is_product[name], alphabet.routes[name]
        return cls(*(np.r_[0, np.cumsum(part.astype(np.int64))] for part in parts))


@frozen(eq=False, repr=False)
class Kinds:
    """An example of each kind of stretch, the `count` of its like, and each stretch's kind."""

    chain: Chain
    totals: Totals
    examples: Spans
    count: Ints
    of_stretch: Ints

    @cached_property
    def length(self) -> Ints:
        return self.examples.end - self.examples.start

    @cached_property
    def attentions(self) -> Ints:
        return self._sums(self.totals.attentions)

    def names(self, kind: int) -> Ints:
        return self.chain.name[self.examples.start[kind] : self.examples.end[kind]]

    def compared_with(self, usual: int) -> tuple[Mask, Mask, Mask]:
        """Return which kinds are like the usual one, which are its peers, and which may be."""
        length, attentions = self.length, self.attentions
        names, jobs, attention_names = self._in_common(usual)
        by_name, by_job = (likeness(one, length, length[usual]) for one in (names, jobs))
        attends_alike = attentions == attentions[usual]
        is_kin = by_name >= _RELATED / 2
        is_related = is_kin & (by_job >= _RELATED)
        is_alike = attends_alike & is_kin & (by_job >= ALIKE)
        products, routers = (self._sums(one) for one in (self.totals.products, self.totals.routers))
        more_products = abs(products - products[usual])

        if attentions[usual]:
            # A backward layer has the same jobs as a forward one, but another attention kernel.
            is_peer = is_related & attends_alike & ((attention_names > 0) | (by_name >= _CLOSE))
            # Only a layer with experts is this unlike a dense one, and still a whole layer.
            is_unlike = (more_products >= _PRODUCTS_OF_AN_MLP) | (by_job < _CLOSE)
            is_unlike &= routers + routers[usual] == 0
        else:
            is_unlike = by_job < _CLOSE
            shares_much = (names >= _LONG_PART) & (by_name > _RELATED)
            is_peer = is_related & attends_alike & (~is_unlike | shares_much)
        # What takes turns with the usual stretch is a part of its layer, as a cross-attention is.
        is_unlike &= is_peer & ~is_alike
        if self.take_turns(is_unlike) and 4 * self.count[is_unlike].sum() > self.count[usual]:
            is_peer &= ~is_unlike
        # In a hybrid model, most layers have something else in the place of attention.
        if not attentions[usual] and products[usual] > _PRODUCTS_OF_AN_MLP:
            is_hybrid = is_related & (attentions == 1) & (jobs < length[usual])
            is_hybrid &= more_products <= _PRODUCTS_OF_AN_MLP + 1
            if self.count[is_alike].sum() > 1 and not self.take_turns(is_alike):
                is_peer |= is_hybrid
        is_odd = (attends_alike & (by_job >= _RELATED)) | (by_job >= ALIKE)
        is_odd &= 4 * self.count <= self.count[is_peer].sum()
        return is_alike, is_alike | is_peer, is_odd

    def take_turns(self, chosen: Mask) -> bool:
        """Whether these kinds have several stretches, which seldom follow each other."""
        is_in = chosen[self.of_stretch]
        return bool(is_in.sum() > 1 and 3 * (is_in[1:] & is_in[:-1]).sum() < is_in.sum())

    def _sums(self, total: Ints) -> Ints:
        return total[self.examples.end] - total[self.examples.start]

    def _in_common(self, usual: int) -> Iterator[Floats]:
        """Yield how many names, jobs and attention kernels each kind shares with the usual one."""
        alphabet, model = self.chain.alphabet, self.names(usual)
        length = np.where(self.length <= 3 * len(model), self.length, 0)
        owner = np.repeat(np.arange(len(length)), length)
        offset = self.examples.start - np.cumsum(length) + length
        name = self.chain.name[np.arange(len(owner)) + offset[owner]]
        for values, wanted in (
            (name, model),
            (alphabet.job[name], alphabet.job[model]),
            (name, model[alphabet.is_attention[model]]),
        ):
            supply = np.bincount(wanted)
            known = np.flatnonzero(supply)
            # The last place takes all that the usual stretch lacks.
            place = np.full(len(supply) + 1, len(known))
            place[known] = np.arange(len(known))
            cells = owner * (len(known) + 1) + place.take(values, mode="clip")
            counts = np.bincount(cells, minlength=len(length) * (len(known) + 1))
            yield np.minimum(counts.reshape(len(length), -1)[:, :-1], supply[known]).sum(axis=1)
