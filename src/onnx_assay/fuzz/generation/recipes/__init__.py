"""Proposals for the operators whose operands must fit each other, one file a family.

An operator whose operands broadcast, and whose attributes have the usual names, needs none.
"""

from onnx_assay.fuzz.generation.recipes import (  # noqa: F401  Importing them declares them.
    containers,
    indexing,
    layers,
    quantised,
    shaping,
    signals,
)
from onnx_assay.fuzz.generation.recipes.registry import RECIPES, Recipe

__all__ = ["RECIPES", "Recipe"]
