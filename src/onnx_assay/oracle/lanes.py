"""A tensor with lanes: copies of it that carry the noise of a correct implementation."""

import math
import random
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from onnx_assay.core.dtypes import STRING, Data, DType
from onnx_assay.core.rounding import Bounds
from onnx_assay.core.tensor import Array
from onnx_assay.oracle.policy import MAGNIFIED, Stage

_PERIOD = 131_071  # A prime, so that no row length lines up with it.


class Noisy(Array):
    """The exact value, its lanes, and the error of the step that made it.

    That error is worked out, and drawn into the lanes, only when something needs it. Most tensors
    are replaced by the subject's own before then.
    """

    __slots__ = (
        "_error",
        "biased",
        "bounds",
        "drawn",
        "from_representable",
        "lanes",
        "picked",
        "unordered",
    )

    def __init__(
        self,
        exact: Array,
        lanes: Sequence[Data] = (),
        error: Data | Callable[[], Data] | None = None,
        *,
        biased: bool = False,
        from_representable: bool = False,
        picked: bool = False,
        unordered: int | None = None,
        bounds: Bounds | None = None,
    ) -> None:
        super().__init__(exact.data, exact.dtype)
        self.lanes = lanes  # Empty while they all equal the exact value.
        self._error = error
        self.drawn = error is None
        self.biased = biased  # The error may have one sign in the whole tensor.
        self.from_representable = from_representable
        self.picked = picked  # It follows from a near tie, where a third choice is possible too.
        self.unordered = unordered  # An axis along which any order is right.
        self.bounds = bounds  # The range of the function that made it.

    @property
    def error(self) -> Data | None:
        if callable(self._error):
            self._error = finite_part(self._error())
        return self._error

    @property
    def representable(self) -> bool:
        """Whether each lane is exact in the declared type. They may differ by whole steps."""
        if self.from_representable and self.error is not None:
            # A value that is too small for a lane has an error that is too small for one as well.
            is_held = not self.error.any() and (self.data[stored(self) == 0] == 0).all()
            self.from_representable = bool(is_held)
        return self.from_representable


def is_representable(tensor: Array) -> bool:
    return not isinstance(tensor, Noisy) or tensor.representable


def stored(tensor: Array) -> Data:
    """The exact value in the type of a lane."""
    return tensor.data.astype(tensor.dtype.storage, copy=False)


def finite_part(error: Data) -> Data:
    """An error with 0 for infinity and NaN. Lanes show those, and such an error would hide all."""
    error = np.asarray(error)
    if error.size and not math.isfinite(error.max()):
        return np.where(np.isfinite(error), error, 0)
    return error


def spread(exact: Data, lanes: Sequence[Data], stage: Stage, *, loose: bool = True) -> Data:
    """The root mean square distance of the lanes, in the group where it is largest."""
    groups = [(lanes[: stage.plain], 1.0), (lanes[stage.plain : stage.strict], MAGNIFIED)]
    result = np.zeros(exact.shape)
    for group, gain in [*groups, (lanes[stage.strict :] if loose else (), 1.0)]:
        if len(group):
            gaps = np.abs(np.subtract(group, exact, dtype=np.float64))
            # Scaled first, since the square of a double's error may leave the range.
            scale = np.maximum(gaps.max(axis=0), np.finfo(np.float64).tiny)
            size = scale * np.sqrt(np.square(gaps / scale).mean(axis=0))
            result = np.maximum(result, size / gain)
    return result


def opened(lanes: Sequence[Data], where: Data, dtype: DType) -> list[Data]:
    """Lanes that disagree as much as they can at the elements that may hold anything."""
    extremes: tuple[object, ...] = (dtype.lowest, dtype.highest, 0, 1)
    if dtype.is_float:
        extremes = (np.nan, 0, np.inf, -np.inf)
    elif dtype is STRING:
        extremes = ("", "?", "", "?")
    return [
        np.where(where, np.array(extremes[index % 4], lane.dtype), lane)
        for index, lane in enumerate(lanes)
    ]


@cache
def _normals(biased: bool) -> Data:
    """Of root mean square 1 either way."""
    normals = np.random.default_rng(0).standard_normal(_PERIOD, np.float32)
    return 0.6 * normals + 0.8 if biased else normals


class Noise:
    """Seeded noise, as slices of one pool so that drawing it costs nothing."""

    def __init__(self) -> None:
        self._random = random.Random(0)
        self._pools = {biased: _normals(biased) for biased in (False, True)}

    def normal(self, shape: tuple[int, ...], *, biased: bool = False) -> Data:
        size = math.prod(shape)
        if len(self._pools[biased]) < size + _PERIOD // 2:
            self._pools[biased] = np.tile(_normals(biased), size // _PERIOD + 2)
        start = self._random.randrange(_PERIOD // 2)
        return self._pools[biased][start : start + size].reshape(shape)

    def signs(self, count: int) -> list[float]:
        """One for each lane, in opposite pairs."""
        firsts = [self._random.choice((1.0, -1.0)) for _ in range(count // 2)]
        return [sign for first in firsts for sign in (first, -first)]
