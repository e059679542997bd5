"""What an assertion costs after start-up: `python -m benchmarks.testing`.

The goals, on a model of five nodes: `assert_correct` takes at most 10 times a bare ONNX Runtime
session, run and `allclose` for each input that it tries, and a structural check is at least 20
times faster than compiling and running the model in TVM. The sides take turns, and medians count.
"""

import os
import statistics
import sys
import time

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np
import onnx
import onnxruntime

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


def milliseconds(ours, peer, rounds):
    times = {ours: [], peer: []}
    for _ in range(rounds):
        for function, taken in times.items():
            function()  # Each side is timed warm.
            start = time.perf_counter()
            function()
            taken.append(1000 * (time.perf_counter() - start))
    return [statistics.median(taken) for taken in times.values()]


def main():
    met = True
    for label, inputs in (("generated inputs", None), ("one given input", INPUTS)):
        tried = assert_correct(MODEL, inputs=inputs).results[0].tried
        ours, peer = milliseconds(lambda x=inputs: assert_correct(MODEL, inputs=x), bare, 30)
        ratio = ours / tried / peer
        met &= ratio <= 10
        print(
            f"assert_correct, {label}: {ours:.1f} ms for {tried}, bare {peer:.2f} ms for one: "
            f"{ratio:.1f} times (goal: at most 10)"
        )
    ours, peer = milliseconds(lambda: assert_structural_equal(MODEL, PROGRAM), in_tvm, 5)
    print(
        f"assert_structural_equal: {ours:.1f} ms, TVM {peer:.0f} ms: "
        f"{peer / ours:.0f} times faster (goal: at least 20)"
    )
    return 0 if met and peer / ours >= 20 else 1


if __name__ == "__main__":
    sys.exit(main())
