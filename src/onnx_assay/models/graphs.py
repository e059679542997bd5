"""Walking nested graphs, and naming their nodes."""

import json
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import TypeAlias

from onnx import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    OperatorSetIdProto,
    SparseTensorProto,
    TensorProto,
    defs,
)

# Metadata that the inliner leaves on a node.
ORIGIN_KEY = "onnx_assay.origin"
OPSET_KEY = "onnx_assay.opset"

Body: TypeAlias = GraphProto | FunctionProto
FunctionKey: TypeAlias = tuple[str, str, str]


def normal_domain(domain: str) -> str:
    return "" if domain == "ai.onnx" else domain


def versions(imports: Iterable[OperatorSetIdProto]) -> dict[str, int]:
    """The version of each domain. The standard binds a domain imported twice to the higher."""
    ordered = sorted(imports, key=lambda entry: entry.version)
    return {normal_domain(entry.domain): entry.version for entry in ordered}


@lru_cache(maxsize=4096)
def find_schema(op_type: str, domain: str, version: int) -> defs.OpSchema | None:
    try:
        return defs.get_schema(op_type, version, domain)
    except defs.SchemaError:
        return None


def callee(node: NodeProto) -> FunctionKey:
    """The key of the function that this node would call."""
    return normal_domain(node.domain), node.op_type, node.overload


def function_key(function: FunctionProto) -> FunctionKey:
    return normal_domain(function.domain), function.name, function.overload


def subgraphs(node: NodeProto) -> list[GraphProto]:
    found = []
    for attribute in node.attribute:
        if attribute.type == AttributeProto.GRAPH and attribute.HasField("g"):
            found.append(attribute.g)
        elif attribute.type == AttributeProto.GRAPHS:
            found.extend(attribute.graphs)
    return found


def bodies(proto: ModelProto) -> list[Body]:
    """A model's main graph and its functions."""
    return [proto.graph, *proto.functions]


def all_nodes(graph: Body) -> Iterator[NodeProto]:
    """Every node, each before those of its subgraphs."""
    for node in graph.node:
        yield node
        for inner in subgraphs(node):
            yield from all_nodes(inner)


def all_graphs(graph: Body) -> Iterator[GraphProto]:
    """A graph and every graph nested in it. For a function, only the nested ones."""
    if isinstance(graph, GraphProto):
        yield graph
    for node in all_nodes(graph):
        yield from subgraphs(node)


def all_tensors(proto: ModelProto) -> Iterator[TensorProto]:
    """Every stored tensor: initializers and attributes, and the parts of sparse ones."""
    attributes = [default for function in proto.functions for default in function.attribute_proto]
    sparse: list[SparseTensorProto] = []
    for body in bodies(proto):
        graphs = [body] if isinstance(body, GraphProto) else []
        for node in all_nodes(body):
            attributes.extend(node.attribute)
            graphs.extend(subgraphs(node))
        for graph in graphs:
            yield from graph.initializer
            sparse.extend(graph.sparse_initializer)
    for attribute in attributes:
        if attribute.HasField("t"):
            yield attribute.t
        elif attribute.HasField("sparse_tensor"):
            sparse.append(attribute.sparse_tensor)
        yield from attribute.tensors
        sparse.extend(attribute.sparse_tensors)
    for tensor in sparse:
        yield tensor.values
        yield tensor.indices


def given_names(graph: Body) -> list[str]:
    """The names that have a value before the first node runs."""
    if isinstance(graph, FunctionProto):
        return list(graph.input)
    return [
        *(value.name for value in graph.input),
        *(tensor.name for tensor in graph.initializer),
        *(tensor.values.name for tensor in graph.sparse_initializer),
    ]


def captured_names(node: NodeProto) -> list[str]:
    """The outer names that a node's subgraphs read, in the order of first use."""
    captured: dict[str, None] = {}
    for graph in subgraphs(node):
        local = {"", *given_names(graph), *(name for inner in graph.node for name in inner.output)}
        reads = [name for inner in graph.node for name in (*inner.input, *captured_names(inner))]
        reads.extend(value.name for value in graph.output)
        captured.update(dict.fromkeys(name for name in reads if name not in local))
    return list(captured)


def metadata(node: NodeProto, key: str) -> str | None:
    for entry in node.metadata_props[:]:
        if entry.key == key:
            return entry.value
    return None


def origin(node: NodeProto) -> tuple[NodeProto, ...]:
    """Where an inlined node came from: the calls, outermost first, then the function's own node.

    Each has only the name, operator and outputs that the user wrote. Empty for any other node.
    """
    try:
        chain = json.loads(f"[{metadata(node, ORIGIN_KEY) or ''}]")
        return tuple(NodeProto(name=n, op_type=op, output=outputs) for n, op, outputs in chain)
    except (ValueError, TypeError):  # Any model may carry this key, with anything under it.
        return ()


def node_label(node: NodeProto) -> str:
    """A node as messages name it: `Add 'sum'`, by its first output if it has no name."""
    labels = []
    for step in reversed(origin(node) or (node,)):
        name = step.name or next((output for output in step.output if output), "")
        labels.append(f"{step.op_type} {name!r}" if name else str(step.op_type))
    return " in ".join(labels)
