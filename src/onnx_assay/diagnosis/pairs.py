"""Cutting two models down to the place where they part."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from onnx_assay.core.errors import AssayError
from onnx_assay.diagnosis.defects import is_same_defect
from onnx_assay.diagnosis.diagnosing import Diagnosis, Example
from onnx_assay.diagnosis.passes import STRICT, trial_of
from onnx_assay.diagnosis.specimens import NoCut, Specimen
from onnx_assay.inputs import Trial, fitted
from onnx_assay.models import validate
from onnx_assay.operators import plan_of
from onnx_assay.oracle import Tolerance
from onnx_assay.trials import Examiner, Outcome


def diagnose_pair(
    outcome: Outcome, tolerance: Tolerance = STRICT, *, trials: Iterable[Trial] = ()
) -> Diagnosis:
    """For a defect that `Examiner.compare` found. The smallest AFTER is its outcome's `result`."""
    assert outcome.model is not None
    trial = trial_of(outcome, trials)
    if trial is not None and outcome.first is not None:
        for before, after in _cuts(outcome, trial):
            try:
                examiner = Examiner(validate(before.model), [before.trial], tolerance)
                found = examiner.compare(after.model)
            except AssayError:
                continue
            if is_same_defect(outcome, found) and found.output is not None:
                return Diagnosis(Example(before.model, before.inputs, found, tolerance))
    return Diagnosis(Example(outcome.model, trial.inputs if trial else None, outcome, tolerance))


def _cuts(outcome: Outcome, trial: Trial) -> Iterator[tuple[Specimen, Specimen]]:
    """Up to the first wrong value: from the last right ones that both have, or from the inputs."""
    assert outcome.model is not None and outcome.result is not None and outcome.first is not None
    name = outcome.first.name
    pair = [
        Specimen(model, fitted(trial.inputs, plan_of(model)))
        for model in (outcome.model, outcome.result)
    ]
    written = [{output for node in each.nodes for output in node.output} for each in pair]
    right = {n for n in written[0] & written[1] if outcome.scores.get(n, 2) <= 1} - {name}
    for given in (right, set()) if all(name in each for each in written) else ():
        # A value that only one of the two cuts would read cannot be an input of both.
        while lone := given & (_reads(pair[0], name, given) ^ _reads(pair[1], name, given)):
            given = given - lone
        try:
            before, after = (_cut(each, name, given) for each in pair)
        except (NoCut, AssayError):
            continue
        places = {value.name: index for index, value in enumerate(before.graph.input)}
        after.graph.input.sort(key=lambda value: places.get(value.name, len(places)))
        yield before, replace(after, model=replace(after.model, label="the second model"))


def _reads(specimen: Specimen, name: str, given: set[str]) -> set[str]:
    return {
        read for step in plan_of(specimen.model).cone([name], given).steps for read in step.reads
    }


def _cut(specimen: Specimen, name: str, given: set[str]) -> Specimen:
    steps = plan_of(specimen.model).cone([name], given).steps
    names = {output for step in steps for output in step.outputs if output}
    nodes = [node for node in specimen.nodes if names.intersection(node.output)]
    return specimen.only(nodes, [name], static=True)
