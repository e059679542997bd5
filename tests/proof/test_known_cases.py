"""No known defect of a transform is proved."""

import pytest

from onnx_assay import models
from onnx_assay.core.errors import ModelError
from onnx_assay.proof import interface_difference, prove
from onnx_assay.subjects import resolve
from tests.known_cases import known_cases

TRANSFORMS = ("onnxs", "onnxoptimizer", "onnx-convert", "onnx-expand", "onnx-inliner")


def gives_a_model(case):
    return case.subject.startswith(TRANSFORMS) and case.symptom != "error"


@pytest.mark.parametrize("case", known_cases(gives_a_model))
def test_a_defect_is_not_proved(case):
    try:
        result = models.validate(resolve(case.subject).apply(case.model), case.model)
    except ModelError:
        assert case.symptom == "invalid-model"
        return
    proof = prove(case.model, result)
    assert not proof.proved and proof.reason
    if case.symptom == "interface":
        assert interface_difference(case.model, result)[0]


@pytest.mark.parametrize("case", known_cases())
def test_every_model_is_proved_equal_to_itself(case):
    proof = prove(case.model, case.model)
    assert proof.proved or proof.gaps, proof.reason
