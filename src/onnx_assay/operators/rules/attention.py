"""Attention, rotary embeddings, and their recurrent relatives."""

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
    exp,
    full,
    iota,
    move_axis,
    reduce_max,
    require,
    reshape,
    select,
    slice_axis,
    sqrt,
    squeeze,
    stack,
    take,
    tanh,
    transpose,
    unsqueeze,
)
from onnx_assay.core.sizes import Size, known, larger, product
from onnx_assay.core.tensor import Tensor
from onnx_assay.operators.operands import (
    along,
    handled,
    is_named,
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
from onnx_assay.operators.registry import Body, Call, operator
from onnx_assay.operators.rules.activations import softmax, swish
from onnx_assay.operators.rules.control import scan_rows
from onnx_assay.operators.rules.convolutions import conv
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


@operator("Attention")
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
    positions: Tensor | None = None,
    *,
    interleaved: int = 0,
    rotary_embedding_dim: int = 0,
    num_heads: int = 0,
) -> Tensor:
    heads = x if x.rank == 4 else split_heads(x, num_heads)
    if positions is not None:
        cosines, sines = take(cosines, positions, 0), take(sines, positions, 0)
    y = rotated(heads, cosines, sines, rotary_embedding_dim or heads.shape[3], interleaved)
    return y if x.rank == 4 else merge_heads(y)


@operator("CausalConvWithState")
def causal_conv(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    past: Tensor | None = None,
    *,
    activation: str,
    dilation: int = 1,
) -> tuple[Tensor, Tensor]:
    handled("activation", activation, "none", "silu", "swish")
    require_rank(x, "the input", 3)
    require_rank(w, "the weight", 3)
    batch, channels, length = x.shape
    require_shape(w, "the weight", channels, 1, w.shape[2])
    require(dilation > 0 and w.shape[2] > 0, "the kernel's size and dilation must be positive")
    history = (w.shape[2] - 1) * dilation
    past = full((batch, channels, history), 0, x.dtype) if past is None else past
    require_shape(past, "past_state", batch, channels, history)
    joined = concat([past, x], 2)
    y = (
        x
        if known(length == 0)
        else conv(joined, w, bias, group=int(channels), dilations=[dilation])
    )
    return y if activation == "none" else swish(y), slice_axis(joined, 2, length, history)


@operator("LinearAttention")
def linear_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    past: Tensor | None = None,
    decay: Tensor | None = None,
    beta: Tensor | None = None,
    *,
    q_num_heads: int,
    kv_num_heads: int,
    update_rule: str,
    scale: float,
    chunk_size: int,  # A hint, which changes no result.
    v_num_heads: int = 0,
    call: Call,
) -> list[Tensor]:
    handled("update_rule", update_rule, "linear", "gated", "delta", "gated_delta")
    require((decay is not None) == ("gated" in update_rule), "decay goes with the gated rules only")
    require((beta is not None) == ("delta" in update_rule), "beta goes with the delta rules only")
    require(not v_num_heads or q_num_heads == kv_num_heads, "v_num_heads needs equal other heads")
    heads, readers = v_num_heads or kv_num_heads, v_num_heads or q_num_heads
    q = for_each_head(split_heads(widened(query), q_num_heads), readers)
    k = for_each_head(split_heads(widened(key), kv_num_heads), heads)
    v = split_heads(widened(value), heads)
    batch, _, length, depth = q.shape
    require_shape(k, "the key's heads", batch, heads, length, depth)
    require_shape(v, "the value's heads", batch, heads, length, v.shape[3])
    shape = (batch, heads, depth, v.shape[3])
    start = full(shape, 0, query.dtype) if past is None else past
    require_shape(start, "past_state", *shape)
    one = full((batch, 1, length, 1), 1, q.dtype)
    gates = one if decay is None else exp(split_heads(widened(decay), heads))
    rates = one if beta is None else split_heads(widened(beta), int(product(beta.shape[2:])))
    require_broadcast(gates, "decay", k.shape)
    require_broadcast(rates, "beta", (batch, heads, length, 1))

    def step(
        state: Tensor, q: Tensor, k: Tensor, v: Tensor, gate: Tensor, rate: Tensor
    ) -> list[Tensor]:
        state = state if decay is None else state * swap_last(gate)
        state = state + swap_last(k) * (v if beta is None else rate * (v - dot(k, state)))
        read = dot(q, for_each_head(state, readers))
        return [state, read, state] if is_named(call, 2) else [state, read]

    rows = [unsqueeze(move_axis(x, 2, 0), 3) for x in (q, k, v, gates, rates)]
    (last,), (read, *states) = scan_rows(step, [convert(start, q.dtype)], rows)
    y = merge_heads(move_axis(squeeze(read, 3), 0, 2))
    y = y * scale if scale else y / sqrt(number(depth, y.dtype))
    kept = [last, *(move_axis(x, 0, 1) for x in states)]
    return [convert(y, query.dtype), *(convert(x, start.dtype) for x in kept)]
