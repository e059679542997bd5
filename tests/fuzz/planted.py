"""A small optimiser with two wrong passes, and its next release, which mends one."""

import onnx

from tests.diagnosis.faulty import graphs

_REWRITES = {
    "drop_abs": ("Abs", "Identity"),
    "floor_to_ceil": ("Floor", "Ceil"),
    "keep_relu": ("Relu", "Relu"),
}


class Optimiser:
    name, version = "planted", "1"

    def __init__(self, passes=tuple(_REWRITES)):
        self.passes = list(passes)

    def without(self, passes):
        return Optimiser(name for name in self.passes if name not in passes)

    def __call__(self, model):
        result = onnx.ModelProto()
        result.CopyFrom(model)
        rewrites = dict(_REWRITES[name] for name in self.passes)
        for node in (node for graph in graphs(result) for node in graph.node):
            node.op_type = rewrites.get(node.op_type, node.op_type)
        return result


class Capping:
    """Its Relu is wrong only above 500, where no generated input lies."""

    name, version = "capping", "1"

    def __init__(self, passes=("cap_relu",)):
        self.passes = list(passes)

    def without(self, passes):
        return Capping(name for name in self.passes if name not in passes)

    def __call__(self, model):
        result = onnx.ModelProto()
        result.CopyFrom(model)
        graph = result.graph
        relus = [node for node in graph.node if node.op_type == "Relu" and self.passes]
        types = {x.name: x.type.tensor_type.elem_type for x in graph.input}
        for node in (x for x in relus if types.get(x.input[0]) == onnx.TensorProto.FLOAT):
            node.op_type = "Clip"
            for bound in (0, 500):
                node.input.append(name := f"{node.output[0]}_{bound}")
                graph.initializer.append(onnx.helper.make_tensor(name, 1, [], [bound]))
        return result


def without_switches(model):
    return Optimiser()(model)


subtle = Capping()
faulty = Optimiser()
mended = faulty.without(["drop_abs"])
FAULTY, MENDED, SUBTLE = (f"py:tests.fuzz.planted:{x}" for x in ("faulty", "mended", "subtle"))
GUILTY = {("drop_abs",), ("floor_to_ceil",)}
