from unittest import SkipTest

import numpy as np
import pytest

import onnx_assay as assay
from onnx_assay.testing import AssayWarning, Builder, Input, assert_correct

RELU = "g (float[N] x) => (float[N] y) { y = Relu(x) }"
SIGMOID = "g (float[N] x) => (float[N] y) { y = Sigmoid(x) }"
UNKNOWN = "g (float[2] x) => (float[2] y) { y = mine.Mystery(x) }"


class Runtime:
    def __init__(self, name, compute):
        self.name, self.compute = name, compute

    def run(self, model, inputs):
        return {"y": self.compute(inputs["x"])}


def refuse(x):
    raise NotImplementedError("it has no Relu")


def test_every_failure_is_listed_with_its_node():
    on = [Runtime("leaky", np.abs), "ort", Runtime("short", lambda x: x[1:])]
    with pytest.raises(AssertionError, match=r"^leaky: differs; short: differs\n") as caught:
        assert_correct(RELU, on)
    assert "y = Relu(x)" in str(caught.value) and "seed 0" in str(caught.value)
    assert "--repro" not in str(caught.value)
    assert [result.symptom for result in caught.value.report.results] == ["value", None, "shape"]


@pytest.mark.parametrize(
    "right",
    [[0.5, 0.73], [0.5, 0.7311], [0.5, 0.7310585786300049], np.float32([0.5, 0.731])],
)
def test_expected_values_are_met_to_their_digits(right):
    assert assert_correct(SIGMOID, inputs={"x": [0, 1]}, expected={"y": right}).ok


@pytest.mark.parametrize("wrong", [[0.5, 0.74], [0.5, 0.7312], [0.5, 0.7], [0, 1], [0.5]])
def test_wrong_expected_values_blame_the_test(wrong):
    with pytest.raises(AssertionError, match=r"^the expected y: differs\n(.|\n)*in the test, y"):
        assert_correct(SIGMOID, inputs={"x": [0, 1]}, expected={"y": wrong})


def test_an_expected_integer_is_not_rounded():
    model = "g (int64[1] x) => (int64[1] y) { y = Neg(x) }"
    with pytest.raises(AssertionError, match=r"holds -1\.5"):
        assert_correct(model, inputs={"x": [1]}, expected={"y": [-1.5]})


def test_each_set_of_inputs_has_its_outputs():
    with pytest.raises(AssertionError, match="given inputs 2"):
        assert_correct(RELU, inputs=[{"x": [1]}, {"x": [2]}], expected=[{"y": [1]}, {"y": [1]}])


def test_expected_shapes():
    assert assert_correct(RELU, expected_shapes={"y": [None]}, trials=2).ok
    with pytest.raises(AssertionError, match=r"y has the shape \[3\], and the test expects \[4\]"):
        assert_correct(RELU, shapes={"x": [3]}, expected_shapes={"y": [4]})


def test_reading_at_an_opset_changes_the_meaning_and_converting_does_not():
    model = '<opset_import: ["": 11]> g (float[1,2,2] x) => (float[1,2,2] y) { y = Softmax(x) }'
    given = {"inputs": {"x": np.zeros((1, 2, 2))}, "expected": {"y": np.full((1, 2, 2), 0.25)}}
    assert "onnx-convert:13+ort" in assert_correct(model, convert_to=13, **given).results[0].subject
    with pytest.raises(AssertionError, match=r"^the expected y at opset 13: differs\n"):
        assert_correct(model, opset=[12, 13], **given)


def test_inconclusive_fails_unless_allowed():
    on = Runtime("mine", np.abs)
    with pytest.raises(AssertionError, match=r"allow=\['inconclusive'\]"):
        assert_correct(UNKNOWN, on)
    with pytest.warns(AssayWarning, match="mine: inconclusive"):
        assert_correct(UNKNOWN, on, allow="inconclusive")


def test_unsupported_fails_and_skips_if_that_is_all_there_is():
    on = Runtime("young", refuse)
    with pytest.raises(AssertionError, match="young: unsupported"):
        assert_correct(RELU, on)
    with pytest.raises(SkipTest, match="it has no Relu"):
        assert_correct(RELU, on, allow="unsupported")
    with pytest.warns(AssayWarning, match="it has no Relu"):
        assert_correct(RELU, [on, "ort"], allow="unsupported")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"model": "g (float[2] x) => (float[2] y) { y = Relu(z) }"}, "nothing defines"),
        ({"on": []}, "no subject"),
        ({"on": [lambda model: model]}, "is a transform"),
        ({"expected": {"z": [1]}}, "no output 'z'"),
        ({"expected": {}}, "dict by name"),
        ({"expected": {"y": [1]}}, "depends on 'x'"),
        ({"opset": []}, "one or more opsets"),
        ({"allow": "differs"}, "not 'differs'"),
    ],
)
def test_a_mistake_in_the_test_is_no_failed_assertion(arguments, message):
    with pytest.raises(assay.AssayError, match=message):
        assert_correct(**{"model": RELU, **arguments})


def test_a_builder_s_data_and_ranges_are_used():
    model, seen = Builder(), []
    x = model.input(Input("int32[N]", range=(5, 8)), name="x")
    model.output(*model.node_with_outputs(["y"], "Add", x, model.input(np.int32([1]))))
    assert_correct(model, Runtime("spy", lambda x: seen.extend(x) or x + 1))
    assert set(seen) == {5, 6, 7}
