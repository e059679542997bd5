"""Settling each change that a proof left: it is shown, harmless, or no input has reached it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any, cast

import numpy as np

from onnx_assay.core.draws import Stream, drawing
from onnx_assay.core.errors import AssayError
from onnx_assay.core.instructions import Instruction, needed
from onnx_assay.core.tensor import Array
from onnx_assay.evaluation import run_as_declared
from onnx_assay.inputs import (
    Aim,
    Kind,
    LocalSearch,
    Obstacle,
    Probe,
    Threshold,
    Trial,
    probe,
    unshared_lengths,
)
from onnx_assay.operators import Plan, Step
from onnx_assay.oracle import Oracle, Tolerance
from onnx_assay.proof import Change, Part, Proof, Ranges
from onnx_assay.trials.answers import with_either_answer
from onnx_assay.trials.conditions import Conditions
from onnx_assay.trials.cutouts import Cutout, Exposure, cutouts
from onnx_assay.trials.outcome import Outcome, Settled, Status
from onnx_assay.trials.pairs import pair_trial
from onnx_assay.trials.sampling import key_of
from onnx_assay.trials.verdicts import identical

_ON_WHOLE_MODELS = "no trial of the whole models shows a difference"
_LEFT_OPEN = "the standard leaves its result open, and not the original's"
_ROUNDED = "it rounds a result that the original has exactly, and a later step may jump on that"
_SHORT = 4  # On a shorter axis, a tap of a kernel may see only padding.
_HIDDEN = "it changes a value, but on no input tried did an output depend on the changed elements"
_ADVICE = "Give inputs that lead there with --inputs, or state your domain with --range"
_A_ROW = "a row of a table that has changed"
_MOST_TRIED = 50  # Changes that are held against the input which shows a defect.
_SEEDS = 32  # A threshold that so many draws miss may be missed by the trials too.
_CHEAP = 2**14  # Elements in a trial on which a harmless change is looked at again.
_SMALL = 64  # Elements of a constant that count in telling whether two changes are of one form.


@dataclass(frozen=True)
class _Witness:
    """Values at a change on which its two sides differ."""

    label: str
    inputs: Mapping[str, Any]
    doubt: str | None = None
    """Why it may matter even where it is reached and no output moves."""


class Settling:
    """The changes between two plans, as more and more trials fail to show any."""

    def __init__(
        self, plans: Sequence[Plan], proof: Proof, tolerance: Tolerance, ranges: Ranges
    ) -> None:
        self._plans, self._proof, self._changes = plans, proof, proof.diff
        self._tolerance, self._ranges = tolerance, ranges
        self._settled: dict[int, Settled] = {}
        self._witnesses: dict[int, _Witness] = {}
        self._seen: dict[int, dict[str, tuple[float, float]]] = {}
        self._longest: dict[tuple[int, str, int], int] = {}
        self._sizes: dict[int, list[float]] = {}
        self._alone: set[int] = set()
        """The changes that are harmless whatever the rest of the model does."""
        self._without_witness: set[Any] = set()
        self._with_tables: set[int] = set()
        self._ruling_out: list[Instruction] = []
        self._reached: set[int] = set()
        self._trials: list[Trial] = []
        self._shapes: set[Any] = set()

    @property
    def is_pending(self) -> bool:
        return len(self._settled) < len(self._changes) or not self._proof.is_located

    @property
    def changed_steps(self) -> list[list[Step]]:
        """Of each model."""
        return [[x for change in self._changes for x in _steps(change)[side]] for side in (0, 1)]

    def rests_on(self, inputs: Collection[str]) -> bool:
        """Whether the ranges of these inputs may be all that makes a change harmless."""
        behind = (x for x in needed(self._ruling_out) if x.name == "input")
        return any(item.parameters["name"] in inputs for item in behind)

    def learn_from(self, trials: Sequence[Trial], *, thorough: bool) -> None:
        """Search each change that they lead to for a witness, and see which they reach.

        A search keeps the sizes that it starts from. It is made again where a short axis has grown
        and, with `thorough`, at the largest sizes.
        """
        self._trials += trials
        cheap = [x for x in trials if not x.harsh and _elements(x) <= _CHEAP]
        largest = max(cheap, key=_elements, default=None)
        for trial in trials:
            shapes = tuple(getattr(x, "shape", None) for x in trial.inputs.values())
            again = self._alone if shapes not in self._shapes else ()
            again = again if any(trial is x for x in cheap) else ()
            self._shapes.add(shapes)
            pending = [
                index
                for index in range(len(self._changes))
                if index not in self._settled or index in again
            ]
            if not pending:
                continue
            parts = [self._changes[index].parts for index in pending]
            exposure = Exposure(self._plans[0], trial)
            for index, cut in zip(pending, cutouts(self._plans, parts, trial), strict=True):
                if cut is not None and not _is_idle(cut):
                    has_grown = self._has_grown(index, cut)
                    if index in again and (has_grown or (thorough and trial is largest)):
                        self._unsettle(index)
                    self._learn(index, cut, trial, exposure)

    def _has_grown(self, index: int, cut: Cutout) -> bool:
        """Whether an axis is longer than so far, when it was too short to show every change."""
        grown = False
        for name, value in cut.inputs.items():
            for axis, size in enumerate(np.shape(value) if isinstance(value, np.ndarray) else ()):
                longest = self._longest.setdefault((index, name, axis), size)
                grown |= longest < min(size, _SHORT)
                self._longest[index, name, axis] = max(longest, size)
        return grown

    def _learn(self, index: int, cut: Cutout, trial: Trial, exposure: Exposure) -> None:
        reached = self._witness(index, cut, Trial(cut.inputs, trial.label))
        if reached:
            self._unsettle(index)
            probes = [probe(plan, cut.inputs) for plan in cut.plans]
            if unshared_lengths(probes, [list(plan.all_steps()) for plan in cut.plans]):
                self._with_tables.add(index)
        part, sizes = self._changes[index].parts[0], self._sizes.setdefault(index, [])
        if reached and not reached.doubt and not exposure.shows(part, cut, sizes):
            reached = replace(reached, doubt=_HIDDEN)
        if reached and not reached.doubt:
            self._reached.add(index)
            self._settle(
                index, f"it is reached on {trial.label}, and no output moves past rounding"
            )
        elif reached:
            self._witnesses[index] = reached
        elif index not in self._witnesses and index not in self._settled:
            self._search(index, cut)
        seen = self._seen.setdefault(index, {})
        for name, value in cut.inputs.items():
            if (extent := _extent(value)) is not None:
                low, high = seen.get(name, extent)
                seen[name] = min(low, extent[0]), max(high, extent[1])

    def _settle(self, index: int, reason: str) -> None:
        self._settled[index] = Settled(self._changes[index].text, Status.HARMLESS, reason)

    def _unsettle(self, index: int) -> None:
        self._alone.discard(index)
        self._reached.discard(index)
        self._settled.pop(index, None)

    def _search(self, index: int, cut: Cutout) -> None:
        short = tuple(min(n, _SHORT) for x in cut.inputs.values() for n in getattr(x, "shape", ()))
        form, outside = (_form(cut), short, self._changes[index].is_sensitive), None
        search = LocalSearch(cut.plans, cut.inputs)
        tried: list[Trial] = []
        for trial in search.trials() if form not in self._without_witness else ():
            tried.append(trial)
            if (found := self._witness(index, cut, trial)) is None:
                continue
            bounds = self._bounds(cut)
            inside = {name: _clipped(x, bounds.get(name)) for name, x in trial.inputs.items()}
            if not identical(inside, trial.inputs):
                name = next(x for x in inside if not identical(inside[x], trial.inputs[x]))
                outside = outside or (name, found)
                found = self._witness(index, cut, replace(trial, inputs=inside))
            if found:
                self._witnesses[index] = found
                return
        rows = [x for x in search.aim.reached if x.kind is Kind.ROW and search.aim.is_open(x)]
        if not search.aim.is_swept or not all(x in search.aim.of_sizes for x in rows):
            self._witnesses[index] = _Witness(_A_ROW, {})
            return
        if rare := _rare_draw(cut):
            self._witnesses[index] = _Witness(f"a rare draw, past {rare}", {})
            return
        if untried := _untried_side(cut, tried):
            self._witnesses[index] = _Witness("all values tried", {}, f"{untried}. {_ADVICE}")
            return
        self._alone.add(index)
        if outside:
            (name, found), (low, high) = outside, self._bounds(cut)[outside[0]]
            self._ruling_out.append(cast(Instruction, cut.reads[name].value))
            never = f"{name} stays between {low:.4g} and {high:.4g}"
            self._settle(index, f"its two forms differ on {found.label}, but {never}")
        else:
            self._without_witness.add(form)
            self._settle(index, "no value was found on which its two forms differ")

    def _bounds(self, cut: Cutout) -> dict[str, tuple[float, float]]:
        values = {name: read.value for name, read in cut.reads.items()}
        return {
            name: self._ranges.of(x) for name, x in values.items() if isinstance(x, Instruction)
        }

    def _witness(self, index: int, cut: Cutout, trial: Trial) -> _Witness | None:
        before, after = cut.plans
        old, new = (probe(plan, trial.inputs) for plan in cut.plans)
        if old.error is not None:
            return None
        if new.left_open > old.left_open or new.unordered > old.unordered:
            return _Witness(trial.label, trial.inputs, _LEFT_OPEN)
        if any(step.rule and step.rule.random for step in before.all_steps()):
            return None  # Draws are judged by their distribution, in the whole model.
        try:
            if new.error is None and _agree(cut, trial):
                return None
            oracle = Oracle(before, trial.inputs, self._tolerance)
            found = with_either_answer(before, lambda x: pair_trial(oracle, after, x, {}))(trial)
        except AssayError:
            return None
        if isinstance(found, Outcome):
            return _Witness(trial.label, trial.inputs) if found.is_defect else None
        if found.assessment.first:
            return _Witness(trial.label, trial.inputs)
        if self._changes[index].is_sensitive and _rounds_an_exact_value(old, found.outputs):
            return _Witness(trial.label, trial.inputs, _ROUNDED)
        return None

    def concluded(self, outcome: Outcome, aim: Aim | None, *, searched: bool) -> Outcome:
        """The outcome with each change's status. No unreached change is `same`."""
        if outcome.is_defect:
            return replace(outcome, changes=self._after_a_defect(outcome))
        changes = [self._result(index, aim, searched) for index in range(len(self._changes))]
        if not self._proof.is_located:
            reason = _missed_size(aim, [list(plan.all_steps()) for plan in self._plans])
            status = Status.UNREACHED if reason else Status.HARMLESS
            changes.append(Settled(self._proof.reason, status, reason or _ON_WHOLE_MODELS))
        if outcome.verdict != "same":  # Nothing is harmless on the word of trials that say nothing.
            doubt = f"the trials did not settle it: {outcome.message}"
            changes = [
                x
                if index in self._alone or x.status is Status.UNREACHED
                else Settled(x.text, Status.UNREACHED, doubt)
                for index, x in enumerate(changes)
            ]
        unreached = [change for change in changes if change.status is Status.UNREACHED]
        if unreached and outcome.verdict == "same":
            first = unreached[0]
            message = f"no input has shown whether this matters: {first.text}"
            message += f", and {len(unreached) - 1} more" * (len(unreached) > 1)
            outcome = replace(outcome, verdict="inconclusive", message=message)
        return replace(outcome, changes=tuple(changes))

    def _result(self, index: int, aim: Aim | None, searched: bool) -> Settled:
        change = self._changes[index]
        if not searched:
            return Settled(
                change.text, Status.HARMLESS, "it is within rounding on the given inputs"
            )
        reason = _missed_size(aim, _steps(change))
        if aim and not aim.is_swept and index in self._with_tables - self._alone:
            reason = reason or f"it would show on {_A_ROW}, and there are too many to try"
        if reason is None and index in self._reached:
            reason = self._one_sided_choice(change.parts[0])
        if reason is None and index not in self._settled:
            reason = self._why_unreached(index)
        return Settled(change.text, Status.UNREACHED, reason) if reason else self._settled[index]

    def _one_sided_choice(self, part: Part) -> str | None:
        """What undoes a change on one arm of a choice may be missing on the other."""
        return next((f"{x}. {_ADVICE}" for x in self._conditions.fixed_beside(part.result)), None)

    @cached_property
    def _conditions(self) -> Conditions:
        return Conditions(self._plans[0], self._trials)

    def _after_a_defect(self, outcome: Outcome) -> tuple[Settled, ...]:
        trial, changes = outcome.trial, self._changes
        on = f"on {trial.label}" if trial else ""
        if not changes:
            return (Settled(self._proof.reason, Status.SHOWN, on),)
        guilty = [change.after == outcome.result_nodes or len(changes) == 1 for change in changes]
        tried = [index for index, known in enumerate(guilty) if not known][:_MOST_TRIED]
        parts = [changes[index].parts for index in tried]
        cuts = cutouts(self._plans, parts, trial) if trial and parts else []
        for index, cut in zip(tried, cuts, strict=False):
            guilty[index] = (
                cut is not None and self._witness(index, cut, Trial(cut.inputs)) is not None
            )
        ended = "the search ended at the first difference"
        return tuple(
            Settled(change.text, Status.SHOWN, on)
            if guilty[index]
            else self._settled.get(index, Settled(change.text, Status.UNREACHED, ended))
            for index, change in enumerate(changes)
        )

    def _why_unreached(self, index: int) -> str:
        witness, seen = self._witnesses.get(index), self._seen.get(index, {})
        if witness is None:
            return f"no input led into its branch, or gave it any elements. {_ADVICE}"
        if witness.doubt:
            return f"on {witness.label}, {witness.doubt}"
        needs = ""
        for name, (low, high) in seen.items():
            wanted = _extent(witness.inputs.get(name))
            if wanted and (not needs or wanted[0] < low or wanted[1] > high):
                needs = (
                    f", with {name} from {wanted[0]:.4g} to {wanted[1]:.4g}. "
                    f"The inputs took it from {low:.4g} to {high:.4g}"
                )
        return f"it would show on {witness.label}{needs}. {_ADVICE}"


