"""What breaks a model's callers, and what only deserves a warning."""

import pytest

from onnx_assay import compare
from onnx_assay.proof import interface_difference, prove
from tests.proof.support import model

INPUTS, OUTPUTS = "float[N,3] a, float[N,3] b", "float[?,?] y, float[?,?] z"
BODY = "{ y = com.example.Blur(a, b) z = com.example.Blur(b) }"
GRAPH = f"({INPUTS}) => ({OUTPUTS}) {BODY}"


@pytest.mark.parametrize(
    ("old", "new", "problem"),
    [
        (INPUTS, "float[N,3] b, float[N,3] a", "order of the inputs"),
        (OUTPUTS, "float[?,?] z, float[?,?] y", "order of the outputs"),
        (OUTPUTS, "float[?,?] y", "the output 'z' is missing"),
        (INPUTS, INPUTS + ", float c", "the input 'c' is new"),
        ("float[N,3] a", "double[N,3] a", "'a' was float32 and is float64"),
        ("float[?,?] y", "seq(float[?,?]) y", "was float32 and is sequence(float32)"),
        ("float[N,3] a", "float[N,3,1] a", "had rank 2 and has rank 3"),
        ("float[?,?] y", "float[?] y", "had rank 2 and has rank 1"),
        ("float[N,3] a", "float[1,3] a", "axis 0 of the input 'a' was dynamic and is fixed at 1"),
        ("float[N,3] a", "float[N,4] a", "was 3 and is fixed at 4"),
    ],
)
def test_problems_need_no_rule(old, new, problem):
    before, after = model(GRAPH), model(GRAPH.replace(old, new))
    (found,), warnings = interface_difference(before, after)
    assert problem in found and not warnings
    assert prove(before, after).reason == found


def test_renamed_or_freed_sizes_are_no_difference():
    after = model(GRAPH.replace("N,3", "batch,width"))
    assert interface_difference(model(GRAPH), after) == ([], [])


@pytest.mark.parametrize(
    ("rest", "problems", "warnings"),
    [
        ("{ u = Neg(b) y = Neg(a) }", 0, 1),
        ("<float[2] b = {1, 2}> { y = Add(a, b) }", 0, 1),
        ("{ y = Add(a, b) }", 1, 0),
    ],
)
def test_dropping_an_input_is_a_warning_if_it_is_unused_or_has_a_default(rest, problems, warnings):
    before = model(f"(float[2] a, float[2] b) => (float[2] y) {rest}")
    found = interface_difference(before, model("(float[2] a) => (float[2] y) { y = Neg(a) }"))
    assert tuple(map(len, found)) == (problems, warnings)


@pytest.mark.parametrize(("declared", "wrong"), [("?,3", False), ("1,3", True), ("2,?", True)])
def test_a_size_that_is_fixed_on_an_output_must_be_right(declared, wrong):
    graph = "(float[N,3] a) => (float[%s] y) { y = Neg(a) }"
    before, after = model(graph % "?,?"), model(graph % declared)
    assert bool(interface_difference(before, after)[0]) == wrong
    assert prove(before, after).proved != wrong


@pytest.mark.parametrize(
    ("body", "wrong"),
    [("y = MatMul(a, m)", False), ("y = Add(a, w)", True), ("y = Neg(a)", True)],
)
def test_fixing_an_axis_is_a_problem_only_if_the_original_accepts_another_size(body, wrong):
    graph = "(float[%s] a) => (float[?] y) <float[3,3] m = {1,2,3,4,5,6,7,8,9}> { %s }"
    body = f"w = Constant <value_floats = [1.0, 2.0, 3.0]> () {body}"
    problems, warnings = interface_difference(model(graph % ("N", body)), model(graph % (3, body)))
    assert (bool(problems), bool(warnings)) == (wrong, not wrong)


@pytest.mark.parametrize(("taken", "wrong"), [(1, False), (0, True)])
def test_an_input_is_unused_if_only_a_branch_that_is_never_taken_reads_it(taken, wrong):
    before = model(
        f"(float[2] a, float[2] b) => (float[2] y) <bool c = {{{taken}}}> {{ y = If(c) <"
        "then_branch = g () => (float[2] u) { u = Neg(a) },"
        "else_branch = h () => (float[2] v) { v = Neg(b) }> }"
    )
    after = model("(float[2] a) => (float[2] y) { y = Neg(a) }")
    assert bool(interface_difference(before, after)[0]) == wrong
    assert prove(before, after).proved != wrong


