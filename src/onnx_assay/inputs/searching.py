"""The search for valid trials: which sizes and recipes, in which order, and how many."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from onnx_assay.core.dtypes import BOOL, STRING
from onnx_assay.core.errors import InputError, LimitError, ModelError
from onnx_assay.core.sizes import shape_text
from onnx_assay.inputs.making import Draft, Maker
from onnx_assay.inputs.probing import Probe, probe
from onnx_assay.inputs.recipes import Recipe, Tame
from onnx_assay.inputs.roles import Role
from onnx_assay.inputs.sizing import SizeSearch, wished_sizes
from onnx_assay.inputs.wishes import (
    Axis,
    Sizes,
)
from onnx_assay.operators import NodeError, Plan, Step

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
_WORK = 700_000_000  # For all trials of a model, in the units of `Probe.work`.
_COSTLY = 6 * _WORK
_FEWEST = 2
_FIRST_SEARCH, _LATER_SEARCH = 200, 24  # Sizes tried for the first trial, and for each other.
_EMPTY_SEARCH = 12
_LARGEST_SOUGHT = 2**22  # Elements in all inputs.
_SHALLOW = 24  # Nodes.
_REDRAWS = 300  # Of inputs that steer a node, such as a shape or the bounds of a slice.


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
        self._plan = maker.flow.plan
        self._steered = any(order.use.role is Role.STEERING for order in maker.orders.values())
        self._indices = [
            name
            for name, order in maker.orders.items()
            if order.use.role is Role.INDEX and order.range is None
        ]
        """While sizes are sought these hold zeros, which index any table."""
        self._sized: dict[tuple[int, ...], Draft | None] = {}
        self._seen: list[dict[str, Any]] = []
        self._tries = 0
        self.reached: set[Plan] = set()
        wish = Draft(self._wish(0))
        draft, sketch = self._fit(wish, None, _FIRST_SEARCH)
        if sketch.error is None:
            draft = self._affordable(draft, sketch)
            maker.bound_indices(draft)
        self._base, self._normal = self._tamest(draft, (False,) * 4)
        if self._normal.error is not None:
            raise self._refusal(self._base, self._normal.error)
        self.first = self._trial(self._base, self._normal)

    def trials(self, wanted: int | None) -> Iterator[Trial]:
        yield self.first
        made, work = 1, self._normal.work
        for draw in range(1, 4 * wanted if wanted else len(_ROUND)):
            if made == wanted or (not wanted and made >= _FEWEST and work > _WORK):
                break
            recipe, turn = _ROUND[draw % len(_ROUND)]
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
            draft, sketch = self._fit(start, self._base.sizes, _EMPTY_SEARCH, {axis: 0})
            found = sketch if sketch.error else probe(self._plan, self._maker.make(draft))
            if found.error is None and not found.left_open and found.finite >= self._normal.finite:
                yield self._trial(draft, found)

    def _affordable(self, draft: Draft, sketch: Probe) -> Draft:
        """Where one trial is very costly, it has one sample."""
        firsts = (slot.dims[0] for slot in self._maker.slots if slot.dims)
        single = {
            axis: 1 for axis in firsts if not isinstance(axis, int) and axis not in self._pinned
        }
        if sketch.work <= _COSTLY or not single:
            return draft
        smaller = replace(draft, sizes=draft.sizes | single)
        zeros = dict.fromkeys(self._indices, 0)
        return draft if self._maker.sketch(replace(smaller, fills=zeros)).error else smaller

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
        if key not in self._sized or self._steered or keep:
            start = replace(self._base, sizes=wish.sizes, draw=wish.draw)
            fitted, sketch = self._fit(start, self._base.sizes, _LATER_SEARCH, keep or {})
            self._sized[key] = (
                None if sketch.error else fitted if keep else self._affordable(fitted, sketch)
            )
        if keep and self._sized[key] is None:
            return None
        fitted = self._sized[key] or self._base
        if fitted.sizes != self._base.sizes and self._indexes_inputs():
            self._maker.bound_indices(fitted)
        draft = replace(wish, sizes=fitted.sizes)
        if self._steered:
            draft = replace(draft, tame=fitted.tame, draw=fitted.draw)
        special = wish.recipe is Recipe.SPECIAL
        allowed = (False, special, special, bool(keep))
        bar = tuple(a or b for a, b in zip(self._normal.flaws, allowed, strict=True))
        draft, found = self._tamest(draft, bar, most=max(self._base.tame, Tame.POSITIVE))
        inputs = self._maker.make(draft)
        if not _within(found.flaws, bar) or any(_same(inputs, other) for other in self._seen):
            return None
        return draft, found

    def _indexes_inputs(self) -> bool:
        """Whether a table's size may have changed with the sizes: it is small, like they are."""
        bounds = [order.bound for order in self._maker.orders.values() if order.bound]
        return len(self._maker.slots) > 1 and any(bound < 100 for bound in bounds)

    def _fit(
        self, draft: Draft, known: Sizes | None, budget: int, keep: Sizes | None = None
    ) -> tuple[Draft, Probe]:
        """Change sizes, and the inputs that steer nodes, until a sketch gets through."""
        fixed = {*self._pinned, *(keep or ())}
        if known is not None and not self._steered and draft.sizes == known:
            return draft, self._normal
        zeros = dict.fromkeys(self._indices, 0)
        best: tuple[Draft, Probe] | None = None
        for tame in (Tame.NOT, Tame.BELOW_ONE) if known is None else (draft.tame,):
            start = replace(draft, tame=tame, fills=zeros)
            search = SizeSearch(
                partial(self._sketch_at, start),
                lambda failure: self._groups(failure, fixed),
                budget // 4 if self._steered or tame else budget,
            )
            sizes, found = search.repair(draft.sizes, known)
            self._tries += len(search.tried)
            if best is None or _further(found, best[1]):
                best = replace(start, sizes=sizes), found
            if best[1].error is None and not best[1].empty:
                break
        assert best is not None
        for draw in range(_REDRAWS * budget // _FIRST_SEARCH if self._steered else 0):
            if best[1].error is None and not best[1].empty:
                break
            again = replace(
                draft, tame=Tame.NO_ZEROS, draw=1000 * (draft.draw + 1) + draw, fills=zeros
            )
            found = self._maker.sketch(again)
            self._tries += 1
            best = (again, found) if _further(found, best[1]) else best
        return replace(best[0], fills={}), best[1]

    def _sketch_at(self, start: Draft, sizes: Sizes) -> Probe:
        def elements(sizes: Sizes) -> int:
            return sum(math.prod(slot.shape(sizes)) for slot in self._maker.slots)

        if elements(sizes) > max(_LARGEST_SOUGHT, 2 * elements(start.sizes)):
            return Probe(LimitError("too large to try"), progress=-1)
        return self._maker.sketch(replace(start, sizes=sizes))

    def _groups(self, failure: Probe, fixed: set[Axis]) -> list[tuple[Axis, ...]]:
        """The sizes that may be to blame: an input's later axes together, then each alone."""
        slots = self._maker.slots
        if isinstance(failure.error, NodeError):
            behind = self._maker.flow.inputs_behind(failure.error.step)
            slots = [slot for slot in slots if slot.name in behind]
        together = [
            tuple(
                dim
                for dim in (slot.dims or ())[1:]
                if not isinstance(dim, int) and dim not in fixed
            )
            for slot in slots
        ]
        alone = [(axis,) for slot in slots for axis in slot.axes if axis not in fixed]
        return list(dict.fromkeys([*(group for group in together if len(group) > 1), *alone]))

    def _tamest(
        self, draft: Draft, bar: tuple[bool, ...], most: Tame = Tame.ONES
    ) -> tuple[Draft, Probe]:
        """Hold the values back until they have no flaw past the bar, or else the fewest."""
        best: tuple[Draft, Probe] | None = None
        for tame in (tame for tame in Tame if draft.tame <= tame <= max(most, draft.tame)):
            tamed = replace(draft, tame=tame)
            found = probe(self._plan, self._maker.make(tamed))
            if best is None or found.flaws < best[1].flaws:
                best = tamed, found
            if _within(found.flaws, bar) or isinstance(found.error, LimitError):
                break
        assert best is not None
        return best

    def _other_branches(self) -> Iterator[Trial]:
        """Try the constants that a condition looks at, as values and as sizes."""
        budget = max(4, min(80, _WORK // max(self._normal.work, 1)))
        done: set[tuple[Step, str]] = set()
        while pending := [key for key in unreached(self._plan, self.reached) if key not in done]:
            step, name = pending[0]
            done.add(pending[0])
            for draft in self._nudges(step):
                if step.bodies[name] in self.reached or (budget := budget - 1) < 0:
                    break
                found = probe(self._plan, self._maker.make(draft))
                if found.error is None and found.reached - self.reached and not found.left_open:
                    yield self._trial(draft, found)

    def _nudges(self, step: Step) -> Iterator[Draft]:
        base, flow = self._base, self._maker.flow
        marks = [
            m for m in dict.fromkeys(flow.constants(step.inputs[:2])) if not isinstance(m, str)
        ]
        behind = flow.inputs_behind(step)
        slots = [
            slot for slot in self._maker.free() if slot.name in behind and slot.dtype is not STRING
        ]
        slots.sort(key=lambda slot: len(slot.dims or ()))
        for slot in (slot for slot in slots if slot.dtype is BOOL):
            yield from (replace(base, fills={slot.name: value}) for value in (True, False))
        for mark in (mark for mark in marks[:4] if abs(mark) < 2**31):
            for value in (mark, mark + 1, mark - 1, 2 * mark):
                for slot in (slot for slot in slots if slot.dtype is not BOOL):
                    if slot.dtype.lowest <= value <= slot.dtype.highest:
                        yield replace(base, fills={slot.name: value})
                for axis in (axis for axis in base.sizes if axis not in self._pinned):
                    if value == int(value) and 1 <= value <= 4096:
                        yield replace(base, sizes=base.sizes | {axis: int(value)})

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

    def _refusal(self, draft: Draft, error: NodeError | LimitError) -> Exception:
        if isinstance(error, LimitError):
            return error
        behind = self._maker.flow.inputs_behind(error.step)
        slots = [slot for slot in self._maker.slots if slot.name in behind]
        sized = [slot for slot in slots if set(slot.axes) - set(self._pinned)]
        by_value = [slot for slot in slots if not slot.dtype.is_float or self._steered]
        if not sized and not by_value:
            given = any(slot.axes for slot in slots) or len(slots) < len(behind)
            return (
                InputError(f"it does not accept these inputs: {error}")
                if given
                else ModelError(str(error))
            )
        shapes = [f"{s.name}={'x'.join(map(str, s.shape(draft.sizes)))}" for s in sized]
        if sized:
            advice = f"a size that you use, as in --shape {shapes[0]}"
        else:
            name = by_value[0].name
            advice = f"values that you use, as in --range {name}=0:10 or --value {name}=1"
        return InputError(
            f"no valid input was found for {', '.join(map(str, sized or by_value))} in "
            f"{self._tries + len(Tame)} tries.\n  {', '.join(['Last try', *shapes])}: {error}\n"
            f"  Give {advice}, or give real inputs with --inputs."
        )


def unreached(plan: Plan, reached: set[Plan]) -> Iterator[tuple[Step, str]]:
    for step in plan.steps:
        for name, body in step.bodies.items() if step.rule else ():
            if body in reached:
                yield from unreached(body, reached)
            else:
                yield step, name


def _further(found: Probe, best: Probe) -> bool:
    return (found.error is None, found.progress, not found.empty) > (
        best.error is None,
        best.progress,
        not best.empty,
    )


def _within(flaws: tuple[bool, ...], bar: tuple[bool, ...]) -> bool:
    return all(allowed or not flaw for flaw, allowed in zip(flaws, bar, strict=True))


def _same(first: Mapping[str, Any], second: Mapping[str, Any]) -> bool:
    return all(
        isinstance(value, np.ndarray) and np.array_equal(value, second[name])
        for name, value in first.items()
    )
