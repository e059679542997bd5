"""ONNX's own node cases, run through the backend."""

import re

import numpy as np
import pytest
from onnx import helper

from onnx_assay import AssayError, backend
from tests.operators.support import assert_close, f32, node_cases, one_node

LEFT = {
    r"bernoulli.*|training_dropout(_default)?(_mask)?": "It expects the draws of one generator.",
    r"attention_4d_causal_fp16(_expanded)?": "It rounds to float16 at each step, and so is two "
    "units from the exact result.",
    r"dft_inverse(_opset19)?": "Its float32 transform left 1.9e-7 where the answer is 0.",
    r"dynamicquantizelinear_expanded": "A quotient just under 25.5 is a tie once float32 rounds "
    "it. The oracle does not round between nodes, and a check allows both levels.",
    r"logsoftmax_small_log_probability_float64_axis_.*_expanded(_ver18)?": "The body takes "
    "log(1 + 8e-18), which is 0, and the case expects the stable operator's result.",
    r"averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": "It counts places "
    "past the edge that are not padding, which the text does not say. ONNX Runtime does not.",
}


def failure_of(case):
    try:
        prepared = backend.prepare(case.model)
        for inputs, expected in case.data_sets:
            # ONNX's runner allows bfloat16 two units as well.
            coarse = any(getattr(x, "dtype", None) == "bfloat16" for x in expected)
            assert_close(prepared.run(inputs), expected, 2**-6 if coarse else case.rtol, case.atol)
    except (AssertionError, AssayError) as error:
        return str(error)
    return None


def test_every_node_case_passes_or_has_a_stated_cause():
    cases = node_cases()
    failures = {name: text for name, case in cases.items() if (text := failure_of(case))}
    explained = {name for name in cases if re.fullmatch(f"test_({'|'.join(LEFT)})", name)}
    assert {name: failures[name] for name in failures.keys() - explained} == {}
    assert explained - failures.keys() == set()
    assert len(cases) - len(failures) >= 2200


def test_a_prepared_model_takes_inputs_by_name_or_in_order():
    prepared = backend.prepare(one_node("Sub", f32([5]), f32([3]))[0])
    assert prepared.run([f32([5]), f32([3])])[0].tolist() == [2]
    assert prepared.run({"x1": f32([5]), "x0": f32([3])})["y0"].tolist() == [-2]
    with pytest.raises(AssayError, match="has 2 inputs, and 1 were given"):
        prepared.run([f32([5])])


def test_one_node_runs_in_the_opset_that_is_asked_for():
    node, x = helper.make_node("Softmax", ["x"], ["y"]), np.zeros((1, 2, 2), np.float32)
    assert backend.run_node(node, [x]).y.max() == 0.5
    assert backend.run_node(node, [x], opset_version=11).y.max() == 0.25


def test_the_backend_says_what_it_cannot_run():
    known, unknown = one_node("Relu", f32([1]))[0], one_node("Odd", f32([1]), domain="mine")[0]
    assert backend.is_compatible(known)
    assert not backend.is_compatible(unknown)
    with pytest.raises(AssayError, match="CPU only"):
        backend.prepare(known, "CUDA")
