"""Every form of Slice, on the oracle and on ONNX Runtime, against numpy's slicing."""

import numpy as np
import onnx
import pytest
from numpy import s_

from tests.operators.support import assert_close, floats, i64, on_oracle, on_runtime, one_node

X = floats(4, 5, 6)
MAX, MIN = 2**63 - 1, -(2**63)
RUNNERS = pytest.mark.parametrize("run", [on_oracle, on_runtime])
FORMS = {
    "omitted axes": ([1, 0], [3, 2], None, None, s_[1:3, :2]),
    "negative axes": ([1], [4], [-1], None, s_[:, :, 1:4]),
    "unordered axes": ([2, 1], [5, 2], [2, 0], None, s_[1:2, :, 2:5]),
    "negative bounds": ([-3], [-1], [1], None, s_[:, -3:-1]),
    "bounds past the ends": ([-99], [99], [1], None, s_[:]),
    "nothing": ([3], [1], [0], None, s_[:0]),
    "open end": ([2], [MAX], [1], None, s_[:, 2:]),
    "open start": ([MIN], [2], [1], None, s_[:, :2]),
    "steps": ([0, 1], [5, 6], [1, 2], [2, 3], s_[:, ::2, 1::3]),
    "steps with omitted axes": ([0], [4], None, [3], s_[::3]),
    "negative step": ([4], [0], [2], [-2], s_[:, :, 4:0:-2]),
    "negative step to the open end": ([-1], [MIN], [0], [-1], s_[::-1]),
    "negative step from the open start": ([MAX], [1], [1], [-1], s_[:, :1:-1]),
    "negative step from before the start": ([-99], [-99], [0], [-1], s_[:1]),
    "negative step upwards": ([1], [3], [0], [-1], s_[:0]),
    "huge step": ([1], [MAX], [0], [1000], s_[1:2]),
}


@RUNNERS
@pytest.mark.parametrize("name", [name for name, form in FORMS.items() if form[3] is None])
def test_the_attribute_form(run, name):
    starts, ends, axes, _, index = FORMS[name]
    assert_close(
        run(*one_node("Slice", X, opset=9, starts=starts, ends=ends, axes=axes)), [X[index]]
    )


@RUNNERS
@pytest.mark.parametrize("source", ["constant", "fed"])
@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize("name", FORMS)
def test_the_input_form(run, source, dtype, name):
    *lists, index = FORMS[name]
    info = np.iinfo(dtype)
    given = [items and i64(items).clip(info.min, info.max).astype(dtype) for items in lists]
    stored = [i for i, x in enumerate(given, 1) if x is not None and source == "constant"]
    assert_close(run(*one_node("Slice", X, *given, opset=13, stored=stored)), [X[index]])


@RUNNERS
def test_indices_computed_in_the_graph(run):
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["" : 18]>
        g (float[a, b, c] x) => (float[d, e, f] y) <int64[1] two = {2}, int64[1] last = {-1}> {
            size = Shape <start = -1> (x)
            half = Div (size, two)
            y = Slice (x, half, size, last)
        }""")
    assert_close(run(model, {"x": X}), [X[:, :, 3:]])


def test_the_largest_end_is_clamped_under_a_negative_step():
    # ONNX Runtime reads it as an open end: see the known case ort-kernel-slice-backwards-to-max.
    assert on_oracle(*one_node("Slice", X, i64([3]), i64([MAX]), i64([0]), i64([-1])))[0].size == 0
