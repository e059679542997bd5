"""One float32 step on one block, and a low estimate of its noise in units of roundoff."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from onnx_assay.core.dtypes import FLOAT32, Data
from onnx_assay.core.errors import NoRuleError
from onnx_assay.core.primitive import Primitive
from onnx_assay.core.rounding import Approximate, Rounded, Summed
from onnx_assay.oracle.allowances import is_whole_sum
from onnx_assay.oracle.policy import MAGNIFIED
from onnx_assay.oracle.ranges import MOVES

Pair: TypeAlias = tuple[Data, Data | None]
"""A value and its noise, which is None while each step so far may have been exact."""

_U = FLOAT32.roundoff


def step(
    primitive: Primitive | None,
    pairs: Sequence[Pair],
    parameters: Mapping[str, Any],
    related: bool,
    least: float = 1,
) -> Pair:
    """Raises NoRuleError on an overflow or a NaN.

    With `related`, the operands' noise may cancel, down to the relative error `least`.
    """
    values = [value for value, _ in pairs]
    try:
        with np.errstate(all="raise", under="ignore"):
            y = np.asarray(primitive.compute(*values, **parameters) if primitive else values[0])
    except FloatingPointError as error:
        raise NoRuleError(str(error)) from None
    if primitive and primitive.undefined and np.any(primitive.undefined(*values, **parameters)):
        raise NoRuleError("the standard leaves it open")
    y = y.astype(np.float32, copy=False)
    noise: Data | None
    with np.errstate(all="ignore"):
        if primitive is None:
            noise = _larger(pairs[0][1], _scaled(y, values[1], values[2]))
        elif isinstance(rounding := primitive.rounding, Summed):
            noise = _of_sum(primitive, rounding, pairs, parameters, y, related)
        else:
            noise = _carried(primitive, pairs, parameters, y, related)
            if isinstance(rounding, Approximate):
                relative = rounding.relative
                factor = relative(*values, **parameters) if callable(relative) else relative
                noise = _larger(noise, _scaled(y, factor, rounding.absolute))
                if np.isnan(noise.max()):  # As at a mask of minus infinity, where `exp` is exact.
                    noise = np.fmax(noise, 0)
            elif isinstance(rounding, Rounded) and noise is not None:
                noise = _larger(noise, _scaled(y, least, 0))
    return y, noise if noise is None or noise.shape == y.shape else np.broadcast_to(noise, y.shape)


def _larger(noise: Data | None, own: Data) -> Data:
    return own if noise is None else np.asarray(np.fmax(noise, own))


def _scaled(y: Data, relative: Data | float, absolute: Data | float) -> Data:
    floor = np.abs(np.asarray(absolute, np.float32))
    if np.ndim(relative) == 0 and not relative:
        return floor
    is_one = isinstance(relative, int) and relative == 1
    noise = np.abs(y if is_one else y * np.asarray(relative, np.float32))
    return np.asarray(noise + floor if floor.any() else noise)


def _carried(
    primitive: Primitive,
    pairs: Sequence[Pair],
    parameters: Mapping[str, Any],
    y: Data,
    related: bool,
) -> Data | None:
    """What the operands' noise does to the result."""
    values, noises = zip(*pairs, strict=True)
    name, terms = primitive.name, [noise for noise in noises if noise is not None]
    if not terms:
        return None
    if name in MOVES:
        return np.asarray(primitive.compute(noises[0], *values[1:], **parameters))
    if name in ("multiply", "divide"):
        slopes = values[::-1] if name == "multiply" else (None, y)
        terms = [
            noise if slope is None else np.abs(noise * slope)
            for noise, slope in zip(noises, slopes, strict=True)
            if noise is not None
        ]
    elif name not in ("add", "subtract"):
        if len(terms) > 1 and isinstance(primitive.rounding, Approximate):
            return None
        moved = [x if noise is None else x + noise * (MAGNIFIED * _U) for x, noise in pairs]
        gap = np.abs(primitive.compute(*moved, **parameters) - y)
        return np.asarray(gap / (MAGNIFIED * _U), np.float32)
    if len(terms) == 2:
        terms = [np.abs(terms[0] - terms[1]) if related else np.maximum(*terms)]
    return np.asarray(terms[0] / np.abs(values[1]) if name == "divide" else terms[0])


def sum_gain(count: int) -> float:
    """The variance of a sum's rounding, over that of one rounding at its size."""
    return 1 + count / 16


def _of_sum(
    primitive: Primitive,
    rounding: Summed,
    pairs: Sequence[Pair],
    parameters: Mapping[str, Any],
    y: Data,
    related: bool,
) -> Data | None:
    """As `allowances.summed`. One operand's noise joins its squares, which costs no third sum."""
    values = [value for value, _ in pairs]
    count = rounding.count(*values, **parameters)
    gain, noisy = sum_gain(count), [i for i, (_, noise) in enumerate(pairs) if noise is not None]
    if rounding.squares:
        total = rounding.squares(*values, **parameters)
    elif is_whole_sum(values, count, FLOAT32):
        return None
    else:
        squares = [np.square(x) if x.dtype.kind == "f" else x for x in values]
        if noisy and not related:
            squares[noisy[0]] += np.square(pairs[noisy[0]][1]) / gain  # type: ignore[arg-type]
        total = primitive.compute(*squares, **parameters)
    noise = np.asarray(total + np.square(y), np.float32)
    noise *= gain
    return np.sqrt(noise, out=noise)


def scores(value: Data, noise: Data | None, seen: Data) -> tuple[Data, Data]:
    """Each element's score, and the noise that it was held to."""
    with np.errstate(all="ignore"):
        noise = np.asarray(np.abs(value) if noise is None else np.fmax(noise, np.abs(value)))
        gap = np.asarray(seen - value)
        if not np.isfinite(noise.max()):  # Only the very same value passes there.
            noise, gap = np.where(np.isfinite(noise), noise, 0), np.where(seen == value, 0, gap)
        noise += FLOAT32.underflow / _U
        np.abs(gap, out=gap)
        gap /= noise
        gap /= _U
    return gap, noise
