"""Printing programs, and comparing them up to names and order."""

import pytest

from onnx_assay.core.errors import OptionError
from onnx_assay.proof import MAX_LEVEL, lower, structural_difference
from tests.proof.support import model

SUM = "(float[N,3] x) => (float[N,3] y) { a = Exp(x)  b = Neg(x)  y = Sub(a, b) }"


def test_each_line_names_its_node():
    assert str(lower(model(SUM))).splitlines() == [
        "program(%x: float32[N,3]) {",
        "  %0: float32[N,3] = exp(%x)  # Exp 'a'",
        "  %1: float32[N,3] = negate(%x)  # Neg 'b'",
        "  %2: float32[N,3] = subtract(%0, %1)  # Sub 'y'",
        "  return %2",
        "}",
    ]
    assert [x.origin.node.op_type for x in lower(model(SUM)).instructions[1:]] == [
        "Exp",
        "Neg",
        "Sub",
    ]


@pytest.mark.parametrize("level", range(MAX_LEVEL + 1))
def test_names_and_the_order_of_independent_nodes_do_not_count(level):
    other = "(float[rows,3] u) => (float[rows,3] v) { q = Neg(u)  p = Exp(u)  v = Sub(p, q) }"
    first, second = (lower(model(x.replace("Sub", "Add")), level=level) for x in (SUM, other))
    assert structural_difference(first, second) is None


@pytest.mark.parametrize(
    ("old", "new"), [("Sub(a, b)", "Sub(b, a)"), ("Neg", "Abs"), ("N,3", "N,4"), ("N,3", "N,N")]
)
def test_anything_else_counts(old, new):
    assert structural_difference(lower(model(SUM)), lower(model(SUM.replace(old, new))))


def test_two_symbols_are_not_one():
    graph = "(float[N,M] x) => (float[N,M] y) { y = Neg(x) }"
    assert structural_difference(lower(model(graph)), lower(model(graph.replace("M", "N"))))


def test_large_constants_are_told_apart():
    def program(last):
        values = ",".join(["1"] * 39 + [last])
        return lower(
            model(
                f"(float[40] x) => (float[40] y) <float[40] c = {{{values}}}> {{ y = Mul(x, c) }}"
            )
        )

    assert structural_difference(program("2"), program("2")) is None
    assert structural_difference(program("2"), program("3"))


def test_the_first_mismatch_is_shown_side_by_side():
    text = structural_difference(lower(model(SUM)), lower(model(SUM.replace("Neg", "Abs"))))
    assert text.splitlines()[0] == "the programs part at Neg 'b':"
    assert text.splitlines()[-1].split("|") == [
        "> %1: float32[N,3] = negate(%x)  ",
        " > %1: float32[N,3] = absolute(%x)",
    ]


def test_a_models_names_stay_text():
    source = model(SUM)
    source.proto.graph.node[0].name = "a\n  return %x"
    source.proto.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "a + 1]) {"
    assert structural_difference(lower(source), lower(model(SUM))) is None


@pytest.mark.parametrize("text", ["", "program() {", "}", "program() {\n return %x\n}"])
def test_malformed_text_is_refused(text):
    with pytest.raises(OptionError, match="expected program"):
        structural_difference(lower(model(SUM)), text)


@pytest.mark.parametrize("options", [{"level": MAX_LEVEL + 1}, {"disable": ["no-such-pass"]}])
def test_an_unknown_level_or_pass_is_refused(options):
    with pytest.raises(OptionError):
        lower(model(SUM), **options)
