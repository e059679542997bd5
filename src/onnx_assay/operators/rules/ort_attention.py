"""ONNX Runtime's attention operators."""

import math
from collections.abc import Sequence
from typing import Any

from onnx_assay.core.dtypes import INT64
from onnx_assay.core.errors import NoRuleError
from onnx_assay.core.primitives import (
    concat,
    constant,
    convert,
    iota,
    require,
    reshape,
    select,
    slice_axis,
    stack,
    unsqueeze,
)
from onnx_assay.core.sizes import Size, known, shape_text
from onnx_assay.core.tensor import Tensor
from onnx_assay.operators.operands import (
    along,
    handled,
    is_named,
    number,
    part,
    require_broadcast,
    require_rank,
    whole_quotient,
)
from onnx_assay.operators.registry import Call, operator
from onnx_assay.operators.rules.activations import softmax
from onnx_assay.operators.rules.attention import (
    attended,
    attention_scores,
    merge_heads,
    split_heads,
)
from onnx_assay.operators.rules.ort_fused import ORT
from onnx_assay.operators.rules.products import biased, matmul
from onnx_assay.operators.rules.slicing import split_into


def _unhandled(**inputs: Tensor | None) -> None:
    for name, given in inputs.items():
        if given is not None:
            raise NoRuleError(f"the rule does not handle the input {name}")


def _kept_keys(mask: Tensor, batch: Size, keys: Size) -> Tensor:
    """A mask of flags, of lengths, or of ends and starts, as [batch, 1, queries or 1, keys]."""
    if mask.rank in (2, 3):
        return unsqueeze(mask > 0, *range(1, 5 - mask.rank))
    if mask.rank == 1 and (known(mask.shape[0] == batch) or mask.shape[0] == 2 * batch):
        bounds = convert(mask, INT64)
        kept = iota(keys) < along(slice_axis(bounds, 0, 0, batch), 0, 4)
        if known(mask.shape[0] == batch):
            return kept
        return kept & (iota(keys) >= along(slice_axis(bounds, 0, batch, batch), 0, 4))
    raise NoRuleError(f"the rule does not handle a mask of the shape {shape_text(mask.shape)}")


def _masked_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    bias: Tensor | None,
    *,
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
    unidirectional: int = 0,
) -> Tensor:
    scores = attention_scores(q, k, v, scale or None)
    if bias is not None:
        require_broadcast(bias, "attention_bias", scores.shape)
        scores = scores + bias
    batch, _, queries, keys = scores.shape
    if mask is not None:
        kept = _kept_keys(mask, batch, keys)
        require_broadcast(kept, "the mask", scores.shape)
        scores = scores + select(kept, constant(0, q.dtype), max(mask_filter_value, q.dtype.lowest))
    if unidirectional:
        seen = iota(keys) <= unsqueeze(iota(queries), 1) + number(keys - queries)
        scores = select(seen, scores, -math.inf)
    return merge_heads(attended(softmax(scores, axis=3), v, q.dtype))


def self_attention(
    projected: Sequence[Tensor],
    mask: Tensor | None,
    past: Tensor | None,
    bias: Tensor | None,
    *,
    num_heads: int,
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
    unidirectional: int = 0,
    do_rotary: int = 0,
    past_present_share_buffer: int = 0,
    call: Call,
) -> list[Tensor]:
    handled("do_rotary", do_rotary, 0)
    handled("past_present_share_buffer", past_present_share_buffer, 0)
    q, k, v = (split_heads(x, num_heads) for x in projected)
    if past is not None:
        require_rank(past, "past", 5)
        k, v = concat([part(past, 0, 0), k], 2), concat([part(past, 0, 1), v], 2)
    y = _masked_attention(
        q,
        k,
        v,
        mask,
        bias,
        scale=scale,
        mask_filter_value=mask_filter_value,
        unidirectional=unidirectional,
    )
    return [y, stack([k, v], 0)] if is_named(call, 1) else [y]


@operator("Attention", domain=ORT, also=self_attention)
def projected_attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    past: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_sequence_length: Tensor | None = None,
    *,
    qkv_hidden_sizes: Sequence[int] = (),
    **options: Any,
) -> list[Tensor]:
    _unhandled(past_sequence_length=past_sequence_length)
    require_rank(weights, "the weights", 2)
    sizes = qkv_hidden_sizes or [int(whole_quotient(weights.shape[1], 3, "the width"))] * 3
    require(len(sizes) == 3, "qkv_hidden_sizes must hold three sizes")
    # Three products, as in the model that was fused.
    projected = [matmul(x, columns) for columns in split_into(weights, 1, sizes)]
    if bias is not None:
        pairs = zip(projected, split_into(bias, 0, sizes), strict=True)
        projected = [biased(y, addend, weights.shape[0]) for y, addend in pairs]
    return self_attention(projected, mask, past, attention_bias, **options)


@operator("MultiHeadAttention", domain=ORT, also=_masked_attention)
def multi_head_attention(
    q: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    past_sequence_length: Tensor | None = None,
    cache_indirection: Tensor | None = None,
    *,
    num_heads: int,
    call: Call,
    **options: Any,
) -> list[Tensor]:
    _unhandled(past_sequence_length=past_sequence_length, cache_indirection=cache_indirection)
    if k is None or v is None or is_named(call, 3):
        raise NoRuleError("the rule handles neither packed inputs nor the output qk")
    heads = [split_heads(x, num_heads) if x.rank == 3 else x for x in (q, k, v)]
    if bias is not None:
        addends = split_into(bias, 0, [num_heads * x.shape[-1] for x in heads])
        # Keys and values that come with their heads apart are already projected.
        heads = [
            x + reshape(addend, (num_heads, 1, x.shape[-1])) if given.rank == 3 else x
            for x, addend, given in zip(heads, addends, (q, k, v), strict=True)
        ]
    q, k, v = heads
    if past_key is not None and past_value is not None:
        k, v = concat([past_key, k], 2), concat([past_value, v], 2)
    return [_masked_attention(q, k, v, mask, attention_bias, **options), k, v]
