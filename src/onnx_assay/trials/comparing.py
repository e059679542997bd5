"""Judging a second model against the first: by its interface, by proof, and by running both."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain

from onnx import NodeProto

from onnx_assay.core.errors import LimitError, ModelError
from onnx_assay.inputs import Supply, Trial
from onnx_assay.models import Model, validate
from onnx_assay.operators import NodeError, Plan, plan_of
from onnx_assay.oracle import Oracle, Showing, Tolerance, first_overflow, run_as_declared
from onnx_assay.proof import Proof, interface_difference, prove
from onnx_assay.trials.answers import with_either_answer
from onnx_assay.trials.coupling import Coupled, with_own_keys
from onnx_assay.trials.narrowing import fitted, is_newly_quantised, narrower_type, retyped_like
from onnx_assay.trials.outcome import Outcome
from onnx_assay.trials.verdicts import Seen, weigh

Oracles = Callable[[Trial, Tolerance], Oracle]


def compare_models(
    before: Model,
    after: Model,
    trials: Iterable[Trial] | None,
    tolerance: Tolerance,
    oracles: Oracles,
) -> Outcome:
    """`after` need not be valid. With no trials, this stops after the proof."""
    try:
        after = validate(after, before)
    except ModelError as error:
        return Outcome("failed", "invalid-model", str(error).rstrip("."), result=after)
    narrower = narrower_type(plan_of(before), plan_of(after))
    problems, warnings = interface_difference(
        before, retyped_like(after, before) if narrower else after
    )
    warnings = [*after.warnings, *warnings]
    if problems:
        return Outcome("differs", "interface", "; ".join(problems), tuple(warnings), result=after)
    if is_newly_quantised(plan_of(before), plan_of(after)):
        message = "it is quantised and the original is not, so it loses accuracy on purpose"
        return Outcome("inconclusive", None, message, tuple(warnings), result=after)
    proof = prove(before, after)
    if narrower is not None:
        warnings.append(f"it computes in {narrower}, and was judged at that precision")
        tolerance = replace(tolerance, precision=narrower, keeps_range=True)
    pair = _Pair(plan_of(before), plan_of(after), proof, tolerance, oracles)
    if trials is None:
        outcome = Outcome("inconclusive", None, f"not proved, and not run: {proof.reason}")
    elif proof.proved:
        outcome = pair.outside_the_proof(trials)
    else:
        outcome = pair.by_running(trials)
    if proof.proved and not outcome.is_defect:
        outcome = Outcome("proved", None, proof.domain, outcome.warnings)
    return replace(outcome, warnings=(*warnings, *outcome.warnings), result=after, proof=proof)


def _as_difference(outcome: Outcome) -> Outcome:
    """A model that refuses only some inputs is a valid one that differs."""
    refused = outcome.symptom == "invalid-model"
    return replace(outcome, verdict="differs", symptom="shape") if refused else outcome


class _Pair:
    def __init__(
        self, before: Plan, after: Plan, proof: Proof, tolerance: Tolerance, oracles: Oracles
    ) -> None:
        self._before, self._after, self._proof = before, with_own_keys(after), proof
        self._coupled = Coupled(before, self._after, tolerance, self._attempt)
        self._tolerance, self._oracles = tolerance, oracles
        shared = {name: name for name in after.producers if name in before.producers}
        self._partners = {old: new for new, old in [*shared.items(), *proof.matches.items()]}
        """From a value of the first model to its partner in the second."""

    def outside_the_proof(self, trials: Iterable[Trial]) -> Outcome:
        """A proof assumes finite values and sizes of at least 1. Given inputs may lie outside."""
        if not isinstance(trials, Supply) or trials.is_given:
            return self._weigh(trials)
        warnings: list[str] = []
        for trial in trials.emptied():
            outcome = self._weigh([trial])
            if outcome.is_defect and self._gives_values(trial):
                return _as_difference(outcome)
            if outcome.is_defect:
                warnings.append(f"on {trial.label}, whose outputs are empty: {outcome.message}")
        return Outcome("same", warnings=tuple(warnings[:1]))

    def by_running(self, trials: Iterable[Trial]) -> Outcome:
        outcome = self._weigh(self._aimed(trials) if isinstance(trials, Supply) else trials)
        if outcome.symptom == "invalid-model" and self._runs_at_some_size(trials, outcome.trial):
            return _as_difference(outcome)
        gaps = [f"{step.label}: {step.gap}" for step in self._after.all_steps() if step.gap]
        if gaps and outcome.verdict == "same":
            return replace(outcome, verdict="inconclusive", message=gaps[0])
        if outcome.verdict == "same" and isinstance(trials, Supply):
            empty = self.outside_the_proof(trials) if not trials.is_given else outcome
            if empty.is_defect:
                return empty
        return outcome

    def _aimed(self, supply: Supply) -> Iterator[Trial]:
        aimed = chain(supply, supply.aimed(self._proof.suggested_sizes), supply.probing_values())
        # Any model in a narrow type overflows on values that were made to be huge.
        yield from (trial for trial in aimed if not (trial.harsh and self._tolerance.keeps_range))
        yield from supply.overriding(set(self._after.inputs))

    def _gives_values(self, trial: Trial) -> bool:
        outputs = run_as_declared(self._before, trial.inputs).outputs
        return any(getattr(value, "size", 1) for value in outputs.values())

    def _runs_at_some_size(self, trials: Iterable[Trial], failed: Trial | None) -> bool:
        others = [trial for trial in trials if trial is not failed]
        for trial in others:
            try:
                run_as_declared(self._after, fitted(trial.inputs, self._after))
            except (NodeError, LimitError):
                continue
            return True
        dims = (d for x in self._before.graph.input for d in x.type.tensor_type.shape.dim)
        return not others and any(dim.dim_value <= 0 for dim in dims)

    def _weigh(self, trials: Iterable[Trial]) -> Outcome:
        outcome = weigh(self._before, trials, with_either_answer(self._before, self._coupled))
        if outcome.first is None:
            return outcome
        old, new = self._changed_nodes(outcome)
        return replace(outcome, nodes=old or outcome.nodes, result_nodes=new)

    def _attempt(self, trial: Trial) -> Seen | Outcome:
        oracle = self._oracles(trial, self._tolerance)
        try:
            run = run_as_declared(
                self._after, fitted(trial.inputs, self._after), {*self._partners.values()}
            )
        except NodeError as error:
            if oracle.assess_inputs().left_open:
                return Outcome("inconclusive", None, f"the original is undefined on {trial.label}")
            message = f"it fails on inputs that the original accepts: {error}"
            return Outcome("failed", "invalid-model", message, result_nodes=(error.step.node,))
        shown = {old: run.shown[new] for old, new in self._partners.items() if new in run.shown}
        own = (
            run.overflows
            if run.overflows and not first_overflow(self._before, trial.inputs)
            else []
        )
        if own and (self._tolerance.keeps_range or oracle.assess(run.outputs).first):
            message = f"{own[0].label} overflows, and the original does not"
            return Outcome("differs", "overflow", message, result_nodes=(own[0].node,))
        if own:  # As when both sides of a choice are computed, and the large one is thrown away.
            warning = f"{own[0].label} overflows on {trial.label}, and no output shows it"
            return Seen(replace(oracle.assess(run.outputs), gaps=run.gaps), (warning,))
        assessment = oracle.assess(run.outputs, shown, Showing.NAMESAKES)
        return Seen(replace(assessment, gaps={**assessment.gaps, **run.gaps}))

    def _changed_nodes(
        self, outcome: Outcome
    ) -> tuple[tuple[NodeProto, ...], tuple[NodeProto, ...]]:
        """The change nearest to the first wrong value, in the nodes of each model."""
        assert outcome.first is not None
        name = self._partners.get(outcome.first.name, outcome.first.name)
        right = {new for old, new in self._partners.items() if outcome.scores.get(old, 2) <= 1}
        steps = self._after.cone([name], right).all_steps()
        near = [step.node for step in steps if step.node.op_type != "Constant"]
        outputs = {output for node in (*near, *outcome.nodes) for output in node.output}
        for change in self._proof.diff:
            if any(outputs & {*node.output} for node in (*change.after, *change.before)):
                return change.before, change.after or tuple(near[-1:])
        return (), tuple(near)
