"""Pairs that once got a wrong verdict. Those that differ come with inputs on which they do."""

import numpy as np
import onnx
import onnxruntime
import pytest

import onnx_assay as assay

HEAD = '<ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 3]> g '
VECTOR = "(float[N] x) => (float[N] y) "
ROWS = "(float[N,4] x) => (float[N,4] y) "


def models(head, *bodies):
    return [onnx.parser.parse_model(HEAD + head + "{" + body + "}") for body in bodies]


def verdict(pair):
    return assay.compare(*pair, diagnose=False).results[0].verdict


def differing(head, before, after, **inputs):
    """The verdict on a pair that ONNX Runtime tells apart on these inputs."""
    pair = models(head, before, after)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    sessions = [onnxruntime.InferenceSession(x.SerializeToString(), options) for x in pair]
    old, new = (session.run(None, inputs)[0] for session in sessions)
    close = np.allclose if old.dtype.kind == "f" else np.array_equal
    assert old.shape != new.shape or not close(old, new)
    return verdict(pair)


def floats(*values):
    return np.array(values, np.float32)


@pytest.mark.parametrize("name", ["t", "renamed"])
def test_a_change_that_a_choice_drops_is_not_harmless(name):
    head = """(int64[N] x) => (int64[N] y)
        <int64 a = {2}, int64 b = {3}, int64 p = {31}, int64 k = {1009}, int64 m = {777}>"""
    body = "{0} = Mul(x, {1}) h = Mul(x, p) q = Mod(h, k) c = Equal(q, m) y = Where(c, {0}, x)"
    pair = body.format("t", "a"), body.format(name, "b")
    assert differing(head, *pair, x=np.arange(2000)) in ("differs", "inconclusive")


@pytest.mark.parametrize("name", ["t", "renamed"])
@pytest.mark.parametrize(("old", "new", "at"), [(0.25, 0.251, 0.2495), (-40, -41, 41)])
def test_a_changed_bias_before_an_arg_max_is_shown(name, old, new, at):
    head = f"""(float[1,3] x) => (int64[1,1] y)
        <float[3] a = {{0, 0.5, {old}}}, float[3] b = {{0, 0.5, {new}}}>"""
    body = "{0} = Add(x, {1}) y = ArgMax<axis = 1>({0})"
    pair = body.format("t", "a"), body.format(name, "b")
    assert differing(head, *pair, x=floats([0, 0, at])) == "differs"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("t = Add(x, a) y = Softmax(t)", "u = Add(x, b) y = Softmax(u)"),
        ("t = Mul(x, a) r = Relu(t) y = Mul(r, b)", "u = Mul(x, b) s = Relu(u) y = Mul(s, a)"),
    ],
)
def test_a_change_that_is_undone_or_ignored_stays_harmless(before, after):
    assert verdict(models(ROWS + "<float a = {2}, float b = {3}>", before, after)) in (
        "same",
        "proved",
    )


@pytest.mark.parametrize(
    "body",
    [
        "t = Add(x, {}) y = Softmax(t)",
        "t = Mul(x, {}) y = Hardmax(t)",
        "t = Add(x, {}) y = LayerNormalization(t, g)",
    ],
)
def test_a_slight_change_that_can_move_no_output_is_no_defect(body):
    head = ROWS + "<float a = {1}, float b = {1.001}, float[4] g = {1, 1, 1, 1}>"
    assert verdict(models(head, body.format("a"), body.format("b"))) in ("same", "inconclusive")


TABLE = np.random.default_rng(0).standard_normal((5000, 4)).astype(np.float32)
EDITED = TABLE + (np.arange(5000) == 1777)[:, None].astype(np.float32)


