"""Comparing elements: what it joins, and what it must keep apart."""

import numpy as np
import onnx
import pytest

import onnx_assay as assay
from onnx_assay import models
from onnx_assay.proof import prove
from onnx_assay.proof.elements.grids import Grid
from tests.proof.pairs import (
    AHEAD,
    ATTENDED,
    HEADS,
    IMAGE,
    INTS,
    PAIRS,
    SCORES,
    XZ,
    X,
    branches,
    built,
    loop,
    scan,
)
from tests.proof.support import agree, exact, random_inputs


@pytest.mark.parametrize("name", PAIRS)
def test_two_forms_of_one_function_are_proved_and_agree(name):
    inputs, *forms, _ = PAIRS[name]
    before, after = (built(inputs, form) for form in forms)
    proof = prove(before, after)
    assert proof.proved, proof.reason
    for seed in range(3):
        values = random_inputs(before, np.random.default_rng(seed))
        values = {x: np.minimum(v, 4) if x == "n" else v for x, v in values.items()}
        assert agree(exact(after, values), exact(before, values))


@pytest.mark.parametrize("name", PAIRS)
def test_a_near_miss_is_not_proved_in_either_direction(name):
    inputs, first, second, (right, wrong) = PAIRS[name]
    assert right in second
    pair = built(inputs, first), built(inputs, second.replace(right, wrong, 1))
    assert not prove(*pair).proved and not prove(*pair[::-1]).proved


XZV = f"{XZ}, float[N,4] v"
NEARLY_X = "a = Mul(x, @0.1) t = Mul(a, @10) "
ONE_ROW = "s = Shape<end=1>(x) c = Equal(s, [1]) "
RANK_ONE = """p = Constant<value=float[4,1] {0.3, 0.4, 0.5, 0.7}>() t = MatMul(x, p)
    q = Constant<value=float[1,2] {0.3, %s}>() y = MatMul(t, q)"""
EQUAL_WEIGHTS = "p = Constant<value=float[4,1] {%s}>() "
STACKING = """last, all = Loop(n, , x) <body = l (int64 i, bool on, float[N,4] v)
    => (bool go, float[N,4] u, float[N,4] o) { go = Identity(on) u = Neg(v) o = Identity(v) }> """
BY_CONDITION = loop("n", "m = Neg(v) u = Where(on, v, m)")


def regrouped(name, last="Neg"):
    return [f"r = {name}(x, [{at}]) s = {name}(r, [{1 - at}]) y = {last}(s)" for at in (1, 0)]


