"""What is proved, on which domain, and above all what must never be."""

import gc

import numpy as np
import pytest

from onnx_assay.core.instructions import Sizes
from onnx_assay.proof import prove
from tests.proof.support import exact, model, proof

VECTOR = "(float[N] x) => (float[N] y)"
SAME = "y = Identity(x)"


def numbers(signature=VECTOR, kind="float", **values):
    return f"{signature} <{', '.join(f'{kind} {k} = {{{v}}}' for k, v in values.items())}>"


def refused(signature, first, second):
    """In both directions, while each model is proved equal to itself."""
    assert proof(signature, first, first).proved
    assert proof(signature, second, second).proved
    return not proof(signature, first, second).proved and not proof(signature, second, first).proved


@pytest.mark.parametrize("shift", [12582912, 1000, 1])
def test_adding_and_taking_away_a_constant_rounds(shift):
    assert refused(numbers(c=shift), "t = Add(x, c) y = Sub(t, c)", SAME)


def test_shifts_merge_unless_they_cancel_or_absorb():
    chain, merged = "t = Add(x, a) y = Add(t, b)", "y = Add(x, c)"
    assert proof(numbers(a=0.1, b=0.2, c=0.3), chain, merged).proved
    assert refused(numbers(a=12582912, b=-12582911, c=1), chain, merged)
    assert refused(numbers(a=1, b=1e-12, c=1), chain, merged)


def test_a_candidate_may_be_more_stable_but_not_less():
    signature = numbers(a=300, b=-299, c=1)
    chain, merged = "t = Add(x, a) y = Add(t, b)", "y = Add(x, c)"
    assert proof(signature, chain, merged).proved
    assert not proof(signature, merged, chain).proved


def test_a_large_shift_of_an_exact_value_is_not_scaled_first():
    centred, spread = "t = Sub(x, a) y = Mul(t, s)", "t = Mul(x, s) y = Sub(t, b)"
    assert proof(numbers(a=2, s=3, b=6), centred, spread).proved
    assert refused(numbers(a=1e6, s=3, b=3e6), centred, spread)


@pytest.mark.parametrize(
    ("a", "b", "c"),
    [(1e30, 2e-30, 2), (1e-30, 2e30, 2), (1e-30, 1e-30, 0), (1e30, 1e30, "inf"), (1e3, 2e-3, 2)],
)
def test_scales_do_not_merge_across_overflow_or_underflow(a, b, c):
    assert refused(numbers(a=a, b=b, c=c), "t = Mul(x, a) y = Mul(t, b)", "y = Mul(x, c)")


def test_scales_of_ordinary_size_merge():
    signature = numbers(a=100, b=0.02, c=2)
    assert proof(signature, "t = Mul(x, a) y = Mul(t, b)", "y = Mul(x, c)").proved


def test_small_steps_do_not_add_up_to_a_way_around_the_limit():
    steps = [f"t{i + 1} = Mul(t{i}, {'up' if i < 10 else 'down'})" for i in range(20)]
    chain = f"t0 = Mul(x, c) {' '.join(steps)} y = Identity(t20)"
    assert refused(numbers(up=16, down=1 / 16, c=3), chain, "y = Mul(x, c)")


@pytest.mark.parametrize(
    ("w", "s", "v", "equal"),
    [
        (3, 0.1, 0.3, True),
        (3, 0.1, 0.300001, False),
        (1e-30, 1e-30, 0, False),
        (1e-30, 1e-12, 1e-42, False),
        (1e30, 1e-30, 1, False),
        (1e-30, 1e30, 1, False),
        (1e35, 1e4, "inf", False),
    ],
)
def test_weights_take_a_scale_only_within_range(w, s, v, equal):
    signature = numbers("(float[N,1] x) => (float[N,1] y)", "float[1,1]", w=w, s=s, v=v)
    assert proof(signature, "t = MatMul(x, w) y = Mul(t, s)", "y = MatMul(x, v)").proved == equal


