"""Linear quantisation, and the products of quantised tensors."""

from functools import partial
from typing import Annotated, Any, TypeAlias, cast

from onnx_assay.core.dtypes import FLOAT32, FLOAT64, INT32, INT64, UINT8
from onnx_assay.core.primitives import (
    as_integers,
    constant,
    convert,
    equal,
    inexact,
    iota,
    maximum,
    minimum,
    normal_axis,
    reduce_max,
    reduce_min,
    require,
    reshape,
    round_even,
    select,
    take,
    unsqueeze,
    with_size,
)
from onnx_assay.core.sizes import ceil_quotient, known, product
from onnx_assay.core.tensor import Tensor
from onnx_assay.operators.forms import (
    Form,
)
from onnx_assay.operators.meanings import Meaning, Scale
from onnx_assay.operators.operands import (
    along,
    between,
    require_broadcast,
    require_shape,
    rounded,
    scalar,
    type_named,
    widened,
)
from onnx_assay.operators.registry import operator
from onnx_assay.operators.rules.casting import to_float
from onnx_assay.operators.rules.convolutions import (
    conv,
    same_padding_is_negative,
    with_channel_bias,
)
from onnx_assay.operators.rules.products import matmul

# The formulas hold for either sign, and ONNX Runtime's 4-bit quantiser writes both.
_Step: TypeAlias = Annotated[Scale, Meaning(signed=True)]
# For the products: one number, or one for each row, column or channel.
_Zero: TypeAlias = Annotated[Tensor, Meaning(ranks=(0, 1))]
_Scale: TypeAlias = Annotated[Scale, Meaning(ranks=(0, 1))]


def _spread(parameter: Tensor, x: Tensor, axis: int, block_size: int) -> Tensor:
    """A scale or zero point for the tensor, for each position of an axis, or for each block."""
    require(block_size >= 0, f"block_size must not be negative, and is {block_size}")
    if parameter.rank == 0 or (parameter.rank == 1 and not block_size and parameter.shape[0] == 1):
        return scalar(parameter, "the scale")
    axis = normal_axis(axis, x.rank)
    size = x.shape[axis]
    if not block_size:
        require_shape(parameter, f"a scale or zero point for axis {axis}", size)
        return along(parameter, axis, x.rank)
    blocks = with_size(x.shape, axis, ceil_quotient(size, block_size))
    require_shape(parameter, f"a scale or zero point for blocks of {block_size}", *blocks)
    return take(parameter, iota(size) / block_size, axis)


def require_pair(scale: Tensor, zero: Tensor | None) -> None:
    require(
        zero is None or product(scale.shape) == product(zero.shape),
        lambda: f"the scale {scale} and the zero point {zero} must have one shape",
    )


def _pairs_two_ranks(form: Form) -> bool:
    """Real models pair a scalar with a vector of one element. The text asks for one shape."""
    return 2 in form.operands and form.operands[1].rank != form.operands[2].rank


def to_levels(ratio: Tensor, zero: Tensor) -> Tensor:
    """`saturate(round(ratio) + zero)`, in the type of the zero point."""
    dtype, ratio = zero.dtype, widened(ratio)
    whole = INT64 if dtype.bits >= 32 else INT32
    offset = convert(zero, whole)
    low, high = (convert(bound - offset, ratio.dtype) for bound in (dtype.lowest, dtype.highest))
    return convert(as_integers(round_even(between(ratio, low, high)), whole) + offset, dtype)


