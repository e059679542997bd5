"""Strided slices on TVM's two modes and on ONNX Runtime. `--assay-on` chooses other runtimes."""

import pytest

from onnx_assay.testing import Builder, assert_correct


@pytest.mark.assay_on("tvm:llvm,mode=bytecode", "tvm:llvm,mode=compiled", "ort")
@pytest.mark.parametrize(
    ("starts", "ends", "axes", "steps", "shape"),
    [
        ([0, 0], [3, 10], [0, 1], [1, 2], [3, 5, 5]),
        ([19, 9, 4], [0, 0, 1], [0, 1, 2], [-1, -3, -2], [19, 3, 2]),
    ],
)
def test_strided_slice(assay_runtime, starts, ends, axes, steps, shape):
    model = Builder()
    y = model.node("Slice", model.input("float[20,10,5]"), starts, ends, axes, steps)
    assert_correct(model.output(y), on=assay_runtime, expected_shapes={y: shape})


def test_function_is_inlined_with_its_attribute():
    model = """
        <opset_import: ["": 21, "local": 1]>
        main (float[N] x) => (float[N] y) { y = local.Leak <slope = 0.25> (x) }

        <domain: "local">
        Leak <slope> (x) => (y) { y = LeakyRelu <alpha: float = @slope> (x) }
    """
    assert_correct(
        model,
        on=["ort:none", "ort:all", "onnx-inliner+ort"],
        inputs={"x": [-4, 2]},
        expected={"y": [-1, 2]},
    )
