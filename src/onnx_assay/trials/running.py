"""Judging a runtime on one trial."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from onnx import ValueInfoProto, checker, shape_inference

from onnx_assay.inputs import Trial, probe
from onnx_assay.models import Model
from onnx_assay.models.cutting import assemble, type_of
from onnx_assay.operators import Plan, Step
from onnx_assay.oracle import Assessment, Intermediates, Oracle
from onnx_assay.subjects import RuntimeHandle, SubjectFailure, SubjectUnsupported
from onnx_assay.subjects.observing import with_intermediates
from onnx_assay.subjects.streaming import Stream
from onnx_assay.trials.draws import DrawJudge
from onnx_assay.trials.outcome import Outcome, Routine
from onnx_assay.trials.verdicts import Seen, identical

_FEWEST_STREAMED = 32  # Nodes. A smaller graph is observed in one piece.


def run_trial(
    model: Model,
    oracle: Oracle,
    runtime: RuntimeHandle,
    draws: DrawJudge,
    trial: Trial,
    *,
    inside: bool = True,
) -> Seen | Outcome:
    """Raises NodeError if the model does not accept the inputs."""
    try:
        outputs = runtime.run(model, oracle.inputs)
        if (placement := runtime.placement(model)) and placement.is_idle:
            raise SubjectUnsupported(placement.rest())
    except SubjectUnsupported as refusal:
        oracle.assess_inputs()
        return Outcome("unsupported", None, refusal.message)
    except SubjectFailure as failure:
        return _failed(model, oracle.assess_inputs(), failure)
    seen, shown = _assessed(model, oracle, runtime, outputs, trial, inside)
    seen = replace(seen, outputs=outputs)
    if seen.assessment.random and seen.assessment.first is None:
        return draws.judge(oracle, seen, shown)
    return seen


def with_placement(outcome: Outcome, model: Model, runtime: RuntimeHandle) -> Outcome:
    """Says how much of a verdict is about the provider that was asked for."""
    was_judged = outcome.verdict in ("same", "differs", "inconclusive") and outcome.tried
    if not was_judged or not (placement := runtime.placement(model)):
        return outcome
    warnings = [Routine(placement.rest())] if placement.fell_back else []
    covered = outcome.covered and f"{outcome.covered}; {placement}"
    return replace(outcome, covered=covered, warnings=(*outcome.warnings, *warnings))


def _assessed(
    model: Model,
    oracle: Oracle,
    runtime: RuntimeHandle,
    outputs: Mapping[str, Any],
    trial: Trial,
    inside: bool,
) -> tuple[Seen, Mapping[str, Any]]:
    """With the values that were judged."""
    plan = oracle.plan
    has_inside = any(name and name not in plan.outputs for name in plan.producers)
    draws = _steps_with(plan, lambda step: step.is_random)
    if not inside or not has_inside:
        return Seen(oracle.assess(outputs, outputs if draws else None)), outputs
    kind = Intermediates.RECOMPUTED if runtime.recomputes_intermediates else Intermediates.AS_RUN
    is_streamed = not draws and len(plan.steps) >= _FEWEST_STREAMED and kind is Intermediates.AS_RUN
    sizes = _sizes(plan, trial) if is_streamed else None
    shown = runtime.observe(model, oracle.inputs, sizes)
    try:
        # A stream gives its outputs last, so whether its values can be trusted is known only then.
        found = oracle.assess(outputs, shown, kind) if isinstance(shown, Stream) else None
        if shown is not None and identical(outputs, shown):
            return Seen(found or oracle.assess(outputs, shown, kind)), shown
        if (
            shown is not None
            and not draws
            and any(identical(x, shown[n]) for n, x in outputs.items())
        ):
            # Where the standard leaves elements open, a kernel may give whatever its memory held.
            found = found or oracle.assess(outputs, shown, kind)
            if found.left_open and not found.first and not found.undecided:
                return Seen(found), shown
    except (SubjectFailure, SubjectUnsupported):
        shown = None
    if shown is not None and draws:
        # Each run draws anew, so the observed one stands for the other where a draw reaches.
        drawn = plan.downstream(name for step in draws for name in step.outputs)
        if identical({name: outputs[name] for name in outputs.keys() - drawn}, shown):
            found = oracle.assess({name: shown[name] for name in outputs}, shown, kind)
            if found.first and _is_right_on_given_draws(oracle, runtime, draws, shown, kind):
                reason = (
                    f"{found.first.name!r} does not follow from the random draws that it shows. "
                    "It drew again to show them, or fused them wrongly with a later node"
                )
                return Seen(replace(oracle.assess(outputs, outputs), undecided=reason)), outputs
            return Seen(found), shown
    if shown is not None and (few := _at_quantisers(model, oracle, runtime, outputs)):
        warning = Routine("only quantised values were judged inside, since more change its outputs")
        return Seen(oracle.assess(outputs, few, kind), (warning,)), few
    why = "it shows no inner values" if shown is None else "looking inside changes its outputs"
    warning = Routine(f"only the outputs were judged, because {why}")
    borrowed = values_at_gaps(model, oracle.plan, runtime, oracle.inputs)
    if borrowed is not None:
        # A node with no rule may give other values in each run, so what follows from it is taken
        # from the same run.
        gaps = _steps_with(plan, lambda step: step.gap)
        behind = plan.downstream(name for step in gaps for name in step.outputs)
        outputs = {name: borrowed[name] if name in behind else x for name, x in outputs.items()}
    return Seen(oracle.assess(outputs, borrowed), (warning,)), outputs


def _is_right_on_given_draws(
    oracle: Oracle,
    runtime: RuntimeHandle,
    draws: list[Step],
    shown: Mapping[str, Any],
    kind: Intermediates,
) -> bool:
    """Whether all is right once the draws that it showed are inputs.

    A runtime may draw again for each reader of a value, and making it an output adds a reader.
    """
    model, plan = oracle.plan.model, oracle.plan
    given = {name: shown[name] for step in draws for name in step.outputs if name in shown}
    nodes = [node for node in model.proto.graph.node if given.keys().isdisjoint(node.output)]
    fixed = assemble(
        model,
        nodes,
        [value for value in model.proto.graph.output if value.name not in given],
        [ValueInfoProto(name=name, type=type_of(value)) for name, value in given.items()],
    )
    inputs = {**oracle.inputs, **given}
    read = {x.name: inputs[x.name] for x in fixed.proto.graph.input if x.name in inputs}
    if (again := runtime.observe(fixed, read)) is None:
        return False
    again = {**again, **given}
    return not oracle.assess({name: again[name] for name in plan.outputs}, again, kind).first


def _at_quantisers(
    model: Model, oracle: Oracle, runtime: RuntimeHandle, outputs: Mapping[str, Any]
) -> Mapping[str, Any] | None:
    """The values on one side of each quantised step, if showing just those changes no output.

    Without anchors there, rounding flips codes layer after layer until it hides everything. A fused
    kernel starts at the float that it quantises, or else ends at the codes that it makes.
    """
    plan = oracle.plan
    steps = [step for step in plan.steps if step.declared and step.declared.quantised]
    made = {name for step in steps for name in step.outputs}
    read = {step.inputs[0] for step in steps}
    for side in (read - made, read & made):
        if names := frozenset(side & plan.producers.keys() - {*plan.outputs}):
            with suppress(SubjectFailure, SubjectUnsupported):
                shown = runtime.observe_only(model, oracle.inputs, names)
                if names <= shown.keys() and identical(outputs, shown):
                    return shown
    return None


def _sizes(plan: Plan, trial: Trial) -> Mapping[str, int | None]:
    """A trial may have been made for an earlier model in a chain."""
    if trial.sizes.keys() == plan.producers.keys():
        return {name: trial.sizes[name] for name in plan.producers}
    return probe(plan, trial.inputs, sketch=True).sizes


def _steps_with(plan: Plan, test: Callable[[Step], object]) -> list[Step]:
    """The steps of the main graph that pass the test, or that hold one which does."""
    return [
        step
        for step in plan.steps
        if test(step) or any(_steps_with(body, test) for body in step.bodies.values())
    ]


def values_at_gaps(
    model: Model, plan: Plan, runtime: RuntimeHandle, inputs: Mapping[str, Any]
) -> Mapping[str, Any] | None:
    """What nodes with no rule read and give, so that the nodes on both sides can be judged."""
    gaps = _steps_with(plan, lambda step: step.gap)
    names = {name for step in gaps for name in (*step.reads, *step.outputs)}
    names &= plan.producers.keys()
    try:
        return runtime.run(with_intermediates(model, names), inputs) if names else None
    except (SubjectFailure, SubjectUnsupported):
        return None


def _failed(model: Model, inputs: Assessment, failure: SubjectFailure) -> Outcome:
    if inputs.left_open:
        reason = "an input on which the standard leaves a value open"
    elif inputs.gaps and failure.symptom == "error":
        reason = f"an input that may be invalid, since {next(iter(inputs.gaps.values()))}"
    elif re.search("InferenceError|Type Error", failure.message) and _onnx_refuses(model):
        reason = "a model whose shapes or types ONNX's own inference refuses too"
    else:
        return Outcome("failed", failure.symptom, failure.message)
    return Outcome("inconclusive", None, f"it failed on {reason}: {failure.message}")


def _onnx_refuses(model: Model) -> bool:
    """It also holds a model to its declared shapes, and to branches that no input reaches."""
    try:
        shape_inference.infer_shapes(model.proto, check_type=True, strict_mode=True)
    except (shape_inference.InferenceError, checker.ValidationError, ValueError):
        return True
    return False
