"""Unknown indices, and the cases into which a comparison splits."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias, cast

from onnx_assay.core.instructions import Instruction, Region
from onnx_assay.core.sizes import Size, Truth, known, negated, product
from onnx_assay.core.symbolic import (
    Algebra,
    Atom,
    Expression,
    Formula,
    Knowledge,
    polynomials,
    symbols_in,
)
from onnx_assay.core.symbolic.expressions import terms_of
from onnx_assay.proof.elements.grids import Grid, Lookup

Index: TypeAlias = tuple[Size, ...]
_FEW = 4  # A quotient with no more values than this is split into cases.
_POINTS_A_STEP = 2**16
_MOST_TRIED = 2**18  # Points at which a condition is evaluated, if reasoning does not settle it.


class Element(NamedTuple):
    of: Instruction
    at: Index
    """It always lies inside the tensor."""
    negated: bool = False

    def flipped(self, flip: bool = True) -> "Element":
        return self._replace(negated=not self.negated) if flip else self


class Split(Exception):
    """The answer depends on which of these holds. One of them always does."""

    def __init__(self, *facts: Any) -> None:
        self.facts = facts


class OutOfSteps(Exception):
    """A comparison has taken too long."""


@dataclass(frozen=True, eq=False)
class Turn:
    """The arguments of a loop's body are those of this turn."""

    loop: Instruction
    region: Region
    number: Size
    aliases: Mapping[Instruction, Instruction]
    """Arguments that equal another loop's."""


@dataclass
class Case:
    """All that is assumed, or found on those assumptions."""

    knowledge: Knowledge
    formulas: tuple[Formula, ...] = ()
    others: tuple[Any, ...] = ()
    """Facts about floats."""
    named: list[tuple[Element, Any]] = field(default_factory=list)
    """The elements that facts speak of, each with the symbol or number that stands for it."""
    aliases: dict[Instruction, Instruction] = field(default_factory=dict)
    settled: dict[Any, Any] = field(default_factory=dict)
    """Decided conditions, equal elements and limits. They hold in narrower cases too."""
    turns: tuple[Turn, ...] = ()
    bodies: frozenset[Region] = frozenset()
    """Those whose arguments already stand for some turn, so that no other can be entered."""
    answers: dict[Any, Any] = field(default_factory=dict)


