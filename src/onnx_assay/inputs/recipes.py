"""Values for one tensor. Each recipe is after another kind of defect."""

import math
from dataclasses import dataclass
from enum import Enum, IntEnum

import numpy as np
from numpy.random import Generator

from onnx_assay.core.dtypes import BOOL, STRING, Data, DType, Kind
from onnx_assay.inputs.roles import Role, Use

_WORDS = ("the", "Quick", "fox", "a b", "", "12", "-0.5", "naïve", "DOG")


class Recipe(Enum):
    RANDOM = "random values"
    STRUCTURED = "structured values"
    TIES = "ties and zeros"
    ZERO_ROW = "a row of zeros"
    LARGE = "large values"
    SMALL = "small values"
    POSITIVE = "positive values"
    NEGATIVE = "negative values"
    EXTREME = "extreme values"
    SPECIAL = "NaN and infinity"


class Tame(IntEnum):
    """How far values hold back, for a model that is only defined on some."""

    NOT = 0
    NO_ZEROS = 1
    POSITIVE = 2
    BELOW_ONE = 3
    ONES = 4


@dataclass(frozen=True)
class Order:
    """All that decides one input's values, but for its shape."""

    use: Use
    bound: int | None = None
    """Of the table that it indexes."""
    range: tuple[float, float] | None = None
    sizes: tuple[int, ...] = ()
    """The sizes of the other inputs, which lengths and shapes are made from."""


def tensor(
    dtype: DType, shape: tuple[int, ...], order: Order, recipe: Recipe, tame: Tame, rng: Generator
) -> Data:
    role = order.use.role
    if 0 in shape:  # Its other axes may be of any length.
        return np.empty(shape, dtype.numpy)
    if dtype is STRING:
        known = [mark for mark in order.use.landmarks if isinstance(mark, str)]
        words = ["1", "2", "-3"] if tame else [*known, *(_WORDS[:1] if known else _WORDS)]
        return np.array(np.array(words, object)[rng.integers(len(words), size=shape)], object)
    if order.range is not None:
        values = _within(dtype, shape, order.range, recipe, rng)
    elif role is Role.MASK:
        values = _mask(shape, recipe, tame, rng)
    elif dtype is BOOL:
        values = _bools(shape, recipe, rng)
    elif role is Role.STEERING:
        values = _steering(dtype, shape, order, tame, rng)
    elif role is Role.LENGTH:
        longest = max(order.sizes, default=4)
        values = rng.integers(1, longest + 1, shape)
        values.flat[:1] = longest
    elif order.bound is not None or role is Role.INDEX:
        values = _indices(shape, min(order.bound or 2, int(dtype.highest) + 1), recipe, tame, rng)
    elif dtype.is_integer:
        values = _integers(dtype, shape, order.use, recipe, tame, rng)
    else:
        values = _floats(dtype, shape, order.use, recipe, tame, rng)
    return _cast(np.asarray(values), dtype)


def _cast(values: Data, dtype: DType) -> Data:
    if dtype.is_integer and dtype.lowest == 0:
        values = np.abs(values)
    if dtype.is_integer and (dtype.bits < 64 or values.dtype.kind == "f"):
        values = np.clip(values, dtype.lowest, min(dtype.highest, 2**62))
    elif dtype.is_float:
        values = np.where(np.isfinite(values), np.clip(values, dtype.lowest, dtype.highest), values)
    return np.asarray(np.asarray(values).astype(dtype.storage).astype(dtype.numpy))


def _within(
    dtype: DType,
    shape: tuple[int, ...],
    bounds: tuple[float, float],
    recipe: Recipe,
    rng: Generator,
) -> Data:
    low, high = bounds
    if not dtype.is_float:
        low, high = math.ceil(low), math.ceil(high)
        values = rng.integers(low, high, shape, np.uint64 if high > 2**63 else np.int64)
        if recipe is Recipe.TIES:
            values = np.where(rng.random(shape) < 0.5, values, low)
        return np.asarray(values)
    share = (_pattern(shape, rng) + 1) / 2 if recipe is Recipe.STRUCTURED else rng.random(shape)
    values = _cast(np.asarray(low + (high - low) * share), dtype).astype(np.float64)
    inside = (values >= low) & (values < high)  # Rounding may have left the range.
    return np.where(inside, values, (low + high) / 2)


