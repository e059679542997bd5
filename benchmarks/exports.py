"""Check models from other exporters, with no options: `make exports`.

These are the nine CNNs in the onnx wheel with seeded weights, five PyTorch exports at two opsets,
and three scikit-learn pipelines. Each is made once, into the cache of real models.
"""

import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

import onnx_assay as assay
from benchmarks.real_models import cache_folder

LIGHT = Path(onnx.__file__).parent / "backend" / "test" / "data" / "light"


def with_random_weights(source: Path, target: Path) -> None:
    """The wheel fills each weight with one constant, which would hide most defects."""
    model, rng = onnx.load(source), np.random.default_rng(0)
    graph = model.graph
    stored = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    variances = {node.input[4] for node in graph.node if node.op_type == "BatchNormalization"}
    for node in [node for node in graph.node if node.op_type == "ConstantOfShape"]:
        shape = stored[node.input[0]]
        weights = rng.standard_normal(shape, np.float32)
        if node.output[0] in variances:
            weights = 1 + np.abs(weights)
        else:
            weights *= (2 / np.prod(shape[1:])) ** 0.5 if len(shape) > 1 else 0.3
        graph.initializer.append(numpy_helper.from_array(weights, node.output[0]))
        graph.node.remove(node)
    model.ir_version = max(model.ir_version, 4)
    onnx.save(model, target)


def exported(name: str, opset: int, target: Path) -> None:
    import torch
    import transformers

    free = torch.export.Dim.DYNAMIC

    class Call(torch.nn.Module):
        def __init__(self, inner: torch.nn.Module, call: Callable) -> None:
            super().__init__()
            self.inner, self.call = inner, call

        def forward(self, *inputs: torch.Tensor) -> tuple:
            return self.call(self.inner, *inputs)

    def with_cache(model, ids, mask, positions, *past):
        cache = transformers.DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        found = model(ids, attention_mask=mask, position_ids=positions, past_key_values=cache)
        layers = found.past_key_values.layers
        return found.logits, *(part for layer in layers for part in (layer.keys, layer.values))

    def plain(model, x):
        return model(x)[0]

    def decode(model, ids, heard):
        return model(ids, encoder_hidden_states=heard, use_cache=False)[0]

    load, ids = transformers.AutoModel.from_pretrained, torch.randint(100, (2, 3))
    image, text = {0: free, 2: free, 3: free}, {0: free, 1: free}
    if name == "resnet":
        model, call = load("microsoft/resnet-50"), plain
        inputs = {"pixels": (torch.randn(2, 3, 224, 256), image)}
    elif name == "dinov2":
        model, call = load("facebook/dinov2-small"), plain
        inputs = {"pixels": (torch.randn(2, 3, 518, 518), image)}
    elif name == "distilgpt2":
        model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
        call = with_cache
        inputs = {
            "input_ids": (ids, text),
            "attention_mask": (torch.ones(2, 8, dtype=torch.int64), text),
            "position_ids": (torch.arange(5, 8).repeat(2, 1), text),
            **{f"past_{i}": (torch.randn(2, 12, 5, 64), {0: free, 2: free}) for i in range(12)},
        }
    elif name == "whisper-encoder":
        model, call = load("openai/whisper-tiny").encoder, plain
        inputs = {"features": (torch.randn(2, 80, 3000), {0: free})}
    else:
        model, call = load("openai/whisper-tiny").decoder, decode
        inputs = {"input_ids": (ids, text), "heard": (torch.randn(2, 1500, 384), {0: free})}
    examples, sizes = zip(*inputs.values(), strict=True)
    torch.onnx.export(
        Call(model, call).eval(),
        examples,
        target,
        input_names=list(inputs),
        dynamic_shapes=(sizes,),
        opset_version=opset,
        dynamo=True,
        verbose=False,
    )


def pipeline(name: str, target: Path) -> None:
    from skl2onnx import to_onnx
    from sklearn import datasets, decomposition, ensemble, linear_model, preprocessing, svm
    from sklearn.pipeline import make_pipeline

    x, y = datasets.load_wine(return_X_y=True)
    steps = {
        "forest": [ensemble.RandomForestClassifier(30, random_state=0)],
        "logistic": [decomposition.PCA(5), linear_model.LogisticRegression()],
        "svm": [svm.SVR()],
    }[name]
    fitted = make_pipeline(preprocessing.StandardScaler(), *steps).fit(x, y)
    onnx.save(to_onnx(fitted, x[:1].astype(np.float32)), target)


def makers() -> Iterator[tuple[str, Callable[[Path], None]]]:
    for name in ("forest", "logistic", "svm"):
        yield f"sklearn-{name}", partial(pipeline, name)
    for source in sorted(LIGHT.glob("*.onnx")):
        yield source.stem.removeprefix("light_"), partial(with_random_weights, source)
    for name in ("resnet", "dinov2", "distilgpt2", "whisper-encoder", "whisper-decoder"):
        for opset in (20, 23):
            yield f"{name}-{opset}", partial(exported, name, opset)


def main(wanted: list[str]) -> int:
    folder, failures = cache_folder() / "exports", 0
    folder.mkdir(parents=True, exist_ok=True)
    for name, make in makers():
        if not wanted or any(word in name for word in wanted):
            path = folder / f"{name}.onnx"
            if not path.exists():
                make(path)
            start = time.perf_counter()
            result = assay.check(path).results[0]
            seconds = time.perf_counter() - start
            print(f"{name:20}{result.verdict:13}{seconds:5.0f} s  {result.message}", flush=True)
            failures += result.verdict != "same"
    return min(failures, 1)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
