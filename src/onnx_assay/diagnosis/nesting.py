"""Ways to get inside functions, branches and loops, and to take a node out of any graph."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from onnx import FunctionProto, GraphProto, ModelProto, NodeProto, ValueInfoProto

from onnx_assay.core.errors import AssayError
from onnx_assay.core.reading import Reading
from onnx_assay.core.tensor import Value
from onnx_assay.diagnosis.removing import Search
from onnx_assay.diagnosis.sites import Sites
from onnx_assay.diagnosis.specimens import NoCut, Specimen, declare
from onnx_assay.evaluation import TolerantWalk, feeds_of
from onnx_assay.models import Names, all_graphs, all_nodes, instantiate, subgraphs
from onnx_assay.models.cutting import assemble, needed_nodes
from onnx_assay.models.graphs import Body, bodies, callee, function_key, versions
from onnx_assay.operators import Plan, Scope, from_value, plan_of

_MOST_REPLACEMENTS = 2  # Of a node's inputs, that are tried in its place.


def inline_calls(search: Search) -> None:
    """One level a time, so that a defect that needs a call keeps just that one."""
    for number in [node.doc_string for node in search.specimen.nodes]:
        search.take(partial(_inlined, search.specimen, number, search.sites))


def _inlined(specimen: Specimen, number: str, sites: Sites) -> Specimen | None:
    functions = {function_key(function): function for function in specimen.model.proto.functions}
    nodes = list(specimen.graph.node) if functions else []
    index = next((i for i, node in enumerate(nodes) if node.doc_string == number), None)
    if index is None or (function := functions.get(callee(call := nodes[index]))) is None:
        return None
    nodes[index : index + 1] = body = instantiate(function, call, Names.outside(specimen.graph))
    for outer in body:
        for node in (outer, *(node for graph in subgraphs(outer) for node in all_nodes(graph))):
            node.ClearField("metadata_props")
            sites.inlined(node, call)
    model = assemble(specimen.model, nodes, specimen.graph.output)
    for domain, version in versions(function.opset_import).items():
        if domain not in specimen.model.opsets:
            model.proto.opset_import.add(domain=domain, version=version)
    return specimen.changed(model)


def enter_subgraphs(search: Search) -> None:
    """Put a branch, or one turn of a loop, in the place of its node."""
    specimen = search.specimen
    for index, node in enumerate(specimen.graph.node):
        for attribute in node.attribute:
            turns = _turns(specimen, node, attribute.name) if attribute.HasField("g") else ()
            if any(search.take(partial(_entered, specimen, index, attribute.g, t)) for t in turns):
                return


class _Recorder(TolerantWalk):
    """Keeps what a subgraph was given on its first two turns and on its last."""

    def __init__(self, body: Plan) -> None:
        super().__init__(Reading())
        self._body = body
        self.turns: list[dict[str, Value]] = []

    def graph(self, scope: Scope) -> list[Value]:
        if scope.plan is self._body:
            self.turns[2:] = [dict(scope.values)]
        return super().graph(scope)


def _turns(specimen: Specimen, node: NodeProto, attribute: str) -> Iterator[dict[str, Any]]:
    plan, names = plan_of(specimen.model), [name for name in node.output if name]
    step = plan.producers.get(names[0]) if names else None
    if step is None or attribute not in step.bodies:
        return
    if not step.bodies[attribute].inputs:
        yield {}  # A branch that is not taken may be at fault too.
        return
    recorder = _Recorder(step.bodies[attribute])
    with suppress(AssayError):
        recorder.run(plan.cone(names), feeds_of(plan, specimen.inputs))
    for turn in recorder.turns:
        yield {name: from_value(value) for name, value in turn.items()}


def _entered(specimen: Specimen, index: int, body: GraphProto, turn: dict[str, Any]) -> Specimen:
    old = list(specimen.graph.node)
    nodes, outputs = [*old[:index], *body.node], list(body.output)
    if old[index].op_type == "If":
        pairs = zip(body.output, old[index].output, strict=True)
        nodes += [_identity(inner.name, outer) for inner, outer in pairs if outer]
        nodes, outputs = [*nodes, *old[index + 1 :]], list(specimen.graph.output)
    nodes = needed_nodes(nodes, (value.name for value in outputs))
    inputs = [declare(name, value) for name, value in turn.items()]
    entered = specimen.changed(
        assemble(specimen.model, nodes, outputs, inputs, body.initializer), turn
    )
    if old[index].op_type == "If":
        return entered
    # A subgraph need not declare its outputs' types, and a model must.
    written = {name for node in body.node for name in node.output}
    values = entered.values([value.name for value in outputs if value.name in written])
    outputs = [declare(name, value, sizes=False) for name, value in values.items()]
    return entered.changed(assemble(entered.model, nodes, outputs))


def _identity(source: str, target: str) -> NodeProto:
    return NodeProto(op_type="Identity", input=[source], output=[target])


def bypass_nodes(search: Search) -> None:
    """Let a node's readers read one of its inputs instead."""
    done = 0
    while done < len(places := _places(search.specimen.model.proto)):
        specimen, place = search.specimen, places[-1 - done]
        tries = (partial(_bypassed, specimen, *place, n) for n in range(_MOST_REPLACEMENTS))
        done += not any(map(search.take, tries))


