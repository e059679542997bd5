"""Finding where a margin changes its sign along a line, in every element at once."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from onnx_assay.core.dtypes import Data, DType

Margin: TypeAlias = Callable[[Data], Data | None]
"""From positions to as many margins. None where there is no answer, or no more time."""

_MOST_STEPS = 140  # Halving a double's range takes 64, and every second step halves.
_CLIMBS = 40


def crossings(margin: Margin, grid: Sequence[float], values: Data, dtype: DType) -> list[Data]:
    """Positions around the first change of sign: well past it, just past it, at it and before it.

    `values` holds the margins at each position of the grid, with NaN where there is none.
    """
    signs, points = np.sign(values), np.asarray(grid, np.float64)
    changes = signs[:-1] * signs[1:] <= 0
    changes &= signs[:-1] != signs[1:]
    if not changes.any():
        return []
    nearest = np.argsort(np.minimum(np.abs(points[:-1]), np.abs(points[1:])), kind="stable")
    first = nearest[changes[nearest].argmax(axis=0)]
    found = changes.any(axis=0)
    low, high = points[first], np.where(found, points[first + 1], points[first])
    below, above = (np.take_along_axis(values, np.asarray(first + k)[None], 0)[0] for k in (0, 1))
    ends = [low, high]
    for step in range(_MOST_STEPS):
        inner, outer = _next(low, dtype, 1), _next(high, dtype, -1)
        if not (inner < high).any():
            break
        secant = low - below * (high - low) / (above - below)
        halfway = _halfway(low, high, dtype)
        guess = np.where(np.isfinite(secant) & (step % 2 == 0), _held(secant, dtype), halfway)
        guess = np.where(inner < high, np.clip(guess, inner, outer), low)
        if (at := margin(guess)) is None:
            return ends
        stays = np.sign(at) == np.sign(below)
        low, below = np.where(stays, guess, low), np.where(stays, at, below)
        high, above = np.where(stays, high, guess), np.where(stays, above, at)
    return [*ends, low, high, _next(high, dtype, 1), _next(low, dtype, -1)]


def dip(margin: Margin, grid: Sequence[float], values: Data, dtype: DType) -> list[Data]:
    """A position at which a margin reaches 0, though it has one sign on the whole grid."""
    sign = np.sign(np.nansum(values))
    distances = np.where(np.isnan(values), np.inf, values * sign)
    best = int(distances.argmin())
    if not 0 < best < len(grid) - 1 or not distances[best] < distances[[best - 1, best + 1]].min():
        return []
    low, middle, high, least = grid[best - 1], grid[best], grid[best + 1], distances[best]
    for _ in range(_CLIMBS):
        wider = low if middle - low > high - middle else high
        guess = float(_held(np.asarray(middle + 0.382 * (wider - middle)), dtype))
        if guess in (low, middle, high) or (at := margin(np.asarray(guess))) is None:
            break
        if at * sign <= 0:
            return [np.asarray(guess)]
        if at * sign < least:
            low, high = (low, middle) if guess < middle else (middle, high)
            middle, least = guess, at * sign
        else:
            low, high = (guess, high) if guess < middle else (low, guess)
    return []


def _held(x: Data, dtype: DType) -> Data:
    return np.asarray(x.astype(dtype.numpy).astype(np.float64) if dtype.is_float else np.rint(x))


def _next(x: Data, dtype: DType, direction: int) -> Data:
    if not dtype.is_float:
        return np.asarray(x + direction)
    towards = np.array(direction * np.inf, dtype.numpy)
    nearest = np.nextafter(np.asarray(x).astype(dtype.numpy), towards).astype(np.float64)
    # A kernel may flush a subnormal, so none tells anything.
    tiny = 4 * dtype.underflow
    lost = (nearest != 0) & (np.abs(nearest) < tiny)
    return np.asarray(np.where(lost, (x == 0) * direction * tiny, nearest))


def _halfway(low: Data, high: Data, dtype: DType) -> Data:
    """In the exponent where the ends are far apart, since they never lie on both sides of 0."""
    small, large = np.minimum(np.abs(low), np.abs(high)), np.maximum(np.abs(low), np.abs(high))
    small = np.maximum(small, dtype.underflow if dtype.is_float else 1)
    by_exponent = np.sign(low + high) * np.sqrt(small) * np.sqrt(large)
    return _held(np.where(large > 4 * small, by_exponent, low / 2 + high / 2), dtype)