UNSOUND = {
    "rounded input of a step": (X, "y = Floor(x)", NEARLY_X + "y = Floor(t)"),
    "rounded input of a difference": (XZ, "y = Sub(x, z)", NEARLY_X + "y = Sub(t, z)"),
    "rounded input of a loop": (
        f"int64 n, {X}",
        loop("n", "u = Mul(v, v)"),
        NEARLY_X + loop("n", "u = Mul(v, v)").replace(", x)", ", t)"),
    ),
    "rounded input that a branch gives": (
        f"{XZ}, bool c",
        branches("p = Identity(x)", "q = Identity(z)", "r") + " y = Floor(r)",
        branches(NEARLY_X + "p = Identity(t)", "q = Identity(z)", "other") + " y = Floor(other)",
    ),
    "sign of an input's zero": (X, "y = Reciprocal(x)", "t = Add(x, @0) y = Reciprocal(t)"),
    "sign of a value that equals zero": (
        X,
        "c = Equal(x, @0) t = Where(c, @0, x) y = Reciprocal(t)",
        "y = Reciprocal(x)",
    ),
    "equal in one branch only": (
        X,
        ONE_ROW + branches("p = Identity(x)", "q = Identity(x)"),
        ONE_ROW
        + "r = Slice(x, [-1], [-9223372036854775807], [0], [-1]) "
        + branches("p = Identity(r)", "q = Identity(r)"),
    ),
    "other weights after a product of depth 1": (X, RANK_ONE % 0.6, RANK_ONE % 5.6),
    "scale moved into a sum before a step": (
        X,
        "s = ReduceSum(x, [1]) t = Mul(s, @0.1) y = Floor(t)",
        EQUAL_WEIGHTS % "0.1, 0.1, 0.1, 0.1" + "t = MatMul(x, p) y = Floor(t)",
    ),
    "sum that overflows in float16": (
        "float16[N,4] x",
        EQUAL_WEIGHTS % "0.125, 0.125, 0.125, 0.125"
        + "q = Cast<to=10>(p) e = MatMul(x, q) y = Cast<to=1>(e)",
        "q = Cast<to=10>(@0.125) s = ReduceSum(x, [1]) e = Mul(s, q) y = Cast<to=1>(e)",
    ),
    "condition that only the body reads": (
        f"int64 n, {X}",
        BY_CONDITION,
        BY_CONDITION.replace("Identity(on)", "Not(on)"),
    ),
    "row of a loop that starts alike": (
        f"int64 n, {X}",
        STACKING + "first = Gather(all, @0i) " + loop("n", "u = Add(v, first)"),
        loop("n", "u = Add(v, v)"),
    ),
    "sum of exact values": (XZV, "t = Add(x, z) y = Add(t, v)", "t = Add(z, v) y = Add(x, t)"),
    "product of three": (XZV, "t = Mul(x, z) y = Mul(t, v)", "t = Mul(z, v) y = Mul(x, t)"),
    "scaled before they cancel": (
        XZ,
        "t = Sub(x, z) y = Mul(t, @0.3)",
        "p = Mul(x, @0.3) q = Mul(z, @0.3) y = Sub(p, q)",
    ),
    "multiplied out": (
        XZV,
        "t = Sub(x, z) y = Mul(t, v)",
        "p = Mul(x, v) q = Mul(z, v) y = Sub(p, q)",
    ),
    "cancelled": (XZ, "t = Add(x, z) y = Sub(t, z)", "y = Identity(x)"),
    "reciprocal before a step": (
        XZ,
        "t = Div(x, z) y = Floor(t)",
        "r = Reciprocal(z) t = Mul(x, r) y = Floor(t)",
    ),
    "sign of a zero before a quotient": (
        XZ,
        "t = Sub(x, z) u = Neg(t) y = Reciprocal(u)",
        "u = Sub(z, x) y = Reciprocal(u)",
    ),
    "sign of a zero in the next turn": (
        f"int64 n, {XZ}",
        loop("n", "r = Reciprocal(v) a = Atan(r) d = Sub(a, z) u = Neg(d)"),
        loop("n", "r = Reciprocal(v) a = Atan(r) u = Sub(z, a)"),
    ),
    "rounding in every turn": (
        f"int64 n, {XZ}",
        loop("n", "u = Div(v, z)"),
        "r = Reciprocal(z) " + loop("n", "u = Mul(v, r)"),
    ),
    "rows of another state": (
        f"float[4] s, {X}",
        scan("u = Add(v, row)", "last, y", "Neg(v)"),
        scan("u = Mul(v, row)", "last, all", "Identity(v)") + " y = Neg(all)",
    ),
    "rows of other turns": (
        f"float[4] s, {X}",
        scan("u = Add(v, row)", "last, y", "Neg(v)"),
        scan("u = Add(v, row)", "last, all", "Neg(v)")
        + " y = Slice(all, [-1], [-9223372036854775807], [0], [-1])",
    ),
    "a number in the place of NaN": (
        X,
        "l = Log(x) y = Tanh(l)",
        "l = Log(x) t = Tanh(l) c = IsNaN(l) y = Where(c, @99, t)",
    ),
    **{
        f"NaN in the place of {power}": (
            XZ,
            f"s = Sqrt(x) t = Tanh(s) y = {power}",
            f"s = Sqrt(x) t = Tanh(s) c = IsNaN(s) p = {power} y = Where(c, s, p)",
        )
        for power in ("Pow(s, z)", "Pow(z, s)", "Pow(t, z)", "Pow(s, @0)", "Pow(@1, t)")
    },
    "NaN in the place of a choice by a function of it": (
        X,
        "s = Sqrt(x) t = Tanh(s) c = Less(t, @0.5) y = Where(c, @1, @2)",
        "s = Sqrt(x) t = Tanh(s) c = Less(t, @0.5) u = Where(c, @1, @2) n = IsNaN(s)"
        " y = Where(n, s, u)",
    ),
    "sums of two in other groups": ("float[2,2] x", *regrouped("ReduceSum", "Identity")),
    "sums in other groups before a step": ("float[4,4] x", *regrouped("ReduceSum", "Floor")),
    "sums in other groups in a loop": (
        f"int64 n, {X}",
        *(loop("n", x.replace("(x", "(v")[:-10] + "u = Add(x, s)") for x in regrouped("ReduceSum")),
    ),
    "products in other groups": ("float[9,9] x", *regrouped("ReduceProd")),
    "parts that may be exact": (
        "float[S] x, float[M] z",
        "p = ReduceSum(x) q = ReduceSum(z) y = Add(q, p)",
        "t = Concat<axis=0>(x, z) y = ReduceSum(t)",
    ),
    "row that a mask may hide whole": (
        f"{HEADS}, bool[S,S] c",
        SCORES + "m = Where(c, @0, @-inf)" + ATTENDED,
        "y = Attention(x, z, v, c)",
    ),
    "first row, which a strict triangle hides": (
        HEADS,
        SCORES + AHEAD + "c = Less(a, @0i) m = Where(c, @0, @-inf)" + ATTENDED,
        AHEAD + "c = Less(a, @0i) y = Attention(x, z, v, c)",
    ),
    "hidden score that overflows": (
        HEADS,
        SCORES + AHEAD + "c = Less(a, @1i) u = Where(c, t, @-inf) p = Softmax(u) y = MatMul(p, v)",
        "y = Attention<is_causal=1>(x, z, v)",
    ),
    "maximum that may be its least constant": (
        f"{X}, bool[N,4] c",
        "y = Identity(x)",
        "m = Where(c, @2, @1) t = ReduceMax(m, [1]) e = Greater(t, @1) y = Where(e, x, @0)",
    ),
    "maximum of no constants": (
        "bool[N] c",
        "m = Where(c, @2, @1) s = Slice(m, [1], [9]) t = ReduceMax(s) e = Less(t, @0)"
        " y = Cast<to=1>(e)",
        "m = Where(c, @2, @1) t = ReduceMax(m) e = Less(t, @0) y = Cast<to=1>(e)",
    ),
    "relu of the maximum of nothing": (
        X,
        "s = Slice(x, [1], [9]) t = Relu(s) y = ReduceMax(t, [0])",
        "s = Slice(x, [1], [9]) t = ReduceMax(s, [0]) y = Relu(t)",
    ),
    "relu of a window of padding": (
        IMAGE,
        "t = Relu(x) p = Pad(t, [0,0,2,0,0,0,0,0], @-inf) y = MaxPool<kernel_shape=[2,2]>(p)",
        "p = Pad(x, [0,0,2,0,0,0,0,0], @-inf) t = MaxPool<kernel_shape=[2,2]>(p) y = Relu(t)",
    ),
    **{
        f"{step} through a maximum": (
            X,
            f"e = Sub(g, @1) t = {step % 'x'} y = ReduceMax(t, [0])",
            f"e = Sub(g, @1) t = ReduceMax(x, [0]) y = {step % 't'}",
        )
        for step in ("Mul(%s, e)", "Mul(%s, @-2)", "Add(%s, @inf)", "Sqrt(%s)", "Cosh(%s)")
    },
    "large shift into a bound": (
        X,
        "t = Add(x, @-300) c = Clip(t, @0, @3) y = Div(c, @3)",
        "t = Div(x, @3) u = Add(t, @-100) y = Clip(u, @0, @1)",
    ),
    "negative scale into a bound": (
        X,
        "t = Min(x, @3) y = Mul(t, @-2)",
        "t = Mul(x, @-2) y = Min(t, @-6)",
    ),
    **{
        f"zero that {noisy} leaves exact": (
            X,
            f"t = Add(x, @-7) c = Relu(t) u = Mul(c, @0.16666667) {noisy} y = Sign(m)",
            f"t = Mul(x, @0.16666667) c = Add(t, @-1.1666667) u = Relu(c) {noisy} y = Sign(m)",
        )
        for noisy in ("m = MatMul(u, w)", "p = MatMul(u, w) m = MatMul(p, wt)", "m = Tanh(u)")
    },
    "power that overflows before its scales": (
        X,
        "u = Mul(x, @0.00390625) s = Mul(u, u) y = Mul(s, s)",
        "p = Pow(x, @4) q = Mul(p, @0.0000152587890625) y = Mul(q, @0.0000152587890625)",
    ),
    "polynomial that cancels": (
        X,
        "s = Mul(x, x) u = Add(s, @-1) y = Mul(x, u)",
        "c = Pow(x, @3) y = Sub(c, x)",
    ),
    "polynomial of odd and even powers": (
        X,
        "u = Add(x, @1) y = Mul(x, u)",
        "s = Mul(x, x) y = Add(s, x)",
    ),
    "polynomial in two values": (
        XZ,
        "s = Mul(z, z) u = Add(s, @1) y = Mul(x, u)",
        "s = Mul(z, z) t = Mul(s, x) y = Add(t, x)",
    ),
    "product of three elements of one tensor": (
        "float[3] x",
        "p, q, r = Split<num_outputs=3>(x) t = Mul(p, q) y = Mul(t, r)",
        "p, q, r = Split<num_outputs=3>(x) t = Mul(q, r) y = Mul(p, t)",
    ),
    "mean of means of two": (
        "float[2,2] x",
        regrouped("ReduceMean")[0],
        "t = ReduceMean(x) y = Neg(t)",
    ),
    "scale that overflows first": (
        XZ,
        "t = Mul(x, z) y = Mul(t, @1e20)",
        "t = Mul(x, @1e20) y = Mul(t, z)",
    ),
    "negated comparison": (
        XZ,
        "t = Less(x, z) c = Not(t) y = Where(c, x, z)",
        "c = GreaterOrEqual(x, z) y = Where(c, x, z)",
    ),
    "product with zero": (
        f"{X}, bool[N,4] c",
        "y = Where(c, x, @0)",
        "t = Cast<to=1>(c) y = Mul(x, t)",
    ),
    "comparison by difference": (
        INTS,
        "e = Less(m, n) y = Cast<to=1>(e)",
        "d = Sub(m, n) o = Cast<to=6>(@0i) e = Less(d, o) y = Cast<to=1>(e)",
    ),
    "widened too late": (
        INTS,
        "p = Cast<to=7>(m) q = Cast<to=7>(n) e = Mul(p, q) y = Cast<to=1>(e)",
        "t = Mul(m, n) e = Cast<to=7>(t) y = Cast<to=1>(e)",
    ),
    "rounded down": (
        "int64[N] n",
        "e = Mod<fmod=1>(n, @3i) y = Cast<to=1>(e)",
        "e = Mod(n, @3i) y = Cast<to=1>(e)",
    ),
}


