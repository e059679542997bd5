"""The oracle's speed against its peers, in one process and on one thread.

`python -m benchmarks.speed [NAME...]`. Times are the least CPU time of several runs.
"""

import os

os.environ.update(OPENBLAS_NUM_THREADS="1", ORT_DISABLE_TELEMETRY="1")

import statistics
import sys
import time
from collections.abc import Callable

import onnx
import onnxruntime
from onnx.reference import ReferenceEvaluator

import onnx_assay as assay
from benchmarks.real_models import SHAPES, fetch, inputs_for
from onnx_assay import backend, models
from onnx_assay.operators import plan_of
from onnx_assay.oracle import Oracle, Tolerance

GOALS = {"oracle": 4, "quick stage": 15}


def least(work: Callable[[], object], runs: int = 3) -> float:
    times = []
    for _ in range(runs):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def ratios(name: str) -> dict[str, float]:
    path, inputs = fetch(name), inputs_for(name)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(path, options)
    peer = least(lambda: session.run(None, inputs), 5)
    names = [output.name for output in session.get_outputs()]
    outputs = dict(zip(names, session.run(None, inputs), strict=True))
    prepared, plan = backend.prepare(onnx.load(path)), plan_of(models.load(path))
    reference = least(lambda: ReferenceEvaluator(onnx.load(path)).run(None, inputs), 1)
    return {
        "oracle": least(lambda: prepared.run(inputs)) / peer,
        "quick stage": least(lambda: Oracle(plan, inputs, Tolerance()).assess(outputs), 2) / peer,
        "evaluate": least(lambda: assay.evaluate(path, inputs), 2) / reference,
    }


def main(names: list[str]) -> int:
    print(f"{'':16}{'oracle / ORT':>16}{'quick / ORT':>16}{'evaluate / onnx.reference':>28}")
    rows = []
    for name in names:
        rows.append(ratios(name))
        print("{:16}{:16.1f}{:16.1f}{:28.2f}".format(name, *rows[-1].values()), flush=True)
    means = {key: statistics.geometric_mean(row[key] for row in rows) for key in rows[0]}
    print("{:16}{:16.1f}{:16.1f}{:28.2f}".format("geometric mean", *means.values()))
    met = all(means[key] <= goal for key, goal in GOALS.items())
    return 0 if met and all(row["evaluate"] < 1 for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or list(SHAPES)))
