"""Rewrites that move constant scales and shifts, and so change how a value is rounded.

They apply in float32 and float64 only. A constant that one makes carries a radius, which records
how large the terms were that went into it.
"""

import math
from typing import Any, NamedTuple, cast

import numpy as np

from onnx_assay.core.dtypes import Data, DType
from onnx_assay.core.instructions import Instruction, Literal, Numbers
from onnx_assay.core.primitives import reshape
from onnx_assay.core.reading import current_reading
from onnx_assay.core.tensor import Tensor
from onnx_assay.proof.constants import CANCELLATION, HEADROOM, count, numbers_of
from onnx_assay.proof.passes import ROUNDING, rewrite
from onnx_assay.proof.rewrites.patterns import again, equal_sizes, is_all, is_readable

_WEIGHTED = ("dot", "convolve", "convolve_transposed")
_ABSORBED = 2.0**-12  # A shift this much smaller than another may be all that is left of a sum.
EXACT_SHIFT = 16.0  # Taken from an exact value, a larger shift leaves digits that scaling loses.
PLAIN = 2.0**8  # A scale within this of 1 may be undone later, or moved past a product.


class _Factor(NamedTuple):
    """A finite constant in float64, with its radius."""

    data: Data
    radius: Any
    dtype: DType

    def literal(self) -> Literal:
        data = np.asarray(self.data)
        return Literal.of(Numbers(data, np.asarray(self.radius), settled=False), self.dtype)

    def times(self, other: "_Factor") -> "_Factor":
        data = self.data * other.data
        radius = self.radius * np.abs(other.data) + other.radius * np.abs(self.data)
        return _Factor(data, radius + self.dtype.roundoff * np.abs(data), self.dtype)

    def shaped(self, shape: Any) -> "_Factor":
        return _Factor(self.data.reshape(shape), np.reshape(self.radius, shape), self.dtype)

    def within(self, low: float, high: float) -> bool:
        if self.data.size == 1:
            return bool(low <= abs(self.data.item()) <= high)
        size = np.abs(self.data)
        return bool(size.min() >= low and size.max() <= high)


def _factor(item: Instruction) -> _Factor | None:
    if not is_readable(item) or not count(item):
        return None
    numbers = cast(Literal, item).read()
    data = numbers.data.astype(np.float64, copy=False)
    if not math.isfinite(data.item() if data.size == 1 else data.sum()):
        return None
    radius = np.zeros(data.shape) if numbers.radius is None else numbers.radius
    return _Factor(data, radius, item.dtype)


def _in_candidate() -> bool:
    return not cast(Any, current_reading()).table.in_original


def _applied(y: Instruction, name: str) -> tuple[Instruction, _Factor] | None:
    """The operands of `name(x, constant)`, where the result has the shape of x."""
    if y.name != name or y.operands[0].is_constant or not y.operands[1].is_constant:
        return None
    x, factor = y.operands[0], _factor(y.operands[1])
    return (x, factor) if factor is not None and equal_sizes(x.shape, y.shape) else None


def plain_factor(y: Instruction) -> tuple[Instruction, Literal] | None:
    """A product or quotient as its operand and a factor, if that is one ordinary number."""
    x, other = y.operands
    if not y.dtype.is_float or not isinstance(other, Literal) or count(other) != 1:
        return None
    ordinary = 1 / PLAIN <= abs(float(other.read().data.item())) <= PLAIN
    if not ordinary or x.is_constant or other.rank > x.rank:
        return None
    return x, other if y.name == "multiply" else _reciprocal(cast(_Factor, _factor(other)))


def _reciprocal(divisor: _Factor) -> Literal:
    data = 1 / divisor.data
    radius = np.abs(data) * (divisor.radius * np.abs(data) + 2 * divisor.dtype.roundoff)
    return _Factor(data, radius, divisor.dtype).literal()


def _product(first: _Factor, second: _Factor) -> _Factor | None:
    """The one factor for two in a row, unless the second brings a value back from afar."""
    if first.within(1 / PLAIN, PLAIN):
        return first.times(second)
    a, b = np.abs(first.data), np.abs(second.data)
    stays = ((a <= PLAIN) | (b >= 1)) & ((a >= 1 / PLAIN) | (b <= 1) | (a == 0))
    return first.times(second) if stays.all() else None


@rewrite(ROUNDING, "divide")
def divide_to_multiply(y: Instruction) -> Tensor | None:
    """x / c = x · (1/c), if c and 1/c are both far from overflow."""
    found = _applied(y, "divide")
    if found is None or not found[1].within(HEADROOM**-4, HEADROOM**4):
        return None
    return found[0] * _reciprocal(found[1])


