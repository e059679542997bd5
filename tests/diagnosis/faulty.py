"""Subjects with defects put in on purpose. They need only onnx and numpy.

As a program, this file is a transform from one file to another.
"""

import os
import sys
import time
from dataclasses import dataclass, replace

import onnx
from onnx.reference import ReferenceEvaluator


def graphs(model):
    waiting = [model.graph, *model.functions]
    while waiting:
        yield (graph := waiting.pop())
        waiting += [a.g for node in graph.node for a in node.attribute if a.HasField("g")]


def pairs(model, first, second):
    """Each `second` that reads a `first`. A fusion leaves alone a value that is an output."""
    for graph in graphs(model):
        shown = {getattr(value, "name", value) for value in graph.output}
        inner = {node.output[0] for node in graph.node if node.op_type == first} - shown
        yield from (n for n in graph.node if n.op_type == second and inner.intersection(n.input))


def fuse_abs_neg(model):
    for node in pairs(model, "Abs", "Neg"):
        node.op_type = "Identity"


def fuse_sin_cos(model):
    for node in pairs(model, "Sin", "Cos"):
        node.op_type = "Sin"


def raise_on_floor_ceil(model):
    for node in pairs(model, "Floor", "Ceil"):
        raise RuntimeError(f"cannot fuse {node.output[0]!r}")


def abort_on_exp_sqrt(model):
    if any(pairs(model, "Exp", "Sqrt")):
        os.abort()


def hang_on_relu_tanh(model):
    if any(pairs(model, "Relu", "Tanh")):
        time.sleep(600)


def harmless(model):
    pass


PASSES = {
    "tidy": harmless,
    "abs_neg": fuse_abs_neg,
    "sin_cos": fuse_sin_cos,
    "sin_cos_again": fuse_sin_cos,
    "floor_ceil": raise_on_floor_ceil,
    "exp_sqrt": abort_on_exp_sqrt,
    "relu_tanh": hang_on_relu_tanh,
    "tidy_again": harmless,
}


@dataclass(frozen=True)
class Optimiser:
    """Whatever is off, it takes Atan for Asinh."""

    passes: tuple = tuple(PASSES)
    name = "faulty"
    version = "1.0"

    def without(self, passes):
        return replace(self, passes=tuple(name for name in self.passes if name not in passes))

    def __call__(self, model):
        for name in self.passes:
            PASSES[name](model)
        for node in (node for graph in graphs(model) for node in graph.node):
            node.op_type = "Asinh" if node.op_type == "Atan" else node.op_type
        return model


class Runtime(Optimiser):
    def run(self, model, inputs):
        names = [value.name for value in model.graph.output]
        return dict(zip(names, ReferenceEvaluator(self(model)).run(None, inputs), strict=True))


class Observed(Runtime):
    def observe(self, model, inputs):
        values = ReferenceEvaluator(self(model)).run(None, inputs, intermediate=True)
        return {name: value for name, value in values.items() if name}


optimiser, runtime, observed = Optimiser(), Runtime(), Observed()

if __name__ == "__main__":
    onnx.save(optimiser(onnx.load(sys.argv[1])), sys.argv[2])
