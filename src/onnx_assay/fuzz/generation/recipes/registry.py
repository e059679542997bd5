"""Declaring a recipe."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

from onnx_assay.core.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, DType
from onnx_assay.fuzz.generation.draft import Draft, Named

FLOATS = (FLOAT32, FLOAT64, FLOAT16, BFLOAT16)
NOT_SCALAR = (1, 2, 2, 3, 3, 4)

Proposal: TypeAlias = dict[str, Any]
"""Inputs and attributes by their names in the schema, with None for one to leave out.

`operands` gives all the inputs by position instead, and `outputs` says how many there are.
"""
_Propose: TypeAlias = Callable[[Draft, Named], Proposal]


@dataclass(frozen=True)
class Recipe:
    propose: _Propose
    ranks: tuple[int, ...]
    dtypes: tuple[DType, ...] = ()
    """The ranks and types of the tensor that it starts from, where the schema's are too many."""


RECIPES: dict[str, Recipe] = {}


def recipe(
    *operators: str, ranks: tuple[int, ...] = (), dtypes: tuple[DType, ...] = ()
) -> Callable[[_Propose], _Propose]:
    def declare(propose: _Propose) -> _Propose:
        RECIPES.update(dict.fromkeys(operators, Recipe(propose, ranks, dtypes)))
        return propose

    return declare
