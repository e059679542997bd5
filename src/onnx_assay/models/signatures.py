"""Holding each node to its operator's signature: attributes, arity and types.

A type here is a serialised TypeProto with no shape, or None where it is not known. A model has few
distinct combinations of operator, attributes and types, so ONNX is asked about each only once.
"""

import re
from collections import ChainMap
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any, TypeAlias

import onnx
from onnx import AttributeProto, GraphProto, NodeProto, TensorProto, TypeProto, defs, helper

from onnx_assay.core.errors import ModelError
from onnx_assay.models.graphs import find_schema, node_label, normal_domain, subgraphs
from onnx_assay.models.model import Model, node_opset
from onnx_assay.models.tensors import element_type

_Type: TypeAlias = bytes | None
_Scope: TypeAlias = ChainMap[str, _Type]

_NEWEST = {domain: newest for domain, (_, newest) in defs.C.schema_version_map().items()}
# ONNX Runtime writes these in the standard's domain, at any version.
_RUNTIME_OPERATORS = frozenset(
    {"LayerNormalization", "SimplifiedLayerNormalization", "MemcpyFromHost", "MemcpyToHost"}
)
_ONNX_ERRORS = (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError)
_HEAVY = (AttributeProto.TENSOR, AttributeProto.SPARSE_TENSOR, AttributeProto.GRAPH)


def check_types(model: Model) -> None:
    """Check a model that has no functions, and whose names are sound."""
    graph = model.proto.graph
    stored = {tensor.name for tensor in graph.initializer}
    for value in graph.input:
        if _shapeless(value.type) is None and value.name not in stored:
            raise ModelError(f"input {value.name!r} has no type.")
    _check_graph(graph, [], ChainMap(), model)


def _check_graph(graph: GraphProto, fed: list[_Type], outer: _Scope, model: Model) -> list[_Type]:
    local: dict[str, _Type] = {value.name: None for value in graph.input}
    local.update((value.name, given) for value, given in zip(graph.input, fed, strict=False))
    local.update((tensor.name, _tensor(tensor.data_type)) for tensor in graph.initializer)
    local.update((s.values.name, _tensor(s.values.data_type)) for s in graph.sparse_initializer)
    for value in graph.input:
        local[value.name] = _agree(value.name, local[value.name], _shapeless(value.type))
    declared = {value.name: _shapeless(value.type) for value in (*graph.value_info, *graph.output)}
    scope = outer.new_child(local)
    for node in graph.node:
        try:
            inputs = tuple((local.get(name) or scope[name]) if name else b"" for name in node.input)
            found = _check_node(node, inputs, scope, model)
            for index, name in enumerate(node.output):
                inferred = found[index] if index < len(found) else None
                local[name] = _agree(name, inferred, declared.get(name))
        except ModelError as error:
            raise ModelError(f"{node_label(node)}: {error}") from None
    return [_agree(value.name, local[value.name], declared[value.name]) for value in graph.output]


def _check_node(
    node: NodeProto, inputs: tuple[_Type, ...], scope: _Scope, model: Model
) -> Sequence[_Type]:
    domain, version = normal_domain(node.domain), node_opset(node, model) or 0
    schema = find_schema(node.op_type, domain, version)
    if version > _NEWEST.get(domain, 0):
        schema = None  # Someone's own domain, or a release of the standard that we have not seen.
    elif schema is None and node.op_type not in _RUNTIME_OPERATORS:
        raise ModelError(
            f"opset {version} of {domain or 'ai.onnx'} has no such operator, "
            "and no function defines it."
        )
    bodies = subgraphs(node)
    outputs: Sequence[_Type] = ()
    if schema is not None:
        attributes = tuple(map(_outline, node.attribute))
        written = tuple(map(bool, node.output))
        known = tuple(kind and None for kind in inputs) if bodies else inputs
        outputs = _infer(node.op_type, domain, version, attributes, known, written)
    if schema is not None and node.op_type in ("If", "Loop", "Scan"):
        return _check_control_flow(node, inputs, scope, model)
    for body in bodies:
        _check_graph(body, [], scope, model)
    return outputs


