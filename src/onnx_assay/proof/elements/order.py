"""What a case says of the order of floats. Any float may be NaN, which has no order."""

import math
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import NamedTuple, TypeAlias

from onnx_assay.proof.elements.cases import Cases, Element, Split

UNORDERED = "?"
Limits: TypeAlias = Callable[[Element], tuple[float, float] | None]
"""The least and the greatest that an element can be, if it is known to be no NaN."""


class Unknown(NamedTuple):
    number: int
    negated: bool = False


Point: TypeAlias = Unknown | float


class Ordered(NamedTuple):
    left: Point
    relation: str
    right: Point


class IsNan(NamedTuple):
    number: int
    truth: bool
    is_input: bool


class Order:
    def __init__(
        self,
        cases: Cases,
        plain: Callable[[Element], Element | float],
        identical: Callable[[Element, Element], bool],
        limits: Limits,
    ) -> None:
        """`plain` follows moves and choices to a number, or to an element that is computed."""
        self._limits = limits
        self._cases, self._plain, self._identical = cases, plain, identical
        self._count = 0

    def relation(self, a: Element, b: Element) -> str:
        """One of `<`, `=`, `>` and UNORDERED. Raises Split."""
        left, right = self._point(a), self._point(b)
        if (found := self._by_limits(left, right)) is not None:
            return found
        if self._is_nan(left) or self._is_nan(right):
            return UNORDERED
        answers = self._cases.current.answers
        if (left, right) not in answers:
            facts = [Ordered(left, relation, right) for relation in "<>="]
            answers[left, right] = [fact for fact in facts if self._is_possible(fact)]
        if len(answers[left, right]) != 1:
            raise Split(*answers[left, right])
        return str(answers[left, right][0].relation)

    def _by_limits(self, left: Point, right: Point) -> str | None:
        if isinstance(left, float) == isinstance(right, float):
            return None
        a, b = (
            (x, x) if isinstance(x, float) else self._limits(self._element(x))
            for x in (left, right)
        )
        if a is None or b is None:
            return None
        is_equal = a[0] == a[1] == b[0] == b[1]
        return "<" if a[1] < b[0] else ">" if a[0] > b[1] else "=" if is_equal else None

    def is_nan(self, e: Element) -> bool:
        return self._is_nan(self._point(e))

    def _is_nan(self, point: Point) -> bool:
        if isinstance(point, float):
            return math.isnan(point)
        for fact in self._cases.current.others:
            if isinstance(fact, IsNan) and fact.number == point.number:
                return fact.truth
        x = self._element(point).of
        if x.name in ("convert", "narrow") and not x.operands[0].dtype.is_float:
            return False
        raise Split(*(IsNan(point.number, truth, x.name == "input") for truth in (False, True)))

    @property
    def nans(self) -> list[IsNan]:
        return [x for x in self._cases.current.others if isinstance(x, IsNan) and x.truth]

    def is_known_nan(self, e: Element) -> bool:
        point = self._named(e)
        return point is not None and any(x.number == point.number for x in self.nans)

    def first_equal(self, e: Element) -> Element | float | None:
        """A number or an earlier element that this one is assumed to equal."""
        ties = [x for x in self._facts() if x.relation == "="]
        point = self._named(e) if ties else None
        if point is None:
            return None
        equal = [x for x, _ in _reached(point, _edges(ties, ()))]
        best = min(equal, key=lambda x: (-1, False) if isinstance(x, float) else x, default=point)
        if isinstance(best, float):
            return best
        return self._element(best) if best.number < point.number else None

    def _facts(self) -> list[Ordered]:
        return [x for x in self._cases.current.others if isinstance(x, Ordered)]

    def _element(self, point: Unknown) -> Element:
        named = self._cases.current.named
        found = next(e for e, x in named if isinstance(x, Unknown) and x.number == point.number)
        return found.flipped(point.negated)

    def _named(self, e: Element) -> Unknown | None:
        for other, point in self._cases.current.named:
            if other.of is e.of and self._cases.equal(other.at, e.at):
                return Unknown(point.number, e.negated)
        return None

    def _point(self, given: Element) -> Point:
        e = self._plain(given)
        if isinstance(e, float):
            return e + 0.0  # One zero.
        if (point := self._named(e)) is not None:
            return point
        plain, named = e.flipped(e.negated), self._cases.current.named
        alike = (x for y, x in [*named] if y.of.dtype is e.of.dtype and self._identical(y, plain))
        self._count += 1
        named.append((plain, point := next(alike, Unknown(self._count))))
        return Unknown(point.number, e.negated)

    def _is_possible(self, fact: Ordered) -> bool:
        """Unless something would then be less than itself."""
        facts = [*self._facts(), fact]
        points = {x for each in facts for side in each[::2] for x in (side, _negative(side))}
        edges = _edges(facts, tuple(points | {math.inf, -math.inf}))
        return (fact.left, True) not in _reached(fact.left, edges)


Edges: TypeAlias = dict[Point, list[tuple[Point, bool]]]
"""From each point to those that are no less, with whether they are greater."""


def _negative(point: Point) -> Point:
    return -point + 0.0 if isinstance(point, float) else Unknown(point.number, not point.negated)


def _edges(facts: list[Ordered], points: tuple[Point, ...]) -> Edges:
    edges: Edges = {}
    for low, high, is_strict in _pairs(facts, points):
        edges.setdefault(low, []).append((high, is_strict))
        edges.setdefault(_negative(high), []).append((_negative(low), is_strict))
    return edges


def _pairs(facts: list[Ordered], points: tuple[Point, ...]) -> Iterator[tuple[Point, Point, bool]]:
    for left, relation, right in facts:
        if relation != ">":
            yield left, right, relation == "<"
        if relation != "<":
            yield right, left, relation == ">"
    numbers = sorted(x for x in points if isinstance(x, float))
    yield from ((low, high, True) for low, high in pairwise(numbers))
    yield from ((x, math.inf, False) for x in points if not isinstance(x, float))


def _reached(start: Point, edges: Edges) -> set[tuple[Point, bool]]:
    found: set[tuple[Point, bool]] = set()
    pending = [(start, False)]
    while pending:
        point, was_strict = pending.pop()
        new = {(x, was_strict or is_strict) for x, is_strict in edges.get(point, ())} - found
        found |= new
        pending += new
    return found
