"""The matrix product."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from onnx_assay.core.dtypes import Data
from onnx_assay.core.primitive import Inferred, Primitive
from onnx_assay.core.primitives.shapes import broadcast_shapes, common_dtype
from onnx_assay.core.reading import require
from onnx_assay.core.rounding import Summed
from onnx_assay.core.sizes import shape_text
from onnx_assay.core.tensor import Tensor

_BLOCK = 2**18  # Elements in one block of terms.


def through_floats(kernel: Callable[..., Data], count: Callable[..., int]) -> Callable[..., Data]:
    """Send integer operands of a product through BLAS, where no sum can lose a digit."""

    def compute(a: Data, b: Data, **parameters: Any) -> Data:
        if a.dtype.kind != "f" and a.size and b.size:
            bound = count(a, b) * math.prod(max(int(x.max()), -int(x.min())) for x in (a, b))
            if bound < 2**53:
                real = np.float32 if bound < 2**24 else np.float64
                exact = kernel(a.astype(real), b.astype(real), **parameters)
                return exact.astype(np.int64).astype(a.dtype, copy=False)
        return kernel(a, b, **parameters)

    return compute


def _multiplied(a: Tensor, b: Tensor) -> Inferred:
    require(
        a.rank >= 2 and b.rank >= 2 and a.shape[-1] == b.shape[-2],
        lambda: f"cannot multiply {shape_text(a.shape)} by {shape_text(b.shape)}",
    )
    batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return common_dtype([a, b]), (*batch, a.shape[-2], b.shape[-1])


def _count(a: Data, b: Data) -> int:
    return int(a.shape[-1])


def _dot(a: Data, b: Data) -> Any:
    if b.ndim == 2 and a.ndim > 2 and a.size:  # One large product beats a batch of small ones.
        return (a.reshape(-1, a.shape[-1]) @ b).reshape(*a.shape[:-1], b.shape[-1])
    return a @ b


def _terms(a: Data, b: Data) -> Iterator[Data]:
    rank = max(a.ndim, b.ndim)
    a, b = (x.reshape((1,) * (rank - x.ndim) + x.shape) for x in (a, b))
    columns, rows = np.moveaxis(a, -1, 0)[..., None], np.moveaxis(b, -2, 0)[..., None, :]
    stride = max(1, _BLOCK // max(1, np.broadcast(columns[:1], rows[:1]).size))
    for start in range(0, len(rows), stride):
        yield columns[start : start + stride] * rows[start : start + stride]


dot = Primitive(
    "dot", _multiplied, through_floats(_dot, _count), Summed(_count, _terms), overflows=True
)
"""Both operands have rank 2 or more. The leading axes broadcast."""
