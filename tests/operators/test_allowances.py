"""What a rule allows a kernel: the usual float32 way passes, and a small defect does not."""

import numpy as np
import pytest

from onnx_assay.evaluation import feeds_of
from onnx_assay.models import Model
from onnx_assay.operators import Walk, plan_of
from onnx_assay.oracle.comparing import compare
from onnx_assay.oracle.noisy import NoisyReading
from onnx_assay.oracle.policy import THOROUGH
from onnx_assay.oracle.tolerance import Tolerance
from tests.operators.support import (
    ML,
    ORT,
    f32,
    floats,
    i64,
    levels,
    on_oracle,
    on_runtime,
    one_node,
)

X, TINY, ONE = floats(4, 50), -abs(floats(200)) * np.float32(1e-4), np.float32(1)
A, B, BIAS = floats(3, 4000), floats(4000, 5), floats(5) * np.float32(1e4)
FAR = floats(2, 3, 40) + np.float32(1000)
CHANNELS = [f32([1.3, 0.7, 2.1]), f32([0.1, 0.2, 0.3]), f32([1000, 1000, 1000]), f32([0.9, 1.1, 1])]


def passes(sample, seen):
    model, feeds = sample
    plan = plan_of(Model(model))
    value = Walk(NoisyReading(THOROUGH, Tolerance())).run(plan, feeds_of(plan, feeds))["y0"]
    return compare(value, seen, THOROUGH, Tolerance()).mismatch is None


def _from_the_bias():
    terms = A.T[:, :, None] * B[:, None]
    return np.cumsum([np.broadcast_to(BIAS, terms[0].shape), *terms], 0, np.float32)[-1]


def _folded():
    scale, bias, mean, variance = (x[:, None] for x in CHANNELS)
    factor = scale / np.sqrt(variance)
    return FAR * factor + (bias - mean * factor)


# A sample, a kernel (None is ONNX Runtime's), and an error that must still show.
KERNELS = {
    "a sum that starts from its bias": (one_node("Gemm", A, B, BIAS), _from_the_bias, 1.0),
    "a folded batch norm": (
        one_node("BatchNormalization", FAR, *CHANNELS, epsilon=0.0),
        _folded,
        0.02,
    ),
    "a double normalised in its stash type": (
        one_node("LayerNormalization", X.astype(float), np.ones(50), epsilon=0.0),
        lambda: ((X - X.mean(1, keepdims=True)) / X.std(1, keepdims=True)).astype(float),
        1e-4,
    ),
    "a formula on constants, in another order": (
        one_node("GridSample", floats(2, 9, 1, 3), floats(2, 6, 6, 2), mode="cubic", stored=[0, 1]),
        None,
        1e-3,
    ),
    "a default epsilon read as a double": (
        one_node("BatchNormalization", np.ones((1, 1)), *np.array([[1], [0], [0], [0.01]])),
        lambda: np.array([[(0.01 + 1e-5) ** -0.5]]),
        1e-7,
    ),
    "exp less 1": (one_node("Elu", TINY), lambda: np.exp(TINY) - ONE, 1e-5),
    "log of 1 plus exp": (one_node("Softplus", X - 12), lambda: np.log(ONE + np.exp(X - 12)), 1e-4),
    "softmax by a reciprocal": (one_node("Softmax", X), None, 1e-4),
    "log softmax of doubles": (one_node("LogSoftmax", X.astype(float) * 30), None, 1e-10),
    "a sum in another order": (
        one_node("Sum", FAR, -FAR, FAR / 1e4),
        lambda: FAR + (FAR / 1e4 - FAR),
        0.01,
    ),
    "a mean by a reciprocal": (
        one_node("ReduceMean", X, i64([1])),
        lambda: X.sum(1, keepdims=True) * (ONE / 50),
        1e-4,
    ),
    "a range by repeated addition": (
        one_node("Range", f32(3), f32(402.95), f32(0.1), stored=[0, 1, 2]),
        None,
        2.0,
    ),
    "coordinates in float32": (
        one_node("Resize", floats(2, 3000), None, None, i64([2, 4001]), mode="linear"),
        None,
        0.1,
    ),
    "a cubic in float32": (one_node("Resize", X, None, f32([1, 1.3]), mode="cubic"), None, 1e-3),
    "a sliding sum of squares": (
        one_node("LRN", floats(1, 9, 2, 2) ** 5, size=3, alpha=1.0),
        None,
        0.01,
    ),
    "elimination": (one_node("Det", f32([[1, 2, 3], [4, 5, 6], [7, 8, 9]]) / 7), None, 1e-4),
    "a fast transform": (one_node("DFT", floats(1, 64, 1) + 100), None, 0.1),
    "a window in float32": (one_node("BlackmanWindow", i64(50)), None, 1e-4),
    "variance from mean squares": (
        one_node("MeanVarianceNormalization", X + 30, axes=[1]),
        None,
        0.1,
    ),
    "an approximate probit": (
        one_node(
            "LinearRegressor",
            f32([[0.01], [0.4], [0.999]]),
            domain=ML,
            coefficients=[1.0],
            post_transform="PROBIT",
        ),
        None,
        0.05,
    ),
    "a zero point that is scaled apart, in a fused multiply-add": (
        one_node("DequantizeLinear", np.int8([3, 3]), f32(0.05), np.int8(3), stored=[1, 2]),
        lambda: f32([3 * float(f32(0.05)) - float(f32(3) * f32(0.05))] * 2),
        1e-5,
    ),
    "activations in 8 bits": (
        one_node(
            "MatMulNBits",
            floats(2, 64),
            levels(np.uint8, 3, 2, 16),
            floats(6),
            domain=ORT,
            stored=[1, 2],
            K=64,
            N=3,
            block_size=32,
            accuracy_level=4,
        ),
        None,
        10.0,
    ),
    "an LSTM that quantises its input and its state": (
        one_node(
            "DynamicQuantizeLSTM",
            floats(20, 4, 32),
            levels(np.int8, 1, 32, 64),
            levels(np.int8, 1, 16, 64),
            *[None] * 5,
            *[f32([0.005]), np.int8([0])] * 2,
            domain=ORT,
            hidden_size=16,
        ),
        None,
        0.03,
    ),
}


