"""The finding `below_roof`: slow kernels that no other finding explains."""

import numpy as np
import pandas as pd

from stepscope.advice.evidence import Evidence
from stepscope.advice.finders.kernels.layout import has_channels_last
from stepscope.advice.finders.kernels.piece_costs import PieceCosts, is_shape
from stepscope.advice.finders.kernels.pieces import Pieces
from stepscope.advice.finders.subject import Proposal, brief, on_shapes
from stepscope.analysis.operator_calls import call_of
from stepscope.analysis.tables.roofline import roofline_of
from stepscope.model.columns import among, has_role
from stepscope.model.remedies import Remedy
from stepscope.model.vocabulary import CATEGORIES, MATRIX_FAMILIES, Family, Role
from stepscope.replay.changes import Change
from stepscope.spans.nesting import follow, sum_by
from stepscope.spans.sets import Mask
from stepscope.support.wording import percent

_FAR_BELOW = 1 / 3
# A shorter call is bound by latency, and no kernel could bring it to the roof.
_SHORTEST_NS = 20_000
# Matrix units load rows of 16 bytes, which is this many 16-bit numbers.
_ALIGNED = 8


def below_roof(pieces: Pieces, costs: PieceCosts, taken: Mask) -> Proposal | None:
    """Propose to speed up to the roofline the kernels that run far below it."""
    is_open = among(pieces.table, "type", CATEGORIES["device_compute"]) & ~taken
    if not pieces.is_much(is_open & (pieces.time_ns >= _SHORTEST_NS / 4)):
        return None
    if not (any(costs.specs.values()) and costs.are_known):
        return None
    # A call is rated by the time that is left to explain, as a convolution without its transposes.
    calls, is_taken = costs.calls, taken | pieces.updates
    time_ns = calls["time_ns"] - sum_by(costs.sampled_call, pieces.time_ns * is_taken, len(calls))
    table, row_of_call = roofline_of(calls.assign(time_ns=time_ns.where(time_ns > 0)), costs.specs)
    is_slow = (table["roof_share"] < _FAR_BELOW) & table["note"].isna()
    is_slow = (is_slow & (table["time_ns"] >= _SHORTEST_NS * table["calls"])).fillna(False)
    if not is_slow.any():
        return None
    row = follow(row_of_call, costs.call)
    share = np.append(table["roof_share"].where(is_slow, 1), 1)[row]
    chosen = has_role(pieces.table, Role.KERNEL) & ~is_taken & (share < 1)
    if not pieces.is_much(chosen):
        return None

    lost_ns = pieces.time_ns * (1 - share) * chosen
    position = int(np.bincount(row[chosen], lost_ns[chosen]).argmax())
    worst, piece = table.iloc[position], pieces.costliest(chosen & (row == position))
    took, place = pieces.subject.in_words(pieces.time_of(chosen)), pieces.place_of(piece)
    name, shapes = str(worst["name"]), on_shapes(worst["input_shapes"])
    roof_share, bound = float(worst["roof_share"]), str(worst["bound"])
    evidence = Evidence.of(
        f"Operators that reach under a third of the roof take {took}. Most is lost in "
        f"{brief(name)}{shapes}{place}, at {percent(roof_share)} of its {bound} roof.",
        *(took, shapes, place),
        name=name,
        roof_share=roof_share,
        bound=bound,
    )
    return Proposal(
        "below_roof",
        evidence,
        Change(pieces.rows[chosen], share[chosen]),
        caveat="It assumes that they reach the roof, which few kernels do.",
        remedies=_remedies(pieces, costs, piece, worst, taken),
        command="roofline",
    )


def _remedies(
    pieces: Pieces, costs: PieceCosts, piece: int, rated: "pd.Series[str]", taken: Mask
) -> list[Remedy]:
    """Return what fits the operator that is `rated`, whose main kernel is `piece`."""
    family = pieces.operators["family"].iloc[piece]
    if family not in MATRIX_FAMILIES:
        family = pieces.table["family"].iloc[piece]
    if family == Family.CONVOLUTION:
        is_advised = (taken & (pieces.conversion == "channels").to_numpy()).any()
        # Channels last is for the matrix units, and a compiler picks the layout itself.
        is_plain = pieces.table["precision"].iloc[piece] in ("fp32", "fp64")
        is_useless = is_plain or pieces.is_compiled.any() or has_channels_last(costs, piece)
        return [
            Remedy.TUNE_CONVOLUTIONS,
            *[Remedy.CHANNELS_LAST] * (not (is_advised or is_useless)),
        ]
    if family == Family.ATTENTION:
        return [Remedy.OTHER_ATTENTION_KERNEL]
    if family == Family.MATMUL:
        shapes = call_of("", {"shapes": rated["input_shapes"]}).shapes
        matrices = [one for one in shapes if is_shape(one) and len(one) > 1]
        # The second operand has the sizes that the rows of all three matrices run along.
        is_ragged = any(size % _ALIGNED and size > 1 for one in matrices[1:2] for size in one[-2:])
        return [Remedy.PAD_SIZES if is_ragged else Remedy.TUNE_PRODUCTS]
    if family in (Family.INDEXING, Family.EMBEDDING):
        return [Remedy.ORDERED_ACCESS]
    return [Remedy.TUNE_COMPILED if pieces.is_compiled[piece] else Remedy.DENSE_ACCESS]
