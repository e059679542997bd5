"""Where the text allows two answers, either passes with a warning, and no third does."""

import numpy as np
import pytest

import onnx_assay as assay
from tests.trials.test_running import Runtime, result_of

X = {"x": np.arange(1, 6, dtype=np.float32).reshape(1, 1, 5)}
LATE = "<ceil_mode = 1, kernel_shape = [2], pads = [1, 1], strides = [2]>"


def model(body, opset=18, constants="", size=5):
    header = f'<ir_version: 10, opset_import: ["": {opset}]>'
    return f"{header} g (float[1,1,{size}] x) => (float[1,1,K] y) {constants} {{ {body} }}"


def giving(*elements):
    return Runtime(lambda x: {"y": np.float32([[elements]])})


def compared(before, after):
    return assay.compare(before, after, diagnose=False).results[0]


def is_warned(result, answer):
    return any(f"The {answer} was taken" in text for text in result.warnings)


@pytest.mark.parametrize(
    ("operator", "opset", "right", "late"),
    [
        ("MaxPool", 11, [1, 3, 5], -3e38),
        ("AveragePool", 19, [1, 2.5, 4.5], np.nan),
        ("LpPool", 22, [1, 13**0.5, 41**0.5], 0),
    ],
)
def test_a_window_that_starts_in_the_padding_may_be_kept(operator, opset, right, late):
    pool = model(f"y = {operator} {LATE} (x)", opset)
    dropped, kept = (result_of(pool, giving(*y), X) for y in (right, [*right, late]))
    assert (dropped.verdict, kept.verdict) == ("same", "same")
    assert is_warned(dropped, "first") and is_warned(kept, "second")
    assert result_of(pool, giving(*right[:2], 9, late), X).verdict == "differs"
    assert result_of(pool, giving(*right, late, late), X).verdict == "differs"


def test_opset_22_has_one_answer():
    pool = model(f"y = MaxPool {LATE} (x)", 22)
    assert result_of(pool, giving(1, 3, 5), X).warnings == ()
    assert result_of(pool, giving(1, 3, 5, 0), X).verdict == "differs"


def test_a_node_on_which_the_answers_agree_gets_no_warning():
    pool = model(f"y = MaxPool {LATE} (x)", 11, size=4)
    assert result_of(pool, giving(1, 3, 4), {"x": X["x"][..., :4]}).warnings == ()


def test_each_subject_gives_its_own_answer():
    subjects = [giving(1, 3, 5), giving(1, 3, 5, 0), giving(1, 3, 5)]
    results = assay.check(model(f"y = MaxPool {LATE} (x)", 11), subjects, X, diagnose=False).results
    assert [is_warned(result, "first") for result in results] == [True, False, True]
    assert {result.verdict for result in results} == {"same"}


def resized(scale, options="", size=5):
    constants = f"<float[3] s = {{1, 1, {scale}}}, float[6] roi = {{0, 0, 0, 1, 1, 0.5}}>"
    return model(f"y = Resize {options} (x, roi, s)", 18, constants, size)


@pytest.mark.parametrize(("length", "verdict"), [(6, "same"), (7, "same"), (8, "differs")])
def test_a_length_may_come_from_the_rounded_or_the_exact_product(length, verdict):
    ones = {"x": np.ones((1, 1, 10), np.float32)}
    assert result_of(resized(0.7, size=10), giving(*[1] * length), ones).verdict == verdict


@pytest.mark.parametrize(
    ("y", "verdict"), [([1.5, 3.5], "same"), ([1.75, 4.25], "same"), ([1.6, 3.8], "differs")]
)
def test_the_scale_may_be_the_given_one_or_the_ratio_of_the_lengths(y, verdict):
    assert result_of(resized(0.5, '<mode = "linear">'), giving(*y), X).verdict == verdict


@pytest.mark.parametrize(("length", "verdict"), [(10, "same"), (5, "same"), (7, "differs")])
def test_a_cropped_length_may_shrink_with_the_region(length, verdict):
    crop = resized(2, '<mode = "linear", coordinate_transformation_mode = "tf_crop_and_resize">')
    assert result_of(crop, giving(*np.linspace(1, 3, length)), X).verdict == verdict


