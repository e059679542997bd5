"""Folding constants with an error radius, and telling whether two are equal up to rounding."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, cast

import numpy as np

from onnx_assay.core.dtypes import FLOAT64, Data, DType
from onnx_assay.core.errors import LimitError
from onnx_assay.core.instructions import Instruction, Literal, Numbers
from onnx_assay.core.primitive import Primitive, compute
from onnx_assay.core.rounding import Approximate, Exact, Rounded, Step, Summed
from onnx_assay.core.tensor import Array

SMALL = 2**13
"""Elements. A larger constant is not folded until it has to be compared."""
HEADROOM = 2.0**16
"""By how much a rewrite may move an intermediate value towards overflow or underflow."""
CANCELLATION = 2.0**10
"""The widest radius, in units of roundoff."""
_NODE_RADIUS = 4  # In units of roundoff.

MOVES = frozenset({"reshape", "transpose", "broadcast", "slice", "concat", "take", "pad"})
_VIEWS = frozenset({"reshape", "transpose", "slice"})
_LARGEST = 2**25  # Elements that one fold may compute.
_CHUNK = 2**15


def count(item: Instruction) -> int:
    """The number of elements of a constant."""
    return math.prod(cast("tuple[int, ...]", item.shape))


def numbers_of(item: Instruction) -> Numbers | None:
    """The elements of a constant, or None where they are undefined or too many."""
    if isinstance(item, Literal):
        return item.read()
    if count(item) > _LARGEST and item.name not in _VIEWS:
        return None
    operands = [numbers_of(operand) for operand in item.operands]
    known = [operand for operand in operands if operand is not None]
    if len(known) < len(operands):
        return None
    if item.primitive is None:
        return _scaled_weights(known[0], known[1], item.dtype)
    dtypes = [operand.dtype for operand in item.operands]
    return fold(item.primitive, known, dtypes, item.parameters, item.dtype)


def fold(
    primitive: Primitive,
    operands: Sequence[Numbers],
    dtypes: Sequence[DType],
    parameters: Mapping[str, Any],
    dtype: DType,
) -> Numbers | None:
    """What the exact reading gives, unless correct kernels could give something far from it."""
    if primitive.name in MOVES:
        return _moved(primitive, operands, parameters)
    if any(operand.data.size > _LARGEST for operand in operands):
        return None
    arrays = [
        Array(_computable(operand.data, kind), kind, operand.settled)
        for operand, kind in zip(operands, dtypes, strict=True)
    ]
    try:
        result = compute(primitive, arrays, parameters)
    except LimitError:
        return None
    plain = [array.data for array in arrays]
    if _is_open(primitive, plain, parameters, result):
        return None
    rounding = primitive.rounding
    jumps = isinstance(rounding, Step) or not dtype.is_float or primitive.name == "narrow"
    if jumps and all(operand.settled for operand in operands):
        return Numbers(result.data)
    if isinstance(rounding, Exact) and all(operand.radius is None for operand in operands):
        return Numbers(result.data)
    wide = [data.astype(np.float64) if data.dtype.kind == "f" else data for data in plain]
    exact = np.asarray(primitive.compute(*wide, **parameters))
    radius = np.zeros(exact.shape)
    for index, operand in enumerate(operands):
        if operand.radius is not None:
            for direction in (1, -1) if jumps else (1,):
                moved = [
                    *wide[:index],
                    wide[index] + direction * operand.radius,
                    *wide[index + 1 :],
                ]
                other = np.asarray(primitive.compute(*moved, **parameters))
                if jumps and not np.array_equal(other, exact):
                    return None
                radius = radius if jumps else radius + np.abs(other - exact)
    if jumps:
        return Numbers(result.data)
    size = np.abs(exact)
    if not isinstance(rounding, Rounded) or not _is_held(exact, dtype):
        radius = radius + dtype.roundoff * _own_error(primitive, wide, parameters, size)
    return _bounded(result, size, radius, all(np.isfinite(data).all() for data in wide))


def _bounded(result: Array, size: Data, radius: Data, from_finite: bool) -> Numbers | None:
    dtype = result.dtype
    if from_finite and not (size <= dtype.highest).all():
        return None
    radius = np.where(np.isfinite(size), radius, 0)
    widest = size * dtype.roundoff * (CANCELLATION if dtype.bits >= 32 else 4)
    if not radius.any():
        return Numbers(result.data)
    if result.settled:  # The value is certain, and a cancellation must not make it match more.
        return Numbers(result.data, np.asarray(np.fmin(radius, np.nan_to_num(widest))))
    normal = dtype.underflow if dtype.bits >= 32 else dtype.underflow / dtype.roundoff
    if not (radius <= np.nan_to_num(widest)).all() or ((size > 0) & (size < normal)).any():
        return None
    return Numbers(result.data, radius, settled=False)


def _computable(data: Data, dtype: DType) -> Data:
    return data if data.dtype == np.float64 else data.astype(dtype.storage, copy=False)


def _is_held(exact: Data, dtype: DType) -> bool:
    return dtype is not FLOAT64 and np.array_equal(exact.astype(dtype.numpy), exact)


def _moved(
    primitive: Primitive, operands: Sequence[Numbers], parameters: Mapping[str, Any]
) -> Numbers:
    data = [operand.data for operand in operands]
    if primitive.name in ("concat", "pad") and len({item.dtype for item in data}) > 1:
        kind = np.float64 if any(item.dtype.kind == "f" for item in data) else np.int64
        data = [item.astype(kind) for item in data]
    result = np.asarray(primitive.compute(*data, **parameters))
    if all(operand.radius is None for operand in operands):
        return Numbers(result)
    radii = [np.zeros(item.data.shape) if item.radius is None else item.radius for item in operands]
    if primitive.name == "take":
        radii[1] = data[1]
    radius = np.asarray(primitive.compute(*radii, **parameters))
    return Numbers(result, radius, all(operand.settled for operand in operands))


def _is_open(
    primitive: Primitive, arrays: list[Data], parameters: Mapping[str, Any], result: Array
) -> bool:
    """Whether the standard leaves any element of the result open."""
    if primitive.undefined and np.any(primitive.undefined(*arrays, **parameters)):
        return True
    if primitive.silent_on_nan and any(x.dtype.kind == "f" and np.isnan(x).any() for x in arrays):
        return True
    if primitive.overflows and result.dtype.is_integer:
        exact = primitive.compute(*(x.astype(np.float64) for x in arrays), **parameters)
        wrapped = np.abs(exact - result.data) >= 2.0 ** (result.dtype.bits - 1)
        outside = (exact < result.dtype.lowest) | (exact > result.dtype.highest)
        return bool(np.any(wrapped | outside))
    return False


def _own_error(
    primitive: Primitive, arrays: list[Data], parameters: Mapping[str, Any], size: Data
) -> Any:
    """In units of roundoff."""
    rounding = primitive.rounding
    if isinstance(rounding, Approximate):
        relative = rounding.relative
        factor = relative(*arrays, **parameters) if callable(relative) else relative
        return np.nan_to_num(factor * size) + np.minimum(rounding.absolute, 16 * size)
    if isinstance(rounding, Summed) and rounding.squares:
        count = rounding.count(*arrays, **parameters)
        return 2 * np.sqrt(count * rounding.squares(*arrays, **parameters))
    if isinstance(rounding, Summed):
        sizes = [np.abs(x) if x.dtype.kind == "f" else x for x in arrays]
        return 2 * np.asarray(primitive.compute(*sizes, **parameters))
    return size if isinstance(rounding, Rounded) else 0


def _scaled_weights(weights: Numbers, scale: Numbers, dtype: DType) -> Numbers | None:
    """Weights with a scale that a rewrite has moved into them."""
    data = weights.data * scale.data.astype(np.float64)
    size, unscaled = np.abs(data), np.abs(weights.data)
    if not unscaled.max(initial=0) <= HEADROOM:
        return None
    relative: Any = 2 * dtype.roundoff
    if scale.radius is not None:
        relative = relative + scale.radius / np.maximum(np.abs(scale.data), dtype.underflow)
    radius = size * relative
    if weights.radius is not None:
        radius += weights.radius * np.abs(scale.data)
    # A kernel may flush a weight that is subnormal already. One that only becomes so is lost.
    radius[(unscaled < dtype.underflow) & (unscaled > 0)] += dtype.underflow
    return Numbers(data, radius, settled=False)


def is_huge(data: Data, dtype: DType) -> bool:
    """Whether a moderate scale could make an element overflow."""
    if not dtype.is_float or dtype.bits < 32 or not data.size:
        return False
    largest = abs(data.item()) if data.size == 1 else np.abs(data).max()
    return bool(largest > dtype.highest / HEADROOM**2)


def as_node_result(numbers: Numbers, dtype: DType) -> Numbers:
    """IEEE 754 fixes what a node makes of certain constants, however much the nodes cancel.

    Only a tool that folds in a wider type lands elsewhere, and it may do so by a few roundings.
    """
    if numbers.radius is None or not numbers.settled:
        return numbers
    narrow = np.nan_to_num(np.abs(numbers.data) * (_NODE_RADIUS * dtype.roundoff))
    wider = (numbers.radius > narrow).any()
    return (
        numbers._replace(radius=np.asarray(np.fmin(numbers.radius, narrow))) if wider else numbers
    )


def identical(first: Data, second: Data) -> bool:
    """Whether two stored tensors of one type and shape have the same bits."""
    if first is second:
        return True
    if first.dtype == object:
        return bool(np.array_equal(first, second))
    a, b = (data.reshape(-1).view(np.uint8) for data in (first, second))
    if len(a) != len(b):
        return False
    if not len(a) % 8:
        a, b = a.view(np.uint64), b.view(np.uint64)
    return all(np.array_equal(a[at : at + _CHUNK], b[at : at + _CHUNK]) for at in _starts(a))


def _starts(data: Data) -> range:
    return range(0, len(data), _CHUNK)


def alike(
    original: Instruction, candidate: Instruction, *, exactly: bool, summed: bool = False
) -> bool:
    """Whether two constants that broadcast together are equal, `exactly` or up to rounding.

    The original sets the allowance. In a `summed` constant, the sign of a zero does not count.
    """
    if original is candidate:
        return True
    first, second = numbers_of(original), numbers_of(candidate)
    if first is None or second is None:
        return False
    dtype = original.dtype
    if not dtype.is_float:
        chunks = _chunks([first.data, second.data], dtype.storage)
        return all(np.array_equal(a, b) for a, b in chunks)
    if exactly and not (first.settled and second.settled):
        return False
    radii = [np.zeros(()) if exactly or x.radius is None else x.radius for x in (first, second)]
    for a, b, own, other in _chunks([first.data, second.data, *radii], np.dtype(np.float64)):
        allowance = 2 * own
        if second.radius is not None:
            usual = 16 * dtype.roundoff * np.abs(a) if dtype.bits >= 32 else dtype.roundoff * abs(a)
            if not second.settled and (other > 4 * own + usual).any():
                return False  # The candidate gets there by a far less stable way.
            allowance += 2 * np.fmin(other, usual)
        near = np.abs(a - b) <= allowance
        if not (near.all() or (near | (a == b) | (np.isnan(a) & np.isnan(b))).all()):
            return False
        if not summed and ((np.signbit(a) != np.signbit(b)) & ~np.isnan(a)).any():
            return False
    return True


def _chunks(arrays: list[Data], dtype: np.dtype[Any]) -> Iterator[Any]:
    """The arrays, broadcast together, a piece at a time so that none is widened whole."""
    if all(array.size <= _CHUNK and array.shape in (arrays[0].shape, ()) for array in arrays):
        yield [array.astype(dtype, copy=False) for array in arrays]
        return
    arrays = list(np.broadcast_arrays(*(np.atleast_1d(array) for array in arrays)))
    rows = len(arrays[0])
    if rows == 1 and arrays[0].ndim > 1:
        yield from _chunks([array[0] for array in arrays], dtype)
        return
    stride = max(1, _CHUNK * rows // max(1, arrays[0].size))
    for start in range(0, rows, stride):
        yield [array[start : start + stride].astype(dtype, copy=False) for array in arrays]
