"""A graph with a rule and its attributes bound to each node, ready to be walked many times."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import onnx
from onnx import AttributeProto

from onnx_assay.core.dtypes import Data
from onnx_assay.core.tensor import Array
from onnx_assay.models import Model, captured_names, inline_functions, node_label, node_opset
from onnx_assay.operators.meanings import PLAIN, Meaning
from onnx_assay.operators.registry import Call, Rule, find_rule

NEWEST_OPSETS = {"": 29, "ai.onnx.ml": 5, "ai.onnx.preview": 1, "ai.onnx.preview.training": 1}
"""The rules were written from these. An operator that changed later has no rule."""

# The text gives these a meaning for 0 and 1 only, and runtimes read other numbers both ways.
_FLAGS = frozenset(
    {"keepdims", "noop_with_empty_axes", "sorted", "largest", "allowzero", "ceil_mode", "exclusive"}
    | {"reverse", "training_mode", "spatial", "interleaved", "unidirectional"}
    | {"is_causal", "count_include_pad", "select_last_index", "exclude_outside", "antialias"}
    | {"align_corners", "upper", "saturate", "input_forget", "onesided", "inverse", "periodic"}
)
# ONNX's inference refuses these when they are empty, and some runtimes take the default.
_PER_AXIS = frozenset({"strides", "dilations", "pads", "kernel_shape"})


@dataclass(frozen=True, eq=False, slots=True)
class Step:
    node: onnx.NodeProto
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    reads: tuple[str, ...]
    """Its inputs, and the names that its subgraphs read from outside."""
    opset: int
    rule: Rule | None
    attributes: Mapping[str, Any]
    bodies: Mapping[str, "Plan"]
    gap: str | None
    """Why it has no rule."""

    def with_inner(self) -> Iterator["Step"]:
        """Itself, and the steps of its subgraphs."""
        yield self
        for body in self.bodies.values():
            yield from body.all_steps()

    @property
    def label(self) -> str:
        return node_label(self.node)

    @property
    def declared(self) -> Rule | None:
        """Its operator's rule. One that cannot run this node still says what its operands mean."""
        return self.rule or find_rule(_domain(self.node), self.node.op_type, self.opset)

    @property
    def is_random(self) -> bool:
        return self.declared is not None and self.declared.random

    def meaning(self, position: int) -> Meaning:
        """Of the input at this position."""
        return PLAIN if self.declared is None else self.declared.meaning(position)

    def operands(self) -> list[tuple[str, Meaning]]:
        """The inputs that are given, each with its meaning."""
        return [(name, self.meaning(place)) for place, name in enumerate(self.inputs) if name]


