"""Finding and diagnosing a defect in MiniLM, timed beside Polygraphy's `debug reduce`.

`python -m benchmarks.diagnosis`. One layer norm in the middle of the model gets a fourth power in
place of its square, which ONNX Runtime fuses as if it were a square. Both tools run as commands.
Ours gets the model and nothing else. Polygraphy gets a copy with fixed sizes and folded constants,
whose making is not counted, and a check that compares ONNX Runtime with and without its optimiser.
The goal is at most a fifth of its time.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

GOAL = 0.2
INPUTS = ("input_ids", "attention_mask", "token_type_ids")
CHECK = """\
import sys
import numpy as np
import onnxruntime as ort

def run(level):
    options = ort.SessionOptions()
    options.graph_optimization_level = level
    session, random = ort.InferenceSession(sys.argv[1], options), np.random.default_rng(0)
    return session.run(None, {
        x.name: random.standard_normal(x.shape, np.float32) if "float" in x.type
        else np.ones(x.shape, np.int64)
        for x in session.get_inputs()
    })

levels = ort.GraphOptimizationLevel
pairs = zip(run(levels.ORT_ENABLE_ALL), run(levels.ORT_DISABLE_ALL))
sys.exit(0 if all(np.allclose(a, b, rtol=1e-3, atol=1e-3, equal_nan=True) for a, b in pairs) else 1)
"""


def plant(path):
    import numpy as np
    import onnx

    from benchmarks.real_models import fetch

    model = onnx.load(fetch("minilm"))
    powers = [node for node in model.graph.node if node.op_type == "Pow"]
    guilty = powers[len(powers) // 2]
    guilty.input[1] = "four"
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(4), "four"))
    onnx.save(model, path)
    return guilty.name


def timed(folder, *command):
    """Seconds on the clock, and of processor time."""
    before = os.times()
    start = time.perf_counter()
    subprocess.run(command, cwd=folder, capture_output=True)
    return time.perf_counter() - start, sum(os.times()[2:4]) - sum(before[2:4])


def node_count(path):
    import onnx

    return sum(node.op_type != "Constant" for node in onnx.load(path).graph.node)


def main():
    polygraphy = Path(sys.executable).with_name("polygraphy")
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        guilty = plant(folder / "model.onnx")
        (folder / "check.py").write_text(CHECK)
        ours = timed(
            folder,
            *(sys.executable, "-m", "onnx_assay", "check", "model.onnx"),
            *("--repro", "findings", "--json", "report.json"),
        )
        (result,) = json.loads((folder / "report.json").read_text())["results"]
        timed(
            folder,
            *(polygraphy, "surgeon", "sanitize", "model.onnx", "--fold-constants"),
            *("-o", "fixed.onnx", "--override-input-shapes", *(f"{x}:[2,9]" for x in INPUTS)),
        )
        theirs = timed(
            folder,
            *(polygraphy, "debug", "reduce", "fixed.onnx", "-o", "reduced.onnx"),
            *("--check", sys.executable, "check.py", "polygraphy_debug.onnx"),
        )
        sizes = folder / result["reproducer"] / "model.onnx", folder / "reduced.onnx"
        for name, times, path in zip(
            ("onnx-assay", "polygraphy"), (ours, theirs), sizes, strict=True
        ):
            print(f"{name:12}{times[0]:6.1f} s {times[1]:6.1f} s of CPU {node_count(path):4} nodes")
    named = guilty in [node["name"] for node in result["nodes"]]
    ratio = ours[0] / theirs[0]
    print(f"pass: {', '.join(result['passes'])}; the planted node is {'not ' * (not named)}named")
    print(f"ratio {ratio:.2f}, of CPU {ours[1] / theirs[1]:.2f}; the goal is at most {GOAL}")
    return 0 if named and result["passes"] and ratio <= GOAL else 1


if __name__ == "__main__":
    sys.exit(main())
