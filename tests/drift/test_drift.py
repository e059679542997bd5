"""Drift is measured, the layer that causes it ranks first, and the advice works for real."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper, parser
from onnxruntime import quantization
from onnxruntime.transformers.float16 import convert_float_to_float16
from onnxruntime.transformers.onnx_model import OnnxModel

import onnx_assay as assay
from benchmarks.real_models import fetch
from onnx_assay.checks import Report

X = {"x": np.random.default_rng(1).standard_normal((64, 32)).astype(np.float32)}


def network(gains=(1, 1, 1, 1, 1), change=lambda index, weights: weights):
    """Five dense layers, `dense0` to `dense4`, each with a bias, and all but one with a Tanh."""
    lines, last, rng = [], "x", np.random.default_rng(0)
    for i in range(5):
        out = "y" if i == 4 else f"h{i}"
        activation = "Identity" if gains[i] != 1 else "Tanh"
        lines += [
            f"[dense{i}] m{i} = MatMul({last}, w{i})",
            f"[bias{i}] a{i} = Add(m{i}, b{i})",
            f"[act{i}] {out} = {activation}(a{i})",
        ]
        last = out
    header = '<ir_version: 10, opset_import: ["": 18]> g (float[N,32] x) => (float[N,32] y)'
    model = parser.parse_model(f"{header} {{ {' '.join(lines)} }}")
    for i, gain in enumerate(gains):
        weights = change(i, rng.standard_normal((32, 32)) / 32**0.5 * gain)
        for name, value in ((f"w{i}", weights), (f"b{i}", rng.standard_normal(32) / 10)):
            model.graph.initializer.append(numpy_helper.from_array(np.float32(value), name))
    return model


def copy(model):
    return onnx.ModelProto.FromString(model.SerializeToString())


def halved(model, **options):
    return convert_float_to_float16(copy(model), **{"keep_io_types": True, **options})


def compared(before, after, inputs=X, **options):
    (result,) = assay.compare(before, after, inputs, diagnose=False, **options).results
    return result


def snr_on_the_runtime(before, after, inputs=X):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    a, b = (
        onnxruntime.InferenceSession(m.SerializeToString(), options).run(None, inputs)[0]
        for m in (before, after)
    )
    a, b = a.astype(float), b.astype(float)
    cosine = (a * b).sum() / np.sqrt((a * a).sum() * (b * b).sum())
    return 10 * np.log10((a * a).sum() / ((a - b) ** 2).sum()), cosine


class Calibration(quantization.CalibrationDataReader):
    def __init__(self):
        self._sets = iter([X])

    def get_next(self):
        return next(self._sets, None)


def quantised(model, folder, how, **options):
    onnx.save(model, folder / "float.onnx")
    paths = folder / "float.onnx", folder / "small.onnx"
    if how == "dynamic":  # Signed weights saturate in some processors' kernels.
        quantization.quantize_dynamic(*paths, weight_type=quantization.QuantType.QUInt8, **options)
    else:
        quantization.quantize_static(*paths, Calibration(), **options)
    return onnx.load(paths[1])


@pytest.mark.parametrize("keep_io_types", [True, False])
def test_a_sound_float16_model_is_the_same_and_has_its_figures(keep_io_types):
    result = compared(network(), halved(network(), keep_io_types=keep_io_types))
    (output,) = result.drift.outputs
    assert (result.verdict, result.drift.kind) == ("same", "float16")
    assert 55 < output.snr < 75 and output.cosine > 0.9999 and output.top1 > 0.9
    assert sum(layer.share for layer in result.drift.layers) == pytest.approx(1)


def test_the_threshold_decides_and_generated_inputs_are_warned_of():
    before, after = network(), halved(network())
    assert compared(before, after, min_snr=40).verdict == "same"
    assert compared(before, after, min_snr=90).verdict == "differs"
    assert any("generated" in text for text in compared(before, after, None).warnings)


def test_a_planted_overflow_ranks_first_and_the_advice_cures_it():
    before = network(gains=(1, 5e4, 2e-5, 1, 1))
    result = compared(before, halved(before), min_snr=40)
    assert (result.verdict, result.symptom) == ("differs", "overflow")
    assert result.drift.layers[0].nodes == ("MatMul 'dense1'",)
    assert (result.drift.hazards[0].kind, result.drift.hazards[0].node) == (
        "overflow",
        "MatMul 'dense1'",
    )
    assert result.drift.advice.code.startswith("OnnxModel(model).")
    assert len(result.drift.advice.nodes) <= 4
    cured = OnnxModel(copy(before))
    cured.convert_float_to_float16(node_block_list=list(result.drift.advice.nodes))
    assert compared(before, cured.model, min_snr=40).verdict == "same"
    assert snr_on_the_runtime(before, cured.model)[0] > 40


def test_weights_that_underflow_are_named_and_the_plain_converter_cures_them():
    before = network(gains=(1, 1e3, 1e-6, 1e3, 1))
    result = compared(before, halved(before), min_snr=45)
    assert result.verdict == "differs" and result.drift.advice.nodes[0] == "dense2"
    assert ("underflow", "MatMul 'dense2'") in [(x.kind, x.node) for x in result.drift.hazards]
    cured = halved(before, node_block_list=list(result.drift.advice.nodes))
    assert compared(before, cured, min_snr=45).verdict == "same"


def with_outlier(index, weights):
    if index == 2:
        weights[0, 0] = 30
    return weights


@pytest.mark.parametrize("how", ["dynamic", "static"])
def test_quantisation_is_no_defect_until_a_threshold_says_so(how, tmp_path):
    before = network(change=with_outlier)
    after = quantised(before, tmp_path, how)
    result = compared(before, after)
    assert result.verdict == "inconclusive" and result.drift.kind == "quantised"
    assert result.drift.snr == pytest.approx(snr_on_the_runtime(before, after)[0], abs=0.1)

    threshold = result.drift.snr + 8
    failed = compared(before, after, min_snr=threshold)
    assert failed.verdict == "differs" and "dense2" in failed.drift.advice.nodes
    assert len(failed.drift.advice.nodes) <= 3
    cured = quantised(before, tmp_path, how, nodes_to_exclude=list(failed.drift.advice.nodes))
    assert snr_on_the_runtime(before, cured)[0] >= threshold


@pytest.mark.parametrize(
    ("scale", "factor"), [("m1_scale", 0.2), ("m1_scale", 20), ("w1_scale", 1.3)]
)
def test_a_planted_bad_scale_ranks_first(scale, factor, tmp_path):
    after = quantised(network(), tmp_path, "static")
    (tensor,) = (tensor for tensor in after.graph.initializer if tensor.name == scale)
    tensor.CopyFrom(
        numpy_helper.from_array(numpy_helper.to_array(tensor) * np.float32(factor), scale)
    )
    drift = compared(network(), after).drift
    assert drift.layers[0].nodes == ("MatMul 'dense1'",) and drift.layers[0].share > 0.5
    assert (("clipping", "MatMul 'dense1'") in [(x.kind, x.node) for x in drift.hazards]) == (
        factor < 1
    )


def test_apply_writes_a_quantised_model_only_if_it_reaches_the_threshold(tmp_path):
    def quantise(model):
        return quantised(model, tmp_path, "dynamic")

    target = tmp_path / "out.onnx"
    assert not assay.apply(network(), quantise, target, X, min_snr=60).ok and not target.exists()
    assert assay.apply(network(), quantise, target, X, min_snr=20).ok and target.exists()


def test_two_quantised_models_are_compared_as_any_others(tmp_path):
    model = quantised(network(), tmp_path, "static")
    result = compared(model, model)
    assert (result.verdict, result.drift) == ("proved", None)


def test_a_drift_survives_being_stored(tmp_path):
    before = network(gains=(1, 5e4, 2e-5, 1, 1))
    report = assay.compare(before, halved(before), X, min_snr=40, diagnose=False)
    report.save(tmp_path / "report.json")
    assert Report.load(tmp_path / "report.json").results[0].drift == report.results[0].drift


@pytest.mark.real_models
def test_the_figures_for_minilm_match_onnx_runtime():
    before, after = (onnx.load(fetch(name)) for name in ("minilm", "minilm-int8"))
    ids = np.random.default_rng(0).integers(1000, 20000, (2, 24))
    inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
    (output,) = compared(before, after, inputs).drift.outputs
    snr, cosine = snr_on_the_runtime(before, after, inputs)
    # A rounding that falls the other way in one layer changes the noise, and hardly its size.
    assert output.snr == pytest.approx(snr, abs=0.5)
    assert output.cosine == pytest.approx(cosine, abs=2e-3)