def _check_control_flow(
    node: NodeProto, inputs: tuple[_Type, ...], scope: _Scope, model: Model
) -> list[_Type]:
    boolean, count = _tensor(TensorProto.BOOL), _tensor(TensorProto.INT64)
    fixed = {"If": [boolean], "Loop": [count, boolean]}.get(node.op_type, [])
    for name, given, needed in zip(node.input, inputs, fixed, strict=False):
        if given and given != needed:
            raise ModelError(f"{name!r} is {_describe(given)} and must be {_describe(needed)}.")
    if node.op_type == "Scan":
        has_lengths = (node_opset(node, model) or 0) < 9
        fed = list(inputs[has_lengths:])
    else:
        # A body may declare a carried optional as what it holds, so its own word is taken.
        fed = [*fixed, *[None] * len(inputs[2:])] if node.op_type == "Loop" else []
    skipped = node.op_type == "Loop"  # The body's first result is the condition.
    outputs: list[_Type] = [None] * len(node.output)
    for body in subgraphs(node):
        if len(body.input) != len(fed) or len(body.output) != len(outputs) + skipped:
            raise ModelError(
                f"graph {body.name!r} has {len(body.input)} inputs and {len(body.output)} outputs, "
                f"and must have {len(fed)} and {len(outputs) + skipped}."
            )
        results = _check_graph(body, fed, scope, model)[skipped:]
        outputs = list(map(_agree, node.output, outputs, results))
    return outputs


def _outline(attribute: AttributeProto) -> bytes:
    """An attribute without the weights or nodes that it holds."""
    if attribute.ref_attr_name:
        raise ModelError(f"attribute {attribute.name!r} is a reference, outside any function.")
    if attribute.type not in _HEAVY:
        return attribute.SerializeToString()
    outline = AttributeProto(name=str(attribute.name), type=attribute.type)
    if attribute.HasField("t"):
        outline.t.data_type = attribute.t.data_type
        outline.t.dims.extend(attribute.t.dims)
    elif attribute.HasField("sparse_tensor"):
        outline.sparse_tensor.values.data_type = attribute.sparse_tensor.values.data_type
    elif attribute.HasField("g"):
        outline.g.name = "body"
    return outline.SerializeToString()


@lru_cache(maxsize=4096)
def _infer(
    op_type: str,
    domain: str,
    version: int,
    attributes: tuple[bytes, ...],
    inputs: tuple[_Type, ...],
    written: tuple[bool, ...],
) -> tuple[_Type, ...]:
    """The types of a node's outputs. An omitted input has the type b""."""
    node = NodeProto(
        op_type=op_type,
        domain=domain,
        input=["" if kind == b"" else f"input {index}" for index, kind in enumerate(inputs)],
        output=[f"output {index}" if used else "" for index, used in enumerate(written)],
        attribute=map(AttributeProto.FromString, attributes),
    )
    schema = defs.get_schema(op_type, version, domain)
    _check_signature(node, schema)
    if None in inputs or any(attribute.HasField("g") for attribute in node.attribute):
        return ()
    types = {
        name: TypeProto.FromString(kind)
        for name, kind in zip(node.input, inputs, strict=True)
        if kind
    }
    imports = [helper.make_opsetid(domain, version)]
    try:
        found = onnx.shape_inference.infer_node_outputs(schema, node, types, opset_imports=imports)
    except (*_ONNX_ERRORS, RuntimeError, IndexError) as error:
        if "[ShapeInferenceError]" in str(error) or not isinstance(error, _ONNX_ERRORS):
            return _constrained(schema, inputs, len(written))  # It wanted shapes or values.
        given = ", ".join(_describe(kind) for kind in inputs if kind)
        cause = re.sub(r"\[\w+\] ?", "", str(error)).splitlines()[0].rstrip(". ")
        raise ModelError(f"{cause}. Its inputs are ({given}).") from None
    return tuple(_shapeless(found[name]) if name in found else None for name in node.output)


