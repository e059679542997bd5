"""Observing a graph piece by piece gives what observing it whole does."""

import gc
import weakref

import numpy as np
import pytest

import onnx_assay as assay
from onnx_assay import models
from onnx_assay.inputs import probe
from onnx_assay.operators import plan_of
from onnx_assay.subjects import resolve, streaming

LAYERS = "  ".join(f"v{i + 1} = {'Sin' if i % 2 else 'Cos'}(v{i})" for i in range(40))
MODEL = f"""g (float[n,8] v0) => (float[n,8] early, float[n,8] y) {{
    early = Neg(v0)  {LAYERS}  list = SequenceConstruct(v3, v9)  late = Abs(v40)
    zero = Constant<value = int64 {{0}}>()  first = SequenceAt(list, zero)  y = Add(late, first)
}}"""
INPUTS = {"v0": np.linspace(-3, 3, 32, dtype=np.float32).reshape(4, 8)}


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(streaming, "_PIECE_BYTES", 256)


def streamed(model):
    return resolve("ort").observe(model, INPUTS, probe(plan_of(model), INPUTS).sizes)


@pytest.mark.parametrize("order", [list, lambda names: list(names)[::-1]])
def test_the_values_are_the_same_in_any_order_of_asking(order):
    model = models.load(MODEL)
    whole, stream = resolve("ort").observe(model, INPUTS), streamed(model)
    assert isinstance(stream, streaming.Stream) and set(stream) == set(whole)
    assert all(np.array_equal(stream[name], whole[name]) for name in order(stream))


def test_a_value_is_dropped_once_it_is_passed():
    stream = streamed(models.load(MODEL))
    early = weakref.ref(stream["v1"])
    assert early() is not None
    stream["v30"]
    gc.collect()
    assert early() is None


def test_a_check_judges_every_inner_value():
    (result,) = assay.check(MODEL, inputs=INPUTS).results
    assert result.verdict == "same" and not result.warnings
