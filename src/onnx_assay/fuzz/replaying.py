"""Going back to a stored campaign: its report, its models, and its findings on another release."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from onnx_assay import models
from onnx_assay.checks import Report, check
from onnx_assay.core.errors import OptionError
from onnx_assay.evaluation import exact_outputs
from onnx_assay.fuzz.folder import Folder
from onnx_assay.models import staged
from onnx_assay.operators import plan_of
from onnx_assay.subjects import resolve
from onnx_assay.subjects.specs import name_of


def load_report(folder: str | os.PathLike[str]) -> Report:
    """One result a finding, and the coverage. The campaign may still be running."""
    return Folder(Path(folder)).report()


def remake(folder: str | os.PathLike[str], seed: int) -> Path:
    """Write the model of a seed, with its inputs and right outputs, and give the new folder."""
    place = Folder(Path(folder))
    generated = place.generator()(seed)
    model, target = models.load(generated.model), place.path / f"seed-{seed}"
    if not target.exists():
        with staged(target) as draft:
            draft.mkdir()
            (draft / "model.onnx").write_bytes(generated.model.SerializeToString())
            outputs = exact_outputs(plan_of(model), generated.inputs)
            models.write_test_data_set(draft / "test_data_set_0", model, generated.inputs, outputs)
    return target


def replay(
    folder: str | os.PathLike[str],
    on: Sequence[str],
    *,
    timeout: float = 10,
    progress: Callable[[str], None] = lambda text: None,
) -> Report:
    """Try each subject on the findings of its tool, or on all if its tool has none.

    A finding whose result is `proved` or `same` is fixed. Only the subjects given here are run,
    never one that the folder names.
    """
    place = Folder(Path(folder))
    settings, findings, results = place.state().campaign, place.findings(), []
    if not findings:
        raise OptionError(f"the campaign in {folder} has no findings to replay.")
    for subject in [resolve(name, timeout=timeout) for name in on]:
        own = {p: x for p, x in findings.items() if name_of(x.tool) == name_of(subject.spec)}
        for path, finding in (own or findings).items():
            progress(f"{subject.spec}: {path.name}")
            data = path / "test_data_set_0"
            inputs = data if any(data.glob("input_*")) else None
            (result,) = check(path / "model.onnx", [subject], inputs, diagnose=False).results
            was = finding.result
            if result.ok:
                message = f"fixed. With {was.subject} {was.version}, {was.message}"
                result = replace(result, message=message, nodes=was.nodes)
            results.append(replace(result, reproducer=str(path), seed=was.seed))
    return Report(tuple(results), "replay", settings.sources, settings.seed)
