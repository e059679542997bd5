"""Operators as calls and as their function bodies, with no tolerance to choose for each type."""

import pytest

from onnx_assay.testing import Input, assert_function_body

# ONNX Runtime has few bfloat16 kernels for the CPU.
TYPES = [("float32", "ort"), ("float16", "ort"), ("bfloat16", "onnx-reference")]


@pytest.mark.parametrize(("dtype", "runtime"), TYPES)
@pytest.mark.parametrize("approximate", ["none", "tanh"])
def test_gelu(dtype, runtime, approximate):
    x = Input(f"{dtype}[N,8]", range=(-4, 4))
    assert_function_body("Gelu", [x], {"approximate": approximate}, on=runtime)


@pytest.mark.parametrize(("dtype", "runtime"), TYPES)
def test_layer_normalization_without_bias(dtype, runtime):
    # The standard's body loses its digits where the mean is far from 0.
    x, scale = Input(f"{dtype}[N,16]", range=(-2, 2)), f"{dtype}[16]"
    assert_function_body("LayerNormalization", [x, scale, None], opset=[17, 18], on=runtime)
