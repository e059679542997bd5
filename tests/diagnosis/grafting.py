"""Putting a known case inside a real model."""

import math

import numpy as np
import onnx
from onnx import TensorProto, compose, helper, numpy_helper

PREFIX = "graft/"


def grafted(real, case, place):
    """The case reads a few elements of one value and adds its result to it.

    `place` is how far through the model that value lies, from 0 to 1.
    """
    piece = compose.add_prefix(case.model.proto, PREFIX).graph
    model = onnx.version_converter.convert_version(real, case.model.opsets[""])
    model.ir_version = max(model.ir_version, case.model.proto.ir_version)
    graph = model.graph
    hosts = [i for i, node in enumerate(graph.node) if node.op_type in ("Conv", "MatMul")]
    index = hosts[round(place * (len(hosts) - 1))]
    name, graph.node[index].output[0] = graph.node[index].output[0], "host"
    nodes = []

    def add(op_type, *inputs, output=None, **attributes):
        names = [x if isinstance(x, str) else constant(x) for x in inputs]
        nodes.append(
            helper.make_node(op_type, names, [output or f"glue{len(nodes)}"], **attributes)
        )
        return nodes[-1].output[0]

    def constant(array):
        graph.initializer.append(numpy_helper.from_array(array, f"fixed{len(graph.initializer)}"))
        return graph.initializer[-1].name

    flat = add("Mul", add("Sigmoid", add("Reshape", "host", np.array([-1]))), np.float32(0.5))
    for declared, given in zip(piece.input, case.inputs.values(), strict=True):
        some = add("Slice", flat, np.array([0]), np.array([math.prod(given.shape)]))
        some = add("Reshape", some, np.array(given.shape))
        some = add("Cast", some, to=declared.type.tensor_type.elem_type)
        add("Add", some, given, output=declared.name)
    nodes += piece.node
    result = add("Cast", piece.output[0].name, to=TensorProto.FLOAT)
    add("Add", "host", add("ReduceMean", add("Tanh", result), keepdims=0), output=name)
    graph.initializer.extend(piece.initializer)
    for offset, node in enumerate(nodes, 1):
        graph.node.insert(index + offset, node)
    return model
