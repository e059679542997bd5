"""An outcome as a result: plain data, in the user's own names."""

from collections.abc import Iterable, Iterator

from onnx import GraphProto, NodeProto

from onnx_assay.checks.report import Difference, Node, Result
from onnx_assay.models import Model, node_label, origin, subgraphs
from onnx_assay.operators import plan_of
from onnx_assay.oracle import Fault
from onnx_assay.trials import Outcome


def result_of(outcome: Outcome, subject: str, version: str, nodes: tuple[Node, ...]) -> Result:
    proof = outcome.proof
    return Result(
        subject,
        outcome.verdict,
        outcome.symptom,
        nodes,
        version=version,
        message=outcome.message,
        warnings=outcome.warnings,
        tried=outcome.tried,
        resolution=outcome.resolution,
        domain=proof.domain if proof and outcome.verdict == "proved" else None,
        diff=tuple(change.text for change in proof.diff) if proof else (),
        inputs=outcome.trial.label if outcome.trial and outcome.is_defect else None,
        output=_difference(outcome.output),
        first=_difference(outcome.first),
    )


def _difference(fault: Fault | None) -> Difference | None:
    if fault is None:
        return None
    found = fault.mismatch
    return Difference(
        fault.name, found.place, found.seen, found.expected, found.allowed, found.wrong, found.total
    )


def nodes_of(nodes: Iterable[NodeProto], model: Model | None) -> tuple[Node, ...]:
    """Nodes of a valid model, or of its inlined form, as the user wrote them."""
    nodes = list(nodes)
    if not nodes or model is None:
        return ()
    places = dict(_places(plan_of(model).graph, ()))
    described = []
    for node in nodes:
        *calls, own = origin(node) or (node,)
        within = (*places.get(_key(node), ()), *map(node_label, calls))
        described.append(Node(own.name, own.op_type, tuple(own.output), tuple(node.input), within))
    return tuple(described)


def _key(node: NodeProto) -> tuple[str, ...]:
    return node.op_type, *node.output, *node.input


def _places(
    graph: GraphProto, within: tuple[str, ...]
) -> Iterator[tuple[tuple[str, ...], tuple[str, ...]]]:
    for node in graph.node:
        if within:
            yield _key(node), within
        for inner in subgraphs(node):
            yield from _places(inner, (*within, node_label(node)))
