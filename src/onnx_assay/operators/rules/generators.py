"""Operators that make a tensor from attributes and sizes."""

from collections.abc import Sequence

from onnx_assay.core.dtypes import FLOAT32, FLOAT64, INT64, STRING
from onnx_assay.core.primitives import (
    absolute,
    broadcast_to,
    ceil,
    constant,
    convert,
    equal,
    inexact,
    iota,
    maximum,
    require,
    unsqueeze,
)
from onnx_assay.core.sizes import larger
from onnx_assay.core.tensor import Tensor
from onnx_assay.operators.meanings import Steering, SteeringScalar
from onnx_assay.operators.operands import (
    chosen,
    number,
    require_rank,
    rounded,
    scalar,
    size_in,
    size_list,
    type_named,
)
from onnx_assay.operators.registry import operator


@operator("Constant", defines_specials=True)
def literal(
    *,
    value: Tensor | None = None,
    sparse_value: Tensor | None = None,
    value_float: float | None = None,
    value_floats: Sequence[float] | None = None,
    value_int: int | None = None,
    value_ints: Sequence[int] | None = None,
    value_string: str | None = None,
    value_strings: Sequence[str] | None = None,
) -> Tensor:
    plain = (
        *((value_float, FLOAT32), (value_floats, FLOAT32)),
        *((value_int, INT64), (value_ints, INT64)),
        *((value_string, STRING), (value_strings, STRING)),
    )
    given = [tensor for tensor in (value, sparse_value) if tensor is not None]
    given += [constant(item, dtype) for item, dtype in plain if item is not None]
    require(len(given) == 1, lambda: f"it needs exactly one value attribute, and has {len(given)}")
    return given[0]


@operator("ConstantOfShape")
def constant_of_shape(shape: Steering, *, value: Tensor | None = None) -> Tensor:
    fill = constant(0, FLOAT32) if value is None else scalar(value, "value")
    return broadcast_to(fill, size_list(shape, "the shape"))


@operator("EyeLike")
def eye_like(x: Tensor, *, k: int, dtype: int | None = None) -> Tensor:
    require_rank(x, "the input", 2)
    diagonal = iota(x.shape[1]) - unsqueeze(iota(x.shape[0]), 1)
    return convert(equal(diagonal, k), type_named(dtype, x.dtype))


@operator("Range")
def progression(
    start: SteeringScalar, limit: SteeringScalar, delta: SteeringScalar, *, stash_type: int = 1
) -> Tensor:
    dtype = start.dtype
    start, limit, delta = scalar(start, "start"), scalar(limit, "limit"), scalar(delta, "delta")
    if dtype.is_integer:
        first, end, step = (size_in(x, "a bound") for x in (start, limit, delta))
        require(step != 0, "delta must not be 0")
        count = larger(-((first - end) // step), 0)
        return convert(iota(count) * number(step) + number(first), dtype)
    if dtype.bits < 32:
        wide = chosen("stash_type", stash_type, {1: FLOAT32, 11: FLOAT64})
        start, limit, delta = (convert(x, wide) for x in (start, limit, delta))
    turns = ceil(rounded(rounded(limit - start) / delta))
    finite = size_in(convert(absolute(turns) < 2.0**62, INT64), "the count") == 1
    require(finite, "(limit - start) / delta must be finite")
    index = convert(iota(size_in(convert(maximum(turns, 0), INT64), "the count")), start.dtype)
    # The standard's own function body adds delta again and again.
    y = inexact(
        start + index * delta, relative=lambda: index / 4, absolute=lambda: start * index / 4
    )
    return convert(y, dtype)