@pytest.mark.parametrize("name", UNSOUND)
def test_an_identity_of_real_numbers_alone_is_not_proved(name):
    inputs, *forms = UNSOUND[name]
    assert not prove(*(built(inputs, form) for form in forms)).proved


@pytest.mark.parametrize(
    ("first", "second", "is_proved"),
    [
        ("e = Identity(n)", "e = Gather([0,1,2], n)", False),
        ("e = Gather([5,7,9], m)", "e = Gather([5,7,9,11], m)", False),
        ("t = Gather(s, m) e = Neg(t)", "t = Neg(s) e = Gather(t, m)", True),
    ],
)
def test_an_index_with_no_known_limit_may_read_a_short_table(first, second, is_proved):
    text = "s = Shape(x) m = Add(n, @1i) %s y = Cast<to=1>(e)"
    pair = (built("int64[N] n, float[A,B] x", text % form) for form in (first, second))
    assert prove(*pair).proved == is_proved


@pytest.mark.parametrize("kind", ["complex64", "string"])
@pytest.mark.parametrize(("arms", "is_proved"), [("z, x", True), ("x, z", False)])
def test_elements_that_are_only_moved_are_told_apart(kind, arms, is_proved):
    inputs = f"{kind}[N] x, {kind}[N] z, bool[N] c"
    forms = "y = Where(c, x, z)", f"d = Not(c) y = Where(d, {arms})"
    assert prove(*(built(inputs, form, f"{kind}[] y") for form in forms)).proved == is_proved


