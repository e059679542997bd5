"""The search for valid trials: which sizes and recipes, in which order, and how many."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from onnx_assay.core.limits import current_limits, limits
from onnx_assay.core.sizes import shape_text
from onnx_assay.inputs.branches import nudges, unreached
from onnx_assay.inputs.fitting import Fitter, within
from onnx_assay.inputs.making import Draft, Maker
from onnx_assay.inputs.probing import Probe, probe
from onnx_assay.inputs.recipes import Recipe, Tame
from onnx_assay.inputs.sizing import wished_sizes
from onnx_assay.inputs.wishes import (
    Sizes,
)
from onnx_assay.operators import Plan, Step

# Each recipe with its turn of sizes. The first few are all that a large model gets.
_ROUND = (
    (Recipe.RANDOM, 0),
    (Recipe.STRUCTURED, 6),
    (Recipe.TIES, 1),
    (Recipe.RANDOM, 2),
    (Recipe.ZERO_ROW, 3),
    (Recipe.LARGE, 5),
    (Recipe.SMALL, 4),
    (Recipe.NEGATIVE, 1),
    (Recipe.POSITIVE, 3),
    (Recipe.EXTREME, 0),
    (Recipe.TIES, 6),
    (Recipe.LARGE, 3),
    (Recipe.SPECIAL, 0),
)
_TURN_OF_ONES = 2  # The turn of sizes in which each is 1.
_WORK = 700_000_000  # For all trials of a model, in the units of `Probe.work`.
_FEWEST = 2
_FIRST_SEARCH, _LATER_SEARCH = 200, 24  # Sizes tried for the first trial, and for each other.
_EMPTY_SEARCH = 12
# A later trial's tensors have at most so many elements, or so many times those of the first's.
_ROOMY, _GROWTH = 2**23, 64
# It takes at most so much work, or so many times the first's.
_AMPLE, _DEARER = 8_000_000_000, 4
_SHALLOW = 24  # Nodes.


@dataclass(frozen=True)
class Trial:
    inputs: Mapping[str, Any]
    label: str = "the given inputs"
    harsh: bool = False
    """Its values were made far larger than real ones are likely to be."""


class Search:
    """Starts from one valid trial, which tells what is normal for this model."""

    def __init__(self, maker: Maker, pinned: Sizes) -> None:
        self._maker, self._pinned = maker, pinned
        self._plan, self._fitter = maker.flow.plan, Fitter(maker, pinned)
        self._sized: dict[tuple[int, ...], Draft | None] = {}
        self._seen: list[dict[str, Any]] = []
        self.reached: set[Plan] = set()
        self._wasted = 0
        wish = Draft(self._wish(0))
        draft, sketch = self._fitter.fit(wish, None, _FIRST_SEARCH)
        if sketch.error is None:
            draft = self._fitter.affordable(draft, sketch)
            maker.bound_indices(draft)
        self._base, self._normal = self._fitter.tamest(draft, (False,) * 4)
        if self._normal.error is not None:
            raise self._fitter.refusal(self._base, self._normal.error)
        self.first = self._trial(self._base, self._normal)

    def trials(self, wanted: int | None) -> Iterator[Trial]:
        yield self.first
        made, work = 1, self._normal.work
        for draw in range(1, 4 * wanted if wanted else len(_ROUND)):
            if made == wanted or (not wanted and made >= _FEWEST and work > _WORK):
                break
            recipe, turn = _ROUND[draw % len(_ROUND)]
            if self._wasted > _AMPLE:  # Values decide its sizes, so give them little to grow on.
                turn = _TURN_OF_ONES
            if recipe is Recipe.SPECIAL and not self._heeds_specials():
                continue
            sizes = self._wish(turn + 7 * (draw // len(_ROUND)))
            if recipe is Recipe.STRUCTURED:  # A size that had to grow is now the least that works.
                grown = {a: 2 * n for a, n in self._base.sizes.items() if n > 4 * self._wish(0)[a]}
                sizes |= grown if 2 * work < _WORK else {}
            if found := self._attempt(Draft(sizes, recipe, draw=draw)):
                made, work = made + 1, work + found[1].work
                yield self._trial(*found)
        if not wanted:
            yield from self._other_branches()

    def at(self, sizes: Sizes, recipe: Recipe = Recipe.RANDOM) -> Iterator[Trial]:
        if all(self._pinned.get(axis, size) == size for axis, size in sizes.items()):
            draft = Draft(self._base.sizes | sizes, recipe, draw=len(_ROUND) + len(self._seen))
            if found := self._attempt(draft, keep=sizes):
                yield self._trial(*found)

    def emptied(self) -> Iterator[Trial]:
        for axis in (axis for axis in self._base.sizes if axis not in self._pinned):
            # Other sizes may have to follow, as a mask's length follows a cache's.
            start = replace(self._base, sizes=self._base.sizes | {axis: 0})
            draft, sketch = self._fitter.fit(start, self._base.sizes, _EMPTY_SEARCH, {axis: 0})
            found = sketch if sketch.error else probe(self._plan, self._maker.make(draft))
            if found.error is None and not found.left_open and found.finite >= self._normal.finite:
                yield self._trial(draft, found)

    def _heeds_specials(self) -> bool:
        """In a deep network that never looks for it, a NaN only spreads and shows nothing."""
        steps = self._maker.flow.steps
        return len(steps) <= _SHALLOW or any(s.node.op_type in ("IsNaN", "IsInf") for s in steps)

    def _wish(self, turn: int) -> Sizes:
        sizes = wished_sizes(self._maker.slots, turn)
        return {axis: self._pinned.get(axis, size) for axis, size in sizes.items()}

    def _attempt(self, wish: Draft, keep: Sizes | None = None) -> tuple[Draft, Probe] | None:
        """A valid trial near the wished one, no more flawed than the first and unlike the rest."""
        key = tuple(wish.sizes.values())
        if key not in self._sized or self._fitter.steered or keep:
            start = replace(self._base, sizes=wish.sizes, draw=wish.draw)
            fitted, sketch = self._fitter.fit(start, self._base.sizes, _LATER_SEARCH, keep or {})
            self._sized[key] = (
                None
                if sketch.error
                else fitted
                if keep
                else self._fitter.affordable(fitted, sketch)
            )
        if keep and self._sized[key] is None:
            return None
        fitted = self._sized[key] or self._base
        if fitted.sizes != self._base.sizes and self._indexes_inputs():
            self._maker.bound_indices(fitted)
        draft = replace(wish, sizes=fitted.sizes)
        if self._fitter.steered:
            draft = replace(draft, tame=fitted.tame, draw=fitted.draw)
        special = wish.recipe is Recipe.SPECIAL
        allowed = (False, special, special, bool(keep))
        bar = tuple(a or b for a, b in zip(self._normal.flaws, allowed, strict=True))
        room, work = current_limits().tensor_bytes, math.inf
        if not keep:  # A large input value may become a size, in any number of ways.
            room = min(room, 8 * max(_ROOMY, _GROWTH * self._normal.largest))
            work = max(_AMPLE, _DEARER * self._normal.work)
        with limits(tensor_bytes=room):
            draft, found = self._fitter.tamest(
                draft, bar, max(self._base.tame, Tame.POSITIVE), work
            )
        self._wasted += found.work if found.error else 0
        inputs = self._maker.make(draft)
        if not within(found.flaws, bar) or any(_same(inputs, other) for other in self._seen):
            return None
        return draft, found

    def _indexes_inputs(self) -> bool:
        """Whether a table's size may have changed with the sizes: it is small, like they are."""
        bounds = [order.bound for order in self._maker.orders.values() if order.bound]
        return len(self._maker.slots) > 1 and any(bound < 100 for bound in bounds)

    def _other_branches(self) -> Iterator[Trial]:
        budget = max(4, min(80, _WORK // max(self._normal.work, 1)))
        done: set[tuple[Step, str]] = set()
        while pending := [key for key in unreached(self._plan, self.reached) if key not in done]:
            step, name = pending[0]
            done.add(pending[0])
            for draft in nudges(step, self._base, self._maker, self._pinned):
                if step.bodies[name] in self.reached or (budget := budget - 1) < 0:
                    break
                found = probe(self._plan, self._maker.make(draft))
                if found.error is None and found.reached - self.reached and not found.left_open:
                    yield self._trial(draft, found)

    def _trial(self, draft: Draft, found: Probe) -> Trial:
        inputs = self._maker.make(draft)
        self._seen.append(inputs)
        self.reached |= found.reached
        harsh = draft.recipe in (Recipe.LARGE, Recipe.EXTREME, Recipe.SPECIAL)
        facts = [f"{name}={value}" for name, value in draft.fills.items()]
        facts += [
            f"{slot.name} {shape_text(slot.shape(draft.sizes))}"
            for slot in self._maker.slots
            if slot.axes
        ]
        return Trial(inputs, ", ".join([draft.recipe.value, *facts[:3]]), harsh)


def _same(first: Mapping[str, Any], second: Mapping[str, Any]) -> bool:
    return all(
        isinstance(value, np.ndarray) and np.array_equal(value, second[name])
        for name, value in first.items()
    )
