"""What a float element is in the current case: a constant, NaN, or one operand of a choice."""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress

import numpy as np

from onnx_assay.core.instructions import Instruction
from onnx_assay.core.symbolic import symbols_in
from onnx_assay.proof.constants import SMALL, count
from onnx_assay.proof.elements import moves, tables
from onnx_assay.proof.elements.cases import Cases, Element, Split
from onnx_assay.proof.elements.integers import Integers, Restriction, is_integral
from onnx_assay.proof.elements.loops import Loops
from onnx_assay.proof.elements.order import UNORDERED, Limits, Order
from onnx_assay.proof.elements.tables import Constant
from onnx_assay.proof.passes import Keep
from onnx_assay.proof.rewrites.scaling import PLAIN

_DEEPEST = 8  # Pointwise steps that are followed back to a constant or a NaN.
_NEUTRAL = {"add": 0, "subtract": 0, "multiply": 1, "divide": 1}
_SEE_ZERO_SIGNS = ("power", "bitcast")


class LeftOpen(Exception):
    """The standard gives the element no value in this case."""

    def __init__(self, function: Element | None = None) -> None:
        """Unless it is a bound of NaN, `function` is the element that is a function of one."""
        self.function, self.is_bound = function, function is None
        self.is_nan = False
        """Whether that is the element that was resolved, and not one that a condition read."""


