"""Seeded single changes to the real models, each compared with its original.

`python -m benchmarks.changes FILE.jsonl` makes 1,000 and appends each result to the file, so a run
can be resumed or shared out with `--part`. The goals: none is `proved`, none is `same` without a
reason for each change, and at most 3% are `inconclusive`.
"""

import argparse
import json
import sys
import time
from collections import Counter
from functools import cache
from itertools import count, islice
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

import onnx_assay as assay
from benchmarks.real_models import fetch
from onnx_assay import models

# How many changes each model gets. The costly ones get fewer, so that a run takes under an hour.
QUOTAS = {
    **{
        "voice": 230,
        "voice-opset15": 235,
        "voice-sequence": 235,
        "ocr-classifier": 90,
        "magika": 70,
    },
    **{"ocr-detector": 50, "ocr-recogniser": 40, "minilm": 27, "minilm-int8": 15, "speech": 8},
}
# Out of 100, how often a seed falls on each model. Seeds past a model's quota are passed over.
SHARES = {
    **{"voice": 14, "voice-opset15": 16, "voice-sequence": 16, "ocr-classifier": 18, "magika": 10},
    **{"ocr-detector": 9, "ocr-recogniser": 5, "minilm": 5, "minilm-int8": 5, "speech": 2},
}
SWAPS = {
    **{"Add": "Sub", "Sub": "Add", "Mul": "Add", "Div": "Mul", "Relu": "Abs", "Erf": "Tanh"},
    **{"Sigmoid": "Tanh", "Tanh": "Sigmoid", "Sqrt": "Abs", "ReduceMean": "ReduceMax"},
    **{"Max": "Min", "Less": "LessOrEqual", "Equal": "Less", "Exp": "Softplus"},
    **{"GlobalAveragePool": "GlobalMaxPool", "Softmax": "LogSoftmax", "ReduceSum": "ReduceMax"},
}
ORDERED = ("Sub", "Div", "Pow", "Less", "Concat", "MatMul")
NUMBERS = ("epsilon", "alpha", "beta")
FLAGS = ("keepdims", "count_include_pad", "ceil_mode", "transB", "input_forget")
FLOAT = onnx.TensorProto.FLOAT


