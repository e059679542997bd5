"""The table that makes equal instructions one object, for one model or for two."""

import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from operator import attrgetter
from typing import Any

import numpy as np

from onnx_assay.core.dtypes import STRING, Data, DType
from onnx_assay.core.instructions import Instruction, Literal, Numbers, Region, Sizes, Untyped
from onnx_assay.core.symbolic import Algebra, Expression, Formula, Knowledge
from onnx_assay.core.tensor import Array, Tensor
from onnx_assay.proof.constants import SMALL, alike, identical, is_huge
from onnx_assay.proof.passes import Keep

SUMS = frozenset({"add", "subtract", "dot", "convolve", "convolve_transposed"})
CONTINUOUS = SUMS | {
    "multiply",
    "divide",
    "maximum",
    "minimum",
    "select",
    "take",
    "concat",
    "pad",
}
"""Where a constant that is off by a rounding moves the result by no more than a rounding."""
_COMPARED = 32  # The most instructions that one is compared with, constant by constant.
_SAMPLE = 64
_IS_CONSTANT = attrgetter("is_constant")


class Table:
    def __init__(self) -> None:
        self.algebra = Algebra()
        self.main = self.region = Region(self.algebra.knowledge, None)
        self.instructions: list[Instruction] = []
        self.in_original = True
        self.origin: Any = None
        self.keep = Keep.NOTHING
        """What the primitive that is being traced must keep."""
        self.lost = Keep.NOTHING
        """What its rewrites and matches have not kept."""
        self._constants: dict[Any, Any] = {}

    @contextmanager
    def inside(self, key: Any) -> Iterator[Region]:
        """Enter the nested region with this key. Both models get the same one."""
        outer = self.region
        if key not in outer.inner:
            outer.inner[key] = Region(Knowledge(self.algebra, outer.knowledge), outer)
        self.region = outer.inner[key]
        self.algebra.knowledge = self.region.knowledge
        try:
            yield self.region
        finally:
            self.region, self.algebra.knowledge = outer, outer.knowledge

    def forget_rewrites(self) -> None:
        pending = [self.main]
        while pending:
            region = pending.pop()
            for memory in (region.rewritten, region.types, region.nodes):
                memory.clear()
            pending.extend(region.inner.values())

    def adopt(self, tensor: Tensor) -> Instruction:
        """A rule's or a rewrite's own constant, as an instruction of this table."""
        if isinstance(tensor, Instruction) and tensor.number >= 0:
            return tensor
        if isinstance(tensor, Array):
            if tensor.data.size > SMALL and tensor.data.dtype == tensor.dtype.storage:
                return self.stored(Literal.of(Numbers(tensor.data), tensor.dtype))
            return self.literal(_written(tensor), tensor.dtype)
        assert isinstance(tensor, Instruction)
        if isinstance(tensor, Literal):
            return self.literal(tensor.read(), tensor.dtype)
        tensor.operands = tuple(map(self.adopt, tensor.operands))
        return self.intern(tensor)

    def literal(self, numbers: Numbers, dtype: DType) -> Literal:
        data = _narrowest(numbers.data, dtype)
        content = tuple(data.flat) if dtype is STRING else data.tobytes()
        radius = None if numbers.radius is None else numbers.radius.tobytes()
        key = (dtype, data.shape, content, radius, numbers.settled)
        if key not in self._constants:
            literal = Literal.of(Numbers(data, numbers.radius, numbers.settled), dtype)
            literal.is_huge = is_huge(data, dtype)
            self._constants[key] = self._entered(literal)
        return self._constants[key]  # type: ignore[no-any-return]

    def stored(self, literal: Literal) -> Literal:
        """A tensor of a model's file. A large one is never copied, only compared."""
        data = literal.read().data
        if data.size <= SMALL:
            return self.literal(Numbers(data), literal.dtype)
        sample = data.flat[:: data.size // _SAMPLE]
        key = (literal.dtype, data.shape, data.dtype == object or sample.tobytes())
        others: list[Literal] = self._constants.setdefault(key, [])
        for other in others[-_COMPARED:]:
            if identical(other.read().data, data):
                return other
        others.append(literal)
        literal.is_huge = is_huge(sample, literal.dtype)
        self._entered(literal)
        return literal

    def sizes(self, elements: Data, dtype: DType) -> Instruction:
        items = [self.region.knowledge.simplified(item) for item in elements.flat]
        for index, item in enumerate(items):
            if isinstance(item, Formula) and (truth := item.decided()) is not None:
                items[index] = truth
        if not any(isinstance(item, Expression | Formula) for item in items):
            data = np.array(items, dtype.storage).reshape(elements.shape)
            return self.literal(Numbers(data), dtype)
        key = ("sizes", dtype, elements.shape, *items)
        if key not in self._constants:
            shaped = np.array(items, object).reshape(elements.shape)
            self._constants[key] = self._entered(Sizes(dtype, shaped))
        return self._constants[key]  # type: ignore[no-any-return]

    def find(self, key: Any) -> tuple[Instruction, Keep] | None:
        for region in self.region.chain:
            if key in region.rewritten:
                return region.rewritten[key]  # type: ignore[no-any-return]
        return None

    def holding(self, key: Any) -> Instruction | None:
        for region in self.region.chain:
            if key in region.instructions:
                return region.instructions[key]
        return None

    def intern(self, draft: Instruction) -> Instruction:
        """The instruction that equals the draft. It is the draft itself if there was none."""
        key = key_of(draft.name, draft.operands, draft.parameters)
        # A node in a loop draws in every turn, so it is never the same as one outside.
        found = (
            self.region.instructions.get(key) if "key" in draft.parameters else self.holding(key)
        )
        if found is not None:
            return found
        if not draft.is_constant and any(map(_IS_CONSTANT, draft.operands)):
            outline = _outline(draft)
            if self.in_original:
                self.region.alike.setdefault(outline, []).append(draft)
            elif (match := self._match(draft, outline)) is not None:
                self.region.instructions[key] = match
                return match
        self.region.instructions[key] = draft
        draft.region, draft.origin = self.region, self.origin
        return self._entered(draft)

    def _match(self, draft: Instruction, outline: Any) -> Instruction | None:
        """One of the original's instructions that differs from the draft by rounding at most."""
        exactly = draft.name not in CONTINUOUS or bool(self.kept(draft) & Keep.BITS)
        summed = draft.name in SUMS and Keep.ZERO_SIGN not in self.keep
        for region in self.region.chain:
            others = region.alike.get(outline, [])
            for index, other in enumerate(others[:_COMPARED]):
                pairs = zip(other.operands, draft.operands, strict=True)
                if all(alike(a, b, exactly=exactly, summed=summed) for a, b in pairs):
                    others.append(others.pop(index))
                    if not exactly and draft.dtype.is_float:
                        self.lost = ~Keep.NOTHING
                    return other
        return None

    def kept(self, draft: Instruction) -> Keep:
        """What no rewrite or match may change in an instruction of the current primitive."""
        return self.keep.of(draft)

    def _entered(self, item: Instruction) -> Instruction:
        item.number, item.is_original = len(self.instructions), self.in_original
        if not item.is_constant:
            digests = [operand.digest for operand in item.operands]
            item.digest = hash(
                (_checksum(item.name), *digests, *map(_plain, item.parameters.values()))
            )
        self.instructions.append(item)
        return item


def key_of(name: str, operands: tuple[Instruction, ...], parameters: Mapping[str, Any]) -> Any:
    return name, operands, tuple(parameters.items())


def _outline(item: Instruction) -> Any:
    if item.primitive is not None and item.primitive.elementwise:
        shape: Any = item.shape
        operands: Any = tuple(x.dtype if x.is_constant else x for x in item.operands)
    else:
        shape = None if isinstance(item, Untyped) else item.shape
        operands = tuple((x.dtype, x.shape) if x.is_constant else x for x in item.operands)
    return key_of(item.name, operands, item.parameters), shape


def _narrowest(data: Data, dtype: DType) -> Data:
    """In the type that the oracle stores it in, unless that would lose digits."""
    if data.dtype == dtype.storage:
        return data
    stored = data.astype(dtype.storage)
    return data if data.dtype == np.float64 and np.count_nonzero(stored != data) else stored


def _written(array: Array) -> Numbers:
    """A rule writes a float with all its digits, and a kernel rounds it to its type."""
    data, dtype = array.data, array.dtype
    if not dtype.is_float or dtype.bits == 64 or data.dtype != np.float64:
        return Numbers(data)
    if not np.count_nonzero((data.astype(dtype.numpy).astype(np.float64) != data) & (data == data)):
        return Numbers(data)
    radius = np.where(np.isfinite(data), np.abs(data) * dtype.roundoff, 0)
    return Numbers(data, radius, array.settled and dtype.bits == 32)


@cache
def _checksum(name: str) -> int:
    return zlib.crc32(name.encode())


def _plain(value: Any) -> Any:
    """The part of a parameter whose hash is the same in every process."""
    if isinstance(value, tuple):
        return tuple([item for item in value if type(item) is int])
    return value if isinstance(value, int) else 0
