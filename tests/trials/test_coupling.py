"""The verdicts on a second model that draws at random."""

import pytest

import onnx_assay as assay
from onnx_assay.trials import sampling

X = {"x": [0.2, 0.7]}
CONSTANTS = (
    "float k = {2}, float one = {1}, float ratio = {0.25}, bool yes = {1}, int64 n = {3}, "
    "float[1,3] logits = {0, 1, 2}, int64[2] back = {1, 0}"
)
NORMAL, UNIFORM = "RandomNormalLike(x)", "RandomUniformLike(x)"
TWO = f"a = {NORMAL} b = {NORMAL}"


def model(body):
    header = '<ir_version: 10, opset_import: ["": 18]>'
    return f"{header} g (float[2] x) => (float[] y) <{CONSTANTS}> {{ {body} }}"


def loop(body):
    graph = f"b (int64 i, bool c) => (bool d, float[2] o) {{ d = Identity(c) {body} }}"
    return f'y = Loop(n, "") <body = {graph}>'


def classes(logits):
    return f"c = Multinomial <sample_size = 2> ({logits}) y = Cast <to = 1> (c)"


def result_of(before, after):
    return assay.compare(model(before), model(after), X, diagnose=False).results[0]


CHANGED = {
    "inverted": ("y = Bernoulli(x)", "b = Bernoulli(x) y = Sub(one, b)"),
    "a little likelier": (
        "y = Bernoulli(x)",
        "c = Constant <value = float {0.03}> () p = Add(x, c) y = Bernoulli(p)",
    ),
    "merged": (f"{TWO} y = Concat <axis = 0> (a, b)", f"a = {NORMAL} y = Concat <axis = 0> (a, a)"),
    "merged behind a sum": (f"{TWO} y = Add(a, b)", f"a = {NORMAL} y = Add(a, a)"),
    "merged, though their seeds differ": (
        "a = Bernoulli <seed = 1.0> (x) b = Bernoulli <seed = 2.0> (x) y = Sub(a, b)",
        "a = Bernoulli <seed = 1.0> (x) y = Sub(a, a)",
    ),
    "one draw for all elements": (
        f"r = {UNIFORM} y = Add(x, r)",
        "r = RandomUniform <shape = [1]> () y = Add(x, r)",
    ),
    "scaled": (f"y = {NORMAL}", "y = RandomNormalLike <scale = 1.5> (x)"),
    "scaled a little": (f"y = {NORMAL}", "y = RandomNormalLike <scale = 1.001> (x)"),
    "another form": (f"r = {NORMAL} y = Tanh(r)", f"r = {UNIFORM} y = Tanh(r)"),
    "constant": (f"r = {UNIFORM} y = Add(x, r)", "y = Add(x, ratio)"),
    "no longer constant": ("y = Add(x, ratio)", f"r = {UNIFORM} y = Add(x, r)"),
    "into a loop": (f"r = {UNIFORM} {loop('o = Add(x, r)')}", loop(f"r = {UNIFORM} o = Add(x, r)")),
    "out of a loop": (loop(f"r = {UNIFORM} o = Neg(r)"), f"r = {UNIFORM} {loop('o = Neg(r)')}"),
    "training dropped": ("y = Dropout(x, ratio, yes)", "y = Identity(x)"),
    "another ratio": ("y = Dropout(x, ratio, yes)", 'y = Dropout(x, "", yes)'),
    "other classes": (classes("logits"), f"l = Neg(logits) {classes('l')}"),
}
EQUAL = {
    "renamed": (f"a = {NORMAL} y = Add(x, a)", f"b = {NORMAL} y = Add(x, b)"),
    "names swapped": (f"{TWO} t = Mul(b, k) y = Sub(a, t)", f"{TWO} t = Mul(a, k) y = Sub(b, t)"),
    "renamed and reordered": (
        f"a = {NORMAL} b = {UNIFORM} y = Mul(a, b)",
        f"c = {UNIFORM} d = {NORMAL} y = Mul(d, c)",
    ),
    "mirrored": (f"a = {NORMAL} y = Add(x, a)", f"a = {NORMAL} y = Sub(x, a)"),
    "scale folded": (
        f"a = {NORMAL} t = Mul(a, k) y = Add(t, x)",
        "a = RandomNormalLike <scale = 2.0> (x) y = Add(a, x)",
    ),
    "expanded": ("y = Bernoulli(x)", f"u = {UNIFORM} b = Less(u, x) y = Cast <to = 1> (b)"),
    "renamed in a loop": (loop(f"r = {UNIFORM} o = Neg(r)"), loop(f"s = {UNIFORM} o = Neg(s)")),
    "renamed dropout": ("y = Dropout(x, ratio, yes)", "t = Dropout(x, ratio, yes) y = Abs(t)"),
    "shifted logits": (classes("logits"), f"l = Add(logits, k) {classes('l')}"),
}


@pytest.mark.parametrize("kind", CHANGED)
def test_another_distribution_differs(kind):
    assert result_of(*CHANGED[kind]).verdict == "differs"


@pytest.mark.parametrize("kind", EQUAL)
def test_the_same_distribution_passes(kind):
    result = result_of(*EQUAL[kind])
    assert result.verdict in ("same", "proved"), result.message


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (f"y = {NORMAL}", f"r = {NORMAL} y = Gather(r, back)"),
        (
            "a = Bernoulli <seed = 1.0> (x) b = Bernoulli <seed = 1.0> (x) y = Add(a, b)",
            "a = Bernoulli <seed = 1.0> (x) y = Add(a, a)",
        ),
    ],
    ids=["rearranged", "merged with one seed"],
)
def test_what_no_pairing_explains_and_no_sample_shows_is_inconclusive(before, after, monkeypatch):
    monkeypatch.setattr(sampling, "_LOOKS", (128, 512))
    result = result_of(before, after)
    assert result.verdict == "inconclusive" and "no other distribution showed" in result.message


def test_a_model_too_large_to_sample_is_judged_on_the_same_numbers(monkeypatch):
    monkeypatch.setattr(sampling, "_WORK", 0)
    assert result_of(*EQUAL["renamed"]).verdict in ("same", "proved")
    assert result_of(*CHANGED["scaled"]).verdict == "differs"
    assert "could not be sampled" in result_of(*CHANGED["merged"]).message


def test_the_report_names_the_dependence_and_repeats():
    first, again = (result_of(*CHANGED["into a loop"]) for _ in range(2))
    assert first.symptom == "distribution" and "should have about 1.00" in first.message
    assert first.message == again.message