@dataclass(frozen=True, eq=False)
class Plan:
    model: Model
    graph: onnx.GraphProto
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    steps: tuple[Step, ...]
    initializers: Mapping[str, onnx.TensorProto | onnx.SparseTensorProto]
    _arrays: dict[str, Data] = field(default_factory=dict)

    def initializer(self, name: str) -> Array:
        if name not in self._arrays:
            self._arrays[name] = self.model.array(self.initializers[name])
        self.model.note_use(self._arrays[name].nbytes)
        return Array.of(self._arrays[name], settled=True)

    @cached_property
    def producers(self) -> dict[str, Step]:
        return {name: step for step in self.steps for name in step.outputs if name}

    @cached_property
    def declared_types(self) -> dict[str, onnx.TypeProto]:
        values = (*self.graph.value_info, *self.graph.output)
        return {value.name: value.type for value in values if value.HasField("type")}

    @cached_property
    def positions(self) -> dict[Step, int]:
        return {step: index for index, step in enumerate(self.steps)}

    @cached_property
    def readers(self) -> Counter[str]:
        """How many steps read each value."""
        return Counter(name for step in self.steps for name in step.reads)

    @cached_property
    def largest_weight(self) -> int:
        """In elements, among the initializers and the tensors that nodes hold."""
        held = (x for step in self.steps for x in step.attributes.values() if isinstance(x, Array))
        stored = (math.prod(tensor.dims) for tensor in self.initializers.values())
        return max([0, *stored, *(x.data.size for x in held)])

    @cached_property
    def last_uses(self) -> list[list[str]]:
        """For each step, the values that nothing needs after it."""
        seen, uses = set(self.outputs), []
        for step in reversed(self.steps):
            uses.append([name for name in {*step.reads, *step.outputs} if name not in seen])
            seen.update(uses[-1])
        return uses[::-1]

    def all_steps(self) -> Iterator[Step]:
        """The steps of subgraphs too."""
        for step in self.steps:
            yield from step.with_inner() if step.bodies else (step,)

    def downstream(self, names: Iterable[str]) -> set[str]:
        """These values, and all that follow from them."""
        reached = set(names)
        for step in self.steps:
            if not reached.isdisjoint(step.reads):
                reached.update(step.outputs)
        return reached

    def leading_to(self, steps: Collection[Step]) -> "Plan":
        """These steps, or those that hold them, with all that they need and no outputs."""
        holders = (x for x in self.steps if any(step in steps for step in x.with_inner()))
        return replace(self.cone(name for x in holders for name in x.outputs if name), outputs=())

    def cone(self, wanted: Iterable[str], given: Collection[str] = ()) -> "Plan":
        """Only the steps that compute `wanted`, reaching no further back than `given` values."""
        outputs = tuple(wanted)
        needed, kept = set(outputs), []
        for step in reversed(self.steps):
            if not needed.isdisjoint(step.outputs):
                kept.append(step)
                needed.update(name for name in step.reads if name not in given)
        return replace(self, outputs=outputs, steps=tuple(reversed(kept)))


_PLANS: WeakKeyDictionary[Model, Plan] = WeakKeyDictionary()


def plan_of(model: Model) -> Plan:
    """The plan of a model's main graph, with its functions inlined."""
    if model not in _PLANS:
        # The plan holds a copy of the wrapper, or the entry would keep its own key alive.
        inlined = replace(inline_functions(model))
        _PLANS[model] = plan_graph(inlined.proto.graph, inlined)
    return _PLANS[model]


def forget_plans() -> None:
    """A new rule may close a gap in a plan that was made before it."""
    _PLANS.clear()


def plan_graph(graph: onnx.GraphProto, model: Model) -> Plan:
    # Protobuf gives a slice of a repeated field in a third of the time that iterating takes.
    initializers: dict[str, onnx.TensorProto | onnx.SparseTensorProto] = {
        **{tensor.name: tensor for tensor in graph.initializer[:]},
        **{tensor.values.name: tensor for tensor in graph.sparse_initializer[:]},
    }
    return Plan(
        model,
        graph,
        tuple(value.name for value in graph.input),
        tuple(value.name for value in graph.output),
        tuple(plan_node(node, model) for node in graph.node[:]),
        initializers,
    )


