"""Long chains need no recursion, hard pairs end, and mapped weights stay in their file."""

import tracemalloc

import numpy as np
import onnx
from onnx import helper

from onnx_assay import models
from onnx_assay.proof import lower, lowering, prove, structural_difference
from tests.proof.support import model, proof


def wrapped(nodes, initializers=(), kind=onnx.TensorProto.FLOAT):
    ends = [
        [helper.make_tensor_value_info(x, kind, ["N", 1024])] for x in ("v0", nodes[-1].output[0])
    ]
    graph = helper.make_graph(nodes, "g", *ends, initializers)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)])


def chain(operators):
    nodes = [helper.make_node(op, [f"v{i}"], [f"v{i + 1}"]) for i, op in enumerate(operators)]
    return models.read(wrapped(nodes))


def test_a_long_chain_needs_no_recursion():
    operators = ["Sin", "Transpose", "Neg", "Transpose"] * 1000
    before = chain(operators)
    assert prove(before, chain([*operators[:-1], "Transpose"])).proved
    assert [x.text for x in prove(before, chain(["Cos", *operators[1:]])).diff] == [
        "Sin 'v1' became Cos 'v1'"
    ]
    assert structural_difference(lower(before), lower(before)) is None


def test_sizes_that_grow_without_end_are_given_up():
    steps = " ".join(f"p{i} = Mul(s{i}, s{i}) s{i + 1} = Mod(p{i}, m)" for i in range(60))
    body = f"s0 = Shape(x) {steps} y = Identity(s60)"
    assert proof("(float[N] x) => (int64[1] y) <int64 m = {1009}>", body, body).proved


def test_a_proof_ends_at_its_budget(monkeypatch):
    monkeypatch.setattr(lowering, "_LEAST_STEPS", 0)
    monkeypatch.setattr(lowering, "_STEPS_A_NODE", 1)
    source = model("(float[N] x) => (float[N] y) { y = Softmax(x) }")
    assert prove(source, source).reason == "the proof was given up after 2 steps"


def test_mapped_weights_are_not_copied_or_widened_together(tmp_path):
    count, weights = 32, np.ones((1024, 1024), np.float16)

    def saved(name, transposed):
        nodes, tensors = [], []
        for i in range(count):
            weights[0, 1] = i
            tensors.append(
                onnx.numpy_helper.from_array(weights.T if transposed else weights, f"w{i}")
            )
            inputs = [f"v{i}", f"w{i}"]
            nodes.append(helper.make_node("Gemm", inputs, [f"v{i + 1}"], transB=int(transposed)))
        proto = wrapped(nodes, tensors, onnx.TensorProto.FLOAT16)
        onnx.save(proto, tmp_path / name, save_as_external_data=True, location=f"{name}.data")
        return models.load(tmp_path / name)

    before, after = saved("a.onnx", False), saved("b.onnx", True)
    tracemalloc.start()
    try:
        assert prove(before, after).proved
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 2 * weights.nbytes
