"""The findings on the device's kernels."""

from collections.abc import Iterator

import numpy as np

from stepscope.advice.finders.kernels.attention import written_out_attention
from stepscope.advice.finders.kernels.fusion import unfused
from stepscope.advice.finders.kernels.layout import conversions
from stepscope.advice.finders.kernels.piece_costs import PieceCosts
from stepscope.advice.finders.kernels.pieces import Pieces
from stepscope.advice.finders.kernels.precision import wide_precision
from stepscope.advice.finders.kernels.roof import below_roof
from stepscope.advice.finders.subject import Proposal, Subject
from stepscope.model.columns import among
from stepscope.model.vocabulary import Family


def kernel_proposals(subject: Subject) -> Iterator[Proposal]:
    """Yield the proposals on kernels. Each kernel's time is explained by the first that fits it."""
    if not subject.trace.devices:
        if among(subject.events, "family", [Family.SOFTMAX]).any():
            operators = Pieces.of_host(subject)
            if found := written_out_attention(operators, PieceCosts(operators)):
                yield found.proposal
        return
    if not len(pieces := Pieces.of_device(subject)):
        return
    costs, taken = PieceCosts(pieces), np.zeros(len(pieces), bool)
    if found := written_out_attention(pieces, costs):
        taken |= found.pieces
        yield found.proposal
    for finder in (unfused, conversions):
        if found := finder(pieces, costs, taken):
            taken |= found.pieces
            yield found.proposal
    yield from filter(None, (wide_precision(pieces, costs), below_roof(pieces, costs, taken)))
