"""Checking a model on subjects, and comparing two models."""

from typing import Any, Unpack

from onnx_assay import models
from onnx_assay.checks.report import Report, Result
from onnx_assay.checks.results import nodes_of, result_of
from onnx_assay.checks.settings import (
    Inputs,
    Settings,
    progress_of,
    refuse_unknown,
    supply_of,
    tolerance_of,
)
from onnx_assay.core.errors import OptionError
from onnx_assay.models import Source
from onnx_assay.subjects import resolve
from onnx_assay.trials import Examiner


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, with the results so far."""

    def __init__(self, report: Report) -> None:
        self.report = report


def check(
    model: Source,
    on: Any = ("ort",),
    inputs: Inputs = None,
    *,
    timeout: float = 600,
    **settings: Unpack[Settings],
) -> Report:
    """Say for each subject whether it keeps the model's meaning.

    `on` is a list of subjects, each a name such as `ort:basic` or an object. Inputs are generated
    unless given. A bad model, input or option raises AssayError.
    """
    refuse_unknown(settings)
    tolerance = tolerance_of(settings)
    named = list(on) if isinstance(on, list | tuple) else [on]
    if not named:
        raise OptionError("no subject was given.")
    subjects = [resolve(subject, timeout=timeout) for subject in named]
    loaded = models.load(model)
    results: list[Result] = []
    progress = progress_of(settings, lambda: f"{subjects[len(results)].spec}: ")
    examiner = Examiner(loaded, supply_of(loaded, inputs, settings), tolerance, progress=progress)
    facts = "check", (loaded.label,), settings.get("seed", 0)
    try:
        for subject in subjects:
            outcome = examiner.examine(subject)
            nodes = nodes_of(outcome.nodes, outcome.model)
            results.append(result_of(outcome, subject.spec, subject.version, nodes))
    except KeyboardInterrupt:
        raise Interrupted(Report(tuple(results), *facts, interrupted=True)) from None
    return Report(tuple(results), *facts)


def compare(
    before: Source,
    after: Source,
    inputs: Inputs = None,
    *,
    run: bool = True,
    **settings: Unpack[Settings],
) -> Report:
    """Say whether two models mean the same: by proof, or else by running both on the oracle.

    Without `run` it stops after the proof and the diff. An invalid `after` is a verdict.
    """
    refuse_unknown(settings)
    tolerance = tolerance_of(settings)
    first, second = models.load(before), models.read(after)
    supply = supply_of(first, inputs, settings)
    examiner = Examiner(first, supply, tolerance, progress=progress_of(settings, str))
    outcome = examiner.compare(second, run=run)
    result = result_of(outcome, second.label, "", nodes_of(outcome.result_nodes, outcome.result))
    return Report((result,), "compare", (first.label, second.label), settings.get("seed", 0))
