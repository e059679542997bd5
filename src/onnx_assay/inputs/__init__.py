"""Inputs that a model accepts and that reveal defects.

`roles` reads off the graph what each input is for. `recipes` and `making` give values, `probing`
tries them on the oracle, and `sizing` and `fitting` change them until they are valid. `searching`
chooses the trials, with `branches`, and `supply` hands them out.
"""

from onnx_assay.inputs.searching import Trial
from onnx_assay.inputs.supply import Supply
from onnx_assay.inputs.wishes import Wishes

__all__ = ["Supply", "Trial", "Wishes"]
