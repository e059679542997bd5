"""Inputs for a few nodes that were cut out of a model, starting from the values that they had."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from onnx_assay.inputs.aiming import Aim
from onnx_assay.inputs.making import Draft, Maker
from onnx_assay.inputs.moves import Move, magnified
from onnx_assay.inputs.probing import Inputs, Probe, probe
from onnx_assay.inputs.recipes import Recipe
from onnx_assay.inputs.roles import Flow
from onnx_assay.inputs.trial import Trial
from onnx_assay.inputs.wishes import Sizes, Wishes, slot_of
from onnx_assay.operators import Plan

_FOR_FLOATS = (
    *(Recipe.RANDOM, Recipe.TIES, Recipe.ZERO_ROW, Recipe.SMALL, Recipe.LARGE),
    *(Recipe.POSITIVE, Recipe.NEGATIVE, Recipe.EXTREME, Recipe.OFFSET),
)
_FOR_OTHERS = (
    *(Recipe.RANDOM, Recipe.TIES, Recipe.LARGE, Recipe.POSITIVE, Recipe.NEGATIVE),
    *(Recipe.HOLES, Recipe.LEFT_PADDED),
)
_FEW = 6
_BUDGET, _RUNS = 300_000_000, 100  # The least work of aiming, and the same in first runs.


class LocalSearch:
    """Any values of the right shapes, on which the first of two plans is defined."""

    batch_is_free = False

    def __init__(self, plans: Sequence[Plan], start: Inputs) -> None:
        self._plans, self._start = plans, start
        self._flow = Flow(plans[0], also=plans[1:], guesses=False)
        tensors = (x for x in plans[0].graph.input if x.type.HasField("tensor_type"))
        self._slots = list(map(slot_of, tensors))
        self._maker = Maker(self._flow, self._slots, Wishes(), {})
        self._first = probe(plans[0], start)
        self.axes: Sizes = {}
        self.bounds = self._maker.bounds(start)
        self.aim = Aim(
            self,
            plans,
            {},
            max(_BUDGET, _RUNS * self._first.work),
            [list(plan.all_steps()) for plan in plans],
        )

    def trials(self) -> Iterator[Trial]:
        yield Trial(self._start, "the values that reach it")
        yield from self.aim.trials()
        for inputs, label in self._varied():
            if self.accepts(probe(self._plans[0], inputs, most=_BUDGET + 8 * self._first.work)):
                yield Trial(inputs, label)

    def _varied(self) -> Iterator[tuple[Inputs, str]]:
        for floats, recipes in ((True, _FOR_FLOATS), (False, _FOR_OTHERS)):
            slots = [slot for slot in self._slots if slot.dtype.is_continuous is floats]
            names = {slot.name for slot in slots}
            given = {name: value for name, value in self._start.items() if name not in names}
            maker = Maker(self._flow, slots, Wishes(), given)
            for draw, recipe in enumerate(recipes if slots else ()):
                yield maker.make(Draft({}, recipe, draw=draw)), recipe.value
        yield from magnified(self._start, self.bounds)
        yield from self._at_constants()

    def _at_constants(self) -> Iterator[tuple[Inputs, str]]:
        """Whole numbers, and multiples of the plans' constants, on which steps are often exact."""
        names = tuple(name for name in self.bounds if self._start[name].dtype != bool)
        arrays = [plan.initializer(x).data for plan in self._plans for x in plan.initializers]
        small = [x for x in arrays if x.size <= _FEW and x.dtype.kind in "fiu"]
        for array in [x for x in arrays if x.size > 1 and x.dtype.kind in "fiu"][:_FEW]:
            fitting = tuple(x for x in names if self._start[x].shape[-1:] == array.shape[-1:])
            for sign in (1, -1) if fitting else ():  # It may be a centre, far from the origin.
                move = Move(fitting, sign * array.astype(np.float64))
                yield move.applied(self._start, self.bounds), "the values of a constant"
        marks = dict.fromkeys([1, -1, *(x for array in small for x in array.ravel().tolist())])
        for mark in [x for x in marks if x and abs(x) < 2**52][: _FEW + 1] if names else ():
            for times in (1, 3, np.arange(1, 1025)):
                move = Move(names, np.asarray(mark * times, np.float64))
                yield move.applied(self._start, self.bounds), f"multiples of {mark:g}"

    def keys(self, plans: Sequence[Plan]) -> Mapping[str, Sequence[Any]]:
        return self._maker.keys(self._flow, self._start)

    def resized(self, sizes: Sizes) -> tuple[Inputs, Probe] | None:
        return None if sizes else (self._start, self._first)

    def accepts(self, found: Probe) -> bool:
        first = self._first
        if found.error is not None or found.left_open > first.left_open:
            return False
        return found.finite or not any(_has_nan(x) for x in found.outputs.values())

    def trial(self, inputs: Inputs, found: Probe, label: str) -> Trial:
        return Trial(inputs, label)


def _has_nan(data: Any) -> bool:
    return data.dtype.kind == "f" and bool(np.isnan(data).any())
