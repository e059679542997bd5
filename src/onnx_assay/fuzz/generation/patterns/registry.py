"""Declaring a pattern, and the steps that many of them share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

from onnx_assay.core.dtypes import DType
from onnx_assay.fuzz.generation.draft import Draft, Named
from onnx_assay.fuzz.generation.growing import apply
from onnx_assay.fuzz.generation.numbers import TYPE_WEIGHTS
from onnx_assay.fuzz.generation.recipes.registry import FLOATS

_Build: TypeAlias = Callable[[Draft, Named], object]
NUMBERS = tuple(dtype for dtype in TYPE_WEIGHTS if dtype.is_float or dtype.is_integer)
ANY = tuple(TYPE_WEIGHTS)


@dataclass(frozen=True)
class Pattern:
    build: _Build
    ranks: tuple[int, ...]
    dtypes: tuple[DType, ...]
    weight: int
    """How many forms it stands for, roughly."""

    def add_to(self, draft: Draft) -> None:
        self.build(draft, draft.lead(*self.ranks, dtypes=self.dtypes))


PATTERNS: dict[str, Pattern] = {}


def pattern(
    *ranks: int, dtypes: tuple[DType, ...] = FLOATS, weight: int = 1
) -> Callable[[_Build], _Build]:
    """Declare a function that builds a pattern on a tensor of one of these ranks and types."""

    def declare(build: _Build) -> _Build:
        PATTERNS[build.__name__] = Pattern(build, ranks, dtypes, weight)
        return build

    return declare


def either_way(draft: Draft, operator: str, first: Any, second: Any) -> Named:
    return draft.node(operator, *((second, first) if draft.chance(0.3) else (first, second)))


def then(draft: Draft, x: Named, *operators: str, **fixed: Any) -> Named:
    """One of these operators on `x`, with its other operands and attributes drawn at random."""
    return apply(draft, draft.pick(*operators), x, **fixed)[0]


def activation(draft: Draft, x: Named) -> Named:
    if draft.chance(0.3):
        return draft.node("Clip", x, min=draft.pick(0.0, -1.0, None), max=draft.pick(6.0, 1.0))
    return then(draft, x, "Relu", "Relu", "Sigmoid", "Tanh", "LeakyRelu", "HardSigmoid", "Elu")
