"""Bounds that a value keeps on every input, by interval arithmetic on its program.

A bound is an array that broadcasts to the value, so that channels need not share one.
"""

import math
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from onnx_assay.core.dtypes import Data
from onnx_assay.core.instructions import Instruction, Sizes, Untyped, needed
from onnx_assay.core.symbolic import Expression
from onnx_assay.proof.constants import count, numbers_of
from onnx_assay.proof.rewrites.patterns import certain, equal_sizes, is_all

Interval: TypeAlias = tuple[Data, Data]

_ANY: Interval = np.array(-np.inf), np.array(np.inf)
_LARGEST = 2**24  # Elements of a constant that is read.
_ROUNDING = 64  # Units of roundoff by which each step's bounds are widened.
_RISING = frozenset(
    {"exp", "expm1", "log", "log1p", "sqrt", "tanh", "logistic", "erf", "atan", "sinh", "asinh"}
    | {"floor", "ceil", "round_even", "sign", "maximum", "minimum", "add"}
)
_CONVERSIONS = frozenset({"convert", "narrow", "snap", "truncate", "whole"})
_PICKING = frozenset(
    {"slice", "broadcast", "take_along", "windows", "window_max", "reduce_max", "reduce_min"}
    | {"unordered"}
)


class Ranges:
    """`inputs` gives the least and the greatest value of some inputs."""

    def __init__(self, inputs: Mapping[str, tuple[float, float]]) -> None:
        self._inputs = inputs
        self._known: dict[Instruction, Interval] = {}

    def of(self, item: Instruction) -> tuple[float, float]:
        with np.errstate(all="ignore"):
            for part in needed([item], lambda x: x not in self._known and not x.is_constant):
                self._known[part] = _within_type(self._interval(part), part)
            low, high = _whole(self._at(item))
        return float(low), float(high)

    def _at(self, item: Instruction) -> Interval:
        if not item.is_constant:
            return self._known.get(item, _ANY)
        numeric = item.dtype.is_float or item.dtype.highest
        numbers = numbers_of(item) if numeric and 0 < count(item) <= _LARGEST else None
        return _ANY if numbers is None else (data := numbers.data.astype(np.float64), data)

    def _interval(self, item: Instruction) -> Interval:
        name, operands = item.name, item.operands
        if name == "input":
            low, high = self._inputs.get(item.parameters["name"], _ANY)
            return np.array(low, np.float64), np.array(high, np.float64)
        if isinstance(item, Sizes) or name == "iota":
            sizes: Any = item.elements.flat if isinstance(item, Sizes) else (0, item.shape[0] - 1)
            return _union([_of_size(size) for size in sizes])
        if item.primitive is None or not operands:
            return _ANY
        parts = [self._at(x) for x in operands]
        (low, high), last = parts[0], parts[-1]
        if name in _RISING:
            low = np.maximum(low, 0) if name in ("sqrt", "log") else low
            compute = item.primitive.compute
            return compute(low, *(x[0] for x in parts[1:])), compute(*(x[1] for x in parts))
        if name in _CONVERSIONS:
            fits = low.min() >= item.dtype.lowest and high.max() <= item.dtype.highest
            whole = item.dtype.is_integer
            return ((np.trunc(low), np.trunc(high)) if whole else (low, high)) if fits else _ANY
        if name in ("concat", "pad", "scatter", "select") or name in _PICKING:
            chosen = parts[1:] if name == "select" else parts[::2] if name == "scatter" else parts
            return _union(parts[:1] if name in _PICKING else chosen)
        match name:
            case "subtract":
                return low - last[1], high - last[0]
            case "negate":
                return -high, -low
            case "absolute":
                return _magnitude(parts[0])
            case "sin" | "cos":
                return np.array(-1.0), np.array(1.0)
            case "multiply" | "power" if _squared(item) is not None:
                small, large = _magnitude(parts[0])
                return small * small, large * large
            case "multiply":
                return _product(parts[0], last)
            case "divide":
                return self._quotient(item, parts[0], last)
            case "reshape" | "transpose" | "take":
                return _moved(item, parts[0])
            case "reduce_sum" | "window_sum":
                axes = item.parameters.get("axes", ())
                sizes = [operands[0].shape[axis] for axis in axes] or item.parameters.get(
                    "kernel", ()
                )
                return _product(_whole(parts[0]), _of_size(math.prod(sizes)))
            case "dot":
                return _dot(item, parts[0], last)
            case "convolve" if operands[1].is_constant and last is not _ANY:
                weights = last[0].reshape(len(last[0]), -1).T
                ends = _weighted(_union([parts[0], _of_size(0)]), weights)  # Padding adds zeros.
                shape = -1, *[1] * (item.rank - 2)
                return ends[0].reshape(shape), ends[1].reshape(shape)
        return _ANY

    def _quotient(self, item: Instruction, a: Interval, b: Interval) -> Interval:
        x, divisor = item.operands
        if _is_share(item) and a[0].min() >= 0:
            return np.array(0.0), np.array(1.0)
        if (most := self._normalised(x, divisor)) is not None:
            return np.array(-most), np.array(most)
        if not ((b[0] > 0) | (b[1] < 0)).all():
            return _ANY
        low, high = _product(a, (1 / b[1], 1 / b[0]))
        return (np.trunc(low), np.trunc(high)) if item.dtype.is_integer else (low, high)

    def _normalised(self, x: Instruction, root: Instruction) -> float | None:
        """x / √(c·Σx² + ε) is at most 1/√c."""
        if root.name != "sqrt":
            return None
        total, factor = root.operands[0], 1.0
        if total.name == "add" and self._at(total.operands[1])[0].min() >= 0:
            total = total.operands[0]
        if total.name in ("multiply", "divide") and total.operands[1].is_constant:
            low, high = _whole(self._at(total.operands[1]))
            factor = float(low if total.name == "multiply" else 1 / high) if low > 0 else 0.0
            total = total.operands[0]
        sums_squares = total.name == "reduce_sum" and _squared(total.operands[0]) is x
        return factor**-0.5 if sums_squares and factor else None


