import ml_dtypes
import numpy as np
import onnx
import pytest

import onnx_assay as assay
from onnx_assay.testing import Builder, assert_correct


def test_output_types_are_inferred():
    model = Builder()
    x = model.input("float64[N,4]")
    model.output(*model.node_with_outputs(2, "TopK", x, [2]))
    built = model.build()
    onnx.checker.check_model(built, full_check=True)
    types = [onnx.helper.printable_type(output.type) for output in built.graph.output]
    assert types == ["DOUBLE, Nx2", "INT64, Nx2"]


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, ml_dtypes.int4, np.bool_, np.str_])
def test_any_element_type(dtype):
    model, data = Builder(), np.array([0, 1]).astype(dtype)
    y = model.node("Identity", model.input(data))
    assert list(assay.evaluate(model.output(y).build(), model.data)[y]) == list(data)


def test_subgraphs_functions_and_other_domains():
    model = Builder()
    x = model.input("float[N]", data=[-1, 2])
    twice = model.function("Twice (a) => (b) { b = Add(a, a) }")
    then, otherwise = model.subgraph(), model.subgraph()
    then.output(then.node(twice, then.node("LeakyRelu", x, alpha=3)))
    otherwise.output(otherwise.node("Clip", x, None, 0.0))
    y = model.node("If", model.input(True), then_branch=then, else_branch=otherwise)
    z = model.node("com.microsoft.QuickGelu", y, alpha=0.0)
    with pytest.warns(UserWarning, match="no input reached the else_branch"):
        assert_correct(model.output(y, z), expected={y: [-6, 4], z: [-3, 2]})


def test_mistakes_are_named():
    model = Builder()
    with pytest.raises(assay.AssayError, match="is not a type"):
        model.input("floot[2]")
    with pytest.raises(assay.AssayError, match="attribute 'axis'"):
        model.node("Softmax", "x", axis="last")
    with pytest.raises(assay.AssayError, match="no outputs"):
        model.node("Relu", model.input("float[2]"))
        model.build()
