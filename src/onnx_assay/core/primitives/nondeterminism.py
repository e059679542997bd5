"""Primitives for what the standard leaves open: random draws, some values, some orders."""

from collections.abc import Iterable

from onnx_assay.core.draws import draw
from onnx_assay.core.dtypes import Data, DType
from onnx_assay.core.primitive import Primitive
from onnx_assay.core.primitives.shapes import normal_axis
from onnx_assay.core.rounding import Drawn, Unordered
from onnx_assay.core.sizes import Shape, Size
from onnx_assay.core.tensor import Tensor


def _drawn(distribution: str, deviation: float) -> Primitive:
    def compute(*, shape: tuple[int, ...], dtype: DType, key: str) -> Data:
        return draw(key, shape, normal=distribution == "normal")

    def infer(*, shape: Shape, dtype: DType, key: str) -> tuple[DType, Shape]:
        return dtype, shape

    return Primitive(f"draw_{distribution}", infer, compute, Drawn(deviation))


_UNIFORM = _drawn("uniform", 12**-0.5)
_NORMAL = _drawn("normal", 1.0)
_UNSPECIFIED = Primitive(
    "unspecified",
    lambda x, where: (x.dtype, x.shape),
    lambda x, where: x,
    undefined=lambda x, where: where,
)
_UNORDERED = Primitive(
    "unordered", lambda x, *, axis: (x.dtype, x.shape), lambda x, *, axis: x, Unordered()
)


def draw_uniform(shape: Iterable[Size], dtype: DType, key: str) -> Tensor:
    """Random numbers in [0, 1). `key` tells the nodes of a model apart."""
    return _UNIFORM(shape=tuple(shape), dtype=dtype, key=key)


def draw_normal(shape: Iterable[Size], dtype: DType, key: str) -> Tensor:
    """Random numbers of mean 0 and deviation 1. `key` tells the nodes of a model apart."""
    return _NORMAL(shape=tuple(shape), dtype=dtype, key=key)


def unspecified(x: Tensor, where: Tensor) -> Tensor:
    """`x`, with any value allowed where the bool tensor, broadcast to its shape, is true."""
    return _UNSPECIFIED(x, where)


def unordered(x: Tensor, axis: int) -> Tensor:
    """`x`, with any order allowed along the axis. It must be a rule's last step."""
    return _UNORDERED(x, axis=normal_axis(axis, x.rank))