def plan_node(node: onnx.NodeProto, model: Model) -> Step:
    domain, op_type = _domain(node), node.op_type
    opset = node_opset(node, model) or 1
    version, defaults = _schema_facts(domain, op_type, opset)
    inputs, outputs = tuple(node.input[:]), tuple(node.output[:])
    while inputs and not inputs[-1]:  # An empty name at the end is an input left out.
        inputs = inputs[:-1]
    attributes, bodies = {}, {}
    for attribute in node.attribute[:]:
        if attribute.type == AttributeProto.GRAPH:
            bodies[attribute.name] = plan_graph(attribute.g, model)
        else:
            attributes[attribute.name] = _attribute_value(attribute, model)
    if not domain and version < 6:
        attributes.pop("consumed_inputs", None)  # A hint on reusing memory, with no meaning.
    reads = tuple(dict.fromkeys(filter(None, (*inputs, *(captured_names(node) if bodies else ())))))

    rule, gap = find_rule(domain, op_type, opset), None
    name = f"{domain}.{op_type}" if domain else op_type
    if rule is None or version > NEWEST_OPSETS.get(domain, version):
        rule, gap = None, f"there is no rule for {name} in opset {opset}"
    elif unread := {*attributes, *bodies} - rule.attributes:
        rule, gap = None, f"the rule for {name} does not handle the attribute {min(unread)!r}"
    elif domain in ("", "com.microsoft") and (
        odd := [key for key, value in attributes.items() if _is_undefined(key, value)]
    ):
        rule, gap = None, f"the rule for {name} does not handle {odd[0]}={attributes[odd[0]]}"
    else:
        if rule.attributes:
            attributes = _defaults(rule, defaults) | attributes
        if rule.takes_call:
            attributes["call"] = Call(version, outputs)
        # Validation holds the nodes of the standard's operators to their schemas.
        if not _has_schema(domain, op_type, opset) and (
            misfit := rule.misfit(inputs, {**attributes, **bodies})
        ):
            rule, gap = None, f"the rule for {name} does not fit this node: {misfit}"
    return Step(node, inputs, outputs, reads, opset, rule, attributes, bodies, gap)


def _defaults(rule: Rule, declared: Mapping[str, Any] | None) -> dict[str, Any]:
    """Filled in, so that a node which spells a default out has the same step as one that does not.

    The rule gives those that no schema does. An attribute holds a float32, and so does its default.
    """
    own = {
        key: float(np.float32(value)) if isinstance(value, float) else value
        for key, value in rule.defaults.items()
        if declared is None or key in declared
    }
    return own | {
        key: x for key, x in (declared or {}).items() if key in rule.attributes and x is not None
    }


def is_random(node: onnx.NodeProto, model: Model) -> bool:
    """For a node that has no step."""
    rule = find_rule(_domain(node), node.op_type, node_opset(node, model) or 1)
    return rule is not None and rule.random


def _domain(node: onnx.NodeProto) -> str:
    return "" if node.domain == "ai.onnx" else node.domain


def _is_undefined(attribute: str, value: Any) -> bool:
    return value not in (0, 1) if attribute in _FLAGS else attribute in _PER_AXIS and value == ()


_has_schema = cache(lambda domain, name, opset: onnx.defs.has(name, opset, domain))


@cache
def _schema_facts(domain: str, name: str, opset: int) -> tuple[int, dict[str, Any] | None]:
    """The operator's version in this opset, and its attributes with their defaults or None."""
    if opset > onnx.defs.C.schema_version_map().get(domain, (0, opset))[1]:
        return opset, None  # The installed onnx cannot say whether the operator has changed.
    if not onnx.defs.has(name, opset, domain):
        return min(opset, NEWEST_OPSETS.get(domain, opset)), None
    schema = onnx.defs.get_schema(name, opset, domain)
    defaults = {key: attribute.default_value for key, attribute in schema.attributes.items()}
    return schema.since_version, {
        key: _plain_value(default) if default.type else None for key, default in defaults.items()
    }


def _attribute_value(attribute: AttributeProto, model: Model) -> Any:
    if attribute.type == AttributeProto.TENSOR:
        return Array.of(model.array(attribute.t), settled=True)
    if attribute.type == AttributeProto.SPARSE_TENSOR:
        return Array.of(model.array(attribute.sparse_tensor), settled=True)
    return _plain_value(attribute)


def _plain_value(attribute: AttributeProto) -> Any:
    if attribute.type == AttributeProto.INTS:
        return tuple(attribute.ints[:])
    if attribute.type == AttributeProto.STRING:
        return attribute.s.decode(errors="replace")
    if attribute.type == AttributeProto.STRINGS:
        return tuple(text.decode(errors="replace") for text in attribute.strings)
    value = onnx.helper.get_attribute_value(attribute)
    return tuple(value) if isinstance(value, list) else value
