"""Assertions for the authors of importers, inliners and optimisers.

`building` makes a model in a test. `runtimes`, `structure`, `functions`, `transforms` and `exports`
each hold one kind of assertion, and `outcomes` turns their results into a pass or a failure.
`plugin` is the pytest plugin, which reaches the assertions through `context`.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from onnx_assay.testing.building import Builder, Input
    from onnx_assay.testing.exports import assert_export
    from onnx_assay.testing.functions import assert_function_body
    from onnx_assay.testing.outcomes import AssayFailure, AssayWarning
    from onnx_assay.testing.runtimes import assert_correct
    from onnx_assay.testing.structure import assert_relax_equal, assert_structural_equal
    from onnx_assay.testing.transforms import assert_equivalent, assert_transform

__all__ = [
    "AssayFailure",
    "AssayWarning",
    "Builder",
    "Input",
    "assert_correct",
    "assert_equivalent",
    "assert_export",
    "assert_function_body",
    "assert_relax_equal",
    "assert_structural_equal",
    "assert_transform",
]

# Names load on first use, since pytest imports this package in every project that has it installed.
_HOMES = {
    "AssayFailure": "outcomes",
    "AssayWarning": "outcomes",
    "Builder": "building",
    "Input": "building",
    "assert_correct": "runtimes",
    "assert_equivalent": "transforms",
    "assert_export": "exports",
    "assert_function_body": "functions",
    "assert_relax_equal": "structure",
    "assert_structural_equal": "structure",
    "assert_transform": "transforms",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
