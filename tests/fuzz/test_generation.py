"""Generated models are valid, varied, defined by the standard, and made again from their seeds."""

import hashlib
import os
import subprocess
import sys
from collections import Counter
from contextlib import suppress

import numpy as np
import onnx
import pytest

from onnx_assay import evaluate, models
from onnx_assay.core.dtypes import FLOAT32, INT32
from onnx_assay.core.errors import OptionError
from onnx_assay.fuzz import Generator
from onnx_assay.fuzz.findings import passes_checker
from onnx_assay.fuzz.generation import pieces_of, variation
from onnx_assay.fuzz.generation.bodies import add_function_body
from onnx_assay.fuzz.generation.draft import Draft
from onnx_assay.fuzz.generation.growing import grow
from onnx_assay.fuzz.generation.mutations import TURNS, mutate, repeat, retype, vary
from onnx_assay.fuzz.generation.patterns import PATTERNS
from onnx_assay.fuzz.generation.recipes import RECIPES
from onnx_assay.fuzz.generation.underspecified import has_underspecified_form
from onnx_assay.fuzz.generation.vetting import Rejected


@pytest.fixture(scope="module")
def sample():
    return list(map(Generator(), range(500)))


def test_models_pass_the_checker_and_mostly_have_finite_outputs(sample):
    assert sum(passes_checker(each.model) for each in sample) >= 0.99 * len(sample)
    finite = [_is_finite(evaluate(each.model, each.inputs).values()) for each in sample[:200]]
    assert sum(finite) >= 0.95 * len(finite)


def _is_finite(values):
    floats = [x for x in values if isinstance(x, np.ndarray) and x.dtype.kind == "f"]
    return all(np.isfinite(x).all() for x in floats)


def _features(each):
    graph = each.model.graph
    nodes = list(models.all_nodes(graph))
    reads = Counter(name for node in nodes for name in node.input if name)
    dims = [dim for value in graph.input for dim in value.type.tensor_type.shape.dim]
    yield from {node.op_type for node in nodes} & {"Constant", "If", "Loop", "Scan"}
    yield from (x.dtype.name for x in each.inputs.values())
    yield from (node.domain for node in nodes)
    facts = {
        "special": not _is_finite(each.inputs.values()),
        "wide": any(size > 32 for x in each.inputs.values() for size in x.shape),
        "old opset": each.model.opset_import[0].version < 11,
        "dynamic": any(dim.dim_param for dim in dims),
        "empty": any(not x.size for x in each.inputs.values()),
        "rank 0": any(not x.ndim for x in each.inputs.values()),
        "omitted input": any("" in node.input for node in nodes),
        "initializer": graph.initializer,
        "shared value": max(reads.values(), default=0) > 1,
        "several outputs": len(graph.output) > 1,
        "function": each.model.functions,
    }
    yield from (name for name, holds in facts.items() if holds)


def test_models_cover_the_forms_that_tools_get_wrong(sample):
    assert {feature for each in sample for feature in _features(each)} >= {
        *("Constant", "If", "Loop", "Scan", "old opset", "dynamic", "empty", "rank 0", "function"),
        *("omitted input", "initializer", "shared value", "several outputs"),
        *("float16", "float32", "float64", "int8", "uint8", "int32", "int64", "bool"),
        *("com.microsoft", "ai.onnx.ml", "special", "wide"),
    }
    assert len({name for each in sample for name in each.operators}) >= 150


def digest(seeds):
    made = [Generator()(seed) for seed in seeds]
    parts = [x.model.SerializeToString() + repr(x.inputs).encode() for x in made]
    return hashlib.sha256(b"".join(parts)).hexdigest()


def test_another_process_makes_the_same_models():
    code = "from tests.fuzz.test_generation import digest; print(digest(range(80)))"
    environment = {**os.environ, "PYTHONHASHSEED": "7"}
    there = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert there.strip() == digest(range(80)) != digest(range(1, 81))


@pytest.mark.parametrize("name", PATTERNS)
def test_a_pattern_is_often_valid_as_written(name):
    built = 0
    for seed in range(16):
        with suppress(Rejected):
            PATTERNS[name].add_to(Draft(seed, 18))
            built += 1
    assert built >= 4


@pytest.mark.parametrize("operator", RECIPES)
def test_a_recipe_gives_a_valid_node(operator):
    assert any(grow(Draft(seed, opset), operator) for seed in range(6) for opset in (24, 18, 9))


