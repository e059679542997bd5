"""Shape rules that several primitives and operators share."""

from collections.abc import Iterable, Sequence
from itertools import zip_longest

from onnx_assay.core.dtypes import DType
from onnx_assay.core.reading import require
from onnx_assay.core.sizes import Shape, Size, broadcast_size, shape_text
from onnx_assay.core.tensor import Tensor


def broadcast_shapes(first: Sequence[Size], *others: Sequence[Size]) -> Shape:
    result = tuple(first)
    for other in others:
        if other:
            result = _broadcast_pair(result, other)
    return result


def _broadcast_pair(left: Sequence[Size], right: Sequence[Size]) -> Shape:
    sizes: list[Size] = []
    for a, b in zip_longest(reversed(left), reversed(right), fillvalue=1):
        if type(a) is int and a == 1:
            a = b
        elif a is not b and not (type(b) is int and b == 1):
            require(
                (a == b) | (a == 1) | (b == 1),
                lambda: f"cannot broadcast {shape_text(left)} with {shape_text(right)}",
            )
            a = broadcast_size(a, b)
        sizes.append(a)
    return tuple(reversed(sizes))


def common_dtype(tensors: Sequence[Tensor]) -> DType:
    dtype = tensors[0].dtype
    for tensor in tensors:
        if tensor.dtype is not dtype:
            require(False, f"operands must have one type, and have {dtype} and {tensor.dtype}")
    return dtype


def normal_axis(axis: int, rank: int) -> int:
    """An axis counted from the front."""
    require(-rank <= axis < rank, lambda: f"axis {axis} is outside [{-rank}, {rank - 1}]")
    return axis % rank


def normal_axes(axes: Iterable[int], rank: int) -> tuple[int, ...]:
    """Distinct axes counted from the front, in the order given."""
    result = tuple(normal_axis(axis, rank) for axis in axes)
    require(len(set(result)) == len(result), lambda: f"axes {list(result)} name one axis twice")
    return result


def with_size(shape: Shape, axis: int, *sizes: Size) -> Shape:
    """The shape with one axis replaced by none, one or several."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])
