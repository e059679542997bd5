"""Small models, and running a reproducer as its reader would."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx

import onnx_assay as assay

X = {"x": np.array([[0.5, -1.25, 2.0], [1.5, 0.75, -0.25]], np.float32)}


def parsed(text):
    return onnx.parser.parse_model('<ir_version: 10, opset_import: ["" : 18, "own" : 1]>' + text)


def chain(*operators, shape="2,3"):
    """Nodes `n0`, `n1`... that write `v0`, `v1`..., and at last `y`."""
    names = ["x", *(f"v{index}" for index in range(len(operators) - 1)), "y"]
    lines = [f"[n{i}] {names[i + 1]} = {op}({names[i]})" for i, op in enumerate(operators)]
    return parsed(f"g (float[{shape}] x) => (float[{shape}] y) {{ {' '.join(lines)} }}")


def buried(*operators):
    """Among twenty harmless nodes, of which eleven come first."""
    return chain(
        *["Softsign", "Sinh"] * 5, "Identity", *operators, *["Softsign", "Sinh"] * 4, "Neg"
    )


def finding(model, subject, inputs=X, **options):
    (result,) = assay.check(model, [subject], inputs, **options).results
    return result


def operators_of(nodes):
    return [node.op_type for node in nodes]


def status_of(folder, *arguments, hidden=()):
    """From another folder, in a Python that can import neither this project nor `hidden`."""
    with tempfile.TemporaryDirectory() as elsewhere:
        hiding = f"import sys\nsys.modules.update(dict.fromkeys({['onnx_assay', *hidden]!r}))\n"
        Path(elsewhere, "sitecustomize.py").write_text(hiding)
        command = [sys.executable, Path(folder, "repro.py").absolute(), *arguments]
        environment = {**os.environ, "PYTHONPATH": elsewhere}
        return subprocess.run(command, cwd=elsewhere, env=environment, timeout=300).returncode
