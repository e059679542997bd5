"""Symbolic sizes and conditions. Their algebra makes one object for each, so `is` compares them."""

import math
import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, TypeAlias

from onnx_assay.core.sizes import Condition, Size, Symbolic, Truth, Undecided, known, pick
from onnx_assay.core.symbolic import polynomials
from onnx_assay.core.symbolic.polynomials import Monomial, Terms

AtomKind: TypeAlias = Literal["symbol", "floor", "min", "max", "pick"]
FormulaKind: TypeAlias = Literal[">=", "==", "!=", "and", "or"]
_NUMBER = operator.attrgetter("number")


@dataclass(frozen=True, eq=False)
class Atom:
    """A variable of the polynomials: a symbol, or an operation that a polynomial cannot express."""

    number: int
    kind: AtomKind
    arguments: tuple[Any, ...] = ()
    name: str = ""
    limits: tuple[float, float] = (-math.inf, math.inf)
    source: Any = field(default=None, repr=False)
    """For a symbol that depends on data, what defines it."""
    depth: int = 0
    length: int = 1
    """About how many words it takes to write."""

    def __str__(self) -> str:
        if self.kind == "symbol":
            return self.name
        if self.kind == "floor":
            return "({}//{})".format(*map(_grouped, self.arguments))
        return f"{self.kind}({', '.join(map(str, self.arguments))})"


def _grouped(size: Size) -> str:
    text = str(size)
    bare = not isinstance(size, Expression) or size.atom is not None
    return f"({text})" if not bare or "//" in text else text


def terms_of(size: Size) -> Terms:
    if isinstance(size, Expression):
        return size.terms
    try:
        return {(): operator.index(size)} if size else {}
    except TypeError:
        raise Undecided(f"a size meets {size!r}, which is not an integer") from None


class Maker(Protocol):
    """What sizes and facts ask of the algebra that made them."""

    atoms: list[Atom]
    formulas: dict[tuple[Any, ...], "Formula"]
    knowledge: Any
    facts: int
    equations: int

    def of(self, atom: Atom) -> "Expression": ...
    def size(self, terms: Terms) -> Size: ...
    def expression(self, terms: Terms) -> "Expression": ...
    def floor(self, dividend: Size, divisor: Size) -> Size: ...
    def extreme(self, kind: Literal["min", "max"], a: Size, b: Size) -> Size: ...
    def pick(self, condition: Truth, then: Size, otherwise: Size) -> Size: ...
    def formula(self, kind: FormulaKind, parts: tuple[Any, ...]) -> "Formula": ...
    def nonnegative(self, size: Size) -> Truth: ...
    def zero(self, size: Size) -> Truth: ...
    def joined(self, kind: FormulaKind, conditions: Iterable[Truth]) -> Truth: ...
    def decide(self, formula: "Formula") -> bool | None: ...
    def replaced(self, size: "Expression", value: Callable[[Atom], Size]) -> Size: ...
    def rebuilt(self, item: "Atom | Formula", change: Callable[[Any], Any]) -> Any: ...


class Expression(Symbolic):
    """A polynomial over atoms that is not a constant."""

    __array_ufunc__ = None  # Lets `numpy_integer + size` reach `__radd__`.

    def __init__(self, algebra: Maker, terms: Terms) -> None:
        self.algebra = algebra
        self.terms = terms
        self._sums: dict[tuple[int, Size], Size] = {}
        self._products: dict[tuple[type, Size], Size] = {}
        self._parts: tuple[int, Expression, int] | None = None
        factors = [algebra.atoms[number] for monomial in terms for number in monomial]
        self.atoms = factors if len(factors) == 1 else sorted(set(factors), key=_NUMBER)
        self.depth = max([atom.depth for atom in factors])
        self.length = sum([atom.length for atom in factors])
        self.atom = factors[0] if terms == {(factors[0].number,): 1} else None
        """The atom, if the expression is nothing else."""

    @property
    def parts(self) -> tuple[int, "Expression", int]:
        """As `factor · core + offset`."""
        if self._parts is None:
            factor, core, offset = polynomials.split(self.terms)
            self._parts = factor, self.algebra.expression(core), offset
        return self._parts

    def __add__(self, other: Size) -> Size:
        return self._plus(other, 1)

    def __sub__(self, other: Size) -> Size:
        return self._plus(other, -1)

    def _plus(self, other: Size, sign: int) -> Size:
        if type(other) is int and not other:
            return self
        key = sign, other
        if key not in self._sums:
            terms = polynomials.added(self.terms, terms_of(other), sign)
            self._sums[key] = self.algebra.size(terms)
        return self._sums[key]

    def __mul__(self, other: Size) -> Size:
        if type(other) is int and other == 1:
            return self
        key = type(other), other  # 2.0 is no size, though it equals one.
        if key not in self._products:
            terms = polynomials.multiplied(self.terms, terms_of(other))
            self._products[key] = self.algebra.size(terms)
        return self._products[key]

    def __floordiv__(self, other: Size) -> Size:
        return self if type(other) is int and other == 1 else self.algebra.floor(self, other)

    def __rfloordiv__(self, other: Size) -> Size:
        return self.algebra.floor(other, self)

    def __eq__(self, other: Size) -> Truth:  # type: ignore[override]
        return other is self or (other is not None and self.algebra.zero(self - other))

    def __ge__(self, other: Size) -> Truth:
        return self.algebra.nonnegative(self - other)

    __hash__ = object.__hash__

    def smaller(self, other: Size) -> Size:
        return self.algebra.extreme("min", self, other)

    def larger(self, other: Size) -> Size:
        return self.algebra.extreme("max", self, other)

    def broadcast(self, other: Size) -> Size:
        if not isinstance(other, Symbolic):
            return self if other == 1 else other
        if known((self >= 1) & (other >= 1)):
            return self.larger(other)
        return pick(self == 1, other, self)

    def __repr__(self) -> str:
        if self.atom is not None and self.atom.kind == "floor":
            return str(self.atom)[1:-1]
        ordered = sorted(self.terms.items(), key=lambda term: (term[1] < 0, -len(term[0]), term[0]))
        ordered.sort(key=lambda term: not term[0])
        return "".join(self._term(*term) for term in ordered).removeprefix("+")

    def _term(self, monomial: Monomial, coefficient: int) -> str:
        factors = [str(self.algebra.atoms[number]) for number in monomial]
        number = [str(abs(coefficient))] if abs(coefficient) != 1 or not factors else []
        return ("+" if coefficient > 0 else "-") + "*".join(number + factors)


