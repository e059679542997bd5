"""Small readings of operands and attributes that many rules share."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import onnx

from onnx_assay.core.dtypes import FLOAT32, FLOAT64, INT64, DType
from onnx_assay.core.errors import NoRuleError
from onnx_assay.core.primitives import (
    broadcast_to,
    constant,
    convert,
    from_sizes,
    maximum,
    minimum,
    require,
    reshape,
    sizes_in,
    slice_axis,
    squeeze,
    unsqueeze,
    with_size,
)
from onnx_assay.core.sizes import Size, every, known, product, same_shape, shape_text
from onnx_assay.core.tensor import Operand, Tensor
from onnx_assay.models import element_type
from onnx_assay.operators.registry import Call

_Choice = TypeVar("_Choice")


def chosen(attribute: str, value: Any, choices: Mapping[Any, _Choice]) -> _Choice:
    """What an attribute's value stands for."""
    handled(attribute, value, *choices)
    return choices[value]


def handled(attribute: str, value: Any, *choices: Any) -> None:
    if value not in choices:
        raise NoRuleError(f"the rule does not handle {attribute}={value!r}")


def type_named(code: int | None, default: DType) -> DType:
    """The element type that an attribute names, where 0 and None name none."""
    if not code:
        return default
    require(code in onnx.TensorProto.DataType.values(), f"{code} is not an element type")
    return element_type(code)


def require_rank(x: Tensor, name: str, *ranks: int) -> None:
    require(
        x.rank in ranks, lambda: f"{name} must have rank {' or '.join(map(str, ranks))}, and is {x}"
    )


def require_least_rank(x: Tensor, name: str, rank: int) -> None:
    require(x.rank >= rank, lambda: f"{name} must have rank {rank} or more, and is {x}")


def require_shape(x: Tensor, name: str, *shape: Size) -> None:
    require(
        same_shape(x.shape, shape),
        lambda: f"{name} must have the shape {shape_text(shape)}, and is {x}",
    )


def require_broadcast(x: Tensor, name: str, shape: Sequence[Size]) -> None:
    """`x` must broadcast to the shape without enlarging it."""
    pairs = zip(reversed(x.shape), reversed(shape), strict=False)
    require(
        x.rank <= len(shape) and every((a == b) | (a == 1) for a, b in pairs),
        lambda: f"{name} must broadcast to {shape_text(shape)}, and is {x}",
    )


def whole_quotient(size: Size, parts: Size, what: str) -> Size:
    require(parts > 0, lambda: f"{what} cannot be divided into {parts} parts")
    require(size % parts == 0, lambda: f"{what}, {size}, must be a multiple of {parts}")
    return size // parts


def scalar(x: Tensor, name: str) -> Tensor:
    """An operand that should have rank 0. Exporters often give it rank 1, and tools accept that."""
    require(x.rank <= 1, lambda: f"{name} must be a scalar, and is {x}")
    return only_element(x, name)


def only_element(x: Tensor, name: str) -> Tensor:
    """An operand of one element and any rank, with rank 0."""
    if not x.rank:
        return x
    require(product(x.shape) == 1, lambda: f"{name} must hold one element, and is {x}")
    return reshape(x, ())


def size_in(x: Tensor, name: str) -> Size:
    return sizes_in(only_element(x, name))[0]


def size_list(x: Tensor, name: str) -> list[Size]:
    require_rank(x, name, 1)
    return sizes_in(x)


def number(size: Size, dtype: DType = INT64) -> Tensor:
    """A size as a tensor of rank 0."""
    if isinstance(size, int) and (dtype.is_float or dtype is INT64):
        return constant(size, dtype)
    return convert(reshape(from_sizes([size]), ()), dtype)


def along(vector: Tensor, axis: int, rank: int) -> Tensor:
    """A vector shaped to broadcast along one axis of a tensor of this rank."""
    return reshape(vector, (*vector.shape, *[1] * (rank - 1 - axis % rank)))


def flat(x: Tensor) -> Tensor:
    return reshape(x, [product(x.shape)])


def part(x: Tensor, axis: int, index: Size) -> Tensor:
    """One position of an axis, which goes."""
    return squeeze(slice_axis(x, axis, index, 1), axis)


def equal_parts(x: Tensor, axis: int, count: int) -> list[Tensor]:
    size = whole_quotient(x.shape[axis], count, f"axis {axis}")
    return [slice_axis(x, axis, index * size, size) for index in range(count)]


def repeat_each(x: Tensor, axis: int, times: Size) -> Tensor:
    """Each position of an axis several times in a row."""
    if known(times == 1):
        return x
    size = x.shape[axis]
    spread = broadcast_to(unsqueeze(x, axis + 1), with_size(x.shape, axis, size, times))
    return reshape(spread, with_size(x.shape, axis, size * times))


def between(x: Tensor, low: Operand, high: Operand) -> Tensor:
    return minimum(maximum(x, low), high)


def widened(x: Tensor) -> Tensor:
    """Narrow floats as float32, in which kernels hold a sum that would overflow them."""
    return convert(x, FLOAT32) if x.dtype.is_float and x.dtype.bits < 32 else x


def rounded(x: Tensor) -> Tensor:
    """A float as its declared type holds it, for a step whose precision the standard fixes."""
    return convert(convert(x, FLOAT64), x.dtype)


def in_floats(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Apply a real function. On integers the result is truncated."""
    return function(x) if x.dtype.is_float else convert(function(convert(x, FLOAT64)), x.dtype)


def scaled(x: Tensor, factor: float) -> Tensor:
    if factor == 1:
        return x
    if (
        not x.dtype.is_float
        and float(factor).is_integer()
        and x.dtype.lowest <= factor <= x.dtype.highest
    ):
        return x * int(factor)
    return in_floats(lambda real: real * factor, x)


def is_named(call: Call, index: int) -> bool:
    """Whether the node asks for this output."""
    return index < len(call.outputs) and bool(call.outputs[index])
