"""Whole commands beside their peers: wall time, and the peak memory of the main process.

`python -m benchmarks.commands [real] [polygraphy] [start]` runs those parts, or all three.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.real_models import NAMES, SHAPES, fetch, inputs_for
from onnx_assay import models
from onnx_assay.inputs import Supply

os.environ.update(ORT_DISABLE_TELEMETRY="1", CI="true")
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
SCRIPTS = Path(sys.executable).parent
PLAIN_RUN = """
import sys, numpy, onnxruntime
options = onnxruntime.SessionOptions()
options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
session = onnxruntime.InferenceSession(sys.argv[1], options)
for file in sys.argv[2:]:
    session.run(None, dict(numpy.load(file)))
"""
# The peak is read inside the process, since its parent would see its workers' as well.
WITH_PEAK = """
import atexit, os, re
def tell():
    peak = re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]
    os.write(2, f"\\npeak {peak}\\n".encode())
atexit.register(tell)
"""
ASSAY = "from onnx_assay.cli import main; main()"


def timed(*command: object) -> tuple[float, str]:
    start = time.perf_counter()
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    return time.perf_counter() - start, done.stderr


def measured(script: str, *arguments: object) -> tuple[float, float]:
    """Seconds and megabytes, on the better of two runs."""
    seconds, errors = min(timed(sys.executable, "-c", WITH_PEAK + script, *arguments) for _ in "12")
    return seconds, int(errors.rpartition("peak ")[2].split()[0]) / 1024


def real(folder: Path) -> None:
    print(f"{'':16}{'verdict':>9}{'check':>9}{'MB':>6}{'ONNX Runtime':>14}{'MB':>6}{'ratio':>7}")
    for name in NAMES:
        files = []
        for trial in Supply(models.load(fetch(name))):
            files.append(folder / f"{name}-{len(files)}.npz")
            np.savez(files[-1], **trial.inputs)
        peer, peer_memory = measured(PLAIN_RUN, fetch(name), *files)
        ours, memory = measured(ASSAY, "check", fetch(name), "--json", folder / "report.json")
        verdict = json.loads((folder / "report.json").read_text())["results"][0]["verdict"]
        print(
            f"{name:16}{verdict:>9}{ours:7.1f} s{memory:6.0f}{peer:12.1f} s{peer_memory:6.0f}"
            f"{ours / peer:7.1f}",
            flush=True,
        )


def polygraphy(folder: Path) -> None:
    """Its layer-wise comparison holds ONNX Runtime against itself, with every value an output."""
    from polygraphy.json import save_json

    print(f"{'':16}{'check':>9}{'MB':>6}{'goal':>6}{'Polygraphy':>12}{'ratio':>7}")
    ratios = []
    for name in SHAPES:
        path, inputs = fetch(name), inputs_for(name)
        np.savez(folder / "inputs.npz", **inputs)
        save_json([inputs], str(folder / "inputs.json"))
        run = [SCRIPTS / "polygraphy", "run", path, "--onnxrt", "--onnx-outputs", "mark", "all"]
        run += ["--load-inputs", folder / "inputs.json"]
        peer = timed(*run, "--save-outputs", folder / "outputs.json")[0]
        peer += timed(*run, "--load-outputs", folder / "outputs.json")[0]
        ours, memory = measured(ASSAY, "check", path, "--inputs", folder / "inputs.npz")
        goal = 3 * path.stat().st_size / 2**20 + 500
        ratios.append(ours / peer)
        print(f"{name:16}{ours:7.1f} s{memory:6.0f}{goal:6.0f}{peer:10.1f} s{ratios[-1]:7.2f}")
    print(f"geometric mean {statistics.geometric_mean(ratios):.2f}, and the goal is 0.5")


def start(_: Path) -> None:
    def least(*command: object) -> float:
        return min(timed(*command)[0] for _ in range(10))

    bare = least(sys.executable, "-c", "pass")
    for flag in ("--help", "--version"):
        ratio = least(SCRIPTS / "onnx-assay", flag) / bare
        print(f"{flag} takes {ratio:.1f} times a bare Python start, and the goal is 5")


if __name__ == "__main__":
    parts = {"real": real, "polygraphy": polygraphy, "start": start}
    for part in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[part](Path(scratch))
        print()
