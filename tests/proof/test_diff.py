"""The semantic diff names the first node that changed, and says how."""

import pytest

from tests.proof.support import proof

SIGNATURE = """(float[N,2] x) => (float[N,2] y)
    <float[2] g = {1, 2}, float[2] h = {1, 3}, float e = {1e-12}, float one = {1}>"""


def outputs(nodes):
    return [node.output[0] for node in nodes]


@pytest.mark.parametrize(
    ("old", "new", "text"),
    [
        (
            "t = LayerNormalization<epsilon=1e-12>(x, g)",
            "t = LayerNormalization(x, g)",
            "LayerNormalization 't': epsilon 1e-12 became 1e-5",
        ),
        ("t = Mul(x, g)", "t = Mul(x, h)", "Mul 't': input B [1,2] became [1,3]"),
        ("t = Exp(x)", "t = Sin(x)", "Exp 't' became Sin 't'"),
        (
            "s = Add(x, e) t = Sqrt(s)",
            "t = Sqrt(x)",
            "Add 's' of 1e-12 was removed before Sqrt 't'",
        ),
        ("t = Sqrt(x)", "s = Abs(x) t = Sqrt(s)", "Abs 's' was added before Sqrt 't'"),
    ],
)
def test_a_change_is_told_in_the_users_names(old, new, text):
    result = proof(SIGNATURE, f"{old} y = Tanh(t)", f"{new} y = Tanh(t)")
    assert [change.text for change in result.diff] == [text]
    assert result.reason == text


def test_one_change_does_not_hide_the_next():
    before = "a = Mul(x, g) b = Exp(a) c = Softmax<axis=0>(b) y = Neg(c)"
    result = proof(SIGNATURE, before, before.replace("g", "h", 1).replace("=0", "=1"))
    assert [outputs(change.after) for change in result.diff] == [["a"], ["c"]]
    assert [outputs(change.before) for change in result.diff] == [["a"], ["c"]]


def test_harmless_rewrites_and_new_names_are_not_changes():
    before = "a = Mul(x, one) b = Exp(a) c = Softmax<axis=0>(b) y = Neg(c)"
    (change,) = proof(SIGNATURE, before, "p = Exp(x) q = Softmax<axis=1>(p) y = Neg(q)").diff
    assert (outputs(change.before), outputs(change.after)) == (["c"], ["q"])


def test_a_change_inside_a_branch_is_found_there():
    body = """y = If(c) <then_branch = a () => (float[N] p) { s = Exp(x) p = Neg(s) },
                         else_branch = b () => (float[N] q) { q = Abs(x) }>"""
    signature = "(bool c, float[N] x) => (float[N] y)"
    (change,) = proof(signature, body, body.replace("Exp", "Cos")).diff
    assert change.text == "Exp 's' became Cos 's'"


def test_a_proof_has_no_diff():
    assert proof(SIGNATURE, "y = Mul(x, g)", "y = Mul(g, x)").diff == ()
