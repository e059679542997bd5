import tracemalloc

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import onnx_assay as assay
from onnx_assay import models
from onnx_assay.diagnosis import diagnose
from onnx_assay.inputs import Trial
from onnx_assay.subjects import resolve
from onnx_assay.trials import examine
from tests.diagnosis import faulty
from tests.diagnosis.helpers import X, buried, chain, finding, operators_of, parsed
from tests.known_cases import needs

KINDS = pytest.mark.parametrize("subject", [faulty.optimiser, faulty.runtime, faulty.observed])


def diagnosis_of(model, subject, inputs=X, **options):
    return diagnose(examine(models.load(model), resolve(subject), [Trial(inputs)]), **options)


@KINDS
@pytest.mark.parametrize("operators", [("Abs", "Neg"), ("Floor", "Ceil"), ("Atan",)])
def test_only_the_guilty_nodes_are_left(subject, operators):
    found = diagnosis_of(buried(*operators), subject)
    smallest = found.smallest
    assert [site.name for site in found.nodes] == ["n11", "n12"][: len(operators)]
    assert operators_of(smallest.model.proto.graph.node) == list(operators)
    onnx.checker.check_model(smallest.model.proto, full_check=True)
    assert [value.size for value in smallest.inputs.values()] == [1]
    assert examine(smallest.model, resolve(subject), [Trial(smallest.inputs)]).is_defect
    assert smallest.right_outputs() == assay.evaluate(smallest.model, smallest.inputs)


@KINDS
def test_nodes_are_found_in_a_function_in_a_branch_in_a_loop(subject):
    model = parsed("""
        g (float[2,3] x) => (float[2,3] y) <int64 n = {3}, bool yes = {1}> {
            s = Sinh(x)
            [turns] l = Loop(n, yes, s) <body = b (int64 i, bool c, float[2,3] v)
                                                => (bool d, float[2,3] w) {
                d = Identity(c)
                u = Softsign(v)
                [choice] w = If(c) <
                    then_branch = t () => (float[2,3] p) { [call] p = own.F(u) },
                    else_branch = e () => (float[2,3] q) { q = Neg(u) }>
            }>
            y = Softsign(l)
        }
        <domain: "own", opset_import: ["" : 18]>
        F (a) => (z) { b = Sinh(a)  [first] c = Abs(b)  [second] d = Neg(c)  z = Softsign(d) }
    """)
    within = ("Loop 'turns'", "If 'choice'", "F 'call'")
    nodes = finding(model, subject).nodes
    assert [(n.name, n.inputs, n.outputs, n.within) for n in nodes] == [
        ("first", ("b",), ("c",), within),
        ("second", ("c",), ("d",), within),
    ]


def test_shrinking_does_not_drift_to_another_error():
    def fussy(model):
        if len(model.graph.node) < 4:
            raise RuntimeError("too few nodes")
        return faulty.optimiser(model)

    smallest = diagnosis_of(buried("Floor", "Ceil"), fussy).smallest
    assert len(smallest.model.proto.graph.node) == 4
    assert "cannot fuse" in smallest.outcome.message


def test_shrinking_does_not_drift_to_the_defect_of_another_pass():
    class Small(faulty.Optimiser):
        def __call__(self, model):
            if "tidy" in self.passes and len(model.graph.node) == 1:
                model.graph.node[0].op_type = "Cosh"
            return super().__call__(model)

    found = diagnosis_of(chain("Abs", "Neg"), Small())
    assert (operators_of(found.nodes), found.cure.passes) == (["Abs", "Neg"], ("abs_neg",))


def test_a_cut_is_fed_the_real_values_and_keeps_constants_constant():
    class Overflowing:
        def run(self, model, inputs):
            outputs = faulty.runtime.run(model, inputs)
            for node in model.graph.node:
                if node.op_type == "Mul" and node.input[1] not in inputs:
                    outputs[node.output[0]] = np.minimum(outputs[node.output[0]], 1e6)
            return outputs

    model = parsed("""g (float[2,3] x) => (float[2,3] y) <float k = {5000000}, float m = {9}> {
        r = Sqrt(m)  big = Add(k, k)  shifted = Add(x, big)  y = Mul(shifted, r) }""")
    smallest = diagnosis_of(model, Overflowing()).smallest
    graph = smallest.model.proto.graph
    assert operators_of(graph.node) == ["Mul"]
    assert [numpy_helper.to_array(tensor) for tensor in graph.initializer] == [3]
    assert smallest.inputs == {"shifted": 1e7}


