"""The traced reading: a primitive becomes an instruction, rewritten as it is made."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from onnx_assay.core.answers import Question
from onnx_assay.core.dtypes import BOOL, Data, DType
from onnx_assay.core.errors import Violation
from onnx_assay.core.instructions import Instruction, Literal, Region, Sizes
from onnx_assay.core.primitive import Inferred, Primitive
from onnx_assay.core.reading import Branch, Iteration, Message, Reading
from onnx_assay.core.rounding import Approximate, Drawn, Exact, Rounded, Step, Summed, Unordered
from onnx_assay.core.sizes import Size, Truth, Undecided, product
from onnx_assay.core.symbolic import Expression, Formula
from onnx_assay.core.tensor import Tensor, Value
from onnx_assay.proof import control
from onnx_assay.proof.arithmetic import MOST_SIZES, computed_on_sizes
from onnx_assay.proof.constants import SMALL, count, fold, numbers_of
from onnx_assay.proof.passes import ROUNDING, Keep, Pass
from onnx_assay.proof.rewrites.scaling import plain_factor
from onnx_assay.proof.sensitivity import Emitted
from onnx_assay.proof.table import Table, key_of

_NONE = type(None)
_FALLIBLE = ("take", "scatter", "divide", "remainder")
_SCALINGS = ("multiply", "divide")
_DEEPEST_REWRITE = 32
_REWRITES = 256  # For one primitive of a rule.
_DEFERRED = 32  # Steps in one large constant.


Keeps: TypeAlias = Mapping[Any, Mapping[int, Keep]]
"""By node, and then by a primitive's place in its rule."""


class TooHard(Exception):
    """A trace has used up its steps."""


@dataclass(frozen=True)
class Obligation:
    """What the candidate needs and the original does not ensure."""

    condition: Formula | None
    """None where it concerns values and not sizes."""
    region: Region
    origin: Any
    step: Instruction | None = None
    """The instruction that may fail, where it concerns values."""


