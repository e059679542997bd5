"""Decoders and a stream, checked with no options. It needs torch the first time.

`python -m benchmarks.episodes [verdicts] [planted] [cost]` runs those parts, or all three.
"""

import sys
import time

import numpy as np
import onnx

import onnx_assay as assay
from benchmarks.cost import checked, measured
from benchmarks.decoders import NAMES, build
from benchmarks.real_models import fetch
from tests.episodes.decoder import Runtime
from tests.episodes.defects import DEFECTS

PLAIN_EPISODE = """
import sys, numpy as np, onnxruntime
session = onnxruntime.InferenceSession(sys.argv[1])
names = [x.name for x in session.get_outputs()]
past = {x.name: np.zeros((1, 4, 0, 64), "f") for x in session.get_inputs() if "past" in x.name}
tokens, total = np.load(sys.argv[2])["input_ids"], 0
for _ in range(9):
    total += tokens.shape[1]
    inputs = {"input_ids": tokens, "attention_mask": np.ones((1, total), np.int64), **past}
    logits, *present = session.run(names, inputs)
    past = {n.replace("present", "past_key_values"): x for n, x in zip(names[1:], present)}
    tokens = logits[:, -1:].argmax(-1)
"""


def verdicts() -> bool:
    paths = {name: build(name) for name in NAMES if name != "llama-1b-int4"}
    right = True
    for name, path in (paths | {"voice": fetch("voice")}).items():
        start, report = time.perf_counter(), assay.check(path)
        result, right = report.results[0], right and report.ok
        itself = "agrees with itself" * ("agrees with itself" in (result.covered or ""))
        seconds = time.perf_counter() - start
        print(
            f"{name:17}{seconds:5.0f} s  {result.verdict}: {result.message}  {itself}", flush=True
        )
    return right


def _changed(name: str, change) -> Runtime:
    proto = onnx.load(build(name) / "model.onnx")
    change(proto.graph)
    return Runtime(proto)


def _other_window(graph: onnx.GraphProto) -> None:
    windows = (x for node in graph.node for x in node.attribute if x.name == "local_window_size")
    next(window for window in windows if window.i > 0).i -= 1


def _other_base(graph: onnx.GraphProto) -> None:
    for tensor in (x for x in graph.initializer if x.name.endswith(("cos_cache", "sin_cache"))):
        rows, pairs = tensor.dims
        angles = np.arange(rows)[:, None] * 20000.0 ** -(np.arange(pairs) / pairs)
        table = np.cos(angles) if "cos" in tensor.name else np.sin(angles)
        tensor.raw_data = table.astype(np.float32).tobytes()


def planted() -> bool:
    gpt2 = str(build("distilgpt2") / "model.onnx")
    cases = {
        name: ("distilgpt2", lambda changes=changes: Runtime(gpt2, **changes), step)
        for name, (changes, _, step) in DEFECTS.items()
    }
    # The episode across the window of 24 starts at 23 tokens.
    cases["a window one too short"] = (
        "gemma-float32",
        lambda: _changed("gemma-float32", _other_window),
        1,
    )
    cases["a wrong rotary base"] = (
        "llama-float32",
        lambda: _changed("llama-float32", _other_base),
        0,
    )
    right = True
    for name, (model, runtime, step) in cases.items():
        result = assay.check(build(model), [runtime()], diagnose=False).results[0]
        right &= (result.verdict, result.step) == ("differs", step)
        print(f"{name:44}{result.verdict}, expected at step {step}: {result.inputs}", flush=True)
    return right


def cost() -> bool:
    model = build("llama-1b-int4") / "model.onnx"
    prompt = model.with_name("prompt.npz")
    np.savez(prompt, input_ids=np.random.default_rng(0).integers(32000, size=(1, 32)))
    peer = min(measured(sys.executable, "-c", PLAIN_EPISODE, model, prompt, cores=2) for _ in "ab")
    ours = checked(model, "--inputs", prompt, "--steps", 8, cores=2)
    for label, (seconds, size, elapsed) in (("check", ours), ("ONNX Runtime", peer)):
        print(f"{label:14}{elapsed:6.1f} s elapsed,{seconds:6.1f} s of CPU,{size:6.0f} MB")
    print(f"time {ours[2] / peer[2]:.1f}, goal 8. Memory {ours[1] / peer[1]:.1f}, goal 2.5")
    return True


if __name__ == "__main__":
    parts = {"verdicts": verdicts, "planted": planted, "cost": cost}
    sys.exit(not all([parts[part]() for part in sys.argv[1:] or parts]))  # noqa: C419
