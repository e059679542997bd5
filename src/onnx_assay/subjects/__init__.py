"""The tools under test: one adapter a tool, and the worker process that they run in.

`resolve` turns a subject's spelling, or a Python object, into a handle. The code in `adapters` and
`worker` may run in another environment, so it imports nothing else of this project.
"""

from onnx_assay.subjects.errors import SubjectFailure, SubjectUnsupported
from onnx_assay.subjects.handles import Chain, Handle, RuntimeHandle, TransformHandle
from onnx_assay.subjects.listing import Listing, installed_subjects
from onnx_assay.subjects.pool import close_workers
from onnx_assay.subjects.resolving import resolve

__all__ = [
    "Chain",
    "Handle",
    "Listing",
    "RuntimeHandle",
    "SubjectFailure",
    "SubjectUnsupported",
    "TransformHandle",
    "close_workers",
    "installed_subjects",
    "resolve",
]
