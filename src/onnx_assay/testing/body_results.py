"""Holding a body against its operator, where that asks for more or less than `compare` does."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from types import SimpleNamespace

import numpy as np

from onnx_assay.checks import Result, check
from onnx_assay.core.dtypes import dtype_of
from onnx_assay.core.errors import InputError
from onnx_assay.evaluation import run_as_declared
from onnx_assay.models import Model
from onnx_assay.operators import plan_of
from onnx_assay.testing.cases import Case
from onnx_assay.trials.narrowing import narrower_type


def body_result(case: Case, body: Model) -> Result:
    result = _compared(case, body)
    if result.verdict == "inconclusive" and isinstance(case.inputs, Mapping):
        # In a narrow type one set of data may say too little, and the body is meant for any.
        with suppress(InputError):
            wider = _compared(_with_generated_floats(case), body)
            result = wider if wider.ok and result.tried else result
    return result


def _compared(case: Case, body: Model) -> Result:
    result = case.compare(body)
    # A body may overflow in the side of a Where that it throws away.
    if result.symptom == "overflow":
        outputs = _by_outputs(case, body)
        return result if outputs.is_defect else outputs
    # A model may be made less precise on purpose, and a body may not.
    if result.ok and narrower_type(plan_of(case.model), plan_of(body)):
        return _by_outputs(case, body)
    return result


def _by_outputs(case: Case, body: Model) -> Result:
    plan = plan_of(body)
    runtime = SimpleNamespace(run=lambda _, inputs: run_as_declared(plan, inputs).outputs)
    return check(case.model, runtime, case.inputs, diagnose=False, **case.settings).results[0]


def _with_generated_floats(case: Case) -> Case:
    kept = {
        name: value
        for name, value in next(iter(case.supply())).inputs.items()
        if not isinstance(value, np.ndarray) or not dtype_of(value.dtype).is_continuous
    }
    return replace(case, inputs=None, settings={**case.settings, "values": kept})
