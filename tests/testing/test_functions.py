import ml_dtypes
import numpy as np
import pytest

import onnx_assay as assay
from onnx_assay.testing import AssayWarning, Input, assert_function_body

X = np.float32([[-1.5, 0.25, 2], [0.5, -0.75, 1]])
TWICE = "Twice (a) => (b) { b = Add(a, a) }"


class WrongOn:
    """The oracle, but for models that have this operator."""

    name = "mine"

    def __init__(self, op_type):
        self.op_type = op_type

    def run(self, model, inputs):
        wrong = any(node.op_type == self.op_type for node in model.graph.node)
        return {name: x + np.float32(wrong) for name, x in assay.evaluate(model, inputs).items()}


def test_the_call_and_the_body_are_both_judged():
    subjects = [result.subject for result in assert_function_body("Gelu", [X]).results]
    assert [subject.partition(" on ort")[0] for subject in subjects] == [
        "the body of Gelu",
        "the call of Gelu",
        "the body of Gelu",
    ]


@pytest.mark.parametrize(("op_type", "side"), [("Gelu", "call"), ("Erf", "body")])
def test_the_side_that_a_runtime_gets_wrong_is_named(op_type, side):
    with pytest.raises(AssertionError, match=f"^the {side} of Gelu on mine: differs\n"):
        assert_function_body("Gelu", [X], on=WrongOn(op_type))


def test_a_wrong_body_is_not_blamed_on_the_runtime():
    with pytest.raises(AssertionError, match=r"^the body of Relu: differs\n"):
        assert_function_body("Relu", [X], functions="Relu (a) => (b) { b = Abs(a) }")


def test_an_invalid_body_fails():
    with pytest.raises(AssertionError, match=r"^the body of Relu: failed\n"):
        assert_function_body("Relu", [X], functions="Relu (a) => (b) { b = Not(a) }")


def test_omitted_inputs_and_outputs():
    assert assert_function_body("Clip", [X, None, np.float32(1)]).ok
    assert assert_function_body("LayerNormalization", [X, X[0], None], outputs=["y", "", "s"]).ok


def test_bounded_integers_symbolic_sizes_and_opsets():
    inputs = ["float[N,5]", Input("int64[N]", range=(0, 5))]
    report = assert_function_body(
        "NegativeLogLikelihoodLoss", inputs, {"reduction": "none"}, opset=[13, 22], trials=3
    )
    assert report.ok and report.results[-1].subject.endswith("at opset 22")


def test_an_attribute_s_default_reaches_the_body():
    assert (
        assert_function_body("Selu", [X]).ok and assert_function_body("Elu", [X], {"alpha": 2}).ok
    )


@pytest.mark.parametrize("op_type", ["QuickGelu", "FastGelu"])
def test_a_body_of_onnx_runtime_s(op_type):
    assert len(assert_function_body(op_type, [X], domain="com.microsoft").results) == 3


def test_an_operator_that_expands_only_to_itself_is_inconclusive():
    with pytest.raises(AssertionError, match=r"^the body of BiasGelu: inconclusive\n"):
        assert_function_body("BiasGelu", [X, X[0]], domain="com.microsoft")


def test_a_function_of_the_user_s_needs_a_runtime():
    assert len(assert_function_body("Twice", [X], functions=TWICE).results) == 2
    with pytest.raises(AssertionError, match=r"^the call of Twice on mine: differs\n"):
        assert_function_body("Twice", [X], domain="own", functions=TWICE, on=WrongOn("Twice"))
    with pytest.raises(assay.AssayError, match="give a runtime"):
        assert_function_body("Twice", [X], functions=TWICE, on=[])


def test_only_a_chosen_runtime_must_support_the_type():
    with pytest.warns(AssayWarning, match="unsupported"):
        assert_function_body("Softsign", ["bfloat16[3]"])
    with pytest.raises(AssertionError, match="unsupported"):
        assert_function_body("Softsign", ["bfloat16[3]"], on="ort")


def test_an_operator_without_a_body_is_a_mistake():
    with pytest.raises(assay.AssayError, match="Exp has no function body"):
        assert_function_body("Exp", [X])


def test_an_overflow_counts_only_if_it_reaches_an_output():
    large = np.float32([-1, 200])
    assert assert_function_body("Elu", [large], on=[]).ok
    with pytest.raises(AssertionError, match=r"differs \(overflow\)\s+Exp"):
        assert_function_body("Softplus", [large], on=[])


def test_attention_may_round_its_scaled_operands_and_no_more():
    q, k, v = np.random.default_rng(0).normal(0, 4, (3, 1, 2, 16, 8)).astype(np.float16)
    assert assert_function_body("Attention", [q, k, v], outputs=["y", "", "", "s"], on=[]).ok
    scores = """g (float16[1,2,16,8] q, float16[1,2,16,8] k) => (float16[1,2,16,16] s) {
        y, "", "", s = Attention <scale = 0.3> (q, k, k) }"""
    assert not assay.compare(scores, scores.replace("0.3", "0.309"), {"q": q, "k": k}).ok


def test_a_body_may_not_compute_in_a_narrower_type():
    narrow = "Sqrt (a) => (b) { f = Cast <to = 1> (a) r = Sqrt(f) b = CastLike(r, a) }"
    with pytest.raises(AssertionError, match=r"^the body of Sqrt: differs\n"):
        assert_function_body("Sqrt", [np.float64([2, 3])], functions=narrow, on=[])


def test_data_that_says_too_little_is_not_the_last_word_on_a_body():
    x = np.float32([-3, -2.5, -2]).astype(ml_dtypes.bfloat16)
    assert assert_function_body("Gelu", [x], on=[]).results[0].tried > 1
