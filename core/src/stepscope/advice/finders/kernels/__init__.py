"""The findings on the device's kernels."""

from collections.abc import Iterator

import numpy as np

from stepscope.advice.finders.kernels.attention import written_out_attention
from stepscope.advice.finders.kernels.fusion import unfused
from stepscope.advice.finders.kernels.layout import conversions
from stepscope.advice.finders.kernels.layout import has_channels_last as has_channels_last
from stepscope.advice.finders.kernels.piece_costs import PieceCosts
from stepscope.advice.finders.kernels.piece_costs import is_shape as is_shape
from stepscope.advice.finders.kernels.pieces import Pieces
from stepscope.advice.finders.kernels.precision import wide_precision
from stepscope.advice.finders.kernels.roof import below_roof
from stepscope.advice.finders.subject import Proposal, Subject
from stepscope.advice.finders.subject import brief as brief
from stepscope.analysis.operator_calls import call_of as call_of
from stepscope.analysis.tables.roofline import roofline_of as roofline_of
from stepscope.model.columns import among
from stepscope.model.columns import has_role as has_role
from stepscope.model.remedies import Remedy as Remedy
from stepscope.model.vocabulary import CATEGORIES as CATEGORIES
from stepscope.model.vocabulary import MATRIX_FAMILIES as MATRIX_FAMILIES
from stepscope.model.vocabulary import Family
from stepscope.model.vocabulary import Role as Role
from stepscope.replay.changes import Change as Change
from stepscope.spans.nesting import follow as follow
from stepscope.spans.nesting import sum_by as sum_by
from stepscope.spans.sets import Mask as Mask
from stepscope.support.wording import percent as percent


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
