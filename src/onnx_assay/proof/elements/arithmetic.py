"""Pairing the terms, factors and summed axes of two elements."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice, permutations
from typing import TypeAlias, TypeVar

from onnx_assay.core.dtypes import DType
from onnx_assay.core.instructions import Instruction, Numbers
from onnx_assay.core.sizes import known, product
from onnx_assay.proof.elements import moves, tables
from onnx_assay.proof.elements.cases import Element, Index
from onnx_assay.proof.elements.cutting import as_many_terms
from onnx_assay.proof.elements.floats import Floats
from onnx_assay.proof.elements.terms import (
    HIGHEST_POWER,
    Expansion,
    Reach,
    Term,
    are_powers,
    coefficient,
    has_any_order,
    is_noisy,
    rounds_no_more,
)
from onnx_assay.proof.passes import EVERYTHING, Keep

Match: TypeAlias = Callable[[Sequence[Element], Sequence[Element]], bool]
_MOST_ORDERS = 24
_T = TypeVar("_T")


def paired(
    ours: Sequence[_T],
    theirs: Sequence[_T],
    same: Callable[[_T, _T], bool],
    likeness: Callable[[_T, _T], int],
) -> list[int] | None:
    """For each of theirs, the place of an equal one of ours. The likeliest is tried first."""
    left, found = list(range(len(ours))), []
    for other in theirs if len(ours) == len(theirs) else ():
        likely = sorted(left, key=lambda place: -likeness(ours[place], other))
        partner = next((place for place in likely if same(ours[place], other)), None)
        if partner is None:
            break
        left.remove(partner)
        found.append(partner)
    return found if len(found) == len(theirs) == len(ours) else None


def likeness(a: Element, b: Element) -> int:
    x, y = unmoved(a.of), unmoved(b.of)
    return 2 * (x is y) + (x.name == y.name)


def unmoved(y: Instruction) -> Instruction:
    while y.name in ("reshape", "transpose", "broadcast", "slice") and not y.is_constant:
        y = y.operands[0]
    return y


def _term_likeness(a: Term, b: Term) -> int:
    return sum(likeness(x, y) for x in a.factors for y in b.factors)


class Arithmetic:
    def __init__(
        self,
        floats: Floats,
        same: Callable[..., bool],
        kept: Callable[[Instruction], Keep],
        shared: Callable[[Instruction], bool],
    ) -> None:
        self._floats, self._cases = floats, floats.cases
        self._same, self._kept, self._shared = same, kept, shared

    def constants(self, a: Element, b: Element, keep: Keep) -> bool:
        first, second = self._floats.constant(a, keep), self._floats.constant(b, keep)
        found = tables.evaluated(self._cases, [first, second]) if first and second else None
        return found is not None and self._alike(found[0], found[1], a.of.dtype, keep)

    def _alike(self, a: Numbers, b: Numbers, dtype: DType, keep: Keep) -> bool:
        if tables.are_alike(a, b, dtype, exactly=True):
            return True
        self._floats.lost |= EVERYTHING & ~keep
        how = {"exactly": Keep.BITS in keep, "summed": Keep.ZERO_SIGN not in keep}
        return tables.are_alike(a, b, dtype, **how)

    def reductions(self, a: Element, b: Element, keep: Keep, match: Match) -> bool:
        """Whether they combine the same elements, under some pairing of the axes."""
        cases, value = self._cases, self._floats.integers.value
        merged = self._may_regroup(a.of, keep)
        sizes = [moves.reduced_sizes(e.of, merged=merged) for e in (a, b)]
        if not cases.equal([product(sizes[0])], [product(sizes[1])]):
            return False
        axes = [[at for at, size in enumerate(x) if not known(size == 1)] for x in sizes]
        fine = int(len(axes[1]) > len(axes[0]))

        def holds(index: Index, order: Sequence[int]) -> bool:
            shape = [sizes[fine][axis] for axis in order]
            other = cases.reshaped(tuple(index[axis] for axis in order), shape, sizes[1 - fine])
            ours, theirs = (other, index) if fine else (index, other)
            return match(
                moves.reduced_operands(cases, a, ours, value),
                moves.reduced_operands(cases, b, theirs, value),
            )

        orders = islice(permutations(axes[fine]), _MOST_ORDERS)
        return any(cases.for_every(sizes[fine], partial(holds, order=x)) for x in orders)

    def _may_regroup(self, y: Instruction, keep: Keep) -> bool:
        """Whether one of the original's reductions may be taken as one with those before it."""
        kind = moves.KINDS[y.name]
        if not y.dtype.is_float or kind in ("max", "min"):
            return True
        counts = (product(moves.reduced_sizes(x, merged=False)) for x in moves.levels(y))
        *outer, first = [count for count in counts if not known(count == 1)] or [1]
        # In other groups, a product may overflow on the way.
        if outer and (keep or kind == "product" or not has_any_order(first)):
            return False
        self._floats.lost |= EVERYTHING if outer else Keep.NOTHING
        return True

    def sums(self, a: Element, b: Element, keep: Keep) -> bool:
        dtype, tried = a.of.dtype, None
        if not dtype.is_float:
            return False
        if Keep.ZERO_SIGN in keep and a.negated != b.negated:
            return False  # −(x − y) and y − x differ where x is y.
        is_exact = bool(keep) or dtype.bits < 32 or a.of.is_huge or b.of.is_huge
        for reach in [Reach.ONE_STEP] if is_exact else [Reach.SCALES, Reach.PRODUCTS]:
            sides = (
                Expansion(self._floats, reach, keep, self._must_stay),
                Expansion(self._floats, reach, keep, self._is_shared_sum),
            )
            ours, theirs = sides[0].sum(a), sides[1].sum(b)
            outline = [(len(x.factors), len(x.divisors)) for x in ours.terms + theirs.terms]
            if outline == tried:
                break
            tried, same = outline, partial(self._terms, sides, dtype, keep, is_exact)
            for first, second in [(ours, theirs)] if is_exact else as_many_terms(ours, theirs):
                partners = paired(first.terms, second.terms, same, _term_likeness)
                if partners is not None and rounds_no_more(first, second, partners):
                    is_cut = first is not ours or second is not theirs
                    is_moved = is_cut or len(partners) > 2 or reach is Reach.PRODUCTS
                    self._floats.lost |= EVERYTHING if is_moved else Keep.ZERO_SIGN & ~keep
                    return True
        return False

    def _is_shared_sum(self, y: Instruction) -> bool:
        is_sum = y.name in ("add", "subtract") and not y.operands[1].is_constant
        return is_sum and self._shared(y)

    def _must_stay(self, y: Instruction) -> bool:
        return bool(self._kept(y)) or self._is_shared_sum(y)

    def _terms(
        self, sides: Sequence[Expansion], dtype: DType, keep: Keep, is_exact: bool, a: Term, b: Term
    ) -> bool:
        same = partial(self._products, dtype, keep, is_exact)
        if not (_is_one_sum(a) and _is_one_sum(b)):
            return same(a, b)
        if (a.constants or b.constants or self._kept(a.factors[0].of) & ~keep) and same(a, b):
            return True

        def match(ours: Sequence[Element], theirs: Sequence[Element]) -> bool:
            inner = sides[0].summand(ours), sides[1].summand(theirs)
            return same(*map(_scaled_inside, inner, (a, b)))

        is_free = not self._kept(a.factors[0].of) & ~keep
        return is_free and self.reductions(a.factors[0], b.factors[0], keep, match)

    def _products(self, dtype: DType, keep: Keep, is_exact: bool, a: Term, b: Term) -> bool:
        if (len(a.factors), len(a.divisors)) != (len(b.factors), len(b.divisors)):
            return False
        is_plain = a.is_plain and b.is_plain
        # In another order, a product of three values may overflow on the way.
        is_safe = len(a.factors + a.divisors) <= 2 or (
            len(a.factors) <= HIGHEST_POWER and are_powers(self._floats, a)
        )
        if not is_safe or (is_exact and not is_plain):
            return False
        self._floats.lost |= Keep.NOTHING if is_plain else EVERYTHING

        def divide_alike(x: Element, y: Element) -> bool:
            return self._same(x, y, Keep.ZERO_SIGN if self._floats.constant(x) else Keep.NOTHING)

        return any(
            paired(x.factors, b.factors, self._same, likeness) is not None
            and paired(x.divisors, b.divisors, divide_alike, likeness) is not None
            and self._coefficients(x, b, dtype, keep, is_plain)
            for x in (a, *(a.with_sign_inside() if a.negated != b.negated else ()))
        )

    def _coefficients(self, a: Term, b: Term, dtype: DType, keep: Keep, is_plain: bool) -> bool:
        ours, theirs = a.constants, b.constants
        if not ours and not theirs:
            return a.negated == b.negated
        if not ours and len(a.factors + a.divisors) == 1 and not is_noisy(a):
            keep |= Keep.BITS  # The original does not round this value, so nothing else may.
        found = tables.evaluated(self._cases, ours + theirs)
        if found is None:
            return False
        first = coefficient(found[: len(ours)], a, dtype, is_candidate=False, is_plain=is_plain)
        second = coefficient(found[len(ours) :], b, dtype, is_candidate=True, is_plain=is_plain)
        return first is not None and second is not None and self._alike(first, second, dtype, keep)


def _scaled_inside(summand: Term, whole: Term) -> Term:
    """A summand with the constants that its whole sum is scaled by."""
    is_moved = whole.is_moved or bool(whole.constants)
    return summand.times(replace(whole, factors=(), is_moved=is_moved))


def _is_one_sum(term: Term) -> bool:
    is_single = len(term.factors) == 1 and not term.divisors
    return is_single and moves.KINDS.get(term.factors[0].of.name) == "sum"
