"""Primitives that rearrange elements by position."""

from collections.abc import Iterable, Sequence

import numpy as np

from onnx_assay.core.dtypes import INT64, Data, DType
from onnx_assay.core.primitive import Inferred, Primitive, as_tensor
from onnx_assay.core.primitives.shapes import common_dtype, normal_axes, normal_axis, with_size
from onnx_assay.core.reading import require
from onnx_assay.core.sizes import Shape, Size, every, product, same_shape, shape_text
from onnx_assay.core.tensor import Operand, Tensor


def _valid(shape: Shape) -> Shape:
    require(every(size >= 0 for size in shape), lambda: f"{shape_text(shape)} has a negative size")
    return shape


def _reshaped(x: Tensor, *, shape: Shape) -> Inferred:
    require(
        product(x.shape) == product(_valid(shape)),
        lambda: f"cannot reshape {shape_text(x.shape)} to {shape_text(shape)}",
    )
    return x.dtype, shape


def _transposed(x: Tensor, *, order: tuple[int, ...]) -> Inferred:
    require(
        sorted(order) == list(range(x.rank)),
        lambda: f"{list(order)} is not a permutation of {x.rank} axes",
    )
    return x.dtype, tuple(x.shape[axis] for axis in order)


def _broadcast(x: Tensor, *, shape: Shape) -> Inferred:
    pairs = zip(reversed(x.shape), reversed(_valid(shape)), strict=False)
    require(
        x.rank <= len(shape) and every((a == b) | (a == 1) for a, b in pairs),
        lambda: f"cannot broadcast {shape_text(x.shape)} to {shape_text(shape)}",
    )
    return x.dtype, shape


def _sliced(x: Tensor, *, axis: int, start: Size, step: Size, count: Size) -> Inferred:
    last, size = start + (count - 1) * step, x.shape[axis]
    require(
        (count == 0) | ((count > 0) & (start >= 0) & (start < size) & (last >= 0) & (last < size)),
        lambda: f"cannot take {count} elements from {start} on, out of {size} on axis {axis}",
    )
    return x.dtype, with_size(x.shape, axis, count)


def _slice(x: Data, *, axis: int, start: int, step: int, count: int) -> Data:
    before = (slice(None),) * axis
    return x[(*before, slice(start, None, step))][(*before, slice(count))]


def _joined(*parts: Tensor, axis: int) -> Inferred:
    first = parts[0].shape
    for part in parts[1:]:
        others = with_size(first, axis), with_size(part.shape, axis)
        fits = part.rank == len(first) and same_shape(*others)
        if fits is not True:
            require(fits, f"cannot join {parts[0]} and {part} along axis {axis}")
    return common_dtype(parts), with_size(first, axis, sum(part.shape[axis] for part in parts))


def _padded(x: Tensor, fill: Tensor, *, before: Shape, after: Shape) -> Inferred:
    require(fill.rank == 0, "the padding value must be a scalar")
    require(len(before) == len(after) == x.rank, f"{x.rank} axes need {2 * x.rank} pads")
    sizes = zip(_valid(before), x.shape, _valid(after), strict=True)
    return common_dtype([x, fill]), tuple(low + size + high for low, size, high in sizes)


def padded(x: Data, fill: Data | float, *, before: Sequence[int], after: Sequence[int]) -> Data:
    shape = [low + size + high for low, size, high in zip(before, x.shape, after, strict=True)]
    result = np.full(shape, fill, np.result_type(x, fill))
    result[tuple(slice(low, low + size) for low, size in zip(before, x.shape, strict=True))] = x
    return result


_RESHAPE = Primitive("reshape", _reshaped, lambda x, *, shape: x.reshape(shape))
_TRANSPOSE = Primitive("transpose", _transposed, lambda x, *, order: x.transpose(order))
_BROADCAST = Primitive("broadcast", _broadcast, lambda x, *, shape: np.broadcast_to(x, shape))
_SLICE = Primitive("slice", _sliced, _slice)
_CONCAT = Primitive("concat", _joined, lambda *parts, axis: np.concatenate(parts, axis))
_PAD = Primitive("pad", _padded, padded)
_IOTA = Primitive(
    "iota", lambda *, count: (INT64, _valid((count,))), lambda *, count: np.arange(count)
)


def reshape(x: Tensor, shape: Iterable[Size]) -> Tensor:
    """Every size is given: there is no -1."""
    return _RESHAPE(x, shape=tuple(shape))


def transpose(x: Tensor, order: Iterable[int]) -> Tensor:
    return _TRANSPOSE(x, order=tuple(order))


def broadcast_to(x: Tensor, shape: Iterable[Size]) -> Tensor:
    return _BROADCAST(x, shape=tuple(shape))


def slice_axis(x: Tensor, axis: int, start: Size, count: Size, step: Size = 1) -> Tensor:
    """`count` elements along one axis, all of which must exist."""
    return _SLICE(x, axis=normal_axis(axis, x.rank), start=start, step=step, count=count)


def concat(parts: Sequence[Tensor], axis: int) -> Tensor:
    return _CONCAT(*parts, axis=normal_axis(axis, parts[0].rank))


def pad(x: Tensor, fill: Operand, before: Iterable[Size], after: Iterable[Size]) -> Tensor:
    """Add `fill` on each side of every axis. No amount is negative."""
    return _PAD(x, fill, before=tuple(before), after=tuple(after))


def iota(count: Size) -> Tensor:
    """0, 1, 2, … as int64."""
    return _IOTA(count=count)


def full(shape: Iterable[Size], fill: Operand, dtype: DType) -> Tensor:
    return broadcast_to(as_tensor(fill, dtype), shape)


def unsqueeze(x: Tensor, *axes: int) -> Tensor:
    """Insert axes of size 1 at these positions of the result."""
    rank = x.rank + len(axes)
    new, sizes = normal_axes(axes, rank), iter(x.shape)
    return reshape(x, [1 if axis in new else next(sizes) for axis in range(rank)])


def squeeze(x: Tensor, *axes: int) -> Tensor:
    gone = normal_axes(axes, x.rank)
    require(
        every(x.shape[axis] == 1 for axis in gone),
        lambda: f"axes {list(axes)} of {shape_text(x.shape)} do not all have size 1",
    )
    return reshape(x, [size for axis, size in enumerate(x.shape) if axis not in gone])


def stack(parts: Sequence[Tensor], axis: int) -> Tensor:
    return concat([unsqueeze(part, axis) for part in parts], axis)


def flip(x: Tensor, axis: int) -> Tensor:
    size = x.shape[normal_axis(axis, x.rank)]
    return slice_axis(x, axis, size - 1, size, -1)


def move_axis(x: Tensor, source: int, target: int) -> Tensor:
    order = list(range(x.rank))
    order.insert(normal_axis(target, x.rank), order.pop(normal_axis(source, x.rank)))
    return transpose(x, order)