def _steps(change: Change) -> list[list[Step]]:
    return [
        [x for step in (*part.sizing, *part.steps) for x in step.with_inner()]
        for part in change.parts
    ]


def _missed_size(aim: Aim | None, steps: Sequence[Sequence[Step]]) -> str | None:
    """Why a size that a window or only one side of a change answers to was not tried."""
    misses = aim.misses if aim else {}
    sides = [{miss: x for x, miss in misses.items() if x.step in some} for some in map(set, steps)]
    lone = [
        (miss, threshold)
        for side in sides
        for miss, threshold in side.items()
        if threshold.kind is Kind.WINDOW or not all(miss in x for x in sides)
    ]
    if not lone:
        return None
    miss, threshold = min(lone, key=lambda item: item[0].size)
    why = "is too costly to try" if miss.obstacle is Obstacle.COSTLY else "has no valid input yet"
    return f"{threshold} lies at {miss}, which {why}. {miss.advice}"


def _untried_side(cut: Cutout, trials: Sequence[Trial]) -> str | None:
    """No witness is no evidence while a condition inside the change has had only one outcome."""
    old, new = (Conditions(plan, trials) for plan in cut.plans)
    limits = {**old.limits, **new.limits}
    lone = [x for x in sorted(old.limits.keys() ^ new.limits.keys())[:1] if not limits[x]]
    return next(chain(old.fixed(), new.fixed(), (f"no loop ran {x} times" for x in lone)), None)


