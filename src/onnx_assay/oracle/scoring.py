"""How many standard deviations some elements of a tensor lie from what a subject gave."""

import math
from dataclasses import dataclass

import numpy as np

from onnx_assay.core.dtypes import BOOL, Data, DType
from onnx_assay.core.tensor import Array
from onnx_assay.oracle.lanes import Noisy, spread
from onnx_assay.oracle.policy import JUMP, THOROUGH, UNRELATED, Stage
from onnx_assay.oracle.tolerance import Tolerance

_NEIGHBOURS = np.arange(-4, 5)


@dataclass(frozen=True)
class Elements:
    """What the oracle holds of some elements, as flat arrays."""

    exact: Data
    sigma: Data
    """For a type that only stores steps, the width of the range that the lanes span."""
    open: Data
    """Any value is right."""
    lanes: Data


def _at(data: Data, shape: tuple[int, ...], places: Data) -> Data:
    if data.shape == shape and data.flags.c_contiguous:
        return data.reshape(-1)[places]
    return np.broadcast_to(data, shape)[np.unravel_index(places, shape) if shape else ...].ravel()


def elements_of(tensor: Array, places: Data, stage: Stage, tolerance: Tolerance) -> Elements:
    shape, dtype = tensor.data.shape, tensor.dtype
    exact = _at(tensor.data, shape, places)
    noisy = tensor if isinstance(tensor, Noisy) else None
    lanes = np.array([_at(lane, shape, places) for lane in getattr(noisy, "lanes", ())])
    picked = noisy is not None and noisy.picked
    if not dtype.is_continuous:
        return _stepped(tensor, exact, lanes, picked)
    exact = exact.astype(np.float64)
    size, highest = np.abs(exact), tolerance.highest(dtype)
    floor = tolerance.roundoff(dtype) * size + tolerance.underflow(dtype)
    sigma, unbounded = np.zeros(exact.shape), np.isfinite(exact) & (size > highest)
    if len(lanes):
        lanes = np.where(np.isinf(exact) & (np.abs(lanes) > highest), lanes * np.inf, lanes)
        alike = (lanes == exact) | (np.isnan(lanes) & np.isnan(exact))
        unbounded |= ~(alike | (np.isfinite(lanes) & np.isfinite(exact))).all(axis=0)
        sigma = spread(exact, list(lanes), stage)
        if picked:
            unbounded |= sigma > JUMP * floor
    if noisy is not None and noisy.error is not None:
        error = _at(noisy.error, shape, places)
        sigma = np.maximum(sigma, error) if noisy.drawn else np.hypot(sigma, error)
    sigma = np.where(np.isfinite(exact) & ~unbounded, np.maximum(sigma, floor), 0)
    return Elements(exact, sigma, unbounded, lanes)


def allowed_errors(tensor: Array, stage: Stage, tolerance: Tolerance) -> Data:
    """How far each element may be off. Infinity allows any value."""
    if getattr(tensor, "unordered", None) is not None:
        return np.full(tensor.data.shape, np.inf)
    with np.errstate(all="ignore"):
        found = elements_of(tensor, np.arange(tensor.data.size), stage, tolerance)
        allowed = found.sigma * (stage.threshold if tensor.dtype.is_continuous else 2)
        if tensor.dtype.is_float or tensor.dtype.is_integer:
            size = np.nan_to_num(np.abs(found.exact.astype(np.float64)), posinf=0)
            allowed = allowed + tolerance.atol + tolerance.rtol * size
    return np.where(found.open, np.inf, allowed).reshape(tensor.data.shape)


def _stepped(tensor: Array, exact: Data, lanes: Data, picked: bool) -> Elements:
    dtype, nothing = tensor.dtype, np.zeros(exact.shape)
    if not len(lanes):
        return Elements(exact, nothing, nothing > 0, lanes)
    disagree = np.asarray(unequal(lanes, exact).any(axis=0))
    if picked or dtype is BOOL or not (dtype.is_integer or dtype.is_float):
        return Elements(exact, np.where(disagree, np.inf, 0), disagree, lanes)
    values = np.concatenate([lanes, exact[None]]).astype(np.float64)
    width = np.where(disagree, np.maximum(np.ptp(values, axis=0), dtype.is_integer), 0)
    unbounded = ~(width < dtype.highest - dtype.lowest)
    return Elements(exact, np.where(unbounded, 0, width), unbounded, lanes)


