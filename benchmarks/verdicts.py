"""Tables of verdicts, to look for false alarms.

`python -m benchmarks.verdicts real SUBJECT...` checks the ten real models with no options.
`python -m benchmarks.verdicts nodes` checks ONNX's node cases on ONNX Runtime, with their inputs.
`python -m benchmarks.verdicts rounding` checks the ill-conditioned graphs on four runtimes.
"""

import sys
import warnings
from collections import Counter

import numpy as np
import onnx

import onnx_assay as assay
from benchmarks.real_models import NAMES, fetch


def real(*subjects: str) -> None:
    for name in NAMES:
        for result in assay.check(fetch(name), list(subjects), diagnose=False).results:
            message = " ".join(result.message.split())[:200]
            print(f"{name:16}{result.subject:16}{result.verdict:14}{message}", flush=True)


def nodes(subject: str = "ort") -> None:
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        cases = collect_testcases(None)
    verdicts: Counter[str] = Counter()
    for case in cases:
        names = [value.name for value in case.model.graph.input]
        values = [
            onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x
            for x in case.data_sets[0][0]
        ]
        try:
            inputs = dict(zip(names, values, strict=False))
            (result,) = assay.check(case.model, [subject], inputs, diagnose=False).results
            verdict, message = result.verdict, result.message
        except assay.AssayError as error:
            verdict, message = "refused", str(error)
        verdicts[verdict] += 1
        if verdict not in ("same", "unsupported"):
            print(f"{case.name} {verdict}: {' '.join(message.split())[:200]}", flush=True)
    print(dict(verdicts))


def rounding(*seeds: str) -> None:
    from tests.oracle.ill_conditioned import graphs

    verdicts: Counter[str] = Counter()
    for graph in (graph for seed in seeds or "123" for graph in graphs(int(seed))):
        on = ["ort:none", "ort:all", "openvino", "tract"]
        for result in assay.check(graph.model, on, graph.inputs, diagnose=False).results:
            verdicts[result.verdict] += 1
            if not result.ok:
                print(f"{graph.name} on {result.subject}: {result.verdict}", flush=True)
    print(dict(verdicts))


if __name__ == "__main__":
    {"real": real, "nodes": nodes, "rounding": rounding}[sys.argv[1]](*sys.argv[2:])
