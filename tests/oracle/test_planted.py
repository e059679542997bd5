"""An allowance that is too wide passes everything in silence. These would tell."""

import os
from functools import cache

import numpy as np
import pytest
from onnx import numpy_helper

import onnx_assay as assay
from benchmarks.real_models import fetch
from onnx_assay import models
from tests.oracle.planted import DEFECTS, Faulty

pytestmark = pytest.mark.real_models
# `compare` judges with the same oracle as `check`, so by default it gets one defect in three.
COMPARED = [
    defect
    for place, defect in enumerate(DEFECTS)
    if place % 3 == 0 or "ONNX_ASSAY_EVERY_DEFECT" in os.environ
]


def each(defects):
    return pytest.mark.parametrize("defect", defects, ids=lambda d: f"{d.model}: {d.what}")


@cache
def real(name):
    return models.load(fetch(name))


@each(DEFECTS)
def test_a_defect_in_a_runtime_is_caught_at_its_node(defect):
    source = real(defect.model)
    changed, node = defect.plant(source.proto)
    (result,) = assay.check(source, [Faulty(changed)], diagnose=False).results
    assert result.verdict == "differs"
    assert result.first.name in node.output


@each(COMPARED)
def test_a_defect_in_a_second_model_differs_at_its_node(defect):
    source = real(defect.model)
    changed, node = defect.plant(source.proto)
    (result,) = assay.compare(source, changed, diagnose=False).results
    assert result.verdict == "differs"
    assert node.output[0] in [output for found in result.nodes for output in found.outputs]


@pytest.mark.parametrize("name", ["ocr-detector", "voice"])
def test_outputs_replaced_by_zeros_are_caught(name):
    runtime = Faulty(real(name).proto, np.zeros_like)
    (result,) = assay.check(real(name), [runtime], diagnose=False).results
    assert (result.verdict, result.output.seen) == ("differs", "0")


@pytest.mark.parametrize("name", ["minilm", "ocr-classifier", "ocr-detector", "voice"])
def test_the_runtime_with_no_defect_passes(name):
    (result,) = assay.check(real(name), trials=3).results
    assert result.verdict == "same"
    assert result.resolution < 1e-3


@pytest.mark.parametrize(
    ("layer", "operand", "place"),
    [
        (3, 2, 108),  # Its channel is off on usual inputs, and saturation damps it on huge ones.
        (1, 1, (42, 18, 0)),  # On the shortest input, this tap sees only padding.
    ],
)
def test_a_weight_that_the_usual_inputs_miss_is_not_harmless(layer, operand, place):
    source = real("voice")
    changed = source.whole()
    graphs = list(models.graphs.all_graphs(changed.graph))
    nodes = (node for graph in graphs for node in graph.node)
    conv = next(x for x in nodes if x.name == f"16k//encoder/encoder.{layer}/reparam_conv/Conv")
    stored = {t.name: t for graph in graphs for t in graph.initializer}
    stored |= {
        n.output[0]: n.attribute[0].t for g in graphs for n in g.node if n.op_type == "Constant"
    }
    weights = numpy_helper.to_array(tensor := stored[conv.input[operand]]).copy()
    weights[place] *= -1
    tensor.CopyFrom(numpy_helper.from_array(weights, tensor.name))
    assert not assay.compare(source, changed, diagnose=False).ok
