"""Each allowance, from both sides: what it must excuse, and what it must not."""

import numpy as np
import pytest

from onnx_assay import models
from onnx_assay.core.dtypes import FLOAT16
from onnx_assay.operators import plan_of
from onnx_assay.oracle import Intermediates, Oracle, Tolerance

f32 = np.float32
RNG = np.random.default_rng(0)
X = RNG.standard_normal(64).astype(f32)
ULP = 2.0**-23


def assess(text, inputs, y, shown=None, showing=Intermediates.AS_RUN, **tolerance):
    model = models.load(text)
    oracle = Oracle(plan_of(model), models.conform_inputs(inputs, model), Tolerance(**tolerance))
    kind = models.element_type(model.proto.graph.output[0].type.tensor_type.elem_type)
    shown = shown and {name: np.asarray(value, f32) for name, value in shown.items()}
    return oracle.assess({"y": np.asarray(y).astype(kind.numpy)}, shown, showing)


def passes(*arguments, **options):
    found = assess(*arguments, **options)
    return found.first is None and found.undecided is None


def unary(body, kind="float", out=None, constants=""):
    return f"g ({kind}[N] x) => ({out or kind}[] y) <{constants}> {{ {body} }}".replace("<>", "")


def test_one_rounding_is_a_few_units_and_not_a_hundred():
    model = unary("y = Mul(x, x)")
    assert passes(model, {"x": X}, X * X * f32(1 + 2 * ULP))
    assert not passes(model, {"x": X}, X * X * f32(1 + 50 * ULP))


@pytest.mark.parametrize("size", [2, 50_000])
def test_a_finite_value_does_not_pass_for_infinity(size):
    x = np.ones(size, f32)
    x[1] = np.inf
    assert passes(unary("y = Neg(x)"), {"x": x}, -x)
    assert not passes(unary("y = Neg(x)"), {"x": x}, np.nan_to_num(-x))


def test_a_divisor_within_noise_of_zero_may_be_zero():
    model = unary("s = ReduceLogSum(x) y = Div(s, s)")
    assert passes(model, {"x": [0.2, 0.5, 0.2, 0.1]}, [np.nan])
    assert not passes(model, {"x": [0.2, 0.5, 0.2, 0.101]}, [np.nan])


def test_a_share_that_float16_cannot_hold_may_go_on_in_float32():
    model = unary("s = Softmax(x) y = Log(s)", "float16")
    assert assess(model, {"x": [6.9, -12]}, [0, -18.9]).first is None
    assert assess(model, {"x": [6.9, -12]}, [0, -np.inf]).first is None
    assert assess(model, {"x": [6.9, -12]}, [-0.5, -18.9]).first is not None
    assert not passes(unary("y = Softmax(x)", "float16"), {"x": [6.9, -12]}, [1, 1e-5])


@pytest.mark.parametrize(("x", "y"), [([1e30, 1e30, 0], np.nan), ([1e-30, 1e-30, 1e35], 0)])
def test_a_product_may_be_lost_only_if_some_order_of_its_factors_loses_it(x, y):
    model = unary("y = ReduceProd(x)")
    assert passes(model, {"x": x}, [y])
    assert not passes(model, {"x": np.sqrt(x)}, [y])


def test_a_long_product_of_ordinary_factors_is_still_judged():
    x = np.float32([1.25, 0.802] * 500)
    assert passes(unary("y = ReduceProd(x)"), {"x": x}, [x.prod()])
    assert not passes(unary("y = ReduceProd(x)"), {"x": x}, [x.prod() * 1.01])


def test_a_tie_behind_a_rounded_offset_may_tip_and_other_pixels_may_not():
    resize = 'y = Resize<coordinate_transformation_mode = "half_pixel_symmetric", '
    model = unary(resize + 'nearest_mode = "floor">(x, "", s)', constants="float[1] s = {1.5}")
    x = {"x": [10.0, 20.0, 30.0]}  # The coordinates are 0, 2/3, 4/3 and 2.
    assert passes(model, x, [10, 10, 20, 30]) and passes(model, x, [10, 10, 20, 20])
    assert not passes(model, x, [10, 20, 20, 30])


def test_an_integer_may_shrink_by_a_truncated_bias():
    model, x = unary("y = Shrink<bias = 1.5>(x)", "int64"), {"x": [-4, 0]}
    assert passes(model, x, [-2, 0]) and passes(model, x, [-3, 0])
    assert not passes(model, x, [-2, 1])


