"""Changing a draft of the inputs until the model accepts it."""

import math
from dataclasses import replace
from functools import partial

from onnx_assay.core.errors import InputError, LimitError, ModelError
from onnx_assay.inputs.making import Draft, Maker
from onnx_assay.inputs.probing import Probe, probe
from onnx_assay.inputs.recipes import Tame
from onnx_assay.inputs.roles import Role
from onnx_assay.inputs.sizing import SizeSearch
from onnx_assay.inputs.wishes import (
    Axis,
    Sizes,
)
from onnx_assay.operators import NodeError

_COSTLY = 4_000_000_000  # For one trial, in the units of `Probe.work`.
_LARGEST_SOUGHT = 2**22  # Elements in all inputs.
_MOST_DRAWN = 2**24  # Elements in all redraws together.
_REDRAWS = 2  # For each size that may be tried, of inputs that steer a node, such as a shape.


class Fitter:
    def __init__(self, maker: Maker, pinned: Sizes) -> None:
        self._maker, self._pinned, self._plan = maker, pinned, maker.flow.plan
        self.steered = any(order.use.role is Role.STEERING for order in maker.orders.values())
        self._indices = [
            name
            for name, order in maker.orders.items()
            if order.use.role is Role.INDEX and order.range is None
        ]
        """While sizes are sought these hold zeros, which index any table."""
        self._tries = 0

    def fit(
        self, draft: Draft, known: Sizes | None, budget: int, keep: Sizes | None = None
    ) -> tuple[Draft, Probe]:
        """Change sizes, and the inputs that steer nodes, until a sketch gets through."""
        fixed = {*self._pinned, *(keep or ())}
        if known is not None and not self.steered and draft.sizes == known:
            return draft, Probe(None, progress=0)
        zeros = dict.fromkeys(self._indices, 0)
        best: tuple[Draft, Probe] | None = None
        for tame in (Tame.NOT, Tame.BELOW_ONE) if known is None else (draft.tame,):
            start = replace(draft, tame=tame, fills=zeros)
            search = SizeSearch(
                partial(self._sketch_at, start),
                lambda failure: self._groups(failure, fixed),
                budget // 4 if (self.steered and not self._maker.lengths) or tame else budget,
            )
            sizes, found = search.repair(draft.sizes, known)
            self._tries += len(search.tried)
            if best is None or _further(found, best[1]):
                best = replace(start, sizes=sizes), found
            if best[1].error is None and not best[1].empty:
                break
        assert best is not None
        redraws = min(_REDRAWS * budget, _MOST_DRAWN // max(self._elements(draft.sizes), 1))
        for draw in range(redraws if self.steered else 0):
            if best[1].error is None and not best[1].empty:
                break
            again = replace(
                draft, tame=Tame.NO_ZEROS, draw=1000 * (draft.draw + 1) + draw, fills=zeros
            )
            found = self._maker.sketch(again)
            self._tries += 1
            best = (again, found) if _further(found, best[1]) else best
        return replace(best[0], fills={}), best[1]

    def _elements(self, sizes: Sizes) -> int:
        return sum(math.prod(slot.shape(sizes)) for slot in self._maker.slots)

    def _sketch_at(self, start: Draft, sizes: Sizes) -> Probe:
        if self._elements(sizes) > max(_LARGEST_SOUGHT, 2 * self._elements(start.sizes)):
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

    def affordable(self, draft: Draft, sketch: Probe) -> Draft:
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

    def tamest(
        self, draft: Draft, bar: tuple[bool, ...], most: Tame = Tame.ONES, work: float = math.inf
    ) -> tuple[Draft, Probe]:
        """Hold the values back until they have no flaw past the bar, or else the fewest."""
        best: tuple[Draft, Probe] | None = None
        for tame in (tame for tame in Tame if draft.tame <= tame <= max(most, draft.tame)):
            tamed = replace(draft, tame=tame)
            found = probe(self._plan, self._maker.make(tamed), most=work)
            if best is None or found.flaws < best[1].flaws:
                best = tamed, found
            if within(found.flaws, bar) or isinstance(found.error, LimitError):
                break
        assert best is not None
        return best

    def refusal(self, draft: Draft, error: NodeError | LimitError) -> Exception:
        if isinstance(error, LimitError):
            return error
        behind = self._maker.flow.inputs_behind(error.step)
        slots = [slot for slot in self._maker.slots if slot.name in behind]
        sized = [slot for slot in slots if set(slot.axes) - set(self._pinned)]
        by_value = [slot for slot in slots if not slot.dtype.is_float or self.steered]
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


def _further(found: Probe, best: Probe) -> bool:
    return (found.error is None, found.progress, not found.empty) > (
        best.error is None,
        best.progress,
        not best.empty,
    )


def within(flaws: tuple[bool, ...], bar: tuple[bool, ...]) -> bool:
    return all(allowed or not flaw for flaw, allowed in zip(flaws, bar, strict=True))
