"""Judging a runtime's random draws by their distribution.

A small model is run many times. In a large one, the elements of each draw that the runtime shows
serve as the sample.
"""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, cast

import numpy as np
from onnx import ModelProto, TypeProto, helper

from onnx_assay.core.draws import Stream, drawing
from onnx_assay.core.dtypes import Data, dtype_of
from onnx_assay.core.errors import AssayError
from onnx_assay.core.reading import Reading
from onnx_assay.core.tensor import Array, Value
from onnx_assay.evaluation import feeds_of
from onnx_assay.models import Model, all_nodes
from onnx_assay.operators import Plan, Step, Walk, to_value
from onnx_assay.oracle import Assessment, Oracle
from onnx_assay.subjects import RuntimeHandle, SubjectFailure, SubjectUnsupported
from onnx_assay.subjects.observing import with_intermediates
from onnx_assay.trials.distributions import FEWEST_ROWS, compare_samples
from onnx_assay.trials.outcome import Outcome
from onnx_assay.trials.sampling import (
    CHANCE,
    Budget,
    Runs,
    Sampled,
    Sampler,
    describe,
    key_of,
    random_steps,
)
from onnx_assay.trials.verdicts import Seen

_FIRST_RUNS = 2048  # On the first trial that draws. Later ones look for gross defects.
_SECONDS = 20.0  # For all repeated runs of one verdict. A command may take a second for each.
_SEEDS = 2**24  # Most operators take a seed as a float32.
_MOST_ROWS = 2**14
_FOR_THE_MEAN = 4  # Draws of the oracle that estimate each element's mean.
_ROUNDINGS = 16  # Of a draw's scale, shift and type.
_REPEATS = "some of its random draws are the same in every run unless a `seed` is changed"


class DrawJudge:
    """One runtime on one model, over all of the trials of a verdict."""

    def __init__(self, model: Model, runtime: RuntimeHandle) -> None:
        self._model, self._runtime = model, runtime
        self._budget, self._seconds = Budget(), 0.0
        self._reseeded: list[Step] = []
        """The nodes that have been found to need a new seed for each run."""

    def judge(self, oracle: Oracle, seen: Seen, shown: Mapping[str, Any]) -> Seen | Outcome:
        """`seen` is a trial that drew, and whose other values were right."""
        sampler = Sampler(oracle.plan, oracle.inputs, oracle.tolerance)
        sampled = self._sample(sampler) if self._budget.has_spare else Sampled()
        difference, counted = sampled.difference, False
        if not sampled.runs:
            difference, counted = self._by_elements(oracle, seen.assessment, shown)
        steps = random_steps(oracle.plan)
        if difference:
            return Outcome(
                "differs", "distribution", difference, nodes=tuple(x.node for x in steps)
            )
        # An output that follows from draws which were not shown has only the sample to judge it.
        resolutions = seen.assessment.resolutions.items()
        sampled_only = set(sampler.names if sampled.runs else ()) & {*seen.assessment.random}
        kept = {name: value for name, value in resolutions if name not in sampled_only}
        warnings = [_REPEATS] * any("seed" not in step.attributes for step in self._reseeded)
        evidence = (0, "random draws were too few to judge their distribution")
        if sampled.runs:
            evidence = (sampled.runs, f"random draws were judged on {sampled.strength}")
        elif counted:
            evidence = (1, "random draws were judged within single runs, and not from run to run")
        return Seen(
            replace(seen.assessment, resolutions=kept), (*seen.warnings, *warnings), evidence
        )

    def _sample(self, sampler: Sampler) -> Sampled:
        """A seed may make every run repeat, and so may the one that a runtime makes up."""
        steps = random_steps(sampler.plan)
        seeded = [step for step in steps if "seed" in step.attributes]
        least = _FIRST_RUNS if self._budget.is_untouched else 0
        while True:
            sampled = self._sample_reseeded(sampler, least)
            if not sampled.difference:
                return sampled
            if seeded and not self._reseeded:
                self._reseeded = seeded
            elif not self._repeats(sampler, sampled):
                return sampled
            elif len(self._reseeded) < len(steps):
                self._reseeded = steps
            else:
                # What a seed means is left open, so a runtime may even repeat whatever it is.
                return Sampled() if seeded else sampled

    def _repeats(self, sampler: Sampler, sampled: Sampled) -> bool:
        """Judged on the draws if they show, since later nodes can hide a repeat or mimic one."""
        plan = sampler.plan
        steps = [step for step in plan.steps if step.is_random]
        names = [name for step in steps for name in step.outputs if name]
        draws = Sampler(plan.cone(names), sampler.inputs, sampler.tolerance)
        repeats = draws.repeats_in(self._runs(sampler, with_intermediates(plan.model, names)))
        if repeats is None or len(steps) < len(random_steps(plan)):
            return bool(repeats) or sampled.repeats
        return repeats

    def _sample_reseeded(self, sampler: Sampler, least: int) -> Sampled:
        sampled = sampler.sample(self._runs(sampler), self._budget, least)
        main = set(sampler.plan.steps)
        nested = [key_of(step) for step in self._reseeded if step not in main]
        if sampled.difference and nested:  # A seed may start the draws again in each turn.
            streams = {key: Stream(key, restarts=True) for key in nested}
            return sampler.sample(self._runs(sampler), self._budget, least, streams)
        return sampled

    def _runs(self, sampler: Sampler, marked: Model | None = None) -> Runs:
        """Of the model, or of a copy in which more values are `marked` as outputs."""
        seeds = np.random.default_rng(sampler.seed)
        while self._seconds < _SECONDS:
            start = time.monotonic()
            model = marked or self._model
            if self._reseeded:
                model = _with_seeds(marked or sampler.plan.model, self._reseeded, seeds)
            try:
                outputs = self._runtime.run(model, sampler.inputs)
            except (SubjectFailure, SubjectUnsupported):
                return  # The model may be undefined on this draw.
            self._seconds += time.monotonic() - start
            yield outputs

    def _by_elements(
        self, oracle: Oracle, found: Assessment, shown: Mapping[str, Any]
    ) -> tuple[str | None, bool]:
        """A difference, and whether any draw had elements enough to show one."""
        alike: dict[object, dict[str, tuple[Data, Data, float]]] = defaultdict(dict)
        for step in (step for step in oracle.plan.steps if step.is_random and step.rule):
            with suppress(AssayError):
                for name, *columns in _residuals(oracle, step, found, shown):
                    # Draws with a seed need not be independent of each other.
                    group = step if "seed" in step.attributes else shown[name].shape
                    alike[group][name] = tuple(columns)  # type: ignore[assignment]
        for draws in alike.values():
            ours, theirs, rounding = (
                np.hstack(parts) for parts in zip(*draws.values(), strict=True)
            )
            if not self._budget.take_sample():
                return None, False
            groups = [slice(start, start + 2) for start in range(0, 2 * len(draws), 2)]
            result = compare_samples(ours, theirs, np.repeat(rounding, 2), groups, CHANCE)
            if result.difference:
                labels = [f"the {side} elements of {x}" for x in draws for side in ("even", "odd")]
                text = describe(result.difference, ours, theirs, labels.__getitem__)
                return f"in one run, as distances from the right mean: {text}", True
        return None, bool(alike)