@pytest.mark.parametrize("name", KERNELS)
def test_the_usual_kernel_passes_and_a_defect_does_not(name):
    sample, kernel, defect = KERNELS[name]
    seen = on_runtime(*sample)[0] if kernel is None else kernel()
    assert passes(sample, seen)
    assert not passes(sample, seen + seen.dtype.type(defect))


# A sample, a place whose value is left open, and one whose value is not.
OPEN = {
    "an index written twice": (
        one_node("ScatterElements", f32([0, 0]), i64([0, 0]), f32([1, 2])),
        0,
        1,
    ),
    "a second reflection": (one_node("Pad", f32([2, 3]), i64([2, 0]), mode="reflect"), 0, 1),
    "a logarithm of integers": (one_node("ReduceLogSumExp", np.int32([6, 6, 6])), 0, None),
    "a cast out of range": (one_node("Cast", f32([1e9, 3]), to=3), 0, 1),
    "a text that is no number": (one_node("Cast", np.array(["x", "3"], object), to=1), 0, 1),
    "a window of padding": (
        one_node("AveragePool", f32([[[1, 2]]]), kernel_shape=[1], pads=[1, 0]),
        0,
        1,
    ),
    "a pixel on a tie": (
        one_node("Resize", floats(7), None, None, i64([1]), nearest_mode="floor"),
        0,
        None,
    ),
    "a blend of integers": (
        one_node("Resize", np.uint8([1, 2]), None, f32([2]), mode="linear"),
        1,
        0,
    ),
    "an uncertain draw": (one_node("Bernoulli", f32([0.5, 1])), 0, 1),
    "two values for one place": (
        one_node("MaxUnpool", f32([[[1, 2]]]), i64([[[1, 1]]]), kernel_shape=[2]),
        1,
        0,
    ),
}


@pytest.mark.parametrize("name", OPEN)
def test_only_what_the_standard_leaves_open_may_hold_anything(name):
    sample, free, bound = OPEN[name]
    for place, allowed in [(free, True), (bound, False)][: 1 if bound is None else 2]:
        seen = on_oracle(*sample)[0].copy()
        seen.flat[place] = seen.flat[place] != 1
        assert passes(sample, seen) == allowed


def test_a_level_on_a_tie_may_go_one_way_or_the_other_but_not_far():
    sample = one_node("QuantizeLinear", f32([2.55, 1]), f32(0.1))
    verdicts = [passes(sample, np.uint8([level, 10])) for level in (22, 25, 26, 29)]
    assert verdicts == [False, True, True, False]


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_sampling_at_the_edge_of_a_pixel_is_no_jump(mode):
    grid = f32([[[[-0.6, 0.2], [0.2, 0.6]]]])
    sample = one_node("GridSample", floats(1, 1, 5, 5), grid, mode=mode, align_corners=0)
    seen = on_runtime(*sample)[0]
    assert passes(sample, seen)
    assert not passes(sample, seen + np.float32(1e-3))