def test_a_large_table_is_read_only_a_few_times(monkeypatch):
    points, at_possible = [], Grid.at_possible
    monkeypatch.setattr(
        Grid, "at_possible", lambda grid, *x: points.append(grid.size) or at_possible(grid, *x)
    )
    text = """<ir_version: 10, opset_import: ["": 21]> g (float[N,1024] x, int64[N] n)
        => (float[] y) { t = Gather(table, n) u = Add(t, x) v = Relu(u) y = Max(v, t, x) }"""
    table, pair = np.random.default_rng(0).standard_normal((1024, 1024), "f"), []
    for last in (1, 2):
        model, table[-1, -1] = onnx.parser.parse_model(text), last
        model.graph.initializer.append(onnx.numpy_helper.from_array(table, "table"))
        pair.append(models.load(model))
    assert not prove(*pair).proved
    assert table.size <= sum(points) < 300 * table.size


ATTENDING = "float[N,S,4] x, int32[N,S] mask"
UNFUSED = """s = Einsum<equation="bid,bjd->bij">(x, x) t = Mul(s, @0.5) c = Cast<to=1>(mask)
    d = Sub(@1, c) e = Mul(d, @%s) m = Unsqueeze(e, [1]) u = Add(t, m) p = Softmax(u)
    y = MatMul(p, x)"""
