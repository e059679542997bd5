"""Deciding that two tensors are equal by comparing one element of each, at an unknown index.

Every move is an index map (`moves`), so layouts never have to be matched. What the index or a
condition leaves open is split into `cases`. Integers and bools become polynomials and formulas
(`integers`), floats are ordered (`order`), arithmetic becomes a sum of products (`terms`), and
constants are compared over all the indices that can occur (`tables`). A maximum has limits
(`extremes`), and steps that keep the order move into it (`monotone`). `equality` joins these.
"""

from onnx_assay.proof.elements.cases import Cases
from onnx_assay.proof.elements.equality import Equality
from onnx_assay.proof.elements.integers import Restriction
from onnx_assay.proof.elements.loops import Loop

__all__ = ["Cases", "Equality", "Loop", "Restriction"]
