"""What the text of an operator's own version forbids, leaves open, or says and no more."""

import numpy as np
import pytest
from onnx import TensorProto, numpy_helper

import onnx_assay as assay
from onnx_assay.core.answers import answering
from onnx_assay.core.errors import NoRuleError
from onnx_assay.operators import NodeError
from tests.operators.support import ML, ORT, f32, floats, i64, on_rules, one_node

X, LINE, TAPS = floats(2, 3), floats(1, 1, 4), floats(1, 1, 2)
BYTES, THREE, ZERO = np.ones((2, 3), np.uint8), f32([1, 2, 3]), np.uint8(0)
VALID = {"auto_pad": "VALID"}
NO_PADS = {"pads": [0, 0]}
GRAMS = {"mode": "TF", "min_gram_length": 1, "max_gram_length": 1, "max_skip_count": 0}
GRAMS |= {"ngram_counts": [0], "ngram_indexes": [0], "pool_int64s": [1]}
STUMP = {
    "domain": ML,
    "opset": 3,
    "n_targets": 1,
    "nodes_treeids": [0, 0, 0],
    "nodes_nodeids": [0, 1, 2],
    "nodes_featureids": [0, 0, 0],
    "nodes_values": [0.5, 0.0, 0.0],
    "nodes_modes": ["BRANCH_NEQ", "LEAF", "LEAF"],
    "nodes_truenodeids": [1, 0, 0],
    "nodes_falsenodeids": [2, 0, 0],
    "target_treeids": [0, 0],
    "target_nodeids": [1, 2],
    "target_ids": [0, 0],
    "target_weights": [1.0, 2.0],
}
DOUBLES = numpy_helper.from_array(np.zeros(3))


@pytest.mark.parametrize(
    ("op", "inputs", "valid", "change"),
    [
        ("Conv", [LINE, TAPS], VALID, NO_PADS),
        ("Conv", [LINE, TAPS], NO_PADS | {"auto_pad": "NOTSET"}, {"auto_pad": "SAME_UPPER"}),
        ("ConvTranspose", [LINE, TAPS], VALID, NO_PADS),
        ("ConvInteger", [BYTES[None], BYTES[None]], VALID, NO_PADS),
        ("FusedConv", [LINE, TAPS], VALID | {"domain": ORT, "activation": "Relu"}, NO_PADS),
        ("Flatten", [X], {"axis": -1, "opset": 11}, {"opset": 10}),
        ("QuantizeLinear", [X, THREE], {"opset": 13}, {"opset": 12}),
        ("DequantizeLinear", [BYTES, THREE], {"opset": 13}, {"opset": 12}),
        ("DequantizeLinear", [BYTES[0], THREE], {"axis": 0}, {"axis": 1}),
        ("BatchNormalization", [X, *[THREE] * 4], {}, {"training_mode": 1}),
        (
            "Einsum",
            [floats(2, 2, 2), floats(2, 2)],
            {"equation": "...ij,...i"},
            {"equation": "...i,...i"},
        ),
        ("TfIdfVectorizer", [i64([1])], GRAMS, {"pool_strings": ["a"]}),
        (
            "Imputer",
            [X],
            {"domain": ML, "imputed_value_floats": [1.0]},
            {"imputed_value_int64s": [1]},
        ),
        ("Scaler", [X], {"domain": ML, "offset": [1.0], "scale": [2.0]}, {"scale": [2.0] * 3}),
        ("TreeEnsembleRegressor", [X], STUMP, {"nodes_values_as_tensor": DOUBLES}),
    ],
)
def test_a_forbidden_attribute_or_version(op, inputs, valid, change):
    on_rules(*one_node(op, *inputs, **valid))
    with pytest.raises(NodeError):
        on_rules(*one_node(op, *inputs, **valid | change))