def _constrained(schema: defs.OpSchema, inputs: Sequence[_Type], count: int) -> tuple[_Type, ...]:
    """Hold tensors to the schema's type constraints, and give the outputs that share one."""
    bound: dict[str, bytes] = {}
    for formal, kind in zip(schema.inputs, inputs, strict=False):
        if kind and (code := TypeProto.FromString(kind).tensor_type.elem_type):
            allowed = f"tensor({TensorProto.DataType.Name(code).lower()})" in formal.types
            if not allowed or bound.setdefault(formal.type_str, kind) != kind:
                raise ModelError(f"its input {formal.name!r} cannot be {_describe(kind)}.")
    return tuple(bound.get(formal.type_str) for formal in schema.outputs[:count])


def _check_signature(node: NodeProto, schema: defs.OpSchema) -> None:
    operator = f"{schema.name}-{schema.since_version}"
    if schema.deprecated and schema.name != "GroupNormalization":  # Exporters still write that.
        raise ModelError(f"the operator was removed in opset {schema.since_version}.")
    for kind, names, formals, least, most in (
        ("input", node.input, schema.inputs, schema.min_input, schema.max_input),
        ("output", node.output, schema.outputs, schema.min_output, schema.max_output),
    ):
        if not least <= len(names) <= most:
            bound = f"at least {least}" if len(names) < least else f"at most {most}"
            raise ModelError(f"it has {len(names)} {kind}s, and {operator} takes {bound}.")
        for name, formal in zip(names, formals, strict=False):
            if not name and formal.option == defs.OpSchema.FormalParameterOption.Single:
                raise ModelError(f"its {kind} {formal.name!r} is omitted, and is not optional.")
    if schema.inputs and schema.inputs[-1].option == defs.OpSchema.FormalParameterOption.Variadic:
        listed = schema.inputs[-1].name
        if "" in node.input[len(schema.inputs) - 1 :]:
            raise ModelError(f"one of its {listed!r} is omitted, and none is optional.")
    given = {attribute.name: attribute.type for attribute in node.attribute}
    if len(given) < len(node.attribute):
        raise ModelError("it has two attributes of one name.")
    if schema.name == "Constant" and len(given) != 1:
        raise ModelError(f"it has {len(given)} values, and must have one.")
    known = schema.attributes
    for name, code in given.items():
        if name in known:
            needed: Any = known[name].type
            if code != int(needed):
                actual = AttributeProto.AttributeType.Name(code)
                raise ModelError(f"attribute {name!r} is {actual} and must be {needed.name}.")
        # The schema of LayerNormalization allows any attribute.
        elif not str(name).startswith("__") and schema.name != "LayerNormalization":
            raise ModelError(f"{operator} has no attribute {name!r}.")
    for name, formal_attribute in known.items():
        if formal_attribute.required and name not in given:
            raise ModelError(f"it lacks the attribute {name!r}, which {operator} requires.")


def _agree(name: str, found: _Type, declared: _Type) -> _Type:
    if found and declared and found != declared:
        raise ModelError(f"{name!r} is {_describe(found)} and is declared {_describe(declared)}.")
    return found or declared


@cache
def _tensor(code: int) -> bytes:
    element_type(code)
    return helper.make_tensor_type_proto(code, None).SerializeToString()


def _shapeless(kind: TypeProto) -> _Type:
    which = kind.WhichOneof("value")
    if which in ("tensor_type", "sparse_tensor_type"):
        code = getattr(kind, which).elem_type
        return _tensor(code) if code else None
    if which is None or which == "opaque_type":
        return kind.SerializeToString() or None
    field = "value_type" if which == "map_type" else "elem_type"
    if not (inner := _shapeless(getattr(getattr(kind, which), field))):
        return None
    bare = TypeProto()
    bare.CopyFrom(kind)
    bare.ClearField("denotation")
    getattr(getattr(bare, which), field).ParseFromString(inner)
    return bare.SerializeToString()


def _describe(serialised: _Type) -> str:
    kind = TypeProto.FromString(serialised or b"")
    which = kind.WhichOneof("value") or "unknown"
    if which == "tensor_type":
        return element_type(kind.tensor_type.elem_type).name
    if which in ("sequence_type", "optional_type"):
        inner = _describe(getattr(kind, which).elem_type.SerializeToString())
        return f"{which.removesuffix('_type')}({inner})"
    return which.removesuffix("_type")
