"""Pairs that once got a wrong verdict. Those that differ come with inputs on which they do."""

import numpy as np
import onnx
import onnxruntime
import pytest

import onnx_assay as assay

HEAD = '<ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 3]> g '
VECTOR = "(float[N] x) => (float[N] y) "
ROWS = "(float[N,4] x) => (float[N,4] y) "


def models(head, *bodies):
    return [onnx.parser.parse_model(HEAD + head + "{" + body + "}") for body in bodies]


def verdict(pair):
    return assay.compare(*pair, diagnose=False).results[0].verdict


def differing(head, before, after, **inputs):
    """The verdict on a pair that ONNX Runtime tells apart on these inputs."""
    pair = models(head, before, after)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    sessions = [onnxruntime.InferenceSession(x.SerializeToString(), options) for x in pair]
    old, new = (session.run(None, inputs)[0] for session in sessions)
    close = np.allclose if old.dtype.kind == "f" else np.array_equal
    assert old.shape != new.shape or not close(old, new)
    return verdict(pair)


def floats(*values):
    return np.array(values, np.float32)


@pytest.mark.parametrize("name", ["t", "renamed"])
def test_a_change_that_a_choice_drops_is_not_harmless(name):
    head = """(int64[N] x) => (int64[N] y)
        <int64 a = {2}, int64 b = {3}, int64 p = {31}, int64 k = {1009}, int64 m = {777}>"""
    body = "{0} = Mul(x, {1}) h = Mul(x, p) q = Mod(h, k) c = Equal(q, m) y = Where(c, {0}, x)"
    pair = body.format("t", "a"), body.format(name, "b")
    assert differing(head, *pair, x=np.arange(2000)) in ("differs", "inconclusive")


@pytest.mark.parametrize("name", ["t", "renamed"])
@pytest.mark.parametrize(("old", "new", "at"), [(0.25, 0.251, 0.2495), (-40, -41, 41)])
def test_a_changed_bias_before_an_arg_max_is_shown(name, old, new, at):
    head = f"""(float[1,3] x) => (int64[1,1] y)
        <float[3] a = {{0, 0.5, {old}}}, float[3] b = {{0, 0.5, {new}}}>"""
    body = "{0} = Add(x, {1}) y = ArgMax<axis = 1>({0})"
    pair = body.format("t", "a"), body.format(name, "b")
    assert differing(head, *pair, x=floats([0, 0, at])) == "differs"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("t = Add(x, a) y = Softmax(t)", "u = Add(x, b) y = Softmax(u)"),
        ("t = Mul(x, a) r = Relu(t) y = Mul(r, b)", "u = Mul(x, b) s = Relu(u) y = Mul(s, a)"),
    ],
)
def test_a_change_that_is_undone_or_ignored_stays_harmless(before, after):
    assert verdict(models(ROWS + "<float a = {2}, float b = {3}>", before, after)) == "same"


@pytest.mark.parametrize(
    "body",
    [
        "t = Add(x, {}) y = Softmax(t)",
        "t = Mul(x, {}) y = Hardmax(t)",
        "t = Add(x, {}) y = LayerNormalization(t, g)",
    ],
)
def test_a_slight_change_that_can_move_no_output_is_no_defect(body):
    head = ROWS + "<float a = {1}, float b = {1.001}, float[4] g = {1, 1, 1, 1}>"
    assert verdict(models(head, body.format("a"), body.format("b"))) in ("same", "inconclusive")
