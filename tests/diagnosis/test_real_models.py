import onnx
import pytest

from benchmarks.real_models import fetch
from tests.diagnosis.grafting import PREFIX, grafted
from tests.diagnosis.helpers import finding
from tests.known_cases import known_case, needs

pytestmark = pytest.mark.real_models
GRAFTS = [
    ("minilm", 0.5, "ort-layernorm-fourth-power", "ort"),
    ("magika", 1, "ort-div-mul-integer", "ort"),
    ("ocr-classifier", 1, "ort-transpose-matmul-vector", "ort"),
    ("ocr-classifier", 0.5, "ort-relu-clip-double", "ort"),
    ("ocr-detector", 0.5, "onnxoptimizer-zero-pad-into-maxpool", "onnxoptimizer"),
]


@pytest.mark.parametrize(
    ("real", "place", "name", "subject"), [pytest.param(*g, marks=needs(g[-1])) for g in GRAFTS]
)
def test_a_grafted_defect_is_found_named_and_cut_out(real, place, name, subject, tmp_path):
    case = known_case(name)
    model = grafted(onnx.load(fetch(real)), case, place)
    result = finding(model, subject, None, repro=tmp_path)
    own = [PREFIX + node.output[0] for node in case.model.proto.graph.node]
    assert (result.symptom, result.passes) == (case.symptom, (case.guilty_pass,))
    assert [node.outputs[0] for node in result.nodes] == own
    assert len(onnx.load(f"{result.reproducer}/model.onnx").graph.node) <= len(own) + 1
