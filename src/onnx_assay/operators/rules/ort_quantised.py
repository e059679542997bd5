"""The operators that ONNX Runtime's quantisers write."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from onnx_assay.core.dtypes import BFLOAT16, FLOAT16, FLOAT32, UINT8
from onnx_assay.core.primitives import (
    absolute,
    concat,
    constant,
    convert,
    full,
    inexact,
    iota,
    move_axis,
    reduce_max,
    require,
    reshape,
    select,
    slice_axis,
    take,
)
from onnx_assay.core.sizes import Size, ceil_quotient, product
from onnx_assay.core.tensor import Tensor
from onnx_assay.operators.operands import (
    chosen,
    equal_parts,
    flat,
    handled,
    scalar,
    scaled,
    whole_quotient,
    widened,
)
from onnx_assay.operators.registry import operator
from onnx_assay.operators.rules.activations import leaky_relu, sigmoid, softmax
from onnx_assay.operators.rules.convolutions import Integers, conv
from onnx_assay.operators.rules.ort_attention import self_attention
from onnx_assay.operators.rules.ort_fused import ORT
from onnx_assay.operators.rules.packing import digits_of
from onnx_assay.operators.rules.pooling import average_pool, global_average_pool, max_pool
from onnx_assay.operators.rules.products import biased, matmul, swap_last
from onnx_assay.operators.rules.quantisation import (
    conv_quantised,
    dequantise,
    matmul_integer,
    quantise,
    quantise_dynamically,
    requantised,
    to_levels,
)
from onnx_assay.operators.rules.reductions import euclidean_norm
from onnx_assay.operators.rules.shaping import flatten


@operator("QuantizeLinear", domain=ORT)
def quantise_wide(x: Tensor, scale: Tensor, zero: Tensor | None = None, *, axis: int = 1) -> Tensor:
    return quantise(x, scale, zero, axis=axis)


@operator("DequantizeLinear", domain=ORT)
def dequantise_wide(
    x: Tensor, scale: Tensor, zero: Tensor | None = None, *, axis: int = 1
) -> Tensor:
    return dequantise(x, scale, zero, axis=axis)


@operator("MatMulIntegerToFloat", domain=ORT)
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
    return y if bias is None else y + bias


@operator("DynamicQuantizeMatMul", domain=ORT)
def quantise_and_matmul(
    a: Tensor, b: Tensor, b_scale: Tensor, b_zero: Tensor | None = None, bias: Tensor | None = None
) -> Tensor:
    levels, scale, zero = quantise_dynamically(a)
    return matmul_to_float(levels, b, scale, b_scale, zero, b_zero, bias)


@operator("QAttention", domain=ORT, also=self_attention)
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
    projected = matmul_to_float(x, weights, x_scale, weight_scale, x_zero, weight_zero, bias)
    return self_attention(equal_parts(projected, -1, 3), mask, past, None, **options)


@operator("QGemm", domain=ORT)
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
    sums = matmul_integer(
        swap_last(a) if transA else a, swap_last(b) if transB else b, a_zero, b_zero
    )
    sums, factor = sums if c is None else sums + c, scaled(a_scale * b_scale, alpha)
    if y_scale is None or y_zero is None:
        return convert(sums, FLOAT32) * factor
    return requantised(sums, factor, y_scale, y_zero)


def _unpacked(packed: Tensor, rows: Size, bits: int, count: Size) -> Tensor:
    """The first `count` codes of each row of bytes."""
    octets = reshape(packed, (rows, whole_quotient(product(packed.shape), rows, "the packed size")))
    return slice_axis(digits_of(octets, 2**bits, 8 // bits), 1, 0, count)


@operator("MatMulNBits", domain=ORT)
def matmul_few_bits(
    a: Tensor,
    b: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    groups: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Tensor:
    handled("bits", bits, 2, 4, 8)
    handled("weight_prepacked", weight_prepacked, 0)
    roundoffs = {0: 0.0, 1: 0.0, 2: FLOAT16.roundoff, 3: BFLOAT16.roundoff, 4: 1 / 254}
    roundoff = chosen("accuracy_level", accuracy_level, roundoffs)
    require(block_size > 0, f"block_size must be positive, and is {block_size}")
    blocks = ceil_quotient(K, block_size)
    if zeros is None:
        zeros = full((N, blocks), 2 ** (bits - 1), UINT8)
    elif zeros.dtype is UINT8:
        zeros = _unpacked(zeros, N, bits, blocks)
    block = iota(K) / block_size if groups is None else groups
    scale, zero = (
        take(convert(reshape(x, (N, blocks)), a.dtype), block, 1) for x in (scales, zeros)
    )
    weights = swap_last((convert(_unpacked(b, N, bits, K), a.dtype) - zero) * scale)
    y = matmul(a, weights)

    def rounding_of_a() -> Tensor:
        # The accuracy level lets a kernel round A, to steps that its largest element sets.
        spread = reduce_max(absolute(a), [-1], keepdims=True) * flat(euclidean_norm(weights, [0]))
        return spread * (roundoff / a.dtype.roundoff / 2)

    y = inexact(y, absolute=rounding_of_a) if roundoff > a.dtype.roundoff else y
    return y if bias is None else biased(y, bias, K)


def _levels(y: Tensor, scale: Tensor, zero: Tensor | None, like: Tensor) -> Tensor:
    """Quantise the result of an operator on dequantised inputs."""
    zero = constant(0, like.dtype) if zero is None else scalar(zero, "the zero point")
    # Kernels fold the scales and the zero points together, and so round at the size of a level.
    return to_levels(inexact(y / scalar(scale, "the scale"), relative=2, absolute=256), zero)


def _binary(name: str, combine: Callable[[Tensor, Tensor], Tensor]) -> None:
    @operator(name, domain=ORT)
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
    @operator(name, domain=ORT, also=function)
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
) -> Tensor:
    pool = partial(
        average_pool,
        kernel_shape=kernel_shape,
        auto_pad=auto_pad,
        pads=pads,
        strides=strides,
        ceil_mode=ceil_mode,
        count_include_pad=count_include_pad,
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


@operator("QLinearConcat", domain=ORT)
def quantised_concat(scale: Tensor, zero: Tensor, *inputs: Tensor, axis: int) -> Tensor:
    require(len(inputs) > 0 and len(inputs) % 3 == 0, "each input needs a scale and a zero point")
    parts = [dequantise(*inputs[index : index + 3]) for index in range(0, len(inputs), 3)]
    return _levels(concat(parts, axis), scale, zero, zero)


@operator("QLinearWhere", domain=ORT)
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


@operator("QLinearConv", domain=ORT, also=conv)
def quantised_conv(x: Tensor, *others: Tensor, channels_last: int = 0, **placement: Any) -> Tensor:
    require(len(others) in (7, 8), f"it needs 8 or 9 inputs, and has {len(others) + 1}")
    return _channels_first(lambda x: conv_quantised(x, *others, **placement), x, channels_last)


@operator("NhwcMaxPool", domain=ORT, also=max_pool)
def max_pool_channels_last(x: Tensor, **options: Any) -> Tensor:
    options = {"auto_pad": "NOTSET", "kernel_shape": (), **options}
    return _channels_first(lambda x: max_pool(x, **options)[0], x, channels_last=1)