@pytest.mark.parametrize(
    ("op", "inputs", "place", "shape"),
    [
        ("Clip", [X, f32([0])], 1, (1, 1)),
        ("ReduceSum", [X, i64([0])], 1, ()),
        ("Squeeze", [LINE, i64([0])], 1, ()),
        ("Pad", [X, i64([1, 1]), None, i64([0])], 3, (1, 1)),
        ("QLinearMatMul", [BYTES, f32(1), ZERO, BYTES.T, f32(1), ZERO, f32(1), ZERO], 1, (2,)),
    ],
)
def test_a_forbidden_shape(op, inputs, place, shape):
    on_rules(*one_node(op, *inputs))
    inputs = [np.resize(x, shape) if index == place else x for index, x in enumerate(inputs)]
    with pytest.raises(NodeError):
        on_rules(*one_node(op, *inputs))


def test_an_invalid_second_model_is_not_proved():
    text = "g (float[1,1,4] x, float[1,1,2] w) => (float[1,1,K] y) { y = Conv %s (x, w) }"
    report = assay.compare(text % "", text % '<auto_pad="VALID", pads=[0,0]>')
    assert report.results[0].verdict == "failed"


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "since"),
    [
        ("Pad", [X, i64([0, 1, 0, 0])], {"mode": "wrap"}, 19),
        ("ScatterElements", [X, i64([[0]]), f32([[9]])], {"reduction": "max"}, 18),
        ("ScatterND", [X, i64([[0, 0]]), f32([9])], {"reduction": "min"}, 18),
    ],
)
def test_a_choice_has_no_meaning_before_its_opset(op, inputs, attributes, since):
    on_rules(*one_node(op, *inputs, opset=since, **attributes))
    with pytest.raises(NoRuleError):
        on_rules(*one_node(op, *inputs, opset=since - 1, **attributes))


def answers(sample):
    """What the node gives with each answer to the questions that it asks."""
    with answering() as first:
        found = [on_rules(*sample)[0]]
    for question in first.asked:
        with answering([question]):
            found.append(on_rules(*sample)[0])
    return [str(y.astype(float).ravel().tolist()) for y in found]


LABELS = {"domain": ML, "opset": 2, "values_int64s": [5, 6]}


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "settled", "first", "second"),
    [
        (
            "ConvTranspose",
            [f32([[[1, 2]]]), f32([[[1, 1]]])],
            {"opset": 10, "auto_pad": "SAME_UPPER"},
            11,
            [1, 3],
            [3, 2],
        ),
        (
            "Cast",
            [f32([np.inf, 1e9])],
            {"opset": 23, "to": TensorProto.FLOAT8E4M3FNUZ},
            24,
            [240, 240],
            [np.nan, 240],
        ),
        ("LabelEncoder", [i64([1])], LABELS | {"keys_int64s": [1, 1]}, 4, [6], [5]),
        (
            "LabelEncoder",
            [f32([0, -0.0])],
            LABELS | {"keys_floats": [0.0, 1.0]},
            4,
            [5, 5],
            [5, -1],
        ),
    ],
)
def test_an_old_version_allows_two_answers(op, inputs, attributes, settled, first, second):
    both = [str(list(map(float, y))) for y in (first, second)]
    assert answers(one_node(op, *inputs, **attributes)) == both
    assert answers(one_node(op, *inputs, **attributes | {"opset": settled})) == both[:1]


def test_a_box_at_the_score_threshold_may_stay_or_go():
    inputs = f32([[[0, 0, 1, 1]]]), f32([[[0.5]]]), i64([1]), f32([0.5]), f32([0.5])
    assert answers(one_node("NonMaxSuppression", *inputs)) == ["[0.0, 0.0, 0.0]", "[]"]


@pytest.mark.parametrize(("tracks_true", "weight"), [(0, 2), (1, 1)])
def test_nan_takes_the_branch_for_missing_values_whatever_the_test(tracks_true, weight):
    missing = {"nodes_missing_value_tracks_true": [tracks_true, 0, 0]}
    (y,) = on_rules(*one_node("TreeEnsembleRegressor", f32([[np.nan], [0]]), **STUMP | missing))
    assert y.ravel().tolist() == [weight, 1]


def test_a_floored_remainder_of_zero_has_the_sign_of_the_divisor():
    (y,) = on_rules(*one_node("Mod", f32([0, -0.0, 4, -4]), f32([-2, 2, -2, 2]), opset=28))
    assert np.signbit(y).tolist() == [True, False, True, False] and not y.any()
