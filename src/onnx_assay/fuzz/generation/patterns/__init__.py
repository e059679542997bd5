"""The subgraphs that optimisers look for, as exporters write them, one file a family."""

from onnx_assay.fuzz.generation.patterns import (  # noqa: F401  Importing them declares them.
    algebra,
    formulas,
    layers,
    layout,
    quantised,
)
from onnx_assay.fuzz.generation.patterns.registry import PATTERNS

__all__ = ["PATTERNS"]
