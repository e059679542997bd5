import subprocess
import sys

import numpy as np
import pytest

import onnx_assay as assay
from onnx_assay.testing import Builder, assert_relax_equal, assert_structural_equal

# Each has a place where a change must show.
MODELS = {
    "branch": (
        """g (bool c, float[N] x) => (float[N] y) { y = If(c) <
            then_branch = t () => (float[N] a) { a = Neg(x) },
            else_branch = e () => (float[N] b) { b = Exp(x) }> }""",
        ("Exp", "Abs"),
    ),
    "loop": (
        """g (int64 n, float[N] x) => (float[N] y) { y = Loop(n, "", x) <body =
            b (int64 i, bool c, float[N] s) => (bool d, float[N] t) { d = Identity(c) t = Exp(s) }>
        }""",
        ("Exp", "Abs"),
    ),
    "sequence": (
        "g (seq(float[N]) s, float[N] x) => (seq(float[N]) y)"
        "{ e = Exp(x) y = SequenceInsert(s, e) }",
        ("(s, e)", "(s, x)"),
    ),
    "optional": (
        "g (optional(float[N]) o) => (float[N] y) { x = OptionalGetElement(o) y = Exp(x) }",
        ("Exp", "Abs"),
    ),
    "size": ("g (float[N,N] x) => (float[?,?] y) { y = Exp(x) }", ("N,N", "N,M")),
    "unknown": ("g (float[N] x) => (float[N] y) { y = mine.F <k = 1> (x) }", ("k = 1", "k = 2")),
}


@pytest.mark.parametrize(("text", "change"), MODELS.values(), ids=MODELS)
def test_names_do_not_matter_and_structure_does(text, change):
    assert_structural_equal(
        text, text.replace(" y", " renamed").replace("[N", "[K").replace("N]", "K]")
    )
    assert_structural_equal(text, str(assay.lower(text)))
    with pytest.raises(AssertionError, match="the programs part"):
        assert_structural_equal(text, text.replace(*change))


def test_one_weight_among_many_shows():
    def adding(weights):
        model = Builder()
        return model.output(model.node("Add", model.input("float[4096]"), weights))

    weights = np.arange(4096, dtype=np.float32)
    with pytest.raises(AssertionError, match="the programs part"):
        assert_structural_equal(adding(weights), adding(np.where(weights == 2000, 0, weights)))


def test_no_runtime_is_started():
    script = f"""
import psutil, sys
from onnx_assay.testing import assert_structural_equal
assert_structural_equal({MODELS["loop"][0]!r}, {MODELS["loop"][0]!r})
assert not psutil.Process().children() and not {{"onnxruntime", "torch", "tvm"}} & set(sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", script], timeout=120).returncode == 0


def test_an_import_is_held_against_a_relax_module():
    pytest.importorskip("tvm")
    from tvm.script import ir as I
    from tvm.script import relax as R

    @I.ir_module
    class Expected:
        @R.function
        def main(x: R.Tensor((2,), "float32")):
            R.func_attr({"num_input": 1})
            with R.dataflow():
                y = R.exp(x)
                R.output(y)
            return y

    model = "g (float[2] x) => (float[2] y) { y = Exp(x) }"
    assert_relax_equal(model, Expected, keep_params_in_input=True)
    with pytest.raises(AssertionError, match=r"as another module(.|\n)*R\.abs"):
        assert_relax_equal(model.replace("Exp", "Abs"), Expected, keep_params_in_input=True)


@pytest.mark.parametrize("operator", ["RandomNormalLike", "mine.Draw"])
def test_two_draws_are_not_one(operator):
    two = f"g (float[2] x) => (float[2] y) {{ a = {operator}(x) b = {operator}(x) y = Sub(a, b) }}"
    assert_structural_equal(two, two.replace(" b ", " c ").replace("(a, b)", "(a, c)"))
    with pytest.raises(AssertionError, match="the programs part"):
        assert_structural_equal(two, two.replace("(a, b)", "(a, a)"))