@pytest.mark.parametrize(
    ("after", "stored"),
    [
        ("y = Gather(w, x)", lambda w: 3 * w),
        ("t = Gather(w, x) y = Mul(t, k)", lambda w: np.concatenate([w, w[:8]])),
        ("u = Gather<axis = 1>(w, x) t = Transpose(u) y = Mul(t, k)", np.transpose),
        ("u = Gather(w, x) t = Cast<to = 1>(u) y = Mul(t, k)", np.float16),
    ],
)
def test_one_wrong_row_is_found_in_a_table_that_changed_its_form(after, stored):
    def pair(table):
        head = "(int64[N] x) => (float[N,4] y) <float k = {3}>"
        both = models(head, "t = Gather(w, x) y = Mul(t, k)", after)
        for model, data in zip(both, (TABLE, stored(table)), strict=True):
            model.graph.initializer.append(onnx.numpy_helper.from_array(data, "w"))
        return both

    assert verdict(pair(EDITED)) == "differs"
    if len(stored(TABLE)) != 5008:  # A longer table has other rows at negative indices.
        assert verdict(pair(TABLE)) in ("same", "proved")


def test_every_key_of_a_long_list_is_tried():
    keys = [7 * at for at in range(3000)]
    body = f"y = ai.onnx.ml.LabelEncoder<keys_int64s = {keys}, values_int64s = {{}}>(x)"
    pair = body.format(keys), body.format([key + (key == 17500) for key in keys])
    assert differing("(int64[N] x) => (int64[N] y)", *pair, x=np.array([17500])) == "differs"


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape).astype(np.float32)


SIGNAL = "(float[1,1,N] x) => (float[1,1,N] y) <float[1,1,2] w = {1, 2}, float[1,1,2] v = {3, 2}>"


@pytest.mark.parametrize(
    ("head", "body", "old", "new", "x"),
    [
        (SIGNAL, "y = Conv<dilations = [9000], pads = [9000, 0]>(x, {})", "w", "v", (1, 1, 9999)),
        (
            SIGNAL,
            "y = MaxPool<{}>(x)",
            "kernel_shape = [201], pads = [100, 100]",
            "kernel_shape = [203], pads = [101, 101]",
            (1, 1, 2000),
        ),
        (
            "(float[1,N,1] x) => (float[1,A,B,2] y)"
            "<int64 a = {160}, int64 b = {161}, int64 n = {16}>",
            "y = STFT(x, {}, , n)",
            "a",
            "b",
            (1, 800, 1),
        ),
        (
            "(float[H,W] x) => (float[1,1] y) <int64[2] s = {100, 100}, int64[2] e = {9999, 9999}>",
            "t = Slice(x, s, e) y = {}(t)",
            "ReduceSum",
            "ReduceL1",
            (110, 110),
        ),
    ],
)
def test_a_change_that_needs_long_axes_is_shown(head, body, old, new, x):
    assert differing(head, body.format(old), body.format(new), x=noise(*x)) == "differs"


def test_a_change_that_needs_a_long_sequence_is_shown():
    head = "(seq(float[2]) x) => (float[2] y) <int64 most = {20}, int64 one = {1}>"
    body = "n = SequenceLength(x) m = {} at = Sub(m, one) y = SequenceAt(x, at)"
    pair = body.format("Identity(n)"), body.format("Min(n, most)")
    assert differing(head, *pair, x=list(noise(30, 2))) == "differs"


def test_a_change_is_searched_at_more_than_the_first_sizes():
    head = """(float[N] x, int64 k) => (float[N] y) <int64 p = {31}, int64 q = {1009},
        int64 m = {31}, int64 o = {500}, int64[1] s = {0}, int64[1] e = {3}>"""
    gate = " a = Add(k, o) h = Mul(a, p) g = Mod(h, q) c = Equal(g, m) y = Where(c, {}, x)"
    before = "t = ReduceMax(x)" + gate.format("t")
    after = "few = Slice(x, s, e) u = ReduceMax(few)" + gate.format("u")
    found = differing(head, before, after, x=floats(1, 2, 3, 4), k=np.array(510))
    assert found in ("differs", "inconclusive")