class Floats:
    def __init__(
        self,
        cases: Cases,
        limits: Mapping[Instruction, tuple[int, int]],
        restrictions: Mapping[Instruction, Restriction],
        identical: Callable[[Element, Element], bool],
        congruent: Callable[[Element, Element], bool],
        extremes: Limits,
        loops: Loops,
    ) -> None:
        self.cases = cases
        self.order = Order(cases, self._plain, identical, extremes)
        self.integers = Integers(cases, self.order, limits, restrictions, congruent, loops)
        self.lost = Keep.NOTHING
        """What may differ between two elements that were found equal."""

    def moved(self, e: Element) -> Element | None:
        """One step back through a move or a change of sign."""
        if e.of.name == "negate" and e.of.dtype.is_float and not e.of.is_constant:
            return Element(e.of.operands[0], e.at, not e.negated)
        return self.integers.source(e)

    def resolved(self, e: Element, keep: Keep) -> Element:
        """Back through all moves and choices. Raises Split and LeftOpen."""
        try:
            while (other := self.moved(e) or self._chosen(e, keep)) is not None:
                self.cases.spend()
                e = other
        except LeftOpen as found:
            found.is_nan = found.function is e
            raise
        return e

    def decided(self, e: Element, keep: Keep) -> Element:
        """The same, but it stops at a choice that this case leaves open."""
        while True:
            while (other := self.moved(e)) is not None:
                e = other
            with suppress(Split):
                other = self._chosen(e, keep)
            if other is None:
                return e
            self.cases.spend()
            e = other

    def gives_nan(self, e: Element, keep: Keep) -> bool:
        """Whether it is NaN in this case, or a function of NaN. Raises Split."""
        try:
            e = self.resolved(e, keep)
        except LeftOpen as found:
            return found.is_nan
        constant = self.constant(e)
        numbers = None if constant is None else tables.evaluated(self.cases, [constant])
        return numbers is not None and bool(np.isnan(numbers[0].data).all())

    def _chosen(self, e: Element, keep: Keep) -> Element | None:
        y = e.of
        if y.is_constant or not y.dtype.is_float:
            return None if y.is_constant else self.integers.chosen(e)
        if self.order.nans and self._is_nan(e, e, _DEEPEST):
            return moves.number(math.nan, y.dtype)
        if (other := self.integers.chosen(e)) is not None:
            return other
        if y.name.startswith(("reduce_", "window_")) and y.name in moves.KINDS:
            sizes = moves.reduced_sizes(y)
            if self.cases.equal(sizes, [1] * len(sizes)):
                (other,) = moves.reduced_operands(
                    self.cases, e, (0,) * len(sizes), self.integers.value
                )
                return other.flipped(e.negated)
        if Keep.ZERO_SIGN in keep:
            return None
        if (equal := self.order.first_equal(e)) is not None:
            other = moves.number(equal, y.dtype) if isinstance(equal, float) else equal
        elif (other := self._operand_chosen(e, keep)) is not None:
            other = other.flipped(e.negated)
        self.lost |= Keep.NOTHING if other is None else Keep.ZERO_SIGN
        return other

    def _operand_chosen(self, e: Element, keep: Keep) -> Element | None:
        name = e.of.name
        if name not in (*_NEUTRAL, "maximum", "minimum", "absolute"):
            return None
        operands = moves.operands(self.cases, e)
        a, b = operands[0], operands[-1]
        if name in _NEUTRAL:
            if self._is(b, _NEUTRAL[name]):
                return a
            is_idle = name != "divide" and self._is(a, _NEUTRAL[name])
            return b.flipped(name == "subtract") if is_idle else None
        if name == "absolute":
            return a.flipped(self._relation(a, moves.number(0, a.of.dtype), keep) == "<")
        relation = self._relation(a, b, keep)
        if relation == UNORDERED:
            raise LeftOpen
        return a if (relation == ">") == (name == "maximum") else b

    def _relation(self, a: Element, b: Element, keep: Keep) -> str:
        """For a bound, which is continuous, a positive factor does not change the sign."""
        x = self.decided(a, keep)
        if x.of.name == "multiply" and Keep.BITS not in keep and x.of.dtype.bits >= 32:
            y, factor = moves.operands(self.cases, x)
            is_small = factor.of.is_constant and count(factor.of) <= SMALL
            found = tables.evaluated(self.cases, [tables.read(factor)]) if is_small else None
            size = found[0].data if found else np.zeros(1)
            if ((size >= 1 / PLAIN) & (size <= PLAIN)).all() and self._is(b, 0):
                self.lost |= Keep.BITS
                return self._relation(y.flipped(x.negated), b, keep)
        return self.order.relation(a, b)

    def _is(self, e: Element, value: float) -> bool:
        with suppress(Split):
            constant = self.constant(e)
            return constant is not None and tables.uniform(self.cases, constant) == value
        return False

    def _is_nan(self, e: Element, whole: Element, depth: int) -> bool:
        """Raises LeftOpen if a step on the way to `whole` is silent on NaN, and meets one."""
        while (other := self.moved(e) or self.integers.chosen(e)) is not None:
            e = other
        primitive = e.of.primitive
        if self.order.is_known_nan(e):
            return True
        if not depth or e.of.is_constant or primitive is None or not primitive.elementwise:
            return False
        if self._may_drop_nan(e):
            return False
        floats = [x for x in moves.operands(self.cases, e) if x.of.dtype.is_float]
        is_nan = [self._is_nan(x, whole, depth - 1) for x in floats]
        if any(is_nan) and primitive.silent_on_nan:
            raise LeftOpen(None if e.of.name in ("maximum", "minimum") else whole)
        return any(is_nan)

    def _may_drop_nan(self, e: Element) -> bool:
        if e.of.name == "power":  # NaN⁰ and 1^NaN are 1.
            exponent = self.constant(moves.operands(self.cases, e)[1])
            return exponent is None or not tables.uniform(self.cases, exponent)
        return e.of.name == "bitcast" or e.of.dtype.bits < 16

    def constant(
        self, e: Element, keep: Keep = Keep.NOTHING, depth: int = _DEEPEST
    ) -> Constant | None:
        """The element as a function of indices and small integers, if it depends on no more.

        A value that this case takes to equal 0 is no constant where its sign must be kept.
        """
        if e.of.is_constant:
            return tables.read(e)
        keep = keep & Keep.ZERO_SIGN | Keep.BITS
        answers, key = self.cases.current.answers, (e, keep, depth)
        if key not in answers:
            answers[key] = None
            with suppress(Split):
                answers[key] = self._folded(e, keep, depth) if depth else None
        found: Constant | None = answers[key]
        return found

    def scale(self, e: Element, keep: Keep) -> Constant | None:
        """The same, unless data chooses its row. An embedding is a value like any other."""
        found = self.constant(e, keep)
        places = [at for at, length in found.indices if length is not None] if found else []
        return found if self.integers.data.isdisjoint(symbols_in(places)) else None

    def _folded(self, e: Element, keep: Keep, depth: int) -> Constant | None:
        if is_integral(e.of.dtype):
            size = self.integers.value(e)
            is_small = self.cases.fits(size, -SMALL, SMALL)
            return tables.whole(size, e.of.dtype) if is_small else None
        while (other := self.moved(e)) is not None:
            e = other
        y, parts = e.of, []
        if y.is_constant:
            return tables.read(e)
        if y.name in ("select", "result", "unspecified") or self.cases.current.others:
            other = self.decided(e, keep)
            if other.of is not y:
                return self.constant(other, keep, depth - 1)
        if y.primitive is None or not y.primitive.elementwise or y.name in _SEE_ZERO_SIGNS:
            return None
        for x in moves.operands(self.cases, e):
            if (part := self.constant(x, keep, depth - 1)) is None:
                return None
            parts.append(part)
        if y.name == "divide" and not tables.uniform(self.cases, parts[1]):
            return None
        return tables.folded(y, parts).negated(e.negated)

    def _plain(self, e: Element) -> Element | float:
        e = self.resolved(e, Keep.BITS)
        constant = self.constant(e)
        if constant is None or tables.varies(self.cases, constant):
            return e
        found = tables.evaluated(self.cases, [constant])
        if found and found[0].settled and found[0].data.size:
            data = found[0].data.astype(e.of.dtype.numpy).astype(np.float64)
            if (data == data[0]).all() or np.isnan(data).all():
                return float(data[0])
        return e
