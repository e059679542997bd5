"""The range of a function, which no rounding takes a result out of."""

import math
from collections.abc import Sequence

import numpy as np

from onnx_assay.core.dtypes import Data
from onnx_assay.core.primitive import Primitive
from onnx_assay.core.rounding import Bounds
from onnx_assay.core.tensor import Array
from onnx_assay.oracle.lanes import Noisy
from onnx_assay.oracle.tolerance import Tolerance

# In units of roundoff, relative to the bound. A rational approximation that saturates at 1 rounds
# its two polynomials and their quotient. Rounding never changes a sign, so 0 gets no such room.
_OVERSHOOT = 8
_MOVES = frozenset({"reshape", "transpose", "broadcast", "slice", "take"})


def bounds_of(primitive: Primitive, operands: Sequence[Array]) -> Bounds | None:
    """A primitive's own range, or that of an operand which it only moves or scales."""
    if primitive.bounds is not None or not operands:
        return primitive.bounds
    if primitive.name in _MOVES:
        return _bounds(operands[0])
    if primitive.name not in ("multiply", "divide") or not operands[0].dtype.is_continuous:
        return None
    x, factor = operands
    if primitive.name == "multiply" and _bounds(x) is None:
        x, factor = factor, x
    bounds = _bounds(x)
    if bounds is None or bounds[0] < 0 or isinstance(factor, Noisy):
        return None
    # Only the sign is kept, since each scaling would add to the overshoot at another bound.
    if (factor.data > 0).all():
        return 0, math.inf
    return (-math.inf, 0) if (factor.data < 0).all() else None


def _bounds(tensor: Array) -> Bounds | None:
    return tensor.bounds if isinstance(tensor, Noisy) else None


def out_of_range(tensor: Array, seen: Data, tolerance: Tolerance) -> tuple[Data, float] | None:
    """The flat places at which `seen` lies beyond one end of the tensor's range, and that end."""
    bounds = _bounds(tensor)
    if bounds is None:
        return None
    relative = tolerance.rtol
    if tensor.dtype.is_continuous:
        relative += _OVERSHOOT * tolerance.roundoff(tensor.dtype)
    for bound, beyond, side in zip(bounds, (np.less, np.greater), (-1, 1), strict=True):
        if math.isfinite(bound):
            limit = np.float64(bound + side * (relative * abs(bound) + tolerance.atol))
            places = np.flatnonzero(beyond(seen, limit))
            # Outside a function's domain there is no range to keep to.
            places = places[~np.isnan(tensor.data.flat[places])]
            if len(places):
                return places, bound
    return None
