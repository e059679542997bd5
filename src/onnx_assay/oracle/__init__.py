"""Judging a subject's values by how far a correct implementation may stray from the exact ones.

Start with `policy`, which holds the thresholds and the reasons to clear a value. `judging` takes
each value through the stages, and `segments` computes it at one stage, with the `screen` or the
`noisy` reading. `assessing` turns the judgements into one answer.
"""

from onnx_assay.oracle.assessing import Oracle
from onnx_assay.oracle.findings import Assessment, Fault, Intermediates
from onnx_assay.oracle.noisy import NoisyReading
from onnx_assay.oracle.policy import COARSEST
from onnx_assay.oracle.tolerance import Tolerance

__all__ = [
    "COARSEST",
    "Assessment",
    "Fault",
    "Intermediates",
    "NoisyReading",
    "Oracle",
    "Tolerance",
]
