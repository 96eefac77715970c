"""The finding `attention`: attention that is written out as a product, a softmax and a product."""

import attrs
import numpy as np

from stepscope.advice.evidence import Evidence
from stepscope.advice.finders.kernels.fusion import FUSABLE
from stepscope.advice.finders.kernels.piece_costs import PieceCosts, is_shape
from stepscope.advice.finders.kernels.pieces import Explained, Pieces
from stepscope.advice.finders.subject import Proposal, brief
from stepscope.model.columns import among, has_role, narrow_ints, present
from stepscope.model.remedies import Remedy
from stepscope.model.terms import Term
from stepscope.model.vocabulary import Family, Precision, Role
from stepscope.spans.nesting import climb, follow, sum_by
from stepscope.spans.sets import NO_LINK, Floats, Ints, Mask
from stepscope.support.frozen import frozen
from stepscope.support.wording import duration

# A fused backward pass computes the scores again, so it has five products for these four.
_RECOMPUTING = 5 / 4
# Fused attention kernels reach about this share of a device's peak.
_OF_THE_PEAK = 0.5
# What may stay of a softmax, whose exponentials are still computed.
_EXPONENTIALS = 0.5
# With only names to go by. A softmax moves the scores twice and each product once, so it takes at
# least this share of the products' time. A router's is far smaller.
_LEAST_SOFTMAX = 0.1


@frozen(eq=False, repr=False)
class _Blocks:
    """Each call of attention: its `softmax`, and its pieces from `first` up to before `end`."""

    softmax: Ints
    first: Ints
    end: Ints
    is_backward: Mask
    is_sure: Mask  # its operators say that both sides are batched products

    def only(self, kept: Mask) -> "_Blocks":
        return _Blocks(*(column[kept] for column in attrs.astuple(self, recurse=False)))

    def of_pieces(self, pieces: int) -> Ints:
        """Return each piece's block, or NO_LINK."""
        at = np.arange(pieces)
        block = np.searchsorted(self.first, at, "right") - 1
        return np.where(at < follow(self.end, block), block, NO_LINK)


def written_out_attention(pieces: Pieces, costs: PieceCosts) -> Explained | None:
    """Propose a fused kernel, which keeps the scores out of the device's memory."""
    if (blocks := _blocks(pieces)) is None:
        return None
    block = blocks.of_pieces(len(pieces))
    inside = block != NO_LINK
    if not pieces.is_much(inside):
        return None
    is_product, is_softmax = pieces.are(Family.MATMUL)[inside], pieces.are(Family.SOFTMAX)[inside]
    again = np.where(blocks.is_backward[block[inside]], _RECOMPUTING, 1)
    likely, fastest = _products(
        pieces, costs, blocks.softmax[block[inside]], np.flatnonzero(inside)
    )

    def factors(product: Floats | float, softmax: float) -> Floats:
        return np.where(is_product, product * again, is_softmax * softmax)

    gone = inside.copy()
    gone[blocks.first] = False
    calls = pieces.without_calls(gone)
    change = pieces.scaled(inside, factors(likely, 0))
    fell_back = _fell_back(pieces, blocks)
    caveat = "It depends on how fast the fused kernel is for these sizes and this mask."
    if not blocks.is_sure.any():
        caveat = f"It is recognised by the order of the kernels alone. {caveat}"
    proposal = Proposal(
        "attention",
        pieces.subject.in_full(_evidence, pieces, costs, blocks, inside, fell_back),
        change,
        also=calls,
        least=[pieces.scaled(inside, factors(1, _EXPONENTIALS)), *calls],
        most=[pieces.scaled(inside, factors(fastest, 0)), *calls],
        upper_bound=False,
        caveat=caveat,
        remedies=[_remedy(pieces, fell_back)],
        command="operators" if blocks.is_sure.any() else "kernels",
    )
    return Explained(proposal, inside)


def _blocks(pieces: Pieces) -> _Blocks | None:
    """Find each softmax that has only light work between it and products on both sides."""
    is_softmax, is_product = pieces.are(Family.SOFTMAX), pieces.are(Family.MATMUL)
    if not (is_softmax.any() and is_product.any()):
        return None
    terms, size = pieces.subject.trace.terms, len(pieces)
    is_light = pieces.are(*FUSABLE) & ~pieces.are(Family.LOSS) | ~present(pieces.table, "family")
    is_light &= ~among(pieces.table, "role", [Role.COPY]) | (pieces.conversion == "copy").to_numpy()
    # The other calls, each from its first piece to its last. A product may have several kernels.
    heavy = np.flatnonzero(~is_light)
    call = np.cumsum(pieces.begins_a_call)[heavy]
    first, last = heavy[np.diff(call, prepend=0) > 0], heavy[np.diff(call, append=size + 1) > 0]
    softmax = np.flatnonzero(is_softmax & is_light)
    after = np.searchsorted(first, softmax)
    after, once = np.unique(after, return_index=True)
    softmax = softmax[once]
    is_backward = terms.rows(pieces.table, Term.TRAINING_SIGN)[softmax]
    is_backward |= terms.rows(pieces.operators, Term.TRAINING_SIGN)[softmax]

    # The backward pass has two products on each side, one for each operand.
    reach = 1 + is_backward
    fits = (after >= reach) & (after + reach <= len(first))
    softmax, after, reach = softmax[fits], after[fits], reach[fits]
    sides = first[np.c_[after - reach, after - 1, after, after + reach - 1]]
    operands = pieces.meanings(Term.PRODUCT_OPERANDS, pieces.operators)
    is_sure = np.asarray((operands == "batched").to_numpy()[sides].all(axis=1))
    blocks = _Blocks(softmax, sides[:, 0], last[after + reach - 1] + 1, reach > 1, is_sure)
    stretch = np.cumsum(~pieces.follows)
    fits = np.asarray((is_product & (operands != "plain").to_numpy())[sides].all(axis=1))
    blocks = blocks.only(fits & (stretch[blocks.first] == stretch[blocks.end - 1]))
    blocks = blocks.only(blocks.is_sure | _is_likely(pieces, blocks))
    # Where two would share a product, it is the first one's.
    blocks = blocks.only(blocks.first >= np.r_[0, blocks.end[:-1]][: len(blocks.first)])
    return blocks if len(blocks.first) else None


