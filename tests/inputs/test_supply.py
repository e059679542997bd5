"""Generated inputs are valid, varied and repeatable, and follow what the user asks."""

import re

import numpy as np
import pytest
from onnx import TensorProto, helper

import onnx_assay as assay
from onnx_assay import models
from onnx_assay.core.dtypes import ALL_DTYPES
from onnx_assay.core.errors import InputError, ModelError, OptionError
from onnx_assay.inputs import Supply, Wishes


def generated(text, **wishes):
    return [trial.inputs for trial in Supply(models.load(text), Wishes(**wishes))]


def column(text, name, **wishes):
    return [inputs[name] for inputs in generated(text, **wishes)]


PLAIN = "g (float[N,M] x, float[N] z) => (float[N,M] y, float[N] w) { y = Relu(x) w = Neg(z) }"


def test_sizes_include_one_odd_even_and_unequal():
    shapes = [x.shape for x in column(PLAIN, "x")]
    for axis in (0, 1):
        sizes = {shape[axis] for shape in shapes}
        assert 1 in sizes and {size % 2 for size in sizes - {1}} == {0, 1}
    assert any(n != m for n, m in shapes)


def test_axes_of_one_name_have_one_size():
    assert all(len(inputs["x"]) == len(inputs["z"]) for inputs in generated(PLAIN))


def test_values_include_zeros_negatives_ties_and_large_ones():
    values = column(PLAIN, "x")
    assert any(not x[0].any() for x in values)
    assert any((x < 0).all() for x in values)
    assert any((np.abs(x) % 1 == 0.5).any() and len(np.unique(x)) < x.size for x in values)
    assert any(np.abs(x[np.isfinite(x)]).max() > 1000 for x in values)


def test_the_same_seed_gives_the_same_inputs():
    first, again, other = (column(PLAIN, "x", seed=seed)[0] for seed in (1, 1, 2))
    assert np.array_equal(first, again) and not np.array_equal(first, other)


@pytest.mark.parametrize("count", [1, 3, 30])
def test_the_number_of_trials_can_be_set(count):
    assert len(generated(PLAIN, trials=count)) == count


@pytest.mark.parametrize(
    ("body", "accepts"),
    [
        ("s = Constant<value_ints=[-1,7]>() y = Reshape(x, s)", lambda n: n % 7 == 0),
        ("s = Constant<value_ints=[1,1369]>() y = Reshape(x, s)", lambda n: n == 1369),
        (
            "s = Constant<value_ints=[1,1,-1]>() r = Reshape(x, s) "
            "y = MaxPool<kernel_shape=[300]>(r)",
            lambda n: n >= 300,
        ),
    ],
)
def test_sizes_are_found_that_the_graph_accepts(body, accepts):
    sizes = [len(x) for x in column(f"g (float[N] x) => (float[] y) {{ {body} }}", "x")]
    assert sizes and all(map(accepts, sizes))


def test_a_tie_between_sizes_that_the_file_does_not_declare_is_found():
    model = """g (float[P] past, float[Q] new, float[M] mask) => (float[] y) {
        all = Concat<axis=0>(past, new) y = Mul(all, mask) }"""
    sizes = [tuple(map(len, inputs.values())) for inputs in generated(model)]
    assert any(mask == past + new for past, new, mask in sizes)


def test_indices_reach_both_ends_of_their_table_and_no_further():
    model = """g (int64[B,S] ids) => (float[] y) <int64[1] rows = {5000}, int64 two = {2}> {
        table = ConstantOfShape(rows) shifted = Add(ids, two) y = Gather(table, shifted) }"""
    ids = np.concatenate([x.ravel() for x in column(model, "ids")])
    assert (ids.min(), ids.max()) == (0, 4997)


def test_a_mask_is_padded_on_either_side_and_has_holes_and_an_empty_row():
    model = """g (int64[B,S] m) => (float[] y) <float one = {1}> {
        f = Cast<to=1>(m) y = Sub(one, f) }"""
    masks = column(model, "m")
    rows = {"".join(map(str, row)) for mask in masks for row in mask}
    for form in ("1+0+", "0+1+", ".*10+1.*", "0+"):
        assert any(re.fullmatch(form, row) for row in rows), form


def branching(condition, inputs="float[N] x", constants="float k = {1000}"):
    return f"""g ({inputs}) => (float[] y) <{constants}> {{ {condition}
        y = If(c) <then_branch = t () => (float[] a) {{ a = Neg(x) }},
                   else_branch = e () => (float[] b) {{ b = Abs(x) }}> }}"""


@pytest.mark.parametrize(
    "model",
    [
        branching("", "float[N] x, bool c"),
        branching("c = Equal(rate, k)", "float[N] x, int64 rate", "int64 k = {44100}"),
        branching("m = ReduceMin<keepdims=0>(x) c = Greater(m, k)"),
        branching("n = Size(x) c = Equal(n, k)", constants="int64 k = {77}"),
    ],
)
def test_each_branch_is_reached(model):
    supply = Supply(models.load(model))
    assert list(supply) and supply.unreached() == []


