"""The operators that ONNX Runtime's quantisers write."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from onnx_assay.core.dtypes import FLOAT32, INT64
from onnx_assay.core.primitives import (
    concat,
    constant,
    convert,
    inexact,
    iota,
    move_axis,
    reduce_max,
    require,
    reshape,
    select,
)
from onnx_assay.core.sizes import product
from onnx_assay.core.tensor import Tensor
from onnx_assay.operators.meanings import Cache, Index, Length, Scale
from onnx_assay.operators.operands import (
    along,
    equal_parts,
    flat,
    require_broadcast,
    require_rank,
    require_shape,
    scalar,
    scaled,
    widened,
)
from onnx_assay.operators.registry import Call, operator
from onnx_assay.operators.rules.activations import leaky_relu, sigmoid, softmax
from onnx_assay.operators.rules.convolutions import Integers, conv
from onnx_assay.operators.rules.ort_attention import self_attention
from onnx_assay.operators.rules.ort_fused import ORT, embed_layer_norm
from onnx_assay.operators.rules.pooling import average_pool, global_average_pool, max_pool
from onnx_assay.operators.rules.products import swap_last
from onnx_assay.operators.rules.quantisation import (
    conv_quantised,
    dequantise,
    matmul_integer,
    quantise,
    quantise_dynamically,
    range_with_zero,
    requantised,
    to_levels,
)
from onnx_assay.operators.rules.recurrent import lstm_of, recur
from onnx_assay.operators.rules.shaping import flatten


@operator("QuantizeLinear", domain=ORT, quantised=True)
def quantise_wide(x: Tensor, scale: Scale, zero: Tensor | None = None, *, axis: int = 1) -> Tensor:
    return quantise(x, scale, zero, axis=axis)


@operator("DequantizeLinear", domain=ORT, quantised=True)
def dequantise_wide(
    x: Tensor, scale: Scale, zero: Tensor | None = None, *, axis: int = 1
) -> Tensor:
    return dequantise(x, scale, zero, axis=axis)


@operator("MatMulIntegerToFloat", domain=ORT, quantised=True)
def matmul_to_float(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero: Tensor | None = None,
    b_zero: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    y = convert(matmul_integer(a, b, a_zero, b_zero), FLOAT32) * (
        widened(a_scale) * widened(b_scale)
    )
    y = convert(y, a_scale.dtype)
    if bias is None:
        return y
    require_shape(bias, "the bias", y.shape[-1])
    return y + bias


@operator("DynamicQuantizeMatMul", domain=ORT, quantised=True)
def quantise_and_matmul(
    a: Tensor, b: Tensor, b_scale: Tensor, b_zero: Tensor | None = None, bias: Tensor | None = None
) -> Tensor:
    levels, scale, zero = quantise_dynamically(a)
    return matmul_to_float(levels, b, scale, b_scale, zero, b_zero, bias)


def _in_eight_bits(x: Tensor) -> Tensor:
    """A state as a kernel may read it that quantises it at each step.

    Which rows share a scale depends on the kernel's threads, so the rounding is an allowance: half
    a step of the widest range that any of them could have.
    """
    return inexact(x, absolute=lambda: range_with_zero(x)[1] * (0.5 / 255 / x.dtype.roundoff))


@operator("DynamicQuantizeLSTM", domain=ORT, also=recur, quantised=True)
def quantised_lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None,
    lengths: Length | None,
    initial_h: Cache | None,
    initial_c: Cache | None,
    peepholes: Tensor | None,
    w_scale: Tensor,
    w_zero: Tensor,
    r_scale: Tensor,
    r_zero: Tensor,
    *,
    input_forget: int = 0,
    direction: str = "forward",
    **options: Any,
) -> list[Tensor]:
    def weights(levels: Tensor, *parameters: Tensor) -> Tensor:
        require_rank(levels, "a weight", 3)
        for each in parameters:
            require_rank(each, "a scale or zero point", 1, 2)
        scale, zero = (reshape(p, (p.shape[0], product(p.shape[1:]), 1)) for p in parameters)
        return (convert(swap_last(levels), x.dtype) - convert(zero, x.dtype)) * scale

    w, r = weights(w, w_scale, w_zero), weights(r, r_scale, r_zero)
    require_rank(x, "X", 3)
    if lengths is not None:  # One scale serves all steps that any sample takes.
        x = select(
            along(iota(x.shape[0]), 0, 3) < convert(reduce_max(flat(lengths), [0]), INT64), x, 0
        )
    inputs = [dequantise(*quantise_dynamically(x)), w, r, b, lengths]
    options = {"direction": direction, **options}
    return lstm_of(inputs, [initial_h, initial_c], peepholes, input_forget, _in_eight_bits, options)


@operator("QEmbedLayerNormalization", domain=ORT, quantised=True)
def quantised_embed_layer_norm(
    ids: Index, segment_ids: Index | None, *others: Any, epsilon: float = 1e-12
) -> list[Tensor]:
    require(len(others) == 16, f"it needs 18 inputs, and has {len(others) + 2}")
    stored, mask, scales, zeros = others[:5], others[5], others[6:11], others[11:]
    tables: list[Any] = [
        None if levels is None else dequantise(levels, scale, zero)
        for levels, scale, zero in zip(stored, scales, zeros, strict=True)
    ]
    words, places, segments, gamma, beta = tables
    return embed_layer_norm(
        ids, segment_ids, words, places, segments, gamma, beta, mask, epsilon=epsilon
    )[:2]


@operator("QAttention", domain=ORT, also=self_attention, quantised=True)
def quantised_attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor,
    x_scale: Tensor,
    weight_scale: Tensor,
    mask: Tensor | None = None,
    x_zero: Tensor | None = None,
    weight_zero: Tensor | None = None,
    past: Tensor | None = None,
    **options: Any,
) -> list[Tensor]:
    require_rank(weights, "the weights", 2)
    projected = matmul_to_float(x, weights, x_scale, weight_scale, x_zero, weight_zero, bias)
    return self_attention(equal_parts(projected, -1, 3), mask, past, None, **options)


@operator("QGemm", domain=ORT, quantised=True)
def quantised_gemm(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    c: Tensor | None = None,
    y_scale: Tensor | None = None,
    y_zero: Tensor | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    require_rank(a, "A", 1, 2)
    require_rank(b, "B", 2)
    a_scale, a_zero = scalar(a_scale, "a_scale"), scalar(a_zero, "a_zero_point")
    sums = matmul_integer(
        swap_last(a) if transA else a, swap_last(b) if transB else b, a_zero, b_zero
    )
    if c is not None:
        require_broadcast(c, "C", sums.shape)
    sums, factor = sums if c is None else sums + c, scaled(a_scale * b_scale, alpha)
    if y_scale is None or y_zero is None:
        return convert(sums, FLOAT32) * factor
    return requantised(sums, factor, y_scale, y_zero)


def _levels(y: Tensor, scale: Tensor, zero: Tensor | None, like: Tensor) -> Tensor:
    """Quantise the result of an operator on dequantised inputs."""
    zero = constant(0, like.dtype) if zero is None else scalar(zero, "the zero point")
    # Kernels fold the scales and the zero points together, and so round at the size of a level.
    return to_levels(inexact(y / scalar(scale, "the scale"), relative=2, absolute=256), zero)


def _binary(name: str, combine: Callable[[Tensor, Tensor], Tensor]) -> None:
    @operator(name, domain=ORT, quantised=True)
    def rule(
        a: Tensor,
        a_scale: Tensor,
        a_zero: Tensor | None,
        b: Tensor,
        b_scale: Tensor,
        b_zero: Tensor | None,
        scale: Tensor,
        zero: Tensor | None = None,
    ) -> Tensor:
        y = combine(dequantise(a, a_scale, a_zero), dequantise(b, b_scale, b_zero))
        return _levels(y, scale, zero, a)


def _unary(name: str, function: Callable[..., Tensor]) -> None:
    @operator(name, domain=ORT, also=function, quantised=True)
    def rule(
        x: Tensor,
        x_scale: Tensor,
        x_zero: Tensor | None,
        scale: Tensor,
        zero: Tensor | None = None,
        **attributes: Any,
    ) -> Tensor:
        return _levels(function(dequantise(x, x_scale, x_zero), **attributes), scale, zero, x)


def _channels_first(function: Callable[[Tensor], Tensor], x: Tensor, channels_last: int) -> Tensor:
    return move_axis(function(move_axis(x, -1, 1)), 1, -1) if channels_last else function(x)


def _softmax(x: Tensor, *, opset: int = 13, axis: int = -1) -> Tensor:
    return (
        softmax(x, axis=axis)
        if opset >= 13
        else reshape(softmax(flatten(x, axis=axis), axis=1), x.shape)
    )


def _average_pool(
    x: Tensor,
    *,
    channels_last: int = 0,
    kernel_shape: Sequence[int] = (),
    auto_pad: str = "NOTSET",
    pads: Integers = None,
    strides: Integers = None,
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    call: Call,
) -> Tensor:
    pool = partial(
        average_pool,
        kernel_shape=kernel_shape,
        auto_pad=auto_pad,
        pads=pads,
        strides=strides,
        ceil_mode=ceil_mode,
        count_include_pad=count_include_pad,
        call=call,
    )
    return _channels_first(pool, x, channels_last)


_binary("QLinearAdd", lambda a, b: a + b)
_binary("QLinearMul", lambda a, b: a * b)
_unary("QLinearSigmoid", sigmoid)
_unary("QLinearLeakyRelu", lambda x, *, alpha=0.01: leaky_relu(x, alpha=alpha))
_unary("QLinearSoftmax", _softmax)
_unary("QLinearAveragePool", _average_pool)
_unary(
    "QLinearGlobalAveragePool",
    lambda x, *, channels_last=0: _channels_first(global_average_pool, x, channels_last),
)


@operator("QLinearConcat", domain=ORT, quantised=True)
def quantised_concat(scale: Tensor, zero: Tensor, *inputs: Tensor, axis: int) -> Tensor:
    require(len(inputs) > 0 and len(inputs) % 3 == 0, "each input needs a scale and a zero point")
    parts = [dequantise(*inputs[index : index + 3]) for index in range(0, len(inputs), 3)]
    return _levels(concat(parts, axis), scale, zero, zero)


@operator("QLinearWhere", domain=ORT, quantised=True)
def quantised_where(
    condition: Tensor,
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    y: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
) -> Tensor:
    picked = select(condition, dequantise(x, x_scale, x_zero), dequantise(y, y_scale, y_zero))
    return _levels(picked, scale, zero, zero)


@operator("QLinearConv", domain=ORT, also=conv, quantised=True)
def quantised_conv(x: Tensor, *others: Tensor, channels_last: int = 0, **placement: Any) -> Tensor:
    require(len(others) in (7, 8), f"it needs 8 or 9 inputs, and has {len(others) + 1}")
    return _channels_first(lambda x: conv_quantised(x, *others, **placement), x, channels_last)


@operator("NhwcMaxPool", domain=ORT, also=max_pool)
def max_pool_channels_last(x: Tensor, *, auto_pad: str = "NOTSET", **options: Any) -> Tensor:
    options = {"auto_pad": auto_pad, "kernel_shape": (), **options}
    return _channels_first(lambda x: max_pool(x, **options)[0], x, channels_last=1)