def _rare_draw(cut: Cutout) -> Threshold | None:
    """A threshold that the change's own draws do not cross, so that no sample would show it."""
    steps = [list(plan.all_steps()) for plan in cut.plans]
    if not any(step.is_random for side in steps for step in side):
        return None
    sides: dict[Threshold, set[int]] = {}
    margins: list[dict[Threshold, list[Any]]] = [{}, {}]
    for seed in range(_SEEDS):
        for plan, seen, own in zip(cut.plans, margins, steps, strict=True):
            drawing_steps = [step for step in own if step.is_random]
            streams = {key_of(step): Stream(str(at)) for at, step in enumerate(drawing_steps)}
            with drawing((seed,), streams):
                spans = probe(plan, cut.inputs).spans
            for threshold, span in spans.items():
                sides.setdefault(threshold, set()).update(span.sides)
                seen.setdefault(threshold, []).append(span)
    lone = (
        threshold
        for own, other in (margins, margins[::-1])
        for threshold, spans in own.items()
        if len({*spans}) > 1 and spans not in other.values()
    )
    return next((x for x in lone if not sides[x] >= x.wanted - {0}), None)


def _elements(trial: Trial) -> int:
    return sum(getattr(x, "size", 1) for x in trial.inputs.values())


def _is_idle(cut: Cutout) -> bool:
    """Whether all that it is given is empty, so that it has shown nothing."""
    return bool(cut.inputs) and not any(getattr(x, "size", 1) for x in cut.inputs.values())