def _squared(item: Instruction) -> Instruction | None:
    if item.name == "multiply" and item.operands[0] is item.operands[1]:
        return item.operands[0]
    return item.operands[0] if item.name == "power" and is_all(item.operands[1], 2) else None


def _is_share(item: Instruction) -> bool:
    """Whether it is x / Σx."""
    if item.name != "divide":
        return False
    x, total = item.operands
    return total.name == "reduce_sum" and total.operands[0] is x


def _dot(item: Instruction, a: Interval, b: Interval) -> Interval:
    rows, weights = item.operands
    if weights.is_constant and weights.rank == 2 and b is not _ANY:
        return _weighted(_last_axis(a), b[0])
    last = (rows.rank - 1,)
    if _is_share(rows) and rows.operands[1].parameters["axes"] == last and a[0].min() >= 0:
        return _whole(b)  # A weighted mean.
    return _product(_product(_whole(a), _whole(b)), _of_size(rows.shape[-1]))


def _weighted(x: Interval, weights: Data) -> Interval:
    low, high = (np.clip(np.broadcast_to(end, len(weights)), -1e150, 1e150) for end in x)
    up, down = np.maximum(weights, 0), np.minimum(weights, 0)
    return low @ up + high @ down, high @ up + low @ down


def _moved(item: Instruction, x: Interval) -> Interval:
    source = item.operands[0]
    if item.name == "transpose":
        shape = (1,) * (source.rank - x[0].ndim) + x[0].shape
        low, high = (np.reshape(end, shape).transpose(item.parameters["order"]) for end in x)
        return low, high
    if item.name == "take" and (rows := certain(item.operands[1])) is not None and not rows.size:
        return _ANY
    keeps = item.name == "reshape" or item.parameters["axis"] < source.rank - 1
    keeps = keeps and item.rank > 0 and equal_sizes(source.shape[-1:], item.shape[-1:])
    return _last_axis(x) if keeps else _whole(x)


def _last_axis(x: Interval) -> Interval:
    others = tuple(range(x[0].ndim - 1))
    return x[0].min(others), x[1].max(others)


def _whole(x: Interval) -> Interval:
    return np.asarray(x[0].min()), np.asarray(x[1].max())


def _union(parts: list[Interval]) -> Interval:
    lows, highs = zip(*map(_whole, parts), strict=True)
    return np.asarray(np.min(lows)), np.asarray(np.max(highs))


def _magnitude(x: Interval) -> Interval:
    return np.maximum(np.maximum(x[0], -x[1]), 0), np.maximum(-x[0], x[1])


def _product(a: Interval, b: Interval) -> Interval:
    # An infinite end stands for a finite value, so a zero times it is zero.
    corners = np.broadcast_arrays(*(np.where((x == 0) | (y == 0), 0, x * y) for x in a for y in b))
    return np.min(corners, axis=0), np.max(corners, axis=0)


def _of_size(size: Any) -> Interval:
    if isinstance(size, Expression):
        low, high = size.algebra.knowledge.range(size)
    else:
        low, high = (size, size) if isinstance(size, int) else (0, 1)  # Or a condition on sizes.
    return np.array(float(low)), np.array(float(high))


def _within_type(x: Interval, item: Instruction) -> Interval:
    if isinstance(item, Untyped) or not item.dtype.highest:
        return _ANY
    low, high = np.broadcast_arrays(*(np.asarray(end, np.float64) for end in x))
    low, high = np.where(np.isnan(low), -np.inf, low), np.where(np.isnan(high), np.inf, high)
    dtype = item.dtype
    if not low.size or not dtype.is_float:
        fits = low.size and low.min() >= dtype.lowest and high.max() <= dtype.highest
        return (
            (low, high) if fits else (np.array(dtype.lowest * 1.0), np.array(dtype.highest * 1.0))
        )
    if item.name in ("add", "subtract", "dot", "convolve", "reduce_sum") and not (low >= 0).all():
        slack = _ROUNDING * dtype.roundoff  # Only these can round past a bound by cancelling.
        low, high = low - slack * np.abs(low), high + slack * np.abs(high)
    return low, high
