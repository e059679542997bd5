"""Judging the random draws of a second model.

Both models run on the oracle, so they can be given the same random numbers. If they then agree,
they have one distribution, and are judged as finely as any others. If they do not, the second may
only use its numbers in another way, and samples of the outputs decide.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import chain, islice, permutations, product

import numpy as np

from onnx_assay.core.draws import Stream, drawing
from onnx_assay.inputs import Trial, fitted
from onnx_assay.operators import Plan, Step
from onnx_assay.oracle import Tolerance
from onnx_assay.trials.distributions import spreads, standardised
from onnx_assay.trials.outcome import Outcome
from onnx_assay.trials.sampling import (
    Budget,
    Runs,
    Sampled,
    Sampler,
    key_of,
    oracle_runs,
    random_steps,
    reached_by_draws,
)
from onnx_assay.trials.verdicts import Attempt, Seen, describe

_MOST_PAIRINGS = 50  # Every order and mirror image of three draws, after the two likely pairings.
_LIKELY_PAIRINGS = 2
_RUNS_FOR_A_DOUBT = 8192
_COUPLED_RUNS = 32
_SEEDS_TRIED = 128
_COUPLED, _APART = 2, 3  # Parts of a seed, which keep these runs independent of the sampler's own.
# In spreads. Numbers that were only rearranged are as far apart as independent ones, at about 1.4.
_CLOSE = 0.25
_Pairing = Mapping[str, Stream]


def with_own_keys(plan: Plan) -> Plan:
    """The plan with keys for its draws that the first model lacks, so that any can be paired."""

    def rekeyed(step: Step) -> Step:
        attributes = dict(step.attributes)
        if step.is_random and (call := attributes.get("call")):
            attributes["call"] = replace(
                call, outputs=(f"second {key_of(step)}", *call.outputs[1:])
            )
        bodies = {name: with_own_keys(body) for name, body in step.bodies.items()}
        return replace(step, attributes=attributes, bodies=bodies)

    return replace(plan, steps=tuple(map(rekeyed, plan.steps))) if random_steps(plan) else plan


class Coupled:
    """An attempt on a second model, with the draws of both judged. `after` has its own keys."""

    def __init__(self, before: Plan, after: Plan, tolerance: Tolerance, attempt: Attempt) -> None:
        self._before, self._after, self._tolerance = before, after, tolerance
        self._attempt, self._budget = attempt, Budget()
        self._old, self._new = random_steps(before), random_steps(after)
        self._last: list[_Pairing] = []
        """The pairing that served the last trial."""

    def __call__(self, trial: Trial) -> Seen | Outcome:
        if not self._old:
            return self._attempt(trial)
        sampler = Sampler(self._before, trial.inputs, self._tolerance)
        failures: list[tuple[_Pairing, Seen]] = []
        for pairing in self._pairings(sampler):
            with drawing(self._telling_seed(sampler, pairing), pairing) as draws:
                found = self._attempt(trial)
            if not isinstance(found, Seen) or not draws.turns or self._is_beside_draws(found):
                return found
            if found.assessment.first is None:
                self._last = [pairing]
                return found
            failures.append((pairing, found))
        return self._without_a_pairing(sampler, failures)

    def _telling_seed(self, sampler: Sampler, pairing: _Pairing) -> tuple[int, ...]:
        """Numbers on which the models part, if any are found. Coins often agree by luck."""
        if self._budget.has_spare and sampler.draws and sampler.names:
            ours, theirs = self._coupled_runs(sampler, pairing)
            for index in range(min(_SEEDS_TRIED, sampler.affordable_runs)):
                own, other = sampler.rows(ours, 1), sampler.rows(theirs, 1)
                self._budget.work += sampler.work
                if not np.isclose(own, other, 0, sampler.rounding, equal_nan=True).all():
                    return sampler.seed, _COUPLED, index
        return (sampler.seed,)

    def _coupled_runs(self, sampler: Sampler, pairing: _Pairing) -> list[Runs]:
        return [
            oracle_runs(plan, fitted(sampler.inputs, plan), (sampler.seed, _COUPLED), pairing)
            for plan in (sampler.plan, self._after)
        ]

    def _is_beside_draws(self, found: Seen) -> bool:
        fault = found.assessment.first
        return fault is not None and (
            fault.mismatch.symptom == "dtype" or fault.name not in reached_by_draws(self._before)
        )

    def _pairings(self, sampler: Sampler) -> Iterator[_Pairing]:
        """By name and by order, and then in every other way if the model is small."""
        old = list(dict.fromkeys(map(key_of, self._old)))
        names = {key_of(step): step.outputs[0] for step in self._new}
        unnamed = (key for key in old if key not in names.values())
        by_name = [name if name in old else next(unnamed, key) for key, name in names.items()]
        offered = [*old, *list(names)[len(old) :]]
        orders = chain([by_name, offered], permutations(offered, len(names)))
        plain = (False,) * len(names)
        likely = [(order, plain) for order in islice(orders, _LIKELY_PAIRINGS)]
        others = (
            (order, mirrors)
            for order in chain([by_name], orders)
            for mirrors in product((False, True), repeat=len(names))
        )
        made = (
            dict(zip(names, map(Stream, order, mirrors), strict=False))
            for order, mirrors in chain(likely, others)
        )
        tried: list[_Pairing] = []
        for index, pairing in enumerate(chain(self._last, made), -len(self._last)):
            if len(tried) == _MOST_PAIRINGS:
                return
            if index >= _LIKELY_PAIRINGS and not sampler.is_affordable:
                return
            if pairing not in tried:
                tried.append(pairing)
                yield pairing

    def _without_a_pairing(
        self, sampler: Sampler, failures: list[tuple[_Pairing, Seen]]
    ) -> Seen | Outcome:
        found = failures[0][1]
        if sampler.names:
            distances = [self._distance(sampler, pairing) for pairing, _ in failures]
            if min(distances) < _CLOSE:
                return failures[int(np.argmin(distances))][1]
        elif not sampler.is_affordable and _kinds(self._old) == _kinds(self._new):
            return found
        sampled = self._sample(sampler)
        fault = found.assessment.output or found.assessment.first
        assert fault is not None
        if sampled.difference:
            return self._differs(sampled) if fault.mismatch.symptom == "value" else found
        evidence = "its outputs could not be sampled"
        if sampled.runs:
            evidence = f"no other distribution showed in {sampled.strength}"
        reason = f"on the same random numbers {describe(fault)}, but {evidence}"
        assessment = replace(found.assessment, first=None, output=None, undecided=reason)
        return replace(found, assessment=assessment)

    def _distance(self, sampler: Sampler, pairing: _Pairing) -> float:
        """How far apart the two models are on the same numbers, in the worst element's spreads."""
        both = self._coupled_runs(sampler, pairing)
        ours, theirs = (sampler.rows(runs, _COUPLED_RUNS) for runs in both)
        scale = spreads(ours, sampler.rounding)
        return float(
            np.abs(standardised(theirs, *scale) - standardised(ours, *scale)).mean(0).max()
        )

    def _sample(self, sampler: Sampler) -> Sampled:
        """The text does not say whether a seed gives the same numbers each time it is met."""
        seeded = {
            key_of(step): Stream(f"seed {step.attributes['seed']}", restarts=True)
            for step in (*self._old, *self._new)
            if "seed" in step.attributes
        }
        inputs, sampled = fitted(sampler.inputs, self._after), Sampled()
        for streams in ({}, seeded) if seeded else ({},):
            runs = oracle_runs(self._after, inputs, (sampler.seed, _APART), streams)
            sampled = sampler.sample(runs, self._budget, _RUNS_FOR_A_DOUBT, streams)
            if not sampled.difference:
                break
        return sampled

    def _differs(self, sampled: Sampled) -> Outcome:
        old, new = (tuple(step.node for step in steps) for steps in (self._old, self._new))
        message = str(sampled.difference)
        return Outcome("differs", "distribution", message, nodes=old, result_nodes=new)


def _kinds(steps: list[Step]) -> list[str]:
    """Dropout is left out, since outside training it draws nothing and tools remove it."""
    return sorted(step.node.op_type for step in steps if step.node.op_type != "Dropout")