def _is_likely(pieces: Pieces, blocks: _Blocks) -> Mask:
    """Judge by names: a classifier comes once in a step, and a router's softmax is small."""

    def time_in(family: Family) -> Ints:
        before = np.r_[0, np.cumsum(pieces.time_ns * pieces.are(family))]
        found: Ints = before[blocks.end] - before[blocks.first]
        return found

    likely: Mask = time_in(Family.SOFTMAX) >= _LEAST_SOFTMAX * time_in(Family.MATMUL)
    likely &= ~pieces.subject.trace.terms.rows(pieces.table, Term.LOG_SOFTMAX)[blocks.softmax]
    stretch = 2 * np.cumsum(~pieces.follows)[blocks.softmax] + blocks.is_backward
    likely &= sum_by(stretch, likely.astype(np.int64), stretch.max(initial=0) + 1)[stretch] > 1
    return likely


def _products(pieces: Pieces, costs: PieceCosts, softmax: Ints, at: Ints) -> tuple[Floats, Floats]:
    """Return the share of a product's time that stays without the scores: likely, and at least."""
    time_ns, bandwidth = costs.of_calls("work_ns")[at].clip(min=1), costs.bandwidth[at]
    is_wide = among(pieces.table, "precision", [Precision.FP32, Precision.FP64])
    peak = np.where(is_wide, costs.peak(Precision.FP32), costs.peak(None))
    peak = np.where(pieces.table["precision"] == Precision.TF32, costs.peak(Precision.TF32), peak)
    compute = costs.of_calls("flops")[at] / peak[at] / time_ns
    written, read = costs.tensors(at)
    # The softmax may be of a wider type, and the keys may be larger than the scores.
    scores = np.minimum(costs.tensors(softmax)[1][:, 0], np.maximum(written, read.max(axis=1)))
    rest = (costs.of_calls("bytes")[at] - scores) / bandwidth / time_ns
    likely = np.maximum(1 - scores / bandwidth / time_ns, compute / _OF_THE_PEAK).clip(max=1)
    fastest = np.minimum(np.maximum(compute, rest), likely)
    return np.nan_to_num(likely, nan=1), np.nan_to_num(fastest, nan=_OF_THE_PEAK)


def _fell_back(pieces: Pieces, blocks: _Blocks) -> str | None:
    """Return the attention operator that wrote out most of the forward calls itself, if any."""
    events, terms = pieces.subject.events, pieces.subject.trace.terms
    is_fallback = has_role(events, Role.OPERATOR) & terms.rows(events, Term.ATTENTION_FALLBACK)
    softmax = blocks.softmax[~blocks.is_backward]
    around = climb(narrow_ints(events, "parent"), is_fallback, pieces.operator[softmax])
    time_ns = pieces.time_ns[softmax]
    if 2 * time_ns[around != NO_LINK].sum() <= time_ns.sum():
        return None
    return str(events["name"].iloc[around.max()])


def _remedy(pieces: Pieces, fell_back: str | None) -> Remedy:
    if fell_back:
        return Remedy.ATTENTION_FALLBACK
    is_used = pieces.are(Family.ATTENTION).any()
    return Remedy.FUSE_OTHER_ATTENTION if is_used else Remedy.FUSED_ATTENTION


def _evidence(
    pieces: Pieces, costs: PieceCosts, blocks: _Blocks, inside: Mask, fell_back: str | None
) -> Evidence:
    subject, forward = pieces.subject, blocks.softmax[~blocks.is_backward]
    counts = [
        pieces.how_often(softmax, side) + Evidence(f" {side}")
        for softmax, side in (
            (forward, "forward"),
            (blocks.softmax[blocks.is_backward], "backward"),
        )
        if len(softmax)
    ]
    softmax = forward if len(forward) else blocks.softmax
    longest = int(softmax[pieces.time_ns[softmax].argmax()])
    shape = next(filter(is_shape, costs.inputs_of(longest).shapes[:1]), None)
    scores = f" Its largest scores are {shape}" if shape else ""
    if (place := pieces.place_of(longest)).text:
        scores = f"{scores},{place}" if scores else f" It is{place}"
    took = subject.in_words(pieces.time_of(inside))
    between_ns = pieces.time_of(inside & ~pieces.are(Family.MATMUL))
    who = f"{brief(fell_back)} writes attention out" if fell_back else "Attention is written out"
    return Evidence.of(
        f"{who} as product, softmax and product, {' and '.join(map(str, counts))}. That takes "
        f"{took}, of which {duration(between_ns)} is between the products."
        f"{scores}{'.' * bool(scores)}",
        *(took, *counts, place),
        operator=fell_back,
        between_ns=between_ns,
        scores_shape=shape,
    )