def test_a_double_is_held_to_a_double():
    model, x = unary("y = Mul(x, x)", "double"), X.astype(np.float64) / 3
    assert passes(model, {"x": x}, x * x * (1 + 2.0**-51))
    assert not passes(model, {"x": x}, (x * x).astype(f32))


def test_an_exact_quotient_leaves_no_doubt_about_its_floor():
    model = unary("q = Div(x, x) y = Floor(q)")
    assert not passes(model, {"x": [41.0, 3.0]}, [0, 1])


def test_a_rounded_value_may_fall_on_either_side_of_a_step_and_no_further():
    model = unary("r = Reciprocal(x) q = Mul(r, x) y = Floor(q)")
    assert passes(model, {"x": [41.0]}, [0]) and passes(model, {"x": [41.0]}, [1])
    assert not passes(model, {"x": [41.0]}, [20])


def test_one_element_on_a_step_does_not_loosen_the_steps_behind_it():
    model = unary(
        "q = Mul(x, k) f = Floor(q) s = Add(f, n) y = Cast<to=6>(s)",
        out="int32",
        constants="float k = {0.1}, float n = {100}",
    )
    x = {"x": [30.0, 45.0]}
    assert passes(model, x, [102, 104]) and passes(model, x, [103, 104])
    assert not passes(model, x, [103, 103])


def test_a_tie_between_exact_values_goes_to_the_first():
    model = unary("y = ArgMax(x)", out="int64")
    assert passes(model, {"x": [1.0, 3.0, 3.0]}, [1])
    assert not passes(model, {"x": [1.0, 3.0, 3.0]}, [2])


def test_a_near_tie_may_go_to_either_and_a_clear_winner_may_not():
    model = unary("e = Exp(x) y = ArgMax(e)", out="int64")
    assert passes(model, {"x": [1.0, 3.0, 3.0000002]}, [1])
    assert not passes(model, {"x": [1.0, 3.0, 3.001]}, [1])


def test_a_constant_sum_may_drift_as_far_as_adding_in_order_does():
    model, x = unary("y = ReduceSum(x)"), np.full(100_000, 0.1, f32)
    assert passes(model, {"x": x}, np.cumsum(x)[-1:])
    assert not passes(model, {"x": x}, [10_100])


def test_a_sum_of_small_integers_is_exact_in_any_order():
    model = unary("s = ReduceSum(x) y = Floor(s)")
    assert not passes(model, {"x": [1.0, 2.0, 4.0]}, [6])


def test_a_scale_may_be_moved_ahead_of_a_difference():
    model = unary("d = Sub(x, m) y = Mul(d, s)", constants="float m = {5}, float s = {0.7}")
    x = np.array([5.001], f32)
    assert passes(model, {"x": x}, x * f32(0.7) - f32(5) * f32(0.7))
    assert not passes(model, {"x": x}, (x - 5) * f32(0.7) + 2e-5)


def test_a_bounded_function_has_an_absolute_allowance():
    model = unary("y = Sigmoid(x)")
    assert passes(model, {"x": [-18.0, 0.0]}, [0, 0.5])
    assert not passes(model, {"x": [-11.0, 0.0]}, [0, 0.5])


def test_a_subnormal_may_be_flushed_and_a_normal_value_may_not():
    model = unary("y = Mul(x, k)", constants="float k = {1e30}")
    assert passes(model, {"x": [1e-40, 1.0]}, [0, 1e30])
    assert not passes(model, {"x": [1e-36, 1.0]}, [0, 1e30])


def test_an_overflow_excuses_only_its_own_element():
    model = unary("q = Mul(x, x) y = Sqrt(q)")
    assert passes(model, {"x": [1e30, 2.0]}, [np.inf, 2])
    assert passes(model, {"x": [1e30, 2.0]}, [1e30, 2])
    assert not passes(model, {"x": [1e30, 2.0]}, [np.inf, np.inf])


def test_an_exponential_may_stop_short_of_zero():
    model = unary("e = Exp(x) y = Log(e)")
    assert passes(model, {"x": [-2000.0, 1.0]}, [-2000, 1])
    assert not passes(model, {"x": [-20.0, 1.0]}, [-np.inf, 1])


def test_a_huge_mask_does_not_blind_its_neighbours():
    model = unary("y = Add(x, m)", constants="float[4] m = {0, -3.4e38, 0.1, -3.4e38}")
    assert not passes(model, {"x": [1.0] * 4}, [1, -3.4e38, 1.2, -3.4e38])


def test_what_the_standard_leaves_open_constrains_nothing():
    model = "g (int32[2] a, int32[2] b) => (int32[2] y) { q = Div(a, b) y = Add(q, a) }"
    inputs = {"a": [6, 6], "b": [0, 2]}
    assert passes(model, inputs, [12345, 9])
    assert not passes(model, inputs, [12345, 10])


