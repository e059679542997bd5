"""An invalid node gives an error that names it and the rule that it breaks."""

import re
from collections import Counter

import numpy as np
import pytest

from onnx_assay import AssayError
from onnx_assay.core.errors import NoRuleError
from onnx_assay.operators import NodeError
from tests.operators.mutants import mutant, seeds
from tests.operators.support import f32, floats, i64, on_oracle, one_node

X, IMAGE = floats(2, 3), floats(1, 2, 4, 4)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "rule"),
    [
        ("Softmax", [X], {"axis": 2}, "axis 2 is outside [-2, 1]"),
        ("Add", [X, floats(2)], {}, "cannot broadcast [2,3] with [2]"),
        ("MatMul", [X, X], {}, "cannot multiply [2,3] by [2,3]"),
        ("Gather", [X, i64([2])], {}, "index 2 is outside [-2, 1]"),
        ("GatherND", [X, i64([[0, 3]])], {}, "index 3 is outside [-3, 2]"),
        ("ScatterElements", [X, i64([[5]]), f32([[1]])], {}, "index 5 is outside [-2, 1]"),
        ("Reshape", [X, i64([-1, -1])], {}, "at most one size may be -1"),
        ("Reshape", [X, i64([4, -1])], {}, "no whole size fits the -1"),
        ("Slice", [X, i64([0]), i64([1]), i64([0]), i64([0])], {}, "no step may be 0"),
        ("Slice", [X, i64([0, 0]), i64([1, 1]), i64([1, -1])], {}, "name one axis twice"),
        ("ReduceSum", [X, i64([[0]])], {}, "axes must be a list"),
        ("Squeeze", [X, i64([0])], {}, "do not all have size 1"),
        ("Conv", [IMAGE, floats(1, 3, 1, 1)], {}, "does not fit the weights"),
        (
            "ConvTranspose",
            [IMAGE, floats(2, 1, 3, 3)],
            {"strides": [2, 2], "output_shape": [10, 11]},
            "output_shape [10, 11] is too far past [9,9]",
        ),
        ("MaxPool", [IMAGE], {"kernel_shape": [5, 5]}, "a window of [5,5] does not fit in [4,4]"),
        ("TopK", [X, i64([4])], {"outputs": 2}, "k must lie in [0, 3], and is 4"),
        ("Range", [f32(0), f32(1), f32(0)], {}, "must be finite"),
        ("DequantizeLinear", [np.int8([1, 2]), f32(1), np.int8([0, 0])], {}, "must have one shape"),
    ],
)
def test_the_error_names_the_node_and_the_rule(op, inputs, attributes, rule):
    with pytest.raises(NodeError, match=f"{op} 'subject'.*{re.escape(rule)}"):
        on_oracle(*one_node(op, *inputs, **attributes))


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "gap"),
    [
        ("Gelu", [X], {"approximate": "sigmoid"}, "approximate='sigmoid'"),
        ("ReduceSum", [X], {"keepdims": 2}, "keepdims=2"),
        ("ArgMax", [X], {"select_last_index": 2}, "select_last_index=2"),
        ("Cast", [X], {"opset": 24, "to": 7, "round_mode": "even"}, "round_mode='even'"),
        ("ScatterND", [X, i64([[0]]), X[:1]], {"reduction": "mean"}, "reduction='mean'"),
    ],
)
def test_a_value_that_the_version_does_not_define_is_not_guessed(op, inputs, attributes, gap):
    with pytest.raises(NoRuleError, match=f"does not handle {gap}"):
        on_oracle(*one_node(op, *inputs, **attributes))


def test_no_damaged_node_raises_anything_but_our_own_errors():
    random, outcomes = np.random.default_rng(0), Counter()
    for samples in seeds().values():
        for _ in range(20):
            try:
                on_oracle(*mutant(*samples[random.integers(len(samples))], random))
                outcomes["ran"] += 1
            except AssayError as error:
                outcomes[type(error)] += 1
    assert min(outcomes["ran"], outcomes[NodeError]) > 1000
