"""Model generation, and the campaigns that turn generated models into findings.

`generation` makes a model from a seed. `searching` tries seeds on a worker, where `recognising`
sets known defects aside and `findings` diagnoses new ones. `campaign` hands seeds out over a Dask
`cluster` as `steering` says, and keeps the results in a `folder`, which `replaying` goes back to.
"""

from onnx_assay.fuzz.campaign import Progress, run_campaign
from onnx_assay.fuzz.generation import Generated, Generator
from onnx_assay.fuzz.replaying import load_report, remake, replay

__all__ = [
    "Generated",
    "Generator",
    "Progress",
    "load_report",
    "remake",
    "replay",
    "run_campaign",
]
