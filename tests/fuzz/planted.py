"""A small optimiser with two wrong passes, and its next release, which mends one."""

import onnx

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
        for node in result.graph.node:
            node.op_type = rewrites.get(node.op_type, node.op_type)
        return result


faulty = Optimiser()
mended = faulty.without(["drop_abs"])
FAULTY, MENDED = (f"py:tests.fuzz.planted:{name}" for name in ("faulty", "mended"))
GUILTY = {("drop_abs",), ("floor_to_ceil",)}
