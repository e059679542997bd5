"""The matrix product."""

from collections.abc import Callable, Iterator
from functools import wraps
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


def through_floats(kernel: Callable[..., Data]) -> Callable[..., Data]:
    """Send integer operands of a product through BLAS, where no sum can lose a digit."""

    @wraps(kernel)
    def compute(a: Data, b: Data, **parameters: Any) -> Data:
        if a.dtype.kind != "f" and a.size and b.size:
            largest = [max(int(x.max()), -int(x.min())) for x in (a, b)]
            if largest[0] * largest[1] * b.size < 2**53:
                exact = kernel(a.astype(np.float64), b.astype(np.float64), **parameters)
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


@through_floats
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


dot = Primitive("dot", _multiplied, _dot, Summed(lambda a, b: a.shape[-1], _terms), overflows=True)
"""Both operands have rank 2 or more. The leading axes broadcast."""
