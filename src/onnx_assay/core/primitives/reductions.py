"""Primitives that combine or order the elements along axes."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from onnx_assay.core.dtypes import INT64, Data
from onnx_assay.core.primitive import Inferred, Primitive
from onnx_assay.core.primitives.layout import reshape
from onnx_assay.core.primitives.shapes import normal_axes, normal_axis, with_size
from onnx_assay.core.reading import require
from onnx_assay.core.rounding import Approximate, Step, Summed
from onnx_assay.core.tensor import Tensor


def _reduced(x: Tensor, *, axes: tuple[int, ...]) -> Inferred:
    return x.dtype, tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))


def _count(x: Data, *, axes: tuple[int, ...]) -> int:
    return math.prod(x.shape[axis] for axis in axes)


def _terms(x: Data, *, axes: tuple[int, ...]) -> Iterator[Data]:
    kept = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    yield np.moveaxis(x, axes, range(len(axes))).reshape(_count(x, axes=axes), *kept)


def least(dtype: np.dtype[Any]) -> Any:
    """The value that no maximum prefers."""
    return -np.inf if dtype.kind == "f" else False if dtype.kind == "b" else np.iinfo(dtype).min


def _greatest(dtype: np.dtype[Any]) -> Any:
    return np.inf if dtype.kind == "f" else True if dtype.kind == "b" else np.iinfo(dtype).max


def _reducer(name: str, compute: Callable[..., Any], **traits: Any) -> Callable[..., Tensor]:
    primitive = Primitive(name, _reduced, lambda x, *, axes: compute(x, axes), **traits)

    def reduce(x: Tensor, axes: Iterable[int], *, keepdims: bool = False) -> Tensor:
        gone = tuple(sorted(normal_axes(axes, x.rank)))
        result = primitive(x, axes=gone)
        if keepdims:
            return result
        return reshape(result, [size for axis, size in enumerate(x.shape) if axis not in gone])

    return reduce


reduce_sum = _reducer(
    "reduce_sum",
    lambda x, axes: np.add.reduce(x, axes, x.dtype, keepdims=True),
    rounding=Summed(_count, _terms),
    overflows=True,
)
reduce_product = _reducer(
    "reduce_product",
    lambda x, axes: np.multiply.reduce(x, axes, x.dtype, keepdims=True),
    rounding=Approximate(lambda x, *, axes: math.sqrt(_count(x, axes=axes))),
    overflows=True,
)
reduce_max = _reducer(
    "reduce_max",
    lambda x, axes: np.maximum.reduce(x, axes, keepdims=True, initial=least(x.dtype)),
    silent_on_nan=True,
)
reduce_min = _reducer(
    "reduce_min",
    lambda x, axes: np.minimum.reduce(x, axes, keepdims=True, initial=_greatest(x.dtype)),
    silent_on_nan=True,
)


def _unchanged(x: Tensor, **_: Any) -> Inferred:
    return x.dtype, x.shape


def _position(x: Tensor, *, axis: int) -> Inferred:
    require(x.shape[axis] > 0, f"axis {axis} is empty")
    return INT64, with_size(x.shape, axis, 1)


def _argsort(x: Data, *, axis: int, descending: bool) -> Data:
    if not descending:
        return np.argsort(x, axis, kind="stable")
    backwards = np.argsort(np.flip(x, axis), axis, kind="stable")
    order: Data = x.shape[axis] - 1 - np.flip(backwards, axis)
    return order


_RUNNING_SUM = Primitive(
    "running_sum",
    _unchanged,
    lambda x, *, axis: np.cumsum(x, axis, x.dtype),
    Summed(lambda x, *, axis: x.shape[axis]),
    overflows=True,
)
_RUNNING_PRODUCT = Primitive(
    "running_product",
    _unchanged,
    lambda x, *, axis: np.cumprod(x, axis, x.dtype),
    Approximate(lambda x, *, axis: math.sqrt(x.shape[axis])),
    overflows=True,
)
_ARGMAX = Primitive(
    "argmax",
    _position,
    lambda x, *, axis: np.argmax(x, axis, keepdims=True),
    Step("order"),
    silent_on_nan=True,
)
_ARGMIN = Primitive(
    "argmin",
    _position,
    lambda x, *, axis: np.argmin(x, axis, keepdims=True),
    Step("order"),
    silent_on_nan=True,
)
_ARGSORT = Primitive(
    "argsort", lambda x, **_: (INT64, x.shape), _argsort, Step("order"), silent_on_nan=True
)


def running_sum(x: Tensor, axis: int) -> Tensor:
    return _RUNNING_SUM(x, axis=normal_axis(axis, x.rank))


def running_product(x: Tensor, axis: int) -> Tensor:
    return _RUNNING_PRODUCT(x, axis=normal_axis(axis, x.rank))


def argmax(x: Tensor, axis: int) -> Tensor:
    """The first position of the greatest element. The axis stays, with size 1."""
    return _ARGMAX(x, axis=normal_axis(axis, x.rank))


def argmin(x: Tensor, axis: int) -> Tensor:
    """The first position of the least element. The axis stays, with size 1."""
    return _ARGMIN(x, axis=normal_axis(axis, x.rank))


def argsort(x: Tensor, axis: int, *, descending: bool = False) -> Tensor:
    """Equal elements keep their order."""
    return _ARGSORT(x, axis=normal_axis(axis, x.rank), descending=descending)
