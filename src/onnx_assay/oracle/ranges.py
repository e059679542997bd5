"""The range of a function, which no rounding takes a result out of."""

import math
from collections.abc import Sequence

import numpy as np

from onnx_assay.core.dtypes import FLOAT32, Data, DType
from onnx_assay.core.primitive import Primitive
from onnx_assay.core.rounding import Bounds
from onnx_assay.core.tensor import Array, Tensor
from onnx_assay.oracle.policy import OVERSHOOT
from onnx_assay.oracle.tolerance import Tolerance

MOVES = frozenset({"reshape", "transpose", "broadcast", "slice", "take"})


def bounds_of(primitive: Primitive, operands: Sequence[Tensor]) -> Bounds | None:
    """A primitive's own range, or that of an operand which it only moves or scales."""
    if primitive.bounds is not None or not operands:
        return primitive.bounds
    if primitive.name in MOVES:
        return _bounds(operands[0])
    if primitive.name not in ("multiply", "divide") or not operands[0].dtype.is_continuous:
        return None
    x, factor = operands
    if primitive.name == "multiply" and _bounds(x) is None:
        x, factor = factor, x
    bounds = _bounds(x)
    if bounds is None or bounds[0] < 0 or type(factor) is not Array:
        return None
    # Only the sign is kept, since each scaling would add to the overshoot at another bound.
    if (factor.data > 0).all():
        return 0, math.inf
    return (-math.inf, 0) if (factor.data < 0).all() else None


def _bounds(tensor: Tensor) -> Bounds | None:
    return getattr(tensor, "bounds", None)


def beyond(
    bounds: Bounds | None, seen: Data, tolerance: Tolerance, dtype: DType = FLOAT32
) -> list[tuple[Data, float]]:
    """For each end of the range that `seen` passes, the flat places where it does, and that end."""
    # Rounding never changes a sign, so an end at 0 gets no room.
    relative = tolerance.rtol + (
        OVERSHOOT * tolerance.roundoff(dtype) if dtype.is_continuous else 0
    )
    found = []
    for bound, passes, side in zip(bounds or (), (np.less, np.greater), (-1, 1), strict=False):
        if math.isfinite(bound) and seen.size:
            limit = np.float64(bound + side * (relative * abs(bound) + tolerance.atol))
            if passes(
                np.fmin.reduce(seen, None) if side < 0 else np.fmax.reduce(seen, None), limit
            ):
                found.append((np.flatnonzero(passes(seen, limit)), bound))
    return found


def out_of_range(tensor: Array, seen: Data, tolerance: Tolerance) -> tuple[Data, float] | None:
    for places, bound in beyond(_bounds(tensor), seen, tolerance, tensor.dtype):
        # Outside a function's domain there is no range to keep to.
        if len(defined := places[~np.isnan(tensor.data.flat[places])]):
            return defined, bound
    return None
