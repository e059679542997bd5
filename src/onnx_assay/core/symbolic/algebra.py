"""Making sizes and conditions in a normal form, so that equal ones are mostly one object."""

import math
import re
from collections.abc import Callable, Iterable
from typing import Any, Literal

from onnx_assay.core.dtypes import ALL_DTYPES
from onnx_assay.core.sizes import Size, Truth, Undecided, known, negated, product
from onnx_assay.core.symbolic import polynomials
from onnx_assay.core.symbolic.expressions import (
    Atom,
    AtomKind,
    Expression,
    Formula,
    FormulaKind,
    terms_of,
)
from onnx_assay.core.symbolic.knowledge import LARGEST_SIZE, Knowledge
from onnx_assay.core.symbolic.polynomials import Terms

RESERVED_WORDS = frozenset(
    {"and", "or", "True", "False", "None", "inf", "nan", "return", *map(str, ALL_DTYPES)}
)
"""No symbol has one of these names, so that a printed program reads in one way."""

# Past these a size is given up on, which bounds both the work and the depth of recursion.
_DEEPEST = 24
_LONGEST = 4000
_WIDEST = 2**256


class Algebra:
    """The symbols of one trace, and all that is made of them."""

    def __init__(self) -> None:
        self.atoms: list[Atom] = []
        self.formulas: dict[tuple[Any, ...], Formula] = {}
        self.knowledge = Knowledge(self, None)
        """What holds at the place that is being traced."""
        self.doubts: dict[tuple[Knowledge, Formula], None] = {}
        """The questions that could not be answered when they were asked."""
        self.facts = 0
        self.equations = 0
        self._expressions: dict[frozenset[Any], Expression] = {}
        self._operations: dict[tuple[Any, ...], Size] = {}
        self._names = dict.fromkeys(RESERVED_WORDS, 0)

    def symbol(
        self, name: str, low: float = 1, high: float = LARGEST_SIZE, source: Any = None
    ) -> Expression:
        """A new symbol. Its name is made a unique identifier."""
        stem = name = re.sub(r"\W|^(?=\d)|^$", "_", name, flags=re.ASCII)
        while name in self._names:
            self._names[stem] += 1
            name = f"{stem}_{self._names[stem]}"
        self._names[name] = 0
        self.atoms.append(Atom(len(self.atoms), "symbol", (), name, (low, high), source))
        return self.of(self.atoms[-1])

    def of(self, atom: Atom) -> Expression:
        return self.expression({(atom.number,): 1})

    def size(self, terms: Terms) -> Size:
        if not terms or (len(terms) == 1 and () in terms):
            return terms.get((), 0)
        return self.expression(terms)

    def expression(self, terms: Terms) -> Expression:
        key = frozenset(terms.items())
        found = self._expressions.get(key)
        if found is None:
            found = _bounded(Expression(self, terms))
            if len(terms) > polynomials.MOST_TERMS or max(map(abs, terms.values())) > _WIDEST:
                raise Undecided("a size has grown too long to follow")
            self._expressions[key] = found
        return found

    def _operation(self, kind: AtomKind, *arguments: Any) -> Size:
        key = (kind, *arguments)
        if key not in self._operations:
            depth = 1 + max(getattr(argument, "depth", 0) for argument in arguments)
            length = 1 + sum(getattr(argument, "length", 1) for argument in arguments)
            self.atoms.append(Atom(len(self.atoms), kind, arguments, depth=depth, length=length))
            self._operations[key] = self.of(self.atoms[-1])
        return self._operations[key]

    def floor(self, dividend: Size, divisor: Size) -> Size:
        """`dividend // divisor`, wherever the divisor is not zero."""
        top, bottom = terms_of(dividend), terms_of(divisor)
        if not bottom:
            raise Undecided("a size is divided by zero")
        if isinstance(divisor, Expression):
            if (exact := polynomials.exact_quotient(top, bottom)) is not None:
                return self.size(exact)
            common = math.gcd(*top.values(), *bottom.values())
            shared = {polynomials.common_monomial(top, bottom): common}
            dividend, divisor = (
                self.size(polynomials.exact_quotient(terms, shared) or {})
                for terms in (top, bottom)
            )
            if isinstance(divisor, Expression):
                return self._operation("floor", dividend, divisor)
        divisor = int(divisor)
        if divisor < 0:
            dividend, divisor = -dividend, -divisor
        terms = terms_of(dividend).items()
        whole = self.size({key: value // divisor for key, value in terms if value // divisor})
        rest = self.size({key: value % divisor for key, value in terms if value % divisor})
        return whole + self._small_floor(rest, divisor) if isinstance(rest, Expression) else whole

    def _small_floor(self, rest: Expression, divisor: int) -> Size:
        """Every coefficient lies between 0 and the divisor."""
        common = math.gcd(divisor, *(value for key, value in rest.terms.items() if key))
        if common > 1:
            terms = {key: value // common for key, value in rest.terms.items() if value // common}
            return self.floor(self.size(terms), divisor // common)
        for atom in rest.atoms:
            if atom.kind == "floor" and rest.terms.get((atom.number,)) == 1:
                inner, step = atom.arguments
                others = rest - self.of(atom)
                if isinstance(step, int) and atom not in getattr(others, "atoms", ()):
                    return self.floor(inner + others * step, step * divisor)
        if known(rest < divisor) and known(rest >= 0):
            return 0
        return self._operation("floor", rest, divisor)

    def extreme(self, kind: Literal["min", "max"], a: Size, b: Size) -> Size:
        a, b = sorted((self.size(terms_of(a)), self.size(terms_of(b))), key=_order)
        if known(a <= b):
            return a if kind == "min" else b
        if known(b <= a):
            return b if kind == "min" else a
        return self._operation(kind, a, b)

    def pick(self, condition: Truth, then: Size, otherwise: Size) -> Size:
        truth = condition.decided() if isinstance(condition, Formula) else condition
        if truth is not None:
            return then if truth else otherwise
        assert isinstance(condition, Formula)
        gap = then - otherwise
        if isinstance(gap, int) and not gap:
            return then
        if condition.kind == "!=":
            return self.pick(condition.negated(), otherwise, then)
        if condition.kind == "==" and self.zero(gap) is condition:
            return otherwise
        return self._operation("pick", condition, then, otherwise)

    def formula(self, kind: FormulaKind, parts: tuple[Any, ...]) -> Formula:
        key = (kind, *map(id, parts))
        if key not in self.formulas:
            self.formulas[key] = _bounded(Formula(self, kind, parts))
        return self.formulas[key]

    def nonnegative(self, size: Size) -> Truth:
        if not isinstance(size, Expression):
            return size >= 0
        factor, core, offset = size.parts
        bound = offset // abs(factor)
        if core.atom and core.atom.kind == "floor" and isinstance(core.atom.arguments[1], int):
            inner, step = core.atom.arguments
            shifted = inner + bound * step if factor > 0 else (bound + 1) * step - 1 - inner
            return self.nonnegative(shifted)
        if abs(factor) != 1:
            size = (core if factor > 0 else -core) + bound
        return self.formula(">=", (size,))

    def zero(self, size: Size) -> Truth:
        if not isinstance(size, Expression):
            return size == 0
        factor, core, offset = size.parts
        if offset % factor:
            return False
        return self.formula("==", (size if factor == 1 else core + offset // factor,))

    def joined(self, kind: FormulaKind, conditions: Iterable[Truth]) -> Truth:
        parts: dict[int, Formula] = {}
        for condition in conditions:
            if not isinstance(condition, Formula):
                if bool(condition) == (kind == "or"):
                    return kind == "or"
            elif condition.kind == kind:
                parts.update((part.number, part) for part in condition.parts)
            else:
                parts[condition.number] = condition
        if len(parts) < 2:
            return next(iter(parts.values()), kind == "and")
        return self.formula(kind, tuple(parts[number] for number in sorted(parts)))

    def decide(self, formula: Formula) -> bool | None:
        truth = self.knowledge.truth(formula)
        if truth is None:
            self.doubts[self.knowledge, formula] = None
        return truth

    def replaced(self, size: Expression, value: Callable[[Atom], Size]) -> Size:
        """The size with each atom replaced by its `value`."""
        values = {atom.number: value(atom) for atom in size.atoms}
        if all(values[atom.number] is self.of(atom) for atom in size.atoms):
            return size
        terms = size.terms.items()
        return sum(product(values[number] for number in key) * factor for key, factor in terms)

    def rebuilt(self, item: Atom | Formula, change: Callable[[Any], Any]) -> Any:
        """An atom or a formula made again from changed parts."""
        if isinstance(item, Formula):
            parts = [change(part) for part in item.parts]
            if item.kind in ("and", "or"):
                return self.joined(item.kind, parts)
            if item.kind == ">=":
                return self.nonnegative(parts[0])
            return self.zero(parts[0]) if item.kind == "==" else negated(self.zero(parts[0]))
        parts = [change(argument) for argument in item.arguments]
        if all(new is old for new, old in zip(parts, item.arguments, strict=True)):
            return self.of(item)
        if item.kind == "min" or item.kind == "max":
            return self.extreme(item.kind, *parts)
        return self.floor(*parts) if item.kind == "floor" else self.pick(*parts)


def _order(size: Size) -> tuple[bool, list[Any]]:
    return isinstance(size, int), sorted(terms_of(size).items())


def _bounded(item: Any) -> Any:
    if item.depth > _DEEPEST or item.length > _LONGEST:
        raise Undecided("a size has grown too long to follow")
    return item