def test_a_branch_that_no_input_reaches_is_reported():
    model = branching(
        "a2 = Abs(x) m = ReduceMin<keepdims=0>(a2) c = Less(m, k)", constants="float k = {-1}"
    )
    (result,) = assay.check(model).results
    assert result.verdict == "same"
    assert "no input reached the then_branch of If 'y'" in result.warnings


def test_values_stay_where_the_model_is_defined():
    for inputs in generated("g (int32[N] a, int32[N] b) => (int32[N] y) { y = Div(a, b) }"):
        assert inputs["b"].all()
    assert (column("g (float[N] x) => (float[N] y) { y = Log(x) }", "x")[0] > 0).all()


def test_a_value_that_becomes_a_size_stays_small():
    model = """g (int64[1] n) => (float[] y) <int64[1] k = {100000000}> {
        a = Abs(n)  s = Mod(a, k)  y = ConstantOfShape(s) }"""
    sizes = [abs(int(n[0])) % 10**8 for n in column(model, "n")]
    assert len(sizes) > 1 and max(sizes) <= 2**23


def test_an_empty_input_may_have_a_huge_axis():
    (x,) = column("g (float[0,1099511627776] x) => (float[] y) { y = Neg(x) }", "x")
    assert x.shape == (0, 2**40)


def test_inputs_that_steer_a_node_are_found():
    model = """g (float[4,6] x, int64[2] starts, int64[2] ends, int64[2] axes, int64[2] steps)
        => (float[] y) { y = Slice(x, starts, ends, axes, steps) }"""
    trials = generated(model)
    assert len(trials) > 3 and all(assay.evaluate(model, inputs)["y"].size for inputs in trials[:1])


@pytest.mark.parametrize("dtype", [dtype for dtype in ALL_DTYPES if dtype.bits != 6], ids=str)
def test_every_element_type_can_be_generated(dtype):
    values = [helper.make_tensor_value_info(name, models.onnx_type(dtype), ["N"]) for name in "xy"]
    graph = helper.make_graph(
        [helper.make_node("Identity", ["x"], ["y"])], "g", values[:1], values[1:]
    )
    trials = column(helper.make_model(graph), "x")
    assert len(trials) > 3 and all(x.dtype == dtype.numpy for x in trials)


def test_sequences_and_optionals_are_generated():
    model = """g (seq(float[2]) s, optional(float[2]) o) => (int64 n, bool has) {
        n = SequenceLength(s) has = OptionalHasElement(o) }"""
    trials = generated(model)
    assert {len(inputs["s"]) for inputs in trials} == {1, 3}
    assert {inputs["o"] is None for inputs in trials} == {True, False}


def test_an_input_of_unknown_rank_is_generated():
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in "xy")
    graph = helper.make_graph(
        [helper.make_node("Transpose", ["x"], ["y"], perm=[2, 0, 1])], "g", [x], [y]
    )
    assert {x.ndim for x in column(helper.make_model(graph), "x")} == {3}


def test_the_users_shapes_ranges_and_values_hold_in_every_trial():
    wishes = {"shapes": {"x": [3, 5]}, "ranges": {"x": (2, 4)}, "values": {"z": 7}}
    for inputs in generated(PLAIN, **wishes):
        assert inputs["x"].shape == (3, 5) and 2 <= inputs["x"].min() <= inputs["x"].max() < 4
        assert inputs["z"].tolist() == [7, 7, 7]


def test_only_given_inputs_are_tried_and_missing_names_fit_them():
    (inputs,) = generated(PLAIN, given=[{"z": [1.0] * 11}])
    assert inputs["z"].tolist() == [1] * 11 and len(inputs["x"]) == 11


@pytest.mark.parametrize(
    ("wishes", "words"),
    [
        ({"shapes": {"q": [1]}}, "no input 'q'"),
        ({"shapes": {"x": [1]}}, "does not fit"),
        ({"shapes": {"x": [2, 2], "z": [3]}}, "where N is 2"),
        ({"dims": {"batch": 1}}, "The named axes: 'N', 'M'"),
        ({"ranges": {"x": (3, 1)}}, "does not fit"),
        ({"values": {"x": "word"}}, "--value"),
        ({"trials": 0}, "at least 1"),
    ],
)
def test_a_wish_that_does_not_fit_is_refused(wishes, words):
    with pytest.raises(OptionError, match=words):
        generated(PLAIN, **wishes)


def test_when_nothing_is_valid_the_message_says_what_to_give():
    model = """g (float[N] x) => (float[] y) {
        twice = Concat<axis=0>(x, x) s = Constant<value_ints=[7]>() y = Reshape(twice, s) }"""
    with pytest.raises(InputError, match=r"(?s)'x' \[N\] in \d+ tries.*Reshape 'y'.*--shape x="):
        generated(model)


def test_a_model_that_no_input_can_run_is_a_bad_model():
    with pytest.raises(ModelError, match="Add 'y'"):
        generated("g (float[2] a, float[3] b) => (float[] y) { y = Add(a, b) }")
