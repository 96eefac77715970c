"""Fused attention: its matrix products over the (query, key) pairs that are not masked."""

from functools import partial
from typing import NamedTuple

import attrs

from stepscope.builtin.costs.dtypes import BF16, FP8, INT32, accumulator
from stepscope.builtin.costs.operands import (
    UNSIZED,
    Model,
    Operands,
    Tensor,
    cost_of,
    require,
)
from stepscope.builtin.costs.paged_attention import cost_by_lengths
from stepscope.hooks.declarations import Cost
from stepscope.support.frozen import frozen

_SECOND_QUERY_AT = 5
_SDPA = "aten::_scaled_dot_product_"


@frozen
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


class _Limits(NamedTuple):
    """The arguments of `band` that a call's mask gives."""

    before: int | None
    after: int | None
    bottom_right: bool


@frozen(kw_only=True)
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
    # Its mask is the first truth value that the two sides of a window follow, wherever that is.
    finds_mask: bool = False
    # How many inputs come before the first of attention's own.
    skips: int = 0


# FlashAttention 2 and 3, and the libraries that copy their arguments.
_FLASH = _Signature(sequence_axis=1, bottom_right=True, reads=6, finds_mask=True)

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
    r"(flash_attn(_3)?|aiter)::_flash_attn_(varlen_)?(for|back)ward": _FLASH,
    r"(flash_attn_3|_vllm_fa\d_C|sgl_kernel)::(varlen_)?[fb]wd": _FLASH,
    r"aiter::(mha|fmha_v3)_((varlen_)?[fb]wd|batch_prefill)": _FLASH,
    r"aiter::wrapper_(mha|fmha_v3)_[fb]wd": attrs.evolve(_FLASH, skips=1),
}


def _attention(operands: Operands, *, signature: _Signature) -> Cost:
    operands = operands.after(signature.skips)
    backward = operands.call.name.endswith(("backward", "bwd"))
    inputs = query, key, value = [operands.tensor(backward + index) for index in range(3)]
    # 32-bit integers say where packed sequences start, or which part of a cache is used.
    layout = [each.shape for each in operands.tensors() if each.dtype == INT32 and each.elements]
    limits = _limits(operands, signature, backward)
    # In latent attention, FlashAttention 3 takes a second query, which it multiplies by the values.
    second = operands.optional(_SECOND_QUERY_AT) if signature.finds_mask and not backward else None
    is_latent = second is not None and second.shape[:-1] == query.shape[:-1]
    if layout and operands.call.lengths and limits and limits.before is None:
        causal = limits.after == 0
        return cost_by_lengths(operands, query, key, value, causal=causal, is_latent=is_latent)
    require(not is_latent)
    require(3 <= len(query.shape) <= len(key.shape) == len(value.shape) <= 4)
    require(query.shape[-1] == key.shape[-1] and key.shape[:-1] == value.shape[:-1])
    written = _written(operands, signature, backward)
    given = operands.tensors(backward + 3, signature.reads if backward else None)
    if signature.finds_mask and not backward:
        given = [each for each in given if each.shape != written[0].shape]  # its own output
    others = [*operands.tensors(0, backward), *given, *written]
    is_packed = layout == [layout[0][:1]] * 2 if layout else False
    if is_packed and len(key.shape) == 3:
        query, key, value = _unpacked(operands, inputs, sequences=layout[0][0] - 1)
    elif layout:
        return cost_of(None, [*inputs, *others] if is_packed else [UNSIZED], query.dtype)
    if limits is None or len(query.shape) == 3:
        return cost_of(None, [*inputs, *others], query.dtype)

    axis = 1 if is_packed else signature.sequence_axis
    mask = band(query.shape[axis], key.shape[axis], **limits._asdict())
    heads, key_heads = query.shape[3 - axis], key.shape[3 - axis]
    require(query.shape[0] == key.shape[0] and key_heads and heads % key_heads == 0)
    seen = [
        attrs.evolve(each, shape=(*each.shape[:axis], mask.keys_seen, *each.shape[axis + 1 :]))
        for each in (key, value)
    ]
    scores, outputs = (2 * query.shape[0] * heads * mask.pairs * one.shape[3] for one in seen)
    # The backward pass has two gradients for each product, and recomputes the scores.
    again = scores if backward else 0
    cost = cost_of(
        (1 + backward) * (scores + outputs) + again, [query, *seen, *others], query.dtype
    )
    return attrs.evolve(cost, recomputed_flops=again if cost.flops else 0)


def _unpacked(operands: Operands, tensors: list[Tensor], sequences: int) -> list[Tensor]:
    """Return packed tensors with an axis for their sequences, if those all have one length.

    They do if there is only one, or if the longest, which the call states, is as long as the mean.
    """
    require(sequences > 0)
    means = [divmod(each.shape[0], sequences) for each in tensors]
    stated = zip(operands.call.values, operands.call.values[1:], strict=False)
    is_even = not any(rest for _, rest in means) and (means[0][0], means[1][0]) in stated
    if sequences > 1 and not is_even:
        return tensors
    return [
        Tensor((sequences, length, *each.shape[1:]), each.dtype)
        for each, (length, _) in zip(tensors, means, strict=True)
    ]


def _limits(operands: Operands, signature: _Signature, backward: bool) -> _Limits | None:
    """Return how far from the diagonal a call attends, or None if its inputs do not tell."""
    dropout_at = _dropout_at(operands)
    later = operands.call.values[dropout_at:]
    if signature.numbered_mask:
        kind, *window = [value for value in later if type(value) is int] or [-1]
        if kind not in (0, 1, 2) or any(window):
            return None
        return _Limits(None, 0 if kind else None, bottom_right=kind == 2)
    flags = [at for at in range(dropout_at, len(operands)) if operands.flag(at) is not None]
    if signature.finds_mask:
        flags = [at for at in flags if None not in map(operands.integer, (at + 1, at + 2))]
    if not flags or (signature.finds_mask and operands.integer(flags[0] + 3)):
        return None  # A number after the window is a size of chunks, or of sinks.
    before = after = None
    if signature.window_at or signature.finds_mask:
        window_at = flags[0] + 1
        if signature.window_at:
            # The quantised form has three more inputs.
            scales = 3 if operands.tensor(backward).dtype == FP8 else 0
            window_at = dropout_at + signature.window_at[backward] + scales
        sides = operands.integer(window_at), operands.integer(window_at + 1)
        before, after = (None if side is None or side < 0 else side for side in sides)
    return _Limits(before, 0 if operands.flag(flags[0]) else after, signature.bottom_right)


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
