"""Inputs that a model accepts and that reveal defects.

`roles` reads off the graph what each input is for. `recipes` makes values, `sizing` finds sizes,
and `searching` joins them into trials, each of which `probing` has run on the oracle. `supply`
hands them out.
"""

from onnx_assay.inputs.searching import Trial
from onnx_assay.inputs.supply import Supply
from onnx_assay.inputs.wishes import Wishes

__all__ = ["Supply", "Trial", "Wishes"]
