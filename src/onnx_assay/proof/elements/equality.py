"""Whether two tensors are equal: the original's first, and the candidate's second."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any

from onnx_assay.core.instructions import Instruction, Untyped
from onnx_assay.core.rounding import Approximate, Drawn
from onnx_assay.core.sizes import Size, Truth, Undecided, known
from onnx_assay.core.symbolic import symbols_in
from onnx_assay.proof.elements import extremes, moves, softmax
from onnx_assay.proof.elements.arithmetic import Arithmetic, Match, likeness, paired
from onnx_assay.proof.elements.bits import same_bits
from onnx_assay.proof.elements.cases import Cases, Element, Index, OutOfSteps, Split, Turn
from onnx_assay.proof.elements.floats import Floats, LeftOpen
from onnx_assay.proof.elements.integers import Restriction, is_integral
from onnx_assay.proof.elements.loops import Loop, Loops
from onnx_assay.proof.elements.monotone import Monotone
from onnx_assay.proof.passes import EVERYTHING, Keep
from onnx_assay.proof.table import CONTINUOUS, SUMS, key_of

_ALONG_ONE_AXIS = ("argmax", "argmin", "argsort", "running_sum", "running_product")
_DEEPEST = 10
_MOST_FAILURES = 2  # Of two costly steps, which other indices and cases will hardly make equal.
_GIVING_UP = (OutOfSteps, Undecided, LeftOpen, RecursionError, ArithmeticError)


class Equality:
    def __init__(
        self,
        cases: Cases,
        keeps: Callable[[Instruction], Keep],
        shared: Callable[[Instruction], bool],
        limits: Mapping[Instruction, tuple[int, int]],
        restrictions: Mapping[Instruction, Restriction],
        *,
        may_hide: bool = False,
    ) -> None:
        """`keeps` says what must not change in a value of the original, `shared` which values both
        sides have, and `limits` which integers the original accepts. With `may_hide`, all
        numbers that mask the scores of a softmax count as one."""
        self.cases = cases
        self.loops = Loops(self.cases, lambda a, b: self.cases.always(lambda: self._tensors(a, b)))
        comparisons = self._identical, self._one_unknown, self._limits
        self.floats = Floats(self.cases, limits, restrictions, *comparisons, self.loops)
        self.integers = self.floats.integers
        self._keeps, self._shared = keeps, shared
        self._arithmetic = Arithmetic(self.floats, self._same, self._kept, shared)
        self._monotone = Monotone(self.floats, self._arithmetic, self._same, self._kept)
        self.hid = False
        self._failures: Counter[tuple[Instruction, Instruction]] = Counter()
        self._may_hide, self._is_masked = may_hide, False
        self._is_strict = False  # Nothing may change, and neither side need be the original's.

    def holds(self, a: Instruction, b: Instruction) -> bool:
        with suppress(*_GIVING_UP):
            return self.cases.always(lambda: self._tensors(a, b))
        return False

    def inside(self, facts: Iterable[Truth], loops: Iterable[Loop]) -> AbstractContextManager[Any]:
        """Where these facts hold, in any turn of these loops."""
        turns, limits = [], []
        for loop in {x.region: x for x in loops if "trips" in x.controls}.values():
            trips = loop.controls["trips"]
            with suppress(Split, *_GIVING_UP):
                count = self.integers.value(Element(trips, (0,) * trips.rank))
                turns.append(Turn(loop.whole, loop.region, self.cases.below(count), {}))
                limits.append(turns[-1].number < count)
        return self.cases.assuming(*facts, *turns, *limits)

    def is_true(self, condition: Truth) -> bool:
        """Of a condition on sizes."""
        with suppress(*_GIVING_UP):
            return self.cases.always(lambda: self.cases.surely(condition))
        return False

    def is_within(self, x: Instruction, bounds: Callable[[Size], Iterable[Truth]]) -> bool:
        """Whether every element of an integer tensor meets the conditions that `bounds` gives."""

        def meets(at: Index) -> bool:
            return all(map(self.cases.surely, bounds(self.integers.value(Element(x, at)))))

        with suppress(*_GIVING_UP):
            return self.cases.for_every(x.shape, meets)
        return False

    def _tensors(self, a: Instruction, b: Instruction) -> bool:
        if a is b or isinstance(a, Untyped) or isinstance(b, Untyped):
            return self._wholes(a, b)
        if a.dtype is not b.dtype or a.rank != b.rank:
            return False
        if not self.cases.equal(a.shape, b.shape):  # Sizes that depend on data have no common name.
            return any(x.source is not None for x in symbols_in(a.shape)) and self._wholes(a, b)
        keep = self._kept(a) | (EVERYTHING if a.is_constant else Keep.NOTHING)
        return any(known(size == 0) for size in a.shape) or self.cases.for_every(
            a.shape, lambda at: self._same(Element(a, at), Element(b, at), keep)
        )

    def _wholes(self, a: Instruction, b: Instruction) -> bool:
        """One step on equal operands. For two loops, that is induction over their turns."""
        aliases, answers = self.cases.current.aliases, self.cases.current.answers
        if aliases.get(a, a) is aliases.get(b, b):
            return True
        if a.name != b.name or len(a.operands) != len(b.operands) or a.name == "sizes":
            return False
        if a.name == "block":
            return self._bodies(a, b)
        is_drawn = a.primitive is not None and isinstance(a.primitive.rounding, Drawn)
        if is_drawn or "key" in a.parameters or not a.operands:
            return False
        if key_of("", (), a.parameters) not in {key_of("", (), b.parameters)}:
            return False
        if (key := (a, b, self._is_strict)) not in answers:
            answers[key] = all(map(self._tensors, a.operands, b.operands))
            if answers[key] and a.name == "loop" and not self._is_strict:
                self.loops.related(a, b)  # It notes whether they run equally long in every case.
        return bool(answers[key])

    def _bodies(self, a: Instruction, b: Instruction) -> bool:
        ours, theirs = a.parameters["region"].arguments, b.parameters["region"].arguments
        regions = a.parameters["region"], b.parameters["region"]
        taken = self.cases.current.bodies | {turn.region for turn in self.cases.current.turns}
        if not taken.isdisjoint(regions):
            return False
        for x, y in zip(ours, theirs, strict=False):
            if isinstance(x, Untyped) != isinstance(y, Untyped):
                return False
            if not isinstance(x, Untyped) and not self.cases.equal(x.shape, y.shape):
                return False
        with self.cases.assuming() as case:
            case.bodies |= {*regions}
            case.aliases |= {y: x for x, y in zip(ours, theirs, strict=False) if x is not y}
            return len(ours) == len(theirs) and all(map(self._tensors, a.operands, b.operands))

    @contextmanager
    def _strictly(self) -> Iterator[None]:
        was, self._is_strict = self._is_strict, True
        try:
            yield
        finally:
            self._is_strict = was

    def _identical(self, a: Element, b: Element) -> bool:
        """Whether two floats have the same bits, so that a fact of one holds of the other."""
        with self._strictly():
            return a.of.name == b.of.name and self._same(a, b)

    def _one_unknown(self, a: Element, b: Element) -> bool:
        """Whether one symbol may stand for both integers."""
        with self._strictly():
            return self.cases.always(
                lambda: self._is_one(a, b) or self._congruent(a, b, EVERYTHING)
            )

    def _limits(self, e: Element) -> tuple[float, float] | None:
        return extremes.limits(self.floats, e)

    def _kept(self, y: Instruction) -> Keep:
        return EVERYTHING if self._is_strict else self._keeps(y)

    def _is_one(self, a: Element, b: Element) -> bool:
        return a.of is b.of and a.negated == b.negated and self.cases.equal(a.at, b.at)

    def _same(self, a: Element, b: Element, keep: Keep = Keep.NOTHING) -> bool:
        case, key = self.cases.current, (a, b, keep, self._is_strict, self._is_masked)
        if key not in case.settled and key not in case.answers:
            case.answers[key] = False  # It may be asked again on the way, as part of a condition.
            if self.cases.always(lambda: self._same_here(a, b, keep)):
                case.settled[key] = True
        return key in case.settled

    def _same_here(self, a: Element, b: Element, keep: Keep) -> bool:
        """Follow both back through moves until they meet or are computed. Raises Split."""
        while not self._is_one(a, b):
            self.cases.spend()
            keep |= self._kept(a.of)
            # The later one goes first, so that neither passes the place where they meet.
            if a.of.number > b.of.number and (other := self.floats.moved(a)):
                a = other
            elif other := self.floats.moved(b):
                b = other
            elif other := self.floats.moved(a):
                a = other
            else:
                break
        else:
            return True
        if a.of.is_constant and b.of.is_constant:
            return self._constants(a, b, keep)
        if self._failures[a.of, b.of] >= _MOST_FAILURES:
            return False
        was_masked = self._is_masked
        passes = was_masked and all(softmax.passes_a_mask(self.floats, e) for e in (a, b))
        self._is_masked = passes or (self._may_hide and all(map(softmax.is_weight, (a.of, b.of))))
        try:
            found = self._same_steps(a, b, keep)
        finally:
            self._is_masked = was_masked
        if not found and _is_costly(a.of):
            self._failures[a.of, b.of] += 1
        return found

    def _constants(self, a: Element, b: Element, keep: Keep) -> bool:
        if self._arithmetic.constants(a, b, keep):
            return True
        is_hidden = self._is_masked and all(softmax.hides(self.floats, e) for e in (a, b))
        self.hid |= is_hidden
        return is_hidden

    def _same_steps(self, a: Element, b: Element, keep: Keep) -> bool:
        failures = self._failures.total()
        if self._congruent(a, b, keep):
            return True
        if is_integral(a.of.dtype):
            return self.cases.equal([self.integers.wrapped(a)], [self.integers.wrapped(b)]) or (
                self._split_small(a, b)
            )
        if not keep and a.of.dtype.is_float and self._monotone.holds(a, b):
            return True
        try:
            x = self.floats.resolved(a, keep)
        except LeftOpen as found:
            # Runtimes differ on a bound of NaN. A function of it is NaN in all that we know.
            return not self._is_strict and (
                found.is_bound or (found.is_nan and self.floats.gives_nan(b, keep))
            )
        try:
            y = self.floats.resolved(b, keep)
        except LeftOpen:  # The domain has finite inputs only.
            return not self._is_strict and any(fact.is_input for fact in self.floats.order.nans)
        if x is not a or y is not b:
            return self._same(x, y, keep)
        if self._constants(a, b, keep):
            return True
        self._is_masked = False
        if self._arithmetic.sums(a, b, keep):
            return True
        if self._failures.total() < failures + _MOST_FAILURES:
            self._split_inside([a, b], keep)
        return False

    def _split_small(self, a: Element, b: Element) -> bool:
        """Integers that differ as polynomials may agree on the two values of a mask."""
        for atom in getattr(self.integers.wrapped(a) - self.integers.wrapped(b), "atoms", ()):
            size = self.cases.algebra.of(atom)
            low, high = self.cases.current.knowledge.range(size)
            if high - low == 1:
                self.cases.decided(size == low)
        return False

    def _congruent(self, a: Element, b: Element, keep: Keep) -> bool:
        """Whether one function gives both, of equal operands."""
        x, y = a.of, b.of
        if a.negated != b.negated or x.is_constant or y.is_constant:
            return False
        if x.name in moves.KINDS and moves.KINDS[x.name] == moves.KINDS.get(y.name):
            is_arithmetic = x.dtype.is_float and moves.KINDS[x.name] == "sum"
            return not is_arithmetic and self._arithmetic.reductions(
                a, b, keep, self._operands_match(x, keep)
            )
        if x.name in ("convert", "narrow") and y.name in ("convert", "narrow"):
            sources = [moves.operands(self.cases, e)[0] for e in (a, b)]
            if x.dtype.is_float and all(is_integral(e.of.dtype) for e in sources):
                values = [self.integers.value(e) for e in sources]
                return self.cases.equal(values[:1], values[1:])
        if x.dtype.is_integer and same_bits(self.floats, a, b):
            return True
        if x.name != y.name:
            return False
        if x.name in _ALONG_ONE_AXIS:
            return self._along_one_axis(a, b)
        if x.name == "result" and x.operands[0].name == y.operands[0].name == "loop":
            is_opposed = x.is_original and not y.is_original and not self._is_strict
            pairs = self.loops.related(x.operands[0], y.operands[0]) if is_opposed else None
            if pairs and pairs.get(y.parameters["index"]) == x.parameters["index"]:
                return self.cases.equal(a.at, b.at)
        if x.name != "unspecified" and not (x.primitive and x.primitive.elementwise):
            is_branch = x.name == "result" and x.operands[0].name == "if"
            return not is_branch and self.cases.equal(a.at, b.at) and self._wholes(x, y)
        if [z.dtype for z in x.operands] != [z.dtype for z in y.operands]:
            return False
        return self._operands_match(x, keep)(*(moves.operands(self.cases, e) for e in (a, b)))

    def _operands_match(self, y: Instruction, keep: Keep) -> Match:
        # As in `Table`: a constant may be off by a rounding only where the result then is.
        keep |= Keep.NOTHING if y.name in CONTINUOUS else Keep.BITS
        keep |= Keep.NOTHING if y.name in SUMS or y.name == "select" else Keep.ZERO_SIGN
        commutes = y.name in SUMS - {"subtract"} or (y.primitive and y.primitive.commutative)

        def same(a: Element, b: Element) -> bool:
            return self._same(a, b, keep if a.of.is_constant else Keep.NOTHING)

        def match(ours: Sequence[Element], theirs: Sequence[Element]) -> bool:
            if commutes:
                return paired(ours, theirs, same, likeness) is not None
            return len(ours) == len(theirs) and all(map(same, ours, theirs))

        return match

    def _along_one_axis(self, a: Element, b: Element) -> bool:
        (x, i), (y, j) = ((e.of.operands[0], e.of.parameters["axis"]) for e in (a, b))
        if a.of.parameters.get("descending") != b.of.parameters.get("descending"):
            return False

        def same(at: Index) -> bool:
            ours = Element(x, (*a.at[:i], *at, *a.at[i + 1 :]))
            return self._same(ours, Element(y, (*b.at[:j], *at, *b.at[j + 1 :])))

        is_aligned = self.cases.equal((x.shape[i], a.at[i]), (y.shape[j], b.at[j]))
        return is_aligned and x.dtype is y.dtype and self.cases.for_every([x.shape[i]], same)

    def _split_inside(self, elements: list[Element], keep: Keep) -> None:
        """Raises Split at the nearest choice that feeds these through pointwise steps."""
        seen: set[Element] = set()
        for _ in range(_DEEPEST):
            steps = [e for e in elements if e.of.primitive and e.of.primitive.elementwise]
            found = [
                x for e in steps if not e.of.is_constant for x in moves.operands(self.cases, e)
            ]
            elements = []
            for e in dict.fromkeys(x for x in found if x not in seen):
                seen.add(e)
                if is_integral(e.of.dtype):
                    self.integers.wrapped(e)
                    continue
                with suppress(LeftOpen):
                    x = self.floats.resolved(e, keep | self._kept(e.of))
                    elements += [] if self._shared(x.of) else [x]


def _is_costly(y: Instruction) -> bool:
    is_function = y.primitive is not None and isinstance(y.primitive.rounding, Approximate)
    return is_function or y.name in moves.KINDS
