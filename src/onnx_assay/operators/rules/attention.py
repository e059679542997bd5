"""The standard's attention operators, and the steps that all attention shares."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Annotated, cast

from onnx_assay.core.dtypes import BOOL, DType
from onnx_assay.core.primitives import (
    Question,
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
    second_answer,
    select,
    sqrt,
    tanh,
    transpose,
    unspecified,
    unsqueeze,
)
from onnx_assay.core.sizes import Size, larger
from onnx_assay.core.tensor import Tensor
from onnx_assay.operators.forms import on_doubles
from onnx_assay.operators.meanings import Cache, Length, Mask, Meaning
from onnx_assay.operators.operands import (
    along,
    handled,
    number,
    repeat_each,
    require_broadcast,
    require_rank,
    require_shape,
    type_named,
    whole_quotient,
    widened,
)
from onnx_assay.operators.registry import Body, Call, operator
from onnx_assay.operators.rules.activations import softmax
from onnx_assay.operators.rules.gathering import bounded
from onnx_assay.operators.rules.products import swap_last
from onnx_assay.operators.rules.slicing import pad_or_crop

_NEGATIVE_CAP = Question("a negative `softcap`", "it is no cap", "it caps, as the formula has it")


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
    return tanh(scores / cap) * cap if cap > 0 or second_answer(_NEGATIVE_CAP, cap < 0) else scores


def barrier(allowed: Tensor, dtype: DType) -> Tensor:
    return select(allowed, constant(0, dtype), -math.inf)


def _padded_mask(mask: Tensor, keys: Size) -> Tensor:
    """From opset 24 on, a mask may stop short of the last key. That holds for a size of 1 too."""
    missing = larger(keys - mask.shape[-1], 0)
    return pad_or_crop(mask, [0] * mask.rank, [*[0] * (mask.rank - 1), missing], -math.inf)


def _bias(
    mask: Tensor | None, allowed: Sequence[Tensor], scores: Tensor, version: int
) -> Tensor | None:
    parts = [barrier(reduce(lambda a, b: a & b, allowed), scores.dtype)] if allowed else []
    if mask is not None:
        mask = barrier(mask, scores.dtype) if mask.dtype is BOOL else convert(mask, scores.dtype)
        mask = _padded_mask(mask, scores.shape[3]) if version >= 24 and mask.rank else mask
        require_broadcast(mask, "attn_mask", scores.shape)
        parts.append(mask if mask.rank else unsqueeze(mask, 0))
    return reduce(lambda a, b: a + b, parts) if parts else None


def joined(past: Tensor, new: Tensor, name: str) -> Tensor:
    """A cache of [batch, heads, length, size], and the new rows after it."""
    require_rank(past, name, 4)
    require_shape(past, name, *new.shape[:2], past.shape[2], new.shape[3])
    return concat([past, new], 2)


@operator("Attention", underspecified=on_doubles)
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Mask | None = None,
    past_key: Cache | None = None,
    past_value: Cache | None = None,
    lengths: Annotated[Length, Meaning(longest=lambda shapes: shapes[1][-2])] | None = None,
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
    call: Call,
) -> list[Tensor]:
    handled("qk_matmul_output_mode", qk_matmul_output_mode, 0, 1, 2, 3)
    require(min(left_window_size, right_window_size) >= -1, "a window size must be -1 or more")
    require((past_key is None) == (past_value is None), "past_key and past_value go together")
    require_rank(q, "Q", 3, 4)
    packed, offset = q.rank == 3, number(0)
    if packed:
        q, k, v = split_heads(q, q_num_heads), *(split_heads(x, kv_num_heads) for x in (k, v))
    for name, x, heads in (("Q", q, q_num_heads), ("K", k, kv_num_heads), ("V", v, kv_num_heads)):
        require_rank(x, name, 4)
        require(not heads or x.shape[1] == heads, f"{name} must have {heads} heads, and is {x}")
    require_shape(v, "V", *k.shape[:3], v.shape[3])
    if past_key is not None and past_value is not None:
        require(lengths is None, "nonpad_kv_seqlen cannot be used with a past")
        k, v = joined(past_key, k, "past_key"), joined(past_value, v, "past_value")
        offset = number(past_key.shape[2])
    raw = attention_scores(q, k, v, scale)
    if scale is not None and scale < 0:  # The text both multiplies by it and takes its root.
        raw = unspecified(raw, constant(True, BOOL))
    keys, allowed = iota(k.shape[2]), []
    if lengths is not None:
        require_shape(lengths, "nonpad_kv_seqlen", q.shape[0])
        covered = k.shape[2] if mask is None or not mask.rank else mask.shape[-1]
        lengths = along(bounded(lengths, covered), 0, 4)
        offset = lengths - number(q.shape[2])
        allowed.append(keys < lengths)
    ahead = keys - (unsqueeze(iota(q.shape[2]), 1) + offset)
    if is_causal or right_window_size >= 0:
        allowed.append(ahead <= (0 if is_causal else right_window_size))
    if left_window_size >= 0:
        allowed.append(ahead >= -left_window_size)
    capped, bias = soft_capped(raw, softcap), _bias(mask, allowed, raw, call.version)
    precision = type_named(softmax_precision, raw.dtype)
    require(precision.is_continuous, f"softmax_precision must be a float type, not {precision}")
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
