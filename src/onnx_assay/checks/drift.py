"""The verdict on a model that was made less precise on purpose."""

import math
from collections.abc import Callable
from dataclasses import replace
from itertools import islice

from onnx_assay.checks.report import Result
from onnx_assay.checks.results import nodes_of
from onnx_assay.core.errors import NoRuleError, OptionError
from onnx_assay.drift import Drift, measure
from onnx_assay.inputs import Supply
from onnx_assay.operators import NodeError, plan_of
from onnx_assay.trials import Outcome
from onnx_assay.trials.narrowing import is_newly_quantised, narrower_type

_GENERATED = 2  # Trials. They say little of real data, however many there are.


def refuse_threshold(min_snr: float | None) -> None:
    if min_snr is not None and not math.isfinite(min_snr):
        raise OptionError(f"--min-snr must be a finite number of dB, and {min_snr} was given.")


def with_drift(
    result: Result,
    outcome: Outcome,
    supply: Supply,
    min_snr: float | None,
    progress: Callable[[str], None],
    *,
    in_result: bool = False,
) -> Result:
    """With `in_result`, a guilty node is named as the second model has it."""
    unfit = outcome.verdict in ("failed", "unsupported") or outcome.symptom in (
        "interface",
        "shape",
    )
    if unfit:
        return result
    plans = outcome.model and outcome.result and (plan_of(outcome.model), plan_of(outcome.result))
    quantised = bool(plans and is_newly_quantised(*plans))
    narrow = narrower_type(*plans) if plans and not quantised else None
    if not plans or not (quantised or narrow):
        unused = ["--min-snr was not used, since no model here is in a narrower type or quantised"]
        return replace(result, warnings=(*result.warnings, *unused * (min_snr is not None)))
    trials = list(supply) if supply.is_given else list(islice(supply, _GENERATED))
    if outcome.is_defect and outcome.trial is not None:
        trials = trials if supply.is_given else [outcome.trial]
    try:
        drift = measure(*plans, [trial.inputs for trial in trials], narrow, min_snr, progress)
    except (NoRuleError, NodeError) as error:
        return replace(result, warnings=(*result.warnings, f"drift was not measured: {error}"))
    warnings = list(result.warnings)
    if not supply.is_given:
        warnings.append("drift depends on the data, and these inputs were generated. Give --inputs")
    if min_snr is not None and drift.snr < min_snr and drift.advice is None:
        warnings.append(f"no list of named nodes kept in float32 was found to reach {min_snr:g} dB")
    result = replace(
        result, drift=drift, warnings=tuple(warnings), tried=result.tried or len(trials)
    )
    if result.is_defect:
        return result
    result = replace(result, diff=())  # Every node has changed, on purpose.
    if min_snr is None and not quantised:
        return result
    return _judged(result, drift, outcome, in_result)


def _judged(result: Result, drift: Drift, outcome: Outcome, in_result: bool) -> Result:
    worst = min(drift.outputs, key=lambda output: output.snr)
    kind = "quantised" if drift.kind == "quantised" else f"in {drift.kind}"
    found = f"it is {kind}, and {worst.name!r} keeps {worst.snr:.1f} dB of signal to noise"
    if drift.min_snr is None:
        message = f"{found}. Say with --min-snr how much is enough"
        return replace(result, verdict="inconclusive", message=message)
    if worst.snr >= drift.min_snr:
        return replace(
            result, verdict="same", message=f"{found}, where {drift.min_snr:g} is enough"
        )
    model = outcome.result if in_result else outcome.model
    assert model and outcome.model and outcome.result
    plan, others = plan_of(model), plan_of(outcome.model if in_result else outcome.result)
    top = [layer.figures.name for layer in drift.layers[:1]]
    steps = plan.cone(top, others.producers).steps
    return replace(
        result,
        verdict="differs",
        symptom="value",
        message=f"{found}, where {drift.min_snr:g} is needed",
        nodes=nodes_of([step.node for step in steps if step.node.op_type != "Constant"], model),
    )
