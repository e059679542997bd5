"""Real optimisations are proved, and defects planted in real models are not."""

import random

import numpy as np
import onnx
import pytest

from benchmarks.real_models import fetch
from onnx_assay import models
from onnx_assay.proof import prove
from onnx_assay.subjects import resolve
from tests.known_cases import needs

pytestmark = pytest.mark.real_models

SWAPS = {"Add": "Sub", "Sub": "Add", "Mul": "Div", "Div": "Mul", "Relu": "Abs", "Erf": "Tanh"}
SWAPS |= {"Sigmoid": "Tanh", "Tanh": "Sigmoid", "Sqrt": "Abs", "ReduceMean": "ReduceMax"}


def plant(proto, node):
    """Change the node, and tell whether there was a way to."""
    stored = {tensor.name: tensor for tensor in proto.graph.initializer}
    stored |= {x.output[0]: x.attribute[0].t for x in proto.graph.node if x.op_type == "Constant"}
    attributes = {attribute.name: attribute for attribute in node.attribute}
    if node.op_type in ("Conv", "MatMul", "Gemm") and node.input[1] in stored:
        weights = onnx.numpy_helper.to_array(stored[node.input[1]]).copy()
        weights.flat[np.abs(weights).argmax()] *= 1.001
        proto.graph.initializer.append(onnx.numpy_helper.from_array(weights, "planted"))
        node.input[1] = "planted"
    elif node.op_type == "Softmax" and "axis" in attributes:
        attributes["axis"].i = 0
    elif name := next((name for name in ("epsilon", "alpha") if name in attributes), None):
        attributes[name].f += 0.01
    elif node.op_type in SWAPS and not any(is_neutral(stored.get(name)) for name in node.input):
        node.op_type = SWAPS[node.op_type]
    else:
        return False
    return True


def is_neutral(tensor):
    return tensor is not None and np.isin(onnx.numpy_helper.to_array(tensor), (0, 1)).all()


def planted(source, count, seed):
    """Mutants of a model, each with the outputs of its one changed node."""
    places = list(range(len(source.proto.graph.node)))
    random.Random(seed).shuffle(places)
    kinds = {*SWAPS, "Conv", "MatMul", "Gemm", "Softmax", "BatchNormalization", "HardSigmoid"}
    for place in (at for at in places if source.proto.graph.node[at].op_type in kinds):
        proto = source.whole()
        if count and plant(proto, proto.graph.node[place]):
            yield models.load(proto), list(proto.graph.node[place].output)
            count -= 1
        if not count:
            return


@pytest.mark.parametrize("name", ["magika", "ocr-classifier", "voice-opset15"])
def test_a_planted_defect_is_the_first_change(name):
    source = models.load(fetch(name))
    for mutant, outputs in planted(source, 9, seed=0):
        proof = prove(source, mutant)
        assert not proof.proved
        assert list(proof.diff[0].after[0].output) == outputs


@pytest.mark.parametrize(
    "tool", [pytest.param(tool, marks=needs(tool)) for tool in ("onnxslim", "onnxsim")]
)
def test_an_optimised_model_is_proved_until_a_defect_is_planted(tool):
    source = models.load(fetch("ocr-recogniser"))
    optimised = models.validate(resolve(tool).apply(source), source)
    assert prove(source, optimised).proved
    for mutant, outputs in planted(optimised, 3, seed=0):
        proof = prove(source, mutant)
        assert not proof.proved
        assert list(proof.diff[0].after[0].output) == outputs
