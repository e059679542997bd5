"""An operator's function body, from the standard or from ONNX Runtime, in the place of its call."""

from collections.abc import Sequence
from contextlib import suppress

from onnx import FunctionProto, ModelProto, TensorProto, TypeProto, defs, helper, numpy_helper

from onnx_assay import models
from onnx_assay.core.errors import ModelError
from onnx_assay.models import Model, all_nodes
from onnx_assay.models.graphs import all_tensors, versions
from onnx_assay.subjects import RuntimeHandle, SubjectFailure, SubjectUnsupported, resolve

_DOMAIN = "body"
_FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16)


def body_versions(schema: defs.OpSchema, opset: int) -> list[int]:
    """The opsets, up to this one, for which the standard writes the operator's body."""
    written = [*schema.function_opset_versions, *schema.context_dependent_function_opset_versions]  # type: ignore[attr-defined]
    return sorted(version for version in written if version <= opset)


def standard_body(call: Model, schema: defs.OpSchema) -> FunctionProto | None:
    """None where the standard has no body for these types and attributes."""
    (node,) = call.proto.graph.node
    version = body_versions(schema, call.opsets[schema.domain])[-1]
    if version in schema.context_dependent_function_opset_versions:  # type: ignore[attr-defined]
        declared = {value.name: value.type for value in call.proto.graph.input}
        types = [declared.get(name, TypeProto()).SerializeToString() for name in node.input]
        try:
            content = schema.get_context_dependent_function_with_opset_version(  # type: ignore[attr-defined]
                version, node.SerializeToString(), types
            )
        except (ValueError, RuntimeError):
            return None
    else:
        content = schema.get_function_with_opset_version(version)  # type: ignore[attr-defined]
    function = FunctionProto.FromString(content)
    defaults = (attribute.default_value for attribute in schema.attributes.values())
    function.attribute_proto.extend(default for default in defaults if default.name)
    return function if function.node else None


def with_body(call: Model, function: FunctionProto, helpers: Sequence[FunctionProto] = ()) -> Model:
    """The call's model with this body inlined. Raises ModelError if that is not valid."""
    proto = ModelProto()
    proto.CopyFrom(call.proto)
    del proto.functions[:]
    proto.functions.extend([function, *helpers])
    # A body that depends on the context computes only the outputs that the call names.
    node, pairs = (
        proto.graph.node[0],
        zip(function.output, call.proto.graph.node[0].output, strict=False),
    )
    if len(node.output) <= len(function.output):
        proto.functions[0].output[:] = [formal for formal, actual in pairs if actual]
        node.output[:] = list(filter(None, node.output))
    # Under the operator's own name, the operator would win.
    proto.functions[0].domain = node.domain = _DOMAIN
    proto.opset_import.add(domain=_DOMAIN, version=1)
    for each in proto.functions:
        own = versions(each.opset_import)
        each.opset_import.extend(x for x in call.proto.opset_import if x.domain not in own)
    return models.standalone(models.validate(Model(proto, label="the body")))


def runtime_body(call: Model) -> Model | None:
    """ONNX Runtime has no way to ask for a body, but puts it in where a type has no kernel.

    Few of its operators have one for double, so that body is fitted to the call's type.
    """
    types = {value.type.tensor_type.elem_type for value in call.proto.graph.input} & {*_FLOATS}
    if len(types) == 1:
        (own,) = types
        if wide := _expanded(_retyped(call, own, TensorProto.DOUBLE)):
            return _retyped(wide, TensorProto.DOUBLE, own)
    return _expanded(call)


def _expanded(call: Model) -> Model | None:
    runtime, (node,) = resolve("ort:none"), call.proto.graph.node
    assert isinstance(runtime, RuntimeHandle)
    with suppress(SubjectFailure, SubjectUnsupported, ModelError):
        saved = runtime.optimized(call)
        if saved and all(inner.op_type != node.op_type for inner in all_nodes(saved.proto.graph)):
            return Model(saved.whole(), label="the body")
    return None


def _retyped(model: Model, old: int, new: int) -> Model:
    proto = model.whole()
    del proto.graph.value_info[:]
    for value in (*proto.graph.input, *proto.graph.output):
        if value.type.tensor_type.elem_type == old:
            value.type.tensor_type.elem_type = new
    for tensor in all_tensors(proto):
        if tensor.data_type == old:
            data = numpy_helper.to_array(tensor).astype(helper.tensor_dtype_to_np_dtype(new))
            tensor.CopyFrom(numpy_helper.from_array(data, tensor.name))
    for node in all_nodes(proto.graph):
        for attribute in node.attribute:
            if node.op_type == "Cast" and attribute.name == "to" and attribute.i == old:
                attribute.i = new
    return model.with_proto(proto)
