"""The right answer, how far a correct implementation may stray from it, and judging a value.

`exact` and `noisy` are the two readings. `judging` holds one value against the noisy one,
`anchoring` does that for each value that a subject shows, and `assessing` runs the stages in turn.
`declared` runs a model as a plain runtime would, for comparing two models.
"""

from onnx_assay.oracle.assessing import Oracle
from onnx_assay.oracle.declared import DeclaredRun, first_overflow, run_as_declared
from onnx_assay.oracle.evidence import Assessment, Fault, Showing
from onnx_assay.oracle.exact import exact_outputs, feeds_of
from onnx_assay.oracle.gaps import UNKNOWN, TolerantWalk
from onnx_assay.oracle.judging import Mismatch
from onnx_assay.oracle.noisy import NoisyReading
from onnx_assay.oracle.openness import open_elements
from onnx_assay.oracle.tolerance import COARSEST, QUICK, Tolerance

__all__ = [
    "COARSEST",
    "QUICK",
    "UNKNOWN",
    "Assessment",
    "DeclaredRun",
    "Fault",
    "Mismatch",
    "NoisyReading",
    "Oracle",
    "Showing",
    "Tolerance",
    "TolerantWalk",
    "exact_outputs",
    "feeds_of",
    "first_overflow",
    "open_elements",
    "run_as_declared",
]
