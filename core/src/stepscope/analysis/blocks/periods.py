"""The periods of a chain: the stretches that recur between the calls of one kernel, the anchor.

A step has periods at many scales: an expert, half a layer, a layer, two layers, a microbatch.
docs/reference/layers.md says which of them is the layer.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from stepscope.analysis.blocks.chains import Chain, shared
from stepscope.analysis.blocks.stretches import Kinds, Totals
from stepscope.pipeline.actions import hashed
from stepscope.spans.sets import NO_LINK, Ints, Mask, Spans
from stepscope.support.frozen import frozen

# The commonest kind's least share of a period's stretches, with attention and without.
_COMMON, _MOST = 0.3, 0.5
_NEARLY_ALL, _TWICE = 0.8, 0.9
_MOST_ANCHORS, _MOST_TRIES, _LONGEST = 64, 5, 3000
# A repeat must be 2^10 times less likely than that one appears somewhere by chance.
_SURE_BITS = 10
# In kernels, and in layers.
_SHORTEST_PAIR, _LONG, _DEEP = 6, 8, 4


@frozen(eq=False, repr=False)
class Period:
    """The `stretches` of a chain, each from an anchor to the next, that are like the `usual` one.

    `kind` numbers the stretches that have the same kernels. The period `attends` if it holds
    attention and the products around it.
    """

    stretches: Spans
    kind: Ints
    usual: Ints
    attends: bool

    @cached_property
    def kernels(self) -> int:
        return int((self.stretches.end - self.stretches.start).sum())

    @property
    def length(self) -> float:
        return self.kernels / len(self.stretches)

    @cached_property
    def run(self) -> Ints:
        """Each stretch's run. The stretches of a run have no gap between them."""
        return np.append(0, np.cumsum(self.stretches.start[1:] != self.stretches.end[:-1]))

    @cached_property
    def depths(self) -> Ints:
        """The number of anchors in each run."""
        return np.bincount(self.run) + 1

    @cached_property
    def runs(self) -> list[Ints]:
        """The anchors of each run."""
        ends = np.cumsum(self.depths - 1)
        anchors = np.insert(self.stretches.start, ends, self.stretches.end[ends - 1])
        return np.split(anchors, np.cumsum(self.depths)[:-1])

    def only(self, kept: Mask) -> "Period":
        return Period(self.stretches[kept], self.kind[kept], self.usual, self.attends)


def beyond_chance(chain: Chain) -> float:
    """Return how many kernels in a row are too many to repeat earlier ones by chance."""
    return float((np.log2(len(chain)) + _SURE_BITS) / chain.bits)


def periods_of(chain: Chain) -> list[Period]:
    """Return the periods that may be layers: those that do not consist of finer periods."""
    totals = Totals.of(chain)
    found = [one for anchors in _anchors(chain) for one in _periods_at(chain, totals, anchors)]
    found.sort(key=lambda one: one.length)
    covered, long, deep, attended = np.zeros((4, len(chain)), bool)
    kept, finer = [], 0
    for period in found:
        while 3 * (one := found[finer]).length <= 2 * period.length:
            inside = _extent(chain, one)
            covered |= inside
            long |= inside & (one.length >= _LONG)
            deep |= _extent(chain, one, _DEEP)
            attended |= inside & is_a_stack(chain, one)
            finer += 1
        inside = _extent(chain, period)
        if period.attends:
            # The loop over a layer's experts may be most of the layer, but it holds no attention.
            is_coarse = attended[inside & chain.attends].mean() > _MOST
        elif chain.alphabet.ends_a_model[period.usual].any():
            is_coarse = covered[inside].mean() > _MOST
        else:
            # Two or three short repeats, such as a residual block's convolutions, are only a part.
            is_coarse = deep[inside].mean() > _MOST or long[inside].mean() > _NEARLY_ALL
        if not is_coarse:
            kept.append(period)
    return kept


