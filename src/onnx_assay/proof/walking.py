"""Walking a model in the traced reading. A node that does not trace becomes one instruction."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, cast

import onnx

from onnx_assay.core.errors import LimitError
from onnx_assay.core.instructions import Instruction, Literal, Numbers, Untyped
from onnx_assay.core.sizes import Undecided
from onnx_assay.core.tensor import Array, Tensor, Value
from onnx_assay.models import element_type
from onnx_assay.operators import NodeError, Plan, Scope, Step, UnjudgedNode, Walk
from onnx_assay.proof import control
from onnx_assay.proof.constants import SMALL, as_node_result, count
from onnx_assay.proof.opaque import opaque_results
from onnx_assay.proof.tracing import Tracer

# Besides `Undecided`, these are what Python and numpy raise when a symbol is used as a number.
_UNTRACEABLE = (Undecided, LimitError, TypeError, ValueError, ArithmeticError, LookupError)


@dataclass(eq=False, slots=True)
class Visit:
    """One node, as it was traced."""

    step: Step
    scope: Scope
    arguments: Sequence[Value | None]
    results: Sequence[Value | None]
    captured: Mapping[str, Value]
    """What its subgraphs read from outside."""

    @property
    def reads(self) -> dict[str, Value]:
        pairs = zip(self.step.inputs, self.arguments, strict=True)
        return {**{name: value for name, value in pairs if value is not None}, **self.captured}


@dataclass(eq=False)
class Trace:
    plan: Plan
    outputs: dict[str, Instruction] = field(default_factory=dict)
    visits: dict[Step, Visit] = field(default_factory=dict)
    gaps: dict[Step, str] = field(default_factory=dict)
    """The nodes that have no rule, each with its message."""
    errors: list[NodeError] = field(default_factory=list)
    """Of nodes that always run, and that no size in the domain makes valid."""
    twins: dict[Step, Step] = field(default_factory=dict)
    """For a node that was not traced, the one with the same inputs that was."""

    def giver(self, plan: Plan, name: str) -> tuple[Visit, int] | None:
        step = plan.producers.get(name)
        return (self.visits[step], step.outputs.index(name)) if step in self.visits else None

    def sources(self, visit: Visit) -> list[tuple[Visit, int]]:
        """The results of other nodes that a node reads, or that its subgraphs give."""
        found = [self.giver(body, x) for body in visit.step.bodies.values() for x in body.outputs]
        found += [self.source(visit, name) for name in visit.step.reads]
        return [source for source in found if source is not None]

    def source(self, visit: Visit, name: str) -> tuple[Visit, int] | None:
        scope = visit.scope
        while scope.parent is not None and name not in scope.plan.producers:
            scope = scope.parent
        return self.giver(scope.plan, name)


class TracedWalk(Walk):
    def __init__(self, tracer: Tracer, plan: Plan, *menders: Callable[[Visit], None]) -> None:
        """Each of `menders` may replace the results of a node before any other reads them."""
        super().__init__(tracer)
        self.tracer = tracer
        self.trace = Trace(plan)
        self._menders = menders

    def traced(self, feeds: Mapping[str, Value]) -> Trace:
        self.tracer.visits.clear()
        outputs = self.run(self.trace.plan, feeds)
        table = self.tracer.table
        table.origin = None
        self.trace.outputs = {name: control.packed(table, x) for name, x in outputs.items()}
        return self.trace

    def value(self, name: str, scope: Scope) -> Value:
        current: Scope | None = scope
        while current is not None:
            if name in current.values:
                return current.values[name]
            if name in current.plan.initializers:
                current.values[name] = self._initializer(current.plan, name)
                return current.values[name]
            current = current.parent
        return super().value(name, scope)

    def _initializer(self, plan: Plan, name: str) -> Literal:
        known = self.tracer.initializers
        if (plan, name) not in known:
            known[plan, name] = self.tracer.table.stored(stored(plan, name))
        return known[plan, name]

    def apply(
        self, step: Step, arguments: Sequence[Value | None], scope: Scope
    ) -> Sequence[Value | None]:
        table = self.tracer.table
        self.tracer.spend()
        outer = table.origin, self.tracer.place
        table.origin, self.tracer.place = step, 0
        try:
            results = self._by_rule(step, arguments, scope)
            if results is None:
                blocks = [self._block(step, name, arguments, scope) for name in sorted(step.bodies)]
                results = opaque_results(self.tracer, step, arguments, blocks)
        finally:
            table.origin, self.tracer.place = outer
        if Array in map(type, results) or Literal in map(type, results):
            results = [self._as_result(x) for x in results]
        captured = {name: self.value(name, scope) for name in step.reads} if step.bodies else {}
        visit = Visit(step, scope, arguments, results, captured)
        self.trace.visits.pop(step, None)
        self.trace.visits[step] = visit
        for mend in self._menders:
            mend(visit)
        return visit.results

    def _as_result(self, value: Value | None) -> Value | None:
        table = self.tracer.table
        value = table.adopt(value) if isinstance(value, Array) else value
        if isinstance(value, Literal) and count(value) <= SMALL:
            numbers = value.read()
            if (narrowed := as_node_result(numbers, value.dtype)) is not numbers:
                return table.literal(narrowed, value.dtype)
        return value

    def _by_rule(
        self, step: Step, arguments: Sequence[Value | None], scope: Scope
    ) -> Sequence[Value | None] | None:
        if Untyped in map(type, arguments) and step.rule and not _passes_on(step):
            return None
        keeps = frozenset(self.tracer.keeps[step].items()) if step in self.tracer.keeps else None
        key, nodes = _node_key(step, arguments, keeps), self.tracer.table.region.nodes
        try:
            if key in nodes:
                results, self.trace.twins[step] = nodes[key]
            else:
                results = super().apply(step, arguments, scope)
                if key is not None:
                    nodes[key] = results, step
            return cast("Sequence[Value | None]", results)
        except UnjudgedNode as gap:
            self.trace.gaps[gap.step] = str(gap)
        except NodeError as error:
            if self.tracer.table.region is self.tracer.table.main and not step.bodies:
                self.trace.errors.append(error)
        except _UNTRACEABLE:
            pass
        return None

    def _block(
        self, step: Step, name: str, arguments: Sequence[Value | None], scope: Scope
    ) -> Instruction:
        table, body = self.tracer.table, step.bodies[name]
        given = [None if value is None else control.packed(table, value) for value in arguments]
        with table.inside(control.own_key(self.tracer, step.node.op_type, name, *given)) as region:
            values = control.arguments(table, [None] * len(body.inputs))
            results = self.graph(Scope(body, dict(zip(body.inputs, values, strict=True)), scope))
            outputs = [control.packed(table, value) for value in results]
        return control.block(table, region, outputs)


def _passes_on(step: Step) -> bool:
    """Whether its rule hands values on without asking what kind they are."""
    return bool(step.bodies) or step.node.op_type == "Identity"


def _node_key(step: Step, arguments: Sequence[Value | None], keeps: Any) -> Any:
    """Nodes with one key give the same values and need the same, so only the first is traced."""
    if step.rule is None or step.rule.random or step.bodies or not arguments:
        return None
    key = (
        step.rule.function,
        keeps,
        tuple(map(bool, step.outputs)),
        *arguments,
        *step.attributes.items(),
    )
    try:
        hash(key)
    except TypeError:
        return None
    return key


def stored(plan: Plan, name: str) -> Literal:
    """An initializer in its declared type. External data stays in its file."""
    tensor = plan.initializers[name]
    values = tensor.values if isinstance(tensor, onnx.SparseTensorProto) else tensor

    def read() -> Numbers:
        return Numbers(plan.model.array(tensor))

    dtype = element_type(values.data_type)
    if values.data_location == onnx.TensorProto.EXTERNAL:
        return Literal(dtype, tuple(tensor.dims), read)
    return Literal.of(read(), dtype)


def declared_inputs(tracer: Tracer, inputs: Sequence[onnx.ValueInfoProto]) -> dict[str, Any]:
    """An instruction for each input. Axes of one name are equal, and each other axis is free."""
    table = tracer.table
    named: dict[str, Any] = {}
    feeds: dict[str, Tensor] = {}
    for declared in inputs:
        kind, outline = declared.type.tensor_type, None
        if kind.elem_type and kind.HasField("shape"):
            sizes = []
            for axis, dim in enumerate(kind.shape.dim):
                size = declared_size(dim)
                if size is None:
                    size = table.algebra.symbol(f"{declared.name}_{axis}")
                elif isinstance(size, str):
                    if size not in named:
                        named[size] = table.algebra.symbol(size)
                    size = named[size]
                sizes.append(size)
            outline = element_type(kind.elem_type), tuple(sizes)
        kind_of = Untyped if outline is None else Instruction
        feeds[declared.name] = item = table.intern(
            kind_of("input", outline, (), {"name": declared.name})
        )
        item.digest = len(feeds)
    return feeds


def declared_size(dim: onnx.TensorShapeProto.Dimension) -> Any:
    """A number, a name, or None for an axis that is declared as neither."""
    if dim.HasField("dim_value"):
        return dim.dim_value if dim.dim_value >= 0 else None
    return None if dim.dim_param in ("", "?", "-1") else dim.dim_param
