"""What each input is for, as far as the graph tells."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from onnx_assay.core.dtypes import Data
from onnx_assay.core.tensor import Array
from onnx_assay.inputs.wishes import Slot
from onnx_assay.operators import Plan, Step
from onnx_assay.operators.meanings import Role

__all__ = ["Flow", "Role", "Use"]

_SMALL = 1024  # Elements of a constant that may be a list of things to compare with.


@dataclass(frozen=True)
class Use:
    role: Role
    landmarks: tuple[float | str, ...]
    """Constants that it is compared with."""


class Flow:
    """Who reads and writes each value, in the main graph and the nested ones."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.steps = list(plan.all_steps())
        self._plans = [plan, *(body for step in self.steps for body in step.bodies.values())]

    @cached_property
    def _readers(self) -> dict[str, list[tuple[Step, int]]]:
        readers = defaultdict(list)
        for step in self.steps:
            for position, name in enumerate(step.inputs):
                readers[name].append((step, position))
        return readers

    @cached_property
    def _producers(self) -> dict[str, Step]:
        return {name: step for step in self.steps for name in step.outputs}

    def use_of(self, slot: Slot) -> Use:
        uses = list(self._uses(slot.name))
        roles = {step.meaning(position).role for step, position in uses}
        others = [
            name
            for step, position in uses
            if step.meaning(position).compared
            for name, meaning in step.operands()
            if meaning.compared and name != step.inputs[position]
        ]
        landmarks = self.constants(others, unchanged=True)
        landmarks += [key for step, position in uses for key in _listed(step, position)]
        rank, role = len(slot.dims or ()), Role.DATA
        if roles & {Role.STEERING, Role.LENGTH}:
            role = Role.STEERING
        elif slot.dtype.is_integer and Role.INDEX in roles:
            role = Role.INDEX
        elif Role.MASK in roles or (
            rank >= 2 and ("mask" in slot.name.lower() or self._is_mask(slot, uses))
        ):
            role = Role.MASK
        elif slot.dtype.is_integer and rank <= 1 and any(map(self._is_count, others)):
            role = Role.LENGTH
        return Use(role, tuple(dict.fromkeys(landmarks)))

    def _uses(self, name: str) -> Iterator[tuple[Step, int]]:
        pending, seen = [name], {name}
        while pending:
            for step, position in self._readers.get(pending.pop(), ()):
                yield step, position
                if step.meaning(position).passed_on:
                    pending += [output for output in step.outputs if output not in seen]
                    seen.update(step.outputs)

    def _is_mask(self, slot: Slot, uses: list[tuple[Step, int]]) -> bool:
        """Integers that the graph turns into floats and takes from 1, or turns into bools."""
        casts = [step.attributes.get("to") for step, _ in uses if step.node.op_type == "Cast"]
        flipped = any(
            step.node.op_type == "Sub" and position == 1 and self.constants(step.inputs[:1]) == [1]
            for step, position in uses
        )
        return slot.dtype.is_integer and bool(casts) and (flipped or 9 in casts)

    def _is_count(self, name: str) -> bool:
        step = self._producers.get(name)
        while step is not None and (sources := _passed_on(step)):
            step = self._producers.get(sources[0])
        return step is not None and step.node.op_type == "Range"

    def constants(
        self, names: Iterable[str], *, unchanged: bool = False, budget: int = 200
    ) -> list[float | str]:
        """The elements of the small constants behind some values, nearest first.

        With `unchanged`, only those that reach the values as they are.
        """
        found: list[float | str] = []
        pending = list(dict.fromkeys(names))
        for name in pending:
            step, data = self._producers.get(name), self._constant(name)
            if data is not None and data.size <= _SMALL:
                found += [item for item in data.ravel().tolist() if item == item]
            elif step is not None and len(pending) < budget:
                sources = _passed_on(step) if unchanged else step.reads
                pending += [source for source in sources if source not in pending]
        return found

    def _constant(self, name: str) -> Data | None:
        step = self._producers.get(name)
        if step is not None and step.node.op_type == "Constant":
            value = next((item for key, item in step.attributes.items() if key != "call"), None)
            return value.data if isinstance(value, Array) else np.array(value)
        for plan in self._plans:
            if name in plan.initializers and np.prod(plan.initializers[name].dims) <= _SMALL:
                return plan.initializer(name).data
        return None

    def inputs_behind(self, step: Step) -> set[str]:
        """The inputs that a node depends on, with those that lead into its subgraph."""
        outer = next(
            top
            for top in self.plan.steps
            if top is step or any(step in body.all_steps() for body in top.bodies.values())
        )
        cone = self.plan.cone(filter(None, outer.outputs))
        return {name for earlier in cone.steps for name in earlier.reads} & {*self.plan.inputs}


def _passed_on(step: Step) -> list[str]:
    return [name for name, meaning in step.operands() if meaning.passed_on]


def _listed(step: Step, position: int) -> list[float | str]:
    """The keys, categories or thresholds that a node's attributes hold for this input."""
    given = [step.attributes.get(name) for name in step.meaning(position).compared_with]
    lists = [
        x.data.ravel().tolist() if isinstance(x, Array) else x if isinstance(x, tuple) else [x]
        for x in given
        if x is not None
    ]
    return [key for keys in lists for key in keys[:_SMALL] if key == key]