def _extent(chain: Chain, period: Period, depth: int = 2) -> Mask:
    """Return the kernels of the period's layers. A run has one more of these than stretches."""
    own = period.stretches[period.depths[period.run] >= depth]
    half, size = len(period.usual) // 2, len(chain) + 1
    start, end = np.maximum(own.start - half, 0), np.minimum(own.end + half + 1, len(chain))
    return np.cumsum(np.bincount(start, None, size) - np.bincount(end, None, size))[:-1] > 0


def is_a_stack(chain: Chain, period: Period) -> bool:
    """Whether the period attends, and is more than a layer's self- and cross-attention."""
    norms = chain.alphabet.normalises[period.usual].sum()
    return period.attends and (bool(period.depths.max() >= _DEEP or norms > 1))


def _anchors(chain: Chain) -> Iterator[Ints]:
    """Yield the places of each kernel, and of each pair of neighbours, that may mark the layers."""
    alphabet, name = chain.alphabet, chain.name
    job = alphabet.job[name]
    after_pair = np.r_[NO_LINK, job[:-1] * (job.max() + 1) + job[1:]]
    places = []
    for keys in (name, after_pair):
        order = np.argsort(keys, kind="stable")
        edges = np.flatnonzero(np.r_[True, np.diff(keys[order]) != 0, True])
        several = np.flatnonzero(np.diff(edges) > 1)
        places += [order[edges[one] : edges[one + 1]] for one in several]
    weight = 2 * alphabet.is_attention + alphabet.is_product
    places.sort(key=lambda at: -weight[name[at[0]]])
    # All the kernels that a layer runs once give the same stretches, only rotated.
    distinct: dict[tuple[bytes, int], Ints] = {}
    for at in (np.flatnonzero(chain.attends), *places):
        if len(at) > 1:
            gaps = np.diff(at)
            distinct.setdefault((gaps.tobytes(), int(at[0] // (at[-1] - at[0]))), at)
    first, *others = [*distinct.values()] or [name[:0]]
    yield first
    yield from sorted(others, key=_regular_kernels, reverse=True)[:_MOST_ANCHORS]


def _regular_kernels(at: Ints) -> int:
    gaps = np.diff(at)
    return int(gaps[1:][abs(np.diff(gaps)) * 4 <= gaps[1:]].sum())


def _periods_at(chain: Chain, totals: Totals, at: Ints) -> Iterator[Period]:
    """Yield the periods of one anchor. It may serve several, such as an encoder and a decoder."""
    if len(at) < 2:
        return
    stretches = Spans(at[:-1], at[1:])
    _, first, kind, count = np.unique(np.diff(totals.contents[at]), True, True, True)
    kinds = Kinds(chain, totals, stretches[first], count, kind)
    is_left = (kinds.length > 1) & (kinds.length <= _LONGEST)
    for _ in range(_MOST_TRIES):
        if not is_left.any():
            return
        usual = int(np.argmax(is_left * count * np.sqrt(kinds.length)))
        is_alike, is_peer, is_odd = (found & is_left for found in kinds.compared_with(usual))
        is_left &= ~is_alike
        model = kinds.names(usual)
        if len(np.unique(model[~chain.alphabet.is_collective[model]])) < 2:
            continue
        kept = _bridged(is_peer[kind], is_odd[kind])
        # The last forward layer's attention is followed by a backward one's, and so in reverse.
        has_ends = (around := _padded(kept, 1))[:-2] & around[2:]
        kept &= is_alike[kind] | has_ends | ~_changes_attention(chain, at)
        kept = _in_runs(chain, stretches, kept, is_alike[kind], len(model))
        has_attention = kinds.attentions[kind[kept]].any()
        if not kept.any() or is_alike[kind[kept]].mean() < (_COMMON if has_attention else _MOST):
            continue
        others = np.flatnonzero(kept & is_alike[kind])
        if (
            len(others) > 1
            and len(model) > _SHORTEST_PAIR
            and not _are_in_order(chain, stretches[others])
        ):
            continue
        is_left &= ~is_peer
        alphabet = chain.alphabet
        attends = has_attention and alphabet.may_be_product[model].any()
        # A classifier's softmax lies between products too.
        attends &= chain.has_fused_attention or not alphabet.ends_a_model[model].any()
        # Of two kinds that take turns, the longer may hold a model's head and stem.
        if attends and kinds.take_turns(is_alike):
            common = np.flatnonzero(is_peer & (2 * count >= count[usual]))
            model = kinds.names(common[kinds.length[common].argmin()])
        yield Period(stretches[kept], kind[kept], model, bool(attends))


def _changes_attention(chain: Chain, at: Ints) -> Mask:
    name = chain.name[at]
    found: Mask = (np.diff(name) != 0) & chain.alphabet.is_attention[name[1:]]
    return found


def _padded(mask: Mask, width: int) -> Mask:
    """Return `np.pad(mask, width)`, without its cost for each call."""
    found = np.zeros(len(mask) + 2 * width, bool)
    found[width:-width] = mask
    return found


def _bridged(is_peer: Mask, is_odd: Mask) -> Mask:
    """Return the peers, and each odd stretch that has two peers on either side."""
    around = _padded(is_peer, 2)
    found: Mask = is_peer | (is_odd & around[:-4] & around[1:-3] & around[3:-1] & around[4:])
    return found


def _in_runs(chain: Chain, stretches: Spans, is_peer: Mask, is_alike: Mask, length: int) -> Mask:
    """Return the peers that lie in a run which is long enough to be no chance."""
    if not is_peer.any():
        return is_peer
    around = _padded(is_peer, 1)
    edges = np.flatnonzero(around[1:] != around[:-1])
    first, last = edges[::2], edges[1::2]
    total = np.append(0, np.cumsum(is_alike))
    alike = total[last] - total[first]
    is_most = 2 * length * (alike.sum() + len(alike)) >= len(chain)
    is_kept = (alike > 0) & (is_most | (alike * length >= beyond_chance(chain)))
    is_lone = last - first == 1
    # A short pair counts only if it is most of the chain.
    is_kept &= ~is_lone | (length >= _SHORTEST_PAIR) | (3 * length >= len(chain))
    lone = stretches[first[is_kept & is_lone]]
    arounds = [
        (chain.name[max(2 * start - end, 0) : 2 * end - start], end - start)
        for start, end in zip(lone.start.tolist(), lone.end.tolist(), strict=True)
    ]
    keys = [(around.tobytes(), size) for around, size in arounds]
    twice = {
        key: _runs_twice(chain, *one) for key, one in dict(zip(keys, arounds, strict=True)).items()
    }
    is_kept[is_kept & is_lone] = [twice[key] for key in keys]
    kept = is_peer.copy()
    kept[is_peer] = np.repeat(is_kept, last - first)
    return kept


def _runs_twice(chain: Chain, around: Ints, length: int) -> bool:
    """Whether a lone stretch, with what lies on either side of it, makes two layers."""
    if len(around) < 2 * length:
        return False
    jobs = chain.alphabet.job[around]
    agree = (around[length:] == around[:-length]) / 2 + (jobs[length:] == jobs[:-length]) / 2
    total = np.append(0, np.cumsum(agree))
    return bool((total[length:] - total[:-length]).max() >= _TWICE * length)


def _are_in_order(chain: Chain, alike: Spans) -> bool:
    """Whether two stretches also share their order. Any long ones have much the same kernels."""
    middle = len(alike) // 2
    triples = []
    for at in (middle - 1, middle):
        jobs = hashed(chain.alphabet.job[chain.name[alike.start[at] : alike.end[at]]])
        triples.append(jobs[:-2] + 3 * jobs[1:-1] + 7 * jobs[2:])
    one, other = (each.astype(np.int64) for each in triples)
    return shared(one, other) >= _MOST * min(len(one), len(other))
