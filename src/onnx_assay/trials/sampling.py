"""Running a random model many times, and holding a subject's outputs against the oracle's."""

import math
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, islice, pairwise
from typing import Any, TypeAlias, TypeGuard

import numpy as np

from onnx_assay.core.draws import Stream, drawing
from onnx_assay.core.dtypes import Data
from onnx_assay.core.errors import LimitError
from onnx_assay.core.primitive import Primitive
from onnx_assay.core.reading import Reading
from onnx_assay.core.rounding import Drawn, Summed
from onnx_assay.core.sizes import shape_text
from onnx_assay.core.tensor import Tensor
from onnx_assay.evaluation import TolerantWalk, feeds_of, run_as_declared
from onnx_assay.operators import NodeError, Plan, Step
from onnx_assay.oracle import Oracle, Tolerance
from onnx_assay.trials.distributions import (
    FEWEST_ROWS,
    Aspect,
    Difference,
    compare_samples,
    least_shift,
)

FALSE_ALARM = 1e-8
"""The chance that one verdict convicts draws that are right."""
_SAMPLES = 64  # For one verdict, over all of its trials.
_LOOKS = (128, 512, 2048, 8192)  # Numbers of runs at which a sample is tested.
CHANCE = FALSE_ALARM / (_SAMPLES * len(_LOOKS))
"""Of a false alarm from one look at one sample."""

# Work is counted in primitives, of about 10 µs each, so that no clock decides what is reported.
_WORK = 200_000  # For one sample. A suspicious one gets four times as much.
_WORK_IN_ALL = 800_000  # After this, only a sample that is needed to settle a doubt is taken.
_WORK_A_RUN, _ELEMENTS_A_PRIMITIVE, _TERMS_AN_ELEMENT = 15, 2000, 16
_COLUMNS, _COLUMNS_A_TENSOR = 1024, 256
_PROBES = 4  # Noisy walks from which rounding is estimated.

Runs: TypeAlias = Iterator[Mapping[str, Any]]
"""A model's outputs, from independent runs. One that failed has none."""


class Budget:
    """What one verdict may still spend, of work and of its chance of a false alarm."""

    def __init__(self) -> None:
        self._samples = 0
        self.work = 0.0

    @property
    def is_untouched(self) -> bool:
        return not self._samples

    @property
    def has_spare(self) -> bool:
        return self._samples < _SAMPLES // 2 and self.work < _WORK_IN_ALL

    def take_sample(self) -> bool:
        self._samples += 1
        return self._samples <= _SAMPLES


@dataclass(frozen=True)
class Sampled:
    runs: int = 0
    """How many the subject is sure to be held to. 0 if there were too few to judge by."""
    difference: str | None = None
    repeats: bool = False
    """Some element that should vary was the same in every run."""

    @property
    def strength(self) -> str:
        shift = least_shift(self.runs, CHANCE)
        return f"{self.runs} runs, which show a shift of about {shift:.1g} deviations in an element"


def random_steps(plan: Plan) -> list[Step]:
    """Those of subgraphs too."""
    return [step for step in plan.all_steps() if step.is_random and step.rule]


def reached_by_draws(plan: Plan) -> set[str]:
    holders = (
        step
        for step in plan.steps
        if (step.is_random and step.rule) or any(map(random_steps, step.bodies.values()))
    )
    return plan.downstream(name for step in holders for name in step.outputs if name)


def key_of(step: Step) -> str:
    """The name by which a random node asks for its numbers."""
    return str(step.attributes["call"].outputs[0]) if "call" in step.attributes else step.outputs[0]


def oracle_runs(
    plan: Plan, inputs: Mapping[str, Any], seed: tuple[int, ...], streams: Mapping[str, Stream] = {}
) -> Runs:
    for index in range(_LOOKS[-1]):
        outputs: Mapping[str, Any] = {}
        with drawing((*seed, index), streams), suppress(NodeError, LimitError):
            outputs = run_as_declared(plan, inputs).outputs
        yield outputs