class Editor:
    """One node of a copy of a model, and ways to change it. Each tells whether it could."""

    def __init__(self, proto, graph, node, floats, rng):
        self.graph, self.node, self.floats, self.rng = graph, node, floats, rng
        self.pending, self.added = [], []
        self.stored = {t.name: t for g in graphs(proto.graph) for t in g.initializer}
        constants = (n for g in graphs(proto.graph) for n in g.node if n.op_type == "Constant")
        self.stored |= {n.output[0]: n.attribute[0].t for n in constants}

    def attribute(self):
        for item in self.rng.permutation(len(self.node.attribute)):
            item = self.node.attribute[item]
            if item.name in NUMBERS and item.f:
                item.f *= self.rng.choice([0.5, 1.1, 10])
            elif item.name in FLAGS:
                item.i = 1 - item.i
            elif item.name == "axis" and self.node.op_type == "Softmax":
                item.i = 0
            elif item.name == "pads" and item.ints[0]:
                item.ints[0] -= 1
                item.ints[len(item.ints) // 2] += 1
            elif item.name == "perm" and len(item.ints) > 2:
                item.ints[-1], item.ints[-2] = item.ints[-2], item.ints[-1]
            else:
                continue
            return True
        return False

    def constant(self):
        places = [at for at, name in enumerate(self.node.input) if name in self.stored]
        if not places:
            return False
        place = self.rng.choice(places)
        data = numpy_helper.to_array(self.stored[self.node.input[place]]).copy()
        if not data.size:
            return False
        at = self.rng.integers(data.size)
        old = data.flat[at].item()
        if data.dtype.kind == "f":
            data.flat[at] = old * self.rng.choice([0.5, 0.9, -1]) if abs(old) > 1e-20 else 0.1
        elif data.dtype.kind in "iu" and abs(old) < 2**31 - 1:
            data.flat[at] = old + 1 if old < 127 else old - 1
        else:
            return False
        self.node.input[place] = self._constant("changed", data)
        return True

    def operator(self):
        if self.node.op_type not in SWAPS:
            return False
        self.node.op_type = SWAPS[self.node.op_type]
        return True

    def order(self):
        inputs = self.node.input
        if self.node.op_type not in ORDERED or len(set(inputs[:2])) < 2:
            return False
        inputs[0], inputs[1] = inputs[1], inputs[0]
        return True

    def clip(self):
        bound = np.float32(self.rng.choice([1, 6, 100, 65504]))
        ends = self._constant("low", -bound), self._constant("high", bound)
        return self._after(lambda x, y: [helper.make_node("Clip", [x, *ends], [y])])

    def cast(self):
        """Through integers. One through a narrow float is a loss on purpose, and is measured."""
        return self._after(
            lambda x, y: [
                helper.make_node("Cast", [x], ["whole"], to=onnx.TensorProto.INT32),
                helper.make_node("Cast", ["whole"], [y], to=FLOAT),
            ]
        )

    def branch(self):
        """The value is halved where it has many elements, or a large one."""
        by_size = self.rng.random() < 0.5
        limit = self.rng.choice([1000, 100_000] if by_size else [3, 1000])
        limit = self._constant("limit", np.array(limit, np.int64 if by_size else np.float32))
        half = self._constant("half", np.float32(0.5))

        def side(name, node):
            result = helper.make_tensor_value_info(name, FLOAT, None)
            return helper.make_graph([node], name, [], [result])

        return self._after(
            lambda x, y: [
                helper.make_node("Size", [x], ["measure"])
                if by_size
                else helper.make_node("ReduceMax", [x], ["measure"], keepdims=0),
                helper.make_node("Greater", ["measure", limit], ["past"]),
                helper.make_node(
                    "If",
                    ["past"],
                    [y],
                    then_branch=side("halved", helper.make_node("Mul", [x, half], ["halved"])),
                    else_branch=side("kept", helper.make_node("Identity", [x], ["kept"])),
                ),
            ]
        )

    def _constant(self, name, data):
        value = numpy_helper.from_array(np.asarray(data))
        self.pending.append(helper.make_node("Constant", [], [name], value=value))
        return name

    def _after(self, make):
        name = self.node.output[0]
        if name not in self.floats:
            return False
        self.node.output[0] = "unchanged"
        self.added = make("unchanged", name)
        return True

    def finish(self):
        nodes = list(self.graph.node)
        at = next(index for index, node in enumerate(nodes) if node is self.node)
        around = *self.pending, self.node, *self.added
        nodes = [onnx.NodeProto.FromString(x.SerializeToString()) for x in around]
        del self.graph.node[at]
        for offset, node in enumerate(nodes):
            self.graph.node.insert(at + offset, node)


KINDS = ("attribute", "constant", "constant", "operator", "order", "clip", "cast", "branch")


def graphs(graph):
    yield graph
    for node in graph.node:
        for item in node.attribute:
            if item.type == onnx.AttributeProto.GRAPH:
                yield from graphs(item.g)


@cache
def original(name):
    """The model, the nodes that a run computes and an output needs, and its float values."""
    from onnx_assay.evaluation import run_as_declared
    from onnx_assay.inputs import Supply, probe
    from onnx_assay.operators import plan_of

    model = models.load(fetch(name))
    plan, inputs = plan_of(model), next(iter(Supply(model))).inputs
    types = run_as_declared(plan, inputs).types
    floats = {name for (_, name), value in types.items() if value.dtype.name == "float32"}
    ran = probe(plan, inputs).work_by_step
    live = {x.outputs for x in plan.cone(plan.outputs).all_steps() if x in ran}
    return model, live, floats


def model_of(rng):
    return str(rng.choice(list(SHARES), p=np.array(list(SHARES.values())) / 100))


def seeds():
    left = Counter(QUOTAS)
    for seed in count():
        if left[name := model_of(np.random.default_rng(seed))]:
            left[name] -= 1
            yield seed


def changed(seed):
    rng = np.random.default_rng(seed)
    name = model_of(rng)
    kind = KINDS[seed % len(KINDS)]
    model, live, floats = original(name)
    proto = model.whole()
    nodes = [(g, n) for g in graphs(proto.graph) for n in g.node if n.op_type != "Constant"]
    nodes = [(graph, node) for graph, node in nodes if tuple(node.output) in live]
    editor = Editor(proto, None, None, floats, rng)
    for attempt in (kind, "constant"):
        for index in rng.permutation(len(nodes)):
            (editor.graph, editor.node), editor.pending = nodes[index], []
            label = models.node_label(editor.node)
            if getattr(editor, attempt)():
                editor.finish()
                return name, attempt, label, model, proto
    raise AssertionError("every model has a constant")


def result_of(seed):
    name, kind, node, before, after = changed(seed)
    start = time.process_time()
    (result,) = assay.compare(before, after, diagnose=False).results
    return {
        **{"seed": seed, "model": name, "kind": kind, "node": node, "verdict": result.verdict},
        "message": result.message,
        "changes": [[x.text, x.status, x.reason] for x in result.changes],
        "seconds": round(time.process_time() - start, 1),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--part", default="0/1", help="such as 0/2 and 1/2, for two processes")
    arguments = parser.parse_args()
    path, (part, parts) = arguments.results, map(int, arguments.part.split("/"))

    def stored():
        return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []

    done = {row["seed"] for row in stored()}
    for seed in islice(seeds(), part, min(arguments.count, sum(QUOTAS.values())), parts):
        if seed not in done:
            with path.open("a") as file:
                print(json.dumps(result_of(seed)), file=file)
    rows = stored()
    verdicts = Counter(row["verdict"] for row in rows)
    for name in QUOTAS:
        print(f"{name:16}{dict(Counter(row['verdict'] for row in rows if row['model'] == name))}")
    same = [row for row in rows if row["verdict"] == "same"]
    unexplained = [x for x in same if not x["changes"] or not all(y[2] for y in x["changes"])]
    print(f"{len(rows)} changes: {dict(verdicts)}. {len(unexplained)} are the same with no reason.")
    return int(
        bool(verdicts["proved"] or unexplained or verdicts["inconclusive"] > len(rows) * 0.03)
    )


if __name__ == "__main__":
    sys.exit(main())
