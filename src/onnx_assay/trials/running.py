"""Judging a runtime on one trial."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from onnx_assay.models import Model
from onnx_assay.operators import Plan
from onnx_assay.oracle import Assessment, Oracle
from onnx_assay.subjects import RuntimeHandle, SubjectFailure, SubjectUnsupported
from onnx_assay.subjects.observing import with_intermediates
from onnx_assay.trials.outcome import Outcome
from onnx_assay.trials.verdicts import Seen, identical

_RANDOM = ("Random", "Bernoulli", "Multinomial", "Dropout")


def run_trial(
    model: Model, oracle: Oracle, runtime: RuntimeHandle, *, inside: bool = True
) -> Seen | Outcome:
    """Raises NodeError if the model does not accept the inputs."""
    try:
        outputs = runtime.run(model, oracle.inputs)
    except SubjectUnsupported as refusal:
        oracle.assess_inputs()
        return Outcome("unsupported", None, refusal.message)
    except SubjectFailure as failure:
        return _failed(oracle.assess_inputs(), failure)
    plan = oracle.plan
    has_inside = any(name and name not in plan.outputs for name in plan.producers)
    if not inside or not has_inside:
        return Seen(oracle.assess(outputs, outputs if _has_gaps(plan) else None))
    shown = runtime.observe(model, oracle.inputs)
    if shown is not None and identical(outputs, shown):
        return Seen(oracle.assess(outputs, shown))
    if shown is not None and any(s.node.op_type.startswith(_RANDOM) for s in plan.all_steps()):
        # Each run draws anew, so the observed one is judged whole and the plain one as it can be.
        plain = oracle.assess(outputs)
        observed = {name: shown[name] for name in outputs}
        return Seen(plain if plain.first else oracle.assess(observed, shown))
    why = "it shows no inner values" if shown is None else "looking inside changes its outputs"
    warning = f"only the outputs were judged, because {why}"
    return Seen(oracle.assess(outputs, _borrowed(model, oracle, runtime)), (warning,))


def _has_gaps(plan: Plan) -> bool:
    return any(step.gap for step in plan.all_steps())


def _borrowed(model: Model, oracle: Oracle, runtime: RuntimeHandle) -> Mapping[str, Any] | None:
    """The outputs of nodes that have no rule, so that the nodes behind them can be judged."""
    names = {
        name
        for step in oracle.plan.steps
        if _has_gaps(replace(oracle.plan, steps=(step,)))
        for name in step.outputs
    }
    try:
        return runtime.run(with_intermediates(model, names), oracle.inputs) if names else None
    except (SubjectFailure, SubjectUnsupported):
        return None


def _failed(inputs: Assessment, failure: SubjectFailure) -> Outcome:
    if inputs.left_open:
        reason = "an input on which the standard leaves a value open"
    elif inputs.gaps and failure.symptom == "error":
        reason = f"an input that may be invalid, since {next(iter(inputs.gaps.values()))}"
    else:
        return Outcome("failed", failure.symptom, failure.message)
    return Outcome("inconclusive", None, f"it failed on {reason}: {failure.message}")
