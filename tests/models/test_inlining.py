"""Every way of calling a function means the same before and after it is inlined."""

import numpy as np
import onnx
import pytest

import onnx_assay as assay
from onnx_assay import models
from onnx_assay.core.errors import LimitError, ModelError
from onnx_assay.subjects import resolve

IMPORTS = '"" : 18, "my" : 1'


def function(text, imports=IMPORTS, overload=""):
    return f'<domain: "my", overload: "{overload}", opset_import: [{imports}]> {text}\n'


def model(body, *functions, imports=IMPORTS):
    header = f"<ir_version: 10, opset_import: [{imports}]>"
    return f"{header} main (float[3] x) => (float[3] y) {{ {body} }}\n{''.join(functions)}"


def branching(then, otherwise, before=""):
    return function(f"""g (c, a) => (b) {{ {before} b = If(c) <
        then_branch = yes () => (float[3] r) {{ {then} }},
        else_branch = no () => (float[3] r) {{ {otherwise} }}> }}""")


F = function("f (a) => (b) { two = Constant<value_float=2.0>() b = Mul(a, two) }")
TRIPLE = function("triple (a) => (b) { b = Sum(a, a, a) }")
SCALE = function("""scale <k: float = 5.0> (a) => (b) {
    c = Constant<value_float: float=@k>()  b = Mul(a, c)
}""")
CLAMP = function("clamp (a, low, high) => (b) { b = Clip(a, low, high) }")
PAIR = function("pair (a) => (first, second) { first = Neg(a) second = Mul(first, a) }")
TWO = "two = Constant<value_float=2.0>()"
BOTH_BRANCHES = """
    no = Constant<value = bool {0}>()  yes = Constant<value = bool {1}>()
    t = my.g(no, x)  y = my.g(yes, t)"""
LOOP = function("""g (a) => (b) {
    n = Constant<value_int=2>()  go = Constant<value = bool {1}>()  t = Add(a, a)
    b = Loop(n, go, a) <body = step (int64 i, bool on, float[3] x) => (bool still, float[3] y) {
        still = Identity(on)  y = Sum(x, a, t)
    }>
}""")
SCAN = function("""g (a) => (b) {
    t = ReduceSum<keepdims=0>(a)
    b = Scan(a) <num_scan_inputs=1, body = step (float x) => (float y) {
        top = ReduceMax<keepdims=0>(a)  y = Sum(x, t, top)
    }>
}""")
OLD = '"" : 11'

SCENARIOS = {
    "one call": (model("y = my.f(x)", F), [2, 4, 6]),
    "two calls": (model("t = my.f(x) y = my.f(t)", F), [4, 8, 12]),
    "a nested call": (
        model(
            "y = my.g(x)",
            F,
            function("g (a) => (b) { t = my.f(a) k = Constant<value_float=1.0>() b = Add(t, k) }"),
        ),
        [3, 5, 7],
    ),
    "the caller has the function's names": (
        model("two = Neg(x) b = my.f(two) f_two = my.f(b) a = Abs(f_two) y = Add(a, two)", F),
        [3, 6, 9],
    ),
    "branches read the parameter": (
        model(BOTH_BRANCHES, branching("r = Add(a, a)", "r = Sum(a, a, a)")),
        [6, 12, 18],
    ),
    "branches read a temporary": (
        model(BOTH_BRANCHES, branching("r = Add(t, t)", "r = Sum(t, t, t)", "t = Abs(a)")),
        [6, 12, 18],
    ),
    "branches call a function": (
        model(BOTH_BRANCHES, F, TRIPLE, branching("r = my.f(a)", "r = my.triple(a)")),
        [6, 12, 18],
    ),
    "a call in a branch of the main graph": (
        model(
            """c = Constant<value = bool {0}>() y = If(c) <
            then_branch = yes () => (float[3] r) { r = my.f(x) },
            else_branch = no () => (float[3] r) { r = my.triple(x) }>""",
            F,
            TRIPLE,
        ),
        [3, 6, 9],
    ),
    "a loop reads the parameter and a temporary": (
        model("t = my.g(x) y = my.g(t)", LOOP),
        [49, 98, 147],
    ),
    "a scan reads the parameter and a temporary": (
        model("t = my.g(x) y = my.g(t)", SCAN),
        [55, 56, 57],
    ),
    "an attribute and its default": (
        model("t = my.scale<k=2.0>(x) y = my.scale(t)", SCALE),
        [10, 20, 30],
    ),
    "an attribute passed on, or left to the inner default": (
        model(
            "t = my.g<j=3.0>(x) y = my.g(t)",
            SCALE,
            function("g <j> (a) => (b) { b = my.scale<k: float=@j>(a) }"),
        ),
        [15, 30, 45],
    ),
    "an attribute left to the operator's default": (
        model(
            "t = Neg(x) y = my.g(t)",
            function("g <k> (a) => (b) { b = LeakyRelu<alpha: float=@k>(a) }"),
        ),
        [-0.01, -0.02, -0.03],
    ),
    "an attribute used in a branch": (
        model(
            "c = Constant<value = bool {1}>() y = my.g<k=7.0>(c, x)",
            branching("k = Constant<value_float: float=@k>() r = Mul(a, k)", "r = Neg(a)").replace(
                "g (c, a)", "g <k> (c, a)"
            ),
        ),
        [7, 14, 21],
    ),
    "overloads": (
        model(
            "t = my.f:minus(x) y = my.f(t)",
            F,
            function("f (a) => (b) { b = Neg(a) }", overload="minus"),
        ),
        [-2, -4, -6],
    ),
    "an input omitted in the middle": (
        model(f'{TWO} y = my.clamp(x, "", two)', CLAMP),
        [1, 2, 2],
    ),
    "an input omitted at the end": (model(f"{TWO} y = my.clamp(x, two)", CLAMP), [2, 2, 3]),
    "an omitted output that the function reads": (
        model('"", y = my.pair(x)', PAIR),
        [-1, -4, -9],
    ),
    "an output omitted at the end": (model("y = my.pair(x)", PAIR), [-1, -2, -3]),
    "an output that is also an input": (
        model("same, t = my.g(x) y = Mul(same, t)", function("g (a) => (a, b) { b = Neg(a) }")),
        [-1, -4, -9],
    ),
    "an older opset with axes as an attribute": (
        model(
            "y = my.g(x)",
            function(
                "g (a) => (b) { u = Unsqueeze<axes=[1]>(a) s = Add(u, a) "
                "b = ReduceSum<axes=[1], keepdims=0>(s) }",
                OLD,
            ),
        ),
        [9, 12, 15],
    ),
    "an older opset whose Softmax takes the trailing axes": (
        model(
            "y = my.g(x)",
            function(
                "g (a) => (b) { z = Sub(a, a) u = Unsqueeze<axes=[0, 2]>(z) "
                "s = Softmax<axis=0>(u) b = Squeeze<axes=[0, 2]>(s) }",
                OLD,
            ),
        ),
        [1 / 3] * 3,
    ),
    "a newer opset": (
        model(
            "y = my.g(x)",
            function(
                "g (a) => (b) { axes = Constant<value_ints=[0]>() top = ReduceMax(a, axes) "
                "b = Sub(top, a) }"
            ),
            imports='"" : 13, "my" : 1',
        ),
        [2, 1, 0],
    ),
    "an import that only the function has": (
        model(
            "y = my.g(x)",
            function(
                "g (a) => (b) { b = ai.onnx.ml.Binarizer<threshold=1.5>(a) }", '"ai.onnx.ml" : 1'
            ),
        ),
        [0, 1, 1],
    ),
    "a model that does not import the standard": (
        model("y = my.f(x)", F, imports='"my" : 1'),
        [2, 4, 6],
    ),
}
INPUTS = {"x": np.array([1, 2, 3], np.float32)}
each_scenario = pytest.mark.parametrize(("text", "expected"), SCENARIOS.values(), ids=SCENARIOS)


