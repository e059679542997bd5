"""Putting the nodes of a graph in an order in which they can run."""

import heapq
from collections import defaultdict

from onnx import NodeProto

from onnx_assay.core.errors import ModelError
from onnx_assay.models.graphs import Body, captured_names, node_label, subgraphs


def sort_in_place(graph: Body) -> None:
    """Sort a graph and its subgraphs, keeping the given order wherever it is possible."""
    nodes = list(graph.node)
    for node in nodes:
        for inner in subgraphs(node):
            sort_in_place(inner)
    producers = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    waiting = [
        {producers[name] for name in (*node.input, *captured_names(node)) if name in producers}
        for node in nodes
    ]
    readers = defaultdict(list)
    for index, sources in enumerate(waiting):
        for source in sources:
            readers[source].append(index)
    ready = [index for index, sources in enumerate(waiting) if not sources]
    order = []
    while ready:
        order.append(index := heapq.heappop(ready))
        for reader in readers[index]:
            waiting[reader].remove(index)
            if not waiting[reader]:
                heapq.heappush(ready, reader)
    if len(order) < len(nodes):
        raise ModelError(_describe_cycle(nodes, waiting))
    if order != sorted(order):
        del graph.node[:]
        graph.node.extend(nodes[index] for index in order)


def _describe_cycle(nodes: list[NodeProto], waiting: list[set[int]]) -> str:
    index = next(index for index, sources in enumerate(waiting) if sources)
    steps: dict[int, int] = {}
    while index not in steps:
        steps[index] = len(steps)
        index = min(waiting[index])
    cycle = [node_label(nodes[step]) for step in list(steps)[steps[index] :]]
    shown = cycle if len(cycle) <= 6 else [*cycle[:5], f"{len(cycle) - 5} more"]
    return f"the graph has a cycle: {', which reads '.join([*shown, cycle[0]])}."