class Formula(Condition):
    """An expression compared with zero, or several formulas joined."""

    def __init__(self, algebra: Maker, kind: FormulaKind, parts: tuple[Any, ...]) -> None:
        self.algebra = algebra
        self.kind = kind
        self.parts = parts
        self.number = len(algebra.formulas)
        self.depth: int = 1 + max(part.depth for part in parts)
        self.length: int = sum(part.length for part in parts)

    def decided(self) -> bool | None:
        return self.algebra.decide(self)

    def negated(self) -> Truth:
        if self.kind == ">=":
            return self.algebra.nonnegative(-self.parts[0] - 1)
        if self.kind in ("==", "!="):
            return self.algebra.formula("!=" if self.kind == "==" else "==", self.parts)
        opposites = [part.negated() for part in self.parts]
        return self.algebra.joined("or" if self.kind == "and" else "and", opposites)

    def pick(self, then: Size, otherwise: Size) -> Size:
        return self.algebra.pick(self, then, otherwise)

    def __and__(self, other: Truth) -> Truth:
        return self if other is True else self.algebra.joined("and", [self, other])

    def __or__(self, other: Truth) -> Truth:
        return self if other is False else self.algebra.joined("or", [self, other])

    def __repr__(self) -> str:
        if self.kind in ("and", "or"):
            return "(" + f" {self.kind} ".join(map(str, self.parts)) + ")"
        terms = self.parts[0].terms.items()
        left = self.algebra.size({key: value for key, value in terms if value > 0})
        right = self.algebra.size({key: -value for key, value in terms if value < 0})
        if isinstance(left, int):
            return f"{right} {'<=' if self.kind == '>=' else self.kind} {left}"
        return f"{left} {self.kind} {right}"


def symbols_in(items: Iterable[object]) -> list[Atom]:
    """The symbols of the sizes and conditions among the items, and in tuples of them, in order."""
    seen: set[Atom] = set()
    pending = list(items)
    while pending:
        item = pending.pop()
        if isinstance(item, tuple):
            pending.extend(item)
        elif isinstance(item, Formula):
            pending.extend(item.parts)
        elif isinstance(item, Expression):
            pending.extend(atom.arguments for atom in item.atoms if atom not in seen)
            seen.update(item.atoms)
    return sorted((atom for atom in seen if atom.kind == "symbol"), key=lambda atom: atom.number)


def value_at(item: Size | Truth, values: Mapping[Atom, int]) -> int:
    """Raises KeyError for a symbol with no value, and ZeroDivisionError."""
    if isinstance(item, Formula):
        parts = (value_at(part, values) for part in item.parts)
        if item.kind in ("and", "or"):
            return all(parts) if item.kind == "and" else any(parts)
        number = next(parts)
        return number >= 0 if item.kind == ">=" else (number == 0) == (item.kind == "==")
    if not isinstance(item, Expression):
        return int(item)  # type: ignore[arg-type]
    at = {atom.number: _atom_at(atom, values) for atom in item.atoms}
    return sum(value * math.prod(at[number] for number in key) for key, value in item.terms.items())


def _atom_at(atom: Atom, values: Mapping[Atom, int]) -> int:
    if atom.kind == "symbol":
        return values[atom]
    if atom.kind == "pick":
        return value_at(atom.arguments[1 if value_at(atom.arguments[0], values) else 2], values)
    a, b = (value_at(argument, values) for argument in atom.arguments)
    return a // b if atom.kind == "floor" else min(a, b) if atom.kind == "min" else max(a, b)
