"""The finding `precision`: matrix kernels that run in 32 bits."""

import numpy as np
import pandas as pd

from stepscope.advice.evidence import Evidence
from stepscope.advice.finders.kernels.piece_costs import PieceCosts
from stepscope.advice.finders.kernels.pieces import Pieces
from stepscope.advice.finders.subject import Proposal, brief
from stepscope.hooks.blame import blaming
from stepscope.model.columns import among, codes, has_role, present
from stepscope.model.remedies import Remedy
from stepscope.model.vocabulary import NARROW_PRECISIONS, Family, Precision, Role
from stepscope.spans.sets import Floats, Mask

_HALF_THE_BYTES = 0.5
# Starting a kernel and waiting for its first loads take about this long, in any type.
_LATENCY_NS = 5_000
# A shorter product is too small to keep the matrix units busy.
_SHORTEST_NS = 20_000
# The kernels that work on the products' results. Mixed precision keeps softmax and loss wide.
_AROUND = (
    *(Family.ELEMENTWISE, Family.REDUCTION, Family.NORMALISATION),
    *(Family.POOLING, Family.DATA_MOVEMENT, Family.RANDOM),
)


def wide_precision(pieces: Pieces, costs: PieceCosts) -> Proposal | None:
    """Propose to run the FP32 and TF32 matrix kernels in 16 bits, and with them what is around."""
    table = pieces.table
    is_wide = pieces.multiplies & among(table, "precision", [Precision.FP32, Precision.TF32])
    if not pieces.is_much(is_wide := is_wide & has_role(table, Role.KERNEL)):
        return None
    is_narrow = pieces.multiplies & among(table, "precision", NARROW_PRECISIONS)
    around = among(table, "precision", [Precision.FP32]) | ~present(table, "precision")
    around &= pieces.are(*_AROUND) & ~pieces.updates & (is_narrow.sum() < is_wide.sum())

    def scaled(chosen: Mask, factor: Floats | float) -> Floats:
        fixed = _LATENCY_NS / pieces.time_ns[chosen].clip(min=_LATENCY_NS)
        found: Floats = fixed + (1 - fixed) * factor
        return found

    by_peaks, by_roofs = (one[is_wide] for one in _factors(pieces, costs, is_wide))
    has_peaks, is_costed = ~np.isnan(by_peaks), ~np.isnan(by_roofs)
    at_worst = np.fmax(by_peaks, _HALF_THE_BYTES)
    guess = np.where(has_peaks & (pieces.time_ns[is_wide] >= _SHORTEST_NS), by_peaks, at_worst)
    likely, least = (np.where(is_costed, by_roofs, one) for one in (guess, at_worst))
    caveat = "It depends on how many of the other FP32 kernels get 16-bit inputs too."
    if not has_peaks.all():
        caveat = "The device's peaks are not known, so it assumes twice the speed."
    elif 2 * pieces.time_ns[is_wide][is_costed].sum() < pieces.time_ns[is_wide].sum():
        caveat = (
            "It depends on whether compute or memory bounds them, which the trace does not say."
        )
    elif not around.any():
        caveat = "It assumes that the products come as near to the roof as they do now."
    return Proposal(
        "precision",
        pieces.subject.in_full(_evidence, pieces, is_wide, is_narrow, around),
        pieces.scaled(is_wide, scaled(is_wide, likely)),
        also=[pieces.scaled(around, scaled(around, _HALF_THE_BYTES))],
        least=[pieces.scaled(is_wide, scaled(is_wide, least))],
        upper_bound=bool(has_peaks.all()),
        caveat=caveat,
        remedies=_remedies(pieces, costs, is_wide, is_narrow),
        command="kernels",
    )


def _factors(pieces: Pieces, costs: PieceCosts, is_wide: Mask) -> tuple[Floats, Floats]:
    """Return the time in 16 bits as a share of today's, by the peaks and by the whole roofline."""
    trace, name = pieces.subject.trace, codes(pieces.table, "name")
    names = pieces.table["name"].cat.categories
    with blaming(trace.vendor, "uses_tensor_cores"):
        fast = [one for one in np.unique(name[is_wide]) if trace.uses_tensor_cores(names[one])]
    is_reduced = np.isin(name, fast) | among(pieces.table, "precision", [Precision.TF32])
    reduced, narrow = costs.peak(Precision.TF32), costs.peak(None)
    own = np.where(is_reduced & ~np.isnan(reduced), reduced, costs.peak(Precision.FP32))
    flops, memory_ns = costs.of_calls("flops"), costs.of_calls("bytes") / costs.bandwidth
    before_ns = np.maximum(flops / own, memory_ns)
    after_ns = np.maximum(flops / narrow, memory_ns * _HALF_THE_BYTES)
    return (own / narrow).clip(max=1), (after_ns / np.where(before_ns, before_ns, np.nan)).clip(
        max=1
    )


def _remedies(pieces: Pieces, costs: PieceCosts, is_wide: Mask, is_narrow: Mask) -> list[Remedy]:
    def have(precision: Precision) -> bool:
        return not np.isnan(costs.peak(precision)[is_wide]).any()

    if is_narrow.any():
        found = [Remedy.NARROW_THE_REST]
    elif have(Precision.BF16):
        found = [Remedy.HALF_PRECISION, Remedy.BFLOAT16]
    else:
        found = [Remedy.HALF_PRECISION, *[Remedy.FLOAT16] * have(Precision.FP16)]
    # The setting is for products. A library may also run a convolution as one.
    products = is_wide & pieces.are(Family.MATMUL)
    products &= ~among(pieces.operators, "family", [Family.CONVOLUTION])
    is_used = among(pieces.table, "precision", [Precision.TF32]).any()
    helps = have(Precision.TF32) and not is_used and pieces.is_much(products)
    return [*found, *[Remedy.TF32] * helps]


def _evidence(pieces: Pieces, is_wide: Mask, is_narrow: Mask, around: Mask) -> Evidence:
    subject = pieces.subject
    formats = sorted(map(str, pieces.table["precision"][is_wide].unique()))
    took, culprit = subject.in_words(pieces.time_of(is_wide)), subject.culprit(pieces.rows[is_wide])
    text = f"Matrix kernels in {' or '.join(map(str.upper, formats))} take {took}"
    evidence = Evidence.of(text, took, precisions=formats)
    if pieces.is_much(around):
        beside = subject.in_words(pieces.time_of(around), ("around_ns", "around_share"))
        evidence += Evidence.of(f", and the kernels around them {beside}", beside)
    evidence += Evidence.of(f". Most is in {culprit}.", culprit)
    if not is_narrow.any():
        return evidence
    operators = pieces.operators["name"][is_wide]
    times = pd.Series(pieces.time_ns)[is_wide].groupby(operators, observed=True).sum()
    names = [str(one) for one in times.nlargest(3).index]
    named = f", in {', '.join(map(brief, names))}" if names else ""
    narrow, wide = pieces.count_of(is_narrow, "narrow_kernels"), pieces.count_of(is_wide)
    return evidence + Evidence.of(
        f" {narrow} matrix kernels a step run in 16 bits or fewer, and {wide} stay wide{named}.",
        *(narrow, wide),
        wide_operators=names or None,
    )