def test_an_integer_overflow_is_open_and_a_large_integer_is_exact():
    model = unary("y = Add(x, x)", "int64")
    assert passes(model, {"x": [2**62, 1]}, [2**63 - 1, 2])
    assert not passes(model, {"x": [2**60 + 1, 1]}, [2**61, 2])


def test_noise_that_reaches_a_branch_makes_a_mismatch_undecided():
    model = """g (float x) => (float y) <float one = {1}> {
        r = Reciprocal(x) q = Mul(r, x) c = Less(q, one)
        y = If(c) <then_branch = t () => (float a) { a = Neg(x) },
                   else_branch = e () => (float b) { b = Abs(x) }> }"""
    found = [assess(model, {"x": 41.0}, y) for y in (41, -41)]
    assert [each.first for each in found] == [None, None]
    assert sum(each.undecided is not None for each in found) == 1
    assert not passes(model, {"x": 4.0}, -4)


def test_the_users_tolerance_adds_to_the_allowance():
    model = unary("y = Neg(x)")
    assert passes(model, {"x": X}, -X * 1.001, rtol=2e-3)
    assert passes(model, {"x": X}, -X + 0.01, atol=0.02)
    assert not passes(model, {"x": X}, -X * 1.003, rtol=2e-3)


def test_a_lower_precision_is_allowed_only_when_it_is_stated():
    model, half = unary("y = Mul(x, x)"), X.astype(np.float16)
    assert passes(model, {"x": X}, half * half, precision=FLOAT16)
    assert not passes(model, {"x": X}, half * half)
    assert not passes(model, {"x": X}, X * X * 1.1, precision=FLOAT16)


def test_a_tiny_weight_may_become_the_least_value_of_the_lower_precision():
    model = unary("y = Mul(x, k)", constants="float k = {1e-30}")
    assert passes(model, {"x": [100.0]}, [6e-6], precision=FLOAT16)
    assert not passes(model, {"x": [100.0]}, [1e-3], precision=FLOAT16)


CHAIN = unary("a = Mul(x, x) b = Relu(a) y = Add(b, x)")


def test_one_defect_fails_one_value():
    found = assess(CHAIN, {"x": X}, 2 * X * X + X, {"a": 2 * X * X, "b": 2 * X * X})
    assert (found.first.name, found.output.name) == ("a", "y")
    assert [name for name, share in found.scores.items() if share > 1] == ["a"]


def test_a_value_that_only_kept_its_name_is_not_convicted():
    assert passes(CHAIN, {"x": X}, X * X + X, {"a": 2 * X * X, "b": 2 * X * X})


def test_a_value_shown_with_its_fused_activation_is_not_convicted():
    model = unary("a = Neg(x) b = Relu(a) y = Add(b, x)")
    relu = np.maximum(-X, 0)
    assert passes(model, {"x": X}, relu + X, {"a": relu})
    assert not passes(model, {"x": X}, relu + X, {"a": np.where(X > 0, -7, relu)})


def test_a_value_computed_only_to_be_shown_does_not_convict_a_fused_kernel():
    model = unary("e = Erf(x) p = Add(e, one) y = Mul(p, x)", constants="float one = {1}")
    x, shown = {"x": [-3.8, 1.0]}, {"p": [2.0**-24, 1.8427008]}
    assert passes(model, x, [0, 1.8427008], shown, Intermediates.RECOMPUTED)
    assert not passes(model, x, [0, 1.8427008], shown)
    assert not passes(model, x, [-0.001, 1.8427008], shown, Intermediates.RECOMPUTED)


def test_a_float16_anchor_keeps_its_rounding():
    model = unary("c = Cos(x) y = Floor(c)", "float16")
    oracle = Oracle(plan_of(models.load(model)), {"x": np.float16([6.293, 2.0])}, Tolerance())
    shown = {"c": np.cos(np.float16([6.293, 2.0]))}
    assert oracle.assess({"y": np.float16([0, -1])}, shown).first is None
    assert oracle.assess({"y": np.float16([0, 0])}, shown).first is not None


@pytest.mark.parametrize(
    ("x", "coarse"), [([1e8, 1.0, -1e8], True), ([1e8, 0.5, -1e8, -0.5], True), ([0.1, 0.2], False)]
)
def test_the_resolution_says_when_a_pass_means_nothing(x, coarse):
    found = assess(unary("y = ReduceSum(x)"), {"x": x}, [np.sum(f32(x))])
    assert (found.resolutions["y"] > 0.25) == coarse