def test_a_constant_node_is_named_only_if_the_defect_needs_it():
    def misread(model):
        for attribute in (a for node in model.graph.node for a in node.attribute):
            attribute.floats[:] = attribute.floats[::-1]
        return model

    model = parsed("""g (float[2,3] x) => (float[2,3] y) {
        k = Constant<value_float = 2.0>()  m = Constant<value_floats = [1.0, 2.0, 3.0]>()
        y = Sum(x, k, m) }""")
    assert [node.outputs for node in finding(model, misread).nodes] == [("m",), ("y",)]


def test_a_size_stays_dynamic_where_the_defect_needs_that():
    def only_if_dynamic(model):
        dims = model.graph.input[0].type.tensor_type.shape.dim
        return faulty.optimiser(model) if dims[0].dim_param else model

    model = chain(*["Softsign"] * 10, "Abs", "Neg", "Sinh", shape="N,3")
    graph = diagnosis_of(model, only_if_dynamic).smallest.model.proto.graph
    assert operators_of(graph.node) == ["Abs", "Neg"]
    assert graph.input[0].type.tensor_type.shape.dim[0].dim_param == "N"


def test_a_wrong_value_is_followed_back_to_the_wrong_shape_behind_it():
    class Ceiling:
        def run(self, model, inputs):
            for node in model.graph.node:
                if node.op_type == "MaxPool":
                    node.attribute.append(onnx.helper.make_attribute("ceil_mode", 1))
            return faulty.runtime.run(model, inputs)

    model = parsed("""g (float[1,2,3] x) => (float y) {
        p = MaxPool<kernel_shape = [2], strides = [2]>(x)  y = ReduceSum<keepdims = 0>(p) }""")
    result = finding(model, Ceiling(), {"x": X["x"][None]})
    assert (result.symptom, operators_of(result.nodes)) == ("value", ["MaxPool"])


def test_a_spent_budget_is_reported_and_the_model_still_shows_the_defect():
    found = diagnosis_of(buried("Floor", "Ceil"), faulty.optimiser, steps=2)
    assert any("ran out of steps" in warning for warning in found.warnings)
    assert len(found.smallest.model.proto.graph.node) > 2
    assert examine(found.smallest.model, resolve(faulty.optimiser), []).is_defect


def test_the_model_is_not_changed_and_the_diagnosis_is_repeatable():
    model = buried("Abs", "Neg")
    before = model.SerializeToString()
    assert finding(model, faulty.runtime, None) == finding(model, faulty.runtime, None)
    assert model.SerializeToString() == before


@needs("ort")
def test_weights_of_over_two_gigabytes_stay_in_their_file(tmp_path):
    rows = 600_000
    model = parsed("""g (int64[2] ids, float[2,1024] x) => (float[2,1024] y) <float k = {0}> {
        e = Gather(table, ids)  s = Add(e, x)  c = Cast<to = 11>(s)  r = Relu(c)
        low = Cast<to = 11>(k)  d = Clip(r, low)  y = Cast<to = 1>(d) }""")
    table = model.graph.initializer.add(name="table", data_type=1, dims=[rows, 1024])
    table.data_location = onnx.TensorProto.EXTERNAL
    table.external_data.add(key="location", value="weights")
    with (tmp_path / "weights").open("wb") as file:
        file.truncate(rows * 1024 * 4)
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    inputs = {"ids": np.array([5, rows - 1]), "x": np.ones((2, 1024), np.float32)}
    tracemalloc.start()
    try:
        result = finding(tmp_path / "model.onnx", "ort:basic", inputs, repro=tmp_path / "out")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (operators_of(result.nodes), result.passes) == (["Relu", "Clip"], ("FuseReluClip",))
    assert peak < 2**27
    assert sum(file.stat().st_size for file in (tmp_path / "out").rglob("*")) < 2**20


def test_axes_of_one_name_keep_one_size():
    def dynamic_only(model):
        if all(x.type.tensor_type.shape.dim[0].dim_param for x in model.graph.input):
            for node in model.graph.node:
                node.op_type = "Sub" if node.op_type == "Add" else node.op_type
        return model

    model = parsed("g (float[N] a, float[N] b) => (float[?] y) { y = Add(a, b) }")
    inputs = {"a": np.ones(5, np.float32), "b": np.float32([0, 0, 3, 0, 0])}
    smallest = diagnosis_of(model, dynamic_only, inputs).smallest
    assert smallest.inputs["a"].shape == smallest.inputs["b"].shape
