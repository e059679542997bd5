"""Arithmetic as a sum of products, and when two ways to compute one differ by roundings only.

Nothing cancels, and no product of sums that could cancel is multiplied out, so each term of one
side must be a term of the other. Their order, and the place of constant factors, are free on
conditions.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from itertools import pairwise

import numpy as np

from onnx_assay.core.dtypes import Data, DType
from onnx_assay.core.instructions import Instruction, Numbers
from onnx_assay.core.sizes import Size, known
from onnx_assay.proof.constants import HEADROOM, count, numbers_of
from onnx_assay.proof.elements import moves, tables
from onnx_assay.proof.elements.cases import Element
from onnx_assay.proof.elements.floats import Floats
from onnx_assay.proof.elements.tables import Constant
from onnx_assay.proof.passes import Keep
from onnx_assay.proof.rewrites.scaling import EXACT_SHIFT, PLAIN
from onnx_assay.proof.sensitivity import has_fractions

_MOST_TERMS = 12
HIGHEST_POWER = 4


class Reach(IntEnum):
    """How far an element is taken apart."""

    ONE_STEP = 0
    SCALES = 1
    """Through all sums and constant factors, and one product of other values."""
    PRODUCTS = 2


@dataclass(frozen=True, eq=False)
class Term:
    factors: tuple[Element, ...] = ()
    divisors: tuple[Element, ...] = ()
    scales: tuple[Constant, ...] = ()
    """In the order in which they are applied."""
    weights: Constant | None = None
    """The constant operand of a product that is summed."""
    negated: bool = False
    is_moved: bool = False
    """A scale was applied to a sum that holds it."""
    known: int = 0
    """How many of the first scales lead to a value that the original has too."""
    is_part: bool = False
    """It was cut from a longer sum of products."""

    def times(self, other: "Term") -> "Term":
        found = Term(
            self.factors + other.factors,
            self.divisors + other.divisors,
            self.scales + other.scales,
            self.weights,
            self.negated != other.negated,
            self.is_moved or other.is_moved,
            self.known if self.scales else other.known,
        )
        return found.weighted(other.weights) if other.weights else found

    def weighted(self, weights: Constant) -> "Term":
        """Any weights that it had become a scale."""
        return replace(self, scales=self.constants, weights=weights)

    @property
    def constants(self) -> tuple[Constant, ...]:
        return (*self.scales, self.weights) if self.weights else self.scales

    def with_sign_inside(self) -> Iterator["Term"]:
        """The same with the other sign, and one factor negated."""
        for at, factor in enumerate(self.factors):
            factors = (*self.factors[:at], factor.flipped(), *self.factors[at + 1 :])
            yield replace(self, factors=factors, negated=not self.negated)

    @property
    def is_plain(self) -> bool:
        """It is one step at most, which can be taken in only one way."""
        size = len(self.factors + self.divisors + self.constants)
        is_reciprocal = self.divisors and self.scales
        return size <= 2 and not self.is_moved and not is_reciprocal


@dataclass
class Sum:
    terms: list[Term] = field(default_factory=list)
    rounded: list[range] = field(default_factory=list)
    """The terms in each value on the way."""


class Expansion:
    def __init__(
        self, floats: Floats, reach: Reach, keep: Keep, must_stay: Callable[[Instruction], bool]
    ) -> None:
        """`must_stay` tells the values that must not be taken apart."""
        self._floats, self._reach, self._keep, self._must_stay = floats, reach, keep, must_stay

    def sum(self, e: Element) -> Sum:
        found = Sum()
        self._add(e, found, is_top=True)
        return found

    def _scale(self, e: Element) -> Constant | None:
        return self._floats.scale(e, self._keep)

    def _opens(self, e: Element, is_top: bool) -> bool:
        return is_top or (self._reach > Reach.ONE_STEP and not self._must_stay(e.of))

    def _decided(self, e: Element, is_top: bool) -> Element:
        self._floats.cases.spend()  # Squares of squares double the factors at each step.
        e = self._floats.decided(e, self._keep)
        if self._reach is Reach.PRODUCTS and self._opens(e, is_top) and not e.of.is_constant:
            return e._replace(of=_by_formula(e.of))
        return e

    def _add(self, e: Element, total: Sum, is_top: bool = False) -> None:
        e, first = self._decided(e, is_top), len(total.terms)
        is_open = self._opens(e, is_top) and first < _MOST_TERMS and not self._scale(e)
        name = e.of.name if is_open else ""
        if name in ("add", "subtract"):
            a, b = moves.operands(self._floats.cases, e)
            self._add(a.flipped(e.negated), total)
            self._add(b.flipped(e.negated != (name == "subtract")), total)
        elif name == "multiply" and self._reach and (scaled := self._scaled(e)):
            self._add(scaled[0].flipped(e.negated), total)
            scale = Term(scales=(scaled[1],), is_moved=len(total.terms) > first + 1)
            total.terms[first:] = [term.times(scale) for term in total.terms[first:]]
        elif name == "multiply" and (terms := self._multiplied_out(e)):
            total.terms += terms
        else:
            total.terms.append(self.product(e, is_top=is_top, may_multiply=True))
            if name not in ("multiply", "divide", "power"):
                return
        total.rounded.append(range(first, len(total.terms)))

    def _multiplied_out(self, e: Element) -> list[Term]:
        """x·(a + b·x²), and any other polynomial in one value whose terms cannot cancel."""
        a, b = moves.operands(self._floats.cases, e)
        for x, other in ((a, b), (b, a)) if self._reach is Reach.PRODUCTS else ():
            if other.of.name == "add" and other.of.operands[1].is_constant:
                inner, outer = Sum(), self.product(x)
                self._add(other, inner)
                terms = [outer.times(term) for term in inner.terms]
                if all(map(self._is_positive, inner.terms)) and are_powers(self._floats, *terms):
                    # Each is smaller than their sum, whose rounding is as large as its own.
                    return [replace(x, negated=x.negated != e.negated, is_part=True) for x in terms]
        return []

    def _is_positive(self, term: Term) -> bool:
        """If it has one value as its factors."""
        if term.negated or len(term.factors) % 2:
            return False
        found = tables.evaluated(self._floats.cases, term.constants)
        return found is not None and all((x.data > 0).all() for x in found)

    def _scaled(self, e: Element) -> tuple[Element, Constant] | None:
        a, b = moves.operands(self._floats.cases, e)
        for x, other in ((a, b), (b, a)):
            if (scale := self._scale(other)) is not None:
                return x, scale
        return None

    def product(self, e: Element, *, is_top: bool = False, may_multiply: bool = False) -> Term:
        cases, e = self._floats.cases, self._decided(e, is_top)
        if (constant := self._scale(e)) is not None:
            return Term(scales=(constant,))
        y, sign, plain = e.of, Term(negated=e.negated), e.flipped(e.negated)
        name = y.name if self._opens(e, is_top) else ""
        may_multiply |= self._reach is Reach.PRODUCTS
        if name == "multiply" and (scaled := self._scaled(e)):
            inner = self.product(scaled[0], may_multiply=may_multiply)
            found = inner.times(Term(scales=(scaled[1],), negated=e.negated))
            return replace(found, known=len(found.scales)) if y.is_original else found
        if name == "multiply" and may_multiply:
            first, second = map(self.product, moves.operands(cases, e))
            return first.times(second).times(sign)
        if name == "divide" and self._reach:
            a, b = moves.operands(cases, e)
            if may_multiply or self._scale(a):
                return self.product(a).times(Term(divisors=(b,), negated=e.negated))
        if name in ("dot", "convolve") and may_multiply:
            sizes = moves.reduced_sizes(y)
            if cases.equal(sizes, [1] * len(sizes)):
                value = self._floats.integers.value
                only = moves.reduced_operands(cases, e, (0,) * len(sizes), value)
                return self.summand(only).times(sign)
        if name == "reduce_sum" and self._reach and (found_inside := self._scale_inside(y)):
            whole, scale = found_inside
            return Term((plain._replace(of=whole),), (), (scale,), is_moved=True).times(sign)
        if name == "power" and self._reach is Reach.PRODUCTS:
            a, b = moves.operands(cases, e)
            power = (exponent := self._scale(b)) and tables.uniform(cases, exponent)
            if power in range(2, HIGHEST_POWER + 1):
                return Term(factors=(a,) * int(power or 0), negated=e.negated)
        return Term(factors=(plain,), negated=e.negated)

    def _scale_inside(self, y: Instruction) -> tuple[Instruction, Constant] | None:
        """A sum of sums that one number scales, as in a mean of means: without it, and it."""
        chain = [y]
        while (x := chain[-1].operands[0]).name in ("reshape", "transpose") and not x.is_constant:
            chain.append(x)
        if x.name != "multiply" or x.is_constant or x.operands[0].name != "reduce_sum":
            return None
        whole, scale = x.operands
        is_plain = scale.is_constant and count(scale) == 1 and scale.rank <= whole.rank
        if not is_plain or any(map(self._must_stay, (whole, x, *chain))):
            return None
        for step in reversed(chain):
            whole = moves.again(step, step.shape, whole)
        return whole, tables.read(Element(scale, (0,) * scale.rank))

    def summand(self, operands: Sequence[Element]) -> Term:
        """Of a reduction, from its operands."""
        if len(operands) == 1:
            is_wide = operands[0].of.dtype.bits >= 32  # Else a dot would keep more digits.
            parts = [self.product(operands[0], is_top=is_wide, may_multiply=is_wide)]
        else:
            parts = [self.product(x) for x in operands]
        found = parts[0].times(parts[1]) if len(parts) > 1 else parts[0]
        if found.scales and len(operands) == 1:
            return replace(found, scales=found.scales[:-1]).weighted(found.scales[-1])
        for part, other in zip(parts[::-1], parts, strict=True):
            if not part.factors and not part.divisors and len(part.constants) == 1:
                return replace(other.weighted(part.constants[0]), negated=found.negated)
        return found


def are_powers(floats: Floats, *terms: Term) -> bool:
    """Whether all their factors are one element, but for the sign of a zero."""
    factors = (floats.decided(x, Keep.BITS) for term in terms for x in term.factors)
    return not any(term.divisors for term in terms) and all(
        x.of is z.of and x.negated == z.negated and floats.cases.equal(x.at, z.at)
        for x, z in pairwise(factors)
    )


def _by_formula(y: Instruction) -> Instruction:
    """The logistic function is allowed the error of its formula."""
    if y.name != "logistic":
        return y
    one = moves.number(1, y.dtype).of
    falling = moves.step("exp", y.shape, moves.step("negate", y.shape, *y.operands))
    return moves.step("divide", y.shape, one, moves.step("add", y.shape, falling, one))


def coefficient(
    parts: Sequence[Numbers], term: Term, dtype: DType, *, is_candidate: bool, is_plain: bool
) -> Numbers | None:
    """The product of a term's scales and then its weights, if no step on the way is extreme."""
    sign = -1 if term.negated else 1
    if len(parts) == 1 and is_plain:
        return parts[0]._replace(data=parts[0].data * sign) if term.negated else parts[0]
    data: Data = np.full(1, float(sign))
    radius: Data = np.zeros(1)
    for place, part in enumerate(parts):
        size, earlier = np.abs(part.data.astype(np.float64)), np.abs(data)
        is_free = place == len(term.scales) or (place == 0 and not term.factors + term.divisors)
        low, high = (0, HEADROOM) if is_free else (1 / HEADROOM, PLAIN)
        if not (((size >= low) | (size == 0)) & (size <= high)).all():
            return None
        data = data * part.data
        radius = radius * size + (0 if part.radius is None else part.radius * earlier)
        radius = radius + bool(place) * dtype.roundoff * np.abs(data)
        is_new = is_candidate and term.known < place < len(term.scales)
        if (is_new and (earlier > np.maximum(np.abs(data), 1)).any()) or (earlier > PLAIN).any():
            return None
        if ((earlier < 1 / PLAIN) & (earlier > 0) & (size > 1)).any() and not is_free:
            return None
        is_hoisted = len(term.factors) > 1 and not is_free
        if is_hoisted and ((np.abs(data) < 1 / HEADROOM) & (data != 0)).any():
            return None  # Without its scales, the product may overflow that much earlier.
    if not data.any() or (len(parts) < 2 and all(part.radius is None for part in parts)):
        return Numbers(data)
    return Numbers(data, radius, settled=False)


