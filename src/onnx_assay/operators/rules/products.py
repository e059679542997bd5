"""Matrix products."""

import math

from onnx_assay.core.dtypes import FLOAT64
from onnx_assay.core.primitives import (
    broadcast_to,
    convert,
    determinant,
    dot,
    inexact,
    move_axis,
    reduce_product,
    require,
    squeeze,
    take,
    take_along,
    unsqueeze,
)
from onnx_assay.core.sizes import Size
from onnx_assay.core.tensor import Tensor
from onnx_assay.operators.meanings import Index
from onnx_assay.operators.operands import require_broadcast, require_rank, require_shape, scaled
from onnx_assay.operators.registry import Call, operator
from onnx_assay.operators.rules.gathering import bounded
from onnx_assay.operators.rules.reductions import euclidean_norm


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
    call: Call,
) -> Tensor:
    if call.version < 29:
        require_rank(a, "A", 2)
    require_rank(b, "B", 2)
    y = matmul(swap_last(a) if transA and a.rank > 1 else a, swap_last(b) if transB else b)
    if c is None:
        return scaled(y, alpha)
    if not broadcast:
        require_shape(c, "without broadcast=1, C", *y.shape)
    require_broadcast(c, "C", y.shape)
    if y.dtype.is_integer and not (alpha.is_integer() and beta.is_integer()):
        return convert(convert(y, FLOAT64) * alpha + convert(c, FLOAT64) * beta, y.dtype)
    if beta == 0:
        return scaled(y, alpha)
    return biased(scaled(y, alpha), scaled(c, beta), b.shape[1 if transB else 0])


@operator("GroupedMatMul")
def grouped_matmul(
    x: Tensor, weights: Tensor, groups: Index, bias: Tensor | None = None, *, transB: int
) -> Tensor:
    require_rank(x, "the input", 2)
    require_rank(weights, "the weights", 3)
    require_rank(groups, "group_indices", 2)
    require_shape(groups, "group_indices", x.shape[0], groups.shape[1])
    groups = bounded(groups, weights.shape[0] - 1)
    # Every group's product is smaller than a matrix for each selection would be.
    every_group = move_axis(dot(x, swap_last(weights) if transB else weights), 0, 1)
    width = every_group.shape[2]
    y = take_along(every_group, broadcast_to(unsqueeze(groups, 2), (*groups.shape, width)), 1)
    if bias is None:
        return y
    require_shape(bias, "the bias", weights.shape[0], width)
    return biased(y, take(bias, groups, 0), x.shape[1])


@operator("Det")
def det(x: Tensor) -> Tensor:
    # Elimination rounds at the size of the rows, however much the result cancels.
    return inexact(
        determinant(x), absolute=lambda: reduce_product(euclidean_norm(x, [-1]), [-2, -1])
    )