@operator("QuantizeLinear", since=13, quantised=True, underspecified=_pairs_two_ranks)
def quantise(
    x: Tensor,
    scale: _Step,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Tensor:
    require_pair(scale, zero)
    dtype = type_named(output_dtype, UINT8 if zero is None else zero.dtype)
    zero = constant(0, dtype) if zero is None else _spread(zero, x, axis, block_size)
    require(zero.dtype is dtype, f"output_dtype is {dtype}, and the zero point {zero.dtype}")
    working = type_named(precision, scale.dtype)
    working = working if working.is_continuous else FLOAT32
    ratio = convert(x, working) / convert(_spread(scale, x, axis, block_size), working)
    ratio = rounded(ratio)
    if dtype.is_integer:
        return to_levels(ratio, zero)
    return to_float(ratio + convert(zero, working), dtype, saturate)


def centred(x: Tensor, zero: Tensor | None) -> Tensor:
    """Levels less their zero point, in a type that holds the difference."""
    wide = FLOAT32 if x.dtype.is_float else INT32
    return convert(x, wide) if zero is None else convert(x, wide) - convert(zero, wide)


@operator("DequantizeLinear", since=13, quantised=True, underspecified=_pairs_two_ranks)
def dequantise(
    x: Tensor,
    scale: _Step,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    require_pair(scale, zero)
    dtype = type_named(output_dtype, scale.dtype)
    require(dtype.is_continuous, f"the output must be a float type, and would be {dtype}")
    working = FLOAT64 if dtype is FLOAT64 else FLOAT32
    # A float holds short levels exactly, and lets a kernel regroup this as x·scale − zero·scale.
    levels = convert(x, FLOAT32) if x.dtype.bits <= 16 else x
    levels = centred(levels, None if zero is None else _spread(zero, x, axis, block_size))
    factor = convert(_spread(scale, x, axis, block_size), working)
    return convert(convert(levels, working) * factor, dtype)


@operator("QuantizeLinear", quantised=True, underspecified=_pairs_two_ranks)
def quantise_whole(x: Tensor, scale: _Step, zero: Tensor | None = None) -> Tensor:
    return quantise(x, scalar(scale, "before opset 13, the scale"), zero)


@operator("DequantizeLinear", quantised=True, underspecified=_pairs_two_ranks)
def dequantise_whole(x: Tensor, scale: _Step, zero: Tensor | None = None) -> Tensor:
    return dequantise(x, scalar(scale, "before opset 13, the scale"), zero)


def range_with_zero(x: Tensor) -> tuple[Tensor, Tensor]:
    """The start and the length of the least range that holds 0 and every element."""
    low = minimum(reduce_min(x, range(x.rank)), 0)
    return low, maximum(reduce_max(x, range(x.rank)), 0) - low


def _has_no_range(form: Form) -> bool:
    """The text's scale is then 0."""
    return not form.operands[0].data.any()


@operator("DynamicQuantizeLinear", quantised=True, underspecified=_has_no_range)
def quantise_dynamically(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    low, span = range_with_zero(x)
    scale = rounded(select(equal(span, 0), 1, rounded(span) / 255))
    zero = to_levels(rounded(-low / scale), constant(0, UINT8))
    return quantise(x, scale, zero), scale, zero


def _by_row(parameter: Tensor | None, a: Tensor) -> Tensor | None:
    if parameter is None:
        return None
    if parameter.rank == 1 and a.rank > 1:
        parameter = unsqueeze(parameter, 1)
    require_broadcast(parameter, "a scale or zero point of A", (*a.shape[:-1], 1))
    return parameter


def _by_column(parameter: Tensor | None, b: Tensor) -> Tensor | None:
    if parameter is not None:
        shape = with_size(b.shape, max(b.rank - 2, 0), 1)
        require_broadcast(parameter, "a scale or zero point of B", shape)
    return parameter


@operator("MatMulInteger", quantised=True)
def matmul_integer(
    a: Tensor, b: Tensor, a_zero: _Zero | None = None, b_zero: _Zero | None = None
) -> Tensor:
    return matmul(centred(a, _by_row(a_zero, a)), centred(b, _by_column(b_zero, b)))


def requantised(sums: Tensor, factor: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
    """Sums of products of levels, each worth `factor`, as levels of another scale."""
    # Kernels combine the three scales first, in any order.
    ratio = inexact(convert(sums, FLOAT32) * (factor / widened(scale)), relative=2)
    if zero.dtype.is_float:
        return to_float(ratio + convert(zero, FLOAT32), zero.dtype, saturate=1)
    return to_levels(ratio, zero)


def _single(parameter: Tensor) -> Tensor:
    return reshape(parameter, ()) if known(product(parameter.shape) == 1) else parameter


@operator("QLinearMatMul", quantised=True)
def matmul_quantised(
    a: Tensor,
    a_scale: _Scale,
    a_zero: _Zero,
    b: Tensor,
    b_scale: _Scale,
    b_zero: _Zero,
    y_scale: _Scale,
    y_zero: _Zero,
) -> Tensor:
    require_pair(a_scale, a_zero)
    require_pair(b_scale, b_zero)
    sums = matmul_integer(a, b, a_zero, b_zero)
    rows, columns = _by_row(_single(a_scale), a), _by_column(_single(b_scale), b)
    factor = widened(cast(Tensor, rows)) * widened(cast(Tensor, columns))
    return requantised(sums, factor, scalar(y_scale, "y_scale"), scalar(y_zero, "y_zero_point"))


@operator("ConvInteger", also=conv, quantised=True, underspecified=same_padding_is_negative)
def conv_integer(
    x: Tensor,
    w: Tensor,
    x_zero: _Zero | None = None,
    w_zero: _Zero | None = None,
    **placement: Any,
) -> Tensor:
    levels = centred(x, None if x_zero is None else scalar(x_zero, "x_zero_point"))
    return conv(
        levels, centred(w, None if w_zero is None else _spread(w_zero, w, 0, 0)), **placement
    )


@operator(
    "QLinearConv",
    also=conv,
    quantised=True,
    underspecified=partial(same_padding_is_negative, weights=3),
)
def conv_quantised(
    x: Tensor,
    x_scale: _Scale,
    x_zero: _Zero,
    w: Tensor,
    w_scale: _Scale,
    w_zero: _Zero,
    y_scale: _Scale,
    y_zero: _Zero,
    bias: Tensor | None = None,
    **placement: Any,
) -> Tensor:
    sums = with_channel_bias(conv_integer(x, w, x_zero, w_zero, **placement), bias, 0)
    factor = scalar(x_scale, "x_scale") * _spread(w_scale, sums, 1, 0)
    return requantised(sums, factor, scalar(y_scale, "y_scale"), scalar(y_zero, "y_zero_point"))
