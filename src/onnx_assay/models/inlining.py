"""Replacing each call of a model's function by that function's nodes."""

import json
from collections import ChainMap, Counter
from collections.abc import Callable, Iterable, Mapping
from weakref import WeakKeyDictionary

from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, defs

from onnx_assay.core.errors import ModelError
from onnx_assay.core.limits import enforce
from onnx_assay.models.graphs import (
    OPSET_KEY,
    ORIGIN_KEY,
    Body,
    FunctionKey,
    all_graphs,
    all_nodes,
    callee,
    find_schema,
    function_key,
    given_names,
    metadata,
    node_label,
    normal_domain,
    subgraphs,
    versions,
)
from onnx_assay.models.model import Model

# Validation inlines a model to check its types, and the oracle then asks for the same result.
_inlined: WeakKeyDictionary[Model, Model] = WeakKeyDictionary()
# The first Identity that passes sequences and optionals on.
_IDENTITY_OPSET = 16


class Names:
    """Makes names that differ from each other and from those already taken."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = set(taken)
        self._uses: Counter[str] = Counter()

    @classmethod
    def outside(cls, graph: GraphProto) -> "Names":
        """Names that no value or node has, in a graph or its subgraphs."""
        taken = {name for node in all_nodes(graph) for name in (node.name, *node.output)}
        for inner in all_graphs(graph):
            taken.update(given_names(inner), (value.name for value in inner.value_info))
        return cls(taken)

    def __call__(self, hint: str) -> str:
        name = hint
        while name in self._taken:
            self._uses[hint] += 1
            name = f"{hint}_{self._uses[hint]}"
        self._taken.add(name)
        return name


def inline_functions(model: Model) -> Model:
    """The model with no functions, for evaluation. The main graph's values keep their names.

    A node whose function has another opset than the model carries its own: see `node_opset`.
    """
    if not model.proto.functions:
        return model
    functions = {function_key(function): function for function in model.proto.functions}
    for domain, name, overload in list(functions):
        # A function under the name of a standard operator is only a fallback for it.
        if defs.has(name, domain) and find_schema(name, domain, model.opsets.get(domain, 0)):
            del functions[domain, name, overload]
    _check_size(model.proto.graph, functions)
    if model not in _inlined:
        proto = ModelProto()
        proto.CopyFrom(model.proto)
        proto.ClearField("functions")
        opsets = dict(model.opsets)
        for function in functions.values():
            for domain, version in versions(function.opset_import).items():
                if domain not in opsets:
                    opsets[domain] = version
                    proto.opset_import.add(domain=domain, version=version)
        if "" not in opsets:
            opsets[""] = proto.opset_import.add(domain="", version=_IDENTITY_OPSET).version
        _Expansion(functions, Names.outside(proto.graph), opsets).rewrite(proto.graph, 0)
        _inlined[model] = model.with_proto(proto)
    return _inlined[model]


def _check_size(graph: GraphProto, functions: Mapping[FunctionKey, FunctionProto]) -> None:
    """Refuse recursion, and count the nodes that inlining would make without making them."""
    sizes: dict[FunctionKey, int] = {}

    def size(body: Body, callers: tuple[FunctionKey, ...]) -> int:
        enforce("nesting_depth", len(callers), f"functions nest {len(callers)} deep")
        total = 0
        for key in map(callee, all_nodes(body)):
            if key in callers:
                circle = [name for _, name, _ in (*callers[callers.index(key) :], key)]
                raise ModelError(f"a function may not be recursive: {' calls '.join(circle)}.")
            if key in functions and key not in sizes:
                sizes[key] = max(size(functions[key], (*callers, key)), 1)
            total += sizes.get(key, 1)
        return total

    nodes = size(graph, ())
    enforce("nodes", nodes, f"inlining its functions would make {nodes} nodes")


class _Expansion:
    def __init__(
        self, functions: Mapping[FunctionKey, FunctionProto], names: Names, opsets: dict[str, int]
    ) -> None:
        self._functions, self._names, self._opsets = functions, names, opsets
        self._made = 0

    def rewrite(self, graph: GraphProto, depth: int) -> None:
        nodes: list[NodeProto] = []
        if self._expand(graph.node, nodes, depth):
            del graph.node[:]
            graph.node.extend(nodes)

    def _expand(self, nodes: Iterable[NodeProto], into: list[NodeProto], depth: int) -> bool:
        # A graph passed as an attribute can multiply calls in ways that counting ahead misses.
        enforce("nesting_depth", depth, f"functions and subgraphs nest {depth} deep")
        enforce("nodes", self._made, f"inlining its functions makes over {self._made} nodes")
        has_calls = False
        for node in nodes:
            if (function := self._functions.get(callee(node))) is not None:
                body = instantiate(function, node, self._names, opsets=self._opsets)
                self._expand(body, into, depth + 1)
                has_calls = True
                continue
            for inner in subgraphs(node):
                self.rewrite(inner, depth + 1)
            into.append(node)
            self._made += 1
        return has_calls


def instantiate(
    function: FunctionProto,
    call: NodeProto,
    fresh: Callable[[str], str] | None = None,
    *,
    defaults: Iterable[AttributeProto] = (),
    opsets: Mapping[str, int] | None = None,
) -> list[NodeProto]:
    """The nodes that one call stands for. They read its inputs and write its outputs.

    `fresh` names the temporaries; by default they avoid only the call's own names. `defaults` are
    attribute defaults that the function does not hold, as a schema's are. A node carries its
    function's opset unless that is the one in `opsets`.
    """
    if len(call.input) > len(function.input) or len(call.output) > len(function.output):
        raise ModelError(
            f"{node_label(call)} has {len(call.input)} inputs and {len(call.output)} outputs, and "
            f"its function has {len(function.input)} and {len(function.output)}."
        )
    fresh = fresh or Names([*call.input, *call.output])
    copier = _Copier(function, call, fresh, defaults, opsets or {})
    names = dict.fromkeys(["", *function.input], "")
    names.update(zip(function.input, call.input, strict=False))
    passed_on = []
    for formal, actual in zip(function.output, call.output, strict=False):
        if actual and formal in names:
            passed_on.append((formal, actual))
        elif actual:
            names[formal] = actual
    nodes = [NodeProto() for _ in function.node]
    for node, written in zip(nodes, function.node, strict=True):
        node.CopyFrom(written)
        copier.bind(node, ChainMap(names))
    for formal, actual in passed_on:
        if not names[formal]:
            raise ModelError(f"{node_label(call)} omits {formal!r}, which its function returns.")
        node = NodeProto(op_type="Identity", input=[names[formal]], output=[formal])
        copier.mark(node, max((opsets or {}).get("", defs.onnx_opset_version()), _IDENTITY_OPSET))
        node.output[0] = actual
        nodes.append(node)
    return nodes


class _Copier:
    """Fits copies of a function's nodes to one call."""

    def __init__(
        self,
        function: FunctionProto,
        call: NodeProto,
        fresh: Callable[[str], str],
        defaults: Iterable[AttributeProto],
        opsets: Mapping[str, int],
    ) -> None:
        offered = (*defaults, *function.attribute_proto, *call.attribute)
        self._attributes = {attribute.name: attribute for attribute in offered}
        self._own, self._opsets = versions(function.opset_import), opsets
        self._calls = metadata(call, ORIGIN_KEY) or _site(call)
        self._fresh: Callable[[str], str] = lambda name: fresh(f"{call.op_type}_{name}")

    def mark(self, node: NodeProto, version: int | None) -> None:
        kept = [entry for entry in node.metadata_props if entry.key not in (ORIGIN_KEY, OPSET_KEY)]
        del node.metadata_props[:]
        node.metadata_props.extend(kept)
        node.metadata_props.add(key=ORIGIN_KEY, value=f"{self._calls},{_site(node)}")
        if version is not None and version != self._opsets.get(normal_domain(node.domain)):
            node.metadata_props.add(key=OPSET_KEY, value=str(version))

    def bind(self, node: NodeProto, names: ChainMap[str, str]) -> None:
        self.mark(node, self._own.get(normal_domain(node.domain)))
        if node.name:
            node.name = self._fresh(node.name)
        node.input[:] = [names.get(name, name) for name in node.input]
        # Before references are filled in: a graph that the caller passes reads the caller's names.
        for graph in subgraphs(node):
            self._bind_graph(graph, names.new_child())
        for index, attribute in reversed(list(enumerate(node.attribute))):
            if attribute.ref_attr_name in self._attributes:
                name = attribute.name
                attribute.CopyFrom(self._attributes[attribute.ref_attr_name])
                attribute.name = name
            elif attribute.ref_attr_name:
                del node.attribute[index]
        node.output[:] = [self._define(name, names) for name in node.output]

    def _bind_graph(self, graph: GraphProto, names: ChainMap[str, str]) -> None:
        sparse = [tensor.values for tensor in graph.sparse_initializer]
        for value in graph.input:
            value.name = self._define(value.name, names)
        for tensor in (*graph.initializer, *sparse):
            tensor.name = self._define(tensor.name, names)
        for node in graph.node:
            self.bind(node, names)
        for value in (*graph.output, *graph.value_info):
            value.name = names.get(value.name) or self._fresh(value.name)

    def _define(self, name: str, names: ChainMap[str, str]) -> str:
        if name and name not in names.maps[0]:
            names[name] = self._fresh(name)
        return name and names[name]


def _site(node: NodeProto) -> str:
    return json.dumps([node.name, node.op_type, list(node.output)])
