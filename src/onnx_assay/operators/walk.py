"""Applying the rules of a plan in order, in any reading."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from onnx import TypeProto

from onnx_assay.core.errors import LimitError, ModelError, NoRuleError, Violation
from onnx_assay.core.reading import Reading, require
from onnx_assay.core.tensor import Maybe, Table, Tensor, TensorList, Value
from onnx_assay.models.tensors import element_type
from onnx_assay.operators.plan import Plan, Step

_CONTAINERS = {TensorList, Maybe, Table}


class NodeError(ModelError):
    """A node that breaks a rule of its operator, at least on these inputs."""

    def __init__(self, step: Step, violation: Violation) -> None:
        super().__init__(f"{step.label}: {violation}")
        self.step = step
        self.violation = violation


@dataclass(frozen=True, slots=True)
class Scope:
    """The values of one graph while it is walked."""

    plan: Plan
    values: dict[str, Value]
    parent: "Scope | None"


class Walk:
    """Subclasses override `apply` to watch, replace or stand in for the results of a node."""

    def __init__(self, reading: Reading) -> None:
        self.reading = reading

    def run(self, plan: Plan, feeds: Mapping[str, Value]) -> dict[str, Value]:
        with self.reading.active():
            outputs = self.graph(Scope(plan, dict(feeds), None))
        return dict(zip(plan.outputs, outputs, strict=True))

    def graph(self, scope: Scope) -> list[Value]:
        plan, values = scope.plan, scope.values
        for step, finished in zip(plan.steps, plan.last_uses, strict=True):
            arguments = [self.value(name, scope) if name else None for name in step.inputs]
            results = self.apply(step, arguments, scope)
            for name, result in zip(step.outputs, results, strict=False):
                if name and result is not None:
                    values[name] = result
            del arguments, results
            for name in finished:
                values.pop(name, None)
        return [self.value(name, scope) for name in plan.outputs]

    def value(self, name: str, scope: Scope) -> Value:
        current: Scope | None = scope
        while current is not None:
            if name in current.values:
                return current.values[name]
            if name in current.plan.initializers:
                return current.plan.initializer(name)
            current = current.parent
        raise ModelError(f"nothing gives the value {name!r}")

    def apply(
        self, step: Step, arguments: Sequence[Value | None], scope: Scope
    ) -> Sequence[Value | None]:
        if step.rule is None:
            raise UnjudgedNode(step, str(step.gap))
        if step.rule.tensors_only and not _CONTAINERS.isdisjoint(map(type, arguments)):
            raise NodeError(step, Violation("its inputs must be tensors"))
        keywords = step.attributes
        if step.bodies:
            keywords = {**keywords, **{x: _Body(self, y, scope) for x, y in step.bodies.items()}}
        try:
            result = step.rule.function(*arguments, **keywords)
        except Violation as violation:
            raise NodeError(step, violation) from None
        except UnjudgedNode:
            raise
        except NoRuleError as gap:
            raise UnjudgedNode(step, str(gap)) from None
        except LimitError as error:
            raise error if step.bodies else LimitError(f"{step.label}: {error}") from None
        results: Any = result if isinstance(result, (list, tuple)) else [result]
        for index, name in enumerate(step.outputs):
            if name and (index >= len(results) or results[index] is None):
                raise NodeError(step, Violation(f"it has no output {index} in this form"))
            if step.rule.is_users and name in scope.plan.declared_types:
                _hold_to_declaration(step, name, results[index], scope.plan.declared_types[name])
        return results  # type: ignore[no-any-return]


def _hold_to_declaration(step: Step, name: str, result: Tensor, declared: TypeProto) -> None:
    """A subject that does as the model says must not be convicted by a rule that does not."""
    kind = declared.tensor_type
    if kind.elem_type and (dtype := element_type(kind.elem_type)) is not result.dtype:
        given, wanted = f"the type {result.dtype.name}", dtype.name
    elif kind.HasField("shape") and len(kind.shape.dim) != result.rank:
        given, wanted = f"rank {result.rank}", str(len(kind.shape.dim))
    else:
        return
    gap = f"its registered rule gives {name!r} {given}, and the model declares {wanted}"
    raise UnjudgedNode(step, gap)


class UnjudgedNode(NoRuleError):
    """A node whose operator, attribute or type has no rule."""

    def __init__(self, step: Step, gap: str) -> None:
        super().__init__(f"{step.label}: {gap}")
        self.step = step


class _Body:
    def __init__(self, walk: Walk, plan: Plan, outer: Scope) -> None:
        self.graph = plan.graph
        self._plan = plan
        self._walk = walk
        self._scope = partial(Scope, plan, parent=outer)

    def __call__(self, *inputs: Value) -> list[Value]:
        names = self._plan.inputs
        # Before IR version 4, a graph lists its initializers among its inputs.
        fits = len(inputs) <= len(names) and {*names[len(inputs) :]} <= {*self._plan.initializers}
        require(fits, lambda: f"its subgraph has {len(names)} inputs and needs {len(inputs)}")
        return self._walk.graph(self._scope(dict(zip(names, inputs, strict=False))))