def test_only_a_weight_that_was_subnormal_may_be_flushed():
    signature = numbers(
        "(float[N,1] x) => (float[N,2] y)", "float[1,2]", w="1, 0", s="1, 0", v="1, 0"
    )
    scaled, folded = "t = MatMul(x, w) y = Mul(t, s)", "y = MatMul(x, v)"
    for weight, scale, equal in [(1e-40, 0.3, True), (1e-30, 1e-30, False)]:
        before, after = (model(f"{signature} {{ {body} }}") for body in (scaled, folded))
        for tensor, value in zip(before.proto.graph.initializer, (weight, scale), strict=False):
            tensor.float_data[1] = value
        assert prove(before, after).proved == equal


def test_a_bias_that_swallows_a_sum_is_not_merged():
    signature = numbers("(float[N,1] x) => (float[N,1] y)", "float[1,1]", w=3, b=1, c=12582912)
    plain = "t = MatMul(x, w) y = Add(t, b)"
    assert refused(signature, "t = MatMul(x, w) u = Add(t, b) v = Add(u, c) y = Sub(v, c)", plain)


def test_sizes_computed_in_floats_follow_the_declared_type():
    signature = """(int64[1] x) => (int64[1] y)
        <float a = {10}, float b = {0.7}, int64 six = {6}, int64 seven = {7}>"""
    computed = "p = Mul(a, b) k = Cast<to=7>(p) y = Add(x, k)"
    assert proof(signature, computed, "y = Add(x, seven)").proved
    assert refused(signature, computed, "y = Add(x, six)")


def test_a_constant_that_cancels_matches_only_its_own_value():
    cancelling = "p = Add(big, one) k = Sub(p, big) y = Mul(x, k)"
    for value, equal in [(0, True), (1, False), (1e-3, False), (4, False)]:
        signature = numbers(big=1e8, one=1, c=value)
        assert proof(signature, cancelling, "y = Mul(x, c)").proved == equal


def test_literals_one_step_apart_differ():
    assert refused(numbers(a=0.5, b=0.50000006), "y = Mul(x, a)", "y = Mul(x, b)")
    assert refused(numbers(a="0.0", b="-0.0"), "y = Div(x, a)", "y = Div(x, b)")


def test_a_rounding_may_not_reach_a_step():
    signature = numbers(c=41, r=repr(1 / 41))
    assert proof(signature, "y = Div(x, c)", "y = Mul(x, r)").proved
    assert refused(signature, "t = Div(x, c) y = Floor(t)", "t = Mul(x, r) y = Floor(t)")
    through = " u = Relu(t) v = Add(u, x) y = Round(v)"
    assert refused(signature, "t = Div(x, c)" + through, "t = Mul(x, r)" + through)
    noisy = "e = Exp(x) t = {} y = Floor(t)"
    assert proof(signature, noisy.format("Div(e, c)"), noisy.format("Mul(e, r)")).proved


def test_only_a_widening_cast_pair_is_a_no_op():
    assert proof(VECTOR, "t = Cast<to=11>(x) y = Cast<to=1>(t)", SAME).proved
    assert refused(VECTOR, "t = Cast<to=10>(x) y = Cast<to=1>(t)", SAME)
    assert refused(VECTOR, "t = Cast<to=6>(x) y = Cast<to=1>(t)", SAME)
    rounded = "h = Cast<to=10>(c) k = Cast<to=1>(h) y = Mul(x, k)"
    assert refused(numbers(c=0.1), rounded, "y = Mul(x, c)")


def test_scales_do_not_move_in_a_narrow_type():
    signature = (
        "(float16[N] x) => (float16[N] y) <float a = {1024}, float b = {0.25}, float c = {256}>"
    )
    casts = " ".join(f"h{name} = Cast<to=10>({name})" for name in "abc")
    assert refused(signature, f"{casts} t = Mul(x, ha) y = Mul(t, hb)", f"{casts} y = Mul(x, hc)")


def test_integer_division_does_not_cancel():
    signature = numbers("(int32[N] x) => (int32[N] y)", "int32", c=3)
    assert refused(signature, "t = Div(x, c) y = Mul(t, c)", SAME)


def test_sizes_that_overflow_their_type_are_not_cancelled():
    signature = numbers("(float[N] x) => (int64[1] y)", "int64", c=2**62)
    assert refused(signature, "s = Shape(x) t = Mul(s, c) y = Div(t, c)", "y = Shape(x)")
    short = "s = Shape(x) t = Cast<to=5>(s) y = Cast<to=7>(t)"
    assert refused(signature, short, "y = Shape(x)")


