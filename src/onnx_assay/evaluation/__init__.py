"""Running a whole model by its rules, with no noise: exactly, or as a plain runtime would."""

from onnx_assay.evaluation.declared import DeclaredRun, first_overflow, run_as_declared
from onnx_assay.evaluation.exact import exact_outputs, feeds_of
from onnx_assay.evaluation.gaps import UNKNOWN, TolerantWalk
from onnx_assay.evaluation.openness import open_elements

__all__ = [
    "UNKNOWN",
    "DeclaredRun",
    "TolerantWalk",
    "exact_outputs",
    "feeds_of",
    "first_overflow",
    "open_elements",
    "run_as_declared",
]
