"""Primitives that read and write elements by index. A negative index counts from the end."""

from collections.abc import Callable
from typing import Any, Literal, TypeAlias

import numpy as np

from onnx_assay.core.dtypes import INT64, Data
from onnx_assay.core.errors import Violation
from onnx_assay.core.primitive import Inferred, Primitive
from onnx_assay.core.primitives.shapes import common_dtype, normal_axis, with_size
from onnx_assay.core.reading import require
from onnx_assay.core.rounding import Approximate, Exact, Rounding, Summed
from onnx_assay.core.sizes import same_shape
from onnx_assay.core.tensor import Tensor

Reduction: TypeAlias = Literal["none", "add", "mul", "max", "min"]


class IndexViolation(Violation):
    """An index past the end of an axis of this `size`."""

    def __init__(self, index: int, size: int) -> None:
        super().__init__(f"index {index} is outside [{-size}, {size - 1}]")
        self.size = size


def _in_range(indices: Data, size: int) -> Data:
    if indices.size:
        for extreme in (int(indices.max()), int(indices.min())):
            if not -size <= extreme < size:
                raise IndexViolation(extreme, size)
    return indices.astype(np.intp, copy=False)


def _taken(x: Tensor, indices: Tensor, *, axis: int) -> Inferred:
    require(indices.dtype.is_integer, "indices must be integers")
    return x.dtype, with_size(x.shape, axis, *indices.shape)


def _take(x: Data, indices: Data, *, axis: int) -> Any:
    indices = _in_range(indices, x.shape[axis])
    if x.flags.c_contiguous:
        return np.asarray(np.take(x, indices, axis), x.dtype)
    # np.take would first copy all of x, which a loop that reads one row a turn cannot afford.
    where: Any = (slice(None),) * axis + (indices,)
    return np.asarray(x[where], x.dtype)


def _taken_along(x: Tensor, indices: Tensor, *, axis: int) -> Inferred:
    others = with_size(x.shape, axis), with_size(indices.shape, axis)
    require(
        x.rank == indices.rank and same_shape(*others),
        lambda: f"the indices {indices} must match {x} on every axis but {axis}",
    )
    return x.dtype, indices.shape


def _take_along(x: Data, indices: Data, *, axis: int) -> Data:
    few = _in_range(unbroadcast(indices), x.shape[axis])
    if axis < x.ndim - 1 and few.shape[-1] == 1 and indices.size:  # Whole rows, as from a cache.
        where: list[Data] = list(np.indices(indices.shape[:-1], sparse=True))
        where[axis] = np.broadcast_to(few[..., 0], indices.shape[:-1])
        return np.asarray(x[tuple(where)])
    return np.take_along_axis(x, np.broadcast_to(few, indices.shape), axis)


def unbroadcast(x: Data) -> Data:
    """With size 1 on each axis along which it only repeats one element."""
    return x[(..., *(slice(None) if stride else slice(1) for stride in x.strides))]


def _scattered(x: Tensor, indices: Tensor, updates: Tensor) -> Inferred:
    require(
        indices.rank == 1 and same_shape(updates.shape, (*indices.shape, *x.shape[1:])),
        lambda: f"the updates {updates} do not fit the indices {indices} and the data {x}",
    )
    return common_dtype([x, updates]), x.shape


def _hits(x: Data, indices: Data, updates: Data) -> Data:
    """How many updates each row gets, in a shape that broadcasts to the result."""
    counts = np.bincount(indices.astype(np.intp) % max(len(x), 1), minlength=len(x))
    return counts.reshape(-1, *[1] * (x.ndim - 1))


def _scatter(
    name: str, write: Callable[[Data, Data, Data], Any], rounding: Rounding, **traits: Any
) -> Primitive:
    def compute(x: Data, indices: Data, updates: Data) -> Data:
        result = np.array(x, np.result_type(x, updates))
        write(result, _in_range(indices, len(x)), updates)
        return result

    return Primitive(name, _scattered, compute, rounding, **traits)


_TAKE = Primitive("take", _taken, _take)
_TAKE_ALONG = Primitive("take_along", _taken_along, _take_along)
_NONZERO = Primitive(
    "nonzero",
    lambda mask: (INT64, (mask.rank, None)),
    lambda mask: np.argwhere(mask).T,
)
_SCATTERS: dict[str, Primitive] = {
    "none": _scatter(
        "scatter", np.ndarray.__setitem__, Exact(), undefined=lambda *arrays: _hits(*arrays) > 1
    ),
    "add": _scatter(
        "scatter_add",
        np.add.at,
        Summed(lambda *arrays: 1 + int(_hits(*arrays).max(initial=0))),
        overflows=True,
    ),
    "mul": _scatter(
        "scatter_multiply",
        np.multiply.at,
        Approximate(lambda *arrays: np.sqrt(_hits(*arrays))),
        overflows=True,
    ),
    "max": _scatter("scatter_max", np.maximum.at, Exact(), silent_on_nan=True),
    "min": _scatter("scatter_min", np.minimum.at, Exact(), silent_on_nan=True),
}


def take(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """Replace one axis by the axes of `indices`."""
    return _TAKE(x, indices, axis=normal_axis(axis, x.rank))


def take_along(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """Pick along one axis, with an index for each element of the result."""
    return _TAKE_ALONG(x, indices, axis=normal_axis(axis, x.rank))


def scatter(x: Tensor, indices: Tensor, updates: Tensor, reduction: Reduction = "none") -> Tensor:
    """Write `updates[i]` into row `indices[i]`. A row that is overwritten twice is undefined."""
    return _SCATTERS[reduction](x, indices, updates)


def nonzero(mask: Tensor) -> Tensor:
    """The coordinates of the true elements, one row for each axis."""
    return _NONZERO(mask)