def test_a_value_that_is_left_open_does_not_replace_a_defined_one():
    signature = """(int32[1] x) => (int32[1] y)
        <float big = {1e20}, int32 low = {-2147483648}, int32 zero = {0}>"""
    for value in ("low", "zero"):
        assert refused(signature, f"y = Add(x, {value})", "k = Cast<to=6>(big) y = Add(x, k)")
    assert refused(signature, "y = Add(x, zero)", "k = Add(low, low) y = Add(x, k)")
    signature = "(float[4] x) => (float[2] y) <int64[1] k = {2}>"
    assert refused(signature, "y, i = TopK(x, k)", "y, i = TopK<sorted=0>(x, k)")


def test_a_selection_may_replace_a_bound_but_not_the_reverse():
    signature, bound = numbers(c=0.5), "r = Sqrt(x) y = Max(r, c)"
    selection = "r = Sqrt(x) b = Less(r, c) y = Where(b, c, r)"
    assert proof(signature, bound, selection).proved
    assert not proof(signature, selection, bound).proved
    inputs = {"x": np.array([0, 0.25, 0.3, 9], np.float32)}
    results = [exact(model(f"{signature} {{ {body} }}"), inputs) for body in (bound, selection)]
    assert np.array_equal(*results)


@pytest.mark.parametrize("draw", ["RandomNormalLike(x)", "Bernoulli(x)", "com.example.Draw(x)"])
def test_two_draws_are_not_one(draw):
    twice, once = f"a = {draw} b = {draw} y = Sub(a, b)", f"a = {draw} y = Sub(a, a)"
    assert not proof(VECTOR, twice, once).proved


def test_a_reshape_that_a_runtime_refuses_is_not_proved():
    signature = "(float[N,6] x) => (float[?,?] y) <int64[1] a = {-1}, int64[1] b = {6}>"
    shaped = "n = Abs(a) m = Neg(n) s = Concat<axis=0>(m, {}) y = Reshape(x, s)"
    result = proof(signature, shaped.format("b"), shaped.format("m"))
    assert not result.proved
    assert not proof(signature, shaped.format("m"), shaped.format("m")).proved


def test_an_unused_node_that_may_fail_is_an_obligation():
    signature = (
        "(float[N] x, int64[2] i) => (float[N] y) <int64[1] two = {2}, int64[2] pairs = {-1, 2}>"
    )
    for unused in (
        "u = Gather(x, i)",
        "u = Gather(x, two)",
        "u = Reshape(x, pairs)",
        "u = Div(i, i)",
    ):
        assert not proof(signature, SAME, f"{unused} {SAME}").proved
        assert proof(signature, f"{unused} {SAME}", SAME).proved


def test_a_failed_obligation_suggests_sizes_that_break_it():
    signature = "(float[N,M] x) => (float[?] y) <int64[1] all = {-1}, int64[2] pairs = {-1, 2}>"
    result = proof(signature, "y = Reshape(x, all)", "t = Reshape(x, pairs) y = Reshape(t, all)")
    assert not result.proved and "Reshape 't'" in result.reason
    (sizes,) = result.suggested_sizes
    assert sizes["x", 0] * sizes["x", 1] % 2 == 1


def test_sizes_that_broadcast_are_not_equal():
    signature = "(float[N] x, float[M] z) => (int64[1] y)"
    result = proof(signature, "t = Add(x, z) y = Shape(t)", "y = Shape(x)")
    assert not result.proved
    assert result.suggested_sizes == ({("x", 0): 1, ("z", 0): 2},)
    assert proof(signature.replace("M", "N"), "t = Add(x, z) y = Shape(t)", "y = Shape(x)").proved
    unnamed = signature.replace("M", "?").replace("N", "?")
    assert not proof(unnamed, "y = Shape(z)", "y = Shape(x)").proved


def test_the_candidates_declarations_are_obligations():
    graph = "(float[N] x, float[M] z) => (float[?] y) { y = Add(x, z) }"
    result = prove(model(graph), model(graph.replace("M", "N")))
    assert not result.proved and result.suggested_sizes == ({("x", 0): 1, ("z", 0): 2},)


def test_what_the_original_needs_is_the_domain():
    signature = "(float[N,K] x, float[J,3] w) => (int64[1] y)"
    result = proof(signature, "t = MatMul(x, w) y = Shape<start=1>(x)", "y = Shape<end=1>(w)")
    assert result.proved
    assert "1 <= N < 2^31" in result.domain and "J == K" in result.domain


