"""Where the standard gives a primitive's result no value."""

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np

from onnx_assay.core.dtypes import Data
from onnx_assay.core.primitive import Primitive
from onnx_assay.core.rounding import Summed
from onnx_assay.core.tensor import Array


def open_elements(
    primitive: Primitive, operands: Sequence[Array], parameters: Mapping[str, Any], y: Array
) -> Data | None:
    """A mask that broadcasts to the result, or None where every element is defined."""
    masks = []
    arrays = [operand.data for operand in operands]
    if primitive.undefined is not None:
        masks.append(primitive.undefined(*arrays, **parameters))
    # Sizes wrap alike everywhere, and there are too many of them to look at each.
    if primitive.overflows and y.dtype.is_integer and not y.settled and y.data.size:
        masks.append(_overflowed(primitive, arrays, parameters, y))
    if primitive.name == "reduce_product" and y.dtype.is_float:
        masks.append(_lost_on_the_way(arrays[0], parameters["axes"], y))
    if primitive.silent_on_nan:
        masks.append(_from_nan(primitive, arrays, parameters, y))
    masks = [mask for mask in masks if mask is not False and np.any(mask)]
    return np.asarray(reduce(np.logical_or, masks)) if masks and y.data.size else None


def _overflowed(
    primitive: Primitive, arrays: list[Data], parameters: Mapping[str, Any], y: Array
) -> Data | bool:
    if isinstance(primitive.rounding, Summed) and y.dtype.lowest:
        bound = primitive.rounding.count(*arrays, **parameters)
        for x in arrays:
            bound *= max(1, int(x.max(initial=0)), -int(x.min(initial=0)))
        if bound <= y.dtype.highest:
            return False
    wide = [x.astype(np.float64) if x.dtype == y.data.dtype else x for x in arrays]
    distance = np.abs(primitive.compute(*wide, **parameters) - y.data)
    return np.asarray(~(distance < 2.0 ** (y.dtype.bits - 1)))


def _lost_on_the_way(x: Data, axes: tuple[int, ...], y: Array) -> Data:
    """Whether a product leaves its type's range in some orders of its factors, and not in all."""
    size, result = np.abs(x, dtype=np.float64), np.abs(y.data)
    with np.errstate(all="ignore"):
        most = np.prod(size, axes, keepdims=True, where=np.isfinite(size) & (size > 1))
        least = np.prod(size, axes, keepdims=True, where=(size > 0) & (size < 1))
    overflows, underflows = most > y.dtype.highest, least < y.dtype.underflow
    return np.asarray(
        overflows & (result <= y.dtype.highest) | underflows & (result >= y.dtype.underflow)
    )


def _from_nan(
    primitive: Primitive, arrays: list[Data], parameters: Mapping[str, Any], y: Array
) -> Data | bool:
    floats = [x for x in arrays if x.dtype.kind == "f" and x.size and np.isnan(x.max())]
    if not floats:
        return False
    if primitive.elementwise:
        return np.asarray(reduce(np.logical_or, map(np.isnan, floats)))
    if y.dtype.is_float:
        return np.asarray(np.isnan(y.data))
    return np.asarray(np.isnan(floats[0]).any(parameters.get("axis"), keepdims=True))