@pytest.mark.parametrize(
    ("old", "new", "text"),
    [
        ("a.*", "(?s)a.*", "a\nb"),
        ("[a-z]+", "[a-z]{1,500}", "a" * 501),
        ("(ab)*c", "(ab){0,9}c", "ab" * 10 + "c"),
    ],
    ids=["newline", "length", "repeats"],
)
def test_two_patterns_are_told_apart(old, new, text):
    pair = (f'y = RegexFullMatch<pattern = "{pattern}">(x)' for pattern in (old, new))
    assert differing("(string[N] x) => (bool[N] y)", *pair, x=np.array([text], object)) == "differs"


def test_a_limit_on_splits_is_reached():
    pair = (f'y, n = StringSplit<delimiter = ";", maxsplit = {most}>(x)' for most in (12, 13))
    head = "(string[N] x) => (string[N,K] y, int64[N] n)"
    assert differing(head, *pair, x=np.array(["a;" * 20], object)) == "differs"


def test_a_bound_on_the_tail_of_a_draw_is_not_harmless():
    head = VECTOR + "<float low = {-5}, float high = {5}>"
    draw = "RandomNormalLike<seed = 1.0>(x)"
    pair = models(head, f"y = {draw}", f"t = {draw} y = Clip(t, low, high)")
    assert verdict(pair) in ("differs", "inconclusive")


@pytest.mark.parametrize(
    "rest",
    [
        "u = Sub(t, one) v = Mul(u, big) y = Tanh(v)",
        "u = Sub(t, one) v = Mul(u, some) w = Mul(v, some) z = Mul(w, some) y = Erf(z)",
        "u = Mul(t, big) v = Sub(u, big) y = Sigmoid(v)",
        "u = Sub(t, one) a = Abs(u) d = Add(a, tiny) y = Div(u, d)",
        "u = Sub(t, one) a = Abs(u) d = Add(a, tiny) y = Log(d)",
        "u = Sub(t, one) a = Abs(u) y = Sqrt(a)",
        "t0 = Identity(t) "
        + " ".join(f"t{at + 1} = Mul(t{at}, t{at})" for at in range(24))
        + " y = Identity(t24)",
    ],
    ids=["scale", "scales", "scale first", "quotient", "logarithm", "root", "squares"],
)
def test_a_rounding_that_several_steps_magnify_is_not_proved(rest):
    head = (
        VECTOR
        + f"""<float c = {{41}}, float r = {{{1 / 41}}}, float one = {{1}},
        float some = {{300}}, float big = {{1e9}}, float tiny = {{1e-12}}>"""
    )
    pair = "t = Div(x, c) " + rest, "t = Mul(x, r) " + rest
    assert differing(head, *pair, x=floats(41)) in ("differs", "inconclusive")


def test_a_rounding_that_another_input_magnifies_is_not_proved():
    head = f"""(float[N] x, float[N] k) => (float[N] y)
        <float c = {{41}}, float r = {{{1 / 41}}}, float one = {{1}}>"""
    rest = " u = Sub(t, one) v = Mul(u, k) y = Tanh(v)"
    pair = "t = Div(x, c)" + rest, "t = Mul(x, r)" + rest
    assert differing(head, *pair, x=floats(41), k=floats(1e9)) in ("differs", "inconclusive")


def test_a_name_does_not_confine_an_input_to_0_and_1():
    head = "(float[B,N] unmasked) => (float[B,N] y)"
    pair = "y = Mul(unmasked, unmasked)", "y = Identity(unmasked)"
    assert differing(head, *pair, unmasked=floats([2])) in ("differs", "inconclusive")


