"""Fused attention: its matrix products over the (query, key) pairs that are not masked."""

from functools import partial

import attrs

from stepscope.builtin.pytorch.costs.dtypes import BF16, FP8, INT32, accumulator
from stepscope.builtin.pytorch.costs.operands import (
    UNSIZED,
    Model,
    Operands,
    Tensor,
    cost_of,
    require,
)
from stepscope.hooks.declarations import Cost

_SDPA = "aten::_scaled_dot_product_"


@attrs.frozen
class Band:
    """Query `i` sees key `j` if `lowest <= j - i <= highest`."""

    queries: int
    keys: int
    lowest: int
    highest: int

    @property
    def pairs(self) -> int:
        return self._pairs_up_to(self.highest) - self._pairs_up_to(self.lowest - 1)

    @property
    def keys_seen(self) -> int:
        return max(0, min(self.keys, self.queries + self.highest) - max(0, self.lowest))

    def _pairs_up_to(self, diagonal: int) -> int:
        # A triangle, less the part above the first query and the part past the last key.
        side = self.queries + diagonal
        past_keys = _triangle(side - self.keys) - _triangle(diagonal - self.keys)
        return _triangle(side) - _triangle(diagonal) - past_keys


@attrs.frozen(kw_only=True)
class _Signature:
    """Where an attention operator has its inputs.

    Positions vary between versions, so they count from dropout_p, which is the first float.
    """

    sequence_axis: int
    bottom_right: bool = False
    # Where window_size_left is in the forward pass and in the backward pass.
    window_at: tuple[int, int] | None = None
    # Where compute_log_sumexp is, if the forward pass does not always write it.
    statistics_at: int | None = None
    # custom_mask_type stands for is_causal: 0 is no mask, 1 top left, 2 bottom right.
    numbered_mask: bool = False
    # How many inputs of the backward pass are read, if it is handed its outputs too.
    reads: int | None = None


_SIGNATURES = {
    f"{_SDPA}flash_attention(_backward)?": _Signature(sequence_axis=2, bottom_right=True),
    rf"{_SDPA}\w+_attention_(for_cpu|overrideable)(_backward)?": _Signature(sequence_axis=2),
    rf"{_SDPA}\w+_attention(_backward)?": _Signature(sequence_axis=2, statistics_at=-1),
    "aten::_flash_attention_(for|back)ward": _Signature(
        sequence_axis=1, bottom_right=True, window_at=(4, 5)
    ),
    "aten::_efficient_attention_(for|back)ward": _Signature(
        sequence_axis=1, statistics_at=2, numbered_mask=True
    ),
    "aten::_[a-z]+_attention_(for|back)ward": _Signature(sequence_axis=2, statistics_at=-1),
    "flash_attn::_flash_attn_(varlen_)?(for|back)ward": _Signature(
        sequence_axis=1, bottom_right=True, window_at=(3, 3), reads=6
    ),
}


def _attention(operands: Operands, *, signature: _Signature) -> Cost:
    backward = operands.call.name.endswith("backward")
    query, key, value = (operands.tensor(backward + index) for index in range(3))
    require(3 <= len(query.shape) == len(key.shape) == len(value.shape) <= 4)
    require(query.shape[-1] == key.shape[-1] and key.shape[:-1] == value.shape[:-1])
    # 32-bit integers say where packed sequences start, or which part of a cache is used.
    layout = [each.shape for each in operands.tensors() if each.dtype == INT32 and each.elements]
    others = [
        *operands.tensors(0, backward),
        *operands.tensors(backward + 3, signature.reads if backward else None),
        *_written(operands, signature, backward),
    ]
    if layout and layout != [layout[0][:1]] * 2:
        others.append(UNSIZED)
    mask = None if layout or len(query.shape) == 3 else _mask(operands, signature, backward)
    if mask is None:
        return cost_of(None, [query, key, value, *others], query.dtype)

    axis = signature.sequence_axis
    heads, key_heads = query.shape[3 - axis], key.shape[3 - axis]
    require(query.shape[0] == key.shape[0] and key_heads and heads % key_heads == 0)
    # The backward pass recomputes the scores, and has two gradients for each product.
    of_key_width, of_value_width = (3, 2) if backward else (1, 1)
    width = of_key_width * key.shape[3] + of_value_width * value.shape[3]
    seen = [
        attrs.evolve(each, shape=(*each.shape[:axis], mask.keys_seen, *each.shape[axis + 1 :]))
        for each in (key, value)
    ]
    flops = 2 * query.shape[0] * heads * mask.pairs * width
    return cost_of(flops, [query, *seen, *others], query.dtype)


def _mask(operands: Operands, signature: _Signature, backward: bool) -> Band | None:
    """Return the pairs that a call attends to, or None if its inputs do not tell."""
    query, key = operands.tensor(backward), operands.tensor(backward + 1)
    lengths = query.shape[signature.sequence_axis], key.shape[signature.sequence_axis]
    dropout_at = _dropout_at(operands)
    later = operands.call.values[dropout_at:]
    if signature.numbered_mask:
        kind, *window = [value for value in later if type(value) is int] or [-1]
        if kind not in (0, 1, 2) or any(window):
            return None
        return band(*lengths, before=None, after=0 if kind else None, bottom_right=kind == 2)
    causal = next((value for value in later if isinstance(value, bool)), None)
    if causal is None:
        return None
    before = after = None
    if signature.window_at:
        scales = 3 if query.dtype == FP8 else 0  # The quantised form has three more inputs.
        window_at = dropout_at + signature.window_at[backward] + scales
        sides = operands.integer(window_at), operands.integer(window_at + 1)
        before, after = (None if side is None or side < 0 else side for side in sides)
    after = 0 if causal else after
    return band(*lengths, before=before, after=after, bottom_right=signature.bottom_right)


def band(
    queries: int, keys: int, *, before: int | None, after: int | None, bottom_right: bool
) -> Band:
    """Return the mask from `before` to `after` keys around the diagonal. None is no limit."""
    diagonal = keys - queries if bottom_right else 0
    return Band(
        queries,
        keys,
        lowest=-queries if before is None else diagonal - before,
        highest=keys if after is None else diagonal + after,
    )


def _triangle(side: int) -> int:
    return max(side, 0) * (side + 1) // 2


def _dropout_at(operands: Operands) -> int:
    floats = (index for index in range(len(operands)) if type(operands.value(index)) is float)
    return next(floats, len(operands))


def _written(operands: Operands, signature: _Signature, backward: bool) -> list[Tensor]:
    query, key, value = (operands.tensor(backward + index) for index in range(3))
    dropout_at = _dropout_at(operands)
    if not backward:
        dtype = BF16 if query.dtype == FP8 else query.dtype
        output = Tensor((*query.shape[:-1], value.shape[-1]), dtype)
        if signature.statistics_at and not operands.flag(dropout_at + signature.statistics_at):
            return [output]
        return [output, Tensor(query.shape[:-1], accumulator(query.dtype))]
    if signature.numbered_mask:
        of_bias = operands.flag(dropout_at + 4)
    else:
        of_bias = any(
            (operands.flags(index) or ())[3:] == (True,) for index in range(len(operands))
        )
    bias = operands.tensors(4, 5) if of_bias else []
    return [tensor.dense() for tensor in (query, key, value, *bias)]


ATTENTION_MODELS: dict[str, Model] = {
    names: partial(_attention, signature=signature) for names, signature in _SIGNATURES.items()
}
