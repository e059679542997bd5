"""The models are written as exporters leave them, since an export takes seconds."""

import pytest

import onnx_assay as assay
from onnx_assay.testing import AssayWarning, assert_export

torch = pytest.importorskip("torch")

X = torch.tensor([[1.0, 2.0], [3.0, 0.5], [0.25, 4.0]])
NEGATE = "g (float[N,2] x) => (float[N,2] y) { y = Neg(x) }"


def test_other_sizes_and_values_are_tried():
    assert assert_export(torch.neg, X, NEGATE).results[0].tried > 8


@pytest.mark.parametrize(
    ("module", "model", "message"),
    [
        (
            lambda x: x / len(x),
            "g (float[N,2] x) => (float[N,2] y) <float n = {3}> { y = Div(x, n) }",
            r"and the module gives(.|\n)*N = 4: x \[4,2\]",
        ),
        (
            torch.flatten,
            "g (float[N,2] x) => (float[?] y) <int64[1] s = {6}> { y = Reshape(x, s) }",
            "refuses what the module accepts",
        ),
        (lambda x: -x if x.sum() > 0 else x, NEGATE, "the example negated"),
        (lambda x: -x if len(x) < 16 else x, NEGATE, "N = 25"),
        (lambda x: (-x, x), NEGATE, "it has 1 outputs, and the module 2"),
        (lambda x: -x.reshape(3, 2), NEGATE, "accepted none of the other sizes"),
    ],
    ids=["size", "shape", "branch on data", "branch on size", "outputs", "no other size"],
)
def test_what_an_exporter_froze_shows(module, model, message):
    with pytest.raises(AssertionError, match=message):
        assert_export(module, (X,), model)


def test_sizes_can_be_chosen():
    assert assert_export(lambda x: -x if len(x) < 16 else x, X, NEGATE, sizes={"N": [2, 15]}).ok


def test_fixed_sizes_warn_unless_the_test_expects_others():
    fixed = NEGATE.replace("N,", "3,")
    with pytest.warns(AssayWarning, match="only the example's sizes"):
        assert_export(torch.neg, X, fixed)
    with pytest.raises(AssertionError, match="refuses what the module accepts"):
        assert_export(torch.neg, X, fixed, others=[X[:2]])


def test_keywords_are_matched_by_name():
    model = "g (float[N,2] a, float[N,2] b) => (float[N,2] y) { y = Sub(a, b) }"
    assert assert_export(lambda a, b, on: a - b, {"b": X * X, "on": True, "a": X}, model).ok


def test_a_module_in_training_is_a_mistake():
    with pytest.raises(assay.AssayError, match=r"eval\(\)"):
        assert_export(torch.nn.Dropout(), torch.ones(64, 2), NEGATE)