def test_a_function_body_stands_in_for_its_operator():
    bodies = []
    for seed in range(20):
        with suppress(Rejected):
            add_function_body(draft := Draft(seed, 18))
            bodies.append(len(draft.nodes))
    assert len(bodies) >= 5 and max(bodies) > 4


def test_a_mutation_changes_one_node_and_recomputes_the_rest():
    kinds = set()
    for seed in range(40):
        draft = Draft(seed, 13)
        x = draft.input((3, 3), FLOAT32, "normal")
        y = draft.node("Neg", draft.node("Softmax", draft.node("Sub", x, 2), axis=1))
        before = list(draft.nodes)
        if mutate(draft, 0):
            (changed,) = [new for old, new in zip(before, draft.nodes, strict=True) if old != new]
            kinds.add((changed.op_type, np.array_equal(draft[y.name].data, y.data)))
    assert {("Sub", False), ("Softmax", False)} <= kinds and len(kinds) > 4


@pytest.mark.parametrize(
    ("operator", "good", "bad"),
    [
        ("Div", [[1, 2]], [[1, 0]]),  # Left open.
        ("Add", [[1, 2]], [[1, 2, 3]]),  # Invalid.
        ("Mul", [[1, 2]], [[1, 2**30]]),  # Overflows.
        ("ScatterElements", [[0, 1], [5, 6]], [[0, 0], [5, 6]]),  # Left open.
        ("Pow", [[1, 2]], [[1, -2]]),  # Not settled.
        ("Clip", [1], [[1]]),  # Accepted by the rule, and not promised by the text.
    ],
)
def test_a_node_is_refused_unless_the_standard_defines_it(operator, good, bad):
    draft = Draft(0, 18)
    x = draft.constant([7, 8], INT32)
    draft.node(operator, x, *good)
    with pytest.raises(Rejected):
        draft.node(operator, x, *bad)
    assert len(draft.nodes) == 1


@pytest.mark.parametrize(
    ("opset", "node", "settled", "unsettled"),
    [
        (10, "Softmax <axis = %s> (x)", "2", "-1"),
        (12, "ReduceSum <axes = [0, %s]> (x)", "1", "-3"),
        (10, "Clip <min = 1.0, max = %s> (x)", "2.0", "0.0"),
        (8, "Upsample <scales = [1.0, 1.0, %s]> (x)", "2.0", "1.5"),
        (10, "Dropout <ratio = %s> (x)", "0.5", "1.0"),
        (10, 'Pad <mode = "edge", pads = [0, 0, 1, 0, 0, %s]> (x)', "1", "-1"),
        (12, 'MaxPool <auto_pad = "SAME_UPPER", kernel_shape = [%s], strides = [2]> (x)', "2", "1"),
        (
            12,
            "AveragePool <kernel_shape = [2], pads = [0, %s], count_include_pad = 1> (x)",
            "1",
            "2",
        ),
    ],
)
def test_forms_that_the_text_does_not_settle(opset, node, settled, unsettled):
    header = f'<ir_version: 8, opset_import: ["" : {opset}]>'
    text = f"{header} g (float[1,1,4] x) => (float[] y) {{ y = {node} }}"
    inputs = {"x": np.ones((1, 1, 4), np.float32)}
    assert not has_underspecified_form(models.load(text % settled), inputs)
    assert has_underspecified_form(models.load(text % unsettled), inputs)


@pytest.mark.parametrize("opset", [10, 21])
@pytest.mark.parametrize(("zero", "is_underspecified"), [("uint8", False), ("uint8[1]", True)])
def test_a_zero_point_must_have_the_rank_of_its_scale(opset, zero, is_underspecified):
    model = models.load(f"""<ir_version: 10, opset_import: ["" : {opset}]>
        g (uint8[2] x) => (float[2] y) <float s = {{2}}, {zero} z = {{1}}>
        {{ y = DequantizeLinear(x, s, z) }}""")
    assert has_underspecified_form(model, {"x": np.uint8([1, 2])}) is is_underspecified


@pytest.mark.parametrize(("scale", "is_underspecified"), [(2, False), (-2, False), (0, True)])
def test_a_scale_may_have_either_sign(scale, is_underspecified):
    model = models.load(f"""<ir_version: 10, opset_import: ["" : 21]>
        g (uint8[2] x) => (float[2] y) <float s = {{{scale}}}> {{ y = DequantizeLinear(x, s) }}""")
    assert has_underspecified_form(model, {"x": np.uint8([1, 2])}) is is_underspecified


def test_the_newest_opset_comes_only_if_it_is_asked_for(sample):
    newest = onnx.defs.onnx_opset_version()
    assert max(each.model.opset_import[0].version for each in sample) == newest - 1
    assert Generator(opset=newest)(0).model.opset_import[0].version == newest