def test_a_pass_says_when_it_rests_on_a_guessed_mask():
    pair = models(
        "(int64[B,N] x) => (float[B,N] y)",
        "t = Cast<to = 9>(x) y = Cast<to = 1>(t)",
        "y = Cast<to = 1>(x)",
    )
    (result,) = assay.compare(*pair, diagnose=False).results
    assert result.ok and any("taken for a mask" in x for x in result.warnings)
    assert assay.compare(*pair, ranges={"x": (0, 3)}).results[0].verdict == "differs"


def test_an_input_of_unknown_rank_is_tried_in_several():
    pair = (f"y = Softmax<axis = {axis}>(x)" for axis in (-1, 1))
    assert differing("(float[] x) => (float[] y)", *pair, x=noise(2, 3, 4)) == "differs"


def test_a_bound_added_to_an_output_is_searched_on_its_own():
    head = "(float[1,64] x) => (float[1,64] y) <float g = {1}, float k = {7}>"
    pair = "y = LayerNormalization(x, g)", "t = LayerNormalization(x, g) y = Min(t, k)"
    x = np.eye(1, 64, dtype=np.float32)
    assert differing(head, *pair, x=x) in ("differs", "inconclusive")


def test_a_change_that_is_undone_on_one_arm_only_is_not_harmless():
    head = """(float[N] x, int64 k) => (float[N] y) <int64 p = {31}, int64 q = {1009},
        int64 m = {777}, float two = {2}, float four = {4}>"""
    body = """{0} = Mul(x, {2}) {1} = Div({0}, {2})
        h = Mul(k, p) g = Mod(h, q) c = Equal(g, m) y = Where(c, {0}, {1})"""
    pair = body.format("t", "u", "two"), body.format("v", "w", "four")
    k = np.array(777 * pow(31, -1, 1009) % 1009)
    assert differing(head, *pair, x=floats(1), k=k) in ("differs", "inconclusive")


RARELY = "h = Mul(k, p) g = Mod(h, q) c = Equal(g, m) "
RARE = np.array(777 * pow(31, -1, 1009) % 1009)
HASHED = """<int64 p = {31}, int64 q = {1009}, int64 m = {777},
    float a = {2}, float b = {4}, bool yes = {1}>"""


@pytest.mark.parametrize("order", [1, -1], ids=["added", "removed"])
@pytest.mark.parametrize(
    "choice",
    [
        "r = Mul(x, a) y = Where(c, r, x)",
        "r = Cast<to = 1>(c) y = Add(r, x)",
        """y = If(c)<then_branch = t () => (float[N] r) { r = Mul(x, a) },
            else_branch = e () => (float[N] s) { s = Identity(x) }>""",
    ],
    ids=["Where", "Cast", "If"],
)
def test_a_condition_in_a_change_must_have_had_both_outcomes(choice, order):
    head = "(float[N] x, int64 k) => (float[N] y)" + HASHED
    pair = ("y = Identity(x)", RARELY + choice)[::order]
    assert differing(head, *pair, x=floats(1), k=RARE) in ("differs", "inconclusive")


def loop(limit, body):
    signature = "(int64 i, bool on, float v) => (bool d, float w)"
    return f"y = Loop({limit}, yes, x)<body = turn {signature} {{ {body} }}>"


def test_a_change_that_is_undone_on_one_arm_in_a_loop_is_not_harmless():
    head = "(float x, int64 k) => (float y)" + HASHED
    body = RARELY + "{0} = Mul(v, {2}) {1} = Div({0}, {2}) w = Where(c, {0}, {1}) d = Identity(on)"
    pair = loop("p", body.format("s", "t", "a")), loop("p", body.format("u", "z", "b"))
    found = differing(head, *pair, x=np.array(1, np.float32), k=RARE)
    assert found in ("differs", "inconclusive")


def test_a_limit_on_turns_that_no_loop_ran_up_to_is_not_harmless():
    head = """(float x) => (float y)
        <bool yes = {1}, float half = {0.5}, int64 many = {1000}, int64 few = {60}>"""
    body = "w = Mul(v, half) d = Greater(w, half)"
    pair = (loop(limit, body) for limit in ("many", "few"))
    assert differing(head, *pair, x=np.array(1e25, np.float32)) in ("differs", "inconclusive")


