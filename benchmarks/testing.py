"""What an assertion costs after start-up: `python -m benchmarks.testing`.

The goals, on a model of five nodes: `assert_correct` takes at most 10 times a bare ONNX Runtime
session, run and `allclose` for each input that it tries, and a structural check is at least 20
times faster than compiling and running the model in TVM. On a busy machine, read the
processor time, which includes the worker's.
"""

import os
import statistics
import sys
import time
from functools import partial

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np
import onnx
import onnxruntime
import psutil

import onnx_assay as assay
from onnx_assay.testing import assert_correct, assert_structural_equal

TEXT = """
    <ir_version: 10, opset_import: ["": 21]>
    layer (float[4,16] x, float[16,8] w, float[8] b) => (float[4,8] y) {
        product = MatMul(x, w)
        sum = Add(product, b)
        active = Relu(sum)
        gated = Mul(active, sum)
        y = Softmax(gated)
    }
"""
MODEL = onnx.parser.parse_model(TEXT)
RANDOM = np.random.default_rng(0)
SHAPES = {"x": (4, 16), "w": (16, 8), "b": (8,)}
INPUTS = {name: RANDOM.standard_normal(shape, np.float32) / 2 for name, shape in SHAPES.items()}
RIGHT = assay.evaluate(MODEL, INPUTS)["y"]
PROGRAM = str(assay.lower(MODEL))


def bare():
    session = onnxruntime.InferenceSession(MODEL.SerializeToString())
    assert np.allclose(session.run(None, INPUTS)[0], RIGHT, atol=1e-5)


def in_tvm():
    import tvm
    from tvm.relax.frontend.onnx import from_onnx

    machine = tvm.relax.VirtualMachine(tvm.relax.build(from_onnx(MODEL), "llvm"), tvm.cpu())
    y = machine["main"](*map(tvm.runtime.tensor, INPUTS.values()))
    assert np.allclose(y.numpy(), RIGHT, atol=1e-5)


def processor_seconds():
    """Ours and the workers'."""
    workers = psutil.Process().children()
    return time.process_time() + sum(sum(worker.cpu_times()[:2]) for worker in workers)


def milliseconds(function, rounds):
    """The median time of a call, and its mean processor time."""
    function()
    taken, used = [], processor_seconds()
    for _ in range(rounds):
        start = time.perf_counter()
        function()
        taken.append(time.perf_counter() - start)
    return 1000 * np.array([statistics.median(taken), (processor_seconds() - used) / rounds])


def row(label, figures, unit="ms"):
    print(f"{label:<56}" + "".join(f"{figure:10.1f} {unit}" for figure in figures))


def main():
    print(f"{'':<56}{'elapsed':>13}{'processor':>13}")
    met = True
    for label, inputs, rounds in (("generated inputs", None, 20), ("a given input", INPUTS, 100)):
        call = partial(assert_correct, MODEL, inputs=inputs)
        ours, peer = milliseconds(call, rounds) / call().results[0].tried, milliseconds(bare, 200)
        row(f"assert_correct with {label}, for one input", ours)
        row("a bare session", peer)
        row("  ratio, with a goal of at most 10", ours / peer, "× ")
        met &= ours[0] <= 10 * peer[0]
    ours = milliseconds(partial(assert_structural_equal, MODEL, PROGRAM), 100)
    peer = milliseconds(in_tvm, 5)
    row("assert_structural_equal", ours)
    row("compiling and running in TVM", peer)
    row("  ratio, with a goal of at least 20", peer / ours, "× ")
    return 0 if met and peer[0] >= 20 * ours[0] else 1


if __name__ == "__main__":
    sys.exit(main())
