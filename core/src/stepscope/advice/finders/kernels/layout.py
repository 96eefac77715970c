"""The finding `layout`: kernels that only transpose, copy or cast a tensor."""

import numpy as np

from stepscope.advice.evidence import Evidence
from stepscope.advice.finders.kernels.piece_costs import PieceCosts, is_shape
from stepscope.advice.finders.kernels.pieces import Explained, Pieces
from stepscope.advice.finders.subject import Proposal, placed
from stepscope.model.columns import among, has_role, narrow_ints, present
from stepscope.model.remedies import Remedy
from stepscope.model.terms import Term
from stepscope.model.vocabulary import Family, Role
from stepscope.spans.nesting import climb
from stepscope.spans.sets import NO_LINK, Mask
from stepscope.support.pandas_versions import array_of
from stepscope.support.wording import duration

_KINDS = {
    "channels": ("conversions between NCHW and NHWC", Remedy.CHANNELS_LAST),
    "transpose": ("transposes", Remedy.FEWER_TRANSPOSES),
    "copy": ("copies", Remedy.KEEP_VIEWS),
    "cast": ("casts", Remedy.FEWER_CASTS),
}
# A kind is named and advised on if it has this share of the conversions' time.
_NOTABLE, _MOST_KINDS = 0.2, 2
# What may stay of a conversion that the program needs in part, or that a compiler gave other work.
_NEEDED = 0.5


def conversions(pieces: Pieces, costs: PieceCosts, taken: Mask) -> Explained | None:
    """Propose to keep tensors in the layout and the type in which they are used."""
    may_convert = pieces.are(Family.DATA_MOVEMENT, Family.ELEMENTWISE)
    if not pieces.is_much((may_convert | has_role(pieces.table, Role.COPY)) & ~taken):
        return None
    converts = pieces.conversion.notna().to_numpy() & ~taken
    if not pieces.is_much(converts) or not pieces.is_much(converts := converts & ~pieces.updates):
        return None
    kinds = {kind: converts & (pieces.conversion == kind).to_numpy() for kind in _KINDS}
    # The same kernels serve other operators, which have no channels.
    convolves = among(pieces.operators, "family", [Family.CONVOLUTION])
    convolves |= ~present(pieces.operators, "family") & pieces.are(Family.CONVOLUTION).any()
    kinds["transpose"] |= kinds["channels"] & ~convolves
    kinds["channels"] &= convolves
    times = {kind: pieces.time_of(chosen) for kind, chosen in kinds.items()}
    notable = sorted(times, key=lambda kind: -times[kind])[:_MOST_KINDS]
    notable = [kind for kind in notable if times[kind] >= _NOTABLE * sum(times.values())]
    remedies = [_KINDS[kind][1] for kind in notable]
    if "channels" in notable and has_channels_last(costs, pieces.costliest(kinds["channels"])):
        remedies[notable.index("channels")] = Remedy.TUNE_CONVOLUTIONS

    calls = pieces.without_calls(converts & ~pieces.is_compiled)
    is_fusion = (pieces.fused_by == "compiler").to_numpy()[converts]
    least = np.where(kinds["channels"][converts], 0, np.where(is_fusion, 1, _NEEDED))
    worst = pieces.costliest(converts)
    if "channels" not in notable and _is_left_by_a_compiler(pieces, worst):
        remedies = [Remedy.FUSING_BACKEND]

    parts = [_of_kind(kind, pieces.count_of(kinds[kind]), times[kind]) for kind in notable]
    kernel, operator = (one["name"].iloc[worst] for one in (pieces.table, pieces.operators))
    if pieces.has_own_operator[worst] and pieces.operator[worst] != NO_LINK:
        operator = _outermost_own(pieces, worst)
    took = pieces.subject.in_words(pieces.time_of(converts))
    culprit = placed(kernel, operator, None) + pieces.place_of(worst)
    evidence = Evidence.of(
        f"Kernels that only rearrange or convert tensors take {took}: "
        f"{', and '.join(map(str, parts))}. Most is in {culprit}.",
        *(took, culprit),
        parts=[one.facts for one in parts],
    )
    proposal = Proposal(
        "layout",
        evidence,
        pieces.scaled(converts, np.where(is_fusion, _NEEDED, 0)),
        also=calls,
        least=[pieces.scaled(converts, least)],
        upper_bound=not is_fusion.any(),
        caveat="It depends on how many of them the program can do without.",
        remedies=remedies,
        command="kernels" if pieces.table["role"].iloc[worst] == Role.KERNEL else "copies",
    )
    return Explained(proposal, converts)


def _of_kind(kind: str, count: Evidence, time_ns: float) -> Evidence:
    text = f"{count} {_KINDS[kind][0]} take {duration(time_ns)}"
    return Evidence.of(text, count, kind=kind, time_ns=time_ns)


def _is_left_by_a_compiler(pieces: Pieces, piece: int) -> bool:
    """Tell whether a piece is in a compiled graph that runs operator by operator."""
    events, terms = pieces.subject.events, pieces.subject.trace.terms
    is_graph = terms.rows(events, Term.COMPILED_CALL)
    (graph,) = climb(narrow_ints(events, "parent"), is_graph, pieces.operator[[piece]])
    return bool(graph != NO_LINK and not pieces.is_compiled.any())


def _outermost_own(pieces: Pieces, piece: int) -> str:
    """Return the operator that the program called, such as a reshape that had to copy."""
    events, terms = pieces.subject.events, pieces.subject.trace.terms
    name, parent, row = (
        array_of(events, "name"),
        narrow_ints(events, "parent"),
        pieces.operator[piece],
    )
    while parent[row] != NO_LINK and terms.search(Term.OWN_OPERATOR, name[parent[row]]):
        row = parent[row]
    return str(name[row])


def has_channels_last(costs: PieceCosts, piece: int) -> bool:
    """Tell whether the recorded strides show the first input of a piece's operator to be so."""
    call = costs.inputs_of(piece)
    if not (call.strides and is_shape(shape := call.shapes[0]) and len(shape) > 2):
        return False
    return list(call.strides[0][1:2]) == [1] and shape[1] > 1 and max(shape[2:]) > 1