def test_a_support_vector_far_from_the_origin_is_tried():
    body = """y = ai.onnx.ml.SVMRegressor<kernel_type = "RBF", kernel_params = [1.0, 0.0, 3.0],
        n_supports = 2, support_vectors = [0.0, 0.0, 50.0, -70.0], coefficients = [1.0, {}],
        rho = [0.5]>(x)"""
    head, x = "(float[N,2] x) => (float[N,1] y)", floats([50, -70])
    assert differing(head, body.format(1.0), body.format(2.0), x=x) == "differs"


def test_a_bump_far_from_the_origin_is_not_harmless():
    head = "(float[N,2] x) => (float[N,1] y) <float[2] c = {50, -70}, int64[1] k = {1}>"
    bump = "d = Sub(x, c) s = ReduceSumSquare(d, k) n = Neg(s) e = Exp(n) "
    pair = "y = ReduceSum(x, k)", bump + "t = ReduceSum(x, k) y = Add(t, e)"
    assert differing(head, *pair, x=floats([50, -70])) in ("differs", "inconclusive")


def test_a_rounding_before_a_normalisation_is_still_proved():
    head = (
        ROWS + f"<float c = {{255}}, float r = {{{1 / 255}}}, float k = {{0.5}}, float g = {{1}}>"
    )
    rest = " u = Sub(t, k) y = LayerNormalization(u, g)"
    assert verdict(models(head, "t = Div(x, c)" + rest, "t = Mul(x, r)" + rest)) == "proved"


def test_a_choice_between_a_result_and_its_operand_keeps_them_related():
    after = "c = Greater(x, k) s = Softplus(x) y = Where(c, x, s)"
    assert verdict(models(VECTOR + "<float k = {20}>", "y = Softplus(x)", after)) == "same"


class WrongStride:
    name, version = "strided", "1"

    def run(self, model, inputs):
        return {"y": inputs["x"][::501]}


def test_a_runtime_is_tried_past_a_long_stride():
    head = """(float[N] x) => (float[K] y)
        <int64[1] z = {0}, int64[1] end = {9999999999}, int64[1] step = {500}>"""
    (model,) = models(head, "y = Slice(x, z, end, z, step)")
    assert assay.check(model, [WrongStride()], diagnose=False).results[0].verdict == "differs"


def test_a_size_that_is_too_large_to_try_ends_in_a_verdict():
    head = '<ir_version: 10, opset_import: ["": 17]> g (float[N,3,H,W] x) => (float[] y)'
    pair = (
        f"{head} <float two = {{2}}> {{ {body} y = Floor(u) }}"
        for body in (
            "t = ReduceMin<axes = [3]>(x) u = Mul(t, two)",
            "t = Mul(x, two) u = ReduceMin<axes = [3]>(t)",
        )
    )
    assert assay.compare(*pair).results[0].verdict in ("same", "inconclusive")


@pytest.mark.parametrize("batch", [2, 3, 4])
def test_samples_for_one_input_leave_the_batch_of_another(batch):
    text = f"""<ir_version: 8, opset_import: ["": 17, "ai.onnx.ml": 2]>
        g (float[1,3] x, float[{batch},5] other) => (float[1,1] y, float[{batch},5] z) {{
        y = ai.onnx.ml.SVMRegressor<coefficients = [3.25, -1.5], kernel_params = [0.125, 0.0, 3.0],
            kernel_type = "RBF", n_supports = 2, rho = [0.0],
            support_vectors = [1.0, 3.0, -2.75, 1.75, 3.0, 0.75]>(x)
        z = Neg(other) }}"""
    assert assay.check(text, "ort", diagnose=False).results[0].verdict == "same"
