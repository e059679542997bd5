"""Odd models, of the kinds that damaging valid ones has turned up, and a quick round of that."""

import random
from collections import Counter

import onnx
import pytest

import onnx_assay as assay
from tests.known_cases import all_cases
from tests.robustness.commands import try_damaged


def model(text, opset=18):
    return f'<ir_version: 10, opset_import: ["": {opset}]> g {text}'


def test_every_damaged_model_gets_a_verdict_or_a_clear_error(tmp_path):
    sources, endings = [case.model.proto for case in all_cases()], Counter()
    for seed in range(150):
        ended, faults = try_damaged(random.Random(-seed).choice(sources), seed, tmp_path)
        assert not faults, "\n".join(faults[0])
        endings += ended
    assert min(endings[command, code] for command in ("check", "compare") for code in (0, 2)) > 10


def test_an_opset_that_onnx_does_not_know_is_not_guessed():
    with pytest.raises(assay.AssayError, match="no rule for Neg in opset 99"):
        assay.evaluate(model("(float x) => (float y) { y = Neg(x) }", 99), {"x": 1})


def test_a_wrong_type_is_refused_where_inference_needs_shapes():
    text = "(uint64[2] x) => (uint8[3] y) <int64 n = {3}> { y = Unpack<bits = 3>(x, n) }"
    with pytest.raises(assay.AssayError, match="cannot be uint64"):
        assay.inline(model(text, 29))


def test_a_sequence_is_refused_where_no_schema_says_that_a_tensor_belongs():
    text = "(float[2] x, seq(float[2]) s) => (float[2] y) { y = LayerNormalization(x, s) }"
    with pytest.raises(assay.AssayError, match="must be tensors"):
        assay.check(model(text, 10))


def test_an_omitted_operand_of_a_list_is_refused():
    with pytest.raises(assay.AssayError, match="is omitted"):
        assay.inline(model('(int32[2] x) => (int32[2] y) { y = Min(x, "") }'))


@pytest.mark.parametrize(
    "text",
    [
        "(float[3] x, float ratio) => (float[3] y) { y = Dropout(x, ratio) }",
        """(float[1,2,3,4] x, float[9,2] c, float[9,2] s, int64[1,3] at) => (float[1,2,3,4] y) {
            y = RotaryEmbedding(x, c, s, at) }""",
        """(float[2,9,2] x, float[2,1,2] u, int64[2] at) => (float[2,9,2] y) {
            y = TensorScatter(x, u, at) }""",
        """(float[1,1,2] x, int64[1,1,2] at) => (float[1,1,4] y) {
            y = MaxUnpool<kernel_shape = [2], strides = [2]>(x, at) }""",
        '(string[6] x) => (int64[6] n) { parts, n = StringSplit<delimiter = "1">(x) }',
    ],
)
def test_generated_values_that_the_text_does_not_settle_convict_no_runtime(text):
    assert assay.check(model(text, 24)).results[0].verdict == "same"


@pytest.mark.parametrize(("high", "verdict"), [(4000, "same"), (9000, "inconclusive")])
def test_a_mel_band_past_half_the_rate_is_left_open(high, verdict):
    text = """(float low, float high) => (float[9,4] y)
        <int64 n = {4}, int64 m = {16}, int64 r = {8192}> {
        y = MelWeightMatrix(n, m, r, low, high) }"""
    report = assay.check(model(text, 17), inputs={"low": 100, "high": high})
    assert report.results[0].verdict == verdict


def test_more_axes_than_numpy_takes_are_not_judged():
    text = "(float x) => (float[] y) <int64[40] s = {1" + ",1" * 39 + "}> { y = Reshape(x, s) }"
    assert assay.check(model(text)).results[0].verdict == "inconclusive"


def test_an_attribute_whose_name_is_not_text_is_refused():
    proto = onnx.parser.parse_model(model("(float x) => (float y) { y = Elu<alpha = 1.0>(x) }", 99))
    with pytest.raises(assay.AssayError, match="not UTF-8"):
        assay.lower(onnx.load_from_string(proto.SerializeToString().replace(b"alp", b"\xeaal")))


@pytest.mark.parametrize(
    "text",
    [
        "(float[0,N,1] x) => (float[0,N,1] y) { y = Neg(x) }",
        "(float[64] x) => (uint4[64] y) { y = Cast<to = 21>(x) }",
    ],
)
def test_an_odd_but_valid_model_passes(text):
    assert assay.check(model(text, 21)).ok


@pytest.mark.parametrize(
    "text",
    [
        "(complex64[2] x) => (complex64[2] y) { y = Identity(x) }",
        "(sparse_tensor(float[2]) x, float a) => (float y) { y = Neg(a) }",
        """(float[1,1,4] x) => (float[1,1,3] y) {
            y = MaxPool<kernel_shape = [2], strides: ints = []>(x) }""",
        "(float[2] x, float[3] w) => (float[2] y) <float[2] w = {1, 2}> { y = Add(x, w) }",
    ],
)
def test_a_runtime_is_not_blamed_for_what_it_lacks_or_may_refuse(text):
    assert assay.check(model(text)).results[0].verdict in ("unsupported", "inconclusive")
