"""One model on many runtimes."""

from collections.abc import Mapping, Sequence
from typing import Any, Unpack

from onnx_assay.checks import Report, Result
from onnx_assay.checks.settings import Inputs, Settings
from onnx_assay.testing.cases import Opsets, Written, cases_of, opsets_of, runtimes_of
from onnx_assay.testing.expecting import Expected, unmet
from onnx_assay.testing.outcomes import Allow, allowed, conclude, named

__tracebackhide__ = __unittest = True


def assert_correct(
    model: Written,
    on: Any = ("ort",),
    inputs: Inputs = None,
    expected: Expected = None,
    *,
    expected_shapes: Mapping[str, Sequence[int | None]] | None = None,
    opset: Opsets = None,
    convert_to: Opsets = None,
    allow: Allow = (),
    timeout: float = 600,
    **settings: Unpack[Settings],
) -> Report:
    """Assert that each runtime computes the model rightly.

    `expected` has outputs by name, or is a list with one dict for each set of `inputs`. The oracle
    must meet it and `expected_shapes`, in which None is any size. `opset` reads the model's nodes
    as of that version, and `convert_to` converts them to it.
    """
    allow = allowed(allow)
    runtimes: list[Any] = runtimes_of(on, timeout)
    if convert_to is not None:
        converters = [f"onnx-convert:{version}" for version in opsets_of(convert_to)]
        runtimes = [[converter, runtime] for converter in converters for runtime in runtimes]
    results: list[Result] = []
    for case in cases_of(model, inputs, settings, opset):
        found = [*unmet(case, expected, expected_shapes), *case.check(runtimes)]
        results += named(found, f"{{}}{case.suffix}") if case.suffix else found
    return conclude(results, allow, case.seed)
