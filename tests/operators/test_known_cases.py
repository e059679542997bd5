"""The oracle gives the right outputs of every known defect."""

import pytest

import onnx_assay as assay
from tests.known_cases import all_cases
from tests.operators.support import assert_close


@pytest.mark.parametrize(
    "case", [case for case in all_cases() if case.symptom], ids=lambda case: case.name
)
def test_evaluate_gives_the_expected_outputs(case):
    outputs = assay.evaluate(case.model_path, case.inputs)
    assert_close(
        [outputs[name] for name in case.expected], list(case.expected.values()), 1e-5, 1e-7
    )
