"""Inputs that a model accepts and that reveal defects.

`roles` reads off the graph what each input is for. `recipes` and `making` give values, `probing`
tries them on the oracle, and `sizing` and `fitting` change them until they are valid. `searching`
chooses the trials, and `supply` hands them out. `aiming` adds trials at the `thresholds` that the
recipes left uncrossed, by changing sizes (`lengths`), values (`moves`) or whole samples (`rows`).
A model with `state` is also tried in `episodes`.
"""

from onnx_assay.inputs.aiming import Aim, Obstacle
from onnx_assay.inputs.decoders import Episode
from onnx_assay.inputs.episodes import Episodes
from onnx_assay.inputs.local import LocalSearch
from onnx_assay.inputs.probing import Probe, probe
from onnx_assay.inputs.supply import Supply
from onnx_assay.inputs.sweeping import unshared_lengths
from onnx_assay.inputs.thresholds import Kind, Threshold
from onnx_assay.inputs.trial import Trial, fitted, largest_float
from onnx_assay.inputs.wishes import Wishes

__all__ = [
    "Aim",
    "Episode",
    "Episodes",
    "Kind",
    "LocalSearch",
    "Obstacle",
    "Probe",
    "Supply",
    "Threshold",
    "Trial",
    "Wishes",
    "fitted",
    "largest_float",
    "probe",
    "unshared_lengths",
]