def _bodies(proto: ModelProto) -> list[Body]:
    return [*(graph for body in bodies(proto) for graph in all_graphs(body)), *proto.functions]


def _places(proto: ModelProto) -> list[tuple[int, int]]:
    return [(b, n) for b, body in enumerate(_bodies(proto)) for n in range(len(body.node))]


def _bypassed(specimen: Specimen, number: int, index: int, position: int) -> Specimen | None:
    node = _bodies(specimen.model.proto)[number].node[index]
    sources = [name for name in dict.fromkeys(node.input) if name]
    if position >= len(sources) or not node.output or not node.output[0]:
        return None
    source, target = sources[position], node.output[0]
    if number == 0 and not _alike(specimen, source, target):
        return None
    proto = specimen.copy()
    body = _bodies(proto)[number]
    results = [v if isinstance(v, str) else v.name for v in body.output]
    if target not in results:
        del body.node[index]
        for reader in all_nodes(body):
            reader.input[:] = [source if name == target else name for name in reader.input]
    elif number and node.op_type != "Identity":
        body.node[index].CopyFrom(_identity(source, target))
    else:
        return None
    _replace_nodes(body, needed_nodes(body.node, results))
    # The original says what was idle before, and the copy has the functions as they are now.
    model = assemble(specimen.model, proto.graph.node, proto.graph.output)
    changed = {function_key(function): function for function in proto.functions}
    for function in model.proto.functions:
        function.CopyFrom(changed[function_key(function)])
    return specimen.changed(model)


def _alike(specimen: Specimen, source: str, target: str) -> bool:
    """Whether one value can stand for the other. Trying those that cannot would waste steps."""
    plan = plan_of(specimen.model)
    if source not in plan.producers and source not in specimen.inputs:
        return False
    try:
        values = {**specimen.inputs, **specimen.values({source, target} - {*specimen.inputs})}
    except NoCut:
        return True
    one, other = values[source], values[target]
    if isinstance(one, np.ndarray) and isinstance(other, np.ndarray):
        return bool(one.dtype == other.dtype and one.ndim == other.ndim)
    return type(one) is type(other)


def _replace_nodes(body: GraphProto | FunctionProto, nodes: list[NodeProto]) -> None:
    kept = GraphProto(node=nodes)
    written = {name for node in nodes for name in node.output}
    types: list[ValueInfoProto] = [value for value in body.value_info if value.name in written]
    kept.value_info.extend(types)
    del body.node[:], body.value_info[:]
    body.node.extend(kept.node)
    body.value_info.extend(kept.value_info)
