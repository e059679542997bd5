"""ONNX Runtime's layers for hybrid decoders: a convolution or a linear attention, and its gates."""

from collections.abc import Callable

from onnx_assay.core.dtypes import FLOAT32
from onnx_assay.core.primitives import (
    concat,
    convert,
    full,
    iota,
    logistic,
    move_axis,
    require,
    reshape,
    slice_axis,
    take,
    unsqueeze,
)
from onnx_assay.core.sizes import product, smaller
from onnx_assay.core.tensor import Tensor
from onnx_assay.operators.meanings import Cache
from onnx_assay.operators.operands import (
    chosen,
    handled,
    part,
    require_least_rank,
    require_rank,
    require_shape,
    whole_quotient,
    widened,
)
from onnx_assay.operators.registry import Call, operator
from onnx_assay.operators.rules.activations import softplus, swish
from onnx_assay.operators.rules.attention import for_each_head, merge_heads, split_heads
from onnx_assay.operators.rules.normalisation import rms_norm
from onnx_assay.operators.rules.ort_fused import ORT
from onnx_assay.operators.rules.products import matmul
from onnx_assay.operators.rules.stateful import causal_conv, linear_attention


def _newest(past: Tensor | None, window: int, rank: int) -> Tensor | None:
    """With a window, a state holds those after the last few tokens, and the last one is read."""
    require(0 <= window <= 8, f"state_window must lie in [0, 8], and is {window}")
    if past is None:
        return None
    require_rank(past, "past_state", rank + (window > 0))
    if window:
        require_shape(past, "past_state", window, *past.shape[1:])
    return part(past, 0, window - 1) if window else past


def _last_few(states: Tensor, window: int) -> Tensor:
    """The last of the states along axis 0, after zeros where there are too few."""
    length = states.shape[0]
    kept = smaller(length, window)
    zeros = full((window - kept, *states.shape[1:]), 0, states.dtype)
    return concat([zeros, slice_axis(states, 0, length - kept, kept)], 0)


@operator("CausalConvWithState", domain=ORT)
def causal_conv_in_any_layout(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    past: Cache | None = None,
    *,
    activation: str = "none",
    dilation: int = 1,
    ndim: int = 1,
    channels_last: int = 0,
    state_window: int = 0,
    state_channels_last: int = -1,
    state_length: int = 0,
    state_update_capacity: int = 0,
    input_channels: int = 0,
    input_channel_offset: int = 0,
) -> list[Tensor]:
    handled("channels_last", channels_last, 0, 1)
    # The text gives no padding or state for more axes, and keeps the other forms for CUDA.
    handled("ndim", ndim, 1)
    handled("state_channels_last", state_channels_last, -1, channels_last)
    handled("state_length", state_length, 0)
    handled("state_update_capacity", state_update_capacity, 0)
    handled("input_channels", input_channels, 0)
    handled("input_channel_offset", input_channel_offset, 0)
    require_least_rank(x, "the input", 3)
    past, channels = _newest(past, state_window, x.rank), x.shape[2:]

    def inward(x: Tensor) -> Tensor:
        if not channels_last:
            return x
        require_shape(x, "past_state", *x.shape[:2], *channels)
        return move_axis(reshape(x, (*x.shape[:2], product(channels))), 1, 2)

    def outward(x: Tensor) -> Tensor:
        if not channels_last:
            return x
        return reshape(move_axis(x, -1, -2), (*x.shape[:-2], x.shape[-1], *channels))

    x, past = inward(x), None if past is None else inward(past)
    y, state = causal_conv(x, w, bias, past, activation=activation, dilation=dilation)
    if state_window:
        seen = concat([full(state.shape, 0, x.dtype) if past is None else past, x], 2)
        after_each = unsqueeze(iota(x.shape[2]), 1) + iota(state.shape[2]) + 1
        state = _last_few(move_axis(take(seen, after_each, 2), 2, 0), state_window)
    return [outward(y), outward(state)]


@operator("LinearAttention", domain=ORT)
def linear_attention_with_window(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    past: Cache | None = None,
    decay: Tensor | None = None,
    beta: Tensor | None = None,
    *,
    q_num_heads: int,
    kv_num_heads: int,
    update_rule: str = "gated_delta",
    scale: float = 0.0,
    chunk_size: int = 64,
    state_window: int = 0,
) -> list[Tensor]:
    require_rank(query, "the query", 3)
    require_rank(key, "the key", 3)
    depth = whole_quotient(query.shape[2], q_num_heads, "the query's size")
    # The model builder shares keys among heads as it shares queries, with their number unsaid.
    key_heads = int(whole_quotient(key.shape[2], depth, "the key's size"))
    keys = merge_heads(for_each_head(split_heads(key, key_heads), kv_num_heads))
    readers = max(q_num_heads, kv_num_heads)
    y, last, *states = linear_attention(
        merge_heads(for_each_head(split_heads(query, q_num_heads), readers)),
        keys,
        value,
        _newest(past, state_window, 4),
        decay if "gated" in update_rule else None,
        beta if "delta" in update_rule else None,
        q_num_heads=readers,
        kv_num_heads=kv_num_heads,
        update_rule=update_rule,
        scale=scale,
        chunk_size=chunk_size,
        call=Call(29, ("y", "last", "each" if state_window else "")),
    )
    return [y, _last_few(move_axis(states[0], 1, 0), state_window) if states else last]


@operator("LinearAttentionGate", domain=ORT)
def linear_attention_gate(
    a: Tensor, bias: Tensor, factor: Tensor, b: Tensor | None = None
) -> list[Tensor]:
    require_rank(a, "a", 3)
    require_shape(bias, "dt_bias", a.shape[2])
    require_shape(factor, "decay_scale", a.shape[2])
    decay = convert(factor * softplus(convert(a, FLOAT32) + bias), a.dtype)
    if b is None:
        return [decay]
    require_shape(b, "b", *a.shape)
    return [decay, logistic(b)]


@operator("GatedRMSNorm", domain=ORT)
def gated_rms_norm(
    x: Tensor, scale: Tensor, gate: Tensor, *, activation: str = "silu", epsilon: float = 1e-5
) -> Tensor:
    gates: dict[str, Callable[[Tensor], Tensor]] = {
        "silu": swish,
        "swish": swish,
        "sigmoid": logistic,
    }
    require_least_rank(x, "X", 1)
    require_rank(scale, "the scale", 1)
    require_shape(gate, "the gate", *x.shape)
    groups = whole_quotient(x.shape[-1], scale.shape[0], "the last axis")
    rows = reshape(widened(x), (*x.shape[:-1], groups, scale.shape[0]))
    y = rms_norm(rows, widened(scale), epsilon=epsilon, call=Call(23, ("y",)))[0]
    opening = chosen("activation", activation, gates)(widened(gate))
    return convert(reshape(y, x.shape) * opening, x.dtype)


@operator("GatedAdd", domain=ORT)
def gated_add(x: Tensor, y: Tensor, gate: Tensor, weight: Tensor | None = None) -> Tensor:
    require_least_rank(x, "X", 1)
    require_shape(y, "Y", *x.shape)
    if weight is not None:
        require_rank(gate, "the gate", x.rank)
        require_shape(weight, "gate_weight", gate.shape[-1], 1)
        gate = logistic(matmul(gate, weight))
    require_shape(gate, "the gate", *x.shape[:-1], 1)
    return x + y * gate
