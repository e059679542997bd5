"""Matching the layers of two models, and walking either with some values replaced."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from onnx_assay.core.dtypes import DType, nearest
from onnx_assay.core.reading import Reading
from onnx_assay.core.tensor import Array, Value
from onnx_assay.evaluation import feeds_of
from onnx_assay.operators import Plan, Scope, Step, Walk

_PAIR = ("QuantizeLinear", "DequantizeLinear")
Hook = Callable[[str, Array, Array], Array]
"""From a value's name, its exact result and its rounded one, to the value to go on with."""


@dataclass(frozen=True)
class Partner:
    """Where a value of the first model is in the second."""

    made: str
    read: str
    """Another name where it is quantised and dequantised before it is read."""
    scale: str | None = None


class Pairing:
    def __init__(
        self, before: Plan, after: Plan, types: Mapping[str, DType], unlike: Collection[str]
    ) -> None:
        """`types` are the first model's. `unlike` are names that hold something else in each."""
        self.before, self.after, self.types = before, after, types
        old, new = (
            {*plan.producers, *plan.inputs} - {*plan.initializers} for plan in (before, after)
        )
        partners = {name: Partner(name, name) for name in old & new}
        for step in after.steps:
            source = after.producers.get(step.inputs[0]) if step.inputs else None
            if source and (source.node.op_type, step.node.op_type) == _PAIR:
                made, read = source.inputs[0], step.outputs[0]
                if name := next((name for name in (read, made) if name in old), None):
                    partners[name] = Partner(made, read, source.inputs[1])
        order = [*before.inputs, *before.producers]
        self.partners = {n: partners[n] for n in order if n in partners and n not in unlike}
        self._positions = {step: at for at, step in enumerate(before.steps)}
        self.readers: dict[str, list[Step]] = defaultdict(list)
        for step in before.steps:
            for name in step.reads:
                self.readers[name].append(step)

    def steps_of(self, name: str) -> list[Step]:
        """The first model's steps from the nearest matched values to this one, in order."""
        found: dict[Step, None] = {}
        pending = [name]
        while pending:
            step = self.before.producers.get(pending.pop())
            if step is not None and step not in found:
                found[step] = None
                pending += [read for read in step.reads if read not in self.partners]
        return sorted(found, key=self._positions.__getitem__)


def walked(plan: Plan, feeds: Mapping[str, Value], hook: Hook) -> dict[str, Value]:
    """The outputs, with each node rounded to its declared type and then passed to the hook."""
    return _HookedWalk(hook).run(plan, feeds)


def every_value(plan: Plan, inputs: Mapping[str, Any]) -> dict[str, Array]:
    feeds = feeds_of(plan, inputs)
    values = {name: value for name, value in feeds.items() if isinstance(value, Array)}
    walked(plan, feeds, lambda name, _, rounded: values.setdefault(name, rounded))
    return values


class _HookedWalk(Walk):
    def __init__(self, hook: Hook) -> None:
        super().__init__(Reading())
        self._hook = hook

    def apply(
        self, step: Step, arguments: Sequence[Value | None], scope: Scope
    ) -> Sequence[Value | None]:
        results = list(super().apply(step, arguments, scope))
        for index, (name, exact) in enumerate(zip(step.outputs, results, strict=False)):
            if name and isinstance(exact, Array):
                data = nearest(exact.data, exact.dtype) if exact.dtype.is_continuous else exact.data
                rounded = Array(data, exact.dtype, exact.settled)
                results[index] = rounded if scope.parent else self._hook(name, exact, rounded)
        return results