def test_operators_and_opset_narrow_every_model():
    for each in map(Generator(("Pad", "TopK"), 11), range(40)):
        assert each.operators & {"Pad", "TopK"}
        assert each.model.opset_import[0].version == 11


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"operators": ("matmul",)}, "Did you mean MatMul"),
        ({"operators": ("Gelu",), "opset": 13}, "opset 13 has no operator 'Gelu'"),
        ({"operators": ("RandomNormal",)}, "no model with RandomNormal"),
        ({"operators": ("Scaler",)}, "Did you mean ai.onnx.ml.Scaler"),
        ({"opset": 3}, "opsets 7 to"),
    ],
)
def test_impossible_settings_are_refused(settings, words):
    with pytest.raises(OptionError, match=words):
        Generator(**settings)(0)


def test_pieces_of_a_users_model_come_back_small_and_without_its_weights():
    source = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["" : 17]> g (float[N,384] x) => (float[N,96] y) '
        "{ a = MatMul(x, w) b = Atan(a) y = Softsign(b) }"
    )
    weights = np.full((384, 96), 0.123, np.float32)
    source.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    generator = Generator(pieces=tuple(pieces_of(models.load(source))))
    assert sum(map(len, generator.pieces)) < 2000
    made = [each for each in map(generator, range(60)) if each.theme == "piece"]
    assert sum({"MatMul", "Atan"} <= each.operators for each in made) > 5
    assert max(each.model.ByteSize() for each in made) < 20_000


def test_an_operator_of_another_domain_can_be_asked_for():
    for each in map(Generator(("com.microsoft.Attention",)), range(5)):
        nodes = (
            node
            for body in (each.model.graph, *each.model.functions)
            for node in models.all_nodes(body)
        )
        assert ("com.microsoft", "Attention") in {(node.domain, node.op_type) for node in nodes}
        assert passes_checker(each.model)


def test_only_an_operator_that_defines_them_meets_nan_and_infinity():
    draft = Draft(0, 18)
    draft.has_edges = True
    x = draft.constant([1, np.inf], FLOAT32)
    assert np.isnan(draft.node("Sub", x, x).data[1])
    with pytest.raises(Rejected, match="does not say"):
        draft.node("Tanh", x)
    draft.has_edges = False
    with pytest.raises(Rejected, match="not finite"):
        draft.node("Sub", x, x)


def test_a_variation_is_valid_and_near_its_model(sample):
    pairs = [(each, Generator()(variation(each.seed, 5))) for each in sample[:60]]
    assert all(passes_checker(new.model) and new.theme == old.theme for old, new in pairs)
    assert sum(len(old.operators ^ new.operators) <= 2 for old, new in pairs) >= 55
    assert sum(old.model != new.model for old, new in pairs) >= 55


def test_a_draft_is_repeated_on_the_same_input_and_put_in_another_type():
    draft = Draft(1, 18)
    x = draft.input((3,), FLOAT32, "quarters")
    y = draft.node("Neg", draft.node("Abs", x))
    assert not retype(draft, FLOAT32)
    assert retype(draft, INT32) and draft[y.name].dtype is draft[x.name].dtype is INT32
    repeat(draft, 0)
    assert len(draft.nodes) == 4 and len({node.output[0] for node in draft.nodes}) == 4
    assert not {*draft.nodes[2].input, *draft.nodes[3].input} & {*draft.nodes[0].output, y.name}


def test_the_turns_of_a_variation_reach_every_common_type_and_a_repeat():
    dtypes, sizes = set(), set()
    for turn in range(TURNS // 2):
        draft = Draft(turn, 18)
        y = draft.node("Div", 1, draft.constant([0.25, -0.5], FLOAT32))
        vary(draft, turn)
        dtypes.add(draft[y.name].dtype.name)
        sizes.add(len(draft.nodes))
    assert dtypes == {"float16", "float32", "float64", "int32", "int64"} and sizes == {1, 2}


@pytest.mark.parametrize(("divisor", "overflows"), [(2, False), (-1, True)])
def test_shrinking_may_not_take_an_overflow_out_of_its_guard(divisor, overflows):
    model = models.load(
        '<ir_version: 8, opset_import: ["" : 18]> g () => (int32 y) '
        f"<int32 a = {{{-(2**31)}}}, int32 b = {{{divisor}}}> {{ y = Div(a, b) }}"
    )
    assert has_underspecified_form(model, {}) == overflows
