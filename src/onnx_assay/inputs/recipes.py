"""Values for one tensor. Each recipe is after another kind of defect."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, IntEnum

import numpy as np
from numpy.random import Generator

from onnx_assay.core.dtypes import BOOL, STRING, Data, DType, Kind
from onnx_assay.inputs.roles import Role, Use
from onnx_assay.inputs.texts import texts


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
    LEFT_PADDED = "masks padded on the left"
    HOLES = "masks with holes"
    EMPTY_ROW = "a row that is all padding"
    NEGATIVE_INDICES = "negative indices"
    OFFSET = "values far from zero"
    HUGE = "huge values"


_PADDINGS = (Recipe.LEFT_PADDED, Recipe.HOLES, Recipe.EMPTY_ROW)
# Integers that these are not aimed at stay random.
_AIMED = (*_PADDINGS, Recipe.NEGATIVE_INDICES, Recipe.OFFSET, Recipe.HUGE)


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
        return _strings(shape, order.use, tame, rng)
    if order.range is not None:
        values = _within(dtype, shape, order.range, recipe, rng)
        if dtype.is_integer:
            low, high = order.range
            values = _with_marks(values, [x for x in _whole(order.use) if low <= x < high], rng)
    elif role is Role.MASK or (dtype is BOOL and shape and recipe in _PADDINGS):
        values = _mask(shape, recipe, tame, rng)
    elif dtype is BOOL:
        values = _bools(shape, recipe, rng)
    elif role is Role.STEERING:
        values = _steering(dtype, shape, order, tame, rng)
    elif role is Role.LENGTH:
        longest = max(1, max(order.sizes, default=4))
        values = rng.integers(1, longest + 1, shape)
        values.flat[:1] = longest
        if recipe is Recipe.EMPTY_ROW and not tame:
            values.flat[-1:] = 0
    elif order.bound is not None or role is Role.INDEX:
        values = _indices(dtype, shape, order, recipe, tame, rng)
    elif recipe is Recipe.TIES and not tame and (edges := _held(dtype, order.use.edges)):
        values = np.resize(edges, shape)
    elif dtype.is_integer:
        plain = Recipe.RANDOM if recipe in _AIMED else recipe
        values = _integers(dtype, shape, order.use, plain, tame, rng)
    else:
        values = _floats(dtype, shape, order.use, recipe, tame, rng)
        if order.use.bounds is not None:
            values = _kept_within(dtype, values, order.use.bounds, rng)
    return _cast(np.asarray(values), dtype)


def _strings(shape: tuple[int, ...], use: Use, tame: Tame, rng: Generator) -> Data:
    """Held back, they are the keys that a node lists, and then numerals, which a Cast accepts."""
    if not tame:
        return np.array(texts(use, math.prod(shape), rng), object).reshape(shape)
    keys = [key for key in use.keys if isinstance(key, str) and tame is Tame.NO_ZEROS]
    words = np.array(keys or ["1", "2", "-3"], object)
    return np.array(words[rng.integers(len(words), size=shape)], object)


def _held(dtype: DType, numbers: Sequence[int]) -> list[int]:
    return [x for x in numbers if _cast(np.asarray(x), dtype).item() == x]


def _whole(use: Use) -> list[int]:
    return [int(mark) for mark in use.landmarks if not isinstance(mark, str) and abs(mark) < 2**62]


def _with_marks(values: Data, marks: Sequence[int], rng: Generator) -> Data:
    """With up to half of the elements replaced, each by another mark that they do not yet hold."""
    values = np.array(values)
    marks = np.setdiff1d(marks, values).tolist() if marks else []
    count = min(len(marks), (values.size + int(rng.integers(2))) // 2 if marks else 0)
    if count:
        # The least and the greatest value go last, since they are the ends of a table.
        places = rng.permutation(values.size)
        at_an_end = np.isin(values.flat[places], [values.min(), values.max()])
        values.flat[places[np.argsort(at_an_end, kind="stable")[:count]]] = rng.permutation(marks)[
            :count
        ]
    return values


def _kept_within(dtype: DType, values: Data, bounds: tuple[float, float], rng: Generator) -> Data:
    """A value outside the bounds is mirrored at 0, or else drawn again."""
    low, high = bounds
    values = _cast(np.asarray(np.abs(values) if low >= 0 else values), dtype).astype(np.float64)
    spare = _within(dtype, values.shape, (low, min(high, low + 2)), Recipe.RANDOM, rng)
    return np.where((values >= low) & (values < high), values, spare)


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
    """Rows of ones and padding, usually on the right. With several rows, the first has none."""
    if recipe is Recipe.POSITIVE or tame >= Tame.POSITIVE or not math.prod(shape):
        return np.ones(shape)
    lengths = rng.integers((shape[-1] + 1) // 2, max(shape[-1], 2), (*shape[:-1], 1))
    if lengths.size > 1:
        lengths.flat[0] = shape[-1]
    if recipe is Recipe.EMPTY_ROW and not tame:
        lengths.flat[-1] = 0
    places = np.broadcast_to(np.arange(shape[-1]), shape)
    if recipe is Recipe.LEFT_PADDED:
        places = places[..., ::-1]
    elif recipe is Recipe.HOLES and shape[-1] > 2:  # Both ends count, so the padding is inside.
        inner = rng.permuted(places[..., 2:], axis=-1)
        places = np.concatenate([places[..., :1], inner, places[..., 1:2]], axis=-1)
        lengths = np.maximum(lengths, 2)
    return np.asarray(places < lengths)


def _bools(shape: tuple[int, ...], recipe: Recipe, rng: Generator) -> Data:
    if recipe in (Recipe.POSITIVE, Recipe.NEGATIVE):
        return np.full(shape, recipe is Recipe.POSITIVE)
    return np.asarray(rng.random(shape) < 0.5)


def _indices(
    dtype: DType, shape: tuple[int, ...], order: Order, recipe: Recipe, tame: Tame, rng: Generator
) -> Data:
    bound = min(order.bound or 2, int(dtype.highest) + 1)
    rows = _rows(shape, bound, recipe, tame, rng)
    if recipe is Recipe.NEGATIVE_INDICES and order.use.counts_from_end and dtype.lowest < 0:
        return np.asarray(rows - bound)
    # A special id outside the table is valid only if the graph takes it out, so one recipe tries.
    daring = recipe is Recipe.TIES and not tame
    return _with_marks(rows, [x for x in _whole(order.use) if daring or 0 <= x < bound], rng)


def _rows(shape: tuple[int, ...], bound: int, recipe: Recipe, tame: Tame, rng: Generator) -> Data:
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
    marks = _whole(use)
    if tame is Tame.NO_ZEROS and (keys := [mark for mark in marks if mark in use.keys]):
        return np.asarray(rng.choice(keys, shape))  # What an encoder's default leads to may fail.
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
        case Recipe.OFFSET:  # A narrow type keeps a few digits of the spread.
            values = values + min(1e4, 1 / (16 * dtype.roundoff))
        case Recipe.HUGE:
            values = _huge(dtype, shape, tame, rng)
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


def _huge(dtype: DType, shape: tuple[int, ...], tame: Tame, rng: Generator) -> Data:
    """Magnitudes spread evenly over the exponents, in turn positive and negative.

    Held back, their squares stay finite, and then their higher powers.
    """
    top = math.log10(dtype.highest / 4) * (1, 0.4, 0.1)[min(tame, 2)]
    exponents = np.linspace(top, min(2, top - 0.5), math.prod(shape))
    signs = np.where((np.arange(exponents.size) + rng.integers(2)) % 2, -1, 1)
    values = signs * 10.0**exponents * rng.uniform(1, 2, exponents.size)
    return np.reshape(rng.permutation(values), shape)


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
