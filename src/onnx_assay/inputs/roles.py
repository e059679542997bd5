"""What each input is for, as far as the graph tells."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np

from onnx_assay.core.dtypes import Data
from onnx_assay.core.tensor import Array
from onnx_assay.inputs.wishes import Slot
from onnx_assay.operators import Plan, Step
from onnx_assay.operators.meanings import Role

__all__ = ["Categories", "Flow", "Role", "Use"]

_SMALL = 1024  # Elements of a constant that may be a list of things to compare with.

Categories: TypeAlias = tuple[tuple[str, tuple[float | str, ...]], ...]
"""Operands that accept only some values, each by its name and with those values."""


@dataclass(frozen=True)
class Use:
    role: Role
    landmarks: tuple[float | str, ...]
    """Constants that it is compared with."""
    keys: tuple[float | str, ...] = ()
    """Those of them that attributes list."""
    categories: Categories = ()
    patterns: tuple[str, ...] = ()
    """Regular expressions that nodes look for in it."""
    counts_from_end: bool = False
    """Every node that it indexes allows a negative index."""
    bounds: tuple[float, float] | None = None
    """The values on which its nodes are defined. The second is not included."""
    edges: tuple[int, ...] = ()
    """Values that are hard for a node whose other operands vary too."""


class Flow:
    """Who reads and writes each value, in the main graph and the nested ones."""

    def __init__(self, plan: Plan, also: Sequence[Plan] = (), *, guesses: bool = True) -> None:
        """The plans in `also` add landmarks and patterns. Only `plan` says what is valid.

        Without `guesses`, a mask is only what a rule takes as one.
        """
        self.plan, self._guesses = plan, guesses
        self._others = [Flow(other) for other in also]
        self.steps = list(plan.all_steps())
        self._plans = [plan, *(body for step in self.steps for body in step.bodies.values())]

    @property
    def compares(self) -> bool:
        return bool(self._others)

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
        most = None if self.compares else _SMALL  # Two models may differ in any one key.
        use = self._own_use(slot, most)
        every = [use, *(other._own_use(slot, most) for other in self._others)]
        landmarks = dict.fromkeys(mark for each in every for mark in each.landmarks)
        patterns = dict.fromkeys(pattern for each in every for pattern in each.patterns)
        keys = dict.fromkeys(key for each in every for key in each.keys)
        return replace(use, landmarks=tuple(landmarks), keys=tuple(keys), patterns=tuple(patterns))

    def _own_use(self, slot: Slot, most_keys: int | None) -> Use:
        uses = list(self._uses(slot.name))
        meanings = [(step, step.meaning(position)) for step, position in uses]
        others = [
            name
            for step, position in uses
            if step.meaning(position).compared
            for name, meaning in step.operands()
            if meaning.compared and name != step.inputs[position]
        ]
        keys = [key for step, position in uses for key in _listed(step, position, most_keys)]
        categories = [
            (step.inputs[position], tuple(_listed(step, position)))
            for (step, meaning), (_, position) in zip(meanings, uses, strict=True)
            if meaning.only_listed and meaning.only_listed(step.attributes)
        ]
        patterns = [x for step, m in meanings if m.patterns for x in m.patterns(step.attributes)]
        signed = [m.counts_from_end(step.opset) for step, m in meanings if m.role is Role.INDEX]
        lows, highs = ([m.bounds[end] for _, m in meanings if m.bounds] for end in (0, 1))
        return Use(
            self._role(slot, uses, others),
            (*self.constants(others, unchanged=True), *keys),
            tuple(keys),
            tuple(categories),
            tuple(patterns),
            counts_from_end=bool(signed) and all(signed),
            edges=tuple(
                x for step, m in meanings if m.edges and self._varies(step) for x in m.edges
            ),
            bounds=(max(lows), min(highs)) if lows else None,
        )

    def _varies(self, step: Step) -> bool:
        return all(self._constant(name) is None for name in step.inputs)

    def _role(self, slot: Slot, uses: list[tuple[Step, int]], compared: list[str]) -> Role:
        roles = {step.meaning(position).role for step, position in uses}
        rank = len(slot.dims or ())
        # A length that a node takes is drawn again until it fits, as a shape is.
        if roles & {Role.STEERING, Role.LENGTH}:
            return Role.STEERING
        if slot.dtype.is_integer and Role.INDEX in roles:
            return Role.INDEX
        named = self._guesses and "mask" in slot.name.lower()
        if rank >= 2 and (named or self.uses_as_mask(slot)):
            return Role.MASK
        if slot.dtype.is_integer and rank <= 1 and any(map(self._is_count, compared)):
            return Role.LENGTH
        return Role.CACHE if Role.CACHE in roles else Role.DATA

    def _uses(self, name: str) -> Iterator[tuple[Step, int]]:
        pending, seen = [name], {name}
        while pending:
            for step, position in self._readers.get(pending.pop(), ()):
                yield step, position
                if step.meaning(position).passed_on:
                    pending += [output for output in step.outputs if output not in seen]
                    seen.update(step.outputs)

    def uses_as_mask(self, slot: Slot) -> bool:
        uses = list(self._uses(slot.name))
        # A float that a node takes as a mask is added to scores, and may hold any number.
        declared = any(step.meaning(position).role is Role.MASK for step, position in uses)
        return (declared and not slot.dtype.is_float) or (
            self._guesses and self._is_mask(slot, uses)
        )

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


def _listed(step: Step, position: int, most: int | None = _SMALL) -> list[float | str]:
    """The keys, categories or thresholds that a node's attributes hold for this input."""
    given = [step.attributes.get(name) for name in step.meaning(position).compared_with]
    lists = [
        x.data.ravel().tolist() if isinstance(x, Array) else x if isinstance(x, tuple) else [x]
        for x in given
        if x is not None
    ]
    return [key for keys in lists for key in keys[:most] if key == key]
