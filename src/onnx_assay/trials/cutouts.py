"""A change as two small plans that take the same inputs, and the values that a trial gives them."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx

from onnx_assay.core.errors import LimitError
from onnx_assay.core.reading import Reading
from onnx_assay.core.tensor import Array, Maybe, Value
from onnx_assay.inputs import Trial, fitted
from onnx_assay.models import onnx_type
from onnx_assay.operators import NodeError, Plan, Scope, Step, from_value
from onnx_assay.operators.plan import plan_node
from onnx_assay.oracle import TolerantWalk, feeds_of
from onnx_assay.proof import Part, Read

_RESULT = "the changed value"


@dataclass(frozen=True)
class Cutout:
    plans: tuple[Plan, Plan]
    inputs: Mapping[str, Any]
    reads: Mapping[str, Read]
    """What each input stands for."""


def cutouts(
    plans: Sequence[Plan], changes: Sequence[Sequence[Part]], trial: Trial
) -> list[Cutout | None]:
    """None for a change that the trial does not lead to."""
    values = [
        _captured(plan, [parts[side] for parts in changes], trial)
        for side, plan in enumerate(plans)
    ]
    return [_cutout(plans, parts, values) for parts in changes]


def _cutout(
    plans: Sequence[Plan], parts: Sequence[Part], values: Sequence[Mapping[Any, Value]]
) -> Cutout | None:
    inputs: dict[str, Any] = {}
    reads: dict[str, Read] = {}
    names: dict[int, str] = {}
    sides: list[tuple[dict[str, str], dict[str, Any]]] = []
    for part, held in zip(parts, values, strict=True):
        aliases, constants = {}, {}
        for read in part.reads:
            value = held.get((read.plan, read.name))
            if read.is_fixed and isinstance(value, Array):
                constants[read.name] = value.declared()
                continue
            if id(read.value) not in names:
                if value is None:
                    return None
                # The quotes keep it apart from the names inside the parts.
                name = names[id(read.value)] = repr(read.name) + "'" * (repr(read.name) in inputs)
                inputs[name], reads[name] = from_value(value), read
            aliases[read.name] = names[id(read.value)]
        sides.append((aliases, constants))
    first, second = (
        _plan(plan, part, inputs, *side)
        for plan, part, side in zip(plans, parts, sides, strict=True)
    )
    return Cutout((first, second), inputs, reads)


def _plan(
    whole: Plan,
    part: Part,
    inputs: Mapping[str, Any],
    aliases: Mapping[str, str],
    constants: Mapping[str, Any],
) -> Plan:
    def copying(source: str, target: str) -> Step:
        return plan_node(onnx.helper.make_node("Identity", [source], [target]), whole.model)

    graph = onnx.GraphProto(input=[_declared(name, value) for name, value in inputs.items()])
    copies = [copying(source, name) for name, source in aliases.items()]
    steps = (*copies, *part.steps, copying(part.result, _RESULT))
    tensors = {name: onnx.TensorProto(dims=data.shape) for name, data in constants.items()}
    return Plan(whole.model, graph, tuple(inputs), (_RESULT,), steps, tensors, dict(constants))


def _declared(name: str, value: Any) -> onnx.ValueInfoProto:
    if not isinstance(value, np.ndarray):
        return onnx.ValueInfoProto(name=name)
    return onnx.helper.make_tensor_value_info(name, onnx_type(Array.of(value).dtype), value.shape)


def _captured(plan: Plan, parts: Iterable[Part], trial: Trial) -> dict[Any, Value]:
    parts = list(parts)
    walk = _Capturing({(read.plan, read.name) for part in parts for read in part.reads})
    results = [part.result for part in parts if not part.steps]
    cone = replace(plan.leading_to({x for part in parts for x in part.steps}), outputs=(*results,))
    walk.aliases[cone] = plan
    with suppress(NodeError, LimitError):
        walk.run(cone, feeds_of(plan, fitted(trial.inputs, plan)))
    return walk.values


class _Capturing(TolerantWalk):
    """In a loop, it keeps what the last turn read."""

    def __init__(self, wanted: set[tuple[Plan, str]]) -> None:
        super().__init__(Reading())
        self._wanted = wanted
        self.aliases: dict[Plan, Plan] = {}
        self.values: dict[Any, Value] = {}

    def value(self, name: str, scope: Scope) -> Value:
        value = super().value(name, scope)
        key = self.aliases.get(scope.plan, scope.plan), name
        if key in self._wanted and not (isinstance(value, Maybe) and self.gaps):
            self.values[key] = value
        return value

    def apply(
        self, step: Step, arguments: Sequence[Value | None], scope: Scope
    ) -> Sequence[Value | None]:
        for name in step.reads if step.bodies else ():  # A branch that is not taken reads nothing.
            self.value(name, scope)
        return super().apply(step, arguments, scope)
