"""The search for valid trials: which sizes and recipes, in which order, and how many."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain, count
from typing import Any

import numpy as np

from onnx_assay.core.dtypes import BOOL
from onnx_assay.core.limits import current_limits, limits
from onnx_assay.core.sizes import shape_text
from onnx_assay.inputs.aiming import Aim, Miss
from onnx_assay.inputs.fitting import Fitter, within
from onnx_assay.inputs.making import Draft, Maker
from onnx_assay.inputs.moves import Bounds, magnified
from onnx_assay.inputs.probing import Inputs, Probe, probe
from onnx_assay.inputs.recipes import Recipe, Tame
from onnx_assay.inputs.roles import Flow, Role
from onnx_assay.inputs.sizing import wished_sizes
from onnx_assay.inputs.thresholds import Threshold
from onnx_assay.inputs.trial import Trial, is_harsh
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
_EMPTY_SEARCH, _LONG_SEARCH = 12, 8
_HARSH = (Recipe.LARGE, Recipe.EXTREME, Recipe.SPECIAL, Recipe.OFFSET, Recipe.HUGE)
# The work of aiming at one model's thresholds, and at two models': at least, or in first trials.
_AIMING, _COMPARING, _RUNS = 100_000_000, 1_000_000_000, 24
# A later trial's tensors have at most so many elements, or so many times those of the first's.
_ROOMY, _GROWTH = 2**23, 64
# It takes at most so much work, or so many times the first's.
_AMPLE, _DEARER = 8_000_000_000, 4
_SHALLOW = 24  # Nodes.


class Search:
    """Starts from one valid trial, which tells what is normal for this model."""

    def __init__(self, maker: Maker, pinned: Sizes) -> None:
        self._maker, self._pinned = maker, pinned
        self._plan, self._fitter = maker.flow.plan, Fitter(maker, pinned)
        self._sized: dict[tuple[int, ...], Draft | None] = {}
        self._seen: list[Inputs] = []
        self._sides: dict[Threshold, set[int]] = {}
        self.misses: dict[Threshold, Miss] = {}
        self.reached: set[Plan] = set()
        self.used: set[Recipe] = set()
        self._wasted = 0
        wish = Draft(self._wish(0))
        draft, sketch = self._fitter.fit(wish, None, _FIRST_SEARCH)
        maker.keeps_declared_sizes = sketch.error is None
        if maker.contradiction(draft, sketch):
            # Exporters also give one name to sizes that always differ, or agree only at 1.
            kept, again = self._fitter.fit(draft, None, _LATER_SEARCH)
            shrunk = any(size == 1 < draft.sizes[axis] for axis, size in kept.sizes.items())
            maker.keeps_declared_sizes = again.error is None and not shrunk
            draft, sketch = (kept, again) if maker.keeps_declared_sizes else (draft, sketch)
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
        extra = [(recipe, 0) for recipe in self.role_recipes]
        # Where no input is a float, the other recipes only draw again.
        early = 2 if any(slot.dtype.is_float for slot in self._maker.slots) else 1
        rounds = [*_ROUND[:early], *extra[:1], *_ROUND[early : early + 1], *extra[1:]]
        rounds += _ROUND[early + 1 :]
        for draw in range(1, 4 * wanted if wanted else len(rounds)):
            if made == wanted or (not wanted and made >= _FEWEST and work > _WORK):
                break
            recipe, turn = rounds[draw % len(rounds)]
            if self._wasted > _AMPLE:  # Values decide its sizes, so give them little to grow on.
                turn = _TURN_OF_ONES
            if recipe is Recipe.SPECIAL and not self._heeds_specials():
                continue
            sizes = self._wish(turn + 7 * (draw // len(rounds)))
            if recipe is Recipe.STRUCTURED:  # A size that had to grow is now the least that works.
                grown = {a: 2 * n for a, n in self._base.sizes.items() if n > 4 * self._wish(0)[a]}
                sizes |= grown if 2 * work < _WORK else {}
            if found := self._attempt(Draft(sizes, recipe, draw=draw)):
                made, work = made + 1, work + found[1].work
                yield self._trial(*found)
        ones = self._wish(_TURN_OF_ONES)
        is_untried = not wanted and early == 1 and tuple(ones.values()) not in self._sized
        # One token costs little, and is where a model's rounding hides least.
        if is_untried and (found := self._attempt(Draft(ones, draw=len(rounds)))):
            yield self._trial(*found)
        if not wanted:
            aim = self.aim()
            yield from aim.trials(self._normal)
            self.misses = aim.misses
            self._sides = aim.reached

    @cached_property
    def role_recipes(self) -> list[Recipe]:
        """The recipes that only a mask or an index answers to."""
        uses = [self._maker.orders[slot.name].use for slot in self._maker.free()]
        masked = any(x.role is Role.MASK for x in uses) or any(
            slot.dtype is BOOL and slot.dims for slot in self._maker.slots
        )
        recipes = [Recipe.LEFT_PADDED, Recipe.HOLES, Recipe.EMPTY_ROW] * masked
        recipes += [Recipe.NEGATIVE_INDICES] * any(x.counts_from_end for x in uses)
        return recipes

    def at(self, sizes: Sizes, recipe: Recipe = Recipe.RANDOM) -> Iterator[Trial]:
        if all(self._pinned.get(axis, size) == size for axis, size in sizes.items()):
            draft = Draft(self._base.sizes | sizes, recipe, draw=len(_ROUND) + len(self._seen))
            if found := self._attempt(draft, keep=sizes):
                yield self._trial(*found)

    def chunks(self) -> Iterator[Inputs]:
        """The first trial again and again, with new values in its float inputs."""
        floats = [slot.name for slot in self._maker.free() if slot.dtype.is_float]
        for draw in count(len(_ROUND)):
            recipe = Recipe.STRUCTURED if draw // 4 % 2 else Recipe.RANDOM
            made = self._maker.make(replace(self._base, recipe=recipe, draw=draw))
            yield {**self.first.inputs, **{name: made[name] for name in floats}}

    def magnified(self) -> Iterator[Trial]:
        """Values at which a formula that is right in real numbers overflows, or cancels."""
        yield from self.at({}, Recipe.OFFSET)
        for inputs, label in chain(magnified(self.first.inputs, self.bounds), self._lengthened()):
            with limits(tensor_bytes=self._room()):
                found = probe(self._plan, inputs, most=max(_AMPLE, _DEARER * self._normal.work))
            if self.accepts(found):
                yield self.trial(inputs, found, label)

    def _lengthened(self) -> Iterator[tuple[Inputs, str]]:
        if any(isinstance(value, list) for value in self.first.inputs.values()):
            for items in (2, 33, 257) if self.is_small else (2,):
                yield self._maker.make(replace(self._base, items=items)), f"sequences of {items}"

    def _room(self) -> int:
        """A large input value may become a size, in any number of ways."""
        return min(current_limits().tensor_bytes, 8 * max(_ROOMY, _GROWTH * self._normal.largest))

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
        return len(self._maker.flow.steps) <= _SHALLOW or self._normal.seeks_specials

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
        if not keep:
            room, work = self._room(), max(_AMPLE, _DEARER * self._normal.work)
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
        """Whether a table's size may have changed with the sizes: it is small, or one of them."""
        bounds = [order.bound for order in self._maker.orders.values() if order.bound]
        sizes = {n for x in (self._base, *self._sized.values()) if x for n in x.sizes.values()}
        return len(self._maker.slots) > 1 and any(x < 100 or x in sizes for x in bounds)

    @property
    def is_small(self) -> bool:
        return self._normal.work * len(_ROUND) < _WORK

    @property
    def axes(self) -> Sizes:
        return {axis: size for axis, size in self._base.sizes.items() if axis not in self._pinned}

    @property
    def batch_is_free(self) -> bool:
        firsts = {slot.dims[0] for slot in self._maker.slots if slot.dims}
        repeated = any(dim in firsts for slot in self._maker.slots for dim in (slot.dims or ())[1:])
        return bool(firsts) and firsts <= self.axes.keys() and not repeated

    @cached_property
    def bounds(self) -> Bounds:
        return self._maker.bounds(self.first.inputs)

    @property
    def domain(self) -> dict[str, tuple[float, float]]:
        """An input that is not aimed is a mask, or holds what the user gave.

        A name is enough to fill an input like a mask, but not to rule other values out.
        """
        fixed = {
            name: (float(value.min()), float(value.max()))
            for name, value in self.first.inputs.items()
            if isinstance(value, np.ndarray) and value.size and value.dtype.kind in "biuf"
        }
        free = {slot.name for slot in self._maker.slots} - self._maker.filled
        given = {name: ends for name, ends in fixed.items() if name not in free}
        return {**given, **dict.fromkeys(self.masks, (0.0, 1.0)), **self.bounds}

    @property
    def masks(self) -> list[str]:
        """The inputs that are taken to hold only 0 and 1, though their type holds more."""
        return [
            slot.name
            for slot in self._maker.free()
            if self._maker.orders[slot.name].use.role is Role.MASK
            and slot.dtype is not BOOL
            and self._maker.flow.uses_as_mask(slot)
        ]

    def keys(self, plans: Sequence[Plan]) -> dict[str, list[Any]]:
        return self._maker.keys(Flow(plans[0], also=plans[1:]), self.first.inputs)

    def resized(self, sizes: Sizes) -> tuple[Inputs, Probe] | None:
        """Every other size is as small as it can be, so that a long trial stays cheap."""
        if not sizes:
            return self.first.inputs, self._normal
        firsts = (slot.dims[0] for slot in self._maker.slots if slot.dims)
        single = {axis: 1 for axis in firsts if not isinstance(axis, int) and axis in self.axes}
        start = replace(self._base, sizes=self._base.sizes | single | sizes)
        draft, sketch = self._fitter.fit(start, self._base.sizes, _LONG_SEARCH, sizes)
        if sketch.error is not None:
            return None
        if self._indexes_inputs():
            self._maker.bound_indices(draft)
        return self._maker.make(draft), sketch if sketch.spans else self._maker.sketch(draft)

    def accepts(self, found: Probe) -> bool:
        return within(found.flaws[:3], self._normal.flaws[:3])

    def trial(self, inputs: Inputs, found: Probe, label: str) -> Trial:
        self._seen.append(inputs)
        self.reached |= found.reached
        shapes = [
            f"{slot.name} {shape_text(value.shape)}"
            for slot in self._maker.slots
            if slot.axes and isinstance(value := inputs[slot.name], np.ndarray)
        ]
        return Trial(inputs, ", ".join([label, *shapes[:3]]), is_harsh(inputs), sizes=found.sizes)

    def aim(self, others: Sequence[Plan] = (), changed: Sequence[Collection[Step]] = ()) -> Aim:
        """At the thresholds of this model and of `others`, whose last two may have `changed`."""
        budget = _AIMING
        if others:
            budget = min(max(_COMPARING, _RUNS * self._normal.work), _AMPLE * 4)
        return Aim(self, [self._plan, *others], self._sides, budget, changed)

    def _trial(self, draft: Draft, found: Probe) -> Trial:
        self.used.add(draft.recipe)
        for threshold, span in found.spans.items():
            self._sides.setdefault(threshold, set()).update(span.sides)
        trial = self.trial(self._maker.make(draft), found, draft.recipe.value)
        return replace(trial, harsh=draft.recipe in _HARSH)


def _same(first: Mapping[str, Any], second: Mapping[str, Any]) -> bool:
    return all(
        isinstance(value, np.ndarray) and np.array_equal(value, second[name])
        for name, value in first.items()
    )
