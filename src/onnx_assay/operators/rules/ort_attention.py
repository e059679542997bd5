"""ONNX Runtime's attention operators that take a padding mask."""

import math
from collections.abc import Sequence
from typing import Annotated, Any

from onnx_assay.core.dtypes import BOOL, INT64
from onnx_assay.core.primitives import (
    Question,
    broadcast_to,
    concat,
    constant,
    convert,
    iota,
    require,
    reshape,
    second_answer,
    select,
    slice_axis,
    stack,
    take_along,
    unspecified,
    unsqueeze,
)
from onnx_assay.core.sizes import Size, known, negated
from onnx_assay.core.tensor import Tensor
from onnx_assay.operators.meanings import Cache, Index, Length, Mask, Meaning, Shapes
from onnx_assay.operators.operands import (
    along,
    handled,
    is_named,
    number,
    part,
    require_broadcast,
    require_rank,
    require_shape,
    size_in,
    whole_quotient,
)
from onnx_assay.operators.registry import Call, operator
from onnx_assay.operators.rules.activations import softmax
from onnx_assay.operators.rules.attention import (
    attended,
    attention_scores,
    joined,
    merge_heads,
    split_heads,
)
from onnx_assay.operators.rules.gathering import bounded
from onnx_assay.operators.rules.ort_fused import ORT
from onnx_assay.operators.rules.products import biased, matmul
from onnx_assay.operators.rules.rotary import rotated_from
from onnx_assay.operators.rules.slicing import split_into

_UNEVEN = Question(
    "which keys come before a query under `unidirectional`, where their numbers differ",
    "the last query lies at the last key",
    "the first query lies at the first new key",
)


def require_bias(bias: Tensor, batch: Size, heads: Size, queries: Size, keys: Size) -> None:
    """Only its first two axes broadcast."""
    require_rank(bias, "attention_bias", 4)
    require_shape(bias, "attention_bias", *bias.shape[:2], queries, keys)
    require_broadcast(bias, "attention_bias", (batch, heads, queries, keys))


def _kept_by_bounds(mask: Tensor, batch: Size, queries: Size, keys: Size) -> Tensor:
    """Lengths; or ends and starts; or lengths, and where each sample's queries and keys start."""
    count = mask.shape[0]
    require(
        (count == batch) | (count == 2 * batch) | (count == 3 * batch + 2),
        lambda: f"a mask of rank 1 must hold 1 or 2 numbers a sample, or 3 and 2 more, not {mask}",
    )
    kept = iota(keys) < along(bounded(slice_axis(mask, 0, 0, batch), keys), 0, 4)
    if known(count == batch) or count == batch:
        return kept
    rest = slice_axis(convert(mask, INT64), 0, batch, count - batch)
    if count == 2 * batch:
        return kept & (iota(keys) >= along(bounded(rest, keys), 0, 4))
    # The inputs are padded, so a sample can start nowhere else.
    bounded(rest - concat([iota(batch + 1) * number(size) for size in (queries, keys)], 0), 0)
    return kept


def _kept_keys(mask: Tensor, batch: Size, queries: Size, keys: Size) -> Tensor:
    """Any form of mask, as [batch, 1, queries or 1, keys]."""
    require_rank(mask, "the mask", 1, 2, 3, 4)
    if mask.rank == 1:
        return _kept_by_bounds(mask, batch, queries, keys)
    kept = bounded(mask, 1) > 0
    if mask.rank < 4:
        require_shape(mask, "the mask", batch, *[queries] * (mask.rank - 2), keys)
        return unsqueeze(kept, *range(1, 5 - mask.rank))
    require_shape(mask, "the mask", batch, 1, mask.shape[3], mask.shape[3])
    require(mask.shape[3] >= keys, lambda: f"the mask {mask} must cover {keys} keys")
    return slice_axis(slice_axis(kept, 2, keys - queries, queries), 3, 0, keys)


def _masked_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    bias: Tensor | None,
    earlier: Size,
    *,
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
    unidirectional: int = 0,
) -> tuple[Tensor, Tensor]:
    """The result and the scores. `earlier` of the keys come from a cache."""
    scores = attention_scores(q, k, v, scale or None)
    batch, _, queries, keys = scores.shape
    if bias is not None:
        require_bias(bias, *scores.shape)
        scores = scores + bias
    if mask is not None:
        kept = _kept_keys(mask, batch, queries, keys)
        scores = scores + select(kept, constant(0, q.dtype), max(mask_filter_value, q.dtype.lowest))
    if unidirectional:
        uneven = (queries > 1) & (earlier + queries != keys)
        offset = earlier if second_answer(_UNEVEN, uneven) else keys - queries
        scores = select(
            iota(keys) <= unsqueeze(iota(queries), 1) + number(offset), scores, -math.inf
        )
    return merge_heads(attended(softmax(scores, axis=3), v, q.dtype)), scores


