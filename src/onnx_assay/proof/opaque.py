"""A node whose rule will not trace, as an instruction that equals only the same node."""

from collections.abc import Sequence
from typing import Any

import onnx
from google.protobuf.message import Message

from onnx_assay.core.errors import ModelError
from onnx_assay.core.instructions import Instruction, Untyped
from onnx_assay.core.tensor import Array, Value
from onnx_assay.models import element_type, onnx_type
from onnx_assay.operators import Step
from onnx_assay.proof import control
from onnx_assay.proof.control import Outline
from onnx_assay.proof.tracing import Tracer


def opaque_results(
    tracer: Tracer, step: Step, arguments: Sequence[Value | None], blocks: Sequence[Instruction]
) -> list[Instruction]:
    table, node = tracer.table, step.node
    domain = "" if node.domain == "ai.onnx" else node.domain
    has_schema = onnx.defs.has(node.op_type, step.opset, domain)
    schema = onnx.defs.get_schema(node.op_type, step.opset, domain) if has_schema else None
    given = {
        index: control.packed(table, value)
        for index, value in enumerate(arguments)
        if value is not None
    }
    attributes = {key: value for key, value in sorted(step.attributes.items()) if key != "call"}
    tensors = [table.adopt(value) for value in attributes.values() if isinstance(value, Array)]
    parameters: dict[str, Any] = {
        "operator": f"{domain}.{node.op_type}" if domain else node.op_type,
        "version": schema.since_version if schema else step.opset,
    }
    if attributes:
        parameters["attributes"] = tuple((key, _hashable(x)) for key, x in attributes.items())
    if len(given) != len(arguments):
        parameters["inputs"] = tuple(given)
    if len(step.outputs) != 1:
        parameters["outputs"] = tuple(map(bool, step.outputs))
    if step.rule is None or step.is_random:
        parameters["key"] = step.outputs  # Two such nodes need not give the same values.
    whole = control.made(table, "opaque", None, [*given.values(), *tensors, *blocks], **parameters)
    if not whole.is_original:
        tracer.doubt()
    inferred = _inferred(schema, step, given) if schema and step.rule and not blocks else {}
    return control.results_of(table, whole, [_outline(inferred.get(x)) for x in step.outputs])


def _hashable(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_hashable, value))
    if isinstance(value, Message):
        return value.SerializeToString(deterministic=True)
    if isinstance(value, float):
        return repr(value)  # Tells the zeros apart, and makes a NaN equal itself.
    return "tensor" if isinstance(value, Array) else value


def _inferred(
    schema: onnx.defs.OpSchema, step: Step, given: dict[int, Instruction]
) -> dict[str, onnx.TypeProto]:
    """The results' types by ONNX's own inference. Only element types and ranks are taken."""
    if any(isinstance(item, Untyped) for item in given.values()):
        return {}
    types = {}
    for index, item in given.items():
        shape = [size if isinstance(size, int) else None for size in item.shape]
        types[step.inputs[index]] = onnx.helper.make_tensor_type_proto(onnx_type(item.dtype), shape)
    imports = [onnx.helper.make_opsetid(schema.domain, step.opset)]
    try:
        return onnx.shape_inference.infer_node_outputs(
            schema, step.node, types, None, None, imports
        )
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
        return {}


def _outline(inferred: onnx.TypeProto | None) -> Outline:
    if inferred is None or not inferred.tensor_type.HasField("shape"):
        return None
    try:
        dtype = element_type(inferred.tensor_type.elem_type)
    except ModelError:
        return None
    return dtype, (None,) * len(inferred.tensor_type.shape.dim)