@rewrite(ROUNDING, "power")
def square_to_multiply(y: Instruction) -> Tensor | None:
    """x² = x · x."""
    x, exponent = y.operands
    return x * x if is_all(exponent, 2) and equal_sizes(x.shape, y.shape) else None


@rewrite(ROUNDING, "multiply", after=["multiply"])
def merge_scales(y: Instruction) -> Tensor | None:
    """(x·a)·b = x·(ab), if ab is a normal number and x·a is not far beyond both x and x·ab. In a
    candidate it may not be beyond both at all, or the candidate alone could overflow."""
    inner = _applied(y.operands[0], "multiply")
    outer = inner and _applied(y, "multiply")
    merged = inner and outer and _product(inner[1], outer[1])
    if inner is None or outer is None or merged is None:
        return None
    size = np.abs(merged.data)
    if _in_candidate() and (np.abs(inner[1].data) > np.maximum(size, 1)).any():
        return None
    vanishes = (inner[1].data == 0) | (outer[1].data == 0)
    if not (vanishes | ((size >= y.dtype.underflow) & (size <= y.dtype.highest))).all():
        return None
    return inner[0] * merged.literal()


@rewrite(ROUNDING, "multiply", after=["add"])
def distribute_scales(y: Instruction) -> Tensor | None:
    """(x + t)·s = x·s + ts, if s and t are moderate. For an exact x, t must be small."""
    inner = _applied(y.operands[0], "add")
    outer = inner and _applied(y, "multiply")
    if inner is None or outer is None:
        return None
    (x, shift), scale = inner, outer[1]
    if not shift.within(0, EXACT_SHIFT if x.is_reproducible and not _is_weighted(x) else HEADROOM):
        return None
    if not scale.within(0 if _is_weighted(x) else 1 / HEADROOM, HEADROOM):
        return None
    moved = shift.times(scale)
    flushed = _Factor(moved.data, moved.radius + y.dtype.underflow, y.dtype)
    return x * y.operands[1] + flushed.literal()


@rewrite(ROUNDING, "add", after=["add"])
def merge_shifts(y: Instruction) -> Tensor | None:
    """(x + a) + b = x + (a+b), if neither cancels or absorbs the other. After a weighted sum small
    ones may, by as much as that sum's own rounding hides."""
    inner = _applied(y.operands[0], "add")
    outer = inner and _applied(y, "add")
    if inner is None or outer is None:
        return None
    (x, first), second = inner, outer[1]
    a, b, data = np.abs(first.data), np.abs(second.data), first.data + second.data
    total = a + b
    # Terms that were rounded themselves may have been added in another order. Two others cannot.
    # In a candidate the radius tells how unstable its way is.
    inherited = first.radius + second.radius
    radius = inherited + y.dtype.roundoff * np.where(
        (inherited > 0) | _in_candidate(), total, np.abs(data)
    )
    if not total.max() <= y.dtype.highest / HEADROOM:
        return None
    terms = (inherited + y.dtype.roundoff * total - 4 * y.dtype.underflow) / (
        CANCELLATION * y.dtype.roundoff
    )
    smaller = np.minimum(a, b)
    harmless = (terms <= np.abs(data)) & ((smaller == 0) | (smaller >= _ABSORBED * total))
    if np.count_nonzero(harmless) < harmless.size:
        reach = _reach(x)
        if reach is None or not (harmless | (total <= PLAIN)).all():
            return None
        if not (terms <= np.maximum(np.abs(data), reach)).all():
            return None
    return x + _Factor(data, radius, y.dtype).literal()


def _is_weighted(x: Instruction) -> bool:
    if x.name not in _WEIGHTED or not x.operands[1].is_constant:
        return False
    weights = x.operands[1]
    return weights.rank == 2 if x.name == "dot" else x.name == "convolve" or _is_whole(x)


def _is_whole(x: Instruction) -> bool:
    return bool(x.parameters["groups"] == 1)


def _output_axis(x: Instruction) -> int:
    """The axis of the weights that becomes the channels of the result."""
    return 0 if x.name == "convolve" else 1


def _reach(x: Instruction) -> Any:
    """For each channel of a weighted sum, its terms' total size when the operand is 1."""
    if not _is_weighted(x):
        return None
    weights = x.operands[1]
    unscaled = weights.operands[0] if weights.name == "scale" else weights
    numbers = numbers_of(unscaled)
    if numbers is None:
        return None
    others = tuple(axis for axis in range(weights.rank) if axis != _output_axis(x))
    scale = _factor(weights.operands[1]) if weights.name == "scale" else None
    sizes = np.abs(numbers.data)
    if scale is not None:
        sizes = sizes * np.abs(scale.data).astype(sizes.dtype)
    return sizes.sum(others).reshape(-1, *[1] * (0 if x.name == "dot" else x.rank - 2))