def _filled_part(buffer: Tensor, length: Tensor, new: Tensor) -> Tensor:
    """The tokens in a buffer that past and present share, which must have room for the new."""
    require_rank(buffer, "the past", 4)
    held = size_in(bounded(length, buffer.shape[2]), "past_sequence_length")
    require(held + new.shape[2] <= buffer.shape[2], lambda: f"the cache {buffer} is full")
    return slice_axis(buffer, 2, 0, held)


def in_buffer(rows: Tensor, buffer: Tensor) -> Tensor:
    """`rows` at the start of a shared buffer, whose other rows may hold anything."""
    rest = slice_axis(buffer, 2, rows.shape[2], buffer.shape[2] - rows.shape[2])
    return concat([rows, unspecified(rest, constant(True, BOOL))], 2)


def self_attention(
    projected: Sequence[Tensor],
    mask: Tensor | None,
    past: Tensor | None,
    bias: Tensor | None,
    past_length: Tensor | None = None,
    *,
    num_heads: int,
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
    unidirectional: int = 0,
    do_rotary: int = 0,
    rotary_embedding_dim: int = 0,
    past_present_share_buffer: int = 0,
    call: Call,
) -> list[Tensor]:
    handled("do_rotary", do_rotary, 0, 1)
    handled("past_present_share_buffer", past_present_share_buffer, 0, 1)
    q, k, v = (split_heads(x, num_heads) for x in projected)
    buffers = []
    if past is not None:
        require_rank(past, "past", 5)
        require_shape(past, "past", 2, *past.shape[1:])
        buffers = [part(past, 0, 0), part(past, 0, 1)]
    pasts, shared = buffers, bool(past_present_share_buffer and buffers)
    require(not shared or past_length is not None, "a shared buffer needs past_sequence_length")
    if shared and past_length is not None:
        pasts = [_filled_part(buffer, past_length, k) for buffer in buffers]
    earlier = pasts[0].shape[2] if pasts else 0
    if do_rotary:
        require(rotary_embedding_dim in (0, 32, 64, 128), "it rotates 32, 64 or 128 elements")
        q, k = (rotated_from(x, earlier, rotary_embedding_dim or x.shape[3]) for x in (q, k))
    if pasts:
        k, v = joined(pasts[0], k, "the past keys"), joined(pasts[1], v, "the past values")
    y, _ = _masked_attention(
        q,
        k,
        v,
        mask,
        bias,
        earlier,
        scale=scale,
        mask_filter_value=mask_filter_value,
        unidirectional=unidirectional,
    )
    if not is_named(call, 1):
        return [y]
    return [y, stack(list(map(in_buffer, (k, v), buffers)) if shared else [k, v], 0)]


def _own_tokens(shapes: Shapes) -> int | None:
    """The most in a mask that holds lengths, or ends and starts."""
    return shapes[0][1] + (shapes[4][3] if 4 in shapes else 0) if len(shapes[3]) == 1 else None


@operator("Attention", domain=ORT, also=self_attention)
def projected_attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    mask: Annotated[Mask, Meaning(longest=_own_tokens)] | None = None,
    past: Cache | None = None,
    attention_bias: Tensor | None = None,
    past_length: Length | None = None,
    *,
    qkv_hidden_sizes: Sequence[int] = (),
    **options: Any,
) -> list[Tensor]:
    require_rank(x, "the input", 3)
    require_rank(weights, "the weights", 2)
    sizes = qkv_hidden_sizes or [int(whole_quotient(weights.shape[1], 3, "the width"))] * 3
    require(len(sizes) == 3 and min(sizes) > 0, "Q, K and V must have three positive sizes")
    # Three products, as in the model that was fused.
    projected = [matmul(x, columns) for columns in split_into(weights, 1, sizes)]
    if bias is not None:
        require_rank(bias, "the bias", 1)
        pairs = zip(projected, split_into(bias, 0, sizes), strict=True)
        projected = [biased(y, addend, weights.shape[0]) for y, addend in pairs]
    return self_attention(projected, mask, past, attention_bias, past_length, **options)


