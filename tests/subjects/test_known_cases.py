"""Each known defect shows through its handle and its script, and goes with its pass."""

import numpy as np
import pytest

from onnx_assay import models
from onnx_assay.core.errors import ModelError
from onnx_assay.subjects import SubjectFailure, TransformHandle, resolve
from tests.known_cases import known_cases


def symptom(handle, case):
    try:
        if not isinstance(handle, TransformHandle):
            return difference(handle.run(case.model, case.inputs), case)
        result = handle.apply(case.model)
    except SubjectFailure as failure:
        return failure.symptom
    try:
        result = models.validate(result, case.model)
        return difference(resolve("ort:none").run(result, case.inputs), case)
    except ModelError:
        return "invalid-model"
    except SubjectFailure as failure:
        return "interface" if "invalid dimensions for input" in failure.message else "invalid-model"


def difference(outputs, case):
    for name, expected in case.expected.items():
        actual = outputs[name]
        if actual.dtype != expected.dtype:
            return "dtype"
        if actual.shape != expected.shape:
            return "shape"
        exact = expected.dtype.kind != "f"
        if not (np.array_equal(actual, expected) if exact else np.allclose(actual, expected, 1e-4)):
            return "value"
    return None


@pytest.mark.parametrize("case", known_cases(lambda case: case.symptom))
def test_the_defect_shows_and_its_pass_cures_it(case):
    handle = resolve(case.subject)
    seen = symptom(handle, case)
    if seen is None and case.depends_on_cpu:
        pytest.skip("this processor does not show it")
    assert seen == case.symptom
    if case.guilty_pass:
        assert case.guilty_pass in handle.passes
        assert symptom(handle.without([case.guilty_pass]), case) is None
        fired = handle.fired(case.model)
        assert fired is None or case.guilty_pass in fired
