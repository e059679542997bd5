"""Attention and rotary embeddings."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import cast

from onnx_assay.core.dtypes import BOOL, DType
from onnx_assay.core.primitives import (
    concat,
    constant,
    convert,
    dot,
    equal,
    inexact,
    iota,
    reduce_max,
    require,
    reshape,
    select,
    slice_axis,
    sqrt,
    stack,
    take,
    tanh,
    transpose,
    unspecified,
    unsqueeze,
)
from onnx_assay.core.sizes import Size, larger
from onnx_assay.core.tensor import Tensor
from onnx_assay.operators.forms import (
    on_doubles,
)
from onnx_assay.operators.meanings import Index
from onnx_assay.operators.operands import (
    along,
    handled,
    number,
    repeat_each,
    require_broadcast,
    require_least_rank,
    require_rank,
    require_shape,
    type_named,
    whole_quotient,
    widened,
)
from onnx_assay.operators.registry import Body, operator
from onnx_assay.operators.rules.activations import softmax
from onnx_assay.operators.rules.gathering import bounded
from onnx_assay.operators.rules.products import swap_last
from onnx_assay.operators.rules.slicing import pad_or_crop


def split_heads(x: Tensor, heads: int | None) -> Tensor:
    """From [batch, length, heads · size] to [batch, heads, length, size]."""
    require_rank(x, "an input whose heads are packed", 3)
    require(bool(heads), "inputs of rank 3 need their numbers of heads")
    size = whole_quotient(x.shape[2], heads or 0, "the hidden size")
    return transpose(reshape(x, (*x.shape[:2], heads or 0, size)), (0, 2, 1, 3))


def merge_heads(x: Tensor) -> Tensor:
    batch, heads, length, size = x.shape
    return reshape(transpose(x, (0, 2, 1, 3)), (batch, length, heads * size))


def for_each_head(x: Tensor, heads: Size) -> Tensor:
    """Neighbouring heads share one of `x`."""
    return repeat_each(x, 1, whole_quotient(heads, x.shape[1], "the number of heads"))


def attention_scores(q: Tensor, k: Tensor, v: Tensor, scale: float | None) -> Tensor:
    for name, x in (("Q", q), ("K", k), ("V", v)):
        require_rank(x, name, 4)
    require_shape(k, "K", q.shape[0], *k.shape[1:3], q.shape[3])
    require_shape(v, "V", *k.shape[:3], v.shape[3])
    # The standard scales each by the root of the scale, which rounds it in its own type.
    q, k = inexact(q, relative=1), inexact(k, relative=1)
    # Kernels scale first, or sum in float32, so that the product does not overflow a narrow type.
    products = dot(widened(q), swap_last(widened(for_each_head(k, q.shape[1]))))
    if scale is None:
        return convert(products / sqrt(number(q.shape[3], products.dtype)), q.dtype)
    return convert(products * scale, q.dtype)


def attended(shares: Tensor, v: Tensor, dtype: DType) -> Tensor:
    return dot(convert(shares, dtype), convert(for_each_head(v, shares.shape[1]), dtype))


def soft_capped(scores: Tensor, cap: float) -> Tensor:
    return tanh(scores / cap) * cap if cap > 0 else scores


def barrier(allowed: Tensor, dtype: DType) -> Tensor:
    return select(allowed, constant(0, dtype), -math.inf)


def _bias(mask: Tensor | None, allowed: Sequence[Tensor], scores: Tensor) -> Tensor | None:
    parts = [barrier(reduce(lambda a, b: a & b, allowed), scores.dtype)] if allowed else []
    if mask is not None:
        require_least_rank(mask, "attn_mask", 1)
        mask = barrier(mask, scores.dtype) if mask.dtype is BOOL else convert(mask, scores.dtype)
        missing = larger(scores.shape[3] - mask.shape[-1], 0)
        mask = pad_or_crop(mask, [0] * mask.rank, [*[0] * (mask.rank - 1), missing], -math.inf)
        require_broadcast(mask, "attn_mask", scores.shape)
        parts.append(mask)
    return reduce(lambda a, b: a + b, parts) if parts else None


@operator("Attention", underspecified=on_doubles)
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    lengths: Tensor | None = None,
    *,
    is_causal: int,
    softcap: float,
    qk_matmul_output_mode: int,
    q_num_heads: int | None = None,
    kv_num_heads: int | None = None,
    scale: float | None = None,
    softmax_precision: int = 0,
    left_window_size: int = -1,
    right_window_size: int = -1,
) -> list[Tensor]:
    handled("qk_matmul_output_mode", qk_matmul_output_mode, 0, 1, 2, 3)
    require(min(left_window_size, right_window_size) >= -1, "a window size must be -1 or more")
    require((past_key is None) == (past_value is None), "past_key and past_value go together")
    require_rank(q, "Q", 3, 4)
    packed, offset = q.rank == 3, number(0)
    if packed:
        q, k, v = split_heads(q, q_num_heads), *(split_heads(x, kv_num_heads) for x in (k, v))
    if past_key is not None and past_value is not None:
        require(lengths is None, "nonpad_kv_seqlen cannot be used with a past")
        k, v = concat([past_key, k], 2), concat([past_value, v], 2)
        offset = number(past_key.shape[2])
    raw = attention_scores(q, k, v, scale)
    keys, allowed = iota(k.shape[2]), []
    if lengths is not None:
        require_shape(lengths, "nonpad_kv_seqlen", q.shape[0])
        lengths = along(bounded(lengths, k.shape[2]), 0, 4)
        offset = lengths - number(q.shape[2])
        allowed.append(keys < lengths)
    ahead = keys - (unsqueeze(iota(q.shape[2]), 1) + offset)
    if is_causal or right_window_size >= 0:
        allowed.append(ahead <= (0 if is_causal else right_window_size))
    if left_window_size >= 0:
        allowed.append(ahead >= -left_window_size)
    capped, bias = soft_capped(raw, softcap), _bias(mask, allowed, raw)
    precision = type_named(softmax_precision, raw.dtype)
    if bias is None:
        shares = softmax(convert(capped, precision), axis=3)
    else:
        blocked = equal(reduce_max(bias, [-1], keepdims=True), -math.inf)
        shares = softmax(convert(capped + select(blocked, 0, bias), precision), axis=3)
        shares = select(blocked, 0, shares)
    masked = capped + bias if bias is not None and qk_matmul_output_mode == 2 else capped
    shown = convert([raw, capped, masked, shares][qk_matmul_output_mode], q.dtype)
    y = attended(shares, v, q.dtype)
    return [merge_heads(y) if packed else y, k, v, shown]


@operator("FlexAttention", domain="ai.onnx.preview")
def flex_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    scale: float | None = None,
    softmax_precision: int = 0,
    score_mod: Body | None = None,
    prob_mod: Body | None = None,
) -> Tensor:
    def modified(x: Tensor, body: Body | None) -> Tensor:
        results = [x] if body is None else body(x)
        y = cast(Tensor, results[0])
        require(
            len(results) == 1 and y.dtype is x.dtype, f"a modifier must give one {x.dtype} tensor"
        )
        require_shape(y, "a modifier's result", *x.shape)
        return y

    scores = attention_scores(widened(q), k, v, scale)
    scores = modified(convert(scores, type_named(softmax_precision, scores.dtype)), score_mod)
    shares = modified(softmax(scores, axis=3), prob_mod)
    return convert(attended(shares, v, shares.dtype), q.dtype)


def rotated(x: Tensor, cosines: Tensor, sines: Tensor, width: Size, interleaved: int) -> Tensor:
    """Turn the first `width` of [batch, heads, length, size] by angles [batch, length, pairs]."""
    half = whole_quotient(width, 2, "the rotated size")
    require(
        width <= x.shape[3], lambda: f"cannot rotate {width} elements of a head of {x.shape[3]}"
    )
    for cache in (cosines, sines):
        require_rank(cache, "the cache, once it is indexed,", 3)
        require(cache.shape[2] == half, f"the caches must hold {half} angles, and one is {cache}")
        require_broadcast(cache, "the cache", (x.shape[0], x.shape[2], half))
    cosines, sines = unsqueeze(cosines, 1), unsqueeze(sines, 1)
    step = 2 if interleaved else 1
    a, b = (slice_axis(x, 3, start, half, step) for start in (0, 1 if interleaved else half))
    turned = stack([cosines * a - sines * b, sines * a + cosines * b], 4 if interleaved else 3)
    rest = slice_axis(x, 3, width, x.shape[3] - width)
    return concat([reshape(turned, (*x.shape[:3], width)), rest], 3)


@operator("RotaryEmbedding")
def rotary_embedding(
    x: Tensor,
    cosines: Tensor,
    sines: Tensor,
    positions: Index | None = None,
    *,
    interleaved: int = 0,
    rotary_embedding_dim: int = 0,
    num_heads: int = 0,
) -> Tensor:
    heads = x if x.rank == 4 else split_heads(x, num_heads)
    if positions is not None:
        cosines, sines = take(cosines, positions, 0), take(sines, positions, 0)
        # The text does not say that a position may count from the end.
        cosines = unspecified(cosines, reshape(positions < 0, (*positions.shape, 1)))
    y = rotated(heads, cosines, sines, rotary_embedding_dim or heads.shape[3], interleaved)
    return y if x.rank == 4 else merge_heads(y)