def _unpacked(x: Tensor, name: str, heads: int, count: int) -> list[Tensor]:
    """From [batch, length, heads, count, size] to `count` of [batch, length, heads · size]."""
    require_rank(x, name, 5)
    batch, length, *_, size = x.shape
    require_shape(x, name, batch, length, heads, count, size)
    return [reshape(part(x, 3, index), (batch, length, heads * size)) for index in range(count)]


def _from_beams(past: Tensor, origins: Tensor, capacity: Size) -> Tensor:
    """Each earlier token of each beam, from the beam in which it was made."""
    require_rank(origins, "cache_indirection", 3)
    (batch, beams, _), (rows, heads, length, size) = origins.shape, past.shape
    require_shape(origins, "cache_indirection", batch, beams, capacity)
    require(rows == batch * beams, lambda: f"the cache {past} must have a row for each beam")
    origins = bounded(slice_axis(origins, 2, 0, length), beams - 1)
    sources = reshape(origins + along(iota(batch) * number(beams), 0, 3), (rows, 1, length, 1))
    return take_along(past, broadcast_to(sources, (rows, heads, length, size)), 0)


def _given_keys(shapes: Shapes) -> int | None:
    """The most in a mask that holds lengths."""
    keys = shapes.get(1, shapes[0])
    new = keys[2 if len(keys) == 4 else 1]
    return new + (shapes[6][2] if 6 in shapes else 0) if len(shapes[4]) == 1 else None


@operator("MultiHeadAttention", domain=ORT, also=_masked_attention)
def multi_head_attention(
    q: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    bias: Tensor | None = None,
    mask: Annotated[Mask, Meaning(longest=_given_keys)] | None = None,
    attention_bias: Tensor | None = None,
    past_key: Cache | None = None,
    past_value: Cache | None = None,
    past_length: Length | None = None,
    origins: Index | None = None,
    *,
    num_heads: int,
    call: Call,
    **options: Any,
) -> list[Tensor]:
    if k is None:
        require(v is None, "a value needs a key")
        q, k, v = _unpacked(q, "packed QKV", num_heads, 3)
    elif v is None:
        k, v = _unpacked(k, "packed KV", num_heads, 2)
    require_rank(q, "the query", 3)
    require_rank(k, "the key", 3, 4)
    require_rank(v, "the value", k.rank)
    heads = [split_heads(x, num_heads) if x.rank == 3 else x for x in (q, k, v)]
    require_shape(heads[1], "the key", q.shape[0], num_heads, *heads[1].shape[2:])
    require_shape(heads[2], "the value", *heads[1].shape[:3], heads[2].shape[3])
    if bias is not None:
        require_rank(bias, "the bias", 1)
        addends = split_into(bias, 0, [num_heads * x.shape[-1] for x in heads])
        # Keys and values that come with their heads apart are already projected.
        heads = [
            x + reshape(addend, (num_heads, 1, x.shape[-1])) if given.rank == 3 else x
            for x, addend, given in zip(heads, addends, (q, k, v), strict=True)
        ]
    q, *new = heads
    if mask is not None:
        require_rank(mask, "key_padding_mask", 1, 2, 3)
        starts = mask.rank == 1 and mask.shape[0] == 2 * q.shape[0]
        require(negated(starts) | (q.shape[0] == 0), "key_padding_mask cannot hold starts")
    require((past_key is None) == (past_value is None), "past_key and past_value go together")
    read = present = new
    earlier: Size = 0
    if past_key is not None and past_value is not None:
        pasts = buffers = [past_key, past_value]
        if past_length is not None:
            pasts = [_filled_part(buffer, past_length, new[0]) for buffer in buffers]
        read = present = list(map(joined, pasts, new, ("past_key", "past_value")))
        earlier = pasts[0].shape[2]
        if origins is not None:
            pasts = [_from_beams(past, origins, past_key.shape[2]) for past in pasts]
            read = [concat([past, x], 2) for past, x in zip(pasts, new, strict=True)]
        if past_length is not None:
            present = list(map(in_buffer, present, buffers))
    y, scores = _masked_attention(q, read[0], read[1], mask, attention_bias, earlier, **options)
    if not is_named(call, 3):
        return [y, *present]
    # For a key that comes later, kernels give any very low score.
    return [y, *present, unspecified(scores, scores < scores.dtype.lowest)]