def _residuals(
    oracle: Oracle, step: Step, found: Assessment, shown: Mapping[str, Any]
) -> Iterator[tuple[str, Data, Data, float]]:
    """For each shown output, a draw of ours and the runtime's, and how far rounding may move them.

    Given its operands, a random node's elements are independent, so two neighbours make a row.
    """
    names = [name for name in step.outputs if name in shown and name in found.random]
    given = {name for name, score in found.scores.items() if score <= 1 and name in shown}
    plan = oracle.plan.cone(filter(None, step.inputs), given)
    plan = replace(plan, steps=plan.cone(set(plan.outputs) - given, given).steps)
    if not names or random_steps(plan):
        return
    needed = given & {*plan.outputs, *(name for each in plan.steps for name in each.reads)}
    feeds = {name: to_value(shown[name], TypeProto()) for name in needed}
    operands = Walk(Reading()).run(plan, feeds_of(oracle.plan, oracle.inputs) | feeds)
    alone = replace(plan, steps=(step,), outputs=tuple(names))
    ours = [_drawn(alone, operands, index) for index in range(1 + _FOR_THE_MEAN)]
    for name in names:
        rows = min(np.size(shown[name]) // 2, _MOST_ROWS)
        first = ours[0][name]
        if rows >= FEWEST_ROWS and isinstance(first, Array) and first.shape == shown[name].shape:
            draws = [shown[name], *(cast(Array, each[name]).data for each in ours)]
            table = np.array([x.flat[: 2 * rows] for x in draws], np.float64).reshape(-1, rows, 2)
            size = np.abs(table[1:], where=np.isfinite(table[1:]), out=np.zeros_like(table[1:]))
            dtype = dtype_of(shown[name].dtype)
            roundoff = oracle.tolerance.roundoff(dtype) if dtype.is_continuous else 0
            with np.errstate(invalid="ignore"):
                theirs, own = table[:2] - table[2:].mean(axis=0)
            yield name, own, theirs, _ROUNDINGS * roundoff * float(size.max())


def _drawn(plan: Plan, operands: Mapping[str, Value], index: int) -> dict[str, Value]:
    with drawing((index,)):
        return Walk(Reading()).run(plan, operands)


def _with_seeds(model: Model, steps: list[Step], seeds: np.random.Generator) -> Model:
    proto = ModelProto()
    proto.CopyFrom(model.proto)
    wanted = {(step.node.op_type, step.outputs): step for step in steps}
    for node in all_nodes(proto.graph):
        step = wanted.get((node.op_type, tuple(node.output)))
        if step is not None and step.rule is not None and "seed" in step.rule.attributes:
            kept = [attribute for attribute in node.attribute if attribute.name != "seed"]
            seed = int(seeds.integers(1, _SEEDS))
            # Only Dropout's seed is an integer.
            new = helper.make_attribute("seed", seed if node.op_type == "Dropout" else float(seed))
            del node.attribute[:]
            node.attribute.extend([*kept, new])
    return model.with_proto(proto)