class Tracer(Reading):
    """`require` states a fact while the table holds the original, and an obligation after that."""

    def __init__(
        self,
        table: Table,
        passes: Mapping[str, Sequence[Pass]],
        steps: int,
        keeps: Keeps | None = None,
    ) -> None:
        """`keeps` says for some primitives what no rewrite may change in them."""
        self.table = table
        self.obligations: list[Obligation] = []
        self.emitted: list[Emitted] = []
        self.keeps = keeps or {}
        self.place = 0
        """How many primitives the current node's rule has asked for."""
        self.visits: dict[Any, int] = {}
        self.initializers: dict[Any, Literal] = {}
        """By graph and name, so that a second walk does not read the weights again."""
        self.untouched: Collection[Any] = ()
        """The nodes whose primitives get only the exact passes."""
        self.unrolls = False
        """Whether a loop of a few turns is traced turn by turn."""
        self._passes = passes
        self._orders = any(item.name == "order-operands" for item in passes.get("add", ()))
        self._steps = steps
        self._depth = 0
        self._rewrites = 0

    def spend(self) -> None:
        self._steps -= 1
        if self._steps < 0:
            raise TooHard

    def emit(
        self, primitive: Primitive, operands: Sequence[Tensor], parameters: Mapping[str, Any]
    ) -> Tensor:
        table = self.table
        self.spend()
        items = tuple(map(table.adopt, operands))
        if primitive.commutative and self._orders and items[0].is_constant > items[1].is_constant:
            items = items[::-1]  # That pass would do this, but only after a draft was made.
        if parameters and table.algebra.equations:
            simplified = table.region.knowledge.simplified
            parameters = {name: simplified(value) for name, value in parameters.items()}
        if not self._depth:
            keeps = self.keeps.get(table.origin)
            table.keep = keeps.get(self.place, Keep.NOTHING) if keeps else Keep.NOTHING
            table.lost, self.place = Keep.NOTHING, self.place + 1
        # A rewrite's own steps state no requirements, so a rule cannot rely on having seen them.
        key = key_of(primitive.name, items, parameters), self._depth > 0, table.keep
        found = None if isinstance(primitive.rounding, Drawn) else table.find(key)
        if found is None:
            earlier, table.lost = table.lost, Keep.NOTHING
            found = table.region.rewritten[key] = (
                self._made(primitive, items, parameters),
                table.lost,
            )
            table.lost = earlier
        result, lost = found
        table.lost |= lost
        if not self._depth and not result.is_constant:
            self.emitted.append(
                Emitted(primitive, items, result, table.origin, self.place - 1, lost)
            )
        return result

    def _made(
        self, primitive: Primitive, operands: tuple[Instruction, ...], parameters: Mapping[str, Any]
    ) -> Instruction:
        table = self.table
        dtype, shape = self._inferred(primitive, operands, parameters)
        draft = Instruction(primitive.name, (dtype, shape), operands, parameters, primitive)  # type: ignore[arg-type]
        if _NONE in map(type, shape):
            return control.with_symbols(table, draft)
        may_fail = draft.name.startswith(_FALLIBLE) and self._check_values(draft)
        if (folded := self._folded(draft)) is not None:
            return folded
        draft.is_reproducible = _is_reproducible(primitive, operands)
        if not isinstance(primitive.rounding, Approximate | Step):
            draft.is_huge = any(operand.is_huge for operand in operands)
        first = len(table.instructions)
        result = self._rewritten(draft)
        if result is None:
            result = table.intern(draft)
        if may_fail and not result.is_original:
            self.doubt(draft)
        if result.number >= first and result.scaled is None and draft.name in _SCALINGS:
            result.scaled = plain_factor(draft)
        return result

    def _inferred(
        self, primitive: Primitive, operands: tuple[Instruction, ...], parameters: Mapping[str, Any]
    ) -> Inferred:
        region = self.table.region
        types = [(operand.dtype, operand.shape) for operand in operands]
        key = (primitive.infer, *types, *parameters.items())
        inferred: Inferred | None = region.types.get(key)
        if inferred is None:
            inferred = primitive.infer(*operands, **parameters)
            if self._depth:
                return inferred
            region.types[key] = inferred
            for size in inferred[1] if self.table.in_original else ():
                if isinstance(size, Expression):
                    region.knowledge.note_axis(size)
        return inferred

    def doubt(self, step: Instruction | None = None) -> None:
        """Note a step of the candidate that may fail on some values, even if nothing uses it."""
        self.obligations.append(Obligation(None, self.table.region, self.table.origin, step))

    def _check_values(self, draft: Instruction) -> bool:
        """Require constant indices to be in range. Tell whether others may make the step fail."""
        indexes = draft.name.startswith(("take", "scatter"))
        if not indexes and not draft.dtype.is_integer:
            return False
        second = draft.operands[1]
        numbers = numbers_of(second) if second.is_constant else None
        if numbers is None:
            return True
        if not indexes:
            return not numbers.data.all()
        if numbers.data.size:
            size = draft.operands[0].shape[draft.parameters.get("axis", 0)]
            low, high = int(numbers.data.min()), int(numbers.data.max())
            self.require((size > high) & (size >= -low), f"an index is past the size {size}")
        return False

    def _folded(self, draft: Instruction) -> Instruction | None:
        primitive, operands = draft.primitive, draft.operands
        assert primitive is not None
        for item in operands:
            if not item.is_constant and item.name != "sizes":
                return None
        if not all(item.is_constant for item in operands):
            elements = computed_on_sizes(draft)
            return None if elements is None else self.table.sizes(elements, draft.dtype)
        if isinstance(primitive.rounding, Drawn | Unordered) or _has_symbols(draft):
            return None
        if count(draft) > SMALL:
            draft.is_constant = _is_shallow(draft)
            return self.table.intern(draft) if draft.is_constant else None
        known = [numbers for numbers in map(numbers_of, operands) if numbers is not None]
        if len(known) < len(operands):
            return None
        dtypes = [item.dtype for item in operands]
        result = fold(primitive, known, dtypes, draft.parameters, draft.dtype)
        return None if result is None else self.table.literal(result, draft.dtype)

    def _rewritten(self, draft: Instruction) -> Instruction | None:
        """A rewrite builds its result through `emit`, so that result is a fixed point too."""
        if not self._depth:
            self._rewrites = _REWRITES
        names = [operand.name for operand in draft.operands]
        is_exact = self.table.origin in self.untouched or draft.is_huge or not _rounds_finely(draft)
        for item in self._passes.get(draft.name, ()):
            if is_exact and item.level >= ROUNDING:
                continue
            if item.after and item.after.isdisjoint(names):
                continue
            if self._depth >= _DEEPEST_REWRITE or self._rewrites <= 0:
                return None
            if self.table.keep and item.changes & self.table.kept(draft):
                continue
            self._depth += 1
            try:
                result = item.rewrite(draft)
            finally:
                self._depth -= 1
            if result is not None:
                self._rewrites -= 1
                self.table.lost |= item.changes
                return self.table.adopt(result)
        return None

    def require(self, condition: Truth, message: Message) -> None:
        if self._depth:
            return
        knowledge = self.table.region.knowledge
        truth = knowledge.truth(condition)
        if truth is False:
            raise Violation(message if isinstance(message, str) else message())
        if truth is None:
            assert isinstance(condition, Formula)
            if self.table.in_original:
                knowledge.assume(condition)
            else:
                self.obligations.append(Obligation(condition, self.table.region, self.table.origin))

    def numbers(self, tensor: Tensor) -> Data:
        item = self.table.adopt(tensor)
        numbers = numbers_of(item) if item.is_constant else None
        if numbers is None or not numbers.settled:
            raise Undecided("the value of an operand is not known")
        wide = numbers.data.dtype == np.float64
        return numbers.data if wide else numbers.data.astype(item.dtype.storage, copy=False)

    def sizes(self, tensor: Tensor) -> list[Size]:
        item = self.table.adopt(tensor)
        if item.is_constant:
            return super().sizes(item)
        if isinstance(item, Sizes) and item.dtype is not BOOL:
            return [self.table.region.knowledge.simplified(size) for size in item.elements.flat]
        length = int(product(item.shape))
        if length > MOST_SIZES or not item.dtype.is_integer:
            raise Undecided("the operand does not hold a few sizes")
        return [control.element_of(self.table, item, index) for index in range(length)]

    def from_sizes(self, sizes: Sequence[Size], dtype: DType) -> Tensor:
        return self.table.sizes(np.array(list(sizes), object), dtype)

    def second_answer(self, question: Question) -> bool:
        if question.traces:
            return False
        # The node then equals only the same node, which allows the same two answers.
        raise Undecided(f"the standard allows two answers to {question.topic}")

    def branch(self, condition: Tensor, then: Branch, otherwise: Branch) -> list[Value]:
        return control.branch(self, self.table.adopt(condition), then, otherwise)

    def loop(
        self,
        trips: Tensor | None,
        condition: Tensor | None,
        carried: list[Value],
        iteration: Iteration,
        empty: Any,
    ) -> tuple[list[Value], list[Tensor]]:
        return control.loop(self, trips, condition, carried, iteration, empty)


def _is_reproducible(primitive: Primitive, operands: Sequence[Instruction]) -> bool:
    """A sum counts, since one of small integers, or of zeros, is exact in any order."""
    floats = [x.is_reproducible for x in operands if x.dtype.is_float]
    if isinstance(primitive.rounding, Rounded | Summed):
        return all(floats)
    if isinstance(primitive.rounding, Exact | Unordered):
        return not floats or any(floats)
    return isinstance(primitive.rounding, Step) or not floats


def _rounds_finely(draft: Instruction) -> bool:
    """In a narrower type, moving one step can overflow or lose most digits on ordinary values."""
    return draft.dtype.is_float and draft.dtype.bits >= 32


def _has_symbols(draft: Instruction) -> bool:
    for value in (draft.shape, *draft.parameters.values()):
        for size in value if isinstance(value, tuple) else (value,):
            if isinstance(size, Expression):
                return True
    return False


def _is_shallow(draft: Instruction) -> bool:
    pending, steps = [draft], 0
    while pending and steps <= _DEFERRED:
        steps += 1
        pending.extend(item for item in pending.pop().operands if not isinstance(item, Literal))
    return steps <= _DEFERRED