class Cases:
    def __init__(self, algebra: Algebra, region: Region, steps: int) -> None:
        self.algebra, self.steps = algebra, steps
        self._region = region
        self.current = self._first_case()
        self._needs = [(x, symbols_in([x])) for x in region.knowledge.facts]
        self.lookups: dict[Atom, Lookup] = {}
        self._counts: dict[Atom, Size] = {}  # Each of these lies from 0 to under its count.
        self._remainders: dict[Atom, list[Size]] = {}  # By quotient. None of these is negative.

    def _first_case(self) -> Case:
        return Case(self._region.knowledge, bodies=frozenset(self._region.chain))

    def spend(self, steps: int = 1) -> None:
        self.steps -= steps
        if self.steps < 0:
            raise OutOfSteps

    @contextmanager
    def assuming(self, *facts: Any) -> Iterator[Case]:
        outer = self.current
        formulas = [x for x in facts if isinstance(x, Formula)]
        others = [x for x in facts if not isinstance(x, Formula | bool | Turn)]
        turns = [x for x in facts if isinstance(x, Turn)]
        knowledge = Knowledge(self.algebra, outer.knowledge) if formulas else outer.knowledge
        self.current = Case(
            knowledge,
            (*outer.formulas, *formulas),
            (*outer.others, *others),
            [*outer.named],
            outer.aliases | {x: y for turn in turns for x, y in turn.aliases.items()},
            dict(outer.settled),
            (*outer.turns, *turns),
            outer.bodies,
        )
        self.algebra.knowledge = knowledge
        try:
            for formula in formulas:
                knowledge.assume(formula)
            yield self.current
        finally:
            self.current, self.algebra.knowledge = outer, outer.knowledge

    @contextmanager
    def afresh(self) -> Iterator[None]:
        """With nothing assumed."""
        outer = self.current
        self.current, self.algebra.knowledge = self._first_case(), self._region.knowledge
        try:
            yield
        finally:
            self.current, self.algebra.knowledge = outer, outer.knowledge

    def always(self, holds: Callable[[], bool]) -> bool:
        """Whether it is true in every case that it splits into."""
        self.spend()
        try:
            return holds()
        except Split as split:
            facts = split.facts
        for fact in facts:
            with self.assuming(fact):
                if self._is_possible(fact) and not self.always(holds):
                    return False
        return True

    def _is_possible(self, fact: Any) -> bool:
        """Unless the original needs the opposite of the sizes that the fact speaks of."""
        symbols = {*symbols_in([fact])}
        needs = (x for x, own in self._needs if not symbols.isdisjoint(own))
        return all(self.truth(self._plain(x)) is not False for x in needs)

    def below(self, count: Size) -> Size:
        """A new unknown, from 0 to under `count`."""
        if known(count == 1):
            return 0
        symbol = self.algebra.symbol("i", 0, max(self.current.knowledge.range(count)[1] - 1, 0))
        self._counts[symbol.atoms[0]] = count
        return symbol

    def for_every(self, shape: Sequence[Size], holds: Callable[[Index], bool]) -> bool:
        index = tuple(map(self.below, shape))
        limits = (at < size for at, size in zip(index, shape, strict=True) if type(size) is not int)
        with self.assuming(*limits):
            return self.always(lambda: holds(index))

    def decided(self, condition: Truth) -> bool:
        """Raises Split if it can go either way."""
        truth = self.truth(condition)
        if truth is None:
            self._split_choices(condition)
            raise Split(condition, negated(condition))
        return truth

    def surely(self, condition: Truth) -> bool:
        """Like `decided`, but it first splits what the original needs of the sizes."""
        if self.truth(condition) is None:
            symbols = {*symbols_in([condition, *self.current.formulas])}
            for need, own in self._needs:
                self._split_choices(True if symbols.isdisjoint(own) else need)
        return self.decided(condition)

    def _split_choices(self, item: Any) -> None:
        """Raises Split at a minimum, a maximum or a choice of sizes that is still open."""
        item = self._plain(item)
        for part in item.parts if isinstance(item, Formula) else ():
            self._split_choices(part)
        for atom in item.atoms if isinstance(item, Expression) else ():
            for part in atom.arguments:
                self._split_choices(part)
            if atom.kind in ("min", "max", "pick"):
                a, b = atom.arguments[:2]
                condition = a if atom.kind == "pick" else a <= b
                raise Split(condition, negated(condition))

    def _plain(self, item: Any) -> Any:
        """Without the choices of sizes that this case settles."""
        if not getattr(item, "depth", 0) > isinstance(item, Formula):
            return item
        if isinstance(item, Formula):
            return self.algebra.rebuilt(item, self._plain)
        return self.algebra.replaced(item, self._plain_atom)

    def _plain_atom(self, atom: Atom) -> Any:
        if atom.kind in ("min", "max", "pick"):
            *first, a, b = map(self._plain, atom.arguments)
            truth = self.truth(first[0] if first else a <= b)
            if truth is not None:
                return a if truth == (atom.kind != "max") else b
        return self.algebra.rebuilt(atom, self._plain)

    def equal(self, left: Sequence[Size], right: Sequence[Size]) -> bool:
        """Raises Split only at a choice of sizes."""
        for a, b in zip(left, right, strict=False):
            if a is not b and not (truth := self.truth(a == b)):
                if truth is None:
                    self._split_choices(a == b)
                return False
        return len(left) == len(right)

    def truth(self, condition: Truth) -> bool | None:
        if not isinstance(condition, Formula):
            return bool(condition)
        case = self.current
        if condition in case.settled:
            return bool(case.settled[condition])
        if condition not in case.answers:
            self.spend()
            case.answers[condition] = None
            ways = [self._as_assumed, case.knowledge.truth, self._by_cases]
            ways += [self._by_bounds, self._by_trying]
            found = (way(condition) for way in ways)
            case.answers[condition] = next((x for x in found if x is not None), None)
            if case.answers[condition] is not None:
                case.settled[condition] = case.answers[condition]
        return cast("bool | None", case.answers[condition])

    def _as_assumed(self, condition: Formula) -> bool | None:
        formulas = self.current.formulas
        return True if condition in formulas else False if condition.negated() in formulas else None

    def _by_cases(self, condition: Formula) -> bool | None:
        plain = self._plain(condition)
        return None if plain is condition else self.truth(plain)

    def _by_bounds(self, condition: Formula) -> bool | None:
        if condition.kind in ("and", "or"):
            truths, decisive = {*map(self.truth, condition.parts)}, condition.kind == "or"
            return decisive if decisive in truths else None if None in truths else not decisive
        size = condition.parts[0]
        if self._follows(-size - 1):
            return condition.kind == "!="
        if condition.kind == ">=":
            return self._follows(size) or None
        if self._follows(size - 1):
            return condition.kind == "!="
        return condition.kind == "==" if self._follows(size) and self._follows(-size) else None

    def _follows(self, size: Expression) -> bool:
        """Whether it is not negative, by the unknowns' limits and at most one fact."""
        given = (x.parts[0] for x in self.current.formulas if x.kind == ">=")
        near = [x for x in given if not {*size.atoms}.isdisjoint(x.atoms)]
        near += [x for atom in size.atoms for x in self._remainders.get(atom, ())]
        return any(known(self._least(size - other) >= 0) for other in (0, *near))

    def _least(self, size: Size) -> Size:
        """A lower bound, with each index at the end of its range that makes the size smallest."""
        least: Size = 0
        for monomial, factor in terms_of(size).items():
            atoms = [self.algebra.atoms[number] for number in monomial]
            values: list[Size] = list(map(self.algebra.of, atoms))
            if any(x in self._counts for x in atoms) and all(known(x >= 0) for x in values):
                ends = [(self._counts[x] - 1) * (factor < 0) for x in atoms if x in self._counts]
                values = [self.algebra.of(x) for x in atoms if x not in self._counts] + ends
            least = least + product(values) * factor
        return least

    def _by_trying(self, condition: Formula) -> bool | None:
        own = {*symbols_in([condition])}
        near = [(x, None) for x in self.current.formulas if not own.isdisjoint(symbols_in([x]))]
        grid = self.grid([(condition, None), *near], _MOST_TRIED) if near else None
        grid = grid or self.grid([(condition, None)], _MOST_TRIED)
        outcomes = None if grid is None else grid.possible(grid.value(condition))
        return None if outcomes is None or outcomes.any() != outcomes.all() else bool(outcomes[0])

    def grid(
        self, sizes: Sequence[tuple[Any, int | None]], most: int, *, corner: bool = False
    ) -> Grid | None:
        given = self.current.knowledge, self.current.formulas, self.lookups
        grid = Grid.over(sizes, *given, most, corner=corner)
        self.spend(0 if grid is None else grid.size // _POINTS_A_STEP)
        return grid

    def divided(self, size: Size, divisor: Size) -> tuple[Size, Size]:
        """The quotient and the remainder, for a positive divisor."""
        if isinstance(size, int) and isinstance(divisor, int):
            return divmod(size, divisor)
        parts = (_exact_quotient({key: x}, divisor) for key, x in terms_of(size).items())
        whole: Size = sum(self.algebra.size(part) for part in parts if part)
        rest = size - whole * divisor
        for shift in (0, -1):
            moved = rest - shift * divisor
            if self.truth(moved >= 0) and self.truth(moved < divisor):
                return whole + shift, moved
        count = _exact_quotient(terms_of(1 - self._least(-rest)), divisor)
        is_nonnegative = known(self._least(rest) >= 0)
        few = self.algebra.size(count or {}) if is_nonnegative else 0
        if isinstance(divisor, Expression) and isinstance(few, int) and 0 < few <= _FEW:
            ends = range(1, few)
            turns = next((x - 1 for x in ends if self.decided(rest < x * divisor)), few - 1)
            return whole + turns, rest - turns * divisor
        more = rest // divisor
        atom = getattr(more, "atom", None)
        if atom and atom.kind == "floor" and count and is_nonnegative:
            self._counts[atom] = self.algebra.size(count)
        rest = rest - more * divisor
        for atom in getattr(more, "atoms", ()):
            if atom.kind == "floor":
                self._remainders[atom] = [rest, divisor - 1 - rest]
        return whole + more, rest

    def reshaped(self, index: Index, shape: Sequence[Size], target: Sequence[Size]) -> Index:
        """The index that has the same place in row-major order."""
        pairs = [(at, size) for at, size in zip(index, shape, strict=True) if not known(size == 1)]
        axes = [axis for axis, size in enumerate(target) if not known(size == 1)]
        found: dict[int, Size] = {}
        for end in (0, -1):
            while pairs and axes and known(pairs[end][1] == target[axes[end]]):
                found[axes.pop(end)] = pairs.pop(end)[0]
        flat: Size = 0
        for at, size in pairs:
            flat = flat * size + at
        for axis in reversed(axes[1:]):
            flat, found[axis] = self.divided(flat, target[axis])
        found |= dict.fromkeys(axes[:1], flat)
        return tuple(found.get(axis, 0) for axis in range(len(target)))

    def fits(self, size: Size, low: float, high: float) -> bool:
        least, most = self.current.knowledge.range(size)
        return (low <= least and most <= high) or (
            math.isfinite(low + high)
            and bool(self.truth(size >= int(low)) and self.truth(size <= int(high)))
        )


def _exact_quotient(terms: polynomials.Terms, divisor: Size) -> polynomials.Terms | None:
    return polynomials.exact_quotient(terms, terms_of(divisor)) if terms_of(divisor) else None
