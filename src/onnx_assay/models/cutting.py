"""Making a model from some of another's nodes. Weights that lie in a file stay there."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, TypeProto, ValueInfoProto, helper

from onnx_assay.core.dtypes import dtype_of
from onnx_assay.models.graphs import (
    FunctionKey,
    all_nodes,
    all_tensors,
    callee,
    captured_names,
    function_key,
)
from onnx_assay.models.model import Model
from onnx_assay.models.tensors import is_external, onnx_type

_MOST_SHOWN = 64  # Elements of a tensor that an outline keeps. Shapes and axes have fewer.


def reads_of(node: NodeProto) -> list[str]:
    """A node's inputs, and the names that its subgraphs read from outside."""
    return [name for name in dict.fromkeys([*node.input, *captured_names(node)]) if name]


def assemble(
    model: Model,
    nodes: Sequence[NodeProto],
    outputs: Sequence[ValueInfoProto],
    inputs: Sequence[ValueInfoProto] = (),
    constants: Sequence[TensorProto] = (),
    *,
    keep_idle: bool = True,
) -> Model:
    """A model of these nodes, with the inputs, weights and functions of `model` that they use.

    `inputs` and `constants` are added. With `keep_idle`, so is what nothing used in `model`.
    """
    source, old = model.proto, model.proto.graph
    wanted, called = _used(nodes, outputs), _called(nodes, source)
    if keep_idle:
        stored = [*old.input, *old.initializer, *(each.values for each in old.sparse_initializer)]
        wanted |= {value.name for value in stored} - _used(old.node, old.output)  # type: ignore[attr-defined]
        called |= set(map(function_key, source.functions)) - _called(old.node, source)
    proto = ModelProto(ir_version=source.ir_version, opset_import=source.opset_import)
    proto.functions.extend(f for f in source.functions if function_key(f) in called)
    graph = proto.graph
    graph.name = old.name or "model"
    graph.node.extend(nodes)
    graph.output.extend(outputs)
    graph.input.extend(value for value in (*old.input, *inputs) if value.name in wanted)
    graph.initializer.extend(t for t in (*old.initializer, *constants) if t.name in wanted)
    graph.sparse_initializer.extend(t for t in old.sparse_initializer if t.values.name in wanted)
    inner = {name for node in nodes for name in node.output} - {value.name for value in outputs}
    graph.value_info.extend(value for value in old.value_info if value.name in inner)
    if proto.ir_version < 4:  # Until then, every initializer had to be an input too.
        listed = {value.name for value in graph.input}
        graph.input.extend(_declared(t) for t in graph.initializer if t.name not in listed)
    return Model(proto, model.folder)


def needed_nodes(nodes: Sequence[NodeProto], names: Iterable[str]) -> list[NodeProto]:
    """Those that the values with these names follow from, in order."""
    needed, kept = set(names), []
    for node in reversed(nodes):
        if not needed.isdisjoint(node.output):
            kept.append(node)
            needed.update(reads_of(node))
    return kept[::-1]


def _used(nodes: Iterable[NodeProto], outputs: Iterable[ValueInfoProto]) -> set[str]:
    return {name for node in nodes for name in reads_of(node)} | {value.name for value in outputs}


def _called(nodes: Sequence[NodeProto], proto: ModelProto) -> set[FunctionKey]:
    functions = {function_key(function): function for function in proto.functions}
    called: set[FunctionKey] = set()
    waiting = list(all_nodes(GraphProto(node=nodes))) if functions else []
    while waiting:
        key = callee(waiting.pop())
        if key in functions and key not in called:
            called.add(key)
            waiting.extend(all_nodes(functions[key]))
    return called


def type_of(value: Any, *, sizes: bool = True) -> TypeProto | None:
    """The type of an array or a list of them. None where the value alone does not tell it."""
    if isinstance(value, np.ndarray):
        shape = list(value.shape) if sizes else [None] * value.ndim
        return helper.make_tensor_type_proto(onnx_type(dtype_of(value.dtype)), shape)
    if isinstance(value, list) and value and (item := type_of(value[0])) is not None:
        item.tensor_type.ClearField("shape")
        return helper.make_sequence_type_proto(item)
    return None


def outline(model: Model) -> ModelProto:
    """A light copy, in which a large tensor has its type and shape and no data."""
    proto = ModelProto()
    proto.CopyFrom(model.proto)
    for tensor in all_tensors(proto):
        if math.prod(tensor.dims) > _MOST_SHOWN:
            bare = TensorProto(name=tensor.name, data_type=tensor.data_type, dims=tensor.dims)
            tensor.CopyFrom(bare)
        elif is_external(tensor):
            tensor.raw_data = model.external_bytes(tensor).tobytes()
            tensor.ClearField("external_data")
            tensor.ClearField("data_location")
    return proto


def inferred_types(model: Model) -> dict[str, TypeProto] | None:
    """What ONNX infers of the main graph's values. None if it finds a contradiction."""
    try:
        graph = onnx.shape_inference.infer_shapes(outline(model), True, strict_mode=True).graph
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
        return None
    return {value.name: value.type for value in (*graph.value_info, *graph.output)}


def _declared(tensor: TensorProto) -> ValueInfoProto:
    return helper.make_tensor_value_info(tensor.name, tensor.data_type, list(tensor.dims))
