"""Matrix products."""

import math

from onnx_assay.core.dtypes import FLOAT64
from onnx_assay.core.primitives import convert, dot, inexact, move_axis, require, squeeze, unsqueeze
from onnx_assay.core.sizes import Size
from onnx_assay.core.tensor import Tensor
from onnx_assay.operators.operands import require_broadcast, require_rank, require_shape, scaled
from onnx_assay.operators.registry import operator


@operator("MatMul")
def matmul(a: Tensor, b: Tensor) -> Tensor:
    require(a.rank > 0 and b.rank > 0, lambda: f"cannot multiply {a} by {b}: one is a scalar")
    y = dot(unsqueeze(a, 0) if a.rank == 1 else a, unsqueeze(b, 1) if b.rank == 1 else b)
    gone = [axis for axis, x in ((-2, a), (-1, b)) if x.rank == 1]
    return squeeze(y, *gone) if gone else y


def biased(y: Tensor, bias: Tensor, terms: Size) -> Tensor:
    """A sum of `terms` products plus a bias."""
    if not y.dtype.is_float or y.dtype.bits < 32:
        return y + bias
    # A kernel may start from the bias, and then rounds at its size once for each term.
    return inexact(y + bias, absolute=lambda: bias * (math.sqrt(int(terms)) / 4))


def swap_last(x: Tensor) -> Tensor:
    return move_axis(x, -1, -2)


@operator("Gemm")
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    broadcast: int = 1,
) -> Tensor:
    require_rank(a, "A", 2)
    require_rank(b, "B", 2)
    a, b = swap_last(a) if transA else a, swap_last(b) if transB else b
    y = dot(a, b)
    if c is None:
        return scaled(y, alpha)
    if not broadcast:
        require_shape(c, "without broadcast=1, C", *y.shape)
    require_broadcast(c, "C", y.shape)
    if y.dtype.is_integer and not (alpha.is_integer() and beta.is_integer()):
        return convert(convert(y, FLOAT64) * alpha + convert(c, FLOAT64) * beta, y.dtype)
    if beta == 0:  # BLAS does not read C then, and the formula gives NaN for an infinity in it.
        return scaled(y, alpha)
    return biased(scaled(y, alpha), scaled(c, beta), a.shape[1])