class Sampler:
    """The outputs that a model's draws reach, on one set of inputs."""

    def __init__(self, plan: Plan, inputs: Mapping[str, Any], tolerance: Tolerance) -> None:
        reached = reached_by_draws(plan)
        self.plan = plan.cone(name for name in plan.outputs if name in reached)
        self.inputs, self.tolerance = inputs, tolerance
        # The inputs follow from the user's seed, and so do these draws.
        arrays = (x for x in inputs.values() if _is_numeric(x))
        self.seed = zlib.crc32(b"".join(x.flat[:64].tobytes() for x in arrays))

    @property
    def is_affordable(self) -> bool:
        return self.affordable_runs >= FEWEST_ROWS

    @property
    def affordable_runs(self) -> int:
        return int(_WORK / self.work)

    @property
    def names(self) -> list[str]:
        """The outputs that a sample judges: tensors of numbers that rounding leaves bounded."""
        return list(self._columns) if self.is_affordable else []

    @cached_property
    def rounding(self) -> Data:
        return np.concatenate([[0, *allowed] for _, allowed in self._columns.values()])

    def rows(self, runs: Runs, count: int) -> Data:
        """For each output, a code for its shape and then some of its elements."""
        rows = [self._row(outputs) for outputs in islice(runs, count)]
        return np.reshape(rows, (len(rows), len(self.rounding)))

    def repeats_in(self, subject: Runs) -> bool | None:
        """Whether an element that should vary is the same in each run. None if they are too few."""
        if not self.names:
            return None
        ours = self.rows(oracle_runs(self.plan, self.inputs, (self.seed, 0)), FEWEST_ROWS)
        theirs = self.rows(subject, FEWEST_ROWS)
        return _repeats(ours, theirs) if len(theirs) == FEWEST_ROWS else None

    def sample(
        self, subject: Runs, budget: Budget, least: int = 0, streams: Mapping[str, Stream] = {}
    ) -> Sampled:
        """Takes `least` runs if they are affordable, and more while a difference is suspected."""
        if not self.names or not budget.take_sample():
            return Sampled()
        reference = oracle_runs(self.plan, self.inputs, (self.seed, 0), streams)
        affordable = self.affordable_runs
        sizes = [len(places) + 1 for places, _ in self._columns.values()]
        groups = [slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))]
        ours = theirs = self.rows(subject, 0)
        sure, suspicious = 0, False
        for look in _LOOKS:
            wanted = min(look, 4 * affordable if suspicious else affordable)
            if wanted <= len(theirs) or (sure and look > least and not suspicious):
                break
            theirs = np.concatenate([theirs, self.rows(subject, wanted - len(theirs))])
            if len(theirs) < FEWEST_ROWS or len(theirs) == len(ours):
                break
            budget.work += (len(theirs) - len(ours)) * self.work
            ours = np.concatenate([ours, self.rows(reference, len(theirs) - len(ours))])
            found = compare_samples(ours, theirs, self.rounding, groups, CHANCE)
            if found.difference:
                text = describe(found.difference, ours, theirs, self._label)
                return Sampled(len(ours), f"{text}, over {len(ours)} runs", _repeats(ours, theirs))
            if not sure or look <= least:
                sure = min(len(ours), affordable)
            suspicious = found.suspicious
        return Sampled(sure)

    @property
    def work(self) -> float:
        """Of one run."""
        return _WORK_A_RUN + self._counted.work

    @property
    def draws(self) -> bool:
        """Whether a draw is known to be made. Dropout makes none outside training."""
        return self._counted.drew

    @cached_property
    def _counted(self) -> "_Counting":
        reading = _Counting()
        if len(self.plan.steps) * FEWEST_ROWS > _WORK:  # It need not be walked to find out.
            reading.work = math.inf
            return reading
        with suppress(NodeError, LimitError):
            TolerantWalk(reading).run(self.plan, feeds_of(self.plan, self.inputs))
        return reading

    @cached_property
    def _probes(self) -> list[dict[str, Data]]:
        oracle, probes = Oracle(self.plan, self.inputs, self.tolerance), []
        for index in range(_PROBES):
            with drawing((self.seed, 1, index)), suppress(NodeError, LimitError):
                probes.append(oracle.allowances())
        return probes

    @cached_property
    def _columns(self) -> dict[str, tuple[Data, Data]]:
        """For each output, the flat places that are watched and how far rounding may move them."""
        columns, probes = {}, self._probes
        names = [name for name in self.plan.outputs if probes and all(name in x for x in probes)]
        for name in names:
            first = probes[0][name]
            places = _corners(first.shape, min(_COLUMNS_A_TENSOR, _COLUMNS // len(names)))
            alike = [x[name].flat[places] for x in probes if x[name].shape == first.shape]
            allowed = np.max(alike, axis=0)
            bounded = np.isfinite(allowed)
            if bounded.any() or not first.size:
                # A probe may have met a 0, which has no rounding, where other draws have some.
                allowed = allowed[bounded]
                usual = np.median(allowed[allowed > 0]) if allowed.any() else 0
                columns[name] = places[bounded], np.maximum(allowed, usual)
        return columns

    def _row(self, outputs: Mapping[str, Any]) -> Data:
        row, start = np.full(len(self.rounding), np.nan), 0
        for name, (places, _) in self._columns.items():
            if _is_numeric(value := outputs.get(name)):
                inside = places[places < value.size]
                row[start] = zlib.crc32(str(value.shape).encode())
                row[start + 1 : start + 1 + len(inside)] = value.flat[inside]
            start += len(places) + 1
        return row

    def _label(self, column: int) -> str | None:
        """None for the code of a shape."""
        for name, (places, _) in self._columns.items():
            if 0 < column <= len(places):
                index = np.unravel_index(places[column - 1], self._probes[0][name].shape)
                return name + (shape_text(tuple(map(int, index))) if index else "")
            column -= len(places) + 1
        return None


class _Counting(Reading):
    work, drew = 0.0, False

    def emit(
        self, primitive: Primitive, operands: Sequence[Any], parameters: Mapping[str, Any]
    ) -> Tensor:
        y: Any = super().emit(primitive, operands, parameters)
        elements = max([y.data.size, *(x.data.size for x in operands)])
        if isinstance(primitive.rounding, Summed):
            terms = primitive.rounding.count(*(x.data for x in operands), **parameters)
            elements += y.data.size * terms / _TERMS_AN_ELEMENT
        self.drew |= isinstance(primitive.rounding, Drawn)
        self.work += 1 + elements / _ELEMENTS_A_PRIMITIVE
        return y  # type: ignore[no-any-return]


def _repeats(ours: Data, theirs: Data) -> bool:
    """Whether the subject's runs are all alike, or an element is that should change often."""
    stuck = ((theirs == theirs[0]) | np.isnan(theirs)).all(0)
    changes = (np.abs(np.diff(ours, axis=0)) > 0).mean(0)
    return bool(stuck.all() or (changes[stuck] > 0.1).any())


def _is_numeric(value: Any) -> TypeGuard[Data]:
    return isinstance(value, np.ndarray | np.generic) and value.dtype.kind not in "OUSc"


def _corners(shape: tuple[int, ...], most: int) -> Data:
    """Flat places at both ends of every axis, so that a repeat along any axis is among them."""
    counts = list(shape)
    while math.prod(counts) > max(most, 1):
        longest = counts.index(max(counts))
        counts[longest] = counts[longest] * 3 // 4
    ends = [
        np.r_[: count - count // 2, size - count // 2 : size]
        for size, count in zip(shape, counts, strict=True)
    ]
    if not shape or not math.prod(shape):
        return np.arange(math.prod(shape))
    return np.ravel_multi_index(np.ix_(*ends), shape).ravel()


def describe(
    difference: Difference, ours: Data, theirs: Data, label: Callable[[int], str | None]
) -> str:
    labels = [label(column) for column in difference.columns]
    if None in labels:
        return "the shapes of the outputs have another distribution"
    right, seen = (rows[:, difference.columns].T for rows in (ours, theirs))
    with np.errstate(all="ignore"):
        if difference.aspect is Aspect.DEPENDENCE:
            now, due = (np.nan_to_num(np.corrcoef(x)[0, 1]) for x in (seen, right))
            both = " and ".join(map(str, labels))
            return f"{both} have a correlation of {now:.2f} and should have about {due:.2f}"
        return f"{labels[0]} has {_summary(seen)} and should have about {_summary(right)}"


def _summary(values: Data) -> str:
    moments = f"mean {values.mean():.3g}, deviation {values.std():.3g}"
    return f"{moments}, range [{values.min():.3g}, {values.max():.3g}]"
