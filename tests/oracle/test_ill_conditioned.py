"""Rounding raises no alarm, and we give up only where it really hides everything."""

import pytest

from onnx_assay import models
from onnx_assay.inputs import Trial
from onnx_assay.subjects import resolve
from onnx_assay.trials import examine
from tests.known_cases import needs
from tests.oracle.ill_conditioned import graphs

SUBJECTS = [pytest.param(s, marks=needs(s)) for s in ("ort:none", "ort:all", "openvino", "tract")]
REAL_DEFECTS = {
    ("openvino", "double sum"),  # It computes doubles in float32.
    ("openvino", "tails of Softplus"),  # It gives -1.9e-6 for some operands below -13.
    ("tract", "log-softmax of huge logits"),  # It takes the logarithm of an underflowed share.
}


@pytest.mark.parametrize("subject", SUBJECTS)
@pytest.mark.parametrize("graph", graphs(seed=7), ids=lambda graph: graph.name)
def test_rounding_is_not_convicted(graph, subject):
    model, runtime = models.load(graph.model), resolve(subject)
    outcome = examine(model, runtime, [Trial(graph.inputs)])
    if (subject, graph.name) in REAL_DEFECTS:
        assert outcome.verdict == "differs"
        return
    if "wholly masked by -1e+09" not in graph.name:  # There it depends on what the runtime shows.
        assert outcome.verdict == ("inconclusive" if graph.too_coarse else "same"), outcome.message
    assert not outcome.is_defect
    assert not examine(model, runtime, [Trial(graph.inputs)], inside=False).is_defect
