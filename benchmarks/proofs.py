"""Proofs of real models against their optimised forms, timed beside running both.

`python -m benchmarks.proofs` takes the four optimisers on six models. `--all` takes every model
and every transform. The goals: at least 20 of the 24 pairs proved, and a proof that takes less time
than creating and running an ONNX Runtime session for each model, at the median, and never five
times that. Both sides start from loaded models, use one thread, and count their best of three runs.
"""

import argparse
import os
import statistics
import sys
import time
from dataclasses import replace
from functools import partial

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np
import onnxruntime

from benchmarks.real_models import NAMES, cache_folder, fetch
from onnx_assay import models
from onnx_assay.core.errors import ModelError
from onnx_assay.proof import prove
from onnx_assay.subjects import SubjectFailure, SubjectUnsupported, resolve

OPTIMISERS = ("onnxslim", "onnxsim", "onnxoptimizer", "onnxscript")
OTHER_TRANSFORMS = ("onnx-convert:21", "onnx-expand", "ort:basic", "ort:extended")
SHAPES = {
    "minilm": [(1, 128)] * 3,
    "magika": [(1, 2048)],
    "ocr-detector": [(1, 3, 320, 320)],
    "ocr-recogniser": [(1, 3, 48, 320)],
    "ocr-classifier": [(1, 3, 48, 192)],
    "voice-opset15": [(1, 576), (2, 1, 128), ()],
}


def session_options():
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return options


def transformed(name, tool):
    """A real model after a tool, kept beside it in the cache."""
    path = cache_folder() / f"{name}.{tool.replace(':', '-')}.onnx"
    if not path.exists() and tool.startswith("ort:"):
        options = session_options()
        level = f"ORT_ENABLE_{tool.removeprefix('ort:').upper()}"
        options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
        options.optimized_model_filepath = str(path)
        onnxruntime.InferenceSession(fetch(name), options)
    elif not path.exists():
        models.save(resolve(tool).apply(models.load(fetch(name))), path)
    return models.load(path)


def run_both(pair, shapes):
    for model in pair:
        session = onnxruntime.InferenceSession(model.proto.SerializeToString(), session_options())
        shaped = zip(model.proto.graph.input, shapes, strict=False)
        feeds = {
            value.name: np.ones(shape, models.element_type(value.type.tensor_type.elem_type).numpy)
            for value, shape in shaped
        }
        session.run(None, feeds)


def prove_afresh(pair):
    return prove(*map(replace, pair))  # A copy shares no cached plan.


def best_seconds(work):
    times = []
    for _ in range(3):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--all", action="store_true")
    everything = parser.parse_args().all
    proved, ratios, others = [], [], []
    for name in NAMES if everything else SHAPES:
        before = models.load(fetch(name))
        for tool in OPTIMISERS + (OTHER_TRANSFORMS if everything else ()):
            try:
                pair = before, transformed(name, tool)
            except (SubjectFailure, SubjectUnsupported, ModelError) as error:
                print(f"{name:15} {tool:16} gave no model: {str(error)[:80]}")
                continue
            proof, timing = prove_afresh(pair), ""
            if name in SHAPES and tool in OPTIMISERS:
                ours = best_seconds(partial(prove_afresh, pair))
                theirs = best_seconds(partial(run_both, pair, SHAPES[name]))
                proved.append(proof.proved)
                ratios.append(ours / theirs)
                timing = f"{ours:5.2f} s against {theirs:5.2f} s, {ratios[-1]:4.2f}×  "
            else:
                others.append(proof.proved)
            print(f"{name:15} {tool:16} {timing}{'proved' if proof.proved else proof.reason[:100]}")
    median, worst = statistics.median(ratios), max(ratios)
    print(f"{sum(proved)} of {len(proved)} proved. Time: median {median:.2f}×, worst {worst:.2f}×.")
    if others:
        print(f"{sum(others)} of {len(others)} other pairs proved.")
    return 0 if sum(proved) >= 20 and median < 1 and worst <= 5 else 1


if __name__ == "__main__":
    sys.exit(main())
