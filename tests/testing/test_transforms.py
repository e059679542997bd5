import numpy as np
import pytest

import onnx_assay as assay
from onnx_assay.testing import AssayWarning, Builder, assert_equivalent, assert_transform

pytestmark = pytest.mark.filterwarnings("error::onnx_assay.testing.AssayWarning")

MODEL = "g (float[N] x) => (float[N] y) { a = Identity(x) b = Identity(a) y = Relu(b) }"


def drop_one(model):
    first, *rest = model.graph.node
    if first.op_type == "Identity":
        rest[0].input[0] = first.input[0]
        del model.graph.node[0]
    return model


def spoil(model):
    model.graph.node[-1].op_type = "Abs"
    return model


def fused():
    model = Builder()
    y = model.node("Conv", model.input("float[1,2,3,3]"), np.ones((2, 2, 1, 1), np.float32))
    return model.output(model.node("BatchNormalization", y, *[[1.5, 2.0]] * 4))


def test_equivalent_models():
    assert assert_equivalent(MODEL, MODEL.replace("Relu(b)", "Relu(x)")).ok
    with pytest.raises(AssertionError, match=r"second model: differs(.|\n)*y = Abs\(b\)"):
        assert_equivalent(MODEL, MODEL.replace("Relu", "Abs"))


def test_the_guilty_step_is_named():
    with pytest.raises(AssertionError, match=r"^step 2, spoil: differs\n(.|\n)*y = Relu\("):
        assert_transform(MODEL, [drop_one, spoil, drop_one])


def test_steps_bound_the_rounds_and_a_fixed_point_ends_them():
    assert_transform(MODEL, drop_one, after={"Identity": 1})
    assert len(assert_transform(MODEL, drop_one, after={"Identity": 0}, steps=9).results) == 3


def test_levels_order_the_steps_and_leave_out_higher_ones():
    assert_transform(MODEL, [(spoil, 2), (drop_one, 1)], level=1)
    with pytest.raises(AssertionError, match=r"^step 2, spoil"):
        assert_transform(MODEL, [(spoil, 2), (drop_one, 1)])


def test_an_onnx_ir_pass_that_changes_nothing_warns():
    passes = pytest.importorskip("onnx_ir.passes.common")
    assert_transform(MODEL, passes.IdentityEliminationPass(), {"Identity": 2}, {"Identity": 0})
    with pytest.warns(AssayWarning, match="changed nothing") as caught:
        assert_transform(fused(), passes.IdentityEliminationPass())
    assert caught[0].filename == __file__


def asserts(model):
    assert len(model.graph.node) == 1, "too many"


@pytest.mark.parametrize("side", ["before", "after"])
@pytest.mark.parametrize(
    ("check", "message"),
    [({"Relu": 2}, "expected 2 Relu and found 1"), (lambda _: False, "False"), (asserts, "many")],
)
def test_a_graph_check_that_does_not_hold(side, check, message):
    with pytest.raises(AssertionError, match=f"^the graph {side}: differs(.|\n)*{message}"):
        assert_transform(MODEL, drop_one, **{side: check})


def test_a_transform_s_own_exception_is_the_cause():
    with pytest.raises(AssertionError, match="failed") as caught:
        assert_transform(MODEL, lambda model: 1 / 0)
    assert isinstance(caught.value.__cause__, ZeroDivisionError)


def test_after_sees_what_onnx_runtime_runs():
    options = {"session_options": {"intra_op_num_threads": 1}, "baseline": "none", "trials": 2}
    assert_transform(fused(), "ort:basic", after={"BatchNormalization": 0}, **options)
    with pytest.raises(AssertionError, match="expected 0 BatchNormalization and found 1"):
        assert_transform(
            fused(), "ort:basic", after={"BatchNormalization": 0}, disable="ConvBNFusion", **options
        )
    with pytest.warns(AssayWarning, match="changed nothing"):
        assert_transform(fused(), "ort:extended", baseline="basic", trials=2)


def test_a_defect_of_onnx_runtime_s_names_its_pass():
    model = """g (float[3,3] a, float[3] b) => (float[3] y) { t = Transpose(a) y = MatMul(t, b) }"""
    with pytest.raises(AssertionError, match=r"^ort:extended: differs(.|\n)*MatmulTransposeFusion"):
        assert_transform(model, "ort:extended", baseline="basic")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"transform": []}, "no transform"),
        ({"transform": [(drop_one, 2)], "level": 1}, "up to level 1"),
        ({"transform": "onnx-reference", "after": {"Relu": 1}}, "cannot show the graph"),
        ({"transform": ["ort", drop_one]}, "not last"),
        ({"transform": "ort", "disable": ["ConvBNFuson"]}, "Did you mean ConvBNFusion"),
        ({"transform": "ort", "baseline": "some"}, "one of all, none"),
        ({"baseline": "none"}, "has none"),
        ({"after": {"Identiy": 0}}, "no operator 'Identiy'"),
        ({"after": {}}, "counts such as"),
        ({"steps": 0}, "at least 1"),
    ],
)
def test_a_mistake_in_the_test_is_no_failed_assertion(arguments, message):
    with pytest.raises(assay.AssayError, match=message):
        assert_transform(**{"model": MODEL, "transform": drop_one, **arguments})
