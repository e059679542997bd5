"""Sequence layers that carry a state of fixed size from one call to the next."""

from onnx_assay.core.primitives import (
    concat,
    convert,
    dot,
    exp,
    full,
    move_axis,
    require,
    slice_axis,
    sqrt,
    squeeze,
    unsqueeze,
)
from onnx_assay.core.sizes import known, product
from onnx_assay.core.tensor import Tensor
from onnx_assay.operators.meanings import Cache
from onnx_assay.operators.operands import (
    handled,
    is_named,
    number,
    require_broadcast,
    require_rank,
    require_shape,
    widened,
)
from onnx_assay.operators.registry import Call, operator
from onnx_assay.operators.rules.activations import swish
from onnx_assay.operators.rules.attention import for_each_head, merge_heads, split_heads
from onnx_assay.operators.rules.control import scan_rows
from onnx_assay.operators.rules.convolutions import conv
from onnx_assay.operators.rules.products import swap_last


@operator("CausalConvWithState")
def causal_conv(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    past: Cache | None = None,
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
    past: Cache | None = None,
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
