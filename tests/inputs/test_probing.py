"""Trying an input is cheap, however large the tensors that it leads to."""

import numpy as np

from onnx_assay import models
from onnx_assay.core.errors import LimitError
from onnx_assay.inputs.probing import probe
from onnx_assay.operators import plan_of

LOOKUP = """g (float[N,512] x, int64[200] ids) => (float[] y) {
    q, scale, zero = DynamicQuantizeLinear(x)
    table = DequantizeLinear(q, scale, zero)
    y = Gather(table, ids) }"""


def tried(last_id, **options):
    inputs = {"x": np.ones((300, 512), np.float32), "ids": np.full(200, last_id)}
    return probe(plan_of(models.load(LOOKUP)), inputs, **options)


def test_a_sketch_checks_indices_into_a_table_that_it_left_blank():
    assert tried(299, sketch=True).error is None
    assert tried(300, sketch=True).error.violation.size == 300


def test_a_walk_ends_once_it_has_done_the_work_allowed():
    work = tried(0).work
    assert tried(0, most=work).error is None
    cut = tried(0, most=work // 10)
    assert isinstance(cut.error, LimitError) and cut.work < work // 2
