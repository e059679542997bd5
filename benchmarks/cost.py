"""What `check` costs beside a process that loads a model in ONNX Runtime and runs it once.

`python -m benchmarks.cost [given] [cores] [plain]` runs those parts, or all three. It needs torch
the first time, to export the models. `plain` also runs the source tree that `$BASELINE` names.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

from benchmarks.real_models import cache_folder

INPUTS = {
    "resnet-18": ("pixels", (4, 3, 224, 224)),
    "dinov2-small": ("pixels", (4, 3, 224, 224)),
    "whisper-encoder": ("features", (1, 80, 3000)),
    "gpt2": ("input_ids", (1, 64)),
}
PLAIN_RUN = """
import sys, numpy, onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
onnxruntime.InferenceSession(sys.argv[1], options).run(None, dict(numpy.load(sys.argv[2])))
"""
JUDGING = """
import sys, time, numpy
from onnx_assay import models, subjects
from onnx_assay.operators import plan_of
from onnx_assay.oracle import Oracle, Tolerance
model, inputs = models.load(sys.argv[1]), dict(numpy.load(sys.argv[2]))
runtime = subjects.resolve("ort")
outputs, shown = runtime.run(model, inputs), dict(runtime.observe(model, inputs))
times = []
for _ in range(3):
    start = time.perf_counter()
    Oracle(plan_of(model), inputs, Tolerance()).assess(outputs, shown)
    times.append(time.perf_counter() - start)
print(min(times))
"""
ONE_THREAD = "ort,config=intra_op_num_threads=1"


def exported(name: str) -> Path:
    path = cache_folder() / "cost" / f"{name}.onnx"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        _export(name, path)
    return path


def _export(name: str, path: Path) -> None:
    import torch
    import transformers

    class FirstOutput(torch.nn.Module):
        def __init__(self, inner: torch.nn.Module, **options: object) -> None:
            super().__init__()
            self.inner, self.options = inner, options

        def forward(self, x: torch.Tensor) -> torch.Tensor:
            return self.inner(x, **self.options)[0]

    load, free = transformers.AutoModel.from_pretrained, torch.export.Dim.DYNAMIC
    key, shape = INPUTS.get(name, INPUTS["resnet-18"])
    example, axes = torch.randn(2, *shape[1:]), {0: free}
    if name == "resnet-18":
        torch.manual_seed(0)
        config = transformers.ResNetConfig(
            layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512], num_labels=1000
        )
        model = FirstOutput(transformers.ResNetForImageClassification(config))
    elif name == "gpt2":
        inner = transformers.AutoModelForCausalLM.from_pretrained("openai-community/gpt2")
        model, example = FirstOutput(inner, use_cache=False), torch.randint(100, (2, 5))
        axes = {0: free, 1: free}
    elif name == "whisper-encoder":
        model = FirstOutput(load("openai/whisper-tiny").encoder)
    else:
        source = {"vit-base": "google/vit-base-patch16-224"}.get(name, f"facebook/{name}")
        model = FirstOutput(load(source))
    options = {"input_names": [key], "dynamic_shapes": (axes,), "verbose": False}
    torch.onnx.export(model.eval(), (example,), path, **options)


def inputs_file(name: str) -> Path:
    (key, shape), rng = INPUTS[name], np.random.default_rng(0)
    value = rng.integers(50000, size=shape) if "ids" in key else rng.standard_normal(shape, "f")
    np.savez(path := exported(name).with_suffix(".npz"), **{key: value})
    return path


def measured(*command: object, cores: int = 1, **variables: str) -> tuple[float, float, float]:
    """CPU seconds, peak resident megabytes and elapsed seconds, over all its processes."""
    environment = {**os.environ, "ORT_DISABLE_TELEMETRY": "1", **variables}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    start, before, peak = time.perf_counter(), os.times(), 0
    process = psutil.Popen(list(map(str, command)), env=environment, stdout=subprocess.DEVNULL)
    process.cpu_affinity(sorted(os.sched_getaffinity(0))[-cores:])
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            family = process, *process.children(recursive=True)
            peak = max(peak, sum(each.memory_info().rss for each in family))
        time.sleep(0.005)
    after = os.times()
    seconds = after.children_user + after.children_system - sum(before[2:4])
    return seconds, peak / 2**20, time.perf_counter() - start


def checked(*arguments: object, **options) -> tuple[float, float, float]:
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.json")
        command = sys.executable, "-m", "onnx_assay", "check", *arguments, "--json", report
        figures = measured(*command, **options)
        (result,) = json.loads(report.read_text())["results"]
    assert result["verdict"] == "same", result["message"]
    return figures


def given() -> None:
    print(f"{'':16}{'check':>16}{'ONNX Runtime':>18}{'CPU':>7}{'memory':>8}")
    ratios = []
    for name in INPUTS:
        files = exported(name), inputs_file(name)
        peer = min(measured(sys.executable, "-c", PLAIN_RUN, *files) for _ in range(3))
        ours = min(checked(files[0], "--inputs", files[1], "--on", ONE_THREAD) for _ in range(3))
        ratios.append(ours[0] / peer[0])
        cells = "".join(f"{seconds:7.2f} s{size:6.0f} MB" for seconds, size, _ in (ours, peer))
        print(f"{name:16}{cells}{ratios[-1]:6.1f}{ours[1] / peer[1]:7.1f}", flush=True)
    print(f"geometric mean {statistics.geometric_mean(ratios):.1f}. The goals: 5, 7 on each, and 3")


def cores() -> None:
    for name in INPUTS:
        command = sys.executable, "-c", JUDGING, exported(name), inputs_file(name)
        one, two = (
            float(subprocess.check_output(["taskset", "-c", some, *command]))
            for some in ("0", "0,1")
        )
        print(f"{name:16}{one:6.2f} s on one core,{two:6.2f} s on two: {one / two:.2f}. Goal 1.6")


def plain() -> None:
    trees = [{}, *({"PYTHONPATH": tree} for tree in filter(None, [os.environ.get("BASELINE")]))]
    for name in ("whisper-encoder", "vit-base"):
        runs = [checked(exported(name), cores=2, **tree) for tree in trees]
        cells = "".join(f"{elapsed:7.1f} s{size:6.0f} MB" for _, size, elapsed in runs)
        print(f"{name:16}{cells}{runs[0][2] / runs[-1][2]:6.2f}. Goals 0.25, 1,500 MB", flush=True)


if __name__ == "__main__":
    parts = {"given": given, "cores": cores, "plain": plain}
    for part in sys.argv[1:] or parts:
        parts[part]()
