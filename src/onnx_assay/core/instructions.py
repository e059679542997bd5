"""Typed instructions over primitives, with symbolic sizes."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from onnx_assay.core.dtypes import Data, DType
from onnx_assay.core.primitive import Primitive
from onnx_assay.core.sizes import Shape, Undecided
from onnx_assay.core.symbolic import Formula, Knowledge, symbols_in
from onnx_assay.core.tensor import Tensor

_NO_PARAMETERS: Mapping[str, Any] = {}


@dataclass(eq=False)
class Region:
    """The main program, or a nested one. What is made or learned in a region stays in it."""

    knowledge: Knowledge
    parent: "Region | None"
    arguments: list["Instruction"] = field(default_factory=list)
    instructions: dict[Any, "Instruction"] = field(default_factory=dict)
    rewritten: dict[Any, Any] = field(default_factory=dict)
    types: dict[Any, Any] = field(default_factory=dict)
    """What each primitive gave for operands of some types, its requirements being stated."""
    nodes: dict[Any, Any] = field(default_factory=dict)
    """What each node of a model gave for some inputs."""
    alike: dict[Any, list["Instruction"]] = field(default_factory=dict)
    """The original's instructions, by everything but the values of their constants."""
    inner: dict[Any, "Region"] = field(default_factory=dict)
    needed_by_loops: list[Formula] = field(default_factory=list)
    """What the bodies that surely run need of the region's sizes."""

    def __post_init__(self) -> None:
        self.chain: tuple[Region, ...] = (self, *(self.parent.chain if self.parent else ()))


class Instruction(Tensor):
    """One value of a program. Equal instructions are one object, once they have a `number`."""

    __slots__ = (
        "digest",
        "is_constant",
        "is_huge",
        "is_original",
        "is_reproducible",
        "name",
        "number",
        "operands",
        "origin",
        "parameters",
        "primitive",
        "region",
        "scaled",
    )

    def __init__(
        self,
        name: str,
        typed: tuple[DType, Shape] | None,
        operands: tuple["Instruction", ...] = (),
        parameters: Mapping[str, Any] = _NO_PARAMETERS,
        primitive: Primitive | None = None,
    ) -> None:
        if typed is not None:
            self.dtype, self.shape = typed
        self.name = name
        self.operands = operands
        self.parameters = parameters
        self.primitive = primitive
        self.number = -1
        self.digest = 0
        """Follows from its structure, and not from the order in which it was made."""
        self.region: Region | None = None
        self.origin: Any = None
        """The node of the model that first gave it, if any did."""
        self.is_constant = False
        self.is_original = False
        """Whether the model that is compared against has it."""
        self.is_reproducible = True
        """Whether every correct kernel gives the same bits, at least in some elements."""
        self.is_huge = False
        """Whether it may hold a constant near the limit of its type, as a mask does."""
        self.scaled: tuple[Instruction, Literal] | None = None
        """The value and the number whose product it was written as, before any rewrite."""


class Untyped(Instruction):
    """A value that is not known to be a tensor of one type and rank."""

    __slots__ = ()

    def __getattr__(self, name: str) -> Any:
        if name in ("dtype", "shape"):
            raise Undecided("the type of a value is not known")
        raise AttributeError(name)

    def __repr__(self) -> str:
        return "?"


class Numbers(NamedTuple):
    """The elements of a constant, and how far from them another correct folding may land."""

    data: Data
    radius: Data | None = None
    settled: bool = True
    """Whether IEEE 754 fixes these elements, as for `Array`."""


class Literal(Instruction):
    """A constant. A large one is read only when it is needed, and is not kept."""

    __slots__ = ("read",)

    def __init__(self, dtype: DType, shape: Shape, read: Callable[[], Numbers]) -> None:
        super().__init__("constant", (dtype, shape))
        self.read = read
        self.is_constant = True

    @staticmethod
    def of(numbers: Numbers, dtype: DType) -> "Literal":
        return Literal(dtype, numbers.data.shape, lambda: numbers)


class Sizes(Instruction):
    """A small tensor whose elements are sizes, or conditions on sizes."""

    __slots__ = ("_items", "_layout")

    def __init__(self, dtype: DType, elements: Data) -> None:
        super().__init__("sizes", (dtype, elements.shape))
        # Sizes lead back to this instruction, and no cycle through an array is ever collected.
        self._items, self._layout = tuple(elements.flat), elements.shape

    @property
    def elements(self) -> Data:
        return np.fromiter(self._items, object, len(self._items)).reshape(self._layout)


def needed(
    outputs: Iterable[Instruction], within: Callable[[Instruction], bool] = lambda _: True
) -> list[Instruction]:
    found: set[Instruction] = set()
    pending = list(outputs)
    while pending:
        item = pending.pop()
        if item in found or not within(item):
            continue
        found.add(item)
        pending.extend(item.operands)
        sizes = item.elements.flat if isinstance(item, Sizes) else item.parameters.values()
        pending.extend(atom.source for atom in symbols_in(sizes) if atom.source is not None)
    return sorted(found, key=lambda item: item.number)
