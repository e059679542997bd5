"""The smallest parts of two models that hold one change and read the same values."""

from collections.abc import Container, Mapping
from dataclasses import dataclass

from onnx_assay.core.instructions import Instruction, Sizes
from onnx_assay.core.tensor import Value
from onnx_assay.operators import Plan, Step
from onnx_assay.proof.walking import Trace, Visit

_MOST_STEPS = 64  # On one side. Past this, a value that only that side reads is taken as free.


@dataclass(frozen=True, eq=False)
class Read:
    """A value that a part reads from outside."""

    plan: Plan
    """The graph that reads it."""
    name: str
    value: Value

    @property
    def is_fixed(self) -> bool:
        """Whether constants and sizes alone decide it."""
        item = self.value
        return isinstance(item, Instruction) and (item.is_constant or isinstance(item, Sizes))


@dataclass(frozen=True)
class Part:
    steps: tuple[Step, ...]
    reads: tuple[Read, ...]
    result: str
    sizing: tuple[Step, ...]
    """The steps that compute the sizes which it reads and the other part does not."""
    last: Step | None
    """The node that gives the result. It is left out of the steps if the other part reads that."""


def parts_around(
    traces: tuple[Trace, Trace],
    ends: tuple[tuple[Visit | None, str], tuple[Visit | None, str]],
    order: Mapping[Step, int],
) -> tuple[Part, Part]:
    """Each end is a node and its result's name, or None and the name of an input or a constant."""
    sides = [_Side(trace, *end) for trace, end in zip(traces, ends, strict=True)]
    while True:
        for side, other in (sides, sides[::-1]):
            side.give_way_to(other)
        held = [{id(read.value) for read, _ in side.reads.values()} for side in sides]
        lone = [
            (getattr(read.value, "number", 0), index, name)
            for index, side in enumerate(sides)
            for name, (read, giver) in side.reads.items()
            if giver is not None and not read.is_fixed and id(read.value) not in held[1 - index]
            if len(side.steps) < _MOST_STEPS
        ]
        if not lone:
            return sides[0].part(order, held[1]), sides[1].part(order, held[0])
        _, index, name = max(lone)  # The latest, since the other side may read what leads to it.
        sides[index].take(sides[index].reads[name][1])


class _Side:
    def __init__(self, trace: Trace, visit: Visit | None, result: str) -> None:
        self._trace, self._result, self._last = trace, result, visit
        self.steps: set[Step] = set()
        self.reads: dict[str, tuple[Read, Visit | None]] = {}
        if visit is None:
            self.reads[result] = Read(trace.plan, result, trace.outputs[result]), None
        self.take(visit)

    def take(self, visit: Visit | None) -> None:
        if visit is None:
            return
        self.steps.add(visit.step)
        for name in visit.step.outputs:
            self.reads.pop(name, None)
        for name, value in visit.reads.items():
            source = self._trace.source(visit, name)
            if source is None or source[0].step not in self.steps:
                read = Read(visit.scope.plan, name, value)
                self.reads.setdefault(name, (read, source[0] if source else None))

    def give_way_to(self, other: "_Side") -> None:
        """Where the other side reads nothing but this result, it is free, however hard to steer."""
        last = self._last
        if last is None or not self.steps or last.scope.plan is not self._trace.plan:
            return
        value = last.results[last.step.outputs.index(self._result)]
        if {id(x.value) for x, _ in other.reads.values() if not x.is_fixed} == {id(value)}:
            assert value is not None
            self.steps.clear()
            self.reads = {self._result: (Read(last.scope.plan, self._result, value), None)}

    def part(self, order: Mapping[Step, int], shared: Container[int]) -> Part:
        sizing: dict[Step, None] = {}
        pending = [
            giver
            for read, giver in self.reads.values()
            if giver and isinstance(read.value, Sizes) and id(read.value) not in shared
        ]
        for visit in pending:
            if visit.step not in sizing:
                sizing[visit.step] = None
                sources = self._trace.sources(visit)
                pending += [x for x, index in sources if isinstance(x.results[index], Sizes)]
        steps = tuple(sorted(self.steps, key=order.__getitem__))
        reads = tuple(read for read, _ in self.reads.values())
        last = self._last.step if self._last else None
        return Part(steps, reads, self._result, tuple(sizing), last)
