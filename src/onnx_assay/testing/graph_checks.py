"""What a test says of a graph before or after a transform."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

from onnx import AttributeProto, GraphProto, ModelProto, defs

from onnx_assay.checks import Result
from onnx_assay.core.errors import OptionError
from onnx_assay.models import Model, all_graphs, all_nodes
from onnx_assay.models.graphs import bodies, normal_domain
from onnx_assay.operators.registry import RULES

__tracebackhide__ = __unittest = True

GraphCheck: TypeAlias = Mapping[str, int] | Callable[[ModelProto], object] | None
"""Counts of operators, or a function that asserts or returns whether the graph is as it should."""


def refuse_unusable(check: GraphCheck, side: str) -> None:
    if check is not None and not callable(check) and not (isinstance(check, Mapping) and check):
        raise OptionError(f"`{side}` is a function of a model, or counts such as {{'Conv': 1}}.")


def broken(check: GraphCheck, subject: str, model: Model, source: Model) -> list[Result]:
    """A result if the check does not hold. `source` is the model that the test wrote."""
    if check is None:
        return []
    if isinstance(check, Mapping):
        problems = _miscounts(check, model, source)
    else:
        try:
            answer = check(model.whole())
            held = answer is None or answer
            problems = [] if held else [f"the test's function returned {answer!r}"]
        except AssertionError as error:
            problems = [f"the test's function failed: {error}".removesuffix(": ")]
    counts = Counter(".".join(filter(None, operator)) for operator in _operators(model))
    listing = ", ".join(f"{count} {name}" for name, count in counts.items()) or "no nodes"
    message = f"{'; '.join(problems)}. The graph has {listing}"
    return [Result(subject, "differs", message=message)] if problems else []


def _operators(model: Model) -> list[tuple[str, str]]:
    return [(normal_domain(node.domain), node.op_type) for node in all_nodes(model.proto.graph)]


def _count(name: str, operators: Iterable[tuple[str, str]]) -> int:
    """A name without a domain stands for that operator in any."""
    domain, _, op_type = name.rpartition(".")
    return sum(op == op_type and (not domain or normal_domain(domain) == d) for d, op in operators)


def _miscounts(counts: Mapping[str, int], model: Model, source: Model) -> list[str]:
    operators, problems = _operators(model), []
    for name, wanted in counts.items():
        found = _count(name, operators)
        # A misspelled operator is absent from every graph.
        known = "." in name or defs.has(name) or _count(name, [*RULES, *_operators(source)])
        if not wanted and not found and not known:
            raise OptionError(
                f"there is no operator {name!r} to count. If it is your own, give its domain too."
            )
        if found != wanted:
            problems.append(f"expected {wanted} {name} and found {found}")
    return problems


def outline(model: Model) -> list[Any]:
    """Equal for a model that was only read and written again, which may name its nodes."""
    parts: list[Any] = [model.opsets.get("")]
    for body in bodies(model.proto):
        for node in all_nodes(body):
            plain = [x for x in node.attribute if x.type != AttributeProto.GRAPH]
            attributes = sorted(plain, key=lambda attribute: attribute.name)
            parts.append((node.op_type, node.domain, [*node.input], [*node.output], attributes))
        parts += map(_declarations, all_graphs(body))
    return parts


def _declarations(graph: GraphProto) -> Any:
    weights = {tensor.name: tensor for tensor in graph.initializer}
    values = (*graph.input, *graph.output, *graph.value_info)
    return weights, len(graph.input), {x.name: x.type for x in values if x.name not in weights}
