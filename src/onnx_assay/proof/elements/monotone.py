"""A step that keeps the order of its operands passes through a maximum or a minimum.

The normal form has such steps inside: f(max(x, z)) is max(f(x), f(z)). A step that reverses the
order makes a maximum a minimum. None of these steps makes a NaN, or drops one.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from onnx_assay.core.dtypes import Data
from onnx_assay.core.instructions import Instruction
from onnx_assay.proof.elements import moves, tables
from onnx_assay.proof.elements.arithmetic import Arithmetic, unmoved
from onnx_assay.proof.elements.cases import Element, Index
from onnx_assay.proof.elements.extremes import is_extreme, likely_places
from onnx_assay.proof.elements.floats import Floats
from onnx_assay.proof.passes import EVERYTHING, Keep
from onnx_assay.proof.rewrites.scaling import EXACT_SHIFT, PLAIN

_BOUNDS = ("maximum", "minimum")
_RISING = ("exp", "expm1", "tanh", "logistic", "erf", "atan", "sinh", "asinh")
_WITH_A_CONSTANT = ("add", "multiply", *_BOUNDS)


class _Extreme(NamedTuple):
    reduction: Element
    steps: list[Element]
    """Those that follow it, the last first."""
    is_greatest: bool
    """Whether the result is the greatest of what the steps make of each element."""


class Monotone:
    def __init__(
        self,
        floats: Floats,
        arithmetic: Arithmetic,
        same: Callable[[Element, Element], bool],
        kept: Callable[[Instruction], Keep],
    ) -> None:
        self._floats, self._cases, self._arithmetic = floats, floats.cases, arithmetic
        self._same, self._kept = same, kept

    def holds(self, a: Element, b: Element) -> bool:
        """Of two floats in which nothing must be kept. Raises Split."""
        return self._reductions(a, b) or self._bounds(a, b)

    def _reductions(self, a: Element, b: Element) -> bool:
        names = _steps_after_an_extreme(a.of), _steps_after_an_extreme(b.of)
        if None in names or (names[0] == names[1] and a.negated == b.negated):
            return False
        ours, theirs = self._extreme(a), self._extreme(b)
        if ours is None or theirs is None or ours.is_greatest != theirs.is_greatest:
            return False

        def match(first: Sequence[Element], second: Sequence[Element]) -> bool:
            if self._is_padding(ours, *first) and self._is_padding(theirs, *second):
                return True
            return self._same(self._after(ours, *first), self._after(theirs, *second))

        def counts(place: Index) -> bool:
            x = moves.reduced_operands(self._cases, ours.reduction, place, value)
            return not self._is_padding(ours, *x)

        # The steps may change what stands for no element, so some element must be there.
        value, places = self._floats.integers.value, likely_places(self._cases, ours.reduction)
        if not any(self._cases.always(partial(counts, place)) for place in places):
            return False
        self._floats.lost |= EVERYTHING
        return self._arithmetic.reductions(ours.reduction, theirs.reduction, Keep.NOTHING, match)

    def _extreme(self, e: Element) -> _Extreme | None:
        steps, falls = list[Element](), False
        while (x := self._free(e)) is not None:
            falls ^= x.negated
            if is_extreme(x.of):
                return _Extreme(x, steps, (moves.KINDS[x.of.name] == "max") != falls)
            e, *others = moves.operands(self._cases, x)
            data = self._data(*others) if others else np.ones(1)
            if x.of.name == "multiply" and (data < 0).all():
                falls, data = not falls, -data
            is_ordered = ~np.isnan(data) if x.of.name in _BOUNDS else np.isfinite(data)
            if not (is_ordered & ((data > 0) | (x.of.name != "multiply"))).all():
                return None
            steps.append(x)
        return None

    def _after(self, extreme: _Extreme, x: Element) -> Element:
        x = x.flipped(extreme.reduction.negated)
        for step in reversed(extreme.steps):
            others = moves.operands(self._cases, step)[1:]
            x = moves.applied(step.of, x, *others).flipped(step.negated)
        return x

    def _is_padding(self, extreme: _Extreme, x: Element) -> bool:
        """Whether it is the infinity that its reduction ignores. Raises Split."""
        while (other := self._floats.moved(x)) is not None:
            x = other
        ignored = -math.inf if moves.KINDS[extreme.reduction.of.name] == "max" else math.inf
        return x.of.is_constant and bool((self._data(x) == ignored).all())

    def _bounds(self, a: Element, b: Element) -> bool:
        """With one's scale inside its bounds, as `hoist-scales` and `distribute-scales` allow."""
        is_scaled = _scales_a_bound(a.of), _scales_a_bound(b.of)
        e, other = (a, b) if is_scaled[0] else (b, a)
        if is_scaled[0] == is_scaled[1] or not _has_a_bound(other.of) or self._free(e) is None:
            return False
        x, scale = moves.operands(self._cases, e)
        data = self._data(scale)
        if (
            e.of.dtype.bits < 32
            or e.of.is_huge
            or not ((data >= 1 / PLAIN) & (data <= PLAIN)).all()
        ):
            return False
        inside = self._scaled(e.of, x, scale).flipped(e.negated)
        self._floats.lost |= EVERYTHING
        return self._same(inside, b) if is_scaled[0] else self._same(a, inside)

    def _scaled(self, like: Instruction, given: Element, scale: Element) -> Element:
        """`like` is the product that applies the scale."""
        e = self._free(given)
        if e is not None and not e.of.is_constant and e.of.name in _WITH_A_CONSTANT:
            x, z = moves.operands(self._cases, e)
            is_shift = e.of.name == "add" and (np.abs(self._data(z)) <= EXACT_SHIFT).all()
            if is_shift or _is_bound(e.of):
                parts = self._scaled(like, x, scale), moves.applied(like, z, scale)
                return moves.applied(e.of, *parts).flipped(e.negated)
            if _has_a_bound(e.of):
                x, z = (x, z) if _is_bound(unmoved(x.of)) else (z, x)
                return moves.applied(e.of, self._scaled(like, x, scale), z).flipped(e.negated)
        return moves.applied(like, given, scale)

    def _free(self, e: Element) -> Element | None:
        """Back through moves, unless something must be kept in it."""
        while not self._kept(e.of):
            if (other := self._floats.moved(e)) is None:
                return e
            e = other
        return None

    def _data(self, e: Element) -> Data:
        """All that a constant may be here. NaN if that is not known."""
        constant = self._floats.constant(e)
        found = None if constant is None else tables.evaluated(self._cases, [constant])
        return found[0].data if found else np.full(1, np.nan)


def _steps_after_an_extreme(y: Instruction) -> list[str] | None:
    names = []
    while not is_extreme(y := unmoved(y)):
        if y.is_constant or not (y.name in (*_RISING, "negate") or _takes_a_constant(y)):
            return None
        names.append(y.name)
        y = y.operands[0]
    return names


def _takes_a_constant(y: Instruction) -> bool:
    return y.name in _WITH_A_CONSTANT and not y.is_constant and y.operands[1].is_constant


def _is_bound(y: Instruction) -> bool:
    return y.name in _BOUNDS and _takes_a_constant(y)


def _has_a_bound(y: Instruction) -> bool:
    """Whether it is a value that a constant bounds, or a product of one with another value."""
    is_product = y.name == "multiply" and not y.is_constant and not _takes_a_constant(y)
    return any(_is_bound(unmoved(x)) for x in (y.operands if is_product else [y]))


def _scales_a_bound(y: Instruction) -> bool:
    return y.name == "multiply" and _takes_a_constant(y) and _has_a_bound(unmoved(y.operands[0]))
