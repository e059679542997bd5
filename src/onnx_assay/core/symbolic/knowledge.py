"""Deciding conditions on sizes from facts. An answer is always right, and may be "unknown"."""

import math
from collections.abc import Iterator
from typing import Any, TypeAlias

from onnx_assay.core.sizes import Size, Truth, Undecided
from onnx_assay.core.symbolic import polynomials
from onnx_assay.core.symbolic.expressions import Atom, Expression, Formula, Maker, terms_of

LARGEST_SIZE = 2**31 - 1
_CASES = 4  # How many atoms deep an inequality is split into cases.

Range: TypeAlias = tuple[Any, Any]
"""Integers, or infinities."""
_ANY: Range = (-math.inf, math.inf)
_HUGE = 2**512  # A bound past this counts as none, since Python cannot add it to an infinity.


class Knowledge:
    """The facts of one scope. Those of the scopes around it hold too."""

    def __init__(self, algebra: Maker, parent: "Knowledge | None") -> None:
        self.algebra = algebra
        self.facts: dict[Formula, None] = {}
        self._chain: tuple[Knowledge, ...] = (self, *(parent._chain if parent else ()))
        self._limits: dict[int, Range] = {}  # By the identity of a core.
        self._equals: dict[Atom, Size] = {}
        self._answers: dict[tuple[Any, ...], Any] = {}
        self._answered_at = 0

    def _cache(self) -> dict[tuple[Any, ...], Any]:
        if self._answered_at != self.algebra.facts:
            self._answers, self._answered_at = {}, self.algebra.facts
        return self._answers

    def assume(self, condition: Truth) -> None:
        formula = self.simplified(condition)
        if not isinstance(formula, Formula) or self.truth(formula) is not None:
            return
        if formula.kind == "and":
            for part in formula.parts:
                self.assume(part)
            return
        if formula.kind == "or":
            possible = [part for part in formula.parts if self.truth(part) is None]
            if len(possible) == 1:
                return self.assume(possible[0])
        elif formula.kind == ">=":
            factor, core, offset = formula.parts[0].parts
            self._limit(core, (-offset, math.inf) if factor > 0 else (-math.inf, offset))
        elif formula.kind == "==":
            if (reduced := self._cancelled(formula)) is not formula:
                return self.assume(reduced)
            self._equate(formula.parts[0])
        else:
            size = formula.parts[0]
            low, high = self.range(size)
            self.assume(size > 0 if low == 0 else size < 0 if high == 0 else True)
        self.facts[formula] = None
        self.algebra.facts += 1

    def note_axis(self, size: Expression) -> None:
        """Take it that a tensor has an axis of this size, which bounds it."""
        factor, core, offset = size.parts
        low, high = self.range(size)
        if factor > 0 and (low < 0 or high > LARGEST_SIZE):
            self._limit(core, (-(offset // factor), (LARGEST_SIZE - offset) // factor))
            self.algebra.facts += 1

    def _limit(self, core: Expression, limits: Range) -> None:
        self._limits[id(core)] = _both(self._limits.get(id(core), _ANY), limits)

    def _equate(self, size: Expression) -> None:
        """Take it that the size is zero, and from now on write its newest atom by the others."""
        _, core, offset = size.parts
        atom = size.atoms[-1]
        low, high = self.range(self.algebra.of(atom))
        line = polynomials.linear_in(size.terms, atom.number)
        if line and line[0] in ({(): 1}, {(): -1}):
            value = self.algebra.size(line[1]) * -line[0][()]
            # The atom's limits would otherwise be lost with it.
            self.assume(low == -math.inf or value >= low)
            self.assume(high >= LARGEST_SIZE or value <= high)
            if atom.kind != "symbol":
                self.assume(size >= 0)
                self.assume(size <= 0)
            self._equals[atom] = value
            self.algebra.equations += 1
        self._limit(core, (-offset, -offset))

    def _cancelled(self, equation: Formula) -> Truth:
        """The equation without the factors that cannot be zero."""
        terms = equation.parts[0].terms
        atoms = map(self.algebra.atoms.__getitem__, polynomials.common_monomial(terms))
        factor = tuple(atom.number for atom in atoms if self.range(self.algebra.of(atom))[0] > 0)
        if factor:
            terms = polynomials.exact_quotient(terms, {factor: 1})
        # Sizes after a strided window have the form `atom + 1`.
        for atom in equation.parts[0].atoms if len(terms) > 1 else ():
            if self.range(self.algebra.of(atom))[0] >= 0:
                terms = polynomials.exact_quotient(terms, {(atom.number,): 1, (): 1}) or terms
        return self.algebra.zero(self.algebra.size(terms))

    def simplified(self, item: Any) -> Any:
        """A size, a condition or a tuple of them, with the known equations applied."""
        if not self.algebra.equations:
            return item
        if isinstance(item, tuple):
            return tuple(map(self.simplified, item))
        if not isinstance(item, Expression | Formula):
            return item
        cache, key = self._cache(), ("simplified", id(item))
        if key not in cache:
            cache[key] = item  # Ends a cycle of equations.
            if isinstance(item, Formula):
                cache[key] = self.algebra.rebuilt(item, self.simplified)
            else:
                cache[key] = self.algebra.replaced(item, self._simplified_atom)
        return cache[key]

    def _simplified_atom(self, atom: Atom) -> Any:
        for scope in self._chain:
            if atom in scope._equals:
                return self.simplified(scope._equals[atom])
        result = self.algebra.rebuilt(atom, self.simplified)
        return result if result is self.algebra.of(atom) else self.simplified(result)

    def truth(self, condition: Truth) -> bool | None:
        if not isinstance(condition, Formula):
            return bool(condition)
        cache, key = self._cache(), ("truth", id(condition))
        if key not in cache:
            cache[key] = None
            try:
                cache[key] = self._truth(condition)
                if cache[key] is None and (plain := self.simplified(condition)) is not condition:
                    cache[key] = self.truth(plain)
            except Undecided:
                return None
        return cache[key]  # type: ignore[no-any-return]

    def _truth(self, formula: Formula) -> bool | None:
        if self._told(formula):
            return True
        if formula.kind in ("and", "or"):
            decisive, unknown = formula.kind == "or", False
            for truth in map(self.truth, formula.parts):
                if truth is decisive:
                    return decisive
                unknown |= truth is None
            return None if unknown else not decisive
        size = formula.parts[0]
        if formula.kind == "!=":
            equal = self.truth(formula.negated())
            return None if equal is None else not equal
        if formula.kind == ">=":
            return True if self._follows(size) else False if self._follows(-size - 1) else None
        if self._told(formula.negated()) or self._follows(size - 1) or self._follows(-size - 1):
            return False
        if self._follows(size) and self._follows(-size):
            return True
        reduced = self._cancelled(formula)
        return None if reduced is formula else self.truth(reduced)

    def _told(self, formula: Truth) -> bool:
        return any(formula in scope.facts for scope in self._chain)

    def _follows(self, size: Size, cases: int = _CASES) -> bool:
        """Whether the size is certainly not negative."""
        low, high = self.range(size)
        if low >= 0 or high < 0 or not cases or not isinstance(size, Expression):
            return bool(low >= 0)
        cache, key = self._cache(), ("follows", id(size), cases)
        if key not in cache:
            cache[key] = self._grows_from_zero(size) or any(
                all(self._follows(case, cases - 1) for case in enough)
                for enough in self._sufficient(size)
            )
        return bool(cache[key])

    def _grows_from_zero(self, size: Expression) -> bool:
        """Whether no coefficient is negative once each atom is counted from its least value."""
        lows = {atom: self.range(self.algebra.of(atom))[0] for atom in size.atoms}
        if not 1 < max(map(len, size.terms)) <= 5 or -math.inf in lows.values():
            return False
        shifted = self.algebra.replaced(size, lambda atom: self.algebra.of(atom) + lows[atom])
        return min(terms_of(shifted).values(), default=0) >= 0

    def _sufficient(self, size: Expression) -> Iterator[list[Size]]:
        """Lists of simpler sizes. If none in a list is negative, this one is not."""
        atom = next((atom for atom in reversed(size.atoms) if atom.kind != "symbol"), None)
        line = atom and polynomials.linear_in(size.terms, atom.number)
        if not atom or not line:
            return
        slope, rest = map(self.algebra.size, line)
        if atom.kind == "floor":
            inner, step = atom.arguments
            if isinstance(step, int) and isinstance(slope, int):
                least = inner - (step - 1) if slope > 0 else inner
                yield [slope * least + step * rest + step - 1]
            return
        cases = [slope * value + rest for value in atom.arguments[-2:]]
        low, high = self.range(slope)
        if (atom.kind == "max" and low >= 0) or (atom.kind == "min" and high <= 0):
            yield from ([case] for case in cases)
        else:
            yield cases

    def range(self, size: Size) -> Range:
        if not isinstance(size, Expression):
            return size, size
        cache, key = self._cache(), ("range", id(size))
        if key not in cache:
            factor, core, offset = size.parts
            if core is size:
                limits = self._atom_range(size.atom) if size.atom else self._sum_range(size)
                for scope in self._chain:
                    limits = _both(limits, scope._limits.get(id(size), _ANY))
            else:
                low, high = _times(self.range(core), (factor, factor))
                limits = low + offset, high + offset
            cache[key] = limits
        return cache[key]  # type: ignore[no-any-return]

    def _sum_range(self, size: Expression) -> Range:
        ranges = {atom.number: self.range(self.algebra.of(atom)) for atom in size.atoms}
        low = high = 0
        for monomial, coefficient in size.terms.items():
            term = (coefficient, coefficient)
            for number in monomial:
                term = _times(term, ranges[number])
            low, high = low + term[0], high + term[1]
        return low, high

    def _atom_range(self, atom: Atom) -> Range:
        if atom.kind == "symbol":
            return atom.limits
        (a, b), (c, d) = map(self.range, atom.arguments[-2:])
        if atom.kind == "floor":
            if c < 1:
                return _ANY
            low = a if a == -math.inf else a // c if a < 0 else 0 if d == math.inf else a // d
            return low, b if b == math.inf else max(b // c, -1)
        lowest, highest = {"min": (min, min), "max": (max, max), "pick": (min, max)}[atom.kind]
        return lowest(a, c), highest(b, d)


def _both(first: Range, second: Range) -> Range:
    return max(first[0], second[0]), min(first[1], second[1])


def _times(first: Range, second: Range) -> Range:
    corners = [a * b if a and b else 0 for a in first for b in second]
    low, high = min(corners), max(corners)
    return (
        -math.inf if low < -_HUGE else min(low, _HUGE),
        math.inf if high > _HUGE else max(high, -_HUGE),
    )
