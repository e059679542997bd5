"""With a stated precision, a subject may also add up its sums in that type."""

import ml_dtypes
import numpy as np
import pytest

from tests.trials.test_running import Runtime, result_of

X = {"x": np.random.default_rng(0).uniform(0.5, 1, (2, 8192)).astype(np.float16).astype(np.float32)}
SUMS = {
    "y = CumSum(x, last)": np.s_[:],
    "y = ReduceSum(x, axes)": np.s_[:, -1:],
    "w = ConstantOfShape<value = float[1] {1}>(shape) y = MatMul(x, w)": np.s_[:, -1:],
}


def result_for(body, accumulator, precision, factor=1.0):
    constants = "int64 last = {1}, int64[1] axes = {1}, int64[2] shape = {8192, 1}"
    model = f"g (float[2,8192] x) => (float[2,K] y) <{constants}> {{ {body} }}"
    sums = np.cumsum(X["x"].astype(accumulator), 1, accumulator).astype(np.float32)
    runtime = Runtime(lambda x: {"y": sums[SUMS[body]] * np.float32(factor)})
    return result_of(model, runtime, X, precision=precision)


@pytest.mark.parametrize("body", SUMS)
@pytest.mark.parametrize("narrow", [np.float16, ml_dtypes.bfloat16])
def test_a_narrow_accumulator_is_a_defect_only_without_the_option(body, narrow):
    assert result_for(body, narrow, np.dtype(narrow).name).verdict in ("same", "inconclusive")
    assert result_for(body, narrow, None).verdict == "differs"


@pytest.mark.parametrize("body", SUMS)
def test_a_wide_accumulator_keeps_its_resolution(body):
    result = result_for(body, np.float32, "float16")
    assert result.verdict == "same" and result.resolution < 0.02


@pytest.mark.parametrize("body", SUMS)
def test_an_error_that_a_narrow_accumulator_could_make_is_never_a_fine_pass(body):
    result = result_for(body, np.float32, "float16", factor=1.1)
    assert result.verdict != "same" or result.resolution > 0.1


def test_a_short_sum_is_still_judged_finely():
    model = "g (float[8] x) => (float[1] y) { y = ReduceSum(x) }"
    runtime = Runtime(lambda x: {"y": x.sum(keepdims=True) * np.float32(1.05)})
    assert result_of(model, runtime, {"x": X["x"][0, :8]}, precision="float16").verdict == "differs"