def has_any_order(count: Size) -> bool:
    """Whether a kernel may round a sum of so many terms by as much as its largest term.

    A sum of two has one order, and is exact where they cancel.
    """
    return known(count > 2)


def is_noisy(term: Term) -> bool:
    """Whether it has an error as large as one more rounding, or a small constant as a factor."""
    return term.is_part or any(map(_is_noisy, (x.of for x in term.factors + term.divisors)))


def _is_noisy(y: Instruction) -> bool:
    if y.is_constant:
        numbers = numbers_of(y) if has_fractions(y) else None
        return numbers is not None and bool(np.abs(numbers.data).max() <= EXACT_SHIFT)
    is_weighted = y.name in ("dot", "convolve") and any(map(has_fractions, y.operands))
    return is_weighted or not y.is_reproducible


def rounds_no_more(original: Sum, candidate: Sum, partners: Sequence[int]) -> bool:
    """Whether the original's own roundings are as large as each of the candidate's.

    That is so for a value that the original has too, and for one that is a sum or a difference of
    its noisy values and its total. `partners` has the original's term for each of the candidate's.
    """
    count = len(original.terms)
    noisy = {place for place, term in enumerate(original.terms) if is_noisy(term)}
    own = [frozenset(places) for places in original.rounded]
    large = [{place} for place in noisy] + [{*x} for x in own if x & noisy] + [{*range(count)}]

    def rank(sets: Sequence[set[int]]) -> int:
        return int(
            np.linalg.matrix_rank(np.array([[x in s for x in range(count)] for s in sets], float))
        )

    theirs = ({partners[place] for place in places} for places in candidate.rounded)
    return all(x in own or rank([*large, x]) == rank(large) for x in theirs)