def test_sizes_declared_on_other_values_are_not_trusted():
    signature = "(float[N] x) => (int64[1] y) <int64[1] three = {3}, float[3] t>"
    assert not proof(signature, "t = Neg(x) y = Shape(t)", "t = Neg(x) y = Identity(three)").proved


def test_a_fact_stays_inside_its_branch():
    signature = "(bool c, float[N] x) => (float[?] y, int64[1] s) <int64[1] one = {1}>"
    branch = """y = If(c) <then_branch = a () => (float[?] p) { p = Reshape(x, one) },
                           else_branch = b () => (float[?] q) { q = Neg(x) }>"""
    assert refused(signature, f"{branch} s = Shape(x)", f"{branch} s = Identity(one)")
    hoisted = f"{branch} u = Reshape(x, one) s = Shape(x)"
    assert not proof(signature, f"{branch} s = Shape(x)", hoisted).proved


def test_loops_are_compared_by_their_bodies():
    signature = numbers("(int64 n, float[N] x) => (float[N] y)", a=2, b=3, c=6)
    loop = """y = Loop(n, , x) <body = b (int64 i, bool k, float[N] v) => (bool l, float[N] w)
        {{ l = Identity(k) {} }}>"""
    twice = loop.format("t = Neg(v) u = Neg(t) w = Add(u, x)")
    assert proof(signature, twice, loop.format("w = Add(x, v)")).proved
    assert refused(signature, twice, loop.format("w = Add(x, x)"))


def test_a_default_can_be_overridden_unless_its_input_was_dropped():
    before = model("(float[N] x, float c) => (float[N] y) <float c = {1}> { y = Mul(x, c) }")
    kept = "(float[N] x, float c) => (float[N] y) <float c = {%s}> { y = %s }"
    assert prove(before, model(f"{VECTOR} {{ {SAME} }}")).proved
    assert not prove(before, model(kept % (1, "Identity(x)"))).proved
    assert "default" in prove(before, model(kept % (2, "Mul(x, c)"))).reason


def test_a_node_with_no_rule_is_a_gap():
    result = proof(VECTOR, "y = com.example.Blur(x)", "y = com.example.Blur(x)")
    assert not result.proved and "no rule" in result.reason
    assert [node.op_type for node in result.gaps] == ["Blur", "Blur"]


def test_a_node_that_does_not_trace_equals_only_itself():
    signature = "(float[N,M] x) => (float[] y)"
    assert proof(signature, "y = Squeeze(x)", "t = Identity(x) y = Squeeze(t)").proved
    assert refused(signature, "y = Squeeze(x)", "t = Neg(x) y = Squeeze(t)")


def test_matches_pair_values_by_meaning():
    result = proof(VECTOR, "a = Exp(x) b = Neg(a) y = Abs(b)", "p = Exp(x) b = Sin(p) y = Abs(b)")
    assert result.matches == {"p": "a"}


def test_a_proof_with_symbolic_sizes_leaves_nothing_in_memory():
    def held():
        gc.collect()
        return sum(isinstance(item, Sizes) for item in gc.get_objects())

    graph = "(float[N,M] a) => (float[?,?] y) { s = Shape(a) t = Neg(a) y = Reshape(t, s) }"
    before = held()
    assert prove(model(graph), model(graph)).proved
    assert held() == before


def test_products_of_one_input_may_be_joined_and_split():
    signature = """(float[N,3,2] x) => (float[N,3,1] y)
        <float[2,1] q = {0.1, 0.2}, float[2,1] k = {0.3, 0.7}, float[1] b = {5}, float[1] c = {9},
         float[2,2] w = {0.1, 0.3, 0.2, 0.7}, float[2] both = {5, 9}, int64[2] sizes = {1, 1}>"""
    apart = "s = MatMul(x, q) t = MatMul(x, k) u = Add(s, b) v = Add(t, c) y = Sub(u, v)"
    joined = "p = MatMul(x, w) r = Add(p, both) {} = Split<axis=-1>(r, sizes) y = Sub(u, v)"
    assert proof(signature, apart, joined.format("u, v")).proved
    assert refused(signature, apart, joined.format("v, u"))
