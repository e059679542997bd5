"""Where the standard gives a primitive's result no value."""

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np

from onnx_assay.core.dtypes import Data
from onnx_assay.core.primitive import Primitive
from onnx_assay.core.rounding import Summed
from onnx_assay.core.tensor import Array

_VECTOR_WIDTHS = (1, 4, 8, 16)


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


def _lost_on_the_way(x: Data, axes: tuple[int, ...], y: Array) -> Data | bool:
    """Whether a product in range has a run of factors, side by side or in a lane, that is not."""
    if not x.size:
        return False
    rows = np.moveaxis(x, axes, range(-len(axes), 0)).reshape(y.data.size, -1)
    size = np.abs(rows, dtype=np.float64)
    logs = np.log(size, where=np.isfinite(size) & (size > 0), out=np.zeros(size.shape))
    most = least = np.zeros(len(logs))
    for lanes in _VECTOR_WIDTHS:
        padded = np.pad(logs, [(0, 0), (lanes, -logs.shape[1] % lanes)])
        sums = padded.reshape(len(logs), -1, lanes).cumsum(axis=1)
        most = np.maximum(most, (sums - np.minimum.accumulate(sums, 1)).max((1, 2)))
        least = np.minimum(least, (sums - np.maximum.accumulate(sums, 1)).min((1, 2)))
    result, low, high = np.abs(y.data).ravel(), y.dtype.underflow, y.dtype.highest
    is_lost = (most > np.log(high)) & (result <= high) | (least < np.log(low)) & (result >= low)
    return np.asarray(is_lost).reshape(y.data.shape)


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
