"""ONNX Runtime's operators for decoders: rotary embeddings, and attention over a cache."""

import math

from onnx_assay.core.errors import NoRuleError
from onnx_assay.core.primitives import (
    broadcast_to,
    concat,
    constant,
    iota,
    maximum,
    minimum,
    pad,
    require,
    select,
    slice_axis,
    squeeze,
    take,
    take_along,
    unspecified,
    unsqueeze,
    with_size,
)
from onnx_assay.core.sizes import Size, larger
from onnx_assay.core.tensor import Tensor
from onnx_assay.operators.operands import (
    along,
    flat,
    handled,
    number,
    require_rank,
    require_shape,
    scalar,
    size_in,
    whole_quotient,
)
from onnx_assay.operators.registry import operator
from onnx_assay.operators.rules.activations import softmax
from onnx_assay.operators.rules.attention import (
    attended,
    attention_scores,
    merge_heads,
    rotated,
    soft_capped,
    split_heads,
)
from onnx_assay.operators.rules.gathering import bounded
from onnx_assay.operators.rules.ort_fused import ORT
from onnx_assay.operators.rules.slicing import pad_or_crop, split_into


def _turned(
    x: Tensor, cosines: Tensor, sines: Tensor, positions: Tensor, interleaved: int
) -> Tensor:
    require_rank(cosines, "cos_cache", 2)
    angles = take(cosines, positions, 0), take(sines, positions, 0)
    return rotated(x, *angles, 2 * cosines.shape[1], interleaved)


@operator("RotaryEmbedding", domain=ORT)
def rotary_by_positions(
    x: Tensor,
    positions: Tensor,
    cosines: Tensor,
    sines: Tensor,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    is_packed_batching: int = 0,
    scale: float = 1.0,
) -> Tensor:
    handled("is_packed_batching", is_packed_batching, 0)
    handled("scale", scale, 1.0)
    require_rank(x, "the input", 3, 4)
    require_rank(cosines, "cos_cache", 2)
    width = 2 * cosines.shape[1]
    require(rotary_embedding_dim in (0, width), f"the caches rotate {width} elements of a head")
    count = (
        num_heads or int(whole_quotient(x.shape[-1], width, "the hidden size"))
        if x.rank == 3
        else 0
    )
    heads = split_heads(x, count) if x.rank == 3 else x
    if positions.rank < 2:
        positions = unsqueeze(scalar(positions, "position_ids") + iota(heads.shape[2]), 0)
    y = _turned(heads, cosines, sines, positions, interleaved)
    return merge_heads(y) if x.rank == 3 else y


def _appended(past: Tensor | None, new: Tensor, start: Tensor, total: Size) -> Tensor:
    """The cache with `new` written from each sample's `start` on, and zeros after it."""
    past = slice_axis(new, 2, 0, 0) if past is None else past
    require_rank(past, "the past", 4)
    held, length = past.shape[2], new.shape[2]
    slots = unsqueeze(iota(larger(total, held)), 1)
    sources = select(slots < start, slots, minimum(slots - start, number(length)) + number(held))
    rows = pad(concat([past, new], 2), 0, (0, 0, 0, 0), (0, 0, 1, 0))
    return take_along(rows, broadcast_to(sources, with_size(new.shape, 2, slots.shape[0])), 2)


@operator("GroupQueryAttention", domain=ORT)
def group_query_attention(
    q: Tensor,
    k: Tensor | None,
    v: Tensor | None,
    past_key: Tensor | None,
    past_value: Tensor | None,
    last_keys: Tensor,
    total_length: Tensor,
    cosines: Tensor | None = None,
    sines: Tensor | None = None,
    positions: Tensor | None = None,
    bias: Tensor | None = None,
    sinks: Tensor | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    softcap: float = 0.0,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    smooth_softmax: int = -1,
    causal: int = 1,
    qk_output: int = 0,
) -> list[Tensor]:
    handled("causal", causal, 1)
    handled("qk_output", qk_output, 0)
    if k is None or v is None:
        counts = [num_heads, kv_num_heads, kv_num_heads]
        q, k, v = split_into(split_heads(q, sum(counts)), 1, counts)
    else:
        q, k, v = split_heads(q, num_heads), *(split_heads(x, kv_num_heads) for x in (k, v))
    length, total = q.shape[2], size_in(total_length, "total_sequence_length")
    require_shape(flat(last_keys), "seqlens_k", q.shape[0])
    ends = along(bounded(flat(last_keys), total - 1) + 1, 0, 4)
    # A first prompt starts at 0, and may be padded on the right.
    start = maximum(ends - number(length), 0)
    places = start + unsqueeze(iota(length), 1)
    if do_rotary:
        if cosines is None or sines is None:
            raise NoRuleError("the rule does not handle do_rotary=1 without caches")
        positions = squeeze(places, 1, 3) if positions is None else positions
        q, k = (_turned(x, cosines, sines, positions, rotary_interleaved) for x in (q, k))
    k, v = _appended(past_key, k, start, total), _appended(past_value, v, start, total)
    scores = soft_capped(attention_scores(q, k, v, scale or None), softcap)
    count = k.shape[2]
    if bias is not None:
        require_rank(bias, "attention_bias", 4)
        scores = scores + pad_or_crop(bias, [0] * 4, [0, 0, 0, count - bias.shape[3]])
    behind = places - iota(count)
    seen = (behind >= 0) & (behind < local_window_size) if local_window_size > 0 else behind >= 0
    scores = select(seen, scores, -math.inf)
    if sinks is not None or smooth_softmax == 1:
        sink = constant(0, q.dtype) if sinks is None else along(sinks, 1, 4)
        scores = concat([scores, broadcast_to(sink, (*scores.shape[:3], 1))], 3)
    y = attended(slice_axis(softmax(scores, axis=3), 3, 0, count), v, q.dtype)
    # Padding, and the cache past each sample's end, may hold anything.
    unused = unsqueeze(iota(count), 1) >= ends
    return [
        merge_heads(unspecified(y, places >= ends)),
        unspecified(k, unused),
        unspecified(v, unused),
    ]