def _along(scale: _Factor, rank: int, axis: int, target: int, target_rank: int) -> _Factor | None:
    """A scale that varies along one axis at most, shaped for an axis of the weights."""
    sizes = (1,) * (rank - scale.data.ndim) + scale.data.shape
    if math.prod(sizes) != sizes[axis]:
        return None
    return scale.shaped((sizes[axis], *[1] * (target_rank - 1 - target)))


def _scaled(weights: Instruction, scale: _Factor | None) -> Instruction | None:
    """Weights times a scale, left uncomputed until they are compared."""
    if scale is not None and weights.name == "scale":
        weights, earlier = weights.operands[0], _factor(weights.operands[1])
        scale = earlier and _product(earlier, scale)
    if scale is None or not scale.within(0, HEADROOM):
        return None
    draft = Instruction("scale", (weights.dtype, weights.shape), (weights, scale.literal()))
    draft.is_constant = True
    return draft


@rewrite(ROUNDING, "multiply", after=_WEIGHTED)
def scale_into_weights(y: Instruction) -> Tensor | None:
    """conv(x, w)·s = conv(x, ws), and likewise for a dot, if w is constant and s is a moderate
    constant for each channel."""
    found = _applied(y, "multiply") if _is_weighted(y.operands[0]) else None
    if found is None:
        return None
    x, scale = found
    channels = x.rank - 1 if x.name == "dot" else 1
    operand, weights = x.operands
    scaled = _scaled(weights, _along(scale, x.rank, channels, _output_axis(x), weights.rank))
    return None if scaled is None else again(x, operand, scaled)


@rewrite(ROUNDING, *_WEIGHTED, after=["multiply", "reshape"])
def input_scale_into_weights(y: Instruction) -> Tensor | None:
    """conv(x·s, w) = conv(x, ws), and likewise for a dot, if w is constant and s is a moderate
    constant for each channel."""
    operand = y.operands[0]
    if y.name == "dot" and operand.name == "reshape":
        inner = operand.operands[0]
        operand = inner if equal_sizes(inner.shape[-1:], operand.shape[-1:]) else operand
    found = _applied(operand, "multiply") if _is_weighted(y) else None
    if found is None or not found[1].within(1 / HEADROOM, HEADROOM):
        return None
    (x, scale), weights = found, y.operands[1]
    channels, target = x.rank - 1 if y.name == "dot" else 1, 1 - _output_axis(y)
    if y.name == "convolve" and not _is_whole(y) and scale.data.size > 1:
        if not equal_sizes(weights.shape[:2], (y.parameters["groups"], 1)):
            return None
        target = 0
    scaled = _scaled(weights, _along(scale, x.rank, channels, target, weights.rank))
    return None if scaled is None else again(y, reshape(x, y.operands[0].shape), scaled)


def _moved_in_all(x: Instruction) -> float:
    """How far from the value as it was written its unscaled form may lie."""
    factor = 1.0
    while x.scaled is not None and factor <= HEADROOM:
        x, scale = x.scaled
        size = abs(float(scale.read().data.item()))
        factor *= max(size, 1 / size)
    return factor


@rewrite(ROUNDING, "multiply", *_WEIGHTED)
def hoist_scales(y: Instruction) -> Tensor | None:
    """(a·s)·b = (a·b)·s, and likewise for a dot or a convolution, if s is one number near 1, and
    so are all the scales together that have been moved this far."""
    if y.name == "multiply" and any(x.is_constant for x in y.operands):
        return None
    for index, x in enumerate(y.operands):
        if x.scaled is not None and math.prod(map(_moved_in_all, y.operands)) <= HEADROOM:
            operands = [*y.operands]
            operands[index], scale = x.scaled
            factor = _factor(scale)
            assert factor is not None
            return again(y, *operands) * factor.shaped(()).literal()
    return None


@rewrite(ROUNDING, "multiply", after=["divide"])
def reciprocal_to_divide(y: Instruction) -> Tensor | None:
    """a · (1/√b) = a / √b. A root is never so small that its reciprocal overflows."""
    for a, b in (y.operands, y.operands[::-1]):
        if b.name == "divide" and b.operands[1].name == "sqrt" and not a.is_constant:
            one, root = b.operands
            if is_all(one, 1) and equal_sizes(b.shape, root.shape):
                return a / root
    return None
