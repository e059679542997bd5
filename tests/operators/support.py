"""One-node models, and the two things that run them: the oracle and a plain ONNX Runtime."""

import warnings
from dataclasses import replace
from functools import cache

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

from onnx_assay import backend
from onnx_assay.evaluation import exact_outputs, feeds_of
from onnx_assay.models import Model
from onnx_assay.operators import Walk, plan_of
from onnx_assay.oracle.noisy import NoisyReading
from onnx_assay.oracle.policy import Stage
from onnx_assay.oracle.tolerance import Tolerance

ML, ORT = "ai.onnx.ml", "com.microsoft"


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def levels(dtype, *shape, seed=0):
    """Bytes in 7 bits, whose products no kernel saturates."""
    low = -64 if dtype is np.int8 else 0
    return np.random.default_rng([seed, *shape]).integers(low, low + 128, shape).astype(dtype)


def octets(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).integers(256, size=shape, dtype=np.uint8)


def f32(values):
    return np.array(values, np.float32)


def i32(values):
    return np.array(values, np.int32)


def i64(values):
    return np.array(values, np.int64)


def texts(values):
    return np.array(values, object)


def declared(name, array):
    code = helper.np_dtype_to_tensor_dtype(array.dtype)
    return helper.make_tensor_value_info(name, code, array.shape)


def model_of(nodes, inputs, outputs, opsets, initializers=()):
    results = [helper.make_empty_tensor_value_info(name) for name in outputs if name]
    return helper.make_model(
        helper.make_graph(nodes, "test", inputs, results, initializers),
        opset_imports=[helper.make_opsetid(*opset) for opset in opsets.items()],
        ir_version=10,
    )


def one_node(op, *inputs, opset=None, domain="", outputs=1, stored=(), **attributes):
    """A model and its feeds. None leaves an input out, and `stored` ones become initializers."""
    names = ["" if x is None else f"x{index}" for index, x in enumerate(inputs)]
    arrays = {name: np.asarray(x) for name, x in zip(names, inputs, strict=True) if name}
    kept = [numpy_helper.from_array(arrays.pop(f"x{index}"), f"x{index}") for index in stored]
    results = [f"y{index}" for index in range(outputs)] if isinstance(outputs, int) else outputs
    node = helper.make_node(op, names, results, "subject", domain=domain, **attributes)
    opsets = {"": 22, domain: opset or (1 if domain else 22)}
    return model_of([node], [declared(*x) for x in arrays.items()], results, opsets, kept), arrays


def on_oracle(model, feeds):
    return list(backend.run_model(model, feeds))


def on_rules(model, feeds):
    """Without validation, which refuses the versions that only mark an operator as deprecated."""
    return list(exact_outputs(plan_of(Model(model)), feeds).values())


def on_runtime(model, feeds, shared=None):
    """`shared` gives, for some outputs, the input whose buffer they are written into."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    if not shared:
        return session.run(None, feeds)
    binding = session.io_binding()
    values = {name: onnxruntime.OrtValue.ortvalue_from_numpy(x.copy()) for name, x in feeds.items()}
    for name, value in values.items():
        binding.bind_ortvalue_input(name, value)
    for output in model.graph.output:
        if output.name in shared:
            binding.bind_ortvalue_output(output.name, values[shared[output.name]])
        else:
            binding.bind_output(output.name)
    session.run_with_iobinding(binding)
    return binding.copy_outputs_to_cpu()


def assert_close(actual, expected, rtol=1e-4, atol=1e-5):
    """Types and shapes must be equal."""
    if isinstance(expected, dict):
        assert actual == pytest.approx(expected, rel=rtol, abs=atol)
    elif isinstance(expected, list | tuple):
        assert len(actual) == len(expected)
        for a, b in zip(actual, expected, strict=True):
            assert_close(a, b, rtol, atol)
    elif expected is None:
        assert actual is None
    elif expected.dtype.kind in "OU":
        assert actual.tolist() == expected.tolist()
    else:
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        if expected.dtype.kind in "iub" and atol < 1:
            np.testing.assert_array_equal(actual, expected)
        else:
            wide = np.complex128 if expected.dtype.kind == "c" else np.float64
            np.testing.assert_allclose(actual.astype(wide), expected.astype(wide), rtol, atol)


def assert_runtime_agrees(model, feeds, **tolerances):
    assert_close(on_oracle(model, feeds), on_runtime(model, feeds), **tolerances)


def defined_parts(model, feeds):
    """For each output, the elements that the rules do not leave open."""
    plan, reading = plan_of(Model(model)), NoisyReading(Stage(1, plain=4), Tolerance())
    outputs = Walk(reading).run(plan, feeds_of(plan, feeds)).values()
    lanes = [np.array(reading.lanes_of(y), np.float64) for y in outputs]
    # Lanes part as far as they can where any value is right.
    return [
        np.isfinite(y).all(0) & (np.ptp(np.nan_to_num(y, posinf=0, neginf=0), 0) < 100)
        for y in lanes
    ]


def assert_agrees_where_defined(model, feeds, shared=None, **tolerances):
    results = on_oracle(model, feeds), on_runtime(model, feeds, shared), defined_parts(model, feeds)
    for ours, theirs, defined in zip(*results, strict=True):
        assert ours.shape == theirs.shape and defined.any()
        assert_close(ours[defined], theirs[defined], **tolerances)


@cache
def node_cases():
    """ONNX's own cases by name, each with its values as arrays."""
    from onnx.backend.test.case.node import collect_testcases

    def plain(x):
        if isinstance(x, onnx.TensorProto):
            return numpy_helper.to_array(x)
        return np.asarray(x) if isinstance(x, np.generic) else x

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = collect_testcases(None)
    return {
        case.name: replace(
            case, data_sets=[[[*map(plain, side)] for side in pair] for pair in case.data_sets]
        )
        for case in cases
    }