FUSED = "y = com.microsoft.MultiHeadAttention<num_heads=1>(x, x, x, , %s)"


def attention(hidden, mask):
    lengths = "n = ReduceSum<keepdims=0>(mask, [1]) " * (mask == "n")
    return built(ATTENDING, UNFUSED % hidden), built(ATTENDING, lengths + FUSED % mask)


def test_a_fused_attention_is_proved_for_a_mask_of_zeros_and_ones():
    (result,) = assay.compare(*attention(-10000, "mask")).results
    assert result.verdict == "proved"
    assert "'mask' holds only 0 and 1" in result.message
    assert not prove(*attention(-10000, "mask")).proved  # Nothing says that it is a mask.
    assert not prove(*attention(-100, "mask"), ["mask"]).narrow_domain


@pytest.mark.parametrize(("hidden", "is_proved"), [("-3.4028235e38", True), ("-inf", False)])
def test_the_standards_attention_is_proved_for_a_mask_that_hides_no_row(hidden, is_proved):
    bias = f"c = Cast<to=1>(mask) d = Sub(@1, c) m = Mul(d, @{hidden}) "
    forms = SCORES + bias + ATTENDED, bias + "y = Attention(x, z, v, m)"
    pair = [built(f"{HEADS}, int64[N,1,1,S] mask", form) for form in forms]
    assert prove(*pair, ["mask"]).proved == is_proved
    assert not prove(*pair).proved


def test_a_fusion_by_lengths_is_proved_for_padding_on_the_right_and_differs_elsewhere():
    (result,) = assay.compare(*attention(-10000, "n")).results
    assert result.verdict == "differs"
    assert any("proved equal" in x and "padded on the right" in x for x in result.warnings)


def test_another_masking_number_is_proved_only_on_a_narrow_domain():
    proof = prove(*attention("-3e38", "mask"), ["mask"])
    assert not proof.proved and "far above" in proof.narrow_domain


def test_large_numbers_count_as_one_only_in_a_softmax():
    first, second = (built(X, f"t = Add(x, @{shift}) y = Exp(t)") for shift in (-1e4, -2e4))
    proof = prove(first, second)
    assert not proof.proved and not proof.narrow_domain


def test_a_value_with_a_new_name_is_joined_by_its_weights():
    before = built(XZ, "a = Sub(x, z) c = Neg(a) old = MatMul(c, w) y = Relu(old)")
    after = built(XZ, "d = Sub(z, x) new = MatMul(d, w) y = Tanh(new)")
    assert prove(before, after).matches["new"] == "old"
