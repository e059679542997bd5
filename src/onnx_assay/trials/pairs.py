"""Judging a second plan against the first on one trial, with both run on the oracle."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from onnx_assay.evaluation import DeclaredRun, exact_outputs, first_overflow, run_as_declared
from onnx_assay.inputs import Trial, fitted, largest_float
from onnx_assay.operators import NodeError, Plan
from onnx_assay.oracle import Assessment, Intermediates, Oracle
from onnx_assay.proof import declared_in, named_sizes
from onnx_assay.trials.outcome import Outcome
from onnx_assay.trials.verdicts import COARSE, Seen, describe

# Any regrouping moves the point at which products overflow. Past this, that is not held against it.
NEAR_OVERFLOW = 2.0**32


def pair_trial(
    oracle: Oracle,
    after: Plan,
    trial: Trial,
    partners: Mapping[str, str],
    *,
    sensitive: bool = False,
) -> Seen | Outcome:
    """`partners` leads from a value of the first plan to its counterpart in the second.

    Going on from the second's inner values would hide a rounding that a later step is `sensitive`
    to, so the outputs are then judged on their own too.
    """
    before, inputs = oracle.plan, fitted(trial.inputs, after)
    try:
        run = run_as_declared(after, inputs, {*partners.values()})
    except NodeError as error:
        if oracle.assess_inputs().left_open:
            return Outcome("inconclusive", None, f"the original is undefined on {trial.label}")
        message = f"it fails on inputs that the original accepts: {error}"
        return Outcome("failed", "invalid-model", message, result_nodes=(error.step.node,))
    if wrong := _misdeclared(after, inputs, run):
        original = run_as_declared(before, oracle.inputs)
        if not _misdeclared(before, oracle.inputs, original, outputs=True):
            return wrong
    own = run.overflows if run.overflows and not first_overflow(before, oracle.inputs) else []
    if own and largest_float(inputs) > NEAR_OVERFLOW:
        message = f"{own[0].label} overflows on {trial.label}, which is close to the type's limit"
        return Outcome("inconclusive", None, message)
    if own and (oracle.tolerance.keeps_range or oracle.assess(run.outputs).first):
        message = f"{own[0].label} overflows, and the original does not"
        return Outcome("differs", "overflow", message, result_nodes=(own[0].node,))
    if own:  # As when both sides of a choice are computed, and the large one is thrown away.
        warning = f"{own[0].label} overflows on {trial.label}, and no output shows it"
        return Seen(
            replace(oracle.assess(run.outputs), gaps=run.gaps), (warning,), outputs=run.outputs
        )
    shown = {old: run.shown[new] for old, new in partners.items() if new in run.shown}
    found = oracle.assess(run.outputs, shown, Intermediates.MATCHED_BY_NAME)
    if sensitive and not found.first and (alone := oracle.assess(run.outputs)).first:
        found = alone
    undecided = found.undecided or _hidden_by_rounding(oracle, after, trial, found)
    found = replace(found, gaps={**found.gaps, **run.gaps}, undecided=undecided)
    return Seen(found, outputs=run.outputs)


def _misdeclared(
    plan: Plan, inputs: Mapping[str, object], run: DeclaredRun, *, outputs: bool = False
) -> Outcome | None:
    named, graphs = named_sizes(plan, inputs), {}
    for (graph, name), value in run.types.items():
        if graph not in graphs:
            graphs[graph] = declared_in(graph, outputs=outputs)
        if (declared := graphs[graph].get(name)) and not declared.holds(value, named):
            own = f"{name!r} is declared as {declared} and is {value}"
            message = f"{next(_shared_names(plan, inputs), own)}, which runtimes rely on"
            return Outcome("differs", "shape", message, result_nodes=(graph.producers[name].node,))
    return None


def _shared_names(plan: Plan, inputs: Mapping[str, object]) -> Iterator[str]:
    """Where axes that differ have one name, the fault lies there and not in a later value."""
    named = named_sizes(plan, inputs)
    for value in plan.graph.input:
        shape = getattr(inputs.get(value.name), "shape", ())
        for dim, size in zip(value.type.tensor_type.shape.dim, shape, strict=False):
            if (other := named.get(dim.dim_param, size)) != size:
                yield f"inputs' axes of sizes {size} and {other} are both named {dim.dim_param!r}"


def _hidden_by_rounding(oracle: Oracle, after: Plan, trial: Trial, found: Assessment) -> str | None:
    """Where the first model's rounding excuses much, their exact results must still be close."""
    before = oracle.plan
    if found.first or found.gaps or found.left_open or found.random or oracle.tolerance.precision:
        return None
    passed = [name for name in before.outputs if found.scores.get(name, 0) > 0]
    if not passed or max(found.resolutions.values(), default=0) <= COARSE:
        return None
    inputs, exact = fitted(trial.inputs, after), exact_outputs(before, oracle.inputs)
    fault = Oracle(after, inputs, oracle.tolerance).assess(exact).output
    if fault is None or fault.mismatch.wrong_elements is None:
        return None
    wrong, other = fault.mismatch.wrong_elements, exact_outputs(after, inputs)[fault.name]
    if not isinstance(other, np.ndarray) or other.dtype.kind != "f":
        return None
    with np.errstate(all="ignore"):
        gaps = np.abs(exact[fault.name] - other)[wrong]
        if not (np.isfinite(gaps) & (gaps > COARSE * np.abs(other).max())).any():
            return None
    return (
        f"on {trial.label}, the original's rounding hides a difference in exact arithmetic. "
        f"By the second model, {describe(fault)}"
    )