def _mask(shape: tuple[int, ...], recipe: Recipe, tame: Tame, rng: Generator) -> Data:
    """Rows of ones and then padding. With several rows, the first has none."""
    if recipe is Recipe.POSITIVE or tame >= Tame.POSITIVE or not math.prod(shape):
        return np.ones(shape)
    lengths = rng.integers((shape[-1] + 1) // 2, max(shape[-1], 2), (*shape[:-1], 1))
    if lengths.size > 1:
        lengths.flat[0] = shape[-1]
    return np.asarray(np.arange(shape[-1]) < lengths)


def _bools(shape: tuple[int, ...], recipe: Recipe, rng: Generator) -> Data:
    if recipe in (Recipe.POSITIVE, Recipe.NEGATIVE):
        return np.full(shape, recipe is Recipe.POSITIVE)
    return np.asarray(rng.random(shape) < 0.5)


def _indices(
    shape: tuple[int, ...], bound: int, recipe: Recipe, tame: Tame, rng: Generator
) -> Data:
    count = math.prod(shape)
    if tame:  # As distinct as they can be, since a scatter to one place twice is undefined.
        return np.resize(rng.choice(bound, min(bound, count), replace=False), shape)
    values = np.asarray(rng.integers(bound, size=shape))
    if recipe is Recipe.TIES:
        return np.asarray(np.where(rng.random(shape) < 0.5, 0, bound - 1))
    if count > 2:
        values.flat[rng.choice(count, 2, replace=False)] = 0, bound - 1
    return values


def _steering(
    dtype: DType, shape: tuple[int, ...], order: Order, tame: Tame, rng: Generator
) -> Data:
    """Small numbers and other inputs' sizes. Most draws are invalid, and the search draws again."""
    count = math.prod(shape)
    if dtype.is_float:
        return np.asarray(rng.choice([1, 1, 2, 0.5, 1.5, 3], shape))
    choices = [
        rng.integers(1, 5, count),
        rng.integers(-3, 5, count),
        np.resize(rng.permutation(max(count, 1)), count),
        np.resize(rng.permutation(order.sizes or (1,)), count),
        rng.permutation(np.where(np.arange(count), 1, -1)),
        np.zeros(count, int),
    ]
    return np.reshape(choices[rng.integers(len(choices)) if tame else 0], shape)


def _integers(
    dtype: DType, shape: tuple[int, ...], use: Use, recipe: Recipe, tame: Tame, rng: Generator
) -> Data:
    marks = [int(mark) for mark in use.landmarks if not isinstance(mark, str) and abs(mark) < 2**62]
    if len(marks) > 8 or (marks and recipe in (Recipe.RANDOM, Recipe.TIES) and not tame):
        share = 1.0 if len(marks) > 8 or math.prod(shape) == 1 else 0.5
        return np.where(rng.random(shape) < share, rng.choice(marks, shape), _small(shape, rng))
    if tame is Tame.ONES:
        return np.ones(shape, int)
    values = _small(shape, rng)
    top = min(int(dtype.highest), 2**62)
    if recipe is Recipe.LARGE:  # Past the digits of a float32, or all that a byte can hold.
        top = min(top, 2**30) >> (4 * tame if dtype.bits > 8 else tame)
        values = np.where(rng.random(shape) < 0.8, rng.integers(-top, top + 1, shape), values)
    elif recipe is Recipe.EXTREME:  # Past the digits of a double, with room left to add them up.
        top = top // (max(math.prod(shape), 2) if dtype.bits > 8 else 1) >> (2 * tame)
        values = top - rng.integers(min(top, 64) // 8 + 1, size=shape) * (dtype.bits > 8)
    elif recipe is Recipe.TIES:
        values = rng.integers(-2, 3, shape)
    elif recipe is Recipe.ZERO_ROW:
        values = _with_zero_row(values)
    elif dtype.bits == 8 and not tame:
        values = rng.integers(int(dtype.lowest), top + 1, shape)
    if tame:
        values = np.where(values == 0, 1, values)
    if tame >= Tame.POSITIVE or recipe is Recipe.POSITIVE:
        values = np.abs(values)
    if tame is Tame.BELOW_ONE:
        values = values % 3 + 1
    return np.asarray(-np.abs(values) if recipe is Recipe.NEGATIVE and not tame else values)


def _small(shape: tuple[int, ...], rng: Generator) -> Data:
    return np.asarray(rng.integers(-9, 10, shape))


def _floats(
    dtype: DType, shape: tuple[int, ...], use: Use, recipe: Recipe, tame: Tame, rng: Generator
) -> Data:
    values = np.asarray(rng.standard_normal(shape))
    narrow = dtype.highest < 1e30
    match recipe:
        case Recipe.STRUCTURED:
            values = _pattern(shape, rng)
        case Recipe.TIES:
            marks = [mark for mark in use.landmarks if not isinstance(mark, str)]
            steps = rng.integers(-7, 8, shape) / 2 * (rng.random(shape) < 0.85)
            values = (
                np.where(rng.random(shape) < 0.3, rng.choice(marks, shape), steps)
                if marks
                else steps
            )
        case Recipe.ZERO_ROW:
            values = _with_zero_row(values)
        case Recipe.LARGE:
            values = values * (8 if narrow else 30)
        case Recipe.SMALL:
            values = values * (1e-2 if narrow else 1e-4)
        case Recipe.POSITIVE:
            values = np.abs(values) + 0.1
        case Recipe.NEGATIVE:
            values = -np.abs(values) - 0.1
        case Recipe.EXTREME:
            values = values * 10.0 ** rng.uniform(-2, 1.5 if narrow else 4, shape)
        case Recipe.SPECIAL if dtype.is_continuous and values.size:
            places = rng.permutation(values.size)[:3]
            values.flat[places] = rng.permutation([np.nan, np.inf, -np.inf])[: len(places)]
    if tame:
        values = np.where(values == 0, 0.25, values)
    if tame is Tame.POSITIVE:
        values = np.abs(values) + 1
    elif tame is Tame.BELOW_ONE:
        values = 0.1 + 0.8 * np.tanh(np.abs(values))
    elif tame is Tame.ONES:
        values = np.ones(shape)
    if dtype.kind is Kind.COMPLEX:
        return np.asarray(values + 1j * rng.standard_normal(shape))
    return np.asarray(values)


def _with_zero_row(values: Data) -> Data:
    """The first sample is all zeros, so that whatever axis is normalised has a row of them."""
    values = np.array(values)
    leading = next((axis for axis, size in enumerate(values.shape[:-1]) if size > 1), None)
    values[... if leading is None else (slice(1),) * (leading + 1)] = 0
    return values


def _pattern(shape: tuple[int, ...], rng: Generator) -> Data:
    """In [-1, 1]: lines of dark strokes on a light ground, or for a signal, a voiced tone.

    Trained models answer noise with a constant. These make them answer with something.
    """
    if len(shape) >= 3 and min(shape[-2:]) >= 16:
        return _strokes(shape, (-2, -1), rng)
    if len(shape) == 4 and min(shape[1:3]) >= 16:
        return _strokes(shape, (1, 2), rng)
    if not shape:
        return np.asarray(rng.uniform(-1, 1))
    time = np.arange(shape[-1]) * 0.06 * (1 + rng.random((*shape[:-1], 1))) + rng.random()
    return np.asarray(sum(np.sin(time * k) / k for k in range(1, 8)) / 2)


def _strokes(shape: tuple[int, ...], axes: tuple[int, int], rng: Generator) -> Data:
    height, width = shape[axes[0]], shape[axes[1]]
    page = np.ones((height, width))
    for top in range(max(2, min(height // 2 - 6, 10)), height - 12, 28):
        for left in range(4, width - 10, 9):
            for stroke in rng.choice(5, 3, replace=False):
                if stroke < 2:
                    page[top : top + 12, left + 5 * stroke : left + 5 * stroke + 2] = -1
                else:
                    page[top + 5 * (stroke - 2) : top + 5 * stroke - 8, left : left + 7] = -1
    sizes = [1] * len(shape)
    sizes[axes[0]], sizes[axes[1]] = height, width
    return np.asarray(0.9 * page.reshape(sizes) + rng.uniform(-0.1, 0.1, shape))
