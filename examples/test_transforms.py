"""A fusion of ONNX Runtime's between two of its levels, and a pass of your own."""

import numpy as np

from onnx_assay.testing import Builder, assert_transform


def convolution_and_normalisation():
    random, model = np.random.default_rng(0), Builder()
    weights = random.standard_normal((4, 3, 3, 3), np.float32)
    scale, bias, mean, variance = random.uniform(0.5, 2, (4, 4)).astype(np.float32)
    y = model.node("Conv", model.input("float[N,3,8,8]"), weights)
    return model.output(model.node("BatchNormalization", y, scale, bias, mean, variance))


def test_normalisation_is_fused_into_the_convolution():
    assert_transform(
        convolution_and_normalisation(),
        "ort:basic",
        baseline="none",
        after={"Conv": 1, "BatchNormalization": 0},
        opset=[15, 21],
    )


def square_by_multiplying(model):
    twos = {x.name for x in model.graph.initializer if list(x.float_data) == [2] and not x.dims}
    for node in model.graph.node:
        if node.op_type == "Pow" and node.input[1] in twos:
            node.op_type, node.input[1] = "Mul", node.input[0]
    return model


def test_only_a_square_becomes_a_product():
    model = """
        powers (float[N] x) => (float[N] square, float[N] cube) <float two = {2}, float three = {3}>
        {
            square = Pow(x, two)
            cube = Pow(x, three)
        }
    """
    assert_transform(model, square_by_multiplying, before={"Pow": 2}, after={"Pow": 1, "Mul": 1})
