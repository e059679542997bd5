import os

import onnx
import pytest

import onnx_assay as assay
from onnx_assay.models import all_nodes
from onnx_assay.subjects import resolve
from tests.diagnosis.helpers import finding, status_of
from tests.known_cases import known_cases

# Starting a tool takes seconds, so by default one script of each kind is run.
EVERY_SCRIPT = bool(os.environ.get("ONNX_ASSAY_EVERY_SCRIPT"))
RUN = {
    "onnx-convert-drops-local-functions",
    "onnxoptimizer-reshape-chain-zero-dim",
    "onnxslim-freezes-broadcast-dim",
    "ort-fold-overflow-in-untaken-branch",
    "ort-kernel-reducesum-int64",
    "ort-transpose-matmul-vector",
}


@pytest.mark.parametrize("case", known_cases(lambda case: case.symptom is None))
def test_an_innocent_difference_is_no_defect(case):
    result = finding(case.model, case.subject, case.inputs)
    assert not result.is_defect
    assert not result.passes


@pytest.mark.parametrize("case", known_cases(lambda case: case.symptom))
def test_a_known_defect_gets_its_symptom_nodes_and_pass(case, tmp_path):
    repro = tmp_path if EVERY_SCRIPT or case.name in RUN else None
    result = finding(case.model, case.subject, case.inputs, repro=repro)
    if case.depends_on_cpu and result.ok:
        pytest.skip("it does not show on this processor")
    assert result.is_defect
    assert result.symptom == case.symptom
    proto = case.model.proto
    nodes = [node for body in (proto.graph, *proto.functions) for node in all_nodes(body)]
    assert result.nodes
    assert {n.outputs for n in result.nodes} <= {tuple(node.output) for node in nodes}
    assert len(result.passes) == bool(case.guilty_pass)
    if case.guilty_pass:
        assert result.passes[0] in result.workaround or case.subject == "onnxslim"
    if case.guilty_pass and result.passes != (case.guilty_pass,):
        assert assay.check(case.model, resolve(case.subject).without(result.passes), case.inputs).ok
    if case.subject in ("ort:none", "tvm"):
        assert result.stays_without_passes
    if repro:
        assert len(onnx.load(f"{result.reproducer}/model.onnx").graph.node) <= len(nodes)
        assert status_of(result.reproducer) == 1
        assert not result.passes or status_of(result.reproducer, "--workaround") == 0
