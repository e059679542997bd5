"""Sizes as expressions over the sizes of a model's inputs.

`polynomials` is plain arithmetic, `expressions` holds sizes and conditions on them, `algebra` keeps
both in a normal form, and `knowledge` decides a condition from the facts that it was told.
"""

from onnx_assay.core.symbolic.algebra import Algebra
from onnx_assay.core.symbolic.expressions import Atom, Expression, Formula, symbols_in, value_at
from onnx_assay.core.symbolic.knowledge import LARGEST_SIZE, Knowledge

__all__ = [
    "LARGEST_SIZE",
    "Algebra",
    "Atom",
    "Expression",
    "Formula",
    "Knowledge",
    "symbols_in",
    "value_at",
]
