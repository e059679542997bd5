"""Making a model's intermediate values visible."""

import copy
from collections.abc import Container

from onnx import GraphProto

from onnx_assay.models import Model

_BLOCKED_DOMAIN = "com.microsoft.nchwc"


def with_intermediates(model: Model, wanted: Container[str], *, in_place: bool = False) -> Model:
    """The model with these values of its main graph as outputs too."""
    proto = model.proto if in_place else copy.deepcopy(model.proto)
    skipped = {value.name for value in proto.graph.output} | _blocked(proto.graph)
    for name in intermediates(proto.graph):
        if name in wanted and name not in skipped:
            proto.graph.output.add(name=name)
    return model.with_proto(proto)


def intermediates(graph: GraphProto) -> list[str]:
    computed = (node for node in graph.node if node.op_type != "Constant")
    return [name for node in computed for name in node.output if name]


def _blocked(graph: GraphProto) -> set[str]:
    """The values that ONNX Runtime holds with their channels in blocks."""
    blocked: set[str] = set()
    for node in graph.node:
        if node.op_type != "ReorderOutput" and (
            node.domain == _BLOCKED_DOMAIN or not blocked.isdisjoint(node.input)
        ):
            blocked.update(filter(None, node.output))
    return blocked
