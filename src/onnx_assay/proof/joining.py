"""Joining a candidate's value to the original's of its name, where the rewrites left them apart."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import cached_property, partial
from itertools import product
from operator import attrgetter

from onnx_assay.core.instructions import Instruction, Literal, Region, Untyped
from onnx_assay.core.primitives.conversion import holds_every
from onnx_assay.core.sizes import Size, Truth
from onnx_assay.core.symbolic import LARGEST_SIZE, Formula
from onnx_assay.core.tensor import PRIMITIVES, Value
from onnx_assay.proof.constants import MOVES, count
from onnx_assay.proof.elements import Cases, Equality, Loop, Restriction
from onnx_assay.proof.passes import EVERYTHING, Keep
from onnx_assay.proof.sensitivity import Emitted, sensitive_values
from onnx_assay.proof.tracing import Obligation, Tracer
from onnx_assay.proof.walking import Trace, Visit

_STEPS, _STEPS_EACH, _MOST_STEPS = 3000, 100, 12_000  # For one comparison, and each instruction.
_WASTED = 3000  # For all that fail.
_MOST_MISSES = 3  # Of names that a tool kept for other values, one after another.
_LARGEST, _SMALL = 400, 40  # Instructions that only the candidate has.
_OF_MASKS = Restriction.BINARY, Restriction.RIGHT_PADDED
_JOIN = -1  # The place of a join among its node's primitives.


class Joiner:
    def __init__(self, tracer: Tracer, original: Trace, masks: Collection[Instruction]) -> None:
        self._tracer, self._table, self._original = tracer, tracer.table, original
        self._masks, self._emitted = masks, len(tracer.emitted)
        self._tried: dict[tuple[Instruction, Instruction, Region], bool] = {}
        self._misses: dict[Instruction, int] = {}
        self._loops: set[Instruction] = set()
        self._steps = _WASTED
        self.restrictions: dict[Instruction, Restriction] = {}
        """What the joins so far take some inputs to hold."""
        self.may_restrict = True
        self.may_wrap = self.hid = False

    def join(self, visit: Visit) -> None:
        results = [*visit.results]
        for index, (name, new) in enumerate(zip(visit.step.outputs, results, strict=False)):
            if isinstance(new, Instruction) and not new.is_constant:
                is_output = visit.scope.parent is None and name in self._original.outputs
                olds = self._namesakes.get(name) or self._sharing_weights(visit, index, new)
                found = (x for x in olds if self._is_joined(x, new, visit, is_output))
                results[index] = next(found, new)
        visit.results = results

    @property
    def provisos(self) -> list[str]:
        """What the joins have asked of the inputs."""
        named = sorted((x.parameters["name"], how.value) for x, how in self.restrictions.items())
        found = [f"{name!r} {how}" for name, how in named]
        found += ["each softmax has a score far above those that it masks"] * self.hid
        return found + ["no integer overflows"] * self.may_wrap

    @property
    def is_narrow(self) -> bool:
        """Whether they leave out inputs that a user may well give."""
        return self.hid or bool({*self.restrictions.values()} - {Restriction.BINARY})

    @cached_property
    def _namesakes(self) -> dict[str, list[Instruction]]:
        found: dict[str, list[Instruction]] = {}
        for visit in self._original.visits.values():
            for name, result in zip(visit.step.outputs, visit.results, strict=False):
                if name and isinstance(result, Instruction):
                    found.setdefault(name, []).append(result)
        return found

    @cached_property
    def _readers(self) -> dict[Value | None, list[Instruction]]:
        """For each table of floats, the results of the original's nodes that read it."""
        found: dict[Value | None, list[Instruction]] = {}
        for visit in self._original.visits.values():
            for x, result in product(visit.arguments, visit.results[:1]):
                is_table = isinstance(x, Literal) and x.dtype.is_float and count(x) > 1
                if is_table and type(result) is Instruction:
                    found.setdefault(x, []).append(result)
        return found

    def _sharing_weights(self, visit: Visit, index: int, new: Instruction) -> list[Instruction]:
        """For a value with a new name: the last of the original's that took one of its weights."""
        if index or new.is_original or type(new) is not Instruction:
            return []
        readers = (self._readers.get(x, []) for x in visit.arguments if isinstance(x, Literal))
        own = [x[0] for x in readers if len(x) == 1]
        return sorted(own, key=attrgetter("number"))[-1:]

    def _is_joined(self, old: Instruction, new: Instruction, visit: Visit, is_output: bool) -> bool:
        if old is new:
            return True
        key = old, new, self._table.region  # They may be equal only on a branch's condition.
        if key not in self._tried and self._is_worth_trying(old, new, is_output):
            self._tried[key] = self._equal(old, new, visit)
        return self._tried.get(key, False)

    def _is_worth_trying(self, old: Instruction, new: Instruction, is_output: bool) -> bool:
        if old.region is not None and old.region not in self._table.region.chain:
            return False
        if not any(isinstance(x, Untyped) for x in (old, new)) and old.rank != new.rank:
            return False
        # A tool may keep a name for a later value, as when a batch norm joins a convolution.
        return is_output or (self._steps > 0 and not (new.is_original and new.number > old.number))

    def _equal(self, old: Instruction, new: Instruction, visit: Visit) -> bool:
        own, shared = _reached(new, self._misses)
        misses = max((self._misses.get(x, 0) for x in own | _given(visit)), default=0)
        is_output = any(old is x for x in self._original.outputs.values())
        is_small_model = is_output and len(own) <= _SMALL
        is_hopeless = misses >= _MOST_MISSES or self._steps <= 0
        if len(own) > _LARGEST or (is_hopeless and not is_small_model):
            self._misses[new] = _MOST_MISSES
            return False
        demanded = self._tracer.keeps.get(visit.step, {}).get(_JOIN, Keep.NOTHING)

        def kept(y: Instruction) -> Keep:
            return (self._keeps.get(y, Keep.NOTHING) | demanded).of(y)

        steps = min(_STEPS + _STEPS_EACH * len(own), _MOST_STEPS)
        if misses and not is_small_model:
            steps = min(steps, self._steps)  # A difference seldom goes away again.
        found = self._shown(lambda it: it.holds(old, new), _OF_MASKS, steps, kept, shared)
        if found is None:
            self._misses[new] = misses + 1
        else:
            self._note(found, old, new, visit)
        return found is not None

    def _shown(
        self,
        holds: Callable[[Equality], bool],
        allowed: Iterable[Restriction],
        steps: int = _STEPS,
        kept: Callable[[Instruction], Keep] = lambda _: EVERYTHING,
        shared: Collection[Instruction] = (),
    ) -> Equality | None:
        """On the widest domain on which it holds, if there is one."""
        asked: set[Instruction] = set()
        spent = 0
        for restrictions in self._domains(allowed, asked):
            cases = Cases(self._table.algebra, self._table.region, steps)
            given = kept, shared.__contains__, self._limits, restrictions
            equality = Equality(cases, *given, may_hide=self.may_restrict)
            if holds(equality):
                self.restrictions = restrictions
                self.hid |= equality.hid
                self.may_wrap |= equality.integers.may_wrap
                return equality
            asked |= equality.integers.inputs
            spent += steps - cases.steps
        self._steps -= spent
        return None

    def _domains(
        self, allowed: Iterable[Restriction], asked: set[Instruction]
    ) -> Iterator[dict[Instruction, Restriction]]:
        """Ever narrower ones. `asked` grows by the integer inputs that each attempt has read."""
        domain = dict(self.restrictions)
        yield domain
        for restriction in allowed if self.may_restrict else ():
            fitting = self._limits if restriction is Restriction.NOT_NEGATIVE else self._masks
            new = [x for x in asked if x in fitting and restriction.narrows(domain.get(x))]
            if new and (restriction is not Restriction.RIGHT_PADDED or all(x.rank for x in new)):
                yield (domain := domain | dict.fromkeys(new, restriction))

    def _note(self, equality: Equality, old: Instruction, new: Instruction, visit: Visit) -> None:
        self._loops |= {
            b for a, b in equality.loops.alike if a.is_original and _runs_if(a, b.region)
        }
        if not isinstance(old, Untyped):
            # What a later step needs of the value, it needs of the candidate's way to it too.
            lost = equality.floats.lost
            lost |= Keep.EXACT_BITS if Keep.BITS in lost else Keep.NOTHING
            link = Emitted(PRIMITIVES["reshape"], (new,), old, visit.step, _JOIN, lost)  # type: ignore[arg-type]
            self._tracer.emitted.append(link)

    @cached_property
    def _keeps(self) -> dict[Instruction, Keep]:
        """What each of the original's values must keep, with those that rewrites put behind it."""
        emitted = self._tracer.emitted[: self._emitted]
        instructions = [x for x in self._table.instructions if x.is_original]
        needs = sensitive_values(emitted, instructions, self._original.outputs.values())
        written = {use.result for use in emitted}
        pending = [*needs.items()]
        keeps: dict[Instruction, Keep] = {}
        while pending:
            y, keep = pending.pop()
            if keep not in keeps.get(y, Keep.NOTHING):
                keeps[y] = keeps.get(y, Keep.NOTHING) | keep
                pending += [(x, keep) for x in y.operands if y.name in MOVES or x not in written]
        return keeps

    @cached_property
    def _limits(self) -> dict[Instruction, tuple[int, int]]:
        """The original accepts only indices that lie inside what it looks up."""
        limits: dict[Instruction, tuple[int, int]] = {}
        for y in self._table.main.instructions.values():
            size = _looked_up(y) if y.is_original else None
            if isinstance(size, int) and all(x != 0 for x in y.shape if isinstance(x, int)):
                for x in _copied(y.operands[1]):
                    limits[x] = max(limits.get(x, (-size, size - 1)), (-size, size - 1))
        return limits

    @cached_property
    def _all_loops(self) -> list[Loop]:
        return [Loop.of(y) for y in self._table.instructions if y.name == "loop"]

    def is_met(self, obligation: Obligation) -> bool:
        """Whether a step that the original lacks cannot fail after all."""
        return self._shown(partial(self._meets, obligation), Restriction) is not None

    def _meets(self, obligation: Obligation, equality: Equality) -> bool:
        y = obligation.step
        loops = [x for x in self._all_loops if x.region in obligation.region.chain]
        with equality.inside(_facts(obligation.region), loops):
            if obligation.condition is not None:
                return equality.is_true(obligation.condition)
            if y is None or y.name == "loop":
                trips = None if y is None else Loop.of(y).controls.get("trips")
                is_short = trips is not None and equality.is_within(trips, _is_a_size)
                return is_short or y in self._loops
            size, second = _looked_up(y), y.operands[1]
            if size is None:
                return equality.is_within(second, lambda divisor: [divisor >= 1])
            return equality.is_within(second, lambda at: [at >= -size, at < size]) or any(
                equality.is_true(size == other) and equality.holds(x.operands[1], second)
                for x in self._table.instructions
                if x.is_original and _runs_if(x, obligation.region)
                if (other := _looked_up(x)) is not None
            )