def _agree(cut: Cutout, trial: Trial) -> bool:
    """Most values give the same bits on both sides, which is quicker to see than an allowance."""
    old, new = (run_as_declared(plan, trial.inputs).outputs for plan in cut.plans)
    return identical(old, new)


def _rounds_an_exact_value(exact: Probe, rounded: Mapping[str, Any]) -> bool:
    for name, old in exact.outputs.items():
        new = rounded.get(name)
        if isinstance(new, np.ndarray) and new.shape == old.shape and old.dtype.kind == "f":
            with np.errstate(all="ignore"):
                held = old.astype(np.float32 if new.itemsize > 4 else new.dtype) == old
            if (held & (new != old) & (old != 0)).any():
                return True
    return False


def _extent(value: Any) -> tuple[float, float] | None:
    if not isinstance(value, np.ndarray) or not value.size or value.dtype.kind in "Oc":
        return None
    return float(value.min()), float(value.max())


def _clipped(value: Any, bounds: tuple[float, float] | None) -> Any:
    extent = _extent(value)
    if extent is None or bounds is None or bounds[0] <= extent[0] <= extent[1] <= bounds[1]:
        return value
    return np.asarray(np.clip(value.astype(np.float64), *bounds)).astype(value.dtype)


def _form(cut: Cutout) -> Any:
    """Equal for changes that repeat from layer to layer."""
    arrays = [[plan.initializer(name).data for name in plan.initializers] for plan in cut.plans]
    large = [[x for x in side if x.size > _SMALL] for side in arrays]
    if len(large[0]) != len(large[1]) or not all(
        any(identical(a, b) for b in large[1]) for a in large[0]
    ):
        return object()
    wiring = []
    for plan in cut.plans:
        names = {name: at for at, name in enumerate((*plan.inputs, *plan.initializers))}
        for step in plan.steps:
            plain = {k: v for k, v in step.attributes.items() if k != "call"}
            if step.bodies or any(isinstance(x, Array) for x in plain.values()):
                return object()
            wiring.append((step.rule, repr(plain), *map(names.get, step.inputs)))
            names |= {name: len(names) + at for at, name in enumerate(step.outputs)}
    constants = [(x.shape, x.size > _SMALL or repr(x.tolist())) for side in arrays for x in side]
    return *wiring, *constants, *(str(x.type) for x in cut.plans[0].graph.input)
