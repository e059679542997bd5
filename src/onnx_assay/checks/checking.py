"""Checking a model on subjects, and comparing two models."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias, Unpack

from onnx_assay import diagnosis, models
from onnx_assay.checks.drift import Gates, with_drift
from onnx_assay.checks.expected import against_expected, read_expected
from onnx_assay.checks.report import THE_MODEL, Report, Result
from onnx_assay.checks.results import nodes_of, result_of, subject_result, with_diagnosis
from onnx_assay.checks.settings import (
    Inputs,
    Settings,
    progress_of,
    refuse_unknown,
    sets_of,
    supply_of,
    tolerance_of,
)
from onnx_assay.core.errors import AssayError, OptionError
from onnx_assay.models import Source
from onnx_assay.models.renaming import renamed_like
from onnx_assay.subjects import resolve
from onnx_assay.trials import Examiner, Outcome
from onnx_assay.trials.consistency import self_consistency
from onnx_assay.trials.outcome import Routine

Folder: TypeAlias = str | os.PathLike[str] | None


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, with the results so far."""

    def __init__(self, report: Report) -> None:
        self.report = report


def check(
    model: Source,
    on: Any = ("ort",),
    inputs: Inputs = None,
    *,
    expected: Inputs = None,
    diagnose: bool = True,
    repro: Folder = None,
    timeout: float = 600,
    min_snr: float | None = None,
    min_top1: float | None = None,
    max_kl: float | None = None,
    **settings: Unpack[Settings],
) -> Report:
    """Say for each subject whether it keeps the model's meaning.

    `on` is a list of subjects, each a name such as `ort:basic` or an object. Inputs are generated
    unless given. A defect is traced to its nodes and passes and, with `repro`, gets a reproducer in
    a new folder under that one. A bad model, input or option raises AssayError.

    With `expected`, a last result says whether the model itself gives those outputs.
    """
    refuse_unknown(settings)
    _refuse_repro(repro, diagnose)
    gates = Gates(min_snr, min_top1, max_kl)
    tolerance = tolerance_of(settings)
    named = list(on) if isinstance(on, list | tuple) else [on]
    if not named:
        raise OptionError("no subject was given.")
    subjects = [resolve(subject, timeout=timeout) for subject in named]
    loaded = models.load(model)
    results: list[Result] = []
    progress = progress_of(settings, lambda: f"{subject.spec}: ")
    folders = [
        x for x in sets_of(expected) if isinstance(x, str | os.PathLike) and Path(x).is_dir()
    ]
    supply = supply_of(loaded, sets_of(inputs) or folders, settings)  # A test folder holds both.
    wanted = read_expected(expected, loaded, supply)
    examiner = Examiner(loaded, supply, tolerance, progress=progress)
    facts = "check", (loaded.label,), settings.get("seed", 0)
    try:
        for subject in subjects:
            outcome = examiner.examine(subject)
            # The verdict is kept even if Ctrl-C comes during its diagnosis.
            results.append(subject_result(subject, outcome, model=loaded))
            if diagnose and outcome.is_defect:
                try:
                    found = diagnosis.diagnose(outcome, tolerance, trials=supply, progress=progress)
                except AssayError as error:
                    results[-1] = _warned(results[-1], f"it could not be diagnosed: {error}")
                else:
                    results[-1] = subject_result(subject, outcome, found, model=loaded)
                    results[-1] = _with_reproducer(results[-1], found, repro)
            results[-1] = with_drift(results[-1], outcome, supply, gates, progress)
        if supply.episodes is not None and supply.state:
            progress_of(settings, str)("checking the decoder against itself")
            results = _with_consistency(results, self_consistency(supply.episodes, tolerance))
        if wanted:
            results.append(against_expected(loaded, supply, wanted, tolerance))
    except KeyboardInterrupt:
        raise Interrupted(Report(tuple(results), *facts, interrupted=True)) from None
    return Report(tuple(results), *facts)


def compare(
    before: Source,
    after: Source,
    inputs: Inputs = None,
    *,
    run: bool = True,
    map: Mapping[str, str] | None = None,
    diagnose: bool = True,
    repro: Folder = None,
    min_snr: float | None = None,
    min_top1: float | None = None,
    max_kl: float | None = None,
    **settings: Unpack[Settings],
) -> Report:
    """Say whether two models mean the same: by proof, or else by running both on the oracle.

    Without `run` it stops after the proof and the diff. An invalid `after` is a verdict. The nodes
    of a defect are those of `after`. Where `after` was made less precise on purpose, its drift is
    measured, and `min_snr` says in dB how little signal to noise is too little. For logits,
    `min_top1` and `max_kl` do. `map` pairs an input or output of `before` with one of `after`.
    """
    refuse_unknown(settings)
    _refuse_repro(repro, diagnose)
    gates = Gates(min_snr, min_top1, max_kl)
    tolerance = tolerance_of(settings)
    first, second = models.load(before), models.read(after)
    if second.label == first.label == models.Model.label:
        second = replace(second, label="the second model")
    second = renamed_like(second, first, map) if map else second
    supply = supply_of(first, inputs, settings)
    progress = progress_of(settings, str)
    examiner = Examiner(first, supply, tolerance, progress=progress)
    outcome = examiner.compare(second, run=run)
    result = result_of(outcome, second.label, "", nodes_of(outcome.result_nodes, outcome.result))
    facts = "compare", (first.label, second.label), settings.get("seed", 0)
    try:
        # Decoders with different layouts share no nodes that could be cut out.
        if diagnose and outcome.is_defect and (outcome.proof or outcome.trial is None):
            found = diagnosis.diagnose_pair(outcome, tolerance, trials=supply)
            result = with_diagnosis(result, found)
            result = _with_reproducer(result, found, repro)
        if run:
            result = with_drift(result, outcome, supply, gates, progress, in_result=True)
    except KeyboardInterrupt:
        raise Interrupted(Report((result,), *facts, interrupted=True)) from None
    return Report((result,), *facts)


def _with_consistency(results: list[Result], own: Outcome) -> list[Result]:
    """Only a defect is a result of its own, so that a pass has one result for each subject."""
    if own.is_defect:
        return [*results, result_of(own, THE_MODEL, "", ())]
    if own.verdict != "same":
        return [_warned(result, Routine(own.message)) for result in results]
    return [
        replace(x, covered=f"{x.covered}; the decoder agrees with itself") if x.covered else x
        for x in results
    ]


def _refuse_repro(repro: Folder, diagnose: bool) -> None:
    if repro is not None and not diagnose:
        raise OptionError("a reproducer needs a diagnosis. Leave out --no-diagnose or --repro.")
    if repro is not None:
        diagnosis.refuse_folder(repro)


def _with_reproducer(result: Result, found: diagnosis.Diagnosis, repro: Folder) -> Result:
    if repro is None:
        return result
    try:
        return replace(result, reproducer=str(diagnosis.write_reproducer(found, repro)))
    except AssayError as error:  # The finding is worth more than its folder.
        return _warned(result, f"no reproducer was written: {error}")


def _warned(result: Result, warning: str) -> Result:
    return replace(result, warnings=(*result.warnings, warning))
