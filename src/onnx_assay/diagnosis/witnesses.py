"""How a script that has no oracle can tell that a transform's result is wrong."""

from contextlib import suppress
from dataclasses import dataclass

import onnx

from onnx_assay.core.errors import AssayError
from onnx_assay.diagnosis.diagnosing import Example
from onnx_assay.models import Model
from onnx_assay.operators import plan_of
from onnx_assay.oracle import Oracle
from onnx_assay.subjects import RuntimeHandle, SubjectFailure, SubjectUnsupported, resolve

# The first comes with onnx, so a script that uses it needs one package less.
_RUNTIMES = ("onnx-reference", "ort:none")
_SECONDS = 60
_REFUSALS = (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError)


@dataclass(frozen=True)
class Witness:
    checker: bool = False
    """ONNX's checker accepts the right models, and refuses the wrong one."""
    runtime: RuntimeHandle | None = None
    """It runs the right models rightly, and shows the wrong one to be wrong."""


def find_witness(example: Example, right: list[Model], wrong: Model | None) -> Witness:
    if example.outcome.symptom == "invalid-model" and wrong is not None:  # noqa: SIM102
        if all(map(_passes_checker, right)) and not _passes_checker(wrong):
            return Witness(True, _runtime(example, right, None))
    return Witness(False, _runtime(example, right, wrong))


def _passes_checker(model: Model) -> bool:
    try:
        onnx.checker.check_model(model.whole(), full_check=True)
    except (*_REFUSALS, AssayError):
        return False
    return True


def _runtime(example: Example, right: list[Model], wrong: Model | None) -> RuntimeHandle | None:
    if (inputs := example.inputs) is None:
        return None
    oracle = Oracle(plan_of(example.model), inputs, example.tolerance)

    def is_right(runtime: RuntimeHandle, model: Model) -> bool:
        names = [value.name for value in model.proto.graph.input]
        try:
            outputs = runtime.run(model, {name: inputs[name] for name in names if name in inputs})
        except (SubjectFailure, SubjectUnsupported):
            return False
        found = oracle.assess(outputs)
        return found.first is None and found.undecided is None

    for name in _RUNTIMES:
        with suppress(AssayError):
            runtime = resolve(name, timeout=_SECONDS)
            assert isinstance(runtime, RuntimeHandle)
            shows = wrong is None or not is_right(runtime, wrong)
            if shows and all(is_right(runtime, model) for model in right):
                return runtime
    return None