def test_a_mode_that_opset_13_dropped_has_no_rule_there():
    dropped = resized(2, '<coordinate_transformation_mode = "tf_half_pixel_for_nn">')
    assert result_of(dropped, giving(*range(10)), X).verdict == "inconclusive"


@pytest.mark.parametrize(("length", "verdict"), [(6, "same"), (7, "same"), (8, "differs")])
def test_a_second_model_may_settle_the_question(length, verdict):
    after = model('y = Resize(x, "", "", n)', 18, f"<int64[3] n = {{1, 1, {length}}}>", 10)
    assert compared(resized(0.7, size=10), after).verdict == verdict


def stacking(sizes, row="Identity(x)"):
    return f"""<ir_version: 10, opset_import: ["": 18]>
        g (float[2] x, int64 n) => (float[?,?] y) {{ y = Loop(n, "") <body = b (int64 i, bool go)
            => (bool on, float[{sizes}] r) {{ on = Identity(go) r = {row} }}> }}"""


@pytest.mark.parametrize(
    ("sizes", "seen", "verdict"),
    [("?", 0, "same"), ("?", 2, "same"), ("?", 3, "differs"), ("2", 0, "differs")],
)
def test_a_loop_of_no_turns_may_know_the_sizes_of_its_rows(sizes, seen, verdict):
    runtime = Runtime(lambda x, n: {"y": np.zeros((0, seen), np.float32)})
    assert result_of(stacking(sizes), runtime, {"x": [1, 2], "n": 0}).verdict == verdict


@pytest.mark.parametrize("sizes", ["?,?", ""])
def test_a_loop_of_no_turns_may_know_only_some_of_them(sizes):
    loop = stacking(sizes).replace("[2] x", "[N,3] x").replace("[?,?] y", "[?,?,?] y")
    inputs = {"x": np.ones((2, 3), np.float32), "n": 0}
    assert assay.check(loop, "ort", inputs, diagnose=False).results[0].verdict == "same"
    swapped = Runtime(lambda x, n: {"y": np.zeros((0, 3, 0), np.float32)})
    assert result_of(loop, swapped, inputs).verdict == "differs"


@pytest.mark.parametrize(("last", "verdict"), [(2, "same"), (0, "same"), (1, "differs")])
def test_a_layer_with_no_steps_ends_in_its_initial_state_or_in_zero(last, verdict):
    layer = """<ir_version: 10, opset_import: ["": 18]> g (float[S,1,1] x) => (float[1,1,1] y)
        <float[1,1,1] w = {1}, float[1,1,1] h = {2}>
        { all, y = RNN<hidden_size = 1>(x, w, w, "", "", h) }"""
    empty = {"x": np.zeros((0, 1, 1), np.float32)}
    assert result_of(layer, giving(last), empty).verdict == verdict


def test_declaring_those_sizes_changes_nothing():
    assert compared(stacking("?"), stacking("2")).ok
    assert compared(stacking("?"), stacking("?", "Neg(x)")).verdict == "differs"


def test_a_proof_equates_two_answers_only_with_the_same_two():
    pool = f"y = MaxPool {LATE} (x)"
    same_node = model(f"t = Identity(x) y = MaxPool {LATE} (t)", 21)
    assert compared(model(pool, 21), same_node).verdict == "proved"
    downgraded = compared(model(pool, 22), model(pool, 21))
    assert downgraded.verdict != "proved" and is_warned(downgraded, "first")


def test_a_question_that_only_the_second_model_raises_does_not_excuse_it():
    padded = "t = Pad(x, p) y = LpPool <ceil_mode = 1, kernel_shape = [2], strides = [2]> (t)"
    before = model(padded, 18, "<int64[6] p = {0, 0, 1, 0, 0, 1}>")
    assert compared(before, model(f"y = LpPool {LATE} (x)")).verdict == "differs"


def test_refusing_a_model_that_needs_one_answer_is_no_defect():
    def refuse(x):
        raise ValueError("the shapes do not broadcast")

    needs_three = model(f"t = MaxPool {LATE} (x) y = Add(t, k)", 11, "<float[3] k = {1, 2, 3}>")
    assert result_of(needs_three, Runtime(refuse), X).verdict == "inconclusive"
    assert result_of(model(f"y = MaxPool {LATE} (x)", 11), Runtime(refuse), X).verdict == "failed"