def unequal(a: Data, b: Data) -> Data:
    differ = np.asarray(a != b)
    return np.asarray(differ & ~(np.isnan(a) & np.isnan(b))) if a.dtype.kind in "fc" else differ


def scores(
    tensor: Array, seen: Data, places: Data, stage: Stage, tolerance: Tolerance
) -> tuple[Data, Elements]:
    """The score of each place. One that is open scores 0."""
    found = elements_of(tensor, places, stage, tolerance)
    seen, dtype = _at(seen, seen.shape, places), tensor.dtype
    wrong = unequal(seen, found.exact) & ~found.open
    if not (dtype.is_float or dtype.is_integer):
        return np.where(wrong, np.inf, 0), found
    exact = found.exact.astype(np.float64)
    # Two large integers may be one float, and still differ.
    distance = np.maximum(np.abs(seen - exact), dtype.is_integer)
    distance -= tolerance.atol + tolerance.rtol * np.abs(np.where(np.isfinite(exact), exact, 0))
    if not dtype.is_continuous:
        # The lanes' own range, and as much again.
        return np.where(wrong & ~(distance <= 2 * found.sigma), np.inf, 0), found
    # A result within noise of the largest value may overflow.
    edge = np.isinf(seen) & (np.sign(seen) == np.sign(exact))
    distance = np.where(edge, tolerance.highest(dtype) - np.abs(exact), distance)
    score = np.where(wrong & ~(distance <= 0), distance / found.sigma, 0)
    score[np.isnan(score)] = np.inf
    if not stage.thorough:
        again = np.flatnonzero(np.isfinite(score) & (score > stage.threshold))
        # Pooling raises sigma by a bounded factor, so it cannot save a far higher score.
        most = UNRELATED / tolerance.roundoff(dtype)
        if len(again) and score.max() < stage.threshold * most:
            sigma = found.sigma[again]
            score[again] *= sigma / _pooled(tensor, places[again], sigma, stage, tolerance)
    return score, found


def _pooled(tensor: Array, places: Data, sigma: Data, stage: Stage, tolerance: Tolerance) -> Data:
    """Four lanes are a poor sample, so raise sigma to the root mean square of its neighbours."""
    around = np.clip(places + _NEIGHBOURS[:, None], 0, tensor.data.size - 1)
    needed, back = np.unique(around, return_inverse=True)
    ratios = elements_of(tensor, needed, stage, tolerance).sigma[back.reshape(around.shape)] / sigma
    ratios = np.where(ratios < UNRELATED / tolerance.roundoff(tensor.dtype), ratios, 1)
    return np.asarray(sigma * np.maximum(1, np.sqrt(np.square(ratios).mean(axis=0))))


def stride_over(size: int, least: int) -> int:
    """For a sample. A stride that is prime to the size wanders over every axis."""
    return next(step for step in range(least, least + size + 1) if math.gcd(step, size or 1) == 1)


def resolution_of(found: Elements, dtype: DType, tolerance: Tolerance) -> float | None:
    """The smallest relative defect that would show. None where the values cannot show one."""
    judged = ~found.open | (found.sigma > 0)
    if not judged.any():
        return np.inf if len(judged) else None
    exact, sigma = found.exact[judged], found.sigma[judged]
    if not dtype.is_continuous:
        if not sigma.any():
            return 0.0
        numeric = exact.dtype.kind in "iuf"
        size = root_mean_square(exact.astype(np.float64)) if numeric else 0.0
        return float(np.minimum(sigma / max(size, 1e-300), 1).mean())
    finite = np.isfinite(exact)
    size, noise = root_mean_square(exact[finite]), root_mean_square(sigma[finite])
    if size:
        return THOROUGH.threshold * noise / size
    # Zeros that no lane leaves are right, and tell nothing of how other values would fare.
    return None if noise <= 2 * tolerance.underflow(dtype) else np.inf


def root_mean_square(values: Data) -> float:
    scale = float(np.abs(values).max(initial=0))
    return scale * float(np.sqrt(np.square(values / scale).mean())) if scale else 0.0