def _reached(
    new: Instruction, misses: Mapping[Instruction, int]
) -> tuple[set[Instruction], set[Instruction]]:
    """What only the candidate needs for a value, and the original's instructions behind that."""
    own: set[Instruction] = set()
    shared: set[Instruction] = set()
    pending = [new]
    while pending and len(own) <= _LARGEST:
        y = pending.pop()
        if y not in own and y not in shared and not y.is_constant:
            (shared if y.is_original else own).add(y)
            if misses.get(y, 0) >= _MOST_MISSES and len(own) > _SMALL:
                break
            pending += y.operands if not y.is_original or y.name in MOVES else ()
    return own, shared


def _given(visit: Visit) -> set[Instruction]:
    """A node's operands, which a rewrite may have taken out of what its result needs."""
    return {x for x in visit.arguments if isinstance(x, Instruction) and not x.is_original}


def _looked_up(y: Instruction) -> Size | None:
    """The size of the axis that it indexes, if it does."""
    is_indexed = y.name.startswith(("take", "scatter")) and y.primitive is not None
    return y.operands[0].shape[y.parameters.get("axis", 0)] if is_indexed else None


def _copied(y: Instruction) -> Iterator[Instruction]:
    """A tensor, and those before it that hold the same numbers."""
    while not y.is_constant:
        yield y
        is_wider = y.name == "convert" and holds_every(y.operands[0].dtype, y.dtype)
        if y.name not in ("reshape", "transpose") and not is_wider:
            return
        y = y.operands[0]


def _is_a_size(count: Size) -> list[Truth]:
    return [count <= LARGEST_SIZE]


def _runs_if(y: Instruction, region: Region | None) -> bool:
    return region is not None and y.region in region.chain


def _facts(region: Region) -> list[Formula]:
    """Those that hold only in a nested region."""
    return [fact for x in region.chain[:-1] for fact in x.knowledge.facts]