@each_scenario
def test_on_the_oracle(text, expected):
    for source in (text, assay.inline(text)):
        assert assay.evaluate(source, INPUTS)["y"].tolist() == pytest.approx(expected)


@each_scenario
def test_on_onnx_runtime(text, expected):
    inlined = assay.inline(text)
    assert not inlined.functions
    onnx.checker.check_model(inlined, full_check=True)
    outputs = resolve("ort:none").run(models.load(inlined), INPUTS)
    assert outputs["y"].tolist() == pytest.approx(expected)


def test_an_empty_name_stays_empty():
    inlined = assay.inline(SCENARIOS["an input omitted in the middle"][0])
    assert list(inlined.graph.node[-1].input) == ["x", "", "two"]


def test_the_source_is_not_changed():
    proto = onnx.parser.parse_model(SCENARIOS["branches call a function"][0])
    before = proto.SerializeToString()
    assay.inline(proto)
    assert proto.SerializeToString() == before


def test_an_inlined_node_is_named_by_its_calls():
    inlined = models.inline_functions(models.load(SCENARIOS["a nested call"][0]))
    assert models.node_label(inlined.proto.graph.node[1]) == "Mul 'b' in f 't' in g 'y'"


def test_a_change_of_opset_with_no_plain_equivalent_is_evaluated_but_not_written():
    newer = function("g (a) => (b) { b = Mish(a) }")
    text = model("y = my.g(x)", newer, imports='"" : 13, "my" : 1')
    assert assay.evaluate(text, INPUTS)["y"][0] == pytest.approx(0.8650984)
    with pytest.raises(ModelError, match="Give the function and the model the same opset"):
        assay.inline(text)


@pytest.mark.parametrize(
    ("functions", "circle"),
    [
        ([function("g (a) => (b) { b = my.g(a) }")], "g calls g"),
        (
            [function("g (a) => (b) { b = my.h(a) }"), function("h (a) => (b) { b = my.g(a) }")],
            "g calls h calls g",
        ),
        ([branching("r = my.g(c, a)", "r = Neg(a)")], "g calls g"),
    ],
)
def test_recursion_is_refused(functions, circle):
    with pytest.raises(ModelError, match=f"may not be recursive: {circle}"):
        assay.inline(model("y = my.g(x)", *functions))


def doubling_tower(height):
    levels = [
        function(f"f{level + 1} (a) => (b) {{ t = my.f{level}(a) b = my.f{level}(t) }}")
        for level in range(height)
    ]
    return model(f"y = my.f{height}(x)", function("f0 (a) => (b) { b = Neg(a) }"), *levels)


def test_exponential_nesting_is_refused_without_being_made():
    with pytest.raises(LimitError, match=f"would make {2**50} nodes.*nodes=1000000"):
        assay.inline(doubling_tower(50))


def test_the_limit_on_nodes_can_be_moved():
    with assay.limits(nodes=8):
        assert len(assay.inline(doubling_tower(3)).graph.node) == 8
        with pytest.raises(LimitError):
            assay.inline(doubling_tower(4))
