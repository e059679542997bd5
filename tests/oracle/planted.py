"""A runtime that is ONNX Runtime with one defect, and the defects to plant in real models."""

from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper


class Faulty:
    """Runs the model that it was made with, whichever it is given."""

    name = "faulty"

    def __init__(self, proto, after=lambda value: value):
        self._outputs = [output.name for output in proto.graph.output]
        self._after = after
        marked = onnx.ModelProto()
        marked.CopyFrom(proto)
        computed = (node for node in proto.graph.node if node.op_type != "Constant")
        inner = [name for node in computed for name in node.output if name not in self._outputs]
        marked.graph.output.extend(onnx.ValueInfoProto(name=name) for name in inner if name)
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        self._session = onnxruntime.InferenceSession(marked.SerializeToString(), options)

    def observe(self, model, inputs):
        names = [output.name for output in self._session.get_outputs()]
        return dict(zip(names, self._session.run(None, inputs), strict=True))

    def run(self, model, inputs):
        values = self._session.run(self._outputs, inputs)
        return dict(zip(self._outputs, map(self._after, values), strict=True))


@dataclass(frozen=True)
class Defect:
    model: str
    what: str
    op_type: str
    change: object
    where: object = None
    """Narrows the nodes of that type. The middle one of the rest is changed."""

    def plant(self, source):
        """The changed model, and the node of the source that was changed."""
        proto = onnx.ModelProto()
        proto.CopyFrom(source)
        graph = proto.graph
        places = [
            place
            for place, node in enumerate(graph.node)
            if node.op_type == self.op_type and (self.where is None or self.where(graph, node))
        ]
        place = places[len(places) // 2]
        self.change(graph, graph.node[place])
        return proto, source.graph.node[place]


def stored(graph, name):
    tensors = {
        node.output[0]: node.attribute[0].t for node in graph.node if node.op_type == "Constant"
    }
    tensors |= {tensor.name: tensor for tensor in graph.initializer}
    return numpy_helper.to_array(tensors[name]) if name in tensors else None


def attribute(node, name):
    found = (helper.get_attribute_value(item) for item in node.attribute if item.name == name)
    return next(found, None)


def with_attribute(name, change):
    def plant(graph, node):
        value = change(attribute(node, name))
        kept = [item for item in node.attribute if item.name != name]
        del node.attribute[:]
        node.attribute.extend([*kept, helper.make_attribute(name, value)])

    return plant


def with_constant(change):
    """Changes the node's last constant operand, for this node alone."""

    def plant(graph, node):
        position = max(i for i, name in enumerate(node.input) if stored(graph, name) is not None)
        old = stored(graph, node.input[position])
        new = np.asarray(change(old), old.dtype)
        graph.initializer.append(numpy_helper.from_array(new, "planted"))
        node.input[position] = "planted"

    return plant


def with_operator(op_type):
    def plant(graph, node):
        node.op_type = op_type

    return plant


def constant_that(test):
    def where(graph, node):
        operands = (stored(graph, name) for name in node.input)
        return any(operand is not None and test(operand) for operand in operands)

    return where


def tanh_for_erf(graph, node):
    """erf(z) is about tanh(2/√π · (z + 0.08943 z³)), which is GELU's other form."""
    (z,), place = node.input, list(graph.node).index(node)
    for name, value in (("p_cubic", 0.044715 * 2), ("p_slope", 2 / np.sqrt(np.pi))):
        graph.initializer.append(numpy_helper.from_array(np.float32(value), name))
    steps = [
        ("Mul", z, z),
        ("Mul", "p_0", z),
        ("Mul", "p_1", "p_cubic"),
        ("Add", "p_2", z),
        ("Mul", "p_3", "p_slope"),
    ]
    node.op_type, node.input[0] = "Tanh", "p_4"
    for index, (op_type, *inputs) in enumerate(steps):
        graph.node.insert(place + index, helper.make_node(op_type, inputs, [f"p_{index}"]))


def shifted(pads):
    return [pads[0] + 1, pads[1], pads[2] - 1, pads[3]]


def is_padded(graph, node):
    return min(attribute(node, "pads") or [0]) > 0


def one_weight_off(weights):
    weights = weights.copy()
    weights.flat[np.abs(weights).argmax()] *= 1.01
    return weights


def in_float16(weights):
    return weights.astype(np.float16)


is_epsilon = constant_that(lambda value: value.size == 1 and 0 < value.item() < 1e-4)
is_bias = constant_that(lambda value: value.size > 8 and value.dtype == np.float32)
is_scalar = constant_that(lambda value: value.size == 1 and value.dtype == np.float32)
is_weights = constant_that(lambda value: value.ndim >= 2 and value.size > 64)
nothing = with_constant(np.zeros_like)

DEFECTS = [
    Defect("minilm", "epsilon 1e-5 for 1e-12", "Add", with_constant(lambda _: 1e-5), is_epsilon),
    Defect("minilm", "softmax over the other axis", "Softmax", with_attribute("axis", lambda _: 2)),
    Defect("minilm", "GELU's tanh form", "Erf", tanh_for_erf),
    Defect("minilm", "dropped bias", "Add", nothing, is_bias),
    Defect("minilm", "scale off by 1e-4", "Div", with_constant(lambda k: k * 1.0001), is_scalar),
    Defect("minilm", "weights in float16", "MatMul", with_constant(in_float16), is_weights),
    Defect("minilm", "mask ignored", "Mul", nothing, constant_that(lambda v: v.min() < -1e30)),
    Defect(
        "minilm-int8", "epsilon 1e-5 for 1e-12", "Add", with_constant(lambda _: 1e-5), is_epsilon
    ),
    Defect("minilm-int8", "zero point off by one", "MatMulInteger", with_constant(lambda z: z + 1)),
    Defect("minilm-int8", "GELU's tanh form", "Erf", tanh_for_erf),
    Defect("magika", "dropped bias", "Add", nothing, is_bias),
    Defect("magika", "one weight off by 1%", "Conv", with_constant(one_weight_off)),
    # On valid bytes, a maximum then picks only places where both functions are 1.
    Defect("magika", "sigmoid for tanh", "Tanh", with_operator("Sigmoid")),
    Defect("ocr-detector", "shifted pad", "Conv", with_attribute("pads", shifted), is_padded),
    Defect(
        "ocr-detector", "other slope", "HardSigmoid", with_attribute("alpha", lambda a: a * 1.2)
    ),
    Defect(
        "ocr-detector",
        "rounding up in a resize",
        "Resize",
        with_attribute("nearest_mode", lambda _: "ceil"),
    ),
    Defect(
        "ocr-classifier",
        "batch norm epsilon",
        "BatchNormalization",
        with_attribute("epsilon", lambda _: 1e-3),
    ),
    Defect(
        "ocr-recogniser", "epsilon 1e-3 for 1e-5", "Add", with_constant(lambda _: 1e-3), is_epsilon
    ),
    Defect(
        "ocr-recogniser",
        "softmax over the other axis",
        "Softmax",
        with_attribute("axis", lambda _: 1),
    ),
    Defect("ocr-recogniser", "shifted pad", "Conv", with_attribute("pads", shifted), is_padded),
    Defect("ocr-classifier", "weights in float16", "Conv", with_constant(in_float16)),
    Defect("ocr-classifier", "clip at 5.9 for 6", "Clip", with_constant(lambda _: 5.9)),
    Defect(
        "ocr-classifier", "maximum for mean", "GlobalAveragePool", with_operator("GlobalMaxPool")
    ),
    Defect("voice-opset15", "dropped bias", "Conv", nothing, lambda _, node: len(node.input) == 3),
    Defect("voice-opset15", "edge for reflect", "Pad", with_attribute("mode", lambda _: "edge")),
    Defect("voice-sequence", "cell clipped", "LSTM", with_attribute("clip", lambda _: 3.0)),
]
