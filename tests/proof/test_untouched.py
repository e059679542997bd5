"""Nodes that both models have are spared the rewrites that round. A wrong guess costs only time."""

from onnx_assay.operators import plan_of
from onnx_assay.proof import prove
from onnx_assay.proof.untouched import untouched_steps
from tests.proof.support import model


def built(body, **constants):
    declared = ", ".join(f"float {name} = {{{value}}}" for name, value in constants.items())
    return model(f"(float[N] x) => (float[N] y) <{declared}> {{ {body} }}")


def spared(before, after):
    return sorted(step.outputs[0] for step in untouched_steps(plan_of(before), plan_of(after)))


def test_a_changed_node_and_the_one_that_feeds_it_are_not_spared():
    before = built("r = Div(x, a) s = Exp(r) t = Div(s, a) y = Neg(t)", a=3)
    after = built("r = Div(x, b) s = Exp(r) t = Mul(s, c) y = Neg(t)", b=3, c=1 / 3)
    assert spared(before, after) == ["r", "r", "y", "y"]
    assert "overflow" in prove(before, after).domain


def test_a_proof_that_moves_no_rounding_holds_near_overflow_too():
    proof = prove(built("y = Div(x, a)", a=3), built("y = Div(x, b)", b=3))
    assert proof.proved
    assert "overflow" not in proof.domain


def test_constants_that_changed_under_spared_nodes_are_still_compared():
    before, right, wrong = (
        built("t = Mul(x, a) y = Mul(t, b)", a=a, b=b) for a, b in ((3, 5), (5, 3), (5, 4))
    )
    assert spared(before, right) == spared(before, wrong) == ["t", "t", "y", "y"]
    assert prove(before, right).proved
    assert not prove(before, wrong).proved
