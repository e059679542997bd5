"""From a defect to its nodes, its pass, the smallest model that shows it, and a reproducer.

`defects` says whether another model shows the same defect. `passes` searches for the cure.
`shrinking` applies the cuts of `removing`, `nesting` and `resizing` to a `specimens.Specimen`, and
`sites` leads from what is left back to the user's nodes. `diagnosing` joins these, and `pairs` is
its counterpart for two models. `reproducers` writes the folder, with `script` and `writeup` in it.
"""

from onnx_assay.diagnosis.diagnosing import Diagnosis, Example, diagnose
from onnx_assay.diagnosis.pairs import diagnose_pair
from onnx_assay.diagnosis.passes import Cure, find_cure
from onnx_assay.diagnosis.reproducers import (
    refuse_folder,
    reproducer_files,
    write_files,
    write_reproducer,
)
from onnx_assay.diagnosis.sites import Site
from onnx_assay.diagnosis.writeup import model_text

__all__ = [
    "Cure",
    "Diagnosis",
    "Example",
    "Site",
    "diagnose",
    "diagnose_pair",
    "find_cure",
    "model_text",
    "refuse_folder",
    "reproducer_files",
    "write_files",
    "write_reproducer",
]