def test_an_input_is_unused_if_only_the_shape_of_a_result_depends_on_it():
    before = model("(float[2] a) => (int64 y) { t = Neg(a) y = Size(t) }")
    assert prove(before, model("() => (int64 y) { y = Constant <value_int = 2> () }")).proved


def test_an_input_that_only_a_branch_on_another_input_reads_is_used():
    before = model(
        "(bool c, float[2] a, float[2] b) => (float[2] y) { y = If(c) <"
        "then_branch = g () => (float[2] u) { u = Neg(a) },"
        "else_branch = h () => (float[2] v) { v = Identity(b) }> }"
    )
    after = model("(bool c, float[2] a) => (float[2] y) { y = Neg(a) }")
    assert interface_difference(before, after)[0] == ["the input 'b' is missing"]


@pytest.mark.parametrize(("output", "wrong"), [("3", False), ("?", True)])
def test_a_declared_output_may_leave_an_input_one_size(output, wrong):
    graph = "(float[%s] a) => (float[%s] y) { y = Neg(a) }"
    problems, _ = interface_difference(model(graph % ("N", output)), model(graph % (3, output)))
    assert bool(problems) == wrong


@pytest.mark.parametrize(("last", "wrong"), [("Reshape(y, s)", False), ("Neg(y)", True)])
def test_an_output_may_be_fixed_at_the_only_size_that_the_original_accepts(last, wrong):
    graph = "(float[N] a) => (float[%s] y, float[?] z) <int64[1] s = {4}> { y = Neg(a) z = %s }"
    problems, _ = interface_difference(model(graph % ("?", last)), model(graph % (4, "Neg(y)")))
    assert bool(problems) == wrong


@pytest.mark.parametrize(("operator", "wrong"), [("Reshape", False), ("Expand", True)])
def test_dropping_the_sizes_of_a_reshape_is_left_to_the_proof_or_a_run(operator, wrong):
    graph = "(float[1,4] a%s) => (float[?,?] y) <int64[1] k = {4}, int64[1] m = {1}> { %s }"
    body = f"s = Concat <axis = 0> (%s, k) y = {operator}(a, s)"
    before, after = model(graph % (", int64[1] n", body % "n")), model(graph % ("", body % "m"))
    assert bool(interface_difference(before, after)[0]) == wrong


@pytest.mark.parametrize(("last", "ok"), [("Reshape(t, k)", True), ("Identity(t)", False)])
def test_a_dropped_shape_input_passes_only_if_it_was_idle(last, ok):
    graph = "(float[2,6] a%s) => (float[?,?] y) <int64[2] k = {3, 4}> { %s }"
    before = model(graph % (", int64[2] s", f"t = Reshape(a, s) y = {last}"))
    given = {"a": [[1] * 6, [2] * 6], "s": [6, 2]}
    assert compare(before, model(graph % ("", "y = Reshape(a, k)")), given).ok == ok


@pytest.mark.parametrize(("other", "ok"), [(3, True), (-1, False)])
def test_so_does_one_from_which_the_sizes_are_computed(other, ok):
    graph = "(float[4,3] a%s) => (float[?,?] y) <int64[2] k = {4, 3}, int64[1] n = {%s}> { %s }"
    body = "m = Gather(k, i) s = Concat<axis = 0>(m, n) y = Reshape(a, s)"
    before = model(graph % (", int64[1] i", other, body))
    given = {"i": [0]} if ok else None
    assert compare(before, model(graph % ("", other, "y = Reshape(a, k)")), given).ok == ok


@pytest.mark.parametrize(("trips", "wrong"), [("two", False), ("n", True)])
def test_a_loop_that_surely_runs_limits_the_sizes(trips, wrong):
    graph = f"""(float[N] a, int64 n) => (float[%s] y) <int64 two = {{2}}, int64[1] s = {{4}}> {{
        y = Loop({trips}, , a) <body = b (int64 i, bool go, float[?] v) => (bool on, float[?] u)
            {{ on = Identity(go) u = Reshape(v, s) }}> }}"""
    problems, _ = interface_difference(model(graph % "?"), model(graph % 4))
    assert bool(problems) == wrong


def test_two_axes_that_got_one_name_are_blamed_before_an_inner_value():
    graph = "(float[N] a, float[%s] b) => (float[?] y) <float[N] t> { t = Neg(a) y = Add(t, b) }"
    given = {"a": [1, 2], "b": [3]}
    (result,) = compare(model(graph % "?"), model(graph % "N"), inputs=given).results
    assert result.verdict == "differs" and "both named 'N'" in result.message
